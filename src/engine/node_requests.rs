//! Which pods of queues with limits say `Unschedulable`, and so ask an autoscaler for nodes.
//!
//! As many do as the limits would let start on new nodes, in the order of their turns. The others say `QueueLimit`.
//! Only the reason that a pod shows depends on this, and not whether it is tried or may evict.

use std::{cmp::Reverse, time::Duration};

use foldhash::HashMap;

use super::{context::Context, queue::SchedulingQueue, starvation::Waiter};
use crate::{
    cache::PodId,
    fairness::{Ledger, RequestedRoom},
    framework::ClusterState,
    model::{Pod, Reason, Sym, Time},
    placement::{Diagnosis, PodSet, Profile},
};

/// The least time between two reviews, and what each pod adds to it.
const REVIEW_EVERY: Duration = Duration::from_secs(1);
const PAUSE_PER_POD: Duration = Duration::from_micros(100);

/// Pods that have asked for this long in vain go to the back, since no new node may suit them. It is the time that
/// cluster-autoscaler gives a node to come up.
const ASK_FOR: Duration = Duration::from_mins(15);

/// A pod or a gang that waits for room or for a limit.
struct NodeRequest {
    /// The first `need` ask for nodes together or not at all.
    members: Vec<PodId>,
    need: usize,
    /// How often it has gone to the back. It begins with 1 if no node of today's would suit it even if that were empty.
    lapses: u32,
    turn: (Reverse<i32>, u64),
    /// Set while some of its members ask for nodes.
    asks_until: Option<Time>,
}

struct Member {
    /// Its request. The members above a gang's minimum each get their own once the gang has started.
    waiter: Waiter,
    /// What its last attempt gave.
    reason: Reason,
    message: Sym,
    /// The limit that it would pass even on a new node.
    limit: Option<Sym>,
}

#[derive(Default)]
pub(super) struct NodeRequests {
    requests: HashMap<Waiter, NodeRequest>,
    members: HashMap<PodId, Member>,
    /// Until the next review, it also counts the pods that have stopped waiting.
    requested: RequestedRoom,
    /// The ledger's revision at the last review. `None` if a pod has come or gone since.
    reviewed_at: Option<u64>,
    not_before: Time,
    /// When a request next goes to the back, if that would let another ask.
    next_lapse: Option<Time>,
}

impl NodeRequests {
    /// For pods that are about to be parked with this reason.
    pub fn enter(
        &mut self,
        pods: &PodSet,
        diagnosis: &Diagnosis,
        profiles: &HashMap<Sym, Profile>,
        queue: &SchedulingQueue,
        cluster: &ClusterState,
    ) {
        let (id, leader) = (pods.leader(), cluster.pod(pods.leader()));
        let (waiter, reason) = (Waiter::of(pods), diagnosis.reason());
        let applies = |ledger: &&Ledger| {
            ledger.is_limited(leader)
                && matches!(reason, Reason::Unschedulable | Reason::QueueLimit)
                && profiles.get(&leader.shape.scheduler).is_some_and(|profile| profile.queues.is_some())
                && cluster.reservations().nomination(id).is_none()
                && ledger.lack_of_funds(Some(id), leader).is_none()
        };
        let Some(ledger) = cluster.ledger().filter(applies) else {
            return pods.members.iter().for_each(|id| self.forget(*id));
        };
        if pods
            .members
            .iter()
            .all(|id| self.members.get(id).is_some_and(|known| known.reason == reason && known.waiter == waiter))
        {
            return;
        }
        for &id in &pods.members {
            self.members.insert(id, Member { waiter: waiter.clone(), reason, message: Sym::default(), limit: None });
        }
        // A gang starts with its smallest members if it has to.
        let mut members = pods.members.to_vec();
        members.rotate_left(pods.spare());
        let lapses = u32::from(reason == Reason::Unschedulable && diagnosis.contested.is_empty());
        let mut request = NodeRequest {
            members,
            need: pods.need,
            lapses,
            turn: (Reverse(leader.priority()), queue.ticket(id)),
            asks_until: None,
        };
        self.judge(&mut request, ledger, cluster);
        self.requests.insert(waiter, request);
        self.reviewed_at = None;
    }

