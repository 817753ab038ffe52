//! What to do about a pod that fits nowhere: wait for room, make some, or say why not.

use std::time::Duration;

use super::{Effect, Engine, Note, Proposal, extenders::Heard};
use crate::{
    cache::{Fate, PodId},
    model::Time,
    placement::{Diagnosis, FilterSet, Plan},
};

/// How many plans the extenders get to choose from.
const PLANS_TO_VET: usize = 100;

/// The wait before a pod's second preemption. It doubles with each one after.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_mins(10);

/// A pod's preemptions so far. It would need no second one had it got the room of the first.
pub(super) struct Rounds {
    count: u32,
    next_at: Time,
    why: String,
}

impl Engine {
    /// Puts off the pod's next preemption. `why` is shown while it waits for that.
    pub(super) fn pause_preemption(&mut self, id: PodId, why: String, new_round: bool, now: Time) {
        let count = self.rounds.get(&id).map_or(1, |rounds| rounds.count.saturating_add(new_round.into()));
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(count - 1)).min(MAX_PAUSE);
        self.rounds.insert(id, Rounds { count, next_at: now + pause, why });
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
        if self.keep_eviction(id) {
            self.turn_down(id, "Unschedulable", &diagnosis, nominated.as_ref(), now);
            return self.review_eviction(id);
        }
        let must_vet = !self.consultations.vetters(&pod).is_empty();
        let Some(profile) = self.profiles.get_mut(&pod.shape.scheduler) else { return };
        let limit = if must_vet { PLANS_TO_VET } else { 1 };
        let mut plans = profile.preempt(&pod, nominated.as_ref(), limit, &mut diagnosis, &self.cache);
        if profile.preempts() && heard.vetted.is_none() {
            self.effects.push(Effect::Note(Note::PreemptionTried));
        }
        let is_waiting = |plan: &Plan| {
            plan.victims.is_empty() && Some(&self.cache.nodes()[plan.node].node.name) == nominated.as_ref()
        };
        let pause = self.rounds.get(&id).filter(|rounds| rounds.next_at > now);
        match (plans.first(), pause, &heard.vetted) {
            (None, ..) if is_ordinary && profile.is_impersonal(diagnosis.rejected_by) => {
                _ = self.diagnoses.insert(pod.likeness(), diagnosis.clone());
            }
            (Some(best), Some(Rounds { next_at, why, .. }), _) if !best.victims.is_empty() => {
                diagnosis.add_preemption(format_args!("backing off, because {why}"));
                diagnosis.retry_at = Some(*next_at);
                plans.clear();
            }
            (Some(best), _, None) if must_vet && !is_waiting(best) => {
                plans.retain(|plan| pause.is_none() || plan.victims.is_empty());
                return self.vet(id, &plans, heard, now);
            }
            (Some(best), _, Some(vetted)) if !is_waiting(best) => {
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
            return self.turn_down(id, "Unschedulable", &diagnosis, None, now);
        };
        let node = self.cache.nodes()[plan.node].node.name.clone();
        diagnosis.retry_at = plan.clear_by;
        plan.victims.iter().for_each(|victim| self.withdraw_if_safe(*victim));
        // A pod whose bind has not gone out has only to give its place back.
        let victims: Vec<_> = plan.victims.iter().copied().filter(|victim| !self.recall(*victim, now)).collect();
        self.start_eviction(id, &node, &victims, heard.vetted.is_none(), now);
        if victims.len() < plan.victims.len() {
            self.cache.nominate(id, Some(&node));
            return self.queue.activate(id, pod.priority(), "AssignedPodDelete");
        }
        self.turn_down(id, "Unschedulable", &diagnosis, Some(&node), now);
        self.review_eviction(id);
    }

    /// A plan as the extenders left it, if it still works and evicts nobody that berth would not.
    fn adopt(&mut self, id: PodId, proposal: &Proposal) -> Option<Plan> {
        let (cache, pod) = (&self.cache, self.cache.pod(id));
        let victims: Vec<_> = proposal.victims.iter().filter_map(|victim| cache.pod_id(&victim.uid)).collect();
        let node = cache.nodes().id(&proposal.node.0)?;
        let mut plan = self.profiles.get_mut(&pod.shape.scheduler)?.prove(pod, node, &victims, false, cache)?;
        plan.victims.retain(|victim| cache.fate(*victim) == Fate::Evictable);
        Some(Plan { violations: proposal.violations, ..plan })
    }
}
