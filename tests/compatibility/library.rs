//! Compiles and runs the Rust programs of the release, each in a module of its own.
//!
//! The `main` of a plugin or a server would read this test's command line, so those are only compiled.
#![allow(dead_code, clippy::all, clippy::pedantic, reason = "the released programs cannot be changed")]

use berth::Snapshot;
use serde_json::{Value, json};

fn node(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
        "status": {"allocatable": {"pods": "110"}}})
}

fn pod(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels},
        "spec": {"containers": [{"name": "main"}]}})
}

mod api {
    include!("fixtures/0.1.0/inputs/api.rs");

    #[test]
    fn every_public_item_keeps_its_type() {
        main().unwrap();
    }
}

mod autoscaler {
    include!("fixtures/0.1.0/examples/autoscaler.rs");

    #[test]
    fn finds_how_many_nodes_the_pods_need() {
        main().unwrap();
        let pods = Vec::from_iter((0..10).map(pod));
        assert_eq!(grow(&mut Snapshot::new(), &pods, "medium", 8), Ok(Ok(4)));
    }
}

mod snapshot_doc {
    include!("fixtures/0.1.0/examples/snapshot_doc.rs");

    #[test]
    fn its_assertions_hold() {
        main().unwrap();
    }
}

mod plugin {
    include!("fixtures/0.1.0/examples/plugin.rs");

    #[test]
    fn filters_and_scores() {
        use super::{Snapshot, json, node, pod};

        let config = berth_e2e::release::read("examples/plugin.yaml");
        let mut cluster = Snapshot::with_config(&config, &Registry::new().with::<HouseRules>()).unwrap();
        cluster.add(&node("other", json!({}))).unwrap();
        cluster.add(&node("favourite", json!({"topology.kubernetes.io/zone": "zone-b"}))).unwrap();
        let place = |name| cluster.place(&pod(name, json!({"app": "web"})), "house").unwrap().best.unwrap();
        assert_eq!(["a", "b", "c", "d"].map(place), ["favourite", "favourite", "favourite", "other"]);
    }
}

mod plugin_doc {
    include!("fixtures/0.1.0/examples/plugin_doc.rs");

    #[test]
    fn filters() {
        use super::{Snapshot, json, node, pod};

        let config = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
            "profiles": [{"schedulerName": "own", "plugins": {"filter": {"enabled": [{"name": "NoSpot"}]}}}]});
        let mut cluster = Snapshot::with_config(&config.to_string(), &Registry::new().with::<NoSpot>()).unwrap();
        cluster.add(&node("spot", json!({"lifecycle": "spot"}))).unwrap();
        cluster.add(&node("regular", json!({}))).unwrap();
        assert_eq!(cluster.fit(&pod("db", json!({"tier": "critical"})), "own").unwrap().nodes, ["regular"]);
    }
}

mod hook_server {
    include!("fixtures/0.1.0/examples/hook_server.rs");

    #[test]
    fn understands_the_request_and_berth_understands_its_answer() {
        use berth_e2e::config::{SPREAD, steering, with_profiles};

        let table = berth_e2e::release::path("examples/steering/locality.txt").display().to_string();
        let score = async move |request: String| answer(&table, &request).await.unwrap().to_string();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let args = json!({"url": format!("http://{}/score", listener.local_addr().unwrap()), "timeout": "30s"});
        runtime.spawn(axum::serve(listener, Router::new().route("/score", post(score))).into_future());

        let config = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&config, with_profiles(&[steering(SPREAD, "ExternalScore", 5, &args)]).to_string()).unwrap();
        let command = "explain census-report -o json -f examples/steering/cluster.yaml --profile berth-spread --config";
        let output = crate::berth(command.split(' ').chain(config.path().to_str())).success();
        let best = &serde_json::from_str::<Value>(&output).unwrap()["scores"][0];
        assert_eq!((&best["node"], &best["plugins"]["ExternalScore"]), (&json!("b-2"), &json!(450.0)));
    }
}
