//! The node table: each node, what is charged to it, and what changed.

use std::{cell::RefCell, collections::BTreeSet, hash::BuildHasher, iter::repeat, ops::Index, sync::Arc};

use foldhash::HashMap;
use slab::Slab;

use super::{
    Cursor, DeviceRoom, Images, Journal, LabelDomains, Memo, NodeId, NodeSet, PodId, Room, SetMemo, Topology,
    room_index::RoomIndex,
};
use crate::model::{
    HostPort, Load, Node, NodeRule, Operator, Pin, Pod, ResourceName, Selector, Shape, Shared, Sym, Time, Tolerations,
};

/// Each may need the nodes grouped by another label.
const MAX_REQUIREMENTS: usize = 16;

const DAEMON_RESOURCES: [ResourceName; 3] = [ResourceName::Pods, ResourceName::Cpu, ResourceName::Memory];

#[derive(Clone, Debug, Default)]
pub(crate) struct NodeState {
    /// Blank but for its name while the node does not exist.
    pub node: Node,
    /// When berth first saw it.
    pub added: Time,
    /// When it last changed, or a pod that is not a daemon was bound there or left.
    pub changed_at: Time,
    pub room: Room,
    pub device_room: DeviceRoom,
    pub ports: Vec<HostPort>,
    pub pods: Vec<PodId>,
    /// How many mounts its pods have in all.
    pub mounts: i32,
    /// How many of its pods are not daemons.
    pub workloads: i32,
    /// How many of those have a [`Pin`], and how many have no controller.
    pub pinned: i32,
    pub bare: i32,
    /// What its daemon pods take of each of `DAEMON_RESOURCES`.
    daemon_use: [i64; 3],
    pub load: Option<Load>,
    unreadable_pods: i32,
}

impl NodeState {
    /// Whether its free room is known.
    pub fn is_readable(&self) -> bool {
        !self.node.unreadable && self.unreadable_pods == 0
    }

    fn requested(&self, name: &ResourceName) -> i64 {
        self.room.level(name).requested.try_into().unwrap_or(i64::MAX)
    }

    /// What would have to find room elsewhere if the node were emptied.
    pub fn workload_use(&self, name: &ResourceName) -> i64 {
        let of_daemons = DAEMON_RESOURCES.iter().position(|own| own == name).map_or(0, |index| self.daemon_use[index]);
        self.requested(name).saturating_sub(of_daemons).max(0)
    }

    /// What was measured, and the requests that have come since. With no measurement, the requests.
    pub fn usage(&self, name: &ResourceName) -> i64 {
        match (self.load, Load::RESOURCES.iter().position(|own| own == name)) {
            (Some(Load { used, requested: Some(then), .. }), Some(index)) => {
                used[index].saturating_add((self.requested(name) - then[index]).max(0))
            }
            _ => self.requested(name),
        }
    }

    /// Adds a pod's shape to the sums for a `sign` of 1, and takes it away for -1.
    pub fn charge(&mut self, shape: &Shape, sign: i32) {
        self.room.charge(&shape.demand, sign);
        self.workloads += sign * i32::from(!shape.is_daemon());
        self.pinned += sign * i32::from(shape.mobility.pin.is_some());
        self.bare += sign * i32::from(shape.mobility.pin == Some(Pin::NoController));
        for (used, name) in self.daemon_use.iter_mut().zip(&DAEMON_RESOURCES).filter(|_| shape.is_daemon()) {
            *used = used.wrapping_add(i64::from(sign) * shape.demand.takes(name));
        }
        self.unreadable_pods += sign * i32::from(shape.unreadable);
        shape.ports.iter().for_each(|port| add_or_remove(&mut self.ports, port, sign));
    }
}

fn add_or_remove<T: Clone + PartialEq>(list: &mut Vec<T>, item: &T, sign: i32) {
    if sign > 0 {
        list.push(item.clone());
    } else if let Some(index) = list.iter().rposition(|listed| listed == item) {
        list.swap_remove(index);
    }
}

/// By their levels.
type TopologyMemo = Memo<Vec<Sym>, Option<(Cursor, Arc<Topology>)>>;

