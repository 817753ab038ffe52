//! Gangs on a real control plane.

use berth_e2e::config::{SPREAD, spreading, with_profiles};
use berth_e2e::proxy::{Fault, Proxy};
use berth_e2e::tenancy::{PLUGINS, VOLCANO, pod_group, pod_group_crd};
use berth_e2e::{Cluster, Outcome, Signal, eventually, node, pod};
use serde_json::{Value, json};

use crate::allow_time_to_err;

fn config(args: &Value) -> Value {
    let mut profile = spreading(SPREAD);
    profile["pluginConfig"] = json!([{"name": "Coscheduling", "args": args}]);
    let mut config = with_profiles(&[profile]);
    config["leaderElection"] = json!({"leaseDuration": "8s", "renewDeadline": "6s", "retryPeriod": "500ms"});
    config
}

#[test]
fn of_two_interleaved_gangs_one_runs_whole_and_the_other_holds_nothing() {
    let cluster = Cluster::start();
    cluster.create_all(2, |index| node(&format!("n{index}")).gpus(8));
    let _berth = cluster.berth().start();
    for (index, gang) in (0..10).flat_map(|index| ["a", "b"].map(|gang| (index, gang))) {
        cluster.create(pod(&format!("{gang}{index}")).gpus(1).gang(gang, 10));
    }
    (0..6).for_each(|index| drop(cluster.place(pod(&format!("lone{index}")).gpus(1))));
    for index in 0..10 {
        cluster.await_bound(&format!("a{index}"));
        let waiting = cluster.await_waiting(&format!("b{index}"), "needs room for 10 more members at once");
        assert_eq!(waiting.reason, "Unschedulable");
    }
    cluster.assert_no_overcommit();
}

#[test]
fn a_gang_that_needs_every_node_starts_although_small_pods_refill_each_gap() {
    let cluster = Cluster::start();
    cluster.create_all(4, |index| node(&format!("n{index}")).cpu(2));
    let _berth = cluster.berth().config(&config(&json!({"reserveAfterSeconds": 5}))).start();
    (0..8).for_each(|index| drop(cluster.place(pod(&format!("small{index}")).cpu(1))));
    cluster.create_all(4, |index| pod(&format!("g{index}")).cpu(2).gang("g", 4));
    cluster.await_waiting("g0", "is being kept for the gang");
    for index in 0..8 {
        cluster.park(pod(&format!("refill{index}")).cpu(1), "0/4 nodes are available");
        cluster.delete(pod(&format!("small{index}")));
    }
    (0..4).for_each(|index| drop(cluster.await_bound(&format!("g{index}"))));
    cluster.assert_no_overcommit();
}

#[test]
fn a_crd_may_come_and_go_while_berth_runs_and_each_status_is_kept_current() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let berth = cluster.berth().start();
    for (api, name, phases) in [(PLUGINS, "x", ["Pending", "Scheduling"]), (VOLCANO, "v", ["Inqueue", "Running"])] {
        let (group, member) = (pod_group(api, name, 2), |index| pod(&format!("{name}{index}")).group(api, name));
        assert_eq!(cluster.park(member(0), "has no PodGroup").reason, "WaitingForGang");
        cluster.install(pod_group_crd(api));
        cluster.create(group.clone());
        cluster.await_object(group.clone(), |group| group["status"]["phase"] == phases[0]);
        cluster.await_waiting(&format!("{name}0"), "1 of 2 members exists");
        cluster.place(member(1));
        cluster.await_object(group.clone(), |group| group["status"]["phase"] == phases[1]);
        (0..2).for_each(|index| drop(cluster.patch_status(member(index), &json!({"phase": "Running"}))));
        cluster.await_object(group, |group| group["status"]["phase"] == "Running" && group["status"]["running"] == 2);
    }

    cluster.delete(pod_group_crd(PLUGINS));
    cluster.place(pod("plain"));
    cluster.place(pod("no-crd").gang("small", 1));
    berth.await_ready();
}

/// The leader is killed when two of a gang's four binds have landed. `meanwhile` comes before the standby leads.
fn fail_over(meanwhile: impl Fn(&Cluster), afterwards: impl Fn(&Cluster)) {
    let cluster = Cluster::start();
    cluster.create(node("a").cpu(4));
    let (proxy, file) = (
        Proxy::start(&cluster),
        cluster.write("config.json", config(&json!({"permitWaitingTimeSeconds": 3})).to_string()),
    );
    let mut leader = cluster.berth().kubeconfig(proxy.kubeconfig()).config_file(&file).electing().start();
    leader.await_metric("berth_leader", 1);
    let _standby = cluster.berth().config_file(&file).electing().start();

    let lost = proxy.always(|call| call.is_bind() && (call.is_for("g2") || call.is_for("g3")), Fault::DropRequest);
    cluster.create_all(4, |index| pod(&format!("g{index}")).cpu(1).gang("g", 4));
    lost.await_hits(2);
    cluster.await_bound_count(2);
    leader.signal(Signal::KILL);
    leader.await_exit();
    meanwhile(&cluster);
    afterwards(&cluster);
    cluster.assert_no_overcommit();
}

#[test]
fn a_gang_whose_leader_was_killed_mid_way_is_made_whole_ahead_of_other_pods() {
    let rival = |cluster: &Cluster| drop(cluster.create(pod("a-rival").cpu(2)));
    fail_over(rival, |cluster| {
        (0..4).for_each(|index| drop(cluster.await_bound(&format!("g{index}"))));
        allow_time_to_err();
        assert!(matches!(cluster.outcome("a-rival"), Outcome::Waiting(_)));
    });
}

#[test]
fn a_gang_whose_leader_was_killed_mid_way_is_released_if_its_room_has_gone() {
    fail_over(
        |cluster| drop(cluster.create(pod("squatter").cpu(1).on("a"))),
        |cluster| {
            eventually("the release", || {
                Some(cluster.pod_names()).filter(|names| names == &["g2", "g3", "squatter"]).ok_or("no")
            });
            cluster.await_event("g0", "GangReleased");
            assert_eq!(cluster.await_waiting("g2", "2 of 4 members exist").reason, "WaitingForGang");
        },
    );
}
