//! The search for a plan, which does a bounded amount of work at a time so that other pods need not wait for it.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Poll, ready},
};

use super::{
    CheapestVictims, EvictionPlan, Recheck, check,
    check::exceeded_limit,
    cost::Cost,
    may_reclaim,
    movable::MovablePods,
    obstacles,
    partial_plan::{PartialPlan, Step},
    policy::{VictimPolicy, claimant},
    precheck::Precheck,
    scope::{Method, POOLS_COMPARED, Scope, pools_to_try},
    victim_selection::Refusals,
};
use crate::{
    cache::{NodeSet, Seniority},
    consolidation::MovePlanner,
    fairness::{ExceededLimit, PoolId},
    framework::ClusterState,
    model::Reason,
    placement::{Diagnosis, FilterSet, Layout, Placer, PodSet, Profiles, Work},
};

/// How much one run may do. Tests use little, so that searches stop and go on all the time.
const BUDGET: Work = Work(if cfg!(test) { 1_500 } else { 100_000 });

/// A search among the domains of a topology does this many times the usual work before it settles for the best so far.
const TOPOLOGY_THOROUGHNESS: usize = 25;
/// On how many nodes a lone pod's search tries to find the pods in its way a destination.
const MOVE_TRIALS: usize = 64;

#[derive(Clone)]
enum Goal {
    /// The cheapest victims.
    Evict,
    /// Up to this many plans for a lone pod, each on another node, for extenders to choose from. None reclaims.
    Alternatives(usize),
    /// The nodes where the pods in the way end first by themselves, or else are fewest. See `VictimPolicy::newcomer`.
    Wait { newcomer: Option<Seniority>, may_move: bool },
    /// The fewest pods to move, with a destination for each. `trials` counts the plans that had none.
    Move { planner: MovePlanner, trials: usize },
}

/// Where to look for room to reserve.
pub(crate) struct ReservationSearch {
    pub nodes: NodeSet,
    /// The pods' seniority, if they have no reservation yet.
    pub newcomer: Option<Seniority>,
    /// Whether to look for an earlier start, even if the nodes that they have will do.
    pub may_move: bool,
}

pub(crate) struct Search {
    pub pods: PodSet,
    /// Why the pods do not fit as things stand. A search that finds nothing adds why.
    pub diagnosis: Diagnosis,
    /// All that it has done so far.
    pub work: Work,
    goal: Goal,
    precheck: Precheck,
    layout: Arc<Layout>,
    scopes: VecDeque<Scope>,
    /// The pools that a lone pod has no scope for yet.
    later_pools: VecDeque<PoolId>,
    current: Option<PartialPlan>,
    /// The cheapest first.
    found: Vec<EvictionPlan>,
    refusals: Refusals,
    /// The first scope, which a failure is explained for.
    first_scope: Scope,
}

/// `None` if some victim has nowhere to go.
fn with_destinations(
    mut plan: EvictionPlan,
    planner: &MovePlanner,
    placer: &mut Placer,
    cluster: &mut ClusterState,
) -> Option<EvictionPlan> {
    let nodes = cluster.nodes();
    let cleared: NodeSet = plan.reservations.iter().filter_map(|(_, node)| nodes.find(node)).collect();
    let targets = nodes.existing().minus(&cleared).minus(nodes.being_removed()).minus(&cluster.emptying_nodes());
    let pods = Vec::from_iter(plan.victim_ids().filter(|id| cluster.node_of(*id).is_some()));
    let profile = placer.profiles.of(cluster.pod(plan.reservations[0].0));
    plan.moves =
        planner.find_destinations(pods, &targets, &plan.reservations, profile, &mut placer.work, cluster).ok()?;
    Some(plan)
}

impl Search {
    fn new(
        goal: Goal,
        pods: PodSet,
        diagnosis: Diagnosis,
        scopes: &[Scope],
        profiles: &mut dyn Profiles,
        cluster: &ClusterState,
    ) -> Self {
        let profile = profiles.of(cluster.pod(pods.leader()));
        let first_scope = scopes.first().cloned().unwrap_or_default();
        // An ask that can never be met has held the pods before any search.
        let layout = Arc::new(Layout::new(&pods, profile.gangs.as_deref(), cluster).unwrap_or_default());
        let mut regions = layout.regions(&pods, cluster);
        let reserved: NodeSet = pods.members.iter().filter_map(|id| cluster.reserved_node(*id)).collect();
        regions.sort_by_key(|it| {
            !it.domain.as_ref().is_none_or(|nodes| nodes.overlaps(&reserved)) && !reserved.is_empty()
        });
        let scopes = scopes.iter().flat_map(|scope| scope.by_region(&regions, &layout, &pods, cluster));
        let scopes = scopes.filter(|scope| scope.method != Method::Clearing || !matches!(goal, Goal::Move { .. }));
        let scopes = scopes.flat_map(|scope| scope.by_rack(&pods, profile, cluster)).collect();
        let (work, current, found, refusals) = Default::default();
        Self {
            precheck: Precheck::new(&pods),
            pods,
            diagnosis,
            work,
            goal,
            layout,
            scopes,
            later_pools: VecDeque::new(),
            current,
            found,
            refusals,
            first_scope,
        }
    }

