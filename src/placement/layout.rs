//! Which of a gang's members have to be together: in one pool, in one domain of the topology, or in one segment.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};

use super::{
    Diagnosis, PodSet,
    pools::{devices_of, has_several_pools, usable_pools},
    topology_levels::Levels,
};
use crate::{
    cache::{GangMembers, NodeId, NodeSet, PodId, Topology},
    framework::{ClusterState, GangRules},
    model::{Operator, Pod, PodGroup, Reason, Sym, TopologyAsk},
};

/// Members that have to be in one domain of a level.
#[derive(Clone)]
pub(super) struct Segment {
    pub level: usize,
    /// The node of one of them that is placed.
    pub anchor: Option<NodeId>,
    pub size: usize,
}

/// One choice of a pool and a domain for a gang. `None` is no restriction.
#[derive(Clone, Default)]
pub(crate) struct Region {
    pub pool: Option<NodeSet>,
    pub domain: Option<NodeSet>,
}

/// Levels are positions in `labels`.
#[derive(Clone, Default)]
pub(crate) struct Layout {
    pub(super) labels: Vec<Sym>,
    /// `None` if no member asks anything of the topology.
    pub(super) topology: Option<Arc<Topology>>,
    pub(super) required: Option<usize>,
    pub(super) preferred: Option<usize>,
    /// The members that `required` and `preferred` are not about.
    pub(super) exempt: HashSet<PodId>,
    /// The nodes of the placed members that they are about.
    pub(super) anchors: NodeSet,
    pub(super) segments: Vec<Segment>,
    pub(super) segment_of: HashMap<PodId, usize>,
    /// For the levels that are required of someone, a number for the domain of each node that has one.
    domain_numbers: HashMap<usize, HashMap<NodeId, usize>>,
    /// The pools to choose from, and the members that have to be in the chosen one. Both are empty if there is no choice.
    pub(super) pools: Vec<NodeSet>,
    in_pool: HashSet<PodId>,
    /// Set if the domain has been chosen already.
    pub(super) within: Option<NodeSet>,
}

fn ask_of(pod: &Pod, group: Option<&PodGroup>) -> TopologyAsk {
    let own = &pod.shape.membership.asks.topology;
    group.map_or_else(|| own.clone(), |group| own.or(&group.asks.topology))
}

fn asks_anything(pod: &Pod, group: Option<&PodGroup>) -> bool {
    let of_group =
        |it: &PodGroup| !it.asks.topology.is_empty() || it.sub_group_policies.iter().any(|it| it.required.is_some());
    !pod.shape.membership.asks.topology.is_empty() || group.is_some_and(of_group)
}

/// Whether the pod says itself that its gang may use several pools.
fn spans_pools(pod: &Pod, label: &Sym) -> bool {
    let shape = &pod.shape;
    let mut requirements = shape.node_rule.terms.iter().flatten().flat_map(|term| &term.labels.0);
    requirements.any(|it| {
        it.key == *label && (it.operator == Operator::Exists || (it.operator == Operator::In && it.values.len() > 1))
    }) || shape.spread.iter().any(|it| it.topology_key == *label)
        || shape.affinity.iter().any(|it| it.topology_key == *label)
}

/// Each member's rank as a number, from the indexes that its operator has given it. `None` if those do not tell all apart.
///
/// Indexes that begin again in each role, or in each Job of a JobSet, are counted on. The members are sorted by rank.
fn numbers_by_index(members: &[&Pod]) -> Option<Vec<usize>> {
    let indexes = |pod: &&Pod| Some((pod.rank().set_index.unwrap_or(0) as usize, pod.rank().index? as usize));
    let distinct = |numbers: Vec<usize>| (HashSet::from_iter(&numbers).len() == numbers.len()).then_some(numbers);
    let (mut as_given, mut counted_on, mut first) = (Vec::new(), Vec::new(), 0_usize);
    for role in members.chunk_by(|a, b| a.role() == b.role()) {
        let indexes: Vec<_> = role.iter().map(indexes).collect::<Option<_>>()?;
        let per_set = indexes.iter().map(|(_, index)| index + 1).max()?;
        let numbers = indexes.iter().map(|(set, index)| (set * per_set).saturating_add(*index));
        as_given.extend(numbers.clone());
        counted_on.extend(numbers.map(|number| first.saturating_add(number)));
        first = counted_on.iter().max()?.saturating_add(1);
    }
    distinct(as_given).or_else(|| distinct(counted_on))
}

