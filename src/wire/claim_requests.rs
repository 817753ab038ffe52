//! The writes to ResourceClaims, and to what a pod's status says of them, as HTTP requests.

use jiff::Timestamp;
use kube::{
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use serde_json::{Value, json};

use super::requests::{RequestResult, encode, pods_of};
use crate::model::{
    CLAIM_FINALIZER, ClaimAllocation, ClaimChange, ClaimSpec, Consumer, DeviceConfig, DeviceResult, ExtendedRequest,
    Name, NodeTerm, Pod, Requirement, Sym,
};

/// A merge patch would take a null in a map for a removal, and the server a null in a list's item for a wrong type.
fn without_nulls(mut object: Value) -> Value {
    object
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null() && *value != json!([])));
    object
}

fn stored_json(text: &Sym) -> Value {
    serde_json::from_str(text).unwrap_or_default()
}

fn result(result: &DeviceResult) -> Value {
    let share = result.share.as_ref();
    without_nulls(json!({
        "request": result.request,
        "driver": result.device.driver,
        "pool": result.device.pool,
        "device": result.device.name,
        "adminAccess": result.is_admin.then_some(true),
        "tolerations": result.tolerations.as_ref().map(stored_json),
        "shareID": share.map(|_| uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string()),
        "consumedCapacity": share.map(|share| Value::from_iter(share.iter().map(|(key, amount)| (key.to_string(), amount.to_string())))),
        "bindingConditions": result.binding_conditions,
        "bindingFailureConditions": result.binding_failure_conditions,
        "skipNodeOperations": result.skipped_operations,
    }))
}

fn allocation(allocation: &ClaimAllocation, now: Timestamp) -> Value {
    let config = |DeviceConfig { is_from_class, requests, opaque }: &DeviceConfig| {
        let source = if *is_from_class { "FromClass" } else { "FromClaim" };
        without_nulls(json!({"source": source, "requests": requests, "opaque": stored_json(opaque)}))
    };
    let requirements = |all: &[Requirement]| {
        Value::from_iter(all.iter().map(|it| {
            without_nulls(json!({"key": it.key, "operator": format!("{:?}", it.operator), "values": it.values}))
        }))
    };
    let term = |term: &NodeTerm| {
        without_nulls(
            json!({"matchExpressions": requirements(&term.labels.0), "matchFields": requirements(&term.name)}),
        )
    };
    let has_conditions = allocation.results.iter().any(|result| !result.binding_conditions.is_empty());
    let (results, configs) = (
        Value::from_iter(allocation.results.iter().map(result)),
        Value::from_iter(allocation.configs.iter().map(config)),
    );
    without_nulls(json!({
        "devices": without_nulls(json!({"results": results, "config": configs})),
        "nodeSelector": allocation.nodes.terms.as_ref().map(|terms| json!({"nodeSelectorTerms": Value::from_iter(terms.iter().map(term))})),
        "allocationTimestamp": has_conditions.then(|| format!("{now:.0}")),
    }))
}

fn consumers(all: &[Consumer]) -> Value {
    let consumer =
        |it: &Consumer| json!({"apiGroup": it.api_group, "resource": it.resource, "name": it.name, "uid": &*it.uid.0});
    all.iter().map(consumer).collect()
}

fn extended_claim(pod: &Pod, name: &Name, spec: &ClaimSpec) -> Value {
    let requests = spec.requests.iter().flatten().map(|request| {
        let exactly =
            json!({"deviceClassName": request.filter.class, "allocationMode": "ExactCount", "count": request.count});
        json!({"name": request.name, "exactly": exactly})
    });
    json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {
            "namespace": name.0,
            "name": name.1,
            "generateName": name.1.trim_end_matches(|c: char| c != '-'),
            "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
            "finalizers": [CLAIM_FINALIZER],
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": &*pod.uid.0, "controller": true}],
        },
        "spec": {"devices": {"requests": Value::from_iter(requests)}},
    })
}

/// What a change does to a claim, as a merge patch or, for a new claim, as the whole of it.
pub(crate) fn claim_patch(pod: &Pod, name: &Name, change: &ClaimChange, now: Timestamp) -> Value {
    match change {
        ClaimChange::Create(spec) => extended_claim(pod, name, spec),
        ClaimChange::AddFinalizer(all) | ClaimChange::RemoveFinalizer(all) => json!({"metadata": {"finalizers": all}}),
        ClaimChange::Reserve { allocation: new, consumers: all } => {
            json!({"status": without_nulls(json!({"allocation": new.as_ref().map(|it| allocation(it, now)), "reservedFor": consumers(all)}))})
        }
        ClaimChange::Release(rest) if rest.is_empty() => {
            json!({"status": {"allocation": null, "reservedFor": null, "devices": null}})
        }
        ClaimChange::Release(rest) => json!({"status": {"reservedFor": consumers(rest)}}),
        ClaimChange::Delete(_) => Value::Null,
    }
}

pub(super) fn claim_write(
    pod: &Pod,
    name: &Name,
    change: &ClaimChange,
    version: Option<&str>,
    now: Timestamp,
) -> RequestResult {
    let claims = Request::new(format!("/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims", name.0));
    let mut body = claim_patch(pod, name, change, now);
    version.into_iter().for_each(|version| body["metadata"]["resourceVersion"] = version.into());
    match change {
        ClaimChange::Create(_) => claims.create(&PostParams::default(), encode(&body)?),
        ClaimChange::Delete(uid) => {
            let preconditions = Some(Preconditions { uid: Some(uid.0.to_string()), resource_version: None });
            claims.delete(&name.1, &DeleteParams { preconditions, ..DeleteParams::default() })
        }
        _ if body["status"].is_null() => claims.patch(&name.1, &PatchParams::default(), &Patch::Merge(body)),
        _ => claims.patch_subresource("status", &name.1, &PatchParams::default(), &Patch::Merge(body)),
    }
}

pub(crate) fn extended_status_patch(claim: Option<&(Sym, Vec<ExtendedRequest>)>) -> Value {
    let mapping = |it: &ExtendedRequest| json!({"containerName": it.container, "resourceName": it.resource.as_str(), "requestName": it.name});
    let status = claim.map(
        |(name, all)| json!({"resourceClaimName": name, "requestMappings": Value::from_iter(all.iter().map(mapping))}),
    );
    json!({"status": {"extendedResourceClaimStatus": status}})
}

pub(super) fn extended_status_write(
    pod: &Pod,
    claim: Option<&(Sym, Vec<ExtendedRequest>)>,
    version: Option<&str>,
) -> RequestResult {
    let mut patch = extended_status_patch(claim);
    patch["metadata"] = json!({"resourceVersion": version});
    pods_of(pod).patch_subresource("status", &pod.name, &PatchParams::default(), &Patch::Merge(patch))
}
