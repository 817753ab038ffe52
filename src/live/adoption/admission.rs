//! Answers an AdmissionReview. Every answer allows the pod.

use std::sync::Arc;

use anyhow::Context;
use kube::core::{
    DynamicObject,
    admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation},
};
use prometheus::IntCounterVec;
use serde_json::json;
use tokio::sync::watch;
use tracing::debug;

use super::namespaces::AdoptedNamespaces;
use crate::{
    engine::Input,
    live::health::Health,
    model::{DEFAULT_SCHEDULER, Kind, Labels, Object, Pod, Sym, adopting_profile},
    wire,
};

const ADOPTED: &str = "berth.dev/adopted";
const ADOPTED_POINTER: &str = "/metadata/annotations/berth.dev~1adopted";

/// The values of the metric's label, in the order of `Verdict`.
pub(in crate::live) const RESULTS: [&str; 5] = ["adopted", "reverted", "exempt", "unknown_profile", "not_ready"];

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Adopt(Sym),
    /// The pod was adopted, and then a later webhook changed it into one that may not be.
    Revert,
    Exempt,
    UnknownProfile,
    NotReady,
}

impl Verdict {
    fn result(&self) -> &'static str {
        RESULTS[match self {
            Self::Adopt(_) => 0,
            Self::Revert => 1,
            Self::Exempt => 2,
            Self::UnknownProfile => 3,
            Self::NotReady => 4,
        }]
    }
}

/// What the webhook knows when a pod arrives.
struct Situation<'a> {
    namespace_labels: Option<&'a Labels>,
    profiles: &'a [Sym],
    is_ready: bool,
}

impl Situation<'_> {
    /// `None` if the pod has a node or has chosen a scheduler. `is_marked` is whether it has the annotation.
    fn judge(&self, pod: &Pod, is_marked: bool) -> Option<Verdict> {
        if pod.node.is_some() {
            return None;
        }
        let profile = adopting_profile(pod, self.namespace_labels);
        if pod.shape.scheduler_or_default() != DEFAULT_SCHEDULER {
            let was_adopted_here = is_marked && self.profiles.contains(&pod.shape.scheduler);
            return (was_adopted_here && profile.is_none()).then_some(Verdict::Revert);
        }
        Some(match profile {
            _ if !self.is_ready || self.namespace_labels.is_none() => Verdict::NotReady,
            None => Verdict::Exempt,
            Some(profile) if self.profiles.contains(profile) => Verdict::Adopt(profile.clone()),
            Some(_) => Verdict::UnknownProfile,
        })
    }
}

fn patch(verdict: &Verdict, has_annotations: bool) -> serde_json::Result<Option<json_patch::Patch>> {
    let (scheduler, mark) = match verdict {
        Verdict::Adopt(profile) if has_annotations => {
            (&**profile, json!({"op": "add", "path": ADOPTED_POINTER, "value": "true"}))
        }
        Verdict::Adopt(profile) => {
            (&**profile, json!({"op": "add", "path": "/metadata/annotations", "value": {ADOPTED: "true"}}))
        }
        Verdict::Revert => (DEFAULT_SCHEDULER, json!({"op": "remove", "path": ADOPTED_POINTER})),
        Verdict::Exempt | Verdict::UnknownProfile | Verdict::NotReady => return Ok(None),
    };
    serde_json::from_value(json!([{"op": "add", "path": "/spec/schedulerName", "value": scheduler}, mark])).map(Some)
}

/// The record that the engine would make of the object. One that can't be decoded is marked as unsupported.
fn decode(object: &DynamicObject) -> Option<Pod> {
    match wire::decode(Kind::Pod, &serde_json::to_string(object).ok()?).ok()?.input {
        Input::Apply(Object::Pod(pod)) => Some(pod),
        _ => None,
    }
}

pub(super) struct Reviewer {
    pub namespaces: AdoptedNamespaces,
    pub profiles: watch::Receiver<Vec<Sym>>,
    pub health: Arc<Health>,
    pub results: IntCounterVec,
}

impl Reviewer {
    /// Takes the body of a request, and gives that of the response.
    pub async fn review(&self, body: &[u8]) -> anyhow::Result<Vec<u8>> {
        let review: AdmissionReview<DynamicObject> =
            serde_json::from_slice(body).context("the body is not an AdmissionReview")?;
        let mut request: AdmissionRequest<DynamicObject> = review.try_into()?;
        let mut response = AdmissionResponse::from(&request);
        let creates_pod = request.operation == Operation::Create && request.kind.kind == "Pod";
        if let Some(mut object) = request.object.take().filter(|_| creates_pod) {
            object.metadata.namespace = request.namespace;
            if let Some(verdict) = self.judge(&object).await {
                if !request.dry_run {
                    self.results.with_label_values(&[verdict.result()]).inc();
                }
                if let Some(patch) = patch(&verdict, object.metadata.annotations.is_some())? {
                    response = response.with_patch(patch)?;
                }
            }
        }
        Ok(serde_json::to_vec(&response.into_review())?)
    }

