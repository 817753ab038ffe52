//! Notices when berth and another scheduler have given away the same room.

use std::time::Duration;

use super::{Effect, Engine, Note};
use crate::{
    cache::{NodeId, PodId},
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
}

impl Engine {
    /// For a pod that someone else has just put on a node.
    pub(super) fn check_collision(&mut self, id: PodId, now: Time) {
        let node = self.cache.node_of(id).filter(|node| self.recent_binds.0.get(node.index()) > Some(&now));
        let Some(state) = node.and_then(|node| self.cache.nodes().get(node)) else { return };
        let pod = self.cache.pod(id);
        let mut names = pod.shape.demand.requests.iter().map(|(name, _)| name).chain([&ResourceName::Pods]);
        // A resource that the node doesn't list is left to someone else, such as an extender.
        if names.any(|name| state.room.level(name).allocatable > 0 && !state.room.level(name).has(0)) {
            self.effects.push(Effect::Note(Note::Collision { pod: pod.clone(), node: state.node.name.clone() }));
        }
    }
}
