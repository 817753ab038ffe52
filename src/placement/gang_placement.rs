//! Tries the members of a gang together, in a draft of the cluster.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Diagnosis, FilterSet, MemberOrder, Placement, Placer, PodSet, Work};
use crate::{
    cache::{Cache, NodeId, NodeSet, PodId},
    fairness::Amounts,
    framework::{Assignment, ClusterState},
    model::{Key, Pod, Reason},
};

/// How each member chooses among the nodes that would take it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Strategy {
    BestScore,
    /// The node that it leaves the least room on.
    TightestFit,
    /// The best of the nodes with the lowest ask.
    LowestAsk,
}

pub(super) struct Shortfall {
    placed: usize,
    /// The first member that found no node, and why.
    member: PodId,
    diagnosis: Diagnosis,
}

fn tightest(pod: &Pod, nodes: &NodeSet, cache: &Cache) -> Option<NodeId> {
    nodes.iter().min_by_key(|node| {
        let state = &cache.nodes()[*node];
        let copies =
            pod.shape.demand.requests.iter().map(|(name, amount)| state.room.level(name).free() as f64 / amount as f64);
        (copies.fold(f64::INFINITY, f64::min).to_bits(), &state.node.name)
    })
}

/// A limit that the gang would pass, whatever nodes it got. Its smallest members are the ones to go by.
fn exceeded_limit(pods: &PodSet, cluster: &mut ClusterState) -> Option<String> {
    // Other members than the smallest may be nominated, and the gang must not count twice.
    let mut cluster = cluster.draft();
    pods.members.iter().for_each(|id| _ = cluster.unreserve(*id));
    let ledger = cluster.ledger()?;
    let smallest = &pods.members[pods.members.len() - pods.need..];
    let ask = Vec::from_iter(smallest.iter().map(|id| (Some(*id), &**cluster.pod(*id))));
    let (first, asked @ (pool, is_only_pool)) = (ask[0].1, ledger.pool_asked_by(ask[0].1));
    let is_alike = |pod: &Pod| ledger.pool_asked_by(pod) == asked && cluster.share_a_queue(pod, first);
    let applies = ledger.is_limited(first) && is_only_pool && ask.iter().all(|(_, pod)| is_alike(pod));
    applies.then(|| ledger.exceeded_limit(&ask, pool))?.map(|limit| limit.message)
}

/// The first of the PodGroup's `minResources` that its placed members and the free room together fall short of.
pub(crate) fn unmet_min_resources(key: &Key, cache: &Cache) -> Option<String> {
    let mut wanted = cache.gangs().pod_group(key)?.min_resources.iter().peekable();
    wanted.peek()?;
    let own: Amounts = cache.gang_members(key).placed.iter().map(|id| &*cache.pod(*id).shape.demand).collect();
    wanted.filter(|(name, amount)| own.get(name) < (*amount).into()).find_map(|(name, amount)| {
        let open = cache.nodes().existing().iter().map(|id| &cache.nodes()[id]).filter(|state| !state.node.cordoned);
        let room = open.map(|state| i128::from(state.room.level(name).free())).sum::<i128>() + own.get(name);
        let (wanted, found) = (name.show(amount), name.show_sum(room));
        (room < amount.into()).then(|| format!("its minResources has {wanted} {name}, and there is room for {found}"))
    })
}

