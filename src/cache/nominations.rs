//! The nodes that waiting pods have been promised, by berth or by another scheduler.

use foldhash::HashMap;

use super::{Cache, Change, NodeId, PodId};
use crate::model::{Pod, Sym};

#[derive(Default)]
pub(super) struct Nominations {
    by_pod: HashMap<PodId, Sym>,
    by_node: HashMap<Sym, Vec<PodId>>,
}

impl Cache {
    pub fn nomination(&self, id: PodId) -> Option<&Sym> {
        self.nominations.by_pod.get(&id)
    }

    /// The waiting pods that are nominated to a node.
    pub fn nominees(&self, node: &Sym) -> impl Iterator<Item = PodId> {
        self.nominations.by_node.get(node).into_iter().flatten().copied().filter(|id| self.node_of(*id).is_none())
    }

    /// The nominees of a node that `pod` has to leave room for.
    pub fn nominees_ahead_of<'a>(&'a self, pod: &'a Pod, node: NodeId) -> impl Iterator<Item = &'a Pod> {
        let nominees = self.nominees(&self.nodes[node].node.name).map(|id| &**self.pod(id));
        nominees.filter(|nominee| nominee.priority() >= pod.priority() && nominee.uid != pod.uid)
    }

    /// In no particular order.
    pub fn nominated_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nominations.by_node.keys().filter_map(|name| self.nodes.id(name))
    }

    pub fn nominate(&mut self, id: PodId, node: Option<&Sym>) {
        let Nominations { by_pod, by_node } = &mut self.nominations;
        if by_pod.get(&id) == node {
            return;
        }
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
    }
}
