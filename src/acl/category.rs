//! Redis's categories of commands, such as `@read`.

/// A set of categories.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Categories(u16);

/// In the order in which `COMMAND INFO` lists a command's categories.
const NAMES: [(Categories, &str); 16] = [
    (Categories::WRITE, "write"),
    (Categories::READ, "read"),
    (Categories::STRING, "string"),
    (Categories::BITMAP, "bitmap"),
    (Categories::ADMIN, "admin"),
    (Categories::FAST, "fast"),
    (Categories::SLOW, "slow"),
    (Categories::BLOCKING, "blocking"),
    (Categories::DANGEROUS, "dangerous"),
    (Categories::BLOOM, "bloom"),
    (Categories::CUCKOO, "cuckoo"),
    (Categories::KEYSPACE, "keyspace"),
    (Categories::CONNECTION, "connection"),
    (Categories::TRANSACTION, "transaction"),
    (Categories::SCRIPTING, "scripting"),
    (Categories::PUBSUB, "pubsub"),
];

/// Categories of Redis and its modules in which mayhold has no command. Rules may name them.
const EMPTY_NAMES: &str =
    "set sortedset list hash array hyperloglog geo stream cms topk tdigest json search timeseries";

impl Categories {
    pub const NONE: Self = Self(0);
    pub const WRITE: Self = Self(1);
    pub const READ: Self = Self(1 << 1);
    pub const ADMIN: Self = Self(1 << 2);
    pub const FAST: Self = Self(1 << 3);
    pub const SLOW: Self = Self(1 << 4);
    pub const BLOCKING: Self = Self(1 << 5);
    pub const DANGEROUS: Self = Self(1 << 6);
    pub const BLOOM: Self = Self(1 << 7);
    pub const CUCKOO: Self = Self(1 << 8);
    pub const KEYSPACE: Self = Self(1 << 9);
    pub const CONNECTION: Self = Self(1 << 10);
    pub const TRANSACTION: Self = Self(1 << 11);
    pub const SCRIPTING: Self = Self(1 << 12);
    pub const PUBSUB: Self = Self(1 << 13);
    pub const STRING: Self = Self(1 << 14);
    pub const BITMAP: Self = Self(1 << 15);

    /// Finds a category by its name without the `@`, ignoring case.
    pub fn find(name: &[u8]) -> Option<Self> {
        Self::all().find(|(_, known)| known.as_bytes().eq_ignore_ascii_case(name)).map(|(it, _)| it)
    }

    /// Every category, with its name.
    pub fn all() -> impl Iterator<Item = (Self, &'static str)> {
        NAMES.into_iter().chain(EMPTY_NAMES.split(' ').map(|name| (Self::NONE, name)))
    }

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        Self::all().filter(move |&(category, _)| self.intersects(category)).map(|(_, name)| name)
    }
}
