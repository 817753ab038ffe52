//! Resource names and amounts.

use std::fmt;

use super::{DeviceDemand, Quantity, Shared, Sym};

/// With the name of a DeviceClass after it, this names the devices of that class as a resource.
const DEVICE_CLASS: &str = "deviceclass.resource.kubernetes.io/";

/// A resource that the scheduler accounts for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum ResourceName {
    Pods,
    Cpu,
    Memory,
    EphemeralStorage,
    /// Huge pages, attachable volumes, and names with a domain.
    Scalar(Sym),
}

impl ResourceName {
    /// `None` for the names that kube-scheduler does not track.
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "pods" => Self::Pods,
            "cpu" => Self::Cpu,
            "memory" => Self::Memory,
            "ephemeral-storage" => Self::EphemeralStorage,
            _ if name.starts_with("hugepages-")
                || name.starts_with("attachable-volumes-")
                || name.contains("kubernetes.io/")
                || is_extended(name) =>
            {
                Self::Scalar(name.into())
            }
            _ => return None,
        })
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Pods => "pods",
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::EphemeralStorage => "ephemeral-storage",
            Self::Scalar(name) => name,
        }
    }

    pub fn of_device_class(class: &str) -> Self {
        Self::Scalar([DEVICE_CLASS, class].concat().into())
    }

    /// The class, if this stands for the devices of one.
    pub fn device_class(&self) -> Option<&str> {
        if let Self::Scalar(name) = self { name.strip_prefix(DEVICE_CLASS) } else { None }
    }

    /// Whether it is an extended resource, or the devices of a class.
    pub fn is_device(&self) -> bool {
        self.is_extended() || self.device_class().is_some()
    }

    /// Whether its amounts are kept in thousandths. A pod can have a part of a CPU, or a share of a device.
    pub fn is_in_thousandths(&self) -> bool {
        *self == Self::Cpu || self.device_class().is_some()
    }

    /// The amount that stands for a quantity of 1.
    pub fn unit(&self) -> i64 {
        if self.is_in_thousandths() { 1000 } else { 1 }
    }

    pub fn is_scalar(&self) -> bool {
        matches!(self, Self::Scalar(_))
    }

    /// Whether a device plugin or an admin, not Kubernetes, defines it.
    pub fn is_extended(&self) -> bool {
        is_extended(self.as_str())
    }

    /// An amount as one would write it in a manifest. Bytes are rounded up to three figures or so.
    pub fn show(&self, amount: i64) -> String {
        match self {
            Self::Cpu if amount % 1000 != 0 && amount < 10_000 => format!("{amount}m"),
            _ if self.is_in_thousandths() && amount % 1000 == 0 => (amount / 1000).to_string(),
            _ if self.is_in_thousandths() => (amount as f64 / 1000.0).to_string(),
            _ if self.is_in_bytes() => {
                let power = (amount.max(1).ilog2() / 10).min(5);
                let scaled = (amount as f64 / (1_u64 << (10 * power)) as f64 * 100.0).ceil() / 100.0;
                format!("{scaled}{}", ["", "Ki", "Mi", "Gi", "Ti", "Pi"][power as usize])
            }
            _ => amount.to_string(),
        }
    }

    /// `show` for a sum, which may be larger than any amount.
    pub fn show_sum(&self, sum: i128) -> String {
        self.show(sum.min(i64::MAX.into()) as i64)
    }

    /// An amount as a quantity, with nothing rounded.
    pub fn show_exactly(&self, amount: i128) -> String {
        match self {
            _ if self.is_in_thousandths() && amount % 1000 == 0 => (amount / 1000).to_string(),
            _ if self.is_in_thousandths() => format!("{amount}m"),
            _ if self.is_in_bytes() && amount != 0 => {
                let power = (amount.trailing_zeros() / 10).min(5);
                format!("{}{}", amount >> (10 * power), ["", "Ki", "Mi", "Gi", "Ti", "Pi"][power as usize])
            }
            _ => amount.to_string(),
        }
    }

    /// A quantity in the units that amounts of it are kept in, rounded up.
    pub fn amount(&self, quantity: Quantity) -> i64 {
        if self.is_in_thousandths() { quantity.milli() } else { quantity.units() }
    }

    pub fn is_in_bytes(&self) -> bool {
        matches!(self, Self::Memory | Self::EphemeralStorage) || self.is_huge_pages()
    }

    pub fn is_huge_pages(&self) -> bool {
        self.as_str().starts_with("hugepages-")
    }
}

fn is_extended(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/") && !name.starts_with("requests.")
}

impl fmt::Display for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Positive amounts, sorted by name: cpu and device classes in thousandths, all else in whole units.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Resources(Box<[(ResourceName, i64)]>);

impl Resources {
    pub fn get(&self, name: &ResourceName) -> i64 {
        self.iter().find(|(n, _)| *n == name).map_or(0, |(_, amount)| amount)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ResourceName, i64)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    /// A copy in which the resources of `amounts` have those amounts. A zero leaves one out.
    pub fn with(&self, amounts: &[(ResourceName, i64)]) -> Self {
        let others = self.0.iter().filter(|(name, _)| amounts.iter().all(|(other, _)| other != name));
        let mut all: Box<[_]> = others.chain(amounts).filter(|(_, amount)| *amount > 0).cloned().collect();
        all.sort_unstable();
        Self(all)
    }
}

/// Rounds each amount up.
impl FromIterator<(ResourceName, Quantity)> for Resources {
    fn from_iter<I: IntoIterator<Item = (ResourceName, Quantity)>>(quantities: I) -> Self {
        let round = |(name, quantity): (ResourceName, Quantity)| {
            let amount = name.amount(quantity);
            (amount > 0).then_some((name, amount))
        };
        let mut amounts: Box<[_]> = quantities.into_iter().filter_map(round).collect();
        amounts.sort_unstable();
        Self(amounts)
    }
}

/// What a pod asks of a node, in the three ways that kube-scheduler counts it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Demand {
    /// The real requests.
    pub requests: Resources,
    /// Requests with stand-ins for missing cpu and memory, as NodeResourcesFit scores a pod on a node.
    pub padded: Resources,
    /// The same without pod-level requests, as NodeResourcesFit scores the incoming pod.
    pub padded_containers: Resources,
    /// Set by the cache for a pod that has a resource claim, or asks for a resource that a DeviceClass backs.
    pub devices: Option<Shared<DeviceDemand>>,
}

impl Demand {
    /// The requests that fit on a node if its free amounts cover them. Whether devices fit takes more than that to say.
    pub fn plain_requests(&self) -> impl Iterator<Item = (&ResourceName, i64)> {
        self.requests.iter().filter(|(name, _)| self.devices.as_ref().is_none_or(|it| !it.counted.contains(name)))
    }

    /// `takes`, but 0 for a resource that is not among `plain_requests`.
    pub fn takes_plainly(&self, name: &ResourceName) -> i64 {
        if self.devices.as_ref().is_some_and(|it| it.counted.contains(name)) { 0 } else { self.takes(name) }
    }

    /// How much of a resource it takes up on a node, where it is one of `pods`.
    pub fn takes(&self, name: &ResourceName) -> i64 {
        if *name == ResourceName::Pods { 1 } else { self.requests.get(name) }
    }
}
