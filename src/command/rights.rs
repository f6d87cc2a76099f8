//! Whether a user's rules allow a request, and what is said and logged if they do not.

use super::client_info::client_info_line;
use super::context::Caller;
use super::definition::Command;
use super::errors::{Error, truncated, truncated_text};
use super::flags::{ADMIN, NO_AUTH};
use super::session::Session;
use crate::acl::{KeyAccess, User};
use crate::resp::Args;
use crate::state::{AclEvent, DenialReason, ServerState};

/// A client's name can have any length.
const MAX_LOGGED_INFO_BYTES: usize = 1 << 10;

/// The right that a user lacks.
#[derive(Clone, Copy)]
pub enum MissingRight<'a> {
    Command,
    Key(&'a [u8]),
    /// The command reaches every key, and the user's patterns do not.
    AllKeys,
    Channel(&'a [u8]),
}

impl MissingRight<'_> {
    /// The reply of `ACL DRYRUN`.
    pub fn describe(self, user: &User, command: &Command) -> String {
        let action = match self {
            Self::Command => format!("run the '{}' command", command.name),
            Self::AllKeys => format!("run the '{}' command, which reaches all keys", command.name),
            Self::Key(key) => format!("access the '{}' key", truncated_text(key)),
            Self::Channel(channel) => format!("access the '{}' channel", truncated_text(channel)),
        };
        format!("User {} has no permissions to {action}", user.name())
    }

    fn error(self, user: &User, command: &Command, caller: Caller) -> Error {
        let text = match (self, caller) {
            (_, Caller::Transaction) => format!(
                "ACLs rules changed between the moment the transaction was accumulated and the EXEC call. \
                 This command is no longer allowed for the following reason: no permission to {}",
                match self {
                    Self::Command => "execute the command or subcommand",
                    Self::Key(_) | Self::AllKeys => "touch the specified keys",
                    Self::Channel(_) => "access one of the channels used as arguments",
                }
            ),
            (Self::Key(_), _) => "No permissions to access a key".into(),
            (Self::Channel(_), _) => "No permissions to access a channel".into(),
            (Self::Command | Self::AllKeys, _) => self.describe(user, command),
        };
        Error::new(match caller {
            Caller::Script { .. } => format!("ERR ACL failure in script: {text}"),
            Caller::Client | Caller::Transaction => format!("NOPERM {text}"),
        })
    }
}

/// Decides on adds or checks without looking up the command's name. If this is false, [`check`] may
/// still allow a request, or says why not.
#[inline(always)]
pub fn allow_batched<'a>(
    user: &User,
    command: &Command,
    mut requests: impl Iterator<Item = Args<'a>>,
) -> bool {
    command.is_batched()
        && command.number.is_some_and(|number| user.may_run_number(number))
        && requests.all(|args| user.may_access_key(&args[1], command.key_access[0]))
}

/// The request's arity must have been checked.
pub fn check<'a>(user: &User, command: &Command, args: Args<'a>) -> Result<(), MissingRight<'a>> {
    if command.has(NO_AUTH) {
        return Ok(());
    }
    if !user.may_run(command.name, args.get(1)) {
        return Err(MissingRight::Command);
    }
    if command.access_to_all_keys.is_some_and(|needed| !may_reach_all_keys(user, command, needed)) {
        return Err(MissingRight::AllKeys);
    }
    check_keys(user, command, args)?;
    let forbidden = command.channels(args).find(|channel| !user.may_use_channel(channel));
    forbidden.map_or(Ok(()), |channel| Err(MissingRight::Channel(channel)))
}

/// For a command that the user may run, and that reaches keys which it does not name.
fn may_reach_all_keys(user: &User, command: &Command, needed: KeyAccess) -> bool {
    if command.has(ADMIN) {
        may_administer_all_keys(user, command.name, needed)
    } else {
        user.may_access_all_keys(needed)
    }
}

/// Replicas, Sentinels and exporters log in as users without key patterns, so a rule that names the
/// command is enough. `REPLICAOF` is the only such command that writes. A user without key patterns
/// gets it from a category too, since a Sentinel with `+@all` would otherwise fail at a failover.
fn may_administer_all_keys(user: &User, command: &str, needed: KeyAccess) -> bool {
    user.may_access_all_keys(needed)
        || user.may_run_by_name(command)
        || (needed == KeyAccess::WRITE && !user.has_key_patterns())
}

/// Whether the user may go on receiving what `MONITOR`, a sync or a backup sends.
pub fn may_stream(user: &User, command: &str) -> bool {
    user.may_run(command, None) && may_administer_all_keys(user, command, KeyAccess::READ)
}

#[inline]
fn check_keys<'a>(user: &User, command: &Command, args: Args<'a>) -> Result<(), MissingRight<'a>> {
    let [needed_by_first, needed_by_rest] = command.key_access;
    let mut needed = command.key_access_of.map_or(needed_by_first, |access_of| access_of(args));
    for key in command.keys(args) {
        if !user.may_access_key(key, needed) {
            return Err(MissingRight::Key(key));
        }
        needed = needed_by_rest;
    }
    Ok(())
}

/// Logs that a request is denied, and returns its error.
#[cold]
pub fn deny(
    state: &ServerState,
    session: &Session,
    caller: Caller,
    command: &Command,
    missing: MissingRight<'_>,
) -> Error {
    let user = session.user();
    let (reason, object) = match missing {
        MissingRight::Command | MissingRight::AllKeys => {
            (DenialReason::Command, command.name.as_bytes())
        }
        MissingRight::Key(key) => (DenialReason::Key, key),
        MissingRight::Channel(channel) => (DenialReason::Channel, channel),
    };
    log_denial(state, session, caller, reason, object, user.name().as_bytes());
    missing.error(user, command, caller)
}

pub fn log_denial(
    state: &ServerState,
    session: &Session,
    caller: Caller,
    reason: DenialReason,
    object: &[u8],
    username: &[u8],
) {
    let context = match caller {
        Caller::Script { .. } => "lua",
        Caller::Client if !session.is_in_transaction() => "toplevel",
        Caller::Client | Caller::Transaction => "multi",
    };
    let (object, username) = (truncated(object).into(), truncated(username).into());
    session.publish_activity(None);
    let line = client_info_line(&session.client);
    let line = line[..line.floor_char_boundary(MAX_LOGGED_INFO_BYTES)].trim_end().into();
    let event = AclEvent { reason, context, object, username };
    state.acl_log.record(event, line, state.clock().now());
}
