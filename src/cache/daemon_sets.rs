//! Keeps a reservation on each node for every daemon pod that it lacks.

use std::sync::Arc;

use super::{Cache, Change, NodeId, NodeState, PodId, Reservation, ReservationKind, ReservationOwner};
use crate::model::{Name, Pod, Sym};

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
pub(super) fn target(pod: &Pod) -> Option<&Sym> {
    pod.shape.daemon_set().filter(|_| pod.node.is_none() && !pod.terminating && !pod.gated)?;
    match pod.shape.node_rule.named_nodes()?[..] {
        [only] => Some(only),
        _ => None,
    }
}

impl Cache {
    /// Whether a daemon's reservation keeps room now. The room is kept once, for a real pod rather than a template.
    pub(super) fn daemon_needs_room(&self, reservation: &Reservation, node: &NodeState) -> bool {
        let waits = |id: PodId| self.node_of(id).is_none() && would_run(self.pod(id), node);
        match &reservation.owner {
            ReservationOwner::Pod(id) => waits(*id) && self.reservations.nomination(*id) != Some(&reservation.node),
            ReservationOwner::Template(template) => {
                let mut others = self.reservations.on(&reservation.node).iter().filter_map(Reservation::pod_id);
                !others.any(|id| same_set(self.pod(id), template) && waits(id))
            }
        }
    }

    /// Stores the pod that a DaemonSet would make, or removes it.
    pub(super) fn replace_daemon_set(&mut self, name: Name, template: Option<Pod>) {
        let old = self.daemon_templates.get(&name).cloned();
        if old.as_ref().map(|pod| &pod.shape) == template.as_ref().map(|pod| &pod.shape) {
            return;
        }
        let template = template.map(Arc::new);
        match &template {
            Some(template) => self.daemon_templates.insert(name, template.clone()),
            None => self.daemon_templates.remove(&name),
        };
        if let Some(pod) = template.or(old) {
            for node in self.nodes.existing().to_vec() {
                self.review_daemon(&self.nodes.name(node).clone(), &pod);
            }
        }
    }

    pub(super) fn review_daemons(&mut self, node: &Sym) {
        for template in Vec::from_iter(self.daemon_templates.values().cloned()) {
            self.review_daemon(node, &template);
        }
    }

    /// Works out again whether a node lacks a pod of the DaemonSet that `member` belongs to.
    pub(super) fn review_daemon(&mut self, node: &Sym, member: &Pod) {
        let Some(set) = member.shape.daemon_set() else { return };
        let id: Option<NodeId> = self.nodes.find(node);
        let is_lacking = |template: &&Arc<Pod>| {
            id.is_some_and(|id| {
                would_run(template, &self.nodes[id]) && !self.pods_on(id).any(|pod| same_set(pod, member))
            })
        };
        let lacking = self.daemon_templates.get(&(member.namespace().clone(), set.clone())).filter(is_lacking).cloned();
        let template_of = |reservation: &Reservation| match &reservation.owner {
            ReservationOwner::Template(template)
                if reservation.kind == ReservationKind::Daemon && same_set(template, member) =>
            {
                Some(template.shape.clone())
            }
            _ => None,
        };
        let old = self.reservations.remove(node, |it| template_of(it).is_some());
        if old.as_ref().and_then(template_of) != lacking.as_ref().map(|pod| pod.shape.clone()) {
            self.changes.extend(id.map(if old.is_some() { Change::Released } else { Change::Reserved }));
        }
        if let Some(template) = lacking {
            let (owner, since) = (ReservationOwner::Template(template), old.map_or(self.now, |old| old.since));
            let reservation = Reservation::new(owner, ReservationKind::Daemon, node, since);
            self.insert_reservation(reservation);
        }
    }

    /// Follows one record of a pod being replaced by another.
    pub(super) fn follow_waiting_daemon(&mut self, id: PodId, old: Option<&Pod>, new: Option<&Pod>) {
        let (old, new, kind) = (old.and_then(target), new.and_then(target), ReservationKind::Daemon);
        if old == new {
            return;
        }
        if let Some(node) = old {
            self.reservations.remove(node, |it| it.pod_id() == Some(id) && it.kind == kind);
            self.changes.extend(self.nodes.id(node).map(Change::Released));
        }
        if let Some(node) = new {
            let reservation = Reservation::new(ReservationOwner::Pod(id), kind, node, self.now);
            self.insert_reservation(reservation);
            self.changes.extend(self.nodes.id(node).map(Change::Reserved));
        }
    }
}
