//! Which request goes out next, and where its reply belongs.
//!
//! When they compete for the rate limit, binds outrank volume writes and evictions, which outrank status writes,
//! which outrank events. A market's few bills go before them all. Each class has its own bound on requests in flight,
//! so none can hold another's slots.

use foldhash::HashMap;

use super::{Call, CallId, Effect, Engine, Note, Reply, StatusUpdate, limiter::Limiter};
use crate::model::Time;

pub(super) const BINDS_IN_FLIGHT: usize = 32;
const OTHERS_IN_FLIGHT: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Bind,
    /// What has to happen before a pod can be bound.
    Groundwork,
    Report,
    // These two don't go to the API server. `extenders.rs` and `hooks.rs` bound them.
    ExtenderBind,
    Consultation,
}

impl Call {
    pub fn is_for_extenders(&self) -> bool {
        matches!(self, Self::Bind { via: Some(_), .. } | Self::Consult { .. } | Self::Vet { .. })
    }

    fn class(&self) -> Class {
        match self {
            Self::Bind { via: Some(_), .. } => Class::ExtenderBind,
            Self::Bind { .. } | Self::Read { .. } => Class::Bind,
            Self::Storage { .. } | Self::Evict { .. } => Class::Groundwork,
            Self::Status { .. } | Self::Event(_) | Self::Publish { .. } => Class::Report,
            Self::Consult { .. } | Self::Vet { .. } | Self::Score(_) => Class::Consultation,
        }
    }
}

#[derive(Default)]
pub(super) struct Calls {
    pub limiter: Limiter,
    in_flight: HashMap<CallId, (Call, Time)>,
    counts: [usize; 5],
    sent: u64,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn in_flight(&self, class: Class) -> usize {
        self.counts[class as usize]
    }

    /// The id that the next call will get.
    pub fn next_id(&self) -> CallId {
        CallId(self.sent)
    }
}

impl Engine {
    fn can_bind(&self) -> bool {
        self.binds.has_due() && self.calls.in_flight(Class::Bind) < BINDS_IN_FLIGHT && self.feeds.all_current()
    }

    fn can_lay_groundwork(&self) -> bool {
        (self.volumes.has_due() || self.has_due_eviction())
            && self.calls.in_flight(Class::Groundwork) < OTHERS_IN_FLIGHT
            && self.feeds.all_current()
    }

    fn can_report(&self) -> bool {
        self.reports.has_due() && self.calls.in_flight(Class::Report) < OTHERS_IN_FLIGHT
    }

    /// When the rate limit lets out the next request that is waiting for nothing else.
    pub(super) fn next_call_time(&self) -> Option<Time> {
        (!self.billing.outbox.is_empty() || self.can_bind() || self.can_lay_groundwork() || self.can_report())
            .then(|| self.calls.limiter.ready_at())
    }

    /// Sends what the limits allow.
    pub(super) fn dispatch(&mut self, now: Time) {
        while self.leads(now) && self.calls.limiter.ready_at() <= now {
            let call = if let Some(bill) = self.billing.outbox.pop() {
                Some(bill)
            } else if self.can_bind() {
                self.next_bind_call(now)
            } else if self.can_lay_groundwork() {
                self.next_storage_call().or_else(|| self.next_eviction_call(now))
            } else if self.can_report() && (self.reports.has_urgent() || !self.can_place(now)) {
                self.reports.next_call(&self.cache, now)
            } else {
                return;
            };
            if let Some(call) = call {
                if call.class() != Class::ExtenderBind {
                    self.calls.limiter.spend(now);
                }
                self.send(call, now);
            }
            // A check made on the way may have changed the cache, and so woken a pod whose turn comes first.
            self.propagate(now);
            self.review_gangs(now);
        }
    }

    pub(super) fn send(&mut self, call: Call, now: Time) {
        let id = self.calls.next_id();
        self.calls.sent += 1;
        self.calls.counts[call.class() as usize] += 1;
        self.calls.in_flight.insert(id, (call.clone(), now));
        self.effects.push(Effect::Call(id, call));
    }

    pub(super) fn answered(&mut self, id: CallId, reply: Reply, now: Time) {
        let Some((call, sent_at)) = self.calls.in_flight.remove(&id) else { return };
        self.calls.counts[call.class() as usize] -= 1;
        match reply {
            // Events often have a limit of their own, which is no reason to hold up binds.
            Reply::Throttled(pause) if call.class() == Class::Report => self.reports.pause(now + pause),
            Reply::Throttled(pause) => self.calls.limiter.pause(now + pause),
            _ => {}
        }
        let pod = match &call {
            Call::Score(question) => return self.hook_answered(id, question.clone(), &reply, sent_at, now),
            Call::Event(_) => return self.reports.event_answered(&reply),
            Call::Bind { pod, via, .. } => {
                if via.is_some() {
                    self.hang_up(pod, id, sent_at, now);
                }
                let (profile, took) = (pod.shape.scheduler.clone(), now.saturating_sub(sent_at));
                self.effects.push(Effect::Note(Note::BindAnswered { profile, answer: reply.bind_answer(), took }));
                pod
            }
            Call::Consult { pod, .. } | Call::Vet { pod, .. } => {
                self.hang_up(pod, id, sent_at, now);
                pod
            }
            Call::Publish { key, update: StatusUpdate::Bill { .. } } => return self.billing.answered(key, &reply, now),
            Call::Publish { key, .. } => return self.statuses.answered(key, &reply),
            Call::Evict { victim, preemptor, step, cause } => {
                return self.eviction_answered(id, (victim, *cause), preemptor, *step, &reply, now);
            }
            Call::Read { pod } | Call::Status { pod, .. } | Call::Storage { pod, .. } => pod,
        };
        let Some(pod) = self.cache.pod_id(&pod.uid) else { return };
        match call {
            Call::Bind { via, .. } => self.bind_answered(pod, id, via.is_some(), &reply, now),
            Call::Read { .. } => self.read_answered(pod, id, &reply, now),
            Call::Status { .. } => self.reports.status_answered(pod, self.cache.pod(pod), &reply, now),
            Call::Storage { .. } => self.storage_answered(pod, id, &reply, now),
            _ => self.consultation_answered(pod, id, reply, now),
        }
    }
}
