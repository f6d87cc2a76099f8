//! The error replies. Clients match on these texts, so each is Redis's or RedisBloom's where they
//! have an equivalent, even if that lacks the `ERR` prefix.

use std::borrow::Cow;

use crate::filter;
use crate::filter::ApplyError;
use crate::filter::bloom::{NotANumber, Overfull};
use crate::glob::PatternTooLong;
use crate::resp::Args;
use crate::state::{AddReplicaError, KillError};
use crate::value::AccessError;
use crate::value::dump::DumpError;

/// How much of a client's text an error repeats.
const MAX_QUOTED_BYTES: usize = 128;

/// The text of an error reply, without the leading `-`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub Cow<'static, str>);

pub type Result<T = ()> = std::result::Result<T, Error>;

const fn fixed(text: &'static str) -> Error {
    Error(Cow::Borrowed(text))
}

/// Never sent. A handler that has changed nothing returns it to be called again later.
pub const HELD_UP: Error = fixed("held up");

pub const SYNTAX: Error = fixed("ERR syntax error");
pub const NOT_AN_INTEGER: Error = fixed("ERR value is not an integer or out of range");
pub const OUT_OF_MEMORY: Error = fixed("OOM command not allowed when used memory > 'maxmemory'.");
pub const NO_SUCH_KEY: Error = fixed("ERR no such key");
pub const INVALID_CURSOR: Error = fixed("ERR invalid cursor");
pub const TOP_BAD_MEASURE: Error = fixed("ERR BY must be FILL, MEMORY, RATE, CHECKS or REFUSED");
pub const DB_OUT_OF_RANGE: Error = fixed("ERR DB index is out of range");
pub const BAD_FIRST_DB: Error = fixed("ERR invalid first DB index");
pub const BAD_SECOND_DB: Error = fixed("ERR invalid second DB index");
pub const OLD_REPLICA: Error =
    fixed("ERR a replica runs an older mayhold that does not know this command; upgrade it first");
pub const TOO_MANY_BACKUPS: Error = fixed("ERR too many backups are under way; try again later");
pub const NX_WITH_OTHERS: Error =
    fixed("ERR NX and XX, GT or LT options at the same time are not compatible");
pub const GT_WITH_LT: Error = fixed("ERR GT and LT options at the same time are not compatible");

pub const FILTER_NOT_FOUND: Error = fixed("ERR not found");
pub const FILTER_EXISTS: Error = fixed("ERR item exists");
pub const BAD_INFO_FIELD: Error = fixed("Invalid information value");
pub const RESERVE_BAD_RATE: Error = fixed("ERR bad error rate");
pub const RESERVE_RATE_RANGE: Error =
    fixed("ERR error rate must be in the range (0.000000, 1.000000)");
pub const RESERVE_BAD_CAPACITY: Error = fixed("ERR bad capacity");
pub const RESERVE_NO_EXPANSION: Error = fixed("ERR no expansion");
pub const RESERVE_BAD_EXPANSION: Error = fixed("ERR bad expansion");
pub const NONSCALING_EXPANDS: Error = fixed("Nonscaling filters cannot expand");
pub const INSERT_BAD_RATE: Error = fixed("Bad error rate");
pub const INSERT_BAD_CAPACITY: Error = fixed("Bad capacity");
pub const INSERT_BAD_EXPANSION: Error = fixed("Bad expansion");
pub const UNKNOWN_FILTER_OPTION: Error = fixed("Unknown argument received");
pub const BAD_WINDOW: Error =
    fixed("ERR window must be a whole number of seconds in the range [1, 4294967295]");
pub const NOREFRESH_WITHOUT_WINDOW: Error = fixed("ERR NOREFRESH needs WINDOW");
pub const WINDOW_MUST_GROW: Error = fixed("ERR a filter with a window cannot be non-scaling");

pub const CUCKOO_FULL: Error = fixed("Filter is full");
pub const CUCKOO_MAX_EXPANSIONS: Error = fixed("Maximum expansions reached");
pub const CUCKOO_DELETE_NOT_FOUND: Error = fixed("Not found");
pub const CUCKOO_COMPACT_NOT_FOUND: Error = fixed("Cuckoo filter was not found");
pub const CUCKOO_BAD_ITERATOR: Error = fixed("Invalid position");
pub const CUCKOO_CAPACITY_RANGE: Error =
    fixed("Capacity must be in the range [1, 9223372036854775807]");
pub const CUCKOO_RESERVE_CAPACITY_RANGE: Error =
    fixed("Capacity must be in the range [2 * BUCKETSIZE, 1073741824]");
