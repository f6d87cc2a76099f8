//! The gate: the checks that all commands share, which decide whether a caller may run one now.
//!
//! Each request passes [`admit`], whether it comes from a client, a transaction or a script. A
//! batch (consecutive adds, or consecutive lookups, on one key) passes it once. A scattered batch
//! then has its other keys checked by [`admits_scattered`]. A handler can only be called with the
//! [`Admitted`] that the gate returns.
//!
//! [`lock`] checks the conditions that can change until the shards are locked: the slot, the role,
//! the log's health and the number of good replicas. [`admit`] checks the role again for each
//! command of a transaction, and the last three at a script's first write.

use super::context::Caller;
use super::definition::Command;
use super::errors::{self, Error, Result};
use super::flags::{
    AFTER_STARTUP, Flags, HEALTH_CHECK, IMMEDIATE, MAY_BE_LONG, NEEDS_DISK_SPACE, NO_AUTH,
    NO_MULTI, NO_SCRIPT, PRIMARY_ONLY, READ, READS_STRINGS, SCRIPT, SUBSCRIBER, WRITE, lock_mode,
};
use super::session::Session;
use super::{rights, routing};
use crate::keyspace::{LockMode, ShardGuard, ShardSet, WriteEffects};
use crate::resp::{Args, Requests};
use crate::state::{Permit, ServerState};

/// Proof that a request has passed the gate.
///
/// It also covers the rest of the request's batch, which has the same command, key and caller. So
/// the gate must decide on those three alone, apart from the arity, which `gather` checks for each
/// request.
#[derive(Clone, Copy)]
pub struct Admitted(&'static Command);

impl Admitted {
    #[inline]
    pub fn command(self) -> &'static Command {
        self.0
    }
}

/// Decides whether `caller` may run or queue this request. Keep the order of the checks: a request
/// that fails several gets the first one's error, so reordering them changes replies.
// Each call site passes one kind of caller, so inlining removes the other arms.
#[inline(always)]
pub fn admit(
    state: &ServerState,
    session: &Session,
    caller: Caller,
    command: &'static Command,
    args: Args<'_>,
) -> Result<Admitted> {
    if !command.accepts_argument_count(args.len()) {
        let is_script = matches!(caller, Caller::Script { .. });
        return Err(if is_script { errors::CALL_ARITY } else { Error::arity(command.name) });
    }
    match caller {
        Caller::Client if !session.is_authenticated() && !command.has(NO_AUTH) => {
            Err(errors::NO_AUTH)
        }
        Caller::Client if session.is_resp2_subscriber() && !command.has(SUBSCRIBER) => {
            Err(Error::while_subscribed(command.name))
        }
        Caller::Client if session.is_in_transaction() && command.has(NO_MULTI) => {
            Err(errors::NOT_ALLOWED_IN_MULTI)
        }
        Caller::Script { .. } if command.has(NO_SCRIPT) => Err(errors::CALL_NOT_ALLOWED),
        _ if session.user().is_unrestricted() => Ok(()),
        _ if rights::allow_batched(session.user(), command, std::iter::once(args)) => Ok(()),
        _ => rights::check(session.user(), command, args)
            .map_err(|missing| rights::deny(state, session, caller, command, missing)),
    }?;
    match caller {
        Caller::Client if !session.is_in_transaction() => Ok(()),
        // The role is checked when a command is queued and again when it runs, because an earlier
        // command of the same transaction may be REPLICAOF.
        Caller::Client if command.has(IMMEDIATE) => check_role(state, command.flags),
        Caller::Client => routing::check_queued(state, session, command, args)
            .and_then(|()| check_role(state, command.flags)),
        Caller::Transaction => check_role(state, command.flags),
        Caller::Script { may_write: false, .. } if command.has(WRITE) => {
            Err(errors::CALL_WRITE_NOT_ALLOWED)
        }
        // `EVAL` is not flagged `WRITE`, so `lock` skipped the checks for writes. They are made at
        // the script's first write instead.
        Caller::Script { has_written: false, .. } => check_server(state, command.flags),
        // After its first write, a script is not stopped halfway by the log or the replicas. The
        // role cannot change meanwhile, but it may allow only some writes.
        Caller::Script { has_written: true, .. } if command.has(PRIMARY_ONLY) => {
            check_role(state, command.flags)
        }
        Caller::Script { has_written: true, .. } => Ok(()),
    }?;
    Ok(Admitted(command))
}

