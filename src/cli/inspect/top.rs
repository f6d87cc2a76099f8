//! `mayhold top`

use std::ffi::OsString;
use std::io::Write;

use indicatif::{DecimalBytes, HumanCount};
use redis::{Cmd, cmd};

use super::filter::{FilterStats, StatsReply, unsupported};
use crate::cli::Result;
use crate::cli::remote::{Remote, ServerUrl};
use crate::cli::routing::Purpose;
use crate::cli::survey::{Node, visit_shards};
use crate::cli::terminal::pluralize;
use crate::config::MAX_DATABASES;

const HEADINGS: [&str; 11] = [
    "DB", "TYPE", "FILL", "ITEMS", "CAPACITY", "MEMORY", "RATE", "CHECKS", "REFUSED", "GROWTH",
    "KEY",
];

/// List the filters that are fullest, largest or busiest, in all databases unless the URL names one
#[derive(clap::Args)]
pub struct Top {
    /// What to rank the filters by
    #[arg(long, value_enum, default_value_t = RankBy::Fill, ignore_case = true)]
    by: RankBy,
    /// Take only the keys that match
    #[arg(long = "match", value_name = "PATTERN")]
    pattern: Option<OsString>,
    /// Take only filters that are nearly full, and cannot grow or lack the memory to
    #[arg(long)]
    at_risk: bool,
    /// How many filters to list, up to 1000
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1_000))]
    count: u16,
    /// Print a JSON array instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerUrl,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum RankBy {
    /// The share of its capacity that is taken
    Fill,
    /// The bytes that it counts against maxmemory
    Memory,
    /// Its current false-positive rate
    Rate,
    /// The items that were checked
    Checks,
    /// The items that it refused, because it was full or memory was short
    Refused,
}

impl RankBy {
    fn field(self) -> &'static str {
        match self {
            Self::Fill => "fill",
            Self::Memory => "memory",
            Self::Rate => "expected_error_rate",
            Self::Checks => "checks",
            Self::Refused => "refused",
        }
    }
}

impl Top {
    pub fn run(self) -> Result {
        let filters = self.leaders(self.server.connect_for(Purpose::Reading)?)?;
        let out = &mut std::io::stdout().lock();
        if self.json {
            let all = serde_json::Value::from_iter(filters.into_iter().map(FilterStats::into_json));
            writeln!(out, "{all:#}")?;
        } else if filters.is_empty() {
            let matching = if self.pattern.is_some() { " that match" } else { "" };
            let at_risk = if self.at_risk { " at risk" } else { "" };
            writeln!(out, "There are no filters{at_risk}{matching}.")?;
        } else {
            print_table(&filters, out)?;
        }
        Ok(())
    }

    fn command(&self) -> Cmd {
        let mut command = cmd("MAYHOLD.TOP");
        command.arg("BY").arg(format!("{:?}", self.by)).arg("COUNT").arg(self.count);
        command.arg(self.pattern.as_ref().map(|pattern| ("MATCH", pattern.as_encoded_bytes())));
        command.arg(self.at_risk.then_some("ATRISK")).take()
    }

    fn leaders(&self, mut remote: Remote) -> Result<Vec<FilterStats>> {
        let mut filters = match remote.slot_map() {
            Some(_) => self.leaders_of_shards(&remote)?,
            None => self.leaders_of_databases(&mut remote)?,
        };
        let score = |filter: &FilterStats| filter.number(self.by.field()).unwrap_or_default();
        filters.sort_by(|first, second| score(second).total_cmp(&score(first)));
        filters.truncate(self.count.into());
        Ok(filters)
    }

    fn leaders_of_shards(&self, cluster: &Remote) -> Result<Vec<FilterStats>> {
        let (rankings, unowned) = visit_shards(cluster, |Node { remote, .. }, share| {
            let mut filters = self.leaders_of_database(remote)?;
            filters.retain(|filter| share.has(&filter.key));
            Ok(filters)
        })?;
        if unowned > 0 {
            let slots = pluralize(unowned, "slot");
            return Err(format!("the cluster has {slots} without an owner to ask").into());
        }
        Ok(rankings.into_iter().flatten().collect())
    }

    /// Each database is asked by itself, so that a user needs the right to `SELECT` it.
    fn leaders_of_databases(&self, remote: &mut Remote) -> Result<Vec<FilterStats>> {
        let mut filters = self.leaders_of_database(remote)?;
        if self.server.names_database() {
            return Ok(filters);
        }
        for db in 1..MAX_DATABASES as i64 {
            match remote.select(db) {
                Ok(()) => filters.extend(self.leaders_of_database(remote)?),
                Err(error) if error.reply_contains("out of range") => break,
                Err(error) if error.reply_starts_with("NOPERM") => {
                    eprintln!(
                        "Databases from {db} on are left out: this user may not SELECT {db}. A URL that ends in /DB asks only that one."
                    );
                    break;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(filters)
    }

    fn leaders_of_database(&self, remote: &mut Remote) -> Result<Vec<FilterStats>> {
        let rows: Vec<redis::Value> = match remote.query(&self.command()) {
            Err(error) if error.is_unknown_command() => {
                return Err(unsupported(remote, "command MAYHOLD.TOP"));
            }
            outcome => outcome?,
        };
        let parse = |row| {
            let mut fields: StatsReply = remote.parse_reply(row)?;
            let key = remote.parse_reply(fields.remove("key").unwrap_or(redis::Value::Nil))?;
            FilterStats::new(remote, key, fields)
        };
        rows.into_iter().map(parse).collect()
    }
}

/// The key comes last, so that its width cannot disturb the columns.
fn print_table(filters: &[FilterStats], out: &mut impl Write) -> Result {
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(filters.iter().map(cells));
    let widths: [usize; HEADINGS.len()] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).fold(0, usize::max));
    for [figures @ .., key] in &rows {
        for ((cell, width), heading) in figures.iter().zip(widths).zip(HEADINGS) {
            match heading {
                "TYPE" | "GROWTH" => write!(out, "{cell:<width$}  ")?,
                _ => write!(out, "{cell:>width$}  ")?,
            }
        }
        writeln!(out, "{key}")?;
    }
    Ok(())
}

fn cells(filter: &FilterStats) -> [String; HEADINGS.len()] {
    let count = |name| HumanCount(filter.count(name).unwrap_or_default()).to_string();
    // An unavailable filter's figures are those of a placeholder.
    let known =
        |cell: String| if filter.text("state") == "unavailable" { "-".into() } else { cell };
    let growth = match (filter.text("state"), filter.text("growth")) {
        ("ready", growth) if filter.is_at_risk() => format!("{}, at risk", growth.escape_debug()),
        ("ready", text) | (text, _) => text.escape_debug().to_string(),
    };
    [
        filter.db.to_string(),
        filter.text("type").escape_debug().to_string(),
        known(filter.fill()),
        known(count("items")),
        known(count("capacity")),
        DecimalBytes(filter.count("memory").unwrap_or_default()).to_string(),
        known(filter.rate("expected_error_rate").unwrap_or_default()),
        count("checks"),
        count("refused"),
        growth,
        filter.name(),
    ]
}
