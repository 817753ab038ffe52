//! NodeAuction.

use berth_e2e::{Node, Pod, node, pod};
use serde_json::json;

use super::rig::{Rig, copies};
use crate::engine::Call;

/// Each rack has the asks of its nodes, which have one CPU and are named RACK-ASK.
fn racks(spans: bool, racks: &[(&str, &[&str])]) -> Rig {
    let mut rig = Rig::steered(
        "NodeAuction",
        &json!({"expression": "double(node.labels.ask)", "rackLabel": "rack", "spanRacks": spans}),
    );
    rig.create_all(racks.iter().flat_map(|(rack, asks)| asks.iter().map(|ask| asking(rack, ask))));
    rig
}

fn asking(rack: &str, ask: &str) -> Node {
    node(&format!("{rack}-{ask}")).cpu(1).label("rack", rack).label("ask", ask)
}

fn gang(members: usize, min: usize) -> Vec<Pod> {
    copies(members, "g", |pod| pod.cpu(1).gang("g", min))
}

impl Rig {
    /// Each as `NODE in RACK at PRICE`, sorted.
    fn sales(&self) -> Vec<String> {
        let sale = |(_, call): &(_, Call)| match call {
            Call::Bind { node, sale: Some(sale), .. } => Some(format!("{node} in {} at {}", sale.rack, sale.price)),
            Call::Bind { node, .. } => Some(node.to_string()),
            _ => None,
        };
        let mut sales: Vec<_> = self.calls.iter().filter_map(sale).collect();
        sales.sort();
        sales
    }
}

#[test]
fn the_lowest_ask_wins_at_the_second_lowest_of_any_rack() {
    for (first, sold) in [(&["7", "4", "9"][..], "a-4 in a at 5"), (&["4", "4.5"], "a-4 in a at 4.5")] {
        let mut rig = racks(false, &[("a", first), ("b", &["5", "6"])]);
        rig.create(pod("p").cpu(1));
        assert_eq!(rig.sales(), [sold]);
    }
}

#[test]
fn a_sole_bidder_gets_its_ask_and_a_node_with_none_is_used_last_and_unpriced() {
    let mut rig = racks(false, &[("a", &["4", "none"])]);
    rig.create(pod("first").cpu(1));
    assert_eq!(rig.sales(), ["a-4 in a at 4"]);
    rig.create(pod("second").cpu(1));
    assert_eq!(rig.sales(), ["a-4 in a at 4", "a-none"]);
}

#[test]
fn a_gang_goes_to_the_cheapest_rack_that_holds_it_at_the_next_racks_total() {
    let mut rig =
        racks(false, &[("tiny", &["1"]), ("uneven", &["2", "9"]), ("even", &["4", "5", "20"]), ("dear", &["6", "7"])]);
    rig.create_all(gang(2, 2));
    assert_eq!(rig.sales(), ["even-4 in even at 11", "even-5 in even at 11"]);
}

#[test]
fn a_gang_spans_racks_only_if_none_holds_it_and_the_profile_allows_it() {
    let layout: [(&str, &[&str]); 2] = [("a", &["1", "8"]), ("b", &["2", "3"])];
    let mut rig = racks(true, &layout);
    rig.create_all(gang(3, 3));
    assert_eq!(rig.sales(), ["a-1 in a at 6", "b-2 in b at 6", "b-3 in b at 6"]);

    let mut rig = racks(false, &layout);
    rig.create_all(gang(3, 3));
    rig.assert_waits("g0", "Unschedulable", "2 node(s) were outside the rack of the pod's gang");
    rig.create(asking("b", "9"));
    rig.wait(2.0);
    assert_eq!(rig.sales(), ["b-2 in b at 14", "b-3 in b at 14", "b-9 in b at 14"]);
}

#[test]
fn members_above_the_minimum_count_in_the_choice_and_stay_in_the_rack() {
    for spans in [false, true] {
        let mut rig = racks(spans, &[("small", &["1", "2"]), ("large", &["4", "5", "6"])]);
        rig.create_all(gang(3, 2));
        assert!(
            rig.sales().len() == 3 && rig.sales().iter().all(|sale| sale.starts_with("large")),
            "{:?}",
            rig.sales()
        );
        rig.create(pod("extra").cpu(1).gang("g", 2));
        assert_eq!(rig.bound("extra"), usize::from(spans));
    }
}

#[test]
fn a_gang_preempts_in_the_one_rack_where_that_costs_least() {
    let mut rig = racks(false, &[("a", &["1", "2"]), ("b", &["3", "4"]), ("c", &["5", "6"])]);
    let resident = |node: &str, priority| pod(node).cpu(1).priority(priority).on(node);
    rig.create_all([resident("a-2", 100), resident("b-3", 0), resident("b-4", 0), resident("c-6", 0)]);
    rig.create_all(gang(2, 2).into_iter().map(|pod| pod.priority(10)));
    rig.wait(5.0);
    assert_eq!((rig.victims(), rig.sales()), (vec!["c-6"], vec!["c-5 in c at 11".into(), "c-6 in c at 11".into()]));
}

#[test]
fn asks_that_rise_with_load_count_the_members_already_seated() {
    let mut rig = Rig::steered(
        "NodeAuction",
        &json!({"expression": "double(node.labels.ask) * (1 + load)", "rackLabel": "rack"}),
    );
    rig.create_all([asking("a", "2").cpu(8), asking("b", "3"), asking("b", "3.5"), asking("b", "4")]);
    rig.create_all(gang(3, 3));
    assert_eq!(rig.sales()[0], "b-3 in b at 12");
}
