//! The simulator against the real thing.

use std::collections::BTreeMap;

use berth_e2e::config::{PACK, packing, with_profiles};
use berth_e2e::proxy::{Call, Fault, Proxy};
use berth_e2e::random::pods::{NAMESPACES, TEAMS};
use berth_e2e::random::{Dice, groups, nodes, pods, profiles, pruned};
use berth_e2e::storage::with;
use berth_e2e::{Cluster, Outcome, Output, berth, eventually, namespace, node, object, pod, text};
use serde_json::{Value, json};

use super::{on_file, parsed, pending, placements};

#[test]
fn a_dump_simulates_to_the_placements_that_berth_run_then_makes() {
    let (cluster, dice) = (Cluster::start(), Dice::new(7));
    for name in &NAMESPACES[1..] {
        cluster.create(namespace(name, &json!({"team": dice.pick(&TEAMS)})));
    }
    // The like nodes bring ties.
    for index in 0..nodes::COUNT {
        cluster.create(nodes::node(&dice, &nodes::name(index)));
        cluster.create(node(&format!("like-{index}")).cpu(3).memory("6Gi"));
    }
    (0..5).for_each(|index| drop(cluster.create(groups::service(&dice, index))));
    for index in 0..400 {
        let mut spec = json!({"runtimeClassName": null});
        match dice.int(1..=10) {
            1..=2 => spec["nodeName"] = nodes::any_name(&dice).into(),
            3..=4 => spec["schedulerName"] = PACK.into(),
            5 if index % 4 == 0 => spec["schedulerName"] = "other".into(),
            _ => {}
        }
        cluster.create(pruned(with(
            pods::template(&dice),
            json!({"metadata": {"name": format!("p{index}")}, "spec": spec}),
        )));
    }
    let mut config = profiles::config();
    config["profiles"].as_array_mut().unwrap().push(packing(PACK));
    let file = cluster.write("config.json", config.to_string());
    let flags = ["simulate", "-o", "json", "--config", file.to_str().unwrap()];

    let results = ["yaml", "json"].map(|format| {
        let mut kubectl = cluster.tool("kubectl");
        kubectl.arg("--kubeconfig").arg(cluster.kubeconfig()).args(["get", "nodes,namespaces,all", "-A", "-o", format]);
        parsed(on_file(&flags, "dump", Output::of(&mut kubectl).success()))
    });
    let live = parsed(Output::of(berth(flags).arg("--from-cluster").arg("--kubeconfig").arg(cluster.kubeconfig())));
    assert_eq!(results[0], results[1]);
    assert_eq!((&live["placements"], &live["pending"]), (&results[0]["placements"], &results[0]["pending"]));

    let (expected, waiting) = (placements(&live), pending(&live));
    assert!(expected.len() > 100 && waiting.len() > 20, "{} and {}", expected.len(), waiting.len());
    let _berth = cluster.berth().config_file(&file).start();
    let real = eventually("every pod to be decided", || {
        let mut real = BTreeMap::new();
        for pod in cluster.pods().iter().filter(|pod| pod["spec"]["schedulerName"] != "other") {
            let name = format!("{}/{}", text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
            let name = name.trim_start_matches("default/").to_owned();
            match Outcome::of(pod) {
                Outcome::Bound(node) if expected.contains_key(&*name) || waiting.contains_key(&*name) => {
                    drop(real.insert(name, node));
                }
                Outcome::Bound(_) => {}
                Outcome::Waiting(_) if waiting.contains_key(&*name) => {}
                other => return Err((name, other)),
            }
        }
        Ok(real)
    });
    assert_eq!(real.iter().map(|(pod, node)| (&**pod, &**node)).collect::<BTreeMap<_, _>>(), expected);
}

#[test]
fn from_cluster_only_reads_uses_the_installed_config_and_applies_files_on_top() {
    let cluster = Cluster::start();
    cluster.create_priorities(&[9]);
    cluster.create(node("a").cpu(2));
    cluster.create(pod("old").cpu(2).on("a"));
    let installed = json!({
        "metadata": {"labels": {"app.kubernetes.io/name": "berth"}},
        "data": {"config.yaml": with_profiles(&[packing("site")]).to_string()},
    });
    cluster.create(with(object("v1", "ConfigMap", "kube-system", "scheduler"), installed));
    let proxy = Proxy::start(&cluster);
    proxy.always(|call| call.is_list("csinodes"), Fault::Refuse(403));
    let new: Value = pod("new").cpu(1).scheduler("site").spec(json!({"priorityClassName": "p9"})).into();
    let flags = ["simulate", "-o", "json", "--from-cluster", "--kubeconfig", proxy.kubeconfig().to_str().unwrap()];

    let result = parsed(on_file(&flags, "new.json", new.to_string()));
    assert_eq!(
        result["evictions"],
        json!([{"pod": "default/old", "node": "a", "by": "default/new", "cause": "priority"}])
    );
    assert!(result["notes"].to_string().contains("may not list csinodes"), "{}", result["notes"]);
    assert!(proxy.calls(Call::is_write).is_empty());

    let context = ["run", "--context", "absent", "--kubeconfig", proxy.kubeconfig().to_str().unwrap()];
    assert!(Output::of(&mut berth(context)).stderr.contains("absent"));

    proxy.always(|call| call.is_list("pods"), Fault::Refuse(403));
    let refused = Output::of(&mut berth(flags));
    assert!(refused.code == Some(1) && refused.stderr.contains("cannot read the cluster"), "{}", refused.stderr);
}
