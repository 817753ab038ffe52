//! Fair shares, limits, and who may join a queue.

use berth_e2e::{node, pod, tenancy::queue};
use serde_json::json;

use super::rig::{Rig, copies};
use crate::engine::{Call, StatusUpdate};

#[test]
fn dominant_shares_are_made_equal_in_proportion_to_the_weights() {
    for (cpus, gigabytes, weight, expected) in [(9, 18, 1, (3, 2)), (117, 234, 2, (54, 18))] {
        let mut rig = Rig::unthrottled();
        rig.create_all([queue("a").weight(weight), queue("b")]);
        rig.create(node("n").cpu(cpus).memory(format!("{gigabytes}G")));
        let (a, b) = (
            copies(70, "a", |pod| pod.queue("a").cpu(1).memory("4G")),
            copies(70, "b", |pod| pod.queue("b").cpu(3).memory("1G")),
        );
        rig.create_all([a, b].concat());
        rig.wait(10.0);
        assert_eq!((rig.bound("a"), rig.bound("b"), rig.victims().len()), (expected.0, expected.1, 0));
    }
}

#[test]
fn a_queue_is_not_starved_for_what_its_sibling_holds_of_another_resource() {
    let mut rig = Rig::unthrottled();
    rig.create_all([queue("n1"), queue("n2"), queue("n21").parent("n2"), queue("n22").parent("n2")]);
    rig.create(node("n").cpu(10).gpus(10));
    let gpu_pods = |name: &str| copies(30, &format!("{name}-"), |pod| pod.queue(name).gpus(1));
    rig.create_all([gpu_pods("n1"), copies(30, "n21-", |pod| pod.queue("n21").cpu(1)), gpu_pods("n22")].concat());
    for finished in 0..20 {
        assert_eq!([rig.bound("n1-"), rig.bound("n21-"), rig.bound("n22-")], [5, 10, 5], "after {finished}");
        let running = rig.binds().into_iter().filter(|bind| bind.starts_with("n22-")).nth(finished).unwrap();
        rig.delete(pod(running.trim_end_matches(" n")));
        rig.wait(2.0);
    }
    assert!(rig.victims().is_empty());
}

/// Both when all come at once, and when two queues have taken everything before the others come.
#[test]
fn each_resource_is_shared_among_the_queues_that_want_it() {
    for is_late in [false, true] {
        let mut rig = Rig::unthrottled();
        rig.create_all([
            queue("n1"),
            queue("n2"),
            queue("n3"),
            queue("n31").parent("n3"),
            queue("n32").parent("n3"),
            queue("n4"),
        ]);
        rig.create(node("n").cpu(30).gpus(30));
        let pods = |name: &str| {
            copies(30, &format!("{name}-"), |pod| {
                if matches!(name, "n32" | "n4") { pod.gpus(1) } else { pod.cpu(1) }.queue(name)
            })
        };
        let (first, second) = (["n1", "n4"].map(pods).concat(), ["n2", "n31", "n32"].map(pods).concat());
        for wave in if is_late { vec![first, second] } else { vec![[first, second].concat()] } {
            rig.create_all(wave);
        }
        rig.wait(30.0);
        assert_eq!(["n1-", "n2-", "n31-", "n32-", "n4-"].map(|name| rig.bound(name)), [10, 10, 10, 15, 15]);
        assert_eq!(rig.victims().len(), if is_late { 35 } else { 0 });
    }
}

#[test]
fn guarantees_are_served_first_and_priority_orders_a_queue() {
    let mut rig = Rig::unthrottled();
    rig.create_all([queue("a"), queue("b").guaranteed("cpu", 7)]);
    rig.create(node("n").cpu(10));
    let urgent = copies(3, "a-urgent", |pod| pod.queue("a").cpu(1).priority(1000));
    rig.create_all(
        [copies(10, "a-plain", |pod| pod.queue("a").cpu(1)), urgent, copies(10, "b", |pod| pod.queue("b").cpu(1))]
            .concat(),
    );
    rig.wait(10.0);
    assert_eq!(([rig.bound("a-plain"), rig.bound("a-urgent"), rig.bound("b")], rig.victims().len()), ([0, 3, 7], 0));
}

