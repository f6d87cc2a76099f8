//! One option with its values, as a line of a file, a flag or a variable gives it.

use super::settings::canonical_name;

/// Where a directive, or a mistake in its place, was found.
#[derive(Clone)]
pub struct Origin {
    /// For messages: "redis.conf, line 3", "command line", or the name of a variable.
    pub place: String,
    /// Rises in the order of reading, which is the order in which errors are reported.
    pub position: usize,
    /// The same for all that comes from the file, from one variable, or from the command line.
    pub source: usize,
    /// The index of the line, if it is in the file that `CONFIG REWRITE` changes.
    pub main_file_line: Option<usize>,
}

pub struct Directive {
    pub origin: Origin,
    /// The name under which the tables list the option.
    pub name: String,
    /// The name as it was written, for messages.
    pub spelling: String,
    pub values: Vec<String>,
}

impl Directive {
    pub fn new(origin: Origin, name: &str, values: Vec<String>) -> Self {
        Self { origin, name: canonical_name(name), spelling: name.into(), values }
    }

    /// Returns the values as one text. Only a list may have more than one.
    pub fn value(&self, is_list: bool) -> Result<String, String> {
        match self.values.len() {
            0 => Err(format!("'{}' needs a value", self.name)),
            count @ 2.. if !is_list => Err(format!("'{}' takes one value, not {count}", self.name)),
            _ => Ok(self.values.join(" ")),
        }
    }
}
