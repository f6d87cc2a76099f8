//! The Prometheus metrics. Only `metrics-keys` puts keys in labels, and only a bounded number.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::filter_metrics::{FilterMetrics, LabelledFilter};
use crate::keyspace::{Counter, GrowthForecast, KeyStats};
use crate::state::{
    ClientTotals, ClientType, ClusterHealth, CommandStats, DenialReason, Figure, LATENCY_BOUNDS,
    LinkStatus, ServerState, VERSION,
};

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
        let families =
            [process, commands, connections, memory, filters, persistence, replication, cluster];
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
        let series = series.into_iter().map(|(text, value)| ([(label, text)], value));
        self.labelled(kind, name, series, help)
    }

    fn labelled<'l, const LABELS: usize>(
        &mut self,
        kind: MetricType,
        name: &str,
        series: impl IntoIterator<Item = ([(&'l str, &'l str); LABELS], f64)>,
        help: &str,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(labels, value)| {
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
    page.family(
        (MetricType::Counter, "access_denied", "reason"),
        DenialReason::ALL.map(|reason| (reason.name(), state.acl_log.total(reason) as f64)),
        "Failed logins, and commands that a user's rights did not allow.",
    )?;
    page.counter("received_bytes", traffic.bytes_in, "Bytes of requests.")?;
    page.counter("sent_bytes", traffic.bytes_out, "Bytes of replies.")
}

fn memory(state: &ServerState, page: &mut Page<'_>) -> fmt::Result {
    let limit = state.config().maxmemory.0;
    page.gauge(
        "memory_used_bytes",
        state.store.keyspace.budget().used(),
        "Memory charged for filters, strings and keys.",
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
    let metrics = FilterMetrics::collect(state);
    let by_truth =
        |counts: [u64; 2]| ["false", "true"].into_iter().zip(counts.map(|count| count as f64));
    page.gauge("filters", metrics.filters, "Filters in all databases.")?;
    page.gauge("items", metrics.items, "Items in all filters.")?;
    page.family(
        (MetricType::Gauge, "filters_near_full", "can_grow"),
        by_truth(metrics.near_full),
        "Filters at 90% of their capacity or more.",
    )?;
    page.family(
        (MetricType::Gauge, "filters_growth_blocked", "near_full"),
        by_truth(metrics.growth_blocked),
        "Filters whose next growth needs more than maxmemory leaves.",
    )?;
    page.gauge(
        "filters_overgrown",
        metrics.overgrown,
        "Filters that hold over ten times what was reserved.",
    )?;
    let stats = &state.stats;
    let refused =
        [("full", &stats.adds_refused_as_full), ("memory", &stats.adds_refused_for_memory)];
    page.family(
        (MetricType::Counter, "adds_refused", "reason"),
        refused.map(|(reason, count)| (reason, count.load(Relaxed) as f64)),
        "Items that were not added, because their filter was full or memory was short.",
    )?;
    page.gauge(
        "metrics_keys_omitted",
        metrics.omitted,
        "Filters that match metrics-keys, but are too many or have too long a key for series of their own.",
    )?;
    if metrics.labelled.is_empty() { Ok(()) } else { labelled_filters(&metrics.labelled, page) }
}

fn labelled_filters(filters: &[LabelledFilter], page: &mut Page<'_>) -> fmt::Result {
    use MetricType::Gauge;
    let mut by_key = |kind, name, figure: &dyn Fn(&KeyStats) -> f64, help| {
        let series = filters.iter().map(|LabelledFilter { db, key, stats }| {
            ([("db", db.as_str()), ("key", key.as_str())], figure(stats))
        });
        page.labelled(kind, name, series, help)
    };
    by_key(Gauge, "filter_items", &|filter| filter.summary.items as f64, "A filter's items.")?;
    by_key(
        Gauge,
        "filter_capacity",
        &|filter| filter.summary.capacity as f64,
        "A filter's current capacity.",
    )?;
    by_key(
        Gauge,
        "filter_fill_ratio",
        &|filter| filter.summary.fill(),
        "The share of a filter's capacity that is taken.",
    )?;
    by_key(
        Gauge,
        "filter_memory_bytes",
        &|filter| filter.memory as f64,
        "Memory charged for a filter and its key.",
    )?;
    by_key(
        Gauge,
        "filter_false_positive_ratio",
        &|filter| filter.expected_error_rate,
        "A filter's false-positive rate with the items that it has now.",
    )?;
    by_key(
        Gauge,
        "filter_at_risk",
        &|filter| filter.forecast.is_some_and(GrowthForecast::is_at_risk).into(),
        "Whether a filter is nearly full, and cannot grow or lacks the memory to.",
    )?;
    for (name, counter, help) in [
        ("filter_adds", Counter::Adds, "Items passed to a filter's adds."),
        ("filter_checks", Counter::Checks, "Items passed to a filter's checks."),
        ("filter_hits", Counter::Hits, "Items that a filter's checks found."),
        ("filter_adds_refused", Counter::Refused, "Items that a filter refused."),
    ] {
        by_key(MetricType::Counter, name, &|filter| filter.count(counter) as f64, help)?;
    }
    Ok(())
}

fn persistence(state: &ServerState, page: &mut Page<'_>) -> fmt::Result {
    let store = &state.store;
    let status = state.store.status();
    let unsaved = status.unsaved_changes(store.keyspace.changes());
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
        "The size of the values in the last snapshot.",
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
    page.counter(
        "unconfirmed_writes",
        state.stats.unconfirmed_writes.load(Relaxed),
        "Writes that got UNCONFIRMED, and may or may not be kept.",
    )?;
    page.counter("full_syncs", state.stats.full_syncs.load(Relaxed), "Snapshots sent to replicas.")
}

/// The labels let a rule combine the nodes of one cluster, or of one shard.
fn cluster(state: &ServerState, page: &mut Page<'_>) -> fmt::Result {
    let Some(cluster) = &state.cluster else { return Ok(()) };
    let (name, view) = (state.config().cluster_name.clone(), cluster.view());
    let labels = [("cluster_name", name.as_str()), ("shard", view.my_shard.as_str())];
    let health = ClusterHealth::of(cluster);
    for (kind, figures) in
        [(MetricType::Gauge, health.gauges()), (MetricType::Counter, health.counters())]
    {
        for Figure { name, value, help } in figures {
            page.labelled(kind, &format!("cluster_{name}"), [(labels, value as f64)], help)?;
        }
    }
    page.labelled(
        MetricType::Gauge,
        "cluster_last_hold_seconds",
        [(labels, cluster.stats.last_hold_microseconds.load(Relaxed) as f64 / 1e6)],
        "For how long the latest move from this node held its slots' commands.",
    )
}
