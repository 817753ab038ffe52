//! The pod table: each pod's record, and the node that it is charged to.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use slotmap::SlotMap;

use super::NodeId;
use crate::model::{Pod, Uid};

slotmap::new_key_type! {
    /// Identifies a pod in the cache. Once the pod has gone its id finds nothing, and never another pod.
    pub(crate) struct PodId;
}

struct PodEntry {
    pod: Arc<Pod>,
    node: Option<NodeId>,
}

#[derive(Default)]
pub(super) struct Pods {
    entries: SlotMap<PodId, PodEntry>,
    by_uid: HashMap<Uid, PodId>,
    /// How many placed pods have each priority.
    priorities: BTreeMap<i32, i32>,
}

impl Pods {
    pub fn id(&self, uid: &Uid) -> Option<PodId> {
        self.by_uid.get(uid).copied()
    }

    pub fn get(&self, id: PodId) -> Option<&Arc<Pod>> {
        self.entries.get(id).map(|entry| &entry.pod)
    }

    pub fn node_of(&self, id: PodId) -> Option<NodeId> {
        self.entries.get(id)?.node
    }

    pub fn ids(&self) -> impl ExactSizeIterator<Item = PodId> {
        self.entries.keys()
    }

    pub fn lowest_placed_priority(&self) -> Option<i32> {
        self.priorities.keys().next().copied()
    }

    pub fn insert(&mut self, pod: Arc<Pod>) -> PodId {
        let uid = pod.uid.clone();
        let id = self.entries.insert(PodEntry { pod, node: None });
        self.by_uid.insert(uid, id);
        id
    }

    /// The new record must have the priority of the old one, unless the pod has no node.
    pub fn replace(&mut self, id: PodId, pod: Arc<Pod>) {
        self.entries[id].pod = pod;
    }

    /// The pod must have no node.
    pub fn remove(&mut self, id: PodId) -> Option<Arc<Pod>> {
        let pod = self.entries.remove(id)?.pod;
        self.by_uid.remove(&pod.uid);
        Some(pod)
    }

    /// Gives a node to a pod that has none, or takes it from one that has.
    pub fn set_node(&mut self, id: PodId, node: Option<NodeId>) {
        let entry = &mut self.entries[id];
        entry.node = node;
        let count = self.priorities.entry(entry.pod.priority()).or_default();
        *count += if node.is_some() { 1 } else { -1 };
        if *count == 0 {
            self.priorities.remove(&entry.pod.priority());
        }
    }
}
