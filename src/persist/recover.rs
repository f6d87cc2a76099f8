//! Reading a data directory into a keyspace. Nothing on the disk is changed here.

use std::io;
use std::sync::Arc;

use super::Error;
use super::disk::{Disk, DiskFile};
use super::files::{FileHeader, FileName, HEADER_BYTES, SegmentPosition};
use super::frame::{ReadError, UnitKind};
use super::read_ahead::ReadAhead;
use crate::config::Db;
use crate::filter::ApplyError;
use crate::keyspace::{Keyspace, Replay, ReplayError, WriteEffects};
use crate::value::Record;

const OUT_OF_PLACE: &str = "a frame is out of place";

/// What recovery learned about the files.
pub struct Recovered {
    /// The dataset id, and the segment position where the log continues.
    pub next_header: FileHeader,
    /// The segments that were replayed. The log continues in the last one.
    pub segments: Vec<u64>,
    /// The size of the last segment, up to the end of its last complete unit.
    pub intact_bytes: u64,
    /// The size of the torn tail that a crash left after `intact_bytes`.
    pub torn_bytes: u64,
    /// The size of the snapshot's values, or 0 if there is no snapshot.
    pub snapshot_bytes: u64,
    pub log_bytes: u64,
}

impl Recovered {
    /// A warning, if the log had a torn tail.
    pub fn torn_tail_warning(&self) -> Option<String> {
        let Self { torn_bytes, intact_bytes, .. } = self;
        let name = FileName::Segment(self.next_header.position.segment);
        (*torn_bytes > 0).then(|| {
            format!("{name} ends in {torn_bytes} torn or zero-filled bytes at offset {intact_bytes}, as a crash leaves them; they are dropped")
        })
    }

    /// A warning, if there was a snapshot and no log.
    pub fn missing_log_warning(&self) -> Option<String> {
        (self.snapshot_bytes > 0 && self.segments.is_empty()).then(|| {
            let name = FileName::Segment(self.next_header.position.segment);
            format!("no log follows the snapshot. That is right for a backup or after appendonly no; otherwise {name} is lost, with every change since")
        })
    }
}

/// A damaged range among a snapshot's values.
pub struct Gap {
    pub bytes: std::ops::Range<u64>,
    /// The key whose value was being read. Values that start within the gap are lost too, and their
    /// keys are unknown.
    pub key: Option<(Db, Vec<u8>)>,
}

/// Loads the snapshot and the log, or stops at the first damage with everything before it applied.
/// If `gaps` is given, damaged values in the snapshot are dropped and listed there, and loading
/// continues.
pub fn recover(
    disk: &dyn Disk,
    keyspace: &Keyspace,
    gaps: Option<&mut Vec<Gap>>,
) -> Result<Recovered, Error> {
    let names = FileName::list(disk)?;
    let mut effects = WriteEffects::default();
    let mut recovery =
        Recovery { disk, replay: Replay::new(keyspace, &mut effects), gaps, dataset_id: None };
    let mut recovered = Recovered {
        next_header: FileHeader {
            dataset_id: fastrand::u64(..),
            position: SegmentPosition::BEGINNING,
        },
        segments: Vec::new(),
        intact_bytes: 0,
        torn_bytes: 0,
        snapshot_bytes: 0,
        log_bytes: 0,
    };
    if names.contains(&FileName::Snapshot) {
        let snapshot = recovery.load_snapshot(recovery.open(FileName::Snapshot)?.file)?;
        recovered.next_header.position = snapshot.end;
        recovered.snapshot_bytes = snapshot.value_bytes;
    }
    let numbers = names
        .iter()
        .filter_map(|name| if let FileName::Segment(number) = name { Some(*number) } else { None });
    recovery.load_log(&numbers.collect::<Vec<_>>(), &mut recovered)?;
    recovered.next_header.dataset_id =
        recovery.dataset_id.unwrap_or(recovered.next_header.dataset_id);
    Ok(recovered)
}

/// Loads a snapshot from an open file, without any log. Returns the size of its values.
pub fn load_snapshot_file(
    disk: &dyn Disk,
    file: Arc<dyn DiskFile>,
    keyspace: &Keyspace,
) -> Result<u64, Error> {
    let mut effects = WriteEffects::default();
    let replay = Replay::new(keyspace, &mut effects);
    Ok(Recovery { disk, replay, gaps: None, dataset_id: None }.load_snapshot(file)?.value_bytes)
}

