//! Moves running pods, for the profiles that have Consolidation.
//!
//! All that a plan holds is in memory: its reservations, and the mark that keeps new pods off its node. So a restart
//! leaves nothing behind but the old pods of surge moves, which `surges.rs` finds again.

mod deletion_costs;
mod log;
mod passes;
mod plan;
mod surges;
mod waiting_pods;

use std::{collections::VecDeque, time::Duration};

use foldhash::{HashMap, HashSet};

use self::{
    log::MoveLog,
    passes::ProfileMoves,
    plan::{Executor, MovePlan},
    surges::Surges,
};
use super::{Call, NodeEvent, NodeEventKind, Note, Reply, context::Context, evictions::Evictor};
use crate::{
    cache::{Cache, PodId},
    consolidation::MovePlanner,
    model::{EquivalenceKey, PodEdit, Sym, Time, WorkloadName},
};

/// The first wait after a plan is abandoned, unless the settling time is longer. It doubles with each in a row.
const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const MAX_BACKOFF: Duration = Duration::from_hours(6);
/// How long no pods are moved for a waiting pod like one that moves have failed.
const WAITING_POD_BACKOFF: Duration = Duration::from_mins(10);

/// A node that is not to be emptied for now.
#[derive(Default)]
struct SparedNode {
    until: Time,
    /// How many plans for it have been abandoned in a row.
    failures: u32,
}

#[derive(Default)]
pub(super) struct Mover {
    /// By name.
    profiles: Vec<ProfileMoves>,
    plans: Vec<MovePlan>,
    moving: HashSet<WorkloadName>,
    spared: HashMap<Sym, SparedNode>,
    no_moves_for: HashMap<EquivalenceKey, Time>,
    surges: Surges,
    log: MoveLog,
    due: VecDeque<Call>,
    /// The cluster's revision and the time when the plans were last looked at. `None` has them looked at again.
    reviewed_at: Option<(u64, Time)>,
}

fn backoff(failures: u32, planner: &MovePlanner) -> Duration {
    FIRST_BACKOFF.max(planner.rules.settle).saturating_mul(2_u32.saturating_pow(failures - 1)).min(MAX_BACKOFF)
}

fn node_event(planner: &MovePlanner, node: &Sym, kind: NodeEventKind, message: String, ctx: &mut Context) {
    ctx.reports.post(Call::NodeEvent(NodeEvent {
        profile: planner.profile.clone(),
        node: node.clone(),
        kind,
        message,
    }));
}

impl Mover {
    /// Takes up the profiles in `ctx`. A plan that was made under the old ones is abandoned.
    pub fn configure(&mut self, evictor: &mut Evictor, ctx: &mut Context) {
        self.abandon_all("the config has changed", evictor, ctx);
        self.profiles = ctx.profiles.values().filter_map(MovePlanner::of).map(ProfileMoves::new).collect();
        self.profiles.sort_by_key(|state| state.planner.profile.clone());
    }

    pub fn stop(&mut self, evictor: &mut Evictor, ctx: &mut Context) {
        self.abandon_all("berth is stopping", evictor, ctx);
        self.due.clear();
        if ctx.leads(ctx.now()) {
            self.surges.undo_all(&mut self.due, &ctx.cluster);
        }
    }

    fn abandon_all(&mut self, why: &str, evictor: &mut Evictor, ctx: &mut Context) {
        while !self.plans.is_empty() {
            self.end_plan(0, Some(why.into()), evictor, ctx);
        }
    }

    fn needs_log(&self) -> bool {
        self.profiles
            .iter()
            .any(|state| !state.planner.rules.is_dry_run && state.planner.rules.max_moves_per_hour.is_some())
    }

    /// Whether the windows and the hourly limit let so many more moves start.
    fn may_move(&self, planner: &MovePlanner, count: usize, cache: &Cache) -> bool {
        let planned = || {
            self.plans
                .iter()
                .filter(|plan| plan.planner.profile == planner.profile)
                .map(MovePlan::unlogged)
                .sum::<usize>()
        };
        let is_within = |limit| {
            self.log
                .count(&planner.profile, cache.wall_clock())
                .is_some_and(|made| made.saturating_add(planned() + count) <= limit)
        };
        planner.rules.is_open(cache.wall_clock()) && planner.rules.max_moves_per_hour.is_none_or(is_within)
    }

    #[cfg(test)]
    pub fn plan_count(&self) -> usize {
        self.plans.len()
    }

    pub fn has_work(&self, ctx: &Context) -> bool {
        !self.plans.is_empty() || self.profiles.iter().any(|state| state.has_work(&ctx.cluster))
    }

