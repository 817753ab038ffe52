//! Stands in for the volume controller and the provisioners.

use crate::model::{
    Attachment, Claim, Key, Kind, Labels, Node, NodeRule, Object, Requirement, Selector, Shared, Storage, StorageClass,
    Sym, Volume, ZONE,
};

/// The two objects once they are bound to each other.
pub(super) fn bind(claim: &Claim, volume: Volume) -> [Object; 2] {
    let volume = Volume { claim: Some((claim.name.clone(), claim.uid.clone())), available: false, ..volume };
    let claim = Claim { volume: Some(volume.name.clone()), bound: true, ..claim.clone() };
    [
        Object::Storage(Key::cluster_scoped(Kind::PersistentVolume, &volume.name), Storage::Volume(Box::new(volume))),
        Object::Storage(Key::namespaced(Kind::PersistentVolumeClaim, &claim.name), Storage::Claim(Box::new(claim))),
    ]
}

/// A new volume for a claim. One that is made for a node reaches that node's zone, as most cloud disks do.
pub(super) fn provision(claim: &Claim, class: Option<&StorageClass>, node: Option<&Node>) -> Volume {
    let name = claim.volume.clone().unwrap_or_else(|| format!("{}/{}", claim.name.0, claim.name.1).into());
    let key = Sym::from(ZONE);
    let zone = node.and_then(|node| node.labels.get(&key)).map(|zone| Requirement::equals(&key, zone));
    Volume {
        attached_as: class.map(|class| Attachment { driver: class.driver.clone(), handle: name.clone() }),
        name,
        resource_version: Box::default(),
        labels: Labels::default(),
        terms: claim.terms.clone(),
        available: false,
        deleting: false,
        claim: None,
        affinity: Shared::new(NodeRule { selector: Selector(zone.into_iter().collect()), terms: None }),
        migrated: None,
    }
}
