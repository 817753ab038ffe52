//! Guarantees and entitlements hold in a full cluster, whatever the other queues run.

use berth_e2e::{
    Pod, budget, node, pod,
    storage::with,
    tenancy::{Queue, bid, buyer, market, queue},
};
use serde_json::{Value, json};

use super::rig::{Rig, copies};

pub const GPU: &str = "nvidia.com/gpu";

/// Nodes `n0`, `n1` and so on, with 8 GPUs each.
pub fn gpu_cluster(nodes: usize, queues: impl IntoIterator<Item = Queue>) -> Rig {
    let mut rig = Rig::unthrottled();
    rig.create_all(queues);
    rig.create_all((0..nodes).map(|index| node(&format!("n{index}")).gpus(8)));
    rig
}

/// A gang whose members take one node each.
pub fn gang(name: &str, size: usize, queue: &str) -> Vec<Pod> {
    copies(size, name, |pod| pod.queue(queue).gpus(8).gang(name, size))
}

fn budget_allowing(app: &str, disruptions: usize) -> Value {
    with(budget(app, 1), json!({"status": {"disruptionsAllowed": disruptions}}))
}

#[test]
fn an_unrelated_queue_does_not_make_preemption_break_a_budget_or_take_a_daemon() {
    let started = |day: u32| json!({"status": {"startTime": format!("2030-01-0{day}T00:00:00Z")}});
    for younger in [pod("db").label("app", "db"), pod("agent").daemon("agent", "n")] {
        let mut rig = Rig::unthrottled();
        rig.create_all([Value::from(queue("unrelated").namespaces(&[])), node("n").cpu(2).into()]);
        rig.create(budget_allowing("db", 0));
        rig.create_all([pod("free").with(started(1)), younger.with(started(2))].map(|pod| pod.cpu(1).on("n")));
        rig.create(pod("urgent").cpu(1).priority(100));
        assert_eq!((rig.victims(), rig.bound("urgent")), (vec!["free"], 1));
    }
}

#[test]
fn pods_under_two_budgets_are_passed_over_whatever_their_age() {
    for name in ["a-first", "z-last"] {
        let mut rig = Rig::unthrottled();
        rig.create_all([Value::from(queue("a")), queue("b").into(), node("n").cpu(12).into()]);
        rig.create(budget_allowing("db", 20));
        rig.create(with(budget_allowing("db", 20), json!({"metadata": {"name": "second"}})));
        let residents = [copies(11, "db", |pod| pod.label("app", "db")), vec![pod(name)]].concat();
        rig.create_all(residents.into_iter().map(|pod| pod.queue("a").cpu(1).on("n")));
        rig.create(pod("b").queue("b").cpu(1));
        assert_eq!((rig.victims(), rig.bound("b")), (vec![name], 1));
    }
}

#[test]
fn a_gang_that_is_partly_above_its_queues_entitlement_is_borrowed_work() {
    let seller = market("market", "20s", "0s").spec(json!({"market": {"slot": {"cpu": null, GPU: "1"}}}));
    let setups: [Vec<Value>; 3] = [
        vec![queue("a").guaranteed(GPU, 8).into(), queue("b").guaranteed(GPU, 24).into()],
        vec![queue("a").into(), queue("b").weight(10).into()],
        vec![
            seller.into(),
            buyer("a", "100000").into(),
            buyer("b", "100000").into(),
            bid("default", "a", "0.01"),
            bid("default", "b", "10"),
        ],
    ];
    for setup in setups {
        let mut rig = gpu_cluster(4, []);
        rig.create_all(setup);
        rig.create_all(gang("g", 4, "a"));
        rig.create(pod("b").queue("b").gpus(1));
        rig.wait(5.0);
        assert_eq!((rig.victims(), rig.bound("b")), (vec!["g0", "g1", "g2", "g3"], 1));
    }
}

#[test]
fn low_priority_work_goes_before_a_gang_that_is_fewer_pods() {
    let mut rig = gpu_cluster(4, [queue("a"), queue("b").guaranteed(GPU, 8)]);
    rig.create_all(gang("g", 3, "a").into_iter().map(|pod| pod.priority(1000)));
    rig.create_all(copies(8, "small", |pod| pod.queue("a").gpus(1).priority(-10)));
    rig.create(pod("b").queue("b").gpus(8));
    assert_eq!([rig.bound("g"), rig.bound("small"), rig.bound("b")], [3, 0, 1]);
}

#[test]
fn a_queue_at_its_limit_preempts_its_own_pods_of_lower_priority() {
    let mut rig = gpu_cluster(4, [queue("a").max(GPU, 16)]);
    rig.create_all(copies(2, "low", |pod| pod.queue("a").gpus(8).priority(-10)));
    rig.create(pod("equal").queue("a").gpus(8).priority(-10));
    rig.create(pod("too-large").queue("a").gpus(24).priority(1000));
    assert!(rig.victims().is_empty());
    rig.create(pod("urgent").queue("a").gpus(8).priority(1000));
    assert_eq!([rig.victims().len(), rig.bound("low"), rig.bound("urgent")], [1, 1, 1]);
    rig.assert_waits("equal", "QueueLimit", "is limited to 16");
}

