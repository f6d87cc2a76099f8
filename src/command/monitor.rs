//! `MONITOR`: formats each command and sends it to the monitoring clients.

use std::time::SystemTime;

use super::Session;
use super::arguments::redacted;
use super::context::Caller;
use super::definition::Command;
use super::flags::ADMIN;
use crate::resp::Requests;
use crate::state::{ClientAddress, Monitors};

/// A line is cut off at about this length.
const MAX_LINE_BYTES: usize = 1 << 20;

#[inline]
pub fn show_to_monitors(
    monitors: &Monitors,
    session: &Session,
    caller: Caller,
    command: &Command,
    requests: Requests<'_>,
) {
    if !monitors.is_empty() && !command.has(ADMIN) {
        send_lines(monitors, session, caller, command, requests);
    }
}

#[cold]
fn send_lines(
    monitors: &Monitors,
    session: &Session,
    caller: Caller,
    command: &Command,
    requests: Requests<'_>,
) {
    let origin = match &session.client.peer.remote {
        _ if matches!(caller, Caller::Script { .. }) => "lua".into(),
        ClientAddress::Tcp(address) => address.to_string(),
        ClientAddress::Unix(path) => format!("unix:{path}"),
    };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    for args in requests.iter() {
        let mut line =
            format!("{}.{:06} [{} {origin}]", now.as_secs(), now.subsec_micros(), session.db);
        for argument in redacted(command, args) {
            let room = MAX_LINE_BYTES.saturating_sub(line.len());
            push_quoted(&mut line, &argument[..argument.len().min(room)]);
            if line.len() > MAX_LINE_BYTES {
                line += " \"(cut off)\"";
                break;
            }
        }
        monitors.broadcast(line);
    }
}

fn push_quoted(line: &mut String, argument: &[u8]) {
    *line += " \"";
    for &byte in argument {
        match byte {
            b'\'' => line.push('\''),
            _ => line.extend(byte.escape_ascii().map(char::from)),
        }
    }
    line.push('"');
}
