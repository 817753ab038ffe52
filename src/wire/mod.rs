//! The API's JSON: slim types that become the engine's inputs, and the bodies of its requests.
//!
//! Only the fields that scheduling reads are decoded; the parser skips the rest without storing it.

#[cfg(test)]
mod api_fields;
mod bid;
mod claim_requests;
#[cfg(test)]
mod crd;
mod defaults;
mod devices;
mod events;
pub(crate) mod extender;
mod group_owner;
pub(crate) mod hook;
mod in_tree;
mod job_asks;
mod jobs;
mod keep;
mod load;
mod membership;
mod meta;
mod mobility;
mod move_requests;
mod node;
mod pod;
mod pod_demand;
mod pod_group;
mod pod_limits;
mod pod_rules;
pub(crate) mod protobuf;
mod queue;
mod queue_status;
mod requests;
mod resource_claims;
mod storage;
#[cfg(test)]
mod tests;
mod workloads;

use serde::Deserialize;

use self::meta::{LabelSelector, Metadata};
pub(crate) use self::{
    bid::BidSpecJson,
    defaults::{add_daemon_tolerations, default_pod_spec},
    events::EventContent,
    group_owner::schedulers_in,
    keep::{RetainedFields, with_annotations},
    load::{NODE_METRICS, NODE_METRICS_PATH, decode_load},
    move_requests::{MOVE_LOG_KEY, move_log_in},
    queue::QueueSpecJson,
    requests::{Endpoint, ObjectReference, Requests, found},
};
#[cfg(test)]
pub(crate) use self::{
    claim_requests::{claim_patch, extended_status_patch},
    queue_status::status as status_of_queue,
};
use crate::{
    engine::Input,
    model::{Key, Kind, Labels, Object, Pod, Scale, Selector},
};

const STORAGE: &str = "/apis/storage.k8s.io/v1";
const RESOURCE: &str = "/apis/resource.k8s.io/v1";

/// An API collection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Collection {
    /// The path of its API group and version.
    pub api: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub field_selector: Option<&'static str>,
}

