//! What the API server and its admission plugins do to an object from a manifest.

use std::collections::BTreeSet;

use anyhow::Result;
use foldhash::HashSet;
use k8s_openapi::api::{
    core::v1::{Container, LimitRange, LimitRangeItem, Node, PodSpec, Toleration},
    node::v1::RuntimeClass,
    scheduling::v1::PriorityClass,
};
use serde::de::DeserializeOwned;
use serde_ignored::Path;
use serde_json::{Value, json};

use super::{DeferredObject, InputPod, Lifetime, LoadedCluster, WORKLOADS};
use crate::{
    model::{Kind, Labels, Object, Sym},
    wire::{self, Defect},
};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Default)]
pub(super) struct Policies {
    priorities: Vec<PriorityClass>,
    runtimes: Vec<RuntimeClass>,
    /// For containers, by namespace.
    limits: Vec<(Sym, LimitRangeItem)>,
    default_storage_class: Option<Sym>,
    pub notes: BTreeSet<String>,
}

impl Policies {
    pub fn read<'a>(deferred_objects: impl Iterator<Item = &'a DeferredObject>) -> Result<Self> {
        let mut policies = Self::default();
        for (name, value) in [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)] {
            policies.priorities.push(serde_json::from_value(json!({"metadata": {"name": name}, "value": value}))?);
        }
        for deferred in deferred_objects {
            match &*deferred.kind {
                "PriorityClass" => {
                    let class = policies.typed(deferred, &deferred.json, "")?;
                    policies.priorities.push(class);
                }
                "RuntimeClass" => {
                    let class = policies.typed(deferred, &deferred.json, "")?;
                    policies.runtimes.push(class);
                }
                "LimitRange" => {
                    let range: LimitRange = policies.typed(deferred, &deferred.json, "")?;
                    let items =
                        range.spec.into_iter().flat_map(|spec| spec.limits).filter(|item| item.type_ == "Container");
                    policies.limits.extend(items.map(|item| (deferred.namespace.clone(), item)));
                }
                "StorageClass"
                    if deferred.value()?["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"]
                        == "true" =>
                {
                    policies.default_storage_class = Some(deferred.name.clone());
                }
                _ => {}
            }
        }
        Ok(policies)
    }

    fn note_unknown(&mut self, deferred: &DeferredObject, path: String) {
        if self.notes.len() < 10 {
            self.notes.insert(deferred.error_at(&Defect { path, cause: "unknown field, ignored".into() }).to_string());
        }
    }

    /// Reads the part of an object at `prefix` as its API type. A field that the type lacks is likely a typo.
    fn typed<T: DeserializeOwned>(&mut self, deferred: &DeferredObject, json: &str, prefix: &str) -> Result<T> {
        let within = |defect: Defect| deferred.error_at(&Defect { path: format!("{prefix}{}", defect.path), ..defect });
        let mut unknown = Vec::new();
        let mut reader = serde_json::Deserializer::from_str(json);
        let parsed = serde_ignored::deserialize(&mut reader, |path| unknown.push(format_path(&path)));
        unknown.into_iter().for_each(|path| self.note_unknown(deferred, format!("{prefix}{path}")));
        parsed.or_else(|_| wire::parse(json).map_err(within))
    }

    /// Admits any object but a pod. Returns `None` for one that the scheduler does not store.
    pub fn admit_other(&mut self, deferred: &DeferredObject, mut object: Value) -> Result<Option<Object>> {
        let Some(kind) = deferred.followed else { return Ok(None) };
        // It is checked first, so that what follows can count on its structure.
        let as_given = deferred.decode(kind, &object)?;
        let mut default = |field: [&str; 2], value: Value| {
            if object[field[0]][field[1]].is_null() && !value.is_null() && !object[field[0]].is_array() {
                object[field[0]][field[1]] = value;
            }
        };
        let spec = || deferred.value().map(|value| value.get("spec").map_or("{}".into(), Value::to_string));
        match kind {
            _ if deferred.is_real => return Ok(as_given),
            Kind::Node => {
                let node: Node = self.typed(deferred, &deferred.json, "")?;
                default(["status", "allocatable"], json!(node.status.and_then(|status| status.capacity)));
            }
            Kind::Queue => return self.typed::<wire::QueueSpecJson>(deferred, &spec()?, "spec.").map(|_| as_given),
            Kind::Bid => return self.typed::<wire::BidSpecJson>(deferred, &spec()?, "spec.").map(|_| as_given),
            Kind::PersistentVolume => default(["status", "phase"], "Available".into()),
            Kind::PersistentVolumeClaim => default(["spec", "storageClassName"], json!(self.default_storage_class)),
            _ => return Ok(as_given),
        }
        deferred.decode(kind, &object)
    }

    /// Admits the pod at `prefix` in the object. The claims of its ephemeral volumes are added to the input.
    pub fn admit_pod(
        &mut self,
        deferred: &DeferredObject,
        mut pod: Value,
        prefix: &str,
        loaded: &mut LoadedCluster,
    ) -> Result<Option<InputPod>> {
        let within = |defect: Defect| deferred.error_at(&Defect { path: format!("{prefix}{}", defect.path), ..defect });
        let fail = |path: &str, cause: String| within(Defect { path: path.into(), cause });
        wire::decode_movable(&pod.to_string()).map_err(within)?;
        let mut spec: PodSpec = self.typed(deferred, &pod["spec"].to_string(), &format!("{prefix}spec."))?;
        if spec.containers.is_empty() {
            return Err(fail("spec.containers", "a pod needs at least one".into()));
        }
        self.resolve_classes(&mut spec);
        for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
            let (key, operator, effect) = (Some(key.into()), Some("Exists".into()), Some("NoExecute".into()));
            spec.tolerations.get_or_insert_default().push(Toleration {
                key,
                operator,
                effect,
                ..Toleration::default()
            });
        }
        for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
            self.default_resources(container, &deferred.namespace);
        }
        default_pod_level(&mut spec);
        pod["spec"] = json!(spec);
        wire::default_pod_spec(&mut pod["spec"]);
        merge_label_keys(&mut pod);

        let name = pod["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let uid = format!("{}/{name}", deferred.namespace);
        pod["metadata"]["uid"] = uid.clone().into();
        for volume in spec.volumes.into_iter().flatten() {
            if let Some(template) = volume.ephemeral.and_then(|source| source.volume_claim_template) {
                let owner = json!([{"uid": uid, "controller": true}]);
                let metadata = json!({"namespace": deferred.namespace, "name": format!("{name}-{}", volume.name), "ownerReferences": owner});
                loaded
                    .objects
                    .extend(self.admit_claim(deferred, json!({"metadata": metadata, "spec": template.spec}))?);
            }
        }
        let record = wire::decode_movable(&pod.to_string()).map_err(within)?;
        let (controller, lifetime) = if prefix.is_empty() {
            (deferred.controller.clone(), deferred.lifetime)
        } else {
            // The pods of a service were not all created with it.
            let is_job = !WORKLOADS.iter().any(|(_, kind)| **kind == *deferred.kind && *kind != "Job");
            (
                Some((deferred.kind.clone(), deferred.name.clone())),
                if is_job { deferred.lifetime } else { Lifetime::default() },
            )
        };
        Ok(record.map(|pod| InputPod { pod, controller, is_real: false, is_made: !prefix.is_empty(), lifetime }))
    }

    /// A claim that is made from a template.
    pub fn admit_claim(&mut self, deferred: &DeferredObject, mut claim: Value) -> Result<Option<Object>> {
        if let Some(spec) = claim.get_mut("spec").and_then(Value::as_object_mut)
            && let Some(class) = &self.default_storage_class
        {
            spec.entry("storageClassName").or_insert(json!(class));
        }
        deferred.decode(Kind::PersistentVolumeClaim, &claim)
    }

    fn resolve_classes(&mut self, spec: &mut PodSpec) {
        let priority = match spec.priority_class_name.as_ref().filter(|name| !name.is_empty()) {
            Some(name) => {
                self.priorities.iter().rfind(|class| class.metadata.name.as_ref() == Some(name)).ok_or(name).map(Some)
            }
            None => Ok(self
                .priorities
                .iter()
                .filter(|class| class.global_default == Some(true))
                .min_by_key(|class| class.value)),
        };
        match priority {
            _ if spec.priority.is_some() => {}
            Ok(class) => {
                spec.priority = class.and_then(|class| class.value);
                spec.preemption_policy = spec.preemption_policy.take().or_else(|| class?.preemption_policy.clone());
            }
            Err(name) => {
                _ = self
                    .notes
                    .insert(format!("the PriorityClass {name:?} is not in the input, so its pods have priority 0"));
            }
        }
        let Some(name) = &spec.runtime_class_name else { return };
        let Some(class) = self.runtimes.iter().find(|class| class.metadata.name.as_ref() == Some(name)).cloned() else {
            self.notes.insert(format!("the RuntimeClass {name:?} is not in the input, so its pods have no overhead"));
            return;
        };
        spec.overhead = class.overhead.and_then(|overhead| overhead.pod_fixed);
        let scheduling = class.scheduling.unwrap_or_default();
        spec.node_selector.get_or_insert_default().extend(scheduling.node_selector.into_iter().flatten());
        spec.tolerations.get_or_insert_default().extend(scheduling.tolerations.into_iter().flatten());
    }

    /// A container's own limit takes precedence over the namespace's defaults.
    fn default_resources(&self, container: &mut Container, namespace: &Sym) {
        let resources = container.resources.get_or_insert_default();
        let ranges = self.limits.iter().filter(|(own, _)| own == namespace);
        let defaults = ranges.flat_map(|(_, item)| [&item.default_request, &item.default, &item.max, &item.min]);
        for (name, amount) in [&resources.limits].into_iter().chain(defaults).flatten().flatten() {
            resources.requests.get_or_insert_default().entry(name.clone()).or_insert_with(|| amount.clone());
        }
    }
}

