//! Pods come and go at the times that a trace gives.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::{InputPod, scenario_run::ScenarioRun};
use crate::{
    fairness::Ledger,
    model::{Key, Pod, Sym, Time, Uid},
    report::{Picture, Replay, Waits},
};

enum TraceEvent {
    Deletion(Uid),
    Creation(Box<Pod>),
}

/// Also returns a picture of the cluster at the first moment when the most nodes were in use.
pub(super) fn run(arrivals: Vec<(Pod, &InputPod)>, scenario_run: &mut ScenarioRun) -> Result<(Replay, Picture)> {
    let start = arrivals.iter().filter_map(|(_, input_pod)| input_pod.lifetime[0]).min();
    ensure!(
        start.is_some() || arrivals.is_empty(),
        "--replay needs pods with a creation_time column or a creationTimestamp"
    );
    let since_start = |time: u64| Time::from_secs(time.saturating_sub(start.unwrap_or(0)));
    let (mut happenings, mut waits) = (Vec::new(), HashMap::default());
    for (pod, InputPod { lifetime: [from, to], .. }) in arrivals {
        let from = since_start(from.unwrap_or(0));
        // A pod that is created and deleted in the same second still gets a scheduling attempt.
        let to = to.map(|to| since_start(to).max(from + Time::from_millis(1)));
        waits.insert(pod.uid.clone(), (from, to, pod.clone()));
        happenings.extend(to.map(|to| (to, TraceEvent::Deletion(pod.uid.clone()))));
        happenings.push((from, TraceEvent::Creation(Box::new(pod))));
    }
    happenings.sort_by_key(|(time, happening)| (*time, matches!(happening, TraceEvent::Creation(_))));

    let mut peak = Picture::of(scenario_run.sim.cache());
    let (mut node_seconds, mut happenings) = (0.0, happenings.into_iter().peekable());
    let mut end = Time::ZERO;
    while let Some(&(now, _)) = happenings.peek() {
        (scenario_run.sim.now, end) = (now, now);
        while let Some((_, happening)) = happenings.next_if(|(time, _)| *time == now) {
            match happening {
                TraceEvent::Deletion(uid) => scenario_run.sim.delete(Key::Pod(uid)),
                TraceEvent::Creation(pod) => scenario_run.submit(*pod),
            }
        }
        let next = happenings.peek().map(|(time, _)| *time);
        scenario_run.sim.set_billing(next.is_some());
        scenario_run.settle(next.unwrap_or(Time::MAX));
        let in_use = scenario_run.sim.cache().nodes().in_use();
        node_seconds += in_use as f64 * next.unwrap_or(now).saturating_sub(now).as_secs_f64();
        // The picture from before the start has no ledger yet.
        if in_use > peak.summary.nodes_used || now.is_zero() {
            peak = Picture::of(scenario_run.sim.cache());
        }
    }

    // A pod's wait ends when it is bound or deleted.
    for (pod, _, at) in &scenario_run.sim.binds {
        waits.entry(pod.uid.clone()).and_modify(|(_, to, _)| *to = Some(*at));
    }
    let (mut all, mut queues) = (Waits::default(), BTreeMap::<Sym, Waits>::new());
    for (from, to, pod) in waits.into_values() {
        let queue = scenario_run
            .sim
            .cache()
            .ledger()
            .map(|ledger| queues.entry(ledger.name(ledger.queue_of(&pod)).clone()).or_default());
        queue.into_iter().chain([&mut all]).for_each(|waits| waits.add(to.unwrap_or(end).saturating_sub(from)));
    }
    let mean_nodes_used = if end.is_zero() { peak.summary.nodes_used as f64 } else { node_seconds / end.as_secs_f64() };
    let buyers = scenario_run.sim.cache().ledger().into_iter().flat_map(Ledger::buyers);
    let accounts = buyers.map(|(spec, _, position)| (spec.name.clone(), position.clone())).collect();
    let replay = Replay { seconds: end.as_secs(), mean_nodes_used, waits: all, queues, accounts };
    Ok((replay, peak))
}
