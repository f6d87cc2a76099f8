//! The one pass over all filters that a scrape of the metrics makes.

use crate::glob::Glob;
use crate::keyspace::{GrowthForecast, KeyStats, Ranking, walk_all};
use crate::state::ServerState;
use crate::value::{GrowthStatus, ValueSummary};

/// The share of its capacity from which a filter is near full.
const NEAR_FULL: f64 = 0.9;
/// How many times its reservation a filter holds when it counts as overgrown.
const OVERGROWN: u64 = 10;
const MAX_LABELLED: usize = 100;
const MAX_LABELLED_KEY_BYTES: usize = 256;

#[derive(Default)]
pub struct FilterMetrics {
    pub filters: u64,
    pub items: u64,
    /// Indexed by whether the filter can grow.
    pub near_full: [u64; 2],
    /// Indexed by whether the filter is near full.
    pub growth_blocked: [u64; 2],
    pub overgrown: u64,
    /// The first filters that match `metrics-keys`, by database and key. So each scrape has the same.
    pub labelled: Vec<LabelledFilter>,
    /// How many others match.
    pub omitted: usize,
}

/// `db` and `key` are the values of labels.
pub struct LabelledFilter {
    pub db: String,
    pub key: String,
    pub stats: KeyStats,
}

impl FilterMetrics {
    pub fn collect(state: &ServerState) -> Self {
        let pattern = Some(state.config().metrics_keys.clone()).filter(|text| !text.is_empty());
        let pattern = pattern.and_then(|text| Glob::new(text.as_bytes()).ok());
        let (now, limits) = (state.clock().now(), state.growth_limits());
        let mut metrics = Self::default();
        let (mut labelled, mut offered) = (Ranking::new(MAX_LABELLED), 0);
        let is_reported = state.reported_keys();
        walk_all(&state.store.keyspace, |db, key, entry| {
            if !is_reported(key) {
                return;
            }
            let Some(summary) = entry.value.read().summary(now) else { return };
            metrics.count(&summary, GrowthForecast::of(entry, now, limits));
            if !pattern.as_ref().is_some_and(|pattern| pattern.matches(key)) {
                return;
            }
            if key.len() > MAX_LABELLED_KEY_BYTES {
                metrics.omitted += 1;
            } else {
                offered += 1;
                labelled.offer(0, db, key, || KeyStats::of(key, entry, now, limits));
            }
        });
        metrics.labelled.extend(labelled.into_leaders().into_iter().map(|(db, key, stats)| {
            LabelledFilter { db: db.to_string(), key: label_of(&key), stats }
        }));
        // Below the bound, any further offers were of keys that the walk has visited twice.
        if metrics.labelled.len() == MAX_LABELLED {
            metrics.omitted += offered - MAX_LABELLED;
        }
        metrics
    }

    fn count(&mut self, summary: &ValueSummary, forecast: Option<GrowthForecast>) {
        self.filters += 1;
        self.items = self.items.saturating_add(summary.items);
        self.overgrown += u64::from(summary.occupied > summary.reserved.saturating_mul(OVERGROWN));
        let Some(GrowthForecast { status, is_near_full, .. }) = forecast else { return };
        match status {
            GrowthStatus::Never => self.near_full[0] += u64::from(is_near_full),
            _ => self.near_full[1] += u64::from(summary.fill() >= NEAR_FULL),
        }
        self.growth_blocked[usize::from(is_near_full)] +=
            u64::from(status == GrowthStatus::Blocked);
    }
}

/// A label must be UTF-8, and two keys must not get the same. So other bytes become `\xNN`, and so
/// do control characters and the backslash.
fn label_of(key: &[u8]) -> String {
    let mut label = String::new();
    let escape = |byte: u8| format!("\\x{byte:02x}");
    for chunk in key.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_ascii_control() || character == '\\' {
                label += &escape(character as u8);
            } else {
                label.push(character);
            }
        }
        label.extend(chunk.invalid().iter().copied().map(escape));
    }
    label
}
