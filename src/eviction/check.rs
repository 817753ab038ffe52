//! Proves a plan against the cluster as it now is: when it has been made, and again before each step of carrying it out.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{
    Cause, EvictionPlan, VictimGroup,
    budgets::BudgetUse,
    cost::Cost,
    policy::{VictimPolicy, claimant},
    victim_selection::VictimSelector,
};
use crate::{
    cache::{EvictionState, NodeId, NodeSet, PodId},
    fairness::{Claimant, ExceededLimit, PoolId},
    framework::{ClusterState, Draft},
    model::{Key, Pod, Time},
    placement::{Placer, Work, unmet_min_resources},
};

/// What the check of a plan has to know beside the plan.
#[derive(Clone, Copy, Default)]
pub(crate) struct Recheck<'a> {
    /// The victims are marked for eviction by this very plan.
    pub is_under_way: bool,
    /// The gangs that have lost a member to it. What is left of such a gang is of no use, and goes whatever has changed.
    pub broken_gangs: &'a [Key],
    /// Extenders chose the victims, for reasons that berth cannot see, so none is dropped.
    pub keeps_victims: bool,
}

/// The first queue limit that the pods would pass in their pools.
pub(super) fn exceeded_limit(pods: &[(PodId, PoolId)], cluster: &ClusterState) -> Option<ExceededLimit> {
    let ledger =
        cluster.ledger().filter(|ledger| pods.first().is_some_and(|(id, _)| ledger.is_limited(cluster.pod(*id))))?;
    let mut by_pool = BTreeMap::<PoolId, Vec<_>>::new();
    for (id, pool) in pods {
        by_pool.entry(*pool).or_default().push((Some(*id), &**cluster.pod(*id)));
    }
    by_pool.into_iter().find_map(|(pool, ask)| ledger.exceeded_limit(&ask, pool))
}

fn fits(id: PodId, node: NodeId, placer: &mut Placer, cluster: &ClusterState) -> bool {
    let pod = cluster.pod(id);
    let mut simulation = placer.profiles.of(pod).simulation(pod, &NodeSet::from_iter([node]), cluster);
    placer.work += Work(Work::FILTERS.0 / 2);
    simulation.visit(node);
    simulation.passes()
}

