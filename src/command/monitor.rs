//! `MONITOR`: showing each command to those who have asked for it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use parking_lot::RwLock;

use super::arguments::without_secrets;
use super::push::PushMessage;
use super::spec::{ADMIN, Command};
use super::{Caller, Client, ClientAddress, Session};
use crate::resp::Requests;

/// A line is cut off at about this length.
const LINE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Monitors {
    any: AtomicBool,
    clients: RwLock<Vec<Arc<Client>>>,
}

impl Monitors {
    pub fn add(&self, client: &Arc<Client>) {
        let mut clients = self.clients.write();
        clients.push(client.clone());
        self.any.store(true, Relaxed);
    }

    pub fn remove(&self, client: &Client) {
        let mut clients = self.clients.write();
        clients.retain(|other| other.id != client.id);
        self.any.store(!clients.is_empty(), Relaxed);
    }

    #[inline]
    pub(super) fn show(
        &self,
        session: &Session,
        caller: Caller,
        command: &Command,
        requests: Requests<'_>,
    ) {
        if self.any.load(Relaxed) && !command.has(ADMIN) {
            self.post(session, caller, command, requests);
        }
    }

    #[cold]
    fn post(&self, session: &Session, caller: Caller, command: &Command, requests: Requests<'_>) {
        let origin = match &session.client.peer.remote {
            _ if caller == Caller::Script => "lua".into(),
            ClientAddress::Tcp(address) => address.to_string(),
            ClientAddress::Unix(path) => format!("unix:{path}"),
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        for args in requests.iter() {
            let mut line =
                format!("{}.{:06} [{} {origin}]", now.as_secs(), now.subsec_micros(), session.db);
            for argument in without_secrets(command, args) {
                let room = LINE_BYTES.saturating_sub(line.len());
                push_quoted(&mut line, &argument[..argument.len().min(room)]);
                if line.len() > LINE_BYTES {
                    line += " \"(cut off)\"";
                    break;
                }
            }
            let message = PushMessage::Line(line).into();
            self.clients.read().iter().for_each(|client| client.post(&message));
        }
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
