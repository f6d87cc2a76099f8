//! Authentication, `CONFIG`, `CLIENT`, `COMMAND`, and checks over the whole command table.

use super::*;
use crate::command::table::{COMMANDS, all_commands};
use crate::config::SETTINGS;

const WRONG_PASSWORD: &str = "-WRONGPASS invalid username-password pair or user is disabled.";
const NO_AUTH: &str = "-NOAUTH Authentication required.";

#[test]
fn nothing_runs_before_authentication() {
    let server = TestServer::new(&["--requirepass", "abab"]);
    converse(
        &server,
        &[
            ("PING; BF.ADD f a; BF.ADD f b", &format!("{NO_AUTH} {NO_AUTH} {NO_AUTH}")),
            (
                "NOPE; BF.ADD f",
                "-ERR unknown command 'NOPE' -ERR wrong number of arguments for 'bf.add' command",
            ),
            (
                "AUTH ab; AUTH ababab; AUTH ''; AUTH abaa; AUTH other abab; HELLO 3 AUTH default x",
                &[WRONG_PASSWORD; 6].join(" "),
            ),
            ("AUTH abab; AUTH wrong; DBSIZE", &format!("+OK {WRONG_PASSWORD} :0")),
            ("RESET; PING", &format!("+RESET {NO_AUTH}")),
        ],
    );
    assert!(server.run("HELLO 3").starts_with("-NOAUTH HELLO must be called"));
    assert_eq!(
        server.run("HELLO 3 AUTH default abab SETNAME me; CLIENT GETNAME"),
        "%7 $6 server $5 redis $7 version $5 8.8.0 $5 proto :3 $2 id :3 $4 mode $10 standalone $4 role $6 master \
         $7 modules *1 %4 $4 name $2 bf $3 ver :80800 $4 path $0  $4 args *0 $2 me"
    );
}

#[test]
fn a_new_password_applies_only_to_new_connections() {
    let server = TestServer::new(&[]);
    assert_eq!(server.run("CONFIG SET requirepass x; PING"), "+OK +PONG");
    assert_eq!(server.run("PING; AUTH x"), format!("{NO_AUTH} +OK"));
}

#[test]
fn config_set_changes_all_or_nothing() {
    let failed = |name, problem| {
        format!("-ERR CONFIG SET failed (possibly related to argument '{name}') - {problem}")
    };
    converse(
        &TestServer::new(&[]),
        &[
            (
                "CONFIG SET timeout 5 maxmemory lots",
                &failed("maxmemory", "argument must be a memory value"),
            ),
            (
                "CONFIG SET maxmemory-clients 10",
                &failed("maxmemory-clients", "argument must be 0 or at least 1mb"),
            ),
            ("CONFIG SET timeout 5 TIMEOUT 6", &failed("timeout", "duplicate parameter")),
            ("CONFIG SET timeout 5 port 1", &failed("port", "can't set immutable config")),
            (
                "CONFIG SET timeout 5 nope 1",
                "-ERR Unknown option or number of arguments for CONFIG SET - 'nope'",
            ),
            ("CONFIG GET TIMEOUT timeou?", "*2 $7 timeout $1 0"),
            (
                "CONFIG SET timeout 5 maxmemory 2kb; CONFIG GET timeout maxmemory",
                "+OK *4 $9 maxmemory $4 2048 $7 timeout $1 5",
            ),
        ],
    );
}

#[test]
fn tracking_is_refused_if_it_would_need_invalidations() {
    let server = TestServer::new(&[]);
    assert_eq!(server.run("CLIENT TRACKING ON OPTIN NOLOOP; CLIENT TRACKING OFF"), "+OK +OK");
    for command in [
        "CLIENT TRACKING ON",
        "CLIENT TRACKING ON BCAST",
        "CLIENT TRACKING ON OPTOUT",
        "CLIENT CACHING YES",
    ] {
        assert!(
            server.run(command).starts_with("-ERR mayhold sends no invalidations"),
            "{command}"
        );
    }
}

