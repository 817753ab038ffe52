//! Which nodes have devices for a pod, in random clusters.
//!
//! Each node has a taint with its own name, and that filter comes last. So a message names the nodes that pass
//! DynamicResources, and neither scheduler ever writes to a claim.

use std::collections::{BTreeMap, BTreeSet};

use berth_e2e::devices::{FEATURE_GATES, resource_claim, whole};
use berth_e2e::random::{Dice, devices};
use berth_e2e::storage::with;
use berth_e2e::{Cluster, items, namespace, node, pod};
use http::Method;
use serde_json::{Value, json};

use super::setting;
use super::still::{Answer, Still, create};

const NODES: usize = 12;
const PODS_PER_ROUND: u64 = 200;

/// Replaces the slices, and has claims hold a quarter of the devices.
fn populate(cluster: &Cluster, dice: &Dice) {
    for collection in ["resourceslices", "namespaces/default/resourceclaims"] {
        cluster.call(&Method::DELETE, &format!("/apis/resource.k8s.io/v1/{collection}"), &Value::Null).unwrap();
    }
    let slices = (0..NODES)
        .flat_map(|index| devices::slices(&format!("n{index}"), dice))
        .chain([devices::rack_slice("0", dice)]);
    for (number, slice) in slices.enumerate() {
        let taken = items(&slice["spec"]["devices"]).iter().filter(|_| dice.percent(25));
        // Two partitions might overlap.
        let taken = taken.take(if slice["spec"]["sharedCounters"].is_null() { 9 } else { 1 });
        let results = Vec::from_iter(taken.map(|device| devices::result(&slice, device)));
        if !results.is_empty() {
            let status = json!({"allocation": {"devices": {"results": results}}});
            create(
                cluster,
                with(resource_claim(&format!("held{number}"), &whole(results.len())), json!({"status": status})),
            );
        }
        cluster.create(slice);
    }
}

/// An error, if the answer is no verdict on each node.
fn passing_nodes(answer: Answer) -> Result<BTreeSet<String>, String> {
    match answer {
        Answer::Refuses(message) if message.starts_with("0/") => {
            let taints = message.split(" preemption:").next().unwrap_or_default().split("untolerated taint {").skip(1);
            Ok(taints.map(|rest| rest.split(':').next().unwrap_or_default().to_owned()).collect())
        }
        other => Err(format!("{other:?}")),
    }
}

/// The fault of kube-scheduler 1.34 that accounts for a difference, as `docs/differences.md` lists them.
fn known_fault(
    theirs: &Result<BTreeSet<String>, String>,
    _ours: &BTreeSet<String>,
    _claims: &[Value],
) -> Option<&'static str> {
    match theirs {
        Err(error) if error.contains("a claim constraint would not be satisfied") => Some("All with a constraint"),
        _ => None,
    }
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
        node(&format!("n{index}")).taint(&format!("n{index}"), "NoSchedule").label("rack", &(index % 3).to_string())
    });
    let order = json!([{"name": "NodeResourcesFit"}, {"name": "DynamicResources"}, {"name": "TaintToleration"}]);
    let profile = json!({"plugins": {"filter": {"disabled": [{"name": "*"}], "enabled": order}, "postFilter": {"disabled": [{"name": "*"}]}}});

    let (seed, mut mismatches, mut tally) = (setting("BERTH_E2E_SEED", 1), Vec::new(), BTreeMap::<_, u64>::new());
    let pods = setting("BERTH_E2E_PODS", 2 * PODS_PER_ROUND);
    for round in 0..pods.div_ceil(PODS_PER_ROUND) {
        let dice = Dice::new(1000 * seed + round);
        populate(&cluster, &dice);
        let mut still = Still::with(&cluster, &profile, FEATURE_GATES);
        for number in 0..PODS_PER_ROUND {
            let (count, gpus) =
                dice.pick(&[(1, 0), (1, 0), (1, 0), (1, 0), (1, 0), (2, 0), (2, 0), (0, 1), (0, 3), (1, 1)]);
            let claims = Vec::from_iter((0..count).map(|_| devices::claim(&dice)));
            let entries = claims.iter().enumerate().map(|(index, claim)| {
                let name = format!("c{number}-{index}");
                cluster.create(resource_claim(&name, claim));
                json!({"name": name, "resourceClaimName": name})
            });
            let asker = pod("").spec(json!({"resourceClaims": Value::from_iter(entries)}));
            let [theirs, ours] = still.ask(&if gpus > 0 { asker.gpus(gpus) } else { asker }.into()).map(passing_nodes);
            let ours = ours.unwrap();
            let outcome = match ours.len() {
                _ if theirs.as_ref() != Ok(&ours) => known_fault(&theirs, &ours, &claims).unwrap_or("mismatch"),
                0 => "agree on no node",
                _ => "agree on some nodes",
            };
            *tally.entry(outcome).or_default() += 1;
            if outcome == "mismatch" {
                mismatches.push(format!(
                    "round {round}: {gpus} GPUs and {}\n  kube-scheduler: {theirs:?}\n  berth: {ours:?}",
                    json!(claims)
                ));
            }
        }
    }
    println!("{tally:?}");
    assert!(mismatches.is_empty(), "BERTH_E2E_SEED={seed}\n{}", mismatches.join("\n"));
    assert!(tally["agree on no node"] > pods / 20 && tally["agree on some nodes"] > pods / 2);
}
