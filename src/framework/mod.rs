//! What a plugin is, and what it can see.

mod allocator;
mod classes;
mod cluster_state;
mod draft;
mod filter_context;
mod formula_score;
mod plugin;
mod registry;
mod rules;

pub(crate) use self::{
    allocator::{Allocator, Assignment, PluginAllocation, PreBind, UnreserveCause},
    classes::Classes,
    cluster_state::ClusterState,
    draft::Draft,
    filter_context::{FilterContext, Findings, Rejection},
    formula_score::{FormulaScore, Reading},
    plugin::{
        Feasible, Filter, LocalScore, POINT, Permit, PluginParts, Score, Scorer, SetScore, Wake, WhatIf,
        wakes_when_freed,
    },
    registry::Descriptor,
    rules::{AuctionRules, GangRules, PreemptionRules, QueueRules},
};
pub use self::{plugin::Verdict, registry::Registry};
