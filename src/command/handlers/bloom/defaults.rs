//! What the options say about filters that a command does not describe itself.

use crate::command::handlers::prelude::*;
use crate::config::Layout;
use crate::filter::bloom::{FilterRequest, Options};
use crate::state::ServerState;

pub fn default_request(state: &ServerState) -> FilterRequest {
    let config = state.config();
    let options = Options::new(config.bf_error_rate.0, config.bf_initial_size)
        .expansion(config.bf_expansion_factor)
        .seed(config.bf_hash_seed);
    let as_redisbloom = config.bf_layout == Layout::Redisbloom;
    FilterRequest { options, non_scaling: false, as_redisbloom, window: None }
}

/// Whether a command may act on a filter that nobody has reserved.
pub fn allow_unreserved(state: &ServerState) -> Result {
    if state.config().bf_strict { Err(errors::FILTER_NOT_FOUND) } else { Ok(()) }
}
