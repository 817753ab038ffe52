//! The three scoring strategies.

use crate::{
    cache::{Cache, Level, NodeId},
    config::{Field, Result},
    framework::{LocalScore, POINT, Score},
    model::{Demand, ResourceName},
    plugins::scored_resources::ScoredResources,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum ScoringStrategy {
    Least,
    Most,
    Ratio,
}

pub(super) struct AllocationScore {
    strategy: ScoringStrategy,
    resources: ScoredResources,
    /// RequestedToCapacityRatio's points: utilization and score, both out of 100.
    shape: Vec<(i64, i64)>,
}

impl AllocationScore {
    pub fn read(field: &Field) -> Result<Self> {
        let [kind, resources, ratio] = field.fields(["type", "resources", "requestedToCapacityRatio"])?;
        let strategies = [
            ("LeastAllocated", ScoringStrategy::Least),
            ("MostAllocated", ScoringStrategy::Most),
            ("RequestedToCapacityRatio", ScoringStrategy::Ratio),
        ];
        let strategy = if field.is_set() { kind.required_choice(&strategies)? } else { ScoringStrategy::Least };

        let [points] = ratio.fields(["shape"])?;
        let mut shape: Vec<(i64, i64)> = Vec::new();
        for point in points.items()? {
            let [utilization, score] = point.fields(["utilization", "score"])?;
            let percent = utilization.int(0..=100)?.unwrap_or(0);
            let rises = shape.last().is_none_or(|(previous, _)| *previous < percent);
            utilization.require(rises, "must be higher than that of the point before")?;
            shape.push((percent, score.int(0..=10)?.unwrap_or(0) * 10));
        }
        if strategy != ScoringStrategy::Ratio {
            ratio.unused("the type is not RequestedToCapacityRatio");
        }
        let needs_shape = strategy == ScoringStrategy::Ratio || ratio.is_set();
        points.require(!(needs_shape && shape.is_empty()), "needs at least one {utilization, score} point")?;
        Ok(Self { strategy, resources: ScoredResources::read(&resources, 100)?, shape })
    }

    fn resource_score(&self, level: Level, request: i64) -> i64 {
        let used = (level.requested + i128::from(request)).min(level.allocatable.into()) as i64;
        match self.strategy {
            ScoringStrategy::Least => percent(level.allocatable - used, level.allocatable),
            ScoringStrategy::Most => percent(used, level.allocatable),
            ScoringStrategy::Ratio => self.interpolate(percent(used, level.allocatable)),
        }
    }

    fn interpolate(&self, utilization: i64) -> i64 {
        let next = self.shape.partition_point(|(at, _)| *at < utilization);
        let (u0, s0) = self.shape[next.saturating_sub(1)];
        match self.shape.get(next) {
            Some((u1, s1)) if next > 0 => s0 + (s1 - s0) * (utilization - u0) / (u1 - u0),
            _ => s0,
        }
    }

    fn node_score(&self, wanted: &[(&ResourceName, i64, i64)], level: impl Fn(&ResourceName) -> Level) -> i64 {
        let (mut sum, mut weights) = (0, 0);
        for &(name, weight, request) in wanted {
            let level = level(name);
            if level.allocatable > 0 {
                let score = self.resource_score(level, request);
                if score > 0 || self.strategy != ScoringStrategy::Ratio {
                    sum += score * weight;
                    weights += weight;
                }
            }
        }
        match self.strategy {
            _ if weights == 0 => 0,
            ScoringStrategy::Ratio => (2 * sum + weights) / (2 * weights),
            _ => sum / weights,
        }
    }
}

fn percent(part: i64, whole: i64) -> i64 {
    part.checked_mul(100).map_or_else(|| (i128::from(part) * 100 / i128::from(whole)) as i64, |scaled| scaled / whole)
}

impl LocalScore for AllocationScore {
    fn score(&self, demand: &Demand, nodes: &[NodeId], cache: &Cache) -> Vec<Score> {
        let wanted = self.resources.wanted(&demand.padded_containers);
        let score = |id: &NodeId| self.node_score(&wanted, |name| cache.nodes()[*id].room.padded_level(name));
        nodes.iter().map(|id| score(id) * POINT).collect()
    }
}
