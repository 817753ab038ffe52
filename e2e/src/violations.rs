//! Checks the hard constraints that the workloads use, in a cluster from which no constrained pod has gone.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{items, text};

/// One line for each broken required anti-affinity or hard spread constraint. Selectors must be on the label `app`.
pub fn violations(nodes: &[Value], pods: &[Value]) -> BTreeSet<String> {
    let labels: BTreeMap<_, _> =
        nodes.iter().map(|node| (text(&node["metadata"]["name"]), &node["metadata"]["labels"])).collect();
    let mut homes = BTreeMap::<&str, Vec<&Value>>::new();
    // Each is an application, a topology key, and the largest skew; or none, for anti-affinity.
    let mut rules = BTreeSet::new();
    for pod in pods {
        let Some(home) = labels.get(text(&pod["spec"]["nodeName"])) else { continue };
        homes.entry(text(&pod["metadata"]["labels"]["app"])).or_default().push(home);
        let anti = &pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let spread = items(&pod["spec"]["topologySpreadConstraints"]).iter();
        for rule in items(anti).iter().chain(spread.filter(|rule| rule["whenUnsatisfiable"] == "DoNotSchedule")) {
            let app = text(&rule["labelSelector"]["matchLabels"]["app"]);
            rules.insert((app, text(&rule["topologyKey"]), rule["maxSkew"].as_u64()));
        }
    }
    let check = |(app, key, max_skew): (&str, &str, Option<u64>)| {
        let mut counts: BTreeMap<_, u64> = labels.values().filter_map(|node| Some((node[key].as_str()?, 0))).collect();
        homes.get(app)?.iter().for_each(|home| *counts.entry(text(&home[key])).or_default() += 1);
        let (least, most) = (*counts.values().min()?, *counts.values().max()?);
        match max_skew {
            Some(limit) => (most - least > limit).then(|| format!("{app} has a skew of {} by {key}", most - least)),
            None => (most > 1).then(|| format!("{app} has {most} pods with one {key}")),
        }
    };
    rules.into_iter().filter_map(check).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Pod, node, pod};

    #[test]
    fn a_shared_host_and_a_skew_are_found() {
        let nodes = ["a", "b"].map(|name| Value::from(node(name).label("zone", name)));
        let check = |model: &Pod, homes: [&str; 2]| {
            Vec::from_iter(violations(&nodes, &homes.map(|home| model.clone().label("app", "web").on(home).into())))
        };
        for (model, fault) in [
            (pod("p").repels("web"), "web has 2 pods with one kubernetes.io/hostname"),
            (pod("p").spread("web", "zone"), "web has a skew of 2 by zone"),
        ] {
            assert_eq!(check(&model, ["a", "b"]), [""; 0]);
            assert_eq!(check(&model, ["a", "a"]), [fault]);
        }
    }
}
