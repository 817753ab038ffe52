//! Gangs that ask to be in one rack or block, in few of them, or in segments.

use std::collections::BTreeMap;

use berth_e2e::{
    Pod, node, pod,
    storage::with,
    tenancy::{NATIVE, VOLCANO, pod_group},
    training::{self, BLOCK, PREFERRED, RACK, REQUIRED, RUNTIME, SEGMENTS_OF_FOUR, rack_of, racks, trainers},
};
use serde_json::{Value, json};

use super::rig::Rig;
use crate::fixtures;

const THREE_RACKS: [(&str, usize); 3] = [("a-r4", 4), ("a-r6", 6), ("a-r8", 8)];

impl Rig {
    /// `args` are Coscheduling's, beside the levels.
    pub fn with_racks(sizes: &[(&str, usize)], args: Value) -> Self {
        let mut rig = Self::with(fixtures::config(&training::config(args)));
        rig.create_all(racks(sizes));
        rig
    }

    /// The rack of each rank of a gang.
    fn racks_of(&self, gang: &str, size: usize) -> Vec<String> {
        (0..size).map(|rank| rack_of(&self.node_of(&format!("{gang}-{rank}"))).to_owned()).collect()
    }

    /// As in `a-r1: 2, a-r2: 1`.
    fn spread_of(&self, gang: &str, size: usize) -> String {
        let mut counts = BTreeMap::<String, usize>::new();
        self.racks_of(gang, size).into_iter().for_each(|rack| *counts.entry(rack).or_default() += 1);
        Vec::from_iter(counts.iter().map(|(rack, count)| format!("{rack}: {count}"))).join(", ")
    }
}

fn cluster(sizes: &[(&str, usize)]) -> Rig {
    Rig::with_racks(sizes, json!({}))
}

fn occupant(node: &str) -> Pod {
    pod(&format!("on-{node}")).gpus(8).on(node)
}

#[test]
fn a_required_rack_is_the_fullest_that_fits_in_every_spelling() {
    for key in [REQUIRED, "kueue.x-k8s.io/podset-required-topology", "kai.scheduler/topology-required-placement"] {
        let mut rig = cluster(&THREE_RACKS);
        rig.create_all(trainers("g", 5, &[(key, RACK)]));
        assert_eq!(rig.spread_of("g", 5), "a-r6: 5", "{key}");
    }
    for (api, patch) in [
        (VOLCANO, json!({"spec": {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}})),
        (VOLCANO, json!({"spec": {"networkTopology": {"mode": "hard", "highestTierName": "rack"}}})),
        (VOLCANO, json!({"metadata": {"annotations": {REQUIRED: RACK}}})),
        (NATIVE, json!({"spec": {"schedulingConstraints": {"topology": [{"key": RACK}]}}})),
    ] {
        let mut rig = cluster(&THREE_RACKS);
        rig.create(with(pod_group(api, "g", 5), patch.clone()));
        rig.create_all((0..5).map(|rank| pod(&format!("g-{rank}")).gpus(8).group(api, "g")));
        assert_eq!(rig.spread_of("g", 5), "a-r6: 5", "{patch}");
    }
}

#[test]
fn a_preferred_rack_uses_as_few_as_can_be_in_every_spelling() {
    for key in [PREFERRED, "kueue.x-k8s.io/podset-preferred-topology", "kai.scheduler/topology-preferred-placement"] {
        let mut rig = cluster(&THREE_RACKS);
        rig.create_all(trainers("g", 10, &[(key, RACK)]));
        assert_eq!(rig.spread_of("g", 10), "a-r4: 2, a-r8: 8", "{key}");
    }
    let mut rig = cluster(&THREE_RACKS);
    rig.create(with(pod_group(VOLCANO, "g", 10), json!({"spec": {"networkTopology": {"mode": "soft"}}})));
    rig.create_all((0..10).map(|rank| pod(&format!("g-{rank}")).gpus(8).group(VOLCANO, "g")));
    assert_eq!(rig.spread_of("g", 10), "a-r4: 2, a-r8: 8");
}

#[test]
fn a_gang_larger_than_any_rack_says_so_at_once_and_holds_nothing() {
    let mut rig = cluster(&THREE_RACKS);
    rig.create_all(trainers("g", 9, &[(REQUIRED, RACK)]).into_iter().map(|pod| pod.priority(100)));
    rig.assert_waits("g-8", "Unschedulable", "the best rack holds 8 of 9 members (a/r8)");
    rig.assert_waits("g-0", "Unschedulable", "It would not fit even if the nodes were empty.");
    rig.wait(600.0);
    rig.create_all(trainers("all", 18, &[]));
    rig.wait(600.0);
    assert_eq!((rig.bound("g-"), rig.bound("all"), rig.victims().len()), (0, 18, 0));
}

