//! The configured defaults, for whatever a command does not specify about a new filter.

use crate::config::Layout;
use crate::filter::Options;
use crate::filter::bloom::FilterRequest;
use crate::state::ServerState;

pub fn default_request(state: &ServerState) -> FilterRequest {
    // Redis may create the same filter, and both should then have the same bits.
    if state.role.is_replica() {
        let options = state.redis_defaults().bloom;
        return FilterRequest { options, non_scaling: false, as_redisbloom: true, window: None };
    }
    let config = state.config();
    let options = Options::new(config.bf_error_rate.0, config.bf_initial_size)
        .expansion(config.bf_expansion_factor)
        .seed(config.bf_hash_seed);
    let as_redisbloom = config.bf_layout == Layout::Redisbloom;
    FilterRequest { options, non_scaling: false, as_redisbloom, window: None }
}
