//! PodTopologySpread: evens out a group of pods over zones, hosts or any other label.

mod constraints;
mod filter;
mod score;

use std::sync::Arc;

use self::{constraints::Defaults, filter::HardSpread, score::SoftSpread};
use crate::{
    cache::{Cache, LabelDomains, NodeSet},
    config::Point,
    framework::{Descriptor, PluginParts},
    model::{Pod, SpreadConstraint},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new(
    "PodTopologySpread",
    &[Point::PreFilter, Point::Filter, Point::PreScore, Point::Score],
    |args, _| {
        let defaults = Defaults::read(args)?;
        Ok(PluginParts::filter(HardSpread(defaults.clone())).with_set_score(SoftSpread::new(defaults)))
    },
)
.weight(2);

/// Each constraint's topology, and the nodes that have the labels of all of them.
fn label_domains(constraints: &[SpreadConstraint], cache: &Cache) -> (Vec<Arc<LabelDomains>>, NodeSet) {
    let label_domains: Vec<_> = constraints.iter().map(|c| cache.nodes().domains(&c.topology_key)).collect();
    let mut labelled = cache.nodes().existing().clone();
    label_domains.iter().for_each(|topology| labelled.intersect(topology.labelled()));
    (label_domains, labelled)
}

/// Those of `nodes` whose pods count towards a constraint.
fn counted_nodes(constraint: &SpreadConstraint, pod: &Pod, nodes: &NodeSet, cache: &Cache) -> NodeSet {
    let mut counted = nodes.clone();
    if constraint.honor_node_affinity && !pod.shape.node_rule.is_empty() {
        counted.intersect(&cache.nodes().matching(&pod.shape.node_rule));
    }
    if constraint.honor_taints {
        counted.intersect(&cache.nodes().tolerated(&pod.shape.tolerations));
    }
    counted
}