    pub fn next_deadline(&self, now: Time, ctx: &Context) -> Option<Time> {
        let passes = self.profiles.iter().filter(|state| self.may_plan(state)).map(|state| state.due_at(&ctx.cluster));
        let log = self.log.due_at().filter(|_| self.needs_log());
        let all =
            passes.chain(log).chain(self.plans.iter().map(|plan| plan.deadline)).chain(self.surges.next_deadline(now));
        all.filter(|at| *at > now).min()
    }

    pub fn follow_new_pod(&mut self, id: PodId, ctx: &mut Context) {
        if ctx.cluster.pod(id).workload().is_some_and(|workload| self.moving.contains(workload)) {
            self.plans.iter_mut().for_each(|plan| plan.follow_new_pod(id, ctx));
        }
    }

    /// Takes each plan and each surge move as far as the cluster now allows. Only a leader with a current cache calls it.
    pub fn advance(&mut self, evictor: &mut Evictor, ctx: &mut Context) {
        if let Some(kind) = ctx.cluster.outage_for_moves().filter(|_| !self.plans.is_empty()) {
            self.abandon_all(&super::feeds::cannot_watch(kind), evictor, ctx);
        }
        let seen = Some((ctx.revisions.all, ctx.now()));
        if std::mem::replace(&mut self.reviewed_at, seen) == seen {
            return;
        }
        for index in (0..self.plans.len()).rev() {
            let mut executor = Executor { evictor, log: &mut self.log, due: &mut self.due, moving: &mut self.moving };
            match self.plans[index].advance(&mut executor, ctx) {
                Ok(false) => {}
                outcome => self.end_plan(index, outcome.err(), evictor, ctx),
            }
        }
        self.surges.advance(&mut self.due, evictor, ctx);
        if self.needs_log() {
            self.log.next_call(ctx.now()).into_iter().for_each(|call| self.due.push_front(call));
        }
    }

    /// `failure` says why the plan is abandoned, unless it is finished.
    fn end_plan(&mut self, index: usize, failure: Option<String>, evictor: &mut Evictor, ctx: &mut Context) {
        let (plan, now) = (self.plans.remove(index), ctx.now());
        plan.release(&mut Executor { evictor, log: &mut self.log, due: &mut self.due, moving: &mut self.moving }, ctx);
        let planner = &plan.planner;
        if let Some(state) = self.profiles.iter_mut().find(|state| state.planner.profile == planner.profile) {
            state.planned_for = None;
            // The cause may be one that the next node's pods share, such as a registry that is down.
            if failure.is_some() && plan.has_disrupted() {
                state.failures = state.failures.saturating_add(1);
                state.not_before = now + backoff(state.failures, planner);
            } else if failure.is_none() {
                state.failures = 0;
            }
        }
        match (plan.node(), &failure) {
            (Some(node), Some(why)) => {
                let spared = self.spared.entry(node.clone()).or_default();
                spared.failures = spared.failures.saturating_add(1);
                spared.until = now + backoff(spared.failures, planner);
                node_event(
                    planner,
                    node,
                    NodeEventKind::EmptyingAbandoned,
                    format!("Stopped emptying the node, because {why}."),
                    ctx,
                );
            }
            (Some(node), None) => {
                self.spared.remove(node);
                node_event(
                    planner,
                    node,
                    NodeEventKind::Emptied,
                    "All its pods but daemon pods have been moved.".into(),
                    ctx,
                );
            }
            (None, _) => {}
        }
        // Should these pods still not fit, they turn to preemption or to an autoscaler.
        for (id, _) in plan.arrivals() {
            if let Some(pod) = ctx.cluster.get(*id).filter(|_| failure.is_some()) {
                self.no_moves_for.insert(pod.equivalence_key(), now + WAITING_POD_BACKOFF);
            }
            ctx.queue.wake_pod(*id, "ReservationUpdate", now);
        }
        ctx.outbox.note(Note::MovePlanEnded { profile: planner.profile.clone(), node: plan.node().cloned(), failure });
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn next_call(&mut self) -> Option<Call> {
        self.due.pop_front()
    }

    pub fn answered(&mut self, call: &Call, reply: Reply, ctx: &Context) {
        self.reviewed_at = None;
        match (call, reply) {
            (Call::EditPod { edit: PodEdit::Detach { .. }, .. }, Reply::Throttled(_)) => {
                self.due.push_back(call.clone());
            }
            (Call::EditPod { pod, edit: PodEdit::Detach { .. } }, Reply::Failed { message, .. }) => {
                self.plans.iter_mut().for_each(|plan| plan.detach_failed(&pod.uid, &message));
            }
            // `surges.rs` and the next pass each repeat what is still needed.
            (Call::EditPod { .. }, _) => {}
            (_, reply) => {
                self.log.answered(reply, ctx.now());
                self.profiles
                    .iter_mut()
                    .filter(|_| matches!(call, Call::ReadMoveLog))
                    .for_each(|state| state.planned_for = None);
            }
        }
    }
}
