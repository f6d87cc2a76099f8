//! Users and their rights, in the rules of Redis's access control lists.
//!
//! A [`User`] is built from rules, and never changes once it is shared. Nothing here knows a
//! connection: `state/users.rs` holds the current users, and the gate asks them.

mod catalog;
mod category;
mod commands;
mod error;
mod password;
mod patterns;
mod redis_commands;
mod sources;
#[cfg(test)]
mod tests;
mod user;

pub use catalog::Catalog;
pub use category::Categories;
pub use error::{MAX_TOTAL_BYTES, UserError};
pub use patterns::KeyAccess;
pub use sources::{LoadUsersError, LoadedUsers, load};
pub use user::{DEFAULT_USER, User};
