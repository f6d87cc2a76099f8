//! Sends a list of items to a server in batches, and prints lines according to the replies.
//!
//! One thread reads and encodes the input. Another sends each batch before it reads the replies to
//! the previous batch. When the input pauses, all outstanding replies are read and printed, so the
//! command works in a long-running shell pipeline.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::ops::{Range, RangeInclusive};
use std::sync::mpsc::{self, SyncSender, TryRecvError};

use indicatif::ProgressBar;
use redis::Value;

use super::answers::{read_answers, read_value};
use super::lines::LineReader;
use crate::cli::Result;
use crate::cli::remote::Remote;
use crate::cli::terminal::progress_bar;

/// Small enough that a batch does not stall the server's other clients.
const MAX_BATCH_ITEMS: usize = 4_096;
const MAX_QUEUED_BATCHES: usize = 8;

/// A command that takes many items and answers 0 or 1 for each, such as `BF.MEXISTS`.
pub struct BatchCommand {
    /// The command name and the arguments that come before the items.
    pub command: Vec<Vec<u8>>,
    /// A command that is sent after each batch. If it fails, the batch's answers are invalid.
    pub validator: Option<redis::Cmd>,
    pub print: Print,
}

/// Which lines are printed to standard output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Print {
    Nothing,
    /// The lines that the server answers with 1.
    Positives,
    /// The lines that the server answers with 0.
    Negatives,
}

#[derive(Default)]
pub struct ReplyCounts {
    /// How many items the server has answered with 0 or 1.
    pub answered: u64,
    /// How many items the server has answered with 1.
    pub positive: u64,
}

struct Batch {
    request: Vec<u8>,
    /// Each item's byte range in `request`.
    items: Vec<Range<usize>>,
    lines: RangeInclusive<u64>,
    input_bytes: usize,
}

impl BatchCommand {
    /// Stops at the first error. `counts` is accurate even then.
    pub fn run(self, remote: &mut Remote, lines: LineReader, counts: &mut ReplyCounts) -> Result {
        let mixes_with_output = self.print != Print::Nothing && io::stdout().is_terminal();
        let bar =
            if mixes_with_output { ProgressBar::hidden() } else { progress_bar(lines.file_size()) };
        let (sender, batches) = mpsc::sync_channel(MAX_QUEUED_BATCHES);
        let command = self.command;
        let validator = self.validator.as_ref().map(redis::Cmd::get_packed_command);
        // The thread is never joined, since it may be blocked on input that is no longer needed.
        std::thread::spawn(move || {
            encode_batches(lines, &command, &validator.unwrap_or_default(), &sender)
        });

        let out = BufWriter::new(io::stdout().lock());
        let mut reader = ReplyReader {
            remote,
            out,
            counts,
            bar,
            print: self.print,
            has_validator: self.validator.is_some(),
        };
        let mut in_flight = None;
        let mut outcome = Ok(());
        loop {
            let next = match batches.try_recv() {
                _ if outcome.is_err() => None,
                Err(TryRecvError::Empty) if in_flight.is_none() => {
                    reader.out.flush()?;
                    batches.recv().ok()
                }
                next => next.ok(),
            };
            let next = next.transpose().unwrap_or_else(|error: String| {
                outcome = Err(error.into());
                None
            });
            if let Some(batch) = &next {
                reader.remote.send(&batch.request)?;
            }
            match std::mem::replace(&mut in_flight, next) {
                Some(batch) => outcome = outcome.and(reader.read_replies(&batch)),
                None if in_flight.is_none() => return outcome.and(Ok(reader.out.flush()?)),
                None => {}
            }
        }
    }
}

/// Returns at the end of the input, on a read error, or when the receiver has been dropped.
fn encode_batches(
    mut lines: LineReader,
    command: &[Vec<u8>],
    validator: &[u8],
    sender: &SyncSender<std::result::Result<Batch, String>>,
) {
    let mut text = Vec::new();
    let mut ends = Vec::new();
    loop {
        let first_line = lines.lines_read + 1;
        let read = lines.read(|item| {
            text.extend_from_slice(item);
            ends.push(text.len());
        });
        let mut start = 0;
        let mut input_bytes = *read.as_ref().unwrap_or(&0);
        for ends in ends.chunks(MAX_BATCH_ITEMS) {
            let mut request = format!("*{}\r\n", command.len() + ends.len()).into_bytes();
            request.reserve(ends[ends.len() - 1] - start + 8 * ends.len());
            command.iter().for_each(|argument| _ = write_bulk(&mut request, argument));
            let write_item =
                |&end| write_bulk(&mut request, &text[std::mem::replace(&mut start, end)..end]);
            let items = ends.iter().map(write_item).collect();
            request.extend_from_slice(validator);
            let lines = first_line..=lines.lines_read;
            let input_bytes = std::mem::take(&mut input_bytes);
            if sender.send(Ok(Batch { request, items, lines, input_bytes })).is_err() {
                return;
            }
        }
        text.clear();
        ends.clear();
        match read {
            Ok(1..) => {}
            Ok(0) => return,
            Err(error) => return drop(sender.send(Err(error))),
        }
    }
}

/// Appends `argument` as a RESP bulk string. Returns the range of its payload in `request`.
fn write_bulk(request: &mut Vec<u8>, argument: &[u8]) -> Range<usize> {
    request.push(b'$');
    request.extend_from_slice(itoa::Buffer::new().format(argument.len()).as_bytes());
    request.extend_from_slice(b"\r\n");
    let start = request.len();
    request.extend_from_slice(argument);
    request.extend_from_slice(b"\r\n");
    start..start + argument.len()
}

struct ReplyReader<'a> {
    remote: &'a mut Remote,
    out: BufWriter<StdoutLock<'static>>,
    counts: &'a mut ReplyCounts,
    bar: ProgressBar,
    print: Print,
    has_validator: bool,
}

impl ReplyReader<'_> {
    fn read_replies(&mut self, batch: &Batch) -> Result {
        let answers = self.remote.receive_with(read_answers)?;
        if self.has_validator {
            let validator = self.remote.receive_with(read_value)?;
            self.remote.parse_reply::<Value>(validator)?;
        }
        self.bar.inc(batch.input_bytes as u64);
        for (&answer, item) in answers.items.iter().zip(&batch.items) {
            let Some(answer) = answer else { continue };
            self.counts.answered += 1;
            self.counts.positive += u64::from(answer);
            let kind = if answer { Print::Positives } else { Print::Negatives };
            if self.print == kind {
                self.out.write_all(&batch.request[item.clone()])?;
                self.out.write_all(b"\n")?;
            }
        }
        let cause = match answers.refusal {
            None if answers.items.len() == batch.items.len() => return Ok(()),
            // This is how `CF.INSERT` refuses an item.
            Some(Value::Int(-1)) => "the filter is full, and does not grow".into(),
            refusal => match refusal.map(|reply| self.remote.parse_reply::<Value>(reply)) {
                Some(Err(error)) => error.to_string(),
                _ => "the reply does not have one answer for each item".into(),
            },
        };
        let (first, last) = batch.lines.clone().into_inner();
        let is_about_batch = answers.items.is_empty();
        Err(if is_about_batch { format!("within lines {first} to {last}, {cause}") } else { cause }
            .into())
    }
}
