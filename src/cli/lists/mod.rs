//! `mayhold add`, `check` and `remove`, which send the items of a list to a filter.
//!
//! - `list` has their shared options, and reads items through `input`, `lines`, `rows`, `column`
//!   and `normalize`, in that order. `hints` warns of items that look misread.
//! - `batch` sends the requests that `encoder` builds, and prints lines by what `answers` reads.
//! - `filter_options` decides on a new filter's `settings`, and `replacement` on swapping it in.

mod add;
mod answers;
mod batch;
mod check;
mod column;
mod encoder;
mod filter_options;
mod hints;
mod input;
mod lines;
mod list;
mod normalize;
mod remove;
mod replacement;
mod rows;
mod settings;

pub use add::Add;
pub use check::Check;
pub use remove::Remove;
