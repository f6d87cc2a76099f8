//! The request decoder. It works in place and resumes where the input ran out, so decoding takes
//! linear time however the input is split. Nothing is allocated for a length that a client has only
//! declared.

use std::ops::Range;

use super::compare::same_bytes;
use super::framing::Framing;
use super::number::parse_integer;
use super::quoting::split_args;
use super::request::{Requests, Span};

const MAX_INLINE_BYTES: usize = 64 << 10;
const MAX_ARGUMENTS: i64 = i32::MAX as i64;
const MAX_UNAUTHENTICATED_ARGUMENTS: i64 = 10;
const MAX_UNAUTHENTICATED_ARGUMENT_BYTES: usize = 16 << 10;
/// The length of the longest integer, `-9223372036854775808`.
const MAX_DIGITS: usize = 20;
/// A call to `decode` stops after the request that reaches either of these two limits, so that
/// other clients get their turn.
const MAX_TURN_BYTES: usize = 128 << 10;
const MAX_TURN_REQUESTS: usize = 2_048;
/// The capacity for spans that a decoder keeps between turns.
const MAX_RETAINED_SPANS: usize = 32 << 10;

/// After any of these errors the input stream cannot be trusted, so the connection is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    InvalidMultibulkLength,
    #[error("invalid bulk length")]
    InvalidBulkLength,
    #[error("expected '$', got '{}'", char::from(*.0))]
    ExpectedBulk(u8),
    #[error("expected CRLF after the declared length of a bulk")]
    ExpectedCrlf,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("too big inline request")]
    InlineTooLong,
    #[error("unauthenticated multibulk length")]
    UnauthenticatedMultibulkLength,
    #[error("unauthenticated bulk length")]
    UnauthenticatedBulkLength,
    #[error("more unprocessed or queued input than client-query-buffer-limit allows")]
    QueryBufferLimit,
    #[error(
        "more unprocessed or queued input than maxmemory-clients allows or the machine has free"
    )]
    ClientMemoryLimit,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// The maximum length of one argument (`proto-max-bulk-len`).
    pub max_bulk_len: usize,
    /// As in Redis, a client that has not authenticated may send only small requests.
    pub authenticated: bool,
}

/// Whether the input held all of the request or argument that was being parsed.
#[derive(PartialEq, Eq)]
enum Progress {
    Incomplete,
    Complete,
}

/// A parsed `*<count>` or `$<length>` line.
struct Header<N> {
    number: N,
    /// The offset just past the line's CRLF.
    end: usize,
}

#[derive(Default)]
pub struct Decoder {
    /// The arguments of the complete requests, followed by those of the incomplete request, if any.
    spans: Vec<Span>,
    /// Each complete request's range in `spans`.
    requests: Vec<Range<u32>>,
    /// How many of `spans` belong to complete requests.
    complete_spans: usize,
    /// How many bytes of input belong to complete requests.
    complete_bytes: usize,
    /// The offset of the next byte to parse.
    position: usize,
    /// How many arguments of the incomplete array request are still to be parsed.
    remaining_args: usize,
}

impl Decoder {
    /// Decodes the requests for one turn. Returns true if decoding stopped at a turn's limit with
    /// input left over. After an error, the requests before the malformed one can still be run.
    // Inlined into the connection's large future, this loop compiles to more instructions.
    #[inline(never)]
    pub fn decode(&mut self, input: &mut [u8], limits: Limits) -> Result<bool, ProtocolError> {
        // Before AUTH, decode one request at a time, since running it may change the limits for the
        // next request.
        let max_requests = if limits.authenticated { MAX_TURN_REQUESTS } else { 1 };
        let mut previous_array = None;
        let mut previous_length = 0;
        while self.position < input.len() {
            if self.requests.len() >= max_requests || self.complete_bytes >= MAX_TURN_BYTES {
                return Ok(true);
            }
            let is_array = input[self.complete_bytes] == b'*';
            if let Some(start) = previous_array {
                self.reuse_prefix(input, start);
            }
            let progress =
                if is_array { self.parse_array(input, limits)? } else { self.parse_inline(input)? };
            if progress == Progress::Incomplete {
                break;
            }
            let length = self.position - self.complete_bytes;
            if std::mem::replace(&mut previous_length, length) == length && is_array {
                self.repeat_framing(input, max_requests);
            }
            previous_array = (is_array && self.spans.len() == self.complete_spans + 3)
                .then_some(self.complete_bytes);
            if self.spans.len() > self.complete_spans {
                self.requests.push(self.complete_spans as u32..self.spans.len() as u32);
            }
            self.complete_spans = self.spans.len();
            self.complete_bytes = self.position;
        }
        Ok(false)
    }

