//! Which nodes have devices for a pod, in random clusters.
//!
//! Each node is short of a resource that is named after it, every pod asks for all of those, and that filter comes last. So a
//! message names the nodes that pass DynamicResources, and neither scheduler ever writes to a claim.

use std::collections::{BTreeMap, BTreeSet};

use berth_e2e::devices::{FEATURE_GATES, resource_claim, whole};
use berth_e2e::random::{Dice, devices};
use berth_e2e::storage::with;
use berth_e2e::{Cluster, items, namespace, node, pod, text};
use http::Method;
use serde_json::{Value, json};

use super::setting;
use super::still::{Answer, Still, create};

const NODES: usize = 12;
const PODS_PER_ROUND: u64 = 200;

/// With consumable capacity on, kube-scheduler 1.34 checks a request's nth device against the capacity of the slice's nth,
/// and crashes if there is none. So a round either has that feature off, or has one device in each slice and in each request.
fn slices_for_round(slice: &Value, has_shares: bool) -> Vec<Value> {
    let devices = items(&slice["spec"]["devices"]);
    if !has_shares || !slice["spec"]["sharedCounters"].is_null() {
        return Vec::from_iter((devices[0]["allowMultipleAllocations"] != true).then(|| slice.clone()));
    }
    let alone = |device: &Value| {
        let name = format!("{}-{}", text(&slice["metadata"]["name"]), text(&device["name"]));
        let spec = json!({"pool": {"resourceSliceCount": devices.len()}, "devices": [device]});
        with(slice.clone(), json!({"metadata": {"name": name}, "spec": spec}))
    };
    devices.iter().map(alone).collect()
}

fn suits_round(claim: &Value, has_shares: bool) -> bool {
    let requests = items(&claim["requests"]).iter();
    let mut choices = requests.flat_map(|it| items(&it["firstAvailable"]).iter().chain(it.get("exactly")));
    if has_shares {
        return choices.all(|choice| choice["count"] == 1);
    }
    choices.all(|choice| choice["capacity"].is_null()) && claim["constraints"][0]["distinctAttribute"].is_null()
}

/// Replaces the slices, and has claims hold a quarter of the devices. Returns each slice's spec, with the devices that are held.
fn populate(cluster: &Cluster, has_shares: bool, dice: &Dice) -> Vec<Value> {
    let mut published = Vec::new();
    for collection in ["resourceslices", "namespaces/default/resourceclaims"] {
        cluster.call(&Method::DELETE, &format!("/apis/resource.k8s.io/v1/{collection}"), &Value::Null).unwrap();
    }
    let slices = (0..NODES)
        .flat_map(|index| devices::slices(&format!("n{index}"), dice))
        .chain([devices::rack_slice("0", dice)])
        .flat_map(|slice| slices_for_round(&slice, has_shares));
    for (number, slice) in slices.enumerate() {
        let taken = items(&slice["spec"]["devices"]).iter().filter(|_| dice.percent(25));
        // Two partitions might overlap.
        let taken = taken.take(if slice["spec"]["sharedCounters"].is_null() { 9 } else { 1 });
        let results = Vec::from_iter(taken.map(|device| devices::result(&slice, device)));
        published.push(with(
            slice["spec"].clone(),
            json!({"held": Value::from_iter(results.iter().map(|it| it["device"].clone()))}),
        ));
        if !results.is_empty() {
            let status = json!({"allocation": {"devices": {"results": results}}});
            create(
                cluster,
                with(resource_claim(&format!("held{number}"), &whole(results.len())), json!({"status": status})),
            );
        }
        cluster.create(slice);
    }
    published
}

fn lacked_by(node: usize) -> String {
    format!("lacking.example.com/n{node}")
}

/// An error, if the answer is no verdict on each node.
fn passing_nodes(answer: Answer) -> Result<BTreeSet<String>, String> {
    match answer {
        Answer::Refuses(message) if message.starts_with("0/") => {
            let reasons = message.split(" preemption:").next().unwrap_or_default();
            let names = reasons.split("Insufficient lacking.example.com/").skip(1);
            Ok(names.map(|rest| rest.split([',', '.']).next().unwrap_or_default().to_owned()).collect())
        }
        other => Err(format!("{other:?}")),
    }
}

/// The fault of kube-scheduler 1.34 that accounts for another verdict on a node, as `docs/reference/differences.md` lists them.
fn known_fault(berth_passes: bool, slices: &[&Value], claims: &[Value], gpus: usize) -> Option<&'static str> {
    let requests = || claims.iter().flat_map(|claim| items(&claim["requests"]));
    let partitions = || slices.iter().filter(|it| !it["sharedCounters"].is_null()).flat_map(|it| items(&it["devices"]));
    let (is_partitioned, has_others) = (partitions().next().is_some(), requests().count() > 1 || gpus > 0);
    let may_refuse_partition = claims.iter().any(|claim| !claim["constraints"].is_null())
        || partitions().any(|device| !device["taints"].is_null());
    let has_shareable = slices.iter().any(|it| it["devices"][0]["allowMultipleAllocations"] == true);
    let has_distinct = claims.iter().any(|claim| !claim["constraints"][0]["distinctAttribute"].is_null());
    let faults = [
        ("a repeat under distinctAttribute", !berth_passes && has_distinct),
        ("All as a later choice", requests().any(|it| it["firstAvailable"][1]["allocationMode"] == "All")),
        ("counters of a refused partition", berth_passes && is_partitioned && may_refuse_partition),
        (
            "admin access as use",
            berth_passes
                && (is_partitioned || has_shareable || has_others)
                && requests().any(|it| it["exactly"]["adminAccess"] == true),
        ),
    ];
    faults.into_iter().find(|(_, applies)| *applies).map(|(fault, _)| fault)
}

