//! The life of an assumed pod, from the choice of a node until its bind is settled.
//!
//! ```text
//! assume ─► permit ─► volumes ─► gang ─► queued ─► sent ─► done
//!                                          ▲        ├─► refused ─► forget, and back off
//!                                          │        ▼ unknown, 404 or 409
//!                                          └────── read ─► bound, gone, or (once no bind can still land) forget
//! ```
//!
//! The pod's room stays charged throughout. A bind is only ever sent again to the same node.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use foldhash::HashMap;

use super::{BindAnswer, Call, CallId, Effect, Engine, Event, EventKind, Note, Outcome, Reply};
use crate::{
    cache::{NodeId, PodId},
    model::{Key, Reason, Sym, Time},
    placement::Sale,
    plugins::Verdict,
    queue::Timers,
};

/// How long after its answer was lost a bind is assumed able to land.
const DOUBT: Duration = Duration::from_secs(10);
const ASK_PERMIT_EVERY: Duration = Duration::from_secs(1);
const MAX_PERMIT_WAIT: Duration = Duration::from_mins(15);
const MAX_SENDS: u32 = 3;
/// After this many 429s, a bind counts as refused, so that the pod says why it waits.
const MAX_THROTTLES: u32 = 3;
const PAUSE_BEFORE_READ: Duration = Duration::from_millis(250);
const PAUSE_AFTER_FAILED_READ: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// A timer runs to the next time of asking.
    AwaitPermit,
    /// `volumes.rs` has the timer.
    AwaitVolumes,
    /// A timer may run to when the gang gives up.
    AwaitGang,
    ToBind,
    ToRead,
    Sent {
        call: CallId,
        at: Time,
    },
    /// A timer runs to the next read.
    Resting,
}

/// How far an assumed pod has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Readiness {
    Preparing,
    AwaitsGang,
    Queued,
    /// A bind may have reached the API server.
    Sent,
}

struct Bind {
    node: Sym,
    sale: Option<Sale>,
    step: Step,
    assumed_at: Time,
    /// `Engine::outside_changes` when the pod was last seen to fit.
    checked_at: u64,
    sends: u32,
    throttles: u32,
    /// Until when a bind that was sent may still land.
    doubt_until: Option<Time>,
    error: Sym,
}

#[derive(Default)]
pub(super) struct Binds {
    by_pod: HashMap<PodId, Bind>,
    awaiting_permit: BTreeSet<PodId>,
    queue: VecDeque<PodId>,
    timers: Timers,
}

impl Binds {
    pub fn is_empty(&self) -> bool {
        self.by_pod.is_empty()
    }

    pub fn has_due(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    /// `None` for a pod that is not assumed.
    pub fn readiness(&self, id: PodId) -> Option<Readiness> {
        self.by_pod.get(&id).map(|bind| match bind.step {
            _ if bind.sends > 0 => Readiness::Sent,
            Step::AwaitPermit | Step::AwaitVolumes => Readiness::Preparing,
            Step::AwaitGang => Readiness::AwaitsGang,
            Step::ToBind => Readiness::Queued,
            _ => Readiness::Sent,
        })
    }

    fn step(&mut self, id: PodId, step: Step) {
        let Some(bind) = self.by_pod.get_mut(&id) else { return };
        match std::mem::replace(&mut bind.step, step) {
            Step::AwaitPermit => _ = self.awaiting_permit.remove(&id),
            Step::ToBind | Step::ToRead => {
                _ = self.queue.iter().position(|queued| *queued == id).map(|index| self.queue.remove(index));
            }
            _ => {}
        }
        self.timers.cancel(id);
        match step {
            Step::AwaitPermit => _ = self.awaiting_permit.insert(id),
            Step::ToBind | Step::ToRead => self.queue.push_back(id),
            _ => {}
        }
    }

    fn rest(&mut self, id: PodId, until: Time) {
        self.step(id, Step::Resting);
        self.timers.set(id, until);
    }

    fn remove(&mut self, id: PodId) -> Option<Bind> {
        self.step(id, Step::Resting);
        self.by_pod.remove(&id)
    }
}

impl Engine {
    /// Charges a pod to the node chosen for it, and starts it on its way.
    pub(super) fn assume(&mut self, id: PodId, node: NodeId, sale: Option<Sale>, now: Time) {
        self.pledge_volumes(id, node);
        let is_placed = self.cache.node_of(id) == Some(node);
        let node = self.cache.nodes().name(node).clone();
        if !is_placed {
            self.cache.place(id, &node);
        }
        let bind = Bind {
            node,
            sale,
            step: Step::Resting,
            assumed_at: now,
            checked_at: self.outside_changes,
            sends: 0,
            throttles: 0,
            doubt_until: None,
            error: Sym::default(),
        };
        self.binds.by_pod.insert(id, bind);
        self.ask_permit(id, now);
    }

