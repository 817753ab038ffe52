//! `berth explain`

use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use super::{hooks::Failures, inputs::Inputs, output::Output, scheduler_check::SchedulerCheck, target::Target};
use crate::{
    config,
    explain::{explain, extender_note, profile_position},
    framework::Registry,
};

#[derive(clap::Args)]
pub(super) struct ExplainArgs {
    /// NAME, NAMESPACE/NAME, or KIND/NAME as in pod/web-0 or deploy/web. It is looked for in the cluster, unless -f is given alone
    pod: String,

    #[command(flatten)]
    inputs: Inputs,

    /// Judge it by this profile [default: the pod's own]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,

    /// The format of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
}

pub(super) fn main(args: &ExplainArgs, registry: &Registry) -> Result<ExitCode> {
    let (mut loaded, namespace) = args.inputs.read(registry)?;
    let target = Target::parse(&args.pod, &namespace, &loaded.pods);
    if let Target::Node(name) = target {
        let explanation = super::explain_node::explain(name, args.profile.as_deref(), loaded, &args.inputs, registry)?;
        args.output.print(&explanation, &explanation.notes)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut position = target.find(&loaded.pods)?;
    let pod = loaded.pods[position].pod.clone();

    let wanted = args.profile.as_deref().unwrap_or(&pod.shape.scheduler);
    let text = args.inputs.config(&mut loaded, Some(wanted), registry)?;
    let mut config = text.load(registry)?;
    let names = || config.profiles.iter().map(|profile| &*profile.name);
    if args.profile.is_some() && !names().any(|name| name == wanted) {
        bail!("--profile: {}", config::unknown("profile", wanted, names()));
    }
    let index = profile_position(wanted, &config);
    loaded.notes.extend(extender_note(&pod, &config));

    let failures = Failures::connect(&mut loaded, &config.profiles, args.inputs.may_call_hooks())?;
    loaded.place_earlier_pods(position, text.load(registry)?, args.profile.as_deref())?;
    if let Target::Workload(workload) = target {
        // Only the simulation shows which of the pods from a template are left pending.
        if loaded.pods[position].is_made {
            position = workload.choose(&loaded.pods, |input_pod| input_pod.is_made)?;
        }
        loaded.notes.push(workload.note(&loaded.pods, position));
    }

    let (mut cache, input_pod) = (loaded.cache(&config.profiles), &loaded.pods[position]);
    let id = cache.pod_id(&input_pod.pod.uid).context("the pod has no UID of its own")?;
    let mut explanation = explain(id, &mut config.profiles[index], loaded.call_hook.as_ref(), &mut cache);
    // Under another profile than its own, the question is not who schedules the pod now.
    if *pod.shape.scheduler == *wanted {
        let check =
            SchedulerCheck { inputs: &args.inputs, settings: &config.settings, has_config: !text.is_built_in() };
        check.add_to(&mut explanation, input_pod);
    }
    explanation.notes.extend(loaded.notes.into_iter().chain(failures.notes()));
    args.output.print(&explanation, &explanation.notes)?;
    Ok(ExitCode::SUCCESS)
}
