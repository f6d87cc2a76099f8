//! Reading a command of Redis's stream argument by argument.
//!
//! The server's own decoder needs a whole request in memory. Here most arguments are the values of
//! other keys, which may be huge and are only skipped.

use std::io::{self, BufRead, ErrorKind, Read};

use crate::rdb::malformed;
use crate::resp::parse_integer;

/// More than the longest line with a count or a length.
const MAX_HEADER_BYTES: u64 = 24;
/// More than any name of a command or an option, or any number.
const MAX_WORD_BYTES: u64 = 32;
/// What an argument takes in memory beside its bytes.
const ARGUMENT_OVERHEAD: u64 = 48;

pub struct Arguments<'a, R> {
    reader: &'a mut R,
    /// How many bytes have been read.
    pub bytes: u64,
    /// How many arguments are unread.
    pub remaining: u64,
    /// How much more memory the arguments that are kept may take.
    pub room: u64,
    line: Vec<u8>,
}

impl<'a, R: BufRead> Arguments<'a, R> {
    pub fn new(reader: &'a mut R, room: u64) -> Self {
        Self { reader, bytes: 0, remaining: 0, room, line: Vec::new() }
    }

    /// Skips what is left of the current command.
    pub fn finish_command(&mut self) -> io::Result<()> {
        self.skip(self.remaining)
    }

    /// Begins a command, and returns its name in upper case, or `None` at the end of the input.
    pub fn next_command(&mut self) -> io::Result<Option<String>> {
        // An AOF may have lines with timestamps.
        while self.reader.fill_buf()?.first() == Some(&b'#') {
            self.bytes += self.reader.skip_until(b'\n')? as u64;
        }
        if self.reader.fill_buf()?.is_empty() {
            return Ok(None);
        }
        self.remaining = self.header(b'*')?;
        self.word().map(Some)
    }

    pub fn keep(&mut self) -> io::Result<Vec<u8>> {
        self.keep_if(0, |_| true).map(Option::unwrap_or_default)
    }

    pub fn keep_rest(&mut self) -> io::Result<Vec<Vec<u8>>> {
        (0..self.remaining).map(|_| self.keep()).collect()
    }

    /// Keeps the argument if its first `prefix_bytes` pass the test, and skips it otherwise.
    pub fn keep_if(
        &mut self,
        prefix_bytes: u64,
        test: impl FnOnce(&[u8]) -> bool,
    ) -> io::Result<Option<Vec<u8>>> {
        let length = self.begin_argument()?;
        let mut argument = Vec::new();
        self.read(length.min(prefix_bytes), |piece| argument.extend_from_slice(piece))?;
        let rest = length - argument.len() as u64;
        let is_kept = test(&argument);
        if is_kept {
            let room = self.room.checked_sub(length + ARGUMENT_OVERHEAD);
            self.room = room.ok_or(ErrorKind::OutOfMemory)?;
        }
        self.read(rest, |piece| argument.extend_from_slice(if is_kept { piece } else { &[] }))?;
        self.end_argument()?;
        Ok(is_kept.then_some(argument))
    }

    /// Gives back the room of an argument that is not needed after all.
    pub fn discard(&mut self, argument: &[u8]) {
        self.room += argument.len() as u64 + ARGUMENT_OVERHEAD;
    }

    /// Returns the argument in upper case, or nothing of it if it is too long to be a keyword.
    pub fn word(&mut self) -> io::Result<String> {
        let length = self.begin_argument()?;
        let mut word = String::new();
        self.read(length, |piece| {
            if length <= MAX_WORD_BYTES {
                word.extend(piece.iter().map(|byte| char::from(byte.to_ascii_uppercase())));
            }
        })?;
        self.end_argument().map(|()| word)
    }

    /// Returns whether any of the remaining arguments is this keyword.
    pub fn rest_includes(&mut self, keyword: &str) -> io::Result<bool> {
        (0..self.remaining).try_fold(false, |found, _| Ok((self.word()? == keyword) | found))
    }

    pub fn integer<T: TryFrom<i64>>(&mut self) -> io::Result<T> {
        let number =
            parse_integer(self.word()?.as_bytes()).and_then(|number| number.try_into().ok());
        number.ok_or_else(|| malformed("a command has something else in place of a number"))
    }

    pub fn skip(&mut self, count: u64) -> io::Result<()> {
        (0..count).try_for_each(|_| {
            let length = self.begin_argument()?;
            self.read(length, |_| {})?;
            self.end_argument()
        })
    }

    fn begin_argument(&mut self) -> io::Result<u64> {
        let remaining = self.remaining.checked_sub(1);
        self.remaining = remaining.ok_or_else(|| malformed("a command has too few arguments"))?;
        self.header(b'$')
    }

    fn end_argument(&mut self) -> io::Result<()> {
        let mut ending = [0; 2];
        self.reader.read_exact(&mut ending)?;
        self.bytes += 2;
        if ending == *b"\r\n" { Ok(()) } else { Err(malformed("an argument has a wrong length")) }
    }

    fn header(&mut self, marker: u8) -> io::Result<u64> {
        self.line.clear();
        let length = self.reader.take(MAX_HEADER_BYTES).read_until(b'\n', &mut self.line)? as u64;
        self.bytes += length;
        let may_be_header = self.line.first().is_none_or(|&first| first == marker);
        if may_be_header && !self.line.ends_with(b"\n") && length < MAX_HEADER_BYTES {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let digits = self.line.strip_prefix(&[marker]).and_then(|rest| rest.strip_suffix(b"\r\n"));
        let number = digits.and_then(parse_integer).and_then(|number| number.try_into().ok());
        number.ok_or_else(|| malformed("there is something else than a command"))
    }

    fn read(&mut self, mut count: u64, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        while count > 0 {
            let buffer = self.reader.fill_buf()?;
            let length = count.min(buffer.len() as u64) as usize;
            if length == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            visit(&buffer[..length]);
            self.reader.consume(length);
            self.bytes += length as u64;
            count -= length as u64;
        }
        Ok(())
    }
}
