//! The command line, one file per command.

mod run;
mod validate;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A small, fast secondary scheduler for Kubernetes.
#[derive(Parser)]
#[command(name = "berth", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Schedule the pods whose schedulerName is one of the config's profiles
    Run(run::Args),
    /// Check a config, with no cluster, and print each profile's plugins and weights
    Validate(validate::Args),
}

/// Runs the `berth` command on this process's arguments.
pub fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run(args) => run::main(args),
        Command::Validate(args) => validate::main(&args),
    }
}
