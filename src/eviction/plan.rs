//! A plan to evict pods, and why each has to go.

use foldhash::HashMap;

use super::{cost::Cost, policy::claimant};
use crate::{
    cache::{Cache, PodId},
    consolidation::Move,
    fairness::PoolId,
    framework::ClusterState,
    model::{Key, Sym, Time},
};

/// Why a pod has to go. But for `Priority`, `Override` and `Orphan`, the Eviction API is used, so that a disruption budget can refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Priority,
    /// A pod of another queue takes its room.
    Reclaim,
    /// The same for a guarantee that has waited so long that disruption budgets no longer hold it up.
    Override,
    /// It was backfilled, and is in the way of the job that the room is reserved for.
    Backfill,
    /// Its gang could not be completed.
    Release,
    /// Its replacement will run on another node.
    Move,
    /// A surge move took it out of a ReplicaSet that has since been deleted.
    Orphan,
}

impl Cause {
    pub fn is_reclaim(self) -> bool {
        matches!(self, Self::Reclaim | Self::Override)
    }
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Priority => "priority",
            Self::Reclaim => "reclaim",
            Self::Override => "override",
            Self::Backfill => "backfill",
            Self::Release => "release",
            Self::Move => "move",
            Self::Orphan => "orphan",
        }
    }
}

/// Pods that are evicted together or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct VictimGroup {
    pub pods: Vec<PodId>,
    /// The gang, if they are all that is left of one.
    pub gang: Option<Key>,
    pub cause: Cause,
}

impl VictimGroup {
    /// Adds it to `groups`. A whole gang takes in those of its members that are there already.
    pub(super) fn add_to(mut self, groups: &mut Vec<Self>, cache: &Cache) {
        if self.gang.is_some() {
            let is_member =
                |group: &mut Self| cache.get(group.pods[0]).is_some_and(|pod| pod.gang() == self.gang.as_ref());
            let mut members = Vec::from_iter(groups.extract_if(.., is_member).flat_map(|group| group.pods));
            members.retain(|id| !self.pods.contains(id));
            self.pods.extend(members);
        }
        groups.push(self);
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct EvictionPlan {
    /// The waiting pods, each with the node to reserve for it.
    pub reservations: Vec<(PodId, Sym)>,
    /// Empty if the pods that are leaving already free enough.
    pub victims: Vec<VictimGroup>,
    pub cost: Cost,
    /// Where the victims go, if they are moved.
    pub moves: Vec<Move>,
}

impl EvictionPlan {
    pub fn victim_ids(&self) -> impl Iterator<Item = PodId> {
        self.victims.iter().flat_map(|group| &group.pods).copied()
    }

    /// Whether it neither evicts a pod nor waits for one to leave.
    pub(super) fn is_empty(&self) -> bool {
        self.victims.is_empty() && self.clear_by().is_none()
    }

    /// When the pods that are leaving already should be gone, if the plan counts on any.
    pub fn clear_by(&self) -> Option<Time> {
        self.cost.clear_by
    }

    /// The pool of each waiting pod's node. `None` if there are no queues, or a node has gone.
    pub(super) fn pools(&self, cluster: &ClusterState) -> Option<Vec<(PodId, PoolId)>> {
        let pools = &cluster.ledger()?.pools;
        self.reservations.iter().map(|(id, node)| Some((*id, pools.of(cluster.nodes().find(node)?)?))).collect()
    }

    /// The text of the event for each pod that is reclaimed. It has the shares as they stand, before any eviction.
    pub fn explain_reclaims(&self, cluster: &ClusterState) -> HashMap<PodId, Sym> {
        let reclaimed = self.victims.iter().filter(|group| group.cause.is_reclaim()).flat_map(|group| &group.pods);
        let claimant = || claimant(&self.pools(cluster)?, cluster).zip(cluster.ledger());
        let Some((claimant, ledger)) = reclaimed.clone().next().and_then(|_| claimant()) else {
            return HashMap::default();
        };
        let pod = cluster.pod(self.reservations[0].0);
        let queue = ledger.name(ledger.queue_of(pod));
        let gang = pod.gang().map(|key| format!(" and its gang {}", key.full_name())).unwrap_or_default();
        let cause = if pod.is_critical() {
            format!(
                "Evicted for the system-critical pod {pod}{gang}, of the queue {queue:?}. Only a guarantee protects a pod from that."
            )
        } else {
            format!("Evicted for the pod {pod}{gang}, of the queue {queue:?}, which takes back room that was borrowed.")
        };
        let explain = |id: &PodId| {
            let shares = claimant.explain_reclaim(cluster.pod(*id)).unwrap_or_default();
            (*id, format!("{cause} {shares}").trim_end().into())
        };
        reclaimed.map(explain).collect()
    }
}
