//! The Prometheus metrics. No label comes from a key, so the series do not grow with the keys.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::state::{
    ClientTotals, ClientType, CommandStats, LATENCY_BOUNDS, LinkStatus, ServerState, VERSION,
};

/// The share of its capacity from which a filter is near full.
const NEAR_FULL: f64 = 0.9;
/// How many times its reservation a filter holds when it counts as overgrown.
const OVERGROWN: u64 = 10;

pub fn render(state: Arc<ServerState>) -> String {
    let mut registry = Registry::with_prefix("mayhold");
    let mut text = String::new();
    registry.register_collector(Box::new(ServerCollector(state)));
    prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
    text
}

struct ServerCollector(Arc<ServerState>);

impl fmt::Debug for ServerCollector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("ServerCollector")
    }
}

impl Collector for ServerCollector {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut page = Page(encoder);
        let families = [process, commands, connections, memory, filters, persistence, replication];
        families.into_iter().try_for_each(|family| family(&self.0, &mut page))
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn gauge(&mut self, name: &str, value: impl TryInto<i64>, help: &str) -> fmt::Result {
        let value = value.try_into().unwrap_or(i64::MAX);
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    fn counter(&mut self, name: &str, value: u64, help: &str) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        metric.encode_counter::<NoLabelSet, _, u64>(&value, None)
    }

    /// A series for each value of one label.
    fn family<'v>(
        &mut self,
        (kind, name, label): (MetricType, &str, &str),
        series: impl IntoIterator<Item = (&'v str, f64)>,
        help: &str,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(text, value)| {
            let labels = [(label, text)];
            let mut metric = family.encode_family(&labels)?;
            match kind {
                MetricType::Counter => metric.encode_counter::<NoLabelSet, _, u64>(&value, None),
                _ => metric.encode_gauge(&value),
            }
        })
    }
}

fn process(state: &ServerState, page: &mut Page<'_>) -> fmt::Result {
    page.family((MetricType::Gauge, "build_info", "version"), [(VERSION, 1.0)], "The version.")?;
    page.gauge("uptime_seconds", state.started.elapsed().as_secs(), "Time since the start.")
}

fn commands(state: &ServerState, page: &mut Page<'_>) -> fmt::Result {
    let report = state.stats.report();
    let mut by_command = |name, figure: fn(&CommandStats) -> f64, help| {
        let series = report.commands.iter().map(|(command, stats)| (*command, figure(stats)));
        page.family((MetricType::Counter, name, "command"), series, help)
    };
    by_command("commands", |stats| stats.calls as f64, "Commands run.")?;
    by_command(
        "commands_failed",
        |stats| stats.failed as f64,
        "Commands that ran and gave an error.",
    )?;
    by_command(
        "commands_rejected",
        |stats| stats.rejected as f64,
        "Commands refused before they ran.",
    )?;
    by_command(
        "commands_seconds",
        |stats| stats.nanoseconds as f64 / 1e9,
        "Time spent running commands.",
    )?;
    let errors = report.errors.iter().map(|(code, &count)| (code.as_str(), count as f64));
    page.family(
        (MetricType::Counter, "errors", "code"),
        errors,
        "Error replies, by their first word.",
    )?;

    // The encoder takes the largest float for infinity.
    let seconds = |bound| if bound == u64::MAX { f64::MAX } else { bound as f64 / 1e9 };
    let buckets = Vec::from_iter(LATENCY_BOUNDS.into_iter().map(seconds).zip(report.latencies));
    let total: u64 = report.commands.values().map(|stats| stats.nanoseconds).sum();
    let help = "Time to run a command, without the wait for the network or the log.";
    page.0
        .encode_descriptor("command_duration_seconds", help, None, MetricType::Histogram)?
        .encode_histogram::<NoLabelSet>(
        total as f64 / 1e9,
        report.latencies.iter().sum(),
        &buckets,
        None,
    )
}

fn connections(state: &ServerState, page: &mut Page<'_>) -> fmt::Result {
    let clients = &state.clients;
    let max_clients = state.config().maxclients;
    let ClientTotals { accepted, traffic } = clients.totals();
    let connected =
        clients.list().iter().filter(|client| client.client_type() != ClientType::Replica).count();
    page.gauge("clients", connected, "Open connections, without replicas.")?;
    page.gauge("clients_limit", max_clients, "The option maxclients.")?;
    page.counter("connections", accepted, "Connections accepted.")?;
    page.counter(
        "connections_rejected",
        clients.rejected.load(Relaxed),
        "Connections refused at maxclients.",
    )?;
    page.counter(
        "connections_evicted",
        clients.evicted.load(Relaxed),
        "Connections closed at maxmemory-clients.",
    )?;
    page.counter("received_bytes", traffic.bytes_in, "Bytes of requests.")?;
    page.counter("sent_bytes", traffic.bytes_out, "Bytes of replies.")
}