/// Loads the undamaged values of the snapshot without the changes after them. Returns the offset at
/// which those begin, or at which the values are cut off.
pub fn load_snapshot_values(disk: &dyn Disk, keyspace: &Keyspace) -> Result<u64, Error> {
    let mut effects = WriteEffects::default();
    let replay = Replay::new(keyspace, &mut effects);
    let gaps = &mut Vec::new();
    let mut recovery = Recovery { disk, replay, gaps: Some(gaps), dataset_id: None };
    let name = FileName::Snapshot;
    let mut units = ReadAhead::start(recovery.open(name)?.file, HEADER_BYTES)
        .map_err(|error| recovery.io_error(name, error))?;
    match recovery.load_values(&mut units) {
        Ok(()) => Ok(units.offset()),
        Err(Error::Damaged { offset, .. }) => Ok(offset),
        Err(error) => Err(error),
    }
}

struct Recovery<'a> {
    disk: &'a dyn Disk,
    replay: Replay<'a>,
    gaps: Option<&'a mut Vec<Gap>>,
    /// The id in the first header that was read. All other files must have the same id.
    dataset_id: Option<u64>,
}

struct OpenFile {
    file: Arc<dyn DiskFile>,
    length: u64,
}

struct LoadedSnapshot {
    /// The position in the log up to which the snapshot contains all changes.
    end: SegmentPosition,
    /// The size of the file up to the end of its values.
    value_bytes: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum FileEnding {
    Sealed,
    /// The file stops without a seal, perhaps within a unit.
    Open,
}

impl Recovery<'_> {
    fn load_snapshot(&mut self, file: Arc<dyn DiskFile>) -> Result<LoadedSnapshot, Error> {
        let name = FileName::Snapshot;
        let header = self.read_header(name, &file);
        let mut units =
            ReadAhead::start(file, HEADER_BYTES).map_err(|error| self.io_error(name, error))?;
        // A repair can use the values after a damaged header, though not the log that follows.
        let header = match header {
            damaged @ Err(Error::Damaged { .. }) if self.gaps.is_some() => damaged,
            other => Ok(other?),
        };
        self.load_values(&mut units)?;
        let value_bytes = units.offset();
        match self.load_changes(name, &mut units)? {
            FileEnding::Sealed => Ok(LoadedSnapshot { end: header?.position, value_bytes }),
            FileEnding::Open => Err(name.damaged(self.disk, units.offset(), ReadError::Torn)),
        }
    }

    fn load_values(&mut self, units: &mut ReadAhead) -> Result<(), Error> {
        let name = FileName::Snapshot;
        let mut within_value = false;
        let mut skipping_to_next_key = false;
        loop {
            let offset = units.offset();
            units.upcoming().inspect(|unit| self.replay.prefetch(unit));
            let problem = match units.next_unit() {
                Ok(Some((kind @ (UnitKind::ValuePart | UnitKind::ValueEnd), mut unit))) => {
                    let whole_unit = unit;
                    skipping_to_next_key = skipping_to_next_key
                        && !matches!(Record::decode(&mut unit), Ok(Record::SelectKey { .. }));
                    if !skipping_to_next_key {
                        self.apply(name, offset, whole_unit)?;
                        within_value = kind == UnitKind::ValuePart;
                    }
                    continue;
                }
                Ok(Some((UnitKind::ValuesEnd, _))) => return Ok(()),
                Ok(Some(_)) => return Err(name.damaged(self.disk, offset, OUT_OF_PLACE)),
                Ok(None) if !within_value => {
                    return Err(name.damaged(self.disk, offset, ReadError::Torn));
                }
                Ok(None) => ReadError::Torn,
                Err(ReadError::Io(error)) => return Err(self.io_error(name, error)),
                Err(problem) => problem,
            };
            let Some(gaps) = &mut self.gaps else {
                return Err(name.damaged(self.disk, offset, problem));
            };
            // Delete a partly loaded value: an incomplete filter would give false negatives.
            let key =
                self.replay.target().filter(|_| within_value).map(|(db, key)| (db, key.to_vec()));
            if key.is_some() {
                self.replay
                    .apply_recovered(Record::Delete)
                    .map_err(|error| name.damaged(self.disk, offset, error))?;
            }
            units.skip_damage().map_err(|error| self.disk.error(&name.to_string(), error))?;
            gaps.push(Gap { bytes: offset..units.offset(), key });
            within_value = false;
            skipping_to_next_key = true;
        }
    }

