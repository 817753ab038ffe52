//! Expected starts, and the work that may use reserved nodes until then. The rig starts at 08:00.

use berth_e2e::{
    Pod, budget, config,
    operators::indexed_job,
    pod,
    storage::with,
    tenancy::queue,
    training::{self, RUNTIME, trainers},
};
use serde_json::{Value, json};

use super::rig::Rig;
use crate::fixtures;

const MINUTE: f64 = 60.0;
const LICENCE: &str = "example.com/licence";

fn job(name: &str, runtime: &str) -> Pod {
    pod(name).gpus(8).annotation(RUNTIME, runtime)
}

impl Rig {
    /// Deletes the pods whose names start with `prefix`, all at once.
    pub fn end(&mut self, prefix: &str) {
        let is_meant =
            |it: &&Value| it["kind"] == "Pod" && berth_e2e::text(&it["metadata"]["name"]).starts_with(prefix);
        let pods = Vec::from_iter(self.store.all().filter(is_meant).cloned());
        self.stall_watches();
        pods.into_iter().for_each(|pod| self.delete(pod));
        self.resume_watches();
    }

    fn assert_start(&self, name: &str, place: usize, time: &str) {
        let notice = format!("It is number {place} in line. It should start at 2027-01-15T{time}:00Z.");
        self.assert_waits(name, "Unschedulable", &notice);
    }
}

/// Two of four nodes are busy until 09:00, and a gang that runs for an hour needs all four.
fn gang_waits(args: Value) -> Rig {
    let mut rig = Rig::with_racks(&[("a-r1", 4)], args);
    rig.create_all([job("busy-0", "1h"), job("busy-1", "1h")]);
    rig.create_all(trainers("g", 4, &[(RUNTIME, "1h")]));
    rig.wait(1.0);
    rig
}

#[test]
fn a_short_job_starts_now_the_gang_on_time_and_a_long_job_after_it() {
    let mut rig = gang_waits(json!({}));
    rig.assert_start("g-3", 1, "09:00");
    rig.create_all([job("long", "90m"), job("short", "30m")]);
    assert_eq!([rig.bound("short"), rig.bound("long")], [1, 0]);
    rig.assert_start("long", 2, "10:00");
    rig.wait(30.0 * MINUTE);
    rig.end("short");
    rig.wait(30.0 * MINUTE - 1.0);
    assert_eq!([rig.bound("g-"), rig.bound("long")], [0, 0]);
    rig.end("busy");
    assert_eq!([rig.bound("g-"), rig.bound("long")], [4, 0]);
    rig.wait(60.0 * MINUTE);
    rig.end("g-");
    assert_eq!((rig.bound("long"), rig.victims().len()), (1, 0));
}

#[test]
fn a_deadline_of_the_pod_or_of_its_job_is_a_bound_and_comes_before_an_estimate() {
    let mut rig = gang_waits(json!({}));
    let deadline = |seconds: u32| json!({"spec": {"activeDeadlineSeconds": seconds}});
    rig.create_all([pod("endless").gpus(8), job("optimist", "1m").with(deadline(7200))]);
    rig.create(pod("own").gpus(8).with(deadline(600)));
    let batch = indexed_job("batch", 1, 1);
    rig.create(with(batch.object, deadline(600)));
    rig.create(batch.pods[0].clone().gpus(8));
    assert_eq!(["endless", "optimist", "own", "batch"].map(|name| rig.bound(name)), [0, 0, 1, 1]);
}

#[test]
fn a_backfilled_pod_that_overruns_is_evicted_only_once_it_blocks_the_start() {
    let mut rig = gang_waits(json!({}));
    rig.create(job("overrun", "10m"));
    rig.wait(65.0 * MINUTE);
    // The busy pods have overrun too, but were not backfilled.
    assert_eq!((rig.bound("overrun"), rig.victims().len()), (1, 0));
    rig.end("busy");
    rig.wait(1.0);
    assert_eq!((rig.victims(), rig.bound("g-")), (vec!["overrun"], 4));
    assert!(
        rig.event_notes("overrun").iter().any(|note| note.contains("backfill")),
        "{:?}",
        rig.event_notes("overrun")
    );
}

