//! Why `--add-nodes` leaves pods pending.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashMap;

use super::{grow::why_never_fits, scenario_run::ScenarioRun};
use crate::model::{Node, Pod, Sym, counted};

const MAX_NOTES: usize = 10;

/// A note for each cause, the commonest first. `spare` is a copy of `model` in the simulation, which no pod has taken.
pub(super) fn unhelped_notes(model: &Node, spare: &Sym, scenario_run: &mut ScenarioRun) -> Vec<String> {
    let Some(spare) = scenario_run.sim.cache().nodes().find(spare) else { return Vec::new() };
    let pending =
        scenario_run.pending().into_iter().filter(|(pod, _)| scenario_run.sim.cache().pod_id(&pod.uid).is_some());
    let pending: Vec<_> = pending.map(|(pod, reason)| (pod.clone(), reason)).collect();
    let (mut known, mut by_cause) = (HashMap::default(), BTreeMap::<String, Vec<&Pod>>::new());
    for (pod, reason) in &pending {
        let cause = known.entry(pod.equivalence_key()).or_insert_with(|| {
            let gaps = match why_never_fits(pod, model) {
                Some(why) => vec![why],
                None => scenario_run.sim.node_gaps(&pod.uid, spare),
            };
            (!gaps.is_empty()).then(|| format!("it {}", gaps.join(", and ")))
        });
        by_cause.entry(cause.clone().unwrap_or_else(|| reason.to_string())).or_default().push(pod);
    }
    let mut causes = Vec::from_iter(by_cause);
    causes.sort_by_key(|(_, pods)| Reverse(pods.len()));
    let rest: usize = causes.iter().skip(MAX_NOTES).map(|(_, pods)| pods.len()).sum();
    let named = causes.iter().take(MAX_NOTES).map(|(cause, pods)| {
        format!("a new node does not help {}, such as {}: {cause}", counted(pods.len(), "pod"), pods[0])
    });
    let others =
        (rest > 0).then(|| format!("a new node does not help {}, for other causes", counted(rest, "more pod")));
    named.chain(others).collect()
}
