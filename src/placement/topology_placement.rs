//! Places a gang that asks for a topology.
//!
//! Sums of resources say which domains may hold it, and in what order to fill their nodes. The members then take the
//! first node in that order that passes the filters, in the order of their ranks. Scores play no part.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{
    Diagnosis, FilterSet, Layout, Placer, PodSet, Region, Work,
    domain_room::{DomainRoom, RoomSurvey},
    gang_placement::{Assignments, lacks_room},
    member_room::slots_when_empty,
    pod_set::{MemberKind, size},
    pools::{devices_of, suitable_nodes},
    topology_levels::short_name,
};
use crate::{
    cache::{NodeId, NodeSet, PodId},
    framework::{ClusterState, Draft},
    model::{Pod, ResourceName},
};

/// A gang's size, counted in members like its largest.
struct GangSize<'a> {
    largest: &'a Pod,
    /// No placement takes fewer slots than this.
    at_least: usize,
    /// What the needed members come to, and what all the waiting members do.
    needed: usize,
    all: usize,
    /// The depth and the size of its segments, if they are all alike and none has begun.
    segments: Option<(usize, usize)>,
}

impl<'a> GangSize<'a> {
    fn new(pods: &PodSet, layout: &Layout, largest: &'a Pod, cluster: &ClusterState) -> Self {
        let demand = &largest.shape.demand;
        let names = devices_of(largest).chain([&ResourceName::Cpu, &ResourceName::Memory]);
        let unit = names.into_iter().find(|name| demand.takes(name) > 0).unwrap_or(&ResourceName::Pods);
        let slots = |members: &[PodId]| {
            let together = members.iter().filter(|id| !layout.exempt.contains(id));
            let sum: f64 = together.map(|id| cluster.pod(*id).shape.demand.takes(unit) as f64).sum();
            (sum / demand.takes(unit) as f64).ceil() as usize
        };
        let is_alike = |id: &&PodId| {
            let (own, other) = (&largest.shape, &cluster.pod(**id).shape);
            (&own.demand, &own.node_rule, &own.tolerations) == (&other.demand, &other.node_rule, &other.tolerations)
                && (&own.ports, &own.affinity) == (&other.ports, &other.affinity)
                && !layout.exempt.contains(id)
        };
        let alike = Vec::from_iter(pods.candidates().iter().filter(is_alike));
        let at_least = alike.len().saturating_sub(pods.spare());
        let segments = layout.segments.first().map(|first| (first.level + 1, first.size)).filter(|&(depth, size)| {
            layout.segments.iter().all(|it| (it.level + 1, it.size, it.anchor) == (depth, size, None))
                && at_least == layout.segments.len() * size
                && alike.iter().all(|id| layout.segment_of.contains_key(id))
        });
        Self {
            largest,
            at_least,
            needed: slots(&pods.members[..pods.need]).max(1),
            all: slots(&pods.members).max(1),
            segments,
        }
    }

    /// Sums miscount devices that are shared, or may be of several classes. The filters then decide alone.
    fn may_fit(&self, slots: usize) -> bool {
        slots >= self.at_least || (self.largest.shape.demand.devices.is_some() && slots > 0)
    }

    /// Room is left for the members above the minimum, where it can be.
    fn wanted_of(&self, room: &DomainRoom) -> usize {
        if room.slots >= self.all { self.all } else { self.needed }
    }
}

/// The pool of each tree is `None` where the gang has no choice of pools.
type Trees<'a> = Vec<(Option<&'a NodeSet>, DomainRoom<'a>)>;

impl Layout {
    /// The largest member that is not exempt from the gang's domain, if there is one.
    fn largest_in_domain(&self, pods: &PodSet, cluster: &ClusterState) -> PodId {
        let rank = |id: &PodId| (self.exempt.contains(id), Reverse(size(cluster.pod(*id))));
        pods.candidates().iter().copied().min_by_key(rank).unwrap_or(pods.leader())
    }

