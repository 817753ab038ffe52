//! Reserves room for pods that evict nobody, and tells them their place in line and when they should start.

use std::time::Duration;

use super::{
    Engine,
    starvation::{REPLAN_EVERY, Waiter},
};
use crate::{
    cache::{NodeSet, ReservationKind},
    eviction::{EvictionPlan, Search},
    model::LineNotice,
    placement::{Diagnosis, PodSet},
};

impl Engine {
    /// Looks for nodes to reserve if the pods are at the front of a line, and else parks them.
    pub(super) fn reserve_or_reject(&mut self, pods: PodSet, mut diagnosis: Diagnosis) {
        let ctx = &mut self.ctx;
        if let Some(wanted) = self.starvation.next_search(&pods, &mut diagnosis, ctx) {
            let search = Search::for_reservation(pods, diagnosis, wanted, &mut ctx.profiles, &ctx.cluster);
            return self.start_search(search, false);
        }
        // Each pod of a long backlog would have its status written again whenever the line moved.
        let place = pods.gang.as_ref().and_then(|_| self.starvation.place(&pods));
        diagnosis.notice = place.map(|_| Box::new(LineNotice { place, ..LineNotice::default() }));
        self.reject_with_no_room(&pods, &diagnosis);
    }

    /// Acts on the end of that search.
    pub(super) fn reserve_for(&mut self, pods: PodSet, mut diagnosis: Diagnosis, plan: Option<EvictionPlan>) {
        let Some(plan) = plan else {
            self.starvation.found_no_nodes(&pods, &self.ctx);
            return self.reject_with_no_room(&pods, &diagnosis);
        };
        if self.starvation.found_nodes(&pods) {
            return self.reserve_or_reject(pods, diagnosis);
        }
        let place = self.starvation.place(&pods);
        if !self.starvation.is_due(&pods, plan.start(), &mut diagnosis, &self.ctx) {
            diagnosis.notice = Some(Box::new(plan.notice(place, plan.start(), &self.ctx.cluster)));
            return self.reject_with_no_room(&pods, &diagnosis);
        }
        if let Some(evictions) = self.backfilled_to_evict(&pods, &plan, &mut diagnosis) {
            self.starvation.release(&Waiter::of(&pods), &mut self.ctx);
            return self.carry_out(pods, diagnosis, evictions, false);
        }
        let (kind, has_displaced) = self.starvation.hold(&pods, &plan, &mut self.ctx);
        self.reserve(&pods, &plan.reservations, kind);
        if has_displaced && plan.start() == Some(0) && self.churn.pause(pods.leader(), self.ctx.now()).is_zero() {
            // Only the reservations of its juniors may have been in its way.
            return pods.members.iter().for_each(|id| self.ctx.queue.resume(*id));
        }
        self.await_start(&pods, kind, plan.notice(place, kind.start(), &self.ctx.cluster), diagnosis);
    }

    fn backfilled_to_evict(
        &mut self,
        pods: &PodSet,
        plan: &EvictionPlan,
        diagnosis: &mut Diagnosis,
    ) -> Option<EvictionPlan> {
        self.ctx.cluster.outage_for_evictions().is_none().then_some(())?;
        let (mut placer, cluster) = self.ctx.placer();
        let evictions = plan.with_backfilled_evicted(&mut placer, cluster)?;
        self.evictor.may_start(pods, &evictions, diagnosis, &self.ctx).then_some(evictions)
    }

    fn await_start(&mut self, pods: &PodSet, kind: ReservationKind, notice: LineNotice, mut diagnosis: Diagnosis) {
        // A backfilled pod may be due to give way then, with nothing else happening.
        let start = kind.start().map(|start| self.ctx.cluster.time_at(Duration::from_secs(start.into())));
        start.filter(|start| *start > self.ctx.now()).into_iter().for_each(|start| diagnosis.retry_by(start));
        // While another job on its nodes is overdue, its own start slips with nothing happening.
        let cluster = &self.ctx.cluster;
        let nodes = NodeSet::from_iter(pods.members.iter().filter_map(|id| cluster.reserved_node(*id)));
        let reservations = nodes.iter().flat_map(|node| cluster.reservations().on(cluster.nodes().name(node)));
        if let Some(first) = reservations.filter(|it| it.kind != kind).filter_map(|it| it.kind.start()).min() {
            diagnosis.retry_by(cluster.time_at(Duration::from_secs(first.into())).max(cluster.now) + REPLAN_EVERY);
        }
        self.reject(pods, &Diagnosis { notice: Some(Box::new(notice)), ..diagnosis });
    }
}
