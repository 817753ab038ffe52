//! Queues: keeps a pod out of the pools where its queue is at a limit. `fairness/` has the rules.

use super::{Descriptor, Filter, FilterContext, Plugin, Wake};
use crate::{
    cache::{Cache, Change, NodeId},
    config::Point,
    fairness::{Ledger, PoolId},
    model::{Pod, Reason, Requirement, Sym},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("Queues", &[Point::PreFilter, Point::Filter], |args, _| {
    let [label] = args.args(["poolLabel"])?;
    let key = Some(label.text()?).filter(|key| !key.is_empty());
    label.require(key.is_none_or(Requirement::is_key), format_args!("{:?} is not a valid label key", label.text()?))?;
    Ok(Plugin { queues: Some(QueueRules { pool_label: key.map(Sym::from) }), ..Plugin::filter(Limits) })
});

pub(crate) struct QueueRules {
    pub pool_label: Option<Sym>,
}

struct Limits;

fn obstacle(pod: &Pod, pool: PoolId, ledger: &Ledger, cache: &Cache) -> Option<String> {
    ledger.obstacle(&[(cache.pod_id(&pod.uid), pod)], pool)
}

fn refusal(pod: &Pod, cache: &Cache) -> Option<String> {
    match (cache.ledger(), &pod.shape.membership.queue) {
        (Some(ledger), _) => ledger.refusal(pod),
        (None, name) => {
            name.as_ref().filter(|name| &***name != "default").map(|name| format!("the queue {name:?} does not exist"))
        }
    }
}

impl Filter for Limits {
    /// This comes before the other filters, so that a pod that no new node would help is not called unschedulable.
    fn pre_filter(&mut self, pod: &Pod, cache: &Cache, context: &mut FilterContext) {
        if let Some(why) = refusal(pod, cache) {
            return context.hold(Reason::InvalidQueue, &why);
        }
        let Some(ledger) = cache.ledger().filter(|ledger| ledger.is_limited(pod)) else { return };
        let mut closed: Vec<_> =
            ledger.pools.ids().filter_map(|pool| Some((pool, obstacle(pod, pool, ledger, cache)?))).collect();
        if closed.is_empty() {
            return;
        }
        let suitable =
            cache.nodes().matching(&pod.shape.node_rule).and(&cache.nodes().tolerated(&pod.shape.tolerations));
        let mut usable: Vec<_> = ledger
            .pools
            .ids()
            .filter(|id| ledger.pools[*id].offers(pod) && ledger.pools[*id].nodes.overlaps(&suitable))
            .collect();
        if usable.is_empty() {
            usable.push(ledger.pool_asked_by(pod).0);
        }
        closed.sort_by_key(|(pool, _)| (!usable.contains(pool), &ledger.pools[*pool].name));
        if usable.iter().all(|pool| closed.iter().any(|(closed, _)| closed == pool)) {
            return context.hold(Reason::QueueLimit, &closed[0].1);
        }
        for (pool, _) in closed {
            context.remove(&ledger.pools[pool].nodes, "node(s) were in a pool where the pod's queue is at a limit");
        }
    }

    fn filter(&mut self, _: &Pod, _: &Cache, _: &mut FilterContext) {}

    fn gaps(&self, pod: &Pod, node: NodeId, cache: &Cache) -> Vec<String> {
        let limit = || cache.ledger().and_then(|ledger| obstacle(pod, ledger.pools.of(node)?, ledger, cache));
        Vec::from_iter(refusal(pod, cache).or_else(limit).map(|why| format!("is closed to it, since {why}")))
    }

    fn wakes(&self, pod: &Pod, change: &Change, cache: &Cache) -> Wake {
        let Some(ledger) = cache.ledger().filter(|ledger| ledger.is_limited(pod)) else { return Wake::No };
        // The node's own pool is not enough to go by: its pods may have moved to another with it.
        let pool = match change {
            Change::Node(_) | Change::NodeRemoved(_) => return Wake::Yes,
            Change::PodLeft(_, node) | Change::Released(node) => ledger.pools.of(*node),
            _ => None,
        };
        pool.is_some_and(|pool| obstacle(pod, pool, ledger, cache).is_none()).into()
    }
}
