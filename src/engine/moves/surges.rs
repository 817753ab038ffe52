//! Ends each surge move: evicts the old pod once its ReplicaSet is whole without it, or else gives it back.
//!
//! It goes by the mark on the old pod and by nothing that a plan remembers, so any leader ends what another began.

use std::{collections::VecDeque, time::Duration};

use foldhash::HashMap;

use crate::{
    cache::{Cache, EvictionState, PodId},
    engine::{Call, context::Context, evictions::Evictor},
    eviction::Cause,
    framework::MoveRules,
    model::{Kind, PodEdit, Sym, Time, workload_name},
};

const RETRY_AFTER: Duration = Duration::from_secs(5);
/// An eviction with no answer may still land within this time, so the pod is not given back meanwhile.
const EVICTION_MAY_LAND: Duration = Duration::from_secs(90);

struct Surge {
    deadline: Time,
    /// It is never finished after that, since the request to undo it may land at any moment.
    is_being_undone: bool,
    has_tried_eviction: bool,
    not_before: Time,
}

#[derive(Default)]
pub(super) struct Surges(HashMap<PodId, Surge>);

fn reattach(id: PodId, cache: &Cache) -> Option<Call> {
    let pod = cache.get(id)?;
    let template_hash = pod.shape.mobility.surged_from.as_ref()?.rsplit('-').next()?.into();
    Some(Call::EditPod { pod: pod.clone(), edit: PodEdit::Reattach { template_hash } })
}

impl Surges {
    /// While there is any, they are looked at every few seconds.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let next = |surge: &Surge| {
            [surge.deadline, surge.not_before].into_iter().filter(|at| *at > now).fold(now + RETRY_AFTER, Time::min)
        };
        self.0.values().map(next).min()
    }

    pub fn advance(&mut self, due: &mut VecDeque<Call>, evictor: &mut Evictor, ctx: &mut Context) {
        self.0.retain(|id, _| ctx.cluster.detached().contains(id));
        // A ReplicaSet that has not been listed would pass for one that was deleted.
        if ctx.cluster.is_down(Kind::ReplicaSet) {
            return;
        }
        for id in Vec::from_iter(ctx.cluster.detached().iter().copied()) {
            let (pod, now) = (ctx.cluster.pod(id).clone(), ctx.now());
            let surge = self.0.entry(id).or_insert_with(|| {
                let rules = ctx.profiles.values().filter_map(|profile| profile.moves.as_ref());
                let timeout = rules.map(|rules| rules.move_timeout).max().unwrap_or(MoveRules::default().move_timeout);
                Surge { deadline: now + timeout, is_being_undone: false, has_tried_eviction: false, not_before: now }
            });
            let state = ctx.cluster.eviction_state(id);
            if now < surge.not_before || matches!(state, EvictionState::Leaving(_)) {
                continue;
            }
            let set: Sym = pod.shape.mobility.surged_from.clone().unwrap_or_default();
            let workload = ctx
                .cluster
                .workloads()
                .get(&workload_name(pod.namespace(), "ReplicaSet", &set))
                .filter(|it| it.scale.is_some());
            let is_replaced = workload.is_some_and(|it| it.wanted() > 0 && it.ready >= it.wanted());
            let is_allowed = ctx.cluster.disruptions().budgets_of(&pod).all(|budget| budget.left() > 0);
            let (cause, why) = match workload {
                None => (
                    Cause::Orphan,
                    format!("Deleted because the ReplicaSet {set} was deleted while this pod was being moved."),
                ),
                // A ReplicaSet that has been scaled to zero deletes the pod itself, once it has it back.
                Some(it)
                    if surge.is_being_undone
                        || now >= surge.deadline
                        || (it.wanted() == 0 && !surge.has_tried_eviction) =>
                {
                    (surge.is_being_undone, surge.not_before) = (true, now + RETRY_AFTER);
                    due.extend(reattach(id, &ctx.cluster));
                    continue;
                }
                Some(_) if is_replaced && is_allowed => {
                    let from = pod.node.clone().unwrap_or_default();
                    (Cause::Move, format!("Evicted from the node {from}, now that its replacement is ready."))
                }
                Some(_) => continue,
            };
            if state == EvictionState::Evictable {
                evictor.evict(id, cause, &why, ctx);
                (surge.has_tried_eviction, surge.not_before) = (true, now + RETRY_AFTER);
                surge.deadline = surge.deadline.max(now + EVICTION_MAY_LAND);
            }
        }
    }

    /// berth may be uninstalled, so it gives the pods back before it stops.
    pub fn undo_all(&self, due: &mut VecDeque<Call>, cache: &Cache) {
        let may_undo = |id: &&PodId| self.0.get(*id).is_none_or(|surge| !surge.has_tried_eviction);
        due.extend(cache.detached().iter().filter(may_undo).filter_map(|id| reattach(*id, cache)));
    }
}
