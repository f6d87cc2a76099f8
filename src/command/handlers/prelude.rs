//! What every handler needs.

pub(super) use crate::command::arguments::{integer, keyword};
pub(super) use crate::command::context::Context;
pub(super) use crate::command::errors::{self, Error, Result};
pub(super) use crate::resp::{Args, Replies, parse_integer};
