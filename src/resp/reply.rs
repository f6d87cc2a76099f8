//! The reply encoder, for RESP2 and RESP3. Every reply is written here.

use std::ops::Range;
use std::sync::Arc;

use redis_protocol::resp2::encode::encode_borrowed;
use redis_protocol::resp2::types::BorrowedFrame as Frame;

use super::buffer::Buffer;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

/// The limiter is called each time the replies have grown by this many bytes.
const LIMITER_INTERVAL_BYTES: usize = 256 << 10;
const MAX_BULK_FRAMING_BYTES: usize = 32;
const MAX_ERROR_CODE_BYTES: usize = 32;

/// Enforces a memory limit on replies. The callback receives the growth in bytes since its last
/// call, including the pending write, and returns whether that growth is allowed.
pub type OutputLimiter = Arc<dyn Fn(usize) -> bool + Send + Sync>;

/// Replies that have not been sent yet.
#[derive(Default)]
pub struct Replies {
    buffer: Buffer,
    pub protocol: Protocol,
    /// A single command can ask for a reply of any size, so the limit is enforced while writing.
    limiter: Option<OutputLimiter>,
    /// A fixed limit, for replies that go to no client.
    max_bytes: Option<usize>,
    /// The buffer's length when the limiter was last called or set.
    checked_len: usize,
    overflowed: bool,
    /// The codes (first words) of the errors that have been written, each with a count.
    error_counts: Vec<(String, u64)>,
}

/// Replaces line breaks with spaces. Otherwise a client's text could end the line and forge a
/// reply.
fn replace_newlines(text: &str) -> String {
    text.replace(['\r', '\n'], " ")
}

impl Replies {
    /// Drops all replies, and makes the buffer overflow at about `max_bytes` from now on.
    #[inline]
    pub fn restart(&mut self, protocol: Protocol, max_bytes: usize) {
        self.buffer.clear();
        self.error_counts.clear();
        self.protocol = protocol;
        self.max_bytes = Some(max_bytes);
        self.checked_len = 0;
        self.overflowed = false;
    }

    /// Applies `limiter` to everything that is written from now on.
    pub fn set_limiter(&mut self, limiter: Option<OutputLimiter>) {
        self.limiter = limiter;
        self.checked_len = self.buffer.len();
    }

    pub fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    pub fn queued(&mut self, count: usize) {
        const QUEUED: [u8; 9] = *b"+QUEUED\r\n";
        if let Some(space) = self.append_zeroed(count * QUEUED.len()) {
            space.as_chunks_mut().0.fill(QUEUED);
        }
    }

    pub fn status(&mut self, text: &str) {
        self.frame(&Frame::SimpleString(replace_newlines(text).as_bytes()));
    }

    pub fn error(&mut self, text: &str) {
        self.frame(&Frame::Error(&replace_newlines(text)));
        // A script can choose the error code. Restrict its characters, so that it cannot forge an
        // INFO field or a metric label.
        let is_code = |word: &&str| {
            (1..=MAX_ERROR_CODE_BYTES).contains(&word.len())
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let code = text.split(' ').next().filter(is_code).unwrap_or("ERR");
        match self.error_counts.last_mut() {
            Some((last, count)) if last == code => *count += 1,
            _ => self.error_counts.push((code.into(), 1)),
        }
    }

    #[inline]
    pub fn has_errors(&self) -> bool {
        !self.error_counts.is_empty()
    }

    /// Returns the codes of the errors written since the last call, each with a count.
    #[inline]
    pub fn take_errors(&mut self) -> Vec<(String, u64)> {
        std::mem::take(&mut self.error_counts)
    }

    /// Appends the replies and error counts of `other`, which must use the same protocol.
    pub fn append(&mut self, other: &mut Self) {
        self.raw(other.unsent());
        self.error_counts.append(&mut other.error_counts);
    }

    pub fn integer(&mut self, value: impl TryInto<i64>) {
        match value.try_into().unwrap_or(i64::MAX) {
            digit @ 0..10 => self.raw(&[b':', b'0' + digit as u8, b'\r', b'\n']),
            value => self.frame(&Frame::Integer(value)),
        }
    }

    /// Writes a double, which must be finite.
    pub fn double(&mut self, value: f64) {
        let text = format!("{value:?}");
        let text = text.strip_suffix(".0").unwrap_or(&text);
        match self.protocol {
            Protocol::Resp2 => self.bulk(text),
            Protocol::Resp3 => self.frame_with_type(b',', &Frame::SimpleString(text.as_bytes())),
        }
    }

    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        self.frame(&Frame::BulkString(bytes.as_ref()));
    }

