//! The `mayhold` command: the server, or one of the subcommands.

mod bench;
mod ping;
mod serve;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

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
    Ping(ping::Ping),
    Verify(verify::Verify),
    Bench(bench::Bench),
}

/// Runs the `mayhold` command with this process's arguments.
pub fn main() -> ExitCode {
    match dispatch() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("mayhold: {error}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch() -> Result {
    let as_text = |argument: std::ffi::OsString| {
        argument.into_string().map_err(|argument| format!("{argument:?} is not UTF-8 text"))
    };
    let arguments =
        std::env::args_os().skip(1).map(as_text).collect::<std::result::Result<Vec<_>, _>>()?;
    // The server's own options follow Redis's rules, which are not clap's.
    let is_for_clap = |first: &String| {
        ["help", "-h", "--help", "-V", "--version"].contains(&first.as_str())
            || Tools::command().find_subcommand(first).is_some()
    };
    if !arguments.first().is_some_and(is_for_clap) {
        return serve::run(&arguments);
    }
    match Tools::parse().tool {
        Tool::Ping(ping) => ping.run(),
        Tool::Verify(verify) => verify.run(),
        Tool::Bench(bench) => bench.run(),
    }
}
