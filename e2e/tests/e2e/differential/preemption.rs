//! Victims, in random full clusters.
//!
//! No two pods started at the same time and there are under 100 nodes, so nothing in kube-scheduler's choice is
//! random. There is no daemon, static or terminating pod, where berth differs on purpose.

use berth_e2e::random::pods::{self, APPS, NAMESPACES, TEAMS};
use berth_e2e::random::{Dice, nodes, pruned, storage};
use berth_e2e::storage::with;
use berth_e2e::tenancy::{crd, queue};
use berth_e2e::{Cluster, budget, namespace};
use serde_json::{Value, json};

use super::setting;
use super::still::{Answer, Still, create};

const NODES: usize = 8;
const PRIORITIES: [i32; 5] = [-5, 1, 2, 7, 9];

fn ranked(dice: &Dice, priorities: &[i32]) -> Value {
    let class = format!("p{}", dice.pick(priorities));
    let spec = json!({"priorityClassName": class, "runtimeClassName": null, "terminationGracePeriodSeconds": 0});
    pruned(with(pods::template(dice), json!({"spec": spec})))
}

fn populate(cluster: &Cluster, dice: &Dice) {
    cluster.create_priorities(&PRIORITIES);
    for name in &NAMESPACES[1..] {
        cluster.create(namespace(name, &json!({"team": dice.pick(&TEAMS)})));
    }
    for app in dice.some(3..=3, &APPS) {
        create(cluster, with(budget(app, 1), json!({"status": {"disruptionsAllowed": dice.int(0..=2)}})));
    }
    storage::all(dice, NODES).into_iter().for_each(|object| drop(create(cluster, object)));
    for index in 0..NODES {
        let (name, count) = (nodes::name(index), dice.int(5..=9));
        let size = json!({"pods": (count + dice.pick(&[0, 0, 3])).to_string(), "cpu": format!("{}m", dice.int(550..=750) * count)});
        cluster.create(with(nodes::node(dice, &name), json!({"status": {"allocatable": size}})));
        for slot in 0..count {
            let mut resident = ranked(dice, &PRIORITIES);
            resident["metadata"]["name"] = format!("{name}-{slot}").into();
            resident["status"] =
                json!({"startTime": format!("2020-01-01T{:02}:{slot:02}:{index:02}Z", dice.int(0..=23))});
            if resident["metadata"]["namespace"] == "default" && dice.percent(40) {
                resident["spec"]["volumes"] = storage::mounts(dice);
            }
            create(cluster, with(resident, json!({"spec": {"schedulerName": "other", "nodeName": name}})));
        }
    }
}

#[test]
fn both_evict_the_same_pods_or_say_the_same_of_why_none_would_help() {
    let (seed, mut mismatches) = (setting("BERTH_E2E_SEED", 1), Vec::new());
    let (mut preemptions, mut several, mut refusals) = (0, 0, 0);
    for round in 0..4 {
        let (cluster, dice) = (Cluster::start(), Dice::new(100 * seed + round));
        populate(&cluster, &dice);
        // A Queue that none of these pods is in must change nothing.
        if round % 2 == 1 {
            cluster.install(crd("queues"));
            cluster.create(queue("unrelated").namespaces(&["elsewhere"]).guaranteed("cpu", 1));
        }
        let mut still = Still::start(&cluster);
        for _ in 0..setting("BERTH_E2E_PODS", 1000) / 10 {
            let mut pod = ranked(&dice, &PRIORITIES[1..]);
            if dice.percent(20) {
                let disk = json!({"volumeID": format!("vol-{}", dice.int(0..=2))});
                pod["spec"]["volumes"] = json!([{"name": "disk", "awsElasticBlockStore": disk}]);
            }
            let answers = still.ask(&pod);
            match &answers {
                [Answer::Refuses(theirs), Answer::Refuses(ours)]
                    if [theirs, ours].iter().all(|m| m.contains("terms conflict")) => {}
                [theirs, ours] if theirs != ours => {
                    mismatches.push(format!("round {round}: {pod}\n  kube-scheduler: {theirs:?}\n  berth: {ours:?}"));
                }
                [Answer::Preempts { victims, .. }, _] => {
                    (preemptions, several) = (preemptions + 1, several + usize::from(victims.len() > 1));
                }
                [Answer::Refuses(_), _] => refusals += 1,
                _ => {}
            }
        }
    }
    assert!(mismatches.is_empty(), "BERTH_E2E_SEED={seed}\n{}", mismatches.join("\n"));
    eprintln!("{preemptions} preemptions, {several} with several victims, and {refusals} refusals");
    assert!(preemptions >= 60 && several >= 20 && refusals >= 30);
}
