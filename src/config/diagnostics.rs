//! Collects all that is wrong with a configuration, so that one start shows every mistake.

use std::fmt;

use super::directive::Origin;

#[derive(Default)]
pub struct Diagnostics {
    errors: Vec<(usize, String)>,
    warnings: Vec<String>,
}

impl Diagnostics {
    pub fn error(&mut self, origin: &Origin, message: impl fmt::Display) {
        self.errors.push((origin.position, format!("{}: {message}", origin.place)));
    }

    /// For a mistake that lies in no single directive.
    pub fn refuse(&mut self, message: impl Into<String>) {
        self.errors.push((usize::MAX, message.into()));
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    pub fn warn(&mut self, message: impl Into<String>) {
        self.warnings.push(message.into());
    }

    pub fn warn_at(&mut self, origin: &Origin, message: impl fmt::Display) {
        self.warn(format!("{}: {message}", origin.place));
    }

    /// Returns the warnings, unless there are errors.
    pub fn finish(mut self) -> Result<Vec<String>, Error> {
        if self.errors.is_empty() {
            return Ok(self.warnings);
        }
        self.errors.sort_by_key(|&(position, _)| position);
        Err(Error(self.errors.into_iter().map(|(_, message)| message).collect()))
    }
}

/// Every mistake in a configuration, each with its place.
#[derive(Debug)]
pub struct Error(Vec<String>);

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [only] => formatter.write_str(only),
            all => {
                write!(formatter, "the configuration has {} errors:", all.len())?;
                all.iter().try_for_each(|message| write!(formatter, "\n  {message}"))
            }
        }
    }
}

impl std::error::Error for Error {}
