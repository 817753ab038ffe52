//! The checks against release 0.1.0 that need an API server. The others are in `tests/compatibility`.

use std::collections::BTreeSet;
use std::fmt::Debug;

use berth_e2e::release::{self, missing_fields};
use berth_e2e::tenancy::crd;
use berth_e2e::{Berth, Cluster, eventually, items, object};
use http::Request;
use serde_json::{Value, json};

fn create_from(cluster: &Cluster, fixture: &str) {
    for object in serde_saphyr::from_multiple::<Value>(&release::read(fixture)).unwrap() {
        cluster.create(object);
    }
}

/// A cluster with the current CRDs, and the nodes and namespaces that the release was recorded with.
fn start_cluster() -> Cluster {
    let cluster = Cluster::start();
    ["queues", "bids"].into_iter().for_each(|plural| cluster.install(crd(plural)));
    create_from(&cluster, "inputs/cluster/nodes.yaml");
    cluster
}

#[test]
fn stored_queues_and_bids_are_restored_whole_and_keep_their_balances() {
    let cluster = start_cluster();
    let stored = release::json("cluster/stored.json");
    for before in items(&stored["items"]) {
        let mut copy = before.clone();
        copy["metadata"] = json!({"name": before["metadata"]["name"], "namespace": before["metadata"]["namespace"]});
        let after = cluster.patch_status(cluster.create(copy), &before["status"]);
        assert_eq!((&after["spec"], &after["status"]), (&before["spec"], &before["status"]));
    }

    // No pod is running, so the buyers are idle and spend nothing more.
    let _berth = cluster.berth().start();
    for expected in items(&release::json("outputs/simulate-stored.json")["queues"]) {
        if let (Some(name), Some(account)) = (expected["name"].as_str(), expected["account"].as_object()) {
            cluster.await_object(object("berth.dev/v1alpha1", "Queue", "", name), |queue| {
                let fields = ["state", "rate", "balance", "spent"];
                fields.iter().all(|field| queue["status"]["account"][field] == account[*field])
            });
        }
    }
}

/// The type of each metric, and the label names of each series.
fn metric_names(page: &str) -> BTreeSet<String> {
    let describe = |line: &str| {
        if line.starts_with('#') {
            return line.strip_prefix("# TYPE ").map(String::from);
        }
        let (series, _value) = line.rsplit_once(' ')?;
        // Label values are quoted, so they are every second part.
        Some(series.split('"').step_by(2).collect())
    };
    page.lines().filter_map(describe).collect()
}

#[track_caller]
fn await_none_missing<T: Debug>(what: &str, missing: impl Fn() -> Vec<T>) {
    eventually(what, || Some(missing()).filter(|missing| !missing.is_empty()).map_or(Ok(()), Err));
}

// This repeats the steps of `hack/record-release`.
#[test]
fn metrics_statuses_annotations_and_logs_keep_their_names_and_types() {
    let cluster = start_cluster();
    create_from(&cluster, "inputs/cluster/queues.yaml");
    let config = release::read("inputs/cluster/config.yaml");
    let launch = cluster.berth().config_file(&cluster.write("config.yaml", &config));
    let berth = launch.args(["--ui", "127.0.0.1:0", "--log-format", "json"]).start();
    // berth's own server answers 404, so it serves as an extender that always fails.
    let extender = json!({"urlPrefix": format!("http://{}", berth.address("listening")), "filterVerb": "filter", "ignorable": true});
    cluster.write("config.yaml", format!("{config}extenders: [{extender}]\n"));
    berth.await_metric(r#"berth_config_reloads_total{result="success"}"#, 1);
    create_from(&cluster, "inputs/cluster/pods.yaml");

    let released = metric_names(&release::read("cluster/metrics.txt"));
    assert!(released.contains("berth_binds_total counter") && released.contains("berth_binds_total{result=}"));
    await_none_missing("the released metrics", || {
        released.difference(&metric_names(&berth.http("/metrics").1)).cloned().collect()
    });

    let stored = release::json("cluster/stored.json");
    for (kind, plural) in [("Queue", "queues"), ("Bid", "bids")] {
        let released = Vec::from_iter(items(&stored["items"]).iter().filter(|item| item["kind"] == kind).cloned());
        let path = format!("/apis/berth.dev/v1alpha1/{plural}");
        await_none_missing(&path, || missing_fields(&released, &cluster.list(&path)));
    }

    let compare = |fixture: &str, current: &dyn Fn() -> Value| {
        await_none_missing(fixture, || missing_fields(&[release::json(fixture)], &[current()]));
    };
    let picture = format!("http://{}/picture.json", berth.address("serving the picture"));
    compare("cluster/picture.json", &|| {
        serde_json::from_str(&Berth::fetch(Request::get(&picture)).1).unwrap_or_default()
    });
    compare("cluster/log-line.json", &|| serde_json::from_str(&berth.await_log("listening")).unwrap());
    compare("cluster/pod-annotations.json", &|| {
        cluster.get(object("v1", "Pod", "default", "auctioned"))["metadata"]["annotations"].take()
    });
}
