//! Queues: keeps a pod out of the pools where its queue is at a limit. `fairness/` has the rules.

use crate::{
    cache::{Change, NodeId},
    config::Point,
    fairness::{Ledger, PoolId},
    framework::{ClusterState, Descriptor, Filter, FilterContext, PluginParts, QueueRules, Wake},
    model::{Kind, Pod, QUEUE_LABEL, Reason, Requirement, Sym},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("Queues", &[Point::PreFilter, Point::Filter], |args, _| {
    let [label] = args.args(["poolLabel"])?;
    let key = Some(label.text()?).filter(|key| !key.is_empty());
    label.require(key.is_none_or(Requirement::is_key), format_args!("{:?} is not a valid label key", label.text()?))?;
    Ok(PluginParts { queues: Some(QueueRules { pool_label: key.map(Sym::from) }), ..PluginParts::filter(Limits) })
});

struct Limits;

fn exceeded_limit(pod: &Pod, pool: PoolId, ledger: &Ledger, cluster: &ClusterState) -> Option<String> {
    ledger.exceeded_limit(&[(cluster.pod_id(&pod.uid), pod)], pool).map(|limit| limit.message)
}

fn refusal(pod: &Pod, cluster: &ClusterState) -> Option<String> {
    match (cluster.ledger(), &pod.shape.membership.queue) {
        (Some(ledger), _) => ledger.refusal(pod),
        (None, name) => {
            // With no Queue object at all, the queue in a PodGroup is Volcano's and not berth's.
            let is_named = |name: &&Sym| &***name != "default" && pod.labels.get(&QUEUE_LABEL.into()) == Some(name);
            name.as_ref().filter(is_named).map(|name| format!("the queue {name:?} does not exist"))
        }
    }
}

impl Filter for Limits {
    /// This comes before the other filters, so that a pod that no new node would help is not called unschedulable.
    fn pre_filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        if let Some(why) = refusal(pod, cluster) {
            return context.refuse_as(Reason::InvalidQueue, &why);
        }
        let Some(ledger) = cluster.ledger().filter(|ledger| ledger.is_limited(pod)) else { return };
        let mut closed: Vec<_> =
            ledger.pools.ids().filter_map(|pool| Some((pool, exceeded_limit(pod, pool, ledger, cluster)?))).collect();
        if closed.is_empty() {
            return;
        }
        let usable = ledger.usable_pools(pod, cluster);
        closed.sort_by_key(|(pool, _)| (!usable.contains(pool), &ledger.pools[*pool].name));
        if usable.iter().all(|pool| closed.iter().any(|(closed, _)| closed == pool)) {
            return context.refuse_as(Reason::QueueLimit, &closed[0].1);
        }
        for (pool, _) in closed {
            context.remove(&ledger.pools[pool].nodes, "node(s) were in a pool where the pod's queue is at a limit");
        }
    }

    fn filter(&mut self, _: &Pod, _: &ClusterState, _: &mut FilterContext) {}

    fn needs(&self, kind: Kind, pod: &Pod, cluster: &ClusterState) -> bool {
        let is_restricted = |ledger: &Ledger| ledger.is_limited(pod) || ledger.refusal(pod).is_some();
        kind == Kind::Queue && (pod.shape.membership.queue.is_some() || cluster.ledger().is_some_and(is_restricted))
    }

    fn gaps(&self, pod: &Pod, node: NodeId, cluster: &ClusterState) -> Vec<String> {
        let limit = || cluster.ledger().and_then(|ledger| exceeded_limit(pod, ledger.pools.of(node)?, ledger, cluster));
        Vec::from_iter(refusal(pod, cluster).or_else(limit).map(|why| format!("is closed to it, since {why}")))
    }

    fn wakes(&self, pod: &Pod, change: &Change, cluster: &ClusterState) -> Wake {
        let Some(ledger) = cluster.ledger().filter(|ledger| ledger.is_limited(pod)) else { return Wake::No };
        // The node's own pool is not enough to go by: its pods may have moved to another with it.
        let pool = match change {
            Change::Node(_) | Change::NodeRemoved(_) => return Wake::Yes,
            Change::PodLeft(_, node) | Change::Released(node) => ledger.pools.of(*node),
            _ => None,
        };
        pool.is_some_and(|pool| exceeded_limit(pod, pool, ledger, cluster).is_none()).into()
    }
}