    /// A search for victims. With `alternatives`, it finds that many plans for extenders to choose from.
    ///
    /// If the pods may evict nobody, the diagnosis comes back instead.
    pub fn for_victims(
        pods: PodSet,
        mut diagnosis: Diagnosis,
        alternatives: Option<usize>,
        profiles: &mut dyn Profiles,
        cluster: &ClusterState,
    ) -> Result<Self, Diagnosis> {
        let profile = profiles.of(cluster.pod(pods.leader()));
        let is_at_limit = diagnosis.held_as == Some(Reason::QueueLimit);
        if profile.preemption.is_none() || !diagnosis.evictions_may_help() || (is_at_limit && alternatives.is_some()) {
            return Err(diagnosis);
        }
        if pods.members.iter().any(|id| cluster.pod(*id).shape.never_preempts) {
            if !is_at_limit {
                diagnosis.add_preemption("not eligible due to preemptionPolicy=Never");
            }
            return Err(diagnosis);
        }
        let ledger = cluster.ledger().filter(|_| profile.queues.is_some() && alternatives.is_none());
        let mut later_pools = VecDeque::new();
        let scopes = match ledger {
            Some(ledger) if pods.gang.is_some() => Scope::by_pool(&pods, ledger, cluster),
            Some(ledger) => {
                later_pools = pools_to_try(pods.leader(), ledger, cluster);
                vec![later_pools.pop_front().map(|pool| Scope::of_lone_pod(pods.leader(), pool)).unwrap_or_default()]
            }
            None => vec![Scope::default()],
        };
        let goal = alternatives.map_or(Goal::Evict, Goal::Alternatives);
        Ok(Self { later_pools, ..Self::new(goal, pods, diagnosis, &scopes, profiles, cluster) })
    }

    /// A search for the nodes, among `nodes`, where the pods could start once the pods in their way have ended.
    pub fn for_reservation(
        pods: PodSet,
        diagnosis: Diagnosis,
        ReservationSearch { nodes, newcomer, may_move }: ReservationSearch,
        profiles: &mut dyn Profiles,
        cluster: &ClusterState,
    ) -> Self {
        let kept = Vec::from_iter(pods.candidates().iter().filter_map(|id| Some((*id, cluster.reserved_node(*id)?))));
        let scopes = [Scope { nodes: Some(nodes), ..Scope::default() }];
        let mut search = Self::new(Goal::Wait { newcomer, may_move }, pods, diagnosis, &scopes, profiles, cluster);
        if newcomer.is_none() && kept.len() >= search.pods.need && search.layout.allows(&kept) {
            search.scopes.push_front(Scope { method: Method::KeepReserved, ..Scope::default() });
        }
        search
    }

    /// A search for pods to move to other nodes.
    pub fn for_moves(
        pods: PodSet,
        diagnosis: Diagnosis,
        planner: MovePlanner,
        profiles: &mut dyn Profiles,
        cluster: &ClusterState,
    ) -> Self {
        Self::new(Goal::Move { planner, trials: 0 }, pods, diagnosis, &[Scope::default()], profiles, cluster)
    }

    pub fn is_for_victims(&self) -> bool {
        matches!(self.goal, Goal::Evict | Goal::Alternatives(_))
    }

    pub fn is_for_moves(&self) -> bool {
        matches!(self.goal, Goal::Move { .. })
    }

    /// False if it will be over after a few quick tests.
    pub fn may_take_long(&self, cluster: &ClusterState) -> bool {
        let pod = cluster.pod(self.pods.leader());
        !self.is_for_victims() || cluster.has_pods_below(pod.priority()) || may_reclaim(pod, cluster)
    }

    /// Searches for a while. The cluster may change between runs, but the pods must still be waiting.
    pub fn run(&mut self, placer: &mut Placer, cheapest: &mut CheapestVictims, cluster: &mut ClusterState) -> Poll<()> {
        placer.work = Work::default();
        let progress = self.run_scopes(placer, cheapest, cluster);
        self.work += placer.work;
        progress
    }