    fn trees<'a>(&'a self, size: &GangSize, slots: &'a dyn Fn(NodeId) -> usize, cluster: &ClusterState) -> Trees<'a> {
        let mut suitable = suitable_nodes(size.largest, cluster);
        self.within.iter().for_each(|within| suitable.intersect(within));
        if let Some(level) = self.required {
            suitable.intersect(cluster.nodes().domains(&self.labels[level]).labelled());
        }
        let tree = |pool: Option<&'a NodeSet>| {
            let nodes = pool.map_or_else(|| suitable.clone(), |pool| pool.and(&suitable));
            Some((pool, RoomSurvey { layout: self, nodes, slots, segments: size.segments }.tree()?))
        };
        self.pool_choices().into_iter().filter_map(tree).collect()
    }

    /// The domains that the gang may go to: those of its required level, and the narrower ones down to its preferred.
    fn choices<'t, 'a>(&self, trees: &'t Trees<'a>) -> Vec<(Option<&'a NodeSet>, &'t DomainRoom<'a>)> {
        let (widest, is_anchored) =
            (self.required.map_or(0, |level| level + 1), self.required.is_some() && !self.anchors.is_empty());
        let mut choices = Vec::new();
        for (pool, tree) in trees {
            for outer in tree.at_depth(widest).into_iter().filter(|room| room.is_anchored || !is_anchored) {
                let rooms =
                    (widest..=self.preferred.map_or(widest, |level| level + 1)).flat_map(|depth| outer.at_depth(depth));
                choices.extend(rooms.filter(|room| !room.is_unlabelled()).map(|room| (*pool, room)));
            }
        }
        choices
    }

    fn region(&self, pool: Option<&NodeSet>, room: &DomainRoom) -> Region {
        let mut domain = room.domain.filter(|_| room.depth > 0).map(|domain| domain.nodes.clone());
        if let Some(within) = &self.within {
            domain = Some(domain.map_or_else(|| within.clone(), |nodes| nodes.and(within)));
        }
        Region { pool: pool.cloned(), domain }
    }

    /// The regions that could hold the gang if their nodes were empty: the narrowest first, and among those the ones
    /// with the most room now.
    pub fn regions(&self, pods: &PodSet, cluster: &ClusterState) -> Vec<Region> {
        if !self.has_topology() {
            return self.pool_choices().into_iter().map(|pool| Region { pool: pool.cloned(), domain: None }).collect();
        }
        let largest = cluster.pod(self.largest_in_domain(pods, cluster));
        let (size, slots) = (GangSize::new(pods, self, largest, cluster), slots_when_empty(largest, cluster));
        let trees = self.trees(&size, &slots, cluster);
        let mut choices = self.choices(&trees);
        choices.retain(|(_, room)| size.may_fit(room.slots));
        choices.sort_by_cached_key(|(_, room)| {
            let nodes = || room.domain.into_iter().flat_map(|domain| domain.nodes.iter());
            let in_use = nodes().filter(|node| cluster.nodes().occupied().contains(*node)).count();
            (!room.is_anchored, Reverse(room.depth), Reverse(nodes().count() - in_use))
        });
        choices.into_iter().map(|(pool, room)| self.region(pool, room)).collect()
    }

    /// As in `a/r1`.
    fn path(&self, room: &DomainRoom, depth: usize, cluster: &ClusterState) -> String {
        let labels = &cluster.nodes()[room.node].node.labels;
        Vec::from_iter(self.labels[..depth].iter().filter_map(|key| labels.get(key)).map(|value| &**value)).join("/")
    }

    /// Words to follow the gang's name. `best` is the domain that holds the most members, with how many.
    fn describe_shortfall(&self, best: Option<(String, usize)>, need: usize) -> String {
        let noun = |level: usize| short_name(&self.labels[level]);
        let held = best.as_ref().map_or(0, |(_, held)| *held);
        let segments =
            self.segments.first().map(|it| format!("each run of {} ranks in one {}", it.size, noun(it.level)));
        match (self.required, segments, best) {
            (Some(level), segments, best) => {
                let (noun, also) = (noun(level), segments.map(|it| format!(", with {it}")).unwrap_or_default());
                let which = if self.anchors.is_empty() {
                    format!("the best {noun}")
                } else {
                    format!("the {noun} of its other members")
                };
                match best {
                    Some((path, _)) => {
                        format!("has to be in one {noun}{also}, and {which} holds {held} of {need} members ({path})")
                    }
                    None => format!(
                        "has to be in one {noun}, and no node that suits it has the label {}",
                        self.labels[level]
                    ),
                }
            }
            (None, Some(segments), _) => {
                format!("needs {segments}, and only {held} of {need} members can be placed so")
            }
            (None, None, _) => lacks_room(need, held, false),
        }
    }
}

/// Gives members the first nodes in an order that take them.
struct Filler<'a, 'p, 'c> {
    placer: &'a mut Placer<'p>,
    layout: &'a Layout,
    region: &'a Region,
    possible: &'a HashMap<MemberKind, NodeSet>,
    draft: Draft<'c>,
    assignments: Assignments,
}

/// How many nodes or domains at the start of an order are known not to take a kind of member.
type Cursors = HashMap<MemberKind, usize>;

