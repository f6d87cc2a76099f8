//! `COMMAND` and the `HELP` subcommands: the command table, as replies.

use super::prelude::*;
use crate::acl::Categories;
use crate::command::definition::{Command, KeyPositions};
use crate::command::flags::{
    ADMIN, DENY_OOM, FAST, Flags, NO_AUTH, NO_MULTI, NO_SCRIPT, READ, SCRIPT, WRITE,
};
use crate::command::table::{COMMANDS, all_commands, find_command};
use crate::command::tips::tips;
use crate::command::usage;
use crate::glob::Glob;

const FLAG_NAMES: [(Flags, &str); 9] = [
    (WRITE, "write"),
    (READ, "readonly"),
    (DENY_OOM, "denyoom"),
    (ADMIN, "admin"),
    (FAST, "fast"),
    (NO_AUTH, "no_auth"),
    (NO_MULTI, "no_multi"),
    (NO_SCRIPT, "noscript"),
    (SCRIPT, "movablekeys"),
];

/// Finds a command, or a subcommand by a name such as `client|list`.
fn find(name: &[u8]) -> Option<&'static Command> {
    let mut names = name.splitn(2, |&byte| byte == b'|');
    let command = find_command(names.next()?)?;
    names.next().map_or(Some(command), |own| command.subcommand(own))
}

pub fn count(_: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    replies.integer(COMMANDS.len());
    Ok(())
}

pub fn list(_: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let mut commands = Vec::from_iter(all_commands());
    if !args.is_empty() {
        if args.len() != 3 || keyword(&args[0]) != "FILTERBY" {
            return Err(errors::SYNTAX);
        }
        let value = &args[2];
        match keyword(&args[1]).as_str() {
            "MODULE" => {
                commands.retain(|command| matches!(command.group, "bf" | "cf") && value == b"bf")
            }
            "ACLCAT" => {
                let category = Categories::find(value).unwrap_or(Categories::NONE);
                commands.retain(|command| command.categories.intersects(category));
            }
            "PATTERN" => {
                let pattern = Glob::new(&value.to_ascii_lowercase())?;
                commands.retain(|command| pattern.matches(command.name.as_bytes()));
            }
            _ => return Err(errors::SYNTAX),
        }
    }
    replies.bulks(&commands.iter().map(|command| command.name).collect::<Vec<_>>());
    Ok(())
}

pub fn info(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let with_tips = context.state.cluster.is_some();
    if args.is_empty() {
        write_infos(COMMANDS, with_tips, replies);
        return Ok(());
    }
    replies.array(args.len());
    for name in args.iter() {
        match find(name) {
            _ if replies.overflowed() => break,
            Some(command) => write_info(command, with_tips, replies),
            None => replies.null(),
        }
    }
    Ok(())
}

fn write_infos(commands: &[Command], with_tips: bool, replies: &mut Replies) {
    replies.array(commands.len());
    commands.iter().for_each(|command| write_info(command, with_tips, replies));
}

fn write_info(command: &Command, with_tips: bool, replies: &mut Replies) {
    let flags = FLAG_NAMES.iter().filter(|(flag, _)| command.has(*flag)).map(|&(_, name)| name);
    let KeyPositions { first, last, step } = command.key_positions;
    replies.array(10);
    replies.bulk(command.name);
    replies.integer(command.arity);
    replies.status_set(&flags.collect::<Vec<_>>());
    [first, last, step].into_iter().for_each(|position| replies.integer(position));
    replies.set(command.categories.names().count());
    command.categories.names().for_each(|name| replies.status(&format!("@{name}")));
    let tips = if with_tips { tips(command.name) } else { Vec::new() };
    replies.set(tips.len());
    tips.iter().for_each(|tip| replies.bulk(tip));
    // The key specifications.
    replies.set(usize::from(first > 0));
    if first > 0 {
        replies.map(3);
        replies.bulk("flags");
        replies.status_set(&[if command.has(WRITE) { "RW" } else { "RO" }]);
        write_key_search("begin_search", "index", &[("index", first)], replies);
        let last_key = if last < 0 { last } else { last - first };
        write_key_search(
            "find_keys",
            "range",
            &[("lastkey", last_key), ("keystep", step), ("limit", 0)],
            replies,
        );
    }
    write_infos(command.subcommands, with_tips, replies);
}

fn write_key_search(step: &str, kind: &str, spec: &[(&str, i32)], replies: &mut Replies) {
    replies.bulk(step);
    replies.map(2);
    ["type", kind, "spec"].into_iter().for_each(|text| replies.bulk(text));
    replies.map(spec.len());
    for &(name, value) in spec {
        replies.bulk(name);
        replies.integer(value);
    }
}

pub fn docs(_: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let commands: Vec<_> = if args.is_empty() {
        COMMANDS.iter().collect()
    } else {
        args.iter().filter_map(find).collect()
    };
    write_docs(commands.into_iter(), replies);
    Ok(())
}

fn write_docs(commands: impl ExactSizeIterator<Item = &'static Command>, replies: &mut Replies) {
    replies.map(commands.len());
    for command in commands {
        if replies.overflowed() {
            return;
        }
        let has_arguments = !command.usage.is_empty();
        let has_subcommands = !command.subcommands.is_empty();
        replies.bulk(command.name);
        replies.map(3 + usize::from(has_arguments) + usize::from(has_subcommands));
        // redis-cli hides commands that are newer than the server, so `since` is the oldest
        // version.
        ["summary", command.summary, "since", "1.0.0", "group", command.group]
            .into_iter()
            .for_each(|text| replies.bulk(text));
        if has_arguments {
            replies.bulk("arguments");
            usage::write(&usage::parse(command.usage), replies);
        }
        if has_subcommands {
            replies.bulk("subcommands");
            write_docs(command.subcommands.iter(), replies);
        }
    }
}

pub fn get_keys(_: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    match Command::resolve(find_command(&args[0]), args) {
        Err(_) => return Err(errors::INVALID_COMMAND),
        Ok(command) if command.key_positions == KeyPositions::NONE && !command.has(SCRIPT) => {
            return Err(errors::NO_KEY_ARGUMENTS);
        }
        Ok(command) if !command.accepts_argument_count(args.len()) => {
            return Err(errors::INVALID_COMMAND_ARITY);
        }
        Ok(command) => {
            replies.array(command.keys(args).len());
            command.keys(args).for_each(|key| replies.bulk(key));
        }
    }
    Ok(())
}

pub fn help(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    let parent = context
        .session
        .last_command
        .and_then(|name| find_command(name.split_once('|')?.0.as_bytes()));
    let parent = parent.expect("only subcommands have this handler");
    replies.array(1 + 2 * parent.subcommands.len());
    replies.status(&format!(
        "{} <subcommand> [<argument> ...], where the subcommand is one of:",
        parent.name.to_uppercase()
    ));
    for command in parent.subcommands {
        replies.status(
            format!("{} {}", command.short_name().to_uppercase(), command.usage).trim_end(),
        );
        replies.status(&format!("    {}.", command.summary));
    }
    Ok(())
}
