//! NodePorts: one pod to a host port.

use super::built_in::no_args;
use crate::{
    cache::{Change, NodeId, NodeState, SetMemo},
    config::Point,
    framework::{ClusterState, Descriptor, Filter, FilterContext, PluginParts, Wake, WhatIf, wakes_when_freed},
    model::{HostPort, Pod, Shared},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("NodePorts", &[Point::PreFilter, Point::Filter], |args, _| {
    no_args(args, PluginParts::filter(NodePorts::default()))
});

#[derive(Default)]
struct NodePorts {
    free: SetMemo<Shared<Vec<HostPort>>>,
}

const TAKEN: &str = "node(s) didn't have free ports for the requested pod ports";

fn clashes(wanted: &[HostPort], used: &[HostPort]) -> i32 {
    used.iter().filter(|used| wanted.iter().any(|port| used.clashes(port))).count() as i32
}

fn are_free(ports: &[HostPort], node: &NodeState) -> bool {
    clashes(ports, &node.ports) == 0
}

struct Clashes<'a> {
    wanted: &'a [HostPort],
    cluster: &'a ClusterState,
    count: i32,
}

impl WhatIf for Clashes<'_> {
    fn visit(&mut self, node: NodeId) {
        self.count = clashes(self.wanted, &self.cluster.nodes()[node].ports);
    }

    fn shift(&mut self, other: &Pod, sign: i32) {
        self.count += sign * clashes(self.wanted, &other.shape.ports);
    }

    fn object(&self, say: &mut dyn FnMut(&str)) {
        if self.count > 0 {
            say(TAKEN);
        }
    }
}

impl Filter for NodePorts {
    fn filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        let (ports, nodes) = (&pod.shape.ports, cluster.nodes());
        if !ports.is_empty() {
            let test = |id| nodes.get(id).is_some_and(|node| are_free(ports, node));
            let free = self.free.get(ports, nodes.all_changes(), test);
            context.remove_contested(&nodes.existing().minus(free), TAKEN);
        }
    }

    fn what_if<'a>(&self, pod: &'a Pod, cluster: &'a ClusterState) -> Option<Box<dyn WhatIf + 'a>> {
        let wanted = &pod.shape.ports;
        (!wanted.is_empty()).then(|| Box::new(Clashes { wanted, cluster, count: 0 }) as _)
    }

    fn gaps(&self, pod: &Pod, node: NodeId, cluster: &ClusterState) -> Vec<String> {
        let gap = |other: &Pod| {
            let used = other.shape.ports.iter().find(|used| pod.shape.ports.iter().any(|port| used.clashes(port)))?;
            Some(format!("has given host port {} to {other}", used.port))
        };
        cluster.pods_on(node).filter_map(gap).collect()
    }

    fn admits(&self, pod: &Pod, node: &NodeState) -> bool {
        are_free(&pod.shape.ports, node)
    }

    fn wakes(&self, pod: &Pod, change: &Change, cluster: &ClusterState) -> Wake {
        wakes_when_freed(self, pod, change, cluster)
    }
}
