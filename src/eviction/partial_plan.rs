//! A plan for one scope while it is being made, pod by pod, in a draft of the cluster.
//!
//! It can stop between any two steps. It keeps only its choices, and makes them again in a new draft when it goes on.

use std::task::{Poll, ready};

use foldhash::HashMap;

use super::{
    CheapestVictims, EvictionPlan, VictimGroup,
    budgets::BudgetUse,
    check::exceeded_limit,
    clearing::Clearing,
    cost::Cost,
    node_ranking::NodeRanking,
    policy::VictimPolicy,
    scope::{Method, Scope},
    victim_selection::{Refusals, Selection, VictimSelector},
};
use crate::{
    cache::{NodeId, NodeSet, PodId},
    framework::{ClusterState, Draft},
    model::{Shape, Shared},
    placement::{MemberOrder, Placer, PodSet, Profile, Work},
};

/// So few nodes are quicker to rank afresh than to find in the order of all nodes.
const FEW_NODES: usize = if cfg!(test) { 1 } else { 32 };

/// What stays the same while a search runs without a stop.
pub(super) struct Step<'a, 'p> {
    pub pods: &'a PodSet,
    pub policy: &'a VictimPolicy,
    pub placer: &'a mut Placer<'p>,
    pub refusals: &'a mut Refusals,
    pub cheapest: &'a mut CheapestVictims,
    /// For a lone pod, the nodes where other pods are in its way, by its diagnosis.
    pub contested: Option<&'a NodeSet>,
    /// If false, the pods may only wait for the nodes that are reserved for them to clear.
    pub may_choose_victims: bool,
    /// The search stops when the placer's work reaches this.
    pub until: Work,
}

impl Step<'_, '_> {
    pub fn vetoed_nodes(&self, cluster: &ClusterState) -> NodeSet {
        self.placer.vetoed_nodes(self.pods).iter().filter_map(|name| cluster.nodes().find(name)).collect()
    }

    /// For pods that will start later, the nodes where another waiting pod may be ahead of them. Whether they could be
    /// backfilled there now says nothing of that time.
    fn nodes_reserved_for_others(&self, cluster: &ClusterState) -> NodeSet {
        let reserved = cluster
            .reservations()
            .nodes()
            .take_while(|_| self.policy.waits())
            .filter_map(|name| cluster.nodes().find(name));
        reserved
            .filter(|node| {
                Profile::reservations_ahead(cluster.pod(self.pods.leader()), *node, cluster).next().is_some()
            })
            .collect()
    }
}

/// The ranking for the pods of one shape.
struct ShapeRanking {
    shape: Shared<Shape>,
    nodes: NodeRanking,
    /// How many pods had been placed when it was made.
    made_at: usize,
}

pub(super) struct PartialPlan {
    pub scope: Scope,
    plan: EvictionPlan,
    /// The pods that it counts on to leave by themselves.
    leaving: Vec<PodId>,
    order: MemberOrder,
    ranking: Option<ShapeRanking>,
    budgets: BudgetUse,
    /// `Step::nodes_reserved_for_others`, as of the start of this run.
    reserved_for_others: NodeSet,
    clearing: Clearing,
}

impl PartialPlan {
    pub fn new(scope: Scope, pods: &PodSet) -> Self {
        let (plan, leaving, ranking, budgets, reserved_for_others, clearing) = Default::default();
        Self { scope, plan, leaving, order: MemberOrder::new(pods), ranking, budgets, reserved_for_others, clearing }
    }

    /// Goes on until every pod that is needed has a node, or one cannot get any.
    pub fn advance(&mut self, step: &mut Step, cluster: &mut ClusterState) -> Poll<Option<EvictionPlan>> {
        if self.scope.method == Method::Clearing {
            return self.clearing.advance(&self.scope, step, cluster);
        }
        self.reserved_for_others = step.nodes_reserved_for_others(cluster);
        let mut draft = cluster.draft();
        let reserved = self.replay(step, &mut draft);
        if self.plan.reservations.is_empty() && self.get_under_limits(step, &mut draft).is_none() {
            return Poll::Ready(None);
        }
        while let Some(id) = self.order.current(&draft) {
            let node = ready!(self.find_node(id, reserved.get(&id).copied(), step, &mut draft));
            self.order.record(node.is_some(), &draft);
            if let Some(node) = node {
                self.plan.reservations.push((id, draft.nodes().name(node).clone()));
                if self.plan.reservations.len() == step.pods.need {
                    self.plan.cost = Cost::of_waiting(self.plan.victims.len(), self.plan.cost.free_at);
                    self.scope.layout.sort_by_rank(&mut self.plan.reservations, &draft);
                    return Poll::Ready(Some(std::mem::take(&mut self.plan)));
                }
                draft.assign(id, &step.placer.assignment(id, node, &draft));
            }
            if step.placer.work > step.until {
                return Poll::Pending;
            }
        }
        Poll::Ready(None)
    }