    /// Runs up to `runs` times in a row, with nothing remembered from other searches. Returns whether it has ended.
    pub fn run_alone(&mut self, runs: usize, placer: &mut Placer, cluster: &mut ClusterState) -> bool {
        let mut cheapest = CheapestVictims::default();
        (0..runs).any(|_| self.run(placer, &mut cheapest, cluster).is_ready())
    }

    fn run_scopes(
        &mut self,
        placer: &mut Placer,
        cheapest: &mut CheapestVictims,
        cluster: &mut ClusterState,
    ) -> Poll<()> {
        let mut known: Option<(Scope, VictimPolicy)> = None;
        let mut until = BUDGET;
        loop {
            if self.current.is_none() && self.scopes.is_empty() && self.found.len() < POOLS_COMPARED {
                if placer.work > until && !self.later_pools.is_empty() {
                    return Poll::Pending;
                }
                self.scopes
                    .extend(self.later_pools.pop_front().map(|pool| Scope::of_lone_pod(self.pods.leader(), pool)));
            }
            let Some(scope) = self.current.as_ref().map(|plan| &plan.scope).or(self.scopes.front()).cloned() else {
                return Poll::Ready(());
            };
            // The racks of one pool share a policy, which is costly to make. That is not held against the budget,
            // or a large cluster would leave none for the search.
            let same_pools =
                |other: &Scope| other.pools.as_ref().map(Arc::as_ptr) == scope.pools.as_ref().map(Arc::as_ptr);
            if !known.as_ref().is_some_and(|(other, _)| same_pools(other)) {
                let before = placer.work;
                known = self.policy(&scope, placer, cluster).map(|policy| (scope.clone(), policy));
                until += Work(placer.work.0 - before.0);
            }
            if let (Goal::Wait { newcomer: None, .. }, Some((_, policy))) = (&self.goal, &mut known) {
                policy.start_to_beat = self.found.first().map(|plan| plan.cost.free_at);
            }
            let has_reservation = self.pods.members.iter().any(|id| cluster.reserved_node(*id).is_some());
            let may_choose_victims = |policy: &VictimPolicy| {
                let may_wait = self.pods.gang.is_some() && cluster.disruptions().leaving().next().is_some();
                (policy.may_find_victims(cluster) || may_wait)
                    && !(self.pods.gang.is_none() && self.diagnosis.awaits_daemon_room)
            };
            let usable = known.as_ref().map(|(_, policy)| (policy, may_choose_victims(policy)));
            let Some((policy, may_choose_victims)) = usable.filter(|(_, may_choose)| *may_choose || has_reservation)
            else {
                self.skip_scope();
                continue;
            };
            if !ready!(self.precheck.run(&self.pods, placer, until, cluster)) {
                self.scopes.clear();
                return Poll::Ready(());
            }

            let mut partial = self.current.take().unwrap_or_else(|| {
                self.scopes.pop_front();
                PartialPlan::new(scope, &self.pods)
            });
            let contested = self.pods.gang.is_none().then_some(&self.diagnosis.contested);
            let (pods, refusals) = (&self.pods, &mut self.refusals);
            let mut step = Step { pods, policy, placer, refusals, cheapest, contested, may_choose_victims, until };
            let progress = match self.goal {
                Goal::Alternatives(_) => partial.next_alternative(&mut step, cluster),
                Goal::Move { .. } if pods.gang.is_none() => partial.next_alternative(&mut step, cluster),
                Goal::Evict | Goal::Wait { .. } | Goal::Move { .. } => partial.advance(&mut step, cluster),
            };
            match progress {
                Poll::Pending => {
                    self.current = Some(partial);
                    return Poll::Pending;
                }
                Poll::Ready(Some(plan)) => self.record(plan, partial, placer, cluster),
                Poll::Ready(None) => self.plan_second_try(partial.scope, cluster),
            }
            let limit = Work::THOROUGH.0 * if self.layout.has_topology() { TOPOLOGY_THOROUGHNESS } else { 1 };
            if !self.found.is_empty() && self.work.0 + placer.work.0 > limit {
                self.scopes.retain(|scope| !scope.is_one_of_many);
            }
            if placer.work > until && (self.current.is_some() || !self.scopes.is_empty()) {
                return Poll::Pending;
            }
        }
    }

    /// Unlike members that choose one by one can miss a plan that exists.
    fn plan_second_try(&mut self, scope: Scope, cluster: &ClusterState) {
        if scope.method == Method::PodByPod
            && self.found.is_empty()
            && !self.is_for_moves()
            && !self.pods.is_uniform(cluster)
        {
            self.scopes.push_back(Scope { method: Method::Clearing, ..scope });
        }
    }

