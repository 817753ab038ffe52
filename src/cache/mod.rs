//! What is where: nodes, pods, and the counts and sets that placement reads.
//!
//! Every pod with a node is charged to it, whoever placed it, and so is every pod that berth has assumed.

mod anchor;
mod census;
mod change;
mod column;
mod counts;
mod groups;
mod images;
mod journal;
mod memo;
mod node_set;
mod nodes;
mod room;
mod topology;

use std::{cell::RefCell, sync::Arc};

use foldhash::HashMap;
use slab::Slab;

use self::{
    anchor::{Anchor, AnchorIndex},
    counts::Counts,
    groups::Groups,
};
pub(crate) use self::{
    census::Census,
    change::Change,
    column::Column,
    counts::NodeCounts,
    images::Images,
    journal::{Cursor, Journal},
    memo::{Memo, SetMemo},
    node_set::{NodeId, NodeSet},
    nodes::{NodeState, Nodes},
    room::{Level, Room},
    topology::{Domain, Topology},
};
use crate::model::{AffinityTerm, Key, Kind, Labels, Node, Object, Pod, PodQuery, Selector, Shared, Sym, Uid};

/// A pod's slot in the cache. It is reused once the pod is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct PodId(u32);

struct PodEntry {
    pod: Arc<Pod>,
    /// The node that it is charged to.
    node: Option<NodeId>,
}

#[derive(Default)]
pub(crate) struct Cache {
    nodes: Nodes,
    pods: Slab<PodEntry>,
    by_uid: HashMap<Uid, PodId>,
    placed: AnchorIndex<PodId>,
    queries: RefCell<Counts<Shared<PodQuery>>>,
    terms: Counts<Shared<AffinityTerm>>,
    census: Census,
    namespaces: HashMap<Sym, Labels>,
    groups: Groups,
    changes: Vec<Change>,
}

impl Cache {
    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub fn census(&self) -> &Census {
        &self.census
    }

    pub fn pod_id(&self, uid: &Uid) -> Option<PodId> {
        self.by_uid.get(uid).copied()
    }

    pub fn pod(&self, id: PodId) -> &Arc<Pod> {
        &self.pods[id.0 as usize].pod
    }

    /// The node that a pod is bound to or assumed on.
    pub fn node_of(&self, id: PodId) -> Option<NodeId> {
        self.pods[id.0 as usize].node
    }

    /// In slot order.
    pub fn pod_ids(&self) -> impl ExactSizeIterator<Item = PodId> {
        self.pods.iter().map(|(index, _)| PodId(index as u32))
    }

    /// The labels of the pod's namespace.
    pub fn namespace_labels(&self, pod: &Pod) -> Option<&Labels> {
        self.namespaces.get(pod.namespace())
    }

    /// The selectors of the pod's Services and its controller, joined.
    pub fn group_selector(&self, pod: &Pod) -> Selector {
        self.groups.selector_of(pod)
    }

    /// Reads how many pods on each node match `query`. `read` must not count another.
    pub fn count<T>(&self, query: &Shared<PodQuery>, read: impl FnOnce(&NodeCounts) -> T) -> T {
        let find = |anchor: &Anchor| {
            let entries = self.placed.get(anchor).map(|id| &self.pods[id.0 as usize]);
            let matching = entries.filter(|entry| query.matches(&entry.pod, self.namespace_labels(&entry.pod)));
            matching.filter_map(|entry| entry.node).collect()
        };
        read(self.queries.borrow_mut().get(query, |anchor| self.placed.count(anchor), find))
    }

