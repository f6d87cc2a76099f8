//! Stores strings in a server: small ones many at a time, and a large one in ranges.

use redis::{Value, cmd};

use crate::cli::remote::{Remote, RemoteError};
use crate::cli::staging::StagedKey;
use crate::memory::{is_zero, nonzero_runs};

pub struct WholeString<'a> {
    pub key: &'a [u8],
    pub bytes: &'a [u8],
    pub deadline: Option<i64>,
}

/// The outcome for a string is false if its key exists, and `replace` is false.
pub fn set_strings<'a>(
    remote: &mut Remote,
    strings: impl Iterator<Item = WholeString<'a>>,
    replace: bool,
) -> Result<Vec<Result<bool, RemoteError>>, RemoteError> {
    let strings = Vec::from_iter(strings);
    let mut commands = redis::pipe();
    for WholeString { key, bytes, deadline } in &strings {
        commands.cmd("SET").arg(key).arg(bytes).arg((!replace).then_some("NX"));
        commands.arg(deadline.map(|deadline| ("PXAT", deadline)));
    }
    let retries = remote.retries();
    let replies = remote.query_each::<Value>(&commands)?;
    let is_repeated = remote.retries() != retries;
    let outcomes = strings.iter().zip(replies).map(|(string, reply)| match reply? {
        // What is in the way of a repeated request may have come from its first attempt.
        Value::Nil if is_repeated => {
            let stored: Option<Vec<u8>> = remote.query(cmd("GET").arg(string.key))?;
            Ok(stored.as_deref() == Some(string.bytes))
        }
        reply => Ok(reply != Value::Nil),
    });
    Ok(outcomes.collect())
}

/// A string under a temporary key.
///
/// If Redis evicts that key, `SETRANGE` makes a new one without complaint. So the last byte is
/// written first and never again, and only the first string has the whole length.
pub struct StagedString<'a> {
    pub staged: StagedKey<'a>,
    length: usize,
}

impl<'a> StagedString<'a> {
    /// Creates a string of zeros that ends with `last_byte`. `length` must not be 0.
    pub fn begin(
        remote: &'a mut Remote,
        target: &[u8],
        length: usize,
        last_byte: u8,
    ) -> Result<Self, RemoteError> {
        let create = |key: &[u8]| cmd("SETRANGE").arg(key).arg(length - 1).arg(&[last_byte]).take();
        Ok(Self { staged: StagedKey::begin(remote, target, create)?, length })
    }

    /// Writes the pages that are not zero, in one round trip.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), RemoteError> {
        let StagedKey { remote, key, .. } = &mut self.staged;
        let bytes = &bytes[..bytes.len().min((self.length - 1).saturating_sub(offset))];
        let mut commands = redis::pipe();
        for run in nonzero_runs(0..bytes.len(), |page| is_zero(&bytes[page.clone()])) {
            commands.cmd("SETRANGE").arg(&*key).arg(offset + run.start).arg(&bytes[run]);
        }
        for reply in remote.query_each::<usize>(&commands)? {
            if reply? != self.length {
                let text = "a length that shows it has lost the temporary key; look at its eviction policy";
                return Err(RemoteError::ErrorReply {
                    server: remote.address.clone(),
                    text: text.into(),
                });
            }
        }
        Ok(())
    }
}
