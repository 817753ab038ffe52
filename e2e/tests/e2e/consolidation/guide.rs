//! The guide to cutting the node bill, run as it is written.

use berth_e2e::config::{spreading, with_profiles};
use berth_e2e::kubelets::{Kubelets, is_ready};
use berth_e2e::{eventually, guide, node, text, upstream};
use serde_json::json;

use super::CONTROLLERS;
use crate::adoption::{free_port, installed, replica, values};
use crate::helm::helm;

#[test]
fn the_guide_does_what_it_shows() {
    let port = free_port();
    let cluster = installed(port);
    // The guide's own upgrades keep this value, and so need not wait five minutes for each node.
    helm(
        &cluster,
        "upgrade",
        &berth_e2e::storage::with(values(port), json!({"consolidation": {"args": {"settleSeconds": 1}}})),
    );
    cluster.delete(node("n"));
    let (kubelets, _controllers) = (Kubelets::start(&cluster), upstream::controllers(&cluster, CONTROLLERS));
    let mut config = with_profiles(&[spreading("default-scheduler")]);
    config["leaderElection"] = json!({"leaderElect": false});
    let _default = upstream::scheduler(&cluster, &cluster.kubeconfig(), &config, &[]);
    guide::run("kubectl create -f examples/savings/nodes.yaml -f examples/savings/store.yaml", Some(&cluster));
    let in_store = || Vec::from_iter(cluster.list("/api/v1/namespaces/store/pods").into_iter().filter(is_ready));
    eventually("the store's pods", || Some(in_store().len()).filter(|ready| *ready == 13).ok_or("not all are ready"));
    let berth = replica(&cluster, port);
    kubelets.start_over();

    assert_eq!(guide::follow("guides/savings.md", &["savings"], Some(&cluster)), 9);
    let nodes = std::collections::BTreeSet::from_iter(
        in_store().into_iter().map(|pod| text(&pod["spec"]["nodeName"]).to_owned()),
    );
    assert_eq!((nodes.len(), kubelets.history().fewest_ready["web"]), (3, 11));
    assert_eq!(berth.metric(r#"berth_move_plans_total{result="finished"}"#), 3);
}
