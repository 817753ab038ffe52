//! The filters' what-ifs, against the filters themselves on a cache that has really been changed.

use std::time::Duration;

use berth_e2e::random::{Churn, Edit};

use super::{
    EvictionPlan, Search,
    cost::Cost,
    victim_selection::{Refusals, Selection, VictimSelector},
};
use crate::{
    cache::{EvictionState, NodeId, NodeSet, PodId},
    fixtures::{self, Store},
    framework::ClusterState,
    model::{Key, Pod},
    placement::{NodeSimulation, Placer, PodHints, PodSet, Profile, tests::TestCluster},
};

/// Runs a lone pod's search for victims to its end.
pub(crate) fn plans_for(
    id: PodId,
    alternatives: Option<usize>,
    profile: &mut Profile,
    cluster: &mut ClusterState,
) -> Vec<EvictionPlan> {
    let mut diagnosis = profile.diagnose(cluster.pod(id), cluster, Vec::new());
    diagnosis.awaits_daemon_room = false;
    let Ok(mut search) = Search::for_victims(PodSet::lone(id), diagnosis, alternatives, profile, cluster) else {
        return Vec::new();
    };
    search.run_alone(usize::MAX, &mut Placer::new(profile, &PodHints::default()), cluster);
    search.finish(profile, cluster).2
}

/// Whether the pod fits on the node once `gone` have left it, both before its nominees come and after.
fn fits(profile: &mut Profile, pod: &Pod, node: NodeId, gone: &[PodId], cluster: &mut ClusterState) -> bool {
    let nominees =
        cluster.pod_ids().filter(|id| cluster.reserved_node(*id) == Some(node) && cluster.node_of(*id).is_none());
    let nominees = Vec::from_iter(nominees.filter(|id| cluster.pod(*id).priority() >= pod.priority()));
    let mut draft = cluster.draft();
    nominees.iter().for_each(|id| _ = draft.unreserve(*id));
    gone.iter().for_each(|id| _ = draft.take_off(*id));
    let alone = profile.feasible(pod, &draft).contains(node);
    nominees.iter().for_each(|id| draft.put_back(*id, node));
    alone && profile.feasible(pod, &draft).contains(node)
}

#[test]
fn a_node_has_a_plan_exactly_if_evictions_can_help_and_the_plan_is_minimal() {
    let (mut planned, mut victims) = (0, 0);
    for seed in 0..6 {
        let (mut churn, mut store) = (Churn::new(seed, 5, 70), Store::default());
        churn.rich = true;
        churn.start().into_iter().for_each(|edit| drop(store.edit(edit)));
        let mut cluster = TestCluster::of(&store);
        for _ in 0..300 {
            let (edit, mut json) = (churn.edit(), churn.pod());
            // A daemon that is taken off its node is owed room there, which the filters alone would then keep.
            if !matches!(&edit, Edit::Put(object) if object["kind"] == "DaemonSet") {
                store.edit(edit).into_iter().for_each(|input| cluster.take(input));
            }
            // Past the brief holds of new nodes, which plans leave out.
            cluster.cache.set_time(cluster.cache.now + Duration::from_secs(61));
            json["metadata"]["uid"] = "waiting".into();
            let (pod, TestCluster { cache, profiles }) = (fixtures::record(json.clone()), &mut cluster);
            let profile = profiles.iter_mut().find(|profile| profile.name == pod.shape.scheduler);
            if let Some(profile) = profile.filter(|_| !pod.shape.is_daemon()) {
                let (feasible, diagnosis) = (profile.feasible(&pod, cache), profile.diagnose(&pod, cache, Vec::new()));
                let id = cache.edit(|cache| cache.upsert_pod(pod.clone()));
                let plans = plans_for(id, Some(usize::MAX), profile, cache);
                cache.remove(&Key::Pod(pod.uid.clone()));
                for node in cache.nodes().existing().clone().iter() {
                    assert_eq!(feasible.contains(node), fits(profile, &pod, node, &[], cache), "seed {seed}: {json}");
                    let (mut evictable, mut leaving) = (Vec::new(), Vec::new());
                    for &id in &cache.nodes()[node].pods {
                        match cache.eviction_state(id) {
                            EvictionState::Evictable if cache.pod(id).priority() < pod.priority() => evictable.push(id),
                            EvictionState::Leaving(_) if cache.has_pods_below(pod.priority()) => leaving.push(id),
                            _ => {}
                        }
                    }
                    let name = cache.nodes().name(node).clone();
                    let mut fits = |victims: &[PodId]| fits(profile, &pod, node, &[victims, &leaving].concat(), cache);
                    let Some(plan) = plans.iter().find(|plan| plan.reservations[0].1 == name) else {
                        assert!(!diagnosis.contested.contains(node) || !fits(&evictable), "seed {seed}: {json}");
                        continue;
                    };
                    let chosen = Vec::from_iter(plan.victim_ids());
                    assert!(fits(&chosen), "seed {seed}: {json}");
                    for spared in &chosen {
                        let fewer: Vec<_> = chosen.iter().copied().filter(|id| id != spared).collect();
                        assert!(!fits(&fewer), "seed {seed}: {json}");
                    }
                    (planned, victims) = (planned + 1, victims + chosen.len());
                }
                if let Some(node) = feasible.iter().next() {
                    json["spec"]["nodeName"] = cache.nodes().name(node).to_string().into();
                }
            }
            store.edit(Edit::Put(json)).into_iter().for_each(|input| cluster.take(input));
        }
    }
    assert!(planned > 100 && victims > planned, "{planned} plans had {victims} victims");
}

/// Every search of every test on a small cluster is checked here, against a selection on each node.
pub(super) fn assert_is_cheapest(
    best: Option<&Selection>,
    nodes: &NodeSet,
    mut selector: VictimSelector,
    simulation: &mut NodeSimulation,
) {
    if nodes.len() > 12 || selector.policy.moves() {
        return;
    }
    let (mut refusals, best) = (Refusals::default(), best.map(|it| it.cost));
    let select = |node| selector.lower_bound(node, &[]).and_then(|_| selector.select(node, simulation, &mut refusals));
    let least = nodes.iter().filter_map(select).map(|it| it.cost).min();
    // A node may have come free since the pod was diagnosed. That wakes the pod, so the search need not find it.
    assert!(best == least || least == Some(Cost::default()), "{}: {best:?}, not {least:?}", simulation.pod());
}