    /// Asks again for every pod that waits for a permit.
    pub(super) fn review_permits(&mut self, now: Time) {
        for id in self.binds.awaiting_permit.clone() {
            self.ask_permit(id, now);
        }
    }

    fn ask_permit(&mut self, id: PodId, now: Time) {
        let pod = self.cache.pod(id);
        let (Some(profile), Some(node)) = (self.profiles.get_mut(&pod.shape.scheduler), self.cache.node_of(id)) else {
            return self.reconsider(id, now);
        };
        match profile.permit(pod, node, &self.cache) {
            Verdict::Allow => {
                if self.await_volumes(id, now) {
                    self.binds.step(id, Step::AwaitVolumes);
                } else {
                    self.clear_to_bind(id);
                }
            }
            Verdict::Wait(limit) => {
                let Bind { node, step, assumed_at, .. } = &self.binds.by_pod[&id];
                let deadline = assumed_at.saturating_add(limit.min(MAX_PERMIT_WAIT));
                if deadline <= now {
                    return self.give_up(id, Reason::PermitDenied, "timed out waiting for a permit".into(), now);
                }
                if *step != Step::AwaitPermit {
                    let message = format!("waiting for a permit to use node {node:?}");
                    self.report(id, Reason::WaitingForPermit, message.into(), now);
                }
                self.binds.step(id, Step::AwaitPermit);
                self.binds.timers.set(id, deadline.min(now + ASK_PERMIT_EVERY));
            }
            Verdict::Deny(why) => self.give_up(id, Reason::PermitDenied, why.into(), now),
        }
    }

    /// For a pod that has its permit and its volumes.
    pub(super) fn clear_to_bind(&mut self, id: PodId) {
        let deadline = self.awaits_gang(id);
        self.binds.step(id, if deadline.is_some() { Step::AwaitGang } else { Step::ToBind });
        deadline
            .into_iter()
            .filter(|deadline| *deadline < Time::MAX)
            .for_each(|deadline| self.binds.timers.set(id, deadline));
    }

    pub(super) fn advance_binds(&mut self, now: Time) {
        while let Some(id) = self.binds.timers.pop_due(now) {
            match self.binds.by_pod[&id].step {
                Step::AwaitPermit => self.ask_permit(id, now),
                Step::AwaitGang => {
                    self.give_up(id, Reason::WaitingForGang, "the rest of its gang was not ready in time".into(), now);
                }
                _ => self.binds.step(id, Step::ToRead),
            }
        }
    }

