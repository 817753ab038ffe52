//! `berth validate`

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use super::{config_text::ConfigText, output::to_stdout};
use crate::{
    config::{Enabled, Point},
    framework::Registry,
    placement::Profile,
};

#[derive(clap::Args)]
pub(super) struct ValidateArgs {
    /// A KubeSchedulerConfiguration, a ConfigMap that holds one, or - for standard input [default: the built-in config]
    file: Option<PathBuf>,
}

fn print(profiles: &[Profile], out: &mut impl Write) -> io::Result<()> {
    for profile in profiles {
        writeln!(out, "profile {}", profile.name)?;
        for ((point, key), plugins) in Point::ALL.iter().zip(&profile.enabled) {
            let name = |Enabled { plugin, weight }: &Enabled| match point {
                Point::Score => format!("{}={weight}", plugin.name),
                _ => plugin.name.into(),
            };
            let names: Vec<_> = plugins.iter().map(name).collect();
            // In berth, preFilter and preScore are part of filter and score, so they are not listed.
            if !names.is_empty() && !matches!(point, Point::PreFilter | Point::PreScore) {
                writeln!(out, "  {:<11} {}", format!("{key}:"), names.join(", "))?;
            }
        }
    }
    Ok(())
}

pub(super) fn main(args: &ValidateArgs, registry: &Registry) -> anyhow::Result<ExitCode> {
    let config = args.file.as_deref().map_or(Ok(ConfigText::built_in()), ConfigText::read)?.load(registry)?;
    for warning in &config.warnings {
        eprintln!("warning: {warning}");
    }
    to_stdout(|out| print(&config.profiles, out))?;
    Ok(ExitCode::SUCCESS)
}
