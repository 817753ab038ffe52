//! NodeAuction: nodes ask a price by a formula, and a gang stays in one rack. `placement/auction.rs` holds the sale.

use super::{Descriptor, Filter, FilterContext, FormulaScore, Plugin, Wake};
use crate::{
    cache::{Cache, Change, NodeId, NodeSet},
    config::Point,
    formula::Formula,
    model::{Pod, Requirement, Sym},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("NodeAuction", &[Point::PreScore, Point::Score], |args, _| {
    let [expression, label, spans] = args.args(["expression", "rackLabel", "spanRacks"])?;
    let key = Some(label.text()?).filter(|key| !key.is_empty()).unwrap_or("berth.dev/rack");
    label.require(Requirement::is_key(key), format_args!("{key:?} is not a valid label key"))?;
    let rules = AuctionRules { rack_label: key.into(), spans_racks: spans.flag()?.unwrap_or(false) };
    Ok(Plugin::formula_score(FormulaScore::new(Formula::read(&expression)?, Some(rules))))
})
.off_by_default();

/// As a filter, it keeps a pod in the racks of its gang.
#[derive(Clone)]
pub(crate) struct AuctionRules {
    rack_label: Sym,
    pub spans_racks: bool,
}

impl AuctionRules {
    /// The nodes that lack the label are one rack, with no name.
    pub fn rack_of(&self, node: NodeId, cache: &Cache) -> Sym {
        cache.nodes()[node].node.labels.get(&self.rack_label).cloned().unwrap_or_default()
    }

    /// Each rack that has any of `nodes`, whole.
    pub fn racks(&self, nodes: &NodeSet, cache: &Cache) -> Vec<NodeSet> {
        let topology = cache.nodes().domains(&self.rack_label);
        let domains: std::collections::BTreeSet<_> = nodes.iter().map(|node| topology.domain_of(node)).collect();
        let unlabelled = || cache.nodes().existing().minus(topology.labelled());
        domains.into_iter().map(|domain| domain.map_or_else(unlabelled, |domain| topology.union([domain]))).collect()
    }

    /// The racks that the pod's gang is in, if it is in any.
    pub fn home(&self, pod: &Pod, cache: &Cache) -> Option<NodeSet> {
        let nodes: NodeSet = cache.roll(pod.gang()?).placed.iter().filter_map(|id| cache.node_of(*id)).collect();
        self.racks(&nodes.and(cache.nodes().existing()), cache).into_iter().reduce(|mut all, rack| {
            all.unite(&rack);
            all
        })
    }
}

impl Filter for AuctionRules {
    fn filter(&mut self, pod: &Pod, cache: &Cache, context: &mut FilterContext) {
        if let Some(home) = self.home(pod, cache) {
            context.keep(&home, "node(s) were outside the rack of the pod's gang");
        }
    }

    fn wakes(&self, pod: &Pod, change: &Change, _: &Cache) -> Wake {
        match change {
            Change::PodLeft(other, _) => other.gang() == pod.gang(),
            _ => matches!(change, Change::Node(_) | Change::NodeRemoved(_)),
        }
        .into()
    }

    fn gaps(&self, _: &Pod, _: NodeId, _: &Cache) -> Vec<String> {
        vec![format!("has another {} than the rest of the gang, and spanRacks is off", self.rack_label)]
    }
}
