//! The API's JSON: slim types that become the engine's inputs, and the bodies of its requests.
//!
//! Only the fields that scheduling reads are decoded; the parser skips the rest without storing it.

mod defaults;
pub(crate) mod extender;
mod in_tree;
mod meta;
mod node;
mod pod;
mod pod_demand;
mod pod_rules;
mod requests;
mod storage;
#[cfg(test)]
mod tests;
mod workloads;

use serde::Deserialize;

use self::meta::{LabelSelector, Metadata};
pub(crate) use self::requests::{Notice, Reference, Requests, found};
use crate::{
    engine::Input,
    model::{Key, Kind, Labels, Object, Selector},
};

const STORAGE: &str = "/apis/storage.k8s.io/v1";

/// An API collection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Collection {
    /// The path of its API group and version.
    pub api: &'static str,
    pub plural: &'static str,
    pub field_selector: Option<&'static str>,
}

impl Collection {
    pub fn of(kind: Kind) -> Self {
        let (api, plural) = match kind {
            Kind::Node => ("/api/v1", "nodes"),
            Kind::Pod => ("/api/v1", "pods"),
            Kind::Namespace => ("/api/v1", "namespaces"),
            Kind::Service => ("/api/v1", "services"),
            Kind::ReplicationController => ("/api/v1", "replicationcontrollers"),
            Kind::ReplicaSet => ("/apis/apps/v1", "replicasets"),
            Kind::StatefulSet => ("/apis/apps/v1", "statefulsets"),
            Kind::DaemonSet => ("/apis/apps/v1", "daemonsets"),
            Kind::PodDisruptionBudget => ("/apis/policy/v1", "poddisruptionbudgets"),
            Kind::PersistentVolumeClaim => ("/api/v1", "persistentvolumeclaims"),
            Kind::PersistentVolume => ("/api/v1", "persistentvolumes"),
            Kind::StorageClass => (STORAGE, "storageclasses"),
            Kind::CsiNode => (STORAGE, "csinodes"),
            Kind::CsiDriver => (STORAGE, "csidrivers"),
            Kind::CsiStorageCapacity => (STORAGE, "csistoragecapacities"),
            Kind::VolumeAttachment => (STORAGE, "volumeattachments"),
        };
        // A pod that finishes then arrives as a deletion.
        let field_selector = (kind == Kind::Pod).then_some("status.phase!=Succeeded,status.phase!=Failed");
        Self { api, plural, field_selector }
    }
}

/// One object as the engine's input.
pub(crate) struct Decoded {
    pub input: Input,
    pub resource_version: String,
    /// Why only a stand-in for the object could be made. It never quotes more than one value.
    pub defect: Option<String>,
}

#[derive(Deserialize)]
struct Slim<Spec> {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
struct Nothing {}

#[derive(Deserialize)]
struct Selecting<S> {
    selector: Option<S>,
}

impl<S> Default for Selecting<S> {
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

    fn group(&self, kind: Kind, selector: Option<Selector>) -> Input {
        let (namespace, name) = (self.namespace.clone(), self.name.as_str().into());
        match selector {
            Some(selector) => Input::Apply(Object::Group { kind, namespace, name, selector }),
            None => Input::Delete(self.key(kind)),
        }
    }
}

fn decode_whole(kind: Kind, json: &str) -> serde_json::Result<(Input, Metadata)> {
    Ok(match kind {
        Kind::Pod => serde_json::from_str::<pod::PodJson>(json)?.into_input(),
        Kind::Node => serde_json::from_str::<node::NodeJson>(json)?.into_input(),
        Kind::Namespace => {
            let Slim::<Nothing> { metadata, .. } = serde_json::from_str(json)?;
            let (name, labels) = (metadata.name.as_str().into(), metadata.labels.clone());
            (Input::Apply(Object::Namespace { name, labels }), metadata)
        }
        Kind::Service | Kind::ReplicationController => {
            let Slim::<Selecting<Labels>> { metadata, spec } = serde_json::from_str(json)?;
            (metadata.group(kind, spec.selector.as_ref().map(Selector::from)), metadata)
        }
        Kind::ReplicaSet | Kind::StatefulSet => {
            let Slim::<Selecting<LabelSelector>> { metadata, spec } = serde_json::from_str(json)?;
            (metadata.group(kind, spec.selector.map(Selector::from)), metadata)
        }
        Kind::DaemonSet => serde_json::from_str::<workloads::DaemonSetJson>(json)?.into_input()?,
        Kind::PodDisruptionBudget => serde_json::from_str::<workloads::BudgetJson>(json)?.into_input(),
        _ => match serde_json::from_str::<storage::StorageJson>(json)?.compile(kind) {
            (Some(object), metadata) => (Input::Apply(Object::Storage(metadata.key(kind), object)), metadata),
            (None, metadata) => (Input::Delete(metadata.key(kind)), metadata),
        },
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
    let Slim::<pod::Routing> { metadata, spec } = serde_json::from_str(json)?;
    let input = match kind {
        Kind::Pod => Input::Apply(Object::Pod(pod::unreadable(&metadata, spec, json))),
        Kind::Node => Input::Apply(Object::Node(node::unreadable(&metadata))),
        _ => Input::Delete(metadata.key(kind)),
    };
    let name = [&*metadata.namespace, &metadata.name].join("/");
    let defect = Some(format!("{}: {error}", name.trim_start_matches('/')));
    Ok(Decoded { input, resource_version: metadata.resource_version, defect })
}

/// Decodes an object that was deleted.
pub(crate) fn decode_deleted(kind: Kind, json: &str) -> serde_json::Result<Decoded> {
    let Slim::<Nothing> { metadata, .. } = serde_json::from_str(json)?;
    Ok(Decoded { input: Input::Delete(metadata.key(kind)), resource_version: metadata.resource_version, defect: None })
}