impl Collection {
    pub fn of(kind: Kind) -> Self {
        let (api, name, plural) = match kind {
            Kind::Node => ("/api/v1", "Node", "nodes"),
            Kind::Pod => ("/api/v1", "Pod", "pods"),
            Kind::Namespace => ("/api/v1", "Namespace", "namespaces"),
            Kind::Service => ("/api/v1", "Service", "services"),
            Kind::ReplicationController => ("/api/v1", "ReplicationController", "replicationcontrollers"),
            Kind::ReplicaSet => ("/apis/apps/v1", "ReplicaSet", "replicasets"),
            Kind::StatefulSet => ("/apis/apps/v1", "StatefulSet", "statefulsets"),
            Kind::DaemonSet => ("/apis/apps/v1", "DaemonSet", "daemonsets"),
            Kind::PodDisruptionBudget => ("/apis/policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
            Kind::PersistentVolumeClaim => ("/api/v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
            Kind::PersistentVolume => ("/api/v1", "PersistentVolume", "persistentvolumes"),
            Kind::StorageClass => (STORAGE, "StorageClass", "storageclasses"),
            Kind::CsiNode => (STORAGE, "CSINode", "csinodes"),
            Kind::CsiDriver => (STORAGE, "CSIDriver", "csidrivers"),
            Kind::CsiStorageCapacity => (STORAGE, "CSIStorageCapacity", "csistoragecapacities"),
            Kind::VolumeAttachment => (STORAGE, "VolumeAttachment", "volumeattachments"),
            Kind::Queue => ("/apis/berth.dev/v1alpha1", "Queue", "queues"),
            Kind::Bid => ("/apis/berth.dev/v1alpha1", "Bid", "bids"),
            Kind::PluginsPodGroup => ("/apis/scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups"),
            Kind::VolcanoPodGroup => ("/apis/scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups"),
            Kind::DeviceClass => (RESOURCE, "DeviceClass", "deviceclasses"),
            Kind::ResourceSlice => (RESOURCE, "ResourceSlice", "resourceslices"),
            Kind::ResourceClaim => (RESOURCE, "ResourceClaim", "resourceclaims"),
            Kind::ResourceClaimTemplate => (RESOURCE, "ResourceClaimTemplate", "resourceclaimtemplates"),
            Kind::PriorityClass => ("/apis/scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"),
            Kind::Job => ("/apis/batch/v1", "Job", "jobs"),
            Kind::JobSet => ("/apis/jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets"),
            Kind::LeaderWorkerSet => ("/apis/leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets"),
            Kind::PyTorchJob => ("/apis/kubeflow.org/v1", "PyTorchJob", "pytorchjobs"),
            Kind::RayCluster => ("/apis/ray.io/v1", "RayCluster", "rayclusters"),
            Kind::Workload => ("/apis/scheduling.k8s.io/v1alpha1", "Workload", "workloads"),
            // For these three, any version that is served will do.
            Kind::MpiJob => ("/apis/kubeflow.org/v2beta1", "MPIJob", "mpijobs"),
            Kind::DeviceTaintRule => (RESOURCE, "DeviceTaintRule", "devicetaintrules"),
            Kind::NativePodGroup => ("/apis/scheduling.k8s.io/v1beta1", "PodGroup", "podgroups"),
        };
        // With this selector, a pod that fails arrives as a deletion. One that succeeds may still count in its gang.
        let field_selector = (kind == Kind::Pod).then_some("status.phase!=Failed");
        Self { api, kind: name, plural, field_selector }
    }

    /// The name that `kubectl get` takes. It includes the group if several APIs have a kind of this name.
    pub fn title(kind: Kind) -> String {
        let collection = Self::of(kind);
        let group = collection.api_version().split_once('/').filter(|_| kind.is_optional());
        group.map_or(collection.plural.into(), |(group, _)| format!("{}.{group}", collection.plural))
    }

    pub fn group(&self) -> &'static str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    pub fn api_version(&self) -> &'static str {
        self.api.strip_prefix("/apis/").unwrap_or("v1")
    }
}

/// One object as the engine's input.
pub(crate) struct Decoded {
    pub input: Input,
    pub resource_version: String,
    /// Why the object could not be decoded. The input is then a placeholder.
    pub defect: Option<String>,
}

#[derive(Deserialize)]
struct SpecOnly<Spec> {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
struct EmptySpec {}

#[derive(Deserialize)]
struct PriorityClassJson {
    metadata: Metadata,
    #[serde(default)]
    value: i32,
}

#[derive(Deserialize)]
struct SelectorSpec<S> {
    selector: Option<S>,
}

impl<S> Default for SelectorSpec<S> {
    fn default() -> Self {
        Self { selector: None }
    }
}

impl Metadata {
    fn key(&self, kind: Kind) -> Key {
        match kind {
            Kind::Pod => Key::Pod(self.uid()),
            _ => Key::Named { kind, namespace: self.namespace.clone(), name: self.name.as_str().into() },
        }
    }

    fn group(&self, kind: Kind, selector: Option<Selector>, scale: Scale) -> Input {
        let (namespace, name) = (self.namespace.clone(), self.name.as_str().into());
        match selector {
            Some(selector) => Input::Apply(Object::Group { kind, namespace, name, selector, scale }),
            None => Input::Delete(self.key(kind)),
        }
    }
}

/// Why an object can't be decoded. It never quotes more than one value.
#[derive(Debug)]
pub(crate) struct Defect {
    /// As in `spec.containers[0].name`.
    pub path: String,
    pub cause: String,
}

impl std::fmt::Display for Defect {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.path.is_empty() { f.write_str(&self.cause) } else { write!(f, "{}: {}", self.path, self.cause) }
    }
}

/// Tracking the path is slow, so the JSON is parsed again with it only after a failure.
pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Defect> {
    serde_json::from_str(json).map_err(|error| {
        let traced = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json));
        let path = traced.err().map(|traced| traced.path().to_string()).filter(|path| path != ".").unwrap_or_default();
        let (cause, position) = (error.to_string(), format!(" at line {} column {}", error.line(), error.column()));
        Defect { path, cause: format!("{:.300}", cause.trim_end_matches(&position)) }
    })
}

