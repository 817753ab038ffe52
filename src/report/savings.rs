//! What a simulation saves, in money and in cores, and the moves that save it.

use std::{
    collections::BTreeMap,
    fmt::{self, Formatter},
};

use foldhash::HashSet;
use serde::Serialize;

use super::{Picture, Run, table::listing};
use crate::{
    cache::Nodes,
    framework::NodePrices,
    model::{ResourceName, Sym, counted},
};

const HOURS_IN_A_MONTH: f64 = 730.0;
const UNPRICED_TYPES_NAMED: usize = 5;

/// Drops the last digits of a sum, which are only rounding errors.
pub(crate) fn rounded(amount: f64) -> f64 {
    (amount * 1e6).round() / 1e6 + 0.0
}

#[derive(Clone, Serialize)]
pub(crate) struct Moved {
    pub pod: String,
    pub from: Sym,
    pub to: Sym,
}

/// Why a node stays in use.
#[derive(Serialize)]
pub(crate) struct Pinned {
    pub node: Sym,
    pub pod: Option<String>,
    pub reason: String,
    /// The node's cost, if its pods would fit elsewhere. Otherwise 0.
    pub saving: f64,
    #[serde(skip)]
    pub lacks_room: bool,
}

/// Each figure is net of the nodes that were opened.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TypeSaving {
    r#type: String,
    nodes_freed: usize,
    nodes_opened: usize,
    cores: f64,
    saving: f64,
}

/// The cost of the nodes in use.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Cost {
    pub(super) before: f64,
    pub(super) after: f64,
    /// `money_per_hour` or `tightpack`.
    unit: &'static str,
    /// `None` without prices.
    pub(super) monthly_saving: Option<f64>,
    pub(super) cores_before: f64,
    pub(super) cores_after: f64,
    by_type: Vec<TypeSaving>,
    /// The nodes in use, before or after, that the price table lacks.
    unpriced_nodes: Vec<Sym>,
    #[serde(skip)]
    pub notes: Vec<String>,
}

impl Cost {
    pub fn between(before: &Picture, after: &Picture, nodes: &Nodes, prices: &NodePrices) -> Self {
        let in_use = [before, after].map(|picture| HashSet::from_iter(picture.nodes_in_use()));
        let (mut totals, mut cores) = ([0.0; 2], [0.0; 2]);
        let (mut by_type, mut unpriced) = (BTreeMap::<String, TypeSaving>::new(), BTreeMap::<String, Vec<Sym>>::new());
        for node in nodes.existing().iter().map(|id| &nodes[id].node) {
            let (price, size) = (prices.of(node), node.allocatable.get(&ResourceName::Cpu) as f64 / 1000.0);
            let [was_used, is_used] = [0, 1].map(|index| in_use[index].contains(&node.name));
            for index in (0..2).filter(|index| [was_used, is_used][*index]) {
                (totals[index], cores[index]) = (totals[index] + price, cores[index] + size);
            }
            if (was_used || is_used) && prices.is_unpriced(node) {
                unpriced.entry(prices.type_of(node)).or_default().push(node.name.clone());
            }
            if was_used != is_used {
                let (row, sign) = (by_type.entry(prices.type_of(node)).or_default(), if was_used { 1.0 } else { -1.0 });
                *if was_used { &mut row.nodes_freed } else { &mut row.nodes_opened } += 1;
                (row.cores, row.saving) = (rounded(row.cores + sign * size), rounded(row.saving + sign * price));
            }
        }
        let types = Vec::from_iter(unpriced.keys().take(UNPRICED_TYPES_NAMED).map(String::as_str)).join(", ");
        let mut unpriced_nodes = Vec::from_iter(unpriced.into_values().flatten());
        unpriced_nodes.sort_unstable();
        let fallback = if prices.is_money() {
            "each is taken to cost what its resources do on the nodes that have one"
        } else {
            "costs are in TightPack's units"
        };
        let note = (!unpriced_nodes.is_empty()).then(|| {
            format!(
                "there is no price for {} in use, of the types {types}, so {fallback}",
                counted(unpriced_nodes.len(), "node")
            )
        });
        Self {
            before: rounded(totals[0]),
            after: rounded(totals[1]),
            unit: prices.unit(),
            monthly_saving: prices.is_money().then(|| rounded((totals[0] - totals[1]) * HOURS_IN_A_MONTH)),
            cores_before: rounded(cores[0]),
            cores_after: rounded(cores[1]),
            by_type: by_type.into_iter().map(|(name, row)| TypeSaving { r#type: name, ..row }).collect(),
            unpriced_nodes,
            notes: Vec::from_iter(note),
        }
    }

    pub(super) fn nodes_opened(&self) -> usize {
        self.by_type.iter().map(|row| row.nodes_opened).sum()
    }

    /// A cost for an hour as one for a month, if it is money.
    fn monthly(&self, cost: f64) -> String {
        format!("{:.2}", if self.monthly_saving.is_some() { cost * HOURS_IN_A_MONTH } else { cost })
    }
}

impl Run {
    pub(super) fn savings(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (cost, unit) = (&self.cost, if self.cost.monthly_saving.is_some() { "A MONTH" } else { "IN UNITS" });
        let types = cost.by_type.iter().filter(|_| !self.nodes_freed.is_empty()).map(|row| {
            vec![
                row.r#type.clone(),
                row.nodes_freed.to_string(),
                row.nodes_opened.to_string(),
                row.cores.to_string(),
                cost.monthly(row.saving),
            ]
        });
        listing(
            f,
            &["TYPE", "FREED", "OPENED", "CORES SAVED", &format!("SAVED {unit}")],
            Vec::from_iter(types).into_iter(),
        )?;
        let moves = self.moves.as_deref().unwrap_or_default().iter();
        listing(
            f,
            &["MOVED", "FROM", "TO"],
            moves.map(|it| vec![it.pod.clone(), it.from.to_string(), it.to.to_string()]),
        )?;
        let pinned = self.pinned.as_deref().unwrap_or_default().iter().map(|it| {
            vec![
                it.node.to_string(),
                if it.saving > 0.0 { cost.monthly(it.saving) } else { "-".into() },
                it.reason.clone(),
            ]
        });
        listing(f, &["STAYS", &format!("COULD SAVE {unit}"), "BECAUSE"], pinned)
    }
}
