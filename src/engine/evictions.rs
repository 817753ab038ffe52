//! Carries out eviction plans.
//!
//! ```text
//! nominate ─► dry run of each deletion ─► mark each victim ─► delete each victim
//! ```
//!
//! A phase starts when the one before has wholly succeeded, and the plan is checked again before each request. So
//! no pod goes until its preemptor is known to be waiting still, and all the others are known to be able to go.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use foldhash::{HashMap, HashSet};

use super::{Call, CallId, Event, EventKind, EvictStep, Note, Reply, context::Context, timers::Timers};
use crate::{
    cache::{NodeSet, PodId},
    eviction::{Cause, EvictionPlan, Recheck, VictimGroup, check},
    model::{Key, Pod, Sym, Time},
    placement::{Diagnosis, PodSet, Work},
};

/// A plan that has not been carried out by then is given up.
const TIME_LIMIT: Duration = Duration::from_mins(1);
const TIME_PER_VICTIM: Duration = Duration::from_millis(100);

/// How often one request is sent again, for want of an answer or after a 429, before it counts as refused.
const RETRIES: u32 = 3;

/// How long a buyer may evict once its notice has run, before it has to give another.
const NOTICE_HOLDS: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct PlanId(u64);

#[derive(Clone)]
struct Victim {
    id: PodId,
    pod: Arc<Pod>,
    cause: Cause,
    /// The gang, if that goes whole.
    gang: Option<Key>,
    /// The text for its event, if it is reclaimed or moved.
    why: Sym,
    retries: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Deletions {
    NoneSent,
    Sent,
    SomeDone,
}

struct RunningPlan {
    /// Its victims are those that were left at the last check. With no reservations, it needs no check.
    plan: EvictionPlan,
    is_vetted: bool,
    /// The pod that the requests name, and the pods that wait for the plan. It ends if one of those stops waiting.
    preemptor: Arc<Pod>,
    owners: Vec<PodId>,
    /// The earlier plans whose victims it counts on. Those may yet be called off, so it waits for them to end.
    after: Vec<PlanId>,
    /// In the order in which they go.
    victims: Vec<Victim>,
    /// `None` until the preemptor's status shows its nomination.
    step: Option<EvictStep>,
    unsent: VecDeque<Victim>,
    in_flight: usize,
    deletions: Deletions,
    /// The gangs that it has begun to delete.
    broken_gangs: Vec<Key>,
    /// The cluster's revision at the last check, and when the next may be made at the earliest.
    checked: Option<(u64, Time)>,
    deadline: Time,
    /// Set while it waits out a 429.
    is_paused: bool,
}

impl RunningPlan {
    fn drop_victim(&mut self, id: PodId) {
        self.victims.iter().position(|victim| victim.id == id).map(|index| self.victims.remove(index));
    }

    /// The plan without the victims that are known to be deleted.
    fn rest_of_plan(&self) -> EvictionPlan {
        let (left, mut plan) = (HashSet::from_iter(self.victims.iter().map(|victim| victim.id)), self.plan.clone());
        plan.victims.iter_mut().for_each(|group| group.pods.retain(|id| left.contains(id)));
        plan
    }

    /// Whether the plan still lets each pod in, needs every victim, and is allowed.
    ///
    /// A large plan takes long to check, so within one phase it is checked only so often that other pods are not held up.
    fn holds(&mut self, work: &mut Work, ctx: &mut Context) -> bool {
        let (revision, now) = (ctx.revisions.all, ctx.now());
        let is_recent = self.checked.is_some_and(|(checked, until)| checked == revision || now < until);
        if is_recent || self.plan.reservations.is_empty() {
            return true;
        }
        if !self.owners.iter().all(|id| ctx.cluster.get(*id).is_some_and(|pod| ctx.wants_placing(pod))) {
            return false;
        }
        self.plan = self.rest_of_plan();
        let (mut placer, cluster) = ctx.placer();
        let recheck = Recheck { is_under_way: true, broken_gangs: &self.broken_gangs, keeps_victims: self.is_vetted };
        let checked = check(&self.plan, recheck, &mut placer, cluster);
        *work += placer.work;
        self.checked = Some((revision, now + if self.owners.len() > 1 { placer.work.pause() } else { Duration::ZERO }));
        let runs = |id: &PodId| cluster.node_of(*id).is_some() && !cluster.pod(*id).terminating;
        checked.is_some_and(|checked| checked.victim_ids().count() == self.plan.victim_ids().filter(runs).count())
    }
}

#[derive(Default)]
pub(super) struct Evictor {
    plans: BTreeMap<PlanId, RunningPlan>,
    made: u64,
    of_pod: HashMap<PodId, PlanId>,
    /// The plans that have a request to send.
    due: BTreeSet<PlanId>,
    timers: Timers<PlanId>,
    in_flight: HashMap<CallId, (PlanId, Victim)>,
    /// When each buyer that has given notice may begin to evict.
    notices: HashMap<Sym, Time>,
}

impl Evictor {
    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    pub fn has_plan_for(&self, id: PodId) -> bool {
        self.of_pod.contains_key(&id)
    }

