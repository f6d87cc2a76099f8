//! `mayhold add`, `check` and `remove`, which send the items of a list to a filter.

mod add;
mod answers;
mod batch;
mod check;
mod lines;
mod remove;

pub use add::Add;
pub use check::Check;
pub use remove::Remove;
