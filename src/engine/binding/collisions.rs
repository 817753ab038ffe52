//! Notices when berth and another scheduler have given away the same room.

use std::time::Duration;

use crate::{
    cache::{Cache, NodeId, PodId},
    engine::Note,
    model::{ResourceName, Time},
};

/// How long after one of berth's binds another scheduler may still be acting without having seen it.
const WINDOW: Duration = Duration::from_mins(1);

/// For each node slot, until when a pod that overfills it collides with a bind of berth's.
#[derive(Default)]
pub(super) struct RecentBinds(Vec<Time>);

impl RecentBinds {
    pub fn record(&mut self, node: NodeId, now: Time) {
        self.0.resize(self.0.len().max(node.index() + 1), Time::ZERO);
        self.0[node.index()] = now + WINDOW;
    }

    /// For a pod that someone else has just put on a node.
    pub fn collision(&self, id: PodId, cache: &Cache) -> Option<Note> {
        let node = cache.node_of(id).filter(|node| self.0.get(node.index()) > Some(&cache.now))?;
        let (state, pod) = (cache.nodes().get(node)?, cache.pod(id));
        let mut names = pod.shape.demand.plain_requests().map(|(name, _)| name).chain([&ResourceName::Pods]);
        // A resource that the node doesn't list is left to someone else, such as an extender.
        let is_overfull = names.any(|name| state.room.level(name).allocatable > 0 && !state.room.level(name).has(0));
        is_overfull.then(|| Note::Collision { pod: pod.clone(), node: state.node.name.clone() })
    }
}
