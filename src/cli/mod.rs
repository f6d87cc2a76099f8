//! The `mayhold` command: the server, or one of the subcommands.

mod add;
mod bench;
mod check;
mod copy;
mod feed;
mod guava;
mod lines;
mod ping;
mod plan;
mod remote;
mod result;
mod serve;
mod staging;
mod terminal;
mod verify;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use result::Result;

#[derive(Parser)]
#[command(
    name = "mayhold",
    version,
    about,
    override_usage = "mayhold [FILE.conf] [--option value]...\n       mayhold <COMMAND>",
    after_help = serve::options_help()
)]
struct Tools {
    #[command(subcommand)]
    tool: Tool,
}

#[derive(Subcommand)]
enum Tool {
    Add(add::Add),
    Check(check::Check),
    Plan(plan::Plan),
    Copy(copy::CopyFilters),
    #[command(subcommand)]
    Guava(guava::Guava),
    Ping(ping::Ping),
    Verify(verify::Verify),
    Bench(bench::Bench),
}

/// Runs the `mayhold` command with this process's arguments.
pub fn main() -> ExitCode {
    match dispatch() {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads the output, such as `head`, has had enough. A server's errors are text by now.
        Err(error)
            if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("mayhold: {error}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch() -> Result {
    // The server's own options follow Redis's rules, which are not clap's.
    let is_for_clap = |first: OsString| {
        ["help", "-h", "--help", "-V", "--version"].iter().any(|&word| first == word)
            || Tools::command().find_subcommand(first).is_some()
    };
    if !std::env::args_os().nth(1).is_some_and(is_for_clap) {
        let as_text = |argument: OsString| {
            argument.into_string().map_err(|argument| format!("{argument:?} is not UTF-8 text"))
        };
        let arguments =
            std::env::args_os().skip(1).map(as_text).collect::<std::result::Result<Vec<_>, _>>()?;
        return serve::run(&arguments);
    }
    match Tools::parse().tool {
        Tool::Add(add) => add.run(),
        Tool::Check(check) => check.run(),
        Tool::Plan(plan) => plan.run(),
        Tool::Copy(copy) => copy.run(),
        Tool::Guava(guava) => guava.run(),
        Tool::Ping(ping) => ping.run(),
        Tool::Verify(verify) => verify.run(),
        Tool::Bench(bench) => bench.run(),
    }
}
