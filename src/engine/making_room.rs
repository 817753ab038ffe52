//! What is done for a pod or a gang that does not fit.
//!
//! First comes a plan that is under way, then a search for pods to move, then one for victims, and if that finds
//! none, a reservation for pods that have waited long. Each way ends in `reject`, which parks the pods and says why they wait.

use std::{task::Poll, time::Duration};

use super::{Engine, Note, Proposal, feeds::cannot_watch, searches::FinishedSearch, starvation::Waiter};
use crate::{
    cache::{PodId, ReservationKind},
    eviction::{EvictionPlan, Recheck, Search, check},
    framework::UnreserveCause,
    model::{Kind, LineNotice, Reason, Sym},
    placement::{Diagnosis, FilterSet, PodSet, Profiles},
};

/// How many plans the extenders get to choose from.
const PLANS_TO_VET: usize = 100;

impl Engine {
    /// `is_shareable` says that the diagnosis holds for every pod like this one.
    pub(super) fn make_room(&mut self, pods: PodSet, mut diagnosis: Diagnosis, is_shareable: bool) {
        if self.waits_for_claims(&pods, &diagnosis) {
            return;
        }
        let (ctx, leader) = (&mut self.ctx, pods.leader());
        if diagnosis.is_kept_out_by_move && self.mover.give_way(leader, &diagnosis.contested, &mut self.evictor, ctx) {
            return pods.members.iter().for_each(|id| ctx.queue.resume(*id));
        }
        if let Some(why) = self.mover.wait_of(&pods, &diagnosis) {
            return self.reject(&pods, &why);
        }
        if diagnosis.is_final {
            pods.members.iter().for_each(|id| self.evictor.cancel_preemption_for(*id, ctx));
        } else if self.evictor.keeps_plan(&pods, &mut diagnosis, ctx) {
            return self.reject(&pods, &diagnosis);
        } else if self.searches.keeps_search(&pods, &diagnosis, ctx) {
            return;
        }
        let record = ctx.queue.existing_record(leader).filter(|_| !diagnosis.is_final);
        let (finished, vetted) =
            record.map_or((None, None), |it| (it.search.take(), it.extenders.as_mut().and_then(|it| it.vetted.take())));
        if let Some(proposals) = vetted {
            if pods.gang.is_some() {
                return self.adopt_vetted_for_gang(pods, diagnosis, &proposals);
            }
            return self.adopt_vetted(pods, diagnosis, &proposals);
        }
        if let Some(finished) = finished.filter(|it| it.search.pods == pods) {
            return self.conclude(*finished);
        }

        match (self.mover.planner_for(&pods, &mut diagnosis, ctx), ctx.cluster.outage_for_moves()) {
            // A move might make room, so nobody is preempted either.
            (Some(_), Some(kind)) => {
                diagnosis.add_preemption(cannot_watch(kind));
                self.reject(&pods, &diagnosis);
            }
            (Some(planner), None) => {
                let search = Search::for_moves(pods, diagnosis, planner, &mut ctx.profiles, &ctx.cluster);
                self.start_search(search, is_shareable);
            }
            (None, _) => self.search_for_victims(pods, diagnosis, is_shareable),
        }
    }