/// The number of each member's segment. Indexes decide where they can, so that a member which has gone shifts no other.
fn segment_numbers(mut members: Vec<PodId>, size: u32, cluster: &ClusterState) -> Vec<(PodId, usize)> {
    // A launcher or a head has no rank among the workers.
    let only_drives =
        |pod: &Pod| pod.shape.membership.is_driver && pod.rank().index.is_none() && devices_of(pod).next().is_none();
    members.retain(|id| !only_drives(cluster.pod(*id)));
    members.sort_by_cached_key(|id| cluster.pod(*id).rank());
    let numbers = numbers_by_index(&Vec::from_iter(members.iter().map(|id| &**cluster.pod(*id))));
    let number = |position: usize| numbers.as_ref().map_or(position, |all| all[position]) / size as usize;
    members.into_iter().enumerate().map(|(position, id)| (id, number(position))).collect()
}

impl Layout {
    /// False if the pod can join its gang on any node.
    pub(super) fn may_confine(pod: &Pod, cluster: &ClusterState) -> bool {
        has_several_pools(cluster) || asks_anything(pod, pod.gang().and_then(|key| cluster.gangs().pod_group(key)))
    }

    /// An error is an ask that can never be met.
    pub fn new(pods: &PodSet, rules: Option<&GangRules>, cluster: &ClusterState) -> Result<Self, Diagnosis> {
        let mut layout = Self::default();
        let Some((key, rules)) = pods.gang.as_ref().zip(rules) else { return Ok(layout) };
        let group = cluster.gangs().pod_group(key);
        let asks_topology = pods.candidates().iter().any(|id| asks_anything(cluster.pod(*id), group));
        if !(asks_topology || has_several_pools(cluster)) {
            return Ok(layout);
        }
        let gang = cluster.gang_members(key);
        layout.confine_to_pool(pods, &gang, cluster);
        if asks_topology {
            let never = |why| Diagnosis::held(Reason::Unsupported, &format!("the gang {} {why}", key.full_name()));
            layout.read_asks(pods, &gang, group, rules, cluster).map_err(never)?;
        }
        Ok(layout)
    }

    /// The members that want the same kinds of device as the largest stay in one pool. A launcher with none need not.
    fn confine_to_pool(&mut self, pods: &PodSet, gang: &GangMembers, cluster: &ClusterState) {
        let (largest, label) = (cluster.pod(pods.largest(cluster)), cluster.queues.pool_label());
        let mut pools = usable_pools(largest, cluster);
        if pools.len() < 2 || spans_pools(largest, &label) {
            return;
        }
        let is_like_largest = |id: &PodId| devices_of(cluster.pod(*id)).eq(devices_of(largest));
        let in_use: NodeSet =
            gang.placed.iter().copied().filter(is_like_largest).filter_map(|id| cluster.node_of(id)).collect();
        if pools.iter().any(|(_, nodes)| nodes.overlaps(&in_use)) {
            pools.retain(|(_, nodes)| nodes.overlaps(&in_use));
        }
        let mut joins = HashMap::default();
        for id in pods.candidates().iter().copied().filter(is_like_largest) {
            let pod = cluster.pod(id);
            let narrow = || {
                let own = usable_pools(pod, cluster);
                let is_shared = |(name, _): &(Sym, NodeSet)| own.iter().any(|(other, _)| other == name);
                let joins = !spans_pools(pod, &label) && pools.iter().any(is_shared);
                pools.retain(|pool| !joins || is_shared(pool));
                joins
            };
            if *joins.entry(&pod.shape).or_insert_with(narrow) {
                self.in_pool.insert(id);
            }
        }
        if self.in_pool.len() > 1 || !in_use.is_empty() {
            self.pools = pools.into_iter().map(|(_, nodes)| nodes).collect();
        }
    }

