//! A disk in memory that can fill up, fail, and lose power, for tests and fuzzing.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::disk::{Disk, DiskFile, Space};
use super::files::{FileHeader, FileName, SegmentPosition};
use super::frame::{UnitKind, append_unit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Write,
    Truncate,
    Sync,
    Rename,
    Remove,
    SyncDirectory,
}

/// What survives when the server stops without warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// The process dies, and everything that was written survives.
    Kill,
    /// Only synced data and synced directory entries survive.
    PowerLoss,
    /// All directory entries survive, but only synced data.
    PowerLossKeepingNames,
    /// All directory entries and file lengths survive. The first half of a file's unsynced data
    /// survives too, and the rest reads as zeros.
    PowerLossKeepingLengths,
}

/// Called before each operation, with the name that the file was opened by. Returning `true` makes
/// the operation fail.
type Observer = Arc<dyn Fn(Operation, &str) -> bool + Send + Sync>;

#[derive(Default)]
struct FileContents {
    /// What reads see: the file as it is in the page cache.
    cached: Vec<u8>,
    synced: Vec<u8>,
    /// As on Linux, a failed sync marks its pages clean, so no later one writes them.
    lost_ranges: Vec<std::ops::Range<usize>>,
}

#[derive(Default)]
struct State {
    files: Vec<FileContents>,
    /// The directory: each name's index in `files`.
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// How many more bytes can be written, under a quota that [`Disk::space`] does not show.
    free_bytes: Option<usize>,
    capacity: Option<usize>,
    observer: Option<Observer>,
}

impl State {
    fn space(&self) -> Option<Space> {
        let total = self.capacity?;
        let used = self.names.values().map(|&index| self.files[index].cached.len()).sum();
        Some(Space { total: total as u64, free: total.saturating_sub(used) as u64 })
    }
}

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

impl SimulatedDisk {
    pub fn with_files(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let mut state = State::default();
        for (name, bytes) in files {
            state.names.insert(name, state.files.len());
            state.files.push(FileContents {
                cached: bytes.clone(),
                synced: bytes,
                lost_ranges: Vec::new(),
            });
        }
        state.synced_names = state.names.clone();
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn files_after(&self, crash: Crash) -> BTreeMap<String, Vec<u8>> {
        let state = self.0.lock();
        let after_crash = |(name, &index): (&String, &usize)| {
            let FileContents { cached, synced, .. } = &state.files[index];
            let mut bytes = if crash == Crash::Kill { cached.clone() } else { synced.clone() };
            if crash == Crash::PowerLossKeepingLengths && cached.len() > synced.len() {
                bytes.extend(&cached[synced.len()..synced.len().midpoint(cached.len())]);
                bytes.resize(cached.len(), 0);
            }
            (name.clone(), bytes)
        };
        if crash == Crash::PowerLoss { &state.synced_names } else { &state.names }
            .iter()
            .map(after_crash)
            .collect()
    }

    pub fn set_free_bytes(&self, free_bytes: Option<usize>) {
        self.0.lock().free_bytes = free_bytes;
    }

    pub fn set_capacity(&self, bytes: usize) {
        self.0.lock().capacity = Some(bytes);
    }

    pub fn observe(&self, observer: impl Fn(Operation, &str) -> bool + Send + Sync + 'static) {
        self.0.lock().observer = Some(Arc::new(observer));
    }

    fn notify_observer(&self, operation: Operation, name: &str) -> io::Result<()> {
        let observer = self.0.lock().observer.clone();
        if observer.is_some_and(|fails| fails(operation, name)) {
            Err(io::Error::other("injected fault"))
        } else {
            Ok(())
        }
    }

    fn index_of(&self, name: &str) -> io::Result<usize> {
        self.0.lock().names.get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }
}

impl Disk for SimulatedDisk {
    fn path(&self) -> &Path {
        Path::new("data")
    }

    fn claim(&self) -> io::Result<()> {
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.notify_observer(Operation::Create, name)?;
        let mut state = self.0.lock();
        let index = state.files.len();
        state.files.push(FileContents::default());
        state.names.insert(name.into(), index);
        Ok(Arc::new(SimulatedFile { disk: self.clone(), name: name.into(), index }))
    }

    fn open(&self, name: &str, _writable: bool) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(SimulatedFile {
            disk: self.clone(),
            name: name.into(),
            index: self.index_of(name)?,
        }))
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        let index = self.index_of(from)?;
        self.0.lock().names.insert(to.into(), index);
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.notify_observer(Operation::Rename, to)?;
        self.link(from, to)?;
        self.0.lock().names.remove(from);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.notify_observer(Operation::Remove, name)?;
        self.0.lock().names.remove(name);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.notify_observer(Operation::SyncDirectory, "")?;
        let mut state = self.0.lock();
        state.synced_names = state.names.clone();
        Ok(())
    }

    fn space(&self) -> Option<Space> {
        self.0.lock().space()
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    name: String,
    index: usize,
}

impl DiskFile for SimulatedFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.disk.0.lock().files[self.index].cached.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let state = self.disk.0.lock();
        io::Read::read(
            &mut state.files[self.index].cached.get(offset as usize..).unwrap_or_default(),
            buffer,
        )
    }

    /// A write that fails still writes some of its bytes.
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let outcome = self.disk.notify_observer(Operation::Write, &self.name);
        let mut state = self.disk.0.lock();
        let room = state.space().map(|space| space.free as usize);
        let State { files, free_bytes, .. } = &mut *state;
        let cached = &mut files[self.index].cached;
        let start = offset as usize;
        let wanted = start + if outcome.is_ok() { bytes.len() } else { bytes.len() / 2 };
        let limits = room.into_iter().chain(*free_bytes);
        let end = limits.map(|room| cached.len() + room).fold(wanted, usize::min).max(start);
        *free_bytes = free_bytes
            .map(|free_bytes| free_bytes.saturating_sub(end.saturating_sub(cached.len())));
        cached.resize(cached.len().max(end), 0);
        cached[start..end].copy_from_slice(&bytes[..end - start]);
        if end < wanted { Err(io::ErrorKind::StorageFull.into()) } else { outcome }
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.disk.notify_observer(Operation::Truncate, &self.name)?;
        self.disk.0.lock().files[self.index].cached.truncate(length as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let outcome = self.disk.notify_observer(Operation::Sync, &self.name);
        let FileContents { cached, synced, lost_ranges } =
            &mut self.disk.0.lock().files[self.index];
        if outcome.is_err() {
            lost_ranges.push(synced.len().min(cached.len())..cached.len());
        } else {
            synced.clone_from(cached);
            lost_ranges.iter().for_each(|range| synced[range.clone()].fill(0));
        }
        outcome
    }
}

/// Returns the name and bytes of a snapshot or a first segment that holds arbitrary `units` with
/// valid checksums. Each unit is a kind byte and a payload.
pub fn framed_file(is_snapshot: bool, units: &[(u8, &[u8])]) -> (String, Vec<u8>) {
    let name = if is_snapshot {
        FileName::Snapshot
    } else {
        FileName::Segment(SegmentPosition::BEGINNING.segment)
    };
    let mut bytes = FileHeader { dataset_id: 1, position: SegmentPosition::BEGINNING }.encode(name);
    for &(kind, unit) in units {
        append_unit(&mut bytes, UnitKind::from_byte(kind).unwrap_or(UnitKind::Changes), unit);
    }
    (name.to_string(), bytes)
}
