//! What the ReplicaSet controller, the disruption controller, the claim controller and the kubelets do with the objects in a store.

use berth_e2e::{
    Pod,
    config::PACK,
    devices::{claim_named, claim_template, resource_claim},
    items, object, pod,
    random::Edit,
    storage::with,
    text,
};
use serde_json::{Value, json};

use crate::{fixtures::Store, model::Kind};

const HASH: &str = "pod-template-hash";

/// The ReplicaSet `NAME-v1` of the Deployment `NAME`, whose pods are like this one but for their names and nodes.
pub fn replica_set(name: &str, replicas: usize, make: impl Fn(Pod) -> Pod) -> Value {
    let set = format!("{name}-v1");
    let template = make(pod("").scheduler(PACK).label("app", name).label(HASH, "v1").owner("ReplicaSet", &set));
    let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "controller": true});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name, HASH: "v1"}}, "template": Value::from(template)});
    with(
        object("apps/v1", "ReplicaSet", "default", &set),
        json!({"metadata": {"ownerReferences": [owner]}, "spec": spec}),
    )
}

/// A pod of the set that is ready on a node.
pub fn replica(set: &Value, name: &str, node: &str) -> Value {
    let patch = json!({"metadata": {"name": name}, "spec": {"nodeName": node}, "status": {"phase": "Running"}});
    with(set["spec"]["template"].clone(), patch)
}

pub fn is_ready(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
}

pub fn pods_of<'a>(app: &'a Value, store: &'a Store) -> impl Iterator<Item = &'a Value> {
    store
        .of(Kind::Pod)
        .filter(move |pod| pod["metadata"]["labels"]["app"] == *app && pod["metadata"]["deletionTimestamp"].is_null())
}

/// What a budget with `minAvailable` allows now.
pub fn disruptions_allowed(budget: &Value, store: &Store) -> u64 {
    let ready = pods_of(&budget["spec"]["selector"]["matchLabels"]["app"], store).filter(|pod| is_ready(pod)).count();
    (ready as u64).saturating_sub(budget["spec"]["minAvailable"].as_u64().unwrap_or(0))
}

fn reconcile(set: &Value, store: &Store) -> Option<Edit> {
    let template = &set["spec"]["template"];
    let is_member = |pod: &&Value| pod["metadata"]["labels"][HASH] == template["metadata"]["labels"][HASH];
    let all = || pods_of(&template["metadata"]["labels"]["app"], store);
    let owners =
        |pod: &Value| if is_member(&pod) { template["metadata"]["ownerReferences"].clone() } else { json!([]) };
    let is_ours = |pod: &&Value| is_member(pod) || pod["metadata"]["labels"][HASH].is_null();
    if let Some(pod) = all().filter(is_ours).find(|pod| pod["metadata"]["ownerReferences"] != owners(pod)) {
        return Some(Edit::Patch(pod.clone(), json!({"metadata": {"ownerReferences": owners(pod)}})));
    }
    match (all().filter(is_member).count() as u64).cmp(&set["spec"]["replicas"].as_u64()?) {
        std::cmp::Ordering::Less => {
            let name = format!("{}-{}", text(&set["metadata"]["name"]), store.version());
            Some(Edit::Put(with(template.clone(), json!({"metadata": {"name": name}, "status": {"phase": "Pending"}}))))
        }
        std::cmp::Ordering::Equal => None,
        std::cmp::Ordering::Greater => {
            all().filter(is_member).min_by_key(|pod| is_ready(pod)).cloned().map(Edit::Delete)
        }
    }
}

/// Makes a claim from a template, and then has its pod name it.
fn make_claim(pod: &Value, store: &Store) -> Option<Edit> {
    let entry = &pod["spec"]["resourceClaims"][0];
    let template =
        entry["resourceClaimTemplateName"].as_str().filter(|_| pod["status"]["resourceClaimStatuses"].is_null())?;
    let (name, uid) = (format!("{}-devices", text(&pod["metadata"]["name"])), &pod["metadata"]["uid"]);
    if store.get(claim_named(&name)).is_some() {
        let status = json!({"resourceClaimStatuses": [{"name": entry["name"], "resourceClaimName": name}]});
        return Some(Edit::Patch(pod.clone(), json!({"status": status})));
    }
    let claim = resource_claim(&name, &store.get(claim_template(template, &json!({})))?["spec"]["spec"]["devices"]);
    Some(Edit::Put(with(
        claim,
        json!({"metadata": {"ownerReferences": [{"kind": "Pod", "uid": uid, "controller": true}]}}),
    )))
}

/// Drops the reservations of pods that have gone and, with the last one, the allocation. A claim goes after its owner.
fn free_claim(claim: &Value, store: &Store) -> Option<Edit> {
    let exists = |it: &&Value| store.of(Kind::Pod).any(|pod| pod["metadata"]["uid"] == it["uid"]);
    let reserved = items(&claim["status"]["reservedFor"]);
    let patch = match Vec::from_iter(reserved.iter().filter(exists)) {
        rest if rest.len() == reserved.len() => {
            let is_orphan = !items(&claim["metadata"]["ownerReferences"]).iter().all(|owner| exists(&owner));
            return is_orphan.then(|| Edit::Delete(claim.clone()));
        }
        rest if rest.is_empty() => json!({"metadata": {"finalizers": null}, "status": null}),
        rest => json!({"status": {"reservedFor": rest}}),
    };
    Some(Edit::Patch(claim.clone(), patch))
}

/// The next thing that any of them would do. Without `starts_pods`, no pod becomes ready.
pub fn next_edit(store: &Store, starts_pods: bool) -> Option<Edit> {
    let start = || {
        let pod = store
            .of(Kind::Pod)
            .find(|pod| starts_pods && pod["spec"]["nodeName"].is_string() && pod["status"]["phase"] == "Pending")?;
        Some(Edit::Patch(pod.clone(), json!({"status": {"phase": "Running"}})))
    };
    let count = |budget: &Value| {
        let status = json!({"disruptionsAllowed": disruptions_allowed(budget, store)});
        (budget["status"] != status).then(|| Edit::Patch(budget.clone(), json!({"status": status})))
    };
    let of_budgets = store.of(Kind::PodDisruptionBudget).find_map(count);
    let of_claims = || store.of(Kind::ResourceClaim).find_map(|claim| free_claim(claim, store));
    let of_claims = || of_claims().or_else(|| store.of(Kind::Pod).find_map(|pod| make_claim(pod, store)));
    of_budgets
        .or_else(of_claims)
        .or_else(|| store.of(Kind::ReplicaSet).find_map(|set| reconcile(set, store)))
        .or_else(start)
}
