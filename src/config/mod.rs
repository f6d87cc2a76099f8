//! The server's options. One table defines them for the command line, the configuration file, the
//! environment and `CONFIG`.

mod apply;
mod cluster;
mod diagnostics;
mod directive;
mod include;
mod machine;
mod options;
mod password_file;
mod reader;
mod redis;
mod rewrite;
mod settings;
mod sources;
#[cfg(test)]
mod tests;
mod tls;
mod value;

pub use machine::{SpareCores, resident_memory, total_memory};
pub use options::Config;
pub use password_file::{PasswordOption, PasswordUpdate, read_password};
pub use reader::lines;
pub use redis::apply_module_argument;
pub use rewrite::{UserChanges, replace_file, rewrite};
pub use settings::{Mutability, SETTINGS, Setting, default_config};
pub use sources::{is_redis_program, load, load_for_import};
pub use tls::{PemFile, Tls, TlsError, TlsIdentity, tls_client_config, with_tls_advice};
pub use value::{
    ChannelDefault, ClientAuth, DebugAccess, Fsync, Layout, LogFormat, LogLevel, Primary,
    Supervisor, parse_host,
};

pub const MAX_DATABASES: usize = 256;

/// The number of a database, below the option `databases`.
pub type Db = u8;
