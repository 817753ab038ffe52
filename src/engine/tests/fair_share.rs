//! Past use, minimum run times, and the queues' settings about reclaim.

use berth_e2e::{
    Pod, budget, node, pod,
    storage::with,
    tenancy::{Queue, queue},
};
use serde_json::json;

use super::rig::{Rig, built_in, copies};
use crate::fixtures;

const HOUR: f64 = 3600.0;
const GPU: &str = "nvidia.com/gpu";

/// One node with 8 GPUs, for the queues `a` and `b` under a parent with fair share.
fn sharing(weights: [u32; 2]) -> Rig {
    let mut rig = Rig::unthrottled();
    rig.create(node("n").gpus(8).cpu(64));
    rig.create(queue("all").namespaces(&[]).spec(json!({"fairShare": {"halfLife": "24h"}})));
    rig.create_all([queue("a").parent("all").weight(weights[0]), queue("b").parent("all").weight(weights[1])]);
    rig
}

fn whole_node(team: &str, number: usize) -> Pod {
    pod(&format!("{team}-{number}")).queue(team).gpus(8)
}

/// Both teams always have a job of an hour waiting. Returns whose job ran in each hour.
fn take_turns(rig: &mut Rig, hours: usize) -> String {
    rig.create_all([whole_node("a", 0), whole_node("b", 0)]);
    let mut turns = String::new();
    for hour in 1..=hours {
        let running = rig.binds().pop().unwrap().split(' ').next().unwrap().to_owned();
        turns += &running[..1];
        rig.create(whole_node(&running[..1], hour));
        rig.wait(HOUR);
        rig.delete(pod(&running));
    }
    assert_eq!(rig.victims(), [""; 0]);
    turns
}

#[test]
fn gpu_hours_follow_the_weights_though_each_job_needs_the_whole_pool() {
    let turns = take_turns(&mut sharing([1, 3]), 200);
    for (team, due) in [('a', 50), ('b', 150)] {
        assert!(turns.matches(team).count().abs_diff(due) * 20 <= due, "{team}: {turns}");
    }
}

#[test]
fn equal_teams_take_turns() {
    let turns = take_turns(&mut sharing([1, 1]), 12);
    assert!(turns.matches('a').count() == 6 && !turns.contains("aaa") && !turns.contains("bbb"), "{turns}");
}

#[test]
fn a_team_that_had_the_cluster_all_night_yields_in_the_morning_even_to_a_new_leader() {
    for (night, morning) in [("a", "b"), ("b", "a")] {
        let mut rig = sharing([1, 1]);
        rig.create(whole_node(night, 0));
        rig.wait(12.0 * HOUR);
        rig.end(night);
        rig.wait(120.0);
        let past_use = |rig: &Rig| {
            rig.store.get(queue(night)).unwrap()["status"]["pastUse"]["pools"]["default"][GPU].as_f64().unwrap()
        };
        let before = past_use(&rig);
        assert!((before - 8.0 * (1.0 - 0.5_f64.sqrt())).abs() < 0.01, "{before}");

        rig.fail_over(fixtures::config(&built_in()));
        rig.wait(120.0);
        assert!((0.001..0.01).contains(&(before - past_use(&rig))));
        rig.create_all([night, morning].map(|team| copies(8, team, |pod| pod.queue(team).gpus(1))).concat());
        rig.wait(60.0);
        assert!(rig.bound(morning) >= 6 && rig.bound(morning) + rig.bound(night) == 8, "{:?}", rig.binds());
    }
}

#[test]
fn a_guarantee_comes_before_past_use() {
    let mut rig = sharing([1, 1]);
    rig.patch(queue("all"), queue("all").namespaces(&[]).guaranteed(GPU, 8).into());
    rig.create(queue("a").parent("all").guaranteed(GPU, 6));
    rig.create(whole_node("a", 0));
    rig.wait(12.0 * HOUR);
    rig.end("a");
    rig.create_all(copies(8, "b", |pod| pod.queue("b").gpus(1)));
    rig.create_all(copies(8, "a", |pod| pod.queue("a").gpus(1)));
    rig.wait(60.0);
    assert_eq!([rig.bound("a"), rig.bound("b")], [6, 2]);
}

