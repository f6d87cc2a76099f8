//! The subcommands of `ACL`.

use ring::rand::{SecureRandom, SystemRandom};

use super::prelude::*;
use crate::acl::{Categories, DEFAULT_USER, UserError};
use crate::command::deferred::Deferred;
use crate::command::definition::Command;
use crate::command::errors::truncated_text;
use crate::command::revocation::refresh_user;
use crate::command::rights;
use crate::command::table::{all_commands, find_command};
use crate::state::AclLogEntry;

const DEFAULT_LOG_COUNT: i64 = 10;
const DEFAULT_PASSWORD_BITS: i64 = 256;
const MAX_PASSWORD_BITS: i64 = 4_096;

pub fn set_user(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let (name, rules) = (&args[0], args.skip(1));
    let channels = context.state.config().acl_pubsub_default;
    context.state.users.set(name, rules.iter(), channels).map_err(|error| match error {
        UserError::Rule { index, cause } => Error::new(format!(
            "ERR Error in ACL SETUSER modifier '{}': {cause}",
            truncated_text(&rules[index])
        )),
        _ => Error::new(format!("ERR {error}")),
    })?;
    apply_to_connections(context, |user| user == name);
    replies.ok();
    Ok(())
}

pub fn delete_users(
    context: &mut Context<'_, '_>,
    args: Args<'_>,
    replies: &mut Replies,
) -> Result {
    if args.iter().any(|name| name == DEFAULT_USER.as_bytes()) {
        return Err(errors::DELETING_DEFAULT_USER);
    }
    let deleted = args.iter().filter(|name| context.state.users.delete(name));
    let deleted = ahash::AHashSet::from_iter(deleted);
    apply_to_connections(context, |user| deleted.contains(user));
    replies.integer(deleted.len());
    Ok(())
}

pub fn get_user(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let Some(user) = context.state.users.get(&args[0]) else {
        replies.null();
        return Ok(());
    };
    replies.map(6);
    replies.bulk("flags");
    let flags = user.flags();
    replies.set(flags.len());
    flags.into_iter().for_each(|flag| replies.bulk(flag));
    replies.bulk("passwords");
    replies.bulks(&user.password_hashes());
    replies.bulk("commands");
    replies.bulk(user.command_rules().join(" "));
    replies.bulk("keys");
    replies.bulk(user.key_rules().join(&b' '));
    replies.bulk("channels");
    replies.bulk(user.channel_rules().join(&b' '));
    replies.bulk("selectors");
    replies.array(0);
    Ok(())
}

pub fn list(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    let users = context.state.users.list();
    replies.array(users.len());
    users.iter().for_each(|user| replies.bulk(user.line()));
    Ok(())
}

pub fn users(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    let users = context.state.users.list();
    replies.array(users.len());
    users.iter().for_each(|user| replies.bulk(&**user.name()));
    Ok(())
}

pub fn who_am_i(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    replies.bulk(&**context.session.user().name());
    Ok(())
}

pub fn categories(_: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let names = match optional_argument("CAT", args)? {
        None => Vec::from_iter(Categories::all().map(|(_, name)| name)),
        Some(name) => {
            let category =
                Categories::find(name).ok_or_else(|| Error::about("Unknown category", name))?;
            let members = all_commands().filter(|command| command.categories.intersects(category));
            members.map(|command| command.name).collect()
        }
    };
    replies.bulks(&names);
    Ok(())
}

pub fn dry_run(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let not_found =
        |what, name| Error::new(format!("ERR {what} '{}' not found", truncated_text(name)));
    let user = context.state.users.get(&args[0]).ok_or_else(|| not_found("User", &args[0]))?;
    let request = args.skip(1);
    let command = Command::resolve(find_command(&request[0]), request)
        .map_err(|_| not_found("Command", &request[0]))?;
    if !command.accepts_argument_count(request.len()) {
        return Err(Error::arity(command.name));
    }
    match rights::check(&user, command, request) {
        Ok(()) => replies.ok(),
        Err(missing) => replies.bulk(missing.describe(&user, command)),
    }
    Ok(())
}

pub fn log(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let count = match optional_argument("LOG", args)? {
        Some(argument) if keyword(argument) == "RESET" => {
            context.state.acl_log.clear();
            replies.ok();
            return Ok(());
        }
        Some(count) => integer(count)?,
        None => DEFAULT_LOG_COUNT,
    };
    let entries = context.state.acl_log.latest(count.max(0) as usize);
    let now = context.state.clock().now();
    replies.array(entries.len());
    entries.into_iter().for_each(|entry| write_log_entry(entry, now, replies));
    Ok(())
}

pub fn generate_password(_: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let bits = optional_argument("GENPASS", args)?.map_or(Ok(DEFAULT_PASSWORD_BITS), integer)?;
    if !(1..=MAX_PASSWORD_BITS).contains(&bits) {
        return Err(errors::BAD_PASSWORD_BITS);
    }
    let mut bytes = vec![0; (bits as usize).div_ceil(8)];
    SystemRandom::new().fill(&mut bytes).map_err(|_| errors::NO_RANDOM_BYTES)?;
    replies.bulk(&hex::encode(bytes)[..(bits as usize).div_ceil(4)]);
    Ok(())
}

pub fn load(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    context.state.config().acl_path().ok_or(errors::NO_ACL_FILE)?;
    context.defer(Deferred::LoadUsers, replies);
    Ok(())
}

pub fn save(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    let path = context.state.config().acl_path().ok_or(errors::NO_ACL_FILE)?;
    context.defer(Deferred::SaveUsers(path), replies);
    Ok(())
}

/// The rest of this client's transaction is subject to the change too.
fn apply_to_connections(context: &mut Context<'_, '_>, is_changed: impl Fn(&[u8]) -> bool) {
    context.state.clients.wake_by_user(is_changed);
    refresh_user(context.state, context.session);
}

fn optional_argument<'a>(subcommand: &str, args: Args<'a>) -> Result<Option<&'a [u8]>> {
    if args.len() > 1 {
        return Err(Error::new(format!(
            "ERR unknown subcommand or wrong number of arguments for '{subcommand}'. Try ACL HELP."
        )));
    }
    Ok(args.get(0))
}

fn write_log_entry(entry: AclLogEntry, now: u64, replies: &mut Replies) {
    let AclLogEntry { id, event, count, client_info, created, updated } = entry;
    replies.map(10);
    replies.bulk("count");
    replies.integer(count);
    ["reason", event.reason.name(), "context", event.context, "object"]
        .into_iter()
        .for_each(|text| replies.bulk(text));
    replies.bulk(event.object);
    replies.bulk("username");
    replies.bulk(event.username);
    replies.bulk("age-seconds");
    replies.double(now.saturating_sub(updated) as f64 / 1e3);
    replies.bulk("client-info");
    replies.bulk(client_info);
    let numbers =
        [("entry-id", id), ("timestamp-created", created), ("timestamp-last-updated", updated)];
    for (name, number) in numbers {
        replies.bulk(name);
        replies.integer(number);
    }
}
