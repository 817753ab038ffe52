//! The library's cluster in memory.

use std::fmt;

use foldhash::HashMap;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    config,
    engine::Input,
    framework::{Assignment, ClusterState, Registry},
    model::{Allocation, ClaimAssignment, ClaimChange, Consumer, Key, Kind, Object, Pod, ResourceClaim, Sym, Uid},
    placement::{self, Decision, Placer, PodHints, PodSet, Profile, decide},
    sim::resource_claims::{claim_after, claim_object, claims_without, generate_claims},
    wire,
};

/// A config or an object that can't be used, or a profile that does not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

fn error(cause: impl fmt::Display) -> Error {
    Error(cause.to_string())
}

/// Where a pod fits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fit {
    /// The node that berth would choose, if any takes the pod.
    pub best: Option<String>,
    /// Every node that takes it, by name.
    pub nodes: Vec<String>,
    /// If none does, the message that its `PodScheduled` condition would have.
    pub reason: Option<String>,
}

/// A cluster in memory, under berth's own filters and scores. It does not preempt, write, or call permits, hooks or extenders.
///
/// Objects are anything that serializes as the API's JSON, `apiVersion` and `kind` included: k8s-openapi's types, or
/// a `serde_json::Value`. A pod's limits stand in for missing requests; other defaults, such as the priority of a
/// class, are the caller's to fill in.
///
/// ```
/// use serde_json::json;
///
/// let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"},
///     "spec": {"containers": [{"name": "web", "resources": {"requests": {"cpu": "2"}}}]}});
/// let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "new"},
///     "status": {"allocatable": {"cpu": "4", "pods": "110"}}});
///
/// let mut cluster = berth::Snapshot::new();
/// cluster.fork();
/// cluster.add(&node)?;
/// assert_eq!(cluster.fit(&pod, "berth-pack")?.best.as_deref(), Some("new"));
/// cluster.revert();
/// assert_eq!(cluster.fit(&pod, "berth-pack")?.best, None);
/// # Ok::<(), berth::Error>(())
/// ```
pub struct Snapshot {
    cache: ClusterState,
    profiles: Vec<Profile>,
    /// Pods too are known by name here.
    objects: HashMap<Key, Object>,
    /// For each open fork, what each edit replaced.
    forks: Vec<Vec<(Key, Option<Object>)>>,
}

impl Default for Snapshot {
    fn default() -> Self {
        Self::new()
    }
}

/// The object's key by name, and its record unless it bears on no placement.
fn decode(object: &impl Serialize) -> Result<(Key, Option<Object>), Error> {
    let mut json = serde_json::to_value(object).map_err(error)?;
    let text = |value: &Value| Sym::from(value.as_str().unwrap_or_default());
    let (api_version, kind, name) = (text(&json["apiVersion"]), text(&json["kind"]), text(&json["metadata"]["name"]));
    let kind = wire::kind_of(&api_version, &kind)
        .ok_or_else(|| error(format_args!("berth has no use for the kind {kind:?} of {api_version:?}")))?;
    if name.is_empty() {
        return Err(error("the object has no metadata.name"));
    }
    let given = Some(text(&json["metadata"]["namespace"])).filter(|namespace| !namespace.is_empty());
    let namespace = if kind.is_namespaced() { given.unwrap_or("default".into()) } else { Sym::default() };
    json["metadata"]["namespace"] = json!(namespace);
    if kind == Kind::Pod {
        // Pods that are stamped from one template may share a UID, or have none.
        if !json["spec"]["volumes"].to_string().contains("\"ephemeral\"") || json["metadata"]["uid"].is_null() {
            json["metadata"]["uid"] = format!("{namespace}/{name}").into();
        }
        wire::default_pod_spec(&mut json["spec"]);
    }
    let input =
        wire::decode_strictly(kind, &json.to_string()).map_err(|defect| error(format_args!("{name}: {defect}")))?;
    let record = if let Input::Apply(record) = input { Some(record) } else { None };
    Ok((Key::Named { kind, namespace, name }, record))
}

impl Snapshot {
    /// An empty cluster with the profiles `berth-spread` and `berth-pack`.
    pub fn new() -> Self {
        Self::with_config(config::BUILT_IN, &Registry::new()).expect("the built-in config is valid")
    }

    /// An empty cluster with the profiles of a `KubeSchedulerConfiguration`, in YAML or JSON.
    pub fn with_config(config: impl AsRef<[u8]>, plugins: &Registry) -> Result<Self, Error> {
        let profiles = placement::load(config.as_ref(), plugins).map_err(error)?.profiles;
        let mut cache = ClusterState::default();
        cache.queues.set_pool_label(Profile::pool_label(&profiles));
        Ok(Self { cache, profiles, objects: HashMap::default(), forks: Vec::new() })
    }

