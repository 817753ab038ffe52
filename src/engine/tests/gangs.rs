//! All or nothing.

use std::time::Duration;

use berth_e2e::{
    Pod,
    config::{SPREAD, spreading, with_profiles},
    node,
    operators::{controlled_by, pytorch_job},
    pod,
    storage::with,
    tenancy::{NATIVE, PLUGINS, VOLCANO, pod_group, queue},
};
use serde_json::json;

use super::rig::{Rig, built_in, copies, failure, is_bind};
use crate::{
    cache::{Cache, NodeId},
    engine::{Call, FeedEvent, GroupPhase, Input, StatusUpdate},
    fixtures,
    framework::Permit,
    model::{self, Kind},
    plugin::Verdict,
};

fn nodes(count: usize, cpus: usize) -> Rig {
    let mut rig = Rig::unthrottled();
    rig.create_all((0..count).map(|index| node(&format!("n{index}")).cpu(cpus)));
    rig
}

fn gang(size: usize, cpus: usize) -> Vec<Pod> {
    copies(size, "g", |pod| pod.cpu(cpus).gang("g", size))
}

#[test]
fn each_form_waits_for_its_group_and_then_for_its_members() {
    for api in [PLUGINS, VOLCANO, NATIVE, "scheduling.k8s.io/v1alpha2"] {
        let mut rig = nodes(1, 8);
        rig.create_all(copies(2, "g", |pod| pod.cpu(1).group(api, "g")));
        rig.wait(2.0);
        rig.assert_waits("g0", "WaitingForGang", "the gang default/g has no PodGroup");
        rig.create(pod_group(api, "g", 3));
        rig.wait(2.0);
        rig.assert_waits("g1", "WaitingForGang", "2 of 3 members exist");
        rig.create(pod("g2").cpu(1).group(api, "g"));
        rig.create(pod("g-surplus").cpu(1).group(api, "g"));
        assert_eq!(rig.bound("g"), 4, "{api}");
    }
}

#[test]
fn members_that_come_one_by_one_cost_no_status_writes() {
    let mut rig = nodes(1, 8);
    gang(8, 1).into_iter().for_each(|member| rig.create(member));
    assert_eq!((rig.bound("g"), rig.times(|call| matches!(call, Call::Status { .. })).len()), (8, 0));
}

#[test]
fn a_gang_that_does_not_fit_holds_nothing_and_every_member_says_so() {
    let mut rig = nodes(2, 4);
    rig.create_all(gang(3, 3));
    for member in ["g0", "g1", "g2"] {
        rig.assert_waits(member, "Unschedulable", "needs room for 3 more members at once, and there is room for 2");
    }
    rig.create_all(copies(2, "lone", |pod| pod.cpu(4)));
    assert_eq!(rig.bound("lone"), 2);
    rig.delete(pod("g2"));
    rig.wait(2.0);
    rig.assert_waits("g0", "WaitingForGang", "the gang default/g is not complete: 2 of 3 members exist");
}

#[test]
fn the_members_of_a_gang_that_is_slow_to_be_created_all_get_its_count_for_few_writes() {
    let mut rig = nodes(2, 4);
    for member in gang(100, 0).into_iter().take(60) {
        rig.create(member);
        rig.wait(0.5);
    }
    rig.wait(4.0);
    for member in ["g0", "g30", "g59"] {
        rig.assert_waits(member, "WaitingForGang", "60 of 100 members exist");
    }
    assert!(rig.times(|call| matches!(call, Call::Status { .. })).len() <= 2 * 60);
    rig.create(gang(100, 0).swap_remove(60));
    rig.wait(4.0);
    rig.assert_waits("g0", "WaitingForGang", "61 of 100 members exist");
    rig.create(gang(100, 0).swap_remove(61).spec(json!({"schedulingGates": [{"name": "later"}]})));
    rig.wait(4.0);
    rig.assert_waits("g0", "WaitingForGang", "61 of 100 members are ready to start");
}

