//! Probes, metrics and logs.

use berth_e2e::config::PACK;
use berth_e2e::proxy::{Call, Fault, Proxy};
use berth_e2e::{Cluster, node, pod, text};
use serde_json::{Value, json};

use crate::allow_time_to_err;

#[test]
fn berth_is_alive_but_neither_ready_nor_active_until_it_has_synced() {
    let cluster = Cluster::start();
    cluster.create(node("a"));

    for resource in ["pods", "nodes", "namespaces", "services", "replicasets"] {
        cluster.create(pod(resource));
        let proxy = Proxy::start(&cluster);
        let slow_list = proxy.always(move |call| call.is_list(resource), Fault::HoldRequest);
        let berth = cluster.berth().kubeconfig(proxy.kubeconfig()).spawn();
        slow_list.await_hits(1);
        allow_time_to_err();

        assert_eq!(berth.http("/livez").0, 200);
        assert_eq!(berth.http("/healthz").0, 200);
        assert!(berth.http("/readyz").0 >= 500, "ready without {resource}");
        assert_eq!(proxy.calls(Call::is_write).len(), 0, "active without {resource}");

        slow_list.lift();
        berth.await_ready();
        cluster.await_bound(resource);
    }
}

#[test]
fn metrics_have_kube_schedulers_names() {
    let cluster = Cluster::start();
    cluster.create(node("a").cpu(4));
    let berth = cluster.berth().start();
    cluster.place(pod("web1"));
    cluster.place(pod("web2"));
    cluster.place(pod("job").scheduler(PACK));
    cluster.park(pod("huge").cpu(5), "Insufficient cpu");
    cluster.create(pod("gated").spec(json!({"schedulingGates": [{"name": "example.com/hold"}]})));

    for (series, value) in [
        (r#"scheduler_schedule_attempts_total{result="scheduled",profile="berth-spread"}"#, 2),
        (r#"scheduler_schedule_attempts_total{result="scheduled",profile="berth-pack"}"#, 1),
        (r#"scheduler_schedule_attempts_total{result="unschedulable",profile="berth-spread"}"#, 1),
        (r#"scheduler_scheduling_attempt_duration_seconds_count{result="scheduled"}"#, 3),
        (r#"scheduler_pending_pods{queue="unschedulable"}"#, 1),
        (r#"scheduler_pending_pods{queue="gated"}"#, 1),
        ("scheduler_pending_pods", 2),
        ("scheduler_pod_scheduling_attempts_count", 3),
        (r#"berth_binds_total{result="done"}"#, 3),
        ("berth_binds_total", 3),
        ("berth_config_valid", 1),
        ("berth_leader", 1),
    ] {
        berth.await_metric(series, value);
    }
    assert!(berth.metric(r#"scheduler_queue_incoming_pods_total{queue="active"}"#) >= 4);
    assert!(berth.http("/metrics").1.contains("\nberth_events_dropped_total 0\n"));

    cluster.delete(pod("huge"));
    cluster.delete(pod("gated"));
    berth.await_metric("scheduler_pending_pods", 0);
}

#[test]
fn events_that_cannot_be_written_hold_up_no_bind() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let proxy = Proxy::start(&cluster);
    let stuck = proxy.always(|call| call.path.contains("/events"), Fault::HoldRequest);
    let _berth = cluster.berth().kubeconfig(proxy.kubeconfig()).start();

    cluster.place(pod("first"));
    stuck.await_hits(1);
    for index in 1..100 {
        cluster.create(pod(&format!("p{index}")));
    }
    berth_e2e::promptly("binding past stuck events", || cluster.await_bound_count(100));
}

#[test]
fn json_logs_are_one_flat_object_a_line_and_hold_no_pod_secrets() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let berth = cluster.berth().args(["--log-format", "json", "--log-level", "debug"]).start();
    let container = json!({"name": "main", "image": "app", "env": [{"name": "PASSWORD", "value": "swordfish"}]});
    cluster.place(pod("web").spec(json!({"containers": [container]})));
    cluster.await_event("web", "Scheduled");

    let log = berth.log();
    assert!(!log.contains("swordfish"));
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    for line in &lines {
        assert!(["timestamp", "level", "message"].iter().all(|key| line[key].is_string()), "{line}");
    }
    let listening = lines.iter().find(|line| line["message"] == "listening");
    assert!(text(&listening.expect("a line")["address"]).starts_with("127.0.0.1:"));
}

#[test]
fn a_healthy_run_logs_no_warnings() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let berth = cluster.berth().args(["--log-level", "warn"]).electing().spawn();

    cluster.place(pod("web"));
    cluster.park(pod("huge").cpu(100), "Insufficient cpu");
    cluster.await_event("huge", "FailedScheduling");
    assert_eq!(berth.log(), "");
}
