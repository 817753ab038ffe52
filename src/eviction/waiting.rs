//! When a node will have room for a pod that evicts nobody, and when a whole plan of such nodes can start.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::{
    EvictionPlan, Recheck,
    budgets::BudgetUse,
    check,
    cost::{Cost, NO_BOUND},
    policy::VictimPolicy,
    victim_selection::{Candidate, Selection, VictimSelector},
};
use crate::{
    cache::{NodeId, PodId},
    framework::ClusterState,
    model::{Demand, LineNotice, ResourceName},
    placement::{NodeSimulation, Placer, Profile, ReservationAhead},
};

/// Where no end is known, waiting for a job that has yet to start counts as waiting for this many pods.
const PODS_PER_RESERVATION: usize = 1000;

impl VictimPolicy {
    /// Whether the waiting pods would displace the reservation, and so need not plan around it.
    pub(super) fn is_senior_to(&self, reservation: &ReservationAhead) -> bool {
        self.newcomer.is_some() && reservation.seniority > self.newcomer
    }

    fn is_soon_enough(&self, cost: &Cost) -> bool {
        self.start_to_beat.is_none_or(|start| cost.free_at < start)
    }
}

/// How many of the pods, taken in order, free this much, and when the last of those ends.
fn enough_of(pods: &[(u32, i64)], short: i64) -> Option<(usize, u32)> {
    let mut freed = 0_i64;
    let last = pods.iter().position(|(_, amount)| {
        freed = freed.saturating_add(*amount);
        freed >= short
    })?;
    Some((last + 1, pods[last].0))
}

impl VictimSelector<'_> {
    /// No wait on the node is shorter, or is for fewer pods. `None` if there is nothing to wait for, or it is too long.
    pub(super) fn least_wait(&self, node: NodeId, needs: &[(ResourceName, i64)]) -> Option<Cost> {
        let (policy, cluster, state) = (self.policy, self.cluster, &self.cluster.nodes()[node]);
        let mut may_wait_for_none = cluster.claims_being_freed(node).next().is_some()
            || !cluster.reservations().on(&state.node.name).is_empty();
        let mut ends = SmallVec::<[(u32, &Demand); 16]>::new();
        for &id in &state.pods {
            let end = policy.cause(id, cluster).map(|_| policy.end_of(id, cluster));
            let is_leaving = end.is_none() && policy.leaves_by(id, cluster).is_some();
            may_wait_for_none |= is_leaving;
            ends.extend(end.or(is_leaving.then_some(0)).map(|end| (end, &*cluster.pod(id).shape.demand)));
        }
        ends.sort_unstable_by_key(|(end, _)| *end);
        let (mut fewest, mut soonest) = (1, if may_wait_for_none { 0 } else { ends.first()?.0 });
        for &(ref name, amount) in needs {
            let level = state.room.level(name);
            if level.free() < amount {
                let mut pods: SmallVec<[_; 16]> = ends.iter().map(|(end, demand)| (*end, demand.takes(name))).collect();
                soonest = soonest.max(enough_of(&pods, amount - level.free()).map_or(0, |(_, end)| end));
                pods.sort_unstable_by_key(|(_, amount)| Reverse(*amount));
                fewest = fewest.max(enough_of(&pods, amount - level.free()).map_or(0, |(count, _)| count));
            }
        }
        Some(Cost::of_waiting(if may_wait_for_none { 0 } else { fewest }, soonest))
            .filter(|cost| policy.is_soon_enough(cost))
    }

    /// The pods that have to end, with those that end last kept as far as they can be.
    ///
    /// A pod that room is reserved for counts as if it ran from now until it should end. So no job is planned into the
    /// gap before another's start, although it may still be backfilled there.
    pub(super) fn select_to_wait(
        &self,
        node: NodeId,
        candidates: Vec<Candidate>,
        leaving: Vec<PodId>,
        simulation: &mut NodeSimulation,
    ) -> Option<Selection> {
        let (policy, cluster) = (self.policy, self.cluster);
        let own = cluster.pod(cluster.pod_id(&simulation.pod().uid)?);
        let ahead = Profile::reservations_ahead(own, node, cluster).filter(|it| !policy.is_senior_to(it));
        let (lasting, passing): (Vec<_>, Vec<_>) = ahead.partition(|it| it.pod.shape.is_service());

        simulation.visit_with_daemons(node);
        simulation.free_abandoned();
        let running = candidates.iter().map(|it| &it.listed[0]);
        running.chain(&leaving).for_each(|id| simulation.shift(cluster.pod(*id), -1));
        lasting.iter().for_each(|it| simulation.shift(it.pod, 1));
        simulation.passes().then_some(())?;

        let running = candidates
            .into_iter()
            .map(|it| (policy.end_of(it.listed[0], cluster), &**cluster.pod(it.listed[0]), Some(it.group)));
        let mut occupants =
            Vec::from_iter(passing.iter().map(|it| (it.end.unwrap_or(NO_BOUND), it.pod, None)).chain(running));
        occupants.sort_by_key(|(end, ..)| Reverse(*end));
        let (mut victims, mut count, mut free_at) = (Vec::new(), 0, 0);
        for (end, pod, group) in occupants {
            simulation.shift(pod, 1);
            if !simulation.passes() {
                simulation.shift(pod, -1);
                (count, free_at) = (count + if group.is_some() { 1 } else { PODS_PER_RESERVATION }, free_at.max(end));
                victims.extend(group);
            }
        }
        let cost = Cost::of_waiting(count, free_at);
        policy.is_soon_enough(&cost).then_some(Selection { node, victims, leaving, cost })
    }
}

