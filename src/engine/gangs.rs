//! One try at placing a gang, and what is done for one that does not fit.
//!
//! Any member's turn is the whole gang's. A gang that does not fit holds nothing, until it is owed room: then its members
//! get *loose* nominations, which keep what comes free on their nodes.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashMap;

use super::{Engine, launches::Launch, ways::Way};
use crate::{
    cache::{GangMembers, PodId},
    model::{Condition, Key, Reason, Time},
    placement::{Diagnosis, Party, Planner, Seat, muster, try_gang},
    plugins::GangRules,
};

/// A controller makes a gang's pods one by one, and the first of them need not be told that the rest are missing.
const GATHERING: Duration = Duration::from_secs(1);

/// In the units of `Planner::work`.
const COSTLY: usize = 50_000;

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub(super) struct GangState {
    pub first_seen: Time,
    /// Since when it has had the members to start, but no room.
    pub starving_since: Option<Time>,
    /// Since when some of its members have been placed, but too few.
    pub short_since: Option<Time>,
    /// It has been bound whole, and some of it is still there.
    pub has_run: bool,
    pub has_ended: bool,
    /// A profile of berth's has had a member.
    pub is_ours: bool,
    pub is_urgent: bool,
    pub launch: Option<Launch>,
    /// Why it last could not start.
    pub last_word: Option<Condition>,
}

#[derive(Default)]
pub(super) struct Gangs {
    pub states: HashMap<Key, GangState>,
    /// The gangs to look at again, each with whether its parked members are to be tried again.
    pub due: BTreeMap<Key, bool>,
    /// The starving gang that room is kept for.
    pub holder: Option<Key>,
}

impl Gangs {
    pub fn is_urgent(&self, key: &Key) -> bool {
        self.states.get(key).is_some_and(|state| state.is_urgent)
    }

    pub fn state(&mut self, key: &Key, now: Time) -> &mut GangState {
        self.states.entry(key.clone()).or_insert_with(|| GangState { first_seen: now, ..GangState::default() })
    }

    pub fn touch(&mut self, key: Option<&Key>, wake_pod: bool) {
        key.into_iter().for_each(|key| *self.due.entry(key.clone()).or_default() |= wake_pod);
    }
}

impl Engine {
    fn can_start(&self, id: PodId) -> bool {
        let pod = self.cache.pod(id);
        let profile = self.profiles.get(&pod.shape.scheduler);
        profile.is_some_and(|profile| profile.gangs.is_some() && !profile.gates(pod))
            && pod.shape.unsupported.is_none()
            && !self.queue.is_cooling_off(id)
    }

    /// Returns false if the gang has its minimum, so that the pod is placed like any other.
    pub(super) fn attempt_gang(&mut self, id: PodId, key: &Key, rules: GangRules, now: Time) -> bool {
        let roll = self.cache.roll(key);
        let timeout = self
            .cache
            .pod_group(key)
            .and_then(|group| group.timeout_seconds)
            .map(|seconds| Duration::from_secs(seconds.into()));
        let state = self.gangs.state(key, now);
        let is_short = !roll.placed.is_empty() && roll.min.is_some_and(|min| roll.placed.len() < min);
        let repair_by =
            is_short.then(|| *state.short_since.get_or_insert(now) + timeout.unwrap_or(rules.repair_within));
        let (is_overdue, has_run) = (repair_by.is_some_and(|by| by <= now), state.has_run);

        let waiting = roll.unplaced.iter().copied().filter(|id| self.can_start(*id)).collect();
        let party = match self.muster(key, &roll, waiting, has_run && is_overdue) {
            Ok(None) => return false,
            Ok(Some(party)) => party,
            Err(mut why) => {
                repair_by.into_iter().filter(|_| has_run && !is_overdue).for_each(|by| why.retry_by(by));
                self.await_members(id, key, why, now);
                return true;
            }
        };
        if self.gang_awaits_hook(id, &party.members, now) {
            return true;
        }
        party
            .members
            .iter()
            .filter(|other| **other != id)
            .for_each(|other| self.queue.start_attempt(*other, true, now));

        let must_release = is_overdue && !has_run && self.is_torn(&roll, &party);
        let binds_fail = party.members.iter().any(|id| self.queue.errors_in_a_row(*id) > 0);
        let mut planner = Planner::new(&mut self.profiles, &self.hints);
        let tried = if must_release && binds_fail {
            Err(Diagnosis::held(
                Reason::WaitingForGang,
                &format!("the binds of the gang {:?} keep failing", key.name().1),
            ))
        } else {
            try_gang(key, &party, &mut planner, true, &mut self.cache)
        };
        let mut work = planner.work;
        let mut why = match tried {
            Ok((seats, price)) => {
                self.launch(key, &party, (&seats, price), timeout, now);
                return true;
            }
            Err(why) => why,
        };

        let (mut promised, mut kept) = (Vec::new(), Vec::new());
        if must_release {
            self.release_gang(party.members[0], &roll.placed, &mut why, now);
        } else if !why.is_final {
            match self.seek_way(&party, &mut why, &mut work, now) {
                Way::TryAgain => return true,
                Way::Promised(seats) => promised = seats,
                Way::None => kept = self.reserve(key, &party, rules, is_short, &mut why, &mut work),
            }
        } else {
            party.members.iter().for_each(|id| self.cancel_plan(*id));
        }
        if kept.is_empty() {
            self.yield_reservation(key);
        }
        repair_by.into_iter().filter(|_| !has_run && !is_overdue).for_each(|by| why.retry_by(by));
        why.was_costly = work > COSTLY;
        self.remember(key, &why, now);
        self.turn_down_party(&party, &why, &promised, &kept, now);
        true
    }