    /// Adds an object, or replaces the one of the same name. A pod takes room on the node in its `spec.nodeName`.
    ///
    /// Beside nodes and pods it takes namespaces, Services, ReplicaSets, StatefulSets, ReplicationControllers,
    /// DaemonSets, disruption budgets, storage objects, Queues and the objects of `resource.k8s.io`. A pod that is placed
    /// gets its claims and their devices. Controllers make no pods here, and the members of
    /// a gang are judged one by one.
    pub fn add(&mut self, object: &impl Serialize) -> Result<(), Error> {
        let (key, record) = decode(object)?;
        self.edit(key, record);
        Ok(())
    }

    /// Removes a node. Its pods stay, and count again if it comes back. Returns whether it was there.
    pub fn remove_node(&mut self, name: &str) -> bool {
        self.edit(Key::cluster_scoped(Kind::Node, &name.into()), None)
    }

    /// Removes a pod, and frees its devices. Returns whether it was there.
    pub fn remove_pod(&mut self, namespace: &str, name: &str) -> bool {
        let key = Key::namespaced(Kind::Pod, &(namespace.into(), name.into()));
        if let Some(Object::Pod(pod)) = self.objects.get(&key) {
            self.store_claims(claims_without(&pod.uid, &self.cache));
        }
        self.edit(key, None)
    }

    /// Where a pod would go under a profile, whatever its own `schedulerName` and `nodeName`. Nothing changes.
    pub fn fit(&mut self, pod: &impl Serialize, profile: &str) -> Result<Fit, Error> {
        self.fork();
        let fit = self.place_pod(pod, profile);
        self.revert();
        fit
    }

    /// [`fit`](Self::fit), and then puts the pod on the best node, if there is one.
    pub fn place(&mut self, pod: &impl Serialize, profile: &str) -> Result<Fit, Error> {
        self.fork();
        let fit = self.place_pod(pod, profile);
        if fit.as_ref().is_ok_and(|fit| fit.best.is_some()) {
            self.commit();
        } else {
            self.revert();
        }
        fit
    }

    /// Starts a set of changes that can be undone. Forks nest, and cost only as much as the changes in them.
    pub fn fork(&mut self) {
        self.forks.push(Vec::new());
    }

    /// Undoes every change since the last [`fork`](Self::fork), if there is one, and ends it.
    pub fn revert(&mut self) {
        for (key, old) in self.forks.pop().into_iter().flatten().rev() {
            self.set(key, old);
        }
    }

    /// Ends the last [`fork`](Self::fork), and keeps its changes.
    pub fn commit(&mut self) {
        let kept = self.forks.pop().unwrap_or_default();
        if let Some(outer) = self.forks.last_mut() {
            outer.extend(kept);
        }
    }

    fn edit(&mut self, key: Key, new: Option<Object>) -> bool {
        let old = self.set(key.clone(), new);
        let existed = old.is_some();
        if let Some(fork) = self.forks.last_mut() {
            fork.push((key, old));
        }
        existed
    }

    fn set(&mut self, key: Key, new: Option<Object>) -> Option<Object> {
        let old = self.objects.remove(&key);
        if let Some(old) = &old {
            self.cache.remove(&old.key());
        }
        if let Some(new) = new {
            self.cache.restore(new.clone());
            self.objects.insert(key, new);
        }
        self.cache.take_changes();
        old
    }

    fn store_claims(&mut self, claims: Vec<ResourceClaim>) {
        claims.into_iter().map(claim_object).for_each(|claim| _ = self.edit(claim.key(), Some(claim)));
    }

    fn allocate(&mut self, pod: &Pod, own: &ClaimAssignment) {
        let created = own
            .extended
            .as_ref()
            .and_then(|(spec, _)| claim_after(ClaimChange::Create(spec.clone()), &own.claim, pod, None));
        let old = created.as_ref().or(self.cache.devices().claims.object(&own.claim).map(|claim| &**claim));
        let others = old.iter().flat_map(|claim| &claim.reserved_for).filter(|consumer| consumer.uid != pod.uid);
        let consumers = others.cloned().chain([Consumer::pod(pod)]).collect();
        let change = ClaimChange::Reserve { allocation: Some(own.allocation.clone()), consumers };
        self.store_claims(Vec::from_iter(claim_after(change, &own.claim, pod, old)));
    }