impl Filler<'_, '_, '_> {
    fn place(&mut self, id: PodId, order: &[NodeId], cursors: &mut Cursors) -> bool {
        let (kind, allowed) = (self.placer.kind_of(id, &self.draft), self.layout.nodes_for(id, self.region));
        let (possible, cursor) = (&self.possible[&kind], cursors.entry(kind.clone()).or_default());
        while let Some(&node) = order.get(*cursor) {
            let is_possible = possible.contains(node) && allowed.as_ref().is_none_or(|nodes| nodes.contains(node));
            if is_possible && self.placer.fits(id, node, &self.draft) {
                let assignment = self.placer.assignment(id, node, &self.draft);
                self.draft.assign(id, &assignment);
                self.assignments.push((id, assignment));
                return true;
            }
            *cursor += 1;
        }
        false
    }

    /// Puts all the members in the first of `domains` that takes them all.
    fn place_segment(&mut self, members: &[PodId], domains: &[Vec<NodeId>], cursor: &mut usize) -> bool {
        while let Some(nodes) = domains.get(*cursor) {
            let (checkpoint, placed, mut cursors) =
                (self.draft.checkpoint(), self.assignments.len(), Cursors::default());
            if members.iter().all(|id| self.place(*id, nodes, &mut cursors)) {
                return true;
            }
            self.draft.roll_back(checkpoint);
            self.assignments.truncate(placed);
            *cursor += 1;
        }
        false
    }

    /// The nodes of each domain of a level, with the domains in the order of their first nodes.
    fn domains(&self, level: usize, order: &[NodeId]) -> Vec<Vec<NodeId>> {
        let (mut positions, mut domains) = (HashMap::default(), Vec::<Vec<NodeId>>::new());
        for (domain, node) in order.iter().filter_map(|node| Some((self.layout.domain_of(level, *node)?, *node))) {
            let position = *positions.entry(domain).or_insert(domains.len());
            domains.resize_with(domains.len().max(position + 1), Vec::new);
            domains[position].push(node);
        }
        domains
    }

    /// `units` are lone members and segments. One may need another beside it, so those that fail get another pass as
    /// long as each pass places some.
    fn fill(mut self, mut units: Vec<&[PodId]>, order: &[NodeId]) -> Assignments {
        let mut domains = HashMap::default();
        loop {
            let (mut cursors, mut segment_cursors, mut failed) = (Cursors::default(), HashMap::default(), Vec::new());
            for &unit in &units {
                let is_placed = match self.layout.segment_of.get(&unit[0]).map(|number| &self.layout.segments[*number])
                {
                    None => self.place(unit[0], order, &mut cursors),
                    Some(segment) => {
                        let domains =
                            domains.entry(segment.level).or_insert_with(|| self.domains(segment.level, order));
                        if let Some(anchor) = segment.anchor {
                            let own = domains.iter().find(|nodes| nodes.contains(&anchor)).map(std::slice::from_ref);
                            self.place_segment(unit, own.unwrap_or_default(), &mut 0)
                        } else {
                            let kinds = Vec::from_iter(unit.iter().map(|id| self.placer.kind_of(*id, &self.draft)));
                            self.place_segment(unit, domains, segment_cursors.entry(kinds).or_default())
                        }
                    }
                };
                failed.extend((!is_placed).then_some(unit));
            }
            let may_gain = failed.iter().copied().flatten().any(|id| self.draft.pod(*id).may_need_other_pods());
            if failed.len() == units.len() || !may_gain {
                return self.assignments;
            }
            units = failed;
        }
    }
}

/// The needed members, as segments and lone members. Segments that have begun come first, then the largest, by rank.
fn units(pods: &PodSet, layout: &Layout, cluster: &ClusterState) -> Vec<Vec<PodId>> {
    let mut members = pods.members[..pods.need].to_vec();
    // The set has like members in the order of their ranks already.
    members.sort_by_cached_key(|id| Reverse(size(cluster.pod(*id))));
    let (mut units, mut positions) = (Vec::<Vec<PodId>>::new(), HashMap::default());
    for id in members {
        let position =
            layout.segment_of.get(&id).map_or(units.len(), |number| *positions.entry(*number).or_insert(units.len()));
        units.resize_with(units.len().max(position + 1), Vec::new);
        units[position].push(id);
    }
    units.sort_by_key(|unit| {
        layout.segment_of.get(&unit[0]).is_none_or(|number| layout.segments[*number].anchor.is_none())
    });
    units
}

