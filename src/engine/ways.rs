//! Makes way for a gang, or for a pod in a queue: by priority within the queue, and by reclaiming from others.

use std::time::Duration;

use super::{
    Cause, Engine,
    evictions::{Proof, SeatProof},
};
use crate::{
    cache::PodId,
    model::Time,
    placement::{Diagnosis, FilterSet, Party, Planner, Seat, Seating, Unit},
};

/// How long a buyer may evict once its notice has run, before it has to give another.
const NOTICE_HOLDS: Duration = Duration::from_mins(1);

pub(super) enum Way {
    /// The members will fit here once some pods have gone.
    Promised(Vec<Seat>),
    /// Room has been freed, and the members have their turn back.
    TryAgain,
    None,
}

impl Engine {
    /// Goes on with the party's plan, or starts one. If there is none, `why` says so.
    pub(super) fn seek_way(&mut self, party: &Party, why: &mut Diagnosis, work: &mut usize, now: Time) -> Way {
        if party.members.iter().any(|id| self.keep_eviction(*id)) {
            let seat = |id: &PodId| Some((*id, self.cache.nodes().id(self.cache.nomination(*id)?)?));
            return Way::Promised(party.members.iter().filter_map(seat).collect());
        }
        let profile = &self.profiles[&self.cache.pod(party.members[0]).shape.scheduler];
        if !profile.preempts() || !why.may_yield_to_eviction() {
            return Way::None;
        }
        if party.members.iter().any(|id| !self.consultations.vetters(self.cache.pod(*id)).is_empty()) {
            why.add_preemption("an extender vets it, and cannot be asked about a gang");
            return Way::None;
        }
        let has_queues = profile.has_queues(&self.cache);
        let mut planner = Planner::new(&mut self.profiles, &self.hints);
        let seating = planner.make_way(party, &mut self.cache);
        *work += planner.work;
        self.effects.push(super::Effect::Note(super::Note::PreemptionTried));
        let Some(Seating { seats, victims, clear_by }) = seating else {
            why.add_no_way(has_queues);
            if has_queues {
                why.rejected_by.insert(FilterSet::SHARES);
            }
            return Way::None;
        };
        if !victims.is_empty() && party.members.iter().any(|id| self.backs_off(*id, why, now)) {
            return Way::None;
        }
        if self.awaits_grace(party.members[0], &victims, why, now) {
            return Way::None;
        }
        clear_by.into_iter().for_each(|by| why.retry_by(by));

        let mut doomed: Vec<_> = victims.iter().flat_map(|unit| &unit.pods).copied().collect();
        doomed.iter().for_each(|victim| self.withdraw_if_safe(*victim));
        // A pod whose bind has not gone out has only to give its place back.
        if doomed.iter().filter(|victim| self.recall(**victim, now)).count() > 0 {
            self.promise(party, &seats, &[]);
            party.members.iter().for_each(|id| self.queue.resume(*id));
            return Way::TryAgain;
        }
        // The members could start, and end the plan, as soon as those on their own nodes have gone.
        doomed.sort_by_key(|victim| seats.iter().any(|(_, node)| self.cache.node_of(*victim) == Some(*node)));
        let (leader, uid) = (self.cache.pod(seats[0].0), |id: &PodId| self.cache.pod(*id).uid.clone());
        let cause = |id: PodId| {
            if has_queues && !self.cache.share_a_queue(leader, self.cache.pod(id)) {
                Cause::Reclaim
            } else {
                Cause::Priority
            }
        };
        let doomed: Vec<_> = doomed.into_iter().map(|id| (id, cause(id))).collect();
        let proof = SeatProof {
            seats: seats.iter().map(|(id, node)| (uid(id), self.cache.nodes().name(*node).clone())).collect(),
            units: victims
                .iter()
                .map(|Unit { pods, whole }| Unit { pods: pods.iter().map(uid).collect(), whole: whole.clone() })
                .collect(),
            as_of: None,
        };
        if !doomed.is_empty() {
            self.count_plan(seats[0].0, now);
        }
        self.start_eviction(seats[0].0, &proof.seats[0].1.clone(), &doomed, Proof::Seats(proof), now);
        Way::Promised(seats)
    }

