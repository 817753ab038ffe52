//! The arguments of the plugins whose work spans several pods, and so is done by `placement`, `eviction` and `engine`.

use std::{sync::Arc, time::Duration};

use super::SharedKeptNodes;
use crate::{
    cache::{Cache, NodeId, NodeSet, Topology},
    model::{Pod, Sym},
};

/// Those of Coscheduling.
pub(crate) struct GangRules {
    /// How long a gang or a pod waits before room is reserved for it, if its start is known.
    pub reserve_after: Duration,
    /// The same if it is not. No work with a bound can then be backfilled, so the room stays idle.
    pub reserve_blindly_after: Duration,
    /// How many of the jobs that wait for a pool get room reserved.
    pub reservation_depth: usize,
    /// How long a gang may be partly bound, unless its PodGroup says.
    pub repair_within: Duration,
    /// How long a gang that has lost members keeps the rest. `None` is for ever.
    pub release_broken_after: Option<Duration>,
    pub infers_gangs: bool,
    /// Node labels, from the widest to the narrowest.
    pub topology_levels: Vec<Sym>,
}

/// Those of DefaultPreemption.
#[derive(Clone)]
pub(crate) struct PreemptionRules {
    /// Whose pods may be victims; `None` is anyone's.
    pub schedulers: Option<Arc<[Sym]>>,
}

impl PreemptionRules {
    pub fn may_evict(&self, pod: &Pod) -> bool {
        self.schedulers.as_ref().is_none_or(|own| own.contains(&pod.shape.scheduler))
    }
}

/// What Consolidation shares with TightPack.
#[derive(Clone)]
pub(crate) struct PackingRules {
    pub kept_nodes: SharedKeptNodes,
    /// Whether a workload's replicas are kept on different nodes and in different zones.
    pub spreads_replicas: bool,
}

impl Default for PackingRules {
    fn default() -> Self {
        Self { kept_nodes: SharedKeptNodes::default(), spreads_replicas: true }
    }
}

/// Those of Queues.
pub(crate) struct QueueRules {
    pub pool_label: Option<Sym>,
}

/// Those of NodeAuction.
#[derive(Clone)]
pub(crate) struct AuctionRules {
    pub rack_label: Sym,
    pub spans_racks: bool,
}

impl AuctionRules {
    /// The nodes that lack the label are one rack, with no name.
    pub fn rack_of(&self, node: NodeId, cache: &Cache) -> Sym {
        cache.nodes()[node].node.labels.get(&self.rack_label).cloned().unwrap_or_default()
    }

    /// The topology whose one level is the racks.
    pub fn racks(&self, cache: &Cache) -> Arc<Topology> {
        cache.nodes().topology(std::slice::from_ref(&self.rack_label))
    }

    /// The nodes of the racks that the pod's gang is in, if it is in any.
    pub fn racks_of_gang(&self, pod: &Pod, cache: &Cache) -> Option<NodeSet> {
        let used: NodeSet = cache.gang_members(pod.gang()?).placed.iter().filter_map(|id| cache.node_of(*id)).collect();
        let mut nodes = NodeSet::default();
        self.racks(cache).domains(0, &used).into_iter().for_each(|rack| nodes.unite(&rack.nodes));
        (!nodes.is_empty()).then_some(nodes)
    }
}
