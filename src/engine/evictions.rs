//! Carries out a plan for preemption.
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

use super::{Call, CallId, Effect, Engine, Event, EvictStep, Happening, Note, Reply};
use crate::{
    cache::PodId,
    model::{Pod, Sym, Time},
    queue::Timers,
};

/// A plan that has not been carried out by then is given up.
const TIME_LIMIT: Duration = Duration::from_mins(1);

/// How many requests of one plan may be sent again for want of an answer.
const RETRIES: u32 = 3;

struct Eviction {
    node: Sym,
    /// Those that are not known to be deleted.
    victims: Vec<Arc<Pod>>,
    /// Every victim has to be needed. Extenders may have reasons that berth can't see.
    minimal: bool,
    /// `None` until the pod's status shows the nomination.
    step: Option<EvictStep>,
    unsent: VecDeque<Arc<Pod>>,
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
            eviction.step = Some(match eviction.step {
                None if eviction.victims.len() > 1 => EvictStep::Rehearse,
                None | Some(EvictStep::Rehearse) => EvictStep::Mark,
                Some(_) => EvictStep::Delete,
            });
            eviction.unsent = eviction.victims.clone().into();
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
    pub(super) fn start_eviction(&mut self, id: PodId, node: &Sym, victims: &[PodId], minimal: bool, now: Time) {
        if victims.is_empty() {
            return;
        }
        victims.iter().for_each(|victim| self.cache.condemn(*victim));
        let eviction = Eviction {
            node: node.clone(),
            victims: victims.iter().map(|victim| self.cache.pod(*victim).clone()).collect(),
            minimal,
            step: None,
            unsent: VecDeque::new(),
            sent: Vec::new(),
            retries: RETRIES,
            begun: false,
        };
        self.evictions.by_pod.insert(id, eviction);
        self.evictions.timers.set(id, now + TIME_LIMIT);
    }

    /// Begins the requests, if the pod's status now shows its nomination.
    pub(super) fn review_eviction(&mut self, id: PodId) {
        let shown = self.cache.pod(id).nominated();
        if self
            .evictions
            .by_pod
            .get(&id)
            .is_some_and(|eviction| eviction.step.is_none() && shown == Some(&eviction.node))
        {
            self.evictions.advance(id);
        }
    }

    /// Sends nothing more for the pod's plan, if it has one.
    pub(super) fn cancel_eviction(&mut self, id: PodId) {
        for victim in self.evictions.remove(id).into_iter().flat_map(|eviction| eviction.victims) {
            if let Some(victim) = self.cache.pod_id(&victim.uid) {
                self.cache.reprieve(victim, false);
            }
        }
    }

    /// Whether the pod has a plan under way that still holds. One that doesn't is cancelled.
    pub(super) fn keep_eviction(&mut self, id: PodId) -> bool {
        let Some(eviction) = self.evictions.by_pod.get(&id) else { return false };
        let (cache, pod) = (&self.cache, self.cache.pod(id));
        let present = eviction.victims.iter().filter_map(|victim| cache.pod_id(&victim.uid));
        let victims: Vec<_> = present.filter(|victim| !cache.pod(*victim).terminating).collect();
        let mut prove = || {
            let profile = self.profiles.get_mut(&pod.shape.scheduler)?;
            profile.prove(pod, cache.nodes().id(&eviction.node)?, &victims, eviction.minimal, cache)
        };
        let holds = prove().is_some();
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
        self.queue.rouse(id, "PreemptionAborted", now);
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
        let (victim, step) = (eviction.unsent.pop_front()?, eviction.step?);
        if eviction.unsent.is_empty() {
            self.evictions.due.remove(&id);
        }
        if self.cache.pod_id(&victim.uid).is_none_or(|id| self.cache.pod(id).terminating) {
            eviction.victims.retain(|other| other.uid != victim.uid);
            self.evictions.advance(id);
            return None;
        }
        eviction.sent.push(self.calls.next_id());
        if step == EvictStep::Delete && !std::mem::replace(&mut eviction.begun, true) {
            let (pod, node, victims) = (preemptor.clone(), eviction.node.clone(), eviction.victims.len());
            self.effects.push(Effect::Note(Note::Preempting { pod, node, victims }));
            self.pause_preemption(id, "the room that was freed for the pod did not go to it".into(), true, now);
        }
        Some(Call::Evict { victim, preemptor, step })
    }

    pub(super) fn eviction_answered(
        &mut self,
        call: CallId,
        victim: &Arc<Pod>,
        preemptor: &Arc<Pod>,
        step: EvictStep,
        reply: &Reply,
        now: Time,
    ) {
        let victim_id = self.cache.pod_id(&victim.uid);
        if (step, reply) == (EvictStep::Delete, &Reply::Done) {
            // The plan may have been cancelled meanwhile, and the pod reprieved.
            victim_id.into_iter().for_each(|id| self.cache.condemn(id));
            let node = victim.node.clone().unwrap_or_else(|| preemptor.nominated().cloned().unwrap_or_default());
            self.reports.raise(Event {
                pod: victim.clone(),
                at: now,
                what: Happening::Preempted { by: preemptor.clone(), node },
            });
        }
        let Some(id) = self.cache.pod_id(&preemptor.uid) else { return };
        let Some(eviction) = self.evictions.by_pod.get_mut(&id).filter(|eviction| eviction.sent.contains(&call)) else {
            return;
        };
        eviction.sent.retain(|sent| *sent != call);
        match reply {
            Reply::Done if step != EvictStep::Delete => {}
            Reply::Done | Reply::Failed { code: Some(404), .. } => {
                eviction.victims.retain(|other| other.uid != victim.uid);
            }
            Reply::Throttled(_) => eviction.unsent.push_back(victim.clone()),
            Reply::Failed { code: None | Some(500..), .. } if eviction.retries > 0 => {
                eviction.retries -= 1;
                eviction.unsent.push_back(victim.clone());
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