/// The plan with only the victims that it needs. `None` if one of them may not go, or the pods would not fit.
pub(crate) fn check(
    plan: &EvictionPlan,
    recheck: Recheck,
    placer: &mut Placer,
    cluster: &mut ClusterState,
) -> Option<EvictionPlan> {
    let find = |(id, node): &(PodId, _)| {
        cluster.get(*id).filter(|pod| !pod.terminating && cluster.node_of(*id).is_none())?;
        Some((*id, cluster.nodes().find(node)?))
    };
    let placements: Vec<_> = plan.reservations.iter().map(find).collect::<Option<_>>()?;
    let lowest = placements.iter().map(|(id, _)| cluster.pod(*id)).min_by_key(|pod| pod.priority())?.clone();
    let profile = placer.profiles.of(&lowest);
    let pools = plan.pools(cluster).filter(|_| profile.queues.is_some()).unwrap_or_default();
    let starting_gang = lowest.gang().filter(|key| profile.gangs.is_some() && cluster.gang_members(key).is_short());
    let reclaims = plan.victims.iter().any(|group| group.cause.is_reclaim());
    let mut claimant = claimant(&pools, cluster);
    claimant.iter_mut().filter(|_| recheck.is_under_way).for_each(Claimant::ignore_nominations);
    let policy = if plan.victims.iter().any(|group| group.cause == Cause::Backfill) {
        VictimPolicy::of_backfilled(&lowest, cluster)
    } else {
        VictimPolicy::by_priority(&lowest, profile, cluster)?.with_queues(claimant, reclaims, &mut placer.work, cluster)
    };

    let mut victims = plan.victims.clone();
    for group in &mut victims {
        group.pods.retain(|id| cluster.node_of(*id).is_some() && !cluster.pod(*id).terminating);
    }
    victims.retain(|group| !group.pods.is_empty());
    let is_broken = |group: &VictimGroup| group.gang.as_ref().is_some_and(|key| recheck.broken_gangs.contains(key));
    let may_go = |group: &VictimGroup| {
        let has_cause = |id: &PodId| policy.cause_if_running(*id, cluster) == Some(group.cause);
        // A backfilled gang goes whole as soon as one member has to.
        let goes_whole = group.cause == Cause::Backfill && group.pods.iter().any(has_cause);
        group.pods.iter().all(|id| match cluster.eviction_state(*id) {
            EvictionState::Leaving(_) if !recheck.is_under_way => false,
            EvictionState::Unevictable => false,
            _ => goes_whole || has_cause(id),
        })
    };
    if !victims.iter().all(|group| is_broken(group) || may_go(group)) || !leaves_no_gang_short(&victims, cluster) {
        return None;
    }

    // Pods that are leaving come off before any victim is put back, so that nobody is evicted in their place.
    let mut draft = cluster.draft();
    placements.iter().for_each(|(id, _)| _ = draft.unreserve(*id));
    let clear_by = take_off_leaving(&placements, &pools, &victims, &policy, &mut draft);
    let mut homes = Vec::new();
    for group in &victims {
        homes.push(Vec::from_iter(group.pods.iter().filter_map(|id| Some((*id, draft.take_off(*id)?)))));
        placer.work += Work::moves(2 * group.pods.len());
    }
    for &(id, node) in &placements {
        fits(id, node, placer, &draft).then_some(())?;
        draft.assign(id, &placer.assignment(id, node, &draft));
    }
    let (placed, before) = (Placed::new(&placements, &pools, &draft), victims.len());
    let mut needed = Vec::new();
    for (group, homes) in victims.into_iter().zip(homes) {
        if recheck.keeps_victims || is_broken(&group) || !placed.try_put_back(&homes, placer, &mut draft) {
            needed.push(group);
        }
    }
    let still_fit = needed.len() == before || placements.iter().all(|it| still_fits(*it, placer, &mut draft));
    if !still_fit || starting_gang.is_some_and(|key| unmet_min_resources(key, &draft).is_some()) {
        return None;
    }
    drop(draft);

    let mut cost = Cost::of(&needed, cluster);
    (cost.over_budget, cost.clear_by) = (BudgetUse::default().take_groups(&needed, cluster)?, clear_by);
    Some(EvictionPlan { reservations: plan.reservations.clone(), victims: needed, cost, moves: Vec::new() })
}

/// Whether each gang either goes whole or keeps its minimum.
fn leaves_no_gang_short(victims: &[VictimGroup], cluster: &ClusterState) -> bool {
    let mut taken = HashMap::<&Key, HashSet<PodId>>::default();
    for &id in victims.iter().flat_map(|group| &group.pods) {
        cluster.pod(id).gang().into_iter().for_each(|key| _ = taken.entry(key).or_default().insert(id));
    }
    taken.into_iter().all(|(key, taken)| {
        let gang = cluster.gang_members(key);
        let left = gang.placed.iter().filter(|id| !taken.contains(id)).count();
        left == 0 || (gang.min.is_some_and(|min| left >= min) && gang.essential(key, cluster).is_disjoint(&taken))
    })
}

/// Takes off the leaving pods on the plan's nodes, and those that count against a limit which would be passed.
/// Returns when the last of them should be gone.
fn take_off_leaving(
    placements: &[(PodId, NodeId)],
    pools: &[(PodId, PoolId)],
    victims: &[VictimGroup],
    policy: &VictimPolicy,
    draft: &mut Draft,
) -> Option<Time> {
    let victims: HashSet<_> = victims.iter().flat_map(|group| &group.pods).collect();
    let nodes: NodeSet = placements.iter().map(|(_, node)| *node).collect();
    let mut pods = Vec::from_iter(nodes.iter().flat_map(|node| draft.nodes()[node].pods.iter().copied()));
    if let Some(ledger) = draft.ledger().filter(|_| exceeded_limit(pools, draft).is_some()) {
        let in_pools = |node| ledger.pools.of(node).is_some_and(|pool| pools.iter().any(|(_, own)| *own == pool));
        pods.extend(draft.disruptions().leaving().filter(|id| draft.node_of(*id).is_some_and(in_pools)));
    }
    let wants_devices = placements.iter().any(|(id, _)| draft.pod(*id).shape.demand.devices.is_some());
    let mut clear_by =
        nodes.iter().filter(|_| wants_devices).filter_map(|node| draft.free_abandoned_devices(node)).max();
    for id in pods.into_iter().filter(|id| !victims.contains(id)) {
        if let Some(by) = policy.leaves_by(id, draft) {
            draft.take_off(id);
            clear_by = clear_by.max(Some(by));
        }
    }
    clear_by
}