#[test]
fn headroom_is_the_least_that_the_user_the_queues_and_the_pool_have_left() {
    for (free, expected) in [(40, "10"), (6, "6")] {
        let mut rig = Rig::unthrottled();
        let team = queue("team")
            .parent("top")
            .namespaces(&["default", "other"])
            .max("cpu", 100)
            .spec(json!({"maxUserPercent": 50}));
        rig.create_all([queue("top").namespaces(&[]).max("cpu", 120), team, queue("rest").parent("top")]);
        rig.create(node("n").cpu(110 + free));
        rig.create_all([pod("own").queue("team").cpu(30).on("n"), pod("theirs").queue("rest").cpu(80).on("n")]);
        let user = &rig.report("team")["users"][0];
        assert_eq!(
            (&user["name"], &user["pools"]["default"]["headroom"]["cpu"]),
            (&json!("default"), &json!(expected))
        );
    }
}

#[test]
fn drivers_leave_room_for_their_executors_and_the_first_always_starts() {
    let mut rig = Rig::unthrottled();
    rig.create_all([
        queue("spark").spec(json!({"maxDriverPercent": 25})),
        queue("tiny").spec(json!({"maxDriverPercent": 1})),
    ]);
    rig.create(node("n").cpu(8));
    rig.create_all(copies(8, "driver", |pod| pod.cpu(1).label("spark-role", "driver")));
    rig.assert_waits(
        "driver7",
        "Unschedulable",
        r#"limits its drivers to 2 cpu in the pool "default"; it has 2, and this would add 1"#,
    );
    rig.create_all(copies(5, "executor", |pod| pod.cpu(1)));
    rig.create_all(copies(2, "head", |pod| pod.cpu(1).queue("tiny").label("ray.io/node-type", "head")));
    assert_eq!([rig.bound("driver"), rig.bound("executor"), rig.bound("head")], [2, 5, 1]);
    assert_eq!(rig.report("spark")["pools"]["default"]["drivers"], json!({"cpu": "2", "pods": "2"}));
}