    /// For a lone pod: a plan for the cheapest node that has not been given out yet.
    pub fn next_alternative(&mut self, step: &mut Step, cluster: &ClusterState) -> Poll<Option<EvictionPlan>> {
        let id = step.pods.leader();
        let selection = ready!(self.select(id, cluster.reserved_node(id), step, cluster));
        Poll::Ready(selection.map(|Selection { node, victims, cost, .. }| EvictionPlan {
            reservations: vec![(id, cluster.nodes().name(node).clone())],
            victims,
            cost,
            moves: Vec::new(),
        }))
    }

    /// Brings a new draft to where the last one stopped. Returns the nodes that were reserved for the pods.
    fn replay(&mut self, step: &mut Step, draft: &mut Draft) -> HashMap<PodId, NodeId> {
        let (before, mut reserved) = (step.placer.work, HashMap::default());
        for &id in &step.pods.members {
            reserved.extend(draft.unreserve(id).map(|node| (id, node)));
        }
        for id in self.plan.victim_ids().chain(self.leaving.iter().copied()) {
            draft.take_off(id);
            step.placer.work += Work::moves(1);
        }
        for (id, node) in &self.plan.reservations {
            if let Some(node) = draft.nodes().find(node) {
                draft.free_abandoned_devices(node);
                draft.assign(*id, &step.placer.assignment(*id, node, draft));
            }
        }
        // Each run gets its whole budget for new work, or a large plan would never get past its replay.
        step.until += Work(step.placer.work.0 - before.0);
        reserved
    }

    fn take_off(&mut self, victims: Vec<VictimGroup>, leaving: &[PodId], step: &mut Step, draft: &mut Draft) {
        for &id in victims.iter().flat_map(|group| &group.pods).chain(leaving) {
            draft.take_off(id);
            step.placer.work += Work::moves(1);
        }
        for group in victims {
            self.budgets.take(&group.pods, draft);
            group.add_to(&mut self.plan.victims, draft);
        }
        self.leaving.extend(leaving);
    }

    /// Takes pods off until no queue limit keeps the waiting pods out. A limit counts a whole pool, so this comes
    /// before the choice of nodes. Whoever turns out not to be needed is put back when the plan is checked.
    fn get_under_limits(&mut self, step: &mut Step, draft: &mut Draft) -> Option<()> {
        let (claim, policy) = (self.scope.claim(step.pods), step.policy);
        while let Some(limit) = exceeded_limit(&claim, draft) {
            let counted = Vec::from_iter(draft.ledger()?.pods_under(&limit));
            step.placer.work += Work::scan(draft.pod_ids().len());
            let leaving = Vec::from_iter(counted.iter().copied().filter(|id| policy.leaves_by(*id, draft).is_some()));
            if !leaving.is_empty() {
                self.take_off(Vec::new(), &leaving, step, draft);
                continue;
            }
            let mut selector = VictimSelector::new(policy, &self.budgets, draft);
            let mut candidates = selector.candidates(counted.into_iter().filter(|_| step.may_choose_victims));
            step.placer.work += selector.work;
            // The cheapest are last, and among those the ones that break no budget.
            candidates.sort_by_cached_key(|it| self.budgets.clone().take(&it.group.pods, draft) == 0);
            let mut has_taken = false;
            while exceeded_limit(&claim, draft).is_some_and(|now| now.is_same_as(&limit))
                && let Some(candidate) = candidates.pop()
            {
                let groups = vec![candidate.group];
                if draft.node_of(candidate.listed[0]).is_some()
                    && self.budgets.clone().take_groups(&groups, draft).is_some()
                {
                    self.take_off(groups, &[], step, draft);
                    has_taken = true;
                }
            }
            has_taken.then_some(())?;
        }
        Some(())
    }

