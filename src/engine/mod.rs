//! The scheduler as a state machine: inputs and the time go in, effects come out.
//!
//! It has no clock, socket or thread, and the same config, seed and inputs give the same effects. A driver
//! calls [`Engine::handle`] for each input, then [`Engine::step`] until that returns false, carries out
//! [`Engine::effects`], and sleeps until the next input or [`Engine::next_deadline`].

mod attempt;
mod billing;
mod binds;
mod breaker;
mod calls;
mod collisions;
mod evictions;
mod extenders;
mod feeds;
mod gangs;
mod hooks;
mod intake;
mod io;
mod launches;
mod limiter;
mod preemption;
mod reports;
mod statuses;
#[cfg(test)]
mod tests;
mod turns;
mod volumes;
mod ways;

use foldhash::HashMap;

pub(crate) use self::io::{
    Advice, BindAnswer, Call, CallId, Cause, Effect, Event, EventKind, EvictStep, FeedEvent, GroupPhase, GroupStatus,
    HookCaller, HookNews, Input, Note, Outcome, Proposal, Question, Reply, StatusUpdate, StorageWrite,
};
use self::{
    attempt::Lap, billing::Billing, binds::Binds, calls::Calls, collisions::RecentBinds, evictions::Evictions,
    extenders::Consultations, feeds::Feeds, gangs::Gangs, hooks::Hooks, preemption::Rounds, reports::Reports,
    statuses::Statuses, turns::Turns, volumes::Volumes,
};
use crate::{
    cache::{Cache, Change, PodId},
    config::Config,
    model::{EquivalenceKey, Load, Sym, Time},
    placement::{Diagnosis, FilterSet, Hints, Profile},
    queue::{QueueState, SchedulingQueue},
};

#[derive(Default)]
pub(crate) struct Engine {
    cache: Cache,
    feeds: Feeds,
    /// A measurement waits for the lists: it would miss the nodes still to come, and count their pods as new.
    loads: Option<HashMap<Sym, Load>>,
    profiles: HashMap<Sym, Profile>,
    queue: SchedulingQueue<FilterSet>,
    turns: Turns,
    billing: Billing,
    /// When each buyer that has given notice may begin to evict.
    notices: HashMap<Sym, Time>,
    gangs: Gangs,
    binds: Binds,
    volumes: Volumes,
    evictions: Evictions,
    rounds: HashMap<PodId, Rounds>,
    consultations: Consultations,
    hooks: Hooks,
    hints: Hints,
    recent_binds: RecentBinds,
    reports: Reports,
    statuses: Statuses,
    calls: Calls,
    effects: Vec<Effect>,
    /// Why pods of each likeness failed since the cache last changed.
    diagnoses: HashMap<EquivalenceKey, Diagnosis>,
    /// Counts the changes that a placement made earlier may not have allowed for.
    outside_changes: u64,
    all_changes: u64,
    lead_until: Time,
    stopping: bool,
}

impl Engine {
    /// `seed` decides between nodes with equal scores.
    pub fn new(config: Config<Profile>, seed: u64) -> Self {
        let mut engine = Self { hints: Hints { seed, ..Hints::default() }, ..Self::default() };
        engine.configure(config, Time::ZERO);
        engine
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        self.cache.now = now;
        match input {
            Input::Apply(object) => self.apply(object, now),
            Input::Delete(key) => self.delete(&key),
            Input::Feed(kind, event) => self.follow_feed(kind, event),
            Input::Measure(loads) => self.loads = Some(loads),
            Input::Configure(config) => self.configure(*config, now),
            Input::Lead { until } => self.lead_until = until,
            Input::Epoch(epoch) => self.billing.epoch = epoch,
            Input::Reply(call, reply) => self.answered(call, reply, now),
            Input::Stop => {
                self.stopping = true;
                self.evictions.preemptors().into_iter().for_each(|id| self.cancel_eviction(id));
                self.recall_unsent(now);
            }
        }
        if let Some(loads) = self.loads.take_if(|_| self.feeds.all_current()) {
            self.cache.measure(&loads);
        }
        if self.propagate(now) {
            self.outside_changes += 1;
        }
    }

    /// Runs the timers, tries one pod if any may be tried, and sends what may be sent. Returns whether it tried one.
    ///
    /// `lap` is told the profile and the extension point each time one ends, for a driver that times them.
    pub fn step(&mut self, now: Time, lap: Lap) -> bool {
        self.cache.now = now;
        self.settle_queues();
        self.advance_markets(now);
        self.queue.advance(now);
        self.sweep(now);
        self.advance_binds(now);
        self.advance_volumes(now);
        self.advance_evictions(now);
        self.advance_lines(now);
        self.reports.advance(&self.cache, now);
        self.propagate(now);
        self.advance_hooks(now);
        self.review_gangs(now);
        self.publish_statuses(now);
        self.dispatch(now);
        let next = self.may_place(now).then(|| self.next_pod()).flatten();
        let Some(id) = next.filter(|id| self.has_turn(*id, now)) else { return false };
        if self.joins_round(id, now) {
            return true;
        }
        self.queue.start_attempt(id, !self.consultations.has_heard(id) && !self.hooks.has_waited(id), now);
        self.attempt(id, now, lap);
        self.propagate(now);
        self.review_gangs(now);
        self.dispatch(now);
        true
    }