#[test]
fn a_limit_holds_pods_until_it_is_raised_or_one_leaves_and_shrinking_it_kills_none() {
    let mut rig = Rig::unthrottled();
    rig.create_all([queue("top").namespaces(&[]).max("cpu", 1), queue("a").parent("top")]);
    rig.create(node("n").cpu(3));
    rig.create_all(copies(5, "p", |pod| pod.cpu(1)));
    rig.assert_waits("p4", "QueueLimit", r#"the queue "top" is limited to 1 cpu"#);
    rig.delete(pod("p0"));
    assert_eq!(rig.bound("p"), 1);
    rig.create(queue("top").namespaces(&[]).max("cpu", 9));
    rig.assert_waits("p4", "Unschedulable", "Insufficient cpu");
    rig.create(queue("top").namespaces(&[]).max("cpu", 0));
    rig.assert_waits("p4", "QueueLimit", "limited to 0 cpu");
    rig.delete(queue("top"));
    rig.wait(600.0);
    rig.assert_waits("p4", "InvalidQueue", r#"the queue "top" above it does not exist"#);
    assert_eq!((rig.bound("p"), rig.victims().len()), (3, 0));
}

#[test]
fn one_user_gets_only_its_part_and_no_label_or_scheduler_hides_usage() {
    let mut rig = Rig::unthrottled();
    rig.create_all([
        queue("a").namespaces(&["default", "lab"]).max("cpu", 8).spec(json!({"maxUserPercent": 50})),
        queue("z").namespaces(&["lab"]),
    ]);
    rig.create(node("n").cpu(20));
    rig.create_all([pod("foreign").cpu(2).scheduler("other").on("n"), pod("forged").cpu(1).queue("z").on("n")]);
    rig.create_all([copies(4, "p", |pod| pod.cpu(1)), copies(5, "lab", |pod| pod.cpu(1).namespace("lab"))].concat());
    assert_eq!([rig.bound("p"), rig.bound("lab")], [1, 4]);
    rig.assert_waits("p3", "QueueLimit", "");
    rig.create_all([pod("intruder").queue("z"), pod("lost").queue("nowhere"), pod("escapee").queue("default")]);
    rig.assert_waits("intruder", "InvalidQueue", r#"the queue "z" does not list the namespace "default""#);
    rig.assert_waits("escapee", "InvalidQueue", "does not list");
    rig.assert_waits("lost", "InvalidQueue", r#"the queue "nowhere" does not exist"#);
    rig.create(queue("nowhere"));
    assert_eq!(rig.node_of("lost"), "n");
}

#[test]
fn a_limit_closes_only_its_own_pool_and_usage_moves_with_a_node() {
    let mut rig = Rig::unthrottled();
    rig.create(queue("a").spec(json!({"pools": {"gpu": {"max": {"cpu": "1"}}}})));
    rig.create_all([node("g").cpu(8).label("berth.dev/pool", "gpu"), node("c").cpu(2)]);
    rig.create_all(copies(4, "any", |pod| pod.cpu(1)));
    rig.create(pod("pinned").cpu(1).node_selector("berth.dev/pool", "gpu"));
    rig.assert_waits("any3", "Unschedulable", "1 node(s) were in a pool where the pod's queue is at a limit");
    rig.assert_waits("pinned", "QueueLimit", r#"in the pool "gpu""#);
    let cpus = |rig: &Rig, pool: &str| {
        ["used", "pending"]
            .map(|column| rig.report("a")["pools"][pool][column]["cpu"].as_str().map(String::from).unwrap_or_default())
    };
    assert_eq!([cpus(&rig, "gpu"), cpus(&rig, "default")], [["1", "1"], ["2", "1"]]);
    rig.patch(node("g"), json!({"metadata": {"labels": {"berth.dev/pool": "default"}}}));
    assert_eq!([cpus(&rig, "gpu"), cpus(&rig, "default")], [["", "1"], ["4", ""]]);
}

#[test]
fn a_bad_queue_is_marked_and_harms_no_other() {
    let mut rig = Rig::unthrottled();
    rig.create(node("n").cpu(8));
    rig.create_all([
        queue("a-cycle").parent("b-cycle"),
        queue("b-cycle").parent("a-cycle"),
        queue("c-below").parent("a-cycle"),
        queue("d-orphan").parent("gone"),
        queue("e-negative").parent("good").spec(json!({"pools": {"default": {"max": {"cpu": "-1"}}}})),
        queue("good").parent("top").guaranteed("cpu", 3),
        queue("greedy").parent("top").guaranteed("cpu", 2),
        queue("odd").guaranteed("cpu", 2).max("cpu", 1),
        queue("top").guaranteed("cpu", 4),
    ]);
    for (name, problem) in [
        ("a-cycle", "it is its own ancestor"),
        ("c-below", "form a cycle"),
        ("d-orphan", r#""gone" above it does not exist"#),
        ("e-negative", r#"spec.pools.default.max.cpu: "-1" is negative"#),
        ("odd", r#"is more than the limit of "odd", 1"#),
    ] {
        assert!(rig.report(name)["problem"].as_str().unwrap().contains(problem), "{}", rig.report(name));
    }
    assert!(rig.report("greedy")["warning"].as_str().unwrap().contains(r#""top" above them is guaranteed only 4"#));
    rig.create_all([
        pod("plain").cpu(1),
        pod("unsure").queue("greedy"),
        pod("stuck").queue("e-negative"),
        pod("inner").queue("top"),
    ]);
    assert_eq!(
        (rig.bound("plain"), rig.bound("unsure"), &rig.report("good")["pools"]["default"]["used"]["cpu"]),
        (1, 1, &json!("1"))
    );
    rig.assert_waits("stuck", "InvalidQueue", "is negative");
    rig.assert_waits("inner", "InvalidQueue", "only a leaf queue takes pods");
}

#[test]
fn statuses_are_written_at_a_steady_rate_and_only_when_they_change() {
    let mut rig = Rig::unthrottled();
    rig.create(node("n").cpu(8));
    rig.create_all((0..50).map(|index| queue(&format!("q{index}"))));
    rig.wait(60.0);
    let writes = |rig: &Rig| rig.times(|call| matches!(call, Call::Publish { update: StatusUpdate::Queue { .. }, .. }));
    assert_eq!(writes(&rig), [vec![0.0; 20], vec![2.0; 20], vec![4.0; 10]].concat());
    rig.create(pod("huge").cpu(100));
    rig.wait(60.0);
    assert_eq!(writes(&rig).len(), 51);
}
