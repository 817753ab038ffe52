//! TightPack: keeps the cost of the nodes in use low, and room for the usual pods usable.

mod mix;
mod prices;
mod scarcity;

use self::{mix::Mix, prices::Prices, scarcity::Scarcity};
use crate::{
    cache::{Cache, NodeId, NodeState},
    config::Point,
    framework::{Descriptor, LocalScore, POINT, PluginParts, Score},
    model::{Demand, ResourceName, Resources},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("TightPack", &[Point::PreScore, Point::Score], |args, _| {
    let [resources] = args.args(["resources"])?;
    let plugin = TightPack { prices: Prices::read(&resources)?, ..TightPack::default() };
    Ok(PluginParts::default().with_local_score(plugin))
})
.off_by_default();

#[derive(Default)]
struct TightPack {
    prices: Prices,
    mix: Mix,
    /// The census's turnover and population when the mix was taken.
    mixed_at: (usize, usize),
    scarcity: Scarcity,
    /// How many more pods `scarcity` serves.
    serves: usize,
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
            // The fuller node is better too: as pods come and go, that lets the emptier ones drain.
            let whole = self.prices.of(&node.node.allocatable).max(f64::MIN_POSITIVE);
            let cost = growth / price.max(1.0) + self.prices.of_node(node, left) / whole;
            0.5 - 0.5 * cost / (1.0 + cost.abs())
        } else {
            let total = self.prices.of_node(node, free).max(f64::MIN_POSITIVE);
            ((price + self.mix.usable(left)) / total).min(1.0)
        };
        let merit = f64::midpoint(merit, (!self.scarcity.is_worsened(price, free, left)).into());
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

impl LocalScore for TightPack {
    /// Takes the mix again once an eighth of the pods have changed, since that voids every score.
    fn revise(&mut self, cache: &Cache) -> bool {
        let (demands, (turnover, population)) = (cache.demands(), self.mixed_at);
        let stale = demands.turnover() - turnover > population / 8;
        if stale {
            self.mix = Mix::take(demands, &self.prices);
            self.mixed_at = (demands.turnover(), demands.population());
        }
        if !stale && self.serves > 0 {
            self.serves -= 1;
            return false;
        }
        self.serves = Scarcity::shelf_life(cache);
        let old = std::mem::replace(&mut self.scarcity, Scarcity::take(cache, &self.prices));
        stale || old != self.scarcity
    }

    fn score(&self, demand: &Demand, nodes: &[NodeId], cache: &Cache) -> Vec<Score> {
        let price = self.prices.of(&demand.requests);
        let score = |id: &NodeId| self.node_score(&demand.requests, price, &cache.nodes()[*id]);
        nodes.iter().map(|id| (score(id) * POINT as f64) as Score).collect()
    }
}
