//! Which request goes out next, and which part gets its reply.
//!
//! When they compete for the rate limit, binds outrank plugins' writes and evictions, which outrank status writes,
//! which outrank events. A market's few bills go before them all.

use super::{
    Call, CallId, Engine, Note, Reply, StatusUpdate, extenders,
    outbox::{BINDS_IN_FLIGHT, CallClass, OTHERS_IN_FLIGHT},
};
use crate::model::Time;

impl Engine {
    fn can_bind(&self) -> bool {
        self.binder.has_due_bind()
            && self.ctx.outbox.in_flight(CallClass::Bind) < BINDS_IN_FLIGHT
            && self.feeds.is_settled()
    }

    fn can_evict(&self) -> bool {
        self.evictor.has_due(&self.ctx) && self.ctx.cluster.outage_for_evictions().is_none()
    }

    fn can_prepare(&self) -> bool {
        self.ctx.outbox.in_flight(CallClass::Preparation) < OTHERS_IN_FLIGHT
            && (self.binder.has_due_write() || self.can_evict() || self.mover.has_due())
            && self.feeds.is_settled()
    }

    fn can_report(&self) -> bool {
        self.ctx.reports.has_due() && self.ctx.outbox.in_flight(CallClass::Report) < OTHERS_IN_FLIGHT
    }

    /// When the rate limit lets out the next request that is waiting for nothing else.
    pub(super) fn next_call_time(&self) -> Option<Time> {
        (self.billing.has_due() || self.can_bind() || self.can_prepare() || self.can_report())
            .then(|| self.ctx.outbox.limiter.ready_at())
    }

    /// Sends what the limits allow.
    pub(super) fn dispatch(&mut self) {
        let now = self.ctx.now();
        while self.ctx.leads(now) && self.ctx.outbox.limiter.ready_at() <= now {
            let call = if let Some(bill) = self.billing.next_call() {
                Some(bill)
            } else if self.can_bind() {
                self.binder.next_bind_call(&mut self.ctx)
            } else if self.can_prepare() {
                self.binder
                    .next_write_call(&mut self.ctx)
                    .or_else(|| self.can_evict().then(|| self.evictor.next_call(&mut self.ctx))?)
                    .or_else(|| self.mover.next_call())
            } else if self.can_report() && (self.ctx.reports.has_urgent() || !self.can_place()) {
                self.ctx.reports.next_call(&self.ctx.cluster, now)
            } else {
                return;
            };
            if let Some(call) = call {
                if call.class() != CallClass::ExtenderBind {
                    self.ctx.outbox.limiter.spend(now);
                }
                self.ctx.outbox.send(call, now);
            }
            // A check made on the way may have changed the cluster, and so woken a pod whose turn comes first.
            self.propagate();
            self.review_gangs();
        }
    }

    pub(super) fn route_reply(&mut self, id: CallId, reply: Reply) {
        let (now, ctx) = (self.ctx.now(), &mut self.ctx);
        let Some((call, sent_at)) = ctx.outbox.settle(id) else { return };
        match (&reply, &call) {
            // Events often have a limit of their own, and a webhook can put one on evictions. Neither holds up binds.
            (Reply::Throttled(pause), _) if call.class() == CallClass::Report => ctx.reports.pause(now + *pause),
            (Reply::Throttled(_), Call::Evict { .. }) => {}
            (Reply::Throttled(pause), _) => ctx.outbox.limiter.pause(now + *pause),
            _ => {}
        }
        match call {
            Call::Bind { pod, via, .. } => {
                if via.is_some() {
                    self.extenders.call_ended(&pod, id, sent_at, ctx);
                }
                let (profile, took) = (pod.shape.scheduler.clone(), now.saturating_sub(sent_at));
                ctx.outbox.note(Note::BindAnswered { profile, answer: reply.bind_answer(), took });
                self.binder.bind_answered(id, &reply, ctx);
            }
            Call::Read { pod } => {
                if let Some(gone) = self.binder.read_answered(&pod, id, &reply, ctx) {
                    self.delete(&gone);
                }
            }
            Call::Write { .. } => self.binder.write_answered(id, &reply, ctx),
            Call::Evict { preemptor, step, .. } => self.evictor.answered(id, &preemptor, step, &reply, ctx),
            Call::Consult { pod, .. } | Call::Vet { pod, .. } => {
                self.extenders.call_ended(&pod, id, sent_at, ctx);
                if let Some(failed) = extenders::record_answer(&mut self.extenders, id, reply, ctx) {
                    self.evictor.cancel_for(failed, ctx);
                }
            }
            Call::ReadGroupOwner { group, .. } => self.statuses.owner_read(&group, &reply, ctx),
            Call::Score(question) => self.hooks.answered(id, question, &reply, sent_at, ctx),
            Call::Status { pod, .. } => ctx.reports.status_answered(&pod, &reply, &ctx.cluster),
            Call::EditPod { .. } | Call::ReadMoveLog | Call::WriteMoveLog(_) => self.mover.answered(&call, reply, ctx),
            Call::Event(_) | Call::NodeEvent(_) => ctx.reports.event_answered(&reply),
            Call::Publish { key, update: StatusUpdate::Bill { .. } } => self.billing.answered(&key, &reply, now),
            Call::Publish { key, .. } => self.statuses.answered(&key, &reply),
        }
    }
}
