//! A server without sockets, whose clock and disk the caller controls.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use redis::{Cmd, FromRedisValue};

use super::client::{RUNTIME, TestClient};
use crate::command::catalog;
use crate::config::{self, Db};
use crate::filter::bloom::{FilterRecord, SubFilterId};
use crate::filter::cuckoo::CuckooRecord;
use crate::keyspace::{
    Clock, DatabaseReader, Keyspace, LockMode, ShardGuard, ShardSet, WriteEffects,
};
use crate::persist::simulated::{Crash, SimulatedDisk};
use crate::persist::{self, Directory, Disk, Store};
use crate::server::{Connection, JOBS, Server};
use crate::state::{ClientAddress, Peer, ServerState, Users};
use crate::value::{StringRecord, ValueMetadata, ValueRecord};

/// Each key's parameters, deadline, counts and hashes of its contents.
pub type Contents = BTreeMap<(Db, String), String>;

pub fn contents(keyspace: &Keyspace) -> Contents {
    let mut effects = WriteEffects::default();
    let mut contents = Contents::new();
    let keys = ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Read, &mut effects);
    for db in keyspace.databases() {
        for (key, entry) in DatabaseReader::new(&keys, db).entries() {
            let value = entry.value.read();
            let ValueMetadata { spec, records, .. } = ValueMetadata::of(&value);
            let items = value.summary(0).map_or(0, |summary| summary.items);
            let mut text = format!("{spec:?} {:?} {records:?} {items}", entry.deadline);
            // Line by line, so that the sparse and the dense form of the same bits compare equal.
            let mut hasher = xxhash_rust::xxh3::Xxh3::new();
            let mut hash_lines = |record: ValueRecord<'_>| {
                let (id, offset, bytes) = match record {
                    ValueRecord::Bloom(FilterRecord::Bits { id, offset, bytes }) => {
                        (id, offset, bytes)
                    }
                    ValueRecord::Cuckoo(CuckooRecord::Bytes { table, offset, bytes }) => {
                        (SubFilterId::of(table), offset, bytes)
                    }
                    ValueRecord::String(StringRecord::Write { offset, bytes }) => {
                        (SubFilterId::FIRST, offset.into(), bytes)
                    }
                    _ => return hasher.update(format!("{record:?}").as_bytes()),
                };
                for (offset, line) in (offset..).step_by(64).zip(bytes.chunks(64)) {
                    if *line != [0; 64][..line.len()] {
                        hasher.update(bytemuck::bytes_of(&[
                            id.generation,
                            id.index as u64,
                            offset,
                        ]));
                        hasher.update(line);
                    }
                }
            };
            value.pieces().for_each(|piece| value.visit_piece(piece, &mut hash_lines));
            text += &format!(" {:x}", hasher.digest());
            contents.insert((db, key.escape_ascii().to_string()), text);
        }
    }
    contents
}

#[derive(Clone)]
pub struct TestServer {
    pub state: Arc<ServerState>,
    pub disk: SimulatedDisk,
    pub clock: Clock,
    server: Arc<Server>,
}

impl TestServer {
    pub fn new(flags: &[&str]) -> Self {
        Self::open(SimulatedDisk::default(), flags).unwrap()
    }

    pub fn open(disk: SimulatedDisk, flags: &[&str]) -> Result<Self, persist::Error> {
        let server = Self::starting(disk, flags);
        server.finish_starting()?;
        Ok(server)
    }

    /// Returns a server that has not loaded its files yet.
    pub fn starting(disk: SimulatedDisk, flags: &[&str]) -> Self {
        Self { disk: disk.clone(), ..Self::starting_on(disk, flags) }
    }

    /// A server with real files, for benchmarks. Its `disk` is not used.
    pub fn in_directory(path: &Path, flags: &[&str]) -> Self {
        let server = Self::starting_on(Directory::open(path).unwrap(), flags);
        server.finish_starting().unwrap();
        server
    }

    fn starting_on(disk: impl Disk + 'static, flags: &[&str]) -> Self {
        let (config, _) =
            config::load(&flags.iter().map(|&flag| flag.into()).collect::<Vec<_>>(), []).unwrap();
        let clock = Clock::manual();
        let store = Store::new(disk, clock.clone(), config.databases);
        let (stop, _) = tokio::sync::mpsc::unbounded_channel();
        let users = Users::load(&config, catalog()).unwrap();
        let server = Server::new(
            ServerState::new(config, store, users, |_| {}),
            Box::new(|_, _| None),
            stop,
        );
        Self { state: server.state.clone(), disk: SimulatedDisk::default(), clock, server }
    }

    pub fn finish_starting(&self) -> Result<(), persist::Error> {
        self.state.load().map(|()| self.state.end_startup())
    }

    pub fn connect(&self) -> TestClient {
        TestClient::connect(&self.server)
    }

    /// Also serves on a free loopback port, for replicas, and returns that port.
    pub fn listen(&self) -> u16 {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        listener.set_nonblocking(true).unwrap();
        let server = self.server.clone();
        RUNTIME.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((stream, remote)) = listener.accept().await {
                let peer = Peer {
                    remote: ClientAddress::Tcp(remote),
                    local: ClientAddress::Tcp(address),
                    descriptor: 9,
                };
                let client = server.state.clients.register(peer, usize::MAX).unwrap();
                tokio::spawn(Connection::new(server.clone(), client).serve(async { Ok(stream) }));
            }
        });
        address.port()
    }

    /// Runs commands on a new connection.
    pub fn run(&self, commands: &str) -> String {
        self.connect().run(commands)
    }

    /// Runs a command that may hold any bytes. An error comes as its text.
    pub fn call<T: FromRedisValue>(&self, command: &mut Cmd) -> Result<T, String> {
        let mut client = self.connect();
        match client.send(&command.get_packed_command()) {
            [b'-', text @ ..] => Err(String::from_utf8_lossy(text).trim_end().into()),
            reply => Ok(T::from_redis_value(redis::parse_redis_value(reply).unwrap()).unwrap()),
        }
    }

    /// The server as it restarts after `kill -9`, at the same time of day.
    pub fn restarted(&self, flags: &[&str]) -> Self {
        let disk = SimulatedDisk::with_files(self.disk.files_after(Crash::Kill));
        let server = Self::open(disk, flags).unwrap();
        server.clock.set(self.clock.now());
        server
    }

    pub fn contents(&self) -> Contents {
        contents(&self.state.store.keyspace)
    }

    /// Lets time pass, and runs each background job once.
    pub fn wait(&self, milliseconds: u64) {
        self.clock.advance(milliseconds);
        JOBS.iter().for_each(|job| (job.run)(&self.state));
    }
}