    /// Adds the members that stay within their limits to the requested room, and gives each of the others its limit.
    fn judge(&mut self, request: &mut NodeRequest, ledger: &Ledger, cluster: &ClusterState) {
        let (mut granted, mut limit, mut pools) = (Vec::new(), None, (None::<&Pod>, Vec::new()));
        for pod in request.members.iter().map(|id| &**cluster.pod(*id)) {
            if pools.0.is_none_or(|last| last.shape != pod.shape) {
                pools = (Some(pod), ledger.pools_to_grow(pod, cluster));
            }
            let mut results =
                Vec::from_iter(pools.1.iter().flatten().map(|pool| ledger.request_room(pod, *pool, &self.requested)));
            match results.iter().position(Result::is_ok).map(|index| results.swap_remove(index)) {
                Some(Ok(room)) => {
                    self.requested.add(&room, 1);
                    granted.push(Some(room));
                }
                _ if pools.1.contains(&None) => granted.push(None),
                _ => {
                    limit = results.into_iter().find_map(Result::err).map(Sym::from);
                    break;
                }
            }
        }
        if granted.len() < request.need.min(request.members.len()) {
            granted.drain(..).flatten().for_each(|room| self.requested.add(&room, -1));
        }
        request.asks_until = (!granted.is_empty()).then(|| request.asks_until.unwrap_or(cluster.now + ASK_FOR));
        for (index, id) in request.members.iter().enumerate() {
            self.members
                .entry(*id)
                .and_modify(|member| member.limit = limit.clone().filter(|_| index >= granted.len()));
        }
    }

    /// What the pod shows, if its last attempt gave this reason and message.
    pub fn shown(&mut self, id: PodId, reason: Reason, message: Sym) -> (Reason, Sym) {
        let Some(member) = self.members.get_mut(&id).filter(|member| member.reason == reason) else {
            self.forget(id);
            return (reason, message);
        };
        member.message = message.clone();
        match (&member.limit, reason) {
            (None, _) => (Reason::Unschedulable, message),
            (Some(_), Reason::QueueLimit) => (reason, message),
            (Some(limit), _) => {
                let message =
                    format!("{limit}, which leaves it no room beside the pods that run or wait before it: {message}");
                (Reason::QueueLimit, message.into())
            }
        }
    }

    pub fn forget(&mut self, id: PodId) {
        if !self.members.is_empty() && self.members.remove(&id).is_some() {
            self.reviewed_at = None;
        }
    }

    /// For a new ledger, which has every waiting pod tried again.
    pub fn start_over(&mut self) {
        *self = Self::default();
    }

    pub fn next_deadline(&self, cluster: &ClusterState) -> Option<Time> {
        let ledger = cluster.ledger().filter(|_| !self.requests.is_empty())?;
        if self.reviewed_at == Some(ledger.revision()) { self.next_lapse } else { Some(self.not_before) }
    }

    /// Judges every request again. Returns the pods whose limit has changed.
    fn review(&mut self, cluster: &ClusterState) -> Vec<PodId> {
        let is_due = self.next_deadline(cluster).is_some_and(|at| at <= cluster.now);
        let Some(ledger) = cluster.ledger().filter(|_| is_due) else { return Vec::new() };
        let mut requests = Vec::from_iter(std::mem::take(&mut self.requests));
        for (_, request) in &mut requests {
            request.lapses += u32::from(request.asks_until.take_if(|until| *until <= cluster.now).is_some());
        }
        requests.sort_unstable_by_key(|(_, request)| (request.lapses, request.turn));
        let mut changed = Vec::new();
        self.requested = RequestedRoom::default();
        for (waiter, mut request) in requests {
            request.members.retain(|id| self.members.get(id).is_some_and(|member| member.waiter == waiter));
            let before = Vec::from_iter(request.members.iter().map(|id| self.members[id].limit.clone()));
            self.judge(&mut request, ledger, cluster);
            changed.extend(
                request
                    .members
                    .iter()
                    .zip(before)
                    .filter(|(id, old)| self.members[*id].limit != *old)
                    .map(|(id, _)| *id),
            );
            self.requests.extend((!request.members.is_empty()).then_some((waiter, request)));
        }
        let holds_any_back = self.members.values().any(|member| member.limit.is_some());
        self.next_lapse = self.requests.values().filter_map(|it| it.asks_until).min().filter(|_| holds_any_back);
        self.reviewed_at = Some(ledger.revision());
        self.not_before = cluster.now + REVIEW_EVERY.max(PAUSE_PER_POD * self.members.len() as u32);
        changed
    }
}

impl Context {
    /// Lets other pods ask for nodes, or fewer, as their queues' use changes.
    pub fn review_node_requests(&mut self) {
        for id in self.node_requests.review(&self.cluster) {
            let Member { reason, message, .. } = &self.node_requests.members[&id];
            self.report(id, *reason, message.clone());
        }
    }
}
