//! The command table. Dispatch, locking, `COMMAND` and the `HELP` subcommands all come from it.

use std::sync::LazyLock;

use ahash::AHashMap;

use super::definition::Command;
use super::definition::Handler::{Batched, Exec, Plain};
use super::flags::{
    ADMIN, AFTER_STARTUP, ALL_SHARDS, ANY_SUBCOMMAND, COMMUTES, DELETE, DENY_OOM, EXCLUSIVE, FAST,
    HEALTH_CHECK, IMMEDIATE, NO_AUTH, NO_MULTI, NO_SCRIPT, NO_TOUCH, READ, SCRIPT, SHARD_BY_SHARD,
    SUBSCRIBER, UNREPEATABLE, WRITE,
};
use super::groups::{
    ADMIN_AND_DANGEROUS, BITMAP, BLOOM, CLUSTER, CONNECTION, CUCKOO, Group, INTROSPECTION, KEYS,
    PUBSUB, SCRIPTING, SERVER, STRING, TRANSACTIONS, numbered,
};
use super::handlers::bloom::{chunks, create, inspect, items, merge, scattered};
use super::handlers::strings::{bitfield, bits, counters, get, set};
use super::handlers::{
    acl, admin, channels, client, cluster, config, connection, cuckoo, databases, describe, expire,
    info, keys, object, replication, scripts, top, transaction, transfer,
};
use crate::acl::{Catalog, Categories, KeyAccess};

/// The longest name that the table may hold.
const MAX_NAME_BYTES: usize = 15;

