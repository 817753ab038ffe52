//! Asks extenders about a pod while other pods go ahead.
//!
//! An answer is not acted on when it comes. The pod takes its turn again with what it has heard, so the filters
//! always have the last word on the cluster as it then is.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::HashMap;

use super::{
    Advice, Call, CallId, Engine, Proposal, Reply,
    calls::{BINDS_IN_FLIGHT, Class},
};
use crate::{
    cache::{Cache, NodeId, NodeSet, PodId},
    config::Extender,
    model::{Pod, Reason, Sym, Time},
    placement::Plan,
    plugins::{POINT, Score},
    queue::QueueState,
};

/// Pods that use the same extenders ask one at a time, as they would of kube-scheduler, until a call takes this long.
const OVERLAP_AFTER: Duration = Duration::from_secs(1);
const MAX_OVERLAP: usize = 16;

/// Pods of lower priority wait for a call that is this quick, or they would take the room and then be preempted.
const PROMPT: Duration = Duration::from_millis(50);

/// A pod loses its nomination at this many failed calls in a row.
const ERRORS_TO_LOSE_ROOM: u32 = 3;

/// What a pod has been told since it last lost its turn.
#[derive(Default)]
pub(super) struct Heard {
    advice: Advice,
    pub vetted: Option<Vec<Proposal>>,
}

/// Feasible nodes, by what the extenders said of them.
#[derive(Default)]
pub(super) struct Verdicts {
    pub passed: NodeSet,
    pub vetoes: Vec<(Sym, NodeSet)>,
    pub unasked: NodeSet,
}

impl Heard {
    pub fn sort(&self, feasible: &NodeSet, cache: &Cache) -> Verdicts {
        let slot = |name| cache.nodes().id(name).filter(|id| feasible.contains(*id));
        let passed = self.advice.passed.iter().filter_map(|(name, _)| slot(name)).collect();
        let (mut unasked, mut vetoes) = (feasible.minus(&passed), BTreeMap::<Sym, NodeSet>::new());
        for (node, reason) in self.advice.failed.iter().filter_map(|(name, reason)| Some((slot(name)?, reason))) {
            vetoes.entry(reason.clone()).or_default().set(node, true);
            unasked.set(node, false);
        }
        Verdicts { passed, vetoes: vetoes.into_iter().collect(), unasked }
    }

    pub fn points(&self, cache: &Cache) -> impl Iterator<Item = (NodeId, Score)> {
        let scored = self.advice.passed.iter().filter(|(_, points)| *points != 0);
        scored.filter_map(|(name, points)| Some((cache.nodes().id(name)?, points * POINT)))
    }
}

/// The pods that use one set of extenders.
#[derive(Default)]
struct Line {
    /// Oldest first, each with its start and its pod's priority.
    calls: Vec<(CallId, Time, i32)>,
    /// Its last call was not prompt.
    slow: bool,
    waiting: BTreeMap<(Reverse<i32>, u64), PodId>,
    binds: bool,
}

#[derive(Default)]
pub(super) struct Consultations {
    extenders: Vec<Arc<Extender>>,
    /// By the positions of their extenders.
    lines: BTreeMap<Vec<usize>, Line>,
    /// With the call that is still to be answered, if any.
    heard: HashMap<PodId, (Heard, Option<CallId>)>,
}

impl Consultations {
    pub fn new(extenders: Vec<Arc<Extender>>) -> Self {
        Self { extenders, ..Self::default() }
    }

    fn positions(&self, pod: &Pod) -> Vec<usize> {
        (0..self.extenders.len()).filter(|index| self.extenders[*index].manages(&pod.shape.demand.requests)).collect()
    }

    fn of(&self, pod: &Pod, wanted: impl Fn(&Extender) -> bool) -> Vec<Arc<Extender>> {
        self.positions(pod).iter().map(|index| self.extenders[*index].clone()).filter(|e| wanted(e)).collect()
    }

    pub fn binder(&self, pod: &Pod) -> Option<Arc<Extender>> {
        self.of(pod, |extender| extender.bind.is_some()).pop()
    }

    pub fn filters(&self, pod: &Pod) -> bool {
        !self.of(pod, |extender| extender.filter.is_some()).is_empty()
    }

    /// Those that have a say in the pod's preemption.
    pub fn vetters(&self, pod: &Pod) -> Vec<Arc<Extender>> {
        self.of(pod, |extender| extender.preempt.is_some() || extender.filter.is_some())
    }

    pub fn take_heard(&mut self, id: PodId) -> Option<Heard> {
        self.heard.remove(&id).map(|(heard, _)| heard)
    }

    pub fn has_heard(&self, id: PodId) -> bool {
        self.heard.contains_key(&id)
    }

    /// Until when a pod of this priority has to let a higher one finish asking.
    pub fn holds_back(&self, priority: i32, now: Time) -> Option<Time> {
        let calls = self.lines.values().filter(|line| !line.slow).filter_map(|line| line.calls.first());
        calls
            .filter(|(.., asking)| *asking > priority)
            .map(|(_, since, _)| *since + PROMPT)
            .filter(|at| *at > now)
            .max()
    }

    /// When a line that pods wait in may open by itself.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let busy = self.lines.values().filter(|line| !line.waiting.is_empty());
        let openings = busy.filter_map(|line| Some(line.calls.first()?.1 + OVERLAP_AFTER)).filter(|at| *at > now);
        openings.chain(self.holds_back(i32::MIN, now)).min()
    }
}

