//! A list as the three subcommands take it: its options, and the way from its bytes to its items.

use std::io::Read;
use std::ops::ControlFlow;
use std::path::PathBuf;

use indicatif::ProgressBar;

use super::column::{Column, ColumnReader, TableEntry, parse_column};
use super::hints::Hinter;
use super::input::ListInput;
use super::lines::{InputLine, LineReader};
use super::normalize::Normalization;
use super::rows::parse_delimiter;

#[derive(Clone, clap::Args)]
pub struct ListOptions {
    /// The list, which may be compressed with gzip [default: standard input]
    file: Option<PathBuf>,
    /// Read the list as CSV, and take this column: a name from its header, or a number from 1
    #[arg(long, value_name = "NAME|NUMBER", value_parser = parse_column, help_heading = "Items")]
    column: Option<Column>,
    /// What separates the columns, such as ';' or tab [default: the header's, or a comma]
    #[arg(long, value_name = "CHARACTER", value_parser = parse_delimiter)]
    #[arg(requires = "column", help_heading = "Items")]
    delimiter: Option<u8>,
    #[command(flatten)]
    pub normalization: Normalization,
    /// Do not warn of items that seem to include spaces, quotes or other columns by mistake
    #[arg(long, help_heading = "Items")]
    no_hints: bool,
}

impl ListOptions {
    pub fn open(self) -> Result<List, String> {
        Ok(List { input: ListInput::open(self.file.as_deref())?, options: self })
    }
}

/// Where a subcommand's items come from.
pub trait ItemSource: Send + 'static {
    /// How many bytes `bar` will count, if that is known.
    fn size(&self) -> Option<u64>;
    fn read(&self, bar: &ProgressBar, sink: &mut impl ItemSink) -> Result<(), String>;
}

/// Takes what is read from a list.
pub trait ItemSink {
    /// `line` is what the item was taken from.
    fn item(&mut self, item: &[u8], line: InputLine<'_>);
    fn header(&mut self, _text: &[u8]) {}
    fn warn(&mut self, _warning: &str) {}
    /// Is called before each read, which may have to wait for a pipe.
    fn flush(&mut self) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

struct ItemCounter(u64);

impl ItemSink for ItemCounter {
    fn item(&mut self, _: &[u8], _: InputLine<'_>) {
        self.0 += 1;
    }
}

pub struct List {
    input: ListInput,
    options: ListOptions,
}

impl ItemSource for List {
    fn size(&self) -> Option<u64> {
        self.input.file_size()
    }

    fn read(&self, bar: &ProgressBar, sink: &mut impl ItemSink) -> Result<(), String> {
        let hinter = Hinter::new(self.options.column.as_ref(), !self.options.no_hints);
        self.read_with(self.input.text(bar)?, hinter, sink)
    }
}

impl List {
    /// Reads a file through, and fails as a later read would. Returns `None` for a pipe.
    pub fn count_items(&self) -> Result<Option<u64>, String> {
        if self.input.file_size().is_none() {
            return Ok(None);
        }
        match self.count_in_halves() {
            Some(items) => Ok(Some(items)),
            None => self.count(self.input.text(&ProgressBar::hidden())?).map(Some),
        }
    }

    /// The server is idle while the items are counted, so that is worth a second core. Returns
    /// `None` after an error too, since only a reader of the whole file knows its line numbers.
    fn count_in_halves(&self) -> Option<u64> {
        let [first, second] = self.input.halves().filter(|_| self.options.column.is_none())?;
        std::thread::scope(|scope| {
            let second = scope.spawn(|| self.count(Box::new(second)));
            Some(self.count(Box::new(first)).ok()? + second.join().ok()?.ok()?)
        })
    }

    fn count(&self, text: Box<dyn Read + '_>) -> Result<u64, String> {
        let mut counter = ItemCounter(0);
        self.read_with(text, Hinter::new(None, false), &mut counter).map(|()| counter.0)
    }

    fn read_with(
        &self,
        text: Box<dyn Read + '_>,
        mut hinter: Hinter<'_>,
        sink: &mut impl ItemSink,
    ) -> Result<(), String> {
        let ListOptions { column, delimiter, normalization, .. } = &self.options;
        let name = &self.input.name;
        let mut lines = LineReader::new(name, text);
        let mut table = column.as_ref().map(|column| ColumnReader::new(name, column, *delimiter));
        let mut buffer = Vec::new();
        while lines.read(|line| {
            let (line, cell) = match table.as_mut().map(|table| table.push(line)).transpose()? {
                None => (line, line.text),
                Some(TableEntry::Cell(row, cell)) => (row, cell),
                Some(TableEntry::Header(text)) => {
                    sink.header(text);
                    return Ok(());
                }
                Some(TableEntry::Nothing) => return Ok(()),
            };
            let item = normalization.apply(cell, &mut buffer);
            if !item.is_empty() {
                if let Some(hint) = hinter.inspect(InputLine { text: item, ..line }) {
                    sink.warn(&hint);
                }
                sink.item(item, line);
            }
            Ok(())
        })? {
            if sink.flush().is_break() {
                return Ok(());
            }
        }
        let warnings = table.map(ColumnReader::finish).transpose()?.unwrap_or_default();
        hinter.finish().into_iter().chain(warnings).for_each(|warning| sink.warn(&warning));
        Ok(())
    }
}
