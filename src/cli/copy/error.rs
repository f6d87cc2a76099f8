//! Why one key was not copied, and whether to fall back between `DUMP` and chunks.

use crate::cli::remote::RemoteError;
use crate::cli::staging::STAGING_TAG;
use crate::cli::survey::KeyStatus;

/// On success, the key's status from when it was read.
pub type Outcome = Result<KeyStatus, CopyError>;

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("the destination has that key; --replace takes its place")]
    Exists,
    #[error("it kept changing while it was read; pause its writers, and copy it again")]
    Changed,
    #[error(
        "it has a layout of mayhold's own, which {0} cannot load; load it there from its source"
    )]
    NativeLayout(String),
    #[error("{server} has no {kind} filters")]
    NoSuchKind { server: String, kind: &'static str },
    #[error(
        "{0}; chunks are loaded under keys that start with {STAGING_TAG}, or with the key and :{STAGING_TAG}"
    )]
    NoTemporaryKey(RemoteError),
    /// The key expired or was deleted during the copy, which does not count as a failure.
    #[error("it is gone")]
    Gone,
    #[error(transparent)]
    Server(#[from] RemoteError),
    /// Two ways failed, each for its own reason.
    #[error("{0}; in another way, {1}")]
    Both(Box<Self>, Box<Self>),
}

impl CopyError {
    /// Tries another way, unless the error would be the same, as for a server that is full.
    pub fn or_try<T>(self, other_way: impl FnOnce() -> Result<T, Self>) -> Result<T, Self> {
        if !self.depends_on_way() {
            return Err(self);
        }
        other_way().map_err(|second| {
            let (first_text, second_text) = (self.to_string(), second.to_string());
            if !second.depends_on_way() || second_text.contains(&first_text) {
                second
            } else if first_text.contains(&second_text) {
                self
            } else {
                Self::Both(self.into(), second.into())
            }
        })
    }

    fn depends_on_way(&self) -> bool {
        match self {
            Self::Changed | Self::NoTemporaryKey(_) | Self::Both(..) => true,
            Self::Server(error) => {
                ["ERR", "NOPERM", "CROSSSLOT"].iter().any(|code| error.reply_starts_with(code))
            }
            Self::Exists | Self::NativeLayout(_) | Self::NoSuchKind { .. } | Self::Gone => false,
        }
    }
}
