//! Following a Redis or a Valkey as its replica, for its filters.
//!
//! `follower` runs the link. `psync` has its handshake, `snapshot` receives a full sync, and
//! `refetch` decides when to ask for one although the stream could go on. `probe` asks Redis for
//! its defaults and its offset.

mod follower;
mod probe;
mod psync;
mod refetch;
mod snapshot;
#[cfg(test)]
mod tests;

pub use follower::RedisFollower;
