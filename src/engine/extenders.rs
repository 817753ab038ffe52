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
    model::{Pod, Sym, Time},
    placement::Plan,
    queue::Lane,
};

/// Pods that use the same extenders ask one at a time, as they would of kube-scheduler, until a call takes this long.
const OVERLAP_AFTER: Duration = Duration::from_secs(1);
const MAX_OVERLAP: usize = 16;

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

    pub fn points(&self, cache: &Cache) -> HashMap<NodeId, i64> {
        let scored = self.advice.passed.iter().filter(|(_, points)| *points != 0);
        scored.filter_map(|(name, points)| Some((cache.nodes().id(name)?, *points))).collect()
    }
}

/// The pods that use one set of extenders.
#[derive(Default)]
struct Line {
    /// Oldest first.
    calls: Vec<(CallId, Time)>,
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

    pub fn hang_up(&mut self, call: CallId) {
        self.lines.values_mut().for_each(|line| line.calls.retain(|(id, _)| *id != call));
    }

    /// When a line that pods wait in may open by itself.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let busy = self.lines.values().filter(|line| !line.waiting.is_empty());
        busy.filter_map(|line| Some(line.calls.first()?.1 + OVERLAP_AFTER)).filter(|at| *at > now).min()
    }
}

impl Line {
    fn is_open(&self, binds_in_flight: usize, now: Time) -> bool {
        self.calls.first().is_none_or(|(_, since)| now >= *since + OVERLAP_AFTER && self.calls.len() < MAX_OVERLAP)
            && !(self.binds && binds_in_flight >= BINDS_IN_FLIGHT)
    }
}

impl Engine {
    /// Sets the pod aside if its extenders are busy. Returns whether it did.
    pub(super) fn join_line(&mut self, id: PodId, now: Time) -> bool {
        let (pod, all) = (self.cache.pod(id), &mut self.consultations);
        let positions = all.positions(pod);
        if positions.is_empty() || all.has_heard(id) {
            return false;
        }
        let binds = all.binder(pod).is_some();
        let line = all.lines.entry(positions).or_insert_with(|| Line { binds, ..Line::default() });
        let waits = !line.is_open(self.calls.in_flight(Class::ExtenderBind), now);
        if waits {
            line.waiting.insert((Reverse(pod.priority()), self.queue.ticket(id)), id);
            self.queue.hold(id, pod.priority(), Lane::Active, "");
        }
        waits
    }

    /// Gives the first pod of each open line its turn back.
    pub(super) fn advance_lines(&mut self, now: Time) {
        let binds = self.calls.in_flight(Class::ExtenderBind);
        for line in self.consultations.lines.values_mut().filter(|line| line.is_open(binds, now)) {
            while let Some((_, id)) = line.waiting.pop_first() {
                if self.queue.resume(id) {
                    break;
                }
            }
        }
    }

    fn ask(&mut self, id: PodId, heard: Heard, call: Call, now: Time) {
        let (all, call_id) = (&mut self.consultations, self.calls.next_id());
        let positions = all.positions(self.cache.pod(id));
        all.lines.entry(positions).or_default().calls.push((call_id, now));
        all.heard.insert(id, (heard, Some(call_id)));
        self.send(call, now);
    }

    /// Asks about the feasible nodes. Returns false if no extender has a say.
    pub(super) fn consult(&mut self, id: PodId, feasible: &NodeSet, now: Time) -> bool {
        let pod = self.cache.pod(id).clone();
        let has_say = |e: &Extender| e.filter.is_some() || (e.prioritize.is_some() && feasible.len() > 1);
        let extenders = self.consultations.of(&pod, has_say);
        if extenders.is_empty() {
            return false;
        }
        let nodes = feasible.iter().map(|id| &self.cache.nodes()[id].node);
        let nodes = nodes.map(|node| (node.name.clone(), node.whole.clone())).collect();
        self.ask(id, Heard::default(), Call::Consult { pod, extenders, nodes }, now);
        true
    }

    pub(super) fn vet(&mut self, id: PodId, plans: &[Plan], heard: Heard, now: Time) {
        let (cache, pod) = (&self.cache, self.cache.pod(id).clone());
        let records = |ids: &[PodId]| ids.iter().map(|id| cache.pod(*id).clone()).collect();
        let propose = |plan: &Plan| {
            let state = &cache.nodes()[plan.node];
            Proposal {
                node: (state.node.name.clone(), state.node.whole.clone()),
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
                return self.retry_after_error(id, "SchedulerError", message.as_str().into(), Duration::ZERO, now);
            }
            _ => {}
        }
        self.queue.resume_in_flight(id);
    }
}
