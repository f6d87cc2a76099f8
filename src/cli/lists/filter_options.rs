//! The options of `mayhold add` that describe a new filter, and what it keeps of one it replaces.

use super::list::List;
use super::settings::{ExistingFilter, FilterSettings};
use crate::cli::plan::{parse_capacity, parse_error_rate};
use crate::filter::MAX_EXPANSION;
use crate::filter::bloom::Window;
use crate::value::FilterType;

/// Used when the items cannot be counted in advance, as with a pipe, or when there are none.
const DEFAULT_CAPACITY: u64 = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub enum TimeLimit {
    Unlimited,
    Seconds(u32),
}

impl TimeLimit {
    pub fn seconds(self) -> Option<u32> {
        if let Self::Seconds(seconds) = self { Some(seconds) } else { None }
    }
}

fn parse_time_limit(text: &str) -> Result<TimeLimit, String> {
    if matches!(text, "none" | "never") {
        return Ok(TimeLimit::Unlimited);
    }
    let units = [('s', 1), ('m', 60), ('h', 60 * 60), ('d', 24 * 60 * 60)];
    let scaled = units.iter().find_map(|&(unit, factor)| Some((text.strip_suffix(unit)?, factor)));
    let (number, factor) = scaled.unwrap_or((text, 1));
    let seconds = number.parse::<u32>().ok().and_then(|number| number.checked_mul(factor));
    let seconds = seconds.filter(|&seconds| seconds > 0).map(TimeLimit::Seconds);
    seconds.ok_or(
        "expected a number of seconds above 0, a time such as 15m, 12h or 7d, or none".into(),
    )
}

#[derive(clap::Args)]
#[command(next_help_heading = "A new filter")]
pub struct FilterOptions {
    /// How many items it takes before it grows, such as 10M [default: the file's number of items,
    /// or 100k for a pipe]
    #[arg(long, value_name = "N", value_parser = parse_capacity)]
    capacity: Option<u64>,
    /// The share of non-members that it may claim [default: 0.01, or the server's cf-error-rate
    /// with --cuckoo]
    #[arg(long, value_name = "P", value_parser = parse_error_rate)]
    error_rate: Option<f64>,
    /// The factor by which it grows; 0 is non-scaling [default: the server's]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_EXPANSION)))]
    expansion: Option<u32>,
    /// Forget each item this long after its last add: seconds, a time such as 15m, 12h or 7d, or
    /// none
    #[arg(long, value_name = "TIME", value_parser = parse_time_limit, conflicts_with = "cuckoo")]
    pub window: Option<TimeLimit>,
    /// Delete the whole filter after this time, or never
    #[arg(long, value_name = "TIME", value_parser = parse_time_limit)]
    pub expire: Option<TimeLimit>,
    /// Make it a cuckoo filter, from which items can be removed
    #[arg(long)]
    cuckoo: bool,
    /// Make it a Bloom filter, even if it replaces a cuckoo filter
    #[arg(long, conflicts_with = "cuckoo")]
    bloom: bool,
}

impl FilterOptions {
    /// The kind of filter that the options ask for, if any.
    pub fn kind(&self) -> Option<FilterType> {
        let is_bloom = self.bloom || self.window_seconds().is_some();
        self.cuckoo.then_some(FilterType::Cuckoo).or(is_bloom.then_some(FilterType::Bloom))
    }

    pub fn window_seconds(&self) -> Option<u32> {
        self.window?.seconds()
    }

    /// Whether an option is given that an existing filter ignores.
    pub fn has_size_or_expiry(&self) -> bool {
        self.capacity.is_some()
            || self.error_rate.is_some()
            || self.expansion.is_some()
            || self.expire.is_some()
    }

    /// Takes from `old` whatever the options neither set nor rule out.
    pub fn settings(&self, old: Option<&ExistingFilter>) -> FilterSettings {
        let old = old.map_or(FilterSettings::defaults(FilterType::Bloom), |old| old.settings);
        let kind = self.kind().unwrap_or(old.kind);
        let window = match self.window {
            Some(limit) => limit.seconds().map(|seconds| Window {
                seconds,
                renews: old.window.is_none_or(|window| window.renews),
            }),
            None => old.window.filter(|_| kind == old.kind && self.expansion != Some(0)),
        };
        // A filter with a window must be able to grow, and each kind has factors of its own.
        let is_kept = |&factor: &u32| if factor == 0 { window.is_none() } else { kind == old.kind };
        FilterSettings {
            kind,
            error_rate: self.error_rate.or(old.error_rate),
            expansion: self.expansion.or(old.expansion.filter(is_kept)),
            window,
            tuning: old.tuning.filter(|_| kind == old.kind),
        }
    }

    pub fn capacity(&self, list: &List, old: Option<&ExistingFilter>) -> Result<u64, String> {
        if let Some(capacity) = self.capacity {
            return Ok(capacity);
        }
        let items = list.count_items()?.filter(|&items| items > 0);
        Ok(match old {
            Some(old) if old.settings.relies_on_capacity() => old.capacity.max(items.unwrap_or(1)),
            _ => items.unwrap_or(DEFAULT_CAPACITY.max(old.map_or(0, |old| old.items))),
        })
    }
}
