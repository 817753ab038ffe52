//! One try at placing one pod.

use std::{borrow::Cow, sync::Arc, time::Duration};

use super::{Effect, Engine, Note, Outcome, extenders::Heard};
use crate::{
    cache::{NodeId, NodeSet, PodId},
    config::Point,
    model::{Pod, Reason, Sym, Time},
    placement::{Diagnosis, FilterSet, Profiles},
    queue::Parking,
};

/// Is told the profile and the extension point each time one ends.
pub(crate) type Lap<'a> = &'a mut dyn FnMut(&Sym, Point);

impl Engine {
    pub(super) fn attempt(&mut self, id: PodId, now: Time, lap: Lap) {
        let pod = self.cache.pod(id).clone();
        let heard = self.consultations.take_heard(id);
        let Some(gangs) = self.profiles.get(&pod.shape.scheduler).map(|profile| profile.gangs) else {
            return self.admit(id, "", now);
        };
        if let Some(message) = pod.shape.unsupported.clone() {
            // Nothing in the cluster can help, but the timer keeps its event fresh.
            return self.turn_down(id, &Diagnosis::held(Reason::Unsupported, &message), None, now);
        }
        if pod.gang().zip(gangs).is_some_and(|(key, rules)| self.attempt_gang(id, key, rules, now)) {
            return;
        }
        let is_ordinary = heard.is_none() && self.cache.nomination(id).is_none();
        if is_ordinary
            && !self.diagnoses.is_empty()
            && let Some(known) = self.diagnoses.get(&pod.equivalence_key()).cloned()
            && known.retry_at.is_none_or(|at| at > now)
        {
            return self.turn_down(id, &known, None, now);
        }

        let profile = self.profiles.of(&pod);
        let mut feasible = profile.feasible(&pod, &self.cache);
        lap(&profile.name, Point::Filter);
        if is_ordinary && profile.hook.is_some() && !feasible.is_empty() && self.awaits_hook(id, &feasible, now) {
            return;
        }
        let (profile, mut heard) = (self.profiles.of(&pod), heard.unwrap_or_default());
        let verdicts = heard.sort(&feasible, &self.cache);
        if !verdicts.passed.is_empty() {
            feasible = verdicts.passed;
        } else if verdicts.unasked.is_empty() {
            let diagnosis = profile.diagnose(&pod, &self.cache, &verdicts.vetoes);
            return self.make_room(id, diagnosis, heard, is_ordinary, now);
        } else if self.consult(id, &feasible, now) {
            return;
        }
        if !self.waits_in_line(id, &mut heard, false, now)
            && let Some(node) = self.pick(id, &pod, &mut feasible, &heard)
        {
            let sale = self.profiles.of(&pod).sell(&pod, node, &feasible, &self.cache);
            lap(&pod.shape.scheduler, Point::Score);
            self.cancel_eviction(id);
            self.assume(id, node, sale, now);
        }
    }

    /// The node that the pod was promised, or else the best of those that have not failed it before.
    fn pick(&mut self, id: PodId, pod: &Arc<Pod>, feasible: &mut NodeSet, heard: &Heard) -> Option<NodeId> {
        let nodes = self.cache.nodes();
        let promised = self.cache.nomination(id).and_then(|name| nodes.id(name));
        if let Some(node) = promised.filter(|node| feasible.contains(*node)) {
            return Some(node);
        }
        if !self.hints.avoid_failures(id, feasible, &self.cache) {
            self.hints.let_down_by.remove(&id);
        }
        let (profile, mut bonus) = (self.profiles.get_mut(&pod.shape.scheduler)?, self.hints.bonus(id, &self.cache));
        bonus.extend(heard.points(&self.cache));
        profile.prefer_home(pod, feasible, &self.cache);
        profile.choose(pod, feasible, &self.cache, &bonus, self.hints.seed)
    }

    /// Parks the pod, nominated to a node or to none.
    pub(super) fn park(&mut self, id: PodId, why: &Diagnosis, nominated: Option<&Sym>, now: Time) {
        let pod = self.cache.pod(id).clone();
        // The pod's own nomination is no news to it, so it changes before the pod can be woken.
        self.cache.nominate(id, nominated);
        self.propagate(now);
        let mut cause = why.rejected_by;
        if nominated.is_some() && !self.cache.is_loosely_nominated(id) {
            cause.insert(FilterSet::NOMINATED);
        }
        let parking = Parking {
            cause,
            watches_arrivals: self.profiles[&pod.shape.scheduler].watches_arrivals(cause),
            // With extenders, any change wakes it, and each try is a call.
            serves_backoff: why.was_costly || cause.contains(FilterSet::EXTENDERS),
            until: why.retry_at,
        };
        self.hooks.end_turn(id);
        self.queue.park(id, &pod, &parking, now);
    }

    /// Parks the pod, and has its status say why.
    pub(super) fn turn_down(&mut self, id: PodId, why: &Diagnosis, nominated: Option<&Sym>, now: Time) {
        self.park(id, why, nominated, now);
        let why =
            if nominated.is_none() { why.heeding_funds(self.cache.pod(id), &self.cache) } else { Cow::Borrowed(why) };
        self.report(id, why.reason(), why.message.clone(), now);
        let (pod, outcome) = (self.cache.pod(id).clone(), Outcome::Unschedulable(why.message.clone()));
        self.effects.push(Effect::Note(Note::Attempted { pod, outcome, binding: Duration::ZERO }));
    }

    /// Has the pod tried again after its backoff, for a fault that is not the cluster's.
    pub(super) fn retry_after_error(&mut self, id: PodId, reason: Reason, message: Sym, binding: Duration, now: Time) {
        let pod = self.cache.pod(id).clone();
        if self.wants_placing(&pod) {
            self.hooks.end_turn(id);
            self.queue.retry_later(id, now);
            self.report(id, reason, message.clone(), now);
        } else {
            self.admit(id, "", now);
        }
        self.effects.push(Effect::Note(Note::Attempted { pod, outcome: Outcome::Error(message), binding }));
    }

    pub(super) fn report(&mut self, id: PodId, reason: Reason, message: Sym, now: Time) {
        // Autoscalers ignore a nominated pod, and a gang that starves would be glad of new nodes.
        let nominated = self.cache.nomination(id).filter(|_| !self.cache.is_loosely_nominated(id)).cloned();
        self.reports.want(id, self.cache.pod(id), reason.because(message), nominated, now);
    }
}
