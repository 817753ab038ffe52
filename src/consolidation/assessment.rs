//! Whether one node could be emptied, for `simulate` and `explain`.

use super::{Blocker, Move, MovePlanner};
use crate::{
    cache::NodeId,
    framework::ClusterState,
    placement::{Profile, Work},
};

pub(crate) struct Assessment {
    /// `None` if the node can be emptied.
    pub blocker: Option<Blocker>,
    /// The moves that would empty it, were there no rule against them. `None` if there is no room.
    pub moves: Option<Vec<Move>>,
}

/// Judges the node by the profile that its pods' replacements would go to, or else by the first that has Consolidation.
pub(crate) fn assess<'a>(
    node: NodeId,
    profiles: impl IntoIterator<Item = &'a mut Profile>,
    cluster: &mut ClusterState,
) -> Option<Assessment> {
    let planners = profiles.into_iter().filter_map(|profile| Some((MovePlanner::of(profile)?, profile)));
    let (planner, profile) = planners.min_by_key(|(planner, _)| {
        let takes_any =
            MovePlanner::pods_to_move(node, cluster).any(|id| planner.takes_replacement(cluster.pod(id), cluster));
        (!takes_any, planner.profile.clone())
    })?;
    planner.packing.kept_nodes.lock().revise_if_due(cluster);
    let (blocker, trial) =
        (planner.blocker(node, cluster), planner.try_emptying(node, profile, &mut Work::default(), cluster));
    Some(Assessment { blocker: blocker.or_else(|| trial.as_ref().err().cloned()), moves: trial.ok() })
}