/// A pod can arrive before its node or outlive it, so a slot lasts while the node exists or holds a pod.
#[derive(Default)]
pub(crate) struct Nodes {
    /// Each extended resource that a DeviceClass backs, and that class as a resource. Both count the same devices.
    pub backed_resources: Vec<(ResourceName, ResourceName)>,
    slots: Slab<NodeState>,
    by_name: HashMap<Sym, NodeId>,
    existing: NodeSet,
    readable: NodeSet,
    tainted: NodeSet,
    being_removed: NodeSet,
    /// The hash of each slot's name.
    hashes: Vec<u64>,
    /// The nodes that exist, by those hashes.
    ring: BTreeSet<(u64, NodeId)>,
    occupied: NodeSet,
    images: Images,
    /// How many nodes have each label key.
    label_keys: HashMap<Sym, i32>,
    no_domains: Arc<LabelDomains>,
    spec_changes: Journal,
    topologies: RefCell<TopologyMemo>,
    all_changes: Journal,
    pub(super) room_index: RoomIndex,
    matching: RefCell<SetMemo<Shared<NodeRule>>>,
    tolerated: RefCell<SetMemo<Shared<Tolerations>>>,
    label_domains: RefCell<Memo<Sym, (Cursor, Arc<LabelDomains>)>>,
}

impl Index<NodeId> for Nodes {
    type Output = NodeState;

    fn index(&self, id: NodeId) -> &NodeState {
        &self.slots[id.index()]
    }
}

impl Nodes {
    /// The node in a slot, if it exists.
    pub fn get(&self, id: NodeId) -> Option<&NodeState> {
        self.existing.contains(id).then(|| &self[id])
    }

    pub fn name(&self, id: NodeId) -> &Sym {
        &self[id].node.name
    }

    /// The slot of a node that exists.
    pub fn find(&self, name: &Sym) -> Option<NodeId> {
        self.id(name).filter(|id| self.existing.contains(*id))
    }

    /// The slot for a name, which may hold only the pods of a node that has gone or has yet to come.
    pub fn id(&self, name: &Sym) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    pub fn existing(&self) -> &NodeSet {
        &self.existing
    }

    pub fn readable(&self) -> &NodeSet {
        &self.readable
    }

    pub fn being_removed(&self) -> &NodeSet {
        &self.being_removed
    }

    pub fn tainted(&self) -> &NodeSet {
        &self.tainted
    }

    /// The nodes that have a pod that is not a daemon.
    pub fn occupied(&self) -> &NodeSet {
        &self.occupied
    }

    pub(super) fn record_change(&mut self, name: &Sym, now: Time) {
        if let Some(id) = self.id(name) {
            self.slots[id.index()].changed_at = now;
        }
    }

    /// More is reserved on the node, so a memo of what fits beside that has to look again.
    pub(super) fn record_reservation(&mut self, name: &Sym) {
        self.id(name).into_iter().for_each(|id| self.all_changes.record(id));
    }

    /// It counts as a change to the node even if the room is the same, since devices that are not its own may differ.
    pub(super) fn set_device_room(&mut self, id: NodeId, room: DeviceRoom) {
        self.slots[id.index()].device_room = room;
        self.all_changes.record(id);
    }

    /// How many nodes have a pod that is not a daemon.
    pub fn in_use(&self) -> usize {
        self.occupied.len()
    }

    /// How many nodes have no measurement of their load.
    pub fn unmeasured(&self) -> usize {
        self.existing.iter().filter(|id| self[*id].load.is_none()).count()
    }

    /// Replaces every node's measurement.
    pub(super) fn measure(&mut self, loads: &HashMap<Sym, Load>) {
        for id in self.existing.iter() {
            let state = &mut self.slots[id.index()];
            let load = loads.get(&state.node.name);
            if load.map(|load| (load.at, load.used)) != state.load.map(|load| (load.at, load.used)) {
                let now = Load::RESOURCES.map(|name| state.requested(&name));
                state.load = load.map(|load| Load { requested: load.requested.or(Some(now)), ..*load });
                self.all_changes.record(id);
            }
        }
    }

    /// A bound on every `NodeId::index`.
    pub fn capacity(&self) -> usize {
        self.hashes.len().next_multiple_of(64)
    }

    pub fn images(&self) -> &Images {
        &self.images
    }