    /// Writes a bulk string that `write` appends in place, so that a large one never exists twice.
    /// `max_bytes` is charged first. After an error nothing has been written.
    pub fn bulk_in_place<E>(
        &mut self,
        max_bytes: usize,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.check_limit(max_bytes) {
            return Ok(());
        }
        let bytes = self.buffer.tail(max_bytes + MAX_BULK_FRAMING_BYTES);
        let start = bytes.len();
        write(bytes).inspect_err(|_| bytes.truncate(start))?;
        let header = format!("${}\r\n", bytes.len() - start);
        bytes.splice(start..start, header.into_bytes());
        bytes.extend_from_slice(b"\r\n");
        Ok(())
    }

    pub fn bulks(&mut self, elements: &[impl AsRef<[u8]>]) {
        self.array(elements.len());
        elements.iter().for_each(|bytes| self.bulk(bytes));
    }

    pub fn status_set(&mut self, elements: &[&str]) {
        self.set(elements.len());
        elements.iter().for_each(|text| self.status(text));
    }

    /// Writes human-readable text: a verbatim string in RESP3, which redis-cli shows without
    /// quotes.
    pub fn verbatim(&mut self, text: &str) {
        match self.protocol {
            Protocol::Resp2 => self.bulk(text),
            Protocol::Resp3 => {
                self.frame_with_type(b'=', &Frame::BulkString(format!("txt:{text}").as_bytes()))
            }
        }
    }

    pub fn null(&mut self) {
        self.raw(self.by_protocol::<&[u8]>(b"$-1\r\n", b"_\r\n"));
    }

    pub fn null_array(&mut self) {
        self.raw(self.by_protocol::<&[u8]>(b"*-1\r\n", b"_\r\n"));
    }

    /// Writes one reply for each flag. This is the hot path, so it bypasses the encoder.
    #[inline]
    pub fn booleans(&mut self, flags: &[bool]) {
        self.flags(flags, self.by_protocol([*b":0\r\n", *b":1\r\n"], [*b"#f\r\n", *b"#t\r\n"]));
    }

    /// Like [`Self::booleans`], but the replies are integers in either protocol.
    pub fn zeros_and_ones(&mut self, flags: &[bool]) {
        self.flags(flags, [*b":0\r\n", *b":1\r\n"]);
    }

    #[inline(always)]
    fn flags(&mut self, flags: &[bool], replies: [[u8; 4]; 2]) {
        // A choice between integers is vectorised, and one between arrays is not.
        let [no, yes] = replies.map(u32::from_ne_bytes);
        if let Some(space) = self.append_zeroed(flags.len() * 4) {
            for (reply, &flag) in space.as_chunks_mut().0.iter_mut().zip(flags) {
                *reply = if flag { yes } else { no }.to_ne_bytes();
            }
        }
    }

    /// Opens an array; `length` replies must follow.
    pub fn array(&mut self, length: usize) {
        self.header(b'*', length);
    }

    /// Opens a set; `length` replies must follow.
    pub fn set(&mut self, length: usize) {
        self.header(self.by_protocol(b'*', b'~'), length);
    }

    /// Opens a push message, which is not the reply to any command; `length` replies must follow.
    pub fn push_header(&mut self, length: usize) {
        self.header(self.by_protocol(b'*', b'>'), length);
    }

    /// Opens a map; `pairs` keys, each with its value, must follow.
    pub fn map(&mut self, pairs: usize) {
        let (type_byte, length) = self.by_protocol((b'*', pairs * 2), (b'%', pairs));
        self.header(type_byte, length);
    }

