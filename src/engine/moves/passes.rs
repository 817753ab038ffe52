//! When each profile looks for nodes to empty, and what becomes of the plans that it finds.

use std::time::Duration;

use super::{
    Mover, deletion_costs, node_event,
    plan::{Goal, MovePlan},
};
use crate::{
    cache::{LastChange, NodeId, NodeSet},
    consolidation::{Move, MovePlanner, Pass, PassStep},
    engine::{NodeEventKind, context::Context},
    framework::ClusterState,
    model::{Sym, Time, counted},
};

/// A pass is followed by a pause 200 times as long, within these bounds, so that passes cost little while pods churn.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_mins(5);
/// With no change there is a pass this often, for the protections that lapse.
const IDLE_PAUSE: Duration = Duration::from_mins(10);
/// How often a closed window or a spent `maxMovesPerHour` is looked at again.
const LIMIT_PAUSE: Duration = Duration::from_mins(1);
/// A node that has received moved pods is not emptied for this long, so that no pod is moved again and again.
const DESTINATION_STAYS: Duration = Duration::from_hours(1);
const MOVES_NAMED: usize = 5;

pub(super) struct ProfileMoves {
    pub planner: MovePlanner,
    pass: Option<Pass>,
    without_room: NodeSet,
    /// The cluster's last change when the last pass began. `None` has another pass made.
    pub planned_for: Option<LastChange>,
    pub not_before: Time,
    retry_at: Time,
    /// How many plans in a row have disrupted pods in vain.
    pub failures: u32,
    /// The nodes that a dry run has announced in the last pass, and in this one.
    announced: [Vec<Sym>; 2],
}

impl ProfileMoves {
    pub fn new(planner: MovePlanner) -> Self {
        let (pass, without_room, planned_for, not_before, retry_at, failures, announced) = Default::default();
        Self { planner, pass, without_room, planned_for, not_before, retry_at, failures, announced }
    }

    pub fn has_work(&self, cluster: &ClusterState) -> bool {
        self.pass.is_some() || self.planned_for != Some(cluster.last_change())
    }

    pub fn due_at(&self, cluster: &ClusterState) -> Time {
        if self.has_work(cluster) { self.not_before } else { self.not_before.max(self.retry_at) }
    }

    fn end_pass(&mut self, retry_at: Option<Time>, now: Time) {
        let Some(pass) = self.pass.take() else { return };
        self.not_before =
            self.not_before.max(now + Duration::from_micros(20 * pass.work.0 as u64).clamp(MIN_PAUSE, MAX_PAUSE));
        self.retry_at = retry_at.into_iter().chain(pass.retry_at).fold(now + IDLE_PAUSE, Time::min);
        self.without_room = pass.without_room;
        self.announced = [std::mem::take(&mut self.announced[1]), Vec::new()];
    }
}

/// As in `2 pods: default/a to n1, default/b to n2`.
fn listed(moves: &[Move]) -> String {
    let named = Vec::from_iter(moves.iter().take(MOVES_NAMED).map(|it| format!("{} to {}", it.pod, it.to))).join(", ");
    format!("{}: {named}{}", counted(moves.len(), "pod"), if moves.len() > MOVES_NAMED { " and others" } else { "" })
}

impl Mover {
    pub(super) fn may_plan(&self, state: &ProfileMoves) -> bool {
        let emptying =
            self.plans.iter().filter(|plan| plan.planner.profile == state.planner.profile && plan.node().is_some());
        emptying.count() < state.planner.rules.max_nodes_at_once
    }

    /// Goes on with one profile's pass for a while, if one is due. Returns whether it did.
    pub fn run_pass(&mut self, ctx: &mut Context) -> bool {
        let now = ctx.now();
        let due = self.profiles.iter().position(|state| state.due_at(&ctx.cluster) <= now && self.may_plan(state));
        let Some(index) = due.filter(|_| ctx.cluster.outage_for_moves().is_none()) else {
            return false;
        };
        let state = &mut self.profiles[index];
        let (planner, spared) = (state.planner.clone(), &self.spared);
        let Some(profile) = ctx.profiles.get_mut(&planner.profile) else { return false };
        let pass = state.pass.get_or_insert_with(|| {
            state.planned_for = Some(ctx.cluster.last_change());
            Pass::new(std::mem::take(&mut state.without_room), &ctx.cluster)
        });
        let is_spared =
            |node, cluster: &ClusterState| spared.get(cluster.nodes().name(node)).is_some_and(|it| it.until > now);
        match pass.run(&planner, profile, &is_spared, &mut ctx.cluster) {
            PassStep::Yielded => {}
            PassStep::Surveyed => {
                if self.due.is_empty() {
                    self.due.extend(deletion_costs::writes(&planner, &ctx.cluster));
                }
                if !planner.rules.is_dry_run && !self.may_move(&planner, 1, &ctx.cluster) {
                    self.profiles[index].end_pass(Some(now + LIMIT_PAUSE), now);
                }
            }
            PassStep::Plan(node, moves) if planner.rules.is_dry_run => self.announce(index, node, &moves, ctx),
            PassStep::Plan(node, moves) if self.may_move(&planner, moves.len(), &ctx.cluster) => {
                let name = ctx.cluster.nodes().name(node).clone();
                node_event(
                    &planner,
                    &name,
                    NodeEventKind::Emptying,
                    format!("Emptying the node by moving {}.", listed(&moves)),
                    ctx,
                );
                self.start(planner, Goal::EmptyNode(name), moves, ctx);
            }
            PassStep::Plan(..) => self.profiles[index].end_pass(Some(now + LIMIT_PAUSE), now),
            PassStep::Ended => {
                self.spared
                    .retain(|name, it| it.until > now || (it.failures > 0 && ctx.cluster.nodes().find(name).is_some()));
                let next_lapse = self.spared.values().map(|it| it.until).filter(|until| *until > now).min();
                self.profiles[index].end_pass(next_lapse, now);
            }
        }
        true
    }

    pub(super) fn start(&mut self, planner: MovePlanner, goal: Goal, moves: Vec<Move>, ctx: &mut Context) {
        for Move { to, .. } in &moves {
            let spared = self.spared.entry(to.clone()).or_default();
            spared.until = spared.until.max(ctx.now() + DESTINATION_STAYS);
        }
        self.plans.push(MovePlan::start(planner, goal, moves, ctx));
        self.reviewed_at = None;
    }

    /// A dry run shows the plans that would start now. Later ones would depend on those having been carried out.
    fn announce(&mut self, index: usize, node: NodeId, moves: &[Move], ctx: &mut Context) {
        let (state, name) = (&mut self.profiles[index], ctx.cluster.nodes().name(node).clone());
        if !state.announced[0].contains(&name) {
            let message = format!("But for dryRun, berth would empty the node by moving {}.", listed(moves));
            node_event(&state.planner, &name, NodeEventKind::WouldEmpty, message, ctx);
        }
        state.announced[1].push(name);
        if state.announced[1].len() >= state.planner.rules.max_nodes_at_once {
            state.end_pass(None, ctx.now());
        }
    }
}
