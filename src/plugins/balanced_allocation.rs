//! NodeResourcesBalancedAllocation: prefers nodes that the pod would leave equally full in each resource.

use super::scored_resources::ScoredResources;
use crate::{
    cache::{Cache, NodeId},
    config::Point,
    framework::{Descriptor, LocalScore, POINT, PluginParts, Score},
    model::Demand,
};

pub(super) const PLUGIN: Descriptor =
    Descriptor::new("NodeResourcesBalancedAllocation", &[Point::PreScore, Point::Score], |args, _| {
        let [resources] = args.args(["resources"])?;
        let mut seen = Vec::new();
        for name in resources.items()?.iter().map(|item| item.get("name")) {
            name.require(!seen.contains(&name.text()?), "is listed twice")?;
            seen.push(name.text()?);
        }
        Ok(PluginParts::default().with_local_score(Balanced(ScoredResources::read(&resources, 1)?)))
    });

struct Balanced(ScoredResources);

impl LocalScore for Balanced {
    fn score(&self, demand: &Demand, nodes: &[NodeId], cache: &Cache) -> Vec<Score> {
        let wanted = self.0.wanted(&demand.requests);
        if wanted.iter().all(|(_, _, request)| *request == 0) {
            return vec![0; nodes.len()];
        }
        let mut fractions = Vec::with_capacity(wanted.len());
        let score = |id: &NodeId| {
            fractions.clear();
            for &(name, _, request) in &wanted {
                let level = cache.nodes()[*id].room.level(name);
                if level.allocatable > 0 {
                    let used = (level.requested + i128::from(request)).min(level.allocatable.into()) as i64;
                    fractions.push(used as f64 / level.allocatable as f64);
                }
            }
            ((1.0 - deviation(&fractions)) * 100.0) as i64 * POINT
        };
        nodes.iter().map(score).collect()
    }
}

fn deviation(fractions: &[f64]) -> f64 {
    match fractions {
        [] | [_] => 0.0,
        [a, b] => ((a - b) / 2.0).abs(),
        _ => {
            let count = fractions.len() as f64;
            let mean = fractions.iter().sum::<f64>() / count;
            (fractions.iter().map(|fraction| (fraction - mean) * (fraction - mean)).sum::<f64>() / count).sqrt()
        }
    }
}
