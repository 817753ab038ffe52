//! What each resource costs.

use crate::{
    cache::NodeState,
    config::{Field, Result},
    model::{ResourceName, Resources},
};

const GIB: f64 = (1_u64 << 30) as f64;
const ACCELERATOR_PRICE: f64 = 32.0;

/// Listed prices, for one millicore, byte or unit.
#[derive(Clone, Default)]
pub(crate) struct ResourcePrices(Vec<(ResourceName, f64)>);

/// How many of the cache's units a price is quoted for.
fn lot(name: &ResourceName) -> f64 {
    match name {
        ResourceName::Cpu => 1000.0,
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
                None if resource.is_extended() => ACCELERATOR_PRICE,
                None => return price.fail("is required"),
            };
            price.require((0.0..=1e9).contains(&quoted), format_args!("must be from 0 to 1e9, not {quoted}"))?;
            let each = quoted / lot(&resource);
            prices.push((resource, each));
        }
        Ok(Self(prices))
    }

    pub fn each(&self, name: &ResourceName) -> f64 {
        if let Some((_, price)) = self.0.iter().find(|(listed, _)| listed == name) {
            return *price;
        }
        match name {
            ResourceName::Cpu => 1.0 / lot(name),
            ResourceName::Memory => 0.125 / lot(name),
            ResourceName::Scalar(name) if name.ends_with("/gpu") => ACCELERATOR_PRICE,
            _ => 0.0,
        }
    }

    pub fn is_accelerator(&self, name: &ResourceName) -> bool {
        self.each(name) > 0.0 && name.is_extended()
    }

    pub fn of(&self, resources: &Resources) -> f64 {
        resources.iter().map(|(name, amount)| self.each(name) * amount as f64).sum()
    }

    /// The price of `amount` of each resource that the node has.
    pub fn of_node(&self, node: &NodeState, amount: impl Fn(&ResourceName) -> i64) -> f64 {
        node.node.allocatable.iter().map(|(name, _)| self.each(name) * amount(name) as f64).sum()
    }
}
