//! The `mayhold` command: the server, or one of the subcommands.

mod backup;
mod bench;
mod chunks;
mod cluster;
mod compare;
mod completions;
mod connection;
mod copy;
mod expiry;
mod failures;
mod guava;
mod import;
mod inspect;
mod interrupt;
mod lists;
mod password;
mod ping;
mod plan;
mod remote;
mod remote_error;
mod restore;
mod result;
mod routing;
mod selection;
mod serve;
mod staging;
mod strings;
mod survey;
mod terminal;
mod typo;
mod verify;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use result::{ExitWith, Result};

#[derive(Parser)]
#[command(
    name = "mayhold",
    version,
    about,
    override_usage = "mayhold [FILE.conf] [--option value]...\n       mayhold <COMMAND>",
    after_help = serve::options_help()
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Add(lists::Add),
    Check(lists::Check),
    Remove(lists::Remove),
    Top(inspect::Top),
    Stats(inspect::ShowStats),
    Plan(plan::Plan),
    Copy(copy::CopyFilters),
    Compare(compare::Compare),
    Import(import::Import),
    #[command(subcommand)]
    Guava(guava::Guava),
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    Ping(ping::Ping),
    Backup(backup::Backup),
    Verify(verify::Verify),
    Bench(bench::Bench),
    Completions(completions::Completions),
}

/// Runs the `mayhold` command with this process's arguments.
pub fn main() -> ExitCode {
    match dispatch() {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of our output, such as `head`, has exited, which is not a failure. A broken
        // pipe to a server does not match here, because it is no longer an `io::Error`.
        Err(error)
            if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let ExitWith { status, error } = match error.downcast() {
                Ok(exit) => *exit,
                Err(error) => ExitWith { status: 1, error: Some(error) },
            };
            if let Some(error) = error {
                eprintln!("mayhold: {}", password::redacted(error.to_string()));
            }
            status.into()
        }
    }
}

fn parse_arguments() -> Cli {
    Cli::try_parse().unwrap_or_else(|error| {
        let message = password::redacted(error.to_string());
        if message == error.to_string() {
            error.exit();
        }
        eprint!("{message}");
        std::process::exit(error.exit_code());
    })
}

fn refuse_if_mistyped(word: &str) -> Result {
    if !typo::may_be_subcommand(word) {
        return Ok(());
    }
    let cli = Cli::command();
    let names = cli.get_subcommands().map(clap::Command::get_name).chain(["help"]);
    let advice = match typo::nearest(&word.to_lowercase(), names) {
        Some(name) => format!("; did you mean {name:?}?"),
        None => ", and no configuration file of that name.".into(),
    };
    Err(format!("there is no subcommand {word:?}{advice} mayhold --help lists the subcommands")
        .into())
}

fn dispatch() -> Result {
    // Server options follow Redis's syntax, which clap cannot parse. clap handles only the
    // subcommands, help and version.
    let is_for_clap = |first: OsString| {
        ["help", "-h", "--help", "-V", "--version"].iter().any(|&word| first == word)
            || Cli::command().find_subcommand(first).is_some()
    };
    if !std::env::args_os().nth(1).is_some_and(is_for_clap) {
        let to_utf_8 = |argument: OsString| {
            argument.into_string().map_err(|argument| format!("{argument:?} is not UTF-8 text"))
        };
        let arguments = std::env::args_os()
            .skip(1)
            .map(to_utf_8)
            .collect::<std::result::Result<Vec<_>, _>>()?;
        if let Some(first) = arguments.first() {
            refuse_if_mistyped(first)?;
        }
        return serve::run(&arguments);
    }
    match parse_arguments().command {
        Command::Add(add) => add.run(),
        Command::Check(check) => check.run(),
        Command::Remove(remove) => remove.run(),
        Command::Top(top) => top.run(),
        Command::Stats(stats) => stats.run(),
        Command::Plan(plan) => plan.run(),
        Command::Copy(copy) => copy.run(),
        Command::Compare(compare) => compare.run(),
        Command::Import(import) => import.run(),
        Command::Guava(guava) => guava.run(),
        Command::Cluster(cluster) => cluster.run(),
        Command::Ping(ping) => ping.run(),
        Command::Backup(backup) => backup.run(),
        Command::Verify(verify) => verify.run(),
        Command::Bench(bench) => bench.run(),
        Command::Completions(completions) => completions.run(Cli::command()),
    }
}
