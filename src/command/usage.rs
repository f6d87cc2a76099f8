//! Parses a command's usage line into the argument tree of `COMMAND DOCS`, from which redis-cli
//! builds its hints.
//!
//! `TOKEN` is literal, `name` is a value, `[a | b]` is optional, `<a | b>` is required, and `...`
//! repeats what precedes it.

use std::iter::Peekable;

use crate::resp::Replies;

#[derive(Default)]
pub struct Argument {
    name: String,
    kind: &'static str,
    token: Option<String>,
    optional: bool,
    multiple: bool,
    children: Vec<Argument>,
}

pub fn parse(usage: &str) -> Vec<Argument> {
    let spaced = ["[", "]", "<", ">", "..."]
        .iter()
        .fold(usage.to_owned(), |text, mark| text.replace(mark, &format!(" {mark} ")));
    parse_sequence(&mut spaced.split_whitespace().peekable())
}

pub fn write(arguments: &[Argument], replies: &mut Replies) {
    replies.array(arguments.len());
    for argument in arguments {
        let flags = [(argument.optional, "optional"), (argument.multiple, "multiple")];
        let flags: Vec<_> =
            flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).collect();
        let mut text_fields = vec![("name", argument.name.as_str()), ("type", argument.kind)];
        text_fields.extend(argument.token.as_deref().map(|token| ("token", token)));
        let is_key = argument.kind == "key";
        let is_group = !argument.children.is_empty();
        replies.map(
            text_fields.len()
                + usize::from(is_key)
                + usize::from(!flags.is_empty())
                + usize::from(is_group),
        );
        text_fields.into_iter().flat_map(<[&str; 2]>::from).for_each(|text| replies.bulk(text));
        if is_key {
            replies.bulk("key_spec_index");
            replies.integer(0);
        }
        if !flags.is_empty() {
            replies.bulk("flags");
            replies.status_set(&flags);
        }
        if is_group {
            replies.bulk("arguments");
            write(&argument.children, replies);
        }
    }
}

fn parse_sequence<'a>(words: &mut Peekable<impl Iterator<Item = &'a str>>) -> Vec<Argument> {
    let is_name = |word: &&str| word.starts_with(char::is_lowercase);
    let mut arguments = Vec::new();
    while let Some(word) = words.next_if(|word| !["]", ">", "|"].contains(word)) {
        let argument = match word {
            "[" | "<" => Argument { optional: word == "[", ..parse_alternatives(words) },
            name if is_name(&name) => value_argument(name),
            token => {
                let bare = Argument {
                    name: token.to_lowercase(),
                    kind: "pure-token",
                    ..Argument::default()
                };
                Argument {
                    token: Some(token.into()),
                    ..words.next_if(is_name).map_or(bare, value_argument)
                }
            }
        };
        arguments.push(Argument {
            multiple: argument.multiple || words.next_if_eq(&"...").is_some(),
            ..argument
        });
    }
    arguments
}

/// Parses the choices after an opening bracket, and consumes the closing bracket.
fn parse_alternatives<'a>(words: &mut Peekable<impl Iterator<Item = &'a str>>) -> Argument {
    let mut choices = vec![group("block", parse_sequence(words))];
    while words.next() == Some("|") {
        choices.push(group("block", parse_sequence(words)));
    }
    group("oneof", choices)
}

fn group(kind: &'static str, mut children: Vec<Argument>) -> Argument {
    if children.len() == 1 {
        return children.remove(0);
    }
    let name = children.iter().map(|child| child.name.as_str()).collect::<Vec<_>>().join("-");
    Argument { name, kind, children, ..Argument::default() }
}

fn value_argument(name: &str) -> Argument {
    let kind = match name {
        "key" | "newkey" | "source" | "destination" => "key",
        "pattern" => "pattern",
        "error_rate" => "double",
        "unix-time-seconds" | "unix-time-milliseconds" => "unix-time",
        "capacity" | "expansion" | "seconds" | "milliseconds" | "count" | "cursor" | "index"
        | "iterator" | "numkeys" | "numreplicas" | "port" | "offset" | "protover" | "client-id" => {
            "integer"
        }
        _ => "string",
    };
    Argument { name: name.into(), kind, ..Argument::default() }
}
