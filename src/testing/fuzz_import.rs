//! The bodies of the fuzz targets for what Redis sends.

use std::io::{BufRead, BufReader};

use redis::cmd;

use super::redis_data::{encode_commands, rdb_of, stand_in_for_redis};
use super::server::{Contents, TestServer, contents};
use crate::import::{
    Applier, ChangeStream, Progress, Report, SnapshotReader, StreamPosition, Unavailable,
};
use crate::keyspace::{LockMode, Replay, ShardGuard, WriteEffects};
use crate::value::{FollowStage, Record, RedisPosition};

const FLAGS: &[&str] = &["--maxmemory", "1mb"];
const MAXMEMORY: u64 = 1 << 20;

/// Checks that a snapshot stays within the memory limit, that every record which is made from it
/// can be replayed, and that it does not matter how it is split into reads.
pub fn redis_snapshot(input: &[u8]) {
    assert_eq!(load_snapshot(input), load_snapshot(BufReader::with_capacity(7, input)));
}

/// Checks that commands stay within the memory limit, that their effects survive a crash, and that
/// it does not matter how they are split into reads and batches.
pub fn redis_commands(input: &[u8]) {
    let has_own_adds = input.len() % 2 == 1;
    let (server, offset) = apply_commands(input, u64::MAX, has_own_adds);
    let (other, other_offset) = apply_commands(BufReader::with_capacity(7, input), 0, has_own_adds);
    assert_eq!((server.contents(), offset), (other.contents(), other_offset));
    assert_eq!(server.restarted(FLAGS).contents(), server.contents());
    server.run("FLUSHALL");
    assert_eq!(server.state.store.keyspace.budget().used(), 0);
}

/// Valid inputs for [`redis_snapshot`] and for [`redis_commands`] to start from.
pub fn redis_seeds() -> [Vec<u8>; 2] {
    let adds =
        "BF.RESERVE b 0.1 2 EXPANSION 3; BF.MADD b 1 2 3; CF.INSERT c CAPACITY 4 ITEMS 1 2 3 4 5";
    let redis = stand_in_for_redis();
    redis.run(adds);
    let mut commands = encode_commands(&format!(
        "{adds}; MULTI; CF.DEL c 1; CF.COMPACT c; CF.RESERVE d 8 BUCKETSIZE 1; RENAME b e; EXEC; \
         PEXPIREAT e 5; PERSIST e; MOVE e 1; SWAPDB 0 1; SELECT 1; MSET c 1 x 2; SORT s STORE d; \
         BF.INSERT f ERROR 0.2 NONSCALING ITEMS 1; COPY x f DB 2; FLUSHDB; REPLCONF GETACK *"
    ));
    for (key, kind) in [("b", "BF"), ("c", "CF")] {
        let payload: Vec<u8> = redis.call(cmd("DUMP").arg(key)).unwrap();
        let unchecked = [&payload[..payload.len() - 8], &[0; 8]].concat();
        commands.extend(cmd("RESTORE").arg("r").arg(9).arg(unchecked).get_packed_command());
        let mut iterator = 0;
        for _ in 0..3 {
            let data: Vec<u8>;
            (iterator, data) =
                redis.call(cmd(&format!("{kind}.SCANDUMP")).arg(key).arg(iterator)).unwrap();
            let load = cmd(&format!("{kind}.LOADCHUNK")).arg(kind).arg(iterator).arg(data).take();
            commands.extend(load.get_packed_command());
        }
    }
    [rdb_of(&redis), commands]
}

fn load_snapshot(reader: impl BufRead) -> Option<Contents> {
    let server = TestServer::new(FLAGS);
    let keyspace = &server.state.store.keyspace;
    let effects = &mut WriteEffects::default();
    let mut replay = Replay::new(keyspace, effects);
    // A follower has dropped its old keys by the time that it reads these back from its file.
    let sink = &mut |record: Record<'_>| {
        let mut bytes = Vec::new();
        record.encode(&mut bytes);
        replay.apply_recovered(Record::decode(&mut &bytes[..]).unwrap()).unwrap();
        Ok(())
    };
    let report = &mut Report::default();
    let outcome =
        SnapshotReader { keyspace, sink, tolerates_missing_entries: true, strings: None, report }
            .read(reader);
    drop(replay);
    assert!(keyspace.budget().peak() <= MAXMEMORY);
    outcome.ok().map(|_| contents(keyspace))
}

/// Returns the server, and how far the commands could be read.
fn apply_commands(
    mut reader: impl BufRead,
    batch_bytes: u64,
    has_own_adds: bool,
) -> (TestServer, u64) {
    let server = TestServer::new(FLAGS);
    if has_own_adds {
        let stage = FollowStage::Following;
        let position = RedisPosition { replication_id: [b'0'; _], offset: 0, db: 0, stage };
        server.state.with_all_shards_locked(|guard| guard.set_redis_position(position));
        server.run("BF.ADD b own; BF.ADD f own");
    }
    let keyspace = &server.state.store.keyspace;
    let mut stream = ChangeStream::new(keyspace, StreamPosition::default());
    let mut applier = Applier::new(server.state.redis_defaults());
    let mut has_more = true;
    while has_more {
        has_more = stream.read(&mut reader).is_ok_and(|progress| progress != Progress::Ended);
        if !has_more || stream.batch.bytes >= batch_bytes {
            let batch = std::mem::take(&mut stream.batch);
            let effects = &mut WriteEffects::default();
            let mut guard = ShardGuard::lock(keyspace, batch.shards, LockMode::Write, effects);
            applier.apply(keyspace, &mut guard, &batch);
        }
    }
    // The values that stand for filters which did not fit are never refused.
    let unavailable_bytes = |filter: &Unavailable| 2 * filter.key.len() as u64 + 1_024;
    let allowance: u64 = applier.unavailable.iter().map(unavailable_bytes).sum();
    assert!(keyspace.budget().peak() <= MAXMEMORY + allowance);
    server.state.store.flush().unwrap();
    let offset = stream.position.offset;
    (server, offset)
}
