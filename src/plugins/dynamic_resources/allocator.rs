//! Writes an assumed pod's devices into its claims, and takes them back.
//!
//! ```text
//! create, for extended resources ─► finalizer ─► allocation and reservation ─► the pod's status ─► binding conditions
//! ```
//!
//! The next step is read from the cache, so a new leader goes on where the last one stopped. Each write is conditional on
//! the version last seen.

use std::time::Duration;

use super::{needs::Needs, results};
use crate::{
    cache::{Cache, Change, ClaimState, NodeId, UnseenWrite},
    framework::{Allocator, ClusterState, PreBind, UnreserveCause},
    model::{
        Allocation, CLAIM_FINALIZER, ClaimAllocation, ClaimAssignment, ClaimChange, Consumer, DeviceResult,
        ExtendedRequest, ObjectChange, Pod, Reason, ResourceClaim, Sym, Write,
    },
};

pub(super) struct DeviceAllocator {
    /// From the time of the allocation.
    pub timeout: Duration,
}

fn write_to(claim: &ResourceClaim, change: ClaimChange) -> Write {
    Write {
        version: Some(claim.resource_version.clone()),
        change: ObjectChange::ResourceClaim(claim.name.clone(), change),
    }
}

/// `None` if the pod's status already says this.
fn status_write(pod: &Pod, claim: Option<(&Sym, &Vec<ExtendedRequest>)>) -> Option<Write> {
    let is_shown = pod.claims.as_ref().and_then(|claims| claims.extended.as_ref()) == claim.map(|(name, _)| name);
    let change = ObjectChange::ExtendedClaimStatus(claim.map(|(name, requests)| (name.clone(), requests.clone())));
    (!is_shown).then(|| Write { version: pod.status.as_ref().map(|status| status.resource_version.clone()), change })
}

/// Fails if a device has gone, or if another scheduler has given it to another claim meanwhile.
fn check_devices(allocation: &ClaimAllocation, cache: &Cache) -> Result<(), String> {
    let inventory = &cache.devices().inventory;
    allocation.taken().try_for_each(|DeviceResult { device, .. }| match inventory.find(device) {
        None => Err(format!("the device {device} is no longer published")),
        Some(id) if inventory.is_overcommitted(id) => Err(format!("the device {device} has gone to another claim")),
        Some(_) => Ok(()),
    })
}

/// Whether the drivers report every device ready. Fails if one reports a failure.
fn has_met_conditions(claim: &ResourceClaim, allocation: &ClaimAllocation) -> Result<bool, String> {
    let mut has_met_all = true;
    for result in &allocation.results {
        let is_true = |name: &&Sym| {
            claim
                .conditions
                .iter()
                .any(|it| (&it.device, &it.share_id, &it.name) == (&result.device, &result.share_id, *name))
        };
        if let Some(failure) = result.binding_failure_conditions.iter().find(is_true) {
            return Err(format!("the device {} reports {failure}", result.device));
        }
        has_met_all &= result.binding_conditions.iter().all(|name| is_true(&name));
    }
    Ok(has_met_all)
}

