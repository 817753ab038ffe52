//! The filters' what-ifs, against the filters themselves on a cache that has really been changed.

use std::time::Duration;

use berth_e2e::random::{Churn, Edit};

use super::Placer;
use crate::{
    cache::{Cache, EvictionState, NodeId, PodId},
    fixtures::{self, Store},
    model::Pod,
    placement::Profile,
};

/// Whether the pod fits on the node once `gone` have left it, both before its nominees come and after.
fn fits(profile: &mut Profile, pod: &Pod, node: NodeId, gone: &[PodId], cache: &mut Cache) -> bool {
    let name = cache.nodes().name(node).clone();
    let nominees: Vec<_> = cache.nominees(&name).filter(|id| cache.pod(*id).priority() >= pod.priority()).collect();
    nominees.iter().for_each(|id| cache.nominate(*id, None));
    gone.iter().for_each(|id| cache.unplace(*id));
    let alone = profile.feasible(pod, cache).contains(node);
    nominees.iter().for_each(|id| cache.place(*id, &name));
    let beside = profile.feasible(pod, cache).contains(node);
    nominees.iter().for_each(|id| cache.unplace(*id));
    gone.iter().for_each(|id| cache.place(*id, &name));
    nominees.iter().for_each(|id| cache.nominate(*id, Some(&name)));
    alone && beside
}

#[test]
fn a_node_has_a_plan_exactly_if_evictions_can_help_and_the_plan_is_minimal() {
    let (mut planned, mut victims) = (0, 0);
    for seed in 0..6 {
        let (mut churn, mut store) = (Churn::new(seed, 5, 70), Store::default());
        churn.rich = true;
        churn.start().into_iter().for_each(|edit| drop(store.edit(edit)));
        let mut placer = Placer::of(&store);
        for _ in 0..300 {
            let (edit, mut json) = (churn.edit(), churn.pod());
            // A daemon that is taken off its node is owed room there, which the filters alone would then keep.
            if !matches!(&edit, Edit::Put(object) if object["kind"] == "DaemonSet") {
                store.edit(edit).into_iter().for_each(|input| placer.take(input));
            }
            // Past the brief holds of new nodes, which plans leave out.
            placer.cache.now += Duration::from_secs(61);
            let (pod, Placer { cache, profiles }) = (fixtures::record(json.clone()), &mut placer);
            let profile = profiles.iter_mut().find(|profile| profile.name == pod.shape.scheduler);
            if let Some(profile) = profile.filter(|_| !pod.shape.is_daemon()) {
                let (feasible, mut diagnosis) = (profile.feasible(&pod, cache), profile.diagnose(&pod, cache, &[]));
                diagnosis.retry_at = None;
                let plans = profile.preempt(&pod, None, usize::MAX, &mut diagnosis, cache);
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
                    let mut fits = |victims: &[PodId]| fits(profile, &pod, node, &[victims, &leaving].concat(), cache);
                    let Some(plan) = plans.iter().find(|plan| plan.node == node) else {
                        assert!(!diagnosis.contested.contains(node) || !fits(&evictable), "seed {seed}: {json}");
                        continue;
                    };
                    assert!(fits(&plan.victims), "seed {seed}: {json}");
                    for spared in &plan.victims {
                        let fewer: Vec<_> = plan.victims.iter().copied().filter(|id| id != spared).collect();
                        assert!(!fits(&fewer), "seed {seed}: {json}");
                    }
                    (planned, victims) = (planned + 1, victims + plan.victims.len());
                }
                if let Some(node) = feasible.iter().next() {
                    json["spec"]["nodeName"] = cache.nodes().name(node).to_string().into();
                }
            }
            store.edit(Edit::Put(json)).into_iter().for_each(|input| placer.take(input));
        }
    }
    assert!(planned > 100 && victims > planned, "{planned} plans had {victims} victims");
}
