//! The life of an assumed pod, from the choice of a node until its bind is settled.
//!
//! ```text
//! assume ─► permit ─► pre-bind ─► gang ─► queued ─► sent ─► done
//!                                           ▲        ├─► refused ─► forget, and back off
//!                                           │        ▼ unknown, 404 or 409
//!                                           └────── read ─► bound, gone, or (once no bind can still land) forget
//! ```
//!
//! The pod's assignment stays charged throughout. Every way out but `bound` goes through `forget`, which unreserves it.
//! A bind is only ever sent again to the same node.

mod answers;
mod collisions;
mod pre_bind;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;

use self::{collisions::RecentBinds, pre_bind::PreBinder};
use super::{Call, CallId, Event, EventKind, Note, Outcome, Reply, context::Context, timers::Timers};
use crate::{
    cache::PodId,
    config::Extender,
    framework::{UnreserveCause, Verdict},
    model::{Reason, Sym, Time},
    placement::{Placement, Sale},
};

const ASK_PERMIT_EVERY: Duration = Duration::from_secs(1);
const MAX_PERMIT_WAIT: Duration = Duration::from_mins(15);
/// A wait in pre-bind that is shorter than the first is not worth a nomination, nor one shorter than the second a condition.
const NOMINATE_AFTER: Duration = Duration::from_millis(500);
const MENTION_AFTER: Duration = Duration::from_secs(10);
const PAUSE_BEFORE_READ: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum BindStep {
    /// A timer runs to the next time of asking.
    AwaitPermit,
    /// A timer runs to when the node is shown, then to when the wait is mentioned, and then to the deadline.
    PreBind {
        mention_at: Time,
        deadline: Time,
    },
    /// A timer may run to when the gang gives up.
    AwaitGang,
    ToBind,
    ToRead,
    Sent {
        call: CallId,
        at: Time,
    },
    /// A timer runs to the next read.
    Paused,
}

/// How far an assumed pod has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BindProgress {
    Preparing,
    AwaitsGang,
    Queued,
    /// A bind may have reached the API server.
    Sent,
}

struct AssumedPod {
    node: Sym,
    sale: Option<Sale>,
    /// The extender that binds it.
    via: Option<Arc<Extender>>,
    /// Set while it has to wait for the rest of its gang.
    gang_deadline: Option<Time>,
    step: BindStep,
    assumed_at: Time,
    /// `Revisions::unforeseen` when the pod was last seen to fit.
    checked_at: u64,
    sends: u32,
    throttles: u32,
    /// Until when a bind that was sent may still land.
    doubt_until: Option<Time>,
    error: Sym,
}

#[derive(Default)]
pub(super) struct Binder {
    assumed: HashMap<PodId, AssumedPod>,
    awaiting_permit: BTreeSet<PodId>,
    due: VecDeque<PodId>,
    sent: HashMap<CallId, PodId>,
    timers: Timers<PodId>,
    writes: PreBinder,
    recent: RecentBinds,
}

impl Binder {
    pub fn is_empty(&self) -> bool {
        self.assumed.is_empty()
    }

