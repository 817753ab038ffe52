//! Gets an assumed pod's unbound claims their volumes.
//!
//! berth only reserves a volume or selects a node; the volume controller and the provisioner do the rest. Every
//! write is conditional on the version last seen, and progress is read from the watches.

use std::time::Duration;

use super::{
    claims, node_may_use,
    supply::{Supply, shared_provisioning},
};
use crate::{
    cache::{Change, NodeId, NodeSet},
    framework::{Allocator, ClusterState, PreBind, UnreserveCause},
    model::{Allocation, Claim, Name, ObjectChange, Pod, Reason, Sym, VolumeReservation, Write},
};

pub(super) struct VolumeAllocator {
    pub timeout: Duration,
}

fn volumes<'a>(allocations: &[&'a Allocation]) -> impl Iterator<Item = (&'a Name, &'a VolumeReservation)> {
    allocations.iter().filter_map(|allocation| match allocation {
        Allocation::Volume { claim, source } => Some((claim, source)),
        _ => None,
    })
}

fn select_node(claim: &Claim, node: Option<&Sym>) -> Write {
    let change = ObjectChange::SelectedNode { claim: claim.name.clone(), node: node.cloned() };
    Write { version: Some(claim.resource_version.clone()), change }
}

fn provision(claim: &Claim, node: &Sym) -> Result<PreBind, String> {
    let if_undone = format!("binding volumes: provisioning failed for PVC {:?}", claim.name.1);
    match &claim.selected_node {
        Some(selected) if selected == node => Ok(PreBind::Waiting),
        Some(_) => Err(if_undone),
        None => Ok(PreBind::Write { write: select_node(claim, Some(node)), if_undone }),
    }
}

fn bind_existing(claim: &Claim, name: &Sym, cluster: &ClusterState) -> Result<PreBind, String> {
    let volume = cluster.storage().volume(name).filter(|it| !it.deleting && (it.claim.is_none() || it.is_for(claim)));
    let volume = volume.ok_or_else(|| format!("binding volumes: pv {name:?} is no longer available"))?;
    if volume.claim.as_ref().is_some_and(|(_, uid)| *uid == claim.uid) {
        return Ok(PreBind::Waiting);
    }
    let change = ObjectChange::ClaimRef {
        volume: name.clone(),
        claim: claim.name.clone(),
        claim_uid: claim.uid.clone(),
        by_controller: volume.claim.is_none(),
    };
    let write = Write { version: Some(volume.resource_version.clone()), change };
    Ok(PreBind::Write { write, if_undone: format!("binding volumes: ClaimRef got reset for pv {name:?}") })
}

impl Allocator for VolumeAllocator {
    fn name(&self) -> &'static str {
        super::PLUGIN.info.name
    }

    fn timeout(&self, _: &Allocation, _: &ClusterState) -> Duration {
        self.timeout
    }

    fn reserve(&self, pod: &Pod, node: NodeId, cluster: &ClusterState) -> Vec<Allocation> {
        let delayed = claims(pod, cluster).unwrap_or_default().delayed;
        if delayed.is_empty() {
            return Vec::new();
        }
        let supply = Supply::find(pod, &delayed, &NodeSet::from_iter([node]), cluster);
        let source = |claim: &Claim| match supply.volume_for(claim, node) {
            Some(volume) => VolumeReservation::Volume(volume.name.clone()),
            None => VolumeReservation::Node(
                shared_provisioning(pod, claim, cluster).unwrap_or(cluster.nodes().name(node)).clone(),
            ),
        };
        delayed.iter().map(|claim| Allocation::Volume { claim: claim.name.clone(), source: source(claim) }).collect()
    }

    fn pre_bind(
        &self,
        _: &Pod,
        node: NodeId,
        allocation: &Allocation,
        cluster: &ClusterState,
    ) -> Result<PreBind, String> {
        let Allocation::Volume { claim: name, source } = allocation else { return Ok(PreBind::Done) };
        let (storage, node) = (cluster.storage(), &cluster.nodes()[node].node);
        let claim = storage.claim(name).filter(|claim| !claim.deleting);
        let claim = claim.ok_or_else(|| format!("binding volumes: persistentvolumeclaim {:?} was deleted", name.1))?;
        match (claim.volume.as_ref().map(|volume| storage.volume(volume)), source) {
            (Some(Some(volume)), _) if !node_may_use(node, volume, cluster) => {
                Err(format!("binding volumes: pv {:?} node affinity doesn't match node {:?}", volume.name, node.name))
            }
            (Some(Some(_)), _) if claim.bound => Ok(PreBind::Done),
            (Some(_), _) => Ok(PreBind::Waiting),
            (None, VolumeReservation::Node(node)) => provision(claim, node),
            (None, VolumeReservation::Volume(volume)) => bind_existing(claim, volume, cluster),
        }
    }

    /// While a claim names a node, its pod can go to no other, so the name is taken back. That is not safe with
    /// several claims: one might still be provisioned here and another elsewhere, and no node would reach both.
    fn unreserve(
        &self,
        _: &Pod,
        allocations: &[&Allocation],
        cause: UnreserveCause,
        cluster: &ClusterState,
    ) -> Vec<Write> {
        let storage = cluster.storage();
        let take_back = |(name, source): (&Name, &VolumeReservation)| {
            let VolumeReservation::Node(node) = source else { return None };
            let claim = storage.claim(name).filter(|claim| claim.volume.is_none() && !storage.is_reserved(name))?;
            let is_safe = match cause {
                UnreserveCause::TimedOut => true,
                UnreserveCause::Rejected => allocations.len() == 1 || cluster.nodes().find(node).is_none(),
                UnreserveCause::Interrupted => false,
            };
            (is_safe && claim.selected_node.as_ref() == Some(node)).then(|| select_node(claim, None))
        };
        volumes(allocations).filter_map(take_back).collect()
    }

    /// A claim that names a node which has been deleted would never get a volume.
    fn release(&self, pod: &Pod, _: bool, cluster: &ClusterState) -> Vec<Write> {
        let is_stranded = |claim: &&Claim| {
            claim.selected_node.as_ref().is_some_and(|node| cluster.nodes().find(node).is_none())
                && !cluster.storage().is_reserved(&claim.name)
        };
        let delayed = claims(pod, cluster).unwrap_or_default().delayed;
        delayed.into_iter().filter(is_stranded).map(|claim| select_node(claim, None)).collect()
    }

    fn watches(&self, change: &Change) -> bool {
        matches!(change, Change::Claim(_) | Change::Storage | Change::Node(_))
    }

    fn describe_wait(&self, allocations: &[&Allocation]) -> (Reason, String) {
        let names = Vec::from_iter(volumes(allocations).map(|((_, name), _)| format!("{name:?}")));
        (Reason::WaitingForVolume, format!("a volume for {}", names.join(", ")))
    }
}
