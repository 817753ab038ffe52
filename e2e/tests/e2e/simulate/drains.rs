//! Where a drain would stall, and why new nodes would not help.

use berth_e2e::storage::with;
use berth_e2e::tenancy::queue;
use berth_e2e::{Pod, budget, items, node, pod, text};
use serde_json::{Value, json};

use super::{objects, pending, simulate};

const STALLS: &str = "a real drain would stall on the disruption budget default/web";

fn replica(name: &str) -> Pod {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "controller": true});
    pod(name).cpu(1).label("app", "web").with(json!({"metadata": {"ownerReferences": [owner]}}))
}

/// Three replicas in each of two zones, and room for `spare` more in the west.
fn two_zones(spare: usize, budget: Value, rules: impl Fn(Pod) -> Pod) -> Vec<Value> {
    let zoned = |name| node(name).cpu(3 + spare).label("zone", name);
    let mut objects = objects![zoned("east"), zoned("west"), budget].to_vec();
    for zone in ["east", "west"] {
        objects.extend((0..3).map(|index| rules(replica(&format!("{zone}-{index}")).on(zone)).into()));
    }
    objects
}

fn budget_with(spec: Value) -> Value {
    let mut budget = with(budget("web", 0), json!({"spec": {"minAvailable": null}}));
    berth_e2e::merge(&mut budget["spec"], spec);
    budget
}

fn notes(result: &Value) -> String {
    Vec::from_iter(items(&result["notes"]).iter().map(text)).join("\n")
}

fn drain_east(objects: &[Value], flags: &[&str]) -> Value {
    simulate(objects, &[&["--drain", "zone=east"], flags].concat())
}

#[test]
fn a_drain_stalls_if_more_pods_stay_pending_than_their_budget_allows() {
    let dumped = |allowed: i32| {
        let fields = json!({"metadata": {"uid": "1"}, "status": {"disruptionsAllowed": allowed, "expectedPods": 6}});
        with(budget("web", 5), fields)
    };
    let one = || budget_with(json!({"maxUnavailable": 1}));
    let dry_run = with(one(), json!({"status": {"disruptionsAllowed": 0, "expectedPods": 0}}));
    for (budget, spare, cause) in [
        (dumped(1), 0, Some("it allows 1 eviction, and 3 drained pods would not run again")),
        (dumped(3), 0, None),
        (dumped(0), 3, Some("it allows no eviction now, and covers 3 drained pods")),
        (one(), 1, Some("it allows 1 eviction, and 2 drained pods")),
        (one(), 2, None),
        (dry_run, 3, None),
        (budget_with(json!({"maxUnavailable": "20%"})), 0, Some("it allows 2 evictions")),
        (budget_with(json!({"minAvailable": "70%"})), 0, Some("it allows 1 eviction")),
        (budget_with(json!({"minAvailable": 3})), 0, None),
    ] {
        let said = notes(&drain_east(&two_zones(spare, budget.clone(), |pod| pod), &[]));
        match cause {
            Some(cause) => assert!(said.contains(&format!("{STALLS}: {cause}")), "{budget}: {said}"),
            None => assert!(!said.contains("drain"), "{budget}: {said}"),
        }
    }
}

#[test]
fn a_pod_with_no_other_node_or_with_two_budgets_is_named() {
    let mut objects = two_zones(9, budget_with(json!({"maxUnavailable": 1})), |pod| pod);
    objects.push(replica("pinned").node_selector("zone", "east").on("east").into());
    let said = notes(&drain_east(&objects, &[]));
    assert!(said.contains("could stall") && said.contains("such as default/pinned"), "{said}");

    objects.push(with(budget("web", 0), json!({"metadata": {"name": "second"}})));
    let said = notes(&drain_east(&objects, &[]));
    assert!(said.contains("4 pods, such as default/east-0: no pod under two disruption budgets"), "{said}");
}

#[test]
fn new_nodes_end_the_stall_or_a_note_says_why_none_is_added() {
    let objects = two_zones(0, budget_with(json!({"maxUnavailable": 1})), |pod| pod.spread("web", "zone"));
    let result = drain_east(&objects, &["--add-nodes", "west"]);
    let said = notes(&result);
    assert_eq!((&result["nodesAdded"], pending(&result).len()), (&json!(0), 3));
    assert!(said.contains(STALLS), "{said}");
    assert!(said.contains("help 3 pods, such as default/east-0: it is in a zone with 3 such pods against"), "{said}");

    let result = drain_east(&objects, &["--add-nodes", "east"]);
    assert_eq!((&result["nodesAdded"], notes(&result)), (&json!(1), String::new()));
}

#[test]
fn no_node_added_always_has_a_cause() {
    let gated = pod("it").spec(json!({"schedulingGates": [{"name": "x"}]}));
    let daemon = pod("agent").cpu(1).replicated("DaemonSet", 0);
    for (rest, cause) in [
        (&objects![pod("it")][..], "no pod is left pending"),
        (&objects![gated], "default/it: the pod has scheduling gates"),
        (&objects![pod("it").claim("data")], r#"persistentvolumeclaim "data" not found"#),
        (&objects![pod("it").scheduler("volcano")], r#"default/it: no profile is named "volcano""#),
        (&objects![pod("it").cpu(4), daemon], "default/it: it lacks 1 cpu"),
        (&objects![pod("it").beside("db", &json!({}))], "default/it: it needs a pod that matches"),
        (&objects![pod("it").cpu(2), queue("team").max("cpu", 1)], "team"),
    ] {
        let result = simulate(&[&objects![node("a").cpu(4)], rest].concat(), &["--add-nodes", "a"]);
        assert_eq!(result["nodesAdded"], 0);
        assert!(notes(&result).contains(cause), "{cause}: {}", notes(&result));
    }
}
