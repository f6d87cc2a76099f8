//! Finds one column of a table, by its name or its number, and takes its cell from each row.

use std::fmt;

use super::lines::InputLine;
use super::rows::{
    COMMON_DELIMITERS, Row, RowParser, UnclosedQuote, count_unquoted, delimiter_option,
};
use crate::cli::terminal::{pluralize, quoted};

/// How far down the header may be, below titles and comments.
const MAX_HEADER_LINE: u64 = 100;

#[derive(Clone)]
pub enum Column {
    Name(String),
    /// Counts from 0.
    Index(usize),
}

impl fmt::Display for Column {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(formatter, "column {}", quoted(name.as_bytes())),
            Self::Index(index) => write!(formatter, "column {}", index + 1),
        }
    }
}

pub fn parse_column(text: &str) -> Result<Column, String> {
    match text.trim().parse::<usize>().map(|number| number.checked_sub(1)) {
        Ok(Some(index)) => Ok(Column::Index(index)),
        Err(_) if !text.trim().is_empty() => Ok(Column::Name(text.trim().into())),
        _ => Err("expected a name from the header, or a number from 1".into()),
    }
}

/// What a line of a table has brought.
pub enum TableEntry<'a> {
    Nothing,
    Header(&'a [u8]),
    Cell(InputLine<'a>, &'a [u8]),
}

/// How many rows have some flaw, and the first of them for a message.
#[derive(Default)]
struct FlawedRows {
    count: u64,
    example: String,
}

impl FlawedRows {
    fn add(&mut self, row: &Row<'_>) {
        if self.count == 0 {
            self.example = row.line.to_string();
        }
        self.count += 1;
    }
}

struct HeaderRow {
    text: Vec<u8>,
    width: usize,
    /// The width without empty cells at the end.
    named_width: usize,
}

impl HeaderRow {
    fn of(row: &Row<'_>) -> Self {
        let last_name = (0..row.width()).rfind(|&index| !row.is_blank(index));
        let named_width = last_name.map_or(0, |index| index + 1);
        Self { text: row.line.text.into(), width: row.width(), named_width }
    }

    fn fits(&self, row: &Row<'_>) -> bool {
        row.width() >= self.named_width && row.is_blank_from(self.width)
    }
}

pub struct ColumnReader<'a> {
    /// What messages call the input.
    name: &'a str,
    column: &'a Column,
    /// One parser for each delimiter that the table may have, until that is decided.
    candidates: Vec<RowParser>,
    /// The table's parser and the column's index, once they are known.
    found: Option<(RowParser, usize)>,
    header: Option<HeaderRow>,
    /// The line with the most delimiters so far and their number, for when there is no header.
    likeliest_header: Option<(usize, String)>,
    has_cells: bool,
    empty_rows: FlawedRows,
    uneven_rows: FlawedRows,
    /// The latest row, if it looks like the sums below a spreadsheet.
    totals_row: Option<String>,
}

impl<'a> ColumnReader<'a> {
    pub fn new(name: &'a str, column: &'a Column, delimiter: Option<u8>) -> Self {
        let delimiters = delimiter.as_ref().map_or(&COMMON_DELIMITERS[..], std::slice::from_ref);
        Self {
            name,
            column,
            candidates: delimiters.iter().copied().map(RowParser::new).collect(),
            found: None,
            header: None,
            likeliest_header: None,
            has_cells: false,
            empty_rows: FlawedRows::default(),
            uneven_rows: FlawedRows::default(),
            totals_row: None,
        }
    }

    pub fn push<'b>(&'b mut self, line: InputLine<'b>) -> Result<TableEntry<'b>, String> {
        if !self.candidates.is_empty() && !line.text.trim_ascii().is_empty() {
            match self.column {
                &Column::Index(index) => self.found = Some((self.parser_for_number(line)?, index)),
                Column::Name(wanted) => {
                    if let Some(header) = self.look_for_header(line, wanted)? {
                        return Ok(TableEntry::Header(&self.header.insert(header).text));
                    }
                }
            }
        }
        let Some((parser, index)) = &mut self.found else { return Ok(TableEntry::Nothing) };
        let Some(row) = parser.push(line).map_err(|quote| quote_error(self.name, quote))? else {
            return Ok(TableEntry::Nothing);
        };
        // Concatenated files repeat their header. In a single column, its name may also be an item.
        if self
            .header
            .as_ref()
            .is_some_and(|header| header.width > 1 && header.text == row.line.text)
        {
            return Ok(TableEntry::Nothing);
        }
        let cell = row.cell(*index);
        if row.is_blank(*index) {
            if !row.is_blank_from(0) {
                self.empty_rows.add(&row);
            }
            return Ok(TableEntry::Nothing);
        }
        // Two stray quotes are likelier than an item with a line break.
        if row.line.number != line.number && cell.trim_ascii().contains(&b'\n') {
            return Err(quote_error(self.name, UnclosedQuote(row.line.number)));
        }
        if self.header.as_ref().is_some_and(|header| !header.fits(&row)) {
            self.uneven_rows.add(&row);
        }
        self.has_cells = true;
        self.totals_row = cell.eq_ignore_ascii_case(b"total").then(|| row.line.to_string());
        Ok(TableEntry::Cell(row.line, cell))
    }