    pub fn has_due_bind(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn has_due_write(&self) -> bool {
        self.writes.has_due()
    }

    /// Whether more pods should wait to be placed until some requests have gone out.
    pub fn is_behind(&self) -> bool {
        self.has_due_bind() || self.writes.is_behind()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next().into_iter().chain(self.writes.next_deadline()).min()
    }

    /// `None` for a pod that is not assumed.
    pub fn progress(&self, id: PodId) -> Option<BindProgress> {
        self.assumed.get(&id).map(|pod| match pod.step {
            _ if pod.sends > 0 => BindProgress::Sent,
            BindStep::AwaitPermit | BindStep::PreBind { .. } => BindProgress::Preparing,
            BindStep::AwaitGang => BindProgress::AwaitsGang,
            BindStep::ToBind => BindProgress::Queued,
            _ => BindProgress::Sent,
        })
    }

    fn go_to(&mut self, id: PodId, step: BindStep, timer: Option<Time>) {
        let Some(pod) = self.assumed.get_mut(&id) else { return };
        match std::mem::replace(&mut pod.step, step) {
            BindStep::AwaitPermit => _ = self.awaiting_permit.remove(&id),
            BindStep::ToBind | BindStep::ToRead => {
                _ = self.due.iter().position(|queued| *queued == id).map(|index| self.due.remove(index));
            }
            BindStep::Sent { call, .. } => _ = self.sent.remove(&call),
            _ => {}
        }
        match step {
            BindStep::AwaitPermit => _ = self.awaiting_permit.insert(id),
            BindStep::ToBind | BindStep::ToRead => self.due.push_back(id),
            BindStep::Sent { call, .. } => _ = self.sent.insert(call, id),
            _ => {}
        }
        match timer {
            Some(at) => self.timers.set(id, at),
            None => self.timers.cancel(&id),
        }
    }

    fn remove(&mut self, id: PodId) -> Option<AssumedPod> {
        self.go_to(id, BindStep::Paused, None);
        self.assumed.remove(&id)
    }

    /// Charges a pod its assignment, unless the caller has, and starts it on its way.
    pub fn assume(
        &mut self,
        placement: Placement,
        via: Option<Arc<Extender>>,
        gang_deadline: Option<Time>,
        ctx: &mut Context,
    ) {
        let Placement { pod: id, assignment, sale, is_backfilled } = placement;
        ctx.cluster.edit(|cache| cache.set_backfilled(id, is_backfilled));
        if ctx.cluster.node_of(id).is_none() {
            ctx.cluster.assign(id, &assignment);
        }
        let node = ctx.cluster.nodes().name(assignment.node).clone();
        if let Some(record) = ctx.queue.existing_record(id) {
            record.forget_extenders();
            record.search = None;
            // Such a node is chosen only when all have failed the pod, and then they all get another chance.
            if record.hints.failed_nodes.contains(&node) {
                record.hints.failed_nodes.clear();
            }
        }
        self.writes.insert(id, assignment.allocations);
        let assumed = AssumedPod {
            node,
            sale,
            via,
            gang_deadline,
            step: BindStep::Paused,
            assumed_at: ctx.now(),
            checked_at: ctx.revisions.unforeseen,
            sends: 0,
            throttles: 0,
            doubt_until: None,
            error: Sym::default(),
        };
        self.assumed.insert(id, assumed);
        self.ask_permit(id, ctx);
    }

    /// Takes the changes out of the news, and asks again the plugins that pods wait for.
    pub fn review(&mut self, ctx: &mut Context) {
        if ctx.news.changes.is_empty() {
            return;
        }
        let in_pre_bind = self.writes.affected_by(&ctx.news.changes);
        ctx.news.changes.clear();
        self.awaiting_permit.clone().into_iter().for_each(|id| self.ask_permit(id, ctx));
        in_pre_bind.into_iter().for_each(|id| self.review_pre_bind(id, ctx));
    }

    fn ask_permit(&mut self, id: PodId, ctx: &mut Context) {
        let (now, cluster) = (ctx.now(), &ctx.cluster);
        let Some((pod, assumed)) = cluster.get(id).zip(self.assumed.get(&id)) else { return };
        let Some((profile, node)) = ctx.profiles.get_mut(&pod.shape.scheduler).zip(cluster.node_of(id)) else {
            return self.reconsider(id, UnreserveCause::Interrupted, ctx);
        };
        match profile.permit(pod, node, cluster) {
            Verdict::Allow => self.start_pre_bind(id, ctx),
            Verdict::Wait(limit) => {
                let deadline = assumed.assumed_at.saturating_add(limit.min(MAX_PERMIT_WAIT));
                if deadline <= now {
                    return self.give_up(id, Reason::PermitDenied, "timed out waiting for a permit".into(), ctx);
                }
                if assumed.step != BindStep::AwaitPermit {
                    let message = format!("waiting for a permit to use node {:?}", assumed.node);
                    ctx.report(id, Reason::WaitingForPermit, message.into());
                }
                self.go_to(id, BindStep::AwaitPermit, Some(deadline.min(now + ASK_PERMIT_EVERY)));
            }
            Verdict::Deny(why) => self.give_up(id, Reason::PermitDenied, why.into(), ctx),
        }
    }

    fn start_pre_bind(&mut self, id: PodId, ctx: &mut Context) {
        let Some(timeout) = self.writes.timeout(id, &ctx.cluster) else { return self.await_gang(id, ctx) };
        // An autoscaler must not go on reading that the pod fits nowhere.
        let shows_reason = ctx.cluster.pod(id).status.as_ref().is_some_and(|status| status.condition.is_some());
        let (now, quiet) =
            (ctx.now(), if shows_reason || ctx.reports.has(id) { Duration::ZERO } else { MENTION_AFTER });
        let mention_at = now + quiet.min(timeout);
        self.go_to(
            id,
            BindStep::PreBind { mention_at, deadline: now + timeout },
            Some(mention_at.min(now + NOMINATE_AFTER)),
        );
        self.review_pre_bind(id, ctx);
    }

    /// Asks the pod's plugins again, if it is in pre-bind.
    pub fn review_pre_bind(&mut self, id: PodId, ctx: &mut Context) {
        if self.assumed.get(&id).is_some_and(|pod| matches!(pod.step, BindStep::PreBind { .. })) {
            match self.writes.review(id, &ctx.cluster) {
                Ok(true) => self.await_gang(id, ctx),
                Ok(false) => {}
                Err(why) => self.fail_pre_bind(id, UnreserveCause::Rejected, &why, ctx),
            }
        }
    }

    pub fn next_write_call(&mut self, ctx: &mut Context) -> Option<Call> {
        self.writes.next_call(ctx.outbox.next_id(), &mut ctx.cluster)
    }

    /// Takes back what earlier attempts have left for a pod that can get no node. Returns whether there was anything.
    pub fn release(&mut self, id: PodId, lacks_nodes: bool, ctx: &mut Context) -> bool {
        let pod = ctx.cluster.pod(id).clone();
        let profile = ctx.profiles.get(&pod.shape.scheduler).filter(|_| ctx.cluster.node_of(id).is_none());
        let writes = profile.map(|profile| profile.release(&pod, lacks_nodes, &ctx.cluster)).unwrap_or_default();
        let has_writes = !writes.is_empty();
        self.writes.undo(&pod, writes, &mut ctx.cluster);
        has_writes
    }

    pub fn write_answered(&mut self, call: CallId, reply: &Reply, ctx: &mut Context) {
        match self.writes.answered(call, reply, &mut ctx.cluster) {
            // The watch may have shown meanwhile that the write landed after all.
            Some((id, Some(why))) if self.progress(id) == Some(BindProgress::Preparing) => {
                self.fail_pre_bind(id, UnreserveCause::Rejected, &why, ctx);
            }
            Some((id, _)) => self.review_pre_bind(id, ctx),
            None => {}
        }
    }

    /// The members of the pod's gang that are ready wait with it, and hold their nodes too.
    fn show_nodes(&self, id: PodId, ctx: &mut Context) {
        if ctx.reports.has(id) {
            return;
        }
        let gang = ctx.cluster.pod(id).gang().into_iter().flat_map(|key| ctx.cluster.gangs().ids(key));
        let waiting =
            gang.filter(|id| matches!(self.progress(*id), Some(BindProgress::Preparing | BindProgress::AwaitsGang)));
        Vec::from_iter(waiting.chain([id])).into_iter().for_each(|id| ctx.report_node(id));
    }

    fn pre_bind_timer(&mut self, id: PodId, deadline: Time, ctx: &mut Context) {
        let Some((reason, awaited, timed_out)) = self.writes.describe_wait(id, &ctx.cluster) else {
            return self.await_gang(id, ctx);
        };
        if deadline <= ctx.now() {
            return self.fail_pre_bind(id, UnreserveCause::TimedOut, &timed_out, ctx);
        }
        self.timers.set(id, deadline);
        ctx.report(id, reason, format!("waiting for {awaited} on node {:?}", self.assumed[&id].node).into());
    }

    fn fail_pre_bind(&mut self, id: PodId, cause: UnreserveCause, why: &str, ctx: &mut Context) {
        self.unreserve(id, cause, ctx);
        self.give_up(id, Reason::SchedulerError, why.into(), ctx);
    }

    fn await_gang(&mut self, id: PodId, ctx: &mut Context) {
        let Some(deadline) = self.assumed.get(&id).and_then(|pod| pod.gang_deadline) else {
            return self.go_to(id, BindStep::ToBind, None);
        };
        self.go_to(id, BindStep::AwaitGang, (deadline < Time::MAX).then_some(deadline));
        ctx.news.touch_gang(ctx.cluster.pod(id).gang(), false);
    }

    /// The rest of the pod's gang is ready too.
    pub fn release_from_gang(&mut self, id: PodId) {
        self.go_to(id, BindStep::ToBind, None);
    }

    pub fn advance(&mut self, ctx: &mut Context) {
        self.writes.advance(ctx.now());
        while let Some(id) = self.timers.pop_due(ctx.now()) {
            match self.assumed.get(&id).map(|pod| pod.step) {
                Some(BindStep::AwaitPermit) => self.ask_permit(id, ctx),
                Some(BindStep::PreBind { mention_at, .. }) if mention_at > ctx.now() => {
                    self.timers.set(id, mention_at);
                    self.show_nodes(id, ctx);
                }
                Some(BindStep::PreBind { deadline, .. }) => self.pre_bind_timer(id, deadline, ctx),
                Some(BindStep::AwaitGang) => {
                    self.give_up(id, Reason::WaitingForGang, "the rest of its gang was not ready in time".into(), ctx);
                }
                _ => self.go_to(id, BindStep::ToRead, None),
            }
        }
    }

    /// The next bind or read, unless the bind that was next turns out to be out of date.
    pub fn next_bind_call(&mut self, ctx: &mut Context) -> Option<Call> {
        let (id, now) = (*self.due.front()?, ctx.now());
        let AssumedPod { step, doubt_until, .. } = self.assumed[&id];
        if step == BindStep::ToBind && !(self.choice_holds(id, ctx) && self.writes.review(id, &ctx.cluster) == Ok(true))
        {
            match doubt_until {
                Some(until) => self.go_to(id, BindStep::Paused, Some(until.max(now + PAUSE_BEFORE_READ))),
                None => self.reconsider(id, UnreserveCause::Interrupted, ctx),
            }
            return None;
        }
        self.go_to(id, BindStep::Sent { call: ctx.outbox.next_id(), at: now }, None);
        let pod = ctx.cluster.get(id)?.clone();
        if step == BindStep::ToRead {
            return Some(Call::Read { pod });
        }
        self.recent.record(ctx.cluster.node_of(id)?, now);
        let AssumedPod { node, sale, via, .. } = &self.assumed[&id];
        Some(Call::Bind {
            pod,
            node: node.clone(),
            via: via.clone(),
            sale: sale.clone(),
            is_backfilled: ctx.cluster.is_backfilled(id),
        })
    }

    /// Whether an assumed pod still fits on its node.
    pub fn choice_holds(&self, id: PodId, ctx: &mut Context) -> bool {
        let Some(pod) = ctx.cluster.get(id).filter(|pod| !pod.terminating) else { return false };
        let lacks_a_kind = |_| ctx.profiles.get(&pod.shape.scheduler)?.outage_for(pod, &ctx.cluster);
        if ctx.cluster.outages().next().and_then(lacks_a_kind).is_some() {
            return false;
        }
        if self.assumed.get(&id).is_some_and(|assumed| assumed.checked_at == ctx.revisions.unforeseen) {
            return true;
        }
        let pod = pod.clone();
        let Some((profile, node)) = ctx.profiles.get_mut(&pod.shape.scheduler).zip(ctx.cluster.node_of(id)) else {
            return false;
        };
        pod.shape.unsupported.is_none() && ctx.cluster.without(id, |cluster| profile.is_feasible(&pod, node, cluster))
    }

    /// The pod is known to be bound, by berth or by someone else.
    pub fn bound(&mut self, id: PodId, node: &Sym, ctx: &mut Context) {
        let (assumed, history, now) = (self.remove(id), ctx.dequeue(id), ctx.now());
        ctx.reports.forget(id);
        ctx.news.touch_gang(ctx.cluster.pod(id).gang(), false);
        let Some((assumed, history)) = assumed.zip(history) else { return };
        if assumed.node != *node {
            self.unreserve(id, UnreserveCause::Interrupted, ctx);
            ctx.cluster.edit(|cache| cache.place(id, node));
            ctx.revisions.unforeseen += 1;
            return;
        }
        self.writes.finish(id);
        let pod = ctx.cluster.pod(id).clone();
        ctx.reports.raise(Event { pod: pod.clone(), at: now, what: EventKind::Scheduled { node: node.clone() } });
        let outcome = Outcome::Scheduled { node: node.clone(), history };
        ctx.outbox.note(Note::Attempted { pod, outcome, binding: now.saturating_sub(assumed.assumed_at) });
    }

    /// For a pod that someone else has just put on a node.
    pub fn check_collision(&self, id: PodId, ctx: &mut Context) {
        if let Some(note) = self.recent.collision(id, &ctx.cluster) {
            ctx.outbox.note(note);
        }
    }

    /// For a pod that is about to be removed from the cache.
    pub fn abandon(&mut self, id: PodId, ctx: &mut Context) {
        if self.remove(id).is_some() {
            self.unreserve(id, UnreserveCause::Interrupted, ctx);
        }
    }

    /// Frees the room of all the pods for which no bind has gone out.
    pub fn recall_all(&mut self, ctx: &mut Context) {
        let mut assumed = Vec::from_iter(self.assumed.keys().copied());
        assumed.sort_unstable();
        assumed.into_iter().for_each(|id| _ = self.recall(id, UnreserveCause::Interrupted, ctx));
    }

    /// Frees the room of an assumed pod, unless a bind has gone out. Returns whether it did.
    pub fn recall(&mut self, id: PodId, cause: UnreserveCause, ctx: &mut Context) -> bool {
        let is_unsent = self.progress(id).is_some_and(|progress| progress != BindProgress::Sent);
        if is_unsent {
            self.reconsider(id, cause, ctx);
        }
        is_unsent
    }

    fn unreserve(&mut self, id: PodId, cause: UnreserveCause, ctx: &mut Context) {
        ctx.cluster.edit(|cache| cache.deallocate(id));
        self.writes.unreserve(id, cause, &mut ctx.cluster);
    }

    /// Frees the pod's assignment, which must be safe, and returns how long it was held.
    fn forget(&mut self, id: PodId, cause: UnreserveCause, ctx: &mut Context) -> Duration {
        self.unreserve(id, cause, ctx);
        ctx.cluster.unassign(id);
        ctx.cluster.edit(|cache| cache.set_backfilled(id, false));
        ctx.news.touch_gang(ctx.cluster.get(id).and_then(|pod| pod.gang()), true);
        // A pod placed since may have been placed because of this one.
        ctx.revisions.unforeseen += 1;
        self.remove(id).map_or(Duration::ZERO, |assumed| ctx.now().saturating_sub(assumed.assumed_at))
    }

    /// The choice is out of date, through no fault of the pod: it keeps its turn.
    fn reconsider(&mut self, id: PodId, cause: UnreserveCause, ctx: &mut Context) {
        self.forget(id, cause, ctx);
        ctx.admit(id, "PlacementOutdated");
    }

    /// The pod backs off, and then prefers other nodes.
    fn give_up(&mut self, id: PodId, reason: Reason, message: Sym, ctx: &mut Context) {
        if let Some((record, assumed)) = ctx.queue.record_mut(id).zip(self.assumed.get(&id)) {
            record.hints.failed_nodes.push(assumed.node.clone());
        }
        let binding = self.forget(id, UnreserveCause::Interrupted, ctx);
        ctx.cluster.edit(|cache| cache.unreserve(id));
        ctx.retry_after_error(id, reason, message, binding);
    }
}