    /// The affinity terms of placed pods that match `pod`, each with the number of its carriers per node.
    pub fn terms_matching<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a AffinityTerm, &'a NodeCounts)> {
        self.terms.near(pod).filter(|(term, _)| term.pods.matches(pod, self.namespace_labels(pod)))
    }

    /// The keys of all objects of a kind.
    pub fn keys(&self, kind: Kind) -> Vec<Key> {
        let named = |name| Key::cluster_scoped(kind, name);
        match kind {
            Kind::Pod => self.pods.iter().map(|(_, entry)| Key::Pod(entry.pod.uid.clone())).collect(),
            Kind::Node => self.nodes.existing().iter().map(|id| named(&self.nodes[id].node.name)).collect(),
            Kind::Namespace => self.namespaces.keys().map(named).collect(),
            _ => self.groups.keys().filter(|key| key.kind() == kind).cloned().collect(),
        }
    }

    /// What changed since the last call.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub fn upsert(&mut self, object: Object) {
        let key = object.key();
        match object {
            Object::Pod(pod) => _ = self.upsert_pod(pod),
            Object::Node(node) => self.upsert_node(node),
            Object::Namespace { name, labels } => {
                if self.namespaces.insert(name, labels.clone()) != Some(labels) {
                    self.relabel_namespace();
                }
            }
            Object::Group { namespace, selector, .. } => {
                if self.groups.upsert(key, &namespace, selector) {
                    self.changes.push(Change::Groups(namespace));
                }
            }
        }
    }

    pub fn remove(&mut self, key: &Key) {
        match key {
            Key::Pod(uid) => {
                if let Some(id) = self.by_uid.remove(uid) {
                    self.unplace(id);
                    self.census.replace(Some(&self.pods.remove(id.0 as usize).pod.shape), None);
                }
            }
            Key::Named { kind: Kind::Node, name, .. } => {
                if self.nodes.remove(name) {
                    self.changes.push(Change::NodeRemoved);
                }
            }
            Key::Named { kind: Kind::Namespace, name, .. } => {
                if self.namespaces.remove(name).is_some() {
                    self.relabel_namespace();
                }
            }
            Key::Named { namespace, .. } => {
                if self.groups.remove(key) {
                    self.changes.push(Change::Groups(namespace.clone()));
                }
            }
        }
    }

    fn upsert_node(&mut self, node: Node) {
        self.changes.extend(self.nodes.upsert(node).map(Change::Node));
    }

    fn relabel_namespace(&mut self) {
        self.queries.get_mut().forget_namespace_selectors();
        self.changes.push(Change::NamespaceLabels);
    }

    /// Stores a pod and charges it to its node. A record with no node leaves an assumption in place.
    pub fn upsert_pod(&mut self, pod: Pod) -> PodId {
        let pod = Arc::new(pod);
        let Some(id) = self.pod_id(&pod.uid) else {
            let id = PodId(self.pods.insert(PodEntry { pod: pod.clone(), node: None }) as u32);
            self.by_uid.insert(pod.uid.clone(), id);
            self.census.replace(None, Some(&pod.shape));
            if let Some(name) = &pod.node {
                self.place(id, name);
            }
            return id;
        };
        let old = self.pod(id).clone();
        let old_node = self.node_of(id).map(|node| self.nodes[node].node.name.clone());
        let node = pod.node.as_ref().or(old_node.as_ref());
        let recharge = node != old_node.as_ref() || !counts_alike(&old, &pod);
        if recharge {
            self.unplace(id);
        }
        self.census.replace(Some(&old.shape), Some(&pod.shape));
        self.pods[id.0 as usize].pod = pod.clone();
        if let Some(name) = node.filter(|_| recharge) {
            self.place(id, name);
        }
        id
    }

    /// Charges a pod to a node, and to no other.
    pub fn place(&mut self, id: PodId, node: &Sym) {
        self.unplace(id);
        let node = self.nodes.slot(node);
        self.charge(id, node, 1);
        self.changes.push(Change::PodArrived(self.pod(id).clone()));
    }

    /// Frees what a pod is charged.
    pub fn unplace(&mut self, id: PodId) {
        if let Some(node) = self.node_of(id) {
            self.charge(id, node, -1);
            self.changes.push(Change::PodLeft(self.pod(id).clone(), node));
        }
    }

    /// Shows `look` the cache without a placed pod, and puts it back. No change is reported.
    pub fn without<T>(&mut self, id: PodId, look: impl FnOnce(&Self) -> T) -> T {
        let reported = self.changes.len();
        let node = self.node_of(id).map(|node| self.nodes[node].node.name.clone());
        self.unplace(id);
        let seen = look(self);
        if let Some(name) = node {
            self.place(id, &name);
        }
        self.changes.truncate(reported);
        seen
    }

    fn charge(&mut self, id: PodId, node: NodeId, sign: i32) {
        let entry = &mut self.pods[id.0 as usize];
        entry.node = (sign > 0).then_some(node);
        let pod = &*entry.pod;
        if sign > 0 {
            self.placed.insert(Anchor::of_pod(pod), &id);
        } else {
            self.placed.remove(Anchor::of_pod(pod), &id);
        }
        self.nodes.charge(node, &pod.shape, sign);
        self.queries.get_mut().charge(pod, self.namespaces.get(pod.namespace()), node, sign);
        self.terms.charge(pod, |anchor| self.placed.count(anchor), node, sign);
    }
}

/// Whether two records of one pod add the same to every sum and count.
fn counts_alike(old: &Pod, new: &Pod) -> bool {
    let (a, b) = (&*old.shape, &*new.shape);
    (&old.labels, old.terminating) == (&new.labels, new.terminating)
        && (&a.demand, &a.ports, &a.affinity) == (&b.demand, &b.ports, &b.affinity)
        && (&a.namespace, a.is_daemon(), a.unreadable) == (&b.namespace, b.is_daemon(), b.unreadable)
}
