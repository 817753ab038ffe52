//! Taking room back from other queues.

use berth_e2e::{
    Pod, budget, node, pod,
    storage::with,
    tenancy::{Queue, queue},
};
use serde_json::json;

use super::rig::{Rig, copies, failure};
use crate::{
    engine::{Call, EvictStep},
    eviction::Cause,
};

/// One full node, with these queues.
fn full(cpus: usize, queues: impl IntoIterator<Item = Queue>, residents: Vec<Pod>) -> Rig {
    let mut rig = Rig::unthrottled();
    rig.create_all(queues);
    rig.create(node("n").cpu(cpus));
    rig.create_all(residents.into_iter().map(|pod| pod.on("n")));
    rig
}

fn units(count: usize, queue: &str) -> Vec<Pod> {
    copies(count, queue, |pod| pod.queue(queue).cpu(1))
}

#[test]
fn no_more_pods_go_than_are_needed_and_through_the_eviction_api() {
    for asked in [1, 3] {
        let mut rig = full(11, [queue("a"), queue("b")], units(11, "b"));
        rig.create(pod("a").queue("a").cpu(asked));
        assert_eq!((rig.bound("a"), rig.victims().len()), (1, asked));
        assert!(rig.times(|call| matches!(call, Call::Evict { cause, step, .. } if *cause != Cause::Reclaim || *step == EvictStep::Mark)).is_empty());
    }
    let mut rig = full(11, [queue("a"), queue("b")], [units(8, "b"), vec![pod("large").queue("b").cpu(3)]].concat());
    rig.create(pod("a").queue("a").cpu(3));
    assert_eq!(rig.victims(), ["large"]);
}

#[test]
fn a_tie_favours_what_runs_and_pods_that_are_slow_to_end_count_as_gone() {
    let slow = units(11, "b").into_iter().map(|pod| pod.spec(json!({"terminationGracePeriodSeconds": 900})));
    let mut rig = full(11, [queue("a"), queue("b")], slow.collect());
    rig.create_all(units(11, "a"));
    rig.wait(400.0);
    let victims = Vec::from_iter(rig.victims().into_iter().map(String::from));
    assert_eq!(victims.len(), 5);
    // Their heirs are of a higher priority, and still do not get the room.
    for victim in victims {
        rig.create(
            pod(&format!("heir-{victim}")).queue("b").cpu(1).priority(1000).spec(json!({"preemptionPolicy": "Never"})),
        );
        rig.delete(pod(&victim));
    }
    rig.wait(400.0);
    assert_eq!((rig.bound("a"), rig.victims().len()), (5, 5));
}

#[test]
fn nobody_is_pushed_below_a_guarantee_or_a_share_whatever_the_priority() {
    let mut rig = full(10, [queue("a"), queue("b").guaranteed("cpu", 8)], units(10, "b"));
    rig.create_all(units(10, "a").into_iter().map(|pod| pod.priority(1000)));
    rig.create_all(copies(3, "system", |pod| {
        pod.queue("a").cpu(1).priority(2_000_000_000).spec(json!({"nodeSelector": {"kubernetes.io/hostname": "n"}}))
    }));
    rig.wait(60.0);
    assert_eq!((rig.bound("b"), rig.bound("system")), (8, 2));

    // Only the pods of the queue that is at its share are on a node that will do.
    let mut rig = full(4, [queue("a"), queue("b"), queue("c")], units(4, "c"));
    rig.create(node("other").cpu(8).taint("other", "NoSchedule"));
    rig.create_all(units(8, "b").into_iter().map(|pod| pod.on("other")));
    rig.create(pod("a").queue("a").cpu(1));
    rig.assert_waits("a", "Unschedulable", "nor pods that other queues run on borrowed room");
    assert!(rig.victims().is_empty());
}

#[test]
fn a_guarantee_is_taken_back_past_the_fair_share_and_not_lost_again() {
    let mut rig = full(10, [queue("a").guaranteed("cpu", 8), queue("b")], units(10, "b"));
    rig.create_all(units(10, "a"));
    rig.create_all(copies(8, "b-heir", |pod| pod.queue("b").cpu(1)));
    rig.wait(600.0);
    assert_eq!((rig.bound("a"), rig.bound("b"), rig.victims().len()), (8, 2, 8));
}