    /// Returns the complete requests decoded from `input` so far.
    pub fn requests<'a>(&'a self, input: &'a [u8]) -> Requests<'a> {
        Requests { bytes: input, spans: &self.spans, requests: &self.requests }
    }

    /// Discards the complete requests. Returns their length in bytes, which the caller must remove
    /// from the front of the input.
    #[must_use]
    pub fn discard_complete(&mut self) -> usize {
        if self.complete_bytes == 0 {
            return 0;
        }
        self.requests.clear();
        self.spans.drain(..self.complete_spans);
        self.spans.shrink_to(MAX_RETAINED_SPANS);
        for span in &mut self.spans {
            span.start -= self.complete_bytes as u32;
            span.end -= self.complete_bytes as u32;
        }
        self.position -= self.complete_bytes;
        self.complete_spans = 0;
        std::mem::take(&mut self.complete_bytes)
    }

    /// Returns the bytes used by the spans of the decoded arguments, not counting the input itself.
    pub fn size(&self) -> usize {
        size_of_val(&self.spans[..])
    }

    /// Like `size`, but also counts the spare capacity that is kept between turns.
    pub fn memory(&self) -> usize {
        self.size().max(self.spans.capacity().min(MAX_RETAINED_SPANS) * size_of::<Span>())
            + self.requests.capacity() * size_of::<Range<u32>>()
    }

    /// Frees spare capacity.
    pub fn shrink(&mut self) {
        self.spans.shrink_to(2 * self.spans.len());
        self.requests.shrink_to_fit();
    }

    /// Call when a request has been parsed, but not counted yet. Parses those after it that have
    /// the same framing, and leaves the last of them in that state.
    #[inline]
    fn repeat_framing(&mut self, input: &[u8], max_requests: usize) {
        let arguments = &self.spans[self.complete_spans..];
        let Some(framing) = Framing::of(input, self.complete_bytes, arguments) else { return };
        while self.requests.len() + 1 < max_requests
            && self.position < MAX_TURN_BYTES
            && framing.matches(&input[self.position..])
        {
            self.requests.push(self.complete_spans as u32..self.spans.len() as u32);
            self.complete_spans = self.spans.len();
            self.complete_bytes = self.position;
            self.spans.extend(framing.spans_at(self.position));
            self.position += framing.length;
        }
    }

    /// A fast path for pipelines, where requests such as `BF.ADD key item` usually differ only in
    /// the item. If the request at `position` starts with the same bytes as the three-argument
    /// request at `previous`, the command name and the key need not be parsed again.
    #[inline]
    fn reuse_prefix(&mut self, input: &[u8], previous: usize) {
        let Some(&[name, key, _]) = self.spans.last_chunk() else { return };
        let prefix = &input[previous..key.end as usize + 2];
        if input[self.position..].get(..prefix.len()).is_some_and(|next| same_bytes(next, prefix)) {
            let distance = (self.position - previous) as u32;
            self.spans.extend(
                [name, key]
                    .map(|span| Span { start: span.start + distance, end: span.end + distance }),
            );
            self.position += prefix.len();
            self.remaining_args = 1;
        }
    }

    #[inline]
    fn parse_array(&mut self, input: &[u8], limits: Limits) -> Result<Progress, ProtocolError> {
        if self.remaining_args == 0 {
            let Some(Header { number: count, end }) =
                parse_header(input, self.position, ProtocolError::InvalidMultibulkLength)?
            else {
                return Ok(Progress::Incomplete);
            };
            if count > MAX_ARGUMENTS {
                return Err(ProtocolError::InvalidMultibulkLength);
            }
            if count > MAX_UNAUTHENTICATED_ARGUMENTS && !limits.authenticated {
                return Err(ProtocolError::UnauthenticatedMultibulkLength);
            }
            self.remaining_args = count.max(0) as usize;
            self.position = end;
        }
        while self.remaining_args > 0 {
            self.parse_short_arguments(input);
            if self.remaining_args > 0
                && self.parse_argument(input, limits)? == Progress::Incomplete
            {
                return Ok(Progress::Incomplete);
            }
        }
        Ok(Progress::Complete)
    }

