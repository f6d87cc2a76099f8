//! A backup: a snapshot that travels over a socket, and is stored under a name of the user's.
//!
//! On the socket it is the file's own bytes, with empty units as heartbeats between the others.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::path::Path;
use std::sync::Arc;

use super::files::{FileHeader, FileName, HEADER_BYTES, HeaderError, SegmentPosition};
use super::frame::{TransferError, UnitBuffer, UnitKind};
use super::recover::load_snapshot_file;
use super::repair::{VerifyReport, unlogged_keyspace};
use super::{Directory, Error};

/// The header has a new dataset id, so a server refuses the backup beside any older log.
pub fn backup_header() -> Vec<u8> {
    let position = SegmentPosition { segment: SegmentPosition::BEGINNING.segment + 1, offset: 0 };
    FileHeader { dataset_id: fastrand::u64(..), position }.encode(FileName::Snapshot)
}

/// Copies one snapshot without its heartbeats, and checks its checksums and the order of its units.
/// It holds one frame at a time, and reads nothing past the snapshot's end.
pub fn copy_snapshot(input: &mut impl Read, output: &mut impl Write) -> Result<(), TransferError> {
    let invalid = |problem: String| TransferError::Read(io::Error::other(problem));
    let mut header = [0; HEADER_BYTES as usize];
    input.read_exact(&mut header).map_err(TransferError::Read)?;
    FileHeader::parse(&header, FileName::Snapshot).map_err(|error| match error {
        HeaderError::Damaged(problem) => invalid(problem.into()),
        HeaderError::Newer(version) => {
            invalid(format!("it has format version {version}, which needs a newer mayhold"))
        }
    })?;
    output.write_all(&header).map_err(TransferError::Write)?;
    let mut buffer = UnitBuffer::default();
    let mut last = UnitKind::ValueEnd;
    while last != UnitKind::End {
        use UnitKind::{Changes, End, ValueEnd, ValuePart, ValuesEnd};
        let Some(kind) = buffer.copy_unit(input, output)? else { continue };
        match (last, kind) {
            (ValuePart | ValueEnd, ValuePart | ValueEnd)
            | (ValueEnd, ValuesEnd)
            | (ValuesEnd | Changes, Changes | End) => last = kind,
            _ => return Err(invalid("a frame is out of place".into())),
        }
    }
    Ok(())
}

/// Makes the checks of [`copy_snapshot`], and that nothing follows the snapshot.
pub fn check_snapshot(mut input: impl BufRead) -> io::Result<()> {
    copy_snapshot(&mut input, &mut io::sink())
        .map_err(|(TransferError::Read(error) | TransferError::Write(error))| error)?;
    if input.fill_buf()?.is_empty() {
        Ok(())
    } else {
        Err(io::Error::other("it goes on past its end"))
    }
}

/// Loads a snapshot of any name as a server would.
pub fn verify_file(path: &Path) -> Result<VerifyReport, Error> {
    let unusable = |source| Error::Io { path: path.into(), source };
    let file = File::open(path).map_err(unusable)?;
    let keyspace = unlogged_keyspace();
    match load_snapshot_file(&Directory::unopened(path), Arc::new(file), &keyspace) {
        Ok(_) => Ok(VerifyReport { keyspace, notes: Vec::new(), repaired: false }),
        // These name the file as if it were in a data directory.
        Err(Error::Damaged { offset, problem, .. }) => {
            Err(Error::DamagedBackup { path: path.into(), offset, problem })
        }
        Err(Error::Newer { version, newest_readable, .. }) => {
            Err(Error::Newer { path: path.into(), version, newest_readable })
        }
        Err(Error::Io { source, .. }) => Err(unusable(source)),
        Err(error) => Err(error),
    }
}

/// Fails if a backup called `name` would spoil a server's files in `directory`. Otherwise no server
/// can start on those files while the result is kept.
pub fn lock_for_backup(directory: &Path, name: &str) -> Result<Option<Directory>, Error> {
    if FileName::parse(name).is_none() {
        return Ok(None);
    }
    let refusal = |source| Error::Io { path: directory.join(name), source };
    let locked = Directory::open(directory).map_err(|error| match error {
        Error::Io { source, .. } if source.kind() == io::ErrorKind::Other => refusal(
            io::Error::other("a server or another backup is using that directory; choose another"),
        ),
        error => error,
    })?;
    if FileName::list(&locked)?.iter().any(|&name| name != FileName::Snapshot) {
        return Err(refusal(io::Error::other(
            "that directory has a server's log, which a backup does not continue; choose an empty one",
        )));
    }
    Ok(Some(locked))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::persist::frame::{append_unit, checksum};
    use UnitKind::{Changes, End, ValueEnd, ValuePart, ValuesEnd};

    fn stream(header: &[u8], units: &[(UnitKind, usize)]) -> Vec<u8> {
        let mut bytes = header.to_vec();
        units.iter().for_each(|&(kind, length)| append_unit(&mut bytes, kind, &vec![7; length]));
        bytes
    }

    #[test]
    fn a_copy_has_everything_but_the_heartbeats() {
        let header = backup_header();
        let units = [
            (ValuePart, 3 << 20),
            (ValueEnd, 0),
            (ValuesEnd, 0),
            (Changes, (1 << 20) + 1),
            (End, 0),
        ];
        let with_heartbeats =
            Vec::from_iter(units.into_iter().flat_map(|unit| [(Changes, 0), unit]));
        let mut copy = Vec::new();
        copy_snapshot(&mut &stream(&header, &with_heartbeats)[..], &mut copy).unwrap();
        assert!(copy == stream(&header, &units));
    }

    #[test]
    fn every_cut_every_flipped_bit_and_a_further_byte_are_found() {
        let units = [(ValuePart, 5), (ValueEnd, 5), (ValuesEnd, 0), (Changes, 5), (End, 0)];
        let whole = stream(&backup_header(), &units);
        check_snapshot(&whole[..]).unwrap();
        assert!(check_snapshot(&[&whole[..], &[0]].concat()[..]).is_err());
        for index in 0..whole.len() {
            assert!(check_snapshot(&whole[..index]).is_err(), "cut at {index}");
            for bit in 0..8 {
                let mut flipped = whole.clone();
                flipped[index] ^= 1 << bit;
                assert!(check_snapshot(&flipped[..]).is_err(), "bit {bit} of byte {index}");
            }
        }
    }

    #[test]
    fn units_out_of_order_and_a_newer_format_are_refused() {
        let mut header = backup_header();
        for kinds in [
            &[End][..],
            &[ValueEnd, End],
            &[ValuePart, ValuesEnd, End],
            &[Changes, ValuesEnd, End],
            &[ValuesEnd, ValueEnd, End],
        ] {
            let bytes = stream(&header, &Vec::from_iter(kinds.iter().map(|&kind| (kind, 1))));
            assert!(check_snapshot(&bytes[..]).unwrap_err().to_string().contains("out of place"));
        }
        header[8] += 1;
        let sum = checksum(&header[..12]);
        header[12..16].copy_from_slice(&sum.to_le_bytes());
        assert!(check_snapshot(&header[..]).unwrap_err().to_string().contains("a newer mayhold"));
    }
}
