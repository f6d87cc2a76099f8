//! What a server is, and whether two connections lead to the same server or cluster.

use std::collections::HashMap;

use redis::{InfoDict, Value, cmd};

use crate::cli::remote::{Remote, RemoteError, unless_refused};

/// Two busy servers may hand out ids in turn by chance, but not this many times.
const ID_ROUNDS: usize = 8;

/// The reply to `HELLO`, which Redis allows every user.
pub struct Hello {
    pub is_replica: bool,
    client_id: Option<i64>,
}

impl Hello {
    /// Returns `None` if the server has no `HELLO`, as Redis before version 6.
    pub fn ask(remote: &mut Remote) -> Result<Option<Self>, RemoteError> {
        let fields: Option<HashMap<String, Value>> =
            unless_refused(remote.query(cmd("HELLO").arg(2)))?;
        Ok(fields.map(|fields| {
            let text = |name| remote.parse_reply::<String>(fields.get(name)?.clone()).ok();
            Self {
                is_replica: text("role").is_some_and(|role| role == "replica"),
                client_id: text("id").and_then(|id| id.parse().ok()),
            }
        }))
    }
}

pub fn is_same_server(first: &mut Remote, second: &mut Remote) -> Result<bool, RemoteError> {
    let maps = first.slot_map().zip(second.slot_map());
    if first.address == second.address
        || maps.is_some_and(|(ours, theirs)| ours.shares_node_with(theirs))
    {
        return Ok(true);
    }
    if let (Some(first), Some(second)) = (run_id(first)?, run_id(second)?) {
        return Ok(first == second);
    }
    // A server numbers its connections as they come. If we connect to the two addresses in turn,
    // the numbers keep rising only if one server gives them all.
    let mut last = None;
    for remote in [&*first, &*second].repeat(ID_ROUNDS) {
        let hello = Hello::ask(&mut remote.connect_to(remote.endpoint.info.addr().clone())?)?;
        let id = hello.and_then(|hello| hello.client_id);
        if id <= last {
            return Ok(false);
        }
        last = id;
    }
    Ok(true)
}

fn run_id(remote: &mut Remote) -> Result<Option<String>, RemoteError> {
    let info: Option<InfoDict> = unless_refused(remote.query(cmd("INFO").arg("server")))?;
    Ok(info.and_then(|info| info.get("run_id")))
}
