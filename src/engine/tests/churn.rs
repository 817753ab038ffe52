//! What must hold through any run of edits.

use berth_e2e::{
    Outcome,
    random::{Churn, profiles},
};

use super::rig::Rig;
use crate::{
    engine::{QueueState, context::Context},
    eviction::tests::plans_for,
    fixtures,
};

/// The clock stands still, so no retry on a timer can make up for a wake-up that was missed.
fn churn(seed: u64, mut check: impl FnMut(&mut Rig)) -> Rig {
    let mut config = profiles::config();
    config["clientConnection"]["qps"] = (-1).into();
    let mut rig = Rig::with(fixtures::config(&config));
    let mut churn = Churn::new(seed, 8, 60);
    churn.rich = seed % 2 == 1;
    churn.start().into_iter().for_each(|edit| rig.edit(edit));
    for _ in 0..400 {
        if churn.dice.percent(40) {
            rig.create(churn.pod());
        } else {
            rig.edit(churn.edit());
        }
        check(&mut rig);
    }
    rig
}

#[test]
fn no_pod_waits_that_could_be_placed_and_each_says_why() {
    let mut waits = 0;
    for seed in 0..12 {
        let rig = churn(seed, |rig| {
            let (engine, mut waiting) = (&mut rig.engine, 0);
            let Context { cluster, profiles, queue, .. } = &mut engine.ctx;
            for id in Vec::from_iter(cluster.pod_ids().filter(|id| cluster.node_of(*id).is_none())) {
                let pod = cluster.pod(id).clone();
                let Some(profile) = profiles.get_mut(&pod.shape.scheduler).filter(|_| !pod.terminating) else {
                    continue;
                };
                let condition = pod.status.as_ref().and_then(|status| status.condition.as_ref()).expect("a reason");
                if &*condition.reason == "SchedulerError" {
                    continue;
                }
                assert!(profile.feasible(&pod, cluster).is_empty(), "seed {seed}: {pod} fits");
                assert_eq!(cluster.reservations().nomination(id), pod.nominated(), "seed {seed}: {pod}");
                let is_backing_off = queue.record(id).is_some_and(|record| record.preemption.is_paused(cluster.now));
                if pod.nominated().is_none() && !condition.message.contains("may come free") && !is_backing_off {
                    // A plan that counts on a pod that is leaving is found when that pod has left, at the latest.
                    let plans = plans_for(id, None, profile, cluster);
                    assert!(
                        plans.iter().all(|plan| plan.clear_by().is_some()),
                        "seed {seed}: {pod} could preempt, but says {condition:?}"
                    );
                }
                waiting += 1;
            }
            assert_eq!(engine.waiting(QueueState::Unschedulable), waiting, "seed {seed}");
            waits += waiting;
        });
        assert_eq!(rig.victims().is_empty(), seed % 2 == 0);
        assert!(rig.store.all().any(|object| matches!(Outcome::of(object), Outcome::Bound(_))));
    }
    assert!(waits > 10_000, "only {waits} waiting pods were checked");
}

#[test]
fn the_same_inputs_give_the_same_effects() {
    let calls = || format!("{:?}", churn(99, |_| {}).calls);
    assert!(calls() == calls());
}