    /// Changes to the Node objects, their images aside.
    pub fn spec_changes(&self) -> &Journal {
        &self.spec_changes
    }

    /// Those, new measurements, and pods coming and going.
    pub fn all_changes(&self) -> &Journal {
        &self.all_changes
    }

    /// How far after `hash` the hash of a node's name comes.
    pub fn distance(&self, id: NodeId, hash: u64) -> u64 {
        self.hashes[id.index()].wrapping_sub(hash)
    }

    /// The member of `among` whose name hashes next after `hash`. It does not depend on the order in which the nodes came.
    pub fn draw(&self, among: &NodeSet, hash: u64) -> Option<NodeId> {
        // The fewer members there are, the longer the walk along the ring to one. A step on it is slower than a look at a member.
        if !among.has_more_than((4 * self.ring.len()).isqrt()) {
            return among.iter().min_by_key(|id| self.distance(*id, hash));
        }
        let round = self.ring.range((hash, NodeId(0))..).chain(&self.ring);
        round.map(|(_, id)| *id).find(|id| among.contains(*id))
    }

    /// The nodes that match `rule`.
    pub fn matching(&self, rule: &Shared<NodeRule>) -> Arc<NodeSet> {
        let test = |id| self.get(id).is_some_and(|state| rule.matches(&state.node));
        self.matching.borrow_mut().get_or(rule, &self.spec_changes, || self.matching_by_labels(rule), test).clone()
    }

    /// `None` for a rule that reads a node's name, or has too many requirements to gain by it.
    fn matching_by_labels(&self, rule: &NodeRule) -> Option<NodeSet> {
        let terms = || rule.terms.iter().flatten();
        let requirements = rule.selector.0.len() + terms().map(|term| term.labels.0.len()).sum::<usize>();
        if requirements > MAX_REQUIREMENTS || terms().any(|term| !term.name.is_empty()) {
            return None;
        }
        let narrow = |nodes: &NodeSet, selector: &Selector| {
            selector.0.iter().fold(nodes.clone(), |nodes, needs| self.domains(&needs.key).meeting(needs, &nodes))
        };
        let (selected, mut matching) = (narrow(&self.existing, &rule.selector), NodeSet::default());
        terms()
            .filter(|term| !term.labels.is_empty())
            .for_each(|term| matching.unite(&narrow(&selected, &term.labels)));
        Some(if rule.terms.is_some() { matching } else { selected })
    }

    /// Those of `among` that match a rule too rare to be remembered. It takes time by the number that may match.
    pub fn select(&self, rule: &NodeRule, among: &NodeSet) -> Vec<NodeId> {
        let listed = |selector: &Selector| {
            let requirement = selector.0.iter().find(|requirement| requirement.operator == Operator::In)?;
            let topology = self.domains(&requirement.key);
            let domains = requirement.values.iter().filter_map(|value| topology.domain_named(value));
            Some(domains.flat_map(|domain| topology.members(domain)).copied().collect::<Vec<_>>())
        };
        let by_term = || rule.terms.as_ref()?.iter().map(|term| listed(&term.labels)).collect::<Option<Vec<_>>>();
        let narrowed = listed(&rule.selector).or_else(|| Some(by_term()?.concat()));
        let mut nodes = narrowed.unwrap_or_else(|| among.iter().collect());
        nodes.retain(|id| among.contains(*id) && rule.matches(&self[*id].node));
        nodes
    }

    /// The nodes whose taints `tolerations` cover.
    pub fn tolerated(&self, tolerations: &Shared<Tolerations>) -> Arc<NodeSet> {
        let test = |id| self.get(id).is_some_and(|state| tolerations.admit(&state.node));
        let first = || Some(self.existing.minus(&self.tainted.iter().filter(|id| !test(*id)).collect()));
        self.tolerated.borrow_mut().get_or(tolerations, &self.spec_changes, first, test).clone()
    }

    /// The nodes grouped by their value for the label `key`.
    pub fn domains(&self, key: &Sym) -> Arc<LabelDomains> {
        // Pods can name any number of keys, and would push the real ones out of the memo.
        if !self.label_keys.contains_key(key) {
            return self.no_domains.clone();
        }
        let mut memo = self.label_domains.borrow_mut();
        let (cursor, topology) = memo.get_or(key, Default::default);
        if *cursor != self.spec_changes.head() {
            let topology = Arc::make_mut(topology);
            self.spec_changes.catch_up(cursor, |id| {
                topology.assign(id, self.get(id).and_then(|state| state.node.labels.get(key)));
            });
        }
        topology.clone()
    }

