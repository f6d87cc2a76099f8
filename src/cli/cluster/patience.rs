//! Waits out what a failover mends, and gives up on the rest.

use std::time::Instant;

use super::overview::Overview;
use crate::cli::Result;

#[derive(Default)]
pub struct Patience {
    troubled_since: Option<Instant>,
}

impl Patience {
    /// Fails with `trouble` once there has been some at each call for longer than a failover takes.
    pub fn bear(&mut self, trouble: Option<String>, overview: &Overview) -> Result {
        let Some(trouble) = trouble else {
            self.troubled_since = None;
            return Ok(());
        };
        let waited = self.troubled_since.get_or_insert_with(Instant::now).elapsed();
        if waited > overview.longest_failover() {
            return Err(
                format!("gave up after waiting for {} s. {trouble}", waited.as_secs()).into()
            );
        }
        Ok(())
    }
}