    /// Writes `body`, and then puts what `header` writes in front of it. This suits an array whose
    /// length is known only at its end.
    pub fn with_late_header<T>(
        &mut self,
        body: impl FnOnce(&mut Self) -> T,
        header: impl FnOnce(&mut Self, T),
    ) {
        let start = self.buffer.len();
        let outcome = body(self);
        let end = self.buffer.len();
        header(self, outcome);
        let header_bytes = self.buffer.len() - end;
        self.buffer.as_mut_slice()[start..].rotate_right(header_bytes);
    }

    /// Replaces replies that are already written with errors. Each entry is a byte range of the
    /// unsent output and the number of replies in that range. The ranges must be in ascending
    /// order.
    pub fn replace_with_errors(&mut self, ranges: &[(Range<usize>, usize)], error: &str) {
        let Some(start) = ranges.first().map(|(range, _)| range.start) else { return };
        let written = self.buffer.split_off(start);
        let mut kept_from = 0;
        for (range, replies) in ranges {
            self.raw(&written[kept_from..range.start - start]);
            (0..*replies).for_each(|_| self.error(error));
            kept_from = range.end - start;
        }
        self.raw(&written[kept_from..]);
    }

    /// Returns whether a reply was dropped because of the limit. If so, the connection must be
    /// closed.
    pub fn overflowed(&self) -> bool {
        self.overflowed
    }

    pub fn unsent(&self) -> &[u8] {
        self.buffer.as_slice()
    }

    pub fn mark_sent(&mut self, count: usize) {
        self.buffer.consume(count);
    }

    pub fn memory(&self) -> usize {
        self.buffer.memory()
    }

    /// Frees spare capacity.
    pub fn shrink(&mut self) {
        self.buffer.shrink();
    }

    #[inline]
    fn by_protocol<T>(&self, resp2: T, resp3: T) -> T {
        if self.protocol == Protocol::Resp2 { resp2 } else { resp3 }
    }

    fn header(&mut self, type_byte: u8, length: usize) {
        self.frame_with_type(type_byte, &Frame::Integer(length as i64));
    }

    /// Encodes `frame`, then overwrites its type byte. The encoder cannot write an aggregate's
    /// header alone, but a header differs from an integer only in that byte. The same goes for
    /// RESP3's doubles and verbatim strings, which are written as RESP2 strings.
    fn frame_with_type(&mut self, type_byte: u8, frame: &Frame<'_>) {
        let start = self.buffer.len();
        self.frame(frame);
        if let Some(first) = self.buffer.as_mut_slice().get_mut(start) {
            *first = type_byte;
        }
    }

    /// Uses the RESP2 encoder for both protocols, since these frame types are the same in RESP3.
    fn frame(&mut self, frame: &Frame<'_>) {
        let estimate = frame.encode_len(false);
        let Some(space) = self.append_zeroed(estimate) else { return };
        let written = encode_borrowed(space, frame, false)
            .expect("there is room for the encoder's own estimate");
        // The estimate is one byte too long for some integers just below a power of ten, such as
        // 999999999999999.
        let bytes = self.buffer.tail(0);
        bytes.truncate(bytes.len() - (estimate - written));
    }

    #[inline]
    fn raw(&mut self, bytes: &[u8]) {
        if self.check_limit(bytes.len()) {
            self.buffer.tail(bytes.len()).extend_from_slice(bytes);
        }
    }

    /// Appends `count` bytes for the caller to fill in. Returns `None` if the replies have
    /// overflowed.
    #[inline]
    fn append_zeroed(&mut self, count: usize) -> Option<&mut [u8]> {
        self.check_limit(count).then(|| {
            let bytes = self.buffer.tail(count);
            let start = bytes.len();
            bytes.resize(start + count, 0);
            &mut bytes[start..]
        })
    }

    /// Returns whether `count` more bytes may be written. After one refusal, every write is
    /// refused.
    #[inline]
    fn check_limit(&mut self, count: usize) -> bool {
        let length = self.buffer.len() + count;
        if length > self.checked_len + LIMITER_INTERVAL_BYTES && !self.overflowed {
            self.overflowed = self.max_bytes.is_some_and(|max_bytes| length > max_bytes)
                || self.limiter.as_ref().is_some_and(|limiter| !limiter(length - self.checked_len));
            self.checked_len = length;
        }
        !self.overflowed
    }
}
