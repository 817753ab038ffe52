//! Which pods make an autoscaler add nodes.

use berth_e2e::{
    items, node, pod,
    storage::{claim, class},
    tenancy::queue,
    text,
};
use serde_json::{Value, json};

use super::rig::{Rig, copies, is_bind};
use crate::model::Kind;

const POOL: &str = "berth.dev/pool";

impl Rig {
    /// cluster-autoscaler and Karpenter both add nodes for an unbound pod that is `Unschedulable` and not nominated.
    pub fn asking_for_nodes(&self) -> Vec<&str> {
        let is_unschedulable =
            |it: &Value| it["type"] == "PodScheduled" && it["status"] == "False" && it["reason"] == "Unschedulable";
        let asks = |pod: &&Value| {
            pod["spec"]["nodeName"].is_null()
                && pod["status"]["nominatedNodeName"].is_null()
                && items(&pod["status"]["conditions"]).iter().any(is_unschedulable)
        };
        self.store.of(Kind::Pod).filter(asks).map(|pod| text(&pod["metadata"]["name"])).collect()
    }

    /// Adds a node of one CPU for each pod that asks, until none does. Returns how many it has added.
    fn autoscale(&mut self, pool: Option<&str>) -> usize {
        let mut added = 0;
        for _ in 0..10 {
            self.wait(20.0);
            for _ in 0..self.asking_for_nodes().len() {
                added += 1;
                let new = node(&format!("added-{added}")).cpu(1);
                self.create(pool.iter().fold(new, |node, pool| node.label(POOL, pool)));
            }
        }
        added
    }
}

#[test]
fn as_many_pods_ask_for_nodes_as_their_queues_limit_would_let_start() {
    let mut rig = Rig::unthrottled();
    rig.create_all([Value::from(node("n").cpu(2)), queue("q").max("cpu", 4).into()]);
    rig.create_all(copies(100, "p", |pod| pod.queue("q").cpu(1)));
    assert_eq!((rig.bound("p"), rig.asking_for_nodes()), (2, vec!["p2", "p3"]));
    rig.assert_waits("p99", "QueueLimit", "the queue \"q\" is limited to 4 cpu");

    rig.delete(pod("p2"));
    rig.create(pod("urgent").queue("q").cpu(1).priority(1).spec(json!({"preemptionPolicy": "Never"})));
    rig.wait(5.0);
    assert_eq!(rig.asking_for_nodes(), ["p3", "urgent"]);
    assert_eq!((rig.autoscale(None), rig.binds().len()), (2, 4));
}

#[test]
fn a_limit_that_grows_with_the_pool_asks_for_nodes() {
    let mut rig = Rig::new();
    rig.create_all([Value::from(node("n").cpu(2)), queue("q").spec(json!({"maxUserPercent": 50})).into()]);
    rig.create_all(copies(2, "p", |pod| pod.queue("q").cpu(1)));
    rig.assert_waits("p1", "Unschedulable", "maxUserPercent");
    assert_eq!((rig.autoscale(None), rig.bound("p")), (2, 2));
}

#[test]
fn a_pod_at_its_limit_in_one_pool_asks_for_nodes_in_another_that_is_scaled_to_zero() {
    let pools = json!({"reserved": {"max": {"cpu": "1"}}, "spot": {"max": {"cpu": "2"}}});
    let mut rig = Rig::new();
    rig.create_all([
        Value::from(node("n").cpu(8).label(POOL, "reserved")),
        queue("q").spec(json!({"pools": pools})).into(),
    ]);
    rig.create(pod("tied").queue("q").cpu(2).node_selector(POOL, "reserved"));
    rig.create_all(copies(5, "p", |pod| pod.queue("q").cpu(1)));
    assert_eq!(rig.asking_for_nodes(), ["p1", "p2"]);
    assert_eq!((rig.autoscale(Some("spot")), rig.bound("p")), (2, 3));
}

#[test]
fn a_gang_asks_for_nodes_only_when_it_is_complete_and_within_its_limit() {
    let mut rig = Rig::new();
    rig.create(queue("q").max("cpu", 5));
    let gang = |name: &'static str, count| copies(count, name, move |pod| pod.queue("q").cpu(1).gang(name, 3));
    rig.create_all([gang("short", 2), gang("first", 3), gang("second", 3)].concat());
    assert_eq!(rig.asking_for_nodes(), ["first0", "first1", "first2"]);
    assert_eq!((rig.autoscale(None), rig.bound("first"), rig.binds().len()), (3, 3, 3));
}

#[test]
fn a_gang_with_a_reservation_and_the_pod_that_this_keeps_out_both_ask_for_nodes() {
    let mut rig = Rig::new();
    rig.create(node("n").cpu(3));
    rig.create(pod("running").cpu(1).annotation("berth.dev/runtime", "1h"));
    rig.create_all(copies(3, "g", |pod| pod.cpu(1).gang("g", 3)));
    rig.create(pod("later").cpu(1).annotation("berth.dev/runtime", "2h").annotation("berth.dev/preemptible", "false"));
    rig.wait(5.0);
    assert_eq!(rig.asking_for_nodes(), ["g0", "g1", "g2", "later"]);
}

#[test]
fn a_pod_that_preempts_or_waits_for_a_volume_shows_its_node_and_asks_for_none() {
    let mut rig = Rig::new();
    rig.create_all([
        node("a").cpu(2).into(),
        pod("low").cpu(1).on("a").into(),
        class("dynamic", "csi.example"),
        claim("data", "dynamic", 1),
    ]);
    rig.create(pod("db").cpu(1).priority(9).claim("data"));
    rig.holds = |call| {
        is_bind(call) || matches!(call, crate::engine::Call::Evict { step: crate::engine::EvictStep::Delete, .. })
    };
    rig.create(pod("high").cpu(1).priority(5));
    rig.wait(1.0);
    assert_eq!(([rig.nomination("db"), rig.nomination("high")], rig.asking_for_nodes()), ([Some("a"); 2], vec![]));
    rig.delete(claim("data", "", 0));
    rig.wait(1.0);
    assert_eq!(rig.nomination("db"), None);
}

#[test]
fn a_pod_that_no_new_node_helps_does_not_keep_the_rest_of_its_queue_from_asking() {
    for (stuck, turns) in [(pod("stuck").claim("missing"), ["healthy", "stuck"]), (pod("stuck"), ["stuck", "healthy"])]
    {
        let mut rig = Rig::new();
        rig.create_all([Value::from(node("n").cpu(4)), queue("q").max("cpu", 8).into()]);
        rig.create(pod("filler").cpu(4).priority(9).on("n"));
        rig.create_all([stuck.cpu(4), pod("healthy").cpu(1)]);
        rig.wait(5.0);
        assert_eq!(rig.asking_for_nodes(), [turns[0]]);
        rig.wait(15.0 * 60.0);
        assert_eq!(rig.asking_for_nodes(), [turns[1]]);
    }
}

#[test]
fn the_members_above_a_gangs_minimum_go_on_asking_once_it_has_started() {
    let mut rig = Rig::new();
    rig.create(queue("q").max("cpu", 8));
    rig.create_all(copies(8, "g", |pod| pod.queue("q").cpu(1).gang("g", 4)));
    rig.wait(5.0);
    rig.create(node("n").cpu(4));
    rig.wait(5.0);
    assert_eq!((rig.bound("g"), rig.asking_for_nodes().len()), (4, 4));
}
