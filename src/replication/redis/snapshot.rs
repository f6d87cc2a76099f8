//! Receiving Redis's snapshot, and writing its filters to a snapshot file of ours.

use std::io::{self, Read};
use std::sync::atomic::Ordering::Relaxed;

use crate::import::{Report, SnapshotReader};
use crate::persist::{IncomingSnapshot, SNAPSHOT_BUFFER_BYTES, UnitKind};
use crate::replication::epoch::Epoch;
use crate::replication::handshake::{explain_refusal, read_line};
use crate::replication::socket::Link;
use crate::value::{Record, RedisPosition};

/// How Redis marks the end of a snapshot.
enum Framing {
    Length(u64),
    /// These bytes follow it. Redis uses this when it sends the snapshot while it makes it.
    Marker(Vec<u8>),
}

/// Returns the file, ready to be installed. Sets the database of `position`.
pub fn receive<'a>(
    epoch: &'a Epoch,
    link: &mut Link,
    position: &mut RedisPosition,
    report: &mut Report,
) -> io::Result<IncomingSnapshot<'a>> {
    let framing = read_framing(link)?;
    let length = if let Framing::Length(length) = framing { Some(length) } else { None };
    let received = link.get_ref().received.clone();
    received.store(link.buffer().len() as u64, Relaxed);
    epoch.update_link(|primary_link, _| {
        let redis = primary_link.redis.get_or_insert_default();
        (redis.sync_read_bytes, redis.sync_total_bytes) = (received, length);
    })?;

    let store = &epoch.state.store;
    let mut units = ValueUnits {
        incoming: IncomingSnapshot::create(store)?,
        unit: Vec::new(),
        is_within_value: false,
    };
    let mut rdb = link.take(length.unwrap_or(u64::MAX));
    let sink = &mut |record: Record<'_>| units.push(record);
    let reader = SnapshotReader {
        keyspace: &store.keyspace,
        sink,
        tolerates_missing_entries: false,
        strings: None,
        report,
    };
    position.db = reader.read(&mut rdb)?.stream_db;
    let ends_there = match framing {
        Framing::Length(_) => rdb.limit() == 0,
        Framing::Marker(marker) => {
            let mut ending = vec![0; marker.len()];
            link.read_exact(&mut ending)?;
            ending == marker
        }
    };
    if !ends_there {
        return Err(io::Error::other("its snapshot does not end where it said"));
    }
    units.finish(*position)
}

fn read_framing(link: &mut Link) -> io::Result<Framing> {
    let line = String::from_utf8_lossy(&read_line(link)?).into_owned();
    let framing = match line.strip_prefix("$EOF:") {
        Some(marker) => Some(Framing::Marker(marker.into())),
        None => line.strip_prefix('$').and_then(|length| length.parse().ok()).map(Framing::Length),
    };
    framing.ok_or_else(|| match line.as_str() {
        "" => io::Error::other("it closed the connection before its snapshot; see its log"),
        _ => explain_refusal(&line),
    })
}

/// Groups the records of values into the units of a snapshot.
struct ValueUnits<'a> {
    incoming: IncomingSnapshot<'a>,
    unit: Vec<u8>,
    is_within_value: bool,
}

impl<'a> ValueUnits<'a> {
    fn push(&mut self, record: Record<'_>) -> io::Result<()> {
        if let Record::SelectKey { .. } = record {
            self.end_value()?;
        }
        self.is_within_value = true;
        record.encode(&mut self.unit);
        if self.unit.len() >= SNAPSHOT_BUFFER_BYTES {
            self.write(UnitKind::ValuePart)
        } else {
            Ok(())
        }
    }

    fn finish(mut self, position: RedisPosition) -> io::Result<IncomingSnapshot<'a>> {
        self.end_value()?;
        self.write(UnitKind::ValuesEnd)?;
        Record::RedisPosition(position).encode(&mut self.unit);
        self.write(UnitKind::Changes).map(|()| self.incoming)
    }

    fn end_value(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_within_value) {
            self.write(UnitKind::ValueEnd)
        } else {
            Ok(())
        }
    }

    fn write(&mut self, kind: UnitKind) -> io::Result<()> {
        self.incoming.write_unit(kind, &self.unit).map(|()| self.unit.clear())
    }
}
