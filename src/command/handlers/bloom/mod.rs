//! The `BF.*` commands.
//!
//! `items` adds and checks, `create` reserves and clears, `inspect` describes, `merge` forms
//! unions, and `chunks` dumps and loads. `defaults` has the configured settings for new filters.

pub mod chunks;
pub mod create;
mod defaults;
pub mod inspect;
pub mod items;
pub mod merge;
mod own_adds;
pub mod scattered;
