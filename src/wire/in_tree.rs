//! In-tree disks, and what they become once a CSI driver serves them.

use serde::Deserialize;

use crate::model::{Attachment, DiskLock, Labels, NodeRule, NodeTerm, Operator, Requirement, Shared, Sym, ZONE};

const ZONE_KEYS: [&str; 2] = [ZONE, "failure-domain.beta.kubernetes.io/zone"];
const REGION_KEYS: [&str; 2] = ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"];

struct Migration {
    plugin: &'static str,
    driver: &'static str,
    zone_key: Option<&'static str>,
}

const EBS: Migration = Migration {
    plugin: "kubernetes.io/aws-ebs",
    driver: "ebs.csi.aws.com",
    zone_key: Some("topology.ebs.csi.aws.com/zone"),
};
const GCE: Migration = Migration {
    plugin: "kubernetes.io/gce-pd",
    driver: "pd.csi.storage.gke.io",
    zone_key: Some("topology.gke.io/zone"),
};
const CINDER: Migration = Migration {
    plugin: "kubernetes.io/cinder",
    driver: "cinder.csi.openstack.org",
    zone_key: Some("topology.cinder.csi.openstack.org/zone"),
};
const AZURE: Migration = Migration { plugin: "kubernetes.io/azure-disk", driver: "disk.csi.azure.com", zone_key: None };
const PORTWORX: Migration =
    Migration { plugin: "kubernetes.io/portworx-volume", driver: "pxd.portworx.com", zone_key: None };

/// The CSI driver that attaches what a provisioner makes.
pub(super) fn driver_of(provisioner: &Sym) -> Sym {
    let migration = [EBS, GCE, CINDER, AZURE, PORTWORX].into_iter().find(|known| known.plugin == &**provisioner);
    migration.map_or_else(|| provisioner.clone(), |migration| migration.driver.into())
}

/// The fields of any in-tree source.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Disk {
    #[serde(alias = "volumeID", alias = "pdName", alias = "diskURI", alias = "iqn")]
    image: String,
    read_only: bool,
    monitors: Vec<String>,
    pool: String,
}

/// The sources of a pod's volume, or of a PersistentVolume, that are in-tree disks.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Sources {
    aws_elastic_block_store: Option<Box<Disk>>,
    gce_persistent_disk: Option<Box<Disk>>,
    cinder: Option<Box<Disk>>,
    azure_disk: Option<Box<Disk>>,
    portworx_volume: Option<Box<Disk>>,
    iscsi: Option<Box<Disk>>,
    rbd: Option<Box<Disk>>,
}

impl Sources {
    fn migratable(&self) -> Option<(Migration, &Disk)> {
        let sources = [
            (EBS, &self.aws_elastic_block_store),
            (GCE, &self.gce_persistent_disk),
            (CINDER, &self.cinder),
            (AZURE, &self.azure_disk),
            (PORTWORX, &self.portworx_volume),
        ];
        sources.into_iter().find_map(|(migration, disk)| Some((migration, disk.as_deref()?)))
    }

    pub fn attachment(&self) -> Option<Attachment> {
        let (migration, disk) = self.migratable()?;
        // An EBS volume may be given as aws://ZONE/ID.
        let id = disk.image.strip_prefix("aws://").and_then(|url| url.rsplit('/').next()).unwrap_or(&disk.image);
        Some(Attachment { driver: migration.driver.into(), handle: id.into() })
    }

    pub fn lock(&self) -> Option<DiskLock> {
        let sources = [
            ("ebs", &self.aws_elastic_block_store),
            ("gce", &self.gce_persistent_disk),
            ("iscsi", &self.iscsi),
            ("rbd", &self.rbd),
        ];
        let (kind, disk) = sources.into_iter().find_map(|(kind, disk)| Some((kind, disk.as_deref()?)))?;
        let id = |monitor: &str| format!("{kind} {monitor} {} {}", disk.pool, disk.image).into();
        let ids = if kind == "rbd" { disk.monitors.iter().map(|monitor| id(monitor)).collect() } else { vec![id("")] };
        Some(DiskLock { ids, shared: disk.read_only && kind != "ebs" })
    }

    /// The volume's plugin, and its affinity in terms of the driver's own zone label.
    pub fn migrated(&self, affinity: &NodeRule, labels: &Labels) -> Option<(Sym, Shared<NodeRule>)> {
        let (Migration { plugin, zone_key, .. }, _) = self.migratable()?;
        let (zone_key, mut rule) = (Sym::from(zone_key?), affinity.clone());
        let in_affinity = |key: &str| {
            affinity.terms.iter().flatten().flat_map(|term| &term.labels.0).any(|requirement| &*requirement.key == key)
        };
        let label = |key: &str| labels.get(&key.into());
        let age = ZONE_KEYS.iter().position(|key| in_affinity(key));
        let age = age.or_else(|| ZONE_KEYS.iter().position(|key| label(key).is_some())).unwrap_or(0);
        for requirement in rule.terms.iter_mut().flatten().flat_map(|term| &mut term.labels.0) {
            if *requirement.key == *ZONE_KEYS[age] {
                requirement.key = zone_key.clone();
            } else if *requirement.key == *REGION_KEYS[age] {
                requirement.key = REGION_KEYS[0].into();
            }
        }
        if let Some(zones) = label(ZONE_KEYS[age]).filter(|_| !in_affinity(ZONE_KEYS[age])) {
            let values = zones.split("__").map(Sym::from).collect();
            let in_zone = Requirement { key: zone_key, operator: Operator::In, values };
            for term in rule.terms.get_or_insert_with(|| vec![NodeTerm::default()]) {
                term.labels.0.push(in_zone.clone());
            }
        }
        Some((plugin.into(), Shared::new(rule)))
    }
}
