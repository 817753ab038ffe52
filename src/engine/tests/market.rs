//! Buying capacity, and paying for it.

use std::time::Duration;

use berth_e2e::{
    Pod, node, pod,
    tenancy::{bid, buyer, market, queue},
};
use serde_json::{Value, json};

use super::rig::{Rig, copies, failure};
use crate::{
    engine::{Call, FeedEvent, Input, StatusUpdate},
    model::{Kind, Time},
};

/// A market with intervals of 20 s and a grace of 10 s. Each buyer has a name, a budget and a rate.
fn selling(slots: usize, buyers: &[(&str, &str, &str)]) -> Rig {
    let mut rig = Rig::unthrottled();
    rig.create(node("n").cpu(slots));
    rig.create(market("market", "20s", "10s"));
    for (name, budget, rate) in buyers {
        rig.create_all([buyer(name, budget).into(), bid("default", name, rate)]);
    }
    rig
}

fn units(count: usize, queue: &str) -> Vec<Pod> {
    copies(count, queue, |pod| pod.queue(queue).cpu(1))
}

impl Rig {
    fn accounts<const N: usize>(&self, field: &str, queues: [&str; N]) -> Value {
        queues.map(|queue| self.report(queue)["account"][field].clone()).into_iter().collect()
    }

    /// What the API server has.
    fn spent(&self, name: &str) -> &str {
        self.store.get(queue(name)).unwrap()["status"]["billing"]["spent"].as_str().unwrap_or("0")
    }
}

fn is_bill(call: &Call) -> bool {
    matches!(call, Call::Publish { update: StatusUpdate::Bill { .. }, .. })
}

#[test]
fn shares_follow_the_rates_and_a_buyer_pays_for_what_it_uses() {
    let mut rig = selling(12, &[("a", "100", "1"), ("b", "100", "2")]);
    rig.create_all([units(2, "a"), units(3, "b")].concat());
    rig.wait(20.0);
    assert_eq!(rig.accounts("share", ["a", "b"]), json!([1.0 / 3.0, 2.0 / 3.0]));
    assert_eq!(rig.accounts("balance", ["a", "b"]), json!(["98", "94"]));
    assert_eq!([rig.spent("a"), rig.spent("b")], ["2", "6"]);
}

#[test]
fn with_two_pools_the_status_is_by_pool_and_agrees_with_the_charge() {
    let mut rig = Rig::unthrottled();
    rig.create_all(["x", "y"].map(|pool| node(pool).gpus(16).label("berth.dev/pool", pool)));
    rig.create(market("market", "20s", "10s").spec(json!({"market": {"slot": {"cpu": null, "nvidia.com/gpu": "1"}}})));
    for (name, pool) in [("a", "x"), ("b", "y")] {
        rig.create_all([buyer(name, "100").into(), bid("default", name, "1")]);
        rig.create_all(copies(16, name, |pod| pod.queue(name).gpus(1).node_selector("berth.dev/pool", pool)));
    }
    rig.wait(21.0);
    let account = &rig.report("a")["account"];

    let in_pool = |used: f64, charge: &str| json!({"slotsUsed": used, "slotsBought": 8.0, "charge": charge});
    assert_eq!(account["pools"], json!({"x": in_pool(16.0, "8"), "y": in_pool(0.0, "0")}));
    assert_eq!([&account["charge"], &json!(rig.spent("a"))], ["8", "8"]);
}

#[test]
fn a_busy_market_is_shared_in_proportion() {
    let mut rig = selling(15, &[("a", "100", "4"), ("b", "100", "1.5"), ("c", "100", "2")]);
    rig.create_all([units(20, "a"), units(20, "b"), units(20, "c")].concat());
    rig.wait(21.0);
    assert_eq!(rig.report("market")["market"], json!({"price": "7.5", "slots": 15.0, "pools": {"default": 15.0}}));
    assert_eq!(["a", "b", "c"].map(|name| rig.bound(name)), [8, 3, 4]);
    assert_eq!(["a", "b", "c"].map(|name| rig.spent(name)), ["32", "4.5", "8"]);
    assert!(rig.victims().is_empty());
}

#[test]
fn a_higher_bid_evicts_after_the_grace_and_idle_room_is_free() {
    for (brought, evicted, charges) in [(20, 9, ["3", "27"]), (4, 4, ["3", "12"])] {
        let mut rig = selling(12, &[("a", "1000", "1"), ("b", "1000", "3")]);
        rig.create_all(units(12, "a"));
        rig.create_all(units(brought, "b"));
        rig.wait(9.9);
        assert!(rig.victims().is_empty());
        rig.assert_waits("b0", "Unschedulable", "after the market's grace of 10s");
        rig.wait(100.0);
        assert_eq!((rig.victims().len(), rig.bound("a"), rig.bound("b")), (evicted, 12 - evicted, evicted));
        assert_eq!(rig.accounts("charge", ["a", "b"]), json!(charges));
    }
}