#[test]
fn within_a_branch_the_leaf_that_is_furthest_ahead_loses() {
    let queues = [queue("a"), queue("b"), queue("few").parent("b"), queue("many").parent("b")];
    let mut rig = full(12, queues, [units(2, "few"), units(10, "many")].concat());
    rig.create_all(units(12, "a"));
    rig.wait(60.0);
    assert_eq!([rig.bound("a"), rig.bound("few"), rig.bound("many")], [6, 2, 4]);
}

#[test]
fn priority_still_preempts_within_a_queue() {
    let mut rig = full(2, [queue("a"), queue("b")], [units(1, "a"), units(1, "b")].concat());
    rig.create(pod("urgent").queue("a").cpu(1).priority(100));
    assert_eq!((rig.victims(), rig.bound("urgent")), (vec!["a0"], 1));
    assert_eq!(
        rig.times(|call| matches!(call, Call::Evict { cause: Cause::Priority, step: EvictStep::Mark, .. })).len(),
        1
    );
}

#[test]
fn a_gang_gives_up_its_surplus_or_goes_whole() {
    let gang = |name: &str, count, min| copies(count, name, |pod| pod.queue("b").cpu(1).gang(name, min));
    let mut rig = full(8, [queue("a"), queue("b").guaranteed("cpu", 6)], gang("elastic", 8, 6));
    rig.create_all(units(4, "a"));
    rig.wait(60.0);
    assert_eq!((rig.bound("a"), rig.bound("elastic")), (2, 6));

    let mut rig = full(6, [queue("a"), queue("b")], [gang("large", 5, 5), gang("small", 1, 3)].concat());
    rig.create(node("other").cpu(2).taint("other", "NoSchedule"));
    rig.create_all(gang("small", 3, 3).into_iter().skip(1).map(|pod| pod.on("other")));
    rig.create(pod("a").queue("a").cpu(1));
    assert_eq!((rig.victims(), rig.bound("a")), (vec!["small0", "small1", "small2"], 1));
}

#[test]
fn a_gang_reclaims_for_all_its_members_or_for_none() {
    for (size, evicted) in [(4, 4), (5, 0)] {
        let mut rig = full(8, [queue("a"), queue("b")], units(8, "b"));
        rig.create_all(copies(size, "a", |pod| pod.queue("a").cpu(1).gang("g", size)));
        rig.wait(60.0);
        assert_eq!((rig.victims().len(), rig.bound("a")), (evicted, evicted));
    }
}

#[test]
fn a_budget_is_never_broken_and_a_refusal_costs_no_other_pod() {
    let guarded = units(3, "b").into_iter().map(|pod| pod.label("app", "db"));
    let mut rig = full(4, [queue("a"), queue("b")], guarded.chain([pod("free").queue("b").cpu(1)]).collect());
    rig.create(with(budget("db", 3), json!({"status": {"disruptionsAllowed": 0}})));
    rig.create(pod("two").queue("a").cpu(2));
    assert!(rig.victims().is_empty());
    rig.create(pod("one").queue("a").cpu(1));
    assert_eq!(rig.victims(), ["free"]);

    let mut rig = full(4, [queue("a"), queue("b")], units(4, "b"));
    rig.holds = |call| matches!(call, Call::Evict { .. });
    rig.create(pod("two").queue("a").cpu(2));
    let Call::Evict { victim: refused, .. } = rig.answer(failure(429)) else { unreachable!() };
    rig.release();
    assert_eq!(rig.bound(&refused.name), 1);
    assert_eq!((rig.victims().len(), rig.bound("two")), (2, 1));
}

#[test]
fn a_plan_is_dropped_when_the_claim_no_longer_holds() {
    let mut rig = full(4, [queue("a"), queue("b")], units(4, "b"));
    rig.holds = |call| matches!(call, Call::Evict { .. });
    rig.create(pod("two").queue("a").cpu(2));
    rig.create(queue("b").guaranteed("cpu", 4));
    rig.release();
    rig.wait(60.0);
    assert_eq!((rig.victims().len(), rig.nomination("two")), (0, None));
}

#[test]
fn a_parked_pod_reclaims_once_its_queues_entitlement_has_grown() {
    let mut rig = full(2, [queue("a"), queue("b"), queue("c")], units(2, "b"));
    rig.create_all([units(1, "a"), units(1, "c")].concat());
    rig.wait(30.0);
    assert!(rig.victims().is_empty());
    rig.delete(pod("c0"));
    rig.wait(2.0);
    assert_eq!((rig.victims(), rig.bound("a")), (vec!["b1"], 1));
}

