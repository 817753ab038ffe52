//! The Queue objects, and keeping the ledger in step with pods and nodes.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Cache, Change, NodeId, PodId};
use crate::{
    fairness::{DEFAULT_POOL_LABEL, Ledger, Stage},
    model::{Key, Kind, Pod, QueueSpec, QueueStatus, Sym},
};

#[derive(Default)]
pub(super) struct Queues {
    specs: BTreeMap<Sym, QueueSpec>,
    pub statuses: HashMap<Sym, QueueStatus>,
    pool_label: Option<Sym>,
    pub ledger: Option<Ledger>,
    /// The ledger is gone until it is made anew, which is put off so that many edits cost one recount.
    is_stale: bool,
}

impl Queues {
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.specs.keys().map(|name| Key::cluster_scoped(Kind::Queue, name))
    }

    fn outdate(&mut self) {
        (self.ledger, self.is_stale) = (None, true);
    }
}

impl Cache {
    /// `None` if there is no Queue object, and from an edit of the queues or pools until `settle`.
    pub fn ledger(&self) -> Option<&Ledger> {
        self.queues.ledger.as_ref()
    }

    pub fn queue_object(&self, name: &Sym) -> Option<(&QueueSpec, &QueueStatus)> {
        self.queues.specs.get(name).zip(self.queues.statuses.get(name))
    }

    pub fn has_market(&self) -> bool {
        self.queues.specs.values().any(|spec| spec.market.is_some())
    }

    /// Whether two pods are in one queue, as all are where there are no queues.
    pub fn share_a_queue(&self, a: &Pod, b: &Pod) -> bool {
        self.ledger().is_none_or(|ledger| ledger.queue_of(a) == ledger.queue_of(b))
    }

    /// The label that names a node's pool.
    pub fn pool_label(&self) -> Sym {
        self.queues.pool_label.clone().unwrap_or(DEFAULT_POOL_LABEL.into())
    }

    pub fn set_pool_label(&mut self, label: Option<Sym>) {
        if std::mem::replace(&mut self.queues.pool_label, label) != self.queues.pool_label {
            self.queues.outdate();
        }
    }

    /// Makes the ledger anew if it is out of date. Returns whether it was.
    pub fn settle(&mut self) -> bool {
        if !std::mem::take(&mut self.queues.is_stale) {
            return false;
        }
        if !self.queues.specs.is_empty() {
            let label = self.pool_label();
            let nodes = self.nodes.existing().iter().map(|id| (id, &self.nodes[id].node));
            self.queues.ledger = Some(Ledger::new(&self.queues.specs, &label, nodes));
            Vec::from_iter(self.pod_ids()).into_iter().for_each(|id| self.book(id));
            self.quote();
        }
        self.changes.push(Change::Queues);
        true
    }

    /// Stores a queue, or removes it.
    pub(super) fn replace_queue(&mut self, name: &Sym, new: Option<(QueueSpec, QueueStatus)>) {
        let Queues { specs, statuses, .. } = &mut self.queues;
        let is_same = specs.get(name) == new.as_ref().map(|(spec, _)| spec);
        if let Some((spec, status)) = new {
            self.bids.are_dirty |= statuses.get(name).is_some_and(|old| old.billed != status.billed);
            specs.insert(name.clone(), spec);
            statuses.insert(name.clone(), status);
        } else {
            specs.remove(name);
            statuses.remove(name);
        }
        if !is_same {
            self.queues.outdate();
        }
    }

    /// Follows a change to a node, whose slot may be free by now.
    pub(super) fn book_node(&mut self, id: NodeId, name: &Sym) {
        let Some(ledger) = &mut self.queues.ledger else { return };
        if !ledger.follow_node(id, self.nodes.get(id).map(|state| &state.node)) {
            return self.queues.outdate();
        }
        let residents = self.nodes.id(name).into_iter().flat_map(|id| self.nodes[id].pods.clone());
        Vec::from_iter(residents.chain(self.nominees(name))).into_iter().for_each(|pod| self.book(pod));
    }

    /// Books a pod as it now stands, or unbooks one that has gone.
    pub(super) fn book(&mut self, id: PodId) {
        if self.queues.ledger.is_none() {
            return;
        }
        let entry = self.pods.get(id.0 as usize).and_then(|entry| {
            let promised = || self.nomination(id).and_then(|name| self.nodes.find(name));
            let (stage, node) = match entry.node {
                Some(node) if self.is_leaving(id) => (Stage::Leaving, Some(node)),
                Some(node) => (Stage::Used, Some(node)),
                None if entry.pod.terminating || entry.pod.gated => return None,
                None => match promised() {
                    None => (Stage::Pending, None),
                    node if self.is_loosely_nominated(id) => (Stage::Awaited, node),
                    node => (Stage::Reserved, node),
                },
            };
            Some((&*entry.pod, stage, node))
        });
        self.queues.ledger.iter_mut().for_each(|ledger| ledger.book(id, entry));
    }
}
