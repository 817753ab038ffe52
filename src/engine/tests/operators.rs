//! Gangs that berth finds from the owners of pods, and the PodGroups that Volcano's controllers write.

use berth_e2e::{
    Pod, node, object,
    operators::{
        OperatorJob, controlled_by, indexed_job, job_pod, job_set, leader_worker_set, mpi_job, pytorch_job,
        ray_cluster, spark_pods,
    },
    pod,
    storage::with,
    tenancy::{VOLCANO, pod_group, queue},
    training::{RACK, REQUIRED, rack_of},
};
use serde_json::{Value, json};

use super::rig::{Rig, copies};
use crate::engine::{Call, StatusUpdate};

fn inferring(cpus: usize) -> Rig {
    let mut rig = Rig::with_racks(&[], json!({"inferGangs": true}));
    rig.create(node("n").cpu(cpus));
    rig
}

fn patched(job: OperatorJob, patch: Value) -> OperatorJob {
    OperatorJob { object: with(job.object, patch), ..job }
}

impl Rig {
    fn submit(&mut self, job: &OperatorJob) {
        self.create(job.object.clone());
        job.pods.iter().for_each(|pod| self.create(pod.clone()));
        self.wait(2.0);
    }

    pub fn succeed(&mut self, name: &str) {
        self.patch(pod(name), json!({"status": {"phase": "Succeeded"}}));
    }
}

#[test]
fn each_operators_job_starts_whole_or_not_at_all() {
    let elastic = json!({"spec": {"elasticPolicy": {"minReplicas": 3, "maxReplicas": 8}}});
    let min_available = json!({"spec": {"runPolicy": {"schedulingPolicy": {"minAvailable": 3}}}});
    for (job, minimum) in [
        (indexed_job("j", 4, 10), 4),
        (indexed_job("j", 8, 3), 3),
        (job_set("j", &[("driver", 1, 1), ("workers", 2, 3)]), 7),
        (leader_worker_set("j", 1, 4), 4),
        (pytorch_job("j", 3), 4),
        (patched(pytorch_job("j", 7), elastic), 3),
        (mpi_job("j", 3), 4),
        (patched(mpi_job("j", 7), min_available), 3),
        (ray_cluster("j", 2, 5), 3),
    ] {
        let mut rig = inferring(minimum - 1);
        rig.submit(&job);
        assert_eq!(rig.bound("j"), 0, "{}", job.object);
        rig.create(node("more").cpu(1));
        rig.wait(2.0);
        assert_eq!(rig.bound("j"), minimum, "{}", job.object);
    }
}

#[test]
fn without_the_setting_or_with_a_gang_of_its_own_the_owner_is_not_asked() {
    let mut rig = Rig::unthrottled();
    rig.create(node("n").cpu(2));
    rig.submit(&indexed_job("j", 4, 4));
    assert_eq!(rig.bound("j"), 2);

    let (mut rig, mut job) = (inferring(2), indexed_job("j", 4, 4));
    job.pods = job.pods.into_iter().map(|pod| pod.gang("pair", 2)).collect();
    rig.submit(&job);
    assert_eq!(rig.bound("j"), 2);
}

#[test]
fn a_pod_that_is_seen_before_its_owner_waits_for_it() {
    let (mut rig, job) = (inferring(4), pytorch_job("j", 2));
    rig.create_all(job.pods);
    rig.wait(2.0);
    rig.assert_waits("j-worker-0", "WaitingForGang", "takes its size from the pod's owner");
    rig.create(job.object);
    assert_eq!(rig.bound("j"), 3);
}

#[test]
fn each_group_of_a_leader_worker_set_is_a_gang() {
    let mut rig = inferring(7);
    rig.submit(&leader_worker_set("j", 3, 3));
    assert_eq!([rig.bound("j-0"), rig.bound("j-1"), rig.bound("j-2")], [3, 3, 0]);
}

