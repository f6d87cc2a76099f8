//! Encodes a list's items as requests of many items each, on a thread of its own.

use std::mem;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::mpsc::SyncSender;

use indicatif::ProgressBar;

use super::lines::InputLine;
use super::list::ItemSink;

/// Small enough that a batch does not stall the server's other clients.
const MAX_BATCH_ITEMS: usize = 4_096;
/// Room for a request's first line, which has the number of its arguments.
const COUNT_LINE_BYTES: usize = "*9999\r\n".len();

#[derive(Default)]
pub struct ItemBatch {
    /// The request begins at `start`.
    bytes: Vec<u8>,
    start: usize,
    pub item_count: usize,
    first_line: u64,
    last_line: u64,
    /// The table's header with its line end, if it came just before these items.
    pub header: Vec<u8>,
    /// Each item's line with its line end, if lines may be printed.
    text: Vec<u8>,
    text_ends: Vec<usize>,
}

impl ItemBatch {
    pub fn request(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn line_numbers(&self) -> RangeInclusive<u64> {
        self.first_line..=self.last_line
    }

    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        self.text_ends.iter().map(move |&end| &self.text[mem::replace(&mut start, end)..end])
    }
}

/// What each request has beside its items.
pub struct RequestForm {
    /// The command name and the arguments that come before the items.
    pub command: Vec<Vec<u8>>,
    /// An encoded command that follows each batch, or nothing.
    pub trailer: Vec<u8>,
}

pub struct BatchEncoder {
    form: RequestForm,
    keeps_lines: bool,
    /// `None` once the receiver has been dropped.
    sender: Option<SyncSender<ItemBatch>>,
    bar: ProgressBar,
    batch: ItemBatch,
}

impl BatchEncoder {
    pub fn new(
        form: RequestForm,
        keeps_lines: bool,
        sender: SyncSender<ItemBatch>,
        bar: ProgressBar,
    ) -> Self {
        Self { form, keeps_lines, sender: Some(sender), bar, batch: ItemBatch::default() }
    }

    #[cold]
    fn begin_batch(&mut self, first_line: u64) {
        self.batch.first_line = first_line;
        self.batch.bytes.resize(COUNT_LINE_BYTES, 0);
        self.form.command.iter().for_each(|argument| write_bulk(&mut self.batch.bytes, argument));
    }

    #[cold]
    fn send_batch(&mut self) {
        let count_line = format!("*{}\r\n", self.form.command.len() + self.batch.item_count);
        let ItemBatch { bytes, start, .. } = &mut self.batch;
        *start = COUNT_LINE_BYTES - count_line.len();
        bytes[*start..COUNT_LINE_BYTES].copy_from_slice(count_line.as_bytes());
        bytes.extend_from_slice(&self.form.trailer);
        // The next batch is likely to be about as long.
        let next =
            ItemBatch { bytes: Vec::with_capacity(bytes.len() * 9 / 8), ..ItemBatch::default() };
        let batch = mem::replace(&mut self.batch, next);
        self.sender = self.sender.take().filter(|sender| sender.send(batch).is_ok());
    }
}

impl ItemSink for BatchEncoder {
    #[inline(always)]
    fn item(&mut self, item: &[u8], line: InputLine<'_>) {
        if self.batch.item_count == 0 {
            self.begin_batch(line.number);
        }
        let batch = &mut self.batch;
        write_bulk(&mut batch.bytes, item);
        batch.item_count += 1;
        batch.last_line = line.number;
        if self.keeps_lines {
            batch.text.extend_from_slice(line.text);
            batch.text.push(b'\n');
            batch.text_ends.push(batch.text.len());
        }
        if batch.item_count == MAX_BATCH_ITEMS {
            self.send_batch();
        }
    }

    fn header(&mut self, text: &[u8]) {
        self.batch.header = [text, b"\n"].concat();
    }

    fn warn(&mut self, warning: &str) {
        self.bar.suspend(|| eprintln!("Warning: {warning}"));
    }

    fn flush(&mut self) -> ControlFlow<()> {
        if self.batch.item_count > 0 {
            self.send_batch();
        }
        if self.sender.is_some() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

#[inline(always)]
fn write_bulk(request: &mut Vec<u8>, argument: &[u8]) {
    // Most items have such a length, and one copy of a fixed size is quicker than three.
    if let Ok(length @ 10..=99) = u8::try_from(argument.len()) {
        request.extend_from_slice(&[b'$', b'0' + length / 10, b'0' + length % 10, b'\r', b'\n']);
    } else {
        request.push(b'$');
        request.extend_from_slice(itoa::Buffer::new().format(argument.len()).as_bytes());
        request.extend_from_slice(b"\r\n");
    }
    request.extend_from_slice(argument);
    request.extend_from_slice(b"\r\n");
}
