//! The scheduler as a state machine: inputs and the time go in, effects come out.
//!
//! It has no clock, socket or thread, and the same config, seed and inputs give the same effects. A driver
//! calls [`Engine::handle`] for each input, then [`Engine::step`] until that returns false, carries out
//! [`Engine::effects`], and sleeps until the next input or [`Engine::next_deadline`].

mod binds;
mod calls;
mod feeds;
mod intake;
mod io;
mod limiter;
mod reports;
#[cfg(test)]
mod tests;

use std::time::Duration;

use foldhash::HashMap;

pub(crate) use self::io::{BindAnswer, Call, CallId, Effect, Event, FeedEvent, Happening, Input, Note, Outcome, Reply};
use self::{binds::Binds, calls::Calls, feeds::Feeds, reports::Reports};
use crate::{
    cache::{Cache, Change, PodId},
    config::{Config, Point},
    model::{Condition, Labels, Shape, Shared, Sym, Time},
    placement::{Diagnosis, FilterSet, Profile},
    queue::{Lane, Queue},
};

#[derive(Default)]
pub(crate) struct Engine {
    cache: Cache,
    feeds: Feeds,
    profiles: HashMap<Sym, Profile>,
    queue: Queue<FilterSet>,
    binds: Binds,
    reports: Reports,
    calls: Calls,
    effects: Vec<Effect>,
    /// Why pods of each likeness failed since the cache last changed.
    diagnoses: HashMap<(Shared<Shape>, Labels), Diagnosis>,
    /// Counts the changes that a placement made earlier may not have allowed for.
    outside_changes: u64,
    lead_until: Time,
    stopping: bool,
    seed: u64,
}

impl Engine {
    /// `seed` decides between nodes with equal scores.
    pub fn new(config: Config<Profile>, seed: u64) -> Self {
        let mut engine = Self { seed, ..Self::default() };
        engine.configure(config, Time::ZERO);
        engine
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        match input {
            Input::Apply(object) => self.apply(object, now),
            Input::Delete(key) => self.delete(&key),
            Input::Feed(kind, event) => {
                self.feeds.handle(kind, event, &self.cache).iter().for_each(|key| self.delete(key));
            }
            Input::Configure(config) => self.configure(*config, now),
            Input::Lead { until } => self.lead_until = until,
            Input::Reply(call, reply) => self.answered(call, &reply, now),
            Input::Stop => {
                self.stopping = true;
                self.recall_unsent(now);
            }
        }
        if self.propagate(now) {
            self.outside_changes += 1;
        }
    }

    /// Runs the timers, tries one pod if any may be tried, and sends what may be sent. Returns whether it tried one.
    ///
    /// `lap` is told the profile and the extension point each time one ends, for a driver that times them.
    pub fn step(&mut self, now: Time, lap: &mut dyn FnMut(&Sym, Point)) -> bool {
        self.queue.advance(now);
        self.advance_binds(now);
        self.reports.advance(&self.cache, now);
        self.dispatch(now);
        self.propagate(now);
        let next = if self.can_place(now) { self.queue.pop(now) } else { None };
        if let Some(id) = next {
            self.attempt(id, now, lap);
            self.propagate(now);
            self.dispatch(now);
        }
        next.is_some()
    }

    pub fn effects(&mut self) -> impl Iterator<Item = Effect> {
        let dropped = (0..self.reports.take_dropped()).map(|_| Effect::Note(Note::EventDropped));
        self.effects.drain(..).chain(dropped)
    }

    /// When `step` next has work, if no input comes first.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let calls = self.next_call_time().filter(|_| self.leads(now));
        let timers = [self.queue.next_deadline(), self.binds.next_deadline(), self.reports.next_deadline(), calls];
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
        !self.calls.is_empty() || self.reports.has_due()
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub fn waiting(&self, lane: Lane) -> usize {
        self.queue.len(lane)
    }

    /// How many pods entered each lane for each cause since the last call.
    pub fn take_queue_arrivals(&mut self) -> impl Iterator<Item = ((Lane, &'static str), u64)> {
        self.queue.take_arrivals()
    }

    fn leads(&self, now: Time) -> bool {
        now < self.lead_until
    }

    /// Placing stops while a bind waits to go out, so that choices stay fresh and a late high priority goes next.
    fn can_place(&self, now: Time) -> bool {
        self.queue.has_ready() && self.leads(now) && self.feeds.all_current() && !self.stopping && !self.binds.has_due()
    }

    fn attempt(&mut self, id: PodId, now: Time, lap: &mut dyn FnMut(&Sym, Point)) {
        let pod = self.cache.pod(id).clone();
        let Some(profile) = self.profiles.get_mut(&pod.shape.scheduler) else {
            return self.admit(id, "", now);
        };
        let (reason, message) = if let Some(message) = profile.unsupported(&pod) {
            // Nothing in the cluster can help, but the timer keeps its event fresh.
            self.queue.park(id, &pod, FilterSet::default(), false, now);
            ("Unsupported", message)
        } else {
            let known = if self.diagnoses.is_empty() { None } else { self.diagnoses.get(&pod.likeness()).cloned() };
            let diagnosis = if let Some(diagnosis) = known {
                diagnosis
            } else {
                let feasible = profile.feasible(&pod, &self.cache);
                lap(&profile.name, Point::Filter);
                if !feasible.is_empty()
                    && let Some(node) = profile.choose(&pod, &feasible, &self.cache, self.seed)
                {
                    lap(&profile.name, Point::Score);
                    return self.assume(id, node, now);
                }
                let diagnosis = profile.diagnose(&pod, &self.cache);
                self.diagnoses.insert(pod.likeness(), diagnosis.clone());
                diagnosis
            };
            self.queue.park(id, &pod, diagnosis.rejected_by, profile.watches_arrivals(diagnosis.rejected_by), now);
            ("Unschedulable", diagnosis.message)
        };
        self.report(id, reason, message.clone(), now);
        let outcome = Outcome::Unschedulable(message);
        self.effects.push(Effect::Note(Note::Attempted { pod, outcome, binding: Duration::ZERO }));
    }

    fn report(&mut self, id: PodId, reason: &str, message: Sym, now: Time) {
        self.reports.want(id, self.cache.pod(id), Condition { reason: reason.into(), message }, now);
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
            self.diagnoses.clear();
            for change in &changes {
                let is_arrival = matches!(change, Change::PodArrived(_));
                self.queue.wake(is_arrival, cause_of(change), now, |pod, rejected_by| {
                    let profile = self.profiles.get(&pod.shape.scheduler);
                    profile.is_some_and(|profile| profile.wakes(pod, rejected_by, change, &self.cache))
                });
            }
            self.review_permits(now);
        }
    }
}

fn cause_of(change: &Change) -> &'static str {
    match change {
        Change::Node(_) => "NodeUpdate",
        Change::NodeRemoved => "NodeDelete",
        Change::PodArrived(_) => "AssignedPodAdd",
        Change::PodLeft(..) => "AssignedPodDelete",
        Change::NamespaceLabels => "NamespaceUpdate",
        Change::Groups(_) => "SelectorUpdate",
    }
}
