//! The changes of a string, as the log holds them.

/// The offset of a bit, in little-endian order. Bit 0 is the highest of byte 0, as in Redis.
pub type EncodedOffset = [u8; 4];

/// Every record but `Replace` first extends the string with zeros, as far as it reaches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StringRecord<'a> {
    Extend {
        length: u32,
    },
    Write {
        offset: u32,
        bytes: &'a [u8],
    },
    /// Gives each of these bits the value `bit`.
    Bits {
        bit: bool,
        offsets: &'a [EncodedOffset],
    },
    /// Makes these few bytes the whole string.
    Replace {
        bytes: &'a [u8],
    },
}