pub const CUCKOO_INSERT_CAPACITY_RANGE: Error =
    fixed("Capacity must be in the range [cf-bucket-size * 2, 1073741824]");

pub const STRING_TOO_LONG: Error =
    fixed("ERR string exceeds maximum allowed size (proto-max-bulk-len)");
pub const OFFSET_OUT_OF_RANGE: Error = fixed("ERR offset is out of range");
pub const COUNTER_OVERFLOW: Error = fixed("ERR increment or decrement would overflow");
pub const DECREMENT_OVERFLOW: Error = fixed("ERR decrement would overflow");
pub const BAD_DIGEST: Error = fixed("ERR must be exactly 16 hexadecimal characters");
pub const BAD_BIT_OFFSET: Error = fixed("ERR bit offset is not an integer or out of range");
pub const BAD_BIT: Error = fixed("ERR bit is not an integer or out of range");
pub const BAD_FIELD_TYPE: Error = fixed(
    "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
);
pub const BAD_OVERFLOW_TYPE: Error = fixed("ERR Invalid OVERFLOW type specified");
pub const BITFIELD_READ_ONLY: Error = fixed("ERR BITFIELD_RO only supports the GET subcommand");
pub const STRINGS_NOT_FOLLOWED: Error =
    fixed("ERR this server follows a Redis, and takes its filters but not its strings");

pub const SCANDUMP_BAD_ITERATOR: Error = fixed("Second argument must be numeric");
pub const LOADCHUNK_BAD_ITERATOR: Error = fixed("ERR Second argument must be numeric");
pub const DUMP_TOO_LARGE: Error = fixed(
    "ERR the filter is too large for one reply within the memory limits; use BF.SCANDUMP or CF.SCANDUMP",
);
pub const STRING_REPLY_TOO_LARGE: Error = fixed(
    "ERR the string is too large for one reply within the memory limits; read it in parts with GETRANGE",
);
pub const CHUNK_TOO_LARGE: Error = fixed(
    "ERR a chunk has up to 16 MiB, which is more than maxmemory-clients allows or the machine has free",
);
pub const BUSY_KEY: Error = fixed("BUSYKEY Target key name already exists.");
pub const BAD_TTL: Error = fixed("ERR Invalid TTL value, must be >= 0");
pub const BAD_IDLE_TIME: Error = fixed("ERR Invalid IDLETIME value, must be >= 0");
pub const BAD_FREQUENCY: Error = fixed("ERR Invalid FREQ value, must be >= 0 and <= 255");
pub const NO_LFU_POLICY: Error = fixed(
    "ERR An LFU maxmemory policy is not selected, access frequency not tracked. Please note that when switching between \
     policies at runtime LRU and LFU data will take some time to adjust.",
);
pub const SAME_OBJECT: Error = fixed("ERR source and destination objects are the same");

pub const NO_AUTH: Error = fixed("NOAUTH Authentication required.");
pub const HELLO_NO_AUTH: Error = fixed(
    "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> <pass> \
     option can be used to authenticate the client and select the RESP protocol version at the same time",
);
pub const WRONG_PASSWORD: Error =
    fixed("WRONGPASS invalid username-password pair or user is disabled.");
pub const NO_PASSWORD_SET: Error = fixed(
    "ERR AUTH <password> called without any password configured for the default user. \
     Are you sure your configuration is correct?",
);
pub const DELETING_DEFAULT_USER: Error = fixed("ERR The 'default' user cannot be removed");
pub const BAD_PASSWORD_BITS: Error = fixed(
    "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096",
);
pub const NO_RANDOM_BYTES: Error = fixed("ERR the system gives no random bytes");
pub const NO_ACL_FILE: Error = fixed(
    "ERR This Redis instance is not configured to use an ACL file. You may want to specify users via the ACL SETUSER \
     command and then issue a CONFIG REWRITE (assuming you have a Redis configuration file set) in order to store users \
     in the Redis configuration.",
);
pub const PROTOCOL_NOT_AN_INTEGER: Error =
    fixed("ERR Protocol version is not an integer or out of range");
pub const UNSUPPORTED_PROTOCOL: Error = fixed("NOPROTO unsupported protocol version");
pub const CONNECTION_CLOSING: Error = fixed("ERR the connection is closing");
pub const NO_SUCH_CLIENT: Error = fixed("ERR No such client");
pub const INVALID_CLIENT_ID: Error = fixed("ERR Invalid client ID");
pub const CLIENT_ID_RANGE: Error = fixed("ERR client-id should be greater than 0");
pub const BAD_MAX_AGE: Error = fixed("ERR maxage is not an integer or out of range");
pub const TRACKING_NEEDS_OPTIN: Error =
    fixed("ERR mayhold sends no invalidations, so tracking is supported only with OPTIN");
