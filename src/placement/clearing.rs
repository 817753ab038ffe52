//! The node where the fewest pods have to go for one pod to fit, among those that a [`Judge`] allows.

use std::cmp::Reverse;

use super::{
    Profile,
    judge::{Judge, Unit},
    node_simulation::NodeSimulation,
    preemption::started,
};
use crate::{
    cache::{Cache, NodeId, NodeSet, PodId},
    model::Pod,
};

pub(super) struct Clearing {
    pub node: NodeId,
    pub units: Vec<Unit>,
    /// The pods there that are on their way out.
    pub leaving: Vec<PodId>,
}

/// For sorting by a number that is never negative.
fn bits(number: f64) -> u64 {
    number.to_bits()
}

/// Puts first the pods that should go first: by how far ahead their queue is, by priority, and by how much each helps.
fn sort(candidates: &mut [(PodId, f64)], pod: &Pod, node: NodeId, cache: &Cache) {
    let room = &cache.nodes()[node].room;
    let lacks = || {
        pod.shape
            .demand
            .requests
            .iter()
            .map(|(name, amount)| (name, amount - room.level(name).free()))
            .filter(|(_, lack)| *lack > 0)
    };
    candidates.sort_by_cached_key(|(id, excess)| {
        let other = cache.pod(*id);
        let parts = || lacks().map(|(name, lack)| other.shape.demand.takes(name) as f64 / lack as f64);
        let (help, size) = (parts().map(|part| part.min(1.0)).sum::<f64>().abs(), parts().sum::<f64>().abs());
        let cost = (other.priority(), other.gang().is_some(), other.shape.membership.is_driver);
        (
            Reverse(bits(*excess)),
            cost,
            Reverse(bits(help)),
            bits(size),
            Reverse(started(other)),
            other.namespace(),
            &other.name,
        )
    });
}

/// Takes candidates off in turn until the pod fits, and then puts back those that need not go.
fn choose(
    node: NodeId,
    candidates: &[(PodId, f64)],
    simulation: &mut NodeSimulation,
    judge: &mut Judge,
    cache: &Cache,
) -> Option<Vec<Unit>> {
    let shift = |simulation: &mut NodeSimulation, units: &[Unit], sign| {
        let here = units.iter().flat_map(|unit| &unit.pods).filter(|id| cache.node_of(**id) == Some(node));
        here.for_each(|id| simulation.shift(cache.pod(*id), sign));
    };
    let (mut taken, mut candidates) = (Vec::<Unit>::new(), candidates.iter());
    while !simulation.passes() {
        let (id, _) = candidates.next()?;
        let is_taken = taken.iter().any(|unit| unit.pods.contains(id));
        let Some(unit) = (!is_taken).then(|| judge.unit(*id, &taken)).flatten() else { continue };
        let mut more = taken.clone();
        unit.join(&mut more, cache);
        if judge.allows(&more, [node].into_iter()) {
            shift(simulation, &taken, 1);
            shift(simulation, &more, -1);
            taken = more;
        }
    }
    for index in (0..taken.len()).rev() {
        shift(simulation, &taken[index..=index], 1);
        if simulation.passes() {
            taken.remove(index);
        } else {
            shift(simulation, &taken[index..=index], -1);
        }
    }
    Some(taken)
}

impl Profile {
    /// Of two equal clearings, the one on the node that the pod was `promised` wins.
    pub(super) fn clear(
        &mut self,
        pod: &Pod,
        nodes: &NodeSet,
        promised: Option<NodeId>,
        judge: &mut Judge,
        cache: &Cache,
    ) -> Option<Clearing> {
        let mut simulation = self.simulation(pod, nodes, cache);
        let costed = nodes.iter().filter_map(|node| {
            let residents = || cache.nodes()[node].pods.iter().copied();
            let leaving: Vec<_> = residents().filter(|id| judge.leaves_by(*id).is_some()).collect();
            let mut candidates: Vec<_> = residents().filter_map(|id| Some((id, judge.excess(id, node)?))).collect();
            if leaving.is_empty() && candidates.is_empty() {
                return None;
            }
            simulation.visit(node);
            leaving
                .iter()
                .chain(candidates.iter().map(|(id, _)| id))
                .for_each(|id| simulation.shift(cache.pod(*id), -1));
            simulation.passes().then_some(())?;
            candidates.iter().for_each(|(id, _)| simulation.shift(cache.pod(*id), 1));
            sort(&mut candidates, pod, node, cache);
            let units = choose(node, &candidates, &mut simulation, judge, cache)?;

            let victims = || units.iter().flat_map(|unit| &unit.pods).map(|id| &**cache.pod(*id));
            let is_taken = |id: &PodId| units.iter().any(|unit| unit.pods.contains(id));
            let least_excess = candidates.iter().filter(|(id, _)| is_taken(id)).map(|(_, excess)| bits(*excess)).min();
            let outranked =
                victims().filter(|victim| judge.evicts() && !judge.is_foreign(victim)).map(Pod::priority).max();
            let cost = (
                (judge.violations(&units)?, outranked, victims().count(), Reverse(least_excess)),
                (Some(node) != promised, victims().map(Pod::priority).max(), Reverse(victims().map(started).min())),
                cache.nodes().name(node),
            );
            Some((cost, Clearing { node, units, leaving }))
        });
        costed.min_by(|a, b| a.0.cmp(&b.0)).map(|(_, clearing)| clearing)
    }
}