impl Line {
    fn is_open(&self, binds_in_flight: usize, now: Time) -> bool {
        self.calls.first().is_none_or(|(_, since, _)| now >= *since + OVERLAP_AFTER && self.calls.len() < MAX_OVERLAP)
            && !(self.binds && binds_in_flight >= BINDS_IN_FLIGHT)
    }
}

impl Engine {
    /// Sets the pod aside, with what it has heard, if its extenders are too busy for it to ask or to be bound.
    pub(super) fn waits_in_line(&mut self, id: PodId, heard: &mut Heard, to_ask: bool, now: Time) -> bool {
        let (pod, all) = (self.cache.pod(id), &mut self.consultations);
        let (binds, binds_in_flight) = (all.binder(pod).is_some(), self.calls.in_flight(Class::ExtenderBind));
        if !(to_ask || (binds && binds_in_flight >= BINDS_IN_FLIGHT)) {
            return false;
        }
        let line = all.lines.entry(all.positions(pod)).or_insert_with(|| Line { binds, ..Line::default() });
        let waits = !line.is_open(binds_in_flight, now);
        if waits {
            line.waiting.insert((Reverse(pod.priority()), self.queue.ticket(id)), id);
            all.heard.insert(id, (std::mem::take(heard), None));
            self.queue.hold(id, pod.priority(), QueueState::Active, "");
        }
        waits
    }

    /// A call that began at `since` has ended. If it was slow, the pods in line behind it are told.
    pub(super) fn hang_up(&mut self, pod: &Pod, call: CallId, since: Time, now: Time) {
        let (all, took) = (&mut self.consultations, now.saturating_sub(since));
        let Some(line) = all.lines.get_mut(&all.positions(pod)) else { return };
        line.calls.retain(|(id, ..)| *id != call);
        line.slow = took > PROMPT;
        let behind = line.waiting.values().copied().filter(|id| took >= OVERLAP_AFTER && self.queue.is_held(*id));
        for id in Vec::from_iter(behind) {
            self.report(
                id,
                Reason::WaitingForExtender,
                "the pod is in line for an extender that is slow to answer".into(),
                now,
            );
        }
    }

    /// Gives the first pod of each open line its turn back.
    pub(super) fn advance_lines(&mut self, now: Time) {
        let binds = self.calls.in_flight(Class::ExtenderBind);
        for line in self.consultations.lines.values_mut().filter(|line| line.is_open(binds, now)) {
            while let Some((_, id)) = line.waiting.pop_first() {
                if self.queue.is_held(id) {
                    self.queue.resume(id);
                    break;
                }
            }
        }
    }

    fn ask(&mut self, id: PodId, heard: Heard, call: Call, now: Time) {
        let (all, pod, call_id) = (&mut self.consultations, self.cache.pod(id), self.calls.next_id());
        all.lines.entry(all.positions(pod)).or_default().calls.push((call_id, now, pod.priority()));
        all.heard.insert(id, (heard, Some(call_id)));
        self.send(call, now);
    }

    /// Asks about the feasible nodes, now or when its turn comes. Returns false if no extender has a say.
    pub(super) fn consult(&mut self, id: PodId, feasible: &NodeSet, now: Time) -> bool {
        let has_say = |e: &Extender| e.filter.is_some() || (e.prioritize.is_some() && feasible.len() > 1);
        let extenders = self.consultations.of(self.cache.pod(id), has_say);
        if extenders.is_empty() {
            return false;
        }
        if !self.waits_in_line(id, &mut Heard::default(), true, now) {
            let nodes = feasible.iter().map(|id| &self.cache.nodes()[id].node);
            let (pod, nodes) =
                (self.cache.pod(id).clone(), nodes.map(|node| (node.name.clone(), node.raw.clone())).collect());
            self.ask(id, Heard::default(), Call::Consult { pod, extenders, nodes }, now);
        }
        true
    }

    pub(super) fn vet(&mut self, id: PodId, plans: &[Plan], mut heard: Heard, now: Time) {
        if self.waits_in_line(id, &mut heard, true, now) {
            return;
        }
        let (cache, pod) = (&self.cache, self.cache.pod(id).clone());
        let records = |ids: &[PodId]| ids.iter().map(|id| cache.pod(*id).clone()).collect();
        let propose = |plan: &Plan| {
            let state = &cache.nodes()[plan.node];
            Proposal {
                node: (state.node.name.clone(), state.node.raw.clone()),
                victims: records(&plan.victims),
                violations: plan.violations,
                residents: records(&state.pods),
            }
        };
        let (extenders, plans) = (self.consultations.vetters(&pod), plans.iter().map(propose).collect());
        self.ask(id, heard, Call::Vet { pod, extenders, plans }, now);
    }

    pub(super) fn consultation_answered(&mut self, id: PodId, call: CallId, reply: Reply, now: Time) {
        let Some((heard, awaited)) =
            self.consultations.heard.get_mut(&id).filter(|(_, awaited)| *awaited == Some(call))
        else {
            return;
        };
        *awaited = None;
        match reply {
            Reply::Advised(advice) => heard.advice = advice,
            Reply::Vetted(plans) => heard.vetted = Some(plans),
            Reply::Failed { message, .. } => {
                self.consultations.take_heard(id);
                self.cancel_eviction(id);
                if self.queue.errors_in_a_row(id) + 1 >= ERRORS_TO_LOSE_ROOM {
                    self.cache.nominate(id, None);
                }
                return self.retry_after_error(id, Reason::SchedulerError, message.into(), Duration::ZERO, now);
            }
            _ => {}
        }
        self.queue.resume(id);
    }
}
