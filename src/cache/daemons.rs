//! The daemon pods that each node is still owed.

use std::{collections::BTreeMap, sync::Arc};

use super::{Cache, Change, NodeId, NodeState, PodId};
use crate::model::{Name, Pod, Sym, Time};

#[derive(Default)]
pub(super) struct Daemons {
    /// The pod that each DaemonSet would make.
    pub templates: BTreeMap<Name, Arc<Pod>>,
    /// For each node, the sets that would run there and have no pod on it, and since when.
    missing: BTreeMap<NodeId, Vec<(Arc<Pod>, Time)>>,
    /// For each node, the daemon pods that were made for it and are not yet bound.
    waiting: BTreeMap<Sym, Vec<PodId>>,
}

/// A daemon pod that a node is owed.
pub(crate) struct Owed<'a> {
    pub pod: &'a Pod,
    /// Since when, if the pod has yet to be created.
    pub missing_since: Option<Time>,
}

fn same_set(a: &Pod, b: &Pod) -> bool {
    a.shape.owner == b.shape.owner && a.namespace() == b.namespace()
}

/// Whether the pod is meant for the node, and would fit if the node were empty.
fn would_run(pod: &Pod, NodeState { node, .. }: &NodeState) -> bool {
    pod.shape.node_rule.matches(node)
        && pod.shape.tolerations.admit(node)
        && pod.shape.demand.requests.iter().all(|(name, amount)| amount <= node.allocatable.get(name))
}

/// The node that a waiting daemon pod was made for.
fn target(pod: &Pod) -> Option<&Sym> {
    pod.shape.daemon_set().filter(|_| pod.node.is_none() && !pod.terminating && !pod.gated)?;
    match pod.shape.node_rule.named_nodes()?[..] {
        [only] => Some(only),
        _ => None,
    }
}

impl Cache {
    /// The nodes that may be owed a daemon pod. One may come twice.
    pub fn nodes_owed_daemons(&self) -> impl Iterator<Item = NodeId> {
        let waiting = self.daemons.waiting.keys().filter_map(|name| self.nodes.id(name));
        self.daemons.missing.keys().copied().chain(waiting)
    }

    pub fn owed_daemons(&self, node: NodeId) -> impl Iterator<Item = Owed<'_>> {
        let state = &self.nodes[node];
        let ids = self.daemons.waiting.get(&state.node.name).into_iter().flatten();
        let waiting = ids.filter(|id| self.node_of(**id).is_none()).map(|id| &**self.pod(*id));
        let waiting = waiting.filter(|pod| would_run(pod, state));
        let created = waiting.clone();
        let missing = self.daemons.missing.get(&node).into_iter().flatten();
        let uncreated = missing.filter(move |(template, _)| !created.clone().any(|pod| same_set(pod, template)));
        waiting
            .map(|pod| Owed { pod, missing_since: None })
            .chain(uncreated.map(|(pod, since)| Owed { pod, missing_since: Some(*since) }))
    }

    /// Stores a DaemonSet's pod, or removes it.
    pub(super) fn replace_daemon_set(&mut self, name: Name, template: Option<Pod>) {
        let old = self.daemons.templates.get(&name).cloned();
        if old.as_ref().map(|pod| &pod.shape) == template.as_ref().map(|pod| &pod.shape) {
            return;
        }
        let template = template.map(Arc::new);
        match &template {
            Some(template) => self.daemons.templates.insert(name, template.clone()),
            None => self.daemons.templates.remove(&name),
        };
        if let Some(pod) = template.or(old) {
            self.nodes.existing().clone().iter().for_each(|node| self.review_daemon(node, &pod));
        }
    }

    pub(super) fn review_daemons(&mut self, node: NodeId) {
        for template in Vec::from_iter(self.daemons.templates.values().cloned()) {
            self.review_daemon(node, &template);
        }
    }

    /// Works out again whether a node is owed a pod of the DaemonSet that `member` belongs to.
    pub(super) fn review_daemon(&mut self, node: NodeId, member: &Pod) {
        let Some(set) = member.shape.daemon_set() else { return };
        let template = self.daemons.templates.get(&(member.namespace().clone(), set.clone()));
        let is_owed = |template: &&Arc<Pod>| {
            self.nodes.get(node).is_some_and(|state| {
                would_run(template, state) && !state.pods.iter().any(|id| same_set(self.pod(*id), member))
            })
        };
        let owed = template.filter(is_owed).cloned();
        let missing = self.daemons.missing.entry(node).or_default();
        let old = missing.iter().position(|(pod, _)| same_set(pod, member)).map(|index| missing.remove(index));
        let same = old.as_ref().map(|(pod, _)| &pod.shape) == owed.as_ref().map(|pod| &pod.shape);
        if !same {
            self.changes.push(if old.is_some() { Change::Released(node) } else { Change::Reserved(node) });
        }
        missing.extend(owed.map(|template| (template, old.map_or(self.now, |(_, since)| since))));
        if missing.is_empty() {
            self.daemons.missing.remove(&node);
        }
    }

    /// Follows one record of a pod being replaced by another.
    pub(super) fn track_waiting_daemon(&mut self, id: PodId, old: Option<&Pod>, new: Option<&Pod>) {
        let (old, new) = (old.and_then(target), new.and_then(target));
        if old == new {
            return;
        }
        if let Some(node) = old {
            let others = self.daemons.waiting.entry(node.clone()).or_default();
            others.retain(|other| *other != id);
            if others.is_empty() {
                self.daemons.waiting.remove(node);
            }
            self.changes.extend(self.nodes.id(node).map(Change::Released));
        }
        if let Some(node) = new {
            self.daemons.waiting.entry(node.clone()).or_default().push(id);
            self.changes.extend(self.nodes.id(node).map(Change::Reserved));
        }
    }
}
