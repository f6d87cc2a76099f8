//! The tips in `COMMAND INFO`. They tell a cluster client to which nodes it must send a command
//! that concerns several, and how to combine their replies. They are those of Redis.

pub fn tips(command: &str) -> Vec<String> {
    let (request, response) = match command {
        "mget" => ("multi_shard", None),
        "mset" => ("multi_shard", Some("all_succeeded")),
        "del" | "unlink" | "exists" | "touch" => ("multi_shard", Some("agg_sum")),
        "scan" => ("special", Some("special")),
        "keys" => ("all_shards", None),
        "randomkey" | "info" => ("all_shards", Some("special")),
        "ping" | "flushdb" | "flushall" => ("all_shards", Some("all_succeeded")),
        "dbsize" => ("all_shards", Some("agg_sum")),
        "wait" => ("all_shards", Some("agg_min")),
        "script|exists" => ("all_shards", Some("agg_logical_and")),
        "script|kill" => ("all_shards", Some("one_succeeded")),
        "slowlog|get" => ("all_nodes", None),
        "slowlog|len" => ("all_nodes", Some("agg_sum")),
        "acl|deluser" | "acl|save" | "acl|setuser" | "client|setinfo" | "client|setname"
        | "config|resetstat" | "config|rewrite" | "config|set" | "script|flush" | "script|load"
        | "slowlog|reset" => ("all_nodes", Some("all_succeeded")),
        _ => return Vec::new(),
    };
    let response = response.map(|policy| format!("response_policy:{policy}"));
    std::iter::once(format!("request_policy:{request}")).chain(response).collect()
}
