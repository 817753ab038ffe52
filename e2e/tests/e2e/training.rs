//! Topology, backfill, operators' jobs and fair share on a real control plane.

use std::collections::BTreeSet;

use berth_e2e::config::{PACK, SPREAD};
use berth_e2e::operators::{
    controlled_by, crd_of, indexed_job, job_set, leader_worker_set, mpi_job, pytorch_job, ray_cluster, volcano_job,
};
use berth_e2e::storage::with;
use berth_e2e::tenancy::{VOLCANO, crd, pod_group, pod_group_crd, queue};
use berth_e2e::training::{self, PREFERRED, RACK, REQUIRED, RUNTIME, SEGMENTS_OF_FOUR, rack_of, racks, trainers};
use berth_e2e::{Api, Berth, Cluster, Outcome, Pod, Signal, eventually, guide, node, object, pod, text, upstream};
use http::Method;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::allow_time_to_err;

fn start(sizes: &[(&str, usize)], args: Value) -> (Cluster, Berth) {
    let cluster = Cluster::start();
    racks(sizes).into_iter().for_each(|node| drop(cluster.create(node)));
    let berth = cluster.berth().config(&training::config(args)).start();
    (cluster, berth)
}

fn submit(cluster: &Cluster, pods: &[Pod]) {
    cluster.create_all(pods.len(), |index| pods[index].clone());
}

/// The rack of each rank. The gang is then deleted.
fn racks_given(cluster: &Cluster, name: &str, size: usize, ask: &[(&str, &str)]) -> Vec<String> {
    let members = trainers(name, size, ask);
    submit(cluster, &members);
    let racks = (0..size).map(|rank| rack_of(&cluster.await_bound(&format!("{name}-{rank}"))).to_owned()).collect();
    members.into_iter().for_each(|member| drop(cluster.delete(member)));
    racks
}

#[test]
fn the_guide_does_what_it_shows() {
    let cluster = Cluster::start();
    cluster.create_all(4, |index| node(&format!("gpu-{}", index + 1)).gpus(8));
    guide::run("helm install berth charts/berth --namespace berth-system --create-namespace", Some(&cluster));
    let _controllers = upstream::controllers(&cluster, "job,deployment,replicaset,garbagecollector,resourcequota");
    let launch = cluster.berth().kubeconfig(cluster.kubeconfig_of("berth-system", "berth"));
    let scheduler = launch.args(["--config-map", "berth-system/berth"]).start();
    assert_eq!(guide::follow("guides/training.md", &["teams", "training"], Some(&cluster)), 21);
    assert_eq!(scheduler.metric("berth_evictions_total"), 8);
    assert!(!scheduler.log().to_lowercase().contains("forbidden"));

    let critical =
        Value::from(pod("sly").namespace("vision").spec(json!({"priorityClassName": "system-cluster-critical"})));
    let refusal = cluster.call(&Method::POST, "/api/v1/namespaces/vision/pods", &critical).unwrap_err();
    assert!(format!("{refusal:?}").contains("no-system-priority"), "{refusal:?}");
    cluster.create(object("v1", "ServiceAccount", "vision", "tenant"));
    let tenant = Api::connect(&cluster.kubeconfig_of("vision", "tenant"));
    let may_get = |name| tenant.may(&json!({"group": "berth.dev", "resource": "queues", "name": name, "verb": "get"}));
    assert_eq!(["vision", "speech"].map(may_get), [true, false]);
}

#[test]
fn a_gang_gets_the_fullest_rack_that_fits_or_two_racks_or_a_reason() {
    let (cluster, _berth) = start(&[("a-r4", 4), ("a-r6", 6), ("a-r8", 8)], json!({}));
    assert_eq!(racks_given(&cluster, "five", 5, &[(REQUIRED, RACK)]), ["a-r6"; 5]);
    assert_eq!(BTreeSet::from_iter(racks_given(&cluster, "ten", 10, &[(PREFERRED, RACK)])).len(), 2);
    submit(&cluster, &trainers("nine", 9, &[(REQUIRED, RACK)]));
    cluster.await_waiting("nine-0", "the best rack holds 8 of 9");
}

#[test]
fn racks_of_one_name_in_two_blocks_are_two_racks() {
    let (cluster, _berth) = start(&[("a-r1", 2), ("b-r1", 2)], json!({}));
    submit(&cluster, &trainers("g", 4, &[(REQUIRED, RACK)]));
    cluster.await_waiting("g-0", "the best rack holds 2 of 4");
}