fn memory(state: &ServerState, page: &mut Page<'_>) -> fmt::Result {
    let limit = state.config().maxmemory.0;
    page.gauge(
        "memory_used_bytes",
        state.store.keyspace.budget().used(),
        "Memory charged for filters and keys.",
    )?;
    page.gauge("memory_limit_bytes", limit, "The option maxmemory; 0 is no limit.")?;
    page.gauge("memory_clients_bytes", state.clients.memory(), "Memory in clients' buffers.")?;
    page.gauge(
        "memory_resident_bytes",
        state.resident_memory.load(Relaxed),
        "The process's resident memory.",
    )
}

fn filters(state: &ServerState, page: &mut Page<'_>) -> fmt::Result {
    let keyspace = &state.store.keyspace;
    let now = keyspace.clock().now();
    let mut count = 0_u64;
    let mut items = 0_u64;
    // Indexed by whether the filter can grow.
    let mut near_full = [0.0; 2];
    let mut overgrown = 0_u64;
    keyspace.for_each_entry(|entry| {
        let summary = entry.value.read().summary(now);
        count += 1;
        items = items.saturating_add(summary.items);
        near_full[usize::from(summary.can_grow)] +=
            f64::from(summary.occupied as f64 >= NEAR_FULL * summary.capacity as f64);
        overgrown += u64::from(summary.occupied > summary.reserved.saturating_mul(OVERGROWN));
    });
    page.gauge("filters", count, "Filters in all databases.")?;
    page.gauge("items", items, "Items in all filters.")?;
    let near_full = ["false", "true"].into_iter().zip(near_full);
    page.family(
        (MetricType::Gauge, "filters_near_full", "can_grow"),
        near_full,
        "Filters at 90% of their capacity or more.",
    )?;
    page.gauge(
        "filters_overgrown",
        overgrown,
        "Filters that hold over ten times what was reserved.",
    )
}

fn persistence(state: &ServerState, page: &mut Page<'_>) -> fmt::Result {
    let store = &state.store;
    let status = state.store.status();
    let unsaved = store.keyspace.changes().saturating_sub(status.saved_changes);
    page.gauge("log_enabled", status.log_is_on, "Whether changes are logged.")?;
    page.gauge("log_size_bytes", status.log_bytes, "The size of the log.")?;
    page.gauge(
        "disk_refuses_writes",
        store.log.failure_for_growth().is_some(),
        "Whether writes are refused because of the disk.",
    )?;
    page.counter("snapshots", status.saves, "Snapshots taken.")?;
    page.gauge("snapshot_failed", status.last_failed, "Whether the last snapshot failed.")?;
    page.gauge(
        "snapshot_size_bytes",
        status.snapshot_bytes,
        "The size of the filters in the last snapshot.",
    )?;
    page.gauge(
        "snapshot_timestamp_seconds",
        status.last_save / 1_000,
        "When the last snapshot was taken, or the server started.",
    )?;
    page.gauge("changes_since_snapshot", unsaved, "Changes that the last snapshot lacks.")
}

fn replication(state: &ServerState, page: &mut Page<'_>) -> fmt::Result {
    let replication = state.role.state();
    let offset = state.role.offset();
    let is_loading = replication.is_loading();
    let offsets = || replication.replicas.iter().filter_map(|replica| replica.offset);
    let lag = offset.saturating_sub(offsets().min().unwrap_or(offset));
    let link = replication.primary_link.as_ref().map(|primary_link| primary_link.status);
    page.gauge("is_replica", link.is_some(), "Whether this server follows a primary.")?;
    page.gauge("loading", is_loading, "Whether it answers LOADING.")?;
    page.gauge(
        "primary_link_up",
        link == Some(LinkStatus::Up),
        "Whether a replica is in touch with its primary.",
    )?;
    page.gauge("replicas", offsets().count(), "Replicas whose sync is whole.")?;
    page.gauge("replica_lag_bytes", lag, "Records that the slowest of them has not confirmed.")?;
    page.counter("full_syncs", state.stats.full_syncs.load(Relaxed), "Snapshots sent to replicas.")
}
