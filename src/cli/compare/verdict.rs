//! What keeps one key from being confirmed at the second server.

use crate::cli::remote::RemoteError;
use crate::value::dump::DumpError;

#[derive(Debug, thiserror::Error)]
pub enum Finding {
    #[error("the second server does not have it")]
    Missing,
    #[error("the second server has a key of another type there")]
    OtherType,
    #[error("the second server lacks members")]
    LacksMembers,
    #[error("the second server has other bytes in that string")]
    OtherString,
    #[error("the second server has another expiry")]
    OtherExpiry,
    #[error(transparent)]
    Doubt(#[from] Doubt),
}

/// Why there is no telling whether the second filter has every member of the first.
#[derive(Debug, thiserror::Error)]
pub enum Doubt {
    #[error("it has the {0} layout on the first server and the {1} layout on the second")]
    OtherLayout(&'static str, &'static str),
    #[error("the two filters have different sizes or parameters, so an item takes other bits")]
    OtherShape,
    #[error(
        "the servers took different adds and the filter grew, so an item may sit in different sub-filters; that need not be a loss"
    )]
    GrewApart,
    #[error("the two filters differ in too many places to match their entries")]
    TooDifferent,
    #[error("the two filters differ, and native cuckoo filters are only compared byte for byte")]
    OtherBytes,
    #[error("it kept changing while it was read; pause its writers")]
    Changed,
    #[error("its dump cannot be read: {0}")]
    Dump(#[from] DumpError),
    #[error(transparent)]
    Server(#[from] RemoteError),
}

impl From<RemoteError> for Finding {
    fn from(error: RemoteError) -> Self {
        Self::Doubt(error.into())
    }
}

/// `Ok` means that the second filter has every member of the first.
pub type Verdict = Result<(), Finding>;
