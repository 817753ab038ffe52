//! One try at placing a pod, or the gang whose member it is.

use std::{sync::Arc, time::Duration};

use super::{Engine, feeds::cannot_watch, gangs::GangAttempt, starvation::Waiter};
use crate::{
    cache::PodId,
    config::Point,
    model::{Key, Pod, Reason, Sym},
    placement::{Decision, Diagnosis, Placement, PodSet, Profiles, decide},
};

/// Is told the profile and the extension point each time one ends.
pub(crate) type Lap<'a> = &'a mut dyn FnMut(&Sym, Point);

impl Engine {
    pub(super) fn attempt(&mut self, id: PodId, lap: Lap) {
        let ctx = &mut self.ctx;
        let Some(pod) = ctx.cluster.get(id).cloned() else { return };
        let is_resumed =
            ctx.queue.record(id).is_some_and(|it| it.extenders.is_some() || it.hook.asks > 0 || it.search.is_some());
        ctx.queue.start_attempt(id, !is_resumed, ctx.cluster.now);
        let Some(gang_rules) = ctx.profiles.get(&pod.shape.scheduler).map(|profile| profile.gangs.clone()) else {
            return ctx.admit(id, "");
        };
        let Some((key, rules)) = pod.gang().zip(gang_rules).filter(|_| pod.shape.unsupported.is_none()) else {
            return self.attempt_pod(id, &pod, lap);
        };
        match self.gangs.prepare(id, key, &rules, ctx) {
            Ok(None) => self.attempt_pod(id, &pod, lap),
            Ok(Some(gang)) => self.attempt_gang(id, key, gang),
            Err(why) => self.await_members(id, key, why),
        }
    }

    fn decide(&mut self, pods: &PodSet, lap: &mut dyn FnMut(Point)) -> Decision {
        let (mut placer, cluster) = self.ctx.placer();
        let mut decision = decide(cluster, &mut placer, pods, lap);
        if let Decision::Wait(diagnosis) = &mut decision {
            diagnosis.work += placer.work;
        }
        decision
    }

    /// Parks the pods if any of them needs a kind that berth cannot watch. They keep the room that is reserved for them.
    fn waits_for_watch(&mut self, pods: &PodSet) -> bool {
        let (cluster, profiles) = (&self.ctx.cluster, &self.ctx.profiles);
        let outage = |pod: &Arc<Pod>| profiles.get(&pod.shape.scheduler)?.outage_for(pod, cluster);
        let members = || pods.members.iter().find_map(|id| outage(cluster.pod(*id)));
        let Some(kind) = cluster.outages().next().and_then(|_| members()) else { return false };
        self.reject(pods, &Diagnosis::held(Reason::SchedulerError, &cannot_watch(kind)));
        true
    }

    fn attempt_pod(&mut self, id: PodId, pod: &Arc<Pod>, lap: Lap) {
        let pods = PodSet::lone(id);
        if self.waits_for_watch(&pods) {
            return;
        }
        let ctx = &mut self.ctx;
        let has_history = ctx.queue.record(id).is_some_and(|it| it.extenders.is_some() || it.search.is_some());
        let is_shareable = !has_history && ctx.cluster.reservations().of(id).is_none() && !self.searches.has(id);
        if is_shareable
            && !ctx.diagnoses.is_empty()
            && let Some(known) = ctx.diagnoses.get(&pod.equivalence_key()).cloned()
            && known.retry_at.is_none_or(|at| at > ctx.now())
        {
            return self.reserve_or_reject(pods, known);
        }

        // A hook and extenders are asked about the feasible nodes. The pod then takes its turn again, with their answers.
        let asks_hook = is_shareable && ctx.profiles.of(pod).hook.is_some();
        if (asks_hook || self.extenders.manage(pod)) && pod.shape.unsupported.is_none() {
            let feasible = ctx.profiles.of(pod).feasible(pod, &ctx.cluster);
            if !feasible.is_empty()
                && ((asks_hook && self.hooks.holds_pod(id, &feasible, ctx))
                    || self.extenders.consult(id, &feasible, ctx))
            {
                return;
            }
        }
        match self.decide(&pods, &mut |point| lap(&pod.shape.scheduler, point)) {
            Decision::Wait(diagnosis) => self.make_room(pods, diagnosis, is_shareable),
            Decision::Place(_) if self.extenders.holds_for_binder(id, &mut self.ctx) => {}
            Decision::Place(placements) => placements.into_iter().for_each(|placement| self.assume(placement)),
        }
    }