/// For a plan that only waits.
impl EvictionPlan {
    /// In seconds of Unix time. It is 0 if only pods that are leaving or would give way are in the way.
    pub fn start(&self) -> Option<u32> {
        Some(self.cost.free_at).filter(|start| *start != NO_BOUND)
    }

    /// What to tell its pods. A start that waits only for pods on their way out needs no mention.
    pub fn notice(&self, place: Option<usize>, start: Option<u32>, cluster: &ClusterState) -> LineNotice {
        let start = Some(start.ok_or_else(|| self.why_start_is_unknown(cluster))).filter(|start| *start != Ok(0));
        LineNotice { place, start, ..LineNotice::default() }
    }

    fn why_start_is_unknown(&self, cluster: &ClusterState) -> String {
        let policy = VictimPolicy::waiting(cluster.pod(self.reservations[0].0), cluster);
        let unbounded =
            self.victim_ids().filter(|id| cluster.get(*id).is_some() && policy.end_of(*id, cluster) == NO_BOUND);
        match unbounded.map(|id| cluster.pod(id)).min_by_key(|pod| (pod.namespace(), &pod.name)) {
            Some(pod) if cluster.expected_end(pod).is_some() => {
                format!("the running pod {pod} is past its expected end")
            }
            Some(pod) => format!("the running pod {pod} has no bound on its run time"),
            None => "a job ahead of it has no known end".into(),
        }
    }

    /// The plan to evict the pods that this one waits for. `None` unless they are all backfilled, and have to give way now.
    pub fn with_backfilled_evicted(&self, placer: &mut Placer, cluster: &mut ClusterState) -> Option<Self> {
        if self.victims.is_empty() || self.cost.free_at > cluster.unix_seconds() {
            return None;
        }
        let (policy, budgets) =
            (VictimPolicy::of_backfilled(cluster.pod(self.reservations[0].0), cluster), BudgetUse::default());
        let mut victims = Vec::new();
        let running = self.victim_ids().filter(|id| cluster.node_of(*id).is_some());
        for candidate in VictimSelector::new(&policy, &budgets, cluster).candidates(running) {
            candidate.group.add_to(&mut victims, cluster);
        }
        let plan = Self { reservations: self.reservations.clone(), victims, ..Self::default() };
        (!plan.victims.is_empty())
            .then(|| check(&plan, Recheck::default(), placer, cluster))?
            .filter(|plan| !plan.victims.is_empty())
    }
}
