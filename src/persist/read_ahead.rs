//! Reading a file's units on a second thread, so that recovery applies some while the next are
//! read and verified.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use super::disk::DiskFile;
use super::frame::{ReadError, UnitBuffer, UnitKind, UnitReader};

/// A batch ends with the unit that reaches this size of the file.
const BATCH_BYTES: u64 = 512 << 10;
/// Applying this many small units takes longer than a cache miss.
const UNITS_AHEAD: usize = 2;
const BATCHES: usize = 4;
/// Nothing is read ahead of a larger batch, so that two huge units are never in memory at once.
const MAX_SMALL_BATCH_BYTES: usize = 4 << 20;

/// Consecutive units.
#[derive(Default)]
struct Batch {
    payloads: UnitBuffer,
    units: Vec<Unit>,
    /// What follows the units, unless that is another batch.
    ending: Option<Result<(), ReadError>>,
}

struct Unit {
    kind: UnitKind,
    payload: Range<usize>,
    /// The file offset of its end.
    end: u64,
}

impl Batch {
    fn refill(&mut self, reader: &mut UnitReader) {
        self.payloads.clear();
        self.units.clear();
        let limit = reader.offset() + BATCH_BYTES;
        while self.ending.is_none() && reader.offset() < limit {
            let start = self.payloads.payload().len();
            match reader.append_next_unit(&mut self.payloads) {
                Ok(Some(kind)) => {
                    let payload = start..self.payloads.payload().len();
                    self.units.push(Unit { kind, payload, end: reader.offset() });
                }
                other => self.ending = Some(other.map(drop)),
            }
        }
    }
}

/// Is used like a [`UnitReader`]. Its thread ends soon after it is dropped.
pub struct ReadAhead {
    file: Arc<dyn DiskFile>,
    filled: Receiver<Batch>,
    used: Sender<Batch>,
    batch: Batch,
    /// How many units of the batch have been returned.
    taken: usize,
    offset: u64,
}

impl ReadAhead {
    pub fn start(file: Arc<dyn DiskFile>, offset: u64) -> io::Result<Self> {
        let (to_recovery, filled) = channel();
        let (used, from_recovery) = channel();
        let reader = UnitReader::new(file.clone(), offset);
        let builder = thread::Builder::new().name("mayhold-read".into());
        builder.spawn(move || read_batches(reader, &to_recovery, &from_recovery))?;
        Ok(Self { file, filled, used, batch: Batch::default(), taken: 0, offset })
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn next_unit(&mut self) -> Result<Option<(UnitKind, &[u8])>, ReadError> {
        while self.taken == self.batch.units.len() {
            if let Some(ending) = &mut self.batch.ending {
                return std::mem::replace(ending, Ok(())).map(|()| None);
            }
            // The thread has ended if it has read the whole file.
            let _ = self.used.send(std::mem::take(&mut self.batch));
            self.taken = 0;
            self.batch = self.filled.recv().map_err(io::Error::other)?;
        }
        let Unit { kind, payload, end } = &self.batch.units[self.taken];
        self.taken += 1;
        self.offset = *end;
        Ok(Some((*kind, &self.batch.payloads.payload()[payload.clone()])))
    }

    /// A unit that will come soon, if it has been read.
    pub fn upcoming(&self) -> Option<&[u8]> {
        let unit = self.batch.units.get(self.taken + UNITS_AHEAD)?;
        Some(&self.batch.payloads.payload()[unit.payload.clone()])
    }

    pub fn skip_damage(&mut self) -> io::Result<()> {
        let mut reader = UnitReader::new(self.file.clone(), self.offset);
        reader.skip_damage()?;
        *self = Self::start(self.file.clone(), reader.offset())?;
        Ok(())
    }
}

/// Recovery hands in an empty batch before it takes the first, so this starts with one fewer.
fn read_batches(
    mut reader: UnitReader,
    filled: &Sender<Batch>,
    used: &Receiver<Batch>,
) -> Option<()> {
    let mut spare = Vec::from_iter((1..BATCHES).map(|_| Batch::default()));
    loop {
        let mut batch = spare.pop().or_else(|| used.recv().ok())?;
        batch.refill(&mut reader);
        let is_last = batch.ending.is_some();
        let is_large = batch.payloads.payload().len() > MAX_SMALL_BATCH_BYTES;
        filled.send(batch).ok().filter(|()| !is_last)?;
        while is_large && spare.len() < BATCHES {
            let mut batch = used.recv().ok()?;
            batch.payloads.clear_and_shrink_to(MAX_SMALL_BATCH_BYTES / 2);
            spare.push(batch);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::persist::disk::Disk;
    use crate::persist::frame::append_unit;
    use crate::persist::simulated::SimulatedDisk;

    #[test]
    fn units_of_all_sizes_arrive_in_order_up_to_a_torn_end() {
        let mut random = fastrand::Rng::with_seed(1);
        let lengths = [0, 5 << 20, 6 << 20, 9, 600_000].into_iter().chain([40_000; 100]);
        let mut bytes = Vec::new();
        let mut expected = Vec::new();
        for length in lengths.chain([5 << 20, 1]) {
            let unit = vec![random.u8(..); length];
            append_unit(&mut bytes, UnitKind::Changes, &unit);
            expected.push((unit, bytes.len() as u64));
        }
        bytes.push(1);
        let disk = SimulatedDisk::with_files([("f".into(), bytes)]);
        let mut units = ReadAhead::start(disk.open("f", false).unwrap(), 0).unwrap();
        for (unit, end) in expected {
            assert!(units.next_unit().unwrap() == Some((UnitKind::Changes, &unit)));
            assert_eq!(units.offset(), end);
        }
        assert!(matches!(units.next_unit(), Err(ReadError::Torn)));
    }
}