fn next_step(pod: &Pod, own: &ClaimAssignment, cache: &Cache) -> Result<PreBind, String> {
    let (name, state) = (&own.claim.1, cache.devices().claims.get(&own.claim));
    let Some((state, claim)) = state.and_then(|state| Some((state, state.object.as_ref()?))) else {
        let (spec, _) = own.extended.as_ref().ok_or_else(|| format!("resourceclaim {name:?} was deleted"))?;
        let change = ObjectChange::ResourceClaim(own.claim.clone(), ClaimChange::Create(spec.clone()));
        return Ok(PreBind::Step(Write { version: None, change }));
    };
    let is_meant = |(spec, _): &(_, _)| claim.spec == *spec && claim.controller.as_ref() == Some(&pod.uid);
    match &claim.allocation {
        _ if claim.deleting => return Err(format!("resourceclaim {name:?} is being deleted")),
        _ if !own.extended.as_ref().is_none_or(is_meant) => {
            return Err(format!("another resourceclaim is named {name:?}"));
        }
        Some(stored) if !stored.has_same_devices(&own.allocation) => {
            return Err(format!("resourceclaim {name:?} has been allocated other devices"));
        }
        None if !own.allocation.is_new => return Err(format!("resourceclaim {name:?} is no longer allocated")),
        _ => {}
    }
    if claim.reserved_for.iter().all(|consumer| consumer.uid == pod.uid) {
        check_devices(&own.allocation, cache)?;
    }
    let Some(stored) = claim.allocation.as_ref().filter(|_| claim.is_reserved_for(&pod.uid)) else {
        // Only one write can land on each version.
        return Ok(if state.unseen_write.is_some() {
            PreBind::Waiting
        } else {
            PreBind::Step(reserve(pod, own, claim))
        });
    };
    if let Some(write) = own.extended.as_ref().and_then(|(_, requests)| status_write(pod, Some((name, requests)))) {
        return Ok(PreBind::Step(write));
    }
    let is_ready = has_met_conditions(claim, stored)? && state.unseen_write != Some(UnseenWrite::Release);
    Ok(if is_ready { PreBind::Done } else { PreBind::Waiting })
}

fn reserve(pod: &Pod, own: &ClaimAssignment, claim: &ResourceClaim) -> Write {
    if claim.allocation.is_none() && !claim.has_finalizer() {
        let finalizers = claim.finalizers.iter().cloned().chain([CLAIM_FINALIZER.into()]).collect();
        return write_to(claim, ClaimChange::AddFinalizer(finalizers));
    }
    let consumers = claim.reserved_for.iter().cloned().chain([Consumer::pod(pod)]).collect();
    write_to(
        claim,
        ClaimChange::Reserve { allocation: claim.allocation.is_none().then(|| own.allocation.clone()), consumers },
    )
}

fn remove_finalizer(claim: &ResourceClaim) -> Write {
    let others = claim.finalizers.iter().filter(|name| &***name != CLAIM_FINALIZER).cloned().collect();
    write_to(claim, ClaimChange::RemoveFinalizer(others))
}

/// The writes that leave a claim with nothing that is only there for this pod.
fn take_back(pod: &Pod, state: &ClaimState) -> Vec<Write> {
    let Some(claim) = state.object.as_ref().filter(|_| state.unseen_write != Some(UnseenWrite::Release)) else {
        return Vec::new();
    };
    if claim.is_extended && claim.controller.as_ref() == Some(&pod.uid) {
        let change = ObjectChange::ResourceClaim(claim.name.clone(), ClaimChange::Delete(claim.uid.clone()));
        let delete = (!claim.deleting).then_some(Write { version: None, change });
        return claim.has_finalizer().then(|| remove_finalizer(claim)).into_iter().chain(delete).collect();
    }
    if claim.is_reserved_for(&pod.uid) {
        let others = claim.reserved_for.iter().filter(|consumer| consumer.uid != pod.uid).cloned().collect();
        return vec![write_to(claim, ClaimChange::Release(others))];
    }
    // An allocation that got no answer may yet land. It cannot once the claim has another version, and this gives it one.
    Vec::from_iter(state.unseen_allocation.is_some().then(|| remove_finalizer(claim)))
}

fn assignments<'a>(allocations: &[&'a Allocation]) -> impl Iterator<Item = &'a ClaimAssignment> {
    allocations.iter().filter_map(|it| if let Allocation::Devices(own) = it { Some(&**own) } else { None })
}