impl Placer<'_> {
    /// The members' own reservations must be out of their way. An error has words to follow the gang's name.
    pub(super) fn place_by_topology(
        &mut self,
        pods: &PodSet,
        layout: &Layout,
        cluster: &mut ClusterState,
    ) -> Result<Assignments, String> {
        let largest = cluster.pod(layout.largest_in_domain(pods, cluster)).clone();
        let size = GangSize::new(pods, layout, &largest, cluster);
        let (mut possible, mut open) = (HashMap::default(), NodeSet::default());
        for &id in pods.candidates() {
            let pod = cluster.pod(id);
            possible.entry(self.kind_of(id, cluster)).or_insert_with(|| {
                let nodes = self.possible_nodes(id, cluster);
                if pod.shape.demand == largest.shape.demand {
                    open.unite(&nodes);
                }
                nodes
            });
        }
        let profile = self.profiles.of(&largest);
        let free = HashMap::from_iter(open.iter().map(|node| (node, profile.slots(&largest, node, cluster))));
        let slots = |node| free.get(&node).copied().unwrap_or(0);
        let trees = layout.trees(&size, &slots, cluster);
        self.work += Work::weigh(cluster.nodes().existing().len());

        let mut choices = layout.choices(&trees);
        let roomiest = choices.iter().map(|(_, room)| *room).max_by_key(|room| (room.slots, Reverse(room.depth)));
        choices.retain(|(_, room)| size.may_fit(room.slots));
        let preferred_depth = layout.preferred.map_or(0, |level| level + 1);
        choices.sort_by_cached_key(|(_, room)| {
            let opened = layout.preferred.map(|_| room.domains_opened(preferred_depth, size.wanted_of(room)));
            let lacks = (room.slots < size.needed, !room.is_anchored, room.slots < size.all);
            (lacks, opened, Reverse(room.depth), room.slots, room.parent_slots)
        });

        let units = if choices.is_empty() { Vec::new() } else { units(pods, layout, cluster) };
        let mut best = None;
        for &(pool, room) in &choices {
            let mut order = Vec::new();
            room.add_nodes(size.wanted_of(room), preferred_depth, &mut order);
            // Other members may suit nodes that the largest does not.
            order.extend(cluster.nodes().existing().minus(&order.iter().copied().collect()).iter());
            self.work += Work::scan(order.len());
            let (region, draft) = (&layout.region(pool, room), cluster.draft());
            let filler = Filler { placer: self, layout, region, possible: &possible, draft, assignments: Vec::new() };
            let assignments = filler.fill(units.iter().map(Vec::as_slice).collect(), &order);
            if assignments.len() == pods.need {
                return Ok(assignments);
            }
            if best.is_none_or(|(_, held)| held < assignments.len()) {
                best = Some((room, assignments.len()));
            }
        }
        if self.may_need_search(pods, cluster) || !layout.is_settled_by_region() {
            // A narrower domain has no arrangement that the widest one around it lacks.
            let widest = choices.iter().filter(|(_, room)| room.depth == layout.required.map_or(0, |level| level + 1));
            let regions = Vec::from_iter(widest.map(|(pool, room)| layout.region(*pool, room)));
            if let Some(assignments) = self.search_arrangements(pods, layout, &regions, cluster) {
                return Ok(assignments);
            }
        }
        let by_sums =
            roomiest.map(|room| (room, pods.need.saturating_sub(size.at_least.saturating_sub(room.slots).max(1))));
        let depth = layout.required.map_or(0, |level| level + 1);
        let best = best.or(by_sums).map(|(room, held)| (layout.path(room, depth, cluster), held));
        Err(layout.describe_shortfall(best, pods.need))
    }

    /// The diagnosis of a gang that `place_by_topology` could not place.
    pub(super) fn diagnose_topology(
        &mut self,
        pods: &PodSet,
        layout: &Layout,
        summary: &str,
        cluster: &ClusterState,
    ) -> Diagnosis {
        let id = pods.largest(cluster);
        let (pod, has_node) = (cluster.pod(id), !self.feasible(id, None, cluster).is_empty());
        let mut diagnosis = self.diagnose_member(id, None, cluster);
        if diagnosis.held_as.is_some() {
            return diagnosis;
        }
        diagnosis.rejected_by.unite(FilterSet::ALL);
        diagnosis.is_final = layout.regions(pods, cluster).is_empty();
        let mut message = format!("{summary}.");
        if diagnosis.is_final {
            message += " It would not fit even if the nodes were empty.";
            // No pod that leaves can help, so only a change to a node or its devices wakes the gang.
            if pod.shape.demand.devices.is_none() {
                diagnosis.rejected_by = FilterSet::default();
            }
        }
        if has_node {
            diagnosis.contested = suitable_nodes(pod, cluster);
        } else {
            message = format!("{message} For {pod}: {}", diagnosis.message);
        }
        Diagnosis { message: message.into(), ..diagnosis }
    }
}