    /// The caller reverts what this changes, unless the pod is to stay.
    fn place_pod(&mut self, pod: &impl Serialize, profile: &str) -> Result<Fit, Error> {
        let names = || self.profiles.iter().map(|known| &*known.name);
        let index = names()
            .position(|name| name == profile)
            .ok_or_else(|| error(config::unknown("profile", profile, names())))?;
        let mut json = serde_json::to_value(pod).map_err(error)?;
        json.get_mut("spec").and_then(Value::as_object_mut).map(|spec| spec.remove("nodeName"));
        let (key, Some(Object::Pod(mut pod))) = decode(&json)? else {
            return Err(error("only a pod that has not finished can be placed"));
        };
        // A pod that is already here is asked about as if it were not.
        self.remove_pod(key.name().0, key.name().1);
        // Pods that are stamped from one template may share a UID.
        if self.cache.pod_id(&pod.uid).is_some() {
            pod.uid = Uid(format!("{}/{}", pod.namespace(), pod.name).into());
        }
        let left =
            Vec::from_iter(self.cache.devices().claims.extended_of(&pod.uid).map(|(claim, _)| claim.name.clone()));
        left.iter().for_each(|name| _ = self.edit(Key::namespaced(Kind::ResourceClaim, name), None));
        self.store_claims(generate_claims(&mut pod, &self.cache));
        self.cache.rebuild_ledger();

        let (profile, cluster, hints) = (&mut self.profiles[index], &mut self.cache, PodHints::default());
        let id = cluster.edit(|cache| cache.upsert_pod(pod.clone()));
        let decision = decide(cluster, &mut Placer::new(profile, &hints), &PodSet::lone(id), &mut |_| {});
        let name = |id| cluster.nodes().name(id).to_string();
        let (fit, allocations) = match decision {
            Decision::Place(mut placements) => {
                let mut nodes = Vec::from_iter(profile.feasible(cluster.pod(id), cluster).iter().map(name));
                nodes.sort_unstable();
                let Assignment { node, allocations } = placements.remove(0).assignment;
                (Fit { best: Some(name(node)), nodes, reason: None }, allocations)
            }
            Decision::Wait(why) => {
                (Fit { best: None, nodes: Vec::new(), reason: Some(why.message.to_string()) }, Vec::new())
            }
        };
        cluster.remove(&Key::Pod(pod.uid.clone()));
        for reserved in allocations {
            if let Allocation::Devices(own) = reserved.allocation {
                self.allocate(&pod, &own);
            }
        }
        if let Some(node) = &fit.best {
            self.edit(key, Some(Object::Pod(Pod { node: Some(node.as_str().into()), status: None, ..pod })));
        }
        Ok(fit)
    }
}

#[cfg(test)]
mod tests {
    use berth_e2e::{
        node, pod,
        random::{Churn, Edit},
        text,
    };

    use super::*;

    #[test]
    fn a_revert_leaves_no_trace_and_a_commit_joins_the_outer_fork() {
        let (mut churn, mut cluster) = (Churn::new(1, 12, 60), Snapshot::new());
        churn.rich = true;
        let apply = |cluster: &mut Snapshot, edit| match edit {
            Edit::Put(object) => cluster.add(&object).unwrap(),
            Edit::Delete(object) if object["kind"] == "Node" => {
                _ = cluster.remove_node(text(&object["metadata"]["name"]));
            }
            Edit::Delete(Value::Object(pod)) => {
                _ = cluster.remove_pod(text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
            }
            _ => {}
        };
        churn.start().into_iter().for_each(|edit| apply(&mut cluster, edit));
        let probes: Vec<_> = (0..40).map(|_| churn.pod()).collect();
        let answers =
            |cluster: &mut Snapshot| Vec::from_iter(probes.iter().map(|pod| cluster.fit(pod, "berth-spread").unwrap()));
        for _ in 0..5 {
            let before = answers(&mut cluster);
            for _ in 0..2 {
                cluster.fork();
                for _ in 0..30 {
                    apply(&mut cluster, churn.edit());
                    cluster.place(&churn.pod(), "berth-pack").unwrap();
                }
            }
            cluster.commit();
            assert_ne!(answers(&mut cluster), before);
            cluster.revert();
            assert_eq!(answers(&mut cluster), before);
            (0..20).for_each(|_| apply(&mut cluster, churn.edit()));
        }
    }

    #[test]
    fn a_pod_does_not_compete_with_itself() {
        let (mut cluster, web) = (Snapshot::new(), Value::from(pod("web").cpu(8).on("a")));
        cluster.add(&Value::from(node("a"))).unwrap();
        cluster.add(&web).unwrap();
        assert_eq!(cluster.fit(&web, "berth-pack").unwrap().nodes, ["a"]);
        assert_eq!(cluster.fit(&Value::from(pod("other").cpu(1)), "berth-pack").unwrap().best, None);
    }

    #[test]
    fn what_cannot_be_used_is_an_error() {
        let mut cluster = Snapshot::new();
        let odd = |spec| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec});
        for object in [
            json!(7),
            json!({}),
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": 1}),
            odd(json!("x")),
            node("a").cpu("x").into(),
        ] {
            assert!(cluster.add(&object).is_err() && cluster.fit(&object, "berth-pack").is_err(), "{object}");
        }
        assert!(cluster.fit(&odd(json!({})), "berth-pak").unwrap_err().to_string().contains("did you mean"));
    }
}
