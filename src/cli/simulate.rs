//! `berth simulate`

use std::{collections::BTreeSet, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};

use super::{
    hooks::Failures,
    inputs::Inputs,
    output::{Output, progress_bar},
    price_file,
};
use crate::{
    config::Config,
    explain::explain_for_report,
    framework::Registry,
    placement::Profile,
    report::{Details, Picture, PodState, SimulationReport},
    sim::{LoadedCluster, NodeShape, Scenario},
};

/// The exit code of `--fail-on-pending`. An error is 1, and a wrong flag 2.
const PODS_PENDING: u8 = 3;

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(super) struct SimulateArgs {
    #[command(flatten)]
    inputs: Inputs,

    /// Place every pod under this profile, whatever its schedulerName. Give several to compare them
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    profile: Vec<String>,

    /// Place the running pods again too, as if the nodes were empty. This is a best case
    #[arg(long)]
    repack: bool,

    /// Move running pods as the Consolidation plugin would, and show the moves, the saving and what pins each node
    #[arg(long, conflicts_with_all = ["repack", "replay", "add_nodes"])]
    consolidate: bool,
    /// With --consolidate or --repack, move only the pods of this namespace
    #[arg(long, value_name = "NAME")]
    only_namespace: Option<String>,
    /// The price of each type of node for an hour, as CSV or YAML [default: TightPack's prices]
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// Cordon these nodes, or those with all these labels, and place their pods elsewhere. May be repeated
    #[arg(long, value_name = "NODE,..|KEY=VALUE,..")]
    drain: Vec<String>,

    /// Add as many nodes as the pending pods need: copies of NODE, or of a size such as cpu=8,memory=32Gi,label:topology.kubernetes.io/zone=a
    #[arg(long, value_name = "NODE|SIZE")]
    add_nodes: Option<NodeShape>,

    /// Create, run and delete the pods at the input's times, on a virtual clock. Finished pods and jobs run again
    #[arg(long)]
    replay: bool,

    /// Decides between nodes with equal scores; berth run uses 0
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    seed: u64,

    /// The format of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,

    /// Also write the result as a web page, in one HTML file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Exit with 3 if a pod is left pending
    #[arg(long)]
    fail_on_pending: bool,
}

/// The cluster as it stands. `for_report` is another copy of the config, if details and explanations are needed.
fn picture_before(loaded: &LoadedCluster, config: &Config<Profile>, for_report: Option<Config<Profile>>) -> Picture {
    let (mut cluster, profiles) = (loaded.cache(&config.profiles), &config.settings.schedulers);
    let mut picture = Picture::with_conditions(&cluster, profiles, |state| state != PodState::Terminating);
    if let Some(mut config) = for_report.filter(|_| picture.summary.nodes_used > 0) {
        picture.set_topology(Profile::rack_labels(&config.profiles));
        let details = picture.details.insert(Details::of(&cluster, profiles));
        explain_for_report(details, &mut config, &mut cluster);
    }
    picture
}

pub(super) fn main(args: SimulateArgs, registry: &Registry) -> Result<ExitCode> {
    let SimulateArgs {
        mut inputs,
        profile,
        repack,
        consolidate,
        only_namespace,
        prices,
        drain,
        add_nodes,
        replay,
        seed,
        output,
        report: page,
        fail_on_pending,
    } = args;
    ensure!(
        inputs.from_cluster || !inputs.files.is_empty(),
        "there is nothing to simulate; give -f PATH or --from-cluster"
    );
    ensure!(only_namespace.is_none() || repack || consolidate, "--only-namespace needs --consolidate or --repack");
    let prices = prices.as_deref().map(price_file::read).transpose()?;
    inputs.replays = replay;
    let (mut loaded, _) = inputs.read(registry)?;
    if consolidate {
        loaded.fill_in_budgets();
    }
    if let Some(name) = &only_namespace {
        ensure!(
            loaded.pods.iter().any(|it| **it.pod.namespace() == **name),
            "--only-namespace {name}: no pod is in this namespace"
        );
    }
    ensure!(
        !(loaded.objects.is_empty() && loaded.pods.is_empty()),
        "the input has no nodes and no pods. {}",
        loaded.notes.join("; ")
    );
    let config = inputs.config(&mut loaded, profile.first().map(|name| &**name), registry)?;
    let parsed = config.load(registry)?;
    let failures = Failures::connect(&mut loaded, &parsed.profiles, inputs.may_call_hooks())?;
    let mut notes: BTreeSet<_> = parsed.warnings.iter().map(|warning| format!("config: {warning}")).collect();
    if loaded.nodes().next().is_none() && add_nodes.is_none() {
        notes.insert("the input has no nodes; add some with -f, or size them with --add-nodes".into());
    }

    let for_report = || page.as_ref().map(|_| config.load(registry)).transpose();
    let before = picture_before(&loaded, &parsed, for_report()?);
    let scenario = Scenario { repack, consolidate, only_namespace, prices, drain, add_nodes, replay, seed };
    let progress = progress_bar("Placing", "{human_pos}/{human_len} pods");
    let forced = profile.iter().map(|name| Some(&**name)).chain(profile.is_empty().then_some(None));
    let run = |forced| {
        scenario.run((&loaded, &before), (config.load(registry)?, for_report()?), forced, &mut notes, &progress)
    };
    let runs = forced.map(run).collect::<Result<Vec<_>>>()?;
    drop(progress);

    let mut report =
        SimulationReport { before, runs, notes: loaded.notes.drain(..).chain(notes).chain(failures.notes()).collect() };
    if let Some(path) = page {
        std::fs::write(&path, report.page()?).with_context(|| path.display().to_string())?;
    }
    output.print(&report, &report.notes)?;
    let fails = fail_on_pending && report.runs.iter().any(|run| !run.pending.is_empty());
    // The process is about to end, and freeing millions of pods one by one would take seconds.
    std::mem::forget((loaded, report));
    Ok(if fails { PODS_PENDING.into() } else { ExitCode::SUCCESS })
}
