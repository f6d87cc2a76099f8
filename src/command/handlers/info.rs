//! `INFO`. The fields have Redis's names, so that its tools can read them.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeVal;

use super::connection::{MODULE_VERSION, mode_name};
use super::prelude::*;
use crate::state::{
    ClientTotals, ClientType, ClusterHealth, DenialReason, LinkStatus, PrimaryLink, REDIS_VERSION,
    RedisLink, Replica, VERSION,
};

type SectionWriter = fn(&Context<'_, '_>, &mut Fields);

/// The only section that a plain `INFO` leaves out.
const NON_DEFAULT_SECTION: &str = "Commandstats";
const SECTIONS: [(&str, SectionWriter); 12] = [
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", persistence),
    ("Stats", stats),
    ("Replication", replication),
    ("CPU", cpu),
    ("Modules", modules),
    (NON_DEFAULT_SECTION, command_stats),
    ("Errorstats", error_stats),
    ("Cluster", cluster),
    ("Keyspace", keyspace),
];

/// The text of one section.
struct Fields(String);

impl Fields {
    fn add(&mut self, name: &str, value: impl Display) -> &mut Self {
        let _ = write!(self.0, "{name}:{value}\r\n");
        self
    }

    /// Adds a size in bytes, and a `_human` field such as `1.50M`.
    fn add_size(&mut self, name: &str, bytes: u64) -> &mut Self {
        let scale = (bytes.max(1).ilog2() / 10).min(4);
        let human = match scale {
            0 => format!("{bytes}B"),
            _ => format!(
                "{:.2}{}",
                bytes as f64 / (1_u64 << (10 * scale)) as f64,
                ["K", "M", "G", "T"][scale as usize - 1]
            ),
        };
        self.add(name, bytes).add(&format!("{name}_human"), human)
    }
}

pub fn info(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    context.session.publish_activity(None);
    let is_requested =
        |name: &str| args.iter().any(|section| section.eq_ignore_ascii_case(name.as_bytes()));
    let all = is_requested("all") || is_requested("everything");
    let defaults = args.is_empty() || is_requested("default");
    let is_wanted = |name| all || (defaults && name != NON_DEFAULT_SECTION) || is_requested(name);
    let render = |(name, section): (&str, SectionWriter)| {
        let mut fields = Fields(format!("# {name}\r\n"));
        section(context, &mut fields);
        fields.0
    };
    let sections: Vec<_> =
        SECTIONS.into_iter().filter(|(name, _)| is_wanted(name)).map(render).collect();
    replies.verbatim(&sections.join("\r\n"));
    Ok(())
}

fn server(context: &Context<'_, '_>, fields: &mut Fields) {
    let config = context.state.config();
    let uptime = context.state.started.elapsed().as_secs();
    fields
        .add("redis_version", REDIS_VERSION)
        .add("mayhold_version", VERSION)
        .add("redis_mode", mode_name(context.state))
        .add("os", format!("{} {}", std::env::consts::OS, std::env::consts::ARCH))
        .add("arch_bits", usize::BITS)
        .add("process_id", std::process::id())
        .add("run_id", &context.state.run_id)
        .add("tcp_port", if config.port == 0 { config.tls_port } else { config.port })
        .add("server_time_usec", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros())
        .add("uptime_in_seconds", uptime)
        .add("uptime_in_days", uptime / 86_400)
        .add("io_threads", config.io_threads)
        .add(
            "config_file",
            config.file.as_ref().map(|path| path.display().to_string()).unwrap_or_default(),
        );
}

fn clients(context: &Context<'_, '_>, fields: &mut Fields) {
    let types =
        Vec::from_iter(context.state.clients.list().iter().map(|client| client.client_type()));
    let count = |kind| types.iter().filter(|&&other| other == kind).count();
    fields
        .add("connected_clients", types.len() - count(ClientType::Replica))
        .add("maxclients", context.state.config().maxclients)
        .add("blocked_clients", count(ClientType::Blocked))
        .add("pubsub_clients", count(ClientType::Subscriber));
}

fn memory(context: &Context<'_, '_>, fields: &mut Fields) {
    let state = context.state;
    let budget = state.store.keyspace.budget();
    let config = state.config();
    let maxmemory = config.maxmemory.0;
    let backlog = state.store.log.backlog().memory();
    drop(config);
    fields
        .add_size("used_memory", budget.used())
        .add_size("used_memory_rss", state.resident_memory.load(Relaxed))
        .add_size("used_memory_peak", budget.peak())
        .add_size("maxmemory", maxmemory)
        .add("maxmemory_policy", "noeviction")
        .add_size("used_memory_scripts", state.scripts.memory() as u64)
        .add("number_of_cached_scripts", state.scripts.count())
        .add("mem_replication_backlog", backlog)
        .add("mem_clients_normal", state.clients.memory());
}

