//! Sends a list of items to a server in batches, and prints lines according to the replies.
//!
//! One thread reads and encodes the input. Another sends several batches ahead of the replies it
//! has read. When the input pauses, all outstanding replies are read and printed, so the command
//! works in a long-running shell pipeline.
//!
//! After a setback in a cluster, all batches without an answer are sent again, in their order.

use std::collections::VecDeque;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::sync::mpsc;

use indicatif::ProgressBar;
use redis::Value;

use super::answers::{Answers, read_answers, read_value};
use super::encoder::{BatchEncoder, ItemBatch, RequestForm};
use super::list::{ItemSink, ItemSource};
use crate::cli::Result;
use crate::cli::remote::{Remote, RemoteError};
use crate::cli::routing::{Patience, Setback};
use crate::cli::terminal::progress_bar;
use crate::slot::{Slot, key_slot};

const MAX_QUEUED_BATCHES: usize = 8;
/// The server then has work even while the sending thread waits for a core.
const MAX_BATCHES_IN_FLIGHT: usize = 8;

/// A command that takes many items and answers 0 or 1 for each, such as `BF.MEXISTS`.
pub struct BatchCommand {
    /// The command name, the key, and any other arguments that come before the items.
    pub command: Vec<Vec<u8>>,
    /// A command that is sent after each batch. If it fails, the batch's answers are invalid.
    pub validator: Option<redis::Cmd>,
    pub print: Print,
    pub repetition: Repetition,
}

/// What it does to send a batch again that may have taken effect already.
#[derive(Clone, Copy, PartialEq)]
pub enum Repetition {
    Harmless,
    /// The filter is the same, but the items are no longer answered as new.
    HidesNewItems,
    /// It would add or delete a second copy of each item.
    Unsafe,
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
        let Self { command, validator, print, repetition } = self;
        let prints_lines = print.answer().is_some();
        let slot = remote.slot_map().map(|_| key_slot(&command[1]));
        // A cluster may refuse one batch and take the next. Where the order or a second effect
        // would show, a batch therefore waits for the one before it.
        let is_stepwise = match repetition {
            Repetition::Harmless => false,
            Repetition::HidesNewItems => prints_lines,
            Repetition::Unsafe => true,
        };
        let max_in_flight = if slot.is_some() && is_stepwise { 1 } else { MAX_BATCHES_IN_FLIGHT };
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
        let header = Vec::new();
        let mut reader =
            ReplyReader { remote, slot, repetition, out, counts, print, has_validator, header };
        let outcome = reader.exchange(&batches, max_in_flight);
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
    /// The key's slot, if it is in a cluster.
    slot: Option<Slot>,
    repetition: Repetition,
    out: BufWriter<StdoutLock<'static>>,
    counts: &'a mut ReplyCounts,
    print: Print,
    has_validator: bool,
    /// A table's header, until it has been printed above the first row.
    header: Vec<u8>,
}

impl ReplyReader<'_> {
    /// Unless the connection fails, this leaves no reply unread.
    fn exchange(&mut self, batches: &mpsc::Receiver<ItemBatch>, max_in_flight: usize) -> Result {
        // The first `in_flight` of these have been sent.
        let mut unanswered = VecDeque::new();
        let mut in_flight = 0;
        let mut patience = Patience::new(self.remote.timeout());
        let mut outcome = Ok(());
        loop {
            let is_done = outcome.is_err() || self.has_found_answer();
            let may_send = !is_done && in_flight < max_in_flight;
            if may_send && unanswered.is_empty() {
                self.out.flush()?;
                unanswered.extend(batches.recv());
            } else if may_send && in_flight == unanswered.len() {
                unanswered.extend(batches.try_recv());
            }
            let error = if may_send && let Some(batch) = unanswered.get(in_flight) {
                if let Some(slot) = self.slot.filter(|_| in_flight == 0) {
                    self.remote.go_to(slot, &mut patience)?;
                }
                in_flight += 1;
                let Err(error) = self.remote.send(batch.request()) else { continue };
                error
            } else if in_flight == 0 {
                return outcome.and(Ok(self.out.flush()?));
            } else {
                match self.receive() {
                    Err(error) if !is_done && self.is_setback(&error) => error,
                    answers => {
                        let batch = unanswered.pop_front().expect("a batch is in flight");
                        in_flight -= 1;
                        patience = Patience::new(self.remote.timeout());
                        outcome = outcome.and(match answers {
                            Err(error) if is_done && self.is_setback(&error) => Ok(()),
                            Err(error) => Err(error.into()),
                            Ok(answers) => self.take_answers(&batch, answers),
                        });
                        continue;
                    }
                }
            };
            self.recover(error, &unanswered.make_contiguous()[..in_flight], &mut patience)?;
            in_flight = 0;
        }
    }

    fn has_found_answer(&self) -> bool {
        matches!(self.print, Print::NothingUntil(answer) if self.counts.of(answer) > 0)
    }

    fn is_setback(&self, error: &RemoteError) -> bool {
        self.slot.is_some() && Setback::of(error).is_some()
    }

    /// Prepares to send the batches again, after the first has failed with `error`.
    fn recover(
        &mut self,
        mut error: RemoteError,
        sent: &[ItemBatch],
        patience: &mut Patience,
    ) -> Result {
        let Some(slot) = self.slot else { return Err(error.into()) };
        let mut is_in_doubt = Setback::of(&error) == Some(Setback::InDoubt);
        for _ in 1..sent.len() {
            if matches!(error, RemoteError::Unusable { .. }) {
                break;
            }
            match self.receive() {
                Err(later) if Setback::of(&later) == Some(Setback::Refused) => {}
                Err(later @ RemoteError::Unusable { .. }) => (error, is_in_doubt) = (later, true),
                _ => is_in_doubt = true,
            }
        }
        let (first, last) = (sent[0].line_numbers(), sent[sent.len() - 1].line_numbers());
        let doubt =
            format!("lines {} to {} may or may not have taken effect", first.start(), last.end());
        if is_in_doubt && self.repetition == Repetition::Unsafe {
            let rest = "those before them were acknowledged, and no later one was sent";
            return Err(format!("{error}; {doubt}, and cannot be repeated safely; {rest}").into());
        }
        self.out.flush()?;
        if is_in_doubt && self.repetition == Repetition::HidesNewItems {
            let result = if self.print.answer().is_some() { "output" } else { "count" };
            eprintln!(
                "Warning: {error}; {doubt}. When they are sent again, new ones may be missing from the {result}."
            );
        }
        Ok(self.remote.recover(slot, &error, patience)?)
    }

    /// Reads the replies to one batch. It fails if the answers are invalid, and after a setback.
    fn receive(&mut self) -> std::result::Result<Answers, RemoteError> {
        let answers = self.remote.receive_with(read_answers)?;
        if self.has_validator {
            let validator = self.remote.receive_with(read_value)?;
            self.remote.parse_reply::<Value>(validator)?;
        }
        match answers.refusal.clone().map(|reply| self.remote.parse_reply::<Value>(reply)) {
            Some(Err(error)) if answers.items.is_empty() && self.is_setback(&error) => Err(error),
            _ => Ok(answers),
        }
    }

    fn take_answers(&mut self, batch: &ItemBatch, answers: Answers) -> Result {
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
