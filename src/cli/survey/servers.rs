//! The arguments that name two servers and some of the first one's keys.

use std::path::PathBuf;

use super::cluster;
use super::identity::is_same_server;
use super::node::Node;
use super::source::{Databases, Source};
use crate::cli::Result;
use crate::cli::remote::{ConnectOptions, URL_FORM, names_database};
use crate::cli::selection::SelectionOptions;

#[derive(clap::Args)]
pub struct Servers {
    #[arg(value_name = "FROM_URL", help = format!("A server, or any node of a cluster: {URL_FORM}"))]
    from: String,
    #[arg(value_name = "TO_URL", help = format!("A server: {URL_FORM}"))]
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
    pub fn connect(&self) -> Result<(Source, Node)> {
        let selection = self.keys.selection()?;
        let options = &self.connect_options;
        let from =
            options.with_password_file(self.from_password_file.as_deref()).connect(&self.from)?;
        let mut to =
            options.with_password_file(self.to_password_file.as_deref()).connect(&self.to)?;
        let (from_db, to_db) = (from.endpoint.db(), to.endpoint.db());
        let databases = match self.all_databases {
            true if (from_db, to_db) == (0, 0) => Databases::All,
            true => return Err("with --all-databases, the URLs must name no database".into()),
            false if to_db != 0 || names_database(&self.from) => Databases::Named(from_db),
            false => Databases::Default,
        };
        let mut source = Source::open(from, databases, selection)?;
        if cluster::is_cluster(&mut to)? {
            let address = to.address.clone();
            let Ok([primary]) = <[_; 1]>::try_from(cluster::primaries(to)?) else {
                return Err(format!(
                    "{address} is in a cluster of several shards, which only FROM_URL may be"
                )
                .into());
            };
            to = primary;
        }
        for node in source.nodes.iter_mut().filter(|_| from_db == to_db) {
            if is_same_server(&mut node.remote, &mut to)? {
                return Err("the two URLs name the same database".into());
            }
        }
        Ok((source, Node::new(to)))
    }
}
