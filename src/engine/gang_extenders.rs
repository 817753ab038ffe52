//! Gangs whose members extenders have a say about.
//!
//! Each member asks about its own feasible nodes, in its own turn, and the gang is tried once all have their answers.
//! Extenders vet a gang's evictions in one call, which has the victims of each node.

use std::time::Duration;

use super::{Engine, Proposal, extenders::ExtenderCalls};
use crate::{
    cache::{NodeSet, PodId},
    eviction::{EvictionPlan, Recheck, check},
    model::Uid,
    placement::{Diagnosis, FilterSet, PodSet, Profiles, suitable_nodes},
};

/// After this many plans that extenders have refused in one turn, a gang waits for the cluster to change.
const MAX_REFUSED_PLANS: u32 = 5;

impl Engine {
    fn needs_advice(&self, id: PodId) -> bool {
        self.extenders.advise(self.ctx.cluster.pod(id))
            && !self.ctx.queue.record(id).is_some_and(|it| it.hints.is_advised_member)
    }

    /// Returns whether the gang has to wait for answers. The member `id`, whose turn it is, has then been set aside.
    pub(super) fn awaits_advice(&mut self, id: PodId, pods: &PodSet) -> bool {
        if ExtenderCalls::is_asking(pods.leader(), &self.ctx) && id != pods.leader() && !self.needs_advice(id) {
            self.ctx.park(id, &Diagnosis::default(), Duration::ZERO);
            return true;
        }
        if pods.candidates().contains(&id) && self.needs_advice(id) {
            let nodes = self.nodes_to_ask_about(id, pods);
            if !nodes.is_empty() && self.extenders.consult(id, &nodes, &mut self.ctx) {
                return true;
            }
            self.ctx.queue.record_mut(id).into_iter().for_each(|record| record.hints.is_advised_member = true);
        }
        let unasked = Vec::from_iter(pods.candidates().iter().copied().filter(|other| self.needs_advice(*other)));
        let ctx = &mut self.ctx;
        for &other in &unasked {
            if ctx.queue.is_idle(other) {
                ctx.queue.resume(other);
            }
        }
        if !unasked.is_empty() {
            ctx.park(id, &Diagnosis::default(), Duration::ZERO);
        }
        !unasked.is_empty()
    }

    fn nodes_to_ask_about(&mut self, id: PodId, pods: &PodSet) -> NodeSet {
        let (pod, mut draft) = (self.ctx.cluster.pod(id).clone(), self.ctx.cluster.draft());
        if pod.may_need_other_pods() {
            return suitable_nodes(&pod, &draft);
        }
        pods.members.iter().for_each(|member| _ = draft.unreserve(*member));
        self.ctx.profiles.of(&pod).feasible(&pod, &draft)
    }

    /// Has a gang that did not fit tried again soon, if a node has come free since its first member asked.
    pub(super) fn retry_if_advice_is_stale(&mut self, pods: &PodSet, diagnosis: &mut Diagnosis) {
        let is_advised = |id: &&PodId| self.ctx.queue.record(**id).is_some_and(|it| it.hints.is_advised_member);
        let Some(&id) = pods.candidates().iter().find(is_advised) else { return };
        let nodes = self.nodes_to_ask_about(id, pods);
        if self.ctx.queue.record(id).is_some_and(|it| !it.hints.advice.covers(&nodes, &self.ctx.cluster)) {
            diagnosis.retry_by(self.ctx.now() + Duration::from_secs(1));
        }
    }

    pub(super) fn have_vetted_for_gang(&mut self, pods: PodSet, diagnosis: Diagnosis, plan: EvictionPlan) {
        let (ctx, leader) = (&mut self.ctx, pods.leader());
        if plan.victims.is_empty() || ctx.queue.record(leader).is_some_and(|it| it.preemption.is_paused(ctx.now())) {
            return self.carry_out(pods, diagnosis, plan, false);
        }
        pods.members[1..].iter().for_each(|id| ctx.park(*id, &Diagnosis::default(), Duration::ZERO));
        self.extenders.vet_gang(&pods, plan, ctx);
    }

    /// Carries the plan out if the extenders have left it as it was. If not, looks for one without the nodes that they changed.
    pub(super) fn adopt_vetted_for_gang(&mut self, pods: PodSet, mut diagnosis: Diagnosis, accepted: &[Proposal]) {
        let record = self.ctx.queue.existing_record(pods.leader());
        let Some(((plan, proposed), record)) =
            record.and_then(|it| Some((it.extenders.as_mut()?.gang_plan.take()?, it)))
        else {
            return self.search_for_victims(pods, diagnosis, false);
        };
        let victims =
            |it: &Proposal| std::collections::BTreeSet::<Uid>::from_iter(it.victims.iter().map(|pod| pod.uid.clone()));
        let is_accepted =
            |own: &&Proposal| accepted.iter().any(|it| it.node.0 == own.node.0 && victims(it) == victims(own));
        let refused = Vec::from_iter(proposed.iter().filter(|it| !is_accepted(it)).map(|it| it.node.0.clone()));
        if refused.is_empty() {
            let (mut placer, cluster) = self.ctx.placer();
            return match check(&plan, Recheck { keeps_victims: true, ..Recheck::default() }, &mut placer, cluster) {
                Some(plan) => self.carry_out(pods, diagnosis, plan, true),
                None => self.search_for_victims(pods, diagnosis, false),
            };
        }
        record.hints.vetoed_nodes.extend(refused);
        diagnosis.rejected_by.insert(FilterSet::EXTENDERS);
        let state = record.extenders.get_or_insert_default();
        state.refused_plans += 1;
        if state.refused_plans < MAX_REFUSED_PLANS {
            return self.search_for_victims(pods, diagnosis, false);
        }
        diagnosis.add_preemption("the extenders accepted no plan that would let the gang in");
        self.reject_with_no_room(&pods, &diagnosis);
    }
}