const fn help(group: Group, name: &'static str) -> Command {
    group.command(name, 2, 0, Plain(describe::help), "", "Lists the subcommands")
}

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &numbered([
    BLOOM.command("bf.reserve", -4, WRITE | COMMUTES | DENY_OOM | FAST, Plain(create::reserve),
        "key error_rate capacity [EXPANSION expansion] [NONSCALING] [WINDOW seconds] [NOREFRESH]",
        "Creates an empty filter").keyed().also_in(Categories::FAST),
    BLOOM.command("bf.add", 3, WRITE | COMMUTES | DENY_OOM | FAST, Batched(items::add), "key item",
        "Adds an item, and returns whether it is new").keyed().scattered(scattered::add),
    BLOOM.command("bf.madd", -3, WRITE | COMMUTES | DENY_OOM, Batched(items::add_many), "key item...",
        "Adds items, and returns for each whether it is new").keyed(),
    BLOOM.command("bf.insert", -4, WRITE | COMMUTES | DENY_OOM, Plain(create::insert),
        "key [CAPACITY capacity] [ERROR error_rate] [EXPANSION expansion] [NOCREATE] [NONSCALING] [WINDOW seconds] [NOREFRESH] ITEMS item...",
        "Adds items, creating the filter with these options if it is missing").keyed(),
    BLOOM.command("bf.exists", 3, READ | FAST, Batched(items::exists), "key item",
        "Checks whether an item may have been added").keyed().scattered(scattered::exists),
    BLOOM.command("bf.mexists", -3, READ, Batched(items::exists_many), "key item...",
        "Checks for each item whether it may have been added").keyed(),
    BLOOM.command("bf.card", 2, READ | FAST, Plain(inspect::card), "key",
        "Returns the number of items that were new when they were added").keyed().also_in(Categories::FAST),
    BLOOM.command("bf.info", -2, READ | FAST, Plain(inspect::info), "key [CAPACITY | SIZE | FILTERS | ITEMS | EXPANSION]",
        "Describes a filter").keyed().also_in(Categories::FAST),
    BLOOM.command("bf.debug", 2, READ, Plain(inspect::debug), "key",
        "Describes each sub-filter").keyed(),
    BLOOM.command("bf.stats", 2, READ | FAST, Plain(inspect::stats), "key",
        "Returns a filter's error rates, fill, memory and counters").keyed().also_in(Categories::FAST),
    BLOOM.command("bf.clear", 2, WRITE, Plain(create::clear), "key",
        "Empties a filter, and keeps its parameters and expiry").keyed().also_in(Categories::DANGEROUS),
    BLOOM.command("bf.merge", -3, WRITE | DENY_OOM, Plain(merge::merge), "destination source...",
        "Makes a filter the union of itself and others").keys_at(1, -1).needs(KeyAccess::WRITE, KeyAccess::READ),
    BLOOM.command("bf.scandump", 3, READ, Plain(chunks::scan_dump), "key iterator",
        "Returns the next chunk of a filter's dump").keyed(),
    BLOOM.command("bf.loadchunk", 4, WRITE | DENY_OOM, Plain(chunks::load_chunk), "key iterator data",
        "Loads a chunk of a filter's dump").keyed(),

    CUCKOO.command("cf.reserve", -3, WRITE | DENY_OOM | FAST, Plain(cuckoo::create::reserve),
        "key capacity [ERROR error_rate] [EXPANSION expansion] [BUCKETSIZE bucketsize] [MAXITERATIONS maxiterations]",
        "Creates an empty cuckoo filter").keyed().also_in(Categories::FAST),
    CUCKOO.command("cf.add", 3, WRITE | DENY_OOM | FAST, Batched(cuckoo::items::add), "key item",
        "Adds a copy of an item").keyed(),
    CUCKOO.command("cf.addnx", 3, WRITE | DENY_OOM | FAST, Batched(cuckoo::items::add_nx), "key item",
        "Adds an item unless it seems to be there, and returns whether it did").keyed(),
    CUCKOO.command("cf.insert", -4, WRITE | DENY_OOM, Plain(cuckoo::create::insert),
        "key [CAPACITY capacity] [ERROR error_rate] [NOCREATE] ITEMS item...",
        "Adds a copy of each item, creating the filter with these options if it is missing").keyed(),
    CUCKOO.command("cf.insertnx", -4, WRITE | DENY_OOM, Plain(cuckoo::create::insert_nx),
        "key [CAPACITY capacity] [ERROR error_rate] [NOCREATE] ITEMS item...",
        "Adds each item unless it seems to be there, creating the filter with these options if it is missing").keyed(),
    CUCKOO.command("cf.exists", 3, READ | FAST, Batched(cuckoo::items::exists), "key item",
        "Checks whether an item may be there").keyed(),
    CUCKOO.command("cf.mexists", -3, READ, Batched(cuckoo::items::exists_many), "key item...",
        "Checks for each item whether it may be there").keyed(),
    CUCKOO.command("cf.count", 3, READ | FAST, Plain(cuckoo::items::count), "key item",
        "Returns how many copies of an item there may be").keyed(),
    CUCKOO.command("cf.del", 3, WRITE | FAST, Batched(cuckoo::items::delete), "key item",
        "Deletes one copy of an item that was added").keyed(),
    CUCKOO.command("cf.mdel", -3, WRITE, Batched(cuckoo::items::delete_many), "key item...",
        "Deletes one copy of each item, which must have been added").keyed(),
    CUCKOO.command("cf.compact", 2, WRITE, Plain(cuckoo::compact::compact), "key",
        "Frees the sub-filters that a cuckoo filter can do without").keyed(),
    CUCKOO.command("cf.clear", 2, WRITE, Plain(cuckoo::create::clear), "key",
        "Empties a cuckoo filter, and keeps its parameters and expiry").keyed().also_in(Categories::DANGEROUS),
    CUCKOO.command("cf.info", 2, READ | FAST, Plain(cuckoo::inspect::info), "key",
        "Describes a cuckoo filter").keyed().also_in(Categories::FAST),
    CUCKOO.command("cf.debug", 2, READ, Plain(cuckoo::inspect::debug), "key",
        "Describes a cuckoo filter in one line").keyed(),
    CUCKOO.command("cf.stats", 2, READ | FAST, Plain(cuckoo::inspect::stats), "key",
        "Returns a cuckoo filter's error rates, fill, memory and counters").keyed().also_in(Categories::FAST),
    CUCKOO.command("cf.scandump", 3, READ, Plain(cuckoo::chunks::scan_dump), "key iterator",
        "Returns the next chunk of a cuckoo filter's dump").keyed(),
    CUCKOO.command("cf.loadchunk", 4, WRITE | DENY_OOM, Plain(cuckoo::chunks::load_chunk), "key iterator data",
        "Loads a chunk of a cuckoo filter's dump").keyed(),

    BITMAP.command("setbit", 4, WRITE | DENY_OOM, Batched(bits::set), "key offset value",
        "Sets or clears a bit of a string, and returns what it was").keyed().needs_read_and_write(),
    BITMAP.command("getbit", 3, READ | FAST, Batched(bits::get), "key offset", "Returns a bit of a string").keyed(),
    BITMAP.command("bitcount", -2, READ, Plain(bits::count), "key [start end [BYTE | BIT]]", "Counts the set bits of a string").keyed(),
    BITMAP.command("bitfield", -2, WRITE | DENY_OOM, Plain(bitfield::read_write),
        "key [GET encoding offset | SET encoding offset value | INCRBY encoding offset increment | OVERFLOW <WRAP | SAT | FAIL>]...",
        "Reads and changes integers of any width within a string").keyed().needs_by_options(bitfield::key_access),
    BITMAP.command("bitfield_ro", -2, READ | FAST, Plain(bitfield::read_only), "key [GET encoding offset]...",
        "Reads integers of any width within a string").keyed(),

    STRING.command("get", 2, READ | FAST, Plain(get::get), "key", "Returns a string").keyed(),
    STRING.command("mget", -2, READ | FAST, Plain(get::get_many), "key...", "Returns each key's string, or null").keys_at(1, -1),
    STRING.command("getdel", 2, WRITE | DELETE | FAST, Plain(get::get_and_delete), "key", "Returns a string, and removes it")
        .keyed().needs_read_and_write(),
    STRING.command("getrange", 4, READ, Plain(get::get_range), "key start end", "Returns a part of a string").keyed(),
    STRING.command("strlen", 2, READ | FAST, Plain(get::length), "key", "Returns the length of a string").keyed().needs_only_metadata(),
    STRING.command("set", -3, WRITE | DENY_OOM, Plain(set::set),
        "key value [NX | XX | IFEQ value | IFNE value | IFDEQ digest | IFDNE digest] [GET] \
         [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | KEEPTTL]",
        "Stores a string, and overwrites any value that the key has").keyed().needs_by_options(set::key_access),
    STRING.command("setnx", 3, WRITE | DENY_OOM | FAST, Plain(set::set_nx), "key value", "Stores a string, unless the key exists").keyed(),
    STRING.command("setex", 4, WRITE | DENY_OOM, Plain(set::set_ex), "key seconds value", "Stores a string with a time to live").keyed(),
    STRING.command("psetex", 4, WRITE | DENY_OOM, Plain(set::pset_ex), "key milliseconds value", "Stores a string with a time to live").keyed(),
    STRING.command("mset", -3, WRITE | DENY_OOM, Plain(set::set_many), "<key value>...", "Stores several strings atomically").keys_with_values(),
    STRING.command("setrange", 4, WRITE | DENY_OOM, Plain(set::set_range), "key offset value",
        "Overwrites a part of a string, and returns the string's length").keyed(),
    STRING.command("incr", 2, WRITE | DENY_OOM | FAST, Plain(counters::increment), "key", "Adds 1 to a number").keyed().needs_read_and_write(),
    STRING.command("incrby", 3, WRITE | DENY_OOM | FAST, Plain(counters::increment), "key increment", "Adds to a number")
        .keyed().needs_read_and_write(),
    STRING.command("decr", 2, WRITE | DENY_OOM | FAST, Plain(counters::decrement), "key", "Subtracts 1 from a number")
        .keyed().needs_read_and_write(),
    STRING.command("decrby", 3, WRITE | DENY_OOM | FAST, Plain(counters::decrement), "key decrement", "Subtracts from a number")
        .keyed().needs_read_and_write(),

    KEYS.command("del", -2, WRITE | DELETE, Plain(keys::delete), "key...", "Removes keys").keys_at(1, -1),
    KEYS.command("unlink", -2, WRITE | DELETE | FAST, Plain(keys::delete), "key...", "The same as DEL").keys_at(1, -1),
    KEYS.command("exists", -2, READ | FAST | NO_TOUCH, Plain(keys::exists), "key...", "Counts the keys that exist").keys_at(1, -1)
        .needs_only_metadata(),
    KEYS.command("touch", -2, READ | FAST | NO_TOUCH, Plain(keys::touch), "key...",
        "Resets the idle time of keys, and counts those that exist").keys_at(1, -1).needs_only_metadata(),
    KEYS.command("type", 2, READ | FAST | NO_TOUCH, Plain(keys::type_of), "key",
        "Returns MBbloom-- for a Bloom filter, MBbloomCF for a cuckoo filter, string or none").keyed().needs_only_metadata(),
    KEYS.command("rename", 3, WRITE, Plain(keys::rename), "key newkey",
        "Renames a key, and overwrites the new key if it exists").keys_at(1, 2).needs(KeyAccess::READ_WRITE, KeyAccess::WRITE),
    KEYS.command("renamenx", 3, WRITE | FAST, Plain(keys::rename_nx), "key newkey",
        "Renames a key, unless the new key exists").keys_at(1, 2).needs(KeyAccess::READ_WRITE, KeyAccess::WRITE),
    KEYS.command("move", 3, WRITE | FAST, Plain(databases::move_key), "key db",
        "Moves a key to another database, unless it exists there").keyed().needs(KeyAccess::READ_WRITE, KeyAccess::WRITE),
    KEYS.command("copy", -3, WRITE | DENY_OOM, Plain(transfer::copy), "source destination [DB index] [REPLACE]",
        "Copies a key, with its expiry").keys_at(1, 2).needs(KeyAccess::READ, KeyAccess::WRITE),
    KEYS.command("dump", 2, READ, Plain(transfer::dump), "key", "Serializes a value").keyed(),
    KEYS.command("restore", -4, WRITE | DENY_OOM, Plain(transfer::restore),
        "key milliseconds payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ count]",
        "Creates a key from the output of DUMP").keyed().also_in(Categories::DANGEROUS),
    KEYS.command("keys", 2, READ | ALL_SHARDS, Plain(keys::keys), "pattern", "Lists the keys that match").also_in(Categories::DANGEROUS),
    KEYS.command("scan", -2, READ | ALL_SHARDS | SHARD_BY_SHARD, Plain(keys::scan), "cursor [MATCH pattern] [COUNT count] [TYPE type]",
        "Lists keys a few at a time"),
    KEYS.command("randomkey", 1, READ | ALL_SHARDS, Plain(keys::random_key), "", "Returns a random key"),
    KEYS.command("expire", -3, WRITE | FAST, Plain(expire::expire), "key seconds [NX | XX | GT | LT]",
        "Sets a key's time to live").keyed(),
    KEYS.command("pexpire", -3, WRITE | FAST, Plain(expire::pexpire), "key milliseconds [NX | XX | GT | LT]",
        "Sets a key's time to live").keyed(),
    KEYS.command("expireat", -3, WRITE | FAST, Plain(expire::expire_at), "key unix-time-seconds [NX | XX | GT | LT]",
        "Sets when a key expires").keyed(),
    KEYS.command("pexpireat", -3, WRITE | FAST, Plain(expire::pexpire_at), "key unix-time-milliseconds [NX | XX | GT | LT]",
        "Sets when a key expires").keyed(),
    KEYS.command("ttl", 2, READ | FAST | NO_TOUCH, Plain(expire::ttl), "key", "Returns a key's time to live in seconds").keyed(),
    KEYS.command("pttl", 2, READ | FAST | NO_TOUCH, Plain(expire::pttl), "key", "Returns a key's time to live in milliseconds").keyed(),
    KEYS.command("expiretime", 2, READ | FAST | NO_TOUCH, Plain(expire::expire_time), "key", "Returns a key's expiry time in Unix seconds").keyed(),
    KEYS.command("pexpiretime", 2, READ | FAST | NO_TOUCH, Plain(expire::pexpire_time), "key",
        "Returns a key's expiry time in Unix milliseconds").keyed(),
    KEYS.command("persist", 2, WRITE | FAST, Plain(expire::persist), "key", "Removes a key's expiry").keyed(),
    KEYS.parent("object", "Commands about how keys are stored", &[
        KEYS.command("object|encoding", 3, READ | NO_TOUCH, Plain(object::encoding), "key",
            "Returns the encoding that Redis would use").keys_at(2, 2).needs_only_metadata(),
        KEYS.command("object|idletime", 3, READ | NO_TOUCH, Plain(object::idle_time), "key",
            "Returns the seconds since a key was last read or written").keys_at(2, 2).needs_only_metadata(),
        KEYS.command("object|refcount", 3, READ | NO_TOUCH, Plain(object::reference_count), "key",
            "Returns 1").keys_at(2, 2).needs_only_metadata(),
        KEYS.command("object|freq", 3, READ | NO_TOUCH, Plain(object::frequency), "key",
            "Always fails, because nothing is evicted").keys_at(2, 2).needs_only_metadata(),
        help(KEYS, "object|help"),
    ]),

    CONNECTION.command("ping", -1, FAST | SUBSCRIBER | HEALTH_CHECK | AFTER_STARTUP, Plain(connection::ping), "[message]", "Returns PONG, or the message"),
    CONNECTION.command("echo", 2, FAST, Plain(connection::echo), "message", "Returns the message"),
    CONNECTION.command("select", 2, FAST, Plain(connection::select), "index", "Chooses a database"),
    CONNECTION.command("hello", -1, FAST | NO_AUTH, Plain(connection::hello), "[protover [AUTH username password] [SETNAME name]]",
        "Chooses RESP2 or RESP3, and describes the server"),
    CONNECTION.command("auth", -2, FAST | NO_AUTH, Plain(connection::auth), "[username] password",
        "Logs in as a user, or without a name as the default user"),
    CONNECTION.command("quit", -1, FAST | NO_AUTH | IMMEDIATE | SUBSCRIBER, Plain(connection::quit), "", "Closes the connection"),
    CONNECTION.command("reset", 1, FAST | NO_AUTH | IMMEDIATE | SUBSCRIBER, Plain(connection::reset), "", "Resets the connection's state"),
    CONNECTION.parent("client", "Commands about connections", &[
        CONNECTION.command("client|id", 2, NO_SCRIPT, Plain(client::id), "", "Returns this connection's id"),
        CONNECTION.command("client|setname", 3, NO_SCRIPT, Plain(client::set_name), "name", "Names this connection"),
        CONNECTION.command("client|getname", 2, NO_SCRIPT, Plain(client::get_name), "", "Returns this connection's name"),
        CONNECTION.command("client|setinfo", 4, NO_SCRIPT, Plain(client::set_info), "<LIB-NAME name | LIB-VER version>",
            "Sets the name or version of the client's library"),
        CONNECTION.command("client|info", 2, NO_SCRIPT, Plain(client::info), "", "Describes this connection"),
        CONNECTION.command("client|list", -2, ADMIN, Plain(client::list), "[TYPE type | ID client-id...]", "Describes connections"),
        CONNECTION.command("client|kill", -3, ADMIN, Plain(client::kill),
            "<address | ID client-id | TYPE type | USER username | ADDR address | LADDR address | SKIPME yes-or-no | MAXAGE seconds>...",
            "Closes connections"),
        CONNECTION.command("client|no-evict", 3, ADMIN, Plain(client::no_evict), "<ON | OFF>",
            "Has other clients closed before this one at maxmemory-clients"),
        CONNECTION.command("client|no-touch", 3, NO_SCRIPT, Plain(client::no_touch), "<ON | OFF>",
            "Keeps this connection's commands from resetting the idle time of keys"),
        CONNECTION.command("client|tracking", -3, NO_SCRIPT, Plain(client::tracking), "<ON | OFF> [REDIRECT client-id] [OPTIN] [NOLOOP]",
            "Succeeds with OPTIN, under which nothing is tracked"),
        CONNECTION.command("client|caching", 3, NO_SCRIPT, Plain(client::caching), "<YES | NO>", "Always fails, because the server sends no invalidation messages"),
        help(CONNECTION, "client|help"),
    ]),

    TRANSACTIONS.command("multi", 1, FAST | IMMEDIATE, Plain(transaction::multi), "", "Starts a transaction"),
    TRANSACTIONS.command("exec", 1, IMMEDIATE, Exec, "", "Runs the queued commands atomically"),
    TRANSACTIONS.command("discard", 1, FAST | IMMEDIATE, Plain(transaction::discard), "", "Drops the queued commands"),
    TRANSACTIONS.command("watch", -2, FAST | IMMEDIATE, Plain(transaction::watch), "key...",
        "Makes the next EXEC fail if one of these keys is written to first").keys_at(1, -1).needs_only_metadata(),
    TRANSACTIONS.command("unwatch", 1, FAST | NO_SCRIPT, Plain(transaction::unwatch), "", "Forgets the watched keys"),

    SCRIPTING.command("eval", -3, SCRIPT | ALL_SHARDS | EXCLUSIVE, Plain(scripts::eval::<true>), "script numkeys [key...] [argument...]",
        "Runs a Lua script atomically"),
    SCRIPTING.command("evalsha", -3, SCRIPT | ALL_SHARDS | EXCLUSIVE, Plain(scripts::eval_sha::<true>), "sha1 numkeys [key...] [argument...]",
        "Runs a cached script"),
    SCRIPTING.command("eval_ro", -3, SCRIPT | ALL_SHARDS, Plain(scripts::eval::<false>), "script numkeys [key...] [argument...]",
        "Runs a read-only script, without blocking other readers"),
    SCRIPTING.command("evalsha_ro", -3, SCRIPT | ALL_SHARDS, Plain(scripts::eval_sha::<false>), "sha1 numkeys [key...] [argument...]",
        "Runs a cached read-only script"),
    SCRIPTING.parent("script", "Commands about the cache of scripts", &[
        SCRIPTING.command("script|load", 3, NO_SCRIPT, Plain(scripts::load), "script", "Caches a script, and returns its SHA-1"),
        SCRIPTING.command("script|exists", -3, NO_SCRIPT, Plain(scripts::exists), "sha1...", "Checks for each script whether it is cached"),
        SCRIPTING.command("script|flush", -2, NO_SCRIPT, Plain(scripts::flush), "[ASYNC | SYNC]", "Empties the cache"),
        SCRIPTING.command("script|kill", 2, NO_SCRIPT, Plain(scripts::kill), "",
            "Ends the running scripts, unless one has written"),
        help(SCRIPTING, "script|help"),
    ]),

    PUBSUB.command("subscribe", -2, NO_MULTI | SUBSCRIBER, Plain(channels::subscribe), "channel...", "Listens to channels")
        .needs_channels(usize::MAX),
    PUBSUB.command("unsubscribe", -1, NO_MULTI | SUBSCRIBER, Plain(channels::unsubscribe), "[channel...]", "Stops listening to these channels, or to all"),
    PUBSUB.command("publish", 3, FAST | UNREPEATABLE, Plain(channels::publish), "channel message", "Sends a message to this server's subscribers")
        .needs_channels(1),

    SERVER.command("replicaof", 3, ADMIN | AFTER_STARTUP | ALL_SHARDS | EXCLUSIVE, Plain(replication::replica_of), "<host port | NO ONE>",
        "Makes this server a replica, or promotes it to primary").needs_all_keys(KeyAccess::WRITE),
    SERVER.command("slaveof", 3, ADMIN | AFTER_STARTUP | ALL_SHARDS | EXCLUSIVE, Plain(replication::replica_of), "<host port | NO ONE>", "The same as REPLICAOF")
        .needs_all_keys(KeyAccess::WRITE),
    SERVER.command("role", 1, FAST | NO_SCRIPT, Plain(replication::role), "", "Returns the replication role and offset").also_in(ADMIN_AND_DANGEROUS),
    SERVER.command("wait", 3, NO_SCRIPT, Plain(replication::wait), "numreplicas milliseconds",
        "Waits until numreplicas replicas have this client's writes, and returns how many do")
        .also_in(Categories::CONNECTION.with(Categories::BLOCKING)),
    SERVER.command("mayhold.id", 2, ADMIN | NO_AUTH, Plain(replication::identify), "run-id", "For replicas: checks whether the run id is this server's"),
    SERVER.command("mayhold.sync", -7, ADMIN | NO_MULTI, Plain(replication::sync), "format run-id replication-id offset host port [term]",
        "For replicas: turns the connection into a stream of records").needs_all_keys(KeyAccess::READ),
    SERVER.command("mayhold.backup", 1, ADMIN | NO_MULTI, Plain(replication::backup), "", "For mayhold backup: sends a snapshot, and closes the connection")
        .needs_all_keys(KeyAccess::READ),

    SERVER.command("mayhold.export", 3, ADMIN | NO_MULTI, Plain(cluster::tool::export), "term move-id",
        "For a cluster's nodes: turns the connection into a stream of moving slots").needs_all_keys(KeyAccess::READ),
    SERVER.parent("mayhold.cluster", "Commands for mayhold cluster", &[
        SERVER.command("mayhold.cluster|status", 2, ADMIN | NO_MULTI, Plain(cluster::tool::status), "", "Returns the topology and this node's state, as JSON"),
        SERVER.command("mayhold.cluster|usage", 2, ADMIN | NO_MULTI | AFTER_STARTUP, Plain(cluster::tool::usage), "",
            "Returns the number, the keys and the bytes of each of this shard's slots that has keys"),
        SERVER.command("mayhold.cluster|move", 4, ADMIN | NO_MULTI | AFTER_STARTUP, Plain(cluster::tool::move_slots), "slots shard",
            "Starts to move slots, such as 0-99,200, to a shard"),
        SERVER.command("mayhold.cluster|failover", -3, ADMIN | NO_MULTI | AFTER_STARTUP, Plain(cluster::tool::failover), "shard [node-id]",
            "Asks a shard's primary to hand over to a replica that is in sync"),
        SERVER.command("mayhold.cluster|acceptloss", 4, ADMIN | NO_MULTI | AFTER_STARTUP, Plain(cluster::tool::accept_loss), "shard node-id",
            "Promotes a node that may lack acknowledged writes").needs_all_keys(KeyAccess::WRITE),
        help(SERVER, "mayhold.cluster|help"),
    ]),

    SERVER.command("dbsize", 1, READ | FAST | ALL_SHARDS, Plain(keys::db_size), "", "Counts the keys").also_in(Categories::KEYSPACE),
    SERVER.command("mayhold.top", -1, READ | ALL_SHARDS | SHARD_BY_SHARD, Plain(top::top),
        "[BY <FILL | MEMORY | RATE | CHECKS | REFUSED>] [MATCH pattern] [COUNT count] [ATRISK]",
        "Ranks this database's filters; RATE is the current false-positive rate").also_in(Categories::KEYSPACE),
    SERVER.command("swapdb", 3, WRITE | FAST | ALL_SHARDS, Plain(databases::swap), "index1 index2", "Exchanges the keys of two databases")
        .also_in(Categories::KEYSPACE).also_in(Categories::DANGEROUS).needs_all_keys(KeyAccess::WRITE),
    SERVER.command("flushdb", -1, WRITE | DELETE | ALL_SHARDS, Plain(keys::flush_db), "[ASYNC | SYNC]", "Removes this database's keys")
        .also_in(Categories::KEYSPACE).also_in(Categories::DANGEROUS).needs_all_keys(KeyAccess::WRITE),
    SERVER.command("flushall", -1, WRITE | DELETE | ALL_SHARDS, Plain(keys::flush_all), "[ASYNC | SYNC]", "Removes all keys")
        .also_in(Categories::KEYSPACE).also_in(Categories::DANGEROUS).needs_all_keys(KeyAccess::WRITE),
    SERVER.parent("memory", "Commands about memory", &[
        SERVER.command("memory|usage", -3, READ | NO_TOUCH, Plain(keys::memory_usage), "key [SAMPLES count]",
            "Returns the bytes that a key counts toward maxmemory").keys_at(2, 2).needs_only_metadata(),
        help(SERVER, "memory|help"),
    ]),
    SERVER.command("info", -1, ALL_SHARDS | SHARD_BY_SHARD, Plain(info::info), "[section...]", "Returns information and statistics about the server")
        .also_in(Categories::DANGEROUS),
    SERVER.command("time", 1, FAST, Plain(admin::time), "", "Returns the server's time"),
    SERVER.parent("config", "Commands about options", &[
        SERVER.command("config|get", -3, ADMIN, Plain(config::get), "pattern...", "Returns the options that match"),
        SERVER.command("config|set", -4, ADMIN | AFTER_STARTUP, Plain(config::set), "<option value>...", "Changes options atomically"),
        SERVER.command("config|rewrite", 2, ADMIN | AFTER_STARTUP, Plain(config::rewrite), "", "Writes the current options to the configuration file"),
        SERVER.command("config|resetstat", 2, ADMIN | ALL_SHARDS, Plain(config::reset_stats), "", "Sets the statistics to zero"),
        help(SERVER, "config|help"),
    ]),
    SERVER.parent("acl", "Commands about users and their rights", &[
        SERVER.command("acl|setuser", -3, ADMIN, Plain(acl::set_user), "username [rule...]", "Creates a user, or changes it by these rules"),
        SERVER.command("acl|getuser", 3, ADMIN, Plain(acl::get_user), "username", "Describes a user"),
        SERVER.command("acl|deluser", -3, ADMIN, Plain(acl::delete_users), "username...", "Deletes users, and closes their connections"),
        SERVER.command("acl|list", 2, ADMIN, Plain(acl::list), "", "Returns each user's line for an ACL file"),
        SERVER.command("acl|users", 2, ADMIN, Plain(acl::users), "", "Lists the users' names"),
        SERVER.command("acl|whoami", 2, NO_SCRIPT, Plain(acl::who_am_i), "", "Returns this connection's user"),
        SERVER.command("acl|cat", -2, NO_SCRIPT, Plain(acl::categories), "[category]", "Lists the categories, or the commands in one"),
        SERVER.command("acl|dryrun", -4, ADMIN, Plain(acl::dry_run), "username command [argument...]",
            "Says whether a user may run a command, without running it"),
        SERVER.command("acl|log", -2, ADMIN, Plain(acl::log), "[count | RESET]", "Returns the latest denied commands and logins, or forgets them")
            .needs_all_keys(KeyAccess::READ),
        SERVER.command("acl|genpass", -2, NO_SCRIPT, Plain(acl::generate_password), "[bits]", "Returns a random password, of 256 bits by default"),
        SERVER.command("acl|load", 2, ADMIN | NO_MULTI, Plain(acl::load), "", "Replaces all users with those of the ACL file"),
        SERVER.command("acl|save", 2, ADMIN | NO_MULTI, Plain(acl::save), "", "Writes all users to the ACL file"),
        help(SERVER, "acl|help"),
    ]),
    SERVER.parent("slowlog", "Commands about the slow log", &[
        SERVER.command("slowlog|get", -2, ADMIN, Plain(admin::slow_log), "[count]", "Returns the latest slow commands: 10 by default, or all for a count of -1")
            .needs_all_keys(KeyAccess::READ),
        SERVER.command("slowlog|len", 2, ADMIN, Plain(admin::slow_log_length), "", "Counts the slow log's entries"),
        SERVER.command("slowlog|reset", 2, ADMIN, Plain(admin::clear_slow_log), "", "Empties the slow log"),
        help(SERVER, "slowlog|help"),
    ]),
    SERVER.command("monitor", 1, ADMIN | NO_MULTI, Plain(admin::monitor), "", "Shows every command as it runs")
        .needs_all_keys(KeyAccess::READ),
    Command {
        subcommands: &[
            INTROSPECTION.command("command|count", 2, 0, Plain(describe::count), "", "Counts the commands"),
            INTROSPECTION.command("command|list", -2, 0, Plain(describe::list), "[FILTERBY <MODULE name | ACLCAT category | PATTERN pattern>]",
                "Lists the commands' names"),
            INTROSPECTION.command("command|info", -2, 0, Plain(describe::info), "[command...]", "Returns commands' arity, flags and keys"),
            INTROSPECTION.command("command|docs", -2, 0, Plain(describe::docs), "[command...]", "Returns commands' summaries and arguments"),
            INTROSPECTION.command("command|getkeys", -3, 0, Plain(describe::get_keys), "command [argument...]", "Extracts the keys from a command"),
            help(INTROSPECTION, "command|help"),
        ],
        ..INTROSPECTION.command("command", -1, 0, Plain(describe::info), "", "The same as COMMAND INFO")
    },
    SERVER.parent("module", "Commands about modules", &[
        SERVER.command("module|list", 2, ADMIN, Plain(connection::modules), "", "Lists bf, for applications that look for it"),
        help(SERVER, "module|help"),
    ]),
    SERVER.command("save", 1, ADMIN | AFTER_STARTUP | NO_MULTI, Plain(admin::save), "", "Takes a snapshot, and replies when it is on disk"),
    SERVER.command("bgsave", -1, ADMIN | AFTER_STARTUP, Plain(admin::background_save), "[SCHEDULE]", "Starts a snapshot"),
    SERVER.command("bgrewriteaof", 1, ADMIN | AFTER_STARTUP, Plain(admin::rewrite_log), "", "Starts a snapshot, which replaces the log written so far"),
    SERVER.command("lastsave", 1, FAST, Plain(admin::last_save), "", "Returns the time of the last snapshot").also_in(ADMIN_AND_DANGEROUS),
    SERVER.command("shutdown", -1, ADMIN | NO_MULTI, Plain(admin::shutdown), "[NOSAVE | SAVE] [NOW] [FORCE] [ABORT]", "Stops the server"),
    SERVER.parent("debug", "Commands for tests, behind enable-debug-command", &[
        SERVER.command("debug|reload", 2, ADMIN | AFTER_STARTUP | NO_MULTI, Plain(admin::reload), "", "Takes a snapshot and loads it again"),
        SERVER.command("debug|panic", 2, ADMIN | NO_MULTI, Plain(admin::panic), "", "Makes this connection panic"),
        SERVER.command("debug|no-fencing", 2, ADMIN | NO_MULTI, Plain(admin::no_fencing), "", "Makes a cluster's node serve past its deadline, and so deny acknowledged items"),
        help(SERVER, "debug|help").also_in(ADMIN_AND_DANGEROUS),
    ]).also_in(ADMIN_AND_DANGEROUS),

    Command {
        subcommands: &[
            CLUSTER.command("cluster|slots", 2, 0, Plain(cluster::layout::slots), "",
                "Lists the ranges of slots, each with its primary and its replicas in sync"),
            CLUSTER.command("cluster|shards", 2, 0, Plain(cluster::layout::shards), "",
                "Lists the shards, each with its slots and all its nodes"),
            CLUSTER.command("cluster|nodes", 2, 0, Plain(cluster::layout::nodes), "",
                "Lists the nodes that clients can use, one on each line"),
            CLUSTER.command("cluster|replicas", 3, 0, Plain(cluster::layout::replicas), "node-id",
                "Returns the lines of CLUSTER NODES for a primary's replicas"),
            CLUSTER.command("cluster|slaves", 3, 0, Plain(cluster::layout::replicas), "node-id", "The same as CLUSTER REPLICAS"),
            CLUSTER.command("cluster|info", 2, 0, Plain(cluster::layout::info), "",
                "Returns this node's state, and counts the slots and nodes"),
            CLUSTER.command("cluster|myid", 2, 0, Plain(cluster::layout::my_id), "", "Returns this node's id"),
            CLUSTER.command("cluster|myshardid", 2, 0, Plain(cluster::layout::my_shard_id), "", "Returns the id of this node's shard"),
            CLUSTER.command("cluster|keyslot", 3, 0, Plain(cluster::keys::slot), "name", "Returns the slot of a key with this name"),
            CLUSTER.command("cluster|countkeysinslot", 3, ALL_SHARDS | SHARD_BY_SHARD, Plain(cluster::keys::count), "slot",
                "Counts this shard's keys in a slot"),
            CLUSTER.command("cluster|getkeysinslot", 4, ALL_SHARDS | SHARD_BY_SHARD, Plain(cluster::keys::list), "slot count",
                "Lists this shard's keys in a slot"),
            CLUSTER.command("cluster|help", 2, 0, Plain(cluster::mode::help), "", "Lists the subcommands"),
        ],
        ..CLUSTER.command("cluster", -2, ANY_SUBCOMMAND, Plain(cluster::mode::refuse), "", "Commands about the cluster")
    },
    CLUSTER.command("readonly", 1, FAST, Plain(cluster::mode::read_only), "", "Lets a replica in a cluster answer this connection's reads")
        .also_in(Categories::CONNECTION),
    CLUSTER.command("readwrite", 1, FAST, Plain(cluster::mode::read_write), "", "Undoes READONLY")
        .also_in(Categories::CONNECTION),
    CLUSTER.command("asking", 1, FAST, Plain(cluster::mode::asking), "", "Does nothing, since mayhold never answers ASK")
        .also_in(Categories::CONNECTION),
]);

