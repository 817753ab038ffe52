//! `berth explain`

use berth_e2e::config::{packing, with_profiles};
use berth_e2e::proxy::{Call, Proxy};
use berth_e2e::storage::{claim, class, with};
use berth_e2e::{Cluster, Output, Pod, berth, items, namespace, node, object, pod, text};
use serde_json::{Value, json};

use crate::simulate::{documents, objects, on_file, parsed};

fn explain(subject: Pod, rest: &[Value]) -> String {
    on_file(&["explain", "it"], "in.yaml", documents(&[&[subject.into()], rest].concat())).success()
}

#[test]
fn a_waiting_pod_gets_the_nearest_miss_and_all_the_reasons_by_node() {
    let said = explain(
        pod("it").cpu(2).memory("1Gi"),
        &objects![
            node("node-1").cpu(1),
            node("node-2").cpu(1),
            node("node-3").memory("512Mi").cordoned(),
            node("node-7").cpu(4),
            pod("tenant").cpu("2250m").on("node-7"),
        ],
    );
    assert!(said.contains("Nearest miss: node-7 lacks 250m cpu.\n        then: node-1 lacks 1 cpu."), "{said}");
    assert!(said.contains("     3  Insufficient cpu\n        node-7, node-1, node-2\n"), "{said}");
    assert!(said.contains("     1  node(s) were unschedulable; Insufficient memory\n        node-3\n"), "{said}");
}