    fn load_log(&mut self, numbers: &[u64], recovered: &mut Recovered) -> Result<(), Error> {
        let position = &mut recovered.next_header.position;
        let (obsolete, mut live) =
            numbers.split_at(numbers.partition_point(|&number| number < position.segment));
        // The caller will remove obsolete segments, so check that they are not another server's.
        for name in obsolete.iter().copied().map(FileName::Segment) {
            if let Err(error @ (Error::Foreign { .. } | Error::Newer { .. })) =
                self.read_header(name, &self.open(name)?.file)
            {
                return Err(error);
            }
        }
        // A snapshot without segments is a backup, or was written with `appendonly no`.
        if live.is_empty() {
            return Ok(());
        }
        loop {
            let name = FileName::Segment(position.segment);
            if live.split_off_first() != Some(&position.segment) {
                let name =
                    if *position == SegmentPosition::BEGINNING { FileName::Snapshot } else { name };
                return Err(Error::Missing {
                    directory: self.disk.path().into(),
                    file: name.to_string(),
                });
            }
            let OpenFile { file, length } = self.open(name)?;
            let start = self.read_header(name, &file)?.position;
            if start.segment != position.segment || start.offset > position.offset {
                return Err(Error::Foreign { path: self.disk.path().join(name.to_string()) });
            }
            let start_offset = HEADER_BYTES + position.offset - start.offset;
            if start_offset > length {
                return Err(name.damaged(
                    self.disk,
                    length,
                    "the file ends before the place that the snapshot names",
                ));
            }
            let mut units =
                ReadAhead::start(file, start_offset).map_err(|error| self.io_error(name, error))?;
            let ending = self.load_changes(name, &mut units)?;
            recovered.segments.push(position.segment);
            recovered.log_bytes += units.offset();
            if ending == FileEnding::Sealed {
                *position = SegmentPosition { segment: position.segment + 1, offset: 0 };
                continue;
            }
            // The next segment is created before this one is sealed, but stays empty until then.
            for later in live.iter().copied().map(FileName::Segment) {
                if self.open(later)?.length > HEADER_BYTES {
                    return Err(name.damaged(
                        self.disk,
                        units.offset(),
                        format!("it has no seal, yet {later} goes on"),
                    ));
                }
            }
            position.offset += units.offset() - start_offset;
            recovered.intact_bytes = units.offset();
            recovered.torn_bytes = length - units.offset();
            return Ok(());
        }
    }

    fn load_changes(&mut self, name: FileName, units: &mut ReadAhead) -> Result<FileEnding, Error> {
        let mut ending = FileEnding::Open;
        loop {
            let offset = units.offset();
            match (units.next_unit(), ending) {
                (Ok(Some((UnitKind::Changes, unit))), FileEnding::Open) => {
                    self.apply(name, offset, unit)?
                }
                (Ok(Some((UnitKind::End, _))), FileEnding::Open) => ending = FileEnding::Sealed,
                (Ok(None), _) | (Err(ReadError::Torn), FileEnding::Open) => return Ok(ending),
                (Ok(Some(_)), _) => return Err(name.damaged(self.disk, offset, OUT_OF_PLACE)),
                (Err(ReadError::Io(error)), _) => return Err(self.io_error(name, error)),
                (Err(problem), _) => return Err(name.damaged(self.disk, offset, problem)),
            }
        }
    }

    fn apply(&mut self, name: FileName, offset: u64, mut unit: &[u8]) -> Result<(), Error> {
        while !unit.is_empty() {
            let outcome = match Record::decode(&mut unit) {
                Ok(record) => self.replay.apply_recovered(record),
                Err(malformed) => Err(malformed.into()),
            };
            match outcome {
                Ok(()) => {}
                // During a repair, the record's key may have been lost in a gap.
                Err(ReplayError::NoSuchKey)
                    if self.gaps.as_ref().is_some_and(|gaps| !gaps.is_empty()) => {}
                Err(
                    error @ (ReplayError::Filter(ApplyError::OutOfMemory)
                    | ReplayError::Database(_)),
                ) => {
                    return Err(self.io_error(name, io::Error::other(error)));
                }
                Err(error) => return Err(name.damaged(self.disk, offset, error)),
            }
        }
        Ok(())
    }

    fn open(&self, name: FileName) -> Result<OpenFile, Error> {
        let opened = self
            .disk
            .open(&name.to_string(), false)
            .and_then(|file| file.len().map(|length| OpenFile { file, length }));
        opened.map_err(|error| self.io_error(name, error))
    }

    fn read_header(
        &mut self,
        name: FileName,
        file: &Arc<dyn DiskFile>,
    ) -> Result<FileHeader, Error> {
        let header = FileHeader::read(self.disk, name, file)?;
        if *self.dataset_id.get_or_insert(header.dataset_id) != header.dataset_id {
            return Err(Error::Foreign { path: self.disk.path().join(name.to_string()) });
        }
        Ok(header)
    }

    fn io_error(&self, name: FileName, error: io::Error) -> Error {
        self.disk.error(&name.to_string(), error)
    }
}
