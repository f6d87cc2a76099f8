//! The subcommands of `CLIENT`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::prelude::*;
use crate::command::Session;
use crate::command::client_info::client_info_line;
use crate::state::{Client, ClientState, ClientType, Labels};

pub fn id(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    replies.integer(context.session.client.id);
    Ok(())
}

pub fn set_name(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    rename(context.session, checked_name(&args[0])?);
    replies.ok();
    Ok(())
}

pub fn get_name(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    match context.session.client.labels.lock().name.as_str() {
        "" => replies.null(),
        name => replies.bulk(name),
    }
    Ok(())
}

pub fn set_info(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let field: fn(&mut Labels) -> &mut String = match keyword(&args[0]).as_str() {
        "LIB-NAME" => |labels| &mut labels.library,
        "LIB-VER" => |labels| &mut labels.library_version,
        _ => return Err(Error::about("Unrecognized option", &args[0])),
    };
    let label = checked_label(&errors::truncated_text(&args[0]), &args[1])?;
    update_labels(context.session, |labels| *field(labels) = label);
    replies.ok();
    Ok(())
}

pub fn info(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    context.session.publish_activity(None);
    replies.verbatim(&client_info_line(&context.session.client));
    Ok(())
}

pub fn list(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    context.session.publish_activity(None);
    let mut clients = context.state.clients.list();
    match (args.get(0).map(keyword).as_deref(), args.len()) {
        (None, _) => {}
        (Some("TYPE"), 2) => {
            let types = parse_client_types(&args[1])?;
            clients.retain(|client| types.contains(&client.client_type()));
        }
        (Some("ID"), 2..) => {
            let ids: Option<ahash::AHashSet<_>> = args.skip(1).iter().map(parse_integer).collect();
            let ids = ids.ok_or(errors::INVALID_CLIENT_ID)?;
            clients.retain(|client| ids.contains(&(client.id as i64)));
        }
        _ => return Err(errors::SYNTAX),
    }
    replies.verbatim(&clients.iter().map(|client| client_info_line(client)).collect::<String>());
    Ok(())
}

pub fn kill(context: &mut Context<'_, '_>, mut args: Args<'_>, replies: &mut Replies) -> Result {
    let mut clients = context.state.clients.list();
    if args.len() == 1 {
        clients.retain(|client| client.peer.remote.matches_text(&args[0]));
        close(context.session, clients.first().ok_or(errors::NO_SUCH_CLIENT)?);
        replies.ok();
        return Ok(());
    }
    // As in Redis, if a filter is given twice, the last value counts.
    let mut id = None;
    let mut remote = None;
    let mut local = None;
    let mut min_age = 0;
    let mut types = None;
    let mut username = None;
    let mut skip_me = true;
    while let Some(option) = args.pop_front() {
        let value = args.pop_front().ok_or(errors::SYNTAX)?;
        match (keyword(option).as_str(), keyword(value).as_str()) {
            ("ID", _) => {
                id =
                    Some(parse_integer(value).filter(|&id| id > 0).ok_or(errors::CLIENT_ID_RANGE)?
                        as u64)
            }
            ("TYPE", _) => types = Some(parse_client_types(value)?),
            ("USER", _) if context.state.users.get(value).is_some() => username = Some(value),
            ("USER", _) => return Err(Error::about("No such user", value)),
            ("ADDR", _) => remote = Some(value),
            ("LADDR", _) => local = Some(value),
            ("MAXAGE", _) => {
                min_age =
                    parse_integer(value).filter(|&age| age > 0).ok_or(errors::BAD_MAX_AGE)? as u64
            }
            ("SKIPME", answer @ ("YES" | "NO")) => skip_me = answer == "YES",
            _ => return Err(errors::SYNTAX),
        }
    }
    clients.retain(|client| {
        types.is_none_or(|types| types.contains(&client.client_type()))
            && id.is_none_or(|id| id == client.id)
            && username.is_none_or(|name| name == client.username.lock().as_bytes())
            && remote.is_none_or(|remote| client.peer.remote.matches_text(remote))
            && local.is_none_or(|local| client.peer.local.matches_text(local))
            && client.connected.elapsed().as_secs() >= min_age
            && !(skip_me && client.id == context.session.client.id)
    });
    clients.iter().for_each(|client| close(context.session, client));
    // `TYPE MASTER` closes the link to the primary, unless an id, user or address narrows the filter.
    let targets_primary_link = types.is_some_and(<[_]>::is_empty)
        && (id, username, remote, local) == (None, None, None, None);
    replies.integer(
        clients.len() + usize::from(targets_primary_link && context.state.role.break_link(false)),
    );
    Ok(())
}