    /// A fast path for complete, well-formed arguments of under 100 bytes, which are within every
    /// limit. Stops at any other argument, and leaves that to `parse_argument`.
    #[inline]
    fn parse_short_arguments(&mut self, input: &[u8]) {
        let mut position = self.position;
        let mut remaining_args = self.remaining_args;
        while remaining_args > 0 {
            let Some(Header { number: length, end: mut start }) =
                parse_short_header(input, position).filter(|_| input[position] == b'$')
            else {
                break;
            };
            // Items tend to have the same length. Comparing the next header with this one, instead
            // of parsing it, lets the CPU run ahead without waiting for each length. A separator is
            // a header together with the CRLF before it; the shift discards the bytes that follow.
            let stride = start + length + 2 - position;
            let header_bits = 8 * (start + 2 - position);
            let separator_at = |at: usize| {
                Some(u64::from_le_bytes(*input.get(at..)?.first_chunk()?) << (64 - header_bits))
            };
            if let Some(separator) = separator_at(position - 2) {
                while remaining_args > 1 && separator_at(start + length) == Some(separator) {
                    self.spans.push(Span::new(start..start + length));
                    position += stride;
                    start += stride;
                    remaining_args -= 1;
                }
            }
            if input.get(start + length..start + length + 2) != Some(b"\r\n") {
                break;
            }
            self.spans.push(Span::new(start..start + length));
            position += stride;
            remaining_args -= 1;
        }
        self.position = position;
        self.remaining_args = remaining_args;
    }

    /// The general path: parses one bulk string of any length, and checks it against the limits.
    fn parse_argument(&mut self, input: &[u8], limits: Limits) -> Result<Progress, ProtocolError> {
        match input.get(self.position) {
            None => return Ok(Progress::Incomplete),
            Some(b'$') => {}
            Some(&other) => return Err(ProtocolError::ExpectedBulk(other)),
        }
        let Some(Header { number: length, end: start }) =
            parse_header(input, self.position, ProtocolError::InvalidBulkLength)?
        else {
            return Ok(Progress::Incomplete);
        };
        let length = usize::try_from(length).ok().filter(|&length| length <= limits.max_bulk_len);
        let length = length.ok_or(ProtocolError::InvalidBulkLength)?;
        if length > MAX_UNAUTHENTICATED_ARGUMENT_BYTES && !limits.authenticated {
            return Err(ProtocolError::UnauthenticatedBulkLength);
        }
        let end = start + length;
        match input.get(end..end + 2) {
            None => return Ok(Progress::Incomplete),
            Some(b"\r\n") => {}
            Some(_) => return Err(ProtocolError::ExpectedCrlf),
        }
        self.spans.push(Span::new(start..end));
        self.position = end + 2;
        self.remaining_args -= 1;
        Ok(Progress::Complete)
    }

    fn parse_inline(&mut self, input: &mut [u8]) -> Result<Progress, ProtocolError> {
        let start = self.complete_bytes;
        let search_end = input.len().min(start + MAX_INLINE_BYTES + 1);
        let Some(newline) = input[self.position..search_end].iter().position(|&byte| byte == b'\n')
        else {
            self.position = search_end;
            return if search_end - start > MAX_INLINE_BYTES {
                Err(ProtocolError::InlineTooLong)
            } else {
                Ok(Progress::Incomplete)
            };
        };
        let end = self.position + newline;
        split_args(&mut input[start..end], |argument| {
            self.spans.push(Span::new(start + argument.start..start + argument.end))
        })
        .map_err(|_| ProtocolError::UnbalancedQuotes)?;
        self.position = end + 1;
        Ok(Progress::Complete)
    }
}

/// Parses the header line whose type byte is at `at`. Returns `None` if the line is incomplete, and
/// the error `invalid` if it is malformed.
#[inline]
fn parse_header(
    input: &[u8],
    at: usize,
    invalid: ProtocolError,
) -> Result<Option<Header<i64>>, ProtocolError> {
    if let Some(Header { number, end }) = parse_short_header(input, at) {
        return Ok(Some(Header { number: number as i64, end }));
    }
    let line = &input[at + 1..];
    let Some(digits) = line.iter().take(MAX_DIGITS + 1).position(|&byte| byte == b'\r') else {
        return if line.len() > MAX_DIGITS { Err(invalid) } else { Ok(None) };
    };
    match line.get(digits + 1) {
        None => Ok(None),
        Some(b'\n') => {
            let number = parse_integer(&line[..digits]).ok_or(invalid)?;
            Ok(Some(Header { number, end: at + digits + 3 }))
        }
        Some(_) => Err(invalid),
    }
}

/// Like [`parse_header`], for numbers of one or two digits.
#[inline(always)]
fn parse_short_header(input: &[u8], at: usize) -> Option<Header<usize>> {
    match *input.get(at + 1..)?.first_chunk()? {
        [tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n'] => {
            let number = usize::from(tens - b'0') * 10 + usize::from(ones - b'0');
            Some(Header { number, end: at + 5 })
        }
        [ones @ b'0'..=b'9', b'\r', b'\n', _] => {
            Some(Header { number: usize::from(ones - b'0'), end: at + 4 })
        }
        _ => None,
    }
}
