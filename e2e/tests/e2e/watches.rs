//! What happens while a watch is down must not be missed.

use std::time::{Duration, Instant};

use berth_e2e::proxy::{Fault, Proxy};
use berth_e2e::tenancy::{crd, queue};
use berth_e2e::{Cluster, eventually, node, pod};
use serde_json::json;

/// Breaks the watches, having hidden some changes from them. `expiry` answers the next watch of pods.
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
    cluster.create(pod("replaced").cpu(1).on("a"));
    let expiry = expiry.map(|fault| proxy.once(|call| call.is_watch("pods"), fault));
    proxy.cut_watches();

    cluster.await_bound("waiting");
    berth.await_metric("scheduler_pending_pods", 0);
    cluster.place(pod("last-slot").cpu(1));
    cluster.park(pod("one-too-many").cpu(1), "0/1 nodes are available: 1 Insufficient cpu.");
    assert_eq!(proxy.calls(|call| call.is_list("pods")).len(), 1 + usize::from(expiry.is_some()));
    assert_eq!(proxy.calls(|call| call.is_list("nodes")).len(), 1);
}

#[test]
fn a_cut_watch_resumes_with_no_new_list() {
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

#[test]
fn nothing_is_placed_until_what_a_broken_watch_missed_is_known() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let proxy = Proxy::start(&cluster);
    let _berth = cluster.berth().kubeconfig(proxy.kubeconfig()).start();

    for round in 0..3 {
        let outage = proxy.always(|call| call.is_watch("nodes"), Fault::HoldRequest);
        proxy.cut_watches();
        outage.await_hits(1);
        cluster.patch(node("a"), &json!({"spec": {"unschedulable": true}}));
        let name = format!("p{round}");
        cluster.create(pod(&name));
        crate::allow_time_to_err();
        outage.lift();
        cluster.await_waiting(&name, "were unschedulable");
        cluster.patch(node("a"), &json!({"spec": {"unschedulable": false}}));
        cluster.await_bound(&name);
    }
}

#[test]
fn a_kind_that_is_installed_later_is_noticed_without_polling() {
    let cluster = Cluster::start();
    cluster.create(node("a").cpu(4));
    let proxy = Proxy::start(&cluster);
    let _berth = cluster.berth().kubeconfig(proxy.kubeconfig()).start();
    let looks = || proxy.calls(|call| call.path == "/apis/berth.dev/v1alpha1").len();
    // A berth that polled would look every two seconds.
    let mut last_look = (looks(), Instant::now());
    eventually("a pause of three seconds between two looks", || {
        if looks() != last_look.0 {
            last_look = (looks(), Instant::now());
        }
        if last_look.0 > 0 && last_look.1.elapsed() > Duration::from_secs(3) { Ok(()) } else { Err(last_look.0) }
    });

    cluster.install(crd("queues"));
    cluster.create(queue("team"));
    cluster.place(pod("member").cpu(1).queue("team"));
}
