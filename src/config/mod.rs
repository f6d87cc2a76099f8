//! The server's options. One table feeds flags, the file, the environment and `CONFIG`.

mod machine;
mod settings;
mod sources;
#[cfg(test)]
mod tests;
mod value;

use std::path::PathBuf;

pub use machine::resident_memory;
pub use settings::{Access, SETTINGS, Setting};
pub use sources::load;
pub use value::{
    BindAddress, Bytes, DebugAccess, Fsync, Layout, LogLevel, Memory, Rate, SavePoint,
};

pub const DATABASES: usize = 16;

/// The value of every option. [`SETTINGS`] gives their names, defaults and meanings.
#[derive(Clone, Default)]
pub struct Config {
    /// The file that was read, if any.
    pub file: Option<PathBuf>,
    pub bind: Vec<BindAddress>,
    pub port: u16,
    pub dir: PathBuf,
    pub requirepass: String,
    pub maxmemory: Memory,
    pub maxmemory_clients: Memory,
    pub maxclients: usize,
    pub timeout: u64,
    pub tcp_keepalive: u64,
    pub io_threads: usize,
    pub loglevel: LogLevel,
    pub shutdown_timeout: u64,
    pub client_query_buffer_limit: Bytes,
    pub proto_max_bulk_len: Bytes,
    pub bf_error_rate: Rate,
    pub bf_initial_size: u64,
    pub bf_expansion_factor: u32,
    pub bf_hash_seed: u64,
    pub bf_layout: Layout,
    pub bf_strict: bool,
    pub appendonly: bool,
    pub appendfsync: Fsync,
    pub save: Vec<SavePoint>,
    pub auto_aof_rewrite_percentage: u32,
    pub auto_aof_rewrite_min_size: Bytes,
    pub stop_writes_on_bgsave_error: bool,
    pub enable_debug_command: DebugAccess,
}

impl Config {
    /// Every option at its default.
    pub fn standard() -> Self {
        let mut config = Self::default();
        for setting in SETTINGS {
            (setting.set)(&mut config, setting.default).expect("every default is valid");
        }
        config
    }
}