/// Every command, each followed by its subcommands.
pub fn all_commands() -> impl Iterator<Item = &'static Command> {
    COMMANDS.iter().flat_map(|command| std::iter::once(command).chain(command.subcommands))
}

/// The table as users' rules see it.
pub fn catalog() -> &'static Catalog {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
        let subcommands = COMMANDS.iter().flat_map(|command| command.subcommands);
        Catalog::new(COMMANDS.iter().chain(subcommands).map(|it| (it.name, it.categories)))
    });
    &CATALOG
}

/// Finds a top-level command by its name, ignoring case.
pub fn find_command(name: &[u8]) -> Option<&'static Command> {
    static BY_NAME: LazyLock<AHashMap<u128, &Command>> = LazyLock::new(|| {
        COMMANDS
            .iter()
            .map(|command| (pack_name(command.name.as_bytes()).expect("names are short"), command))
            .collect()
    });
    BY_NAME.get(&pack_name(name)?).copied()
}

/// Packs a name, in lower case, and its length into one integer, which is cheap to hash and
/// compare. Returns `None` if the name is too long.
fn pack_name(name: &[u8]) -> Option<u128> {
    let mut bytes = [0; MAX_NAME_BYTES + 1];
    bytes[..MAX_NAME_BYTES].get_mut(..name.len())?.copy_from_slice(name);
    bytes[MAX_NAME_BYTES] = name.len() as u8;
    bytes.make_ascii_lowercase();
    Some(u128::from_le_bytes(bytes))
}
