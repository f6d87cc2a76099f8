//! What is fixed when a filter is created: reading it from a filter, and reserving one with it.

use std::collections::HashMap;

use redis::{Cmd, FromRedisValue, Value, cmd};

use crate::cli::plan::DEFAULT_ERROR_RATE;
use crate::cli::remote::{Remote, RemoteError};
use crate::filter::bloom::Window;
use crate::filter::cuckoo::Tuning;
use crate::value::FilterType;

const DEFAULT_BUCKET_SIZE: u8 = 2;

/// What is `None` is left to the defaults.
#[derive(Clone, Copy)]
pub struct FilterSettings {
    pub kind: FilterType,
    pub error_rate: Option<f64>,
    /// 0 is non-scaling.
    pub expansion: Option<u32>,
    pub window: Option<Window>,
    pub tuning: Option<Tuning>,
}

impl FilterSettings {
    pub fn defaults(kind: FilterType) -> Self {
        Self { kind, error_rate: None, expansion: None, window: None, tuning: None }
    }

    /// Whether the capacity is more than a first guess: such a filter cannot double its room, or
    /// has been sized for the items of one window.
    pub fn relies_on_capacity(self) -> bool {
        let least_expansion = if self.kind == FilterType::Cuckoo { 1 } else { 2 };
        self.window.is_some() || self.expansion.is_some_and(|factor| factor < least_expansion)
    }

    pub fn reserve(self, key: &[u8], capacity: u64) -> Cmd {
        let mut command = cmd(&self.kind.command("RESERVE"));
        command.arg(key);
        if self.kind == FilterType::Cuckoo {
            // RedisBloom refuses a filter with fewer than two buckets.
            let bucket_size = self.tuning.map_or(DEFAULT_BUCKET_SIZE, |tuning| tuning.bucket_size);
            command
                .arg(capacity.max(2 * u64::from(bucket_size)))
                // `ERROR` rules out the redisbloom layout, so no default is sent.
                .arg(self.error_rate.map(|rate| ("ERROR", rate)))
                .arg(self.expansion.map(|factor| ("EXPANSION", factor)))
                .arg(self.tuning.map(|_| ("BUCKETSIZE", u16::from(bucket_size))))
                .arg(self.tuning.map(|tuning| ("MAXITERATIONS", tuning.max_iterations)));
        } else {
            command.arg(self.error_rate.unwrap_or(DEFAULT_ERROR_RATE)).arg(capacity);
            match self.expansion {
                Some(0) => command.arg("NONSCALING"),
                expansion => command.arg(expansion.map(|factor| ("EXPANSION", factor))),
            };
            if let Some(Window { seconds, renews }) = self.window {
                command.arg("WINDOW").arg(seconds).arg((!renews).then_some("NOREFRESH"));
            }
        }
        command
    }
}

/// A filter on the server.
pub struct ExistingFilter {
    pub settings: FilterSettings,
    /// Only mayhold has several.
    pub layout: Option<String>,
    pub capacity: u64,
    pub items: u64,
    /// The user may not run the command that tells the error rate and the window.
    pub is_partly_hidden: bool,
}

/// The reply to an `INFO` or a `STATS` command.
struct NamedFields(HashMap<String, Value>);

impl NamedFields {
    /// Returns `None` if the field is missing or null.
    fn get<T: FromRedisValue>(&self, name: &str) -> Option<T> {
        T::from_redis_value_ref(self.0.get(name)?).ok()
    }
}

impl ExistingFilter {
    pub fn read(remote: &mut Remote, key: &[u8], kind: FilterType) -> Result<Self, RemoteError> {
        let info = NamedFields(remote.query(cmd(&kind.command("INFO")).arg(key))?);
        let expansion = info.get("Expansion rate").unwrap_or(0);
        let tuning = (info.get("Bucket size").zip(info.get("Max iterations")))
            .map(|(bucket_size, max_iterations)| Tuning { bucket_size, max_iterations });
        let slots = (info.get::<u64>("Number of buckets").zip(tuning))
            .map(|(buckets, tuning)| buckets.saturating_mul(tuning.bucket_size.into()));
        let mut filter = Self {
            settings: FilterSettings {
                expansion: Some(expansion),
                tuning,
                ..FilterSettings::defaults(kind)
            },
            layout: None,
            capacity: info.get("Capacity").or(slots).unwrap_or(0),
            items: info.get("Number of items inserted").unwrap_or(0),
            is_partly_hidden: false,
        };
        match filter.read_details(remote, key) {
            Err(error) if error.reply_contains("NOPERM") => filter.is_partly_hidden = true,
            outcome => outcome?,
        }
        Ok(filter)
    }

    fn read_details(&mut self, remote: &mut Remote, key: &[u8]) -> Result<(), RemoteError> {
        let FilterSettings { kind, expansion, .. } = self.settings;
        match query_if_known(remote, cmd(&kind.command("STATS")).arg(key))? {
            Some(stats) => self.add_stats(&NamedFields(stats)),
            None if kind == FilterType::Bloom => {
                // RedisBloom gives the first sub-filter of a scaling filter half the rate.
                let factor = if expansion == Some(0) { 1.0 } else { 2.0 };
                self.settings.error_rate = first_rate(remote, key)?.map(|rate| rate * factor);
            }
            None => {}
        }
        Ok(())
    }

    fn add_stats(&mut self, stats: &NamedFields) {
        // Such a value only stands in for a filter, and its settings are not that filter's.
        if stats.get::<String>("state").is_some_and(|state| state == "unavailable") {
            self.settings = FilterSettings::defaults(self.settings.kind);
            return;
        }
        self.layout = stats.get("layout");
        self.capacity = stats.get("capacity").unwrap_or(self.capacity);
        self.settings.error_rate = stats.get("error_rate");
        let window = stats.get("window").zip(stats.get("refresh"));
        self.settings.window = window.map(|(seconds, renews)| Window { seconds, renews });
        // Guava's filters do not grow, but they refuse no add either, as a non-scaling one would.
        if self.layout.as_deref() == Some("guava") {
            self.settings.expansion = None;
        }
    }
}

/// Returns the error rate of a Bloom filter's first sub-filter.
fn first_rate(remote: &mut Remote, key: &[u8]) -> Result<Option<f64>, RemoteError> {
    let lines: Option<Vec<String>> = query_if_known(remote, cmd("BF.DEBUG").arg(key))?;
    let mut words = lines.iter().flatten().flat_map(|line| line.split(' '));
    Ok(words.find_map(|word| word.strip_prefix("ratio:")?.parse().ok()))
}

/// Returns `None` if the server does not have the command.
fn query_if_known<T: FromRedisValue>(
    remote: &mut Remote,
    command: &Cmd,
) -> Result<Option<T>, RemoteError> {
    match remote.query(command) {
        Err(error) if error.is_unknown_command() => Ok(None),
        outcome => outcome.map(Some),
    }
}
