//! Queues and gangs in `simulate` and `explain`.

use berth_e2e::tenancy::{NATIVE, PLUGINS, VOLCANO, buyer, market, pod_group, queue};
use berth_e2e::{node, pod};
use serde_json::{Value, json};

use crate::{offline, simulated};

#[test]
fn groups_of_one_name_in_three_apis_are_three_gangs() {
    let mut objects = vec![node("n").cpu(5).into()];
    for (prefix, api) in [("a", PLUGINS), ("b", VOLCANO), ("c", NATIVE)] {
        objects.push(pod_group(api, "g", 2));
        objects.extend((0..2).map(|index| pod(&format!("{prefix}{index}")).cpu(1).group(api, "g").into()));
    }
    let result = simulated(&[], &objects);
    let counts = |index: usize| ["name", "minMembers", "placed", "pending"].map(|field| &result["gangs"][index][field]);
    assert_eq!(
        json!([0, 1, 2].map(counts)),
        json!([["default/g", 2, 2, 0], ["default/g", 2, 2, 0], ["default/g", 2, 0, 2]])
    );
    assert_eq!(result["gangs"][2]["placeInLine"], 1);
    let explained = offline(&["explain", "c1"], &objects).success();
    assert!(
        explained.contains("the gang default/g needs room for 2 more members at once, and there is room for 1"),
        "{explained}"
    );
}

#[test]
fn a_member_that_berth_cannot_place_is_not_counted_towards_its_gang() {
    let odd = pod("b").gang("g", 2).spec(json!({"tolerations": [{"key": "k", "operator": "Near", "value": "1"}]}));
    let objects = [node("n").cpu(4).into(), pod("a").gang("g", 2).into(), odd.into()];
    let explained = offline(&["explain", "a"], &objects).success();
    assert!(explained.contains("the gang default/g is not complete: 1 of 2 members is ready to start"), "{explained}");
}

#[test]
fn a_reclaim_is_foreseen_and_a_replay_gives_each_queues_waits() {
    let at = |pod: berth_e2e::Pod, second: u32| {
        pod.cpu(1).with(json!({"metadata": {"creationTimestamp": format!("2030-01-01T00:00:{second:02}Z")}}))
    };
    let mut objects: Vec<Value> = vec![node("n").cpu(2).into(), queue("a").into(), queue("b").into()];
    objects.extend([pod("b0").on("n"), pod("b1").on("n")].map(|pod| at(pod.queue("b"), 0).into()));
    objects.push(at(pod("a0").queue("a"), 0).into());
    assert!(offline(&["explain", "a0"], &objects).success().contains("by evicting default/b1"));

    objects.extend([at(pod("a1").queue("a"), 10).into(), at(pod("last").queue("b"), 40).into()]);
    let result = simulated(&["--replay"], &objects);
    assert_eq!(
        result["evictions"],
        json!([{"pod": "default/b1", "node": "n", "by": "default/a0", "cause": "reclaim", "seconds": 0}])
    );
    assert_eq!(result["replay"]["queues"]["a"], json!({"podsThatWaited": 1, "longestWaitSeconds": 30}));
    assert_eq!(result["queues"][0]["pools"]["default"]["share"], 0.5);
}

#[test]
fn a_mistake_in_a_queues_manifest_is_named() {
    for (queue, said) in [
        (queue("q").max("gpu", 1), r#""gpu" is not a resource"#),
        (queue("q").spec(json!({"weight": 0})), "spec.weight: must be from 1 to 1000000, not 0"),
        (queue("q").spec(json!({"wieght": 2})), "spec.wieght: unknown field"),
    ] {
        let output = offline(&["simulate"], &[node("n").into(), queue.into()]);
        assert!(output.stderr.contains(said), "{}", output.stderr);
    }
}

#[test]
fn a_queue_that_works_but_looks_wrong_has_a_warning() {
    for (queue, said) in [
        (queue("q").spec(json!({"pools": {"gpus": {"max": {"cpu": 1}}}})), Some(r#"no node is in the pool "gpus""#)),
        (queue("q").guaranteed("cpu", 5), Some(r#"its guarantee of 5 cpu is more than the pool "default" has"#)),
        (queue("q").spec(json!({"budget": "1"})), Some("it has a budget, but its parent has no market")),
        (queue("q").guaranteed("cpu", 4), None),
    ] {
        let result = simulated(&[], &[node("n").cpu(4).into(), queue.into()]);
        assert_eq!([&result["queues"][0]["problem"], &result["queues"][0]["warning"]], [&Value::Null, &json!(said)]);
    }
}

#[test]
fn a_manifest_that_raises_a_budget_leaves_what_was_spent() {
    let mut stored: Value = buyer("lab", "10").parent("m").into();
    (stored["metadata"]["uid"], stored["status"]) = (json!("1"), json!({"billing": {"spent": "4"}}));
    let objects = [node("n").into(), market("m", "1s", "0s").into(), stored, buyer("lab", "20").parent("m").into()];
    let result = simulated(&[], &objects);
    assert_eq!([&result["queues"][1]["account"]["balance"], &result["queues"][1]["account"]["spent"]], ["16", "4"]);
}

#[test]
fn explain_names_the_queue_and_says_what_the_status_would() {
    let objects = [
        node("n").cpu(1).into(),
        queue("a").into(),
        queue("b").guaranteed("cpu", 1).into(),
        pod("old").cpu(1).queue("b").on("n").into(),
        pod("new").cpu(1).queue("a").into(),
    ];
    let (explained, result) = (offline(&["explain", "new"], &objects).success(), simulated(&[], &objects));
    let reason = result["pending"][0]["reason"].as_str().unwrap();
    assert!(reason.contains("on borrowed room") && explained.contains(reason), "{explained}");
    assert!(explained.contains(r#"It is in the queue "a"."#), "{explained}");
}

#[test]
fn explain_says_nothing_of_preemption_to_a_gang_that_lacks_its_min_resources() {
    let mut group = pod_group(PLUGINS, "g", 1);
    group["spec"]["minResources"] = json!({"cpu": "9"});
    let objects = [node("n").cpu(4).into(), group, pod("a").cpu(1).group(PLUGINS, "g").into()];
    let explained = offline(&["explain", "a"], &objects).success();
    let reason = simulated(&[], &objects)["pending"][0]["reason"].take();
    assert!(explained.contains(&format!("{}\n", reason.as_str().unwrap())), "{explained}");
    assert!(!explained.contains("It will fit"), "{explained}");
}