    #[cfg(test)]
    pub fn plan_for(&self, id: PodId) -> Option<EvictionPlan> {
        Some(self.plans[self.of_pod.get(&id)?].rest_of_plan())
    }

    /// False while the pods back off from an earlier plan, or a market's grace has yet to pass. The diagnosis then says so.
    pub fn may_start(&mut self, pods: &PodSet, plan: &EvictionPlan, diagnosis: &mut Diagnosis, ctx: &Context) -> bool {
        let mut records = pods.members.iter().filter_map(|id| ctx.queue.record(*id));
        plan.victims.is_empty()
            || !(records.any(|record| record.preemption.is_backing_off(diagnosis, ctx.now()))
                || self.awaits_grace(plan, diagnosis, ctx))
    }

    /// Gives notice where the victims are of other buyers in a market. Returns whether some notice has yet to run.
    fn awaits_grace(&mut self, plan: &EvictionPlan, diagnosis: &mut Diagnosis, ctx: &Context) -> bool {
        let (cluster, now) = (&ctx.cluster, ctx.now());
        let pod = cluster.pod(plan.reservations[0].0);
        let graces = Vec::from_iter(plan.victim_ids().filter_map(|id| cluster.ledger()?.grace(pod, cluster.pod(id))));
        self.notices.retain(|_, end| now < *end + NOTICE_HOLDS);
        let mut last = None;
        for &(buyer, grace) in &graces {
            last = last.max(Some((*self.notices.entry(buyer.clone()).or_insert(now + grace), grace)));
        }
        let Some((end, grace)) = last.filter(|(end, _)| *end > now) else { return false };
        // In nested markets, the shorter notice must not lapse while the longer one runs.
        self.notices.extend(graces.into_iter().map(|(buyer, _)| (buyer.clone(), end)));
        diagnosis.add_preemption(format_args!(
            "other buyers' pods will be evicted for it, after the market's grace of {grace:?}"
        ));
        diagnosis.retry_by(end);
        true
    }

    /// The pods must have their nominations already.
    pub fn start(&mut self, plan: EvictionPlan, is_vetted: bool, ctx: &mut Context) {
        if !plan.victims.is_empty() {
            let owners = Vec::from_iter(plan.reservations.iter().map(|(id, _)| *id));
            let (leader, now) = (owners[0], ctx.now());
            let id = self.insert(plan, leader, owners, is_vetted, ctx);
            ctx.queue.record_mut(leader).into_iter().for_each(|record| record.preemption.count_plan(id, now));
        }
    }

    /// Has the bound members of a gang that could not be completed evicted. `leader` is one of those that wait.
    pub fn release_gang(&mut self, leader: PodId, placed: Vec<PodId>, diagnosis: &mut Diagnosis, ctx: &mut Context) {
        self.cancel_preemption_for(leader, ctx);
        if !self.has_plan_for(leader)
            && !ctx.queue.record(leader).is_some_and(|it| it.preemption.is_backing_off(diagnosis, ctx.now()))
        {
            let victims = vec![VictimGroup { pods: placed, gang: None, cause: Cause::Release }];
            self.insert(EvictionPlan { victims, ..EvictionPlan::default() }, leader, vec![leader], false, ctx);
        }
    }

    /// Has one pod evicted that no other pod waits for. `why` is the text of its event.
    pub fn evict(&mut self, id: PodId, cause: Cause, why: &str, ctx: &mut Context) -> PlanId {
        let victims = vec![VictimGroup { pods: vec![id], gang: None, cause }];
        let plan = self.insert(EvictionPlan { victims, ..EvictionPlan::default() }, id, Vec::new(), false, ctx);
        self.plans.entry(plan).and_modify(|running| running.victims[0].why = why.into());
        self.advance_phase(plan);
        plan
    }