impl Placer<'_> {
    pub(super) fn place_gang(
        &mut self,
        key: &Key,
        pods: &PodSet,
        cluster: &mut ClusterState,
    ) -> Result<SmallVec<[Placement; 1]>, Diagnosis> {
        let cannot_start = |why: &str| format!("the gang {:?} cannot start: {why}", key.name().1);
        let woken_by_anything = |diagnosis| Diagnosis { rejected_by: FilterSet::ALL, ..diagnosis };
        let has_queues = self.profiles.of(cluster.pod(pods.leader())).has_queues(cluster);
        if let Some(why) = has_queues.then(|| exceeded_limit(pods, cluster)).flatten() {
            return Err(woken_by_anything(Diagnosis::held(Reason::QueueLimit, &cannot_start(&why))));
        }
        let (assignments, price) = match self.auction(pods, cluster) {
            Some(sold) => (sold.assignments, sold.price),
            None => (self.place_by_any_strategy(key, pods, cluster)?, None),
        };
        if cluster.gangs().pod_group(key).is_some_and(|group| group.min_resources.iter().next().is_some()) {
            let mut draft = cluster.draft();
            assignments.iter().for_each(|(id, assignment)| draft.assign(*id, assignment));
            if let Some(why) = unmet_min_resources(key, &draft) {
                let message = format!("{}.", cannot_start(&why)).into();
                return Err(woken_by_anything(Diagnosis { is_final: true, ..Diagnosis::bare(message) }));
            }
        }
        let placement = |(pod, assignment): (PodId, Assignment)| {
            let sale = price.and_then(|price| self.profiles.of(cluster.pod(pod)).sale(assignment.node, price, cluster));
            Placement { pod, assignment, sale }
        };
        Ok(assignments.into_iter().map(placement).collect())
    }

    fn place_by_any_strategy(
        &mut self,
        key: &Key,
        pods: &PodSet,
        cluster: &mut ClusterState,
    ) -> Result<Vec<(PodId, Assignment)>, Diagnosis> {
        let Shortfall { placed, member, mut diagnosis } =
            match self.place_members(pods, Strategy::BestScore, None, cluster) {
                Ok(assignments) => return Ok(assignments),
                Err(shortfall) => shortfall,
            };
        // Unlike members that are each put on their best node can leave gaps that none of the rest fits. That is not
        // what happened if the member that failed is needed and no other pod was in its way.
        let may_be_a_gap = pods.need < pods.members.len() || !diagnosis.contested.is_empty();
        if may_be_a_gap
            && !pods.is_uniform(cluster)
            && let Ok(assignments) = self.place_members(pods, Strategy::TightestFit, None, cluster)
        {
            return Ok(assignments);
        }
        let (name, need, member) = (key.name().1, pods.need, &cluster.pod(member).name);
        let summary = format!("the gang {name:?} needs {need} more placed together, and only {placed} can be");
        diagnosis.message = format!("{summary}. For {member}: {}", diagnosis.message).into();
        Err(diagnosis)
    }

    /// Gives each member in turn a node, as the members before it have left the cluster.
    pub(super) fn place_members(
        &mut self,
        pods: &PodSet,
        strategy: Strategy,
        within: Option<&NodeSet>,
        cluster: &mut ClusterState,
    ) -> Result<Vec<(PodId, Assignment)>, Shortfall> {
        let (mut draft, mut reserved) = (cluster.draft(), HashMap::default());
        for &id in &pods.members {
            reserved.extend(draft.unreserve(id).map(|node| (id, node)));
        }
        self.work += Work::moves(pods.members.len());
        let (mut order, mut assignments) = (MemberOrder::new(pods), Vec::new());
        while let Some(id) = order.current(&draft) {
            let feasible = self.feasible(id, within, &draft);
            let node = self.choose_by(strategy, id, feasible, reserved.get(&id).copied(), &draft);
            order.record(node.is_some(), &draft);
            if let Some(node) = node {
                let assignment = self.assignment(id, node, &draft);
                draft.assign(id, &assignment);
                assignments.push((id, assignment));
            }
            if assignments.len() == pods.need {
                return Ok(assignments);
            }
        }
        let member = order.first_failed().unwrap_or(pods.leader());
        let diagnosis = self.profiles.of(draft.pod(member)).diagnose(draft.pod(member), &draft, &[]);
        Err(Shortfall { placed: assignments.len(), member, diagnosis })
    }

    fn choose_by(
        &mut self,
        strategy: Strategy,
        id: PodId,
        mut feasible: NodeSet,
        reserved: Option<NodeId>,
        cluster: &ClusterState,
    ) -> Option<NodeId> {
        let pod = cluster.pod(id);
        self.avoid_failures(id, &mut feasible, cluster);
        if strategy == Strategy::TightestFit {
            self.work += Work::scan(feasible.len());
            return tightest(pod, &feasible, cluster);
        }
        if let Some(asks) = self.profiles.of(pod).auction_formula().filter(|_| strategy == Strategy::LowestAsk) {
            feasible = asks.read(pod, &feasible, cluster).best_nodes(&feasible);
        }
        self.choose(id, &mut feasible, reserved, cluster)
    }
}
