//! NodeAuction: nodes ask a price by a formula, and a gang stays in one rack. `placement/auction.rs` holds the sale.

use crate::{
    cache::{Change, NodeId},
    config::Point,
    formula::Formula,
    framework::{AuctionRules, ClusterState, Descriptor, Filter, FilterContext, FormulaScore, PluginParts, Wake},
    model::{Pod, Requirement},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("NodeAuction", &[Point::PreScore, Point::Score], |args, _| {
    let [expression, label, spans] = args.args(["expression", "rackLabel", "spanRacks"])?;
    let key = Some(label.text()?).filter(|key| !key.is_empty()).unwrap_or("berth.dev/rack");
    label.require(Requirement::is_key(key), format_args!("{key:?} is not a valid label key"))?;
    let rules = AuctionRules { rack_label: key.into(), spans_racks: spans.flag()?.unwrap_or(false) };
    Ok(PluginParts::formula_score(FormulaScore::new(Formula::read(&expression)?, Some(rules))))
})
.off_by_default();

/// Keeps a pod in the racks of its gang.
pub(crate) struct SameRack(pub AuctionRules);

impl Filter for SameRack {
    fn filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        if let Some(racks) = self.0.racks_of_gang(pod, cluster) {
            context.keep(&racks, "node(s) were outside the rack of the pod's gang");
        }
    }

    fn wakes(&self, pod: &Pod, change: &Change, _: &ClusterState) -> Wake {
        match change {
            Change::PodLeft(other, _) => other.gang() == pod.gang(),
            _ => matches!(change, Change::Node(_) | Change::NodeRemoved(_)),
        }
        .into()
    }

    fn gaps(&self, _: &Pod, _: NodeId, _: &ClusterState) -> Vec<String> {
        vec![format!("has another {} than the rest of the gang, and spanRacks is off", self.0.rack_label)]
    }
}
