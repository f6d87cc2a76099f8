//! `--trim`, `--lowercase` and `--uppercase`.
//!
//! They follow Unicode for an item that is UTF-8, as clients do, and ASCII otherwise.

#[derive(Clone, Copy, clap::Args)]
pub struct Normalization {
    /// Drop white space around each item
    #[arg(long, help_heading = "Items")]
    trim: bool,
    /// Turn each item to lower case
    #[arg(long, help_heading = "Items")]
    lowercase: bool,
    /// Turn each item to upper case
    #[arg(long, help_heading = "Items", conflicts_with = "lowercase")]
    uppercase: bool,
}

impl Normalization {
    /// The result is in `buffer` if its letters had to be changed.
    #[inline]
    pub fn apply<'a>(self, item: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let item = if self.trim { trim(item) } else { item };
        if !(self.lowercase || self.uppercase) {
            return item;
        }
        self.change_case(item, buffer);
        buffer
    }

    fn change_case(self, item: &[u8], buffer: &mut Vec<u8>) {
        match as_unicode(item) {
            Some(text) if self.lowercase => *buffer = text.to_lowercase().into(),
            Some(text) => *buffer = text.to_uppercase().into(),
            None => {
                item.clone_into(buffer);
                if self.lowercase {
                    buffer.make_ascii_lowercase()
                } else {
                    buffer.make_ascii_uppercase()
                }
            }
        }
    }
}

pub fn trim(item: &[u8]) -> &[u8] {
    as_unicode(item).map_or(item.trim_ascii(), |text| text.trim().as_bytes())
}

/// Returns `None` for ASCII too, which has quicker functions.
fn as_unicode(item: &[u8]) -> Option<&str> {
    if item.is_ascii() { None } else { str::from_utf8(item).ok() }
}