#[test]
fn the_minimum_starts_and_the_surplus_follows_as_room_allows() {
    let mut rig = nodes(1, 4);
    rig.create_all(copies(6, "g", |pod| pod.cpu(1).gang("g", 3)));
    assert_eq!(rig.bound("g"), 4);
}

#[test]
fn unlike_members_are_fitted_together_and_one_may_need_another_beside_it() {
    let mut rig = nodes(2, 6);
    rig.create_all(
        [2, 2, 3, 2, 3].iter().enumerate().map(|(index, cpus)| pod(&format!("g{index}")).cpu(cpus).gang("g", 5)),
    );
    assert_eq!(rig.bound("g"), 5);

    let mut rig = nodes(2, 6);
    rig.create_all(
        [pod("g-large").cpu(2).beside("small", &json!({})), pod("g-small").cpu(1).label("app", "small")]
            .map(|pod| pod.gang("g", 2)),
    );
    assert_eq!(rig.node_of("g-large"), rig.node_of("g-small"));
}

#[test]
fn what_a_group_asks_beyond_a_size_is_met_or_named() {
    let mut rig = nodes(1, 4);
    let group = |spec| with(pod_group(VOLCANO, "g", 1), json!({"spec": spec}));
    rig.create(group(json!({"networkTopology": {"mode": "hard"}})));
    rig.create(pod("g0").cpu(1).group(VOLCANO, "g"));
    rig.assert_waits("g0", "Unsupported", "spec.networkTopology");
    rig.create(group(json!({"minMember": -1})));
    rig.assert_waits("g0", "Unsupported", "spec.minMember");
    rig.create(group(json!({"minResources": {"cpu": "6", "count/pods": "3"}})));
    rig.assert_waits("g0", "Unschedulable", "its minResources has 6 cpu, and there is room for 4");
    rig.create(node("more").cpu(2));
    assert_eq!(rig.bound("g"), 1);

    rig.create(
        pod("odd").with(json!({"metadata": {"annotations": {"berth.dev/min-members": "two"}}})).group(PLUGINS, "h"),
    );
    rig.assert_waits("odd", "Unsupported", r#"must be a whole number above 0, not "two""#);
}

#[test]
fn groups_that_cannot_be_read_hold_up_only_their_own_pods() {
    let mut rig = nodes(1, 4);
    rig.send(Input::Feed(Kind::PluginsPodGroup, FeedEvent::Failed));
    rig.create_all([gang(2, 1), vec![pod("lone")]].concat());
    rig.wait(2.0);
    assert_eq!((rig.bound("g"), rig.bound("lone")), (0, 1));
    rig.send(Input::Feed(Kind::PluginsPodGroup, FeedEvent::Watching));
    assert_eq!(rig.bound("g"), 2);
}

#[test]
fn a_gang_over_its_queues_limit_is_not_called_unschedulable() {
    let mut rig = nodes(1, 2);
    rig.create(queue("a").max("cpu", 3));
    rig.create_all(gang(4, 1));
    rig.assert_waits("g3", "QueueLimit", "limited to 3 cpu in the pool \"default\"; it has 0, and this would add 4");
}

#[test]
fn a_gang_preempts_for_all_its_members_or_for_none() {
    for (size, evicted) in [(3, 3), (4, 0)] {
        let mut rig = nodes(4, 2);
        let slow = json!({"terminationGracePeriodSeconds": 30});
        rig.create_all((0..4).map(|index| {
            pod(&format!("low{index}"))
                .cpu(2)
                .priority(if index == 3 { 1000 } else { 0 })
                .on(&format!("n{index}"))
                .spec(slow.clone())
        }));
        rig.create_all(gang(size, 2).into_iter().map(|pod| pod.priority(100)));
        assert_eq!(rig.victims().len(), evicted);
        for index in 0..evicted {
            assert_eq!(rig.bound("g"), 0);
            rig.delete(pod(&format!("low{index}")));
            rig.create(pod(&format!("heir{index}")).cpu(2));
        }
        assert_eq!((rig.bound("g"), rig.bound("heir"), rig.victims().len()), (evicted, 0, evicted));
    }
}

/// Small pods end one a minute, and others wait to take each gap. Returns the minute in which the gang started.
fn minutes_starved(rig: &mut Rig) -> Option<usize> {
    (0..30).find(|minute| {
        rig.wait(60.0);
        let oldest = rig.binds().into_iter().filter(|bind| bind.starts_with("small")).nth(*minute).unwrap();
        rig.delete(pod(oldest.split(' ').next().unwrap()));
        rig.bound("g") > 0
    })
}

#[test]
fn room_is_kept_for_a_starving_gang_only_if_it_could_ever_fit() {
    for (size, expected) in [(4, Some(11)), (5, None)] {
        let mut rig = nodes(4, 2);
        rig.create_all(copies(60, "small", |pod| pod.cpu(1)));
        rig.create_all(gang(size, 2));
        assert_eq!(minutes_starved(&mut rig), expected);
        assert_eq!((rig.victims().len(), rig.nomination("g0")), (0, None));
    }
}

#[test]
fn the_oldest_starving_gang_has_the_room_and_hands_it_on() {
    let mut rig = nodes(2, 2);
    rig.create_all(copies(4, "small", |pod| pod.cpu(1)));
    rig.create_all(copies(2, "z-old", |pod| pod.cpu(2).gang("z-old", 2)));
    rig.wait(10.0);
    rig.create_all(copies(2, "a-young", |pod| pod.cpu(2).gang("a-young", 2)));
    rig.wait(400.0);
    rig.assert_waits("z-old0", "Unschedulable", "is being kept for the gang");
    rig.create_all(copies(4, "late", |pod| pod.cpu(1)));
    (0..4).for_each(|index| rig.delete(pod(&format!("small{index}"))));
    assert_eq!([rig.bound("z-old"), rig.bound("a-young"), rig.bound("late")], [2, 0, 0]);
    (0..2).for_each(|index| rig.delete(pod(&format!("z-old{index}"))));
    assert_eq!([rig.bound("a-young"), rig.bound("late")], [2, 0]);
}

#[test]
fn a_gang_that_is_partly_bound_is_repaired_before_any_other_work() {
    let mut rig = nodes(1, 4);
    let mut members = gang(3, 1);
    members[0] = members[0].clone().on("n0");
    let blockers = copies(3, "blocker", |pod| pod.cpu(1).on("n0"));
    rig.create_all([copies(4, "rival", |pod| pod.cpu(1)), blockers, members].concat());
    (0..2).for_each(|index| rig.delete(pod(&format!("blocker{index}"))));
    assert_eq!((rig.bound("g"), rig.bound("rival")), (3, 0));
}

#[test]
fn a_start_that_was_cut_off_is_released_in_time_but_a_gang_that_ran_never_is() {
    let mut rig = nodes(1, 3);
    let mut members = gang(3, 1);
    members[0] = members[0].clone().on("n0");
    rig.create_all([vec![pod("squatter").cpu(1).on("n0")], members].concat());
    rig.wait(59.0);
    assert!(rig.victims().is_empty());
    rig.wait(2.0);
    assert_eq!(rig.victims(), ["g0"]);

    let mut rig = nodes(1, 3);
    rig.create_all(gang(3, 1));
    rig.delete(pod("g2"));
    rig.create_all([pod("squatter").cpu(1).on("n0"), pod("g-heir").cpu(1).gang("g", 3)]);
    rig.wait(3600.0);
    assert!(rig.victims().is_empty());
    // With another member gone for good, as by its success, the heir starts after a while.
    rig.delete(pod("g1"));
    rig.wait(61.0);
    assert_eq!(rig.bound("g"), 2);
}

#[test]
fn a_refused_bind_is_made_good_and_one_that_is_always_refused_releases_the_gang() {
    for (refusals, bound) in [(1, 3), (20, 0)] {
        let mut rig = nodes(1, 3);
        rig.holds = |call| matches!(call, Call::Bind { pod, .. } if &*pod.name == "g2");
        rig.create_all(gang(3, 1));
        for _ in 0..refusals {
            if !rig.held.is_empty() {
                rig.answer(failure(403));
            }
            rig.wait(10.0);
        }
        rig.release();
        assert_eq!(rig.bound("g"), bound);
    }
}

/// Holds the pod `g1` for 30 seconds, or until a node named `key` exists.
struct MemberPermit;

impl Permit for MemberPermit {
    fn permit(&mut self, pod: &model::Pod, _: NodeId, cache: &Cache) -> Verdict {
        if &*pod.name == "g1" && cache.nodes().id(&"key".into()).is_none() {
            Verdict::Wait(Duration::from_secs(30))
        } else {
            Verdict::Allow
        }
    }
}

#[test]
fn no_bind_goes_out_until_every_member_has_its_permit() {
    let mut config = fixtures::config(&built_in());
    config.profiles[0].permits.push(Box::new(MemberPermit));
    let mut rig = Rig::with(config);
    rig.create(node("a").cpu(3));
    rig.create_all([gang(3, 1), vec![pod("rival").cpu(3)]].concat());
    rig.assert_waits("g0", "WaitingForGang", "wait for a permit");
    rig.wait(31.0);
    assert_eq!(rig.binds(), ["rival a"]);
    rig.delete(pod("rival"));
    assert_eq!(rig.times(is_bind).len(), 1);
    rig.create(node("key").cpu(0));
    assert_eq!(rig.bound("g"), 3);
}

#[test]
fn a_groups_status_follows_its_pods_and_a_strangers_is_left_alone() {
    let mut rig = nodes(1, 1);
    let owner = pytorch_job("g", 1).object;
    rig.create_all([controlled_by(pod_group(VOLCANO, "g", 2), &owner), owner, pod_group(PLUGINS, "unused", 2)]);
    rig.create(with(
        pod_group(VOLCANO, "volcanos", 2),
        json!({"status": {"phase": "Pending", "conditions": [{"type": "Unschedulable"}]}}),
    ));
    let mut step = |act: &dyn Fn(&mut Rig), expected: (GroupPhase, usize, &str)| {
        rig.stall_watches();
        act(&mut rig);
        rig.resume_watches();
        rig.wait(5.0);
        let status = rig.calls.iter().rev().find_map(|(_, call)| match call {
            Call::Publish { key, update: StatusUpdate::Group(status) } => Some((key.name().1, status)),
            _ => None,
        });
        let (name, status) = status.unwrap();
        assert_eq!(
            (name, (status.phase, status.running, status.why.as_ref().map_or("", |why| &why.reason))),
            ("g", expected)
        );
    };
    step(&|_| {}, (GroupPhase::Waiting, 0, ""));
    step(
        &|rig| rig.create_all(copies(2, "g", |pod| pod.cpu(1).group(VOLCANO, "g"))),
        (GroupPhase::Waiting, 0, "Unschedulable"),
    );
    step(&|rig| rig.create(node("more")), (GroupPhase::Bound, 0, ""));
    step(
        &|rig| ["g0", "g1"].into_iter().for_each(|name| rig.patch(pod(name), json!({"status": {"phase": "Running"}}))),
        (GroupPhase::Running, 2, ""),
    );
    step(&|rig| ["g0", "g1"].into_iter().for_each(|name| rig.delete(pod(name))), (GroupPhase::Ended, 0, ""));
    assert_eq!(rig.times(|call| matches!(call, Call::Publish { .. })).len(), 5);
}

#[test]
fn nobody_is_evicted_for_a_gang_whose_min_resources_would_still_not_be_met() {
    let mut rig = nodes(1, 4);
    rig.create_all(copies(4, "low", |pod| pod.cpu(1).on("n0")));
    rig.create(with(pod_group(VOLCANO, "g", 1), json!({"spec": {"minResources": {"cpu": "3"}}})));
    rig.create(pod("g0").cpu(1).priority(9).group(VOLCANO, "g"));
    rig.wait(30.0);
    assert_eq!((rig.bound("g"), rig.victims().len()), (0, 0));
}

#[test]
fn with_min_task_member_a_gated_member_holds_the_rest() {
    let mut rig = nodes(1, 4);
    rig.create(with(pod_group(VOLCANO, "g", 2), json!({"spec": {"minTaskMember": {"master": 1, "worker": 1}}})));
    let in_role = |pod: Pod, role| pod.group(VOLCANO, "g").annotation("volcano.sh/task-spec", role);
    let master = in_role(pod("g-master"), "master").spec(json!({"schedulingGates": [{"name": "a.example/b"}]}));
    rig.create_all([copies(2, "g", |pod| in_role(pod, "worker")), vec![master]].concat());
    rig.wait(2.0);
    rig.assert_waits("g0", "WaitingForGang", r#"needs 1 member in the role "master""#);
    rig.patch(pod("g-master"), json!({"spec": {"schedulingGates": null}}));
    assert_eq!(rig.bound("g"), 3);
}

#[test]
fn room_that_is_only_being_waited_for_counts_against_no_limit_and_in_no_share() {
    let mut rig = nodes(1, 8);
    rig.create_all([queue("a").guaranteed("cpu", 4).max("cpu", 8), queue("b").guaranteed("cpu", 2), queue("c")]);
    rig.create_all(["a", "c"].map(|name| copies(4, name, |pod| pod.queue(name).cpu(1).on("n0"))).concat());
    rig.create_all(gang(2, 2).into_iter().map(|pod| pod.queue("a")));
    rig.wait(310.0);
    assert_eq!(rig.report("a")["pools"]["default"]["reserved"]["cpu"], "4");
    rig.create(pod("b").queue("b").cpu(1));
    assert_eq!((rig.bound("b"), rig.victims()), (1, vec!["c3"]));
    rig.delete(pod("c1"));
    rig.create(pod("urgent").queue("a").cpu(1).priority(9));
    assert_eq!((rig.bound("urgent"), rig.victims().len()), (1, 1));
}

#[test]
fn a_gang_whose_profile_is_removed_lets_the_next_one_have_room_kept() {
    let mut rig = nodes(1, 4);
    rig.create(pod("resident").cpu(3).on("n0"));
    rig.create_all(gang(2, 2).into_iter().map(|pod| pod.scheduler("berth-pack")));
    rig.wait(10.0);
    rig.create_all(copies(2, "h", |pod| pod.cpu(2).gang("h", 2)));
    rig.wait(310.0);
    rig.assert_waits("g0", "Unschedulable", "is being kept");
    rig.send(Input::Configure(Box::new(fixtures::config(&with_profiles(&[spreading(SPREAD)])))));
    rig.wait(10.0);
    rig.assert_waits("h0", "Unschedulable", "is being kept");
}

#[test]
fn a_group_has_not_ended_while_its_pods_are_still_on_their_way_out() {
    let mut rig = nodes(1, 4);
    rig.create(pod_group(PLUGINS, "g", 2));
    rig.create_all(copies(2, "g", |pod| pod.cpu(2).group(PLUGINS, "g")));
    rig.holds = |call| matches!(call, Call::Evict { .. });
    rig.create_all(copies(2, "boss", |pod| pod.cpu(2).priority(9).gang("boss", 2)));
    assert!(!rig.held.is_empty());
    rig.patch(pod("g0"), json!({"status": {"phase": "Running"}}));
    rig.wait(5.0);
    let ended = |call: &Call| matches!(call, Call::Publish { update: StatusUpdate::Group(it), .. } if it.phase == GroupPhase::Ended);
    assert!(rig.times(ended).is_empty());
}