pub const NO_CACHING: Error =
    fixed("ERR mayhold sends no invalidations, so its replies must not be cached");
pub const NO_CLUSTER: Error = fixed("ERR This instance has cluster support disabled");
pub const NOT_JOINED: Error = fixed("CLUSTERDOWN This node has not joined its cluster yet");
pub const MANAGED_ELSEWHERE: Error = fixed(
    "ERR mayhold's nodes join through cluster-etcd and cluster-shard. To move slots or to fail over, use `mayhold cluster`",
);
pub const SELECT_IN_CLUSTER: Error = fixed("ERR SELECT is not allowed in cluster mode");
pub const MOVE_IN_CLUSTER: Error = fixed("ERR MOVE is not allowed in cluster mode");
pub const SWAPDB_IN_CLUSTER: Error = fixed("ERR SWAPDB is not allowed in cluster mode");
pub const REPLICAOF_IN_CLUSTER: Error = fixed("ERR REPLICAOF not allowed in cluster mode.");
pub const INVALID_SLOT: Error = fixed("ERR Invalid slot");
pub const INVALID_SLOT_OR_COUNT: Error = fixed("ERR Invalid slot or number of keys");
pub const NOT_A_PRIMARY: Error = fixed("ERR The specified node is not a master");
pub const CROSS_SLOT: Error = fixed("CROSSSLOT Keys in request don't hash to the same slot");
pub const CLUSTER_DOWN: Error = fixed("CLUSTERDOWN The cluster is down");
pub const NO_ETCD: Error = fixed("ERR This cluster has one node; more need cluster-etcd");
pub const NO_SUCH_MOVE: Error = fixed("TRYAGAIN This node is not the source of that move");
pub const NOT_SHARD_PRIMARY: Error = fixed("TRYAGAIN This node is not the primary of that shard");
pub const SLOTS_MOVING: Error = fixed("TRYAGAIN Slots are moving to or from this shard");
pub const CALL_NON_LOCAL: Error =
    fixed("ERR Script attempted to access a non local key in a cluster node");
pub const CALL_WHILE_DOWN: Error =
    fixed("ERR Script attempted to execute a command while the cluster is down");

pub const NESTED_MULTI: Error = fixed("ERR MULTI calls can not be nested");
pub const EXEC_WITHOUT_MULTI: Error = fixed("ERR EXEC without MULTI");
pub const DISCARD_WITHOUT_MULTI: Error = fixed("ERR DISCARD without MULTI");
pub const WATCH_IN_MULTI: Error = fixed("ERR WATCH inside MULTI is not allowed");
pub const TOO_MANY_WATCHES: Error =
    fixed("ERR watching these keys would take more than maxmemory-clients");
pub const NOT_ALLOWED_IN_MULTI: Error = fixed("ERR Command not allowed inside a transaction");
pub const TRANSACTION_HAS_ERRORS: Error =
    fixed("EXECABORT Transaction discarded because of previous errors.");

pub const INVALID_COMMAND: Error = fixed("ERR Invalid command specified");
pub const INVALID_COMMAND_ARITY: Error =
    fixed("ERR Invalid number of arguments specified for command");
pub const NO_KEY_ARGUMENTS: Error = fixed("ERR The command has no key arguments");
pub const SAVE_IN_PROGRESS: Error = fixed("ERR Background save already in progress");
pub const NO_SHUTDOWN: Error = fixed("ERR No shutdown in progress.");
pub const DEBUG_DISABLED: Error = fixed(
    "ERR DEBUG command not allowed. Start the server with enable-debug-command set to \"yes\", \
     or to \"local\" and connect from the same machine.",
);
pub const NO_CONFIG_FILE: Error = fixed("ERR The server is running without a config file");
pub const BAD_SLOWLOG_COUNT: Error = fixed("ERR count should be greater than or equal to -1");
pub const TOO_MANY_CHANNELS: Error =
    fixed("ERR subscribing to these channels would take more than maxmemory-clients");

pub const READ_ONLY: Error = fixed("READONLY You can't write against a read only replica.");
pub const NOT_SCALING_WHILE_FOLLOWING: Error = fixed(
    "READONLY while this server follows Redis, it takes adds only to scaling Bloom filters without a window",
);
pub const EXPIRED_WHILE_FOLLOWING: Error =
    fixed("TRYAGAIN the filter has expired, and Redis has not deleted it yet");
