//! Why a node is in use, and what emptying it would take. The names of the serialized fields are a public format.

use std::{
    fmt::{self, Display, Formatter},
    sync::Arc,
};

use serde::Serialize;

use crate::{
    cache::{NodeId, ReservationKind},
    consolidation::{Assessment, MovePlanner, assess},
    framework::{ClusterState, MoveRules},
    model::{Sym, counted},
    placement::Profile,
    report::{Moved, Table, printable, rounded},
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
enum NodeVerdict {
    /// It has only daemon pods, if any.
    Empty,
    CanBeEmptied,
    Pinned,
}

#[derive(Serialize)]
struct PinningPod {
    pod: String,
    reason: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NodeExplanation {
    node: Sym,
    r#type: String,
    cost: f64,
    /// `money_per_hour` or `tightpack`.
    unit: &'static str,
    /// Daemon pods are not counted.
    pods: usize,
    /// New pods go to it only if they fit on no node that is kept.
    is_surplus: bool,
    #[serde(skip)]
    is_reserved: bool,
    state: NodeVerdict,
    /// The first cause for which it stays.
    reason: Option<String>,
    /// Each of its pods that may not be moved.
    pinned_by: Vec<PinningPod>,
    /// Where its pods would go, were they all free to move. It is empty if they would not fit.
    moves: Vec<Moved>,
    pub notes: Vec<String>,
}

/// `named` is the profile to judge by, if the user has named one.
pub(crate) fn explain_node(
    node: NodeId,
    profiles: &mut [Profile],
    named: Option<&str>,
    cluster: &mut ClusterState,
) -> Option<NodeExplanation> {
    let mut prices = Profile::prices(&*profiles);
    prices.follow(cluster.nodes());
    let profile = profiles.get_mut(Profile::for_moves(profiles, named))?;
    let (name, mut notes) = (&profile.name, Vec::new());
    notes.extend(match &profile.moves {
        None => Some(format!("{name} does not have the Consolidation plugin, so berth moves no pod")),
        Some(rules) if rules.is_dry_run => Some(format!("Consolidation is a dry run in {name}, so berth moves no pod")),
        Some(rules) => (!rules.is_open(cluster.wall_clock())).then(|| "no window for moves is open now".into()),
    });
    // How long ago things changed is known only to a berth that has been watching.
    let rules = profile.moves.clone().unwrap_or_default();
    profile.set_moves(Some(Arc::new(MoveRules {
        max_moves_per_hour: rules.max_moves_per_hour,
        ..rules.without_delays()
    })));
    let planner = MovePlanner::of(profile)?;
    let Assessment { blocker, moves } = assess(node, [profile], cluster)?;

    let (spec, mut pods) = (&cluster.nodes()[node].node, Vec::from_iter(MovePlanner::pods_to_move(node, cluster)));
    pods.sort_by_key(|id| cluster.pod(*id).to_string());
    let pinning = |id: &_| {
        Some(PinningPod {
            reason: planner.pod_blocker(*id, cluster)?.describe(cluster),
            pod: cluster.pod(*id).to_string(),
        })
    };
    notes.extend(
        prices
            .is_unpriced(spec)
            .then(|| format!("there is no price for {}, so the cost is an estimate", prices.type_of(spec))),
    );
    let is_surplus = planner.packing.kept_nodes.lock().surplus().contains(node);
    Some(NodeExplanation {
        node: spec.name.clone(),
        r#type: prices.type_of(spec),
        cost: rounded(prices.of(spec)),
        unit: prices.unit(),
        pods: pods.len(),
        is_surplus,
        is_reserved: cluster.active_reservations(node).any(|(it, _)| it.kind != ReservationKind::Daemon),
        state: match blocker {
            _ if pods.is_empty() => NodeVerdict::Empty,
            None => NodeVerdict::CanBeEmptied,
            Some(_) => NodeVerdict::Pinned,
        },
        reason: blocker.filter(|_| !pods.is_empty()).map(|it| it.describe(cluster)),
        pinned_by: pods.iter().filter_map(pinning).collect(),
        moves: moves
            .into_iter()
            .flatten()
            .map(|it| Moved { pod: it.pod.to_string(), from: it.from, to: it.to })
            .collect(),
        notes,
    })
}

impl Display for NodeExplanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { node, cost, .. } = self;
        let verdict = match (self.state, &self.reason) {
            (NodeVerdict::Empty, _) if self.is_reserved => {
                format!("{node} has no pod to move, but it is reserved for a waiting pod.")
            }
            (NodeVerdict::Empty, _) => format!("{node} is empty, so an autoscaler can remove it."),
            (_, None) => format!("{node} can be emptied, by moving {}.", counted(self.pods, "pod")),
            (_, Some(reason)) => format!("{node} stays in use, because {reason}."),
        };
        let unit = if self.unit == "tightpack" { "in TightPack's units" } else { "an hour" };
        writeln!(
            f,
            "{}\nIt costs {cost} {unit}, and runs {} beside its daemon pods.",
            printable(&verdict),
            counted(self.pods, "pod")
        )?;
        if self.is_surplus {
            writeln!(f, "It is surplus: new pods go there only if they fit on no node that is kept.")?;
        }
        for other in self.pinned_by.iter().filter(|it| Some(&it.reason) != self.reason.as_ref()) {
            writeln!(f, "Also, {}.", printable(&other.reason))?;
        }
        if self.moves.is_empty() {
            return Ok(());
        }
        let heading = ["POD", if self.reason.is_some() { "WOULD FIT ON" } else { "TO" }].map(String::from).into();
        let rows =
            [heading].into_iter().chain(self.moves.iter().map(|it| vec![it.pod.clone(), it.to.to_string()])).collect();
        write!(f, "\n{}", Table { rows, text_columns: 2 })
    }
}
