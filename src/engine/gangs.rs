//! What is known of each gang beyond its members: whether it has run, and what to do while it is short of them.

use std::time::Duration;

use foldhash::HashMap;

use super::{binding::Binder, context::Context, gang_permit::GangPermit};
use crate::{
    cache::{GangMembers, PodId},
    framework::GangRules,
    model::{Condition, Key, Kind, Reason, Time, show_duration},
    placement::{Diagnosis, GangStart, PodSet},
};

/// A controller makes a gang's pods one by one, and the first of them need not be told that the rest are missing.
const TIME_TO_CREATE: Duration = Duration::from_secs(1);
/// A new count of members has to last this long for each of them, before their reasons are written again.
const TIME_FOR_A_WRITE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct GangState {
    pub first_seen: Time,
    /// Since when some of its members have been placed, but too few.
    short_since: Option<Time>,
    /// It has been bound whole, and some of it is still there.
    pub has_run: bool,
    pub has_ended: bool,
    /// A profile of berth's has had a member.
    pub is_ours: bool,
    permit: Option<GangPermit>,
    /// Why it last could not start.
    pub last_failure: Option<Condition>,
    /// How many members waited when it was last found incomplete, and when that count is to be written to them all.
    waiting_members: usize,
    count_is_due_at: Time,
}

/// A gang that has the members to be tried.
pub(super) struct GangAttempt {
    pub pods: PodSet,
    /// Until when it may stay partly bound, if there is a limit.
    pub repair_by: Option<Time>,
    /// That time has passed. These members are evicted unless the rest can start now.
    pub to_release: Option<Vec<PodId>>,
    /// The start of its message, if it has run and has lost members.
    pub breakage: Option<String>,
}

#[derive(Default)]
pub(super) struct GangStates(HashMap<Key, GangState>);

fn can_start(id: PodId, ctx: &Context) -> bool {
    let pod = ctx.cluster.pod(id);
    ctx.profiles.get(&pod.shape.scheduler).is_some_and(|profile| profile.gangs.is_some() && !profile.gates(pod))
        && pod.shape.unsupported.is_none()
        && !ctx.queue.is_backing_off_after_error(id)
}

/// The PodGroup's `scheduleTimeoutSeconds`.
fn timeout(key: &Key, ctx: &Context) -> Option<Duration> {
    ctx.cluster.gangs().pod_group(key)?.timeout_seconds.map(|seconds| Duration::from_secs(seconds.into()))
}

/// Whether the gang is short because its start was cut off. A member that was made after the others had started
/// stands in for one that ran, and is no reason to stop them.
fn was_cut_off(gang: &GangMembers, pods: &PodSet, ctx: &Context) -> bool {
    let start = gang.placed.iter().map(|id| ctx.cluster.pod(*id).start_time()).min().unwrap_or(u32::MAX);
    let was_there = |id: &&PodId| ctx.cluster.pod(**id).status.as_ref().is_some_and(|status| status.created <= start);
    pods.members.iter().filter(was_there).count() >= pods.need
}

impl GangStates {
    pub fn get(&self, key: &Key) -> Option<&GangState> {
        self.0.get(key)
    }

    fn state(&mut self, key: &Key, now: Time) -> &mut GangState {
        self.0.entry(key.clone()).or_insert_with(|| GangState { first_seen: now, ..GangState::default() })
    }

    /// The members to try in the turn of the member `id`, or why the gang cannot be tried. `None` if that one may start alone.
    pub fn prepare(
        &mut self,
        id: PodId,
        key: &Key,
        rules: &GangRules,
        ctx: &Context,
    ) -> Result<Option<GangAttempt>, Diagnosis> {
        let (now, gang) = (ctx.now(), ctx.cluster.gang_members(key));
        let state = self.state(key, now);
        let short_since = (!gang.placed.is_empty() && gang.is_short()).then(|| *state.short_since.get_or_insert(now));
        let repair_by = short_since.map(|since| since + timeout(key, ctx).unwrap_or(rules.repair_within));
        let (is_overdue, repair_by) = (repair_by.is_some_and(|by| by <= now), repair_by.filter(|by| *by > now));
        if ctx.cluster.is_down(key.kind()) {
            let what = match key.kind() {
                Kind::Workload => "the Workloads",
                kind if kind.is_job() => "the pod's owner",
                _ => "the PodGroups",
            };
            return Err(Diagnosis::held(
                Reason::WaitingForGang,
                &format!("berth cannot read {what} just now; its /readyz says why"),
            ));
        }
        let ready = gang.unplaced.iter().copied().filter(|id| can_start(*id, ctx)).collect();
        let start = GangStart { key, gang: &gang, ready, accepts_fewer: state.has_run && is_overdue };
        let pods = start.pod_set(id, &ctx.cluster).map_err(|mut why| {
            repair_by.into_iter().filter(|_| state.has_run).for_each(|by| why.retry_by(by));
            why
        })?;
        let Some(pods) = pods else { return Ok(None) };
        let Some(short_since) = short_since else {
            return Ok(Some(GangAttempt { pods, repair_by: None, to_release: None, breakage: None }));
        };

        let is_broken = state.has_run || !was_cut_off(&gang, &pods, ctx);
        let (repair_by, must_release) = if is_broken {
            let release_at = rules.release_broken_after.map(|after| short_since + after);
            (release_at.filter(|at| *at > now), release_at.is_some_and(|at| at <= now))
        } else {
            (repair_by, is_overdue)
        };
        let breakage = is_broken.then(|| {
            let (name, placed, min) = (key.full_name(), gang.placed.len(), gang.min.unwrap_or_default());
            let release = rules
                .release_broken_after
                .map(|after| format!(", which are evicted if that lasts {}", show_duration(after.as_secs())));
            format!(
                "the gang {name} is broken: it has only {placed} of the {min} members that it needs{}",
                release.unwrap_or_default()
            )
        });
        Ok(Some(GangAttempt { pods, repair_by, to_release: must_release.then_some(gang.placed), breakage }))
    }

