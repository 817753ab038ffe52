//! The node table: each node, what is charged to it, and what changed.

use std::{cell::RefCell, ops::Index, sync::Arc};

use foldhash::HashMap;
use slab::Slab;

use super::{Cursor, Images, Journal, Memo, NodeId, NodeSet, Room, SetMemo, Topology};
use crate::model::{HostPort, Node, NodeRule, ResourceName, Shape, Shared, Sym, Tolerations};

#[derive(Debug, Default)]
pub(crate) struct NodeState {
    /// Blank but for its name while the node does not exist.
    pub node: Node,
    pub room: Room,
    pub ports: Vec<HostPort>,
    /// How many of its pods are not daemons.
    pub workloads: i32,
    unreadable_pods: i32,
}

impl NodeState {
    /// Whether its free room is known.
    pub fn is_readable(&self) -> bool {
        !self.node.unreadable && self.unreadable_pods == 0
    }
}

/// A pod can arrive before its node or outlive it, so a slot lasts while the node exists or holds a pod.
#[derive(Default)]
pub(crate) struct Nodes {
    slots: Slab<NodeState>,
    by_name: HashMap<Sym, NodeId>,
    existing: NodeSet,
    readable: NodeSet,
    images: Images,
    spec_changes: Journal,
    all_changes: Journal,
    matching: RefCell<SetMemo<Shared<NodeRule>>>,
    tolerated: RefCell<SetMemo<Shared<Tolerations>>>,
    topologies: RefCell<Memo<Sym, (Cursor, Arc<Topology>)>>,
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

    pub fn id(&self, name: &Sym) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    pub fn existing(&self) -> &NodeSet {
        &self.existing
    }

    pub fn readable(&self) -> &NodeSet {
        &self.readable
    }

    /// A bound on every `NodeId::index`.
    pub fn capacity(&self) -> usize {
        self.existing.words().len() * 64
    }

    pub fn images(&self) -> &Images {
        &self.images
    }

    /// Changes to the Node objects, their images aside.
    pub fn spec_changes(&self) -> &Journal {
        &self.spec_changes
    }

    /// Those, and pods coming and going.
    pub fn all_changes(&self) -> &Journal {
        &self.all_changes
    }

    /// The nodes that match `rule`.
    pub fn matching(&self, rule: &Shared<NodeRule>) -> Arc<NodeSet> {
        let test = |id| self.get(id).is_some_and(|state| rule.matches(&state.node));
        self.matching.borrow_mut().get(rule, &self.spec_changes, test).clone()
    }

    /// The nodes whose taints `tolerations` cover.
    pub fn tolerated(&self, tolerations: &Shared<Tolerations>) -> Arc<NodeSet> {
        let test = |id| self.get(id).is_some_and(|state| tolerations.admit(&state.node));
        self.tolerated.borrow_mut().get(tolerations, &self.spec_changes, test).clone()
    }

    /// The nodes grouped by their value for the label `key`.
    pub fn topology(&self, key: &Sym) -> Arc<Topology> {
        let mut memo = self.topologies.borrow_mut();
        let (cursor, topology) = memo.get_or(key, Default::default);
        if *cursor != self.spec_changes.head() {
            let topology = Arc::make_mut(topology);
            self.spec_changes.catch_up(cursor, |id| {
                topology.assign(id, self.get(id).and_then(|state| state.node.labels.get(key)));
            });
        }
        topology.clone()
    }

    /// The slot for `name`, made if need be. The caller must give it a node or a pod.
    pub(super) fn slot(&mut self, name: &Sym) -> NodeId {
        *self.by_name.entry(name.clone()).or_insert_with(|| {
            let node = Node { name: name.clone(), ..Node::default() };
            let id = NodeId(self.slots.insert(NodeState { node, ..NodeState::default() }) as u32);
            self.existing.set(id, false);
            id
        })
    }

    /// Returns the slot if anything but the images changed.
    pub(super) fn upsert(&mut self, mut node: Node) -> Option<NodeId> {
        let id = self.slot(&node.name);
        let current = &mut self.slots[id.index()].node;
        if current.images != node.images {
            self.images.replace(id, &current.images, &node.images);
            current.images.clone_from(&node.images);
        }
        if self.existing.contains(id) && *current == node {
            return None;
        }
        std::mem::swap(current, &mut node);
        self.respecify(id, true);
        Some(id)
    }

    /// Returns whether the node existed.
    pub(super) fn remove(&mut self, name: &Sym) -> bool {
        let Some(id) = self.id(name).filter(|id| self.existing.contains(*id)) else {
            return false;
        };
        let blank = Node { name: name.clone(), ..Node::default() };
        let old = std::mem::replace(&mut self.slots[id.index()].node, blank);
        self.images.replace(id, &old.images, &[]);
        self.respecify(id, false);
        true
    }

    fn respecify(&mut self, id: NodeId, exists: bool) {
        let state = &mut self.slots[id.index()];
        state.room.set_allocatable(&state.node.allocatable);
        self.existing.set(id, exists);
        self.spec_changes.record(id);
        self.touch(id);
    }

    /// Adds a pod for a `sign` of 1, and takes it away for -1.
    pub(super) fn charge(&mut self, id: NodeId, shape: &Shape, sign: i32) {
        let state = &mut self.slots[id.index()];
        state.room.charge(&shape.demand, sign);
        state.workloads += sign * i32::from(!shape.is_daemon());
        state.unreadable_pods += sign * i32::from(shape.unreadable);
        for port in shape.ports.iter() {
            if sign > 0 {
                state.ports.push(port.clone());
            } else if let Some(index) = state.ports.iter().position(|used| used == port) {
                state.ports.swap_remove(index);
            }
        }
        self.touch(id);
    }

    fn touch(&mut self, id: NodeId) {
        self.all_changes.record(id);
        self.readable.set(id, self[id].is_readable());
        if !self.existing.contains(id) && self[id].room.level(&ResourceName::Pods).requested == 0 {
            let state = self.slots.remove(id.index());
            self.by_name.remove(&state.node.name);
        }
    }
}