#[test]
fn each_kind_of_obstacle_is_named() {
    let tenant = || pod("tenant").label("app", "db").on("a");
    let nominee = pod("heir").cpu(8).with(json!({"status": {"nominatedNodeName": "a"}}));
    let zoned = |name, zone| node(name).label("zone", zone);
    for (subject, rest, expected) in [
        (pod("it"), &objects![node("a").taint("gpu", "NoSchedule")][..], "a has the taint gpu:NoSchedule"),
        (pod("it").node_selector("disk", "ssd"), &objects![node("a")], "a does not meet disk=ssd"),
        (
            pod("it").host_port(80),
            &objects![node("a"), tenant().host_port(80)],
            "a has given host port 80 to default/tenant",
        ),
        (pod("it").repels("db"), &objects![node("a"), tenant()], "with default/tenant, which anti-affinity forbids"),
        (
            pod("it").label("app", "web"),
            &objects![node("a"), tenant().repels("web")],
            "with default/tenant, which anti-affinity forbids",
        ),
        (pod("it").beside("db", &json!({})), &objects![node("a")], r#"a needs a pod that matches "app=db""#),
        (
            pod("it").spread("db", "zone"),
            &objects![zoned("a", "x"), zoned("b", "y").cordoned(), tenant()],
            "needs a maxSkew of 2, not 1",
        ),
        (pod("it").cpu(1), &objects![node("a"), nominee], "a is reserved for the pod default/heir"),
        (
            pod("it").cpu(1).priority(9),
            &objects![node("a"), tenant().cpu(8)],
            "Preemption can make room on a, by evicting default/tenant.",
        ),
        (pod("it").claim("data"), &objects![node("a")], r#"persistentvolumeclaim "data" not found"#),
        (pod("it").spec(json!({"schedulingGates": [{"name": "x"}]})), &objects![node("a")], "scheduling gates"),
        (pod("it").cpu(9).on("a"), &objects![node("a")], "It could not be placed there now: a lacks 1 cpu."),
        (pod("it"), &objects![node("a")], "berth-spread would choose a"),
    ] {
        let said = explain(subject, rest);
        assert!(said.contains(expected), "{expected}:\n{said}");
    }
}

#[test]
fn a_pod_from_a_manifest_is_judged_where_a_simulation_has_it() {
    let claims = json!({"spec": {"volumeClaimTemplates": [claim("data", "disk", 1)]}});
    let zoned = |name| node(name).cpu(4).label("topology.kubernetes.io/zone", name);
    let objects = objects![
        zoned("a"),
        zoned("b"),
        class("disk", "csi.example"),
        pod("first").cpu(3),
        pod("second").cpu(3),
        pod("third").cpu(3),
        with(pod("db").replicated("StatefulSet", 1), claims),
        pod("lost").claim("absent"),
    ];
    let explain = |name| parsed(on_file(&["explain", name, "-o", "json"], "in.yaml", documents(&objects)));
    assert_eq!(["first", "second", "third", "db-0"].map(|name| explain(name)["feasibleNodes"].take()), [2, 1, 0, 1]);
    assert_eq!(explain("lost")["refusals"][0]["reasons"], json!([r#"persistentvolumeclaim "absent" not found"#]));
}

#[test]
fn a_placed_pod_gets_each_plugins_score_with_itself_left_out() {
    let objects = objects![
        node("home").cpu(4).memory("4Gi"),
        node("roomy").cpu(8).memory("8Gi"),
        node("spot").cpu(8).memory("8Gi").taint("spot", "PreferNoSchedule"),
        pod("it").cpu(2).memory("2Gi").on("home"),
    ];
    let result = parsed(on_file(&["explain", "pod/it", "-o", "json"], "in.yaml", documents(&objects)));
    let plugins = json!({"NodeResourcesFit": 50.0, "NodeResourcesBalancedAllocation": 100.0, "TaintToleration": 300.0});
    assert_eq!(result["scores"][0], json!({"node": "home", "rank": 2, "total": 450.0, "plugins": plugins}));
    assert_eq!(
        Vec::from_iter(items(&result["scores"]).iter().map(|row| text(&row["node"]))),
        ["home", "roomy", "spot"]
    );
}

#[test]
fn as_a_kubectl_plugin_it_reads_the_cluster_and_the_installed_config() {
    let cluster = Cluster::start();
    cluster.create(namespace("shop", &json!({})));
    cluster.create(node("a").cpu(1));
    cluster.create(pod("web").namespace("shop").cpu(1).scheduler("site").on("a"));
    for (namespace, profile) in [("default", "another"), ("kube-system", "site")] {
        let data = json!({"data": {"config.yaml": with_profiles(&[packing(profile)]).to_string()}});
        cluster.create(with(object("v1", "ConfigMap", namespace, "berth"), data));
    }
    std::os::unix::fs::symlink(berth([""; 0]).get_program(), cluster.dir().join("kubectl-berth")).unwrap();
    let proxy = Proxy::start(&cluster);
    let kubectl = |args: &[&str]| {
        let mut kubectl = cluster.tool("kubectl");
        Output::of(kubectl.env("PATH", cluster.dir()).env("KUBECONFIG", proxy.kubeconfig()).arg("berth").args(args))
    };

    let output = kubectl(&["explain", "web", "-n", "shop"]);
    assert!(output.stderr.contains("ConfigMap kube-system/berth"), "{}", output.stderr);
    assert!(output.success().contains("TightPack"));
    assert!(kubectl(&["explain", "web"]).stderr.contains("did you mean shop/web?"));
    assert!(kubectl(&["explain", "--help"]).success().contains("Usage: kubectl berth explain"));
    assert!(proxy.calls(Call::is_write).is_empty());
}

#[test]
fn while_the_installed_config_is_invalid_its_last_good_copy_is_used() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let install = |name, config: String| {
        cluster.create(with(object("v1", "ConfigMap", "default", name), json!({"data": {"config.yaml": config}})))
    };
    let good = with_profiles(&[packing("site")]).to_string();
    install("berth", good.replace("TightPack", "TightPak"));
    let kubeconfig = cluster.kubeconfig();
    let explain = |flags: &[&str]| {
        let command = ["explain", "web", "--from-cluster", "--kubeconfig", kubeconfig.to_str().unwrap()];
        on_file(&[&command, flags].concat(), "web.json", Value::from(pod("web").scheduler("site")).to_string())
    };
    assert_eq!(explain(&[]).code, Some(1));

    install("berth-last-good", good);
    for flags in [&[][..], &["--config-map", "default/berth"]] {
        let output = explain(flags);
        assert!(
            ["default/berth-last-good", "TightPak"].iter().all(|said| output.stderr.contains(said)),
            "{}",
            output.stderr
        );
        assert!(output.success().contains("site would choose a"));
    }
    cluster.delete(object("v1", "ConfigMap", "default", "berth"));
    for flags in [&[][..], &["--config-map", "default/berth"]] {
        assert!(explain(flags).success().contains("site would choose a"));
    }
}

#[test]
fn a_hook_that_fails_is_named_by_its_profile() {
    let args = ["explain", "census-report", "-f", "cluster.yaml", "--config", "locality.yaml"];
    let output = Output::of(berth(args).current_dir(berth_e2e::repository().join("examples/steering")));
    assert!(output.stderr.contains("1 call to the hook of berth-local failed"), "{}", output.stderr);
}