#[test]
fn the_minimum_of_an_elastic_job_includes_its_head() {
    let (mut rig, mut job) = (inferring(8), ray_cluster("j", 2, 5));
    let head = job.pods.remove(0);
    rig.submit(&job);
    rig.assert_waits("j-gpu-worker-0", "WaitingForGang", r#"in the role "headgroup""#);
    rig.create(head);
    assert_eq!(rig.bound("j"), 6);
}

#[test]
fn pods_that_are_created_only_once_others_run_are_not_waited_for() {
    let in_order = json!({"spec": {"startupPolicy": {"startupPolicyOrder": "InOrder"}}});
    for (job, first) in [
        (patched(job_set("j", &[("setup", 1, 1), ("workers", 1, 3)]), in_order), 0..1),
        (patched(leader_worker_set("j", 1, 4), json!({"spec": {"startupPolicy": "LeaderReady"}})), 0..1),
        (patched(mpi_job("j", 3), json!({"spec": {"launcherCreationPolicy": "WaitForWorkersReady"}})), 1..4),
    ] {
        let mut rig = inferring(3);
        rig.submit(&OperatorJob { object: job.object.clone(), pods: job.pods[first.clone()].to_vec() });
        assert_eq!(rig.bound("j"), first.len(), "{}", job.object);
        rig.create_all((0..4).filter(|index| !first.contains(index)).map(|index| job.pods[index].clone()));
        rig.wait(600.0);
        assert_eq!((rig.bound("j"), rig.victims().len()), (first.len(), 0), "{}", job.object);
        rig.create(node("more").cpu(1));
        assert_eq!(rig.bound("j"), 4, "{}", job.object);
    }
}

#[test]
fn sparks_driver_and_executors_are_no_gang() {
    let mut rig = inferring(3);
    spark_pods("j", 5).into_iter().for_each(|pod| rig.create(pod));
    assert_eq!([rig.bound("j-driver"), rig.bound("j-exec")], [1, 2]);
}

#[test]
fn the_last_pods_of_a_job_run_though_they_are_fewer_than_its_gang() {
    let (mut rig, job) = (inferring(4), indexed_job("j", 4, 6));
    rig.submit(&job);
    // The finished pods have been deleted, so only the Job's status counts them.
    rig.end("j-");
    rig.patch(job.object, json!({"status": {"succeeded": 4}}));
    rig.create_all([job_pod("j", 4), job_pod("j", 5)]);
    assert_eq!(rig.bound("j"), 2);
}

#[test]
fn pods_that_kueue_holds_are_left_alone_and_go_where_it_sends_them() {
    let mut rig = Rig::with_racks(&[("a-r1", 1), ("a-r2", 1)], json!({"inferGangs": true}));
    let mut job = indexed_job("j", 2, 2);
    let admitted = |pod: Pod| {
        let pod = pod.annotation("kueue.x-k8s.io/workload", "job-j-1a2b3");
        pod.annotation("kueue.x-k8s.io/podset-preferred-topology", "example.com/not-in-berth")
            .spec(json!({"schedulingGates": [{"name": "kueue.x-k8s.io/topology"}]}))
    };
    job.pods = job.pods.into_iter().map(admitted).collect();
    rig.submit(&job);
    assert!(rig.calls.iter().all(|(_, call)| !matches!(call, Call::Status { .. } | Call::Bind { .. })));
    for (name, rack) in [("j-0", "r2"), ("j-1", "r1")] {
        rig.patch(pod(name), json!({"spec": {"schedulingGates": null, "nodeSelector": {RACK: rack}}}));
    }
    assert_eq!([rig.node_of("j-0"), rig.node_of("j-1")], ["a-r2-0", "a-r1-0"]);
}

#[test]
fn a_topology_on_the_job_holds_for_its_pods() {
    let mut rig = Rig::with_racks(&[("a-r1", 1), ("a-r2", 2)], json!({"inferGangs": true}));
    rig.submit(&patched(pytorch_job("j", 11), json!({"metadata": {"annotations": {REQUIRED: RACK}}})));
    assert!((0..11).all(|index| rack_of(&rig.node_of(&format!("j-worker-{index}"))) == "a-r2"));
}

#[test]
fn an_empty_group_of_volcanos_is_admitted_only_if_its_owner_names_a_profile() {
    let mut rig = inferring(1);
    let template = json!({"template": {"spec": {"schedulerName": "volcano"}}});
    let theirs = with(
        pytorch_job("theirs", 1).object,
        json!({"spec": {"pytorchReplicaSpecs": {"Master": template, "Worker": template}}}),
    );
    let (ours, gone) = (pytorch_job("ours", 1).object, pytorch_job("gone", 1).object);
    rig.create_all([ours.clone(), theirs.clone()]);
    let held = |name| with(pod_group(VOLCANO, name, 2), json!({"status": {"phase": "Pending"}}));
    rig.create_all([
        controlled_by(held("ours"), &ours),
        controlled_by(held("theirs"), &theirs),
        controlled_by(held("gone"), &gone),
        held("ownerless"),
    ]);
    rig.wait(600.0);
    let written = rig.calls.iter().filter_map(|(_, call)| match call {
        Call::Publish { key, update: StatusUpdate::Group(_) } => Some(key.name().1),
        _ => None,
    });
    assert_eq!(Vec::from_iter(written), ["ours"]);
    assert_eq!(rig.times(|call| matches!(call, Call::ReadGroupOwner { .. })).len(), 3);
}

fn task(count: usize, role: &str) -> Vec<Pod> {
    copies(count, &format!("g-{role}-"), |pod| pod.cpu(1).group(VOLCANO, "g").annotation("volcano.sh/task-spec", role))
}

#[test]
fn the_roles_minimums_are_ignored_when_they_come_to_more_than_min_member() {
    let mut rig = inferring(4);
    rig.create(with(pod_group(VOLCANO, "g", 3), json!({"spec": {"minTaskMember": {"worker": 6}}})));
    rig.create_all(task(6, "worker"));
    assert_eq!(rig.bound("g"), 4);
}

#[test]
fn each_role_gets_its_minimum_before_any_gets_more() {
    let mut rig = inferring(3);
    rig.create(with(pod_group(VOLCANO, "g", 3), json!({"spec": {"minTaskMember": {"ps": 2, "worker": 1}}})));
    rig.create_all([task(4, "worker"), task(1, "ps")].concat());
    rig.wait(2.0);
    rig.assert_waits("g-worker-0", "WaitingForGang", r#"needs 2 members in the role "ps""#);
    rig.create(task(2, "ps").remove(1));
    assert_eq!([rig.bound("g-ps"), rig.bound("g-worker")], [2, 1]);
}

#[test]
fn a_group_of_volcanos_gives_its_pods_a_queue_and_a_priority_but_no_system_priority() {
    for (value, evicted) in [(1000, 2), (2_000_000_000, 0)] {
        let mut rig = inferring(2);
        rig.create_all(["a", "research"].map(queue));
        rig.create_all(copies(2, "low", |pod| pod.cpu(1).queue("research")));
        rig.create(with(object("scheduling.k8s.io/v1", "PriorityClass", "", "high"), json!({"value": value})));
        rig.create_all(task(2, "worker"));
        rig.create(with(
            pod_group(VOLCANO, "g", 2),
            json!({"spec": {"queue": "research", "priorityClassName": "high"}}),
        ));
        rig.wait(5.0);
        assert_eq!((rig.victims().len(), rig.bound("g")), (evicted, evicted));
        assert_eq!(rig.report("research")["pools"]["default"]["used"]["cpu"], "2");
    }
}

#[test]
fn what_a_job_that_is_no_gang_cannot_have_is_said_on_its_pods() {
    for (key, value, why) in [
        (REQUIRED, RACK, "is in no gang; Coscheduling's inferGangs"),
        ("berth.dev/runtime", "soon", "on its job, berth.dev/runtime must be"),
    ] {
        let mut rig = Rig::with_racks(&[("a-r1", 2)], json!({}));
        rig.submit(&patched(indexed_job("j", 2, 2), json!({"metadata": {"annotations": {key: value}}})));
        rig.assert_waits("j-0", "Unsupported", why);
    }
}

#[test]
fn the_leaders_of_a_job_set_with_exclusive_placement_do_not_wait_for_their_followers() {
    let exclusive = json!({"metadata": {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}}});
    let (job, mut rig) = (patched(job_set("s", &[("w", 2, 3)]), exclusive), inferring(6));
    rig.create(job.object.clone());
    for (positions, bound) in [(&[0][..], 0), (&[3], 2), (&[1, 2, 4], 2), (&[5], 6)] {
        positions.iter().for_each(|position| rig.create(job.pods[*position].clone()));
        rig.wait(2.0);
        assert_eq!(rig.bound("s-"), bound, "after {positions:?}");
    }
}

#[test]
fn a_job_does_not_wait_for_indexes_that_have_failed_for_good() {
    let (job, mut rig) = (indexed_job("j", 5, 5), inferring(5));
    rig.create(with(job.object, json!({"status": {"succeeded": 1, "failedIndexes": "0,2-3"}})));
    rig.create(job_pod("j", 4));
    assert_eq!(rig.bound("j-"), 1);
}

#[test]
fn segments_go_by_the_workers_indexes_whoever_else_is_there() {
    let in_pairs = json!({"metadata": {"annotations": {"berth.dev/topology-segment": RACK, "berth.dev/topology-segment-size": "2"}}});
    let start = |job: OperatorJob| {
        let mut rig = Rig::with_racks(&[("a-r1", 2), ("a-r2", 2)], json!({"inferGangs": true}));
        let sized =
            |pod: Pod| if Value::from(pod.clone()).to_string().contains("launcher") { pod } else { pod.gpus(8) };
        let job = patched(OperatorJob { pods: job.pods.into_iter().map(sized).collect(), ..job }, in_pairs.clone());
        rig.submit(&job);
        (rig, job)
    };
    let rack = |rig: &Rig, name: &str| rack_of(&rig.node_of(name)).to_owned();

    let (rig, _) = start(mpi_job("m", 4));
    assert_eq!(
        [0, 2].map(|rank| rack(&rig, &format!("m-worker-{rank}"))),
        [1, 3].map(|rank| rack(&rig, &format!("m-worker-{rank}")))
    );

    let (mut rig, job) = start(job_set("s", &[("w", 2, 2)]));
    rig.succeed("s-w-0-0");
    rig.delete(pod("s-w-1-0"));
    rig.create(job.pods[2].clone());
    rig.wait(2.0);
    assert_eq!(rack(&rig, "s-w-1-0"), rack(&rig, "s-w-1-1"));
}

#[test]
fn a_pod_groups_queue_that_only_volcano_has_is_ignored() {
    let mut rig = inferring(1);
    rig.create_all([queue("own").into(), with(pod_group(VOLCANO, "g", 1), json!({"spec": {"queue": "volcanos"}}))]);
    rig.create(pod("p").cpu(1).group(VOLCANO, "g"));
    assert_eq!((rig.bound("p"), &rig.report("own")["pools"]["default"]["used"]["cpu"]), (1, &json!("1")));
}
