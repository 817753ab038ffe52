//! Which request goes out next, and where its reply belongs.
//!
//! Binds outrank status writes, which outrank events, when they compete for the rate limit. Each side has its
//! own bound on requests in flight, so slow events never hold a bind's slot.

use foldhash::HashMap;

use super::{Call, CallId, Effect, Engine, Note, Reply, limiter::Limiter};
use crate::model::Time;

pub(super) const BINDS_IN_FLIGHT: usize = 32;
const REPORTS_IN_FLIGHT: usize = 16;

#[derive(Default)]
pub(super) struct Calls {
    pub limiter: Limiter,
    in_flight: HashMap<CallId, (Call, Time)>,
    binds_in_flight: usize,
    sent: u64,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }
}

fn is_for_bind(call: &Call) -> bool {
    matches!(call, Call::Bind { .. } | Call::Read { .. })
}

impl Engine {
    fn can_bind(&self) -> bool {
        self.binds.has_due() && self.calls.binds_in_flight < BINDS_IN_FLIGHT && self.feeds.all_current()
    }

    fn can_report(&self) -> bool {
        self.reports.has_due() && self.calls.in_flight.len() - self.calls.binds_in_flight < REPORTS_IN_FLIGHT
    }

    /// When the rate limit lets out the next request that is waiting for nothing else.
    pub(super) fn next_call_time(&self) -> Option<Time> {
        (self.can_bind() || self.can_report()).then(|| self.calls.limiter.ready_at())
    }

    /// Sends what the limits allow.
    pub(super) fn dispatch(&mut self, now: Time) {
        while self.leads(now) && self.calls.limiter.ready_at() <= now {
            let id = CallId(self.calls.sent);
            let call = if self.can_bind() {
                self.next_bind_call(id, now)
            } else if self.can_report() && !self.can_place(now) {
                self.reports.next_call(&self.cache, now)
            } else {
                return;
            };
            let Some(call) = call else { continue };
            self.calls.sent += 1;
            self.calls.limiter.spend(now);
            self.calls.binds_in_flight += usize::from(is_for_bind(&call));
            self.calls.in_flight.insert(id, (call.clone(), now));
            self.effects.push(Effect::Call(id, call));
        }
    }

    pub(super) fn answered(&mut self, id: CallId, reply: &Reply, now: Time) {
        let Some((call, sent_at)) = self.calls.in_flight.remove(&id) else { return };
        self.calls.binds_in_flight -= usize::from(is_for_bind(&call));
        if let Reply::Throttled(pause) = reply {
            self.calls.limiter.pause(now + *pause);
        }
        match call {
            Call::Bind { pod, .. } => {
                let (profile, took) = (pod.shape.scheduler.clone(), now.saturating_sub(sent_at));
                self.effects.push(Effect::Note(Note::BindAnswered { profile, answer: reply.bind_answer(), took }));
                if let Some(pod) = self.cache.pod_id(&pod.uid) {
                    self.bind_answered(pod, id, reply, now);
                }
            }
            Call::Read { pod } => {
                if let Some(pod) = self.cache.pod_id(&pod.uid) {
                    self.read_answered(pod, id, reply, now);
                }
            }
            Call::Status { pod, .. } => {
                if let Some(pod) = self.cache.pod_id(&pod.uid) {
                    self.reports.status_answered(pod, self.cache.pod(pod), reply, now);
                }
            }
            Call::Event(event) => self.reports.event_answered(event, reply),
        }
    }
}