pub const LOADING: Error = fixed("LOADING Redis is loading the dataset in memory");
/// Clients do not know this code, so none repeats a delete or an increment by itself.
pub const UNCONFIRMED: Error =
    fixed("UNCONFIRMED The write has not reached the replicas, and may or may not be kept");
pub const OUT_OF_TOUCH: Error =
    fixed("NOREPLICAS This primary is out of touch with its replicas, and may have been replaced");
pub const NO_REPLICAS: Error = fixed("NOREPLICAS Not enough good replicas to write.");
pub const BAD_PRIMARY_HOST: Error = fixed("ERR Invalid master host");
pub const BAD_PRIMARY_PORT: Error = fixed("ERR Invalid master port");
pub const WAIT_ON_REPLICA: Error = fixed("ERR WAIT cannot be used with replica instances.");
pub const WAIT_AFTER_DEMOTION: Error = fixed(
    "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
);
pub const BAD_TIMEOUT: Error = fixed("ERR timeout is not an integer or out of range");
pub const NEGATIVE_TIMEOUT: Error = fixed("ERR timeout is negative");
pub const CHAINED_REPLICA: Error = fixed("ERR this server is a replica; follow its primary");
pub const TOO_MANY_REPLICAS: Error = fixed("ERR this server has the most replicas that it can");

pub const SCRIPTS_DISABLED: Error = fixed("ERR scripts are turned off by enable-scripts");
pub const NO_SUCH_SCRIPT: Error = fixed("NOSCRIPT No matching script. Please use EVAL.");
pub const NEGATIVE_KEY_COUNT: Error = fixed("ERR Number of keys can't be negative");
pub const EXCESS_KEY_COUNT: Error =
    fixed("ERR Number of keys can't be greater than number of args");
pub const BAD_SCRIPT_FLUSH: Error = fixed("ERR SCRIPT FLUSH only support SYNC|ASYNC option");
pub const NO_RUNNING_SCRIPT: Error = fixed("NOTBUSY No scripts in execution right now.");
pub const SCRIPT_HAS_WRITTEN: Error = fixed(
    "UNKILLABLE Sorry the script already executed write commands against the dataset. You can either wait the script \
     termination or kill the server in a hard way using the SHUTDOWN NOSAVE command.",
);
pub const BUSY: Error =
    fixed("BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.");
pub const SCRIPT_KILLED: Error = fixed("ERR Script killed by user with SCRIPT KILL...");
pub const SCRIPT_ABANDONED: Error =
    fixed("ERR the script was ended because its connection is closing");
pub const WRITING_SCRIPT_TIMED_OUT: Error =
    fixed("ERR the script was ended at lua-write-time-limit");
pub const SCRIPT_TOO_LONG: Error = fixed("ERR a script may have at most 256 KiB");
pub const SCRIPT_CACHE_FULL: Error =
    fixed("OOM the loaded scripts have reached 16 MiB; SCRIPT FLUSH makes room");
pub const SCRIPT_TIMED_OUT: Error = fixed("ERR the script was ended at lua-time-limit");
pub const SCRIPT_OUT_OF_MEMORY: Error = fixed("ERR the script was ended at lua-memory-limit");
pub const SCRIPT_REPLY_TOO_DEEP: Error = fixed("ERR the script's reply is nested too deeply");
pub const CALL_WITHOUT_COMMAND: Error =
    fixed("ERR Please specify at least one argument for this redis lib call");
pub const CALL_BAD_ARGUMENT: Error =
    fixed("ERR Lua redis lib command arguments must be strings or integers");
pub const CALL_UNKNOWN: Error = fixed("ERR Unknown Redis command called from script");
pub const CALL_ARITY: Error = fixed("ERR Wrong number of args calling Redis command from script");
pub const CALL_NOT_ALLOWED: Error = fixed("ERR This Redis command is not allowed from script");
pub const CALL_WRITE_NOT_ALLOWED: Error =
    fixed("ERR Write commands are not allowed from read-only scripts.");

impl Error {
    pub fn new(text: String) -> Self {
        Self(text.into())
    }

    pub fn cross_slot_call(command: &str) -> Self {
        Self::new(format!(
            "ERR Command '{command}' in script attempted to access keys that don't hash to the same slot"
        ))
    }

    pub fn arity(command: &str) -> Self {
        Self::new(format!("ERR wrong number of arguments for '{command}' command"))
    }

    pub fn invalid_expiry(command: &str) -> Self {
        Self::new(format!("ERR invalid expire time in '{command}' command"))
    }

