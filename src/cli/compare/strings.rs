//! One round of comparing a batch of strings on both servers.

use super::round::{State, both_present, expiry_state};
use super::verdict::Finding;
use crate::cli::remote::RemoteError;
use crate::cli::survey::{FoundString, Node, string_statuses};

/// A string that has not been confirmed yet.
pub struct StringCase<'a> {
    pub string: &'a FoundString,
    pub state: State,
}

/// Updates the state of each case. It fails only if a connection does.
pub fn examine(
    first: &mut Node,
    second: &mut Node,
    cases: &mut [StringCase<'_>],
) -> Result<(), RemoteError> {
    let strings = Vec::from_iter(cases.iter().map(|case| case.string));
    let ours = string_statuses(first, &strings)?;
    let statuses = ours.into_iter().zip(string_statuses(second, &strings)?);
    for (case, statuses) in cases.iter_mut().zip(statuses) {
        case.state = match both_present(statuses) {
            Ok((first, second)) if first.hash == second.hash => expiry_state(first, second),
            Ok(_) => State::Open(Finding::OtherString),
            Err(state) => state,
        };
    }
    Ok(())
}
