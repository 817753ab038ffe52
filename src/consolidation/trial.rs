//! Finds a destination for each pod that is to move, under every filter, and checks that a plan still works.

use std::cmp::Reverse;

use super::{Blocker, Move, MovePlanner, Rule};
use crate::{
    cache::{Cache, NodeId, NodeSet, PodId},
    framework::{ClusterState, Draft, Headroom},
    model::{Pod, ResourceName, Sym, ZONE},
    placement::{Placer, PodHints, Profile, Work},
};

/// What is left to do of a plan.
#[derive(Clone, Copy)]
pub(crate) struct Remainder<'a> {
    /// The moves that have not started, in order.
    pub moves: &'a [Move],
    /// The old pods of the moves that have.
    pub departing: &'a [PodId],
    /// The waiting pods that the moves make room for, with their nodes.
    pub arrivals: &'a [(PodId, Sym)],
}

/// On how many nodes, and in how many zones, the pod's workload is.
fn extent(pod: &Pod, cache: &Cache) -> [usize; 2] {
    let Some(workload) = cache.workloads().of(pod).filter(|_| pod.shape.is_service()) else { return [0; 2] };
    // Only whether there are several matters, so a large workload is not counted to the end.
    let zones = cache.nodes().domains(&ZONE.into());
    let mut each = workload.placed.keys().filter_map(|node| zones.domain_of(*node));
    let in_zones = each.next().map_or(0, |first| 1 + usize::from(each.any(|other| other != first)));
    [workload.placed.len(), in_zones]
}

fn assign_if_fits(id: PodId, node: &Sym, placer: &mut Placer, draft: &mut Draft) -> bool {
    let node = draft.nodes().find(node).filter(|node| !draft.nodes().being_removed().contains(*node));
    let Some(node) = node.filter(|node| placer.feasible(id, None, draft).contains(*node)) else { return false };
    draft.assign(id, &placer.assignment(id, node, draft));
    true
}

impl MovePlanner {
    /// The moves that empty a node onto the other nodes in use. It does not ask whether its pods may move.
    pub fn try_emptying(
        &self,
        node: NodeId,
        profile: &mut Profile,
        work: &mut Work,
        cluster: &mut ClusterState,
    ) -> Result<Vec<Move>, Blocker> {
        let (pods, nodes) = (Vec::from_iter(Self::pods_to_move(node, cluster)), cluster.nodes());
        let mut closing = cluster.emptying_nodes();
        closing.unite(nodes.being_removed());
        closing.set(node, true);
        let mut targets = nodes.occupied().minus(&closing);
        let taken =
            |name: &ResourceName| closing.iter().map(|id| nodes[id].workload_use(name)).fold(0, i64::saturating_add);
        let usable = pods
            .first()
            .map_or_else(|| targets.clone(), |id| targets.and(&nodes.tolerated(&cluster.pod(*id).shape.tolerations)));
        if let Some(name) = self.rules.headroom.shortage(&usable, nodes, taken) {
            return Err(Blocker::lasting(None, Rule::Headroom(name.clone())));
        }
        if nodes.being_removed().overlaps(nodes.occupied()) {
            let any_room =
                Headroom { amounts: vec![(ResourceName::Cpu, 0), (ResourceName::Memory, 0)], shares: Vec::new() };
            *work += Work::scan(2 * targets.len());
            if any_room.shortage(&targets, nodes, taken).is_some() {
                return Err(Blocker::lasting(None, Rule::RoomIsSpokenFor));
            }
        }
        // A node whose last pods are on their way out would be opened again.
        for id in cluster.disruptions().leaving().filter_map(|id| cluster.node_of(id)) {
            targets.set(id, targets.contains(id) && Self::pods_to_move(id, cluster).next().is_some());
        }
        self.find_destinations(pods, &targets, &[], profile, work, cluster)
    }

    /// Places the pods on `targets` in one trial, with all of them taken off their nodes and the `arrivals` on theirs.
    pub fn find_destinations(
        &self,
        mut pods: Vec<PodId>,
        targets: &NodeSet,
        arrivals: &[(PodId, Sym)],
        profile: &mut Profile,
        work: &mut Work,
        cluster: &mut ClusterState,
    ) -> Result<Vec<Move>, Blocker> {
        // The largest go first, while there are the most gaps to choose from.
        let kept = self.packing.kept_nodes.lock();
        pods.sort_by_cached_key(|id| {
            (
                Reverse(kept.prices.resources.of(&cluster.pod(*id).shape.demand.requests).to_bits()),
                &cluster.pod(*id).name,
            )
        });
        drop(kept);
        let hints = PodHints::default();
        let mut placer = Placer::new(profile, &hints);
        let moves = self.place_together(&pods, targets, arrivals, &mut placer, cluster);
        *work += placer.work;
        let moves = moves?;
        // The pods move one by one, so each place has to hold while the later pods are still where they were.
        match Self::first_misfit(Remainder { moves: &moves, departing: &[], arrivals }, profile, work, cluster) {
            Some(id) => Err(Blocker::lasting(Some(id), Rule::NoRoom)),
            None => Ok(moves),
        }
    }