    fn muster(
        &self,
        key: &Key,
        roll: &GangMembers,
        waiting: Vec<PodId>,
        makes_do: bool,
    ) -> Result<Option<Party>, Diagnosis> {
        if !self.feeds.is_current(key.kind()) {
            return Err(Diagnosis::held(
                Reason::WaitingForGang,
                "berth cannot read the PodGroups just now; its /readyz says why",
            ));
        }
        let party = muster(key, roll, waiting, makes_do, &self.cache)?;
        let mut members = party.iter().flat_map(|party| &party.members);
        if members.any(|id| self.consultations.filters(self.cache.pod(*id))) {
            return Err(Diagnosis::held(
                Reason::Unsupported,
                "berth does not place a gang whose pods an extender filters",
            ));
        }
        Ok(party)
    }

    fn remember(&mut self, key: &Key, why: &Diagnosis, now: Time) {
        self.gangs.state(key, now).last_word = Some(why.reason().because(why.message.clone()));
        self.statuses.touch(key);
    }

    /// Parks the one member, of a gang that cannot be tried.
    fn await_members(&mut self, id: PodId, key: &Key, mut why: Diagnosis, now: Time) {
        self.yield_reservation(key);
        self.cancel_plan(id);
        let state = self.gangs.state(key, now);
        state.starving_since = None;
        let gathered_by = state.first_seen + GATHERING;
        if now < gathered_by && !self.reports.has(id) && why.held_as == Some(Reason::WaitingForGang) {
            why.retry_by(gathered_by);
            return self.park(id, &why, None, now);
        }
        self.remember(key, &why, now);
        self.turn_down(id, &why, None, now);
    }

    /// Whether the gang is short because its start was cut off. A member that was made after the others had started
    /// stands in for one that ran, and is no reason to stop them.
    fn is_torn(&self, roll: &GangMembers, party: &Party) -> bool {
        let start = roll.placed.iter().filter_map(|id| self.cache.pod(*id).started).min().unwrap_or(u32::MAX);
        let was_there =
            |id: &&PodId| self.cache.pod(**id).status.as_ref().is_some_and(|status| status.created <= start);
        party.members.iter().filter(was_there).count() >= party.need
    }

    /// The nodes to keep room on, if the gang is short of members that run, or the oldest that starves.
    fn reserve(
        &mut self,
        key: &Key,
        party: &Party,
        rules: GangRules,
        is_short: bool,
        why: &mut Diagnosis,
        work: &mut usize,
    ) -> Vec<Seat> {
        let now = self.cache.now;
        let since = *self.gangs.state(key, now).starving_since.get_or_insert(now);
        let is_older = |holder: &Key| {
            self.gangs
                .states
                .get(holder)
                .and_then(|state| state.starving_since)
                .is_some_and(|other| (other, holder) < (since, key))
        };
        if !is_short && now < since + rules.reserve_after {
            why.retry_by(since + rules.reserve_after);
            return Vec::new();
        }
        if !is_short && self.gangs.holder.as_ref().is_some_and(is_older) {
            return Vec::new();
        }
        let mut planner = Planner::new(&mut self.profiles, &self.hints);
        let seats = planner.reserve(party, &mut self.cache).unwrap_or_default();
        *work += planner.work;
        if !seats.is_empty() {
            why.message = format!("{} Room that comes free is being kept for the gang.", why.message).into();
            if !is_short && self.gangs.holder.as_ref() != Some(key) {
                let younger = self.gangs.holder.replace(key.clone());
                self.gangs.touch(younger.as_ref(), true);
                self.gangs.touch(Some(key), false);
            }
        }
        seats
    }

    /// Lets the next starving gang have room kept for it, if this one had.
    pub(super) fn yield_reservation(&mut self, key: &Key) {
        if self.gangs.holder.take_if(|holder| holder == key).is_some() {
            self.gangs.touch(Some(key), false);
            let starving =
                self.gangs.states.iter().filter(|(other, state)| state.starving_since.is_some() && *other != key);
            self.gangs.due.extend(starving.map(|(other, _)| (other.clone(), true)));
        }
    }
}