#[test]
fn a_backfilled_pod_keeps_its_promised_time_when_the_others_end_early() {
    let mut rig = gang_waits(json!({}));
    rig.create(job("short", "30m"));
    rig.wait(10.0 * MINUTE);
    rig.end("busy");
    rig.wait(19.0 * MINUTE);
    assert_eq!((rig.victims().len(), rig.bound("g-")), (0, 0));
    rig.assert_waits("g-0", "Unschedulable", "It should start at 2027-01-15T08:30:0");
    rig.wait(2.0 * MINUTE);
    assert_eq!((rig.victims(), rig.bound("g-")), (vec!["short"], 4));
}

#[test]
fn a_preemptible_pod_uses_reserved_nodes_and_gives_way_even_after_a_failover() {
    let mut rig = gang_waits(json!({}));
    rig.create(pod("spot").gpus(8).annotation("berth.dev/preemptible", "true"));
    rig.wait(20.0 * MINUTE);
    rig.fail_over(fixtures::config(&training::config(json!({}))));
    rig.wait(20.0 * MINUTE);
    assert_eq!((rig.bound("spot"), rig.victims().len()), (1, 0));
    rig.assert_start("g-0", 1, "09:00");
    rig.end("busy");
    rig.wait(1.0);
    assert_eq!((rig.victims(), rig.bound("g-")), (vec!["spot"], 4));
}

#[test]
fn a_pod_under_a_budget_is_neither_backfilled_on_its_word_nor_evicted_for_the_start() {
    let mut rig = gang_waits(json!({}));
    let spot = |name: &str| pod(name).gpus(8).label("app", "spot").annotation("berth.dev/preemptible", "true");
    rig.create(spot("before"));
    rig.create(with(budget("spot", 1), json!({"status": {"disruptionsAllowed": 0}})));
    rig.create(spot("after"));
    rig.patch(pod("before"), json!({"status": {"phase": "Running"}}));
    rig.end("busy");
    rig.wait(5.0 * MINUTE);
    assert_eq!([rig.bound("before"), rig.bound("after"), rig.victims().len()], [1, 0, 0]);
}

#[test]
fn the_first_gangs_each_get_a_start_and_the_rest_a_place() {
    let mut rig = gang_waits(json!({"reservationDepth": 2}));
    for name in ["second", "third"] {
        rig.wait(5.0);
        rig.create_all(trainers(name, 4, &[(RUNTIME, "30m")]));
    }
    rig.wait(5.0);
    rig.assert_start("g-0", 1, "09:00");
    rig.assert_start("second-0", 2, "10:00");
    rig.assert_waits("third-0", "Unschedulable", "It is number 3 in line.");
    rig.wait(60.0 * MINUTE - 16.0);
    rig.end("busy");
    rig.wait(MINUTE);
    rig.assert_start("second-0", 1, "10:00");
    rig.assert_start("third-0", 2, "10:30");
}

#[test]
fn a_pod_with_no_bound_is_named_and_room_is_kept_only_after_a_wait_that_a_failover_does_not_restart() {
    let mut rig = Rig::with_racks(&[("a-r1", 2)], json!({}));
    rig.create(pod("endless").gpus(8));
    let created = json!({"metadata": {"creationTimestamp": "2027-01-15T08:00:00Z"}});
    rig.create_all(trainers("g", 2, &[]).into_iter().map(|pod| pod.with(created.clone())));
    rig.wait(200.0);
    rig.assert_waits("g-0", "Unschedulable", "the running pod default/endless has no bound on its run time");
    rig.create(pod("early").gpus(8));
    assert_eq!(rig.bound("early"), 1);
    rig.fail_over(fixtures::config(&training::config(json!({}))));
    rig.wait(101.0);
    rig.end("early");
    rig.create(job("late", "1m"));
    rig.assert_waits("late", "Unschedulable", "Room is reserved for the gang default/g.");
}

#[test]
fn one_teams_backlog_does_not_fill_the_front_of_the_line() {
    let mut rig = Rig::with_racks(&[("a-r1", 2)], json!({"reservationDepth": 2}));
    rig.create_all(["a", "b"].map(queue));
    rig.create_all(trainers("busy", 2, &[(RUNTIME, "1h")]).into_iter().map(|pod| pod.queue("a")));
    for (name, team) in [("a1", "a"), ("a2", "a"), ("a3", "a"), ("b1", "b")] {
        rig.create_all(trainers(name, 2, &[(RUNTIME, "1h")]).into_iter().map(|pod| pod.queue(team)));
        rig.wait(5.0);
    }
    rig.wait(MINUTE);
    rig.assert_waits("b1-0", "Unschedulable", "It is number 2 in line. It should start at");
    rig.assert_waits("a2-0", "Unschedulable", "It is number 3 in line.");
}

