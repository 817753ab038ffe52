//! VolumeRestrictions: in-tree disks that one node can't mount twice, and ReadWriteOncePod claims.

use super::{built_in::no_args, volume_binding::wakes_for_claims};
use crate::{
    cache::{Change, NodeId},
    config::Point,
    framework::{ClusterState, Descriptor, Filter, FilterContext, PluginParts, Wake, WhatIf},
    model::{DiskLock, Kind, Mount, Pod, Sym},
};

pub(super) const PLUGIN: Descriptor =
    Descriptor::new("VolumeRestrictions", &[Point::PreFilter, Point::Filter], |args, _| {
        no_args(args, PluginParts::filter(VolumeRestrictions))
    });

struct VolumeRestrictions;

fn claims(pod: &Pod) -> impl Iterator<Item = &Sym> {
    pod.mounts.iter().filter(|mount| matches!(mount, Mount::Claim(_))).filter_map(Mount::claim)
}

fn locks(pod: &Pod) -> impl Iterator<Item = &DiskLock> {
    pod.mounts.iter().filter_map(|mount| match mount {
        Mount::Disk { lock, .. } => lock.as_ref(),
        _ => None,
    })
}

struct Rivals<'a> {
    pod: &'a Pod,
    cluster: &'a ClusterState,
    /// The pod's ReadWriteOncePod claims, and their uses by placed pods anywhere.
    exclusive: Vec<&'a Sym>,
    placed_uses: i32,
    uses: i32,
    /// The pods on the node that have one of the pod's disks.
    clashes: i32,
}

impl Rivals<'_> {
    fn clashes_with(&self, other: &Pod) -> i32 {
        locks(self.pod).any(|lock| locks(other).any(|held| held.clashes(lock))).into()
    }
}

impl WhatIf for Rivals<'_> {
    fn visit(&mut self, node: NodeId) {
        (self.uses, self.clashes) = (self.placed_uses, 0);
        if locks(self.pod).next().is_some() {
            self.clashes = self.cluster.pods_on(node).map(|other| self.clashes_with(other)).sum();
        }
    }

    fn shift(&mut self, other: &Pod, sign: i32) {
        self.clashes += sign * self.clashes_with(other);
        if other.namespace() == self.pod.namespace() {
            self.uses += sign * claims(other).filter(|name| self.exclusive.contains(name)).count() as i32;
        }
    }

    fn object(&self, say: &mut dyn FnMut(&str)) {
        if self.clashes > 0 {
            say("node(s) had no available disk");
        } else if self.uses > 0 {
            say(
                "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by \
                 another pod",
            );
        }
    }
}

impl Filter for VolumeRestrictions {
    fn needs(&self, kind: Kind, pod: &Pod, _: &ClusterState) -> bool {
        kind == Kind::PersistentVolumeClaim && pod.has_volume_claims()
    }

    fn pre_filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        if let Some(name) = claims(pod).find(|name| cluster.storage().claim_of(pod, name).is_none()) {
            context.refuse(&format!("persistentvolumeclaim {name:?} not found"));
        }
    }

    fn filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        if let Some(mut rivals) = self.what_if(pod, cluster) {
            context.remove_objected(context.remaining().clone().iter(), &mut *rivals);
        }
    }

    fn what_if<'a>(&self, pod: &'a Pod, cluster: &'a ClusterState) -> Option<Box<dyn WhatIf + 'a>> {
        let storage = cluster.storage();
        let found = claims(pod).filter_map(|name| storage.claim_of(pod, name));
        let mut exclusive: Vec<_> =
            found.filter(|claim| claim.terms.access_modes.iter().any(|mode| &**mode == "ReadWriteOncePod")).collect();
        exclusive.sort_unstable_by_key(|claim| &claim.name);
        exclusive.dedup_by_key(|claim| &claim.name);
        if exclusive.is_empty() && locks(pod).next().is_none() {
            return None;
        }
        let placed_uses = exclusive.iter().map(|claim| storage.users(&claim.name)).sum();
        let exclusive = exclusive.iter().map(|claim| &claim.name.1).collect();
        Some(Box::new(Rivals { pod, cluster, exclusive, placed_uses, uses: 0, clashes: 0 }))
    }

    fn wakes(&self, pod: &Pod, change: &Change, _: &ClusterState) -> Wake {
        match change {
            Change::PodLeft(other, _) => {
                let shares_claim = claims(other).any(|name| claims(pod).any(|own| own == name));
                (shares_claim || locks(other).next().is_some()).into()
            }
            Change::Storage => Wake::No,
            _ => wakes_for_claims(pod, change),
        }
    }
}
