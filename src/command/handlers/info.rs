//! `INFO`. The fields have Redis's names, so that its tools can read them.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeVal;

use super::connection::MODULE_VERSION;
use super::prelude::*;
use crate::command::{REDIS_VERSION, VERSION};
use crate::config::DATABASES;
use crate::keyspace::Db;

type Section = fn(&Context<'_, '_>, &mut Fields);

const SECTIONS: [(&str, Section); 10] = [
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", persistence),
    ("Stats", stats),
    ("Replication", replication),
    ("CPU", cpu),
    ("Modules", modules),
    ("Cluster", cluster),
    ("Keyspace", keyspace),
];

struct Fields(String);

impl Fields {
    fn add(&mut self, name: &str, value: impl Display) -> &mut Self {
        let _ = write!(self.0, "{name}:{value}\r\n");
        self
    }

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
    context.session.publish(None);
    let asks_for =
        |name: &str| args.iter().any(|section| section.eq_ignore_ascii_case(name.as_bytes()));
    let all = args.is_empty() || ["all", "default", "everything"].into_iter().any(asks_for);
    let render = |(name, section): (&str, Section)| {
        let mut fields = Fields(format!("# {name}\r\n"));
        section(context, &mut fields);
        fields.0
    };
    let sections: Vec<_> =
        SECTIONS.into_iter().filter(|(name, _)| all || asks_for(name)).map(render).collect();
    replies.text(&sections.join("\r\n"));
    Ok(())
}

fn server(context: &Context<'_, '_>, fields: &mut Fields) {
    let config = context.shared.config();
    let uptime = context.shared.started.elapsed().as_secs();
    fields
        .add("redis_version", REDIS_VERSION)
        .add("mayhold_version", VERSION)
        .add("redis_mode", "standalone")
        .add("os", format!("{} {}", std::env::consts::OS, std::env::consts::ARCH))
        .add("arch_bits", usize::BITS)
        .add("process_id", std::process::id())
        .add("run_id", &context.shared.run_id)
        .add("tcp_port", config.port)
        .add("uptime_in_seconds", uptime)
        .add("uptime_in_days", uptime / 86_400)
        .add("io_threads", config.io_threads)
        .add(
            "config_file",
            config.file.as_ref().map(|path| path.display().to_string()).unwrap_or_default(),
        );
}

fn clients(context: &Context<'_, '_>, fields: &mut Fields) {
    fields
        .add("connected_clients", context.shared.clients.list().len())
        .add("maxclients", context.shared.config().maxclients)
        .add("blocked_clients", 0);
}

fn memory(context: &Context<'_, '_>, fields: &mut Fields) {
    let shared = context.shared;
    let budget = shared.store.keyspace.budget();
    fields
        .add_size("used_memory", budget.used())
        .add_size("used_memory_rss", shared.resident_memory.load(Relaxed))
        .add_size("used_memory_peak", budget.peak())
        .add_size("maxmemory", shared.config().maxmemory.0)
        .add("maxmemory_policy", "noeviction")
        .add("mem_clients_normal", shared.clients.memory());
}

fn persistence(context: &Context<'_, '_>, fields: &mut Fields) {
    let store = &context.shared.store;
    let status = store.status();
    let verdict = |failed| if failed { "err" } else { "ok" };
    let saving = status.saves_under_way > 0;
    fields
        .add("loading", 0)
        .add("rdb_changes_since_last_save", context.keys.changes() - status.saved_changes)
        .add("rdb_bgsave_in_progress", u8::from(saving))
        .add("rdb_last_save_time", status.last_save / 1_000)
        .add("rdb_last_bgsave_status", verdict(status.last_failed))
        .add(
            "rdb_last_bgsave_time_sec",
            status.last_duration.map_or(-1, |duration| duration.as_secs() as i64),
        )
        .add("rdb_saves", status.saves)
        .add("aof_enabled", u8::from(status.log_is_on))
        .add("aof_rewrite_in_progress", u8::from(saving && status.log_is_on))
        .add("aof_rewrite_scheduled", u8::from(status.saves_under_way > 1 && status.log_is_on))
        .add("aof_last_bgrewrite_status", verdict(status.last_failed))
        .add("aof_last_write_status", verdict(store.log.failure().is_some()));
    if status.log_is_on {
        fields
            .add("aof_current_size", status.snapshot_bytes + status.log_bytes)
            .add("aof_base_size", status.snapshot_bytes);
    }
}

fn stats(context: &Context<'_, '_>, fields: &mut Fields) {
    let clients = &context.shared.clients;
    let (connections, traffic) = clients.totals();
    fields
        .add("total_connections_received", connections)
        .add("total_commands_processed", traffic.commands)
        .add("total_net_input_bytes", traffic.bytes_in)
        .add("total_net_output_bytes", traffic.bytes_out)
        .add("rejected_connections", clients.rejected.load(Relaxed))
        .add("expired_keys", context.keys.expired_keys())
        .add("evicted_keys", 0)
        .add("evicted_clients", clients.evicted.load(Relaxed));
}

fn replication(_: &Context<'_, '_>, fields: &mut Fields) {
    fields.add("role", "master").add("connected_slaves", 0);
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

fn cluster(_: &Context<'_, '_>, fields: &mut Fields) {
    fields.add("cluster_enabled", 0);
}

fn keyspace(context: &Context<'_, '_>, fields: &mut Fields) {
    for db in 0..DATABASES as Db {
        let census = context.keys.census(db);
        if census.keys > 0 {
            fields.add(
                &format!("db{db}"),
                format!(
                    "keys={},expires={},avg_ttl={}",
                    census.keys, census.with_deadline, census.mean_lifetime
                ),
            );
        }
    }
}
