//! Kinds that berth cannot list or watch.

use berth_e2e::{
    Pod, budget,
    config::{SPREAD, with_profiles},
    node, pod,
    storage::{binding, claim, volume, with},
    tenancy::queue,
};
use serde_json::{Value, json};

use super::rig::Rig;
use crate::{
    engine::{FeedEvent, Input},
    fixtures,
    model::Kind,
};

fn cluster() -> Rig {
    let mut rig = Rig::new();
    rig.create_all([node("a").cpu(4).into(), volume("v", "", 1, "a"), with(claim("data", "", 1), binding("v"))]);
    rig.create_all([queue("open").namespaces(&["default"]), queue("limited").namespaces(&["team"]).max("cpu", 1)]);
    rig
}

#[test]
fn a_kind_that_is_down_holds_the_pods_that_need_it_and_no_other() {
    let avoids_prod = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
        {"topologyKey": "zone", "labelSelector": {}, "namespaceSelector": {"matchLabels": {"env": "prod"}}},
    ]}});
    let volume_kinds = [
        Kind::PersistentVolumeClaim,
        Kind::PersistentVolume,
        Kind::StorageClass,
        Kind::CsiNode,
        Kind::CsiDriver,
        Kind::VolumeAttachment,
    ];
    let cases: [(Pod, &[Kind]); 6] = [
        (pod("p"), &[]),
        (pod("p").claim("data"), &volume_kinds),
        (pod("p").spec(json!({"affinity": avoids_prod})), &[Kind::Namespace]),
        (pod("p").queue("open"), &[Kind::Queue]),
        (pod("p").namespace("team"), &[Kind::Queue]),
        (pod("p").gang("g", 1), &[Kind::PluginsPodGroup]),
    ];
    for (pod, needed) in cases {
        for kind in Kind::ALL {
            let mut rig = cluster();
            rig.send(Input::Feed(kind, FeedEvent::Failed));
            rig.create(pod.clone());
            rig.wait(20.0);
            let waits = kind.is_essential() || needed.contains(&kind);
            assert_eq!(rig.binds().is_empty(), waits, "{kind:?} and {}", Value::from(pod));
            let shown = rig.store.get(pod.clone()).unwrap()["status"].to_string();
            assert!(!needed.contains(&kind) || shown.contains("berth cannot read"), "{shown}");
            rig.send(Input::Feed(kind, FeedEvent::Watching));
            assert_eq!(rig.binds(), ["p a"], "{kind:?}");
        }
    }
}

#[test]
fn hard_default_spreading_needs_the_controllers() {
    let constraint = json!({"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"});
    let args = json!({"defaultingType": "List", "defaultConstraints": [constraint]});
    let profile = json!({"schedulerName": SPREAD, "pluginConfig": [{"name": "PodTopologySpread", "args": args}]});
    let mut rig = Rig::with(fixtures::config(&with_profiles(&[profile])));
    rig.send(Input::Feed(Kind::ReplicaSet, FeedEvent::Failed));
    rig.create_all([Value::from(node("a")), pod("p").into()]);
    rig.assert_waits("p", "SchedulerError", "cannot read ReplicaSet objects");
}

#[test]
fn all_pods_wait_a_second_for_a_watch_to_resume_and_ten_for_a_list() {
    for (event, seconds) in [(FeedEvent::Interrupted, 1.0), (FeedEvent::Listing, 10.0)] {
        let mut rig = cluster();
        rig.send(Input::Feed(Kind::Service, event));
        rig.create(pod("p"));
        rig.wait(60.0);
        assert_eq!(rig.times(super::rig::is_bind), [seconds]);
    }
}

#[test]
fn nothing_is_evicted_while_budgets_or_queues_cannot_be_read() {
    for kind in [Kind::PodDisruptionBudget, Kind::Queue] {
        let mut rig = Rig::new();
        rig.create_all([node("a").cpu(1).into(), pod("low").cpu(1).on("a").into(), budget("other", 1)]);
        rig.send(Input::Feed(kind, FeedEvent::Failed));
        rig.create(pod("high").cpu(1).priority(10));
        rig.wait(60.0);
        rig.assert_waits("high", "Unschedulable", "berth cannot read");
        assert!(rig.victims().is_empty());
        rig.send(Input::Feed(kind, FeedEvent::Watching));
        rig.wait(2.0);
        assert_eq!((rig.victims(), rig.bound("high")), (vec!["low"], 1));
    }
}

#[test]
fn a_pod_that_has_its_node_is_not_bound_once_a_kind_that_it_needs_is_down() {
    let mut rig = cluster();
    rig.create_all([
        berth_e2e::storage::class("dynamic", "csi.example"),
        claim("new", "dynamic", 1),
        pod("p").claim("new").into(),
    ]);
    rig.send(Input::Feed(Kind::CsiNode, FeedEvent::Failed));
    rig.create(volume("made", "dynamic", 1, "a"));
    rig.patch(claim("new", "", 0), binding("made"));
    rig.wait(5.0);
    rig.assert_waits("p", "SchedulerError", "cannot read CSINode objects");
    rig.send(Input::Feed(Kind::CsiNode, FeedEvent::Watching));
    rig.wait(5.0);
    assert_eq!(rig.binds(), ["p a"]);
}
