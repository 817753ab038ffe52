//! What each resource costs.

use crate::{
    cache::{NodeState, Nodes},
    config::{Field, Result},
    model::{ResourceName, Resources},
};

const GIB: f64 = (1_u64 << 30) as f64;
const ACCELERATOR_PRICE: f64 = 32.0;

/// That of a device of any other class, such as a network card: enough to be packed, but no reason to keep other pods away.
const DEVICE_PRICE: f64 = 4.0;
/// A class with one of these in its name is taken to be of accelerators.
const ACCELERATOR_WORDS: [&str; 6] = ["gpu", "mig.", "tpu", "neuron", "gaudi", "accel"];

#[derive(Clone, Default)]
pub(crate) struct ResourcePrices {
    /// For one of the cache's units, such as a millicore or a byte.
    listed: Vec<(ResourceName, f64)>,
    /// Each extended resource that a class backs, and that class. Their devices are priced once, as the class.
    backed: Vec<(ResourceName, ResourceName)>,
}

/// How many of the cache's units a price is quoted for.
fn lot(name: &ResourceName) -> f64 {
    match name {
        _ if name.is_in_thousandths() => 1000.0,
        _ if name.is_scalar() && !name.is_huge_pages() => 1.0,
        _ => GIB,
    }
}

impl ResourcePrices {
    pub fn read(field: &Field) -> Result<Self> {
        let mut prices = Vec::new();
        for item in field.items()? {
            let [name, price] = item.fields(["name", "price"])?;
            let text = name.required_text()?;
            let Some(resource) = ResourceName::parse(text).filter(|name| *name != ResourceName::Pods) else {
                return name.fail(format_args!("{text:?} is not a resource such as cpu, memory or nvidia.com/gpu"));
            };
            name.require(prices.iter().all(|(other, _)| *other != resource), "is listed twice")?;
            let quoted = match price.number()? {
                Some(quoted) => quoted,
                None if resource.is_device() => ACCELERATOR_PRICE,
                None => return price.fail("is required"),
            };
            price.require((0.0..=1e9).contains(&quoted), format_args!("must be from 0 to 1e9, not {quoted}"))?;
            let each = quoted / lot(&resource);
            prices.push((resource, each));
        }
        Ok(Self { listed: prices, backed: Vec::new() })
    }

    /// Follows which resources are backed by classes. Returns whether that has changed.
    pub fn follow(&mut self, nodes: &Nodes) -> bool {
        let has_changed = self.backed != nodes.backed_resources;
        if has_changed {
            self.backed.clone_from(&nodes.backed_resources);
        }
        has_changed
    }

    /// The price that is listed, or else the one that the name suggests.
    fn by_name(&self, name: &ResourceName) -> Option<f64> {
        let listed = |name: &ResourceName| self.listed.iter().find(|(own, _)| own == name).map(|(_, price)| *price);
        let is_accelerator = match name {
            ResourceName::Cpu => return listed(name).or(Some(1.0 / lot(name))),
            ResourceName::Memory => return listed(name).or(Some(0.125 / lot(name))),
            _ => name
                .device_class()
                .map_or(name.as_str().ends_with("/gpu"), |class| ACCELERATOR_WORDS.iter().any(|it| class.contains(it))),
        };
        let of_backed =
            || self.backed.iter().find(|(_, class)| class == name).and_then(|(resource, _)| self.by_name(resource));
        listed(name)
            .or_else(|| Some(of_backed()? / lot(name)))
            .or(is_accelerator.then(|| ACCELERATOR_PRICE / lot(name)))
    }

    pub fn each(&self, name: &ResourceName) -> f64 {
        if self.backed.iter().any(|(resource, _)| resource == name) {
            return 0.0;
        }
        self.by_name(name).unwrap_or_else(|| name.device_class().map_or(0.0, |_| DEVICE_PRICE / lot(name)))
    }

    pub fn is_accelerator(&self, name: &ResourceName) -> bool {
        name.is_device() && self.each(name) > 0.0 && self.by_name(name).is_some()
    }

    pub fn of(&self, resources: &Resources) -> f64 {
        resources.iter().map(|(name, amount)| self.each(name) * amount as f64).sum()
    }

    /// The price of `amount` of each resource that the node has.
    pub fn of_node(&self, node: &NodeState, amount: impl Fn(&ResourceName) -> i64) -> f64 {
        node.node.allocatable.iter().map(|(name, _)| self.each(name) * amount(name) as f64).sum()
    }
}
