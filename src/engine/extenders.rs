//! Asks extenders about a pod while other pods go ahead.
//!
//! An answer is not acted on when it comes. The pod takes its turn again with the answer among its hints, so the
//! filters always have the last word on the cluster as it then is.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;

use super::{
    Call, CallId, Proposal, QueueState, Reply,
    context::Context,
    outbox::{BINDS_IN_FLIGHT, CallClass},
    waiting_pod::WaitingPod,
};
use crate::{
    cache::{Cache, NodeSet, PodId},
    config::Extender,
    eviction::EvictionPlan,
    model::{Pod, Reason, Sym, Time},
    placement::PodSet,
};

/// Pods that use the same extenders ask one at a time, as they would of kube-scheduler, until a call takes this long.
const OVERLAP_AFTER: Duration = Duration::from_secs(1);
const MAX_OVERLAP: usize = 16;

/// Pods of lower priority wait for a call that is this quick, or they would take the room and then be preempted.
const PROMPT: Duration = Duration::from_millis(50);

/// A pod loses its nomination at this many failed calls in a row.
const ERRORS_TO_LOSE_ROOM: u32 = 3;

/// The pods that use one set of extenders.
#[derive(Default)]
struct ExtenderLine {
    /// Oldest first, each with its start and its pod's priority.
    calls: Vec<(CallId, Time, i32)>,
    /// Its last call was not prompt.
    is_slow: bool,
    waiting: BTreeMap<(Reverse<i32>, u64), PodId>,
    binds: bool,
}

impl ExtenderLine {
    fn is_open(&self, ctx: &Context) -> bool {
        let may_overlap = |since: Time| ctx.now() >= since + OVERLAP_AFTER && self.calls.len() < MAX_OVERLAP;
        self.calls.first().is_none_or(|(_, since, _)| may_overlap(*since)) && !(self.binds && are_binders_busy(ctx))
    }
}

fn are_binders_busy(ctx: &Context) -> bool {
    ctx.outbox.in_flight(CallClass::ExtenderBind) >= BINDS_IN_FLIGHT
}

fn vets(extender: &Extender) -> bool {
    extender.preempt.is_some() || extender.filter.is_some()
}

#[derive(Default)]
pub(super) struct ExtenderCalls {
    extenders: Vec<Arc<Extender>>,
    /// By the positions of their extenders.
    lines: BTreeMap<Vec<usize>, ExtenderLine>,
    /// The pod that waits for each call.
    askers: HashMap<CallId, PodId>,
}

impl ExtenderCalls {
    pub fn new(extenders: Vec<Arc<Extender>>) -> Self {
        Self { extenders, ..Self::default() }
    }

    fn positions(&self, pod: &Pod) -> Vec<usize> {
        (0..self.extenders.len()).filter(|index| self.extenders[*index].manages(&pod.shape.demand.requests)).collect()
    }

    fn of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Extender>> {
        self.extenders.iter().filter(|extender| extender.manages(&pod.shape.demand.requests))
    }

    /// Whether any extender has a say about the pod.
    pub fn manage(&self, pod: &Pod) -> bool {
        self.of(pod).next().is_some()
    }

    /// Whether any filters or scores nodes for the pod.
    pub fn advise(&self, pod: &Pod) -> bool {
        self.of(pod).any(|extender| extender.filter.is_some() || extender.prioritize.is_some())
    }

    /// Whether one member can stand for all those whose preemption is vetted.
    pub fn can_vet_as_one(&self, pods: &PodSet, cache: &Cache) -> bool {
        let mut vetted = pods.candidates().iter().map(|id| cache.pod(*id)).filter(|pod| self.vet_for(pod));
        vetted.next().is_none_or(|first| vetted.all(|other| other.shape.demand == first.shape.demand))
    }

    /// Whether any has a say in the pod's preemption.
    pub fn vet_for(&self, pod: &Pod) -> bool {
        self.of(pod).any(|extender| vets(extender))
    }

    pub fn binder(&self, pod: &Pod) -> Option<Arc<Extender>> {
        self.of(pod).filter(|extender| extender.bind.is_some()).last().cloned()
    }

    /// Until when a pod of this priority has to let a higher one finish asking.
    fn holds_back(&self, priority: i32, now: Time) -> Option<Time> {
        let calls = self.lines.values().filter(|line| !line.is_slow).filter_map(|line| line.calls.first());
        let higher = calls.filter(|(.., asking)| *asking > priority);
        higher.map(|(_, since, _)| *since + PROMPT).filter(|at| *at > now).max()
    }

