//! The volume filters, in random clusters.
//!
//! Each pod has an affinity that nothing meets, and that filter comes last. So the message counts the nodes that
//! pass every volume filter, as well as those that fail each, and neither scheduler ever writes to a volume.

use berth_e2e::random::storage::{self, DRIVER_ZONE};
use berth_e2e::random::{Dice, nodes, pruned};
use berth_e2e::storage::{claim, with};
use berth_e2e::{Cluster, node, pod};
use serde_json::json;

use super::setting;
use super::still::{Answer, Still, create};

const NODES: usize = 10;

const REASONS: [&str; 13] = [
    "no available disk",
    "ReadWriteOncePod",
    "exceed max volume count",
    "PersistentVolume's node affinity",
    "didn't find available persistent volumes",
    "enough free storage",
    "no available volume zone",
    "pod affinity rules",
    "unbound immediate",
    "is being deleted",
    "bound to non-existent",
    "persistentvolumeclaim \"c50\" not found",
    "persistentvolume \"v",
];

fn populate(cluster: &Cluster, dice: &Dice) {
    for name in (0..NODES).map(nodes::name) {
        let labels =
            with(nodes::labels(dice, &name), json!({DRIVER_ZONE: dice.maybe(70, || dice.pick(&nodes::ZONES))}));
        cluster.create(node(&name).with(pruned(json!({"metadata": {"labels": labels}}))));
    }
    storage::all(dice, NODES).into_iter().for_each(|object| drop(create(cluster, object)));
    // A finalizer keeps it.
    cluster.delete(claim("c0", "", 0));
    for index in 0..2 * NODES {
        let resident = pod(&format!("p{index}")).scheduler("other").on(&nodes::name(index / 2));
        cluster.create(resident.spec(json!({"volumes": storage::mounts(dice)})));
    }
}

#[test]
fn both_find_the_same_nodes_feasible_for_the_same_reasons() {
    let (seed, mut said, mut mismatches) = (setting("BERTH_E2E_SEED", 1), String::new(), Vec::new());
    for round in 0..3 {
        let (cluster, dice) = (Cluster::start(), Dice::new(100 * seed + round));
        populate(&cluster, &dice);
        let mut still = Still::start(&cluster);
        for _ in 0..setting("BERTH_E2E_PODS", 1000) / 6 {
            let mut pod = pod("").beside("nobody", &json!({})).spec(json!({"volumes": storage::mounts(&dice)}));
            if dice.percent(30) {
                pod = pod.node_selector(nodes::ZONE, dice.pick(&nodes::ZONES));
            }
            let pod = pod.into();
            // After a refusal of the whole pod, kube-scheduler's words on preemption are garbled.
            let [theirs, ours] = still.ask(&pod).map(|answer| match answer {
                Answer::Refuses(message) => message.split(". ").next().unwrap().trim_end_matches('.').to_owned(),
                other => format!("{other:?}"),
            });
            if theirs != ours {
                mismatches.push(format!(
                    "round {round}: {}\n  kube-scheduler: {theirs}\n  berth: {ours}",
                    pod["spec"]["volumes"]
                ));
            }
            said += &theirs;
        }
    }
    assert!(mismatches.is_empty(), "BERTH_E2E_SEED={seed}\n{}", mismatches.join("\n"));
    for reason in REASONS {
        assert!(said.contains(reason), "no refusal said {reason:?}");
    }
}
