//! `berth explain node/NAME`

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::inputs::Inputs;
use crate::{
    config,
    explain::{NodeExplanation, explain_node},
    framework::Registry,
    sim::LoadedCluster,
};

pub(super) fn explain(
    name: &str,
    profile: Option<&str>,
    mut loaded: LoadedCluster,
    inputs: &Inputs,
    registry: &Registry,
) -> Result<NodeExplanation> {
    let mut profiles = inputs.config(&mut loaded, profile, registry)?.load(registry)?.profiles;
    if let Some(wanted) = profile {
        let names = || profiles.iter().map(|profile| &*profile.name);
        ensure!(names().any(|name| name == wanted), "--profile: {}", config::unknown("profile", wanted, names()));
    }
    loaded.fill_in_budgets();
    let (mut cluster, wall_clock) = (loaded.cache(&profiles), SystemTime::UNIX_EPOCH.elapsed().ok());
    // A namespace's label is taken to mean that the adoption webhook is on.
    cluster.edit(|cache| (cache.epoch, cache.adopts_namespaces) = (wall_clock, true));
    let node = cluster.nodes().find(&name.into()).with_context(|| format!("there is no node {name:?}"))?;
    let mut explanation =
        explain_node(node, &mut profiles, profile, &mut cluster).context("the config has no profile")?;
    explanation.notes.extend(loaded.notes);
    Ok(explanation)
}
