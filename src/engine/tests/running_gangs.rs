//! Gangs that have started: their members succeed, fail, lose nodes, and are in the way of others.

use berth_e2e::{
    Pod, node, pod,
    tenancy::queue,
    training::{self, trainers},
};
use serde_json::json;

use super::rig::{Rig, copies};
use crate::fixtures;

fn member(name: &str) -> Pod {
    pod(name).cpu(1).gang("g", 3).owner("Job", "g")
}

fn running_gang() -> Rig {
    let mut rig = Rig::unthrottled();
    rig.create(node("n").cpu(3));
    rig.create_all(["g0", "g1", "g2"].map(member));
    rig
}

#[test]
fn members_that_have_succeeded_count_toward_the_minimum_even_for_a_new_leader() {
    for (succeeded, has_failed_over) in [(2, false), (1, false), (2, true), (1, true)] {
        let mut rig = running_gang();
        (0..succeeded).for_each(|index| rig.succeed(&format!("g{index}")));
        (succeeded..3).for_each(|index| rig.delete(pod(&format!("g{index}"))));
        if has_failed_over {
            rig.fail_over(fixtures::config(&training::config(json!({}))));
        }
        rig.create_all((succeeded..3).map(|index| member(&format!("replacement{index}"))));
        assert_eq!(rig.bound("replacement"), 3 - succeeded);
    }
}

#[test]
fn the_replacements_still_start_together() {
    let mut rig = running_gang();
    rig.succeed("g0");
    rig.end("g1");
    rig.end("g2");
    rig.create(member("replacement1"));
    rig.wait(5.0);
    rig.assert_waits("replacement1", "WaitingForGang", "1 of 2 members exists");
}

#[test]
fn the_pods_of_an_earlier_job_with_the_same_gang_name_do_not_count() {
    let mut rig = running_gang();
    ["g0", "g1", "g2"].into_iter().for_each(|name| rig.succeed(name));
    rig.create(member("next0").owner("Job", "next"));
    rig.wait(5.0);
    rig.assert_waits("next0", "WaitingForGang", "1 of 3 members exists");
}

#[test]
fn a_gang_that_has_lost_a_node_is_called_broken_and_a_setting_releases_it() {
    for (args, released) in [(json!({}), vec![]), (json!({"releaseBrokenGangsAfter": "10m"}), vec!["g-0", "g-1"])] {
        let mut rig = Rig::with_racks(&[("a-r1", 3)], args);
        let members = trainers("g", 3, &[]);
        rig.create_all(members.clone());
        rig.wait(3600.0);
        rig.delete(node(&rig.node_of("g-2")));
        rig.delete(pod("g-2"));
        rig.create(members[2].clone());
        rig.wait(599.0);
        rig.assert_waits("g-2", "Unschedulable", "the gang default/g is broken: it has only 2 of the 3 members");
        assert!(rig.victims().is_empty());
        rig.wait(3.0);
        assert_eq!(rig.victims(), released);
    }
}

#[test]
fn a_lone_pod_evicts_a_gang_whole_or_takes_only_what_is_above_its_minimum() {
    for has_queues in [false, true] {
        for (minimum, evicted) in [(4, 4), (3, 1)] {
            let mut rig = Rig::unthrottled();
            rig.create_all((0..4).map(|index| node(&format!("n{index}")).cpu(1)));
            rig.create_all([queue("a")].into_iter().filter(|_| has_queues));
            rig.create_all(copies(4, "g", |pod| pod.cpu(1).gang("g", minimum)));
            rig.create(pod("urgent").cpu(1).priority(100));
            rig.wait(5.0);
            assert_eq!((rig.bound("urgent"), rig.victims().len()), (1, evicted), "with queues: {has_queues}");
        }
    }
}

#[test]
fn a_gang_stays_in_one_pool_unless_its_members_ask_otherwise() {
    const POOL: &str = "berth.dev/pool";
    let typed = |name: &str, pool: &str| node(name).gpus(8).label(POOL, pool);
    let mut rig = Rig::unthrottled();
    rig.create_all([typed("h100-0", "h100"), typed("a100-0", "a100")]);
    rig.create_all(trainers("g", 2, &[]));
    rig.assert_waits("g-0", "Unschedulable", "one pool");

    let either = json!({"matchExpressions": [{"key": POOL, "operator": "In", "values": ["a100", "h100"]}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [either]}}});
    rig.create_all(trainers("mixed", 2, &[]).into_iter().map(|pod| pod.spec(json!({"affinity": affinity}))));
    assert_eq!(rig.bound("mixed"), 2);
    rig.end("mixed");

    rig.create(typed("a100-1", "a100"));
    assert!(["g-0", "g-1"].iter().all(|name| rig.node_of(name).starts_with("a100")));
}
