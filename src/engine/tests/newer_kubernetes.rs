//! The placement rules of Kubernetes 1.35 to 1.37, which the control plane of the end-to-end tests does not have.

use berth_e2e::{
    Pod,
    config::{SPREAD, with_profiles},
    devices::{gpu, gpu_class, resource_claim, slice, whole},
    node, object, pod,
    storage::{binding, claim, other, volume, with},
};
use serde_json::{Value, json};

use super::rig::{Rig, copies};
use crate::fixtures;

#[test]
fn a_pod_level_resize_counts_what_the_status_says() {
    for (desired, actual, pending, asked, fits) in [
        ("1Gi", "7Gi", "", "4Gi", false),
        ("100Gi", "1Gi", "Infeasible", "1Gi", true),
        ("7Gi", "1Gi", "Deferred", "4Gi", false),
    ] {
        let status = json!({
            "resources": {"requests": {"memory": actual, "cpu": "64"}},
            "allocatedResources": {"memory": actual},
            "conditions": [{"type": "PodResizePending", "status": "True", "reason": pending}],
        });
        let resizing = pod("resizing").on("a").spec(json!({"resources": {"requests": {"memory": desired}}}));
        let mut rig = Rig::new();
        rig.create_all([Value::from(node("a").memory("8Gi")), resizing.with(json!({"status": status})).into()]);
        rig.create(pod("new").cpu(1).memory(asked));
        assert_eq!(rig.bound("new") == 1, fits, "from {actual} to {desired}");
    }
}

#[test]
fn cpu_that_a_pod_holds_through_a_claim_is_taken() {
    for claimed in [
        json!({"resources": {"cpu": "6"}}),
        json!({"mapping": [{"name": "cpu", "quantity": "6"}]}),
        json!({"containers": ["a", "b"], "overhead": [{"name": "cpu", "perPod": "2", "perContainer": "2"}]}),
    ] {
        let holder =
            pod("holder").cpu(1).on("a").with(json!({"status": {"nodeAllocatableResourceClaimStatuses": [claimed]}}));
        let mut rig = Rig::new();
        rig.create_all([Value::from(node("a").cpu(8)), holder.into()]);
        rig.create_all(copies(2, "new", |pod| pod.cpu(1)));
        assert_eq!(rig.bound("new"), 1, "{claimed}");
    }
}

#[test]
fn a_pod_goes_only_to_a_node_that_declares_the_features_that_it_uses() {
    let container = |fields: Value| json!({"containers": [with(json!({"name": "main", "image": "app"}), fields)]});
    for (feature, spec) in [
        (
            "RestartAllContainersOnContainerExits",
            container(json!({"restartPolicyRules": [{"action": "RestartAllContainers"}]})),
        ),
        ("UserNamespacesHostNetworkSupport", json!({"hostNetwork": true, "hostUsers": false})),
        ("VolumeBindMountOptions", container(json!({"volumeMounts": [{"bindMountOptions": ["noexec"]}]}))),
    ] {
        let mut rig = Rig::new();
        rig.create_all([node("old"), node("new").taint("worse", "PreferNoSchedule")]);
        rig.create_all([
            pod("p").spec(spec),
            pod("plain").spec(container(json!({"restartPolicyRules": [{"action": "Restart"}]}))),
        ]);
        rig.assert_waits("p", "Unschedulable", "2 node(s) didn't match Pod's required features");
        rig.patch(node("new"), json!({"status": {"declaredFeatures": ["Other", feature]}}));
        rig.wait(2.0);
        assert_eq!([rig.node_of("p"), rig.node_of("plain")], ["new", "old"], "{feature}");
    }
}

#[test]
fn a_device_that_skips_node_operations_needs_a_node_that_declares_that() {
    let mut rig = Rig::new();
    let skipping = with(slice("a", [gpu("gpu-0", 80)]), json!({"spec": {"skipNodeOperations": ["*"]}}));
    rig.create_all([node("a").into(), gpu_class(), skipping, resource_claim("own", &whole(1))]);
    rig.create(pod("p").resource_claim("own"));
    rig.assert_waits("p", "Unschedulable", "cannot allocate all claims");
    rig.patch(node("a"), json!({"status": {"declaredFeatures": ["DRAOptionalNodeOperations"]}}));
    rig.wait(2.0);
    assert_eq!(rig.node_of("p"), "a");
}

fn tolerating(pod: Pod, operator: &str) -> Pod {
    pod.spec(json!({"tolerations": [{"key": "sla", "operator": operator, "value": "900"}]}))
}