    pub(super) fn search_for_victims(&mut self, pods: PodSet, mut diagnosis: Diagnosis, is_shareable: bool) {
        let (ctx, leader) = (&mut self.ctx, pods.leader());
        let must_vet = pods.members.iter().any(|id| self.extenders.vet_for(ctx.cluster.pod(*id)));
        let preempts = ctx.profiles.of(ctx.cluster.pod(leader)).preemption.is_some() && diagnosis.evictions_may_help();
        if preempts && diagnosis.held_as.is_none() {
            ctx.outbox.note(Note::PreemptionTried);
        }
        if let Some(kind) = ctx.cluster.outage_for_evictions().filter(|_| preempts) {
            return self.wait_to_evict(pods, diagnosis, kind);
        }
        if must_vet && pods.gang.is_some() && !self.extenders.can_vet_as_one(&pods, &ctx.cluster) {
            if preempts && diagnosis.held_as.is_none() {
                diagnosis.add_preemption(
                    "an extender vets it, and cannot be asked about a gang whose members differ in size",
                );
            }
            return self.reserve_or_reject(pods, diagnosis);
        }
        let alternatives = (must_vet && pods.gang.is_none()).then_some(PLANS_TO_VET);
        match Search::for_victims(pods.clone(), diagnosis, alternatives, &mut ctx.profiles, &ctx.cluster) {
            Ok(search) => self.start_search(search, is_shareable),
            Err(diagnosis) => self.found_no_victims(pods, diagnosis, is_shareable),
        }
    }

    pub(super) fn start_search(&mut self, search: Search, is_shareable: bool) {
        if let Poll::Ready(search) = self.searches.start(search, &mut self.ctx) {
            self.conclude(FinishedSearch { search, revision: self.ctx.revisions.all, was_woken: false, is_shareable });
        }
    }

    fn conclude(&mut self, FinishedSearch { search, revision, was_woken, is_shareable }: FinishedSearch) {
        let (ctx, is_for_victims, is_for_moves, work) =
            (&mut self.ctx, search.is_for_victims(), search.is_for_moves(), search.work);
        let (pods, mut diagnosis, mut plans) = search.finish(&mut ctx.profiles, &ctx.cluster);
        diagnosis.work += work;
        if is_for_moves {
            return self.start_moves(pods, diagnosis, plans.into_iter().next(), is_shareable);
        }
        let must_vet = pods.members.iter().any(|id| self.extenders.vet_for(ctx.cluster.pod(*id)));
        if is_for_victims && !must_vet && revision != ctx.revisions.all && !plans.is_empty() {
            let (mut placer, cluster) = ctx.placer();
            plans = Vec::from_iter(check(&plans[0], Recheck::default(), &mut placer, cluster));
            if plans.is_empty() {
                return pods.members.iter().for_each(|id| ctx.queue.resume(*id));
            }
        }
        // The search may have looked at a node before the change that woke the pods.
        if was_woken && plans.is_empty() {
            diagnosis.retry_by(ctx.now() + diagnosis.work.pause().max(Duration::from_secs(1)));
        }
        match plans.first() {
            _ if !is_for_victims => self.reserve_for(pods, diagnosis, plans.into_iter().next()),
            None => self.found_no_victims(pods, diagnosis, is_shareable),
            Some(_) if must_vet && pods.gang.is_some() => {
                self.have_vetted_for_gang(pods, diagnosis, plans.swap_remove(0));
            }
            Some(_) if must_vet => self.have_vetted(pods, diagnosis, plans),
            Some(_) => self.carry_out(pods, diagnosis, plans.swap_remove(0), false),
        }
    }

    fn start_moves(&mut self, pods: PodSet, mut diagnosis: Diagnosis, plan: Option<EvictionPlan>, is_shareable: bool) {
        let Some(plan) = plan.filter(|plan| self.mover.make_room(plan, &mut self.ctx)) else {
            self.mover.found_no_moves(&pods, &mut diagnosis, &self.ctx);
            return self.search_for_victims(pods, diagnosis, is_shareable);
        };
        self.starvation.release(&Waiter::of(&pods), &mut self.ctx);
        self.reserve(&pods, &plan.reservations, ReservationKind::Nomination);
        let why = self.mover.wait_of(&pods, &diagnosis);
        self.reject(&pods, &why.unwrap_or(diagnosis));
    }

