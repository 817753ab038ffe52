//! The nodes that waiting pods have been promised, by berth or by another scheduler.

use foldhash::{HashMap, HashSet};

use super::{Cache, Change, NodeId, PodId};
use crate::model::{Pod, Sym};

#[derive(Default)]
pub(super) struct Nominations {
    by_pod: HashMap<PodId, Sym>,
    by_node: HashMap<Sym, Vec<PodId>>,
    /// Those of a gang that waits for room to come free by itself. They are berth's own affair, and in no pod's status.
    loose: HashSet<PodId>,
}

impl Cache {
    pub fn nomination(&self, id: PodId) -> Option<&Sym> {
        self.nominations.by_pod.get(&id)
    }

    /// The waiting pods that are nominated to a node.
    pub fn nominees(&self, node: &Sym) -> impl Iterator<Item = PodId> {
        self.nominations.by_node.get(node).into_iter().flatten().copied().filter(|id| self.node_of(*id).is_none())
    }

    pub fn is_loosely_nominated(&self, id: PodId) -> bool {
        self.nominations.loose.contains(&id)
    }

    /// Says whether the pod's nomination is a loose one, until that changes.
    pub fn loosen(&mut self, id: PodId, is_loose: bool) {
        let loose = &mut self.nominations.loose;
        let has_changed = if is_loose { loose.insert(id) } else { loose.remove(&id) };
        if has_changed {
            self.book(id);
        }
    }

    /// The nominees of a node that `pod` has to leave room for, and `pod` too if it is one.
    ///
    /// Priority counts within a queue. Between queues, only a guarantee outranks a nomination, and only a loose one.
    /// Room that was freed for `pod` is never kept for a loose one.
    pub fn nominees_not_behind<'a>(&'a self, pod: &'a Pod, node: NodeId) -> impl Iterator<Item = &'a Pod> {
        let is_guaranteed = move || {
            self.ledger()
                .is_some_and(|ledger| ledger.pools.of(node).is_some_and(|pool| ledger.is_guaranteed(pod, pool)))
        };
        let name = self.nodes.name(node);
        let is_promised =
            move || self.nominees(name).any(|id| self.pod(id).uid == pod.uid && !self.is_loosely_nominated(id));
        let holds = move |id: &PodId| {
            let nominee = self.pod(*id);
            if self.is_loosely_nominated(*id) && is_promised() {
                false
            } else if pod.is_critical() || self.share_a_queue(nominee, pod) {
                nominee.priority() >= pod.priority()
            } else {
                !(self.is_loosely_nominated(*id) && is_guaranteed())
            }
        };
        self.nominees(name).filter(holds).map(|id| &**self.pod(id))
    }

    /// The nominees of a node that `pod` has to leave room for.
    pub fn nominees_ahead_of<'a>(&'a self, pod: &'a Pod, node: NodeId) -> impl Iterator<Item = &'a Pod> {
        self.nominees_not_behind(pod, node).filter(|nominee| nominee.uid != pod.uid)
    }

    /// In no particular order.
    pub fn nominated_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nominations.by_node.keys().filter_map(|name| self.nodes.id(name))
    }

    pub fn nominate(&mut self, id: PodId, node: Option<&Sym>) {
        let Nominations { by_pod, by_node, loose } = &mut self.nominations;
        if by_pod.get(&id) == node {
            return;
        }
        loose.remove(&id);
        if let Some(old) = by_pod.remove(&id) {
            let others = by_node.entry(old.clone()).or_default();
            others.retain(|other| *other != id);
            if others.is_empty() {
                by_node.remove(&old);
            }
            self.changes.extend(self.nodes.id(&old).map(Change::Released));
        }
        if let Some(node) = node {
            by_pod.insert(id, node.clone());
            by_node.entry(node.clone()).or_default().push(id);
            self.changes.extend(self.nodes.id(node).map(Change::Reserved));
        }
        self.book(id);
    }
}
