//! Values in transit: the chunks of `BF.SCANDUMP` and `CF.SCANDUMP`, and the payloads of `DUMP`.
//!
//! A filter in RedisBloom's layout is dumped in Redis's formats (`redisbloom` and
//! `redisbloom_cuckoo`), and any other in our own (`native` and `native_cuckoo`). `scan` and
//! `payload` are the entry points, which choose among them, and `module_value` reads a filter
//! within an RDB file. A `string` is always in Redis's format. All input is untrusted, and is
//! validated before anything is allocated for it.

mod chunk;
mod error;
mod module_value;
pub mod native;
mod native_cuckoo;
mod payload;
mod redisbloom;
pub mod redisbloom_cuckoo;
mod replicated;
mod scan;
mod string;
mod value_reader;

pub use chunk::CHUNK_BYTES;
pub use error::{DumpError, Unconvertible};
pub use module_value::{RedisFilter, VALKEY_BLOOM, filter_type_of, read_filter};
pub use payload::{
    PAYLOAD_PREFIX_BYTES, Payload, filter_type_in, holds_string, may_hold_filter, payload_bytes,
    unpacked_bytes, write_payload,
};
pub use replicated::{load_replicated_chunk, read_replicated_header};
pub use scan::{is_header, load_chunk, read_header, scan_dump};
pub use string::read_string;
pub use value_reader::{RecordSink, ValueReader};
