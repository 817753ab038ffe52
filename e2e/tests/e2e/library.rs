//! The programs in `examples`, which use only the public API.

use std::collections::BTreeMap;

use berth_e2e::{Cluster, Output, Process, example, items, node, pod, repository, text};

use crate::simulate::parsed;

#[test]
fn the_autoscaler_prices_each_group_from_the_same_start() {
    let expected = "small: 0/2 nodes are available: 2 Insufficient cpu.\nmedium: 3 more, at a price of 108\nlarge: 1 more, at a price of 140\n";
    assert_eq!(Output::of(&mut example("autoscaler")).success(), expected);
}

#[test]
fn a_plugin_shows_in_simulate_and_explain_and_its_arguments_are_checked() {
    let run = |args: &[&str]| {
        parsed(Output::of(example("plugin").args(args).args([
            "-f",
            "examples/shop",
            "--config",
            "examples/plugin.yaml",
            "-o",
            "json",
        ])))
    };
    let (result, mut counts) = (run(&["simulate"]), BTreeMap::<_, usize>::new());
    for placed in items(&result["placements"]).iter().filter(|placed| text(&placed["pod"]).contains("web")) {
        *counts.entry(text(&placed["node"])).or_default() += 1;
    }
    assert_eq!((counts.values().max(), counts["node-2"]), (Some(&3), 3));
    assert_eq!(run(&["explain", "web-0"])["scores"][0]["plugins"]["HouseRules"], 1000.0);

    let config = std::fs::read_to_string(repository().join("examples/plugin.yaml")).unwrap();
    for (to, expected) in [
        ("maxPerNode: 0", "args: maxPerNode must be at least 1"),
        ("maxPerNode: few", "args.maxPerNode: invalid type"),
        ("maxPerNod: 3", "args.maxPerNod: unknown field"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config.replace("maxPerNode: 3", to)).unwrap();
        let output = Output::of(example("plugin").arg("validate").arg(file.path()));
        assert!(output.stderr.contains(expected), "{}", output.stderr);
    }
}

#[test]
fn a_plugin_filters_permits_and_sways_preemption_in_a_real_cluster() {
    let cluster = Cluster::start();
    cluster.create_priorities(&[9]);
    cluster.create(node("a"));
    let mut command = example("plugin");
    command
        .args(["run", "--config", "examples/plugin.yaml", "--listen", "127.0.0.1:0", "--kubeconfig"])
        .arg(cluster.kubeconfig());
    let _berth = Process::spawn_client("plugin", &mut command, &cluster);
    let app = |name, app| pod(name).label("app", app).scheduler("house");

    assert_eq!(cluster.park(app("api", "api"), "permit").reason, "WaitingForPermit");
    ["w0", "w1", "w2"].into_iter().for_each(|name| drop(cluster.place(app(name, "web"))));
    cluster.await_bound("api");
    cluster.park(app("w3", "web"), "1 node(s) had enough of this app");
    cluster.place(app("urgent", "web").priority(9));
    assert_eq!(cluster.pod_names(), ["api", "urgent", "w0", "w1", "w3"]);
}

#[test]
fn a_plugin_allocates_a_slot_and_writes_it_before_the_bind() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let needy = |name| pod(name).label("example.com/needs-slot", "").scheduler("slots");
    ["p0", "p1"].into_iter().for_each(|name| drop(cluster.create(needy(name))));
    let mut command = example("slots");
    command
        .args(["run", "--config", "examples/slots.yaml", "--listen", "127.0.0.1:0", "--kubeconfig"])
        .arg(cluster.kubeconfig());
    let _berth = Process::spawn_client("slots", &mut command, &cluster);
    let slot_of = |name| {
        let bound = cluster.await_object(pod(name), |pod| pod["spec"]["nodeName"].is_string());
        text(&bound["metadata"]["labels"]["example.com/slot"]).to_owned()
    };
    assert_eq!(["p0", "p1"].map(slot_of), ["0", "1"]);
    cluster.park(needy("p2"), "1 node(s) had no free slot");
    cluster.delete(pod("p0"));
    assert_eq!(slot_of("p2"), "0");
}
