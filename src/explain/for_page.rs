//! Explanations as the page shows them: what `berth explain` prints, from a cluster state that an engine may be using.

use std::{fmt::Display, sync::Arc};

use foldhash::HashMap;

use super::{explain_node, explain_within, extender_note, profile_position};
use crate::{
    cache::{NodeId, PodId},
    config::Config,
    framework::ClusterState,
    model::{Pod, Shared},
    placement::Profile,
    report::Details,
};

/// Each run of a search takes about 10 ms, and no pod is placed meanwhile.
const SEARCH_RUNS: usize = 5;
/// A report has at most this many explanations of pods, and of nodes.
const MAX_IN_REPORT: usize = 1000;
/// An explanation looks at every node, so a report on a large cluster has fewer: this many over the number of nodes.
const NODE_VISITS_IN_REPORT: usize = 500_000;

fn with_notes(explanation: &impl Display, notes: &[String]) -> String {
    notes.iter().fold(explanation.to_string(), |text, note| format!("{text}\nNote: {note}\n"))
}

/// `whole` is a placed pod as the API server has it. The cache does not keep the rules of those that are never moved.
pub(crate) fn pod_text(
    id: PodId,
    whole: Option<&Pod>,
    config: &mut Config<Profile>,
    cluster: &mut ClusterState,
) -> String {
    // A pod that berth has only assumed on a node is explained as one that is there.
    let node = cluster.node_of(id).map(|node| cluster.nodes().name(node).clone());
    let mut pod = Pod { node, ..(**cluster.pod(id)).clone() };
    if let Some(whole) = whole.filter(|whole| whole.uid == pod.uid && pod.node.is_some()) {
        (pod.shape, pod.annotations) =
            (Shared::new(pod.shape.with_placement_rules_of(&whole.shape)), whole.annotations.clone());
    }
    let (pod, position) = (Arc::new(pod), profile_position(&cluster.pod(id).shape.scheduler, config));
    let profile = &mut config.profiles[position];
    let mut explanation = explain_within(SEARCH_RUNS, (id, &pod), profile, None, cluster);
    explanation
        .notes
        .extend(profile.hook.as_ref().map(|_| "the profile's hook also has a say, and was not asked".into()));
    explanation.notes.extend(extender_note(&pod, config));
    if !config.settings.schedulers.contains(&pod.shape.scheduler) {
        explanation.add_other_scheduler(&pod, &config.settings.schedulers, true);
    }
    with_notes(&explanation, &explanation.notes)
}

/// This changes the profile that it judges by, so `config` must not be an engine's.
pub(crate) fn node_text(node: NodeId, config: &mut Config<Profile>, cluster: &mut ClusterState) -> Option<String> {
    let position = Profile::for_moves(&config.profiles, None);
    let rules = config.profiles.get(position)?.moves.clone();
    let explanation = explain_node(node, &mut config.profiles, None, cluster);
    config.profiles[position].set_moves(rules);
    explanation.map(|explanation| with_notes(&explanation, &explanation.notes))
}

/// Explains one of each kind of pod that waits and, in a small cluster, every other pod and every node.
pub(crate) fn explain_for_report(details: &mut Details, config: &mut Config<Profile>, cluster: &mut ClusterState) {
    let nodes = cluster.nodes().existing().to_vec();
    let limit = (NODE_VISITS_IN_REPORT / nodes.len().max(1)).clamp(10, MAX_IN_REPORT);
    let (mut placed, waiting): (Vec<_>, Vec<_>) = cluster.pod_ids().partition(|id| cluster.node_of(*id).is_some());
    let explains_each = placed.len() + waiting.len() <= limit;
    placed.retain(|_| explains_each);
    let (explained, mut by_kind) = (&mut details.explanations, HashMap::default());
    for id in waiting.into_iter().chain(placed) {
        let pod = cluster.pod(id).clone();
        let kind = (pod.shape.clone(), pod.mounts.clone(), explains_each.then_some(id));
        if !by_kind.contains_key(&kind) && explained.texts.len() < limit {
            by_kind.insert(kind.clone(), explained.texts.len());
            explained.texts.push((pod.to_string(), pod_text(id, None, config, cluster)));
        }
        explained.positions.extend(by_kind.get(&kind).map(|position| (pod.to_string(), *position)));
    }
    for &node in nodes.iter().take_while(|_| nodes.len() <= limit && explains_each) {
        let text = node_text(node, config, cluster);
        details.nodes.entry(cluster.nodes().name(node).clone()).and_modify(|it| it.explanation = text);
    }
}
