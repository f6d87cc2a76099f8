//! A server without sockets, whose clock and disk the caller controls.

use std::collections::BTreeMap;
use std::sync::Arc;

use redis::{Cmd, FromRedisValue};

use super::LIMITS;
use crate::command::{CommandBuffers, Errand, Session, execute};
use crate::config::{self, DATABASES, Db};
use crate::filter::bloom::FilterRecord;
use crate::keyspace::{
    Clock, DatabaseReader, Keyspace, LockMode, ShardGuard, ShardSet, WriteEffects,
};
use crate::persist::simulated::{Crash, SimulatedDisk};
use crate::persist::{self, Store};
use crate::resp::{Decoder, Replies};
use crate::state::{ClientAddress, Peer, ServerState};
use crate::value::{ValueMetadata, ValueRecord};

/// Each key's parameters, deadline, counts and a hash of its bits.
pub type Contents = BTreeMap<(Db, String), String>;

pub fn contents(keyspace: &Keyspace) -> Contents {
    let (mut effects, mut contents) = (WriteEffects::default(), Contents::new());
    let keys = ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Read, &mut effects);
    for db in 0..DATABASES as Db {
        for (key, entry) in DatabaseReader::new(&keys, db).tables().flat_map(|table| table.iter()) {
            let value = entry.value.read();
            let ValueMetadata { spec, records } = ValueMetadata::of(&value);
            let mut text = format!("{spec:?} {:?} {records:?}", entry.deadline);
            value.visit_contents(|record| {
                if let ValueRecord::Bloom(FilterRecord::Bits { at, offset, bytes }) = record {
                    text += &format!(" {at:?} {offset}:{:x}", xxhash_rust::xxh3::xxh3_64(bytes));
                }
            });
            contents.insert((db, key.escape_ascii().to_string()), text);
        }
    }
    contents
}

#[derive(Clone)]
pub struct TestServer {
    pub shared: Arc<ServerState>,
    pub disk: SimulatedDisk,
    pub clock: Clock,
}

impl TestServer {
    pub fn new(flags: &[&str]) -> Self {
        Self::open(SimulatedDisk::default(), flags).unwrap()
    }

    pub fn open(disk: SimulatedDisk, flags: &[&str]) -> Result<Self, persist::Error> {
        let (config, _) =
            config::load(&flags.iter().map(|&flag| flag.into()).collect::<Vec<_>>(), []).unwrap();
        let clock = Clock::manual();
        let store = Store::open(disk.clone(), &config, clock.clone())?;
        Ok(Self { shared: Arc::new(ServerState::new(config, store, |_| {})), disk, clock })
    }

    pub fn connect(&self) -> TestClient {
        let address = ClientAddress::Tcp("127.0.0.1:1".parse().unwrap());
        let client = self
            .shared
            .clients
            .admit(Peer { remote: address.clone(), local: address, descriptor: 9 }, usize::MAX)
            .unwrap();
        TestClient {
            session: Session::new(client, &self.shared),
            command_buffers: CommandBuffers::default(),
            decoder: Decoder::default(),
            replies: Replies::default(),
            shared: self.shared.clone(),
        }
    }

    /// Runs commands on a new connection.
    pub fn run(&self, commands: &str) -> String {
        self.connect().run(commands)
    }

    /// Runs a command that may hold any bytes. An error comes as its text.
    pub fn call<T: FromRedisValue>(&self, command: &mut Cmd) -> Result<T, String> {
        let mut client = self.connect();
        match client.send(&mut command.get_packed_command()) {
            [b'-', text @ ..] => Err(String::from_utf8_lossy(text).trim_end().into()),
            reply => Ok(T::from_redis_value(redis::parse_redis_value(reply).unwrap()).unwrap()),
        }
    }

    /// The server as it comes back from a kill, at the same time of day.
    pub fn restarted(&self, flags: &[&str]) -> Self {
        let disk = SimulatedDisk::with_files(self.disk.files_after(Crash::Kill));
        let server = Self::open(disk, flags).unwrap();
        server.clock.set(self.clock.now());
        server
    }

    pub fn contents(&self) -> Contents {
        contents(&self.shared.store.keyspace)
    }

    /// Lets time pass, and runs each background job once.
    pub fn wait(&self, milliseconds: u64) {
        let store = &self.shared.store;
        self.clock.advance(milliseconds);
        store.remove_expired();
        store.log.maintain();
        store.save_if_due();
    }
}

pub struct TestClient {
    shared: Arc<ServerState>,
    session: Session,
    command_buffers: CommandBuffers,
    decoder: Decoder,
    replies: Replies,
}

impl TestClient {
    /// Runs inline commands, separated by `;`, as one pipeline. In the replies, a space stands
    /// for each line end.
    pub fn run(&mut self, commands: &str) -> String {
        let lines: Vec<_> = commands.split(';').collect();
        let mut replies = Vec::new();
        for lines in lines.chunks(1_000) {
            replies.extend(self.send(&mut (lines.join("\n") + "\n").into_bytes()));
        }
        String::from_utf8_lossy(&replies).replace("\r\n", " ").trim_end().into()
    }

    /// Runs the whole requests in `input`, up to any that is malformed, and returns their replies.
    pub fn send(&mut self, mut input: &mut [u8]) -> &[u8] {
        self.replies.mark_sent(self.replies.unsent().len());
        loop {
            let mut decoder = std::mem::take(&mut self.decoder);
            let has_more = decoder.decode(input, LIMITS) == Ok(true);
            let (requests, mut done) = (decoder.requests(input), 0);
            while done < requests.len() && !self.session.closing {
                let rest = requests.slice(done..requests.len());
                done += execute(
                    &self.shared,
                    &mut self.session,
                    &mut self.command_buffers,
                    rest,
                    &mut self.replies,
                    usize::MAX,
                );
                self.settle();
            }
            input = &mut input[decoder.release()..];
            if has_more || input.is_empty() {
                self.decoder = decoder;
            }
            if !has_more {
                return self.replies.unsent();
            }
        }
    }

    fn settle(&mut self) {
        let log = &self.shared.store.log;
        let awaited =
            self.command_buffers.take_awaited().filter(|&position| !log.is_acknowledged(position));
        self.command_buffers.settle(&mut self.replies, awaited.and_then(|_| log.flush().err()));
        self.command_buffers.effects.garbage.clear();
        self.command_buffers.effects.temporary_charges.clear();
        for (action, has_replied) in std::mem::take(&mut self.session.actions) {
            action.perform(&self.shared).conclude(
                has_replied,
                &mut self.session,
                &mut self.replies,
            );
        }
        // Without sockets there is no other server to ask or to wait for.
        match self.session.errand.take() {
            Some(Errand::Follow(primary)) => {
                self.shared.exclusively(|keys| self.shared.follow(Some(primary), keys));
                self.replies.ok();
            }
            Some(Errand::Wait { .. }) => {
                self.session.count_replicas(&self.shared, &mut self.replies)
            }
            Some(Errand::Feed(_)) => self.session.closing = true,
            None => {}
        }
        self.shared.stats.count_errors(self.replies.take_errors());
        self.session.deliver_pushes(&mut self.replies);
    }
}

impl Drop for TestClient {
    fn drop(&mut self) {
        self.session.stop_listening(&self.shared);
    }
}
