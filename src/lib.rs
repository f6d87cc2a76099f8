//! A standalone, Redis-compatible Bloom filter server, and its filters as a library.
//!
//! To use a filter in your own program, see [`filter`]. The rest is private, and is explained in
//! `docs/architecture.md`. Imports point only down this table, and only the first four modules use
//! tokio. `tests/architecture` reads the order from here.
//!
//! | Module | Job |
//! |---|---|
//! | `cli` | The command line, with one file or folder for each subcommand |
//! | `server` | Listeners, the connection loop, background jobs, metrics, shutdown |
//! | `cluster` | A node's work in a cluster: etcd, taking its part, moving slots |
//! | `replication` | The links between a primary and its replicas |
//! | `command` | The command table, the gate, dispatch, and the handlers |
//! | `state` | What connections share: clients, users, channels, statistics, the role |
//! | `topology` | What a cluster's nodes agree on and decide, free of I/O |
//! | `acl` | Users, and the rules that give them rights |
//! | `import` | Taking filters from Redis's snapshots, commands and files |
//! | `persist` | The log, snapshots, recovery, repair |
//! | `keyspace` | Shards and their locks, expiry, watches, replay |
//! | `value` | What a key holds; every record and its encoding; dumps |
//! | [`filter`] | The algorithms: hashing, sizing, layouts, windows |
//! | `memory` | The memory budget, allocation and prefetching |
//! | `rdb` | Redis's RDB format |
//! | `net` | Blocking client sockets, for a replica and the subcommands |
//! | `config` | The table of options, and where they are read from |
//! | `resp` | The wire protocol |
//! | `slot` | Hash slots, and sets of them |
//! | `glob` | Redis's glob patterns |

mod acl;
mod cli;
mod cluster;
mod command;
mod config;
pub mod filter;
mod glob;
mod import;
mod keyspace;
mod memory;
mod net;
mod persist;
mod rdb;
mod replication;
mod resp;
mod server;
mod slot;
mod state;
#[cfg(any(test, feature = "internals"))]
#[doc(hidden)]
pub mod testing;
mod topology;
mod value;

#[doc(hidden)]
pub use cli::main;
