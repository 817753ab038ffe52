//! Plans moves: which running pods go to which other nodes, so that a node is emptied or a waiting pod fits.
//!
//! `blockers.rs` says what keeps a pod or a node where it is, `trial.rs` finds and checks destinations, and `pass.rs`
//! goes through the cluster for the next node to empty. `engine/moves/` carries the plans out.

mod assessment;
mod blockers;
mod pass;
mod trial;
mod wording;

use std::sync::Arc;

pub(crate) use self::{
    assessment::{Assessment, assess},
    blockers::{Blocker, Rule},
    pass::{Pass, PassStep},
    trial::Remainder,
};
use crate::{
    cache::PodId,
    framework::{MoveRules, PackingRules},
    model::{Pod, Sym},
    placement::Profile,
};

#[derive(Clone, Debug)]
pub(crate) struct Move {
    pub id: PodId,
    /// The pod as it was when the move was planned.
    pub pod: Arc<Pod>,
    pub from: Sym,
    pub to: Sym,
}

/// One profile's rules for moves.
#[derive(Clone)]
pub(crate) struct MovePlanner {
    pub profile: Sym,
    pub rules: Arc<MoveRules>,
    pub packing: PackingRules,
}

impl MovePlanner {
    /// `None` unless the profile has Consolidation.
    pub fn of(profile: &Profile) -> Option<Self> {
        Some(Self { profile: profile.name.clone(), rules: profile.moves.clone()?, packing: profile.packing.clone()? })
    }
}