fn persistence(context: &Context<'_, '_>, fields: &mut Fields) {
    let store = &context.state.store;
    let status = store.status();
    let ok_or_err = |failed| if failed { "err" } else { "ok" };
    let saving = status.saves_under_way > 0;
    fields
        .add("loading", u8::from(context.state.role.is_loading()))
        .add("rdb_changes_since_last_save", status.unsaved_changes(context.guard.stats().changes))
        .add("rdb_bgsave_in_progress", u8::from(saving))
        .add("rdb_last_save_time", status.last_save / 1_000)
        .add("rdb_last_bgsave_status", ok_or_err(status.last_failed))
        .add(
            "rdb_last_bgsave_time_sec",
            status.last_duration.map_or(-1, |duration| duration.as_secs() as i64),
        )
        .add("rdb_saves", status.saves)
        .add("aof_enabled", u8::from(status.log_is_on))
        .add("aof_rewrite_in_progress", u8::from(saving && status.log_is_on))
        .add("aof_rewrite_scheduled", u8::from(status.saves_under_way > 1 && status.log_is_on))
        .add("aof_last_bgrewrite_status", ok_or_err(status.last_failed))
        .add("aof_last_write_status", ok_or_err(store.log.failure_for_growth().is_some()));
    if status.log_is_on {
        fields
            .add("aof_current_size", status.snapshot_bytes + status.log_bytes)
            .add("aof_base_size", status.snapshot_bytes);
    }
}

fn stats(context: &Context<'_, '_>, fields: &mut Fields) {
    let clients = &context.state.clients;
    let stats = &context.state.stats;
    let ClientTotals { accepted, traffic } = clients.totals();
    fields
        .add("total_connections_received", accepted)
        .add("total_commands_processed", traffic.commands)
        .add("instantaneous_ops_per_sec", stats.commands_per_second.load(Relaxed))
        .add("total_net_input_bytes", traffic.bytes_in)
        .add("total_net_output_bytes", traffic.bytes_out)
        .add("rejected_connections", clients.rejected.load(Relaxed))
        .add("sync_full", stats.full_syncs.load(Relaxed))
        .add("sync_partial_ok", stats.resumed_syncs.load(Relaxed))
        .add("sync_partial_err", stats.refused_resumes.load(Relaxed))
        .add(
            "expired_keys",
            context.guard.stats().expired_keys.saturating_sub(stats.expired_at_reset.load(Relaxed)),
        )
        .add("evicted_keys", 0)
        .add("evicted_clients", clients.evicted.load(Relaxed))
        .add("keyspace_hits", traffic.keyspace_hits)
        .add("keyspace_misses", traffic.keyspace_misses)
        .add("adds_refused_full", stats.adds_refused_as_full.load(Relaxed))
        .add("adds_refused_memory", stats.adds_refused_for_memory.load(Relaxed))
        .add("unconfirmed_writes", stats.unconfirmed_writes.load(Relaxed))
        .add("pubsub_channels", context.state.channels.count())
        .add("total_error_replies", stats.report().errors.values().sum::<u64>());
    for (name, reason) in ["auth", "cmd", "key", "channel"].into_iter().zip(DenialReason::ALL) {
        fields.add(&format!("acl_access_denied_{name}"), context.state.acl_log.total(reason));
    }
}

fn replication(context: &Context<'_, '_>, fields: &mut Fields) {
    let state = context.state;
    let replication = state.role.state();
    let offset = state.role.offset();
    let config = state.config().clone();
    fields.add("role", if replication.primary_link.is_some() { "slave" } else { "master" });
    if let Some(primary_link) = &replication.primary_link {
        add_primary_link(primary_link, fields);
        // Sentinel must not promote a replica that has no complete dataset to serve. A follower of
        // Redis never has, since it lacks the other types.
        let is_incomplete = replication.is_loading() || primary_link.redis.is_some();
        let priority = if is_incomplete { 0 } else { config.replica_priority };
        fields
            .add("slave_repl_offset", offset)
            .add("slave_priority", priority)
            .add("slave_read_only", u8::from(!state.role.takes_own_adds()));
        if let Some(redis) = &primary_link.redis {
            add_redis_link(primary_link.status, redis, fields);
        }
    }
    let origin = state.store.keyspace.redis_origin();
    if origin.position().is_some() {
        fields.add("redis_own_writes", u8::from(origin.has_own_writes()));
    }
    fields.add("connected_slaves", replication.replicas.len());
    if config.min_replicas_to_write > 0 && config.min_replicas_max_lag > 0 {
        fields.add("min_slaves_good_slaves", replication.good_replicas());
    }
    for (index, replica) in replication.replicas.iter().enumerate() {
        let Replica { host, port, offset, .. } = replica;
        let (state, offset) = offset.map_or(("send_bulk", 0), |offset| ("online", offset));
        let lag = replication.lag_of(replica);
        fields.add(
            &format!("slave{index}"),
            format!("ip={host},port={port},state={state},offset={offset},lag={lag}"),
        );
    }
    fields
        .add(
            "master_replid",
            replication
                .position
                .map_or(replication.replication_id, |position| position.replication_id),
        )
        .add("master_repl_offset", offset)
        .add("repl_backlog_active", u8::from(state.store.log.is_feeding()))
        .add("repl_backlog_size", config.repl_backlog_size.0);
}

