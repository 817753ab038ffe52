//! Formulas, with their memos and bounds, against evaluating each for every node.

use berth_e2e::{
    config::{steering, with_profiles},
    node, pod,
    random::{Dice, Edit},
};
use serde_json::json;

use super::TestCluster;
use crate::{
    cache::NodeId,
    fixtures::{self, Store},
    framework::ClusterState,
    model::Pod,
    placement::Profile,
};

/// Each feasible node's total.
fn plain_totals(profile: &mut Profile, pod: &Pod, cache: &ClusterState) -> Vec<(NodeId, f64)> {
    let (feasible, formula_scores) = (profile.feasible(pod, cache), std::mem::take(&mut profile.formula_scores));
    let (card, nodes) = (profile.points_by_plugin(pod, &feasible, cache), feasible.to_vec());
    let mut totals =
        Vec::from_iter((0..nodes.len()).map(|index| card.iter().map(|(_, points)| points[index]).sum::<f64>()));
    for (entry, formula_score) in &formula_scores {
        let values =
            Vec::from_iter(nodes.iter().map(|node| formula_score.formula.evaluate(pod, &cache.nodes()[*node]).ok()));
        let [low, high] = [f64::min, f64::max].map(|pick| values.iter().flatten().copied().reduce(pick).unwrap_or(0.0));
        let points = |value: f64| match formula_score.auction {
            None if value >= high => 100.0,
            None => 100.0 * (value - low) / (high - low),
            Some(_) if value <= low => 100.0,
            Some(_) => 1.0 + 49.0 * (high - value) / (high - low),
        };
        totals
            .iter_mut()
            .zip(values)
            .for_each(|(total, value)| *total += entry.weight as f64 * value.map_or(0.0, points));
    }
    profile.formula_scores = formula_scores;
    nodes.into_iter().zip(totals).collect()
}

#[test]
fn the_top_nodes_and_the_shortlist_are_those_of_the_plain_sums() {
    for (seed, formula, ask) in [
        (0, "double(node.labels.price)", "1"),
        (1, "node.labels.price == '3' ? pod.requests.cpu : -load", "double(node.labels.price) * (1 + node.pods)"),
        (2, "node.free.cpu * (pod.labels.app == 'a' ? 1 : -1)", "double(node.labels.none)"),
    ] {
        let dice = Dice::new(seed);
        let mut profile = steering("berth-spread", "NodeFormula", 2, &json!({"expression": formula}));
        profile["plugins"]["score"]["enabled"].as_array_mut().unwrap().push(json!({"name": "NodeAuction"}));
        profile["pluginConfig"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "NodeAuction", "args": {"expression": ask}}));
        let mut cluster = TestCluster {
            cache: ClusterState::default(),
            profiles: fixtures::config(&with_profiles(&[profile])).profiles,
        };
        let mut store = Store::default();
        let any_node = |index: usize| {
            let it = node(&format!("n{index}")).cpu(dice.pick(&[2, 4, 8])).label("zone", dice.pick(&["x", "y", "z"]));
            it.label("price", dice.pick(&["1", "2", "3", "7.5", "free"])).into()
        };
        (0..200).for_each(|index| cluster.take(store.edit(Edit::Put(any_node(index))).unwrap()));
        for index in 0..150 {
            let (app, edit) = (dice.pick(&["a", "b"]), dice.pick(&[Edit::Put, Edit::Delete]));
            store.edit(edit(any_node(dice.int(0..=199)))).into_iter().for_each(|input| cluster.take(input));
            let mut next = serde_json::Value::from(
                pod(&format!("p{index}")).cpu(dice.int(1..=3)).label("app", app).spread(app, "zone"),
            );
            next["spec"]["topologySpreadConstraints"][0]["whenUnsatisfiable"] =
                dice.pick(&["ScheduleAnyway", "DoNotSchedule"]).into();
            let (record, cache, profile) = (fixtures::record(next.clone()), &cluster.cache, &mut cluster.profiles[0]);

            let (mut totals, feasible) = (plain_totals(profile, &record, cache), profile.feasible(&record, cache));
            let best = totals.iter().map(|(_, total)| *total).fold(0.0, f64::max);
            let top = Vec::from_iter(totals.iter().filter(|(_, total)| *total > best - 1e-6).map(|(node, _)| *node));
            assert_eq!(profile.top_scoring(&record, &feasible, cache, &[]).to_vec(), top, "seed {seed}, pod {index}");
            let shortlist = profile.shortlist(&record, &feasible, 5, cache, 0);
            totals.sort_by(|a, b| b.1.total_cmp(&a.1));
            let contenders = totals.iter().take_while(|(_, total)| *total > totals[4].1 - 1e-3);
            let contenders = Vec::from_iter(contenders.map(|(node, _)| cache.nodes().name(*node)));
            assert!(
                shortlist.len() == 5 && shortlist.iter().all(|name| contenders.contains(&name)),
                "seed {seed}, pod {index}"
            );

            next["spec"]["nodeName"] = json!(shortlist[0]);
            cluster.take(store.edit(Edit::Put(next)).unwrap());
        }
    }
}
