//! Carries out one plan of moves.
//!
//! ```text
//! reserve ─► wait for the workload and its budget ─► log ─► check the plan ─► evict or surge ─► replacement is ready
//! ```
//!
//! A workload has one pod moving at a time. A move is done only when its replacement is ready, so a workload that
//! cannot start a new pod loses one replica and no more.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::log::{Entry, MoveLog};
use crate::{
    cache::{Cache, PodId, ReservationKind},
    consolidation::{Blocker, Move, MovePlanner, Remainder, Rule},
    engine::{
        Call, Event, EventKind, Note,
        context::Context,
        evictions::{Evictor, PlanId},
    },
    eviction::Cause,
    framework::ClusterState,
    model::{AffinityKind, PodEdit, Sym, Time, Uid, WorkloadName},
    placement::Work,
};

pub(super) enum Goal {
    EmptyNode(Sym),
    /// The pods that still wait, with the nodes that are cleared for them.
    MakeRoom(Vec<(PodId, Sym)>),
}

/// What the plans share.
pub(super) struct Executor<'a> {
    pub evictor: &'a mut Evictor,
    pub log: &'a mut MoveLog,
    pub due: &'a mut VecDeque<Call>,
    /// The workloads that have a pod moving.
    pub moving: &'a mut HashSet<WorkloadName>,
}

struct StartedMove {
    planned: Move,
    /// `None` for a surge move, whose old pod `surges.rs` evicts.
    eviction: Option<PlanId>,
    replacement: Option<PodId>,
}

pub(super) struct MovePlan {
    pub planner: MovePlanner,
    pub goal: Goal,
    /// Each with its entry in the log, once it has one.
    waiting: Vec<(Move, Option<Entry>)>,
    started: Vec<StartedMove>,
    /// The old pods of the moves that are done.
    moved: Vec<PodId>,
    pub deadline: Time,
    /// Why it has to be abandoned, if a reply has shown that.
    failure: Option<String>,
}

fn has_left(id: PodId, cache: &Cache) -> bool {
    cache.get(id).is_none_or(|pod| pod.terminating)
}

impl MovePlan {
    /// Reserves the destinations, and keeps new pods off a node that is to be emptied.
    pub fn start(planner: MovePlanner, goal: Goal, moves: Vec<Move>, ctx: &mut Context) -> Self {
        ctx.cluster.edit(|cache| {
            moves.iter().for_each(|it| cache.reserve_for_replacement(&it.pod, &it.to));
            if let Goal::EmptyNode(node) = &goal {
                cache.emptying.push(node.clone());
            }
        });
        let (deadline, waiting) =
            (ctx.now() + planner.rules.move_timeout, moves.into_iter().map(|it| (it, None)).collect());
        Self { planner, goal, waiting, started: Vec::new(), moved: Vec::new(), deadline, failure: None }
    }

    pub fn node(&self) -> Option<&Sym> {
        if let Goal::EmptyNode(node) = &self.goal { Some(node) } else { None }
    }

    pub fn arrivals(&self) -> &[(PodId, Sym)] {
        if let Goal::MakeRoom(arrivals) = &self.goal { arrivals } else { &[] }
    }

    /// The moves that are not done.
    pub fn moves(&self) -> impl Iterator<Item = &Move> {
        self.waiting.iter().map(|(it, _)| it).chain(self.started.iter().map(|it| &it.planned))
    }

    /// How many of its moves the log does not have yet.
    pub fn unlogged(&self) -> usize {
        self.waiting.iter().filter(|(_, entry)| entry.is_none()).count()
    }

    pub fn has_disrupted(&self) -> bool {
        !(self.started.is_empty() && self.moved.is_empty())
    }

    /// One of the waiting pods has a node, or has gone, so no more pods are moved for them.
    pub fn stop_making_room(&mut self, id: PodId) {
        if let Goal::MakeRoom(arrivals) = &mut self.goal {
            arrivals.retain(|(other, _)| *other != id);
        }
    }

