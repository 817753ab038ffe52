//! TightPack: keeps the cost of the nodes in use low, and room for the usual pods usable.

mod mix;
mod prices;

use self::{mix::Mix, prices::Prices};
use super::{Descriptor, LocalScore, POINT, Plugin, Score};
use crate::{
    cache::{Cache, NodeId, NodeState},
    config::Point,
    model::{Demand, ResourceName, Resources},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("TightPack", &[Point::PreScore, Point::Score], |args, _| {
    let [resources] = args.args(["resources"])?;
    let plugin = TightPack { prices: Prices::read(&resources)?, mix: Mix::default(), mixed_at: (0, 0) };
    Ok(Plugin::default().with_local_score(plugin))
})
.off_by_default();

struct TightPack {
    prices: Prices,
    mix: Mix,
    /// The census's turnover and population when the mix was taken.
    mixed_at: (usize, usize),
}

impl TightPack {
    /// Whether the pod would take cpu and memory from beside accelerators that it does not use.
    fn strands_accelerators(&self, requests: &Resources, node: &NodeState) -> bool {
        let idle = node.room.scalars().iter().filter(|(_, level)| level.free() > 0);
        idle.map(|(name, _)| ResourceName::Scalar(name.clone()))
            .any(|name| self.prices.is_accelerator(&name) && requests.get(&name) == 0)
    }

    fn node_score(&self, requests: &Resources, price: f64, node: &NodeState) -> f64 {
        let free = |name: &ResourceName| node.room.level(name).free();
        let left = |name: &ResourceName| {
            (free(name) - if *name == ResourceName::Pods { 1 } else { requests.get(name) }).max(0)
        };
        let in_use = node.workloads > 0;
        // From 0 for the worst fit to 1 for the best.
        let merit = if in_use {
            let growth = self.mix.usable(free) - self.mix.usable(left) - price;
            // Among equals the fuller node wins, which keeps the large gaps whole.
            let slack = self.prices.of_node(node, left);
            let cost = (growth + SLACK_WEIGHT * slack) / price.max(1.0);
            0.5 - 0.5 * cost / (1.0 + cost.abs())
        } else {
            let total = self.prices.of_node(node, free).max(f64::MIN_POSITIVE);
            ((price + self.mix.usable(left)) / total).min(1.0)
        };
        // The gap below the top band is one that ImageLocality cannot close at the built-in weights.
        let (floor, width) = match (self.strands_accelerators(requests, node), in_use) {
            (false, true) => (80.0, 20.0),
            (false, false) => (20.0, 10.0),
            (true, true) => (5.0, 5.0),
            (true, false) => (0.0, 4.0),
        };
        floor + width * merit
    }
}

/// What a unit of room left over costs, against a unit of waste.
const SLACK_WEIGHT: f64 = 0.001;

impl LocalScore for TightPack {
    /// Takes the mix again once an eighth of the pods have changed, since that voids every score.
    fn revise(&mut self, cache: &Cache) -> bool {
        let (census, (turnover, population)) = (cache.census(), self.mixed_at);
        let stale = census.turnover() - turnover > population / 8;
        if stale {
            self.mix = Mix::take(census, &self.prices);
            self.mixed_at = (census.turnover(), census.population());
        }
        stale
    }

    fn score(&self, demand: &Demand, nodes: &[NodeId], cache: &Cache) -> Vec<Score> {
        let price = self.prices.of(&demand.requests);
        let score = |id: &NodeId| self.node_score(&demand.requests, price, &cache.nodes()[*id]);
        nodes.iter().map(|id| (score(id) * POINT as f64) as Score).collect()
    }
}