/// Formats a path, as in `containers[0].name`.
fn format_path(path: &Path) -> String {
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", format_path(parent)),
        Path::Map { parent, key } => format!("{}.{key}", format_path(parent)).trim_start_matches('.').into(),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => format_path(parent),
    }
}

/// A pod-level limit stands in for a missing pod-level request, unless a container asks for that resource.
fn default_pod_level(spec: &mut PodSpec) {
    let Some(resources) = &mut spec.resources else { return };
    let containers = || spec.containers.iter().chain(spec.init_containers.iter().flatten());
    for (name, limit) in resources.limits.iter().flatten() {
        if !containers()
            .filter_map(|c| c.resources.as_ref()?.requests.as_ref())
            .any(|requests| requests.contains_key(name))
        {
            resources.requests.get_or_insert_default().entry(name.clone()).or_insert_with(|| limit.clone());
        }
    }
}

/// Turns the `matchLabelKeys` and `mismatchLabelKeys` of affinity terms into requirements.
fn merge_label_keys(pod: &mut Value) {
    fn walk(value: &mut Value, labels: &Value) {
        let Value::Object(map) = value else {
            return value.as_array_mut().into_iter().flatten().for_each(|item| walk(item, labels));
        };
        for (field, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
            let keys: Vec<String> =
                map.remove(field).and_then(|keys| serde_json::from_value(keys).ok()).unwrap_or_default();
            for key in keys.into_iter().filter(|key| labels[key].is_string()) {
                if let Some(Value::Object(selector)) = map.get_mut("labelSelector")
                    && let Value::Array(list) = selector.entry("matchExpressions").or_insert(json!([]))
                {
                    list.push(json!({"key": key, "operator": operator, "values": [labels[&key]]}));
                }
            }
        }
        map.iter_mut().filter(|(key, _)| *key != "labelSelector").for_each(|(_, child)| walk(child, labels));
    }
    let labels = pod["metadata"]["labels"].clone();
    pod["spec"].get_mut("affinity").into_iter().for_each(|affinity| walk(affinity, &labels));
}