    fn place_together(
        &self,
        pods: &[PodId],
        targets: &NodeSet,
        arrivals: &[(PodId, Sym)],
        placer: &mut Placer,
        cluster: &mut ClusterState,
    ) -> Result<Vec<Move>, Blocker> {
        let before = Vec::from_iter(pods.iter().map(|id| extent(cluster.pod(*id), cluster)));
        let (mut draft, mut moves) = (cluster.draft(), Vec::new());
        let mut to_place = Vec::from_iter(pods.iter().filter_map(|id| Some((*id, draft.take_off(*id)?))));
        placer.work += Work::moves(pods.len());
        for (id, node) in arrivals {
            draft.unreserve(*id);
            if let Some(node) = draft.nodes().find(node) {
                draft.assign(*id, &placer.assignment(*id, node, &draft));
            }
        }
        // A pod may need another beside it, so one with affinity gets another try as long as some pod is placed.
        while let Some(&(first, _)) = to_place.first() {
            let placed = moves.len();
            for (id, from) in std::mem::take(&mut to_place) {
                let mut feasible = placer.feasible(id, Some(targets), &draft);
                match placer.choose(id, &mut feasible, None, &draft) {
                    Some(to) => {
                        draft.assign(id, &placer.assignment(id, to, &draft));
                        let [from, to] = [from, to].map(|node| draft.nodes().name(node).clone());
                        moves.push(Move { id, pod: draft.pod(id).clone(), from, to });
                        placer.work += Work::FILTERS;
                    }
                    None if draft.pod(id).shape.affinity.is_empty() => {
                        return Err(Blocker::lasting(Some(id), Rule::NoRoom));
                    }
                    None => to_place.push((id, from)),
                }
            }
            if moves.len() == placed {
                return Err(Blocker::lasting(Some(first), Rule::NoRoom));
            }
        }
        let available = [targets.len(), draft.nodes().domains(&ZONE.into()).domains_of(targets).count()];
        for (id, before) in pods.iter().zip(before).filter(|_| self.packing.spreads_replicas) {
            let after = extent(draft.pod(*id), &draft);
            if let Some(level) = (0..2).find(|level| before[*level] > 1 && after[*level] == 1 && available[*level] > 1)
            {
                return Err(Blocker::lasting(Some(*id), Rule::Exposed { is_by_zone: level == 1 }));
            }
        }
        Ok(moves)
    }

    /// The first pod that would not fit on its planned node, were the rest of a plan carried out in order.
    pub fn first_misfit(
        plan: Remainder,
        profile: &mut Profile,
        work: &mut Work,
        cluster: &mut ClusterState,
    ) -> Option<PodId> {
        let hints = PodHints::default();
        let (mut placer, mut draft) = (Placer::new(profile, &hints), cluster.draft());
        *work += Work(2 * Work::FILTERS.0 * (plan.moves.len() + plan.arrivals.len()));
        for Move { id, pod, to, .. } in plan.moves {
            draft.unreserve_for_replacement(pod, to);
            // The replacement of a surge move has to fit while the old pod is still there.
            let fits_beside_itself = !pod.shape.mobility.surges
                || draft.nodes().find(to).is_some_and(|to| placer.feasible(*id, None, &draft).contains(to));
            if !(fits_beside_itself
                && draft.take_off(*id).is_some()
                && assign_if_fits(*id, to, &mut placer, &mut draft))
            {
                return Some(*id);
            }
        }
        if plan.arrivals.is_empty() {
            return None;
        }
        let leaving = Vec::from_iter(draft.disruptions().leaving().chain(plan.departing.iter().copied()));
        leaving.into_iter().for_each(|id| _ = draft.take_off(id));
        for (id, node) in plan.arrivals {
            draft.unreserve(*id);
            draft.nodes().find(node).map(|node| draft.free_abandoned_devices(node));
        }
        for (id, node) in plan.arrivals {
            if draft.get(*id).is_none()
                || draft.node_of(*id).is_some()
                || !assign_if_fits(*id, node, &mut placer, &mut draft)
            {
                return Some(*id);
            }
        }
        None
    }
}
