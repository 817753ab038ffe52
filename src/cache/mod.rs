//! What is where: nodes, pods, and the counts and sets that placement reads.
//!
//! Every pod with a node is charged to it, whoever placed it, and so is every pod that berth has assumed.

mod bids;
mod change;
mod column;
mod counts;
mod daemons;
mod demand_histogram;
mod disruption;
mod draft;
mod gangs;
mod groups;
mod images;
mod journal;
mod label_domains;
mod memo;
mod node_set;
mod nodes;
mod nominations;
mod queues;
mod room;
mod selector_index;
mod storage;

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use slab::Slab;

use self::{
    bids::Bids,
    counts::Counts,
    daemons::Daemons,
    disruption::Disruption,
    gangs::Gangs,
    groups::Groups,
    nominations::Nominations,
    queues::Queues,
    selector_index::{SelectorIndex, SelectorIndexKey},
};
pub(crate) use self::{
    change::Change,
    column::Column,
    counts::NodeCounts,
    demand_histogram::DemandHistogram,
    disruption::{BudgetAllowance, EvictionState},
    draft::Draft,
    gangs::GangMembers,
    images::Images,
    journal::{Cursor, Journal},
    label_domains::{Domain, LabelDomains},
    memo::{Memo, SetMemo},
    node_set::{NodeId, NodeSet},
    nodes::{NodeState, Nodes},
    room::{Level, Room},
    storage::{StorageObjects, VolumeReservation},
};
use crate::model::{
    AffinityTerm, Key, Kind, Labels, Load, Name, Node, Object, Pod, PodQuery, Selector, Shared, Sym, Time, Uid,
};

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
    placed: SelectorIndex<PodId>,
    queries: RefCell<Counts<Shared<PodQuery>>>,
    terms: Counts<Shared<AffinityTerm>>,
    demands: DemandHistogram,
    namespaces: HashMap<Sym, Labels>,
    groups: Groups,
    storage: StorageObjects,
    daemons: Daemons,
    disruption: Disruption,
    nominations: Nominations,
    gangs: Gangs,
    queues: Queues,
    bids: Bids,
    /// How many placed pods have each priority.
    priorities: BTreeMap<i32, i32>,
    changes: Vec<Change>,
    /// Set by the owner. Holds and marks are dated by it.
    pub now: Time,
}

impl Cache {
    pub fn storage(&self) -> &StorageObjects {
        &self.storage
    }

    /// Whether any placed pod has a priority below this.
    pub fn has_pods_below(&self, priority: i32) -> bool {
        self.priorities.keys().next().is_some_and(|lowest| *lowest < priority)
    }