    async fn judge(&self, object: &DynamicObject) -> Option<Verdict> {
        let (pod, metadata) = (decode(object)?, &object.metadata);
        let labels = self.namespaces.labels(pod.namespace()).await;
        let is_ready = self.health.ready().is_ok() && self.health.is_responsive();
        let is_marked = metadata.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(ADOPTED));
        let profiles = self.profiles.borrow();
        let situation = Situation { namespace_labels: labels.as_ref(), profiles: &profiles, is_ready };
        let verdict = situation.judge(&pod, is_marked)?;
        let name = metadata.name.as_deref().or(metadata.generate_name.as_deref());
        debug!(namespace = %pod.namespace(), name, result = verdict.result(), "reviewed a pod for adoption");
        Some(verdict)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// A pod of the default scheduler in the namespace `shop`, with these changes.
    fn pod(changes: &Value) -> Pod {
        let spec = json!({"schedulerName": DEFAULT_SCHEDULER, "containers": [{"name": "main"}]});
        let mut pod = json!({"metadata": {"generateName": "web-", "namespace": "shop"}, "spec": spec});
        json_patch::merge(&mut pod, changes);
        decode(&serde_json::from_value(pod).unwrap()).unwrap()
    }

    fn naming(profile: &str) -> Labels {
        Labels::from_iter([("berth.dev/scheduler".into(), profile.into())])
    }

    fn judge(changes: &Value, is_marked: bool, labels: Option<&Labels>, is_ready: bool) -> Option<Verdict> {
        Situation { namespace_labels: labels, profiles: &["pack".into()], is_ready }.judge(&pod(changes), is_marked)
    }

    #[test]
    fn a_plain_pod_is_adopted_only_by_a_ready_replica_that_has_the_profile() {
        let plain = |labels, is_ready| judge(&json!({}), false, labels, is_ready).unwrap();
        let (pack, mistyped) = (naming("pack"), naming("pakc"));
        assert_eq!(plain(Some(&pack), true), Verdict::Adopt("pack".into()));
        assert_eq!(plain(Some(&pack), false), Verdict::NotReady);
        assert_eq!(plain(None, true), Verdict::NotReady);
        assert_eq!(plain(Some(&mistyped), true), Verdict::UnknownProfile);
    }

    #[test]
    fn some_pods_are_exempt() {
        let owned = |version, kind| json!({"metadata": {"ownerReferences": [{"apiVersion": version, "kind": kind, "name": "a", "uid": "1", "controller": true}]}});
        for changes in [
            json!({"metadata": {"namespace": "kube-system"}}),
            json!({"metadata": {"labels": {"berth.dev/adopt": "false"}}}),
            json!({"metadata": {"labels": {"app.kubernetes.io/name": "berth"}}}),
            json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "training"}}}),
            owned("apps/v1", "DaemonSet"),
            owned("v1", "Node"),
            json!({"spec": {"resourceClaims": [{"name": "gpu"}]}}),
            json!({"spec": {"priority": "unreadable"}}),
        ] {
            assert_eq!(judge(&changes, false, Some(&naming("pack")), true), Some(Verdict::Exempt), "{changes}");
        }
    }

    #[test]
    fn a_pod_with_a_node_or_a_scheduler_is_left_alone_though_the_shared_rule_ignores_both() {
        let labels = naming("pack");
        for changes in [json!({"spec": {"nodeName": "a"}}), json!({"spec": {"schedulerName": "other"}})] {
            assert_eq!(judge(&changes, false, Some(&labels), true), None, "{changes}");
            assert_eq!(adopting_profile(&pod(&changes), Some(&labels)), Some(&"pack".into()));
        }
    }

    #[test]
    fn an_adopted_pod_that_a_later_webhook_made_unsupported_goes_back() {
        let labels = naming("pack");
        let claiming = |scheduler| json!({"spec": {"schedulerName": scheduler, "resourceClaims": [{"name": "gpu"}]}});
        assert_eq!(judge(&claiming("pack"), true, Some(&labels), true), Some(Verdict::Revert));
        assert_eq!(judge(&claiming("pack"), false, Some(&labels), true), None);
        assert_eq!(judge(&claiming("of-another-release"), true, Some(&labels), true), None);
        assert_eq!(judge(&json!({"spec": {"schedulerName": "pack"}}), true, Some(&labels), true), None);
    }
}