#[test]
fn a_pod_of_higher_priority_does_not_wait_in_line() {
    let mut rig = gang_waits(json!({}));
    rig.create(pod("urgent").gpus(8).priority(100));
    rig.wait(MINUTE);
    assert_eq!((rig.bound("urgent"), rig.victims().len()), (1, 0));
    rig.assert_waits("g-0", "Unschedulable", "the running pod default/urgent has no bound");
}

#[test]
fn a_new_leader_keeps_a_reservation_from_a_pod_that_it_tries_before_the_owner() {
    let mut rig = gang_waits(json!({}));
    (0..4).for_each(|rank| {
        rig.patch(pod(&format!("g-{rank}")), json!({"metadata": {"creationTimestamp": "2027-01-15T08:00:00Z"}}));
    });
    rig.wait(60.0);
    rig.create(job("a-long-one", "5h"));
    rig.fail_over(fixtures::config(&training::config(json!({}))));
    rig.wait(10.0);
    rig.assert_waits("a-long-one", "Unschedulable", "Room is reserved for the gang default/g.");
    rig.assert_start("g-0", 1, "09:00");
}

#[test]
fn a_gang_with_segments_is_planned_after_the_job_ahead_of_it() {
    for runtime in ["2h", "10m"] {
        let mut rig = gang_waits(json!({}));
        rig.create_all(trainers("s", 4, &[&training::SEGMENTS_OF_FOUR[..], &[(RUNTIME, runtime)]].concat()));
        rig.wait(5.0);
        rig.assert_start("g-0", 1, "09:00");
        rig.assert_start("s-0", 2, "10:00");
    }
}

#[test]
fn a_backfilled_pod_does_not_give_way_to_a_job_of_lower_priority() {
    let mut rig = Rig::with_racks(&[("a-r1", 1)], json!({}));
    let spot = pod("spot").gpus(8).priority(100).annotation("berth.dev/preemptible", "true");
    rig.create(spot.annotation("berth.dev/backfilled", "true").on("a-r1-0"));
    rig.create(job("low", "1h"));
    rig.wait(10.0 * MINUTE);
    assert!(rig.victims().is_empty());
}

/// Each node lists one licence, which the filter ignores.
fn with_ignored_licences() -> Rig {
    let ignoring = json!({"ignoredResources": [LICENCE]});
    let profile = config::with_args(config::spreading(config::SPREAD), "NodeResourcesFit", &ignoring);
    let mut rig = Rig::with(fixtures::config(&config::unthrottled(&[profile])));
    rig.create_all(["a", "b"].map(|name| berth_e2e::node(name).gpus(8).resource(LICENCE, 1)));
    rig
}

fn licensed(pod: Pod, gpus: u64) -> Pod {
    let amounts = json!({LICENCE: "1", "nvidia.com/gpu": gpus.to_string()});
    pod.spec(
        json!({"containers": [{"name": "c", "image": "i", "resources": {"requests": amounts, "limits": amounts}}]}),
    )
}

#[test]
fn an_ignored_resource_does_not_delay_an_expected_start() {
    let mut rig = with_ignored_licences();
    rig.create_all([job("soon", "1h").on("a"), job("later", "2h").on("b")]);
    rig.create(licensed(job("holder", "5h"), 0).on("a"));
    rig.create(licensed(job("waiting", "1h"), 8));
    rig.wait(1.0);
    rig.assert_start("waiting", 1, "09:00");
}

#[test]
fn an_ignored_resource_does_not_make_a_gang_too_large_to_preempt() {
    let mut rig = with_ignored_licences();
    rig.create_all(["a", "b"].map(|node| pod(&format!("low-{node}")).gpus(8).on(node)));
    rig.create_all(trainers("g", 4, &[]).into_iter().map(|pod| licensed(pod, 4).priority(100)));
    rig.wait(60.0);
    assert_eq!((rig.victims().len(), rig.bound("g-")), (2, 4));
}
