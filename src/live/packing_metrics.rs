//! Metrics for the nodes in use, their cost, and the moves that lower it.

use prometheus::{GaugeVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Result};

use super::metrics::MetricFactory;
use crate::{
    engine::{Engine, Note},
    model::ResourceName,
    placement::Profile,
};

#[derive(Clone)]
pub(super) struct PackingMetrics {
    in_use: IntGauge,
    cost: GaugeVec,
    utilization: GaugeVec,
    unpriced: IntGauge,
    surplus: IntGaugeVec,
    moves: IntCounterVec,
    plans: IntCounterVec,
}

const GOALS: [&str; 2] = ["empty_node", "make_room"];
const METHODS: [&str; 2] = ["evict", "surge"];
const RESULTS: [&str; 2] = ["finished", "abandoned"];

impl PackingMetrics {
    pub fn new(m: &MetricFactory) -> Result<Self> {
        let gauges = |name, label, help| m.add(GaugeVec::new(Opts::new(name, help), &[label])?);
        Ok(Self {
            in_use: m.add(IntGauge::new("berth_nodes_in_use", "Nodes that run a pod other than a daemon pod.")?)?,
            cost: gauges("berth_nodes_cost", "unit", "What the nodes in use cost.")?,
            utilization: gauges("berth_nodes_utilization", "resource", "The requested fraction of the nodes in use.")?,
            unpriced: m.add(IntGauge::new("berth_nodes_unpriced", "Nodes in use that the price table lacks.")?)?,
            surplus: m.gauges(
                "berth_nodes_surplus",
                &["profile"],
                "Nodes in use whose pods the others have room for, by sums.",
            )?,
            moves: m.counters("berth_moves_total", &["profile", "method"], "Pods moved to another node.")?,
            plans: m.counters(
                "berth_move_plans_total",
                &["profile", "goal", "result"],
                "Plans of moves that have ended.",
            )?,
        })
    }

    pub fn record(&self, note: &Note) {
        match note {
            Note::Moved { profile, pod, .. } => {
                self.moves.with_label_values(&[profile, METHODS[usize::from(pod.shape.mobility.surges)]]).inc();
            }
            Note::MovePlanEnded { profile, node, failure } => {
                let (goal, result) = (GOALS[usize::from(node.is_none())], RESULTS[usize::from(failure.is_some())]);
                self.plans.with_label_values(&[profile, goal, result]).inc();
            }
            _ => {}
        }
    }

    pub fn sample(&self, engine: &Engine) {
        let (nodes, mut prices) = (engine.cache().nodes(), Profile::prices(engine.profiles()));
        let in_use = || nodes.occupied().iter().map(|id| &nodes[id]);
        prices.follow(nodes);
        self.in_use.set(nodes.in_use() as i64);
        self.unpriced.set(in_use().filter(|state| prices.is_unpriced(&state.node)).count() as i64);
        for other in ["money_per_hour", "tightpack"].into_iter().filter(|unit| *unit != prices.unit()) {
            _ = self.cost.remove_label_values(&[other]);
        }
        self.cost.with_label_values(&[prices.unit()]).set(prices.total(nodes));

        let mut sums = vec![(ResourceName::Cpu, 0.0, 0.0), (ResourceName::Memory, 0.0, 0.0)];
        for state in in_use() {
            for (name, _) in state
                .node
                .allocatable
                .iter()
                .filter(|(name, _)| name.is_scalar() && prices.resources.is_accelerator(name))
            {
                if sums.iter().all(|(known, ..)| known != name) {
                    sums.push((name.clone(), 0.0, 0.0));
                }
            }
            for (name, requested, allocatable) in &mut sums {
                let level = state.room.level(name);
                (*requested, *allocatable) =
                    (*requested + level.requested as f64, *allocatable + level.allocatable as f64);
            }
        }
        for (name, requested, allocatable) in sums {
            self.utilization.with_label_values(&[name.as_str()]).set(requested / allocatable.max(1.0));
        }
        for (profile, packing) in engine.profiles().filter_map(|profile| Some((profile, profile.packing.as_ref()?))) {
            let mut kept = packing.kept_nodes.lock();
            kept.revise_if_due(engine.cache());
            self.surplus.with_label_values(&[&*profile.name]).set(kept.surplus().and(nodes.occupied()).len() as i64);
            // A series that starts at 0 lets `increase()` count its first increment.
            for index in (0..2).filter(|_| profile.moves.is_some()) {
                self.moves.with_label_values(&[&profile.name, METHODS[index]]);
                RESULTS
                    .into_iter()
                    .for_each(|result| _ = self.plans.with_label_values(&[&profile.name, GOALS[index], result]));
            }
        }
    }
}