    fn skip_scope(&mut self) {
        if self.current.take().is_none() {
            self.scopes.pop_front();
        }
    }

    /// `None` if nobody can be evicted in the scope.
    fn policy(&self, scope: &Scope, placer: &mut Placer, cluster: &ClusterState) -> Option<VictimPolicy> {
        let needed = self.pods.members[..self.pods.need].iter().map(|id| cluster.pod(*id));
        let lowest = needed.min_by_key(|pod| pod.priority())?;
        match &self.goal {
            Goal::Wait { newcomer, .. } => {
                let mut policy = VictimPolicy::waiting(lowest, cluster);
                policy.newcomer = *newcomer;
                return Some(policy);
            }
            Goal::Move { planner, .. } => {
                return Some(VictimPolicy::moving(
                    lowest,
                    MovablePods::new(planner.clone(), &self.pods.members, cluster),
                    cluster,
                ));
            }
            Goal::Evict | Goal::Alternatives(_) => {}
        }
        let (claim, policy) =
            (scope.claim(&self.pods), VictimPolicy::by_priority(lowest, placer.profiles.of(lowest), cluster)?);
        // Only a queue's own pods count against its own limit, and only priority takes those.
        let is_own_limit = |limit: ExceededLimit| cluster.ledger().is_some_and(|it| limit.is_of(it.queue_of(lowest)));
        if !cluster.has_pods_below(lowest.priority()) && exceeded_limit(&claim, cluster).is_some_and(is_own_limit) {
            return None;
        }
        Some(policy.with_queues(claimant(&claim, cluster), true, &mut placer.work, cluster))
    }

    fn record(&mut self, plan: EvictionPlan, partial: PartialPlan, placer: &mut Placer, cluster: &mut ClusterState) {
        let plan = match &mut self.goal {
            Goal::Evict => check(&plan, Recheck::default(), placer, cluster).filter(|plan| !plan.is_empty()),
            Goal::Alternatives(count) => {
                let is_waiting = plan.victims.is_empty() && cluster.reserved_node(self.pods.leader()).is_some();
                self.current = (self.found.len() + 1 < *count && !is_waiting).then_some(partial);
                Some(plan)
            }
            Goal::Wait { may_move, .. } => {
                // No other nodes give a start that is sooner than now.
                let is_settled = partial.scope.method == Method::KeepReserved
                    && (!*may_move || plan.cost.free_at <= cluster.unix_seconds());
                self.scopes.retain(|_| !is_settled);
                Some(plan)
            }
            // Pods that are leaving anyway will make the room.
            Goal::Move { .. } if plan.victims.is_empty() => None,
            Goal::Move { planner, trials } => {
                let plan = with_destinations(plan, planner, placer, cluster);
                *trials += 1;
                self.current = (plan.is_none() && self.pods.gang.is_none() && *trials < MOVE_TRIALS).then_some(partial);
                plan
            }
        };
        if let Some(plan) = plan {
            // The scopes that come first win ties: the nodes that are reserved already, and the narrower domains.
            let rank = |it: &EvictionPlan| match self.goal {
                Goal::Wait { newcomer: None, .. } => Cost::of_waiting(0, it.cost.free_at),
                _ if self.layout.has_topology() => it.cost.harm(),
                _ => it.cost,
            };
            self.found.insert(self.found.partition_point(|other| rank(other) <= rank(&plan)), plan);
        }
    }

    /// The pods, their diagnosis, and the plans, the cheapest first. If there is no plan, the diagnosis says why.
    pub fn finish(
        mut self,
        profiles: &mut dyn Profiles,
        cluster: &ClusterState,
    ) -> (PodSet, Diagnosis, Vec<EvictionPlan>) {
        if self.found.is_empty() && self.is_for_victims() {
            self.diagnosis.rejected_by.unite(self.refusals.filters);
            let has_queues = profiles.of(cluster.pod(self.pods.leader())).has_queues(cluster);
            if has_queues {
                self.diagnosis.rejected_by.insert(FilterSet::SHARES);
            }
            let claim = self.first_scope.claim(&self.pods);
            obstacles::next_lapse(&self.pods, &claim, &self.diagnosis.contested, cluster)
                .into_iter()
                .for_each(|at| self.diagnosis.retry_by(at));
            if self.diagnosis.held_as.is_none() {
                let why =
                    self.precheck.failure.take().unwrap_or_else(|| {
                        obstacles::explain(&self.pods, &claim, &self.diagnosis, self.refusals, cluster)
                    });
                self.diagnosis.add_preemption(why);
            }
        }
        (self.pods, self.diagnosis, self.found)
    }
}
