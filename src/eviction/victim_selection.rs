//! The victims on one node.
//!
//! Every pod that may go is taken off, and as many as possible are put back, the most important first. Pods that are
//! leaving anyway stay off and cost nothing, so nobody is evicted in their place.

use std::cmp::Reverse;

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use super::{
    Cause, VictimGroup,
    budgets::BudgetUse,
    cost::{Cost, size},
    policy::{GangVictims, VictimPolicy},
};
use crate::{
    cache::{NodeId, PodId},
    framework::ClusterState,
    model::{Key, ResourceName},
    placement::{FilterSet, Histogram, NodeSimulation, Work},
};

pub(super) struct Selection {
    pub node: NodeId,
    pub victims: Vec<VictimGroup>,
    /// The pods there that are on their way out.
    pub leaving: Vec<PodId>,
    pub cost: Cost,
}

/// Why the filters still refused nodes, with all the pods off them that may go.
#[derive(Default)]
pub(super) struct Refusals {
    pub reasons: Histogram,
    pub nodes: usize,
    pub filters: FilterSet,
}

/// Pods that are taken off and put back as one.
pub(super) struct Candidate {
    pub group: VictimGroup,
    /// Those of its pods that were listed. The rest of a whole gang is elsewhere.
    pub listed: SmallVec<[PodId; 1]>,
}

pub(super) struct VictimSelector<'a> {
    pub policy: &'a VictimPolicy,
    pub cluster: &'a ClusterState,
    /// What the plan's earlier victims have used.
    pub budgets: &'a BudgetUse,
    pub gangs: HashMap<Key, GangVictims>,
    pub work: Work,
}

impl<'a> VictimSelector<'a> {
    pub fn new(policy: &'a VictimPolicy, budgets: &'a BudgetUse, cluster: &'a ClusterState) -> Self {
        Self { policy, cluster, budgets, gangs: HashMap::default(), work: Work::default() }
    }

    /// No selection on the node costs less. `None` if no pod there can be out of the way.
    pub fn lower_bound(&mut self, node: NodeId, needs: &[(ResourceName, i64)]) -> Option<Cost> {
        let (policy, cluster) = (self.policy, self.cluster);
        let pods = &cluster.nodes().get(node)?.pods;
        self.work += if policy.moves() { Work::weigh(1 + pods.len()) } else { Work::scan(1 + pods.len()) };
        if policy.waits() {
            return self.least_wait(node, needs);
        }
        let cost = |id: &PodId| match policy.cause(*id, cluster) {
            Some(cause) if policy.evicts() => Some(Cost::of_one(*id, cause, cluster)),
            Some(_) => Some(Cost::of_waiting(1, 0)),
            None => policy.leaves_by(*id, cluster).map(|_| Cost::default()),
        };
        let being_freed = cluster.claims_being_freed(node).next().map(|_| Cost::default());
        pods.iter().filter_map(cost).chain(being_freed).min()
    }