    /// A pod that only waits for its nominated node to clear needs no leave from the extenders.
    fn have_vetted(&mut self, pods: PodSet, diagnosis: Diagnosis, mut plans: Vec<EvictionPlan>) {
        let (ctx, id) = (&mut self.ctx, pods.leader());
        let is_paused = ctx.queue.record(id).is_some_and(|it| it.preemption.is_paused(ctx.now()));
        let is_nominated = ctx.cluster.reservations().nomination(id) == Some(&plans[0].reservations[0].1);
        if if plans[0].victims.is_empty() { is_nominated } else { is_paused } {
            return self.carry_out(pods, diagnosis, plans.swap_remove(0), false);
        }
        plans.retain(|plan| !is_paused || plan.victims.is_empty());
        self.extenders.vet(id, &plans, ctx);
    }

    /// Takes the cheapest of the plans, as the extenders left them, that still works and evicts nobody that berth would not.
    fn adopt_vetted(&mut self, pods: PodSet, mut diagnosis: Diagnosis, proposals: &[Proposal]) {
        let (mut placer, cluster) = self.ctx.placer();
        let mut plans = Vec::new();
        for proposal in proposals {
            let Some(node) = cluster.nodes().find(&proposal.node.0) else { continue };
            let victims = Vec::from_iter(proposal.victims.iter().filter_map(|victim| cluster.pod_id(&victim.uid)));
            if let Some(mut plan) = EvictionPlan::of_extenders(pods.leader(), node, &victims, &mut placer, cluster) {
                plan.cost.over_budget = proposal.violations;
                plans.push(plan);
            }
        }
        if let Some(plan) = plans.into_iter().min_by_key(|plan| (plan.cost, plan.reservations[0].1.clone())) {
            return self.carry_out(pods, diagnosis, plan, true);
        }
        diagnosis.add_preemption("the extenders accepted no plan that would let the pod in");
        diagnosis.rejected_by.insert(FilterSet::EXTENDERS);
        self.reject_with_no_room(&pods, &diagnosis);
    }

    pub(super) fn carry_out(&mut self, pods: PodSet, mut diagnosis: Diagnosis, plan: EvictionPlan, is_vetted: bool) {
        if !self.evictor.may_start(&pods, &plan, &mut diagnosis, &self.ctx) {
            // Room that has been freed for the pods stays theirs while they wait to evict for the rest.
            let is_nominated =
                |(id, node): &(PodId, Sym)| self.ctx.cluster.reservations().nomination(*id) == Some(node);
            if plan.reservations.iter().all(is_nominated) {
                return self.reject(&pods, &diagnosis);
            }
            return self.reserve_or_reject(pods, diagnosis);
        }
        self.starvation.release(&Waiter::of(&pods), &mut self.ctx);
        self.reserve(&pods, &plan.reservations, ReservationKind::Nomination);
        if plan.victims.iter().any(|group| group.cause.is_reclaim()) {
            self.ctx.cluster.edit(|cache| pods.members.iter().for_each(|id| cache.mark_reclaimed(*id)));
        }
        // A victim whose bind has not gone out has only to give its place back. The rest are then chosen again.
        let mut has_recalled = false;
        for victim in plan.victim_ids() {
            has_recalled |= self.binder.recall(victim, UnreserveCause::Rejected, &mut self.ctx);
        }
        if has_recalled {
            return pods.members.iter().for_each(|id| self.ctx.queue.resume(*id));
        }
        plan.clear_by().into_iter().for_each(|by| diagnosis.retry_by(by));
        self.evictor.start(plan, is_vetted, &mut self.ctx);
        self.reject(&pods, &diagnosis);
    }

    fn found_no_victims(&mut self, pods: PodSet, diagnosis: Diagnosis, is_shareable: bool) {
        let (ctx, pod) = (&mut self.ctx, pods.leader());
        let pod = ctx.cluster.pod(pod);
        if is_shareable && ctx.profiles.of(pod).ignores_names(diagnosis.rejected_by) {
            ctx.diagnoses.insert(pod.equivalence_key(), diagnosis.clone());
        }
        self.reserve_or_reject(pods, diagnosis);
    }

