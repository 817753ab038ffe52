//! VolumeBinding: a node must reach the pod's bound volumes, and be able to get one for each unbound claim.

mod allocator;
mod supply;

use std::{sync::Arc, time::Duration};

use self::{allocator::VolumeAllocator, supply::Supply};
use crate::{
    cache::{Change, NodeSet},
    config::Point::{self, PreBind, PreFilter, PreScore, Reserve, Score},
    framework::{ClusterState, Descriptor, Filter, FilterContext, PluginParts, Wake},
    model::{Claim, Kind, Mount, Node, Pod, Volume},
};

pub(super) const PLUGIN: Descriptor =
    Descriptor::new("VolumeBinding", &[PreFilter, Point::Filter, PreScore, Score, Reserve, PreBind], |args, _| {
        let [timeout, shape] = args.args(["bindTimeoutSeconds", "shape"])?;
        if !shape.items()?.is_empty() {
            shape.unused("berth does not score nodes by their free storage");
        }
        // As in kube-scheduler, 0 is no limit.
        let seconds = timeout.int(0..=i64::MAX)?.map_or(600, |given| if given == 0 { i64::MAX } else { given });
        let timeout = Duration::from_secs(seconds.min(u32::MAX.into()) as u64);
        Ok(PluginParts { allocator: Some(Arc::new(VolumeAllocator { timeout })), ..PluginParts::filter(VolumeBinding) })
    });

struct VolumeBinding;

/// A pod's claims, each once.
#[derive(Default)]
struct Claims<'a> {
    bound: Vec<&'a Claim>,
    /// Those that wait for the pod's node to be chosen.
    delayed: Vec<&'a Claim>,
}

/// The claims, or why the pod can go nowhere.
fn claims<'a>(pod: &Pod, cluster: &'a ClusterState) -> Result<Claims<'a>, String> {
    let (storage, mut claims, mut immediate) = (cluster.storage(), Claims::default(), false);
    for mount in pod.mounts.iter() {
        let Some(name) = mount.claim() else { continue };
        let claim = match (storage.claim_of(pod, name), mount) {
            (None, Mount::Ephemeral(..)) => {
                Err(format!("waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}"))
            }
            (None, _) => Err(format!("persistentvolumeclaim {name:?} not found")),
            (Some(Claim { lost: true, volume, .. }), _) => {
                let volume = volume.clone().unwrap_or_default();
                Err(format!("persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}"))
            }
            (Some(Claim { deleting: true, .. }), _) => Err(format!("persistentvolumeclaim {name:?} is being deleted")),
            (Some(claim), Mount::Ephemeral(_, uid)) if claim.controller.as_ref() != Some(uid) => {
                Err(format!("PVC {}/{name} was not created for pod {pod} (pod is not owner)", pod.namespace()))
            }
            (Some(claim), _) => Ok(claim),
        }?;
        let waits = storage.class(&claim.terms.class).is_some_and(|class| class.waits_for_consumer);
        immediate |= !claim.bound && (!waits || claim.volume.is_some());
        let list = if claim.bound { &mut claims.bound } else { &mut claims.delayed };
        if !list.iter().any(|listed| listed.name == claim.name) {
            list.push(claim);
        }
    }
    if immediate { Err("pod has unbound immediate PersistentVolumeClaims".into()) } else { Ok(claims) }
}

/// Whether a node meets a bound volume's affinity.
fn node_may_use(node: &Node, volume: &Volume, cluster: &ClusterState) -> bool {
    let is_migrated =
        |plugin| cluster.storage().csi_node(&node.name).is_some_and(|csi| csi.migrated_plugins.contains(plugin));
    let migrated = volume.migrated.as_ref().filter(|(plugin, _)| is_migrated(plugin));
    migrated.map_or(&volume.affinity, |(_, affinity)| affinity).matches(node)
}

/// `wakes` for a filter that reads the pod's own claims, and the nodes.
pub(super) fn wakes_for_claims(pod: &Pod, change: &Change) -> Wake {
    Wake::from(match change {
        Change::Claim((namespace, name)) => {
            namespace == pod.namespace() && pod.mounts.iter().any(|mount| mount.claim() == Some(name))
        }
        Change::Node(_) | Change::Storage => true,
        _ => false,
    })
}

impl Filter for VolumeBinding {
    fn pre_filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        if let Err(reason) = claims(pod, cluster) {
            context.refuse(&reason);
        }
    }

    fn filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        let Claims { bound, delayed } = match claims(pod, cluster) {
            Ok(claims) if claims.bound.is_empty() && claims.delayed.is_empty() => return,
            Ok(claims) => claims,
            Err(reason) => return context.refuse(&reason),
        };
        let (nodes, mut passing) = (cluster.nodes(), context.remaining().clone());
        for claim in bound {
            let Some(volume) = claim.volume.as_ref().and_then(|name| cluster.storage().volume(name)) else {
                context.note(&passing, "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)");
                passing = NodeSet::default();
                break;
            };
            let reaching: NodeSet = match volume.migrated {
                Some(_) => passing.iter().filter(|id| node_may_use(&nodes[*id].node, volume, cluster)).collect(),
                None if volume.affinity.is_empty() => continue,
                None => nodes.select(&volume.affinity, &passing).into_iter().collect(),
            };
            context.note(&passing.minus(&reaching), "node(s) didn't match PersistentVolume's node affinity");
            passing = reaching;
        }
        let Supply { unserved, short, .. } = Supply::find(pod, &delayed, context.remaining(), cluster);
        context.note(&unserved, "node(s) didn't find available persistent volumes to bind");
        context.note(&short, "node(s) did not have enough free storage");
        context.keep_noted(&passing.minus(&unserved).minus(&short));
    }

    fn needs(&self, kind: Kind, pod: &Pod, cluster: &ClusterState) -> bool {
        match kind {
            Kind::CsiDriver | Kind::CsiStorageCapacity => claims(pod, cluster).is_ok_and(|it| !it.delayed.is_empty()),
            _ => (kind.describes_volumes() || kind == Kind::CsiNode) && pod.has_volume_claims(),
        }
    }

    fn wakes(&self, pod: &Pod, change: &Change, _: &ClusterState) -> Wake {
        wakes_for_claims(pod, change)
    }
}
