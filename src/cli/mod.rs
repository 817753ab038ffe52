//! The command line, one file per command.

mod config_text;
mod explain;
mod explain_node;
mod hooks;
mod inputs;
mod listings;
mod output;
mod price_file;
mod run;
mod scheduler_check;
mod simulate;
mod target;
mod validate;

use std::{path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{framework::Registry, model::Requirement, report::printable};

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
    Run(run::RunArgs),
    /// Check a config, with no cluster, and print each profile's plugins and weights
    Validate(validate::ValidateArgs),
    /// Show what berth would do with a dump, manifests or a trace, and change nothing
    Simulate(simulate::SimulateArgs),
    /// Say why a pod waits, or how its node scores
    Explain(explain::ExplainArgs),
    /// Show each queue's guarantee, entitlement, use and past use
    Queues(listings::ListArgs),
    /// Show the jobs that wait, in order, with why and until when, and those that run
    Jobs(listings::ListArgs),
}

/// `NAMESPACE/NAME`
fn config_map(text: &str) -> Result<(String, String), &'static str> {
    // Both parts go into a URL, so each must be a DNS name, as the prefix of a label key is.
    let is_name = |part: &str| Requirement::is_key(&format!("{part}/a"));
    match text.split_once('/') {
        Some((namespace, name)) if is_name(namespace) && is_name(name) => Ok((namespace.into(), name.into())),
        _ => Err("expected NAMESPACE/NAME, such as berth-system/berth"),
    }
}

impl Registry {
    /// Runs the `berth` command on this process's arguments.
    pub fn main(self) -> ExitCode {
        main(self)
    }
}

fn main(registry: Registry) -> ExitCode {
    let mut command = Cli::command();
    if std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("kubectl-berth")) {
        command = command.bin_name("kubectl berth");
    }
    let cli = Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
    let result = match cli.command {
        Command::Run(args) => return run::main(args, registry),
        Command::Validate(args) => validate::main(&args, &registry),
        Command::Simulate(args) => simulate::main(args, &registry),
        Command::Explain(args) => explain::main(&args, &registry),
        Command::Queues(args) => listings::queues(&args, &registry),
        Command::Jobs(args) => listings::jobs(&args, &registry),
    };
    match result {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {}", printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