    /// The nodes as a tree, by these labels from the widest to the narrowest.
    pub fn topology(&self, levels: &[Sym]) -> Arc<Topology> {
        let (mut memo, now) = (self.topologies.borrow_mut(), self.spec_changes.head());
        let known = memo.get_or(&levels.to_vec(), || None);
        known.take_if(|(built_at, _)| *built_at != now);
        known.get_or_insert_with(|| (now, Arc::new(Topology::new(levels, self)))).1.clone()
    }

    /// The slot for `name`, made if need be. The caller must give it a node or a pod.
    pub(super) fn slot(&mut self, name: &Sym) -> NodeId {
        *self.by_name.entry(name.clone()).or_insert_with(|| {
            let node = Node { name: name.clone(), ..Node::default() };
            let id = NodeId(self.slots.insert(NodeState { node, ..NodeState::default() }) as u32);
            self.hashes.resize(self.hashes.len().max(id.index() + 1), 0);
            self.hashes[id.index()] = foldhash::quality::FixedState::default().hash_one(&**name);
            id
        })
    }

    /// Returns the slot if anything but the images changed.
    pub(super) fn upsert(&mut self, mut node: Node, now: Time) -> Option<NodeId> {
        let id = self.slot(&node.name);
        if !self.existing.contains(id) {
            self.slots[id.index()].added = now;
        }
        let current = &mut self.slots[id.index()].node;
        if current.images != node.images {
            self.images.replace(id, &current.images, &node.images);
            current.images.clone_from(&node.images);
        }
        if self.existing.contains(id) && *current == node {
            current.raw = node.raw;
            return None;
        }
        std::mem::swap(current, &mut node);
        self.record_spec_change(id, &node, true);
        Some(id)
    }

    /// Returns the slot, if the node existed.
    pub(super) fn remove(&mut self, name: &Sym) -> Option<NodeId> {
        let id = self.find(name)?;
        let blank = Node { name: name.clone(), ..Node::default() };
        let old = std::mem::replace(&mut self.slots[id.index()].node, blank);
        self.images.replace(id, &old.images, &[]);
        self.record_spec_change(id, &old, false);
        Some(id)
    }

    fn record_spec_change(&mut self, id: NodeId, old: &Node, exists: bool) {
        let state = &mut self.slots[id.index()];
        for ((key, _), sign) in state.node.labels.iter().zip(repeat(1)).chain(old.labels.iter().zip(repeat(-1))) {
            let count = self.label_keys.entry(key.clone()).or_default();
            *count += sign;
            if *count == 0 {
                self.label_keys.remove(key);
            }
        }
        state.room.set_allocatable(&state.node.allocatable);
        self.room_index.replace_allocatable(id, &old.allocatable, &state.node.allocatable);
        let place = (self.hashes[id.index()], id);
        _ = if exists { self.ring.insert(place) } else { self.ring.remove(&place) };
        self.tainted.set(id, !state.node.taints.is_empty());
        self.being_removed.set(id, state.node.is_being_removed);
        self.existing.set(id, exists);
        self.spec_changes.record(id);
        self.touch(id);
    }

    /// Adds a pod for a `sign` of 1, and takes it away for -1.
    pub(super) fn charge(&mut self, id: NodeId, pod_id: PodId, pod: &Pod, sign: i32) {
        let state = &mut self.slots[id.index()];
        state.charge(&pod.shape, sign);
        state.mounts += sign * pod.mounts.len() as i32;
        add_or_remove(&mut state.pods, &pod_id, sign);
        self.touch(id);
    }

    fn touch(&mut self, id: NodeId) {
        self.all_changes.record(id);
        self.readable.set(id, self[id].is_readable());
        self.occupied.set(id, self[id].workloads > 0 && self.existing.contains(id));
        if !self.existing.contains(id) && self[id].pods.is_empty() {
            let state = self.slots.remove(id.index());
            self.by_name.remove(&state.node.name);
        }
    }
}
