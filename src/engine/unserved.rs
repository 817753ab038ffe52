//! Pending pods that were meant for berth, but whose `schedulerName` is a dropped profile or a misspelt one.
//!
//! Such a name could also be that of another scheduler, such as a second release of berth. So these pods only get
//! events, never a condition, and none once another scheduler has been seen to act under their name.

use std::{collections::BTreeMap, time::Duration};

use foldhash::{HashMap, HashSet};

use super::{Engine, Event, EventKind, context::Context, reports::REPEAT_EVENT_AFTER, timers::Timers};
use crate::{
    cache::PodId,
    config::near_miss,
    model::{Sym, Time},
};

/// How long another scheduler gets to bind a pod or write its condition, before berth takes the pod to have none.
const GRACE: Duration = Duration::from_secs(5);

/// How many pods name a profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ProfileUse {
    pub running: usize,
    pub pending: usize,
}

#[derive(Default)]
pub(super) struct Unserved {
    profiles: Vec<Sym>,
    /// The profiles that an earlier config of this process had.
    dropped: HashSet<Sym>,
    /// The dropped or misspelt names that another scheduler has turned out to have.
    foreign: HashSet<Sym>,
    /// Each pod with whether it was berth's until a reload. A bind or a condition of such a pod may be berth's own.
    waiting: HashMap<PodId, bool>,
    /// Those of `waiting` whose grace has ended, each with its `schedulerName`, and how many there are of each name.
    overdue: HashMap<PodId, Sym>,
    counts: BTreeMap<Sym, usize>,
    timers: Timers<PodId>,
}

impl Unserved {
    /// Takes the names of a new config's profiles.
    pub fn configure(&mut self, profiles: Vec<Sym>, ctx: &Context) {
        let old = std::mem::replace(&mut self.profiles, profiles);
        self.dropped.extend(old.iter().cloned());
        self.dropped.retain(|name| !self.profiles.contains(name));
        self.foreign.retain(|name| !self.profiles.contains(name));
        for id in ctx.cluster.pod_ids() {
            let pod = ctx.cluster.pod(id);
            if pod.node.is_none() && old.contains(&pod.shape.scheduler) && self.dropped.contains(&pod.shape.scheduler) {
                self.waiting.insert(id, true);
                // A pod that berth has reported on gets its first event with its last condition.
                let has_event = ctx.reports.has(id);
                if has_event {
                    self.count(id, &pod.shape.scheduler);
                }
                self.timers.set(id, ctx.now() + if has_event { REPEAT_EVENT_AFTER } else { GRACE });
            }
            self.follow(id, ctx);
        }
    }

    /// Looks at a pod that is new or has changed.
    pub fn follow(&mut self, id: PodId, ctx: &Context) {
        let pod = ctx.cluster.pod(id);
        let name = &pod.shape.scheduler;
        let is_dropped = self.dropped.contains(name);
        if self.foreign.contains(name) || !(is_dropped || near_miss(name, &self.profiles).is_some()) {
            return self.forget(id);
        }
        let is_handled = pod.node.is_some() || pod.scheduler_condition().is_some();
        // A standby may reload before the leader does, and would take the leader's binds for another scheduler's.
        let is_by_another = !is_dropped || (self.waiting.get(&id) == Some(&false) && ctx.leads(ctx.now()));
        if is_handled && is_by_another {
            self.leave_to_another(name, ctx);
        } else if pod.node.is_some() || pod.terminating || pod.gated {
            self.forget(id);
        } else if let Some(was_berths) = self.waiting.get_mut(&id) {
            *was_berths |= is_handled;
        } else {
            self.waiting.insert(id, is_handled);
            self.timers.set(id, ctx.now() + GRACE);
        }
    }

    fn leave_to_another(&mut self, name: &Sym, ctx: &Context) {
        self.foreign.insert(name.clone());
        let has_name = |id: &PodId| ctx.cluster.get(*id).is_some_and(|pod| pod.shape.scheduler == *name);
        for id in Vec::from_iter(self.waiting.keys().copied().filter(has_name)) {
            self.forget(id);
        }
    }

    fn count(&mut self, id: PodId, name: &Sym) {
        if self.overdue.insert(id, name.clone()).is_none() {
            *self.counts.entry(name.clone()).or_default() += 1;
        }
    }

    pub fn forget(&mut self, id: PodId) {
        if self.waiting.remove(&id).is_some() {
            if let Some(name) = self.overdue.remove(&id) {
                self.counts.entry(name).and_modify(|count| *count -= 1);
            }
            self.timers.cancel(&id);
        }
    }

    /// Raises the events that are due. Only a synced leader calls this, so a standby has them due when it takes over.
    pub fn advance(&mut self, ctx: &mut Context) {
        let now = ctx.now();
        while let Some(id) = self.timers.pop_due(now) {
            let Some(pod) = ctx.cluster.get(id).cloned() else { continue };
            self.count(id, &pod.shape.scheduler);
            self.timers.set(id, now + REPEAT_EVENT_AFTER);
            let what = EventKind::Unserved { message: self.message(&pod.shape.scheduler).into() };
            ctx.reports.raise(Event { pod, at: now, what });
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    fn message(&self, name: &Sym) -> String {
        if let Some(meant) = near_miss(name, &self.profiles).filter(|_| !self.dropped.contains(name)) {
            return format!(
                "berth has no profile {name:?}; did you mean {meant:?}? Correct schedulerName and create the pod again."
            );
        }
        let profiles = Vec::from_iter(self.profiles.iter().map(|profile| &**profile)).join(", ");
        format!(
            "berth no longer has the profile {name:?}. Put it back in the config, or create the pod again with one of these as its schedulerName: {profiles}."
        )
    }
}

impl Engine {
    /// How many pods wait under each dropped or misspelt name. A name whose last pod has gone is given once more, with 0.
    pub fn take_unserved_counts(&mut self) -> BTreeMap<Sym, usize> {
        let counts = self.unserved.counts.clone();
        self.unserved.counts.retain(|_, count| *count > 0);
        counts
    }

    /// The profiles in force that some pod names, and that are not among those `kept`.
    pub fn used_profiles_except(&self, kept: &[Sym]) -> BTreeMap<Sym, ProfileUse> {
        let mut uses = BTreeMap::<Sym, ProfileUse>::new();
        for pod in self.ctx.cluster.pod_ids().map(|id| self.ctx.cluster.pod(id)) {
            if self.ctx.wants_placing(pod) && !kept.contains(&pod.shape.scheduler) {
                let counts = uses.entry(pod.shape.scheduler.clone()).or_default();
                counts.running += usize::from(pod.node.is_some());
                counts.pending += usize::from(pod.node.is_none());
            }
        }
        uses
    }
}
