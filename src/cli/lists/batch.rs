//! Sends a list of items to a server in batches, and prints lines according to the replies.
//!
//! One thread reads and encodes the input. Another sends several batches ahead of the replies it
//! has read. When the input pauses, all outstanding replies are read and printed, so the command
//! works in a long-running shell pipeline.

use std::collections::VecDeque;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::sync::mpsc;

use indicatif::ProgressBar;
use redis::Value;

use super::answers::{read_answers, read_value};
use super::encoder::{BatchEncoder, ItemBatch, RequestForm};
use super::list::{ItemSink, ItemSource};
use crate::cli::Result;
use crate::cli::remote::Remote;
use crate::cli::terminal::progress_bar;

const MAX_QUEUED_BATCHES: usize = 8;
/// The server then has work even while the sending thread waits for a core.
const MAX_BATCHES_IN_FLIGHT: usize = 8;

/// A command that takes many items and answers 0 or 1 for each, such as `BF.MEXISTS`.
pub struct BatchCommand {
    /// The command name and the arguments that come before the items.
    pub command: Vec<Vec<u8>>,
    /// A command that is sent after each batch. If it fails, the batch's answers are invalid.
    pub validator: Option<redis::Cmd>,
    pub print: Print,
}

/// Which lines are printed to standard output.
#[derive(Clone, Copy)]
pub enum Print {
    Nothing,
    /// The lines that the server answers with 1.
    Positives,
    /// The lines that the server answers with 0.
    Negatives,
    /// Nothing, and the list is read only until an item gets this answer.
    NothingUntil(bool),
}

impl Print {
    /// The answer whose lines are printed.
    fn answer(self) -> Option<bool> {
        match self {
            Self::Positives => Some(true),
            Self::Negatives => Some(false),
            Self::Nothing | Self::NothingUntil(_) => None,
        }
    }
}

#[derive(Default)]
pub struct ReplyCounts {
    /// How many items the server has answered with 0 or 1.
    pub answered: u64,
    /// How many items the server has answered with 1.
    pub positive: u64,
}

impl ReplyCounts {
    pub fn of(&self, answer: bool) -> u64 {
        if answer { self.positive } else { self.answered - self.positive }
    }
}

impl BatchCommand {
    /// Stops at the first error. `counts` is accurate even then.
    pub fn run(
        self,
        remote: &mut Remote,
        items: impl ItemSource,
        counts: &mut ReplyCounts,
    ) -> Result {
        let Self { command, validator, print } = self;
        let prints_lines = print.answer().is_some();
        let hides_bar =
            matches!(print, Print::NothingUntil(_)) || (prints_lines && io::stdout().is_terminal());
        let bar = if hides_bar { ProgressBar::hidden() } else { progress_bar(items.size()) };
        let (sender, batches) = mpsc::sync_channel(MAX_QUEUED_BATCHES);
        let trailer = validator.as_ref().map(redis::Cmd::get_packed_command).unwrap_or_default();
        let form = RequestForm { command, trailer };
        let mut encoder = BatchEncoder::new(form, prints_lines, sender, bar.clone());
        let reading = std::thread::spawn({
            let bar = bar.clone();
            move || {
                let outcome = items.read(&bar, &mut encoder);
                let _ = encoder.flush();
                outcome
            }
        });

        let out = BufWriter::new(io::stdout().lock());
        let has_validator = validator.is_some();
        let mut reader =
            ReplyReader { remote, out, counts, print, has_validator, header: Vec::new() };
        let outcome = reader.exchange(&batches);
        bar.finish_and_clear();
        // The thread may be blocked on input that is no longer needed.
        if outcome.is_err() || reader.has_found_answer() {
            return outcome;
        }
        Ok(reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    }
}

struct ReplyReader<'a> {
    remote: &'a mut Remote,
    out: BufWriter<StdoutLock<'static>>,
    counts: &'a mut ReplyCounts,
    print: Print,
    has_validator: bool,
    /// A table's header, until it has been printed above the first row.
    header: Vec<u8>,
}

impl ReplyReader<'_> {
    /// Unless the connection fails, this leaves no reply unread.
    fn exchange(&mut self, batches: &mpsc::Receiver<ItemBatch>) -> Result {
        let mut in_flight = VecDeque::new();
        let mut outcome = Ok(());
        loop {
            let is_done = outcome.is_err() || self.has_found_answer();
            let next = if is_done || in_flight.len() == MAX_BATCHES_IN_FLIGHT {
                None
            } else if in_flight.is_empty() {
                self.out.flush()?;
                batches.recv().ok()
            } else {
                batches.try_recv().ok()
            };
            if let Some(batch) = next {
                self.remote.send(batch.request())?;
                in_flight.push_back(batch);
            } else if let Some(batch) = in_flight.pop_front() {
                outcome = outcome.and(self.read_replies(&batch));
            } else {
                return outcome.and(Ok(self.out.flush()?));
            }
        }
    }

    fn has_found_answer(&self) -> bool {
        matches!(self.print, Print::NothingUntil(answer) if self.counts.of(answer) > 0)
    }

    fn read_replies(&mut self, batch: &ItemBatch) -> Result {
        let answers = self.remote.receive_with(read_answers)?;
        if self.has_validator {
            let validator = self.remote.receive_with(read_value)?;
            self.remote.parse_reply::<Value>(validator)?;
        }
        self.counts.answered += answers.items.iter().flatten().count() as u64;
        self.counts.positive +=
            answers.items.iter().filter(|&&answer| answer == Some(true)).count() as u64;
        self.header.extend_from_slice(&batch.header);
        for (&answer, line) in answers.items.iter().zip(batch.lines()) {
            if answer == self.print.answer() {
                self.out.write_all(&std::mem::take(&mut self.header))?;
                self.out.write_all(line)?;
            }
        }
        let cause = match answers.refusal {
            None if answers.items.len() == batch.item_count => return Ok(()),
            // This is how `CF.INSERT` refuses an item.
            Some(Value::Int(-1)) => "the filter is full, and does not grow".into(),
            refusal => match refusal.map(|reply| self.remote.parse_reply::<Value>(reply)) {
                Some(Err(error)) => error.to_string(),
                _ => "the reply does not have one answer for each item".into(),
            },
        };
        let (first, last) = batch.line_numbers().into_inner();
        let is_about_batch = answers.items.is_empty();
        Err(if is_about_batch { format!("within lines {first} to {last}, {cause}") } else { cause }
            .into())
    }
}