#[test]
fn priority_does_not_turn_a_guarantee_of_gpus_into_a_claim_on_cpus() {
    let mut rig = Rig::unthrottled();
    rig.create_all([queue("a").guaranteed("nvidia.com/gpu", 2), queue("b")]);
    rig.create(node("n").cpu(4).gpus(4));
    rig.create_all([copies(2, "a", |pod| pod.queue("a").cpu(1).gpus(1)), units(2, "b")].concat());
    rig.create(pod("plain").queue("a").cpu(1).priority(9));
    assert_eq!((rig.bound("plain"), rig.victims().len()), (0, 0));
    rig.create(pod("with-gpu").queue("a").cpu(1).gpus(1).priority(9));
    assert_eq!(rig.bound("with-gpu"), 1);
}

#[test]
fn an_eviction_that_is_refused_or_throttled_holds_up_no_bind_and_another_victim_is_tried() {
    for reply in [failure(429), crate::engine::Reply::Throttled(std::time::Duration::from_secs(1))] {
        let mut rig = full(4, [queue("a"), queue("b")], units(4, "b"));
        rig.holds = |call| matches!(call, Call::Evict { .. });
        rig.create(pod("a").queue("a").cpu(1));
        let victim_of =
            |call: &Call| if let Call::Evict { victim, .. } = call { victim.name.to_string() } else { unreachable!() };
        let first = victim_of(&rig.held[0].1);
        for round in 0..5 {
            if rig.held.first().is_some_and(|(_, call)| victim_of(call) == first) {
                rig.answer(reply.clone());
            }
            rig.create(pod(&format!("weightless{round}")).queue("a"));
            assert_eq!(rig.bound("weightless"), round + 1);
            rig.wait(1.0);
        }
        rig.release();
        assert_eq!([rig.bound("a"), rig.bound(&first), rig.bound("b")], [1, 1, 3]);
    }
}

#[test]
fn a_gang_that_could_only_borrow_does_not_take_the_room_that_its_queue_reclaims() {
    let mut rig = full(3, [queue("a"), queue("b")], vec![pod("big").cpu(3).queue("b")]);
    let never = json!({"spec": {"preemptionPolicy": "Never"}});
    let member = |name| pod(name).cpu(1).queue("a").priority(5).with(never.clone()).gang("g", 3);
    rig.create_all([member("g-0"), member("g-1"), member("g-2"), pod("small").cpu(1).queue("a")]);
    rig.wait(10.0);
    assert_eq!((rig.victims(), rig.bound("small"), rig.bound("g-")), (vec!["big"], 1, 0));
}

/// Thirty pools of one node each. The queue `b` fills those that `is_borrowed` picks, and `a` the rest.
fn thirty_pools(is_borrowed: impl Fn(usize) -> bool) -> Rig {
    let mut rig = Rig::unthrottled();
    rig.create_all([queue("a"), queue("b")]);
    for number in 0..30 {
        let (name, team) = (format!("n{number:02}"), if is_borrowed(number) { "b" } else { "a" });
        rig.create(node(&name).cpu(4).label("berth.dev/pool", &name));
        rig.create_all(copies(4, &name, |pod| pod.queue(team).cpu(1).on(&name)));
    }
    rig
}

#[test]
fn a_pod_finds_the_one_pool_among_many_that_has_borrowed_work() {
    for only in [0, 13, 29] {
        let mut rig = thirty_pools(|number| number == only);
        rig.create(pod("claimant").queue("a").cpu(1));
        assert_eq!((rig.node_of("claimant"), rig.victims().len()), (format!("n{only:02}"), 1));
    }
}

#[test]
fn claimants_take_their_half_of_each_of_many_pools_and_no_more() {
    let mut rig = thirty_pools(|_| true);
    // The victims still want their room, as those of a controller would.
    for number in 0..30 {
        let name = format!("n{number:02}");
        let selector = json!({"nodeSelector": {"berth.dev/pool": name}});
        let waiting = |pod: Pod| pod.queue("b").cpu(1).spec(selector.clone());
        rig.create_all(copies(4, &format!("again-{name}"), waiting));
    }
    rig.create_all(copies(70, "claimant", |pod| pod.queue("a").cpu(1)));
    rig.wait(60.0);
    assert_eq!((rig.bound("claimant"), rig.victims().len()), (60, 60));
}
