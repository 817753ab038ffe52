//! When a node will have room for a pod that evicts nobody, and when a whole plan of such nodes can start.

use std::cmp::Reverse;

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
    model::LineNotice,
    placement::{NodeSimulation, Placer, Profile, ReservationAhead},
};

/// Where no end is known, waiting for a job that has yet to start counts as waiting for this many pods.
const PODS_PER_RESERVATION: usize = 1000;

impl VictimPolicy {
    /// Whether the waiting pods would displace the reservation, and so need not plan around it.
    pub(super) fn is_senior_to(&self, reservation: &ReservationAhead) -> bool {
        self.newcomer.is_some() && reservation.seniority > self.newcomer
    }
}

impl VictimSelector<'_> {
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
        Some(Selection { node, victims, leaving, cost: Cost::of_waiting(count, free_at) })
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
