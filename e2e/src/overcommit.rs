//! The API server accepts a bind that overfills a node, so the sums have to be checked here.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Api, items, text};

/// Thousandths of each resource's unit.
type Amounts<'a> = BTreeMap<&'a str, i128>;

impl Api {
    /// One line for each resource of a node that its pods' specs request more of than there is.
    pub fn overcommits(&self) -> Vec<String> {
        overcommits(&self.list("/api/v1/nodes"), &self.pods())
    }

    #[track_caller]
    pub fn assert_no_overcommit(&self) {
        assert_eq!(self.overcommits(), [""; 0]);
    }
}

pub fn overcommits(nodes: &[Value], pods: &[Value]) -> Vec<String> {
    let mut used = BTreeMap::<&str, Amounts>::new();
    for pod in pods {
        if !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed") {
            let node = used.entry(text(&pod["spec"]["nodeName"])).or_default();
            add(node, &requests(&pod["spec"]));
        }
    }
    let mut found = Vec::new();
    for node in nodes {
        let name = text(&node["metadata"]["name"]);
        let allocatable = amounts(&node["status"]["allocatable"]);
        for (resource, &used) in used.get(name).into_iter().flatten() {
            let there = allocatable.get(resource).copied().unwrap_or_default();
            if used > there {
                found.push(format!("{name}: {used}m of {resource} requested, {there}m allocatable"));
            }
        }
    }
    found
}

fn requests(spec: &Value) -> Amounts<'_> {
    let (mut running, mut peak) = (Amounts::new(), Amounts::new());
    for container in items(&spec["initContainers"]) {
        let mut meanwhile = running.clone();
        add(&mut meanwhile, &amounts(&container["resources"]["requests"]));
        raise(&mut peak, &meanwhile);
        if container["restartPolicy"] == "Always" {
            running = meanwhile;
        }
    }
    for container in items(&spec["containers"]) {
        add(&mut running, &amounts(&container["resources"]["requests"]));
    }
    raise(&mut peak, &running);
    peak.extend(amounts(&spec["resources"]["requests"]));
    add(&mut peak, &amounts(&spec["overhead"]));
    peak.insert("pods", 1000);
    peak
}

fn add<'a>(total: &mut Amounts<'a>, more: &Amounts<'a>) {
    for (resource, amount) in more {
        *total.entry(resource).or_default() += amount;
    }
}

fn raise<'a>(peak: &mut Amounts<'a>, to: &Amounts<'a>) {
    for (resource, &amount) in to {
        let peak = peak.entry(resource).or_default();
        *peak = amount.max(*peak);
    }
}

fn amounts(list: &Value) -> Amounts<'_> {
    let entries = list.as_object().into_iter().flatten();
    entries.map(|(resource, quantity)| (resource.as_str(), thousandths(text(quantity)))).collect()
}

/// Reads the canonical form in which the API server gives quantities back: a whole number and a suffix.
fn thousandths(quantity: &str) -> i128 {
    let suffix = quantity.trim_start_matches(|c: char| c.is_ascii_digit());
    let power = |suffixes: [&str; 6]| (1..).zip(suffixes).find_map(|(power, known)| (known == suffix).then_some(power));
    let unit = if suffix == "m" {
        1
    } else if let Some(power) = power(["", "k", "M", "G", "T", "P"]) {
        1000_i128.pow(power)
    } else if let Some(power) = power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        1000 * 1024_i128.pow(power)
    } else {
        panic!("unsupported quantity {quantity:?}")
    };
    let number = quantity[..quantity.len() - suffix.len()].parse::<i128>();
    unit * number.expect("a quantity starts with a number")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Pod, node, pod};

    fn check(pods: &[Pod]) -> Vec<String> {
        let pods: Vec<Value> = pods.iter().map(|pod| pod.clone().on("a").into()).collect();
        overcommits(&[node("a").cpu(4).memory("1Gi").resource("pods", 2).into()], &pods)
    }

    #[test]
    fn an_exactly_full_node_is_fine() {
        let finished = pod("r").cpu(1).with(json!({"status": {"phase": "Failed"}}));
        let pods = [pod("p").cpu(3).memory("1024Mi"), pod("q").cpu("1000m"), finished];
        assert_eq!(check(&pods), [""; 0]);
    }

    #[test]
    fn every_part_of_a_request_counts() {
        let init = json!([
            {"restartPolicy": "Always", "resources": {"requests": {"cpu": "1m"}}},
            {"resources": {"requests": {"cpu": "4"}}},
        ]);
        for pod in [
            pod("p").cpu(4).sidecar("1m"),
            pod("p").cpu(1).spec(json!({"initContainers": init})),
            pod("p").cpu(4).spec(json!({"overhead": {"cpu": "1m"}})),
            pod("p").cpu(1).spec(json!({"resources": {"requests": {"cpu": "4001m"}}})),
        ] {
            assert_eq!(check(&[pod]), ["a: 4001m of cpu requested, 4000m allocatable"]);
        }
    }

    #[test]
    fn memory_and_pod_slots_count() {
        let found = check(&[pod("p").memory("1074M"), pod("q"), pod("r")]);
        assert!(found[0].contains("memory") && found[1].contains("pods"), "{found:?}");
    }
}