    fn insert(
        &mut self,
        plan: EvictionPlan,
        preemptor: PodId,
        owners: Vec<PodId>,
        is_vetted: bool,
        ctx: &mut Context,
    ) -> PlanId {
        owners.iter().for_each(|owner| self.cancel_for(*owner, ctx));
        let (cluster, mut explanations, mut victims) = (&ctx.cluster, plan.explain_reclaims(&ctx.cluster), Vec::new());
        for VictimGroup { pods, gang, cause } in &plan.victims {
            for &id in pods {
                let (pod, why) = (cluster.pod(id).clone(), explanations.remove(&id).unwrap_or_default());
                victims.push(Victim { id, pod, cause: *cause, gang: gang.clone(), why, retries: RETRIES });
            }
        }
        // The pods could start, and end the plan, as soon as those on their own nodes have gone.
        let nodes: NodeSet = plan.reservations.iter().filter_map(|(_, node)| cluster.nodes().id(node)).collect();
        victims.sort_by_key(|victim| cluster.node_of(victim.id).is_some_and(|node| nodes.contains(node)));
        let is_marked = |id: &PodId| cluster.disruptions().is_leaving(*id) && !cluster.pod(*id).terminating;
        let counted_on = HashSet::from_iter(
            nodes.iter().flat_map(|node| cluster.nodes()[node].pods.iter().copied()).filter(is_marked),
        );
        let earlier = self.plans.iter().take_while(|_| !counted_on.is_empty());
        let after = earlier
            .filter(|(_, it)| it.victims.iter().any(|victim| counted_on.contains(&victim.id)))
            .map(|(id, _)| *id)
            .collect();
        ctx.cluster.edit(|cache| victims.iter().for_each(|victim| cache.mark_evicting(victim.id)));

        self.made += 1;
        let (id, deadline) = (PlanId(self.made), ctx.now() + TIME_LIMIT + TIME_PER_VICTIM * victims.len() as u32);
        self.of_pod.extend(owners.iter().map(|owner| (*owner, id)));
        self.timers.set(id, deadline);
        let running = RunningPlan {
            preemptor: ctx.cluster.pod(preemptor).clone(),
            plan,
            is_vetted,
            owners,
            after,
            victims,
            step: None,
            unsent: VecDeque::new(),
            in_flight: 0,
            deletions: Deletions::NoneSent,
            broken_gangs: Vec::new(),
            checked: None,
            deadline,
            is_paused: false,
        };
        self.plans.insert(id, running);
        id
    }

    /// Begins the requests of the pod's plan, if its status now shows its nomination.
    pub fn begin_if_nominated(&mut self, pod: PodId, ctx: &Context) {
        let Some((&id, running)) = self.of_pod.get(&pod).and_then(|id| self.plans.get_key_value(id)) else { return };
        let is_shown =
            |(owner, node): &(PodId, Sym)| ctx.cluster.get(*owner).is_some_and(|pod| pod.nominated() == Some(node));
        if running.step.is_none() && running.plan.reservations.first().is_none_or(is_shown) {
            self.advance_phase(id);
        }
    }

    /// Starts the next phase if this one is over, and ends a plan that has no victim left.
    fn advance_phase(&mut self, id: PlanId) {
        let Some(running) = self.plans.get_mut(&id) else { return };
        if running.victims.is_empty() {
            return drop(self.remove(id));
        }
        if running.unsent.is_empty() && running.in_flight == 0 {
            // The Eviction API marks a pod itself.
            let needs_mark = |victim: &Victim| matches!(victim.cause, Cause::Priority | Cause::Override);
            let step = match running.step {
                None if running.victims.len() > 1 => EvictStep::DryRun,
                None | Some(EvictStep::DryRun) if running.victims.iter().any(needs_mark) => EvictStep::Mark,
                _ => EvictStep::Delete,
            };
            running.unsent =
                running.victims.iter().filter(|it| step != EvictStep::Mark || needs_mark(it)).cloned().collect();
            running.step = Some(step);
            running.checked.iter_mut().for_each(|(_, until)| *until = Time::ZERO);
        }
        if running.unsent.is_empty() || running.is_paused {
            self.due.remove(&id);
        } else {
            self.due.insert(id);
        }
    }

    fn remove(&mut self, id: PlanId) -> Option<RunningPlan> {
        let running = self.plans.remove(&id)?;
        running.owners.iter().for_each(|owner| _ = self.of_pod.remove(owner));
        self.due.remove(&id);
        self.timers.cancel(&id);
        Some(running)
    }

