//! Tries every arrangement of a gang's members, up to a limit, once placing them one by one has failed.
//!
//! Arrangements are made by sums of resources, which is quick. Each one that adds up is then shown to the filters.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{Layout, Placer, PodSet, Region, Work, gang_placement::Assignments, pod_set::size};
use crate::{
    cache::{NodeId, NodeSet, PodId},
    framework::ClusterState,
    model::{Pod, ResourceName},
};

/// How much work one decision spends here. A look at one node for one member is a unit.
const LIMIT: Work = Work(500_000);
/// Each kind is a bit in a word.
const MAX_KINDS: usize = 64;
/// The search recurses once for each.
const MAX_MEMBERS: usize = 2000;

/// Members that can take each other's places.
struct MemberKind {
    /// By the position of a resource.
    demand: Vec<i64>,
    /// The positions of the nodes that they may use.
    nodes: Vec<usize>,
}

struct Member {
    id: PodId,
    kind: usize,
    segment: Option<usize>,
}

struct SearchNode {
    id: NodeId,
    free: Vec<i64>,
    /// The kinds that may use it, and its domain at the narrowest level that counts.
    class: (u64, Option<usize>),
}

impl SearchNode {
    fn copies(&self, demand: &[i64]) -> usize {
        let each = self.free.iter().zip(demand).filter(|(_, needed)| **needed > 0);
        each.map(|(free, needed)| (free / needed) as usize).min().unwrap_or(usize::MAX)
    }

    fn charge(&mut self, demand: &[i64], sign: i64) {
        self.free.iter_mut().zip(demand).for_each(|(free, needed)| *free -= sign * needed);
    }
}

enum Outcome {
    Found(Assignments),
    /// Nothing works unless the member at this position, or one before it, goes elsewhere.
    Failed(usize),
    GaveUp,
}

struct ArrangementSearch<'a, 'p> {
    placer: &'a mut Placer<'p>,
    cluster: &'a mut ClusterState,
    layout: &'a Layout,
    until: Work,
    need: usize,
    /// The largest come first, and like members are next to each other.
    members: Vec<Member>,
    kinds: Vec<MemberKind>,
    nodes: Vec<SearchNode>,
    /// The node of each member so far. `None` for one that is left out.
    chosen: Vec<Option<usize>>,
    /// Only resources are at stake, so two nodes of one class with the same room are as good as each other.
    counts_only_resources: bool,
    /// No member's arrival opens a node to another.
    is_monotonic: bool,
}

fn counts_only_resources(pod: &Pod) -> bool {
    let shape = &pod.shape;
    shape.affinity.is_empty()
        && shape.spread.is_empty()
        && shape.ports.is_empty()
        && pod.mounts.is_empty()
        && shape.demand.devices.is_none()
}

impl<'a, 'p> ArrangementSearch<'a, 'p> {
    /// `None` if there are too many members, or kinds of them.
    fn new(
        placer: &'a mut Placer<'p>,
        cluster: &'a mut ClusterState,
        pods: &PodSet,
        layout: &'a Layout,
        region: &Region,
        until: Work,
    ) -> Option<Self> {
        let (mut examples, mut numbers, mut members) = (Vec::new(), HashMap::default(), Vec::new());
        for &id in pods.candidates() {
            let kind = *numbers.entry(placer.kind_of(id, cluster)).or_insert_with(|| {
                examples.push(id);
                examples.len() - 1
            });
            members.push(Member { id, kind, segment: layout.segment_of.get(&id).copied() });
        }
        (examples.len() <= MAX_KINDS && members.len() <= MAX_MEMBERS).then_some(())?;
        members.sort_by_key(|it| (Reverse(size(cluster.pod(it.id))), it.segment, it.kind));
        let example_pods = || examples.iter().map(|id| &**cluster.pod(*id));
        let mut names =
            Vec::from_iter(example_pods().flat_map(|pod| pod.shape.demand.plain_requests().map(|(name, _)| name)));
        names.push(&ResourceName::Pods);
        names.sort_unstable();
        names.dedup();

        let (mut allowed, mut usable) = (Vec::new(), NodeSet::default());
        for &id in &examples {
            let mut nodes = placer.possible_nodes(id, cluster);
            layout.nodes_for(id, region).iter().for_each(|within| nodes.intersect(within));
            usable.unite(&nodes);
            allowed.push(nodes);
        }
        let first = cluster.pod(members[0].id);
        let profile = placer.profiles.of(first);
        let nodes = Vec::from_iter(usable.iter().map(|id| SearchNode {
            id,
            free: names.iter().map(|name| profile.free_for(first, id, name, cluster).unwrap_or(i64::MAX)).collect(),
            class: (
                allowed.iter().fold(0, |bits, nodes| bits << 1 | u64::from(nodes.contains(id))),
                layout.narrowest_domain_of(id),
            ),
        }));
        placer.work += Work::scan(nodes.len() * (names.len() + allowed.len()));
        let kind = |(pod, allowed): (&Pod, &NodeSet)| MemberKind {
            demand: names.iter().map(|name| pod.shape.demand.takes_plainly(name)).collect(),
            nodes: (0..nodes.len()).filter(|position| allowed.contains(nodes[*position].id)).collect(),
        };
        Some(Self {
            kinds: example_pods().zip(&allowed).map(kind).collect(),
            counts_only_resources: example_pods().all(counts_only_resources),
            is_monotonic: !example_pods().any(Pod::may_need_other_pods),
            placer,
            cluster,
            layout,
            until,
            need: pods.need,
            members,
            nodes,
            chosen: Vec::new(),
        })
    }