fn add_primary_link(primary_link: &PrimaryLink, fields: &mut Fields) {
    let idle_seconds = primary_link.last_heard.map_or(-1, |heard| heard.elapsed().as_secs() as i64);
    let is_up = primary_link.status == LinkStatus::Up;
    fields
        .add("master_host", &primary_link.primary.host)
        .add("master_port", primary_link.primary.port)
        .add("master_link_status", if is_up { "up" } else { "down" })
        .add("master_last_io_seconds_ago", if is_up { idle_seconds } else { -1 })
        .add("master_sync_in_progress", u8::from(primary_link.status == LinkStatus::Syncing));
    if !is_up {
        fields.add("master_link_down_since_seconds", idle_seconds);
    }
    if let Some(problem) = &primary_link.problem {
        fields.add("master_link_error", problem.replace(char::is_control, " "));
    }
}

fn add_redis_link(status: LinkStatus, redis: &RedisLink, fields: &mut Fields) {
    let or_unknown = |bytes: Option<u64>| bytes.map_or(-1, i128::from);
    if status == LinkStatus::Syncing {
        let read =
            redis.sync_read_bytes.load(Relaxed).min(redis.sync_total_bytes.unwrap_or(u64::MAX));
        fields
            .add("master_sync_total_bytes", or_unknown(redis.sync_total_bytes))
            .add("master_sync_read_bytes", read);
        if let Some(total) = redis.sync_total_bytes {
            fields.add(
                "master_sync_perc",
                format!("{:.2}", 100.0 * read as f64 / total.max(1) as f64),
            );
        }
    }
    fields
        // Sentinel then hides this server from clients that ask it for Redis's replicas.
        .add("replica_announced", 0)
        .add("redis_lag_bytes", or_unknown(redis.lag_bytes.filter(|_| status == LinkStatus::Up)))
        .add("redis_defaults", if redis.defaults.is_some() { "learned" } else { "assumed" })
        .add("redis_unfetched_filters", redis.unfetched_filters);
}

fn command_stats(context: &Context<'_, '_>, fields: &mut Fields) {
    for (name, stats) in context.state.stats.report().commands {
        let calls = stats.calls;
        let microseconds = stats.nanoseconds as f64 / 1e3;
        let per_call = microseconds / calls.max(1) as f64;
        let rejected = stats.rejected;
        let failed = stats.failed;
        fields.add(
            &format!("cmdstat_{name}"),
            format!("calls={calls},usec={microseconds:.0},usec_per_call={per_call:.2},rejected_calls={rejected},failed_calls={failed}"),
        );
    }
}

fn error_stats(context: &Context<'_, '_>, fields: &mut Fields) {
    for (code, count) in context.state.stats.report().errors {
        fields.add(&format!("errorstat_{code}"), format!("count={count}"));
    }
}

fn cpu(_: &Context<'_, '_>, fields: &mut Fields) {
    let seconds = |time: TimeVal| format!("{}.{:06}", time.tv_sec(), time.tv_usec());
    if let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) {
        fields
            .add("used_cpu_sys", seconds(usage.system_time()))
            .add("used_cpu_user", seconds(usage.user_time()));
    }
}

fn modules(_: &Context<'_, '_>, fields: &mut Fields) {
    fields.add(
        "module",
        format!("name=bf,ver={MODULE_VERSION},api=1,filters=0,usedby=[],using=[],options=[]"),
    );
}

fn cluster(context: &Context<'_, '_>, fields: &mut Fields) {
    fields.add("cluster_enabled", u8::from(context.state.cluster.is_some()));
    let Some(cluster) = &context.state.cluster else { return };
    let health = ClusterHealth::of(cluster);
    fields
        .add("cluster_name", &context.state.config().cluster_name)
        .add("cluster_shard", &cluster.view().my_shard)
        .add("cluster_sync_state", health.sync_state());
    for figure in health.gauges().into_iter().chain(health.counters()) {
        fields.add(&format!("cluster_{}", figure.name), figure.value);
    }
    fields.add("cluster_last_hold_usec", cluster.stats.last_hold_microseconds.load(Relaxed));
}

fn keyspace(context: &Context<'_, '_>, fields: &mut Fields) {
    for (db, stats) in context.guard.stats().databases.into_iter().enumerate() {
        if stats.keys > 0 {
            fields.add(
                &format!("db{db}"),
                format!(
                    "keys={},expires={},avg_ttl={}",
                    stats.keys,
                    stats.with_deadline,
                    stats.mean_ttl(context.guard.now())
                ),
            );
        }
    }
}