    /// Spares the plan's victims, but for the rest of any gang that it has begun to delete. Those go on with no owner.
    pub fn cancel(&mut self, id: PlanId, ctx: &mut Context) {
        let Some(mut running) = self.remove(id) else { return };
        let broken = running.broken_gangs.clone();
        let goes_on = |victim: &Victim| victim.gang.as_ref().is_some_and(|key| broken.contains(key));
        for victim in running.victims.extract_if(.., |victim| !goes_on(victim)) {
            ctx.cluster.edit(|cache| cache.unmark_evicting(victim.id, None));
            ctx.news.touch_gang(victim.pod.gang(), true);
        }
        if !running.victims.is_empty() {
            running.unsent.retain(goes_on);
            (running.plan, running.owners, running.is_paused) = (EvictionPlan::default(), Vec::new(), false);
            self.timers.set(id, running.deadline);
            self.plans.insert(id, running);
            self.advance_phase(id);
        }
    }

    /// `cancel`, after which the owners are tried again. With a reason, they first back off.
    fn abort(&mut self, id: PlanId, why: Option<&str>, ctx: &mut Context) {
        let (owners, now) = (self.plans.get(&id).map(|running| running.owners.clone()).unwrap_or_default(), ctx.now());
        self.cancel(id, ctx);
        if let Some((record, why)) = owners.first().and_then(|leader| ctx.queue.record_mut(*leader)).zip(why) {
            record.preemption.pause(id, why, now);
        }
        owners.into_iter().for_each(|owner| ctx.queue.wake_pod(owner, "PreemptionAborted", now));
    }

    /// Cancels the plan that the pod waits for, if there is one.
    pub fn cancel_for(&mut self, pod: PodId, ctx: &mut Context) {
        if let Some(&id) = self.of_pod.get(&pod) {
            self.abort(id, None, ctx);
        }
    }

    /// The same, but the release of a gang goes on.
    pub fn cancel_preemption_for(&mut self, pod: PodId, ctx: &mut Context) {
        if self.of_pod.get(&pod).is_some_and(|id| !self.plans[id].plan.reservations.is_empty()) {
            self.cancel_for(pod, ctx);
        }
    }

    pub fn cancel_all(&mut self, ctx: &mut Context) {
        for id in Vec::from_iter(self.plans.keys().copied()) {
            self.plans.entry(id).and_modify(|running| running.broken_gangs.clear());
            self.cancel(id, ctx);
        }
    }

    /// Whether the pods have a plan under way that still holds. One that does not is cancelled.
    pub fn keeps_plan(&mut self, pods: &PodSet, diagnosis: &mut Diagnosis, ctx: &mut Context) -> bool {
        let Some(id) = pods.members.iter().find_map(|pod| self.of_pod.get(pod)).copied() else { return false };
        let holds = self.plans.get_mut(&id).is_some_and(|running| running.holds(&mut diagnosis.work, ctx));
        if !holds {
            self.cancel(id, ctx);
        }
        holds
    }

    pub fn advance(&mut self, ctx: &mut Context) {
        while let Some(id) = self.timers.pop_due(ctx.now()) {
            let Some(running) = self.plans.get_mut(&id) else { continue };
            if ctx.now() < running.deadline {
                running.is_paused = false;
                self.timers.set(id, running.deadline);
                self.advance_phase(id);
            } else {
                running.broken_gangs.clear();
                self.abort(id, Some("the last evictions could not be carried out in time"), ctx);
            }
        }
    }

    /// A pod that has been woken may fit without its plan, so the plan waits until the pod has been tried.
    fn next_due(&self, ctx: &Context) -> Option<PlanId> {
        // A large gang takes long to go through, and none of it has been woken if no pod is ready.
        let are_idle = |owners: &[PodId]| {
            (owners.len() > 1 && ctx.queue.peek().is_none()) || owners.iter().all(|owner| ctx.queue.is_idle(*owner))
        };
        let may_go = |RunningPlan { after, owners, .. }: &RunningPlan| {
            !after.iter().any(|id| self.plans.contains_key(id)) && are_idle(owners)
        };
        self.due.iter().copied().find(|id| may_go(&self.plans[id]))
    }

    pub fn has_due(&self, ctx: &Context) -> bool {
        self.next_due(ctx).is_some()
    }