#[test]
fn segments_of_four_wait_for_racks_of_four() {
    let (cluster, _berth) = start(&[("a-r1", 5), ("a-r2", 3)], json!({}));
    submit(&cluster, &trainers("g", 8, &SEGMENTS_OF_FOUR));
    cluster.await_waiting("g-0", "each run of 4 ranks in one rack");
    cluster.delete(node("a-r1-4"));
    cluster.create(racks(&[("a-r2", 4)]).remove(3));
    let given = Vec::from_iter((0..8).map(|rank| rack_of(&cluster.await_bound(&format!("g-{rank}"))).to_owned()));
    assert_eq!(given, [["a-r1"; 4], ["a-r2"; 4]].concat());
}

#[test]
fn unlike_members_are_placed_in_any_order_by_either_profile() {
    let (cluster, _berth) = start(&[], json!({}));
    cluster.create_all(2, |index| node(&format!("n{index}")).cpu(4 + 2 * index));
    for (number, sizes) in [[3, 3, 4], [3, 4, 3], [4, 3, 3]].into_iter().enumerate() {
        for profile in [SPREAD, PACK] {
            let name = |index| format!("{profile}{number}-{index}");
            let member = |index: usize| pod(&name(index)).scheduler(profile).cpu(sizes[index]).gang(&name(0), 3);
            (0..3).for_each(|index| drop(cluster.create(member(index))));
            (0..3).for_each(|index| drop(cluster.await_bound(&name(index))));
            cluster.assert_no_overcommit();
            (0..3).for_each(|index| drop(cluster.delete(member(index))));
        }
    }
}

fn waits(cluster: &Cluster, name: &str) -> bool {
    matches!(cluster.outcome(name), Outcome::Waiting(_))
}

/// The clock is real here, so the pods end when the test says, and the starts are read from the messages.
#[test]
fn a_short_job_is_backfilled_and_a_long_one_follows_the_gang() {
    let (cluster, _berth) = start(&[("a-r1", 4)], json!({}));
    let job = |name: &str, runtime| pod(name).gpus(8).annotation(RUNTIME, runtime);
    let succeed = |name: &str| drop(cluster.patch_status(pod(name), &json!({"phase": "Succeeded"})));
    let minutes_until_start = |name| {
        let message = cluster.await_waiting(name, "It should start at ").message;
        let start = message.split("start at ").nth(1).and_then(|rest| rest.split('.').next()).unwrap();
        (start.parse::<Timestamp>().unwrap().duration_since(Timestamp::now()).as_secs_f64() / 60.0).ceil()
    };
    ["busy-0", "busy-1"].into_iter().for_each(|name| drop(cluster.place(job(name, "60m"))));
    submit(&cluster, &trainers("g", 4, &[(RUNTIME, "60m")]));
    assert!((59.0..=60.0).contains(&minutes_until_start("g-0")));
    cluster.park(job("long", "90m"), "Room is reserved for the gang default/g.");
    assert!((119.0..=120.0).contains(&minutes_until_start("long")));
    cluster.place(job("short", "30m"));
    assert_eq!(cluster.get(pod("short"))["metadata"]["annotations"]["berth.dev/backfilled"], "true");

    let explained = guide::run("berth explain g-0", Some(&cluster));
    assert!(explained.contains("It is number 1 in line. It should start at"), "{explained}");
    let listed: Value = serde_json::from_str(&guide::run("berth jobs -o json", Some(&cluster))).unwrap();
    let in_line = [0, 1].map(|index| ["name", "placeInLine"].map(|field| &listed["jobs"][index][field]));
    assert_eq!(json!(in_line), json!([["g", 1], ["long", 2]]));

    ["short", "busy-0"].into_iter().for_each(succeed);
    allow_time_to_err();
    assert!(waits(&cluster, "g-0") && waits(&cluster, "long"));
    succeed("busy-1");
    (0..4).for_each(|rank| drop(cluster.await_bound(&format!("g-{rank}"))));
    assert!(waits(&cluster, "long"));
    (0..4).for_each(|rank| succeed(&format!("g-{rank}")));
    cluster.await_bound("long");
}

