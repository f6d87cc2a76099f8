//! Keeps the files of one shard of a Redis cluster from becoming a whole cluster. A first node owns
//! all slots, so it would deny the members of the other shards' filters.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::files::error_at;
use crate::config::Config;
use crate::persist::Error;
use crate::slot::{SLOT_COUNT, SlotSet};

const ADVICE: &str = "This server would own all slots, and deny the other shards' members. Start it with an empty dir, and bring all shards with `mayhold copy`";
/// The fields of a node's line that come before its slots.
const FIXED_FIELDS: usize = 8;

/// Fails if Redis's list of nodes does not give all slots to the shard whose files are in `dir`.
/// Returns whether there is such a list.
pub fn check_node_list(config: &Config) -> Result<bool, Error> {
    let path = config.dir.join(&config.cluster_config_file);
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        outcome => outcome.map_err(|error| error_at(&path, error))?,
    };
    let problem = match whole_slots(&text) {
        Some(SLOT_COUNT) => return Ok(true),
        Some(count) => format!("by this file, Redis's node had {count} of the {SLOT_COUNT} slots"),
        None => "it does not say which slots Redis's node had".into(),
    };
    Err(error_at(&path, io::Error::other(format!("{problem}. {ADVICE}"))))
}

/// For a snapshot that says that it is of a cluster, where no list of nodes tells more.
pub fn unlisted_shard(snapshot: &Path) -> Error {
    let problem =
        "it is of a Redis cluster, and no cluster-config-file shows that it has all slots";
    error_at(snapshot, io::Error::other(format!("{problem}. {ADVICE}")))
}

/// Counts the slots of the node's shard, without those whose keys were leaving it.
fn whole_slots(node_list: &str) -> Option<usize> {
    let lines = node_list.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let nodes = Vec::from_iter(lines.filter(|fields| fields.len() >= FIXED_FIELDS));
    let myself = nodes.iter().find(|fields| fields[2].split(',').any(|flag| flag == "myself"))?;
    let primary = nodes.iter().find(|fields| fields[0] == myself[3]).unwrap_or(myself);
    let (moving, ranges): (Vec<&str>, Vec<&str>) =
        primary[FIXED_FIELDS..].iter().partition(|field| field.starts_with('['));
    let leaving = moving.iter().filter(|field| field.contains("->-")).count();
    ranges.join(",").parse::<SlotSet>().ok()?.len().checked_sub(leaving)
}