    /// Set while the gang is so new that its controller may still be creating members.
    pub fn is_being_created_until(&self, key: &Key, now: Time) -> Option<Time> {
        Some(self.get(key)?.first_seen + TIME_TO_CREATE).filter(|until| *until > now)
    }

    /// An incomplete gang's reason counts its members, and a large gang gains or loses them one by one. This returns
    /// until when the count is too new to be worth a write for every member.
    pub fn follow_count(&mut self, key: &Key, ctx: &mut Context) -> Option<Time> {
        let (now, count) = (ctx.now(), ctx.cluster.gang_members(key).unplaced.len());
        let state = self.state(key, now);
        if state.waiting_members != count {
            // While an earlier count is not due yet, every member is already parked with a time to try again.
            ctx.news.touch_gang(Some(key).filter(|_| state.count_is_due_at <= now), true);
            state.waiting_members = count;
            state.count_is_due_at = now + TIME_TO_CREATE.max(TIME_FOR_A_WRITE * count as u32);
        }
        Some(state.count_is_due_at).filter(|due| *due > now)
    }

    pub fn record_failure(&mut self, key: &Key, why: &Diagnosis) {
        if let Some(state) = self.0.get_mut(key) {
            state.last_failure = Some(why.reason().because(why.message.clone()));
        }
    }

    /// Holds the binds of the members that are about to be assumed, until they are all ready.
    pub fn start_permit(&mut self, key: &Key, starting: usize, is_surplus: bool, ctx: &mut Context) {
        let (now, placed) = (ctx.now(), ctx.cluster.gang_members(key).placed.len());
        let state = self.state(key, now);
        // Members above the minimum that come while the others wait for their permits wait with them.
        if state.permit.as_ref().is_none_or(|permit| permit.deadline().is_none()) || !is_surplus {
            state.permit =
                Some(GangPermit::new(placed, starting, timeout(key, ctx).map_or(Time::MAX, |timeout| now + timeout)));
        }
        state.last_failure = None;
        ctx.news.touch_gang(Some(key), false);
    }

    /// If a member that is assumed now has to wait for the others: until when.
    pub fn permit_deadline(&self, key: &Key) -> Option<Time> {
        self.get(key)?.permit.as_ref()?.deadline()
    }

    /// Follows a change in the gang's members. Returns whether it still waits to start, or to be completed.
    pub fn review(&mut self, key: &Key, wake: bool, binder: &mut Binder, ctx: &mut Context) -> bool {
        let (cluster, now) = (&ctx.cluster, ctx.now());
        if !cluster.gangs().contains(key) {
            self.0.remove(key);
            ctx.order.urgent_gangs.remove(key);
            return false;
        }
        let gang = cluster.gang_members(key);
        let bound = gang.placed.iter().filter(|id| binder.progress(**id).is_none()).count();
        let is_whole = |count| gang.min.is_some_and(|min| count >= min);
        let is_served = |id: &PodId| {
            ctx.profiles.get(&cluster.pod(*id).shape.scheduler).is_some_and(|profile| profile.gangs.is_some())
        };
        let has_started = cluster.gangs().pod_group(key).is_some_and(|group| group.has_started);
        let has_members = cluster.gangs().has_members(key);
        // An eviction may yet be called off.
        let is_leaving = has_members && gang.placed.is_empty() && gang.unplaced.is_empty();

        let state = self.state(key, now);
        let had_run = state.has_run;
        state.has_run = (bound > 0 && (had_run || has_started || is_whole(bound))) || (had_run && is_leaving);
        state.has_ended = !has_members && (had_run || state.has_ended);
        state.is_ours |= gang.placed.iter().chain(&gang.unplaced).any(is_served);
        state.short_since.take_if(|_| bound == 0 || is_whole(bound));
        let urgent = &mut ctx.order.urgent_gangs;
        let is_urgent = bound > 0 && !is_whole(gang.placed.len());
        let has_changed = if is_urgent { urgent.insert(key.clone()) } else { urgent.remove(key) };
        for &id in &gang.unplaced {
            if has_changed {
                ctx.reassign(id);
            }
            if wake {
                ctx.queue.wake_pod(id, "GangUpdate", now);
            }
        }
        state.permit = state.permit.take().and_then(|permit| permit.review(key, &gang, binder, ctx));
        !gang.unplaced.is_empty() && !is_whole(gang.placed.len())
    }
}
