//! Two replicas and one lease.

use berth_e2e::config::{SPREAD, spreading, with_profiles};
use berth_e2e::proxy::{Call, Fault, Proxy};
use berth_e2e::{Berth, Cluster, Signal, namespace, node, object, pod, promptly, text};
use serde_json::{Value, json};

use crate::allow_time_to_err;

/// Seconds. No test waits this long, so a hand-over proves that the lease was released.
const LONG: u32 = 300;
const SHORT: u32 = 8;

struct Replica {
    berth: Berth,
    proxy: Proxy,
}

impl Replica {
    fn start(cluster: &Cluster, lease_seconds: u32) -> Self {
        let mut config = with_profiles(&[spreading(SPREAD)]);
        config["leaderElection"] = json!({
            "leaseDuration": format!("{lease_seconds}s"),
            "renewDeadline": format!("{}s", lease_seconds - 2),
            "retryPeriod": "500ms",
        });
        let file = cluster.dir().join("config.json");
        if !file.exists() {
            cluster.write("config.json", config.to_string());
        }
        let proxy = Proxy::start(cluster);
        let berth = cluster.berth().kubeconfig(proxy.kubeconfig()).config_file(&file).electing().start();
        Self { berth, proxy }
    }

    fn binds(&self) -> usize {
        self.proxy.calls(Call::is_bind).len()
    }
}

/// A node of four CPUs, a leader and a ready standby.
fn pair(cluster: &Cluster, lease_seconds: u32) -> (Replica, Replica) {
    cluster.create(node("a").cpu(4));
    let leader = Replica::start(cluster, lease_seconds);
    leader.berth.await_metric("berth_leader", 1);
    (leader, Replica::start(cluster, lease_seconds))
}

fn lease(namespace: &str, name: &str) -> Value {
    object("coordination.k8s.io/v1", "Lease", namespace, name)
}

fn holder(lease: &Value) -> &str {
    text(&lease["spec"]["holderIdentity"])
}

#[test]
fn only_the_leader_writes_and_it_hands_over_when_stopped() {
    let cluster = Cluster::start();
    let (mut leader, standby) = pair(&cluster, LONG);
    for name in ["p1", "p2", "p3"] {
        cluster.place(pod(name).cpu(1));
    }
    cluster.park(pod("waiting").cpu(2), "Insufficient cpu");
    assert_eq!(leader.binds(), 3);
    assert_eq!(standby.proxy.calls(Call::is_write).len(), 0);
    assert_eq!(standby.berth.metric("berth_leader"), 0);
    let before = cluster.get(lease("default", "berth"));

    leader.berth.signal(Signal::TERM);
    promptly("handing over", || {
        assert_eq!(leader.berth.await_exit().code(), Some(0));
        cluster.place(pod("p4").cpu(1));
    });

    standby.berth.await_metric("berth_leader", 1);
    let after = cluster.get(lease("default", "berth"));
    assert_ne!(holder(&after), holder(&before));
    let transitions = |lease: &Value| lease["spec"]["leaseTransitions"].as_u64().unwrap_or(0);
    assert_eq!(transitions(&after), transitions(&before) + 1);

    cluster.delete(pod("p1"));
    cluster.delete(pod("p2"));
    cluster.await_bound("waiting");
    assert_eq!(standby.binds(), 2);
    cluster.assert_no_overcommit();
}

#[test]
fn a_standby_whose_watch_lags_catches_up_before_its_first_bind() {
    let cluster = Cluster::start();
    let (mut leader, standby) = pair(&cluster, LONG);
    leader.proxy.always(|call| call.is_bind() && call.is_for("one-more"), Fault::Refuse(403));
    cluster.create(pod("one-more").cpu(1));
    standby.berth.await_metric(r#"scheduler_cache_size{type="pods"}"#, 1);
    standby.proxy.stall_watches();
    cluster.place(pod("filler").cpu(4));

    leader.berth.signal(Signal::TERM);
    leader.berth.await_exit();
    standby.berth.await_metric(r#"scheduler_schedule_attempts_total{result="unschedulable"}"#, 1);
    assert_eq!(standby.binds(), 0);
}

#[test]
fn the_lease_is_released_only_after_binds_in_flight_end() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let mut leader = Replica::start(&cluster, LONG);
    let slow_bind = leader.proxy.once(Call::is_bind, Fault::HoldRequest);
    cluster.create(pod("web"));
    slow_bind.await_hits(1);

    leader.berth.signal(Signal::TERM);
    allow_time_to_err();
    assert!(leader.berth.is_running());
    assert_ne!(holder(&cluster.get(lease("default", "berth"))), "");
    cluster.create(pod("too-late"));

    slow_bind.lift();
    assert_eq!(leader.berth.await_exit().code(), Some(0));
    assert_eq!(holder(&cluster.get(lease("default", "berth"))), "");
    cluster.await_bound("web");
    assert_eq!(leader.binds(), 1);
}

#[test]
fn stopping_the_standby_leaves_the_lease_alone() {
    let cluster = Cluster::start();
    let (leader, mut standby) = pair(&cluster, LONG);

    standby.berth.signal(Signal::TERM);
    assert_eq!(standby.berth.await_exit().code(), Some(0));

    assert_eq!(standby.proxy.calls(Call::is_write).len(), 0);
    cluster.place(pod("web"));
    assert_eq!(leader.binds(), 1);
}

#[test]
fn the_standby_takes_over_from_a_killed_leader() {
    let cluster = Cluster::start();
    let (mut leader, standby) = pair(&cluster, SHORT);
    cluster.place(pod("before").cpu(3));

    leader.berth.signal(Signal::KILL);
    let start = std::time::Instant::now();
    leader.berth.await_exit();
    cluster.place(pod("after").cpu(1));
    eprintln!("failing over, with a lease of {SHORT} s: {:.1?}", start.elapsed());

    cluster.park(pod("one-too-many").cpu(1), "Insufficient cpu");
    assert_eq!(standby.binds(), 1);
}

#[test]
fn a_leader_that_cannot_renew_has_stopped_by_the_time_the_standby_leads() {
    let cluster = Cluster::start();
    let (leader, standby) = pair(&cluster, SHORT);

    leader.proxy.always(|call| call.path.contains("/leases"), Fault::HoldRequest);
    standby.berth.await_metric("berth_leader", 1);
    // Were the old leader still at work, the standby's slowness would let it win this pod.
    standby.proxy.stall_watches();
    cluster.create(pod("web"));
    allow_time_to_err();
    standby.proxy.resume_watches();

    cluster.await_bound("web");
    assert_eq!((leader.binds(), standby.binds()), (0, 1));
}

#[test]
fn the_lease_is_in_berths_own_namespace_unless_configured() {
    let cluster = Cluster::start();
    cluster.create(namespace("home", &json!({})));
    let is_held = |lease: &Value| !holder(lease).is_empty();

    let _in_a_pod = cluster.berth().env("POD_NAMESPACE", "home").electing().start();
    cluster.await_object(lease("home", "berth"), is_held);

    let mut config = with_profiles(&[spreading("other")]);
    config["leaderElection"] = json!({"resourceNamespace": "kube-public", "resourceName": "mine"});
    let _configured = cluster.berth().env("POD_NAMESPACE", "home").config(&config).electing().start();
    cluster.await_object(lease("kube-public", "mine"), is_held);

    let _unelected = cluster.berth().start();
    let mut leases = cluster.list("/apis/coordination.k8s.io/v1/leases");
    leases.retain(|lease| !text(&lease["metadata"]["name"]).starts_with("apiserver-"));
    assert_eq!(leases.len(), 2, "{leases:?}");
}
