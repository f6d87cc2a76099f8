//! Why a dump cannot be written or read.

use std::io::{self, ErrorKind};

use bytes::TryGetError;

use crate::filter::ApplyError;
use crate::value::AccessError;
use crate::value::record::Malformed;

/// The texts are Redis's and RedisBloom's, where those have one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DumpError {
    #[error("received bad data")]
    BadData,
    #[error("invalid offset - no link found")]
    BadOffset,
    #[error("invalid chunk - Too big for current filter")]
    ChunkTooBig,
    #[error("DUMP payload version or checksum are wrong")]
    BadFooter,
    #[error("Bad data format")]
    BadPayload,
    #[error("the filter is whole, and takes no chunk")]
    NotLoading,
    #[error(
        "the filter was replaced or changed its sub-filters during the dump; start again from 0"
    )]
    Changed,
    #[error("the chunk belongs to another dump than the header")]
    ForeignChunk,
    #[error("the dump has format version {0}, which needs a newer mayhold")]
    Newer(u16),
    #[error(transparent)]
    Unconvertible(Unconvertible),
    #[error("the dump is of another kind of filter")]
    OtherType,
    #[error(
        "entries have moved during the dump, so it could lack members; pause the writers and start again from 0, or use DUMP"
    )]
    Disturbed,
    #[error("the chunks of a cuckoo filter must be read and loaded in order, from one dump")]
    OutOfOrder,
    #[error("Invalid header")]
    CuckooHeaderLength,
    #[error("Couldn't create filter!")]
    BadCuckooHeader,
    #[error("Couldn't load chunk!")]
    BadCuckooChunk,
    #[error("not enough memory")]
    OutOfMemory,
    #[error(transparent)]
    Access(#[from] AccessError),
}

/// Why the bits of a filter from Redis are of no use here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unconvertible {
    #[error("the filter is valkey-bloom's, which hashes differently; rebuild it from its items")]
    ValkeyBloom,
    #[error("the filter is from a RedisBloom before 2.2; rebuild it from its items")]
    TooOld,
    #[error("the filter has version {0} of RedisBloom's encoding, which needs a newer mayhold")]
    TooNew(u64),
}

impl DumpError {
    /// Converts an error for `RESTORE`, which has a different text for bad data than
    /// `BF.LOADCHUNK`.
    pub(super) fn in_payload(self) -> Self {
        if self == Self::BadData { Self::BadPayload } else { self }
    }
}

impl From<Malformed> for DumpError {
    fn from(_: Malformed) -> Self {
        Self::BadData
    }
}

impl From<TryGetError> for DumpError {
    fn from(_: TryGetError) -> Self {
        Self::BadData
    }
}

/// Dumps are read from memory, so no error is the system's.
impl From<io::Error> for DumpError {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::OutOfMemory { Self::OutOfMemory } else { Self::BadData }
    }
}

impl From<ApplyError> for DumpError {
    fn from(error: ApplyError) -> Self {
        match error {
            ApplyError::Mismatch => Self::BadData,
            ApplyError::OutOfMemory => Self::OutOfMemory,
        }
    }
}

pub type Result<T = ()> = std::result::Result<T, DumpError>;