    /// Ends the table, and returns the warnings about it.
    pub fn finish(self) -> Result<Vec<String>, String> {
        let Self { name, column, .. } = self;
        match &self.found {
            Some((parser, _)) => parser.finish().map_err(|quote| quote_error(name, quote))?,
            None if self.likeliest_header.is_some() => return Err(self.missing_header_error()),
            None => {}
        }
        let mut warnings = Vec::new();
        if let FlawedRows { count: count @ 1.., example } = self.empty_rows {
            if !self.has_cells {
                return Err(format!("{name} has nothing in {column}, as in {example}"));
            }
            let rows = pluralize(count, "row");
            warnings.push(format!("Skipped {rows} with nothing in {column}, such as {example}"));
        }
        if let FlawedRows { count: count @ 1.., example } = self.uneven_rows {
            warnings.push(format!(
                "The wrong cell may have been taken from {} with more or fewer cells than the header, such as {example}",
                pluralize(count, "row")
            ));
        }
        warnings.extend(
            self.totals_row.map(|row| format!("A row of totals is taken as an item, in {row}")),
        );
        Ok(warnings)
    }

    /// The header is the first row that has the column's name as a cell, with any delimiter. A row
    /// that has nothing else may be a title, so the search goes on below it.
    fn look_for_header(
        &mut self,
        line: InputLine<'_>,
        wanted: &str,
    ) -> Result<Option<HeaderRow>, String> {
        let lowercase = wanted.to_lowercase();
        for parser in &mut self.candidates {
            let Ok(Some(row)) = parser.push(line) else { continue };
            let mut matches = (0..row.width()).filter(|&index| {
                String::from_utf8_lossy(row.cell(index)).trim().to_lowercase() == lowercase
            });
            let Some(index) = matches.next() else { continue };
            if let Some(other) = matches.next() {
                let (name, wanted) = (self.name, quoted(wanted.as_bytes()));
                let (first, second) = (index + 1, other + 1);
                return Err(format!(
                    "columns {first} and {second} of {name} are both named {wanted}; pass a number"
                ));
            }
            let is_alone = (0..row.width()).filter(|&index| !row.is_blank(index)).count() == 1;
            if is_alone && self.found.is_some() {
                continue;
            }
            if self.has_cells {
                let (name, column) = (self.name, self.column);
                return Err(format!(
                    "{name} has a second header for {column} in {line}; remove the lines above it"
                ));
            }
            let header = HeaderRow::of(&row);
            self.found = Some((RowParser::new(parser.delimiter), index));
            self.empty_rows = FlawedRows::default();
            if !is_alone {
                self.candidates.clear();
            }
            return Ok(Some(header));
        }
        let delimiters = COMMON_DELIMITERS.map(|delimiter| count_unquoted(line.text, delimiter));
        let delimiters = delimiters.into_iter().sum();
        if self.likeliest_header.as_ref().is_none_or(|&(most, _)| delimiters > most) {
            self.likeliest_header = Some((delimiters, line.to_string()));
        }
        match line.number {
            MAX_HEADER_LINE.. if self.found.is_none() => return Err(self.missing_header_error()),
            MAX_HEADER_LINE.. => self.candidates.clear(),
            _ => {}
        }
        Ok(None)
    }

    /// No header confirms a delimiter here, so one other than the comma must be given.
    fn parser_for_number(&mut self, first: InputLine<'_>) -> Result<RowParser, String> {
        let delimiters = self.candidates.iter().map(|parser| parser.delimiter);
        match delimiters.enumerate().find(|&(_, byte)| count_unquoted(first.text, byte) > 0) {
            Some((1.., delimiter)) => Err(format!(
                "{} has no comma between its cells in {first}; pass {}",
                self.name,
                delimiter_option(delimiter)
            )),
            _ => Ok(std::mem::take(&mut self.candidates).swap_remove(0)),
        }
    }

    fn missing_header_error(&self) -> String {
        let example = self.likeliest_header.as_ref().map_or("", |(_, line)| line);
        format!(
            "{} has no header with a {}; see {example}. Pass another name, the column's number, or --delimiter",
            self.name, self.column
        )
    }
}

fn quote_error(name: &str, UnclosedQuote(line): UnclosedQuote) -> String {
    format!(
        "line {line} of {name} opens a quote and does not close it; within a cell, write \" as \"\""
    )
}
