//! Splits the lines of a CSV file into rows and cells.
//!
//! It uses csv-core, the parser within the csv crate. That takes its input piece by piece, so a row
//! from a pipe is answered at once, and its text is at hand for printing.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder, Terminator};

use super::lines::{InputLine, MAX_LINE_BYTES};

/// The delimiters that tables commonly have, the most common first.
pub const COMMON_DELIMITERS: [u8; 4] = *b",;\t|";

pub fn parse_delimiter(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("expected one ASCII character such as ';', or tab".into()),
    }
}

/// Returns the option that sets this delimiter, as it is typed in a shell.
pub fn delimiter_option(delimiter: u8) -> String {
    match delimiter {
        b'\t' => "--delimiter tab".into(),
        _ => format!("--delimiter '{}'", delimiter.escape_ascii()),
    }
}

/// Counts the delimiters outside quotes. That is enough to tell what a line looks like.
pub fn count_unquoted(line: &[u8], delimiter: u8) -> usize {
    let unquoted = line.split(|&byte| byte == b'"').step_by(2);
    unquoted.flatten().filter(|&&byte| byte == delimiter).count()
}

pub struct Row<'a> {
    pub line: InputLine<'a>,
    /// All cells without their quotes, one after the other.
    cells: &'a [u8],
    ends: &'a [usize],
}

impl<'a> Row<'a> {
    pub fn width(&self) -> usize {
        self.ends.len()
    }

    /// A cell that the row lacks is empty.
    pub fn cell(&self, index: usize) -> &'a [u8] {
        let Some(&end) = self.ends.get(index) else { return &[] };
        &self.cells[index.checked_sub(1).map_or(0, |before| self.ends[before])..end]
    }

    /// Whether a cell has only white space.
    pub fn is_blank(&self, index: usize) -> bool {
        self.cell(index).trim_ascii().is_empty()
    }

    pub fn is_blank_from(&self, index: usize) -> bool {
        (index..self.width()).all(|index| self.is_blank(index))
    }
}

/// The number of the line in which a quote opens that is not properly closed.
pub struct UnclosedQuote(pub u64);

pub struct RowParser {
    pub delimiter: u8,
    reader: Reader,
    /// The lines of the current row.
    text: Vec<u8>,
    cells: Vec<u8>,
    cell_bytes: usize,
    ends: Vec<usize>,
    width: usize,
    /// The first line of a row that has not ended, because a quote is open.
    open_since: Option<u64>,
}

impl RowParser {
    pub fn new(delimiter: u8) -> Self {
        let reader =
            ReaderBuilder::new().delimiter(delimiter).terminator(Terminator::Any(b'\n')).build();
        let (text, cells, ends) = (Vec::new(), vec![0; 256], vec![0; 16]);
        Self { delimiter, reader, text, cells, cell_bytes: 0, ends, width: 0, open_since: None }
    }

    /// Returns the row that `line` ends, if any.
    pub fn push(&mut self, line: InputLine<'_>) -> Result<Option<Row<'_>>, UnclosedQuote> {
        let number = self.open_since.unwrap_or(line.number);
        if self.open_since.is_none() {
            if line.text.is_empty() {
                return Ok(None);
            }
            self.text.clear();
            (self.cell_bytes, self.width) = (0, 0);
        } else if self.text.len() + line.text.len() > MAX_LINE_BYTES {
            return Err(UnclosedQuote(number));
        }
        let start = self.text.len();
        self.text.extend_from_slice(line.text);
        self.text.push(b'\n');
        self.open_since = (!self.parse_from(start)).then_some(number);
        if self.open_since.is_some() {
            return Ok(None);
        }
        let text = &self.text[..self.text.len() - 1];
        if number != line.number && !quotes_end_cells(text, self.delimiter) {
            return Err(UnclosedQuote(number));
        }
        Ok(Some(Row {
            line: InputLine { number, text },
            cells: &self.cells,
            ends: &self.ends[..self.width],
        }))
    }

    pub fn finish(&self) -> Result<(), UnclosedQuote> {
        self.open_since.map_or(Ok(()), |number| Err(UnclosedQuote(number)))
    }

    /// Returns whether the row has ended.
    fn parse_from(&mut self, mut start: usize) -> bool {
        while start < self.text.len() {
            let (result, read, written, ended) = self.reader.read_record(
                &self.text[start..],
                &mut self.cells[self.cell_bytes..],
                &mut self.ends[self.width..],
            );
            start += read;
            self.cell_bytes += written;
            self.width += ended;
            match result {
                ReadRecordResult::Record => return true,
                ReadRecordResult::OutputFull => self.cells.resize(2 * self.cells.len(), 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
                ReadRecordResult::InputEmpty | ReadRecordResult::End => {}
            }
        }
        false
    }
}

/// Whether each closing quote ends its cell. The parser lets a later cell's opening quote close a
/// stray one, which would silently swallow the rows between them.
fn quotes_end_cells(row: &[u8], delimiter: u8) -> bool {
    let mut after_closing_quotes = row.split(|&byte| byte == b'"').step_by(2).skip(1);
    after_closing_quotes.all(|text| text.first().is_none_or(|&byte| byte == delimiter))
}
