//! Resource names and amounts.

use std::fmt;

use super::{Quantity, Sym};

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
            Self::Cpu if amount % 1000 == 0 => (amount / 1000).to_string(),
            Self::Cpu if amount < 10_000 => format!("{amount}m"),
            Self::Cpu => (amount as f64 / 1000.0).to_string(),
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
            Self::Cpu if amount % 1000 == 0 => (amount / 1000).to_string(),
            Self::Cpu => format!("{amount}m"),
            _ if self.is_in_bytes() && amount != 0 => {
                let power = (amount.trailing_zeros() / 10).min(5);
                format!("{}{}", amount >> (10 * power), ["", "Ki", "Mi", "Gi", "Ti", "Pi"][power as usize])
            }
            _ => amount.to_string(),
        }
    }

    /// A quantity in the units that amounts of it are kept in, rounded up.
    pub fn amount(&self, quantity: Quantity) -> i64 {
        if *self == Self::Cpu { quantity.milli() } else { quantity.units() }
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

/// Positive amounts, sorted by name: cpu in millicores, all else in whole units.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Resources(Box<[(ResourceName, i64)]>);

impl Resources {
    pub fn get(&self, name: &ResourceName) -> i64 {
        self.iter().find(|(n, _)| *n == name).map_or(0, |(_, amount)| amount)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ResourceName, i64)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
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
}

impl Demand {
    /// How much of a resource it takes up on a node, where it is one of `pods`.
    pub fn takes(&self, name: &ResourceName) -> i64 {
        if *name == ResourceName::Pods { 1 } else { self.requests.get(name) }
    }
}