    /// The next bind or read, unless the bind that was next turns out to be out of date.
    pub(super) fn next_bind_call(&mut self, now: Time) -> Option<Call> {
        let id = *self.binds.queue.front()?;
        let pod = self.cache.pod(id).clone();
        let Bind { step, doubt_until, .. } = self.binds.by_pod[&id];
        if step == Step::ToBind && !self.may_go(id) {
            match doubt_until {
                Some(until) => self.binds.rest(id, until.max(now + PAUSE_BEFORE_READ)),
                None => self.reconsider(id, now),
            }
            return None;
        }
        self.binds.step(id, Step::Sent { call: self.calls.next_id(), at: now });
        if step == Step::ToRead {
            return Some(Call::Read { pod });
        }
        self.recent_binds.record(self.cache.node_of(id)?, now);
        let (via, Bind { node, sale, .. }) = (self.consultations.binder(&pod), &self.binds.by_pod[&id]);
        Some(Call::Bind { pod, node: node.clone(), via, sale: sale.clone() })
    }

    /// Whether an assumed pod's choice of node still holds.
    pub(super) fn may_go(&mut self, id: PodId) -> bool {
        !self.cache.pod(id).terminating
            && (self.binds.by_pod[&id].checked_at == self.outside_changes || self.still_fits(id))
    }

    fn still_fits(&mut self, id: PodId) -> bool {
        let pod = self.cache.pod(id).clone();
        let (Some(profile), Some(node)) = (self.profiles.get_mut(&pod.shape.scheduler), self.cache.node_of(id)) else {
            return false;
        };
        pod.shape.unsupported.is_none() && self.cache.without(id, |cache| profile.feasible(&pod, cache).contains(node))
    }

    /// The bind that `call` was made for, and when, unless something has settled it since.
    fn awaiting(&mut self, id: PodId, call: CallId) -> Option<(&mut Bind, Time)> {
        let bind = self.binds.by_pod.get_mut(&id)?;
        match bind.step {
            Step::Sent { call: sent, at } if sent == call => Some((bind, at)),
            _ => None,
        }
    }

    pub(super) fn bind_answered(&mut self, id: PodId, call: CallId, by_extender: bool, reply: &Reply, now: Time) {
        let Some((bind, _)) = self.awaiting(id, call) else { return };
        // Only the API server knows what an extender did. It is not asked twice, since it may keep accounts.
        if by_extender {
            bind.sends = MAX_SENDS;
            bind.doubt_until = (reply.bind_answer() != BindAnswer::Refused).then_some(now + DOUBT);
            bind.error = match reply {
                Reply::Failed { message, .. } => message,
                _ => "the extender said that it had bound the pod, but it has not",
            }
            .into();
            return self.binds.rest(id, now + PAUSE_BEFORE_READ);
        }
        let (code, message) = match reply {
            Reply::Throttled(_) if bind.throttles < MAX_THROTTLES => {
                bind.throttles += 1;
                return self.binds.step(id, Step::ToBind);
            }
            Reply::Throttled(_) => (Some(429), "the API server keeps answering 429 Too Many Requests"),
            Reply::Failed { code, message } => (*code, &**message),
            _ => {
                let node = bind.node.clone();
                return self.bound(id, &node, now);
            }
        };
        bind.error = format!("running Bind plugin \"DefaultBinder\": {message}").into();
        if reply.bind_answer() == BindAnswer::Unknown {
            bind.sends += 1;
            bind.doubt_until = Some(now + DOUBT);
            self.binds.rest(id, now + PAUSE_BEFORE_READ);
        } else if bind.doubt_until.is_some() || matches!(code, Some(404 | 409)) {
            bind.sends = MAX_SENDS;
            self.binds.step(id, Step::ToRead);
        } else {
            let error = bind.error.clone();
            self.give_up(id, Reason::SchedulerError, error, now);
        }
    }

