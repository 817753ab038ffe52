//! What happens while a watch is down must not be missed.

use berth_e2e::proxy::{Call, Fault, Proxy};
use berth_e2e::{Cluster, node, pod, text};

/// Breaks the watches, having hidden some changes from them. `expiry` answers attempts to resume from before those.
fn berth_catches_up(expiry: Option<Fault>) {
    let cluster = Cluster::start();
    cluster.create(node("a").cpu(4));
    cluster.create(node("gone").cpu(0));
    cluster.create(pod("deleted").cpu(2).on("a"));
    cluster.create(pod("replaced").cpu(2).on("a"));
    let proxy = Proxy::start(&cluster);
    let berth = cluster.berth().kubeconfig(proxy.kubeconfig()).start();
    cluster.park(pod("waiting").cpu(2), "Insufficient cpu");
    cluster.park(pod("withdrawn").cpu(9), "Insufficient cpu");

    proxy.stall_watches();
    cluster.delete(node("gone"));
    cluster.delete(pod("withdrawn"));
    cluster.delete(pod("deleted"));
    cluster.delete(pod("replaced"));
    let last_change = cluster.create(pod("replaced").cpu(1).on("a"));
    let compacted: u64 = text(&last_change["metadata"]["resourceVersion"]).parse().unwrap();
    let too_old = move |call: &Call| {
        let version = call.parameter("resourceVersion").and_then(|version| version.parse::<u64>().ok());
        (call.is_watch("pods") || call.is_watch("nodes")) && version.is_some_and(|version| version < compacted)
    };
    let expiry = expiry.map(|fault| proxy.always(too_old, fault));
    proxy.cut_watches();

    cluster.await_bound("waiting");
    berth.await_metric("scheduler_pending_pods", 0);
    cluster.place(pod("last-slot").cpu(1));
    cluster.park(pod("one-too-many").cpu(1), "0/1 nodes are available: 1 Insufficient cpu.");
    if let Some(expiry) = expiry {
        expiry.await_hits(2);
    }
}

#[test]
fn a_cut_watch_is_resumed() {
    berth_catches_up(None);
}

#[test]
fn a_watch_that_expires_in_its_stream_is_made_good_by_a_list() {
    berth_catches_up(Some(Fault::Expire));
}

#[test]
fn a_watch_that_is_refused_as_expired_is_made_good_by_a_list() {
    berth_catches_up(Some(Fault::Refuse(410)));
}

#[test]
fn a_failing_list_is_retried_without_hammering_the_server() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    cluster.create(pod("web"));
    let proxy = Proxy::start(&cluster);
    let outage = proxy.always(|call| call.is_list("pods"), Fault::Refuse(500));
    let _berth = cluster.berth().kubeconfig(proxy.kubeconfig()).spawn();

    outage.await_hits(4);
    outage.lift();

    cluster.await_bound("web");
    let lists = proxy.calls(|call| call.is_list("pods"));
    let span = lists[3].at - lists[0].at;
    assert!(span.as_millis() >= 200, "four lists in {span:?}");
}
