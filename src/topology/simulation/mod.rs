//! A seeded simulation of a cluster: real [`Member`](super::Member)s, and models of all that is
//! around them, in virtual time.
//!
//! | File | Job |
//! |---|---|
//! | `world` | The machines, and the loop that moves time |
//! | `process` | A running node, with `agent`, `replication`, `transfer` and `clients` as its tasks |
//! | `environment` | What processes share: `network`, `etcd`, the `history` and the `report` |
//! | `faults` | What goes wrong, and what operators ask for |
//! | `recovery` | What must happen once the faults have ended |
//! | `tests`, `scenarios`, `races` | Runs with random faults, and with chosen ones |
//!
//! `SIMULATION_SEEDS=5000` runs more seeds than the default, and `SIMULATION_SEEDS=17..18` one.

mod agent;
mod clients;
mod environment;
mod etcd;
mod faults;
mod history;
mod items;
mod network;
mod process;
mod races;
mod recovery;
mod replication;
mod report;
mod scenarios;
mod tests;
mod transfer;
mod world;
