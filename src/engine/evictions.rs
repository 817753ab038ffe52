//! Carries out a plan to evict pods, in the name of one pod that waits.
//!
//! ```text
//! nominate ─► rehearse each deletion ─► mark each victim ─► delete each victim
//! ```
//!
//! A phase starts when the one before has wholly succeeded, and the plan is proved again before every request. So
//! no pod goes until the preemptor is known to be waiting still, and all the others are known to be able to go.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;

use super::{Call, CallId, Cause, Effect, Engine, Event, EventKind, EvictStep, Note, Reply};
use crate::{
    cache::PodId,
    model::{Pod, Sym, Time, Uid},
    placement::Unit,
    queue::Timers,
};

/// A plan that has not been carried out by then is given up.
const TIME_LIMIT: Duration = Duration::from_mins(1);
const TIME_PER_VICTIM: Duration = Duration::from_millis(100);

/// How many requests of one plan may be sent again for want of an answer.
const RETRIES: u32 = 3;

/// What has to hold for a plan to go on.
#[derive(Clone)]
pub(super) enum Proof {
    /// The pod fits on its node. Unless extenders had reasons that berth can't see, every victim is needed for that.
    Node {
        minimal: bool,
    },
    Seats(SeatProof),
    /// Nothing: the victims are what was bound of a gang that could not be completed.
    Release,
}

#[derive(Clone)]
pub(super) struct SeatProof {
    pub seats: Vec<(Uid, Sym)>,
    pub units: Vec<Unit<Uid>>,
    /// `Engine::all_changes` when it last held.
    pub as_of: Option<u64>,
}

type Victim = (Arc<Pod>, Cause);

struct Eviction {
    node: Sym,
    /// Those that are not known to be deleted.
    victims: Vec<Victim>,
    proof: Proof,
    /// `None` until the pod's status shows the nomination.
    step: Option<EvictStep>,
    unsent: VecDeque<Victim>,
    sent: Vec<CallId>,
    retries: u32,
    /// Whether any deletion has been sent.
    begun: bool,
}

#[derive(Default)]
pub(super) struct Evictions {
    by_pod: HashMap<PodId, Eviction>,
    /// The preemptors that have a request to send.
    due: BTreeSet<PodId>,
    timers: Timers,
}

impl Evictions {
    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    pub fn has(&self, id: PodId) -> bool {
        self.by_pod.contains_key(&id)
    }

    pub fn preemptors(&self) -> Vec<PodId> {
        let mut ids: Vec<_> = self.by_pod.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    /// Starts the next phase, if this one is over.
    fn advance(&mut self, id: PodId) {
        let Some(eviction) = self.by_pod.get_mut(&id) else { return };
        if eviction.unsent.is_empty() && eviction.sent.is_empty() {
            // The Eviction API marks a pod itself.
            let needs_mark = |(_, cause): &Victim| *cause == Cause::Priority;
            let step = match eviction.step {
                None if eviction.victims.len() > 1 => EvictStep::DryRun,
                None | Some(EvictStep::DryRun) if eviction.victims.iter().any(needs_mark) => EvictStep::Mark,
                _ => EvictStep::Delete,
            };
            eviction.step = Some(step);
            eviction.unsent = eviction
                .victims
                .iter()
                .filter(|victim| step != EvictStep::Mark || needs_mark(victim))
                .cloned()
                .collect();
        }
        if eviction.victims.is_empty() {
            self.remove(id);
        } else if !eviction.unsent.is_empty() {
            self.due.insert(id);
        }
    }

    fn remove(&mut self, id: PodId) -> Option<Eviction> {
        self.due.remove(&id);
        self.timers.cancel(id);
        self.by_pod.remove(&id)
    }
}

impl Engine {
    pub(super) fn start_eviction(
        &mut self,
        id: PodId,
        node: &Sym,
        victims: &[(PodId, Cause)],
        proof: Proof,
        now: Time,
    ) {
        if victims.is_empty() {
            return;
        }
        victims.iter().for_each(|(victim, _)| self.cache.mark_evicting(*victim));
        let eviction = Eviction {
            node: node.clone(),
            victims: victims.iter().map(|(victim, cause)| (self.cache.pod(*victim).clone(), *cause)).collect(),
            proof,
            step: None,
            unsent: VecDeque::new(),
            sent: Vec::new(),
            retries: RETRIES,
            begun: false,
        };
        self.evictions.by_pod.insert(id, eviction);
        self.evictions.timers.set(id, now + TIME_LIMIT + TIME_PER_VICTIM * victims.len() as u32);
    }

    /// Begins the requests, if the pod's status now shows its nomination.
    pub(super) fn review_eviction(&mut self, id: PodId) {
        let shown = self.cache.pod(id).nominated();
        if self.evictions.by_pod.get(&id).is_some_and(|eviction| {
            eviction.step.is_none() && (shown == Some(&eviction.node) || matches!(eviction.proof, Proof::Release))
        }) {
            self.evictions.advance(id);
        }
    }

    /// Sends nothing more for the pod's plan, if it has one.
    pub(super) fn cancel_eviction(&mut self, id: PodId) {
        for (victim, _) in self.evictions.remove(id).into_iter().flat_map(|eviction| eviction.victims) {
            if let Some(victim) = self.cache.pod_id(&victim.uid) {
                self.cache.reprieve(victim, false);
                self.gangs.touch(self.cache.pod(victim).gang(), false);
            }
        }
    }

    /// `cancel_eviction`, but the release of a gang goes on.
    pub(super) fn cancel_plan(&mut self, id: PodId) {
        if self.evictions.by_pod.get(&id).is_some_and(|eviction| !matches!(eviction.proof, Proof::Release)) {
            self.cancel_eviction(id);
        }
    }

