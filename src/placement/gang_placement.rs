//! Tries the members of a gang together, in a draft of the cluster.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Diagnosis, FilterSet, Layout, MemberOrder, Placement, Placer, PodSet, Region, Work};
use crate::{
    cache::{Cache, NodeId, NodeSet, PodId},
    fairness::Amounts,
    framework::{Assignment, ClusterState, Rejection},
    model::{Key, Pod, Reason, counted},
};

/// They hold in this order: a later one may count on an earlier one.
pub(crate) type Assignments = Vec<(PodId, Assignment)>;

fn nodes_of(assignments: &Assignments) -> Vec<(PodId, NodeId)> {
    assignments.iter().map(|(id, assignment)| (*id, assignment.node)).collect()
}

/// The words that follow a gang's name when only `placed` of the `need` members that it lacks would fit.
pub(super) fn lacks_room(need: usize, placed: usize, in_one_pool: bool) -> String {
    let pool = if in_one_pool { " in one pool" } else { "" };
    format!("needs room for {} at once{pool}, and there is room for {placed}", counted(need, "more member"))
}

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
    let smallest = &pods.candidates()[pods.spare()..];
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
    // What is left of a gang that has done a part of its work needs less.
    let gang = Some(cache.gang_members(key)).filter(|gang| gang.succeeded == 0)?;
    let own: Amounts = gang.placed.iter().map(|id| &*cache.pod(*id).shape.demand).collect();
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
        let cannot_start = |why: &str| format!("the gang {} cannot start: {why}", key.full_name());
        let woken_by_anything = |diagnosis| Diagnosis { rejected_by: FilterSet::ALL, ..diagnosis };
        let has_queues = self.profiles.of(cluster.pod(pods.leader())).has_queues(cluster);
        if let Some(why) = has_queues.then(|| exceeded_limit(pods, cluster)).flatten() {
            return Err(woken_by_anything(Diagnosis::held(Reason::QueueLimit, &cannot_start(&why))));
        }
        let layout = Layout::new(pods, self.profiles.of(cluster.pod(pods.leader())).gangs.as_deref(), cluster)?;
        self.needs_advice = true;
        let sold = if layout.has_topology() { None } else { self.auction(pods, cluster) };
        let (assignments, price) = match sold.filter(|sold| layout.allows(&nodes_of(&sold.assignments))) {
            Some(sold) => (sold.assignments, sold.price),
            None => (self.arrange(key, pods, &layout, cluster)?, None),
        };
        if !pods.is_surplus
            && cluster.gangs().pod_group(key).is_some_and(|group| group.min_resources.iter().next().is_some())
        {
            let mut draft = cluster.draft();
            assignments.iter().for_each(|(id, assignment)| draft.assign(*id, assignment));
            if let Some(why) = unmet_min_resources(key, &draft) {
                let message = format!("{}.", cannot_start(&why)).into();
                return Err(woken_by_anything(Diagnosis { is_final: true, ..Diagnosis::bare(message) }));
            }
        }
        // A gang gives way as a whole, so all its members are backfilled if one is.
        let is_backfilled = self.is_any_backfilled(&assignments, cluster);
        let placement = |(pod, assignment): (PodId, Assignment)| {
            let sale = price.and_then(|price| self.profiles.of(cluster.pod(pod)).sale(assignment.node, price, cluster));
            Placement { pod, assignment, sale, is_backfilled }
        };
        Ok(assignments.into_iter().map(placement).collect())
    }

    /// Nodes for the members that a gang needs, within its layout.
    pub fn arrange(
        &mut self,
        key: &Key,
        pods: &PodSet,
        layout: &Layout,
        cluster: &mut ClusterState,
    ) -> Result<Assignments, Diagnosis> {
        self.has_given_up = false;
        let mut diagnosis = if layout.has_topology() {
            let nominee = |id: &PodId| Some((*id, cluster.nodes().find(cluster.reservations().nomination(*id)?)?));
            let nominated = Vec::from_iter(pods.candidates().iter().filter_map(nominee));
            let mut draft = cluster.draft();
            pods.members.iter().for_each(|id| _ = draft.unreserve(*id));
            // Parking the members and telling each why is most of the work for a large gang that does not fit.
            self.work += Work::moves(2 * pods.members.len());
            // Room that was freed for a member may be closed to the others.
            let is_settled = nominated.len() == pods.need && layout.allows(&nominated);
            let as_nominated = is_settled.then(|| draft.lend(|it| self.try_placements(&nominated, it)).ok()).flatten();
            match as_nominated.map_or_else(|| draft.lend(|it| self.place_by_topology(pods, layout, it)), Ok) {
                Ok(assignments) => return Ok(assignments),
                Err(why) => {
                    self.diagnose_topology(pods, layout, &format!("the gang {} {why}", key.full_name()), &draft)
                }
            }
        } else {
            match self.place_by_score(key, pods, layout, cluster) {
                Ok(assignments) => return Ok(assignments),
                Err(diagnosis) => diagnosis,
            }
        };
        if self.has_given_up {
            diagnosis.message =
                format!("{} The search for another arrangement reached its limit.", diagnosis.message).into();
        }
        Err(diagnosis)
    }

    /// The pool that the largest member would choose on its own comes first.
    fn pools_in_order(&mut self, pods: &PodSet, layout: &Layout, cluster: &mut ClusterState) -> Vec<Region> {
        let mut regions = layout.regions(pods, cluster);
        if regions.len() > 1 {
            let (id, mut draft) = (pods.largest(cluster), cluster.draft());
            let reserved = draft.unreserve(id);
            let mut feasible = self.feasible(id, None, &draft);
            let best = self.choose(id, &mut feasible, reserved, &draft).or(reserved);
            regions
                .sort_by_key(|region| !region.pool.as_ref().zip(best).is_some_and(|(pool, node)| pool.contains(node)));
        }
        regions
    }

    /// Each member takes its best node. If that leaves some out, ever more thorough ways are tried.
    fn place_by_score(
        &mut self,
        key: &Key,
        pods: &PodSet,
        layout: &Layout,
        cluster: &mut ClusterState,
    ) -> Result<Assignments, Diagnosis> {
        let (regions, mut best) = (self.pools_in_order(pods, layout, cluster), None::<Shortfall>);
        let mut worth_searching = Vec::new();
        for region in regions {
            let within = |id| layout.nodes_for(id, &region);
            let shortfall = match self.place_members(pods, Strategy::BestScore, &within, cluster) {
                Ok(assignments) => return Ok(assignments),
                Err(shortfall) => shortfall,
            };
            // Unlike members that are each put on their best node can leave gaps that none of the rest fits. That is not
            // what happened if no member was placed, or the one that failed is needed and no other pod had a part in that.
            let depends_on_others =
                !shortfall.diagnosis.contested.is_empty() || cluster.pod(shortfall.member).may_need_other_pods();
            if shortfall.placed > 0 && (pods.spare() > 0 || depends_on_others) && self.may_need_search(pods, cluster) {
                if !pods.is_uniform(cluster)
                    && let Ok(assignments) = self.place_members(pods, Strategy::TightestFit, &within, cluster)
                {
                    return Ok(assignments);
                }
                worth_searching.push(region);
            }
            if best.as_ref().is_none_or(|best| best.placed < shortfall.placed) {
                best = Some(shortfall);
            }
        }
        if !worth_searching.is_empty() {
            let mut draft = cluster.draft();
            pods.members.iter().for_each(|id| _ = draft.unreserve(*id));
            if let Some(assignments) = draft.lend(|it| self.search_arrangements(pods, layout, &worth_searching, it)) {
                return Ok(assignments);
            }
        }
        let Shortfall { placed, member, mut diagnosis } = best.expect("a layout with no topology has a region");
        let (name, need, member) = (key.full_name(), pods.need, cluster.pod(member));
        let summary = format!("the gang {name} {}", lacks_room(need, placed, !layout.pools.is_empty()));
        diagnosis.message = format!("{summary}. For {member}: {}", diagnosis.message).into();
        Err(diagnosis)
    }

    /// Puts these members on these nodes, in an order that the filters accept. An error is a member that they refuse.
    pub(super) fn try_placements(
        &mut self,
        placements: &[(PodId, NodeId)],
        cluster: &mut ClusterState,
    ) -> Result<Assignments, PodId> {
        let (mut draft, mut assignments, mut to_place) = (cluster.draft(), Vec::new(), placements.to_vec());
        while !to_place.is_empty() {
            let mut refused = Vec::new();
            for &(id, node) in &to_place {
                if self.fits(id, node, &draft) {
                    let assignment = self.assignment(id, node, &draft);
                    draft.assign(id, &assignment);
                    assignments.push((id, assignment));
                } else if draft.pod(id).may_need_other_pods() {
                    refused.push((id, node));
                } else {
                    return Err(id);
                }
            }
            if refused.len() == to_place.len() {
                return Err(refused[0].0);
            }
            to_place = refused;
        }
        Ok(assignments)
    }

    /// Why a member has no node `within` a set, which is its gang's pool.
    pub(super) fn diagnose_member(&mut self, id: PodId, within: Option<&NodeSet>, cluster: &ClusterState) -> Diagnosis {
        let (pod, advice) = (cluster.pod(id), self.advice(id));
        let profile = self.profiles.of(pod);
        if within.is_none() && advice.is_none() {
            return profile.diagnose(pod, cluster, Vec::new());
        }
        let feasible = profile.feasible(pod, cluster);
        let outside = within.map(|nodes| feasible.minus(nodes)).unwrap_or_default();
        let mut others = advice.map(|advice| advice.rejections(&feasible.minus(&outside), cluster)).unwrap_or_default();
        let is_confined = !outside.is_empty();
        others.extend(is_confined.then(|| Rejection {
            filter: 0,
            reason: "node(s) were outside the pool or rack of the pod's gang".into(),
            nodes: outside,
        }));
        let mut diagnosis = profile.diagnose(pod, cluster, others);
        if is_confined {
            diagnosis.rejected_by.unite(FilterSet::ALL);
        }
        diagnosis
    }

    fn is_any_backfilled(&mut self, assignments: &Assignments, cluster: &mut ClusterState) -> bool {
        let mut draft = cluster.draft();
        for (id, assignment) in assignments {
            if !draft.reservations().on(draft.nodes().name(assignment.node)).is_empty() {
                if self.profiles.of(draft.pod(*id)).would_be_backfilled(draft.pod(*id), assignment.node, &draft) {
                    return true;
                }
                draft.assign(*id, assignment);
            }
        }
        false
    }

    /// Gives each member in turn a node, as the members before it have left the cluster.
    pub(super) fn place_members(
        &mut self,
        pods: &PodSet,
        strategy: Strategy,
        within: &dyn Fn(PodId) -> Option<NodeSet>,
        cluster: &mut ClusterState,
    ) -> Result<Assignments, Shortfall> {
        let (mut draft, mut reserved) = (cluster.draft(), HashMap::default());
        for &id in &pods.members {
            reserved.extend(draft.unreserve(id).map(|node| (id, node)));
        }
        self.work += Work::moves(pods.members.len());
        let (mut order, mut assignments) = (MemberOrder::new(pods), Vec::new());
        while let Some(id) = order.current(&draft) {
            let feasible = self.feasible(id, within(id).as_ref(), &draft);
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
        let diagnosis = self.diagnose_member(member, within(member).as_ref(), &draft);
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
