//! The scheduler as a state machine: inputs and the time go in, effects come out.
//!
//! It has no clock, socket or thread, and the same config, seed and inputs give the same effects. A driver
//! calls [`Engine::handle`] for each input, then [`Engine::step`] until that returns false, carries out
//! [`Engine::effects`], and sleeps until the next input or [`Engine::next_deadline`].
//!
//! `Engine` only routes. Each of its parts owns its state, and is handed the `Context` that they all share.

mod attempt;
mod billing;
mod binding;
mod breaker;
mod claim_waits;
mod context;
mod dispatch;
mod evictions;
mod extenders;
mod feeds;
mod gang_extenders;
mod gang_permit;
mod gangs;
mod hooks;
mod intake;
mod io;
mod limiter;
mod making_room;
mod moves;
mod node_gaps;
mod node_requests;
mod outbox;
mod queue;
mod queue_order;
mod reports;
mod reservation_churn;
mod reserving;
mod searches;
mod starvation;
mod statuses;
#[cfg(test)]
mod tests;
mod timers;
mod unserved;
mod waiting_line;
mod waiting_pod;

use self::{
    attempt::Lap,
    billing::Billing,
    binding::Binder,
    context::Context,
    evictions::Evictor,
    extenders::ExtenderCalls,
    feeds::FeedStates,
    gangs::GangStates,
    hooks::HookRounds,
    moves::Mover,
    searches::Searches,
    starvation::{Starvation, Waiter},
    statuses::Statuses,
    unserved::Unserved,
};
pub(crate) use self::{
    io::{
        BindAnswer, Call, CallId, Effect, Event, EventKind, EvictStep, FeedEvent, GroupPhase, GroupStatus, HookCaller,
        HookNews, Input, MoveCounts, NodeEvent, NodeEventKind, Note, Outcome, Proposal, Question, Reply, StatusUpdate,
    },
    queue::{History, QueueState},
    unserved::ProfileUse,
};
use crate::{
    cache::NodeId,
    config::Config,
    consolidation::{Assessment, assess},
    framework::ClusterState,
    model::{Kind, Sym, Time},
    placement::Profile,
};

#[derive(Default)]
pub(crate) struct Engine {
    ctx: Context,
    feeds: FeedStates,
    gangs: GangStates,
    binder: Binder,
    searches: Searches,
    evictor: Evictor,
    mover: Mover,
    starvation: Starvation,
    churn: reservation_churn::ReservationChurn,
    extenders: ExtenderCalls,
    hooks: HookRounds,
    statuses: Statuses,
    billing: Billing,
    unserved: Unserved,
    is_stopping: bool,
}

impl Engine {
    /// `seed` decides between nodes with equal scores.
    pub fn new(config: Config<Profile>, seed: u64) -> Self {
        let mut engine = Self::default();
        engine.ctx.queue.seed = seed;
        engine.configure(config);
        engine
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        self.ctx.cluster.set_time(now);
        let revision = self.ctx.revisions.all;
        let is_edit = matches!(input, Input::Apply(_) | Input::Delete(_));
        match input {
            Input::Apply(object) => self.apply(object),
            Input::Delete(key) => self.delete(&key),
            Input::Feed(kind, event) => self.follow_feed(kind, event),
            Input::Measure(loads) => self.feeds.hold_loads(loads),
            Input::Configure(config) => self.configure(*config),
            Input::Lead { until } => self.ctx.lead_until = until,
            Input::Epoch(epoch) => {
                self.billing.set_epoch(epoch);
                self.ctx.cluster.edit(|cache| cache.epoch = cache.epoch.or(epoch));
            }
            Input::Reply(call, reply) => self.route_reply(call, reply),
            Input::Stop => {
                self.is_stopping = true;
                self.mover.stop(&mut self.evictor, &mut self.ctx);
                self.evictor.cancel_all(&mut self.ctx);
                self.binder.recall_all(&mut self.ctx);
            }
        }
        if let Some(loads) = self.feeds.take_loads() {
            self.ctx.cluster.edit(|cache| cache.measure(&loads));
        }
        self.propagate();
        self.ctx.revisions.unforeseen += u64::from(self.ctx.revisions.all != revision);
        // An edit that lets no pod in, as of a budget, can still undo an eviction plan.
        self.ctx.revisions.all += u64::from(is_edit);
    }