    pub fn unknown_command(args: Args<'_>) -> Self {
        let mut listed = String::new();
        for argument in args.skip(1).iter() {
            let Some(room @ 1..) = MAX_QUOTED_BYTES.checked_sub(listed.len()) else { break };
            listed += &format!("'{}' ", truncated_text(&argument[..argument.len().min(room)]));
        }
        let preface = if listed.is_empty() { "" } else { ", with args beginning with: " };
        Self::new(format!("ERR unknown command '{}'{preface}{listed}", truncated_text(&args[0])))
    }

    pub fn unknown_subcommand(command: &str, subcommand: &[u8]) -> Self {
        Self::new(format!(
            "ERR unknown subcommand '{}'. Try {} HELP.",
            truncated_text(subcommand),
            command.to_uppercase()
        ))
    }

    pub fn while_subscribed(command: &str) -> Self {
        Self::new(format!(
            "ERR Can't execute '{command}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context"
        ))
    }

    /// `ERR`, then `preface`, then the client's `text` in quotes.
    pub fn about(preface: &str, text: &[u8]) -> Self {
        Self::new(format!("ERR {preface} '{}'", truncated_text(text)))
    }

    pub fn writes_refused(cause: impl std::fmt::Display) -> Self {
        Self::new(format!("MISCONF writes are refused because {cause}"))
    }

    /// Wraps this error as the reply of an `EXEC` that is itself rejected.
    pub fn aborting_transaction(self) -> Self {
        let cause = self.0.strip_prefix("ERR ").unwrap_or(&self.0);
        Self::new(format!("EXECABORT Transaction discarded because of: {cause}"))
    }
}

impl From<filter::Error> for Error {
    fn from(error: filter::Error) -> Self {
        match error {
            filter::Error::OutOfMemory => OUT_OF_MEMORY,
            filter::Error::TooManySubFilters => {
                Self::new(format!("ERR problem inserting into filter: {error}"))
            }
            _ => Self::new(format!("ERR {error}")),
        }
    }
}

impl From<DumpError> for Error {
    fn from(error: DumpError) -> Self {
        match error {
            DumpError::OutOfMemory => OUT_OF_MEMORY,
            DumpError::Access(error) => error.into(),
            DumpError::CuckooHeaderLength
            | DumpError::BadCuckooHeader
            | DumpError::BadCuckooChunk => Self::new(error.to_string()),
            _ => Self::new(format!("ERR {error}")),
        }
    }
}

impl From<ApplyError> for Error {
    fn from(error: ApplyError) -> Self {
        DumpError::from(error).into()
    }
}

impl From<AccessError> for Error {
    fn from(error: AccessError) -> Self {
        match error {
            // The code is not `LOADING`, which makes clients treat the whole server as not ready,
            // and reconnect.
            AccessError::Loading { .. } | AccessError::Unavailable => {
                Self::new(format!("ERR {error}"))
            }
            AccessError::WrongType => Self::new(format!("WRONGTYPE {error}")),
        }
    }
}

impl From<PatternTooLong> for Error {
    fn from(error: PatternTooLong) -> Self {
        Self::new(format!("ERR {error}"))
    }
}

impl From<NotANumber> for Error {
    fn from(error: NotANumber) -> Self {
        Self::new(format!("ERR {error}"))
    }
}

impl From<AddReplicaError> for Error {
    fn from(error: AddReplicaError) -> Self {
        match error {
            AddReplicaError::IsReplica => CHAINED_REPLICA,
            AddReplicaError::TooManyReplicas => TOO_MANY_REPLICAS,
        }
    }
}

impl From<mlua::Error> for Error {
    fn from(error: mlua::Error) -> Self {
        match error {
            mlua::Error::MemoryError(_) => SCRIPT_OUT_OF_MEMORY,
            other => Self::new(format!("ERR {other}")),
        }
    }
}

impl From<KillError> for Error {
    fn from(error: KillError) -> Self {
        match error {
            KillError::NoneRunning => NO_RUNNING_SCRIPT,
            KillError::HasWritten => SCRIPT_HAS_WRITTEN,
        }
    }
}

impl From<Overfull> for Error {
    fn from(error: Overfull) -> Self {
        Self::new(format!("ERR cannot merge: {error}"))
    }
}

/// Truncates a client's text for use in an error. The reply writer takes care of line breaks.
pub fn truncated_text(text: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(truncated(text))
}

pub fn truncated(text: &[u8]) -> &[u8] {
    &text[..text.len().min(MAX_QUOTED_BYTES)]
}
