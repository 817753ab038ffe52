//! NodeFormula and NodeAuction.

use berth_e2e::config::{SPREAD, spreading, steering, with_profiles};
use berth_e2e::storage::with;
use berth_e2e::tenancy::{PLUGINS, pod_group_crd};
use berth_e2e::{Cluster, Output, berth, guide, node, object, pod, validate};
use http::Method;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

fn config(plugin: &str, expression: &str) -> Value {
    with_profiles(&[steering(SPREAD, plugin, 10, &json!({"expression": expression}))])
}

fn explain(cluster: &Cluster, name: &str, config: &Value) -> Value {
    let mut command = berth(["explain", name, "-o", "json", "--config"]);
    command.arg(cluster.write("explained.json", config.to_string())).arg("--kubeconfig").arg(cluster.kubeconfig());
    serde_json::from_str(&Output::of(&mut command).success()).unwrap()
}

#[test]
fn the_recipes_do_what_they_show() {
    assert_eq!(
        ["reference/formulas.md", "reference/auctions.md"].map(|page| guide::follow(page, &["steering"], None)),
        [2, 2]
    );
}

#[test]
fn the_expressions_in_the_manual_are_valid_and_validate_names_a_mistake() {
    let check = |expression: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config("NodeFormula", expression).to_string()).unwrap();
        validate(Some(file.path()))
    };
    let page = std::fs::read_to_string(berth_e2e::repository().join("docs/reference/formulas.md")).unwrap();
    let maui = page
        .split_once("| Policy")
        .unwrap()
        .1
        .lines()
        .take_while(|row| !row.is_empty())
        .filter_map(|row| row.split('`').nth(3));
    assert_eq!(Vec::from_iter(maui.map(|expression| check(expression).code)), [Some(0); 4]);
    let refusal = check("5*pref - laod").stderr;
    assert!(refusal.contains(r#"args.expression: unknown variable "laod"; did you mean "load"?"#), "{refusal}");
}

#[test]
fn measured_load_steers_pods_and_requests_stand_in_where_it_is_absent_or_stale() {
    let (cluster, config) = (Cluster::start(), config("NodeFormula", "-load"));
    cluster.create_all(3, |index| node(["booked", "hot", "stale"][index]));
    cluster.create_all(2, |index| pod(&format!("old-{index}")).cpu(4).on(["booked", "stale"][index]));
    let berth = cluster.berth().config(&config).start();
    berth.await_log("formulas fall back to requests");
    berth.await_metric("berth_unmeasured_nodes", 3);
    assert_eq!(cluster.place(pod("unmeasured")), "hot");
    drop(berth);

    // A CRD stands in for metrics-server.
    let mut crd = pod_group_crd(PLUGINS);
    crd["spec"]["versions"][0]["name"] = "v1beta1".into();
    let spec =
        json!({"group": "metrics.k8s.io", "scope": "Cluster", "names": {"kind": "NodeMetrics", "plural": "nodes"}});
    cluster.install(with(crd, json!({"metadata": {"name": "nodes.metrics.k8s.io"}, "spec": spec})));
    for (name, cpu, age) in [("booked", "900000000n", 0), ("hot", "7", 0), ("stale", "0", 600)] {
        let measured = json!({"timestamp": (Timestamp::now() - SignedDuration::from_secs(age)).to_string(), "usage": {"cpu": cpu, "memory": "1Ki"}});
        let metrics = with(object("metrics.k8s.io/v1beta1", "NodeMetrics", "", name), measured);
        cluster.call(&Method::POST, "/apis/metrics.k8s.io/v1beta1/nodes", &metrics).unwrap();
    }
    let berth = cluster.berth().config(&config).start();
    berth.await_metric("berth_unmeasured_nodes", 1);
    assert_eq!(cluster.place(pod("measured")), "booked");
    let explained = explain(&cluster, "measured", &config);
    assert_eq!(
        [0, 1, 2].map(|rank| explained["scores"][rank]["values"]["NodeFormula"].as_f64().unwrap().to_string()),
        ["-0.9", "-4", "-7"]
    );
    assert!(explained["notes"].to_string().contains("1 of 3 nodes have no fresh measurement"), "{explained}");
}

#[test]
fn a_reload_brings_in_a_formula_and_the_annotations_that_it_reads() {
    let cluster = Cluster::start();
    let tier = |tier: &str| json!({"metadata": {"annotations": {"example.com/tier": tier}}});
    cluster.create_all(2, |index| [node("large").cpu(64), node("small").with(tier("gold"))][index].clone());
    let file = cluster.write("config.json", with_profiles(&[spreading(SPREAD)]).to_string());
    let berth = cluster.berth().config_file(&file).start();
    assert_eq!(cluster.place(pod("before").cpu(1).with(tier("gold"))), "large");
    let expression = "node.annotations['example.com/tier'] == pod.annotations['example.com/tier'] ? 1 : 0";
    cluster.write("config.json", config("NodeFormula", expression).to_string());
    berth.await_log("reloaded the config");
    assert_eq!(cluster.place(pod("after").cpu(1).with(tier("gold"))), "small");
    berth.await_metric("berth_formula_errors_total", 1);
}

#[test]
fn a_gang_lands_in_the_cheapest_rack_that_holds_it_and_each_sale_is_recorded_on_the_pod() {
    let (cluster, config) = (Cluster::start(), config("NodeAuction", "double(node.labels.ask)"));
    for (rack, ask) in [("tiny", "1"), ("uneven", "2"), ("uneven", "9"), ("even", "4"), ("even", "5")] {
        cluster.create(node(&format!("{rack}-{ask}")).cpu(1).label("berth.dev/rack", rack).label("ask", ask));
    }
    let _berth = cluster.berth().config(&config).start();
    cluster.create_all(2, |index| pod(&format!("g{index}")).cpu(1).gang("g", 2));
    cluster.await_bound_count(2);
    cluster.place(pod("single").cpu(1));
    for (name, rack, price) in [("g0", "even", "11"), ("g1", "even", "11"), ("single", "tiny", "2")] {
        let (node, pod) = (cluster.await_bound(name), cluster.get(pod(name)));
        let recorded = ["winner", "rack", "price"]
            .map(|part| &pod["metadata"]["annotations"][format!("berth.dev/auction-{part}")]);
        assert!(recorded == [&*node, rack, price] && node.starts_with(rack), "{name} on {node}: {recorded:?}");
    }
    assert_eq!(explain(&cluster, "g0", &config)["auction"], json!({"rack": "even", "price": 11.0}));
}
