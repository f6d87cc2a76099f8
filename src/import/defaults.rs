//! The options with which RedisBloom fills in what a command leaves out.
//!
//! Redis passes commands on as they came, so other defaults would give other bits.

use crate::config::Config;
use crate::filter::Options;
use crate::filter::bloom::{ClassicLayout, FilterSpec};
use crate::filter::cuckoo::{CuckooSpec, Tuning};
use crate::value::ValueSpec;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FilterDefaults {
    pub bloom: Options,
    /// RedisBloom 8 lowers a rate above 0.25 to that, and RedisBloom 2 does not.
    pub caps_error_rate: bool,
    pub(super) cuckoo_capacity: u64,
    pub(super) cuckoo_expansion: u16,
    pub(super) cuckoo_tuning: Tuning,
}

impl FilterDefaults {
    /// The options that [`Self::of`] reads, which have the same names in RedisBloom.
    pub const OPTIONS: [&str; 7] = [
        "bf-error-rate",
        "bf-initial-size",
        "bf-expansion-factor",
        "cf-initial-size",
        "cf-expansion-factor",
        "cf-bucket-size",
        "cf-max-iterations",
    ];

    pub fn of(config: &Config) -> Self {
        let bloom = Options::new(config.bf_error_rate.0, config.bf_initial_size);
        Self {
            bloom: bloom.expansion(config.bf_expansion_factor),
            caps_error_rate: true,
            cuckoo_capacity: config.cf_initial_size,
            cuckoo_expansion: config.cf_expansion_factor,
            cuckoo_tuning: Tuning {
                bucket_size: config.cf_bucket_size,
                max_iterations: config.cf_max_iterations,
            },
        }
    }

    /// Changes every default that affects how much a filter holds. If a command creates the same
    /// filter with these and with the real defaults, its size does not depend on them.
    pub(super) fn perturbed(mut self) -> Self {
        self.caps_error_rate = !self.caps_error_rate;
        self.bloom.capacity += 1;
        self.bloom.expansion = self.bloom.expansion.max(1);
        self.cuckoo_capacity = self.cuckoo_capacity.saturating_mul(2);
        self.cuckoo_expansion = self.cuckoo_expansion.max(1);
        self
    }

    pub(super) fn bloom_spec(self, non_scaling: bool) -> Option<ValueSpec> {
        let choose = if self.caps_error_rate {
            ClassicLayout::redisbloom
        } else {
            ClassicLayout::redisbloom_uncapped
        };
        let (layout, first_size) = choose(self.bloom, non_scaling).ok()?;
        Some(FilterSpec::Classic { layout, first_size })
            .filter(|spec| spec.is_valid())
            .map(ValueSpec::Bloom)
    }

    pub(super) fn cuckoo_spec(self) -> Option<ValueSpec> {
        let spec =
            CuckooSpec::classic(self.cuckoo_capacity, self.cuckoo_expansion, self.cuckoo_tuning);
        spec.filter(|spec| spec.is_valid()).map(ValueSpec::Cuckoo)
    }
}