    pub fn detach_failed(&mut self, uid: &Uid, why: &str) {
        if let Some(it) = self.started.iter().find(|it| it.planned.pod.uid == *uid) {
            self.failure = Some(format!("the pod {} could not be taken out of its ReplicaSet: {why}", it.planned.pod));
        }
    }

    /// Gives a new pod the reserved place, if it is the replacement that a move waits for.
    pub fn follow_new_pod(&mut self, id: PodId, ctx: &mut Context) {
        let pod = ctx.cluster.pod(id).clone();
        let is_awaited =
            |it: &&mut StartedMove| it.replacement.is_none() && it.planned.pod.workload() == pod.workload();
        if let Some(StartedMove { planned, replacement, .. }) = self.started.iter_mut().find(is_awaited) {
            *replacement = Some(id);
            ctx.cluster.edit(|cache| {
                cache.unreserve_for_replacement(&planned.pod, &planned.to);
                if pod.node.is_none() {
                    cache.reserve(id, &planned.to, ReservationKind::Move);
                }
            });
        }
    }

    /// Returns whether the plan is finished, or why it has to be abandoned.
    pub fn advance(&mut self, executor: &mut Executor, ctx: &mut Context) -> Result<bool, String> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.follow_started(executor, ctx)?;
        let is_needless = self.node().is_none() && self.arrivals().is_empty();
        for (it, _) in
            Vec::from_iter(self.waiting.extract_if(.., |(it, _)| is_needless || has_left(it.id, &ctx.cluster)))
        {
            ctx.cluster.edit(|cache| cache.unreserve_for_replacement(&it.pod, &it.to));
        }
        self.check_goal(&ctx.cluster)?;
        self.start_moves(executor, ctx)?;
        // A waiting pod needs the old pods gone. An autoscaler waits for them by itself.
        let is_cleared = self.arrivals().is_empty() || self.moved.iter().all(|id| ctx.cluster.get(*id).is_none());
        if self.moves().next().is_none() && is_cleared {
            return Ok(true);
        }
        if ctx.now() < self.deadline {
            return Ok(false);
        }
        let timeout = self.planner.rules.move_timeout;
        let blocker = self.waiting.iter().find_map(|(it, _)| self.planner.eviction_blocker(it.id, &ctx.cluster));
        Err(match (self.started.first(), blocker) {
            (Some(it), _) => format!("the pod {} had no ready replacement within {timeout:?}", it.planned.pod),
            (None, Some(blocker)) => blocker.describe(&ctx.cluster),
            (None, None) => format!("no move was finished within {timeout:?}"),
        })
    }

    /// Whether the moves that are left would still empty the node.
    fn check_goal(&self, cache: &Cache) -> Result<(), String> {
        let Some(name) = self.node().filter(|_| self.moves().next().is_some()) else { return Ok(()) };
        let Some(node) = cache.nodes().find(name) else {
            return if self.waiting.is_empty() { Ok(()) } else { Err("the node has been deleted".into()) };
        };
        let is_planned = |id: &PodId| self.moves().any(|it| it.id == *id);
        match MovePlanner::pods_to_move(node, cache).find(|id| !is_planned(id)) {
            Some(id) => Err(format!("the pod {} has come to the node", cache.pod(id))),
            None => Ok(()),
        }
    }

    fn follow_started(&mut self, executor: &mut Executor, ctx: &mut Context) -> Result<(), String> {
        for index in (0..self.started.len()).rev() {
            let Some(to) = self.new_node(&self.started[index], &ctx.cluster)? else { continue };
            let Move { id, pod, from, .. } = self.started.remove(index).planned;
            pod.workload().map(|workload| executor.moving.remove(workload));
            self.moved.push(id);
            self.deadline = ctx.now() + self.planner.rules.move_timeout;
            ctx.outbox.note(Note::Moved { profile: self.planner.profile.clone(), pod, from, to });
        }
        Ok(())
    }

    /// The replacement's node, if the move is done.
    fn new_node(&self, started: &StartedMove, cache: &Cache) -> Result<Option<Sym>, String> {
        let Move { id, pod, from, to } = &started.planned;
        if started.eviction.is_some() && !has_left(*id, cache) && !cache.disruptions().is_leaving(*id) {
            let why =
                cache.disruptions().refusal(*id, cache.now).map_or("the API server did not answer in time", |why| why);
            return Err(format!("the pod {pod} could not be evicted: {why}"));
        }
        let Some(replacement) = started.replacement else { return Ok(None) };
        let Some(new) = cache.get(replacement).filter(|new| !new.terminating) else {
            return Err(format!("the replacement of the pod {pod} has ended before it was ready"));
        };
        if new.shape.scheduler != self.planner.profile {
            return Err(format!(
                "the replacement of the pod {pod} is for the scheduler {:?}",
                new.shape.scheduler_or_default()
            ));
        }
        let Some((node, state)) = new.node.as_ref().zip(cache.node_of(replacement).map(|node| &cache.nodes()[node]))
        else {
            return Ok(None);
        };
        if node == from || (node != to && state.workloads == 1 && self.node().is_some()) {
            return Err(format!("the replacement of the pod {pod} went to the node {node}, and not to {to}"));
        }
        Ok((new.ready && has_left(*id, cache)).then(|| node.clone()))
    }

    /// Whether the waiting move at `index` may start now. An error is a cause that waiting would not lift.
    fn may_start(&self, index: usize, moving: &HashSet<WorkloadName>, cache: &ClusterState) -> Result<bool, String> {
        let (Move { id, pod, .. }, earlier) = (&self.waiting[index].0, &self.waiting[..index]);
        let is_in_line = pod.workload().is_some_and(|workload| moving.contains(workload))
            || earlier.iter().any(|(it, _)| it.pod.workload() == pod.workload());
        // Its place may count on a pod that moves before it.
        let needs_others = pod.shape.affinity.iter().any(|term| term.kind == AffinityKind::Required)
            && (index > 0 || !self.started.is_empty());
        match self.planner.eviction_blocker(*id, cache) {
            None => Ok(!is_in_line && !needs_others),
            Some(blocker) if matches!(blocker.rule, Rule::Budget(_) | Rule::ShortOfReady { .. }) => Ok(false),
            Some(blocker) => Err(blocker.describe(cache)),
        }
    }

    fn start_moves(&mut self, executor: &mut Executor, ctx: &mut Context) -> Result<(), String> {
        // Every move is asked first, so that none starts for a plan that cannot be finished.
        let mut candidates = Vec::new();
        for index in 0..self.waiting.len() {
            if self.may_start(index, executor.moving, &ctx.cluster)? {
                candidates.push(self.waiting[index].0.id);
            } else {
                self.waiting[index].1 = None;
            }
        }
        let mut is_checked = false;
        for id in candidates {
            let Some(index) = self.waiting.iter().position(|(it, _)| it.id == id) else { continue };
            // An earlier move may have used a budget that the two share.
            if !self.may_start(index, executor.moving, &ctx.cluster)?
                || !self.is_logged(index, executor.log, &ctx.cluster)
            {
                continue;
            }
            if !std::mem::replace(&mut is_checked, true) {
                self.check_places(ctx)?;
            }
            let planned = self.waiting.remove(index).0;
            executor.moving.extend(planned.pod.workload().cloned());
            let eviction = self.disrupt(&planned, executor, ctx);
            self.started.push(StartedMove { planned, eviction, replacement: None });
        }
        Ok(())
    }

    /// Logs the waiting move at `index` if it is not, and returns whether its entry has been written.
    fn is_logged(&mut self, index: usize, log: &mut MoveLog, cache: &Cache) -> bool {
        let (MovePlanner { profile, rules, .. }, entry) = (&self.planner, &mut self.waiting[index].1);
        let Some(limit) = rules.max_moves_per_hour else { return true };
        if entry.is_none() && log.count(profile, cache.wall_clock()).is_some_and(|count| count < limit) {
            *entry = Some(log.add(profile, cache.wall_clock()));
        }
        entry.is_some_and(|entry| log.has_written(entry))
    }

    /// Whether moves may still start, and every pod would still fit where it is to go.
    fn check_places(&self, ctx: &mut Context) -> Result<(), String> {
        if !self.planner.rules.is_open(ctx.cluster.wall_clock()) {
            return Err("the window for moves has closed".into());
        }
        for Move { from, .. } in self.moves() {
            if let Some(rule) =
                ctx.cluster.nodes().find(from).and_then(|node| self.planner.node_rule(node, &ctx.cluster))
            {
                return Err(Blocker::lasting(None, rule).describe(&ctx.cluster));
            }
        }
        let moves = Vec::from_iter(self.waiting.iter().map(|(it, _)| it.clone()));
        let departing = Vec::from_iter(self.started.iter().map(|it| it.planned.id));
        let remainder = Remainder { moves: &moves, departing: &departing, arrivals: self.arrivals() };
        let profile = ctx.profiles.get_mut(&self.planner.profile).ok_or("its profile has gone")?;
        match MovePlanner::first_misfit(remainder, profile, &mut Work::default(), &mut ctx.cluster) {
            Some(id) => {
                let pod = ctx.cluster.get(id).map_or("a pod".into(), |pod| format!("the pod {pod}"));
                Err(format!("{pod} no longer fits on the node that was planned for it"))
            }
            None => Ok(()),
        }
    }

    fn disrupt(&self, Move { id, pod, from, to }: &Move, executor: &mut Executor, ctx: &mut Context) -> Option<PlanId> {
        let purpose =
            match self.arrivals().iter().find(|(_, node)| node == from).and_then(|(id, _)| ctx.cluster.get(*id)) {
                Some(waiting) => format!("to make room for the pod {waiting} on the node {from}"),
                None => format!("to empty the node {from}"),
            };
        let place = format!("Room for its replacement is reserved on the node {to}.");
        let Some(owner) = pod.shape.owner.as_ref().filter(|_| ctx.cluster.pod(*id).shape.mobility.surges) else {
            return Some(executor.evictor.evict(*id, Cause::Move, &format!("Evicted {purpose}. {place}"), ctx));
        };
        executor
            .due
            .push_back(Call::EditPod { pod: pod.clone(), edit: PodEdit::Detach { replica_set: owner.name.clone() } });
        let why = format!("Being moved {purpose}. It keeps running until its replacement is ready. {place}").into();
        ctx.reports.raise(Event { pod: pod.clone(), at: ctx.now(), what: EventKind::Moved { why } });
        None
    }

    /// Gives up all that the plan holds, and calls off the requests that have not gone out.
    pub fn release(&self, executor: &mut Executor, ctx: &mut Context) {
        for StartedMove { planned, eviction, replacement } in &self.started {
            planned.pod.workload().map(|workload| executor.moving.remove(workload));
            eviction.iter().for_each(|plan| executor.evictor.cancel(*plan, ctx));
            executor.due.retain(|call| !matches!(call, Call::EditPod { pod, edit: PodEdit::Detach { .. } } if pod.uid == planned.pod.uid));
            let is_ours =
                |id: &PodId| ctx.cluster.reservations().of(*id).is_some_and(|it| it.kind == ReservationKind::Move);
            if let Some(id) = replacement.filter(is_ours) {
                ctx.cluster.edit(|cache| cache.unreserve(id));
            }
        }
        ctx.cluster.edit(|cache| {
            self.moves().for_each(|it| _ = cache.unreserve_for_replacement(&it.pod, &it.to));
            cache.emptying.retain(|node| Some(node) != self.node());
        });
    }
}