    /// The most important sort first. A daemon would only come back and wait, so it outranks its equals.
    fn importance(&self, id: PodId, cause: Cause, is_whole_gang: bool) -> impl Ord + use<'a> {
        let pod = self.cluster.pod(id);
        let is_reclaimed = cause.is_reclaim();
        let size = if is_reclaimed { size(id, pod, self.cluster) } else { 0 };
        let rank = (is_reclaimed, Reverse(pod.priority()), !pod.shape.is_daemon(), !is_whole_gang, Reverse(size));
        // The fewest pods have to move if the smallest are put back first.
        let size_if_moved = if cause == Cause::Move { super::cost::size(id, pod, self.cluster) } else { 0 };
        (size_if_moved, rank, pod.start_time(), pod.namespace(), &pod.name)
    }

    /// Those of `pods` that may go, in groups, the most important first.
    pub fn candidates(&mut self, pods: impl Iterator<Item = PodId>) -> Vec<Candidate> {
        let (policy, cluster) = (self.policy, self.cluster);
        let mut allowed = Vec::from_iter(pods.filter_map(|id| Some((id, policy.cause(id, cluster)?))));
        self.work += Work::weigh(2 + allowed.len());
        // The least important members of a gang are the ones that count as above its minimum.
        allowed.sort_by_cached_key(|(id, cause)| Reverse(self.importance(*id, *cause, false)));
        let (mut candidates, mut seen) = (Vec::<Candidate>::new(), HashMap::<&Key, usize>::default());
        for (id, cause) in allowed {
            let alone =
                || Candidate { group: VictimGroup { pods: vec![id], gang: None, cause }, listed: smallvec![id] };
            let Some(key) = cluster.pod(id).gang() else {
                candidates.push(alone());
                continue;
            };
            let gang = self.gangs.entry(key.clone()).or_insert_with(|| policy.gang_victims(key, cluster));
            let count = seen.entry(key).or_default();
            let is_essential = gang.essential.contains(&id);
            *count += usize::from(!is_essential);
            if !is_essential && *count <= gang.surplus {
                candidates.push(alone());
            } else if let Some(whole) = candidates.iter_mut().find(|it| it.group.gang.as_ref() == Some(key)) {
                whole.listed.push(id);
            } else if let Some(pods) = gang.whole.clone() {
                self.work += Work::weigh(pods.len());
                candidates.push(Candidate { group: VictimGroup { pods, gang: Some(key.clone()), cause }, ..alone() });
            }
        }
        candidates.reverse();
        if candidates.iter().any(|it| it.group.gang.is_some()) {
            candidates.sort_by_cached_key(|Candidate { group, .. }| {
                group.pods.iter().map(|id| self.importance(*id, group.cause, group.gang.is_some())).min()
            });
        }
        candidates
    }

    /// `None` if the simulation's pod cannot be made to fit on the node, or nothing there is in its way.
    pub fn select(
        &mut self,
        node: NodeId,
        simulation: &mut NodeSimulation,
        refusals: &mut Refusals,
    ) -> Option<Selection> {
        let (policy, cluster) = (self.policy, self.cluster);
        let residents = cluster.nodes().get(node)?.pods.iter().copied();
        let (leaving, mut gone_by): (Vec<_>, Vec<_>) =
            residents.clone().filter_map(|id| Some((id, policy.leaves_by(id, cluster)?))).unzip();
        let candidates = self.candidates(residents);
        if policy.waits() {
            return self.select_to_wait(node, candidates, leaving, simulation);
        }
        if simulation.pod().shape.demand.devices.is_some() {
            gone_by.extend(cluster.claims_being_freed(node).map(|(_, by)| by));
        }
        if gone_by.is_empty() && candidates.is_empty() {
            return None;
        }
        let shift = |simulation: &mut NodeSimulation, pods: &[PodId], sign| {
            pods.iter().for_each(|id| simulation.shift(cluster.pod(*id), sign));
        };
        simulation.visit(node);
        simulation.free_abandoned();
        shift(simulation, &leaving, -1);
        candidates.iter().for_each(|candidate| shift(simulation, &candidate.listed, -1));
        let is_refused = simulation.report_failure(&mut |filter, reason| {
            refusals.filters.insert(filter);
            refusals.reasons.add(reason, 1);
        });
        if is_refused {
            refusals.nodes += 1;
            return None;
        }

        // The pods that a budget would rather keep get the first chance to stay.
        let mut budgets = self.budgets.clone();
        let mut order = Vec::from_iter(candidates.into_iter().map(|it| (budgets.take(&it.group.pods, cluster), it)));
        order.sort_by_key(|(over_budget, _)| *over_budget == 0);
        let (mut victims, mut over_budget) = (Vec::new(), 0);
        for (over, Candidate { group, listed }) in order {
            shift(simulation, &listed, 1);
            if !simulation.passes() {
                shift(simulation, &listed, -1);
                over_budget += if group.cause == Cause::Reclaim { 0 } else { over };
                group.add_to(&mut victims, cluster);
            }
        }
        if victims.is_empty() && gone_by.is_empty() {
            return None;
        }
        if !policy.evicts() {
            return Some(Selection { node, cost: Cost::of_waiting(victims.len(), 0), victims, leaving });
        }
        // A pod gets the room that it evicts for. Room that comes free by itself goes to those that have waited longer.
        if victims.is_empty() {
            simulation.visit_with_starving(node);
            simulation.free_abandoned();
            shift(simulation, &leaving, -1);
            simulation.passes().then_some(())?;
        }
        self.budgets.clone().take_groups(&victims, cluster)?;
        let mut cost = Cost::of(&victims, cluster);
        (cost.over_budget, cost.clear_by) = (over_budget, gone_by.into_iter().max());
        Some(Selection { node, victims, leaving, cost })
    }
}