    /// False while the pod has to let one of higher priority finish asking.
    pub fn lets_go(&self, id: PodId, ctx: &Context) -> bool {
        self.lines.is_empty()
            || ctx.cluster.get(id).is_none_or(|pod| self.holds_back(pod.priority(), ctx.now()).is_none())
    }

    /// When a line that pods wait in may open by itself.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let busy = self.lines.values().filter(|line| !line.waiting.is_empty());
        let openings = busy.filter_map(|line| Some(line.calls.first()?.1 + OVERLAP_AFTER)).filter(|at| *at > now);
        openings.chain(self.holds_back(i32::MIN, now)).min()
    }

    /// Sets the pod aside if its extenders are too busy for it.
    fn waits_in_line(&mut self, id: PodId, ctx: &mut Context) -> bool {
        let pod = ctx.cluster.pod(id);
        let (binds, priority) = (self.binder(pod).is_some(), pod.priority());
        let line =
            self.lines.entry(self.positions(pod)).or_insert_with(|| ExtenderLine { binds, ..ExtenderLine::default() });
        let waits = !line.is_open(ctx);
        if waits {
            line.waiting.insert((Reverse(priority), ctx.queue.ticket(id)), id);
            ctx.queue.record_mut(id).into_iter().for_each(|record| _ = record.extenders.get_or_insert_default());
            ctx.queue.hold(id, priority, QueueState::Active, "");
        }
        waits
    }

    /// Sets a pod that fits aside, if an extender binds it and has too many binds in flight.
    pub fn holds_for_binder(&mut self, id: PodId, ctx: &mut Context) -> bool {
        are_binders_busy(ctx) && self.binder(ctx.cluster.pod(id)).is_some() && self.waits_in_line(id, ctx)
    }

    /// A call that began at `since` has ended. If it was slow, the pods in line behind it are told.
    pub fn call_ended(&mut self, pod: &Pod, call: CallId, since: Time, ctx: &mut Context) {
        let (took, positions) = (ctx.now().saturating_sub(since), self.positions(pod));
        let Some(line) = self.lines.get_mut(&positions) else { return };
        line.calls.retain(|(id, ..)| *id != call);
        line.is_slow = took > PROMPT;
        for &id in line.waiting.values().filter(|_| took >= OVERLAP_AFTER) {
            if ctx.queue.is_held(id) {
                ctx.report(
                    id,
                    Reason::WaitingForExtender,
                    "the pod is in line for an extender that is slow to answer".into(),
                );
            }
        }
    }

    /// Gives the first pod of each open line its turn back.
    pub fn advance(&mut self, ctx: &mut Context) {
        for line in self.lines.values_mut() {
            while line.is_open(ctx)
                && let Some((_, id)) = line.waiting.pop_first()
            {
                if ctx.queue.is_held(id) {
                    ctx.queue.resume(id);
                    break;
                }
            }
        }
    }

    fn ask(&mut self, id: PodId, call: Call, ctx: &mut Context) {
        let (Call::Consult { pod, .. } | Call::Vet { pod, .. }) = &call else { return };
        let (positions, priority, now) = (self.positions(pod), pod.priority(), ctx.now());
        let call = ctx.outbox.send(call, now);
        self.lines.entry(positions).or_default().calls.push((call, now, priority));
        self.askers.insert(call, id);
        ctx.queue
            .record_mut(id)
            .into_iter()
            .for_each(|record| record.extenders.get_or_insert_default().awaited = Some(call));
    }

    /// Whether the pod waits for an answer.
    pub fn is_asking(id: PodId, ctx: &Context) -> bool {
        ctx.queue.record(id).and_then(|it| it.extenders.as_ref()).is_some_and(|it| it.awaited.is_some())
    }

    /// Asks about the feasible nodes, now or when the pod's turn comes, unless the answers that it has will do.
    /// Returns whether the pod has to wait for that.
    pub fn consult(&mut self, id: PodId, feasible: &NodeSet, ctx: &mut Context) -> bool {
        let (cluster, pod) = (&ctx.cluster, ctx.cluster.pod(id).clone());
        let is_answered = ctx
            .queue
            .record(id)
            .map(|record| &record.hints.advice)
            .is_some_and(|advice| !advice.passed(feasible, cluster).is_empty() || advice.covers(feasible, cluster));
        let has_say = |it: &&Arc<Extender>| it.filter.is_some() || (it.prioritize.is_some() && feasible.len() > 1);
        let extenders = Vec::from_iter(self.of(&pod).filter(has_say).cloned());
        if is_answered || extenders.is_empty() {
            return false;
        }
        ctx.queue.existing_record(id).into_iter().for_each(WaitingPod::forget_extenders);
        if !self.waits_in_line(id, ctx) {
            let nodes = feasible.iter().map(|id| &ctx.cluster.nodes()[id].node);
            let nodes = nodes.map(|node| (node.name.clone(), node.raw.clone())).collect();
            self.ask(id, Call::Consult { pod, extenders, nodes }, ctx);
        }
        true
    }

    /// Has the extenders accept, change or drop each of a lone pod's plans, now or when its turn comes.
    pub fn vet(&mut self, id: PodId, plans: &[EvictionPlan], ctx: &mut Context) {
        if self.waits_in_line(id, ctx) {
            return;
        }
        let propose = |plan: &EvictionPlan| proposal(plan, &plan.reservations[0].1, &ctx.cluster);
        let (pod, plans) = (ctx.cluster.pod(id).clone(), plans.iter().filter_map(propose).collect());
        self.ask(id, self.vetting(pod, plans), ctx);
    }

    /// The same for the one plan of a gang, node by node. The gang's leader gets the answer.
    pub fn vet_gang(&mut self, pods: &PodSet, plan: EvictionPlan, ctx: &mut Context) {
        let (id, cluster) = (pods.leader(), &ctx.cluster);
        let vetted = Vec::from_iter(plan.reservations.iter().filter(|(id, _)| self.vet_for(cluster.pod(*id))));
        let pod = cluster.pod(vetted.first().map_or(id, |(id, _)| *id)).clone();
        let nodes = BTreeSet::from_iter(vetted.into_iter().map(|(_, node)| node));
        let proposals = Vec::from_iter(
            nodes.into_iter().filter_map(|node| proposal(&plan, node, cluster)).filter(|it| !it.victims.is_empty()),
        );
        ctx.queue.start_attempt(id, false, ctx.cluster.now);
        self.ask(id, self.vetting(pod, proposals.clone()), ctx);
        ctx.queue
            .existing_record(id)
            .and_then(|it| it.extenders.as_mut())
            .into_iter()
            .zip([(plan, proposals)])
            .for_each(|(state, it)| state.gang_plan = Some(it));
    }

    fn vetting(&self, pod: Arc<Pod>, plans: Vec<Proposal>) -> Call {
        Call::Vet { extenders: self.of(&pod).filter(|extender| vets(extender)).cloned().collect(), pod, plans }
    }
}