#[test]
fn racks_of_one_name_in_two_blocks_are_two_racks() {
    let mut rig = cluster(&[("a-r1", 2), ("b-r1", 2)]);
    rig.create_all(trainers("g", 4, &[(REQUIRED, RACK)]));
    rig.assert_waits("g-0", "Unschedulable", "the best rack holds 2 of 4");
    rig.create_all(racks(&[("b-r1", 4)]));
    assert_eq!(rig.spread_of("g", 4), "b-r1: 4");
}

#[test]
fn each_segment_is_in_one_rack_in_every_spelling() {
    let kueue = [("kueue.x-k8s.io/podset-slice-required-topology", RACK), ("kueue.x-k8s.io/podset-slice-size", "4")];
    for ask in [SEGMENTS_OF_FOUR, kueue] {
        let mut rig = cluster(&[("a-r1", 5), ("a-r2", 3)]);
        rig.create_all(trainers("g", 8, &ask));
        rig.assert_waits("g-7", "Unschedulable", "each run of 4 ranks in one rack");

        let mut rig = cluster(&[("a-r1", 4), ("a-r2", 4)]);
        rig.create_all(trainers("g", 8, &ask).into_iter().rev());
        assert_eq!(rig.racks_of("g", 8), [["a-r1"; 4], ["a-r2"; 4]].concat());
    }
}

#[test]
fn segments_stay_within_a_required_block() {
    let mut rig = cluster(&[("a-r1", 4), ("a-r2", 3), ("a-r3", 3), ("b-r1", 5), ("b-r2", 7)]);
    rig.create_all(trainers("g", 8, &[SEGMENTS_OF_FOUR[0], SEGMENTS_OF_FOUR[1], (REQUIRED, BLOCK)]));
    assert_eq!(rig.spread_of("g", 8), "b-r1: 4, b-r2: 4");
}

#[test]
fn neighbouring_ranks_get_neighbouring_nodes() {
    let mut rig = cluster(&[("a-r1", 4), ("a-r2", 4), ("a-r3", 4)]);
    rig.create_all(trainers("g", 12, &[(REQUIRED, BLOCK)]).into_iter().rev());
    let nodes = Vec::from_iter((0..12).map(|rank| rig.node_of(&format!("g-{rank}"))));
    assert!(nodes.is_sorted(), "{nodes:?}");
}

#[test]
fn a_replacement_and_a_member_above_the_minimum_join_their_gangs_rack() {
    let mut rig = cluster(&[("a-r1", 3), ("a-r2", 8)]);
    let members = trainers("g", 3, &[(REQUIRED, RACK)]);
    rig.create_all(members.clone());
    let lost = rig.node_of("g-1");
    rig.patch(node(&lost), json!({"spec": {"unschedulable": true}}));
    rig.delete(pod("g-1"));
    rig.create(members[1].clone());
    rig.assert_waits("g-1", "Unschedulable", "the rack of its other members");
    rig.patch(node(&lost), json!({"spec": {"unschedulable": null}}));
    assert_eq!(rig.spread_of("g", 3), "a-r1: 3");

    rig.create(members[0].clone().with(json!({"metadata": {"name": "g-3"}})));
    rig.assert_waits("g-3", "Unschedulable", "the rack of its other members");
    rig.create_all(racks(&[("a-r1", 4)]));
    assert_eq!(rig.spread_of("g", 4), "a-r1: 4");
}

#[test]
fn evictions_all_lie_in_the_rack_where_they_cost_least() {
    let mut rig = cluster(&[("a-r1", 4), ("a-r2", 4), ("a-r3", 4)]);
    let busy = ["a-r1-0", "a-r1-1", "a-r1-2", "a-r2-0", "a-r2-1"].map(occupant);
    rig.create_all(busy.into_iter().chain([occupant("a-r3-0").priority(1000)]));
    rig.create_all(trainers("g", 4, &[(REQUIRED, RACK)]).into_iter().map(|pod| pod.priority(100)));
    rig.wait(5.0);
    assert_eq!((rig.victims(), &*rig.spread_of("g", 4)), (vec!["on-a-r2-0", "on-a-r2-1"], "a-r2: 4"));
}

#[test]
fn a_gang_in_segments_evicts_only_what_completes_its_segments() {
    let mut rig = cluster(&[("a-r1", 5), ("a-r2", 4), ("a-r3", 4)]);
    rig.create_all(["a-r2-0", "a-r3-0", "a-r3-1"].map(occupant));
    rig.create_all(trainers("g", 8, &SEGMENTS_OF_FOUR).into_iter().map(|pod| pod.priority(100)));
    rig.wait(5.0);
    assert_eq!((rig.victims(), &*rig.spread_of("g", 8)), (vec!["on-a-r2-0"], "a-r1: 4, a-r2: 4"));
}