impl Allocator for DeviceAllocator {
    fn name(&self) -> &'static str {
        super::PLUGIN.info.name
    }

    fn timeout(&self, allocation: &Allocation, cluster: &ClusterState) -> Duration {
        let awaits_conditions = |own: &&ClaimAssignment| {
            let stored = cluster.devices().claims.object(&own.claim);
            stored.is_some_and(|claim| has_met_conditions(claim, &own.allocation) == Ok(false))
        };
        let since = assignments(&[allocation]).find(awaits_conditions).and_then(|own| own.allocation.allocated_at);
        let waited =
            since.zip(cluster.wall_clock()).map(|(since, now)| now.saturating_sub(Duration::from_secs(since.into())));
        self.timeout.saturating_sub(waited.unwrap_or_default())
    }

    fn reserve(&self, pod: &Pod, node: NodeId, cluster: &ClusterState) -> Vec<Allocation> {
        if pod.shape.demand.devices.is_none() && pod.claims.is_none() {
            return Vec::new();
        }
        results::allocate(pod, &Needs::expected_of(pod, cluster), node, cluster)
    }

    fn pre_bind(
        &self,
        pod: &Pod,
        _: NodeId,
        allocation: &Allocation,
        cluster: &ClusterState,
    ) -> Result<PreBind, String> {
        match allocation {
            Allocation::Devices(own) => next_step(pod, own, cluster),
            _ => Ok(status_write(pod, None).map_or(PreBind::Done, PreBind::Step)),
        }
    }

    /// A claim that has other devices than berth chose is another scheduler's work, and so is left alone.
    fn unreserve(
        &self,
        pod: &Pod,
        allocations: &[&Allocation],
        _: UnreserveCause,
        cluster: &ClusterState,
    ) -> Vec<Write> {
        let own_state = |own: &ClaimAssignment| {
            let state = cluster.devices().claims.get(&own.claim)?;
            state
                .object
                .as_ref()?
                .allocation
                .as_ref()
                .is_none_or(|it| it.has_same_devices(&own.allocation))
                .then_some(state)
        };
        assignments(allocations).filter_map(own_state).flat_map(|state| take_back(pod, state)).collect()
    }

    /// A claim that is allocated and reserved for nobody is freed too, if it keeps the pod off some nodes.
    fn release(&self, pod: &Pod, lacks_nodes: bool, cluster: &ClusterState) -> Vec<Write> {
        let (claims, mut writes) = (&cluster.devices().claims, Vec::new());
        if pod.claims.is_none() || cluster.are_devices_down() {
            return writes;
        }
        writes.extend(claims.extended_of(&pod.uid).flat_map(|(_, state)| take_back(pod, state)));
        let names =
            std::collections::BTreeSet::from_iter(pod.resource_claims().iter().filter_map(|entry| entry.claim.clone()));
        for state in names.into_iter().filter_map(|name| claims.get(&(pod.namespace().clone(), name))) {
            let Some(claim) = &state.object else { continue };
            let misses_nodes = |allocation: &ClaimAllocation| {
                cluster.nodes().existing().iter().any(|id| !allocation.nodes.matches(&cluster.nodes()[id].node))
            };
            let is_idle = state.holders().next().is_none() && state.unseen_write.is_none();
            if lacks_nodes && is_idle && claim.allocation.as_deref().is_some_and(misses_nodes) {
                writes.push(write_to(claim, ClaimChange::Release(Vec::new())));
            } else if claim.is_reserved_for(&pod.uid) || state.assumed.is_empty() {
                writes.extend(take_back(pod, state));
            }
        }
        writes
    }

    fn watches(&self, _: &Change) -> bool {
        false
    }

    fn describe_wait(&self, allocations: &[&Allocation]) -> (Reason, String) {
        let describe = |own: &ClaimAssignment| {
            let conditions = std::collections::BTreeSet::from_iter(
                own.allocation.results.iter().flat_map(|it| &it.binding_conditions),
            );
            let conditions = Vec::from_iter(conditions.into_iter().map(|name| &**name)).join(", ");
            let until = if conditions.is_empty() { String::new() } else { format!(" to report {conditions}") };
            format!("the devices of resourceclaim {:?}{until}", own.claim.1)
        };
        let each = Vec::from_iter(assignments(allocations).map(describe));
        (Reason::WaitingForClaim, if each.is_empty() { "a write to its status".into() } else { each.join(" and ") })
    }
}
