//! The arguments that name two servers and some of the first one's keys.

use std::path::PathBuf;

use super::identity::is_same_server;
use super::node::Node;
use super::source::{Databases, Source};
use crate::cli::Result;
use crate::cli::remote::{ConnectOptions, URL_FORM, names_database};
use crate::cli::routing::Purpose;
use crate::cli::selection::SelectionOptions;

#[derive(clap::Args)]
pub struct Servers {
    #[arg(value_name = "FROM_URL", help = format!("A server, or any node of a cluster: {URL_FORM}"))]
    from: String,
    #[arg(value_name = "TO_URL", help = format!("A server, or any node of a cluster: {URL_FORM}"))]
    to: String,
    #[command(flatten)]
    keys: SelectionOptions,
    /// Take every database, each with the one of the same number
    #[arg(long)]
    pub all_databases: bool,
    /// Like --password-file, for FROM_URL only
    #[arg(long, value_name = "FILE")]
    from_password_file: Option<PathBuf>,
    /// Like --password-file, for TO_URL only
    #[arg(long, value_name = "FILE")]
    to_password_file: Option<PathBuf>,
    #[command(flatten)]
    connect_options: ConnectOptions,
}

impl Servers {
    /// `purpose` is that of the second server.
    pub fn connect(&self, purpose: Purpose) -> Result<(Source, Node)> {
        let selection = self.keys.selection()?;
        let options = &self.connect_options;
        let mut from = options
            .with_password_file(self.from_password_file.as_deref())
            .connect(&self.from)?
            .routed(Purpose::Reading)?;
        let mut to = options
            .with_password_file(self.to_password_file.as_deref())
            .connect(&self.to)?
            .routed(purpose)?;
        let (from_db, to_db) = (from.endpoint.db(), to.endpoint.db());
        let databases = match self.all_databases {
            true if (from_db, to_db) == (0, 0) => Databases::All,
            true => return Err("with --all-databases, the URLs must name no database".into()),
            false if to_db != 0 || names_database(&self.from) => Databases::Named(from_db),
            false => Databases::Default,
        };
        if from_db == to_db && is_same_server(&mut from, &mut to)? {
            return Err("the two URLs name the same database".into());
        }
        Ok((Source::new(from, &to, databases, selection), Node::new(to)))
    }
}