#[test]
fn a_real_job_with_ten_completions_and_a_gang_of_four_finishes() {
    let (cluster, _berth) = start(&[], json!({"inferGangs": true}));
    cluster.create(node("n").cpu(4));
    let _controllers = upstream::controllers(&cluster, "job");
    let labelled =
        json!({"labels": {"scheduling.x-k8s.io/pod-group": "g"}, "annotations": {"berth.dev/min-members": "4"}});
    for (name, patch) in
        [("inferred", json!({})), ("labelled", json!({"completionMode": null, "template": {"metadata": labelled}}))]
    {
        let job = cluster.create(with(indexed_job(name, 4, 10).object, json!({"spec": patch})));
        // The pods end in rounds, so the last two have no running member beside them.
        for size in [4, 4, 2] {
            let round = eventually("a round of pods", || {
                let is_running =
                    |pod: &Value| pod["spec"]["nodeName"].is_string() && pod["status"]["phase"] == "Pending";
                let running = Vec::from_iter(cluster.pods().into_iter().filter(is_running));
                if running.len() == size { Ok(running) } else { Err(running.len()) }
            });
            round.into_iter().for_each(|pod| drop(cluster.patch_status(pod, &json!({"phase": "Succeeded"}))));
        }
        cluster
            .await_object(job, |job| job["status"]["succeeded"] == 10 && job["status"]["completionTime"].is_string());
    }
}

#[test]
fn the_operators_jobs_are_gangs_with_the_charts_permissions() {
    let cluster = Cluster::start();
    guide::run("helm install berth charts/berth --namespace berth-system --create-namespace", Some(&cluster));
    let launch = cluster.berth().kubeconfig(cluster.kubeconfig_of("berth-system", "berth"));
    let berth = launch.config(&training::config(json!({"inferGangs": true}))).start();
    cluster.create(node("small").cpu(2));
    let jobs = [
        job_set("set", &[("a", 3, 1)]),
        leader_worker_set("lws", 1, 3),
        pytorch_job("torch", 2),
        mpi_job("mpi", 2),
        ray_cluster("ray", 2, 2),
    ];
    for job in &jobs {
        cluster.install(crd_of(&job.object));
        cluster.create(job.object.clone());
        submit(&cluster, &job.pods);
    }
    for pod in cluster.pod_names() {
        cluster.await_waiting(&pod, "needs room for 3 more members at once, and there is room for 2");
    }
    cluster.create(node("large").cpu(13));
    cluster.await_bound_count(15);

    // Volcano's own scheduler holds its jobs back by leaving their groups as they are.
    cluster.install(pod_group_crd(VOLCANO));
    cluster.install(crd_of(&volcano_job("any", SPREAD)));
    let [theirs, ours] = ["volcano", SPREAD].map(|scheduler| {
        let group = with(pod_group(VOLCANO, scheduler, 2), json!({"status": {"phase": "Pending"}}));
        cluster.create(controlled_by(group, &cluster.create(volcano_job(scheduler, scheduler))))
    });
    cluster.await_object(ours, |group| group["status"]["phase"] == "Inqueue");
    allow_time_to_err();
    assert_eq!(cluster.get(theirs.clone()), theirs);
    assert!(!berth.log().to_lowercase().contains("forbidden"));
}

#[test]
fn past_use_is_kept_in_the_status_and_a_new_leader_goes_by_it() {
    let cluster = Cluster::start();
    cluster.install(crd("queues"));
    cluster.create(node("n").gpus(8));
    cluster.create(queue("all").namespaces(&[]).spec(json!({"fairShare": {"halfLife": "100s"}})));
    ["a", "b"].into_iter().for_each(|name| drop(cluster.create(queue(name).parent("all"))));
    let past_use =
        |queue: &Value| queue["status"]["pastUse"]["pools"]["default"]["nvidia.com/gpu"].as_f64().unwrap_or(0.0);
    let mut leader = cluster.berth().start();
    cluster.place(pod("night").queue("a").gpus(8));
    let before = cluster.await_object(queue("a"), |queue| past_use(queue) > 0.2);
    leader.signal(Signal::KILL);
    leader.await_exit();

    cluster.delete(pod("night"));
    ["a", "b"].into_iter().for_each(|name| drop(cluster.create(pod(name).queue(name).gpus(8))));
    let _successor = cluster.berth().start();
    cluster.await_bound("b");
    let after = cluster.await_object(queue("a"), |queue| queue["status"]["pools"]["default"]["pending"]["pods"] == "1");
    assert!(text(&after["status"]["pastUse"]["asOf"]) > text(&before["status"]["pastUse"]["asOf"]));
    assert!(past_use(&after) > past_use(&before) / 2.0, "{after}");
}