    pub(super) fn read_answered(&mut self, id: PodId, call: CallId, reply: &Reply, now: Time) {
        let own_uid = self.cache.pod(id).uid.clone();
        let Some((bind, read_at)) = self.awaiting(id, call) else { return };
        let error = bind.error.clone();
        match reply {
            Reply::Found { uid, node: Some(node) } if *uid == own_uid => self.bound(id, node, now),
            Reply::Found { uid, node: None } if *uid == own_uid => match bind.doubt_until {
                Some(_) if bind.sends < MAX_SENDS && bind.doubt_until > Some(read_at) => {
                    self.binds.step(id, Step::ToBind);
                }
                Some(until) if until > read_at => {
                    self.binds.rest(id, until);
                    self.report(id, Reason::SchedulerError, error, now);
                }
                _ => self.give_up(id, Reason::SchedulerError, error, now),
            },
            Reply::Found { .. } | Reply::Failed { code: Some(404), .. } => self.delete(&Key::Pod(own_uid)),
            _ => {
                self.binds.rest(id, now + PAUSE_AFTER_FAILED_READ);
                self.report(id, Reason::SchedulerError, error, now);
            }
        }
    }

    /// The pod is known to be bound, by berth or by someone else.
    pub(super) fn bound(&mut self, id: PodId, node: &Sym, now: Time) {
        let (bind, history) = (self.binds.remove(id), self.queue.remove(id));
        self.close_file(id);
        self.gangs.touch(self.cache.pod(id).gang(), false);
        let (Some(bind), Some(history)) = (bind, history) else { return };
        if bind.node != *node {
            self.cache.place(id, node);
            self.outside_changes += 1;
            return;
        }
        let pod = self.cache.pod(id).clone();
        self.reports.raise(Event { pod: pod.clone(), at: now, what: EventKind::Scheduled { node: node.clone() } });
        let outcome = Outcome::Scheduled { node: node.clone(), history };
        self.effects.push(Effect::Note(Note::Attempted { pod, outcome, binding: now.saturating_sub(bind.assumed_at) }));
    }

    pub(super) fn abandon_bind(&mut self, id: PodId) {
        self.binds.remove(id);
    }

    /// Frees the room of the pods for which no bind has gone out.
    pub(super) fn recall_unsent(&mut self, now: Time) {
        let mut assumed: Vec<_> = self.binds.by_pod.keys().copied().collect();
        assumed.sort_unstable();
        assumed.into_iter().for_each(|id| _ = self.recall(id, now));
    }

    /// Frees the room of an assumed pod, unless a bind has gone out. Returns whether it did.
    pub(super) fn recall(&mut self, id: PodId, now: Time) -> bool {
        let unsent = self.binds.readiness(id).is_some_and(|readiness| readiness != Readiness::Sent);
        if unsent {
            self.reconsider(id, now);
        }
        unsent
    }

    /// Frees the pod's room, which must be safe, and returns how long it was held.
    fn forget(&mut self, id: PodId, now: Time) -> Duration {
        self.release_volumes(id);
        self.cache.unplace(id);
        self.gangs.touch(self.cache.pod(id).gang(), true);
        // A pod placed since may have been placed because of this one.
        self.outside_changes += 1;
        self.binds.remove(id).map_or(Duration::ZERO, |bind| now.saturating_sub(bind.assumed_at))
    }

    /// The choice is out of date, through no fault of the pod: it keeps its turn.
    fn reconsider(&mut self, id: PodId, now: Time) {
        self.forget(id, now);
        self.admit(id, "PlacementOutdated", now);
    }

    /// The pod backs off, and then prefers other nodes.
    pub(super) fn give_up(&mut self, id: PodId, reason: Reason, message: Sym, now: Time) {
        let failed = self.hints.let_down_by.entry(id).or_default();
        failed.extend(self.binds.by_pod.get(&id).map(|bind| bind.node.clone()));
        let binding = self.forget(id, now);
        self.cache.nominate(id, None);
        self.retry_after_error(id, reason, message, binding, now);
    }
}

impl Reply {
    pub(super) fn bind_answer(&self) -> BindAnswer {
        match self {
            // A proxy sends 408 or 499 when it gave up waiting, which says nothing of the server.
            Self::Throttled(_) | Self::Failed { code: Some(400..=407 | 409..=498), .. } => BindAnswer::Refused,
            Self::Failed { .. } => BindAnswer::Unknown,
            _ => BindAnswer::Done,
        }
    }
}