    /// The pods that are charged to a node.
    pub fn pods_on(&self, node: NodeId) -> impl Iterator<Item = &Pod> {
        self.nodes[node].pods.iter().map(|id| &**self.pod(*id))
    }

    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub fn demands(&self) -> &DemandHistogram {
        &self.demands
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
        let find = |index_key: &SelectorIndexKey| {
            let entries = self.placed.get(index_key).map(|id| &self.pods[id.0 as usize]);
            let matching = entries.filter(|entry| query.matches(&entry.pod, self.namespace_labels(&entry.pod)));
            matching.filter_map(|entry| entry.node).collect()
        };
        read(self.queries.borrow_mut().get(query, |index_key| self.placed.count(index_key), find))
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
            Kind::Node => self.nodes.existing().iter().map(|id| named(self.nodes.name(id))).collect(),
            Kind::Namespace => self.namespaces.keys().map(named).collect(),
            Kind::DaemonSet => self.daemons.templates.keys().map(|name| Key::namespaced(kind, name)).collect(),
            Kind::PodDisruptionBudget => self.disruption.budget_keys().collect(),
            Kind::Queue => self.queues.keys().collect(),
            Kind::Bid => self.bids().keys().map(|name| Key::namespaced(kind, name)).collect(),
            _ if kind.is_pod_group() => {
                self.gangs().filter(|key| key.kind() == kind && self.pod_group(key).is_some()).cloned().collect()
            }
            _ => self.groups.keys().chain(self.storage.keys()).filter(|key| key.kind() == kind).cloned().collect(),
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
            Object::DaemonSet(pod) => self.replace_daemon_set((pod.namespace().clone(), (*pod.name).into()), Some(pod)),
            Object::DisruptionBudget(name, budget) => self.replace_budget(name, Some(budget)),
            Object::Storage(_, object) => self.storage.replace(&key, Some(object), &mut self.changes),
            Object::Queue(spec, status) => self.replace_queue(&spec.name.clone(), Some((*spec, status))),
            Object::Bid(name, bid) => self.replace_bid(name, Some(bid)),
            Object::PodGroup(_, group) => self.gangs.replace_group(&key, Some(group)),
        }
    }

    /// `upsert` for a cache with no engine, where a pod's nomination is whatever its status says.
    pub fn restore(&mut self, object: Object) {
        let Object::Pod(pod) = object else { return self.upsert(object) };
        let nominated = pod.nominated().cloned();
        let id = self.upsert_pod(pod);
        self.nominate(id, nominated.as_ref());
    }

    pub fn remove(&mut self, key: &Key) {
        match key {
            Key::Pod(uid) => {
                if let Some(id) = self.by_uid.remove(uid) {
                    self.unplace(id);
                    self.nominate(id, None);
                    self.disruption.forget(id);
                    let old = self.pods.remove(id.0 as usize).pod;
                    self.demands.replace(Some(&old.shape), None);
                    self.track_waiting_daemon(id, Some(&old), None);
                    self.gangs.replace_member(id, Some(&old), None);
                    self.book(id);
                }
            }
            Key::Named { kind: Kind::Node, name, .. } => {
                if let Some(id) = self.nodes.remove(name) {
                    self.review_daemons(id);
                    self.book_node(id, name);
                    self.changes.push(Change::NodeRemoved(name.clone()));
                }
            }
            Key::Named { kind: Kind::DaemonSet, namespace, name } => {
                self.replace_daemon_set((namespace.clone(), name.clone()), None);
            }
            Key::Named { kind: Kind::PodDisruptionBudget, namespace, name } => {
                self.replace_budget((namespace.clone(), name.clone()), None);
            }
            Key::Named { kind: Kind::Namespace, name, .. } => {
                if self.namespaces.remove(name).is_some() {
                    self.relabel_namespace();
                }
            }
            Key::Named { kind: Kind::Queue, name, .. } => self.replace_queue(name, None),
            Key::Named { kind: Kind::Bid, namespace, name } => {
                self.replace_bid((namespace.clone(), name.clone()), None);
            }
            Key::Named { kind, .. } if kind.is_pod_group() => self.gangs.replace_group(key, None),
            Key::Named { namespace, .. } => {
                self.storage.replace(key, None, &mut self.changes);
                if self.groups.remove(key) {
                    self.changes.push(Change::Groups(namespace.clone()));
                }
            }
        }
    }

    fn upsert_node(&mut self, node: Node) {
        if let Some(id) = self.nodes.upsert(node, self.now) {
            self.review_daemons(id);
            self.book_node(id, &self.nodes.name(id).clone());
            self.changes.push(Change::Node(id));
        }
    }

    /// Replaces every node's measurement. It is no change, since it lets no pod in.
    pub fn measure(&mut self, loads: &HashMap<Sym, Load>) {
        self.nodes.measure(loads);
    }

    /// Sets a volume or a node aside for a claim, until `release_pledge`.
    pub fn pledge(&mut self, claim: &Name, pledge: &VolumeReservation) {
        self.storage.pledge(claim, pledge);
    }

    pub fn release_pledge(&mut self, claim: &Name) {
        self.changes.extend(self.storage.release(claim));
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
            self.follow(id, None, &pod);
            match &pod.node {
                Some(name) => self.place(id, name),
                None => self.book(id),
            }
            return id;
        };
        let old = self.pod(id).clone();
        let old_node = self.node_of(id).map(|node| self.nodes.name(node).clone());
        let node = pod.node.as_ref().or(old_node.as_ref());
        let recharge = node != old_node.as_ref() || !counts_alike(&old, &pod);
        if recharge {
            self.unplace(id);
        }
        self.follow(id, Some(&old), &pod);
        self.pods[id.0 as usize].pod = pod.clone();
        match node.filter(|_| recharge) {
            Some(name) => self.place(id, name),
            None => self.book(id),
        }
        id
    }

    /// Updates what depends on a pod's record, wherever the pod is.
    fn follow(&mut self, id: PodId, old: Option<&Pod>, new: &Pod) {
        self.demands.replace(old.map(|old| &*old.shape), Some(&new.shape));
        self.track_waiting_daemon(id, old, Some(new));
        self.gangs.replace_member(id, old, Some(new));
        if new.terminating && !old.is_some_and(|old| old.terminating) {
            self.disruption.terminating(id, new, self.now);
        }
        if new.node.is_some() {
            self.nominate(id, None);
        }
    }

    /// Charges a pod to a node, and to no other.
    pub fn place(&mut self, id: PodId, node: &Sym) {
        self.unplace(id);
        let node = self.nodes.slot(node);
        self.charge(id, node, 1);
        self.changes.push(Change::PodArrived(self.pod(id).clone(), node));
        if let Some(promised) = self.nomination(id).and_then(|name| self.nodes.id(name)) {
            self.changes.push(Change::Released(promised));
        }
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
        let node = self.node_of(id).map(|node| self.nodes.name(node).clone());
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
            self.placed.insert(SelectorIndexKey::of_pod(pod), &id);
        } else {
            self.placed.remove(SelectorIndexKey::of_pod(pod), &id);
        }
        self.nodes.charge(node, id, pod, sign);
        self.storage.charge(pod, sign);
        self.demands.charge(&pod.shape, sign);
        let count = self.priorities.entry(pod.priority()).or_default();
        *count += sign;
        if *count == 0 {
            self.priorities.remove(&pod.priority());
        }
        self.queries.get_mut().charge(pod, self.namespaces.get(pod.namespace()), node, sign);
        self.terms.charge(pod, |index_key| self.placed.count(index_key), node, sign);
        if pod.shape.is_daemon() {
            self.review_daemon(node, &self.pod(id).clone());
        }
        self.book(id);
    }
}

/// Whether two records of one pod add the same to every sum and count.
fn counts_alike(old: &Pod, new: &Pod) -> bool {
    let (a, b) = (&*old.shape, &*new.shape);
    (&old.labels, &old.mounts, old.terminating) == (&new.labels, &new.mounts, new.terminating)
        && (&a.demand, &a.ports, &a.affinity, &a.membership) == (&b.demand, &b.ports, &b.affinity, &b.membership)
        && (&a.namespace, &a.owner, a.priority, a.unreadable) == (&b.namespace, &b.owner, b.priority, b.unreadable)
}
