//! NodePorts: one pod to a host port.

use super::{Descriptor, Filter, Plugin, Sieve, Wake, api::wakes_when_freed, built_in::no_args};
use crate::{
    cache::{Cache, Change, NodeState, SetMemo},
    config::Point,
    model::{HostPort, Pod, Shared},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("NodePorts", &[Point::PreFilter, Point::Filter], |args, _| {
    no_args(args, Plugin::filter(NodePorts::default()))
});

#[derive(Default)]
struct NodePorts {
    free: SetMemo<Shared<Vec<HostPort>>>,
}

fn are_free(ports: &[HostPort], node: &NodeState) -> bool {
    !ports.iter().any(|port| node.ports.iter().any(|used| used.clashes(port)))
}

impl Filter for NodePorts {
    fn filter(&mut self, pod: &Pod, cache: &Cache, sieve: &mut Sieve) {
        let (ports, nodes) = (&pod.shape.ports, cache.nodes());
        if !ports.is_empty() {
            let test = |id| nodes.get(id).is_some_and(|node| are_free(ports, node));
            let free = self.free.get(ports, nodes.all_changes(), test);
            sieve.keep(free, "node(s) didn't have free ports for the requested pod ports");
        }
    }

    fn admits(&self, pod: &Pod, node: &NodeState) -> bool {
        are_free(&pod.shape.ports, node)
    }

    fn wakes(&self, pod: &Pod, change: &Change, cache: &Cache) -> Wake {
        wakes_when_freed(self, pod, change, cache)
    }
}