#[test]
fn siblings_that_are_guaranteed_too_much_together_are_warned_and_keep_their_work() {
    let child = |name: &str, gpus| queue(name).parent("top").guaranteed(GPU, gpus);
    let mut rig = gpu_cluster(4, [queue("top").guaranteed(GPU, 32), child("a", 16), child("b", 16)]);
    rig.create_all([gang("a-run", 2, "a"), gang("b-run", 2, "b")].concat());
    rig.create_all(gang("a-more", 1, "a"));
    rig.create(child("a", 24));
    rig.wait(60.0);
    assert!(rig.victims().is_empty());
    for name in ["a", "b"] {
        let report = rig.report(name);
        assert!(report["problem"].is_null() && report["warning"].to_string().contains("40"), "{report}");
    }

    let rig = gpu_cluster(4, [queue("a").guaranteed(GPU, 24), queue("b").guaranteed(GPU, 16)]);
    assert!(["a", "b"].iter().all(|name| rig.report(name)["warning"].to_string().contains("the pool")));
}

#[test]
fn a_reclaim_that_is_blocked_names_the_budget_or_the_guarantee() {
    let mut rig = gpu_cluster(1, [queue("a"), queue("b").guaranteed(GPU, 8)]);
    rig.create(budget_allowing("db", 0));
    rig.create(pod("db").label("app", "db").queue("a").gpus(8));
    rig.create(pod("b").queue("b").gpus(8));
    rig.assert_waits("b", "Unschedulable", "PodDisruptionBudget default/db");

    let mut rig = gpu_cluster(1, [queue("a").guaranteed(GPU, 8), queue("b")]);
    rig.create(pod("a").queue("a").gpus(8));
    rig.create(pod("b").queue("b").gpus(8));
    rig.assert_waits("b", "Unschedulable", r#"the queue "a" is guaranteed 8 nvidia.com/gpu"#);
}

#[test]
fn a_victims_event_names_the_pod_its_queue_the_cause_and_the_shares() {
    let mut rig = gpu_cluster(2, [queue("a"), queue("b")]);
    rig.create_all(copies(2, "a", |pod| pod.queue("a").gpus(8)));
    rig.create(pod("train").queue("b").gpus(8));
    let note = rig.event_notes("a1").pop().unwrap();
    for part in ["default/train", r#"queue "b""#, r#"queue "a" was using 16 nvidia.com/gpu"#, "entitled to 8"] {
        assert!(note.contains(part), "{note}");
    }

    rig.create(
        pod("dns")
            .queue("b")
            .gpus(8)
            .priority(2_000_000_000)
            .node_selector("kubernetes.io/hostname", &rig.node_of("a0")),
    );
    let note = rig.event_notes("a0").pop().unwrap();
    assert!(note.contains("default/dns") && note.contains("system-critical") && !note.contains("owed"), "{note}");
}

#[test]
fn a_gangs_own_nominations_do_not_count_against_its_queues_limit() {
    let mut rig = gpu_cluster(4, [queue("a"), queue("b").max(GPU, 16)]);
    rig.create_all(copies(4, "a", |pod| pod.queue("a").gpus(8)));
    rig.create_all(copies(4, "g", |pod| pod.queue("b").gpus(8).gang("g", 2)));
    assert_eq!((rig.bound("g"), rig.victims().len()), (2, 2));
}

#[test]
fn borrowed_pods_of_one_age_lie_together_so_that_larger_pods_can_use_their_room() {
    let mut rig = gpu_cluster(2, [queue("a"), queue("b")]);
    let home = |index: usize| if [0, 1, 2, 8, 9, 10, 11, 12].contains(&index) { "n0" } else { "n1" };
    rig.create_all((0..16).map(|index| pod(&format!("a{index:02}")).queue("a").gpus(1).on(home(index))));
    rig.create_all(copies(4, "b", |pod| pod.queue("b").gpus(2).gang("b", 4)));
    assert_eq!((rig.victims().len(), rig.bound("b")), (8, 4));
}

#[test]
fn a_pod_takes_the_room_that_was_freed_for_it_though_a_later_nominee_still_waits() {
    let mut rig = Rig::unthrottled();
    rig.create(node("n").cpu(2));
    rig.create_all(copies(2, "low", |pod| pod.cpu(1).on("n").spec(json!({"terminationGracePeriodSeconds": 30}))));
    rig.create(pod("first").cpu(1).priority(100));
    let victim = rig.victims()[0].to_owned();
    rig.create(pod("second").cpu(1).priority(100));
    rig.delete(pod(&victim));
    assert_eq!((rig.bound("first"), rig.nomination("second")), (1, Some("n")));
}