    /// For pods that may not evict while berth cannot watch a kind. A nomination stays, since its victims may have gone.
    fn wait_to_evict(&mut self, pods: PodSet, mut diagnosis: Diagnosis, kind: Kind) {
        diagnosis.add_preemption(cannot_watch(kind));
        if self.ctx.cluster.reservations().nomination(pods.leader()).is_some() {
            self.reject(&pods, &diagnosis);
        } else {
            self.reserve_or_reject(pods, diagnosis);
        }
    }

    /// Gives these members these nodes, and the other members none.
    pub(super) fn reserve(&mut self, pods: &PodSet, nodes: &[(PodId, Sym)], kind: ReservationKind) {
        let nodes = foldhash::HashMap::from_iter(nodes.iter().map(|(id, node)| (id, node)));
        let known_changes = self.ctx.cluster.changes.len();
        self.ctx.cluster.edit(|cache| {
            for id in &pods.members {
                match nodes.get(id) {
                    Some(node) => cache.reserve(*id, node, kind),
                    None => _ = cache.unreserve(*id),
                }
            }
        });
        if self.ctx.cluster.changes.len() > known_changes {
            self.churn.record(pods.leader(), self.ctx.now());
        }
    }

    pub(super) fn reject_with_no_room(&mut self, pods: &PodSet, diagnosis: &Diagnosis) {
        self.starvation.release(&Waiter::of(pods), &mut self.ctx);
        self.reserve(pods, &[], ReservationKind::Nomination);
        self.reject(pods, diagnosis);
    }

    /// Parks the pods with the reservations that they have, and has their statuses say why they wait.
    pub(super) fn reject(&mut self, pods: &PodSet, diagnosis: &Diagnosis) {
        let ctx = &mut self.ctx;
        let pause = pods.gang.as_ref().map_or(Duration::ZERO, |_| diagnosis.work.pause());
        let pause = pause.max(self.churn.pause(pods.leader(), ctx.now()));
        ctx.node_requests.enter(pods, diagnosis, &ctx.profiles, &ctx.queue, &ctx.cluster);
        let mut example = ctx.cluster.pod(pods.leader()).clone();
        for &id in &pods.members {
            self.searches.cancel_for(id, ctx);
            // Members that differ only in their index labels wait for the same changes.
            let pod = ctx.cluster.pod(id);
            if (&pod.shape, &pod.mounts) != (&example.shape, &example.mounts) || pod.has_unique_claims() {
                example = pod.clone();
            }
            let reservation = ctx.cluster.reservations().of(id).filter(|it| it.kind != ReservationKind::Nomination);
            let notice = LineNotice {
                node: reservation.map(|it| it.node.clone()),
                is_for_gang: pods.gang.is_some(),
                ..diagnosis.notice.as_deref().cloned().unwrap_or_default()
            };
            if (notice.node.is_some() || notice.place.is_some() || notice.start.is_some())
                && diagnosis.reason() == Reason::Unschedulable
            {
                let message = format!("{}{notice}", diagnosis.message).into();
                ctx.reject_like(id, &example, &Diagnosis { message, ..diagnosis.clone() }, pause);
            } else {
                ctx.reject_like(id, &example, diagnosis, pause);
            }
            self.evictor.begin_if_nominated(id, ctx);
        }
        if let Some(key) = &pods.gang {
            self.gangs.record_failure(key, diagnosis);
            self.statuses.touch(key);
        }
    }

    /// The pod has a node, or no longer waits for one.
    pub(super) fn stop_making_room(&mut self, id: PodId) {
        self.evictor.cancel_for(id, &mut self.ctx);
        self.searches.cancel_for(id, &mut self.ctx);
        self.starvation.forget(&Waiter::Pod(id), &mut self.ctx);
        self.mover.stop_making_room(id);
        self.ctx.node_requests.forget(id);
    }
}
