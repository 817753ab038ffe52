//! `berth validate`

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;

use crate::{
    config::{self, Config, Enabled, Point},
    live,
    placement::{self, Profile},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A KubeSchedulerConfiguration, or - for standard input [default: the built-in config]
    file: Option<PathBuf>,
}

fn load(path: &Path) -> anyhow::Result<Config<Profile>> {
    let file = if path == "-" { Path::new("/dev/stdin") } else { path };
    let load = || anyhow::Ok(placement::load(&live::read_file(file)?)?);
    load().with_context(|| path.display().to_string())
}

fn print(profiles: &[Profile], out: &mut impl Write) -> io::Result<()> {
    for profile in profiles {
        writeln!(out, "profile {}", profile.name)?;
        for ((point, key), plugins) in Point::ALL.iter().zip(&profile.lineup) {
            let name = |Enabled { plugin, weight }: &Enabled| match point {
                Point::Score => format!("{}={weight}", plugin.name),
                _ => plugin.name.into(),
            };
            let names: Vec<_> = plugins.iter().filter(|entry| entry.plugin.inert.is_none()).map(name).collect();
            // A plugin prepares for its filter or score as part of it.
            if !names.is_empty() && !matches!(point, Point::PreFilter | Point::PreScore) {
                writeln!(out, "  {:<11} {}", format!("{key}:"), names.join(", "))?;
            }
        }
    }
    Ok(())
}

pub(super) fn main(args: &Args) -> ExitCode {
    let check = || {
        let config = args.file.as_deref().map_or_else(|| Ok(placement::load(config::BUILT_IN.as_bytes())?), load)?;
        for warning in &config.warnings {
            eprintln!("warning: {warning}");
        }
        anyhow::Ok(print(&config.profiles, &mut io::stdout().lock())?)
    };
    match check() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
