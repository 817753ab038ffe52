//! What to do about a pod that fits nowhere: wait for room, make some, or say why not.

use std::time::Duration;

use super::{Cause, Effect, Engine, Note, Proposal, evictions::Proof, extenders::Heard, ways::Way};
use crate::{
    cache::{EvictionState, PodId},
    model::Time,
    placement::{Diagnosis, FilterSet, Party, Plan},
};

/// How many plans the extenders get to choose from.
const PLANS_TO_VET: usize = 100;

/// The wait before a pod's second preemption. It doubles with each one after.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_mins(10);

/// How many plans in a row a pod may make that come to nothing, before it has to pause.
const FRUITLESS_PLANS: u32 = 5;

/// A pod's preemptions so far. It would need no second one had it got the room of the first.
#[derive(Default)]
pub(super) struct Rounds {
    count: u32,
    /// The plans that it has made since its last pause began.
    plans: u32,
    next_at: Time,
    why: String,
}

impl Engine {
    /// Puts off the pod's next preemption. `why` is shown while it waits for that.
    pub(super) fn pause_preemption(&mut self, id: PodId, why: String, new_round: bool, now: Time) {
        let count = self.rounds.get(&id).map_or(0, |rounds| rounds.count).saturating_add(new_round.into()).max(1);
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(count - 1)).min(MAX_PAUSE);
        self.rounds.insert(id, Rounds { count, plans: 0, next_at: now + pause, why });
    }

    /// Plans that count on one another's victims can undo each other in turn, and this is what ends that.
    pub(super) fn count_plan(&mut self, id: PodId, now: Time) {
        let rounds = self.rounds.entry(id).or_default();
        rounds.plans += 1;
        if rounds.plans == FRUITLESS_PLANS {
            self.pause_preemption(id, "its last plans were overtaken by events".into(), true, now);
        }
    }

    /// Whether the pod has to wait before it may evict again. If so, the diagnosis says that.
    pub(super) fn backs_off(&self, id: PodId, diagnosis: &mut Diagnosis, now: Time) -> bool {
        let Some(Rounds { next_at, why, .. }) = self.rounds.get(&id).filter(|rounds| rounds.next_at > now) else {
            return false;
        };
        diagnosis.add_preemption(format_args!("backing off, because {why}"));
        diagnosis.retry_at = Some(*next_at);
        true
    }

    /// For a pod that is held by its queue, or may take room from others.
    fn make_room_in_queue(&mut self, id: PodId, mut diagnosis: Diagnosis, is_ordinary: bool, now: Time) {
        let (party, pod) = (Party { members: vec![id], need: 1 }, self.cache.pod(id).clone());
        let way = if diagnosis.is_final { Way::None } else { self.seek_way(&party, &mut diagnosis, &mut 0, now) };
        let seats = match way {
            Way::TryAgain => return,
            Way::Promised(seats) => seats,
            Way::None => {
                self.cancel_eviction(id);
                if is_ordinary
                    && !self.rounds.contains_key(&id)
                    && self.profiles[&pod.shape.scheduler].is_impersonal(diagnosis.rejected_by)
                {
                    self.diagnoses.insert(pod.equivalence_key(), diagnosis.clone());
                }
                Vec::new()
            }
        };
        self.turn_down_party(&party, &diagnosis, &seats, &[], now);
    }

    /// `is_ordinary` says that the diagnosis holds for every pod like this one.
    pub(super) fn make_room(
        &mut self,
        id: PodId,
        mut diagnosis: Diagnosis,
        heard: Heard,
        is_ordinary: bool,
        now: Time,
    ) {
        let (pod, nominated) = (self.cache.pod(id).clone(), self.cache.nomination(id).cloned());
        let must_vet = !self.consultations.vetters(&pod).is_empty();
        let is_in_queue = self.profiles[&pod.shape.scheduler].has_queues(&self.cache);
        if diagnosis.is_final || (is_in_queue && !must_vet) {
            return self.make_room_in_queue(id, diagnosis, is_ordinary, now);
        }
        if self.keep_eviction(id) {
            self.turn_down(id, &diagnosis, nominated.as_ref(), now);
            return self.review_eviction(id);
        }
        let Some(profile) = self.profiles.get_mut(&pod.shape.scheduler) else { return };
        let limit = if must_vet { PLANS_TO_VET } else { 1 };
        let mut plans = profile.preempt(&pod, nominated.as_ref(), limit, &mut diagnosis, &self.cache);
        if profile.preempts() && heard.vetted.is_none() {
            self.effects.push(Effect::Note(Note::PreemptionTried));
        }
        let is_waiting =
            |plan: &Plan| plan.victims.is_empty() && Some(self.cache.nodes().name(plan.node)) == nominated.as_ref();
        let is_paused = self.rounds.get(&id).is_some_and(|rounds| rounds.next_at > now);
        match (plans.first(), &heard.vetted) {
            (None, _) if is_ordinary && profile.is_impersonal(diagnosis.rejected_by) => {
                _ = self.diagnoses.insert(pod.equivalence_key(), diagnosis.clone());
            }
            (Some(best), _) if !best.victims.is_empty() && is_paused => {
                self.backs_off(id, &mut diagnosis, now);
                plans.clear();
            }
            (Some(best), None) if must_vet && !is_waiting(best) => {
                plans.retain(|plan| !is_paused || plan.victims.is_empty());
                return self.vet(id, &plans, heard, now);
            }
            (Some(best), Some(vetted)) if !is_waiting(best) => {
                plans = vetted.iter().filter_map(|proposal| self.adopt(id, proposal)).collect();
                plans.sort_by_cached_key(|plan| plan.harm(&self.cache));
                if plans.is_empty() {
                    diagnosis.add_preemption("the extenders accepted no plan that would let the pod in");
                    diagnosis.rejected_by.insert(FilterSet::EXTENDERS);
                }
            }
            _ => {}
        }
        let Some(plan) = plans.into_iter().next() else {
            return self.turn_down(id, &diagnosis, None, now);
        };
        let node = self.cache.nodes().name(plan.node).clone();
        diagnosis.retry_at = plan.clear_by;
        plan.victims.iter().for_each(|victim| self.withdraw_if_safe(*victim));
        // A pod whose bind has not gone out has only to give its place back.
        let victims: Vec<_> =
            plan.victims.iter().filter(|victim| !self.recall(**victim, now)).map(|id| (*id, Cause::Priority)).collect();
        self.start_eviction(id, &node, &victims, Proof::Node { minimal: heard.vetted.is_none() }, now);
        if victims.len() < plan.victims.len() {
            self.cache.nominate(id, Some(&node));
            return self.queue.activate(id, pod.priority(), "AssignedPodDelete");
        }
        self.turn_down(id, &diagnosis, Some(&node), now);
        self.review_eviction(id);
    }

    /// A plan as the extenders left it, if it still works and evicts nobody that berth would not.
    fn adopt(&mut self, id: PodId, proposal: &Proposal) -> Option<Plan> {
        let (cache, pod) = (&self.cache, self.cache.pod(id));
        let victims: Vec<_> = proposal.victims.iter().filter_map(|victim| cache.pod_id(&victim.uid)).collect();
        let node = cache.nodes().id(&proposal.node.0)?;
        let mut plan = self.profiles.get_mut(&pod.shape.scheduler)?.prove(pod, node, &victims, false, cache)?;
        plan.victims.retain(|victim| cache.eviction_state(*victim) == EvictionState::Evictable);
        Some(Plan { violations: proposal.violations, ..plan })
    }
}
