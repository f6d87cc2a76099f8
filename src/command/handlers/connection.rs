//! The handshake, authentication, and other commands about the connection's own state.

use std::sync::atomic::Ordering::Relaxed;

use super::client;
use super::prelude::*;
use crate::acl::DEFAULT_USER;
use crate::command::rights::log_denial;
use crate::config::Db;
use crate::resp::Protocol;
use crate::state::{DenialReason, REDIS_VERSION, ServerState};

/// RedisBloom 8.8.0, in the format in which Redis reports a module's version.
pub(super) const MODULE_VERSION: u32 = 80_800;

pub fn ping(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    match args.len() {
        0 | 1 if context.session.is_resp2_subscriber() => {
            replies.bulks(&[b"pong", args.get(0).unwrap_or_default()])
        }
        0 => replies.status("PONG"),
        1 => replies.bulk(&args[0]),
        _ => return Err(Error::arity("ping")),
    }
    Ok(())
}

pub fn echo(_: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    replies.bulk(&args[0]);
    Ok(())
}

pub fn select(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    if context.state.cluster.is_some() && integer(&args[0])? != 0 {
        return Err(errors::SELECT_IN_CLUSTER);
    }
    context.session.db = database(context.state, &args[0])?;
    replies.ok();
    Ok(())
}

pub fn quit(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    context.session.close_after_replies = true;
    replies.ok();
    Ok(())
}

pub fn reset(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    client::rename(context.session, String::new());
    let session = &mut *context.session;
    session.end_subscriptions_and_monitor(context.state);
    session.deliver_pushes(replies);
    session.db = 0;
    session.transaction = None;
    session.watch = None;
    session.no_touch = false;
    session.reads_from_replica = false;
    session.client.no_evict.store(false, Relaxed);
    session.protocol = Protocol::Resp2;
    replies.protocol = Protocol::Resp2;
    session.log_out(context.state);
    replies.status("RESET");
    Ok(())
}

pub fn auth(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    match args.len() {
        1 if context.state.users.default_user().accepts_any_password() => {
            return Err(errors::NO_PASSWORD_SET);
        }
        1 => log_in(context, "AUTH", DEFAULT_USER.as_bytes(), &args[0])?,
        2 => log_in(context, "AUTH", &args[0], &args[1])?,
        _ => return Err(errors::SYNTAX),
    }
    replies.ok();
    Ok(())
}

pub fn hello(context: &mut Context<'_, '_>, mut args: Args<'_>, replies: &mut Replies) -> Result {
    let protocol = match args.pop_front().map(parse_integer) {
        None => context.session.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(errors::UNSUPPORTED_PROTOCOL),
        Some(None) => return Err(errors::PROTOCOL_NOT_AN_INTEGER),
    };
    let mut credentials = None;
    let mut name = None;
    while let Some(option) = args.pop_front() {
        let mut next =
            || args.pop_front().ok_or_else(|| Error::about("Syntax error in HELLO option", option));
        match keyword(option).as_str() {
            "AUTH" => credentials = Some((next()?, next()?)),
            "SETNAME" => name = Some(client::checked_name(next()?)?),
            _ => return Err(Error::about("Syntax error in HELLO option", option)),
        }
    }
    if let Some((user, password)) = credentials {
        log_in(context, "HELLO", user, password)?;
    }
    if !context.session.is_authenticated() {
        return Err(errors::HELLO_NO_AUTH);
    }
    if let Some(name) = name {
        client::rename(context.session, name);
    }
    context.session.protocol = protocol;
    replies.protocol = protocol;

    replies.map(7);
    ["server", "redis", "version", REDIS_VERSION, "proto"]
        .into_iter()
        .for_each(|text| replies.bulk(text));
    replies.integer(protocol as u8);
    replies.bulk("id");
    replies.integer(context.session.client.id);
    let role = if context.state.role.is_replica() { "replica" } else { "master" };
    ["mode", mode_name(context.state), "role", role, "modules"]
        .into_iter()
        .for_each(|text| replies.bulk(text));
    modules(context, args, replies)
}

pub fn modules(_: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    replies.array(1);
    replies.map(4);
    ["name", "bf", "ver"].into_iter().for_each(|text| replies.bulk(text));
    replies.integer(MODULE_VERSION);
    ["path", "", "args"].into_iter().for_each(|text| replies.bulk(text));
    replies.array(0);
    Ok(())
}

pub(super) fn mode_name(state: &ServerState) -> &'static str {
    if state.cluster.is_some() { "cluster" } else { "standalone" }
}

/// Parses a database index. A cluster has only database 0.
pub(super) fn database(state: &ServerState, index: &[u8]) -> Result<Db> {
    let number = u64::try_from(integer(index)?).ok();
    number
        .filter(|&number| number == 0 || state.cluster.is_none())
        .and_then(|number| state.store.keyspace.database(number).ok())
        .ok_or(errors::DB_OUT_OF_RANGE)
}

/// After a wrong password, the connection keeps the user that it had.
fn log_in(context: &mut Context<'_, '_>, command: &str, name: &[u8], password: &[u8]) -> Result {
    let Context { state, session, caller, .. } = context;
    let login = state.users.log_in(name, password).ok_or_else(|| {
        log_denial(state, session, *caller, DenialReason::Auth, command.as_bytes(), name);
        errors::WRONG_PASSWORD
    })?;
    session.log_in(login);
    Ok(())
}
