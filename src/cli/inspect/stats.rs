//! `mayhold stats`

use std::ffi::OsString;
use std::io::Write;

use indicatif::{DecimalBytes, HumanCount};

use super::filter::{FilterStats, StatsReply, unsupported};
use crate::cli::Result;
use crate::cli::remote::{Remote, ServerUrl};
use crate::cli::routing::Purpose;
use crate::cli::terminal::quoted;

/// Show one filter's fill, false-positive rate and use, when it will grow, and whether that will fit
#[derive(clap::Args)]
pub struct ShowStats {
    key: OsString,
    /// Print a JSON object instead of text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerUrl,
}

impl ShowStats {
    pub fn run(self) -> Result {
        let filter =
            fetch(&mut self.server.connect_for(Purpose::Reading)?, self.key.as_encoded_bytes())?;
        let out = &mut std::io::stdout().lock();
        if self.json {
            return Ok(writeln!(out, "{:#}", filter.into_json())?);
        }
        for (label, text) in lines(&filter) {
            writeln!(out, "{label:<21}{text}")?;
        }
        Ok(())
    }
}

fn fetch(remote: &mut Remote, key: &[u8]) -> Result<FilterStats> {
    for (kind, command) in [("bloom", "BF.STATS"), ("cuckoo", "CF.STATS")] {
        match remote.query::<StatsReply>(redis::cmd(command).arg(key)) {
            Ok(mut fields) => {
                fields.insert("type".into(), redis::Value::SimpleString(kind.into()));
                return FilterStats::new(remote, key.into(), fields);
            }
            Err(error) if error.reply_starts_with("WRONGTYPE") => {}
            Err(error) if error.is_unknown_command() => {
                return Err(unsupported(remote, &format!("command {command}")));
            }
            Err(error) if error.reply_contains("not found") => break,
            Err(error) => return Err(error.into()),
        }
    }
    let (address, db) = (&remote.address, remote.endpoint.db());
    Err(format!("{address} has no filter {} in database {db}", quoted(key)).into())
}

fn lines(filter: &FilterStats) -> Vec<(&'static str, String)> {
    let count = |name| HumanCount(filter.count(name).unwrap_or_default());
    let bytes = |name| DecimalBytes(filter.count(name).unwrap_or_default());
    let mut lines = vec![("Key", format!("{} in database {}", filter.name(), filter.db))];
    match filter.text("state") {
        "unavailable" => {
            let text = "unavailable: it could not be taken from Redis; the server's log says why";
            lines.push(("State", text.into()));
            return lines;
        }
        "loading" => lines.push(("State", format!("loading: {} to come", bytes("missing_bytes")))),
        _ => {}
    }
    let layout = filter.text("layout").escape_debug();
    lines.push(("Type", format!("{}, in the {layout} layout", filter.text("type"))));
    if filter.count("window").is_some() {
        let renews = if filter.count("refresh") == Some(1) { "renews" } else { "does not renew" };
        lines.push(("Window", format!("{} s; an add {renews} an item", count("window"))));
    }
    let rate = filter.rate("expected_error_rate").unwrap_or_default();
    let asked = filter.number("error_rate").map(|rate| format!(", and {rate:?} was asked for"));
    lines.extend([
        ("Items", format!("{} of {} ({} full)", count("items"), count("capacity"), filter.fill())),
        ("Sub-filters", count("sub_filters").to_string()),
        ("Memory", bytes("memory").to_string()),
        ("False-positive rate", format!("{rate} now{}", asked.unwrap_or_default())),
        ("Adds", format!("{} ({} refused)", count("adds"), count("refused"))),
        ("Checks", format!("{} ({} found)", count("checks"), count("hits"))),
    ]);
    lines.extend(filter.count("room").map(|room| ("Growth", describe_growth(filter, room))));
    if filter.is_at_risk() {
        let remedy = match filter.text("growth") {
            "blocked" => "raise maxmemory, or delete other filters",
            _ => "build a larger filter from the items' source",
        };
        lines.push(("At risk", format!("yes: {remedy}")));
    }
    lines
}

fn describe_growth(filter: &FilterStats, room: u64) -> String {
    let may_be_sooner = (filter.text("type"), filter.text("layout")) == ("cuckoo", "redisbloom");
    let at_most = if may_be_sooner { "at most " } else { "" };
    let items = if room == 1 { "item" } else { "items" };
    let mut when = match room {
        0 => "from the next new item on".into(),
        _ => format!("after {at_most}{} more new {items}", HumanCount(room)),
    };
    if filter.count("window").is_some() {
        when += " in this quarter of the window";
    }
    match filter.count("growth_bytes").map(DecimalBytes) {
        None if filter.text("layout") == "guava" => {
            format!("never; {when}, its false-positive rate is above what it was sized for")
        }
        None => format!("never; it refuses adds {when}"),
        Some(bytes) => {
            let fits = if filter.text("growth") == "fits" { "fits" } else { "does not fit" };
            format!("{when}, it needs {bytes} more, which {fits} in what maxmemory leaves now")
        }
    }
}
