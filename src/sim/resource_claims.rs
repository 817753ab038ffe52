//! Stands in for the claim controller, and for the API server as berth writes to claims.

use std::sync::Arc;

use crate::{
    cache::Cache,
    model::{
        CLAIM_FINALIZER, ClaimAllocation, ClaimChange, Consumer, DeviceObject, Key, Kind, Name, Object, Pod, PodClaims,
        ResourceClaim, Uid,
    },
};

pub(crate) fn claim_object(claim: ResourceClaim) -> Object {
    Object::Devices(Key::namespaced(Kind::ResourceClaim, &claim.name), DeviceObject::Claim(Arc::new(claim)))
}

/// Each write gives a claim another version, as the API server would.
fn next_version(claim: &ResourceClaim) -> ResourceClaim {
    let number = claim.resource_version.parse::<u64>().map_or(1, |number| number.wrapping_add(1));
    ResourceClaim { resource_version: number.to_string().into(), ..claim.clone() }
}

fn reserved_for(claim: &ResourceClaim, consumers: Vec<Consumer>) -> ResourceClaim {
    let allocation = claim.allocation.clone().filter(|_| !consumers.is_empty());
    ResourceClaim { allocation, reserved_for: consumers, ..next_version(claim) }
}

/// The claims that a pod holds, as they are once it has gone.
pub(crate) fn claims_without(uid: &Uid, cache: &Cache) -> Vec<ResourceClaim> {
    let held = cache.devices().claims.related_to(uid).filter_map(|(_, state)| state.object.as_deref());
    let others = |claim: &ResourceClaim| claim.reserved_for.iter().filter(|it| it.uid != *uid).cloned().collect();
    held.filter(|claim| claim.is_reserved_for(uid)).map(|claim| reserved_for(claim, others(claim))).collect()
}

/// Makes the claims that a pod lacks from its templates, and has the pod name them.
///
/// A copy of a pod names the claims of its model. If their templates are not in the input, those claims are copied.
pub(crate) fn generate_claims(pod: &mut Pod, cache: &Cache) -> Vec<ResourceClaim> {
    let (Some(claims), mut made) = (pod.claims.as_deref(), Vec::new()) else { return Vec::new() };
    let (devices, mut claims) = (cache.devices(), PodClaims { extended: None, ..claims.clone() });
    let named = |name| (pod.namespace().clone(), name);
    for entry in &mut claims.entries {
        let existing = entry.claim.clone().and_then(|name| devices.claims.object(&named(name)));
        let template =
            entry.template.clone().filter(|_| existing.is_none_or(|it| it.controller.as_ref() != Some(&pod.uid)));
        let Some(spec) = template.and_then(|name| devices.template(&named(name)).or(existing.map(|claim| &claim.spec)))
        else {
            continue;
        };
        let suffixes = std::iter::once(String::new()).chain((2..).map(|number| format!("-{number}")));
        let names = suffixes.map(|suffix| named(format!("{}-{}{suffix}", pod.name, entry.alias).into()));
        let is_own = |claim: &ResourceClaim| claim.controller.as_ref() == Some(&pod.uid);
        let is_left_over = |claim: &ResourceClaim| {
            claim.allocation.is_none() && claim.controller.as_ref().is_some_and(|uid| cache.pod_id(uid).is_none())
        };
        let mut with_claims = names.map(|name| (devices.claims.object(&name), name));
        let Some((old, name)) = with_claims.find(|(old, _)| old.is_none_or(|it| is_own(it) || is_left_over(it))) else {
            continue;
        };
        entry.claim = Some(name.1.clone());
        if !old.is_some_and(|claim| is_own(claim)) {
            made.push(ResourceClaim {
                name,
                controller: Some(pod.uid.clone()),
                spec: spec.clone(),
                ..ResourceClaim::default()
            });
        }
    }
    pod.claims = Some(Arc::new(claims));
    made
}

/// The claim after a write for a pod, or `None` if there then is none. Drivers meet every binding condition at once.
pub(crate) fn claim_after(
    change: ClaimChange,
    name: &Name,
    pod: &Pod,
    old: Option<&ResourceClaim>,
) -> Option<ResourceClaim> {
    Some(match change {
        ClaimChange::Create(spec) => {
            let (controller, finalizers) = (Some(pod.uid.clone()), vec![CLAIM_FINALIZER.into()]);
            ResourceClaim {
                name: name.clone(),
                controller,
                finalizers,
                is_extended: true,
                spec,
                ..ResourceClaim::default()
            }
        }
        ClaimChange::AddFinalizer(finalizers) | ClaimChange::RemoveFinalizer(finalizers) => {
            ResourceClaim { finalizers, ..next_version(old?) }
        }
        ClaimChange::Reserve { allocation: Some(new), consumers } => {
            let mut allocation = ClaimAllocation { is_new: false, ..(*new).clone() };
            allocation.results.iter_mut().for_each(|result| result.binding_conditions.clear());
            ResourceClaim { allocation: Some(Arc::new(allocation)), reserved_for: consumers, ..next_version(old?) }
        }
        ClaimChange::Reserve { allocation: None, consumers } | ClaimChange::Release(consumers) => {
            reserved_for(old?, consumers)
        }
        ClaimChange::Delete(_) => return None,
    })
}
