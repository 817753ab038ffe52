//! What a plugin is, and what it can see.

mod allocator;
mod classes;
mod cluster_state;
mod draft;
mod filter_context;
mod formula_score;
mod kept_nodes;
mod move_rules;
mod node_prices;
mod plugin;
mod registry;
mod resource_prices;
mod rules;

pub(crate) use self::{
    allocator::{Allocator, Assignment, PluginAllocation, PreBind, UnreserveCause},
    classes::Classes,
    cluster_state::ClusterState,
    draft::Draft,
    filter_context::{FilterContext, Findings, Rejection},
    formula_score::{FormulaScore, Reading},
    kept_nodes::{KeptNodes, SharedKeptNodes},
    move_rules::{Headroom, MoveRules, Window},
    node_prices::{NodePrices, PriceTable},
    plugin::{
        Feasible, Filter, LocalScore, POINT, Permit, PluginParts, Score, Scorer, SetScore, Wake, WhatIf,
        wakes_when_freed,
    },
    registry::Descriptor,
    resource_prices::ResourcePrices,
    rules::{AuctionRules, GangRules, PackingRules, PreemptionRules, QueueRules},
};
pub use self::{plugin::Verdict, registry::Registry};
