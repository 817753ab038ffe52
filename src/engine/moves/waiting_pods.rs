//! Moves for the sake of waiting pods, and moves that are in a waiting pod's way.

use std::time::Duration;

use super::{Mover, plan::Goal};
use crate::{
    cache::{Cache, NodeSet, PodId},
    consolidation::MovePlanner,
    engine::{context::Context, evictions::Evictor},
    eviction::EvictionPlan,
    fairness::Amounts,
    model::{Reason, counted},
    placement::{Diagnosis, FilterSet, PodSet},
};

/// Whether the cluster's free room adds up to what the pods need, so that they may wait only because it is scattered.
fn is_room_scattered(pods: &PodSet, cache: &Cache) -> bool {
    let smallest = &pods.members[pods.members.len() - pods.need..];
    let needed: Amounts = smallest.iter().map(|id| &*cache.pod(*id).shape.demand).collect();
    let nodes = cache.nodes();
    needed.iter().all(|(name, amount)| {
        let mut free = 0;
        nodes.existing().iter().any(|id| {
            free += i128::from(nodes[id].room.level(name).free());
            free >= amount
        })
    })
}

impl Mover {
    /// The planner to search with, if moves may make room for the pods now.
    pub fn planner_for(&self, pods: &PodSet, diagnosis: &mut Diagnosis, ctx: &Context) -> Option<MovePlanner> {
        let (cluster, pod) = (&ctx.cluster, ctx.cluster.pod(pods.leader()));
        let planner = &self.profiles.iter().find(|state| state.planner.profile == pod.shape.scheduler)?.planner;
        let is_short_of_room =
            diagnosis.evictions_may_help() && !diagnosis.contested.is_empty() && !diagnosis.awaits_daemon_room;
        let is_eligible = |id: &PodId| {
            let requests = &cluster.pod(*id).shape.demand.requests;
            cluster.reservations().nomination(*id).is_none()
                && !planner.rules.extenders.iter().any(|it| it.manages(requests))
        };
        // A pod that is itself being moved must not set off more moves.
        let is_replacement = pod.workload().is_some_and(|workload| self.moving.contains(workload));
        let may_search = planner.rules.makes_room
            && !planner.rules.is_dry_run
            && is_short_of_room
            && !is_replacement
            && diagnosis.with_lack_of_funds(pod, cluster).0 == Reason::Unschedulable
            && pods.members.iter().all(is_eligible)
            && self.may_move(planner, 1, cluster)
            && is_room_scattered(pods, cluster);
        let paused_until =
            self.no_moves_for.get(&pod.equivalence_key()).filter(|until| may_search && **until > ctx.now());
        paused_until.into_iter().for_each(|until| diagnosis.retry_by(*until));
        (may_search && paused_until.is_none()).then(|| planner.clone())
    }

    /// Starts the plan's moves, if the limits allow them all. The caller nominates the waiting pods.
    pub fn make_room(&mut self, plan: &EvictionPlan, ctx: &mut Context) -> bool {
        let scheduler = &ctx.cluster.pod(plan.reservations[0].0).shape.scheduler;
        let planner = self.profiles.iter().map(|state| &state.planner).find(|planner| planner.profile == *scheduler);
        let planner = planner.filter(|planner| self.may_move(planner, plan.moves.len(), &ctx.cluster)).cloned();
        // Another plan may have taken one of the pods while the search ran.
        let is_taken = self
            .plans
            .iter()
            .flat_map(super::plan::MovePlan::moves)
            .any(|it| plan.moves.iter().any(|own| own.id == it.id));
        let Some(planner) = planner.filter(|_| !is_taken) else { return false };
        self.start(planner, Goal::MakeRoom(plan.reservations.clone()), plan.moves.clone(), ctx);
        true
    }

    /// Spares pods like these another search for a while. They get one once the cluster has settled.
    pub fn found_no_moves(&mut self, pods: &PodSet, diagnosis: &mut Diagnosis, ctx: &Context) {
        let (pod, now) = (ctx.cluster.pod(pods.leader()), ctx.now());
        let until = now + diagnosis.work.pause().max(Duration::from_secs(1));
        self.no_moves_for.retain(|_, until| *until > now);
        self.no_moves_for.insert(pod.equivalence_key(), until);
        let settle = ctx.profiles[&pod.shape.scheduler].moves.as_ref().map_or(Duration::ZERO, |rules| rules.settle);
        let settled_at = ctx.cluster.last_change().at + settle;
        if settled_at > now {
            diagnosis.retry_by(settled_at.max(until));
        }
    }

    /// Why the pods wait, if room is being made for them. No autoscaler buys a node for that reason.
    pub fn wait_of(&self, pods: &PodSet, diagnosis: &Diagnosis) -> Option<Diagnosis> {
        let plan = self.plans.iter().find(|plan| plan.arrivals().iter().any(|(id, _)| pods.members.contains(id)))?;
        let nodes: std::collections::BTreeSet<_> = plan.arrivals().iter().map(|(_, node)| node).collect();
        let place =
            if nodes.len() == 1 { format!("the node {}", plan.arrivals()[0].1) } else { counted(nodes.len(), "node") };
        let message = format!("other pods are being moved to make room on {place}");
        let rejected_by =
            if diagnosis.rejected_by == FilterSet::default() { FilterSet::ALL } else { diagnosis.rejected_by };
        Some(Diagnosis { rejected_by, ..Diagnosis::held(Reason::WaitingForMove, &message) })
    }

    pub fn stop_making_room(&mut self, id: PodId) {
        self.plans.iter_mut().for_each(|plan| plan.stop_making_room(id));
    }

    /// Abandons the plans to empty a node that have room reserved on any of `nodes`. Returns whether there were any.
    pub fn give_way(&mut self, id: PodId, nodes: &NodeSet, evictor: &mut Evictor, ctx: &mut Context) -> bool {
        let why = format!("the pod {} needs the room that was reserved for its pods", ctx.cluster.pod(id));
        let is_there = |name| ctx.cluster.nodes().find(name).is_some_and(|node| nodes.contains(node));
        let in_the_way =
            self.plans.iter().position(|plan| plan.node().is_some() && plan.moves().any(|it| is_there(&it.to)));
        in_the_way.map(|index| self.end_plan(index, Some(why), evictor, ctx)).is_some()
    }
}
