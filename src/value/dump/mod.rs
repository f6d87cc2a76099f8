//! Filters in transit: the chunks of `BF.SCANDUMP`, and the payloads of `DUMP`.
//!
//! A filter in RedisBloom's layout is dumped in Redis's formats (`redisbloom`), and any other in
//! our own (`native`). `scan` and `payload` are the entry points, which choose between the two. All
//! input is untrusted, and is validated before anything is allocated for it.

mod chunk;
mod error;
pub mod native;
mod payload;
mod redisbloom;
mod scan;

pub use chunk::CHUNK_BYTES;
pub use error::DumpError;
pub use payload::{Payload, payload_bytes, write_payload};
pub use scan::{is_header, load_chunk, read_header, scan_dump};
