//! `berth queues` and `berth jobs`

use std::process::ExitCode;

use anyhow::Result;

use super::{inputs::Inputs, output::Output};
use crate::{
    framework::Registry,
    model::Pod,
    report::{JobList, QueueList},
};

#[derive(clap::Args)]
pub(super) struct ListArgs {
    #[command(flatten)]
    inputs: Inputs,
    /// The format of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
}

pub(super) fn queues(args: &ListArgs, registry: &Registry) -> Result<ExitCode> {
    let (mut loaded, _) = args.inputs.read(registry)?;
    let config = args.inputs.config(&mut loaded, None, registry)?.load(registry)?;
    args.output.print(&QueueList::of(&loaded.cache(&config.profiles)), &loaded.notes)?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn jobs(args: &ListArgs, registry: &Registry) -> Result<ExitCode> {
    let (mut loaded, _) = args.inputs.read(registry)?;
    let text = args.inputs.config(&mut loaded, None, registry)?;
    let (config, placed) = (text.load(registry)?, loaded.fill_in_conditions(text.load(registry)?)?);
    let is_listed = |pod: &Pod| {
        config.profiles.iter().any(|profile| profile.name == pod.shape.scheduler)
            && args.inputs.namespace.as_ref().is_none_or(|only| **only == **pod.namespace())
    };
    let list = JobList::of(&loaded.cache(&config.profiles), is_listed, |pod| placed.contains(&pod.uid));
    args.output.print(&list, &loaded.notes)?;
    Ok(ExitCode::SUCCESS)
}
