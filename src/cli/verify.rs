//! `mayhold verify`: checks a data directory or a backup, and optionally repairs a directory.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use super::Result;
use crate::import::pluralize;
use crate::keyspace::{Clock, DatabaseReader, LockMode, ShardGuard, ShardSet, WriteEffects};
use crate::persist::{self, Directory};
use crate::value::{FilterType, StringValue, Value};

/// Check a backup, or a data directory that no server is using, and list its keys
#[derive(clap::Args)]
pub struct Verify {
    #[arg(value_name = "DIR|FILE")]
    path: PathBuf,
    /// If it is damaged, keep what is provably good and say what was lost; the original files stay
    #[arg(long)]
    repair: bool,
}

impl Verify {
    pub fn run(self) -> Result {
        let findings = match (self.path.is_file(), self.repair) {
            (true, false) => persist::verify_file(&self.path)?,
            (true, true) => return Err(
                "--repair needs a directory; copy the file into an empty one as mayhold.snapshot"
                    .into(),
            ),
            (false, false) => persist::verify(&Directory::open(&self.path)?)?,
            (false, true) => {
                let suffix = format!(".before-repair-{}", Clock::System.now());
                persist::repair(Directory::open(&self.path)?, &suffix)?
            }
        };
        let mut out = BufWriter::new(std::io::stdout().lock());
        let mut effects = WriteEffects::default();
        let keys =
            ShardGuard::lock(&findings.keyspace, ShardSet::ALL, LockMode::Read, &mut effects);
        let (mut filters, mut strings) = (0, 0);
        for db in findings.keyspace.databases() {
            let mut entries: Vec<_> = DatabaseReader::new(&keys, db).entries().collect();
            entries.sort_by_key(|&(key, _)| key);
            for (key, entry) in entries {
                let value = entry.value.read();
                *(if value.string().is_ok() { &mut strings } else { &mut filters }) += 1;
                let expiry = entry.deadline.map(|deadline| format!(" expires-at-ms={deadline}"));
                let (key, expiry) = (key.escape_ascii(), expiry.unwrap_or_default());
                writeln!(out, "db={db} key=\"{key}\" {}{expiry}", describe(&value))?;
            }
        }
        findings.notes.iter().try_for_each(|note| writeln!(out, "{note}"))?;
        let verdict = if findings.repaired { "has been repaired" } else { "is sound" };
        let mut contents = pluralize(filters, "filter");
        if strings > 0 {
            contents += &format!(" and {}", pluralize(strings, "string"));
        }
        writeln!(out, "{} {verdict}, with {contents}.", self.path.display())?;
        Ok(out.flush()?)
    }
}

fn describe(value: &Value) -> String {
    let Some(summary) = value.summary(0) else {
        return format!("type=string bytes={}", value.string().map_or(0, StringValue::len));
    };
    let remarks = [
        (value.filter_type() == Some(FilterType::Cuckoo)).then(|| " type=cuckoo".into()),
        Some(summary.layout).filter(|&name| name != "native").map(|name| format!(" layout={name}")),
        summary.window_seconds.map(|seconds| format!(" window={seconds}")),
        value.complete().err().map(|_| format!(" missing-bytes={}", value.missing_bytes())),
    ];
    format!(
        "items={} capacity={} rate={} sub-filters={} bytes={}{}",
        summary.items,
        summary.capacity,
        summary.error_rate.map_or("none".into(), |rate| format!("{rate:?}")),
        summary.sub_filters,
        summary.bytes,
        String::from_iter(remarks.into_iter().flatten()),
    )
}