/// Every namespace that has a pod exists, and is labelled with its name.
pub(super) fn add_namespaces(loaded: &mut LoadedCluster) {
    let own_label = |name: &Sym| (Sym::from(NAME_LABEL), name.clone());
    let mut known = HashSet::default();
    for object in &mut loaded.objects {
        if let Object::Namespace { name, labels } = object {
            *labels = labels.iter().filter(|(key, _)| &**key != NAME_LABEL).cloned().chain([own_label(name)]).collect();
            known.insert(name.clone());
        }
    }
    for name in
        loaded.pods.iter().map(|input_pod| input_pod.pod.namespace()).filter(|name| known.insert((*name).clone()))
    {
        loaded.objects.push(Object::Namespace { name: name.clone(), labels: Labels::from_iter([own_label(name)]) });
    }
}

/// Notes the fields of a manifest's `spec` and template that its kind lacks, which are likely typos.
pub(super) fn note_unknown_fields(deferred: &DeferredObject, policies: &mut Policies) -> Result<()> {
    let own = match &*deferred.kind {
        _ if deferred.is_real => return Ok(()),
        "Deployment" => "replicas minReadySeconds revisionHistoryLimit strategy paused progressDeadlineSeconds",
        "DaemonSet" => "minReadySeconds revisionHistoryLimit updateStrategy",
        "StatefulSet" => {
            "replicas minReadySeconds revisionHistoryLimit updateStrategy serviceName podManagementPolicy ordinals \
            volumeClaimTemplates persistentVolumeClaimRetentionPolicy"
        }
        "Job" => {
            "parallelism completions completionMode suspend activeDeadlineSeconds backoffLimit backoffLimitPerIndex \
            maxFailedIndexes podFailurePolicy successPolicy podReplacementPolicy manualSelector managedBy \
            ttlSecondsAfterFinished"
        }
        _ => "replicas minReadySeconds",
    };
    let spec = &deferred.value()?["spec"];
    let own = format!("selector template {own}");
    for (path, map, known) in [("spec", spec, &*own), ("spec.template", &spec["template"], "metadata spec")] {
        let keys = map.as_object().into_iter().flat_map(serde_json::Map::keys);
        for key in keys.filter(|key| !known.split(' ').any(|known| known == *key)) {
            policies.note_unknown(deferred, format!("{path}.{key}"));
        }
    }
    Ok(())
}
