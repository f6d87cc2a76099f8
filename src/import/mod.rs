//! Taking filters from Redis. Its snapshots and its commands are the same in files as on a
//! replication link, so a first start, `mayhold import` and a follower all use this.
//!
//! A filter that cannot be taken whole is never left out silently, since a missing key answers 0.
//! Its key gets an *unavailable* value instead, which answers with an error.
//!
//! - `snapshot` turns an RDB file into records.
//! - `arguments` reads commands, `changes` says what they do to filters, and `stream` collects that
//!   in batches.
//! - `filter_commands` parses `BF.*` and `CF.*` as RedisBloom does, with its `defaults`.
//! - `apply` carries out a batch.
//! - `strings` keeps the strings of a `selection` for `mayhold import`, each with its `charge`, and
//!   `string_commands` has their commands.
//! - `files` finds Redis's files, and `load` reads them into a keyspace.
//! - `redis_cluster` keeps one shard's files from becoming a whole cluster.
//! - `report` tells what was passed over.

mod apply;
mod arguments;
mod changes;
mod charge;
mod deadline;
mod defaults;
mod files;
mod filter_commands;
mod load;
mod redis_cluster;
mod report;
mod selection;
mod snapshot;
mod stream;
mod string_commands;
mod strings;
#[cfg(test)]
mod tests;

pub use apply::{Applier, count_unfetched};
pub use defaults::FilterDefaults;
pub use files::RedisFiles;
pub use load::{import_at_first_start, load_files, load_files_with_strings};
pub use report::{Cause, Report, Unavailable, pluralize};
pub use snapshot::SnapshotReader;
pub use stream::{ChangeStream, Progress, StreamPosition};
pub use strings::LoadedString;
