//! Keeps a gang's binds together, and follows each gang as its members come and go.
//!
//! No bind goes out until every member has its permit and its volumes. If one drops out before any has gone, all give
//! their room back. After that the rest go on, and the gang is repaired ahead of all other work.

use std::time::Duration;

use super::{Engine, binds::Readiness};
use crate::{
    cache::{GangMembers, PodId},
    model::{Key, Reason, Time},
    placement::{Party, Profiles, Seat},
};

pub(super) struct Launch {
    /// How many members were placed before it, and how many with it.
    before: usize,
    quorum: usize,
    /// Whether its binds may go out.
    is_cleared: bool,
    deadline: Option<Time>,
}

impl Engine {
    /// For members that are on their nodes in the cache already.
    pub(super) fn launch(
        &mut self,
        key: &Key,
        party: &Party,
        (seats, price): (&[Seat], Option<f64>),
        timeout: Option<Duration>,
        now: Time,
    ) {
        let quorum = self.cache.roll(key).placed.len();
        let state = self.gangs.state(key, now);
        let deadline = timeout.map(|timeout| now + timeout);
        state.launch = Some(Launch { before: quorum - seats.len(), quorum, is_cleared: false, deadline });
        (state.starving_since, state.last_word) = (None, None);
        self.yield_reservation(key);
        for &id in &party.members {
            self.cancel_eviction(id);
            if self.cache.node_of(id).is_none() {
                self.queue.resume(id);
            }
        }
        for &(id, node) in seats {
            let sale = price.and_then(|price| self.profiles.of(self.cache.pod(id)).sale(node, price, &self.cache));
            self.assume(id, node, sale, now);
        }
        self.gangs.touch(Some(key), false);
    }

    /// If a pod that is ready to be bound has to wait for its gang: until when, if there is a limit.
    pub(super) fn awaits_gang(&mut self, id: PodId) -> Option<Time> {
        let key = self.cache.pod(id).gang()?;
        let launch = self.gangs.states.get(key)?.launch.as_ref().filter(|launch| !launch.is_cleared)?;
        let deadline = launch.deadline.unwrap_or(Time::MAX);
        self.gangs.touch(Some(key), false);
        Some(deadline)
    }

    pub(super) fn review_gangs(&mut self, now: Time) {
        while let Some((key, wake_pod)) = self.gangs.due.pop_first() {
            if self.cache.has_gang(&key) {
                self.review_gang(&key, wake_pod, now);
            } else {
                self.yield_reservation(&key);
                self.gangs.states.remove(&key);
            }
            self.propagate(now);
        }
    }

    fn review_gang(&mut self, key: &Key, wake_pod: bool, now: Time) {
        let roll = self.cache.roll(key);
        let bound = roll.placed.iter().filter(|id| self.binds.readiness(**id).is_none()).count();
        let is_whole = |count| roll.min.is_some_and(|min| count >= min);
        let is_served = |id: &PodId| {
            self.profiles.get(&self.cache.pod(*id).shape.scheduler).is_some_and(|profile| profile.gangs.is_some())
        };
        let is_ours = roll.placed.iter().chain(&roll.unplaced).any(is_served);
        if roll.unplaced.is_empty() || is_whole(roll.placed.len()) {
            self.yield_reservation(key);
        }
        let holds_room = self.gangs.holder.as_ref() == Some(key);
        let has_started = self.cache.pod_group(key).is_some_and(|group| group.has_started);
        let has_members = self.cache.has_members(key);
        // An eviction may yet be called off.
        let is_leaving = has_members && roll.placed.is_empty() && roll.unplaced.is_empty();

        let state = self.gangs.state(key, now);
        let had_run = state.has_run;
        state.has_run = (bound > 0 && (had_run || has_started || is_whole(bound))) || (had_run && is_leaving);
        state.has_ended = !has_members && (had_run || state.has_ended);
        state.is_ours |= is_ours;
        state.short_since.take_if(|_| bound == 0 || is_whole(bound));
        state.starving_since.take_if(|_| roll.unplaced.is_empty());
        let is_urgent = holds_room || (bound > 0 && !is_whole(roll.placed.len()));
        if std::mem::replace(&mut state.is_urgent, is_urgent) != is_urgent {
            roll.unplaced.iter().for_each(|id| self.reline(*id));
        }
        if wake_pod {
            roll.unplaced.iter().for_each(|id| self.queue.wake_pod(*id, "GangUpdate", now));
        }
        self.statuses.touch(key);
        self.review_launch(key, &roll, now);
    }

    fn review_launch(&mut self, key: &Key, roll: &GangMembers, now: Time) {
        let Some(mut launch) = self.gangs.state(key, now).launch.take() else { return };
        let members = |wanted: &[Readiness]| {
            let is_wanted = |id: &PodId| self.binds.readiness(*id).is_some_and(|own| wanted.contains(&own));
            Vec::from_iter(roll.placed.iter().copied().filter(is_wanted))
        };
        let (unsent, ready) = (
            members(&[Readiness::Preparing, Readiness::AwaitsGang, Readiness::Queued]),
            members(&[Readiness::AwaitsGang]),
        );
        if unsent.is_empty() || (launch.is_cleared && roll.placed.len() - unsent.len() > launch.before) {
            return;
        }
        let is_complete = ready.len() == unsent.len();
        if roll.placed.len() < launch.quorum || (is_complete && !ready.iter().all(|id| self.may_go(*id))) {
            return unsent.into_iter().for_each(|id| _ = self.recall(id, now));
        }
        launch.is_cleared |= is_complete;
        self.gangs.state(key, now).launch = Some(launch);
        for id in ready {
            if is_complete {
                self.clear_to_bind(id);
            } else {
                let message = format!(
                    "the pod has a node, and others of the gang {:?} wait for a permit or a volume",
                    key.name().1
                );
                self.report(id, Reason::WaitingForGang, message.into(), now);
            }
        }
    }
}