    /// Gives notice where the victims are of other buyers in a market. Returns whether some has yet to run.
    fn awaits_grace(&mut self, id: PodId, victims: &[Unit], why: &mut Diagnosis, now: Time) -> bool {
        let (cache, pod) = (&self.cache, self.cache.pod(id));
        let graces =
            victims.iter().flat_map(|unit| &unit.pods).filter_map(|id| cache.ledger()?.grace(pod, cache.pod(*id)));
        self.notices.retain(|_, end| now < *end + NOTICE_HOLDS);
        let graces: Vec<_> = graces.collect();
        let ends =
            graces.iter().map(|(buyer, grace)| (*self.notices.entry((*buyer).clone()).or_insert(now + *grace), *grace));
        let Some((end, grace)) = ends.max().filter(|(end, _)| *end > now) else { return false };
        // In nested markets, the shorter notice must not lapse while the longer one runs.
        self.notices.extend(graces.into_iter().map(|(buyer, _)| (buyer.clone(), end)));
        why.add_preemption(format_args!(
            "other buyers' pods will be evicted for it, after the market's grace of {grace:?}"
        ));
        why.retry_by(end);
        true
    }

    /// Whether a plan that is under way still lets each pod in, needs every victim, and is allowed.
    pub(super) fn holds(&mut self, proof: &SeatProof, has_begun: bool) -> Option<()> {
        let cache = &self.cache;
        let seat = |(uid, name): &(_, _)| {
            let id =
                cache.pod_id(uid).filter(|id| cache.node_of(*id).is_none() && self.wants_placing(cache.pod(*id)))?;
            Some((id, cache.nodes().find(name)?))
        };
        let seats: Vec<_> = proof.seats.iter().map(seat).collect::<Option<_>>()?;
        let staying = |Unit { pods, whole }: &Unit<_>| {
            let pods: Vec<_> =
                pods.iter().filter_map(|uid| cache.pod_id(uid)).filter(|id| !cache.pod(*id).terminating).collect();
            (!pods.is_empty()).then(|| Unit { pods, whole: whole.clone() })
        };
        let units: Vec<_> = proof.units.iter().filter_map(staying).collect();
        let party = Party { members: seats.iter().map(|(id, _)| *id).collect(), need: seats.len() };
        let mut planner = Planner::new(&mut self.profiles, &self.hints);
        let needed = planner.prove(&party, seats, units.clone(), &mut self.cache)?.victims;
        // What is left of a gang that is being taken whole is of no use to anyone.
        units.iter().all(|unit| needed.contains(unit) || (has_begun && unit.whole.is_some())).then_some(())
    }

    /// Nominates the members that have a seat, firmly or loosely, and no others.
    fn promise(&mut self, party: &Party, promised: &[Seat], kept: &[Seat]) {
        let nodes: foldhash::HashMap<_, _> = promised.iter().chain(kept).copied().collect();
        for &id in &party.members {
            let node = nodes.get(&id).map(|node| self.cache.nodes().name(*node).clone());
            self.cache.nominate(id, node.as_ref());
            self.cache.loosen(id, node.is_some() && promised.is_empty());
        }
    }

    pub(super) fn turn_down_party(
        &mut self,
        party: &Party,
        why: &Diagnosis,
        promised: &[Seat],
        kept: &[Seat],
        now: Time,
    ) {
        self.promise(party, promised, kept);
        for &id in &party.members {
            self.turn_down(id, why, self.cache.nomination(id).cloned().as_ref(), now);
            self.review_eviction(id);
        }
    }

    /// Has the bound members of a gang that could not be completed evicted.
    pub(super) fn release_gang(&mut self, leader: PodId, placed: &[PodId], why: &mut Diagnosis, now: Time) {
        self.cancel_plan(leader);
        if !self.evictions.has(leader) && !self.backs_off(leader, why, now) {
            let doomed: Vec<_> = placed.iter().map(|id| (*id, Cause::Release)).collect();
            self.start_eviction(leader, &"".into(), &doomed, Proof::Release, now);
        }
    }
}
