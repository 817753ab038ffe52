//! berth beside the real kube-scheduler and the DaemonSet controller, on the same nodes.

use std::collections::BTreeSet;

use berth_e2e::config::{spreading, with_profiles};
use berth_e2e::proxy::{Call, Fault, Proxy};
use berth_e2e::{Cluster, Outcome, Process, eventually, node, pod, upstream};
use serde_json::json;

const DEFAULT: &str = "default-scheduler";

fn kube_scheduler(cluster: &Cluster, kubeconfig: &std::path::Path) -> Process {
    let mut config = with_profiles(&[spreading(DEFAULT)]);
    config["clientConnection"] = json!({"qps": 1000, "burst": 1000});
    upstream::scheduler(cluster, kubeconfig, &config, &[])
}

#[test]
fn a_bind_that_berth_has_seen_is_respected_and_one_that_it_could_not_see_is_counted() {
    let cluster = Cluster::start();
    cluster.create(node("a").cpu(4));
    let proxy = Proxy::start(&cluster);
    let _theirs = kube_scheduler(&cluster, proxy.kubeconfig());
    let berth = cluster.berth().start();

    cluster.place(pod("seen").cpu(3).scheduler(DEFAULT));
    cluster.park(pod("too-late").cpu(3), "Insufficient cpu");
    assert_eq!(berth.metric("berth_collisions_total"), 0);
    cluster.delete(pod("too-late"));
    cluster.delete(pod("seen"));

    let held = proxy.always(Call::is_bind, Fault::HoldRequest);
    cluster.create(pod("unseen").cpu(3).scheduler(DEFAULT));
    held.await_hits(1);
    cluster.place(pod("ours").cpu(3));
    held.lift();
    berth.await_metric("berth_collisions_total", 1);
    cluster.park(pod("after").cpu("1m"), "Insufficient cpu");
}

#[test]
fn two_schedulers_fill_the_same_nodes_and_every_overcommit_is_a_counted_collision() {
    let cluster = Cluster::start();
    (0..10).for_each(|index| drop(cluster.create(node(&format!("n{index}")).cpu(8))));
    let _theirs = kube_scheduler(&cluster, &cluster.kubeconfig());
    let berth = cluster.berth().start();
    cluster.place(pod("warm-up").scheduler(DEFAULT));

    std::thread::scope(|scope| {
        for scheduler in [DEFAULT, "berth-spread", "berth-pack"] {
            let cluster = &cluster;
            scope.spawn(move || {
                (0..40).for_each(|index| {
                    drop(cluster.create(pod(&format!("{scheduler}-{index}")).cpu(1).scheduler(scheduler)));
                });
            });
        }
    });
    let pods = eventually("every pod to be decided, and every node to be full", || {
        let (pods, counts) = (cluster.pods(), cluster.pods_per_node());
        let settled =
            pods.iter().all(|pod| Outcome::of(pod) != Outcome::Undecided) && counts.values().sum::<usize>() > 80;
        if settled { Ok(pods) } else { Err(counts) }
    });
    let placers: BTreeSet<_> = pods
        .iter()
        .filter(|pod| pod["spec"]["nodeName"].is_string())
        .map(|pod| pod["spec"]["schedulerName"].to_string())
        .collect();
    assert_eq!(placers.len(), 3);
    eventually("each overfilled node to be counted", || {
        let (overfilled, counted) = (cluster.overcommits().len() as u64, berth.metric("berth_collisions_total"));
        if counted >= overfilled && (overfilled > 0 || counted == 0) { Ok(()) } else { Err((overfilled, counted)) }
    });
}

#[test]
fn room_that_kube_scheduler_has_cleared_for_its_pod_is_left_alone() {
    let cluster = Cluster::start();
    cluster.create_priorities(&[9]);
    cluster.create(node("a").cpu(4));
    cluster.create(pod("victim").cpu(2).on("a").spec(json!({"terminationGracePeriodSeconds": 600})));
    let _theirs = kube_scheduler(&cluster, &cluster.kubeconfig());
    let _berth = cluster.berth().start();

    cluster.create(pod("nominee").cpu(4).priority(9).scheduler(DEFAULT));
    cluster.await_object(pod("nominee"), |pod| pod["status"]["nominatedNodeName"] == "a");
    cluster.park(pod("ours").cpu(2), "Insufficient cpu");
    cluster.delete(pod("victim"));
    assert_eq!(cluster.await_bound("nominee"), "a");
    cluster.assert_no_overcommit();
    cluster.delete(pod("nominee"));
    assert_eq!(cluster.await_bound("ours"), "a");
}

#[test]
fn a_new_node_keeps_room_for_a_daemon_pod_that_comes_late() {
    let cluster = Cluster::start();
    cluster.create(pod("agent").cpu("500m").scheduler(DEFAULT).replicated("DaemonSet", 0));
    let _berth = cluster.berth().start();
    (0..6).for_each(|index| drop(cluster.park(pod(&format!("p{index}")).cpu(1), "no nodes")));

    cluster.create(node("a").cpu(4));
    cluster.await_waiting("p5", "keeping room for DaemonSet pods");
    let _late = (upstream::controllers(&cluster, "daemonset"), kube_scheduler(&cluster, &cluster.kubeconfig()));

    cluster.await_waiting("p5", "Insufficient cpu");
    assert_eq!(cluster.pods_per_node()["a"], 4);
    assert!(matches!(Outcome::of(&cluster.pods()[0]), Outcome::Bound(_)), "the daemon pod sorts first");
    cluster.assert_no_overcommit();
}
