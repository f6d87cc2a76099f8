//! Finds the filters that are at risk, and decides which of them the server log names.
//!
//! A background job searches for them, so that adds pay nothing, and a filter is also found when
//! others have taken the memory that it will need.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::config::Db;
use crate::keyspace::{HashedKey, KeyHash, KeyStats, Keyspace, Ranking, is_at_risk, walk_all};
use crate::value::GrowthLimits;

const MAX_NAMES: usize = 5;
const NAMES_PERIOD: Duration = Duration::from_secs(60);
const REPEAT_AFTER: Duration = Duration::from_secs(3_600);
const MAX_NAME_BYTES: usize = 128;
const MIN_PAUSE: Duration = Duration::from_secs(1);
/// This keeps the searches to about a hundredth of a core. Their own times would be a poor guide,
/// since they include waits for shards and for a core.
const PAUSE_PER_KEY: Duration = Duration::from_micros(30);

/// Only the job takes this lock, so it may keep it while it locks shards.
#[derive(Default)]
pub struct RiskLog(Mutex<History>);

#[derive(Default)]
struct History {
    next_search: Option<Instant>,
    /// When each filter was named, within [`REPEAT_AFTER`]. The limit on names keeps this small.
    named: HashMap<(Db, KeyHash), Instant>,
}

impl RiskLog {
    /// Returns the lines that are due. This may wait for shards.
    pub fn take_report(
        &self,
        keyspace: &Keyspace,
        limits: GrowthLimits,
        is_reported: impl Fn(&[u8]) -> bool,
    ) -> Vec<String> {
        let History { next_search, named } = &mut *self.0.lock();
        let (clock, started) = (keyspace.clock(), keyspace.clock().instant());
        named.retain(|_, when| started - *when < REPEAT_AFTER);
        let allowed =
            MAX_NAMES - named.values().filter(|when| started - **when < NAMES_PERIOD).count();
        if allowed == 0 || next_search.is_some_and(|next| started < next) {
            return Vec::new();
        }
        let (mut largest, mut found, now) = (Ranking::new(allowed), 0, clock.now());
        let mut keys = 0_u32;
        walk_all(keyspace, |db, key, entry| {
            keys = keys.saturating_add(1);
            if is_at_risk(entry, now, limits)
                && is_reported(key)
                && !named.contains_key(&(db, HashedKey::new(key).hash()))
            {
                found += 1;
                largest.offer(entry.memory(key), db, key, || KeyStats::of(key, entry, now, limits));
            }
        });
        let ended = clock.instant();
        *next_search = Some(ended + MIN_PAUSE.max(PAUSE_PER_KEY * keys));
        let mut lines = Vec::new();
        for (db, key, stats) in largest.into_leaders() {
            named.insert((db, HashedKey::new(&key).hash()), ended);
            lines.extend(describe(db, &key, &stats, limits.free));
        }
        if found > allowed {
            let more = found - allowed;
            lines.push(format!("further filters at risk: {more}; see mayhold top --at-risk"));
        }
        lines
    }
}

fn describe(db: Db, key: &[u8], stats: &KeyStats, free: u64) -> Option<String> {
    let growth = stats.forecast?.growth;
    let name = String::from_utf8_lossy(&key[..key.len().min(MAX_NAME_BYTES)]);
    let cut = if key.len() > MAX_NAME_BYTES { "..." } else { "" };
    let problem = match growth.charge() {
        None => "cannot grow".into(),
        Some(bytes) => {
            format!(
                "its growth will not fit: it needs {bytes} bytes, and 'maxmemory' leaves {free}"
            )
        }
    };
    Some(format!(
        "the filter {name:?}{cut} in db {db} is nearly full (items: {}, room left: {}), and {problem}",
        stats.summary.items,
        growth.room(),
    ))
}

#[cfg(test)]
mod tests {
    use crate::testing::TestServer;

    fn report_after(server: &TestServer, milliseconds: u64) -> Vec<String> {
        server.clock.advance(milliseconds);
        let state = &server.state;
        state.risk_log.take_report(
            &state.store.keyspace,
            state.growth_limits(),
            state.reported_keys(),
        )
    }

    #[test]
    fn a_filter_is_named_once_an_hour_while_it_is_at_risk() {
        let server = TestServer::new(&[]);
        server.run("BF.RESERVE grows 0.001 2; BF.MADD grows a b");
        server.run("SELECT 2; BF.RESERVE \"a\\nb\" 0.001 2 NONSCALING; BF.ADD \"a\\nb\" a");
        assert!(report_after(&server, 0).is_empty());
        server.run("SELECT 2; BF.ADD \"a\\nb\" b");
        assert!(report_after(&server, 999).is_empty());
        let full =
            r#"the filter "a\nb" in db 2 is nearly full (items: 2, room left: 0), and cannot grow"#;
        assert_eq!(report_after(&server, 1), [full]);
        server.run("CONFIG SET maxmemory 1");
        let [blocked] = &report_after(&server, 1_000)[..] else { panic!("one line is due") };
        assert!(blocked.starts_with("the filter \"grows\" in db 0 "), "{blocked}");
        assert!(blocked.ends_with("bytes, and 'maxmemory' leaves 0"), "{blocked}");
        server.run("CONFIG SET maxmemory 0");
        assert!(report_after(&server, 3_590_000).is_empty());
        assert_eq!(report_after(&server, 20_000), [full]);
    }

    #[test]
    fn of_many_filters_five_are_named_each_minute_and_the_largest_first() {
        let server = TestServer::new(&[]);
        let create = |key| format!("BF.INSERT {key} CAPACITY 1 NONSCALING ITEMS a;");
        server.run(&String::from_iter((0..2_000).map(|key| create(key.to_string()))));
        server.run(&create("x".repeat(5_000)));
        let lines = Vec::from_iter((0..600).flat_map(|_| report_after(&server, 1_000)));
        assert_eq!(lines.len(), 10 * 6);
        assert!(lines[0].contains("xxx\"... in db 0") && lines[0].len() < 250, "{}", lines[0]);
        assert_eq!(lines[5], "further filters at risk: 1996; see mayhold top --at-risk");
        assert_eq!(std::collections::HashSet::<_>::from_iter(&lines).len(), lines.len());
    }
}
