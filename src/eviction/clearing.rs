//! A plan for a gang whose members cannot choose their nodes one by one: they are unlike, or are in segments.
//!
//! The pods that may go are put in order, the cheapest first. A binary search finds how many of them have to be off
//! their nodes for the whole gang to be placed. The check of the plan then spares those that are not in its way.

use std::task::Poll;

use foldhash::{HashMap, HashSet};

use super::{
    Cause, EvictionPlan, VictimGroup,
    budgets::BudgetUse,
    cost::{Cost, NO_BOUND},
    partial_plan::Step,
    scope::Scope,
    victim_selection::VictimSelector,
};
use crate::{
    cache::{NodeId, NodeSet, PodId},
    framework::ClusterState,
    placement::{Profile, Work, suitable_nodes},
};

/// Where another method has been tried already, more groups than this are not worth the time that one try holds the thread.
const MAX_GROUPS_AS_SECOND_TRY: usize = 2000;

/// It keeps only counts between runs. The cluster may change meanwhile, which can make the plan dearer but not wrong.
#[derive(Default)]
pub(super) struct Clearing {
    /// Fewer groups than this are not enough.
    at_least: usize,
    /// The fewest that are known to be enough, and their plan.
    best: Option<(usize, EvictionPlan)>,
}

fn usable_nodes(scope: &Scope, step: &Step, cluster: &ClusterState) -> NodeSet {
    let (mut nodes, mut shapes) = (NodeSet::default(), HashSet::default());
    for &id in step.pods.candidates().iter().filter(|id| shapes.insert(&cluster.pod(**id).shape)) {
        let suitable = suitable_nodes(cluster.pod(id), cluster);
        nodes.unite(&scope.nodes_for(id, cluster).map_or_else(|| suitable.clone(), |within| within.and(&suitable)));
    }
    nodes.minus(&step.vetoed_nodes(cluster))
}

/// Among equals, the domains with the fewest pods are cleared first, one after another.
fn cheapest_first(pods: Vec<PodId>, scope: &Scope, step: &mut Step, cluster: &ClusterState) -> Vec<VictimGroup> {
    let (policy, mut budgets) = (step.policy, BudgetUse::default());
    let mut selector = VictimSelector::new(policy, &budgets, cluster);
    let mut candidates = selector.candidates(pods.into_iter().filter(|_| step.may_choose_victims));
    step.placer.work += selector.work;
    let place_of = |id: PodId| {
        cluster.node_of(id).map(|node| (scope.layout.narrowest_domain_of(node), cluster.nodes().name(node)))
    };
    let mut crowds = HashMap::<_, usize>::default();
    for candidate in &candidates {
        *crowds.entry(place_of(candidate.listed[0]).and_then(|it| it.0)).or_default() += candidate.group.pods.len();
    }
    candidates.reverse();
    candidates.sort_by_cached_key(|it| {
        let (id, place) = (it.listed[0], place_of(it.listed[0]));
        let tier = if policy.waits() {
            (false, policy.end_of(id, cluster).into())
        } else {
            (!it.group.cause.is_reclaim(), i64::from(cluster.pod(id).priority()))
        };
        (tier, crowds[&place.and_then(|it| it.0)], place)
    });
    let mut groups = Vec::from_iter(
        candidates.into_iter().map(|it| (policy.evicts() && budgets.take(&it.group.pods, cluster) > 0, it.group)),
    );
    groups.retain(|(is_over_budget, group)| !is_over_budget || group.cause != Cause::Reclaim);
    groups.sort_by_key(|(is_over_budget, _)| *is_over_budget);
    groups.into_iter().map(|(_, group)| group).collect()
}

/// A waiting pod of another job that has room reserved, which a gang that only waits can have after it.
struct JobAhead {
    id: PodId,
    node: NodeId,
    /// In seconds of Unix time. It is 0 if the gang would displace it.
    end: u32,
}