    /// Any member's turn is the whole gang's.
    fn attempt_gang(&mut self, id: PodId, key: &Key, gang: GangAttempt) {
        let pods = gang.pods;
        if self.waits_for_watch(&pods) {
            return;
        }
        // A hook's round comes first, since a pod that has turned to its extenders joins none.
        let has_turned_to_extenders =
            self.ctx.queue.record(id).is_some_and(|it| it.extenders.is_some() || it.hints.is_advised_member);
        if (!has_turned_to_extenders && self.hooks.holds_gang(id, &pods.members, &mut self.ctx))
            || self.awaits_advice(id, &pods)
        {
            return;
        }
        let ctx = &mut self.ctx;
        for &other in pods.members.iter().filter(|other| **other != id) {
            ctx.queue.start_attempt(other, true, ctx.cluster.now);
        }
        let binds_fail = || pods.members.iter().any(|id| ctx.queue.errors_in_a_row(*id) > 0);
        let decision = if gang.to_release.is_some() && binds_fail() {
            let message = format!("the binds of the gang {} keep failing", key.full_name());
            Decision::Wait(Diagnosis::held(Reason::WaitingForGang, &message))
        } else {
            self.decide(&pods, &mut |_| {})
        };
        match decision {
            Decision::Place(placements) => {
                self.gangs.start_permit(key, placements.len(), pods.is_surplus, &mut self.ctx);
                self.starvation.forget(&Waiter::of(&pods), &mut self.ctx);
                // Every member is on its node before the first is asked for its permit, which may look at the others.
                placements.iter().for_each(|placement| self.ctx.cluster.assign(placement.pod, &placement.assignment));
                for &member in pods.members.iter().filter(|id| self.ctx.cluster.node_of(**id).is_none()) {
                    self.ctx.queue.resume(member);
                }
                pods.members.iter().for_each(|member| self.stop_making_room(*member));
                placements.into_iter().for_each(|placement| self.assume(placement));
            }
            Decision::Wait(mut diagnosis) => {
                gang.repair_by.into_iter().for_each(|by| diagnosis.retry_by(by));
                self.retry_if_advice_is_stale(&pods, &mut diagnosis);
                if let Some(breakage) = gang.breakage {
                    diagnosis.message = format!("{breakage}; {}", diagnosis.message).into();
                }
                match gang.to_release {
                    Some(placed) => {
                        pods.members.iter().for_each(|id| _ = self.binder.release(*id, false, &mut self.ctx));
                        self.evictor.release_gang(pods.leader(), placed, &mut diagnosis, &mut self.ctx);
                        self.reject_with_no_room(&pods, &diagnosis);
                    }
                    None => self.make_room(pods, diagnosis, false),
                }
            }
        }
    }

    /// Parks the one member, of a gang that cannot be tried.
    fn await_members(&mut self, id: PodId, key: &Key, mut why: Diagnosis) {
        let ctx = &mut self.ctx;
        self.starvation.forget(&Waiter::Gang(key.clone()), ctx);
        self.searches.cancel_for(id, ctx);
        self.evictor.cancel_preemption_for(id, ctx);
        self.binder.release(id, false, ctx);
        ctx.cluster.edit(|cache| cache.unreserve(id));
        let is_incomplete = why.held_as == Some(Reason::WaitingForGang);
        let is_quiet = is_incomplete && !ctx.reports.has(id);
        if let Some(until) = self.gangs.is_being_created_until(key, ctx.now()).filter(|_| is_quiet) {
            why.retry_by(until);
            return ctx.park(id, &why, Duration::ZERO);
        }
        self.gangs.record_failure(key, &why);
        self.statuses.touch(key);
        if let Some(due) = self.gangs.follow_count(key, ctx).filter(|_| is_incomplete) {
            why.retry_by(due);
            let reason = why.reason().because(why.message.clone()).reason;
            if ctx.cluster.pod(id).scheduler_condition().is_some_and(|shown| shown.reason == reason) {
                return ctx.park(id, &why, Duration::ZERO);
            }
        }
        ctx.reject_like(id, &ctx.cluster.pod(id).clone(), &why, Duration::ZERO);
    }

    fn assume(&mut self, placement: Placement) {
        let id = placement.pod;
        self.stop_making_room(id);
        let pod = self.ctx.cluster.pod(id);
        let (via, gang_deadline) =
            (self.extenders.binder(pod), pod.gang().and_then(|key| self.gangs.permit_deadline(key)));
        self.binder.assume(placement, via, gang_deadline, &mut self.ctx);
    }
}