/// Whether the requests of a scattered batch are all admitted, given that the first is. They differ
/// from it only in their key.
#[inline]
pub fn admits_scattered(session: &Session, first: Admitted, requests: Requests<'_>) -> bool {
    let user = session.user();
    user.is_unrestricted() || rights::allow_batched(user, first.command(), requests.iter())
}

/// Why commands do not run now.
pub enum Denied {
    Refused(Error),
    /// Other clients' long work is in the way, or the slot is held. Nothing has been done, so try
    /// again later.
    HeldUp,
}

impl From<Error> for Denied {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

/// Locks `shards` for commands with these flags, if the server can run such commands now, on the
/// session's slot.
#[inline]
pub fn lock<'a>(
    state: &'a ServerState,
    session: &Session,
    shards: ShardSet,
    flags: Flags,
    effects: &'a mut WriteEffects,
) -> std::result::Result<ShardGuard<'a>, Denied> {
    if flags & HEALTH_CHECK != 0 && state.long_scripts.is_busy() {
        return Err(errors::BUSY.into());
    }
    let guard = ShardGuard::try_lock(&state.store.keyspace, shards, lock_mode(flags), effects)
        .ok_or_else(|| held_up(state))?;
    if flags & MAY_BE_LONG != 0 && guard.would_starve_writer() {
        return Err(held_up(state));
    }
    routing::check_slot(state, session, session.slot, flags)
        .map_err(|error| if error == errors::HELD_UP { Denied::HeldUp } else { error.into() })?;
    check_server(state, flags)?;
    if state.role.is_out_of_touch(state.clock()) && flags & (READ | WRITE | SCRIPT) != 0 {
        return Err(errors::OUT_OF_TOUCH.into());
    }
    if flags & (WRITE | SCRIPT) != 0 && guard.is_recording() && state.store.log.is_congested() {
        return Err(Denied::HeldUp);
    }
    Ok(guard)
}

/// Holds up a request that may write to a key which another command works on in steps. Call with
/// the request's shards locked.
#[inline]
pub fn check_claims(
    state: &ServerState,
    command: &Command,
    args: Args<'_>,
) -> std::result::Result<(), Denied> {
    let claims = state.store.keyspace.claims();
    let is_claimed = !claims.is_empty()
        && lock_mode(command.flags) == LockMode::Write
        && claims.include_any(command.keys(args));
    if is_claimed { Err(Denied::HeldUp) } else { Ok(()) }
}

/// A request that must wait does so, unless a script has passed `busy-reply-threshold`.
#[cold]
pub fn held_up(state: &ServerState) -> Denied {
    if state.long_scripts.is_busy() { errors::BUSY.into() } else { Denied::HeldUp }
}

/// Returns the permit to keep while commands with these flags run, if they include a script.
#[inline]
pub fn script_permit(
    state: &ServerState,
    flags: Flags,
) -> std::result::Result<Option<Permit>, Denied> {
    (flags & SCRIPT != 0)
        .then(|| state.script_permits.try_take().ok_or_else(|| held_up(state)))
        .transpose()
}

/// Call with the command's shards locked, so that a primary cannot become a replica before the
/// command has finished. The log can still fail meanwhile, which the commit reports.
#[inline(always)]
fn check_server(state: &ServerState, flags: Flags) -> Result {
    check_role(state, flags)?;
    if flags & (WRITE | HEALTH_CHECK) == 0 {
        return Ok(());
    }
    let log = &state.store.log;
    let only_deletes = flags & (NEEDS_DISK_SPACE | HEALTH_CHECK) == 0;
    if let Some(failure) =
        if only_deletes { log.failure_for_deletes() } else { log.failure_for_growth() }
    {
        Err(Error::writes_refused(failure))
    } else if flags & WRITE != 0 && state.role.lacks_replicas() {
        Err(errors::NO_REPLICAS)
    } else {
        Ok(())
    }
}

#[inline]
fn check_role(state: &ServerState, flags: Flags) -> Result {
    if flags & WRITE != 0
        && state.role.is_replica()
        && (flags & PRIMARY_ONLY != 0 || !state.role.takes_own_adds())
    {
        Err(errors::READ_ONLY)
    } else if state.role.is_loading()
        && (flags & (READ | WRITE | SCRIPT) != 0
            || (flags & AFTER_STARTUP != 0 && state.role.is_starting()))
    {
        Err(errors::LOADING)
    } else if flags & READS_STRINGS != 0 && state.role.follows_redis() {
        Err(errors::STRINGS_NOT_FOLLOWED)
    } else {
        Ok(())
    }
}