#[test]
fn a_bid_that_is_withdrawn_within_the_grace_evicts_nobody_and_its_notice_lapses() {
    let mut rig = selling(12, &[("a", "100000", "1"), ("b", "100000", "3")]);
    rig.create_all(units(12, "a"));
    rig.create_all(units(12, "b"));
    rig.wait(5.0);
    rig.create(bid("default", "b", "0.01"));
    rig.wait(300.0);
    rig.create(bid("default", "b", "1"));
    rig.wait(9.9);
    assert!(rig.victims().is_empty());
    rig.wait(10.0);
    assert_eq!(rig.victims().len(), 6);
}

#[test]
fn with_no_budget_a_buyer_has_no_share_moves_no_price_and_gets_idle_room_only() {
    let mut rig = selling(12, &[("a", "1000", "1"), ("broke", "0", "5")]);
    rig.create_all([units(12, "broke"), units(10, "a")].concat());
    rig.wait(100.0);
    assert_eq!(rig.accounts("share", ["a", "broke"]), json!([1.0, 0.0]));
    assert_eq!(rig.report("market")["market"]["price"], "1");
    assert_eq!((rig.bound("a"), rig.bound("broke"), rig.victims().len(), rig.spent("broke")), (10, 2, 0, "0"));
    rig.assert_waits("broke11", "NoBudget", r#"the queue "broke" has 0 credits"#);

    rig.create_all(copies(5, "also", |pod| pod.queue("a").cpu(1)));
    rig.wait(100.0);
    assert_eq!((rig.bound("a"), rig.bound("broke")), (12, 0));

    rig.patch(queue("broke"), json!({"spec": {"budget": "1000"}}));
    rig.wait(30.0);
    assert_eq!((rig.bound("a"), rig.bound("broke")), (2, 10));
}

#[test]
fn an_idle_buyer_pays_nothing_and_moves_no_price() {
    let mut rig = selling(12, &[("a", "100", "1"), ("idle", "100", "9")]);
    rig.create_all(units(1, "a"));
    rig.wait(100.0);
    assert_eq!(rig.accounts("state", ["a", "idle"]), json!(["Active", "Idle"]));
    assert_eq!((rig.spent("a"), rig.spent("idle"), &rig.report("market")["market"]["price"]), ("5", "0", &json!("1")));
}

#[test]
fn a_buyer_that_runs_dry_is_never_overdrawn_and_does_not_come_back_by_being_evicted() {
    let mut rig = selling(12, &[("a", "100000", "1"), ("b", "60", "3")]);
    rig.create_all([units(12, "a"), units(20, "b")].concat());
    rig.wait(3600.0);
    assert_eq!((rig.spent("b"), rig.bound("b"), rig.victims().len()), ("54", 0, 9));
    rig.assert_waits("b19", "NoBudget", "has 6 credits, too few");
}

#[test]
fn a_bid_counts_only_from_a_listed_namespace_and_its_status_says_why_not() {
    let mut rig = selling(12, &[("a", "100", "1")]);
    rig.create(queue("plain"));
    rig.create_all([bid("intruder", "a", "9"), bid("default", "plain", "1"), bid("default", "ghost", "1")]);
    rig.create_all([
        bid("default", "market", "-1"),
        bid("intruder", "market", "1"),
        berth_e2e::storage::with(bid("default", "a", "0.5"), json!({"metadata": {"name": "low"}})),
    ]);
    rig.create_all(units(1, "a"));
    rig.wait(5.0);
    assert_eq!(rig.accounts("rate", ["a"]), json!(["1"]));
    for (name, problem, has_account) in [
        (("intruder", "a"), "does not list the namespace", false),
        (("intruder", "market"), "is the seller", false),
        (("default", "plain"), "is not in a market", false),
        (("default", "ghost"), "does not exist", false),
        (("default", "market"), "spec.rate: \"-1\" is not an amount", false),
        (("default", "low"), "a higher Bid", true),
    ] {
        let last = rig.calls.iter().rev().find_map(|(_, call)| match call {
            Call::Publish { key, update: StatusUpdate::Bid { report, .. } } if key.name() == name => Some(report),
            _ => None,
        });
        let report = last.unwrap();
        assert!(
            report.problem.as_ref().unwrap().contains(problem) && report.account.is_some() == has_account,
            "{report:?}"
        );
    }
}

#[test]
fn a_rate_that_is_dropped_just_before_the_bill_is_still_paid_for_its_time() {
    let mut rig = selling(12, &[("a", "1000", "10")]);
    rig.create_all(units(2, "a"));
    rig.wait(15.0);
    rig.create(bid("default", "a", "0"));
    rig.wait(30.0);
    assert_eq!(rig.spent("a"), "15");
}

#[test]
fn slots_are_counted_by_the_resource_that_is_used_most_and_only_what_the_seller_can_have_is_sold() {
    let mut rig = selling(12, &[("a", "1000", "1")]);
    rig.patch(queue("market"), json!({"spec": {"market": {"slot": {"memory": "1Gi"}}}}));
    rig.create_all([
        pod("outsider").queue("default").namespace("other").cpu(2).on("n"),
        pod("a").queue("a").cpu(1).memory("2560Mi"),
    ]);
    assert_eq!(
        (rig.accounts("slotsUsed", ["a"]), &rig.report("market")["market"]["slots"]),
        (json!([2.5]), &json!(10.0))
    );
    rig.patch(queue("market"), json!({"spec": {"pools": {"default": {"max": {"cpu": "2"}}}}}));
    assert_eq!(rig.accounts("charge", ["a"]), json!(["2"]));
}

#[test]
fn a_bill_is_paid_once_whatever_becomes_of_the_request() {
    for (lands, answer) in [(true, None), (false, None), (true, Some(500)), (false, Some(403))] {
        let mut rig = selling(12, &[("a", "100", "1")]);
        rig.create_all(units(1, "a"));
        rig.holds = is_bill;
        rig.wait(70.0);
        rig.stall_watches();
        if lands {
            rig.carry_out(&rig.held[0].1.clone());
        }
        rig.answer(failure(answer));
        rig.release();
        rig.wait(15.0);
        rig.resume_watches();
        rig.wait(16.0);
        assert_eq!((rig.spent("a"), rig.accounts("balance", ["a"])), ("5", json!(["95"])), "{lands} {answer:?}");
    }
}

#[test]
fn an_interval_that_another_leader_has_billed_is_not_billed_again() {
    let mut rig = selling(12, &[("a", "100", "1")]);
    rig.create_all(units(1, "a"));
    let until = jiff::Timestamp::UNIX_EPOCH + Duration::from_hours(500_000) + Duration::from_secs(40);
    rig.patch(queue("a"), json!({"status": {"billing": {"spent": "7", "billedUntil": until.to_string()}}}));
    rig.wait(61.0);
    assert_eq!(rig.spent("a"), "8");
}

#[test]
fn downtime_is_not_billed() {
    let outages: [[Input; 2]; 2] = [
        [Input::Lead { until: Time::ZERO }, Input::Lead { until: Time::MAX }],
        [Input::Feed(Kind::Bid, FeedEvent::Interrupted), Input::Feed(Kind::Bid, FeedEvent::Watching)],
    ];
    for [down, up] in outages {
        let mut rig = selling(12, &[("a", "100", "1")]);
        rig.create_all(units(1, "a"));
        rig.wait(30.0);
        rig.send(down);
        rig.wait(600.0);
        rig.send(up);
        rig.wait(11.0);
        assert_eq!(rig.spent("a"), "2");
    }

    let mut rig = selling(12, &[("a", "100", "1")]);
    rig.create_all(units(1, "a"));
    rig.now += Duration::from_mins(10);
    rig.wait(1.0);
    assert_eq!(rig.spent("a"), "1");
}

#[test]
fn bids_that_cannot_be_read_hold_no_pod_where_there_is_no_market() {
    let mut rig = Rig::new();
    rig.send(Input::Feed(Kind::Bid, FeedEvent::Failed));
    rig.create_all([Value::from(node("n")), queue("q").into(), pod("p").into()]);
    assert_eq!(rig.node_of("p"), "n");
}

#[test]
fn a_bid_buys_nothing_that_it_would_not_pay_for() {
    let mut rig = selling(4, &[("a", "1000", "1"), ("b", "1000", "100")]);
    rig.create(node("n").cpu(4).gpus(4));
    rig.patch(queue("market"), json!({"spec": {"market": {"slot": {"cpu": null, "nvidia.com/gpu": "1"}}}}));
    rig.create_all(units(4, "a").into_iter().map(|pod| pod.gpus(1)));
    rig.create_all(units(4, "b"));
    rig.wait(60.0);
    assert_eq!((rig.accounts("state", ["b"]), rig.spent("a")), (json!(["Idle"]), "12"));
    rig.create(pod("decoy").queue("b").gpus(1).node_selector("no", "such"));
    rig.wait(60.0);
    assert_eq!((rig.accounts("state", ["b"]), rig.victims().len()), (json!(["Active"]), 0));
}

#[test]
fn a_backlog_of_binds_holds_up_no_bill() {
    let mut config = super::rig::built_in();
    config["clientConnection"] = json!({"qps": 2, "burst": 1});
    let mut rig = Rig::with(crate::fixtures::config(&config));
    rig.create_all([
        Value::from(node("n")),
        market("market", "20s", "0s").into(),
        buyer("a", "100").into(),
        bid("default", "a", "1"),
    ]);
    rig.create_all([pod("paid").queue("a").cpu(1).on("n")].into_iter().chain(copies(100, "p", |pod| pod.queue("a"))));
    rig.wait(21.0);
    assert!(rig.bound("p") < 100 && rig.spent("a") == "1");
}

#[test]
fn an_interval_that_is_metered_in_many_odd_stretches_costs_exactly_its_charge() {
    let mut rig = selling(12, &[("a", "1000", "100")]);
    rig.create_all(units(1, "a"));
    for index in 0..300 {
        rig.wait(0.070_000_999);
        rig.create(bid("other", "a", &index.to_string()));
    }
    assert_eq!(rig.spent("a"), "100");
}
