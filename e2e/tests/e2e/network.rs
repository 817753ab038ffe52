//! An API server that is slow, silent or only partly there, with the default lease.

use std::time::{Duration, Instant};

use berth_e2e::proxy::{Call, Fault, Proxy, Relay};
use berth_e2e::storage::{NO_PROVISIONER, claim, class, volume};
use berth_e2e::{Berth, Cluster, eventually, node, pod, upstream};
use http::Method;

fn leader(cluster: &Cluster, kubeconfig: &std::path::Path) -> Berth {
    let berth = cluster.berth().kubeconfig(kubeconfig).electing().start();
    berth.await_metric("berth_leader", 1);
    berth
}

#[test]
fn silent_connections_are_given_up() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let relay = Relay::start(&cluster, &cluster.kubeconfig());
    let berth = leader(&cluster, relay.kubeconfig());
    cluster.create_all(40, |index| pod(&format!("fills-the-pool-{index}")));
    cluster.await_bound_count(40);

    relay.silence_connections();
    let began = Instant::now();
    cluster.place(pod("after"));
    eprintln!("bound {:.1?} after the silence", began.elapsed());
    assert_eq!(berth.metric("berth_leader"), 1);
}

#[test]
fn a_rotated_certificate_authority_is_read_again() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let proxy = Proxy::start(&cluster);
    let relay = Relay::start(&cluster, proxy.kubeconfig());
    let berth = leader(&cluster, relay.kubeconfig());

    relay.rotate_authority();
    let renewals = || proxy.calls(|call| call.is_about_lease() && call.method == Method::PUT).len();
    let before = renewals();
    cluster.place(pod("after"));
    eventually("the lease to be renewed", || (renewals() > before).then_some(()).ok_or("not yet"));
    assert!(berth.is_running());
}

#[test]
fn the_leader_lives_through_slow_lease_requests_with_one_write_for_each_renewal() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let proxy = Proxy::start(&cluster);
    let berth = leader(&cluster, proxy.kubeconfig());
    let began = Instant::now();
    for millis in [2200, 4000] {
        let slow = proxy.always(Call::is_about_lease, Fault::Delay(Duration::from_millis(millis)));
        slow.await_hits(4);
        cluster.place(pod(&format!("after-{millis}")));
        slow.lift();
    }
    assert_eq!(berth.metric("berth_leader"), 1);
    assert!(proxy.calls(|call| call.is_about_lease() && call.at > began).iter().all(|call| call.method == Method::PUT));
}

#[test]
fn a_kind_that_is_throttled_holds_only_the_pods_that_need_it() {
    let cluster = Cluster::start();
    let _controllers = upstream::controllers(&cluster, "persistentvolume-binder");
    for object in
        [node("a").into(), class("local", NO_PROVISIONER), volume("v", "local", 1, "a"), claim("data", "local", 1)]
    {
        cluster.create(object);
    }
    let proxy = Proxy::start(&cluster);
    proxy.always(|call| call.reads("replicationcontrollers"), Fault::Throttle(1));
    let berth = cluster.berth().kubeconfig(proxy.kubeconfig()).spawn();
    cluster.place(pod("first"));

    let outage = proxy.always(|call| call.reads("persistentvolumes"), Fault::Throttle(1));
    proxy.cut_watches();
    berth.await_metric(r#"berth_watch_up{resource="persistentvolumes"}"#, 0);
    cluster.park(pod("db").claim("data"), "berth cannot read PersistentVolume objects");
    cluster.place(pod("second"));
    outage.lift();
    cluster.await_bound("db");
}

#[test]
fn a_leader_that_cannot_list_pods_says_so_and_hands_over() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let proxy = Proxy::start(&cluster);
    let first = leader(&cluster, proxy.kubeconfig());
    let mut second = cluster.berth().electing().start();
    let watches_pods = r#"berth_watch_up{resource="pods"}"#;
    first.await_metric(watches_pods, 1);

    let refusal = proxy.always(|call| call.reads("pods"), Fault::Refuse(403));
    proxy.cut_watches();
    first.await_metric(watches_pods, 0);
    cluster.place(pod("by-the-second"));
    assert_eq!(
        (first.metric("berth_leader"), second.metric("berth_leader"), proxy.calls(Call::is_bind).len()),
        (0, 1, 0)
    );

    refusal.lift();
    second.signal(berth_e2e::Signal::TERM);
    second.await_exit();
    cluster.place(pod("by-the-first"));
}