    /// Runs the timers, does one piece of scheduling if any may be done, and sends what may be sent. Returns whether
    /// it did a piece: an attempt for one pod or gang, or one run of a search or of a pass for moves.
    ///
    /// `lap` is told the profile and the extension point each time one ends, for a driver that times them.
    pub fn step(&mut self, now: Time, lap: Lap) -> bool {
        self.catch_up(now);
        if !self.may_place() {
            return false;
        }
        let ctx = &mut self.ctx;
        let next = ctx.order.next_pod(&mut ctx.queue, &ctx.cluster).filter(|id| self.extenders.lets_go(*id, ctx));
        if !self.searches.take_turn(next.is_some(), ctx) {
            match next {
                Some(id) if self.hooks.joins_round(id, ctx) => return true,
                Some(id) => self.attempt(id, lap),
                None if self.mover.run_pass(ctx) => {}
                None => return false,
            }
        }
        self.propagate();
        self.review_gangs();
        self.dispatch();
        true
    }

    /// Does what has come due by now, but for scheduling.
    fn catch_up(&mut self, now: Time) {
        self.ctx.cluster.set_time(now);
        self.run_timers();
        self.dispatch();
    }

    /// The ledger comes first, since the markets and the sweep read it. Statuses come last, to show all the rest.
    fn run_timers(&mut self) {
        if self.feeds.advance(self.ctx.now()) {
            self.follow_outages();
        }
        self.rebuild_ledger();
        let (leads, ctx) = (self.ctx.leads(self.ctx.now()), &mut self.ctx);
        let knows_prices =
            self.feeds.is_settled() && !ctx.cluster.outages().any(|kind| ctx.cluster.affects_shares(kind));
        self.billing.advance(leads && knows_prices, self.is_stopping, ctx);
        ctx.queue.advance(ctx.cluster.now);
        ctx.order.sweep(&mut ctx.queue, &ctx.cluster);
        self.binder.advance(ctx);
        self.evictor.advance(ctx);
        self.starvation.advance(ctx);
        self.extenders.advance(ctx);
        ctx.reports.advance(&ctx.cluster);
        self.propagate();
        if leads && !self.is_stopping {
            self.hooks.advance(&mut self.ctx);
        }
        self.review_gangs();
        if self.may_publish(self.ctx.now()) {
            self.mover.advance(&mut self.evictor, &mut self.ctx);
            self.propagate();
            self.unserved.advance(&mut self.ctx);
            self.ctx.review_node_requests();
            self.statuses.publish(&self.gangs, &mut self.ctx);
        }
    }

    /// Rebuilds the ledger if it is out of date. A list that is under way would only outdate it again.
    fn rebuild_ledger(&mut self) {
        let ctx = &mut self.ctx;
        if !(self.feeds.is_settled() && ctx.cluster.rebuild_ledger()) {
            return;
        }
        Vec::from_iter(ctx.cluster.pod_ids()).into_iter().for_each(|id| ctx.reassign(id));
        ctx.order.start_over(&mut ctx.queue, &ctx.cluster);
        ctx.revisions.unforeseen += 1;
        self.searches.cancel_all(ctx);
        ctx.node_requests.start_over();
        self.statuses.start_over();
        self.billing.touch();
    }

    /// Tells each part the news, until there is no more.
    fn propagate(&mut self) {
        loop {
            self.ctx.wake_pods();
            if self.ctx.news.changes.is_empty() && self.ctx.news.departed.is_empty() {
                return;
            }
            while let Some(id) = self.ctx.news.departed.pop() {
                self.stop_making_room(id);
            }
            self.binder.review(&mut self.ctx);
        }
    }

    fn review_gangs(&mut self) {
        while let Some((key, wake)) = self.ctx.news.gangs.pop_first() {
            let may_starve = self.gangs.review(&key, wake, &mut self.binder, &mut self.ctx);
            if !may_starve {
                self.starvation.forget(&Waiter::Gang(key.clone()), &mut self.ctx);
            }
            self.statuses.touch(&key);
            self.propagate();
        }
    }

    /// Has the statuses of Queues, PodGroups and Bids left alone.
    pub fn withhold_statuses(&mut self) {
        self.statuses.are_withheld = true;
    }

    pub fn effects(&mut self) -> impl Iterator<Item = Effect> {
        let dropped = (0..self.ctx.reports.take_dropped()).map(|_| Effect::Note(Note::EventDropped));
        self.ctx.outbox.effects.drain(..).chain(dropped)
    }