fn tainted(value: &str) -> Value {
    node("a").cpu(4).with(json!({"spec": {"taints": [{"key": "sla", "value": value, "effect": "NoSchedule"}]}})).into()
}

#[test]
fn a_toleration_compares_numbers() {
    for (operator, value, fits) in [
        ("Gt", "1000", true),
        ("Gt", "900", false),
        ("Gt", "0950", false),
        ("Gt", "high", false),
        ("Lt", "95", true),
        ("Lt", "900", false),
    ] {
        let mut rig = Rig::new();
        rig.create_all([tainted(value), tolerating(pod("p"), operator).into()]);
        assert_eq!(rig.bound("p") == 1, fits, "{operator} 900 and {value}");
    }
}

#[test]
fn a_new_node_keeps_room_for_a_daemon_set_by_the_same_comparison() {
    for (value, keeps_room) in [("950", true), ("900", false)] {
        let mut rig = Rig::new();
        rig.create(tolerating(pod("agent").cpu(1), "Gt").replicated("DaemonSet", 1));
        rig.create_all([tainted(value), tolerating(pod("p").cpu(4), "Exists").into()]);
        assert_eq!(rig.bound("p") == 0, keeps_room, "{value}");
    }
}

#[test]
fn each_replica_of_a_workloads_pod_group_starts_whole() {
    let member = |group: &'static str, replica: &'static str| {
        move |pod: Pod| {
            pod.cpu(1).spec(json!({"workloadRef": {"name": "w", "podGroup": group, "podGroupReplicaKey": replica}}))
        }
    };
    let only_gang_scheduling =
        json!({"multiPoint": {"disabled": [{"name": "Coscheduling"}], "enabled": [{"name": "GangScheduling"}]}});
    for plugins in [json!({}), only_gang_scheduling] {
        let mut rig =
            Rig::with(fixtures::config(&with_profiles(&[json!({"schedulerName": SPREAD, "plugins": plugins})])));
        rig.create(node("n").cpu(6));
        rig.create_all(
            [
                copies(3, "a", member("workers", "0")),
                copies(3, "b", member("workers", "1")),
                copies(1, "lone", member("driver", "")),
            ]
            .concat(),
        );
        rig.wait(10.0);
        rig.assert_waits("a0", "WaitingForGang", "the gang default/w/workers/0 has no Workload");
        let groups = json!([{"name": "driver", "policy": {"basic": {}}}, {"name": "workers", "policy": {"gang": {"minCount": 3}}}]);
        rig.patch(pod("lone0"), json!({"spec": {"priority": 1}}));
        rig.create(with(
            object("scheduling.k8s.io/v1alpha1", "Workload", "default", "w"),
            json!({"spec": {"podGroups": groups}}),
        ));
        rig.wait(5.0);
        assert_eq!((rig.bound("lone"), rig.bound("a") + rig.bound("b"), rig.bound("a") % 3), (1, 3, 0));
    }
}

fn with_csi_volume() -> Rig {
    let mut rig = Rig::new();
    rig.create(node("a"));
    for name in ["old", "new"] {
        let csi = json!({"spec": {"csi": {"driver": "csi.example", "volumeHandle": name}}});
        rig.create_all([with(volume(name, "", 1, "a"), csi), with(claim(name, "", 1), binding(name))]);
    }
    rig
}

fn csi_node(drivers: &[&str]) -> Value {
    other(
        "CSINode",
        "",
        "a",
        json!({"spec": {"drivers": Value::from_iter(drivers.iter().map(|name| json!({"name": name})))}}),
    )
}

#[test]
fn a_pod_waits_for_a_csi_driver_that_asks_for_that_or_that_is_restarting() {
    let attachment =
        json!({"spec": {"attacher": "csi.example", "nodeName": "a", "source": {"persistentVolumeName": "old"}}});
    let strict = other("CSIDriver", "", "csi.example", json!({"spec": {"preventPodSchedulingIfMissing": true}}));
    for (objects, waits) in [
        (vec![strict.clone()], true),
        (vec![strict, csi_node(&["other.example"])], true),
        (vec![other("VolumeAttachment", "", "old", attachment), csi_node(&[])], true),
        (vec![csi_node(&[])], false),
    ] {
        let mut rig = with_csi_volume();
        rig.create_all(objects);
        rig.create(pod("p").claim("new"));
        if waits {
            rig.assert_waits("p", "Unschedulable", "1 csi.example CSI driver is not installed on the node");
            rig.create(csi_node(&["csi.example"]));
            rig.wait(2.0);
        }
        assert_eq!(rig.node_of("p"), "a");
    }
}