    /// An error has words to follow the gang's name.
    fn read_asks(
        &mut self,
        pods: &PodSet,
        gang: &GangMembers,
        group: Option<&PodGroup>,
        rules: &GangRules,
        cluster: &ClusterState,
    ) -> Result<(), String> {
        // The members by what they ask. The largest member's ask is the gang's, if it has one.
        let mut by_ask = Vec::<(TopologyAsk, Vec<PodId>)>::new();
        by_ask.push((ask_of(cluster.pod(pods.largest(cluster)), group), Vec::new()));
        for &id in gang.unplaced.iter().chain(&gang.placed) {
            let ask = ask_of(cluster.pod(id), group);
            match by_ask.iter_mut().find(|(known, _)| *known == ask) {
                Some((_, members)) => members.push(id),
                None => by_ask.push((ask, vec![id])),
            }
        }
        let policies = group.map_or(&[][..], |group| &group.sub_group_policies);
        let levels = Levels::new(&rules.topology_levels, by_ask.iter().map(|(ask, _)| ask), policies, cluster)?;
        let outer = |ask: &TopologyAsk| (ask.required.clone(), ask.preferred.clone());
        let main = by_ask.iter().map(|(ask, _)| outer(ask)).find(|it| *it != (None, None)).unwrap_or_default();
        self.required = levels.required(main.0.as_ref())?;
        self.preferred = levels.preferred(main.1.as_ref())?.filter(|level| Some(*level) > self.required);

        let mut in_segments = BTreeMap::<(Option<usize>, u32), Vec<PodId>>::new();
        for (ask, members) in by_ask {
            let (required, is_main) = (levels.required(ask.required.as_ref())?, outer(&ask) == main);
            levels.preferred(ask.preferred.as_ref())?;
            let shares_domain = is_main || (required.is_some() && required == self.required);
            if shares_domain {
                self.anchors.unite(&members.iter().filter_map(|id| cluster.node_of(*id)).collect());
            } else {
                self.exempt.extend(&members);
            }
            match (&ask.segment, required.filter(|_| !shares_domain)) {
                (Some(_), Some(_)) => {
                    return Err("has members that ask for segments and for another required level than the rest".into());
                }
                (Some((level, size)), None) => {
                    in_segments.entry((levels.required(Some(level))?, *size)).or_default().extend(members);
                }
                // Members with a required level of their own are one segment.
                (None, Some(level)) => in_segments.entry((Some(level), u32::MAX)).or_default().extend(members),
                (None, None) => {}
            }
        }
        if pods.candidates().iter().all(|id| self.exempt.contains(id)) {
            (self.required, self.preferred) = (None, None);
        }
        for ((level, size), members) in in_segments {
            let mut numbered = segment_numbers(members, size, cluster);
            numbered.sort_by_key(|(_, number)| *number);
            for segment in numbered.chunk_by(|a, b| a.1 == b.1) {
                self.add_segment(level, segment.iter().map(|(id, _)| *id).collect(), cluster)?;
            }
        }
        for policy in policies {
            let level = levels.required(policy.required.as_ref())?;
            for sub_group in gang.sub_groups(policy, cluster) {
                self.add_segment(level, [sub_group.placed, sub_group.unplaced].concat(), cluster)?;
            }
        }
        self.number_domains(levels.labels, cluster);
        Ok(())
    }

    fn add_segment(&mut self, level: Option<usize>, members: Vec<PodId>, cluster: &ClusterState) -> Result<(), String> {
        let Some(level) = level else { return Ok(()) };
        let anchor =
            members.iter().find_map(|id| cluster.node_of(*id).filter(|node| cluster.nodes().get(*node).is_some()));
        self.segments.push(Segment { level, anchor, size: members.len() });
        for id in members {
            if self.segment_of.insert(id, self.segments.len() - 1).is_some() {
                return Err(format!("has its member {} in two segments or subgroups", cluster.pod(id)));
            }
        }
        Ok(())
    }

    fn number_domains(&mut self, labels: Vec<Sym>, cluster: &ClusterState) {
        if self.required.or(self.preferred).is_none() && self.segments.is_empty() {
            return;
        }
        let (topology, existing) = (cluster.nodes().topology(&labels), cluster.nodes().existing());
        for level in self.segments.iter().map(|segment| segment.level).chain(self.required) {
            self.domain_numbers.entry(level).or_insert_with(|| {
                let named = topology.domains(level, existing).into_iter().filter(|it| !it.name.is_empty()).enumerate();
                named.flat_map(|(number, domain)| domain.nodes.iter().map(move |node| (node, number))).collect()
            });
        }
        let has_domain = |node: &NodeId| self.required.is_none_or(|level| self.domain_of(level, *node).is_some());
        self.anchors = self.anchors.and(existing).iter().filter(has_domain).collect();
        (self.labels, self.topology) = (labels, Some(topology));
    }