    /// When `step` next has work, if no input comes first.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let timers = [
            self.feeds.next_deadline(),
            self.ctx.queue.next_deadline(),
            self.ctx.node_requests.next_deadline(&self.ctx.cluster).filter(|_| self.may_publish(now)),
            self.ctx.order.next_deadline(),
            self.ctx.cluster.queues.next_deadline(),
            self.ctx.reports.next_deadline(),
            self.binder.next_deadline(),
            self.evictor.next_deadline(),
            self.mover.next_deadline(now, &self.ctx).filter(|_| self.may_publish(now)),
            self.starvation.next_deadline(),
            self.extenders.next_deadline(now),
            self.hooks.next_deadline(now),
            self.billing.next_deadline(),
            self.statuses.next_round(&self.ctx).filter(|_| self.may_publish(now)),
            self.unserved.next_deadline().filter(|_| self.may_publish(now)),
            self.next_call_time().filter(|_| self.ctx.leads(now)),
        ];
        timers.into_iter().flatten().min()
    }

    /// Tells it that the adoption webhook is on, so that the replacements of a labelled namespace's pods will be berth's.
    pub fn adopt_namespaces(&mut self) {
        self.ctx.cluster.edit(|cache| cache.adopts_namespaces = true);
    }

    /// Gives it the Unix time at its time 0, with no effect on billing.
    pub fn set_wall_clock(&mut self, epoch: std::time::Duration) {
        self.ctx.cluster.edit(|cache| cache.epoch = Some(epoch));
    }

    /// Whether a move is under way, or the cluster has changed since moves were last planned.
    pub fn has_moves_to_do(&self) -> bool {
        self.mover.has_work(&self.ctx)
    }

    /// `None` if no profile has Consolidation.
    pub fn assess(&mut self, node: NodeId) -> Option<Assessment> {
        assess(node, self.ctx.profiles.values_mut(), &mut self.ctx.cluster)
    }

    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        self.ctx.profiles.values()
    }

    pub fn is_synced(&self) -> bool {
        self.feeds.is_settled()
    }

    /// Whether the objects of a kind have been listed, and are being watched.
    pub fn is_watching(&self, kind: Kind) -> bool {
        self.feeds.is_current(kind)
    }

    /// Whether some bind may yet land.
    pub fn has_unsettled_binds(&self) -> bool {
        !self.binder.is_empty()
    }

    /// Whether any request is in flight or due.
    pub fn has_writes(&self) -> bool {
        self.ctx.outbox.has_calls_in_flight()
            || self.ctx.reports.has_due()
            || self.billing.has_due()
            || self.mover.has_due()
    }

    /// Has every pod that waits tried again, so that its reason is that of the cluster as it now is.
    pub fn retry_waiting(&mut self, now: Time) {
        self.ctx.cluster.pod_ids().for_each(|id| self.ctx.queue.wake_pod(id, "", now));
    }

    pub fn cache(&self) -> &ClusterState {
        &self.ctx.cluster
    }

    /// Lends out the cluster state, for a question that has to try changes. `look` must undo them all.
    pub fn inspect<T>(&mut self, look: impl FnOnce(&mut ClusterState) -> T) -> T {
        self.ctx.cluster.draft().lend(look)
    }

    pub fn is_leading(&self) -> bool {
        self.ctx.leads(self.ctx.now())
    }

    pub fn waiting(&self, state: QueueState) -> usize {
        self.ctx.queue.len(state)
    }

    /// How many pods entered each state for each cause since the last call.
    pub fn take_queue_arrivals(&mut self) -> impl Iterator<Item = ((QueueState, &'static str), u64)> {
        self.ctx.queue.take_arrivals()
    }

    /// How often each profile's formulas gave no value since the last call.
    pub fn take_formula_failures(&mut self) -> impl Iterator<Item = (&Sym, u64)> {
        self.ctx.profiles.iter_mut().flat_map(|(name, profile)| {
            profile.formula_scores.iter_mut().map(move |(_, formula)| (name, std::mem::take(&mut formula.failures)))
        })
    }

    fn may_publish(&self, now: Time) -> bool {
        self.ctx.leads(now) && self.feeds.is_settled() && !self.is_stopping
    }

    /// Placing stops while a bind waits to go out, so that choices stay fresh and a late high priority goes next.
    fn may_place(&self) -> bool {
        self.may_publish(self.ctx.now()) && !self.binder.is_behind()
    }

    fn can_place(&self) -> bool {
        self.may_place() && self.ctx.queue.peek().is_some_and(|id| self.extenders.lets_go(id, &self.ctx))
    }
}
