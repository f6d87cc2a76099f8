//! Redis's wire protocol: requests in, replies out. No I/O happens here.

mod buffer;
mod compare;
mod decode;
mod framing;
mod number;
mod quoting;
mod reply;
mod request;
#[cfg(test)]
mod tests;

pub use buffer::{Buffer, extend_in_blocks, reserve_sparingly};
pub use compare::same_bytes;
pub use decode::{Decoder, Limits, ProtocolError};
pub use number::parse_integer;
pub use quoting::split_line;
pub use reply::{OutputLimiter, Protocol, Replies};
pub use request::{Args, RequestQueue, Requests, Span};