/// The queue `a` has all 4 CPUs, and `b` is guaranteed them.
fn borrowing(borrower: Queue, owner: Queue) -> Rig {
    let mut rig = Rig::unthrottled();
    rig.create(node("n").cpu(4));
    rig.create_all([borrower, owner.guaranteed("cpu", 4)]);
    rig.create_all(copies(4, "a", |pod| pod.queue("a").cpu(1).label("app", "a")));
    (0..4).for_each(|index| rig.patch(pod(&format!("a{index}")), json!({"status": {"phase": "Running"}})));
    rig
}

#[test]
fn new_work_is_safe_from_reclaim_and_preemption_for_its_minimum_run_time() {
    for claimant in [pod("claimant").queue("b"), pod("claimant").queue("a").priority(100)] {
        let mut rig = borrowing(queue("a").spec(json!({"minRuntime": "30m"})), queue("b"));
        rig.wait(600.0);
        rig.create(claimant.cpu(1));
        rig.wait(1199.0);
        assert!(rig.victims().is_empty());
        rig.assert_waits("claimant", "Unschedulable", "minRuntime");
        rig.wait(3.0);
        assert_eq!((rig.victims().len(), rig.bound("claimant")), (1, 1));
    }
}

#[test]
fn a_queue_that_is_not_reclaimable_stays_within_its_guarantee_and_loses_no_pod() {
    let mut rig = Rig::unthrottled();
    rig.create(node("n").cpu(4));
    rig.create_all([
        queue("a").guaranteed("cpu", 3).spec(json!({"reclaimable": false})),
        queue("b").guaranteed("cpu", 1),
    ]);
    rig.create_all(copies(4, "a", |pod| pod.queue("a").cpu(1)));
    rig.assert_waits("a3", "QueueLimit", "is not reclaimable, so its guarantee limits it to 3 cpu");
    rig.delete(pod("a3"));
    rig.patch(queue("a"), queue("a").guaranteed("cpu", 1).into());
    rig.patch(queue("b"), queue("b").guaranteed("cpu", 3).into());
    rig.create_all([pod("b").queue("b").cpu(3), pod("urgent").queue("a").cpu(1).priority(100)]);
    rig.wait(600.0);
    assert_eq!((rig.bound("a"), rig.victims().len()), (3, 0));
    rig.assert_waits("b", "Unschedulable", "not reclaimable");
}

#[test]
fn a_guarantee_overrides_a_borrowers_budget_only_with_the_setting_and_after_its_grace() {
    for (setting, evicted) in [(json!(null), 0), (json!("10m"), 2)] {
        let mut rig = borrowing(queue("a"), queue("b").spec(json!({"overrideBudgetsAfter": setting})));
        rig.create(with(budget("a", 1000), json!({"status": {"disruptionsAllowed": 0}})));
        rig.create(pod("b").queue("b").cpu(2).with(json!({"metadata": {"creationTimestamp": "2027-01-15T08:00:00Z"}})));
        rig.wait(599.0);
        assert!(rig.victims().is_empty());
        rig.wait(3.0);
        assert_eq!((rig.victims().len(), rig.bound("b")), (evicted, evicted / 2));
    }
}

#[test]
fn resource_hours_are_counted_by_queue_user_and_application() {
    let mut rig = sharing([1, 1]);
    rig.create_all([
        pod("x").queue("a").gpus(2).owner("Job", "train"),
        pod("y").queue("a").gpus(1).owner("Job", "eval"),
    ]);
    rig.wait(HOUR);
    rig.end("y");
    rig.wait(300.0);
    let mut rows = Vec::new();
    for row in rig.engine.cache().queues.resource_hours(rig.now) {
        let hours = row.hours.iter().find(|(name, _)| name.as_str() == GPU).map(|(_, hours)| hours);
        let (user, application) = (row.user.unwrap_or_default(), row.application.unwrap_or_default());
        rows.extend(hours.map(|hours| format!("{}|{user}|{application} {hours:.2}", row.queue)));
    }
    rows.sort();
    assert_eq!(
        rows,
        ["all|| 3.17", "a|default| 3.17", "a|default|Job/eval 1.00", "a|default|Job/train 2.17", "a|| 3.17"]
    );
}
