//! The cache and the queues' ledger, kept in step.

use std::ops::Deref;

use super::Assignment;
use crate::{
    cache::{Cache, Change, PodId, ReservationKind, Seniority},
    fairness::{Ledger, QueueId, Queues},
    model::{Key, Kind, LineNotice, Object, Pod, Time},
};

/// It reads as its [`Cache`]. Every change goes through here, so that the ledger follows it at once.
#[derive(Default)]
pub(crate) struct ClusterState {
    cache: Cache,
    pub queues: Queues,
}

impl Deref for ClusterState {
    type Target = Cache;

    fn deref(&self) -> &Cache {
        &self.cache
    }
}

impl ClusterState {
    pub fn edit<T>(&mut self, edit: impl FnOnce(&mut Cache) -> T) -> T {
        let result = edit(&mut self.cache);
        self.queues.follow(&mut self.cache);
        result
    }

    pub fn set_time(&mut self, now: Time) {
        let before = std::mem::replace(&mut self.cache.now, now);
        self.queues.meter(before, &mut self.cache);
    }

    /// What changed since the last call.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.cache.changes)
    }

    /// `None` if there is no Queue object, and from an edit of the queues or pools until `rebuild_ledger`.
    pub fn ledger(&self) -> Option<&Ledger> {
        self.queues.ledger()
    }

    /// Follows the latest devices, and rebuilds the ledger if it is out of date. Returns whether it was.
    pub fn rebuild_ledger(&mut self) -> bool {
        self.edit(Cache::settle_devices);
        self.queues.rebuild_if_stale(&mut self.cache)
    }

    /// Brings the markets' prices up to date. Returns the buyers that have gained or lost their share.
    pub fn quote(&mut self) -> Vec<QueueId> {
        self.queues.quote(&mut self.cache).switched
    }

    /// A kind that berth cannot watch, and that may protect pods from eviction.
    pub fn outage_for_evictions(&self) -> Option<Kind> {
        self.outages().find(|kind| *kind == Kind::PodDisruptionBudget || self.affects_shares(*kind))
    }

    /// Whether objects of this kind decide what queues are entitled to, and what they are billed.
    pub fn affects_shares(&self, kind: Kind) -> bool {
        kind == Kind::Queue || (kind == Kind::Bid && self.queues.has_market())
    }

    /// Whether two pods are in one queue, as all are where there are no queues.
    pub fn share_a_queue(&self, a: &Pod, b: &Pod) -> bool {
        self.ledger().is_none_or(|ledger| ledger.queue_of(a) == ledger.queue_of(b))
    }

    /// Whether the pod's queue says that nothing is evicted from it.
    pub fn is_unreclaimable(&self, pod: &Pod) -> bool {
        self.ledger().is_some_and(|ledger| ledger.is_unreclaimable(pod))
    }

    /// Until when its queue's `minRuntime` protects a placed pod, in seconds of Unix time. `None` if it does not now.
    pub fn protected_until(&self, pod: &Pod) -> Option<u32> {
        let seconds = self.ledger()?.min_runtime(pod)?.as_secs() as u32;
        Some(self.running_since(pod).saturating_add(seconds)).filter(|until| *until > self.unix_seconds())
    }

    /// The keys of all objects of a kind.
    pub fn keys(&self, kind: Kind) -> Vec<Key> {
        if matches!(kind, Kind::Queue | Kind::Bid) { self.queues.keys(kind) } else { self.cache.keys(kind) }
    }

    pub fn upsert(&mut self, object: Object) {
        match object {
            Object::Queue(spec, status) => self.queues.replace_queue(&spec.name.clone(), Some((*spec, status))),
            Object::Bid(name, bid) => self.queues.replace_bid(name, Some(bid)),
            other => self.edit(|cache| cache.upsert(other)),
        }
    }

    /// `upsert` where there is no engine, so that a pod's reservation is whatever its status says.
    pub fn restore(&mut self, object: Object) {
        let Object::Pod(pod) = object else { return self.upsert(object) };
        let id = self.edit(|cache| cache.upsert_pod(pod));
        self.restore_reservation_of(id, true);
    }

    /// Gives a pod the nomination that its status shows or, if it `may_starve`, the reservation that its message names.
    pub fn restore_reservation_of(&mut self, id: PodId, may_starve: bool) {
        let pod = self.pod(id).clone();
        let (nominated, notice) = (
            pod.nominated().filter(|_| !pod.terminating),
            if may_starve { pod.line_notice() } else { LineNotice::default() },
        );
        let seniority =
            Seniority { since: self.created(&pod).unwrap_or_default(), serial: notice.place.unwrap_or(0) as u64 };
        self.edit(|cache| match notice.node.as_ref().filter(|_| nominated.is_none()) {
            Some(node) => cache.reserve(
                id,
                node,
                ReservationKind::Starvation { expires: Time::MAX, start: notice.known_start(), seniority },
            ),
            None => cache.nominate(id, nominated),
        });
    }

    pub fn remove(&mut self, key: &Key) {
        match key {
            Key::Named { kind: Kind::Queue, name, .. } => self.queues.replace_queue(name, None),
            Key::Named { kind: Kind::Bid, namespace, name } => {
                self.queues.replace_bid((namespace.clone(), name.clone()), None);
            }
            _ => self.edit(|cache| cache.remove(key)),
        }
    }

    /// Charges a pod to its node, and sets its allocations aside.
    pub fn assign(&mut self, id: PodId, assignment: &Assignment) {
        self.edit(|cache| {
            cache.place(id, &cache.nodes().name(assignment.node).clone());
            assignment.allocations.iter().for_each(|it| cache.allocate(id, &it.allocation));
        });
    }

    /// Undoes `assign`.
    pub fn unassign(&mut self, id: PodId) {
        self.edit(|cache| {
            cache.deallocate(id);
            cache.unplace(id);
        });
    }

    /// Shows `look` the cluster with one pod off its node. No change is reported.
    pub fn without<T>(&mut self, id: PodId, look: impl FnOnce(&Self) -> T) -> T {
        let reported = self.changes.len();
        let node = self.node_of(id).map(|node| self.nodes().name(node).clone());
        self.edit(|cache| cache.unplace(id));
        let seen = look(self);
        self.edit(|cache| {
            node.iter().for_each(|node| cache.place(id, node));
            cache.changes.truncate(reported);
        });
        seen
    }
}