#[test]
fn room_is_reserved_in_the_rack_that_is_free_first() {
    let mut rig = cluster(&[("a-r1", 2), ("a-r2", 2)]);
    let busy =
        |node, runtime| occupant(node).node_selector("kubernetes.io/hostname", node).annotation(RUNTIME, runtime);
    rig.create_all([busy("a-r1-0", "2h"), busy("a-r2-0", "1h")].map(|pod| pod.spec(json!({"nodeName": null}))));
    rig.create_all(trainers("g", 2, &[(REQUIRED, RACK)]));
    rig.wait(2.0);
    rig.assert_waits(
        "g-0",
        "Unschedulable",
        "It should start at 2027-01-15T09:00:00Z. Room that comes free on node a-r2-",
    );
    rig.create(pod("endless").gpus(8));
    assert_eq!(rig.node_of("endless"), "a-r1-1");
}

#[test]
fn an_ask_that_can_never_be_met_is_named_at_once() {
    let asks: [(&[(&str, &str)], &str); 6] = [
        (
            &[(REQUIRED, "example.com/row")],
            r#"the topology level "example.com/row", but Coscheduling's topologyLevels are"#,
        ),
        (&[(PREFERRED, "row")], r#"the topology level "row""#),
        (&SEGMENTS_OF_FOUR[..1], "needs both a level and a size"),
        (&[SEGMENTS_OF_FOUR[0], ("berth.dev/topology-segment-size", "0")], r#"a whole number above 0, not "0""#),
        (&[(RUNTIME, "2 days")], r#"berth.dev/runtime must be a duration such as 90m or 2h, not "2 days""#),
        (&[("berth.dev/preemptible", "yes")], r#"must be "true" or "false", not "yes""#),
    ];
    for (ask, message) in asks {
        let mut rig = cluster(&THREE_RACKS);
        rig.create_all(trainers("g", 2, ask));
        rig.assert_waits("g-1", "Unsupported", message);
    }
    let mut rig = cluster(&THREE_RACKS);
    rig.create(pod("lone").annotation(REQUIRED, RACK));
    rig.assert_waits("lone", "Unsupported", "is in no gang");
}

#[test]
fn a_node_without_the_label_is_in_no_rack() {
    let mut rig = cluster(&[("a-r1", 1)]);
    rig.create_all(["x", "y"].map(|name| node(name).gpus(8)));
    rig.create_all(trainers("g", 2, &[(REQUIRED, RACK)]));
    rig.assert_waits("g-0", "Unschedulable", "holds 1 of 2");
    rig.patch(node("x"), json!({"metadata": {"labels": {BLOCK: "a", RACK: "r1"}}}));
    assert_eq!(rig.bound("g-"), 2);
}

#[test]
fn each_of_volcanos_subgroups_is_whole_and_in_one_rack() {
    let mut rig = cluster(&[("a-r1", 3), ("a-r2", 3), ("a-r3", 1)]);
    let policy = json!({
        "name": "task", "subGroupSize": 2, "minSubGroups": 2, "labelSelector": {"matchLabels": {"volcano.sh/task-spec": "task"}},
        "matchLabelKeys": ["volcano.sh/partition-id"], "networkTopology": {"mode": "hard", "highestTierAllowed": 1},
    });
    rig.create(with(pod_group(VOLCANO, "g", 4), json!({"spec": {"subGroupPolicy": [policy]}})));
    let member = |rank: usize| {
        let pod = pod(&format!("g-{rank}")).gpus(8).group(VOLCANO, "g").label("volcano.sh/task-spec", "task");
        pod.label("volcano.sh/partition-id", &(rank / 2).to_string())
    };
    rig.create_all([0, 1, 2, 4].map(member));
    rig.wait(2.0);
    rig.assert_waits("g-0", "WaitingForGang", "needs 2 whole subgroups");
    rig.create_all([3, 5].map(member));
    let racks = rig.racks_of("g", 4);
    assert!(racks[0] == racks[1] && racks[2] == racks[3], "{racks:?}");
    assert_eq!(rig.bound("g-"), 4);
}

#[test]
fn a_member_with_a_selector_of_its_own_does_not_hide_the_nodes_of_the_others() {
    let mut rig = cluster(&[("a-r1", 4)]);
    let mut members = trainers("g", 4, &[(REQUIRED, RACK)]);
    members[0] = members[0].clone().node_selector("kubernetes.io/hostname", "a-r1-2");
    rig.create_all(members);
    assert_eq!((rig.bound("g-"), rig.node_of("g-0")), (4, "a-r1-2".into()));

    let mut rig = cluster(&[("a-r1", 1)]);
    rig.create(node("unracked").cpu(64));
    let head = pod("g-head").cpu(32).node_selector("kubernetes.io/hostname", "unracked").gang("g", 2);
    rig.create_all([head.clone(), pod("g-worker").cpu(1).gang("g", 2).annotation(REQUIRED, RACK)]);
    rig.delete(head.clone());
    rig.create(head);
    assert_eq!([rig.node_of("g-head"), rig.node_of("g-worker")], ["unracked", "a-r1-0"]);
}