fn decode_whole(kind: Kind, json: &str) -> Result<(Input, Metadata), Defect> {
    let applied = |(object, metadata)| (Input::Apply(object), metadata);
    Ok(match kind {
        Kind::Pod => pod::PodJson::parse(json)?.into_input(),
        Kind::Node => parse::<node::NodeJson>(json)?.into_input(),
        Kind::Namespace => {
            let SpecOnly::<EmptySpec> { metadata, .. } = parse(json)?;
            let (name, labels) = (metadata.name.as_str().into(), metadata.labels.clone());
            (Input::Apply(Object::Namespace { name, labels }), metadata)
        }
        Kind::Service => {
            let SpecOnly::<SelectorSpec<Labels>> { metadata, spec } = parse(json)?;
            (metadata.group(kind, spec.selector.as_ref().map(Selector::from), Scale::default()), metadata)
        }
        Kind::ReplicationController => {
            parse::<workloads::ControllerJson<Labels>>(json)?.into_input(kind, |labels| Selector::from(&labels))
        }
        Kind::ReplicaSet | Kind::StatefulSet => {
            parse::<workloads::ControllerJson<LabelSelector>>(json)?.into_input(kind, Selector::from)
        }
        Kind::DaemonSet => parse::<workloads::DaemonSetJson>(json)?.into_input()?,
        Kind::PodDisruptionBudget => parse::<workloads::BudgetJson>(json)?.into_input(),
        Kind::Queue => applied(parse::<queue::QueueJson>(json)?.into_object()?),
        Kind::Bid => applied(parse::<bid::BidJson>(json)?.into_object()?),
        _ if kind.is_about_devices() => match devices::decode(kind, json)? {
            (Some(object), metadata) => (Input::Apply(Object::Devices(metadata.key(kind), object)), metadata),
            (None, metadata) => (Input::Delete(metadata.key(kind)), metadata),
        },
        Kind::PriorityClass => {
            let PriorityClassJson { metadata, value } = parse(json)?;
            applied((Object::PriorityClass(metadata.name.as_str().into(), value), metadata))
        }
        Kind::Workload => applied(pod_group::decode_workload(json)?),
        _ if kind.is_job() => applied(jobs::decode(kind, json)?),
        _ if kind.is_pod_group() => applied(parse::<pod_group::PodGroupJson>(json)?.into_object(kind)),
        _ => match parse::<storage::StorageJson>(json)?.compile(kind) {
            (Some(object), metadata) => (Input::Apply(Object::Storage(metadata.key(kind), object)), metadata),
            (None, metadata) => (Input::Delete(metadata.key(kind)), metadata),
        },
    })
}

/// Decodes an object, or says what is wrong with it.
pub(crate) fn decode_strictly(kind: Kind, json: &str) -> Result<Input, Defect> {
    decode_whole(kind, json).map(|(input, _)| with_annotations(input, json))
}

/// Decodes a pod as if it were pending, with every field that scheduling needs, and then sets its node.
pub(crate) fn decode_movable(json: &str) -> Result<Option<Pod>, Defect> {
    let annotated = |pod| Pod { annotations: keep::annotations(json, |_| true), ..pod };
    Ok(pod::PodJson::parse(json)?.into_movable().map(annotated))
}

/// The kind that an `apiVersion` and a `kind` stand for, if berth follows it.
pub(crate) fn kind_of(api_version: &str, kind: &str) -> Option<Kind> {
    Kind::ALL.into_iter().find(|known| {
        let collection = Collection::of(*known);
        let is_any_version = known.has_many_versions() && api_version.split('/').next() == Some(collection.group());
        collection.kind == kind && (collection.api_version() == api_version || is_any_version)
    })
}

/// Decodes an object that was added, changed or listed. It fails only if the object can't even be named.
pub(crate) fn decode(kind: Kind, json: &str) -> serde_json::Result<Decoded> {
    let error = match decode_whole(kind, json) {
        Ok((input, metadata)) => {
            return Ok(Decoded { input, resource_version: metadata.resource_version, defect: None });
        }
        Err(error) => error,
    };
    let SpecOnly::<pod::Routing> { metadata, spec } = serde_json::from_str(json)?;
    let input = match kind {
        Kind::Pod => Input::Apply(Object::Pod(pod::unreadable(&metadata, spec, &error.path, json))),
        Kind::Node => Input::Apply(Object::Node(node::unreadable(&metadata))),
        Kind::Queue => Input::Apply(queue::unreadable(&metadata, &error, json)),
        Kind::Bid => Input::Apply(bid::unreadable(&metadata, &error)),
        _ if kind.describes_gangs() => Input::Apply(pod_group::unreadable(kind, &metadata, &error)),
        _ => Input::Delete(metadata.key(kind)),
    };
    let name = [&*metadata.namespace, &metadata.name].join("/");
    let defect = Some(format!("{}: {error}", name.trim_start_matches('/')));
    Ok(Decoded { input, resource_version: metadata.resource_version, defect })
}

/// Decodes an object that was deleted.
pub(crate) fn decode_deleted(kind: Kind, json: &str) -> serde_json::Result<Decoded> {
    let SpecOnly::<EmptySpec> { metadata, .. } = serde_json::from_str(json)?;
    Ok(Decoded { input: Input::Delete(metadata.key(kind)), resource_version: metadata.resource_version, defect: None })
}
