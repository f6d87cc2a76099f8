//! `mayhold add`, `check` and `remove`, which send the items of a list to a filter.
//!
//! - `list` has their shared options, and reads items through `input`, `lines`, `rows`, `column` and
//!   `normalize`, in that order. `hints` warns of items that look misread.
//! - `batch` sends the requests that `encoder` builds, and prints lines by what `answers` reads.

mod add;
mod answers;
mod batch;
mod check;
mod column;
mod encoder;
mod hints;
mod input;
mod lines;
mod list;
mod normalize;
mod remove;
mod rows;

pub use add::Add;
pub use check::Check;
pub use remove::Remove;