/// The part of a plan that is on one node.
fn proposal(plan: &EvictionPlan, node: &Sym, cache: &Cache) -> Option<Proposal> {
    let node = cache.nodes().find(node)?;
    let (state, record) = (&cache.nodes()[node], |id: PodId| cache.pod(id).clone());
    Some(Proposal {
        node: (state.node.name.clone(), state.node.raw.clone()),
        victims: plan.victim_ids().filter(|id| cache.node_of(*id) == Some(node)).map(record).collect(),
        violations: plan.cost.over_budget,
        residents: state.pods.iter().copied().map(record).collect(),
    })
}

/// Gives the pod its turn back, with the answer. If the call has failed, the pod backs off instead, and is returned.
pub(super) fn record_answer(calls: &mut ExtenderCalls, call: CallId, reply: Reply, ctx: &mut Context) -> Option<PodId> {
    let id = calls.askers.remove(&call)?;
    let gang = ctx.cluster.get(id)?.gang().cloned();
    let record = ctx.queue.existing_record(id)?;
    let state = record.extenders.as_mut().filter(|state| state.awaited == Some(call))?;
    state.awaited = None;
    match reply {
        Reply::Advised(advice) => record.hints.advice = advice,
        Reply::Vetted(plans) => state.vetted = Some(plans),
        Reply::Failed { message, .. } => {
            if ctx.queue.errors_in_a_row(id) + 1 >= ERRORS_TO_LOSE_ROOM {
                ctx.cluster.edit(|cache| cache.unreserve(id));
            }
            ctx.retry_after_error(id, Reason::SchedulerError, message.into(), Duration::ZERO);
            ctx.news.touch_gang(gang.as_ref(), true);
            return Some(id);
        }
        _ => {}
    }
    ctx.queue.resume(id);
    None
}
