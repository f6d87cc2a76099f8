//! `mayhold top` and `mayhold stats`. `filter` reads and formats what the server says of one filter.

mod filter;
mod stats;
mod top;

pub use stats::ShowStats;
pub use top::Top;