    /// False if the members from `next` on could not give the `missing` ones, by the room for each kind on its own, or
    /// by the sum of any resource.
    fn may_complete(&mut self, next: usize, missing: usize) -> bool {
        let mut counts = vec![0; self.kinds.len()];
        self.members[next..].iter().for_each(|member| counts[member.kind] += 1);
        let left = || self.kinds.iter().zip(counts.iter().copied()).filter(|(_, count)| *count > 0);
        let room = |kind: &MemberKind| {
            kind.nodes.iter().map(|node| self.nodes[*node].copies(&kind.demand)).fold(0, usize::saturating_add)
        };
        self.placer.work +=
            Work::scan(self.members.len() - next + left().map(|(kind, _)| kind.nodes.len()).sum::<usize>());
        let has_sum = |resource: usize| {
            let wanted: i128 = left().map(|(kind, count)| i128::from(kind.demand[resource]) * count as i128).sum();
            wanted <= self.nodes.iter().map(|node| i128::from(node.free[resource])).sum()
        };
        left().map(|(kind, count)| room(kind).min(count)).sum::<usize>() >= missing
            && (missing < self.members.len() - next || (0..self.kinds[0].demand.len()).all(has_sum))
    }

    /// The level of the next member's segment, and its domain if the segment has begun.
    fn segment_of_next(&self) -> Option<(usize, Option<usize>)> {
        let number = self.members[self.chosen.len()].segment?;
        let (segment, mut earlier) = (&self.layout.segments[number], self.members.iter().zip(&self.chosen).rev());
        let of_mate = earlier.find_map(|(member, node)| node.filter(|_| member.segment == Some(number)));
        let node = of_mate.map(|node| self.nodes[node].id).or(segment.anchor);
        Some((segment.level, node.and_then(|node| self.layout.domain_of(segment.level, node))))
    }

    fn extend(&mut self, placed: usize) -> Outcome {
        let next = self.chosen.len();
        if placed == self.need {
            return self.verify();
        } else if self.placer.work > self.until {
            return Outcome::GaveUp;
        } else if self.members.len() - next < self.need - placed {
            return Outcome::Failed(next);
        }
        let Member { kind, segment, .. } = self.members[next];
        let previous =
            next.checked_sub(1).filter(|it| (self.members[*it].kind, self.members[*it].segment) == (kind, segment));
        if previous.is_none() && !self.may_complete(next, self.need - placed) {
            return Outcome::Failed(next);
        }
        // Like members take their nodes in order, and are left out from the last, so no arrangement is tried twice.
        let lowest = previous.map_or(0, |previous| self.chosen[previous].unwrap_or(usize::MAX));
        let (segment, mut tried) = (self.segment_of_next(), Vec::<usize>::new());
        for position in self.kinds[kind].nodes.partition_point(|node| *node < lowest)..self.kinds[kind].nodes.len() {
            let (index, demand) = (self.kinds[kind].nodes[position], &self.kinds[kind].demand);
            let node = &self.nodes[index];
            self.placer.work += Work::scan(1 + tried.len());
            let is_in_segment = segment.is_none_or(|(level, wanted)| {
                self.layout.domain_of(level, node.id).is_some_and(|domain| wanted.is_none_or(|wanted| wanted == domain))
            });
            let is_same =
                |other: &usize| (self.nodes[*other].class, &self.nodes[*other].free) == (node.class, &node.free);
            if node.copies(demand) == 0 || !is_in_segment || tried.iter().any(is_same) {
                continue;
            }
            tried.extend(self.counts_only_resources.then_some(index));
            match self.extend_with(Some(index), placed) {
                Outcome::Failed(culprit) if culprit >= next => {}
                outcome => return outcome,
            }
        }
        match self.extend_with(None, placed) {
            Outcome::Failed(culprit) => Outcome::Failed(culprit.min(next)),
            outcome => outcome,
        }
    }

    /// Puts the next member on a node, or leaves it out, and tries all that can follow.
    fn extend_with(&mut self, node: Option<usize>, placed: usize) -> Outcome {
        let kind = self.members[self.chosen.len()].kind;
        node.into_iter().for_each(|node| self.nodes[node].charge(&self.kinds[kind].demand, 1));
        self.chosen.push(node);
        let outcome = self.extend(placed + usize::from(node.is_some()));
        self.chosen.pop();
        node.into_iter().for_each(|node| self.nodes[node].charge(&self.kinds[kind].demand, -1));
        outcome
    }

    fn verify(&mut self) -> Outcome {
        let chosen = self.members.iter().zip(&self.chosen);
        let placements = Vec::from_iter(chosen.filter_map(|(member, node)| Some((member.id, self.nodes[(*node)?].id))));
        match self.placer.try_placements(&placements, self.cluster) {
            Ok(assignments) => Outcome::Found(assignments),
            Err(refused) => {
                let culprit = self.members.iter().position(|member| member.id == refused).filter(|_| self.is_monotonic);
                Outcome::Failed(culprit.unwrap_or(self.chosen.len()))
            }
        }
    }
}

impl Placer<'_> {
    /// Sets `has_given_up` if it reaches its limit.
    pub(super) fn search_arrangements(
        &mut self,
        pods: &PodSet,
        layout: &Layout,
        regions: &[Region],
        cluster: &mut ClusterState,
    ) -> Option<Assignments> {
        let until = Work(self.work.0 + LIMIT.0);
        for region in regions {
            match ArrangementSearch::new(self, cluster, pods, layout, region, until).map(|mut search| search.extend(0))
            {
                Some(Outcome::Found(assignments)) => return Some(assignments),
                Some(Outcome::Failed(_)) => {}
                Some(Outcome::GaveUp) | None => {
                    self.has_given_up = true;
                    break;
                }
            }
        }
        None
    }
}
