//! The pods that controllers would make, beside those that the input already has.

mod operators;
mod rollout;

use std::{collections::BTreeMap, hash::BuildHasher};

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use serde::Deserialize;
use serde_json::{Value, json};

pub(super) use self::operators::is_operators;
use super::{
    DeferredObject, InputPod, LoadedCluster, MAX_OBJECTS, MAX_PODS, WORKLOADS,
    admission::{Policies, note_unknown_fields},
};
use crate::{
    model::{Key, Kind, Name, Object, Pod, Requirement, Sym, Uid},
    sim::{copy_pod, daemon_pod},
    wire::{self, Defect},
};

const MAX_REPLICAS: usize = 200_000;

#[derive(Deserialize)]
struct Workload {
    spec: WorkloadSpec,
    #[serde(default)]
    status: WorkloadStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WorkloadSpec {
    template: WorkloadTemplate,
    replicas: Option<u64>,
    parallelism: Option<u64>,
    completions: Option<u64>,
    completion_mode: Option<String>,
    #[serde(default)]
    suspend: bool,
    #[serde(default)]
    ordinals: Ordinals,
    #[serde(default)]
    volume_claim_templates: Vec<ClaimTemplate>,
}

#[derive(Deserialize)]
struct WorkloadTemplate {
    #[serde(default)]
    metadata: TemplateMetadata,
    spec: serde_json::Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateMetadata {
    name: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct ClaimTemplate {
    metadata: TemplateMetadata,
    spec: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkloadStatus {
    succeeded: u64,
    conditions: Vec<Value>,
}

impl Workload {
    fn claims_per_pod(&self) -> usize {
        let volumes = self.spec.template.spec.get("volumes").and_then(Value::as_array).into_iter().flatten();
        self.spec.volume_claim_templates.len() + volumes.filter(|volume| volume["ephemeral"].is_object()).count()
    }

    /// Gives a Job's new pods their indexes, and divides its completions and its run time among them.
    fn finish_job_pods(&self, pods: &mut [InputPod]) {
        let size = pods.len().max(1) as u64;
        let left = self
            .spec
            .completions
            .map_or(size, |all| all.saturating_sub(self.status.succeeded))
            .clamp(size, size.max(MAX_REPLICAS as u64));
        for (position, InputPod { pod, lifetime, .. }) in (0..).zip(pods) {
            lifetime.successors = (left - 1 - position) / size;
            lifetime.duration = lifetime.duration.map(|whole| whole / left.div_ceil(size));
            if let Some((_, index)) =
                pod.name.rsplit_once('-').filter(|_| self.spec.completion_mode.as_deref() == Some("Indexed"))
            {
                pod.labels =
                    pod.labels.iter().cloned().chain([(operators::COMPLETION_INDEX.into(), index.into())]).collect();
            }
        }
    }

    /// How many pods it wants running, and the field that says so.
    fn size(&self, kind: &str) -> (u64, &'static str) {
        let Self { spec, status } = self;
        let has_ended = |condition: &Value| {
            condition["status"] == "True" && matches!(condition["type"].as_str(), Some("Complete" | "Failed"))
        };
        match kind {
            "DaemonSet" => (0, ""),
            "Job" if spec.suspend || status.conditions.iter().any(has_ended) => (0, ""),
            "Job" => {
                let left = spec.completions.map_or(u64::MAX, |all| all.saturating_sub(status.succeeded));
                (spec.parallelism.unwrap_or(1).min(left), "spec.parallelism")
            }
            _ => (spec.replicas.unwrap_or(1), "spec.replicas"),
        }
    }
}

/// The direct controller of a workload's pods, and the pods.
type Owned = (Sym, Vec<Pod>);

/// What the input already has.
#[derive(Default)]
struct Existing {
    names: HashSet<Name>,
    claims: HashSet<Key>,
    /// By the namespace, kind and name of a workload.
    owned: HashMap<(Sym, Sym, Sym), Owned>,
    /// The pods that a manifest replaces or has no place for.
    retired: HashSet<Uid>,
}

impl Existing {
    fn of(pods: &[(usize, InputPod)], loaded: &LoadedCluster) -> Self {
        let claims =
            loaded.objects.iter().map(Object::key).filter(|key| key.kind() == Kind::PersistentVolumeClaim).collect();
        let mut existing = Self { claims, ..Self::default() };
        for InputPod { pod, controller, .. } in pods.iter().map(|(_, input_pod)| input_pod) {
            existing.names.insert((pod.namespace().clone(), (*pod.name).into()));
            let Some((kind, name)) = controller.as_ref().filter(|_| !pod.terminating) else { continue };
            let deployment = name
                .rsplit_once('-')
                .filter(|_| &**kind == "ReplicaSet")
                .map(|(stem, _)| ("Deployment".into(), stem.into()));
            for (kind, workload) in deployment.into_iter().chain([(kind.clone(), name.clone())]) {
                existing
                    .owned
                    .entry((pod.namespace().clone(), kind, workload))
                    .or_insert((name.clone(), Vec::new()))
                    .1
                    .push(pod.clone());
            }
        }
        existing
    }
}

/// Adds the missing pods to `pods`, each with the position of its workload.
pub(super) fn expand(
    deferred_objects: &[(usize, DeferredObject)],
    pods: &mut Vec<(usize, InputPod)>,
    policies: &mut Policies,
    loaded: &mut LoadedCluster,
) -> Result<()> {
    operators::expand(deferred_objects, pods, policies, loaded)?;
    let is_workload = |deferred: &DeferredObject| WORKLOADS.iter().any(|(_, kind)| **kind == *deferred.kind);
    let deployments: HashSet<_> = deferred_objects
        .iter()
        .filter(|(_, d)| &*d.kind == "Deployment")
        .map(|(_, d)| (&d.namespace, &d.name))
        .collect();
    let is_managed = |deferred: &DeferredObject| {
        deferred.controller.as_ref().is_some_and(|(_, name)| deployments.contains(&(&deferred.namespace, name)))
    };
    let mut workloads: Vec<_> =
        deferred_objects.iter().filter(|(_, deferred)| is_workload(deferred) && !is_managed(deferred)).collect();
    if workloads.is_empty() {
        return Ok(());
    }
    // A StatefulSet's pod names are fixed, so StatefulSets are expanded before other workloads can take those names.
    workloads.sort_by_key(|(_, deferred)| &*deferred.kind != "StatefulSet");
    let mut existing = Existing::of(pods, loaded);

    // Every size is checked before any pod is made.
    let nodes = loaded.objects.iter().filter(|object| matches!(object, Object::Node(_))).count();
    let (mut total, mut others, mut sized) = (pods.len(), loaded.objects.len(), Vec::new());
    for (position, deferred) in workloads {
        let workload: Workload = wire::parse(&deferred.json).map_err(|defect| deferred.error_at(&defect))?;
        note_unknown_fields(deferred, policies)?;
        let (size, path) = workload.size(&deferred.kind);
        let present = existing
            .owned
            .get(&(deferred.namespace.clone(), deferred.kind.clone(), deferred.name.clone()))
            .map_or(0, |(_, nodes)| nodes.len());
        let over = |cause: String| Err(deferred.error_at(&Defect { path: path.into(), cause }));
        if size > MAX_REPLICAS as u64 {
            return over(format!("{size} is more than the limit of {MAX_REPLICAS}"));
        }
        let missing = (if &*deferred.kind == "DaemonSet" { nodes } else { size as usize }).saturating_sub(present);
        total += missing;
        others += missing * workload.claims_per_pod();
        if total <= MAX_PODS && total + others > MAX_OBJECTS {
            return over(format!("with their claims, this makes more objects in all than the limit of {MAX_OBJECTS}"));
        }
        if total > MAX_PODS {
            return over(format!("this makes more pods in all than the limit of {MAX_PODS}"));
        }
        sized.push((*position, deferred, workload, size as usize));
    }
    let mut new = Vec::new();
    for (position, deferred, workload, size) in sized {
        // A Job that has ended is replayed by its own pods, if the input has any.
        let key = (deferred.namespace.clone(), deferred.kind.clone(), deferred.name.clone());
        if deferred.lifetime.duration.is_some() && existing.owned.contains_key(&key) {
            continue;
        }
        let mut made =
            PodFactory { deferred, spec: &workload.spec, existing: &mut existing, policies, loaded }.make(size)?;
        if &*deferred.kind == "Job" {
            workload.finish_job_pods(&mut made);
        }
        new.extend(made.into_iter().map(|input_pod| (position, input_pod)));
    }
    pods.retain(|(_, input_pod)| !existing.retired.contains(&input_pod.pod.uid));
    pods.append(&mut new);
    Ok(())
}

struct PodFactory<'a> {
    deferred: &'a DeferredObject,
    spec: &'a WorkloadSpec,
    existing: &'a mut Existing,
    policies: &'a mut Policies,
    loaded: &'a mut LoadedCluster,
}

impl PodFactory<'_> {
    fn make(mut self, size: usize) -> Result<Vec<InputPod>> {
        let DeferredObject { kind, namespace, name, .. } = self.deferred;
        let (owner, present) = self.existing.owned.remove(&(namespace.clone(), kind.clone(), name.clone())).unzip();
        let (template, mut present) = (self.template(owner)?, present.unwrap_or_default());
        self.roll_out(&template, size, &mut present)?;
        let mut made = Vec::new();
        if &**kind == "DaemonSet" {
            let Some(model) = self.admit(template, name)? else { return Ok(made) };
            let home =
                |pod: &Pod| pod.node.clone().or_else(|| Some((*pod.shape.node_rule.named_nodes()?.first()?).clone()));
            let served: HashSet<_> = present.iter().filter_map(home).collect();
            for object in &self.loaded.objects {
                if let Object::Node(node) = object
                    && !served.contains(&node.name)
                {
                    made.extend(daemon_pod(&model.pod, node).map(|pod| InputPod { pod, ..model.clone() }));
                }
            }
        } else if &**kind == "StatefulSet" {
            for ordinal in (0..size).map(|index| index + self.spec.ordinals.start as usize) {
                if let Some(name) = self.claim_name(ordinal) {
                    let pod = self.stateful(template.clone(), &name, ordinal)?;
                    made.extend(self.admit(pod, &name)?);
                }
            }
        } else {
            let names: Vec<_> =
                (0..).filter_map(|index| self.claim_name(index)).take(size.saturating_sub(present.len())).collect();
            for name in names {
                // Pods of one template differ only in name, unless they have an ephemeral volume.
                made.extend(
                    match made
                        .last()
                        .filter(|last: &&InputPod| last.pod.mounts.iter().all(|mount| !mount.is_ephemeral()))
                    {
                        Some(last) => Some(InputPod { pod: copy_pod(&last.pod, &name), ..last.clone() }),
                        None => self.admit(template.clone(), &name)?,
                    },
                );
            }
        }
        Ok(made)
    }

    /// The name of the pod with this number, unless it is taken.
    fn claim_name(&mut self, number: usize) -> Option<String> {
        let name = format!("{}-{number}", self.deferred.name);
        self.existing.names.insert((self.deferred.namespace.clone(), name.as_str().into())).then_some(name)
    }

    fn admit(&mut self, mut pod: Value, name: &str) -> Result<Option<InputPod>> {
        pod["metadata"]["name"] = name.into();
        self.policies.admit_pod(self.deferred, pod, "spec.template.", self.loaded)
    }

    /// The pod, with what its controller adds. A Deployment's pod joins the ReplicaSet `set`, or else gets a new one.
    fn template(&mut self, set: Option<Sym>) -> Result<Value> {
        let (DeferredObject { kind, namespace, name, .. }, WorkloadTemplate { metadata, spec }) =
            (self.deferred, &self.spec.template);
        let (mut labels, mut spec) = (json!(metadata.labels), json!(spec));
        let api_version = WORKLOADS.iter().find(|(_, own)| *own == &**kind).map(|(version, _)| version);
        let mut owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "controller": true});
        match &**kind {
            "Deployment" => {
                let hash = foldhash::quality::FixedState::default().hash_one(spec.to_string()) as u32;
                let set = set.map_or_else(|| format!("{name}-{hash:08x}"), |set| set.to_string());
                labels["pod-template-hash"] = set.rsplit('-').next().into();
                (owner["kind"], owner["name"]) = ("ReplicaSet".into(), set.clone().into());
                let selector = &self.deferred.value()?["spec"]["selector"];
                let group = json!({"metadata": {"namespace": namespace, "name": set}, "spec": {"selector": selector}});
                if let Some(mut group) = self.deferred.decode(Kind::ReplicaSet, &group)? {
                    if let Object::Group { selector, .. } = &mut group {
                        let hash = set.rsplit('-').next().unwrap_or_default().into();
                        selector.0.push(Requirement::equals(&"pod-template-hash".into(), &hash));
                    }
                    self.loaded.objects.push(group);
                }
            }
            "Job" => ["job-name", "batch.kubernetes.io/job-name"].into_iter().for_each(|key| labels[key] = json!(name)),
            "DaemonSet" => wire::add_daemon_tolerations(&mut spec),
            _ => {}
        }
        let metadata = json!({"namespace": namespace, "labels": labels, "annotations": metadata.annotations, "ownerReferences": [owner]});
        Ok(json!({"metadata": metadata, "spec": spec}))
    }

    /// Gives a StatefulSet's pod its own labels and claims.
    fn stateful(&mut self, mut pod: Value, name: &str, ordinal: usize) -> Result<Value> {
        let labels = &mut pod["metadata"]["labels"];
        (labels["statefulset.kubernetes.io/pod-name"], labels["apps.kubernetes.io/pod-index"]) =
            (name.into(), ordinal.to_string().into());
        for ClaimTemplate { metadata, spec } in &self.spec.volume_claim_templates {
            let claim = format!("{}-{name}", metadata.name);
            let identity = json!({"namespace": self.deferred.namespace, "name": claim});
            let made = self.policies.admit_claim(self.deferred, json!({"metadata": identity, "spec": spec}))?;
            self.loaded.objects.extend(made.filter(|made| self.existing.claims.insert(made.key())));
            let mut volumes = pod["spec"]["volumes"].as_array().cloned().unwrap_or_default();
            volumes.retain(|volume| volume["name"] != *metadata.name);
            volumes.push(json!({"name": metadata.name, "persistentVolumeClaim": {"claimName": claim}}));
            pod["spec"]["volumes"] = volumes.into();
        }
        Ok(pod)
    }
}
