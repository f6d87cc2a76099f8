//! What a command asks of a new cuckoo filter, with the configured defaults for the rest.

use crate::command::arguments::float;
use crate::command::handlers::prelude::*;
use crate::config::Layout;
use crate::filter::cuckoo::{CuckooSpec, Tuning};
use crate::filter::{self, MIN_CUCKOO_ERROR_RATE, Options};
use crate::state::ServerState;
use crate::value::{FilterType, ValueSpec};

#[derive(Clone, Copy, Default)]
pub struct CuckooRequest {
    pub capacity: Option<i64>,
    pub error_rate: Option<f64>,
    pub expansion: Option<u16>,
    pub bucket_size: Option<u8>,
    pub max_iterations: Option<u16>,
}

impl CuckooRequest {
    /// `classic_range_error` is the reply to a capacity that RedisBloom's layout does not allow.
    pub fn spec(self, state: &ServerState, classic_range_error: Error) -> Result<CuckooSpec> {
        let config = state.config();
        let capacity = self.capacity.map_or(config.cf_initial_size, |items| items.max(0) as u64);
        let expansion = self.expansion.unwrap_or(config.cf_expansion_factor);
        let tuning = Tuning {
            bucket_size: self.bucket_size.unwrap_or(config.cf_bucket_size),
            max_iterations: self.max_iterations.unwrap_or(config.cf_max_iterations),
        };
        // RedisBloom's layout cannot hold a chosen rate.
        if config.bf_layout == Layout::Redisbloom && self.error_rate.is_none() {
            return CuckooSpec::classic(capacity, expansion, tuning).ok_or(classic_range_error);
        }
        let options = Options::new(self.error_rate.unwrap_or(config.cf_error_rate.0), capacity);
        let options = options.expansion(expansion.into()).seed(config.bf_hash_seed);
        CuckooSpec::native(options, tuning).map_err(|error| match error {
            filter::Error::Capacity => errors::CUCKOO_CAPACITY_RANGE,
            error => error.into(),
        })
    }
}

/// Reads the value of the option `ERROR`.
pub fn parse_error_rate(argument: &[u8]) -> Result<f64> {
    let rate = float(argument).ok_or(errors::INSERT_BAD_RATE)?;
    let is_in_range = (MIN_CUCKOO_ERROR_RATE..1.0).contains(&rate);
    if is_in_range { Ok(rate) } else { Err(filter::Error::CuckooErrorRate.into()) }
}

pub fn create(context: &mut Context<'_, '_>, key: &[u8], spec: CuckooSpec) -> Result {
    context.require_replica_format(FilterType::Cuckoo.first_format())?;
    Ok(context.writer().create(key, ValueSpec::Cuckoo(spec), None)?)
}
