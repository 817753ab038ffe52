//! What must hold through any run of edits.

use berth_e2e::{
    Outcome,
    random::{Churn, profiles},
};

use super::rig::Rig;
use crate::{fixtures, queue::QueueState};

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
            let engine = &mut rig.engine;
            let mut waiting = 0;
            for id in engine.cache.pod_ids().filter(|id| engine.cache.node_of(*id).is_none()) {
                let pod = engine.cache.pod(id);
                if let Some(profile) = engine.profiles.get_mut(&pod.shape.scheduler).filter(|_| !pod.terminating) {
                    let condition = pod.status.as_ref().and_then(|status| status.condition.as_ref());
                    if &*condition.expect("a reason").reason == "SchedulerError" {
                        continue;
                    }
                    assert!(profile.feasible(pod, &engine.cache).is_empty(), "seed {seed}: {pod} fits");
                    let nominated = engine.cache.nomination(id);
                    assert_eq!(nominated, pod.nominated(), "seed {seed}: {pod}");
                    // These two wait for a timer.
                    let defers = condition.is_some_and(|shown| shown.message.contains("may come free"));
                    if nominated.is_none() && !defers && !engine.rounds.contains_key(&id) {
                        let mut diagnosis = profile.diagnose(pod, &engine.cache, &[]);
                        // A plan that counts on a pod that is leaving is found when that pod has left, at the latest.
                        let plans = profile.preempt(pod, None, 1, &mut diagnosis, &engine.cache);
                        assert!(
                            plans.iter().all(|plan| plan.clear_by.is_some()),
                            "seed {seed}: {pod} could preempt, but says {condition:?}"
                        );
                    }
                    waiting += 1;
                }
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
