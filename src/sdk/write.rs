//! A change to an API object that a plugin asks for.

use serde_json::Value;

use crate::model::{self, ObjectChange};

/// A change to an API object. berth sends it with its own service account, which needs the permission for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Write(ObjectChange);

impl Write {
    /// Sets a label of the pod itself, or removes it.
    pub fn pod_label(key: &str, value: Option<&str>) -> Self {
        Self(ObjectChange::PodLabel { key: key.into(), value: value.map(Into::into) })
    }

    /// A JSON merge patch for the object at a path such as `/api/v1/namespaces/default/configmaps/seats`.
    pub fn merge_patch(path: impl Into<String>, patch: Value) -> Self {
        Self(ObjectChange::MergePatch { path: path.into(), patch })
    }

    /// A write to the pod is made conditional on its version, so that one which lands late cannot undo a later one.
    pub(super) fn for_pod(self, pod: &model::Pod) -> model::Write {
        let status = pod.status.as_ref().filter(|_| matches!(self.0, ObjectChange::PodLabel { .. }));
        model::Write { version: status.map(|status| status.resource_version.clone()), change: self.0 }
    }
}