    /// A node that takes the pod as the draft stands, or else the one that is cheapest to clear, cleared.
    fn find_node(
        &mut self,
        id: PodId,
        reserved: Option<NodeId>,
        step: &mut Step,
        draft: &mut Draft,
    ) -> Poll<Option<NodeId>> {
        if self.contested(step).is_none() && self.scope.method != Method::KeepReserved {
            let within = self.scope.nodes_for(id, draft).unwrap_or_else(|| draft.nodes().existing().clone());
            let mut feasible = step.placer.feasible(id, Some(&within.minus(&self.reserved_for_others)), draft);
            if let Some(node) = step.placer.choose(id, &mut feasible, reserved, draft) {
                return Poll::Ready(Some(node));
            }
        }
        let Some(Selection { node, victims, leaving, cost }) = ready!(self.select(id, reserved, step, draft)) else {
            return Poll::Ready(None);
        };
        self.take_off(victims, &leaving, step, draft);
        self.plan.cost.free_at = self.plan.cost.free_at.max(cost.free_at);
        draft.free_abandoned_devices(node);
        self.ranking.iter_mut().for_each(|ranking| ranking.nodes.put_back(node));
        Poll::Ready(Some(node))
    }

    /// The nodes of the pod's diagnosis, as long as the draft is still the cluster that was diagnosed.
    fn contested<'a>(&self, step: &Step<'a, '_>) -> Option<&'a NodeSet> {
        step.contested.filter(|_| self.plan.victims.is_empty() && self.leaving.is_empty())
    }

    fn select(
        &mut self,
        id: PodId,
        reserved: Option<NodeId>,
        step: &mut Step,
        cluster: &ClusterState,
    ) -> Poll<Option<Selection>> {
        let (pod, within) = (cluster.pod(id), self.scope.nodes_for(id, cluster));
        let (contested, vetoed, keeps_reserved) =
            (self.contested(step), step.vetoed_nodes(cluster), self.scope.method == Method::KeepReserved);
        let profile = step.placer.profiles.of(pod);
        let mut selector = VictimSelector::new(step.policy, &self.budgets, cluster);
        step.placer.work += Work::FILTERS;

        // A pod stays with its reserved node for as long as nobody more has to be evicted there.
        if let Some(node) = reserved.filter(|node| within.as_ref().is_none_or(|nodes| nodes.contains(*node))) {
            let mut simulation = profile.simulation(pod, &NodeSet::from_iter([node]), cluster);
            let selection = selector.select(node, &mut simulation, &mut Refusals::default());
            if let Some(selection) =
                selection.filter(|it| keeps_reserved || (it.victims.is_empty() && it.cost.free_at == 0))
            {
                return Poll::Ready(Some(selection));
            }
        }
        if !step.may_choose_victims || keeps_reserved {
            return Poll::Ready(None);
        }

        let placed = self.plan.reservations.len();
        self.ranking.take_if(|ranking| ranking.shape != pod.shape);
        loop {
            #[cfg(test)]
            let is_new = self.ranking.is_none();
            let ranking = self.ranking.get_or_insert_with(|| {
                let mut nodes = contested.cloned().unwrap_or_else(|| {
                    selector.work += Work::scan(cluster.nodes().existing().len());
                    let diagnosis = profile.diagnose(pod, cluster, Vec::new());
                    if diagnosis.awaits_daemon_room { NodeSet::default() } else { diagnosis.contested }
                });
                nodes.unite(&self.reserved_for_others);
                nodes.subtract(&vetoed);
                within.iter().for_each(|within| nodes.intersect(within));
                ShapeRanking {
                    shape: pod.shape.clone(),
                    nodes: NodeRanking::new(profile.required_free(pod), nodes, reserved),
                    made_at: placed,
                }
            });
            let mut simulation = profile.simulation(pod, &ranking.nodes.nodes, cluster);
            let budget = Work(step.until.0.saturating_sub(step.placer.work.0));
            let key = step.policy.victims_key(pod, cluster).filter(|_| contested.is_some() && reserved.is_none());
            let has_many = ranking.nodes.nodes.has_more_than(FEW_NODES);
            let order = has_many.then(|| step.cheapest.order(step.policy, key, cluster)).flatten();
            let best = ranking.nodes.take_best(&mut selector, &mut simulation, step.refusals, order, budget);
            #[cfg(test)]
            if let (true, Poll::Ready(best)) = (is_new, &best) {
                let selector = VictimSelector::new(step.policy, &self.budgets, cluster);
                super::tests::assert_is_cheapest(best.as_ref(), &ranking.nodes.nodes, selector, &mut simulation);
            }
            // A node that an earlier pod could not use may do for this one, so only a new ranking can say that none does.
            if matches!(best, Poll::Ready(None)) && self.ranking.take().is_some_and(|old| old.made_at != placed) {
                continue;
            }
            step.placer.work += selector.work;
            return best;
        }
    }
}
