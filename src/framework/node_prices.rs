//! What each node costs: in money where a table says, and else by its resources.

use std::collections::BTreeMap;

use super::ResourcePrices;
use crate::{
    cache::Nodes,
    config::{Field, Result},
    model::{Node, Requirement, Sym},
};

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
/// The labels by which Karpenter, EKS, GKE and AKS mark a spot node.
const SPOT_LABELS: [(&str, &str); 5] = [
    ("karpenter.sh/capacity-type", "spot"),
    ("eks.amazonaws.com/capacityType", "SPOT"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
];

/// Prices for an hour, by the value of one label.
#[derive(Clone)]
pub(crate) struct PriceTable {
    label: Sym,
    /// By the label's value and whether the node is a spot node.
    prices: BTreeMap<(Sym, bool), f64>,
}

fn is_spot(node: &Node) -> bool {
    node.labels.iter().any(|(key, value)| SPOT_LABELS.contains(&(key, value)))
}

impl PriceTable {
    pub fn new(label: Option<&str>) -> Self {
        Self { label: label.unwrap_or(INSTANCE_TYPE).into(), prices: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.prices.is_empty()
    }

    /// The error is a phrase that says what is wrong with the price.
    pub fn add(&mut self, node_type: &str, is_spot: bool, price: f64) -> std::result::Result<(), String> {
        if !(1e-9..=1e9).contains(&price) {
            return Err(format!("must be above 0 and at most 1e9, not {price}"));
        }
        match self.prices.insert((node_type.into(), is_spot), price) {
            Some(other) if other.to_bits() != price.to_bits() => {
                Err(format!("{price} differs from the {other} that was given for {node_type:?} before"))
            }
            _ => Ok(()),
        }
    }

    /// Reads `{label, nodes: [{type, price, spotPrice}]}`. It is `None` if the field is unset.
    pub fn read(field: &Field) -> Result<Option<Self>> {
        let [label, nodes] = field.fields(["label", "nodes"])?;
        let key = Some(label.text()?).filter(|key| !key.is_empty());
        label.require(
            key.is_none_or(Requirement::is_key),
            format_args!("{:?} is not a valid label key", label.text()?),
        )?;
        let mut table = Self::new(key);
        for item in nodes.items()? {
            let [name, price, spot_price] = item.fields(["type", "price", "spotPrice"])?;
            table.read_prices(name.required_text()?, &price, &spot_price)?;
        }
        nodes.require(!(field.is_set() && table.is_empty()), "must list at least one type of node")?;
        Ok(field.is_set().then_some(table))
    }

    pub fn read_prices(&mut self, node_type: &str, on_demand: &Field, spot: &Field) -> Result<()> {
        on_demand.require(on_demand.is_set() || spot.is_set(), "is required")?;
        for (field, is_spot) in [(on_demand, false), (spot, true)] {
            if let Some(price) = field.number()? {
                self.add(node_type, is_spot, price).or_else(|cause| field.fail(cause))?;
            }
        }
        Ok(())
    }

    fn get(&self, node: &Node) -> Option<f64> {
        self.prices.get(&(node.labels.get(&self.label)?.clone(), is_spot(node))).copied()
    }
}

/// No node is free: one that the table lacks costs what its resources do on the nodes that have a price.
#[derive(Clone, Default)]
pub(crate) struct NodePrices {
    pub resources: ResourcePrices,
    pub table: Option<PriceTable>,
    /// What a unit of `resources` costs on the nodes that have a price, on average. `None` if no node has one.
    rate: Option<f64>,
}

impl NodePrices {
    pub fn new(resources: ResourcePrices, table: Option<PriceTable>) -> Self {
        Self { resources, table, rate: None }
    }

    /// Works out again what the nodes that have no price are taken to cost.
    pub fn follow(&mut self, nodes: &Nodes) {
        self.resources.follow(nodes);
        let (mut money, mut units) = (0.0, 0.0);
        for node in nodes.existing().iter().filter(|_| self.table.is_some()).map(|id| &nodes[id].node) {
            if let Some(price) = self.listed(node) {
                (money, units) = (money + price, units + self.size(node));
            }
        }
        self.rate = (money > 0.0).then(|| money / units);
    }

    /// Whether costs are money for an hour, as opposed to TightPack's units.
    pub fn is_money(&self) -> bool {
        self.rate.is_some()
    }

    /// Its name in JSON and in metrics.
    pub fn unit(&self) -> &'static str {
        if self.is_money() { "money_per_hour" } else { "tightpack" }
    }

    fn listed(&self, node: &Node) -> Option<f64> {
        self.table.as_ref()?.get(node)
    }

    /// Whether there is a table, and it lacks the node.
    pub fn is_unpriced(&self, node: &Node) -> bool {
        self.table.is_some() && self.listed(node).is_none()
    }

    /// The node's cost in TightPack's units.
    pub fn size(&self, node: &Node) -> f64 {
        self.resources.of(&node.allocatable).max(1e-6)
    }

    pub fn of(&self, node: &Node) -> f64 {
        self.listed(node).unwrap_or_else(|| self.size(node) * self.rate.unwrap_or(1.0))
    }

    /// The cost of the nodes in use.
    pub fn total(&self, nodes: &Nodes) -> f64 {
        nodes.occupied().iter().fold(0.0, |sum, id| sum + self.of(&nodes[id].node))
    }

    /// As in `m5.large` or `m5.large (spot)`.
    pub fn type_of(&self, node: &Node) -> String {
        let label = self.table.as_ref().map_or_else(|| INSTANCE_TYPE.into(), |table| table.label.clone());
        let name = node.labels.get(&label).map_or("(no type)", |value| value);
        format!("{name}{}", if is_spot(node) { " (spot)" } else { "" })
    }
}
