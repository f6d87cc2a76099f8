//! Redis's RDB format, which its snapshots and the payloads of `DUMP` share.
//!
//! The top two bits of a length's first byte give its form: 6 bits, 14 bits, or 32 or 64 bits in
//! the bytes that follow. A string is a length and that many bytes, unless its first byte is 0xc0
//! to 0xc2 (an integer of 1, 2 or 4 bytes) or 0xc3 (LZF-compressed). A module's value is an id, a
//! series of fields, each after a tag for its type, and then an end tag.
//!
//! `input` reads these from a stream, and `output` writes them. `module` has the ids and the tags.
//! `file` walks through a whole snapshot, and skips Redis's own types by their `layouts`.

mod file;
mod input;
mod layouts;
mod module;
mod output;

pub use file::{RdbFile, RdbKey, RdbProperties};
pub use input::{Input, StringHeader, malformed};
pub use layouts::Layout;
pub use module::{END, KEY_METADATA, MODULE_VALUE, ModuleId, STRING_VALUE};
pub use output::{
    lzf_literals, lzf_zeros, put_double, put_length, put_unsigned, start_compressed_string,
    start_string,
};
