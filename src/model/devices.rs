//! What drivers and admins publish for dynamic resource allocation: devices, their classes, and their taints.

use std::{fmt, sync::Arc};

use super::{ClaimSpec, Node, NodeTerm, Quantity, ResourceClaim, ResourceName, Shared, Sym, Taint};

/// An object of the API group `resource.k8s.io`.
#[derive(Clone, Debug)]
pub(crate) enum DeviceObject {
    Slice(Arc<ResourceSlice>),
    Class(Arc<DeviceClass>),
    TaintRule(Arc<DeviceTaintRule>),
    Claim(Arc<ResourceClaim>),
    Template(Shared<ClaimSpec>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct DeviceKey {
    pub driver: Sym,
    pub pool: Sym,
    pub name: Sym,
}

impl fmt::Display for DeviceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.driver, self.pool, self.name)
    }
}

/// The name of an attribute or of a capacity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct QualifiedName {
    pub domain: Sym,
    pub name: Sym,
}

impl QualifiedName {
    /// A name with no domain is in that of the driver.
    pub fn new(text: &str, driver: &Sym) -> Self {
        match text.split_once('/') {
            Some((domain, name)) => Self { domain: domain.into(), name: name.into() },
            None => Self { domain: driver.clone(), name: text.into() },
        }
    }

    fn is_written(&self, text: &str, driver: &Sym) -> bool {
        text.split_once('/').unwrap_or((driver, text)) == (&*self.domain, &*self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Attribute {
    Int(i64),
    Bool(bool),
    Text(Sym),
    Version(Sym),
    /// Of a type that berth does not know. It meets no constraint, and a selector that reads it fails.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeviceCapacity {
    /// The name as the driver has written it.
    pub key: Sym,
    pub name: QualifiedName,
    pub value: Quantity,
    /// What a request that names no amount is charged, if that is not the whole value.
    pub default: Option<Quantity>,
    pub rounding: Rounding,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    None,
    Values(Vec<Quantity>),
    Range { min: Quantity, max: Option<Quantity>, step: Option<Quantity> },
}

impl DeviceCapacity {
    /// `None` if the policy allows no amount that covers the one asked for.
    fn charge_for(&self, asked: Option<Quantity>) -> Option<Quantity> {
        let Some(asked) = asked else { return Some(self.default.unwrap_or(self.value)) };
        match &self.rounding {
            Rounding::None => Some(asked),
            Rounding::Values(values) => values.iter().copied().filter(|value| *value >= asked).min(),
            Rounding::Range { min, max, step } => {
                let (above_min, step) = (asked.nanos().saturating_sub(min.nanos()), step.map_or(1, Quantity::nanos));
                let rounded = *min + Quantity::from_nanos(above_min.next_multiple_of(step.max(1)));
                max.is_none_or(|max| rounded <= max).then_some(rounded)
            }
        }
    }
}

/// The nodes that can use a device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reach {
    Node(Sym),
    Selected(Shared<NodeTerm>),
    AllNodes,
}

impl Reach {
    pub fn includes(&self, node: &Node) -> bool {
        match self {
            Self::Node(name) => *name == node.name,
            Self::Selected(term) => term.matches(node),
            Self::AllNodes => true,
        }
    }
}

/// The name of a counter set, and that of a counter in it.
pub(crate) type CounterName = (Sym, Sym);

/// How much of each capacity a share of a device takes, sorted by the capacities' keys.
pub(crate) type Share = Vec<(Sym, Quantity)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Device {
    pub key: DeviceKey,
    pub reach: Reach,
    pub attributes: Vec<(QualifiedName, Attribute)>,
    /// Sorted by key.
    pub capacities: Vec<DeviceCapacity>,
    /// Its `allowMultipleAllocations`.
    pub is_shareable: bool,
    /// Only those that keep claims off it.
    pub taints: Vec<Taint>,
    pub counters: Vec<(CounterName, Quantity)>,
    pub binds_to_node: bool,
    pub binding_conditions: Vec<Sym>,
    pub binding_failure_conditions: Vec<Sym>,
    /// Its slice's `skipNodeOperations`, which are copied into an allocation.
    pub skipped_operations: Vec<Sym>,
    /// A field that it sets and berth does not implement. Such a device is never allocated.
    pub unsupported: Option<&'static str>,
}

impl Device {
    pub fn attribute(&self, name: &QualifiedName) -> Option<&Attribute> {
        self.attributes.iter().find(|(own, value)| own == name && *value != Attribute::Unknown).map(|(_, value)| value)
    }

    /// What a request for these amounts would be charged. `None` if even the unused device could not serve it.
    pub fn share_for(&self, asked: &[(Sym, Quantity)]) -> Option<Share> {
        let is_for = |key: &Sym, capacity: &DeviceCapacity| capacity.name.is_written(key, &self.key.driver);
        asked.iter().all(|(key, _)| self.capacities.iter().any(|capacity| is_for(key, capacity))).then_some(())?;
        let charge = |capacity: &DeviceCapacity| {
            let amount = asked.iter().find(|(key, _)| is_for(key, capacity)).map(|(_, amount)| *amount);
            let charge = capacity.charge_for(amount).filter(|charge| *charge <= capacity.value)?;
            Some((capacity.key.clone(), charge))
        };
        self.capacities.iter().map(charge).collect()
    }

    /// The largest part of any one capacity that these amounts, in nanos, come to. It is in thousandths, rounded up.
    pub fn thousandths(&self, amount_of: impl Fn(&Sym) -> u128) -> i64 {
        let part =
            |capacity: &DeviceCapacity| (1000 * amount_of(&capacity.key)).div_ceil(capacity.value.nanos().max(1));
        self.capacities.iter().map(part).max().unwrap_or(0).min(1000) as i64
    }

    /// The part of the device that a share is, in thousandths.
    pub fn part_taken_by(&self, share: &Share) -> i64 {
        self.thousandths(|key| share.iter().find(|(own, _)| own == key).map_or(0, |(_, amount)| amount.nanos()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ResourceSlice {
    pub driver: Sym,
    pub pool: Sym,
    pub generation: i64,
    /// How many slices the pool has in this generation.
    pub slice_count: usize,
    pub devices: Vec<Arc<Device>>,
    pub counter_sets: Vec<(Sym, Vec<(Sym, Quantity)>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeviceClass {
    /// In seconds of Unix time.
    pub created: u32,
    pub selectors: Vec<Sym>,
    /// Each config's `opaque`, as JSON.
    pub configs: Vec<Sym>,
    pub extended_resource: Option<ResourceName>,
}

/// It taints the devices that match all of the fields that are set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeviceTaintRule {
    pub driver: Option<Sym>,
    pub pool: Option<Sym>,
    pub device: Option<Sym>,
    pub class: Option<Sym>,
    pub selectors: Vec<Sym>,
    pub taint: Taint,
}