    /// Whether the pod has a plan under way that still holds. One that doesn't is cancelled.
    pub(super) fn keep_eviction(&mut self, id: PodId) -> bool {
        let Some(eviction) = self.evictions.by_pod.get_mut(&id) else { return false };
        let holds = match &mut eviction.proof {
            Proof::Release => true,
            Proof::Seats(proof) if proof.as_of == Some(self.all_changes) => true,
            Proof::Seats(proof) => {
                proof.as_of = Some(self.all_changes);
                let (proof, begun) = (proof.clone(), eviction.begun);
                self.holds(&proof, begun).is_some()
            }
            Proof::Node { minimal } => {
                let (cache, pod) = (&self.cache, self.cache.pod(id));
                let present = eviction.victims.iter().filter_map(|(victim, _)| cache.pod_id(&victim.uid));
                let victims: Vec<_> = present.filter(|victim| !cache.pod(*victim).terminating).collect();
                let known = self.profiles.get_mut(&pod.shape.scheduler).zip(cache.nodes().id(&eviction.node));
                known.and_then(|(profile, node)| profile.prove(pod, node, &victims, *minimal, cache)).is_some()
            }
        };
        if !holds {
            self.cancel_eviction(id);
        }
        holds
    }

    fn abort_eviction(&mut self, id: PodId, why: Option<String>, now: Time) {
        let begun = self.evictions.by_pod.get(&id).is_some_and(|eviction| eviction.begun);
        self.cancel_eviction(id);
        if let Some(why) = why {
            self.pause_preemption(id, why, !begun, now);
        }
        self.queue.wake_pod(id, "PreemptionAborted", now);
    }

    pub(super) fn advance_evictions(&mut self, now: Time) {
        while let Some(id) = self.evictions.timers.pop_due(now) {
            self.abort_eviction(id, Some("the last evictions could not be carried out in time".into()), now);
        }
    }

    /// A pod that has been woken may fit without its plan, so that waits until the pod has been tried.
    fn due_preemptor(&self) -> Option<PodId> {
        self.evictions.due.iter().copied().find(|id| self.queue.is_parked(*id))
    }

    pub(super) fn has_due_eviction(&self) -> bool {
        self.due_preemptor().is_some()
    }

    pub(super) fn next_eviction_call(&mut self, now: Time) -> Option<Call> {
        let id = self.due_preemptor()?;
        if !self.keep_eviction(id) {
            self.abort_eviction(id, None, now);
            return None;
        }
        let (preemptor, eviction) = (self.cache.pod(id).clone(), self.evictions.by_pod.get_mut(&id)?);
        let ((victim, cause), step) = (eviction.unsent.pop_front()?, eviction.step?);
        if eviction.unsent.is_empty() {
            self.evictions.due.remove(&id);
        }
        if self.cache.pod_id(&victim.uid).is_none_or(|id| self.cache.pod(id).terminating) {
            eviction.victims.retain(|(other, _)| other.uid != victim.uid);
            self.evictions.advance(id);
            return None;
        }
        eviction.sent.push(self.calls.next_id());
        if step == EvictStep::Delete && !std::mem::replace(&mut eviction.begun, true) {
            let (pod, node, victims) = (preemptor.clone(), eviction.node.clone(), eviction.victims.len());
            self.effects.extend((cause != Cause::Release).then_some(Effect::Note(Note::Preempting {
                pod,
                node,
                victims,
            })));
            self.pause_preemption(id, "the room that was freed for the pod did not go to it".into(), true, now);
        }
        Some(Call::Evict { victim, preemptor, step, cause })
    }

    pub(super) fn eviction_answered(
        &mut self,
        call: CallId,
        (victim, cause): (&Arc<Pod>, Cause),
        preemptor: &Arc<Pod>,
        step: EvictStep,
        reply: &Reply,
        now: Time,
    ) {
        let victim_id = self.cache.pod_id(&victim.uid);
        if (step, reply) == (EvictStep::Delete, &Reply::Done) {
            // The plan may have been cancelled meanwhile, and the pod reprieved.
            victim_id.into_iter().for_each(|id| self.cache.mark_evicting(id));
            let node = victim.node.clone().unwrap_or_else(|| preemptor.nominated().cloned().unwrap_or_default());
            let what = match cause {
                Cause::Priority => EventKind::Preempted { by: preemptor.clone(), node },
                Cause::Reclaim => EventKind::Reclaimed { by: preemptor.clone() },
                Cause::Release => EventKind::Released,
            };
            self.reports.raise(Event { pod: victim.clone(), at: now, what });
            self.effects.push(Effect::Note(Note::Evicted(cause)));
        }
        let Some(id) = self.cache.pod_id(&preemptor.uid) else { return };
        let Some(eviction) = self.evictions.by_pod.get_mut(&id).filter(|eviction| eviction.sent.contains(&call)) else {
            return;
        };
        eviction.sent.retain(|sent| *sent != call);
        match reply {
            Reply::Done if step != EvictStep::Delete => {}
            Reply::Done | Reply::Failed { code: Some(404), .. } => {
                eviction.victims.retain(|(other, _)| other.uid != victim.uid);
            }
            Reply::Throttled(_) => eviction.unsent.push_back((victim.clone(), cause)),
            Reply::Failed { code: None | Some(500..), .. } if eviction.retries > 0 => {
                eviction.retries -= 1;
                eviction.unsent.push_back((victim.clone(), cause));
            }
            failed => {
                let message = if let Reply::Failed { message, .. } = failed { message } else { "" };
                self.abort_eviction(id, Some(format!("{victim} could not be evicted: {message}")), now);
                victim_id.into_iter().for_each(|id| self.cache.reprieve(id, true));
            }
        }
        self.evictions.advance(id);
    }
}
