//! The one pass over all filters that a scrape of the metrics makes.

use crate::glob::Glob;
use crate::keyspace::{Figures, Outlook, Ranking, walk_all};
use crate::state::ServerState;
use crate::value::{Prospect, ValueSummary};

/// The share of its capacity from which a filter is near full.
const NEAR_FULL: f64 = 0.9;
/// How many times its reservation a filter holds when it counts as overgrown.
const OVERGROWN: u64 = 10;
const MAX_CHOSEN: usize = 100;
const MAX_CHOSEN_KEY_BYTES: usize = 256;

#[derive(Default)]
pub struct Census {
    pub filters: u64,
    pub items: u64,
    /// Indexed by whether the filter can grow.
    pub near_full: [u64; 2],
    /// Indexed by whether the filter is near full.
    pub growth_blocked: [u64; 2],
    pub overgrown: u64,
    /// The first filters that match `metrics-keys`, by database and key. So each scrape has the same.
    pub chosen: Vec<ChosenFilter>,
    /// How many others match.
    pub omitted: usize,
}

/// `db` and `key` are the values of labels.
pub struct ChosenFilter {
    pub db: String,
    pub key: String,
    pub figures: Figures,
}

impl Census {
    pub fn take(state: &ServerState) -> Self {
        let pattern = Some(state.config().metrics_keys.clone()).filter(|text| !text.is_empty());
        let pattern = pattern.and_then(|text| Glob::new(text.as_bytes()).ok());
        let (now, limits) = (state.clock().now(), state.growth_limits());
        let mut census = Self::default();
        let (mut chosen, mut offered) = (Ranking::new(MAX_CHOSEN), 0);
        walk_all(&state.store.keyspace, |db, key, entry| {
            let summary = entry.value.read().summary(now);
            census.count(&summary, Outlook::of(entry, now, limits));
            if !pattern.as_ref().is_some_and(|pattern| pattern.matches(key)) {
                return;
            }
            if key.len() > MAX_CHOSEN_KEY_BYTES {
                census.omitted += 1;
            } else {
                offered += 1;
                chosen.offer(0, db, key, || Figures::of(key, entry, now, limits));
            }
        });
        census.chosen.extend(chosen.into_leaders().into_iter().map(|(db, key, figures)| {
            ChosenFilter { db: db.to_string(), key: label_of(&key), figures }
        }));
        // Below the bound, any further offers were of keys that the walk has visited twice.
        if census.chosen.len() == MAX_CHOSEN {
            census.omitted += offered - MAX_CHOSEN;
        }
        census
    }

    fn count(&mut self, summary: &ValueSummary, outlook: Option<Outlook>) {
        self.filters += 1;
        self.items = self.items.saturating_add(summary.items);
        self.overgrown += u64::from(summary.occupied > summary.reserved.saturating_mul(OVERGROWN));
        let Some(Outlook { prospect, is_near_full, .. }) = outlook else { return };
        match prospect {
            Prospect::Never => self.near_full[0] += u64::from(is_near_full),
            _ => self.near_full[1] += u64::from(summary.fill() >= NEAR_FULL),
        }
        self.growth_blocked[usize::from(is_near_full)] += u64::from(prospect == Prospect::Blocked);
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
