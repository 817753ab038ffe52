//! How long the pods of a replay waited, and what they used.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;

use super::driver::Simulation;
use crate::{
    fairness::Ledger,
    framework::ClusterState,
    model::{Pod, Sym, Time, Uid},
    report::{Replay, ResourceHours, Timeline, Waits},
};

pub(super) struct ReplayLog {
    /// The pods that had a node from the start.
    residents: Vec<Arc<Pod>>,
    /// The replacements of evicted pods are not among these.
    created: Vec<(Pod, Time)>,
    ended: HashMap<Uid, Time>,
    /// Each span of time, with how many nodes were in use.
    nodes_used: Vec<((Time, Time), usize)>,
}

impl ReplayLog {
    pub fn new(cluster: &ClusterState) -> Self {
        let placed = cluster.pod_ids().filter(|id| cluster.node_of(*id).is_some());
        Self {
            residents: placed.map(|id| cluster.pod(id).clone()).collect(),
            created: Vec::new(),
            ended: HashMap::default(),
            nodes_used: Vec::new(),
        }
    }

    pub fn created(&mut self, pod: &Pod, at: Time) {
        self.created.push((pod.clone(), at));
    }

    pub fn ended(&mut self, uid: &Uid, at: Time) {
        self.ended.insert(uid.clone(), at);
    }

    pub fn used(&mut self, span: (Time, Time), nodes: usize) {
        self.nodes_used.push((span, nodes));
    }

    /// `peak` is the most nodes that were in use.
    pub fn finish(mut self, sim: &Simulation, end: Time, peak: usize) -> Replay {
        let (mut timeline, mut node_seconds) = (Timeline::new(end), 0.0);
        for &((from, to), nodes) in &self.nodes_used {
            timeline.nodes_used.add((from, to), nodes as f64);
            node_seconds += nodes as f64 * to.saturating_sub(from).as_secs_f64();
        }
        let mean_nodes_used = if end.is_zero() { peak as f64 } else { node_seconds / end.as_secs_f64() };
        self.ended.extend(sim.evictions.iter().map(|eviction| (eviction.victim.uid.clone(), eviction.at)));
        let (ledger, end_of) = (sim.cache().ledger(), |pod: &Pod| self.ended.get(&pod.uid).copied().unwrap_or(end));
        let queue_of = |pod: &Pod| ledger.map(|ledger| ledger.name(ledger.queue_of(pod)).clone());

        // A pod's wait ends when it is bound or deleted. The bound record has the queue that a PodGroup gives it.
        let bound = HashMap::from_iter(sim.binds.iter().map(|(pod, _, at)| (&pod.uid, (&**pod, *at))));
        let (mut all, mut queues) = (Waits::default(), BTreeMap::<Sym, Waits>::new());
        for (pod, from) in &self.created {
            let (pod, to) = bound.get(&pod.uid).copied().unwrap_or((pod, end_of(pod)));
            timeline.pods_waiting.add((*from, to), 1.0);
            let queue = queue_of(pod).map(|name| queues.entry(name).or_default());
            queue.into_iter().chain([&mut all]).for_each(|waits| waits.add(to.saturating_sub(*from)));
        }

        let mut resource_hours = ResourceHours::default();
        for (pod, from) in
            self.residents.iter().map(|pod| (pod, Time::ZERO)).chain(sim.binds.iter().map(|(pod, _, at)| (pod, *at)))
        {
            timeline.add_run(pod, (from, end_of(pod)));
            resource_hours.add(pod, queue_of(pod), end_of(pod).saturating_sub(from));
        }
        resource_hours.round();
        let buyers = ledger.into_iter().flat_map(Ledger::buyers);
        let accounts = buyers.map(|(spec, _, position)| (spec.name.clone(), position.clone())).collect();
        Replay { seconds: end.as_secs(), mean_nodes_used, waits: all, queues, accounts, resource_hours, timeline }
    }
}
