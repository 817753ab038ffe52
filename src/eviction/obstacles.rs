//! Says why a search found no victims.

use std::{collections::BTreeSet, time::Duration};

use foldhash::HashMap;

use super::{policy::claimant, victim_selection::Refusals};
use crate::{
    cache::{NodeSet, PodId},
    fairness::{Claimant, PoolId},
    framework::ClusterState,
    model::{Pod, Time, counted, show_time},
    placement::{Diagnosis, PodSet},
};

/// A message names this many obstacles, from a look at this many nodes.
const NAMED: usize = 3;
const NODES_LOOKED_AT: usize = 200;

/// The budgets that keep borrowed pods on the nodes.
fn budgets(claimant: &Claimant, nodes: &NodeSet, cluster: &ClusterState) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for node in nodes.iter().take(NODES_LOOKED_AT) {
        let mut covered = HashMap::<_, i32>::default();
        for pod in cluster.pods_on(node) {
            let budgets = Vec::from_iter(cluster.disruptions().budgets_of(pod));
            let name = |index: usize| format!("{}/{}", budgets[index].name.0, budgets[index].name.1);
            match budgets[..] {
                [] => {}
                _ if pod.terminating || !claimant.is_of_borrower(pod) => {}
                [only] => {
                    let count = covered.entry(&only.name).or_default();
                    *count += 1;
                    if *count > only.left() {
                        let allowed = counted(only.left().max(0) as usize, "eviction");
                        found.insert(format!("the PodDisruptionBudget {} allows {allowed}", name(0)));
                    }
                }
                _ => {
                    _ = found.insert(format!(
                        "no pod can be evicted that is under both the PodDisruptionBudget {} and {}",
                        name(0),
                        name(1)
                    ));
                }
            }
        }
    }
    found
}

/// The pods on the nodes whose eviction the API server has refused.
fn refused_pods(nodes: &NodeSet, cluster: &ClusterState) -> BTreeSet<String> {
    let refused = cluster.disruptions().refusals(cluster.now);
    let on_nodes = refused.filter(|(id, _)| cluster.node_of(*id).is_some_and(|node| nodes.contains(node)));
    on_nodes.map(|(id, why)| format!("{} could not be evicted: {why}", cluster.pod(id))).collect()
}

/// The pod on the nodes whose protection by `minRuntime` ends first, with that time.
fn first_to_lose_protection<'a>(nodes: &NodeSet, cluster: &'a ClusterState) -> Option<(u32, &'a Pod)> {
    cluster.ledger().filter(|ledger| ledger.protects_any_pod())?;
    let pods = nodes.iter().filter(|node| cluster.nodes().get(*node).is_some()).flat_map(|node| cluster.pods_on(node));
    pods.filter_map(|pod| Some((cluster.protected_until(pod)?, pod))).min_by_key(|(until, pod)| (*until, &pod.name))
}

/// When the next obstacle lapses with no change in the cluster.
pub(super) fn next_lapse(
    pods: &PodSet,
    claim: &[(PodId, PoolId)],
    nodes: &NodeSet,
    cluster: &ClusterState,
) -> Option<Time> {
    let protection = first_to_lose_protection(nodes, cluster).map(|(until, _)| Duration::from_secs(until.into()));
    let budgets = || {
        let grace = claimant(claim, cluster)?.overrides_budgets_after()?;
        Some(pods.members.iter().filter_map(|id| cluster.created(cluster.pod(*id))).max()? + grace)
    };
    protection.into_iter().chain(budgets()).map(|at| cluster.time_at(at)).filter(|at| *at > cluster.now).min()
}

/// The settings of queues that keep pods on the nodes.
fn protections(nodes: &NodeSet, cluster: &ClusterState) -> Vec<String> {
    let Some(ledger) = cluster.ledger().filter(|ledger| ledger.protects_any_pod()) else { return Vec::new() };
    let queue = |pod| ledger.name(ledger.queue_of(pod));
    let young = first_to_lose_protection(nodes, cluster).map(|(until, pod)| {
        format!("minRuntime of the queue {:?} protects {pod} until {}", queue(pod), show_time(until))
    });
    let mut pods = nodes
        .and(cluster.nodes().existing())
        .to_vec()
        .into_iter()
        .take(NODES_LOOKED_AT)
        .flat_map(|node| cluster.pods_on(node));
    let kept = pods
        .find(|pod| ledger.is_unreclaimable(pod))
        .map(|pod| format!("the queue {:?} is not reclaimable", queue(pod)));
    young.into_iter().chain(kept).collect()
}

/// Words to follow "preemption:". `claim` has the pods with their pools, where there are queues.
pub(super) fn explain(
    pods: &PodSet,
    claim: &[(PodId, PoolId)],
    diagnosis: &Diagnosis,
    refusals: Refusals,
    cluster: &ClusterState,
) -> String {
    if pods.gang.is_none() && diagnosis.awaits_daemon_room {
        return "not eligible while room that is kept for DaemonSet pods may come free".into();
    }
    let nodes = &diagnosis.contested;
    let mut obstacles = Vec::from_iter(refused_pods(nodes, cluster));
    obstacles.extend(protections(nodes, cluster));
    let summary = match claimant(claim, cluster).filter(|claimant| claimant.has_rivals() && !nodes.is_empty()) {
        Some(claimant) => {
            match claimant.explain_overrun() {
                Some(overrun) => obstacles.push(overrun),
                None => obstacles.extend(budgets(&claimant, nodes, cluster)),
            }
            obstacles.extend(claimant.explain_guarantees());
            "neither pods of lower priority in its queue, nor pods that other queues run on borrowed room, can make room".into()
        }
        None if pods.gang.is_some() => "no pods of lower priority can make room for all of it".into(),
        None => {
            let (all, Refusals { mut reasons, nodes: refused, .. }) = (cluster.nodes().existing().len(), refusals);
            reasons.add("Preemption is not helpful for scheduling", all.saturating_sub(nodes.len()));
            reasons.add("No preemption victims found for incoming pod", nodes.len().saturating_sub(refused));
            format!("0/{all} nodes are available: {reasons}")
        }
    };
    obstacles.truncate(NAMED);
    [summary].into_iter().chain(obstacles).collect::<Vec<String>>().join("; ")
}