    /// The next request, unless the one that was next turns out to be needless.
    pub fn next_call(&mut self, ctx: &mut Context) -> Option<Call> {
        let id = self.next_due(ctx)?;
        let running = self.plans.get_mut(&id)?;
        if !running.holds(&mut Work::default(), ctx) {
            self.abort(id, None, ctx);
            return None;
        }
        let (victim, step) = (running.unsent.pop_front()?, running.step?);
        if ctx.cluster.get(victim.id).is_none_or(|pod| pod.terminating) {
            running.drop_victim(victim.id);
            self.advance_phase(id);
            return None;
        }
        if step == EvictStep::Delete {
            running.broken_gangs.extend(victim.gang.clone().filter(|key| !running.broken_gangs.contains(key)));
            if running.deletions == Deletions::NoneSent
                && let Some((_, node)) = running.plan.reservations.first()
            {
                running.deletions = Deletions::Sent;
                let (pod, node, victims) = (running.preemptor.clone(), node.clone(), running.victims.len());
                ctx.outbox.note(Note::Preempting { pod, node, victims });
            }
        }
        let call =
            Call::Evict { victim: victim.pod.clone(), preemptor: running.preemptor.clone(), step, cause: victim.cause };
        running.in_flight += 1;
        self.in_flight.insert(ctx.outbox.next_id(), (id, victim));
        self.advance_phase(id);
        Some(call)
    }

    pub fn answered(&mut self, call: CallId, preemptor: &Arc<Pod>, step: EvictStep, reply: &Reply, ctx: &mut Context) {
        let Some((id, mut victim)) = self.in_flight.remove(&call) else { return };
        if (step, reply) == (EvictStep::Delete, &Reply::Done) {
            record_eviction(id, &victim, preemptor, ctx);
        }
        let Some(running) = self.plans.get_mut(&id) else { return };
        running.in_flight -= 1;
        let may_retry = victim.retries > 0 && running.victims.iter().any(|other| other.id == victim.id);
        victim.retries = victim.retries.saturating_sub(1);
        match reply {
            Reply::Done if step != EvictStep::Delete => {}
            Reply::Done | Reply::Failed { code: Some(404), .. } => {
                if step == EvictStep::Delete {
                    running.deletions = Deletions::SomeDone;
                }
                running.drop_victim(victim.id);
                if running.victims.is_empty() {
                    ctx.cluster.edit(|cache| running.owners.iter().for_each(|owner| cache.mark_cleared(*owner)));
                }
            }
            Reply::Throttled(pause) if may_retry => {
                running.is_paused = true;
                running.unsent.push_back(victim);
                self.timers.set(id, running.deadline.min(ctx.now() + *pause));
            }
            Reply::Failed { code: None | Some(500..), .. } if may_retry => running.unsent.push_back(victim),
            refusal => {
                let message = match refusal {
                    Reply::Failed { message, .. } => message,
                    _ => "the API server keeps answering 429 Too Many Requests",
                };
                // If nobody has gone yet, nothing is lost, and another victim is looked for at once.
                let has_deleted = running.deletions == Deletions::SomeDone;
                let must_pause = has_deleted || victim.cause == Cause::Release;
                let why = must_pause.then(|| format!("{} could not be evicted: {message}", victim.pod));
                running.broken_gangs.retain(|_| has_deleted);
                running.drop_victim(victim.id);
                self.abort(id, why.as_deref(), ctx);
                ctx.cluster.edit(|cache| cache.unmark_evicting(victim.id, Some(message.into())));
                ctx.news.touch_gang(victim.pod.gang(), true);
            }
        }
        self.advance_phase(id);
    }
}

fn record_eviction(plan: PlanId, victim: &Victim, preemptor: &Arc<Pod>, ctx: &mut Context) {
    let (now, by) = (ctx.now(), preemptor.clone());
    // The plan may have been cancelled meanwhile, and the mark taken off.
    ctx.cluster.edit(|cache| cache.mark_evicting(victim.id));
    let assumed_on = || ctx.cluster.node_of(victim.id).map(|node| ctx.cluster.nodes().name(node).clone());
    let node = victim.pod.node.clone().or_else(assumed_on).unwrap_or_default();
    let what = match victim.cause {
        Cause::Priority => EventKind::Preempted { by, node: node.clone() },
        Cause::Backfill => EventKind::GaveWay { by },
        Cause::Reclaim | Cause::Override => EventKind::Reclaimed { by, why: victim.why.clone() },
        Cause::Release => EventKind::Released,
        Cause::Move | Cause::Orphan => EventKind::Moved { why: victim.why.clone() },
    };
    ctx.reports.raise(Event { pod: victim.pod.clone(), at: now, what });
    let Victim { pod, cause, why, .. } = victim;
    ctx.outbox.note(Note::Evicted {
        victim: pod.clone(),
        node,
        by: preemptor.clone(),
        cause: *cause,
        why: why.clone(),
    });
    if let Some(record) = ctx.cluster.pod_id(&preemptor.uid).and_then(|id| ctx.queue.record_mut(id)) {
        record.preemption.pause(plan, "the room that was freed for the pod did not go to it", now);
    }
}
