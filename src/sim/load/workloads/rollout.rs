//! What applying a workload's manifest does to the pods that it already has.

use anyhow::Result;
use serde_json::{Value, json};

use super::{DeferredObject, LoadedCluster, PodFactory};
use crate::model::{Pod, counted};

impl PodFactory<'_> {
    /// Removes the pods that differ from a manifest's template, and surplus replicas. A workload from a dump has
    /// already
    /// been rolled out, and a Job's pods run to completion.
    pub(super) fn roll_out(&mut self, template: &Value, size: usize, present: &mut Vec<Pod>) -> Result<()> {
        let DeferredObject { kind, namespace, name, is_real, .. } = self.deferred;
        if *is_real || present.is_empty() || &**kind == "Job" {
            return Ok(());
        }
        let mut scratch = LoadedCluster::default();
        let mut pod = template.clone();
        pod["metadata"]["name"] = json!(name);
        let Some(model) = self.policies.admit_pod(self.deferred, pod, "spec.template.", &mut scratch)? else {
            return Ok(());
        };
        let first = self.spec.ordinals.start as usize;
        let (before, mut kept) = (present.len(), 0);
        // A ReplicaSet deletes its pending pods first.
        present.sort_by_key(|pod| pod.node.is_none());
        present.retain(|pod| {
            let ordinal = || pod.name.rsplit('-').next()?.parse::<usize>().ok();
            let is_wanted = match &**kind {
                "DaemonSet" => true,
                "StatefulSet" => ordinal().is_some_and(|ordinal| (first..first + size).contains(&ordinal)),
                _ => kept < size,
            };
            let rolls = !matches!(&**kind, "ReplicaSet" | "ReplicationController");
            let stays = is_wanted && !(rolls && is_outdated(pod, &model.pod));
            if stays {
                kept += 1;
            } else {
                self.existing.retired.insert(pod.uid.clone());
                self.existing.names.remove(&(namespace.clone(), (*pod.name).into()));
            }
            stays
        });
        self.loaded.notes.extend((kept < before).then(|| {
            format!(
                "the {kind} {namespace}/{name} loses {}: its manifest asks for fewer or others",
                counted(before - kept, "pod")
            )
        }));
        Ok(())
    }
}

/// Whether the template asks for another placement than the pod did. Priority and tolerations are left out, since
/// admission gives a pod more of them than the input may show.
fn is_outdated(pod: &Pod, template: &Pod) -> bool {
    let (old, new) = (&pod.shape, &template.shape);
    // A DaemonSet's pod has its node's name in place of the template's affinity.
    let has_moved =
        if old.is_daemon() { old.node_rule.selector != new.node_rule.selector } else { old.node_rule != new.node_rule };
    has_moved
        || old.scheduler_or_default() != new.scheduler_or_default()
        || old.demand.requests != new.demand.requests
        || (&old.ports, &old.affinity, &old.spread, &old.node_preferences)
            != (&new.ports, &new.affinity, &new.spread, &new.node_preferences)
}
