//! Which pods may be moved to make room for waiting pods.

use std::cell::RefCell;

use foldhash::HashMap;

use crate::{
    cache::{Cache, NodeId, PodId},
    consolidation::MovePlanner,
    framework::ClusterState,
    model::{Demand, ResourceName, Shared},
};

pub(super) struct MovablePods {
    planner: MovePlanner,
    waiting: Vec<PodId>,
    /// Up to two nodes that have room for each demand.
    places: RefCell<HashMap<Shared<Demand>, Vec<NodeId>>>,
}

impl MovablePods {
    pub fn new(planner: MovePlanner, waiting: &[PodId], cache: &Cache) -> Self {
        let waiting = waiting.iter().copied().filter(|id| cache.reservations().of(*id).is_some()).collect();
        Self { planner, waiting, places: RefCell::default() }
    }

    /// Whether the pod may move, and some other node has the resources for it. The plan's trial asks the other filters.
    pub fn allows(&self, id: PodId, cache: &ClusterState) -> bool {
        let (Some(home), shape, nodes) = (cache.node_of(id), &cache.pod(id).shape, cache.nodes()) else { return false };
        if shape.mobility.workload.is_none() || self.planner.node_blocker(home, &self.waiting, cache).is_some() {
            return false;
        }
        let has_room = |node: &NodeId| {
            let mut needs = shape.demand.plain_requests().chain([(&ResourceName::Pods, 1)]);
            needs.all(|(name, amount)| nodes[*node].room.level(name).has(amount))
        };
        let mut places = self.places.borrow_mut();
        let places = places
            .entry(shape.demand.clone())
            .or_insert_with(|| nodes.existing().iter().filter(has_room).take(2).collect());
        places.iter().any(|node| *node != home) && self.planner.pod_blocker(id, cache).is_none()
    }
}
