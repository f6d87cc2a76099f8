//! What a node says of itself in `CLUSTER NODES`. Only that line shows the slots that are moving.

use redis::{ErrorKind, RedisResult, cmd};

use crate::cli::connection::Connection;
use crate::slot::SlotSet;

pub struct Claim {
    pub id: String,
    /// It changes when the node is promoted, and in Redis also when it gains a slot.
    pub epoch: String,
    /// Without those whose keys Redis is moving, and so has spread over two nodes.
    pub slots: SlotSet,
}

impl Claim {
    pub fn ask(connection: &mut Connection) -> RedisResult<Self> {
        let nodes: String = cmd("CLUSTER").arg("NODES").query(connection)?;
        let unclear = (ErrorKind::UnexpectedReturnType, "it does not name itself in CLUSTER NODES");
        Ok(nodes.lines().find_map(Self::parse_own_line).ok_or(unclear)?)
    }

    fn parse_own_line(line: &str) -> Option<Self> {
        let fields = Vec::from_iter(line.split_whitespace());
        let [id, _, flags, _, _, _, epoch, _, ref slots @ ..] = fields[..] else { return None };
        flags.split(',').find(|&flag| flag == "myself")?;
        let owned = slots.iter().copied().filter(|text| !text.starts_with('['));
        let moving = slots.iter().filter_map(|text| text.strip_prefix('[')?.split('-').next());
        let parse = |ranges: Vec<&str>| ranges.join(",").parse::<SlotSet>().ok();
        let slots = parse(owned.collect())?.without(&parse(moving.collect())?);
        Some(Self { id: id.into(), epoch: epoch.into(), slots })
    }
}
