//! The names of Redis's and Valkey's commands. A rule may name one that mayhold lacks, but any other
//! name is a mistake, which in a rule such as `-flushal` would leave a command open.

/// The commands without subcommands.
const COMMANDS: &str = "\
    append arcount ardel ardelrange arget argetrange argrep arinfo arinsert arlastitems arlen \
    armget armset arnext arop arring arscan arseek arset asking auth bgrewriteaof bgsave \
    bitcount bitfield bitfield_ro bitop bitpos blmove blmpop blpop brpop brpoplpush bzmpop \
    bzpopmax bzpopmin clusterscan copy dbsize debug decr decrby del delex delifeq digest discard \
    dump echo eval eval_ro evalsha evalsha_ro exec exists expire expireat expiretime failover \
    fcall fcall_ro flushall flushdb geoadd geodist geohash geopos georadius georadius_ro \
    georadiusbymember georadiusbymember_ro geosearch geosearchstore get getbit getdel getex \
    getrange getset hdel hello hexists hexpire hexpireat hexpiretime hget hgetall hgetdel hgetex \
    hincrby hincrbyfloat hkeys hlen hmget hmset host: hpersist hpexpire hpexpireat hpexpiretime \
    hpttl hrandfield hscan hset hsetex hsetnx hstrlen httl hvals incr incrby incrbyfloat increx \
    info keys lastsave lcs lindex linsert llen lmove lmpop lolwut lpop lpos lpush lpushx lrange \
    lrem lset ltrim mget migrate monitor move mset msetex msetnx multi persist pexpire pexpireat \
    pexpiretime pfadd pfcount pfdebug pfmerge pfselftest ping post psetex psubscribe psync pttl \
    publish punsubscribe quit randomkey readonly readwrite rename renamenx replconf replicaof \
    reset restore restore-asking role rpop rpoplpush rpush rpushx sadd save scan scard sdiff \
    sdiffstore select set setbit setex setnx setrange shutdown sinter sintercard sinterstore \
    sismember slaveof smembers smismember smove sort sort_ro spop spublish srandmember srem \
    sscan ssubscribe stralgo strlen subscribe substr sunion sunionstore sunsubscribe swapdb sync \
    time touch trimslots ttl type unlink unsubscribe unwatch vadd vcard vdim vemb vgetattr vinfo \
    vismember vlinks vrandmember vrange vrem vsetattr vsim wait waitaof watch xack xackdel xadd \
    xautoclaim xcfgset xclaim xdel xdelex xidmprecord xlen xnack xpending xrange xread \
    xreadgroup xrevrange xsetid xtrim zadd zcard zcount zdiff zdiffstore zincrby zinter \
    zintercard zinterstore zlexcount zmpop zmscore zpopmax zpopmin zrandmember zrange \
    zrangebylex zrangebyscore zrangestore zrank zrem zremrangebylex zremrangebyrank \
    zremrangebyscore zrevrange zrevrangebylex zrevrangebyscore zrevrank zscan zscore zunion \
    zunionstore";

#[rustfmt::skip]
const SUBCOMMANDS: &[(&str, &str)] = &[
    ("acl", "cat deluser dryrun genpass getuser help list load log save setuser users whoami"),
    ("client", "\
        caching capa getname getredir help id import-source info kill list no-evict no-touch \
        pause reply setinfo setname tracking trackinginfo unblock unpause"),
    ("cluster", "\
        addslots addslotsrange bumpepoch cancelslotmigrations count-failure-reports \
        countkeysinslot delslots delslotsrange failover flushslot flushslots forget \
        getkeysinslot getslotmigrations help info keyslot links meet migrateslots migration myid \
        myshardid nodes replicas replicate reset saveconfig set-config-epoch setslot shards \
        slaves slot-stats slots syncslots"),
    ("command", "count docs getkeys getkeysandflags help info list"),
    ("commandlog", "get help len reset"),
    ("config", "get help resetstat rewrite set"),
    ("function", "delete dump flush help kill list load restore stats"),
    ("hotkeys", "get help reset start stop"),
    ("latency", "doctor graph help histogram history latest reset"),
    ("memory", "doctor help malloc-stats purge stats usage"),
    ("module", "help list load loadex unload"),
    ("object", "encoding freq help idletime refcount"),
    ("pubsub", "channels help numpat numsub shardchannels shardnumsub"),
    ("script", "debug exists flush help kill load show"),
    ("slowlog", "get help len reset"),
    ("xgroup", "create createconsumer delconsumer destroy help setid"),
    ("xinfo", "consumers groups help stream"),
];

/// How the commands of the other well-known modules start. Any name may follow the dot.
const MODULE_PREFIXES: &str = "_ft ai cl cms ft graph json rg search tdigest timeseries topk ts";

/// `name` is in lower case, and a subcommand's has the form `client|list`.
pub fn contains(name: &str) -> bool {
    if let Some((module, _)) = name.split_once('.') {
        return is_among(MODULE_PREFIXES, module) && !name.contains('|');
    }
    match name.split_once('|') {
        Some((parent, own)) => subcommands_of(parent).is_some_and(|all| is_among(all, own)),
        None => is_among(COMMANDS, name) || has_subcommands(name),
    }
}

pub fn has_subcommands(name: &str) -> bool {
    subcommands_of(name).is_some()
}

fn subcommands_of(name: &str) -> Option<&'static str> {
    SUBCOMMANDS.iter().find(|&&(parent, _)| parent == name).map(|&(_, names)| names)
}

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known == name)
}