    /// Has the statuses of Queues, PodGroups and Bids left alone.
    pub fn withhold_statuses(&mut self) {
        self.statuses.are_withheld = true;
    }

    pub fn effects(&mut self) -> impl Iterator<Item = Effect> {
        let dropped = (0..self.reports.take_dropped()).map(|_| Effect::Note(Note::EventDropped));
        self.effects.drain(..).chain(dropped)
    }

    /// When `step` next has work, if no input comes first.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let calls = self.next_call_time().filter(|_| self.leads(now));
        let timers = [
            self.queue.next_deadline(),
            self.binds.next_deadline(),
            self.volumes.next_deadline(),
            self.evictions.next_deadline(),
            self.consultations.next_deadline(now),
            self.hooks.next_deadline(now),
            self.reports.next_deadline(),
            self.turns.next_deadline(),
            self.billing.next_deadline(),
            self.next_round(now),
            calls,
        ];
        timers.into_iter().flatten().min()
    }

    pub fn is_synced(&self) -> bool {
        self.feeds.all_current()
    }

    /// Whether some bind may yet land.
    pub fn has_unsettled_binds(&self) -> bool {
        !self.binds.is_empty()
    }

    /// Whether any request is in flight or due.
    pub fn has_writes(&self) -> bool {
        !self.calls.is_empty() || self.reports.has_due() || !self.billing.outbox.is_empty()
    }

    /// Has every pod that waits tried again, so that its reason is that of the cluster as it now is.
    pub fn retry_waiting(&mut self, now: Time) {
        self.cache.pod_ids().for_each(|id| self.queue.wake_pod(id, "", now));
    }

    pub fn serves(&self, scheduler: &Sym) -> bool {
        self.profiles.contains_key(scheduler)
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub fn waiting(&self, state: QueueState) -> usize {
        self.queue.len(state)
    }

    /// How many pods entered each lane for each cause since the last call.
    pub fn take_queue_arrivals(&mut self) -> impl Iterator<Item = ((QueueState, &'static str), u64)> {
        self.queue.take_arrivals()
    }

    /// How often each profile's formulas gave no value since the last call.
    pub fn take_formula_failures(&mut self) -> impl Iterator<Item = (&Sym, u64)> {
        let each = self.profiles.iter_mut().flat_map(|(name, profile)| {
            profile.formula_scores.iter_mut().map(move |(_, formula_score)| (name, formula_score))
        });
        each.map(|(name, formula_score)| (name, std::mem::take(&mut formula_score.failures)))
    }

    fn leads(&self, now: Time) -> bool {
        now < self.lead_until
    }

    /// Placing stops while a bind waits to go out, so that choices stay fresh and a late high priority goes next.
    fn may_place(&self, now: Time) -> bool {
        self.leads(now) && self.feeds.all_current() && !self.stopping && !self.binds.has_due()
    }

    fn has_turn(&self, id: PodId, now: Time) -> bool {
        self.consultations.holds_back(self.cache.pod(id).priority(), now).is_none()
    }

    fn can_place(&self, now: Time) -> bool {
        self.may_place(now) && self.queue.peek().is_some_and(|id| self.has_turn(id, now))
    }

    /// Wakes the pods that the cache's latest changes may let in. Returns whether there were any changes.
    fn propagate(&mut self, now: Time) -> bool {
        let mut changed = false;
        loop {
            let changes = self.cache.take_changes();
            if changes.is_empty() {
                return changed;
            }
            changed = true;
            self.all_changes += 1;
            self.diagnoses.clear();
            self.plan_sweep(&changes, now);
            for change in &changes {
                let is_arrival = matches!(change, Change::PodArrived(..));
                self.queue.wake(is_arrival, cause_of(change), now, |pod, rejected_by| {
                    let profile = self.profiles.get(&pod.shape.scheduler);
                    profile.is_some_and(|profile| profile.wakes(pod, rejected_by, change, &self.cache))
                });
                self.wake_nominees(change, now);
            }
            self.review_permits(now);
            let bears_on_volumes = |change: &Change| {
                matches!(change, Change::Claim(_) | Change::Storage | Change::Node(_) | Change::NodeRemoved(_))
            };
            if changes.iter().any(bears_on_volumes) {
                self.review_volumes(now);
            }
        }
    }

    /// Any change on a pod's nominated node may let it in, or make its nomination stale.
    fn wake_nominees(&mut self, change: &Change, now: Time) {
        let node = match change {
            Change::NodeRemoved(name) => Some(name),
            _ => change.node().and_then(|id| self.cache.nodes().get(id)).map(|state| &state.node.name),
        };
        for id in node.into_iter().flat_map(|node| self.cache.nominees(node)) {
            self.queue.wake_pod(id, cause_of(change), now);
        }
    }
}

fn cause_of(change: &Change) -> &'static str {
    match change {
        Change::Node(_) => "NodeUpdate",
        Change::NodeRemoved(_) => "NodeDelete",
        Change::PodArrived(..) => "AssignedPodAdd",
        Change::PodLeft(..) => "AssignedPodDelete",
        Change::NamespaceLabels => "NamespaceUpdate",
        Change::Groups(_) => "SelectorUpdate",
        Change::Reserved(_) | Change::Released(_) => "ReservationUpdate",
        Change::Claim(_) => "PvcUpdate",
        Change::Storage => "StorageUpdate",
        Change::Queues | Change::Shares => "QueueUpdate",
    }
}