#[test]
fn a_client_describes_itself() {
    let line = TestServer::new(&[])
        .run("CLIENT SETNAME me; CLIENT SETINFO LIB-NAME lib; SELECT 2; WATCH a; CLIENT INFO");
    for field in [
        "id=1",
        "name=me",
        "db=2",
        "multi=-1",
        "watch=1",
        "cmd=client|info",
        "resp=2",
        "lib-name=lib",
        "tot-cmds=4",
    ] {
        assert!(line.split(' ').any(|word| word == field), "{field} is not in {line}");
    }
}

#[test]
fn commands_describe_themselves() {
    converse(
        &TestServer::new(&[]),
        &[
            (
                "COMMAND INFO del nope",
                "*2 *10 $3 del :-2 *1 +write :1 :-1 :1 *3 +@write +@slow +@keyspace *0 *1 *6 $5 flags *1 +RW $12 begin_search *4 $4 type $5 index \
                 $4 spec *2 $5 index :1 $9 find_keys *4 $4 type $5 range $4 spec *6 $7 lastkey :-1 $7 keystep :1 $5 limit :0 *0 $-1",
            ),
            (
                "COMMAND DOCS memory|usage",
                "*2 $12 memory|usage *8 $7 summary $52 Returns the bytes that a key counts toward maxmemory $5 since $5 1.0.0 $5 group $6 server \
                 $9 arguments *2 *6 $4 name $3 key $4 type $3 key $14 key_spec_index :0 \
                 *8 $4 name $5 count $4 type $7 integer $5 token $7 SAMPLES $5 flags *1 +optional",
            ),
            (
                "COMMAND GETKEYS rename a b; COMMAND GETKEYS ping",
                "*2 $1 a $1 b -ERR The command has no key arguments",
            ),
        ],
    );
}

/// A handler that indexes past its arity, or touches an undeclared key, would panic here.
#[test]
fn every_command_answers_any_arguments() {
    let words = [
        "f",
        "g",
        "0",
        "1",
        "-1",
        "0.5",
        "''",
        "*",
        "ITEMS",
        "EXPANSION",
        "COUNT",
        "ID",
        "TYPE",
        "ON",
        "AUTH",
        "9223372036854775807",
    ];
    let mut random = fastrand::Rng::with_seed(5);
    let server = TestServer::new(&["--maxmemory", "1mb"]);
    for command in all_commands().filter(|command| command.name != "shutdown") {
        for count in (0..200).map(|round| round % 7) {
            let arguments: Vec<_> = (0..count).map(|_| random.choice(words).unwrap()).collect();
            let line = format!("{} {}", command.name.replace('|', " "), arguments.join(" "));
            assert_ne!(server.run(&line), "", "{line}");
        }
    }
}

#[test]
fn the_reference_has_every_command_and_option() {
    let page = |name| {
        std::fs::read_to_string(format!("{}/docs/{name}.md", env!("CARGO_MANIFEST_DIR"))).unwrap()
    };
    let commands = page("commands");
    let options = page("configuration");
    let leaves = COMMANDS.iter().flat_map(|command| {
        if command.subcommands.is_empty() {
            std::slice::from_ref(command)
        } else {
            command.subcommands
        }
    });
    for command in leaves.filter(|command| command.short_name() != "help") {
        let line = format!(
            "{} {}",
            command.name.replace('|', " ").to_uppercase(),
            command.usage.replace('|', "\\|")
        );
        let row = format!("| `{}` | {} |", line.trim_end(), command.summary);
        assert!(commands.contains(&row), "docs/commands.md lacks\n{row}");
    }
    for setting in SETTINGS {
        let default = if setting.default.is_empty() {
            "none".into()
        } else {
            format!("`{}`", setting.default)
        };
        let live =
            if setting.mutability == crate::config::Mutability::Mutable { "yes" } else { "no" };
        let row = format!("| `{}` | {default} | {live} | {} |", setting.name, setting.help);
        assert!(options.contains(&row), "docs/configuration.md lacks\n{row}");
    }
}