fn jobs_ahead(nodes: &NodeSet, step: &Step, cluster: &ClusterState) -> Vec<JobAhead> {
    let (own, mut all) = (cluster.pod(step.pods.leader()), Vec::new());
    for node in nodes.iter().filter(|_| step.policy.waits()) {
        for it in Profile::reservations_ahead(own, node, cluster).filter(|it| !it.pod.shape.is_service()) {
            let end = if step.policy.is_senior_to(&it) { 0 } else { it.end.unwrap_or(NO_BOUND) };
            all.extend(cluster.pod_id(&it.pod.uid).map(|id| JobAhead { id, node, end }));
        }
    }
    all
}

/// The plan, if the gang can be placed with these groups and the `leaving` pods gone. A group may be a pod of `ahead`.
fn try_without(
    groups: &[VictimGroup],
    ahead: &[JobAhead],
    leaving: &[PodId],
    scope: &Scope,
    step: &mut Step,
    cluster: &mut ClusterState,
) -> Option<EvictionPlan> {
    let (key, layout) = (step.pods.gang.as_ref()?, scope.layout.narrowed_to(&scope.region));
    let mut draft = cluster.draft();
    for &id in groups.iter().flat_map(|group| &group.pods).chain(leaving) {
        if draft.node_of(id).is_some() {
            draft.take_off(id);
        } else if step.policy.waits() {
            draft.end_reservation(id);
        }
        step.placer.work += Work::moves(1);
    }
    let assignments = draft.lend(|it| step.placer.arrange(key, step.pods, &layout, it)).ok()?;
    drop(draft);
    let nodes: NodeSet = assignments.iter().map(|(_, assignment)| assignment.node).collect();
    let is_near = |id: &PodId| cluster.node_of(*id).is_some_and(|node| nodes.contains(node));
    let mut plan = EvictionPlan::default();
    // The check spares the first victims first, so the dearest are listed first.
    for group in groups.iter().rev().filter(|group| group.pods.iter().any(is_near)) {
        group.clone().add_to(&mut plan.victims, cluster);
    }
    let free_at = plan.victim_ids().filter(|_| step.policy.waits()).map(|id| step.policy.end_of(id, cluster));
    let free_at = free_at.chain(ahead.iter().filter(|it| nodes.contains(it.node)).map(|it| it.end)).max();
    plan.cost = Cost::of_waiting(plan.victims.len(), free_at.unwrap_or(0));
    plan.reservations = assignments.iter().map(|(id, it)| (*id, cluster.nodes().name(it.node).clone())).collect();
    Some(plan)
}

impl Clearing {
    pub fn advance(
        &mut self,
        scope: &Scope,
        step: &mut Step,
        cluster: &mut ClusterState,
    ) -> Poll<Option<EvictionPlan>> {
        let nodes = usable_nodes(scope, step, cluster);
        let residents = Vec::from_iter(nodes.iter().flat_map(|node| cluster.nodes()[node].pods.iter().copied()));
        let leaving =
            Vec::from_iter(residents.iter().copied().filter(|id| step.policy.leaves_by(*id, cluster).is_some()));
        let (mut groups, ahead) = (cheapest_first(residents, scope, step, cluster), jobs_ahead(&nodes, step, cluster));
        if !ahead.is_empty() {
            let ends = HashMap::from_iter(ahead.iter().map(|it| (it.id, it.end)));
            groups.extend(ahead.iter().map(|it| VictimGroup { pods: vec![it.id], gang: None, cause: Cause::Priority }));
            groups.sort_by_cached_key(|it| {
                ends.get(&it.pods[0]).copied().unwrap_or_else(|| step.policy.end_of(it.pods[0], cluster))
            });
        }
        if scope.layout.is_settled_by_region() && groups.len() > MAX_GROUPS_AS_SECOND_TRY {
            return Poll::Ready(None);
        }
        loop {
            let count = match &self.best {
                None => groups.len(),
                Some((enough, _)) if self.at_least < *enough => self.at_least.midpoint(*enough).min(groups.len()),
                Some(_) => return Poll::Ready(self.best.take().map(|(_, plan)| plan)),
            };
            match try_without(&groups[..count], &ahead, &leaving, scope, step, cluster) {
                Some(plan) => self.best = Some((count, plan)),
                None if count == groups.len() => return Poll::Ready(None),
                None => self.at_least = count + 1,
            }
            if step.placer.work > step.until {
                return Poll::Pending;
            }
        }
    }
}
