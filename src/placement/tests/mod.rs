//! The placer, with all its memos and counts, against placers that remember nothing.

mod formula_scores;
mod reference;

use std::collections::BTreeSet;

use berth_e2e::{
    random::{Churn, Edit, profiles},
    text,
};
use serde_json::Value;

use self::reference::Reference;
use super::Profile;
use crate::{
    engine::Input,
    fixtures::{self, Store},
    framework::ClusterState,
    model::Pod,
};

/// More than one word of a `NodeSet`.
const NODES: usize = 90;

#[derive(Debug, PartialEq)]
enum NodeChoice {
    Place { feasible: BTreeSet<String>, top: BTreeSet<String> },
    Refuse(String),
}

pub(crate) struct TestCluster {
    pub cache: ClusterState,
    pub profiles: Vec<Profile>,
}

impl TestCluster {
    pub fn of(store: &Store) -> Self {
        let mut cluster =
            Self { cache: ClusterState::default(), profiles: fixtures::config(&profiles::config()).profiles };
        store.all().for_each(|object| cluster.take(fixtures::input(object, false)));
        cluster
    }

    pub fn take(&mut self, input: Input) {
        match input {
            Input::Apply(object) => self.cache.restore(object),
            Input::Delete(key) => self.cache.remove(&key),
            _ => unreachable!("a watch brings only objects"),
        }
    }

    fn decide(&mut self, pod: &Pod) -> NodeChoice {
        let profile = self.profiles.iter_mut().find(|profile| profile.name == pod.shape.scheduler).unwrap();
        let feasible = profile.feasible(pod, &self.cache);
        if feasible.is_empty() {
            return NodeChoice::Refuse(profile.diagnose(pod, &self.cache, Vec::new()).message.to_string());
        }
        let [top, feasible] = [profile.top_scoring(pod, &feasible, &self.cache, &[]), feasible]
            .map(|set| set.iter().map(|id| self.cache.nodes().name(id).to_string()).collect());
        NodeChoice::Place { feasible, top }
    }
}

/// Edits a cluster at random, and now and then asks for a pod's place, has `expect` say the same, and binds it.
fn compare(seed: u64, rich: bool, pods: usize, adapt: fn(&mut Value), expect: fn(&Store, &Pod) -> NodeChoice) {
    let mut churn = Churn::new(seed, NODES, 150);
    churn.rich = rich;
    let mut store = Store::default();
    churn.start().into_iter().for_each(|edit| drop(store.edit(edit)));
    let mut veteran = TestCluster::of(&store);
    let mut refusals = 0;
    for _ in 0..pods {
        // A long run of edits leaves a memo further behind than the journal reaches.
        for _ in 0..churn.dice.pick(&[0, 0, 0, 1, 1, 2, 3, 5, 8, 80]) {
            store.edit(churn.edit()).into_iter().for_each(|input| veteran.take(input));
        }
        let mut pod = churn.pod();
        if pod["spec"]["schedulerName"] == "other" {
            store.edit(Edit::Put(pod)).into_iter().for_each(|input| veteran.take(input));
            continue;
        }
        adapt(&mut pod);
        let record = fixtures::record(pod.clone());
        let decision = veteran.decide(&record);
        assert_eq!(decision, expect(&store, &record), "seed {seed}, {}: {pod}", text(&pod["metadata"]["name"]));
        match decision {
            NodeChoice::Place { top, .. } => {
                pod["spec"]["nodeName"] = top.first().cloned().into();
                store.edit(Edit::Put(pod)).into_iter().for_each(|input| veteran.take(input));
            }
            NodeChoice::Refuse(_) => refusals += 1,
        }
    }
    assert!((1..pods * 3 / 4).contains(&refusals), "seed {seed} is a blunt test: {refusals} refusals");
}

#[test]
fn the_default_profile_equals_the_plain_reference() {
    for seed in 0..4 {
        compare(
            seed,
            false,
            150,
            |pod| pod["spec"]["schedulerName"] = "stock".into(),
            |store, pod| Reference::of(store).decide(pod),
        );
    }
}

#[test]
fn every_profile_decides_as_it_would_after_a_restart() {
    for seed in 4..6 {
        compare(seed, seed == 5, 150, |_| {}, |store, pod| TestCluster::of(store).decide(pod));
    }
}
