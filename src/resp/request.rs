//! Decoded requests, as views into the bytes that they arrived in.

use std::ops::{Index, Range};

/// An argument's byte range in the input. `client-query-buffer-limit` keeps offsets within 32 bits.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub(super) start: u32,
    pub(super) end: u32,
}

impl Span {
    #[inline(always)]
    pub(super) fn new(range: Range<usize>) -> Self {
        Self { start: range.start as u32, end: range.end as u32 }
    }

    #[inline(always)]
    fn slice(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..self.end as usize]
    }
}

/// A list of arguments. If the list is a full request, its first argument is the command name.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Args<'a> {
    #[inline]
    pub fn len(self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.spans.is_empty()
    }

    #[inline]
    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        self.spans.get(index).map(|span| span.slice(self.bytes))
    }

    /// Returns the arguments after the first `count`.
    #[inline]
    pub fn skip(self, count: usize) -> Self {
        Self { spans: &self.spans[count..], ..self }
    }

    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        self.spans.iter().map(move |span| span.slice(self.bytes))
    }

    /// Removes and returns the first argument, for parsing options one by one.
    pub fn pop_front(&mut self) -> Option<&'a [u8]> {
        let first = self.get(0)?;
        *self = self.skip(1);
        Some(first)
    }

    #[inline]
    pub fn spans(self) -> &'a [Span] {
        self.spans
    }
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    #[inline]
    fn index(&self, index: usize) -> &[u8] {
        self.spans[index].slice(self.bytes)
    }
}

/// Consecutive requests.
#[derive(Clone, Copy)]
pub struct Requests<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) spans: &'a [Span],
    /// Each request's range in `spans`.
    pub(super) requests: &'a [Range<u32>],
}

impl<'a> Requests<'a> {
    #[inline]
    pub fn len(self) -> usize {
        self.requests.len()
    }

    #[inline]
    pub fn get(self, index: usize) -> Args<'a> {
        let range = &self.requests[index];
        self.args_from_spans(&self.spans[range.start as usize..range.end as usize])
    }

    #[inline]
    pub fn slice(self, range: Range<usize>) -> Self {
        Self { requests: &self.requests[range], ..self }
    }

    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = Args<'a>> + Clone + use<'a> {
        self.requests.iter().map(move |range| {
            self.args_from_spans(&self.spans[range.start as usize..range.end as usize])
        })
    }

    /// Returns how many bytes of input lie between the first argument's start and the last one's
    /// end. There must be a request.
    #[inline]
    pub fn extent(self) -> usize {
        let first = self.spans[self.requests[0].start as usize];
        let last = self.spans[self.requests[self.len() - 1].end as usize - 1];
        (last.end - first.start) as usize
    }

    /// Returns `spans`, which may come from any of these requests, as one argument list.
    #[inline]
    pub fn args_from_spans(self, spans: &'a [Span]) -> Args<'a> {
        Args { bytes: self.bytes, spans }
    }
}

/// Requests copied out of the input, to be run later.
#[derive(Default)]
pub struct RequestQueue {
    bytes: Vec<u8>,
    spans: Vec<Span>,
    requests: Vec<Range<u32>>,
}

impl RequestQueue {
    /// Appends one or more requests, with one copy for all their bytes.
    pub fn extend(&mut self, source: Requests<'_>) {
        let first = source.requests[0].start;
        let end = source.requests[source.len() - 1].end;
        let spans = &source.spans[first as usize..end as usize];
        let extent = Span { start: spans[0].start, end: spans[spans.len() - 1].end };
        let bytes_before = self.bytes.len() as u32;
        let spans_before = self.spans.len() as u32;
        self.bytes.extend_from_slice(extent.slice(source.bytes));
        let rebase = |offset| offset - extent.start + bytes_before;
        self.spans.extend(
            spans.iter().map(|span| Span { start: rebase(span.start), end: rebase(span.end) }),
        );
        let rebase = |index| index - first + spans_before;
        self.requests
            .extend(source.requests.iter().map(|range| rebase(range.start)..rebase(range.end)));
    }

    /// Builds a single request one argument at a time. The queue must hold no other request.
    pub fn push_argument(&mut self, argument: &[u8]) {
        self.spans.push(Span::new(self.bytes.len()..self.bytes.len() + argument.len()));
        self.bytes.extend_from_slice(argument);
        self.requests.clear();
        self.requests.push(0..self.spans.len() as u32);
    }

    pub fn requests(&self) -> Requests<'_> {
        Requests { bytes: &self.bytes, spans: &self.spans, requests: &self.requests }
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.requests.clear();
    }

    /// Returns the bytes used by the queued requests.
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.spans[..]) + size_of_val(&self.requests[..])
    }

    /// Returns the bytes allocated, including spare capacity.
    pub fn memory(&self) -> usize {
        self.bytes.capacity()
            + (self.spans.capacity() + self.requests.capacity()) * size_of::<Span>()
    }
}
