//! Binds the claims that the volume controller would bind immediately, and handles claims that are missing from the
//! input.

use foldhash::{HashMap, HashSet};

use super::LoadedCluster;
use crate::{
    model::{Claim, Key, Kind, Mount, Object, Shared, Storage, StorageClass, Sym, Volume, counted},
    sim::volumes::{bind, provision},
};

pub(super) fn bind_at_once(loaded: &mut LoadedCluster) {
    let (mut classes, mut volumes, mut claims) = (HashMap::default(), Vec::<Volume>::new(), Vec::<Claim>::new());
    for object in &loaded.objects {
        match object {
            Object::Storage(key, Storage::Class(class)) => _ = classes.insert(key.clone(), class.clone()),
            Object::Storage(_, Storage::Volume(volume)) => volumes.push((**volume).clone()),
            Object::Storage(_, Storage::Claim(claim)) => claims.push((**claim).clone()),
            _ => {}
        }
    }
    // A dump of only nodes and pods is common, and a running pod's claim evidently exists.
    let names: HashSet<_> = claims.iter().map(|claim| &claim.name).collect();
    let mut count = 0;
    for pod in loaded.pods.iter_mut().map(|input_pod| &mut input_pod.pod).filter(|pod| pod.node.is_some()) {
        let is_known =
            |mount: &&Mount| mount.claim().is_none_or(|name| names.contains(&(pod.namespace().clone(), name.clone())));
        if !pod.mounts.iter().all(|mount| is_known(&mount)) {
            pod.mounts = Shared::new(pod.mounts.iter().filter(is_known).cloned().collect());
            count += 1;
        }
    }
    loaded.notes.extend((count > 0).then(|| {
        format!(
            "the input lacks claims of {}, so those volumes are taken to reach every node",
            counted(count, "running pod")
        )
    }));

    let known: HashSet<Sym> = volumes.iter().map(|volume| volume.name.clone()).collect();
    volumes.retain(|volume| volume.available);
    volumes.sort_by_key(|volume| volume.terms.bytes);
    let mut assumed = 0;
    for claim in &claims {
        let class = classes.get(&Key::cluster_scoped(Kind::StorageClass, &claim.terms.class));
        let is_from_manifest = claim.uid.0.is_empty();
        let lacks_volume = claim.bound && known.is_empty();
        let is_immediate =
            !claim.bound && (claim.volume.is_some() || !class.is_some_and(|class| class.waits_for_consumer));
        if !(lacks_volume || (is_from_manifest && is_immediate)) {
            continue;
        }
        let serves = |volume: &Volume| match &claim.volume {
            Some(name) => *name == volume.name,
            None => volume.is_for(claim) || (volume.claim.is_none() && volume.suits(claim)),
        };
        if let Some(index) = volumes.iter().position(serves) {
            loaded.objects.extend(bind(claim, volumes.remove(index)));
        } else if class.is_none_or(StorageClass::provisions) || lacks_volume {
            assumed += 1;
            loaded.objects.extend(bind(claim, provision(claim, class, None)));
        }
    }
    loaded.notes.extend(
        (assumed > 0).then(|| format!("a volume that reaches every node is assumed for {}", counted(assumed, "claim"))),
    );
}