    /// `None` if the node lacks the level's label.
    pub(super) fn domain_of(&self, level: usize, node: NodeId) -> Option<usize> {
        self.domain_numbers.get(&level)?.get(&node).copied()
    }

    /// The domain of the narrowest level that any member has to share with others.
    pub fn narrowest_domain_of(&self, node: NodeId) -> Option<usize> {
        self.domain_of(*self.domain_numbers.keys().max()?, node)
    }

    pub fn has_topology(&self) -> bool {
        self.topology.is_some()
    }

    /// Whether the members can take any nodes of a region. If not, the node of one restricts the nodes of others.
    pub fn is_settled_by_region(&self) -> bool {
        self.segments.is_empty()
    }

    pub(super) fn pool_choices(&self) -> Vec<Option<&NodeSet>> {
        if self.pools.is_empty() { vec![None] } else { self.pools.iter().map(Some).collect() }
    }

    /// The nodes that a member may use if its gang goes to the region. `None` is all of them.
    pub fn nodes_for(&self, id: PodId, region: &Region) -> Option<NodeSet> {
        let pool = region.pool.as_ref().filter(|_| self.in_pool.contains(&id));
        match (pool, region.domain.as_ref().filter(|_| !self.exempt.contains(&id))) {
            (Some(pool), Some(domain)) => Some(pool.and(domain)),
            (pool, domain) => pool.or(domain).cloned(),
        }
    }

    /// The same layout, with no choice left of the pool and the domain.
    pub fn narrowed_to(&self, region: &Region) -> Self {
        Self { pools: Vec::from_iter(region.pool.clone()), within: region.domain.clone(), ..self.clone() }
    }

    /// Whether these members may be on these nodes.
    pub fn allows(&self, placements: &[(PodId, NodeId)]) -> bool {
        let in_pool =
            |pool: &NodeSet| placements.iter().all(|(id, node)| !self.in_pool.contains(id) || pool.contains(*node));
        // By the number of a segment, or by `None` for the gang.
        let mut domains = HashMap::default();
        let mut agrees = |segment: Option<usize>, level, node| {
            self.domain_of(level, node).is_some_and(|domain| *domains.entry(segment).or_insert(domain) == domain)
        };
        let are_together = placements.iter().all(|&(id, node)| {
            let with_gang = self.required.filter(|_| !self.exempt.contains(&id)).is_none_or(|level| {
                let mut anchors = self.anchors.iter().peekable();
                agrees(None, level, node)
                    && (anchors.peek().is_none()
                        || anchors.any(|it| self.domain_of(level, it) == self.domain_of(level, node)))
            });
            with_gang
                && self.segment_of.get(&id).is_none_or(|&number| {
                    let Segment { level, anchor, .. } = self.segments[number];
                    anchor.into_iter().chain([node]).all(|node| agrees(Some(number), level, node))
                })
        });
        are_together && (self.pools.is_empty() || self.pools.iter().any(in_pool))
    }

    /// Deals the nodes of like members out again, so that neighbouring ranks get neighbouring nodes.
    pub fn sort_by_rank(&self, placements: &mut [(PodId, Sym)], cluster: &ClusterState) {
        if !(self.has_topology() && self.is_settled_by_region()) {
            return;
        }
        let path = |name: &Sym| {
            let labels = cluster.nodes().find(name).map(|node| &cluster.nodes()[node].node.labels);
            Vec::from_iter(
                self.labels.iter().map(|key| labels.and_then(|it| it.get(key)).cloned()).chain([Some(name.clone())]),
            )
        };
        let terms = |(id, _): &(PodId, Sym)| {
            let pod = cluster.pod(*id);
            (
                &pod.shape.demand,
                &pod.shape.node_rule,
                &pod.shape.tolerations,
                &pod.shape.affinity,
                &pod.mounts,
                pod.has_unique_claims().then_some(*id),
            )
        };
        for alike in placements.chunk_by_mut(|a, b| terms(a) == terms(b)) {
            let mut nodes = Vec::from_iter(alike.iter().map(|(_, node)| node.clone()));
            nodes.sort_by_cached_key(path);
            alike.iter_mut().zip(nodes).for_each(|((_, old), new)| *old = new);
        }
    }
}