#[test]
fn both_find_devices_on_the_same_nodes() {
    let Some(cluster) = Cluster::start().is_at_least(34).then(Cluster::with_all_device_features) else { return };
    cluster.patch(
        namespace("default", &json!({})),
        &json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}),
    );
    devices::classes().into_iter().for_each(|class| drop(cluster.create(class)));
    cluster.create_all(NODES, |index| {
        let bare = node(&format!("n{index}")).label("rack", &(index % 3).to_string());
        (0..NODES).fold(bare, |node, other| node.resource(&lacked_by(other), if other == index { 1 } else { 2 }))
    });
    let order = json!([{"name": "DynamicResources"}, {"name": "NodeResourcesFit"}]);
    let profile = json!({"plugins": {"filter": {"disabled": [{"name": "*"}], "enabled": order}, "postFilter": {"disabled": [{"name": "*"}]}}});

    let (seed, mut mismatches, mut tally) = (setting("BERTH_E2E_SEED", 1), Vec::new(), BTreeMap::<_, u64>::new());
    let pods = setting("BERTH_E2E_PODS", 2 * PODS_PER_ROUND);
    for round in 0..pods.div_ceil(PODS_PER_ROUND) {
        let dice = Dice::new(1000 * seed + round);
        let has_shares = round % 2 == 1;
        let slices = populate(&cluster, has_shares, &dice);
        let gates = FEATURE_GATES.replace("DRAConsumableCapacity=true", &format!("DRAConsumableCapacity={has_shares}"));
        let mut still = Still::with(&cluster, &profile, &gates);
        for number in 0..PODS_PER_ROUND {
            let (count, gpus) =
                dice.pick(&[(1, 0), (1, 0), (1, 0), (1, 0), (1, 0), (2, 0), (2, 0), (0, 1), (0, 3), (1, 1)]);
            let claims = std::iter::repeat_with(|| devices::claim(&dice));
            let claims = Vec::from_iter(claims.filter(|it| suits_round(it, has_shares)).take(count));
            let gpus = if has_shares { gpus.min(1) } else { gpus };
            let entries = claims.iter().enumerate().map(|(index, claim)| {
                let name = format!("c{number}-{index}");
                cluster.create(resource_claim(&name, claim));
                json!({"name": name, "resourceClaimName": name})
            });
            let mut requests = Value::from_iter((0..NODES).map(|index| (lacked_by(index), 2)));
            if gpus > 0 {
                requests[devices::EXTENDED_RESOURCE] = gpus.into();
            }
            let container =
                json!({"name": "main", "image": "app", "resources": {"requests": requests, "limits": requests}});
            let asker = pod("").spec(json!({"resourceClaims": Value::from_iter(entries), "containers": [container]}));
            let [theirs, ours] = still.ask(&asker.into()).map(passing_nodes);
            let ours = ours.unwrap();
            let slices_of = |node: &str| Vec::from_iter(slices.iter().filter(|it| it["nodeName"] == node));
            let differing = Vec::from_iter(theirs.iter().flat_map(|theirs| theirs.symmetric_difference(&ours)));
            let fault_on = |node: &&String| known_fault(ours.contains(*node), &slices_of(node), &claims, gpus);
            let unexplained = Vec::from_iter(differing.iter().filter(|node| fault_on(node).is_none()));
            let outcome = match &theirs {
                Err(error) if error.contains("a claim constraint would not be satisfied") => "All with a constraint",
                Ok(_) if unexplained.is_empty() => (differing.first().and_then(fault_on))
                    .unwrap_or(if ours.is_empty() { "agree on no node" } else { "agree on some nodes" }),
                _ => "mismatch",
            };
            *tally.entry(outcome).or_default() += 1;
            if outcome == "mismatch" {
                let slices = Vec::from_iter(unexplained.into_iter().flat_map(|node| slices_of(node)));
                let case = json!({"round": round, "gpus": gpus, "claims": claims, "theirs": theirs, "ours": ours, "slices": slices});
                mismatches.push(case.to_string());
            }
        }
    }
    println!("{tally:?}");
    assert!(mismatches.is_empty(), "BERTH_E2E_SEED={seed}\n{}", mismatches.join("\n"));
    assert!(tally["agree on no node"] > pods / 20 && tally["agree on some nodes"] > pods / 2);
}
