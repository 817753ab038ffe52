//! `berth explain`

use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use super::{hooks::Failures, inputs::Inputs, output::Output};
use crate::{config, explain::explain, framework::Registry};

#[derive(clap::Args)]
pub(super) struct ExplainArgs {
    /// NAME, pod/NAME or NAMESPACE/NAME. It is looked for in the cluster, unless -f is given alone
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
    let (namespace, name) = match args.pod.split_once('/') {
        Some(("pod" | "pods" | "po", name)) => (&*namespace, name),
        given => given.unwrap_or((&namespace, &args.pod)),
    };
    let pods = || loaded.pods.iter().map(|input_pod| &input_pod.pod);
    let Some(pod) = pods().find(|pod| (&**pod.namespace(), &*pod.name) == (namespace, name)).cloned() else {
        let likely = pods().find(|pod| *pod.name == *name).or_else(|| pods().find(|pod| pod.name.starts_with(name)));
        let hint = likely.map_or(", or it has finished".into(), |pod| format!("; did you mean {pod}?"));
        bail!("there is no pod {name:?} in the namespace {namespace:?}{hint}");
    };

    let position = loaded.pods.iter().position(|input_pod| input_pod.pod.uid == pod.uid).unwrap_or_default();

    let wanted = args.profile.as_deref().unwrap_or(&pod.shape.scheduler);
    let text = args.inputs.config(&mut loaded, Some(wanted), registry)?;
    let mut config = text.load(registry)?;
    let names = || config.profiles.iter().map(|profile| &*profile.name);
    let index = names().position(|name| name == wanted);
    if index.is_none() && args.profile.is_some() {
        bail!("--profile: {}", config::unknown("profile", wanted, names()));
    } else if index.is_none() && !loaded.pods[position].names_no_scheduler() {
        let scheduler = pod.shape.scheduler_or_default();
        let names = Vec::from_iter(names()).join(", ");
        loaded.notes.push(format!(
            "the pod's schedulerName is {scheduler:?}, so berth leaves it alone; the profiles are {names}"
        ));
    }
    if config.settings.extenders.iter().any(|extender| extender.manages(&pod.shape.demand.requests)) {
        loaded.notes.push("the config's extenders also have a say, and were not asked".into());
    }

    let failures = Failures::connect(&mut loaded, &config.profiles, args.inputs.may_call_hooks())?;
    loaded.place_earlier_pods(position, text.load(registry)?, args.profile.as_deref())?;

    let mut cache = loaded.cache(&config.profiles);
    let id = cache.pod_id(&pod.uid).context("the pod has no UID of its own")?;
    let mut explanation = explain(id, &mut config.profiles[index.unwrap_or(0)], loaded.call_hook.as_ref(), &mut cache);
    explanation.notes.extend(loaded.notes.into_iter().chain(failures.notes()));
    args.output.print(&explanation, &explanation.notes)?;
    Ok(ExitCode::SUCCESS)
}