fn still_fits((id, node): (PodId, NodeId), placer: &mut Placer, draft: &mut Draft) -> bool {
    placer.work += Work::moves(1);
    if draft.pod(id).shape.demand.devices.is_none() {
        return draft.without(id, |cluster| fits(id, node, placer, cluster));
    }
    // A victim that has come back may hold the devices that the pod had, so they are chosen again.
    draft.take_off(id);
    let fits = fits(id, node, placer, draft);
    if fits {
        draft.assign(id, &placer.assignment(id, node, draft));
    } else {
        draft.put_back(id, node);
    }
    fits
}

/// The waiting pods on their nodes in a draft, arranged to find quickly those that a victim's return may displace.
struct Placed<'a> {
    all: &'a [(PodId, NodeId)],
    by_node: HashMap<NodeId, Vec<PodId>>,
    /// Those that a pod on another node can displace: by a rule of their own, or as the first in their pool, by a limit.
    exposed: Vec<(PodId, NodeId)>,
}

impl<'a> Placed<'a> {
    fn new(all: &'a [(PodId, NodeId)], pools: &[(PodId, PoolId)], cluster: &ClusterState) -> Self {
        let (mut by_node, mut exposed, mut seen_pools) =
            (HashMap::<_, Vec<_>>::default(), Vec::new(), HashSet::default());
        let has_rules =
            |pod: &Pod| !(pod.shape.spread.is_empty() && pod.shape.affinity.is_empty() && pod.mounts.is_empty());
        for (index, &(id, node)) in all.iter().enumerate() {
            by_node.entry(node).or_default().push(id);
            let pod = cluster.pod(id);
            let kind = (pools.get(index).map(|(_, pool)| *pool), pod.shape.membership.is_driver);
            if seen_pools.insert(kind) || has_rules(pod) {
                exposed.push((id, node));
            }
        }
        Self { all, by_node, exposed }
    }

    /// Puts some victims back on their nodes, if every waiting pod still fits then. Returns whether it did.
    fn try_put_back(&self, homes: &[(PodId, NodeId)], placer: &mut Placer, draft: &mut Draft) -> bool {
        homes.iter().for_each(|(id, node)| draft.put_back(*id, *node));
        let nodes: NodeSet = homes.iter().map(|(_, node)| *node).collect();
        let near =
            nodes.iter().flat_map(|node| self.by_node.get(&node).into_iter().flatten().map(move |id| (*id, node)));
        let repels = homes.iter().any(|(id, _)| !draft.pod(*id).shape.affinity.is_empty());
        let far = if repels { self.all } else { &self.exposed };
        let all_fit = near.chain(far.iter().copied()).all(|placement| still_fits(placement, placer, draft));
        if !all_fit {
            homes.iter().for_each(|(id, _)| _ = draft.take_off(*id));
        }
        all_fit
    }
}

impl EvictionPlan {
    /// The plan to evict the pods that extenders have named on a node, with the rest of their gangs where that has to be.
    pub fn of_extenders(
        id: PodId,
        node: NodeId,
        named: &[PodId],
        placer: &mut Placer,
        cluster: &mut ClusterState,
    ) -> Option<Self> {
        let pod = cluster.pod(id);
        let policy = VictimPolicy::by_priority(pod, placer.profiles.of(pod), cluster)?;
        let staying = Vec::from_iter(named.iter().copied().filter(|id| policy.leaves_by(*id, cluster).is_none()));
        let (budgets, mut victims) = (BudgetUse::default(), Vec::new());
        let mut selector = VictimSelector::new(&policy, &budgets, cluster);
        for candidate in selector.candidates(staying.iter().copied()) {
            candidate.group.add_to(&mut victims, cluster);
        }
        let plan = Self { reservations: vec![(id, cluster.nodes().name(node).clone())], victims, ..Self::default() };
        let is_allowed =
            staying.iter().all(|id| cluster.node_of(*id) == Some(node) && plan.victim_ids().any(|it| it == *id));
        let recheck = Recheck { keeps_victims: true, ..Recheck::default() };
        is_allowed.then(|| check(&plan, recheck, placer, cluster))?.filter(|plan| !plan.is_empty())
    }
}
