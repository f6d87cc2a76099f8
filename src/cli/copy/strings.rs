//! Takes strings from one node to the destination.

use indicatif::ProgressBar;

use super::destination::{Destination, publish};
use super::error::{CopyError, Outcome};
use super::watch::{Watch, retry_if_changed};
use crate::cli::remote::RemoteError;
use crate::cli::strings::{WholeString, set_strings};
use crate::cli::survey::{FoundString, Node, StringRead, read_batch, read_in_ranges};

pub struct StringCopier<'a> {
    pub from: &'a mut Node,
    pub to: &'a mut Destination,
    pub bar: &'a ProgressBar,
}

impl StringCopier<'_> {
    /// Copies one large string or several small ones.
    pub fn copy(&mut self, strings: &[&FoundString]) -> Result<Vec<Outcome>, RemoteError> {
        let reads = read_batch(self.from, strings)?;
        let whole = strings.iter().zip(&reads).filter_map(|(string, read)| match read {
            Ok(Some(StringRead::Whole(bytes, status))) => {
                Some(WholeString { key: &string.key, bytes, deadline: status.deadline })
            }
            _ => None,
        });
        let mut replies = set_strings(&mut self.to.remote, whole, self.to.replace)?.into_iter();
        let outcomes =
            strings.iter().zip(reads).map(|(string, read)| match read?.ok_or(CopyError::Gone)? {
                StringRead::Whole(_, status) => {
                    let is_stored = replies.next().expect("each whole string was sent")?;
                    if is_stored { Ok(status) } else { Err(CopyError::Exists) }
                }
                StringRead::TooLong => retry_if_changed(self.to, self.bar, |to| {
                    StringCopier { from: self.from, to, bar: self.bar }.by_ranges(&string.key)
                }),
            });
        Ok(outcomes.collect())
    }

    fn by_ranges(&mut self, key: &Vec<u8>) -> Outcome {
        let watch = Watch::begin(self.from, key)?;
        let mut commands = redis::pipe();
        commands.cmd("STRLEN").arg(key).cmd("GETRANGE").arg(key).arg(-1).arg(-1);
        let (length, ending): (usize, Vec<u8>) = self.from.remote.query_pipeline(&commands)?;
        let (1.., &[last_byte]) = (length, &ending[..]) else {
            // It has been deleted or emptied since it was found.
            return self.copy(&[&FoundString { key: key.clone(), bytes: 0 }])?.remove(0);
        };
        let replace = self.to.replace;
        let mut string = self.to.stage_string(key, length, last_byte)?;
        let mut last_read = None;
        let status = read_in_ranges(self.from, key, |offset, bytes| {
            last_read = bytes.last().copied().or(last_read);
            self.bar.inc(bytes.len() as u64);
            string.write(offset, bytes)
        })?;
        let status = status.ok_or(CopyError::Gone)?;
        let has_changed = if let Some(watch) = watch {
            watch.is_broken(self.from)?
        } else {
            (status.bytes, last_read) != (length as u64, Some(last_byte))
                || read_in_ranges(self.from, key, |_, _| Ok(()))?
                    .is_none_or(|now| now.hash != status.hash)
        };
        if has_changed {
            return Err(CopyError::Changed);
        }
        publish(string.staged, status.deadline, replace).map(|_| status)
    }
}
