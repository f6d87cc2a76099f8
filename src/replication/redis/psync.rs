//! Asking Redis for its stream.

use std::io;

use crate::config::Config;
use crate::replication::handshake::{announced_port, authenticate, explain_refusal, query};
use crate::replication::socket::Link;
use crate::value::{FollowStage, RedisPosition, RedisReplicationId};

/// Valkey sends its newest RDB format only to a replica of this version, and the older one cannot
/// hold all its data.
const VALKEY_VERSION: &str = "9.0.0";

/// Redis's answer, with the position at which its commands start.
pub enum SyncReply {
    Continue(RedisPosition),
    /// A snapshot comes first, and names the selected database.
    Full(RedisPosition),
}

pub fn introduce(link: &mut Link, config: &Config) -> io::Result<()> {
    authenticate(link, config)?;
    let port = announced_port(config).to_string();
    query(link, &["REPLCONF", "listening-port", &port])?.into_status()?;
    if !config.replica_announce_ip.is_empty() {
        query(link, &["REPLCONF", "ip-address", &config.replica_announce_ip])?.into_status()?;
    }
    query(link, &["REPLCONF", "capa", "eof", "capa", "psync2"])?.into_status()?;
    // Redis does not know this option.
    query(link, &["REPLCONF", "version", VALKEY_VERSION]).map(drop)
}

pub fn request_sync(link: &mut Link, from: Option<RedisPosition>) -> io::Result<SyncReply> {
    let (id, next_offset) = from.map_or(("?".into(), "-1".into()), |position| {
        (position.replication_id_text(), (position.offset + 1).to_string())
    });
    let status = query(link, &["PSYNC", &id, &next_offset])?.into_status()?;
    parse_reply(&status, from).ok_or_else(|| explain_refusal(&status))
}

fn parse_reply(status: &str, from: Option<RedisPosition>) -> Option<SyncReply> {
    let parse_id = |text: &str| {
        let id = RedisReplicationId::try_from(text.as_bytes()).ok();
        id.filter(|id| id.iter().all(u8::is_ascii_hexdigit))
    };
    Some(match Vec::from_iter(status.split(' '))[..] {
        // The id changes after a failover.
        ["CONTINUE", id] => {
            SyncReply::Continue(RedisPosition { replication_id: parse_id(id)?, ..from? })
        }
        ["CONTINUE"] => SyncReply::Continue(from?),
        ["FULLRESYNC", id, offset] => SyncReply::Full(RedisPosition {
            replication_id: parse_id(id)?,
            offset: offset.parse::<i64>().ok()?.try_into().ok()?,
            db: 0,
            stage: FollowStage::Following,
        }),
        _ => return None,
    })
}
