//! VolumeZone: the zone and region labels of bound volumes.

use super::{built_in::no_args, volume_binding::wakes_for_claims};
use crate::{
    cache::Change,
    config::Point,
    framework::{ClusterState, Descriptor, Filter, FilterContext, PluginParts, Wake},
    model::{Kind, Mount, Node, Pod, Sym, Volume},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("VolumeZone", &[Point::PreFilter, Point::Filter], |args, _| {
    let keys = ["zone", "region"].map(|level| {
        ["failure-domain.beta.kubernetes.io", "topology.kubernetes.io"].map(|prefix| format!("{prefix}/{level}"))
    });
    no_args(args, PluginParts::filter(VolumeZone { keys: keys.map(|pair| pair.map(|key| key.as_str().into())) }))
});

struct VolumeZone {
    /// For zones and for regions: the old key, then the current one.
    keys: [[Sym; 2]; 2],
}

fn volumes<'a>(pod: &Pod, cluster: &'a ClusterState) -> Result<Vec<&'a Volume>, String> {
    let (storage, mut volumes) = (cluster.storage(), Vec::new());
    for mount in pod.mounts.iter() {
        let Mount::Claim(name) = mount else { continue };
        let claim = storage.claim_of(pod, name).ok_or_else(|| format!("persistentvolumeclaim {name:?} not found"))?;
        match &claim.volume {
            Some(name) => {
                volumes.push(storage.volume(name).ok_or_else(|| format!("persistentvolume {name:?} not found"))?);
            }
            None if storage.class(&claim.terms.class).is_some_and(|class| class.waits_for_consumer) => {}
            None => return Err("PersistentVolume had no name".into()),
        }
    }
    Ok(volumes)
}

impl Filter for VolumeZone {
    fn needs(&self, kind: Kind, pod: &Pod, _: &ClusterState) -> bool {
        kind.describes_volumes() && pod.has_volume_claims()
    }

    fn pre_filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        if let Err(reason) = volumes(pod, cluster) {
            context.refuse(&reason);
        }
    }

    fn filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        // Each is the volume's key, the key that a node may have instead, and the values allowed.
        let mut demands = Vec::new();
        for volume in volumes(pod, cluster).unwrap_or_default() {
            for (key, current) in self.keys.iter().flat_map(|[old, current]| [(old, current), (current, current)]) {
                let values = volume.labels.get(key).map(|list| Vec::from_iter(list.split("__").map(Sym::from)));
                let values = values.filter(|values| values.iter().all(|value| !value.is_empty()));
                demands.extend(values.map(|values| (key, current, values)));
            }
        }
        if demands.is_empty() {
            return;
        }
        let passes = |Node { labels, .. }: &Node| {
            self.keys.iter().flatten().all(|key| labels.get(key).is_none())
                || demands.iter().all(|(key, current, values)| {
                    labels.get(key).or_else(|| labels.get(current)).is_some_and(|value| values.contains(value))
                })
        };
        let passing = context.remaining().iter().filter(|id| passes(&cluster.nodes()[*id].node)).collect();
        context.keep(&passing, "node(s) had no available volume zone");
    }

    fn wakes(&self, pod: &Pod, change: &Change, _: &ClusterState) -> Wake {
        wakes_for_claims(pod, change)
    }
}