pub fn no_evict(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    context.session.client.no_evict.store(on_or_off(&args[0])?, Relaxed);
    replies.ok();
    Ok(())
}

pub fn no_touch(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    context.session.no_touch = on_or_off(&args[0])?;
    replies.ok();
    Ok(())
}

/// mayhold sends no invalidations, so it accepts tracking only with `OPTIN`. In that mode only a
/// read that follows `CLIENT CACHING` is tracked, and [`caching`] always fails.
pub fn tracking(_: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let mut rest = args.skip(1);
    let mut opts_in = false;
    while let Some(option) = rest.pop_front() {
        match keyword(option).as_str() {
            "OPTIN" => opts_in = true,
            "NOLOOP" => {}
            "REDIRECT" => drop(integer(rest.pop_front().ok_or(errors::SYNTAX)?)?),
            "OPTOUT" | "BCAST" | "PREFIX" => return Err(errors::TRACKING_NEEDS_OPTIN),
            _ => return Err(errors::SYNTAX),
        }
    }
    if on_or_off(&args[0])? && !opts_in {
        return Err(errors::TRACKING_NEEDS_OPTIN);
    }
    replies.ok();
    Ok(())
}

pub fn caching(_: &mut Context<'_, '_>, _: Args<'_>, _: &mut Replies) -> Result {
    Err(errors::NO_CACHING)
}

pub(super) fn checked_name(text: &[u8]) -> Result<String> {
    checked_label("Client names", text)
}

pub(super) fn rename(session: &mut Session, name: String) {
    update_labels(session, |labels| labels.name = name);
}

fn on_or_off(argument: &[u8]) -> Result<bool> {
    match keyword(argument).as_str() {
        "ON" => Ok(true),
        "OFF" => Ok(false),
        _ => Err(errors::SYNTAX),
    }
}

fn checked_label(what: &str, text: &[u8]) -> Result<String> {
    let label = str::from_utf8(text).ok().filter(|_| text.iter().all(u8::is_ascii_graphic));
    label.map(String::from).ok_or_else(|| {
        Error::new(format!("ERR {what} cannot contain spaces, newlines or special characters."))
    })
}

fn update_labels(session: &mut Session, change: impl FnOnce(&mut Labels)) {
    let mut labels = session.client.labels.lock();
    change(&mut labels);
    session.label_bytes = labels.name.len() + labels.library.len() + labels.library_version.len();
}

/// Returns the client types that a `TYPE` filter selects. `MASTER` selects none, because the link
/// to the primary is not in the list of clients.
fn parse_client_types(name: &[u8]) -> Result<&'static [ClientType]> {
    match keyword(name).as_str() {
        "NORMAL" => Ok(&[ClientType::Normal, ClientType::Blocked, ClientType::Monitor]),
        "PUBSUB" => Ok(&[ClientType::Subscriber]),
        "REPLICA" | "SLAVE" => Ok(&[ClientType::Replica]),
        "MASTER" => Ok(&[]),
        _ => Err(Error::about("Unknown client type", name)),
    }
}

/// A client that closes itself still gets its reply.
fn close(session: &mut Session, client: &Arc<Client>) {
    if client.id == session.client.id {
        session.close_after_replies = true
    } else {
        client.advance_to(ClientState::Closing)
    }
}
