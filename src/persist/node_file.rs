//! Keeps the file of a cluster's node in the data directory. `cluster` knows what it says.

use std::io::{self, Read};
use std::sync::Arc;

use super::disk::{Disk, FileIdentity, FileReader};

pub const NODE_FILE: &str = "mayhold.node";
const TEMPORARY_FILE: &str = "mayhold.node.tmp";
/// An empty marker that a repair has dropped changes for which the node's file vouches.
pub(super) const REPAIR_MARKER: &str = "mayhold.node.repaired";
const MAX_FILE_BYTES: u64 = 16 << 20;

pub struct NodeFileStorage(pub(super) Arc<dyn Disk>);

impl NodeFileStorage {
    /// Returns `None` if there is no such file.
    pub fn read(&self) -> io::Result<Option<(Vec<u8>, Option<FileIdentity>)>> {
        let file = match self.0.open(NODE_FILE, false) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            outcome => outcome.map_err(|error| self.error(error))?,
        };
        let (mut bytes, identity) = (Vec::new(), file.identity());
        let mut reader = FileReader { file, offset: 0 }.take(MAX_FILE_BYTES);
        reader.read_to_end(&mut bytes).map_err(|error| self.error(error))?;
        Ok(Some((bytes, identity)))
    }

    /// Claims the directory, and replaces the file atomically and durably. `text` is given the new
    /// file's identity.
    pub fn replace(&self, text: impl FnOnce(Option<FileIdentity>) -> String) -> io::Result<()> {
        let disk = &self.0;
        let attempt = || {
            disk.claim()?;
            let file = disk.create(TEMPORARY_FILE)?;
            file.write_all_at(text(file.identity()).as_bytes(), 0)?;
            file.sync()?;
            disk.rename(TEMPORARY_FILE, NODE_FILE)?;
            disk.sync()?;
            // The marker is about the former file, and must outlast it.
            match disk.remove(REPAIR_MARKER) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                outcome => outcome,
            }
        };
        attempt().map_err(|error| self.error(error))
    }

    /// Returns an error that names the file.
    pub fn error(&self, problem: impl ToString) -> io::Error {
        io::Error::other(format!("{:?}: {}", self.0.path().join(NODE_FILE), problem.to_string()))
    }
}

/// Leaves the marker, if the directory is a node's. The caller syncs the directory.
pub(super) fn note_repair(disk: &dyn Disk) -> io::Result<()> {
    if disk.list()?.iter().any(|name| name == NODE_FILE) {
        disk.create(REPAIR_MARKER)?;
    }
    Ok(())
}
