//! Builds the entries of the command table, with what follows from their group and their flags.

use super::definition::{Command, Handler, KeyPositions};
use super::flags::{
    ADMIN, COMMUTES, DELETE, EXCLUSIVE, FAST, Flags, IMMEDIATE, MAY_BE_LONG, NEEDS_DISK_SPACE,
    NO_AUTH, NO_MULTI, NO_SCRIPT, PRIMARY_ONLY, READ, READS_STRINGS, SCRIPT, WRITE,
};
use crate::acl::{Categories, KeyAccess};

pub const ADMIN_AND_DANGEROUS: Categories = Categories::ADMIN.with(Categories::DANGEROUS);

/// One of Redis's command groups, with its ACL category. Its methods build its entries in the table.
pub struct Group(&'static str, Categories);

pub const BLOOM: Group = Group("bf", Categories::BLOOM);
pub const CUCKOO: Group = Group("cf", Categories::CUCKOO);
pub const STRING: Group = Group("string", Categories::STRING);
pub const BITMAP: Group = Group("bitmap", Categories::BITMAP);
pub const KEYS: Group = Group("generic", Categories::KEYSPACE);
pub const CONNECTION: Group = Group("connection", Categories::CONNECTION);
pub const TRANSACTIONS: Group = Group("transactions", Categories::TRANSACTION);
pub const SCRIPTING: Group = Group("scripting", Categories::SCRIPTING);
pub const PUBSUB: Group = Group("pubsub", Categories::PUBSUB);
pub const SERVER: Group = Group("server", Categories::NONE);
/// For `COMMAND`, which Redis has in the group `server` but in `@connection`.
pub const INTROSPECTION: Group = Group("server", Categories::CONNECTION);
pub const CLUSTER: Group = Group("cluster", Categories::NONE);

impl Group {
    pub const fn command(
        &self,
        name: &'static str,
        arity: i32,
        mut flags: Flags,
        handler: Handler,
        usage: &'static str,
        summary: &'static str,
    ) -> Command {
        if flags & (ADMIN | NO_AUTH | NO_MULTI | IMMEDIATE | SCRIPT) != 0 {
            flags |= NO_SCRIPT;
        }
        if flags & SCRIPT != 0 {
            flags |= MAY_BE_LONG;
        }
        if flags & (WRITE | DELETE) == WRITE {
            flags |= NEEDS_DISK_SPACE;
        }
        if flags & (WRITE | COMMUTES) == WRITE {
            flags |= PRIMARY_ONLY;
        }
        if flags & READ != 0 && self.1.intersects(Categories::STRING.with(Categories::BITMAP)) {
            flags |= READS_STRINGS;
        }
        Command {
            name,
            number: None,
            group: self.0,
            arity,
            flags,
            categories: self.categories(flags),
            key_positions: KeyPositions::NONE,
            key_access: [key_access(flags); 2],
            key_access_of: None,
            access_to_all_keys: None,
            channel_count: 0,
            usage,
            summary,
            handler,
            scattered_handler: None,
            subcommands: &[],
        }
    }

    const fn categories(&self, flags: Flags) -> Categories {
        // RedisBloom has no command in `@slow`, and only a few in `@fast`.
        let is_module = self.1.intersects(Categories::BLOOM.with(Categories::CUCKOO));
        let speed = match flags & FAST {
            _ if is_module => Categories::NONE,
            0 => Categories::SLOW,
            _ => Categories::FAST,
        };
        let effect = match flags & (WRITE | READ | ADMIN) {
            WRITE => Categories::WRITE,
            READ => Categories::READ,
            ADMIN => ADMIN_AND_DANGEROUS,
            0 => Categories::NONE,
            _ => panic!("a command has at most one of these flags"),
        };
        self.1.with(speed).with(effect)
    }

    /// A command that only has subcommands.
    pub const fn parent(
        &self,
        name: &'static str,
        summary: &'static str,
        subcommands: &'static [Command],
    ) -> Command {
        let command = self.command(name, -2, 0, Handler::None, "", summary);
        Command { subcommands, categories: Categories::SLOW, ..command }
    }
}

const fn key_access(flags: Flags) -> KeyAccess {
    match flags {
        _ if flags & WRITE != 0 => KeyAccess::WRITE,
        _ if flags & EXCLUSIVE != 0 => KeyAccess::READ_WRITE,
        _ => KeyAccess::READ,
    }
}

pub const fn numbered<const COUNT: usize>(mut commands: [Command; COUNT]) -> [Command; COUNT] {
    let mut number = 0;
    while number < COUNT {
        commands[number].number = Some(number);
        number += 1;
    }
    commands
}
