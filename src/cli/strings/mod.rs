//! What `copy`, `compare` and `import` share for strings: `patterns` chooses them, and `write`
//! stores them in a server.

mod patterns;
mod write;

pub use patterns::{STRINGS_HINT, StringOptions, StringPatterns};
pub use write::{StagedString, WholeString, set_strings};
