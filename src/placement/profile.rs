//! One `schedulerName` and its plugins.

use std::{sync::Arc, time::Duration};

use super::{filtering::FilterEntry, ranking::Ranking};
use crate::{
    cache::{Memo, NodeId, SetMemo},
    config::{self, Enabled, Hook, Point, ProfileConfig, Settings},
    framework::{
        Allocator, Assignment, ClusterState, Descriptor, FormulaScore, GangRules, LocalScore, MoveRules, NodePrices,
        PackingRules, Permit, PluginAllocation, PluginParts, PreemptionRules, PriceTable, QueueRules, Scorer, SetScore,
        Verdict,
    },
    model::{Demand, Extras, HOSTNAME, Pod, Shared, Sym, Write},
    plugins::{COSCHEDULING, DYNAMIC_RESOURCES, DevicePluginsOnly, GANG_SCHEDULING, NodeReadable, SameRack},
};

#[derive(Default)]
pub(crate) struct Profile {
    pub name: Sym,
    /// The plugins at each of `Point::ALL`, for display.
    pub enabled: Vec<Vec<Enabled>>,
    gates: Vec<fn(&Pod) -> bool>,
    pub(super) filters: Vec<FilterEntry>,
    pub(super) local_scores: Vec<(Enabled, Box<dyn LocalScore>)>,
    pub(super) set_scores: Vec<(Enabled, Box<dyn SetScore>)>,
    pub formula_scores: Vec<(Enabled, FormulaScore)>,
    pub hook: Option<(Enabled, Arc<Hook>)>,
    pub permits: Vec<Box<dyn Permit>>,
    pub preemption: Option<PreemptionRules>,
    allocators: Vec<Arc<dyn Allocator>>,
    /// Set if the profile keeps room for daemon pods.
    pub(super) daemon_hold: Option<Duration>,
    pub gangs: Option<Arc<GangRules>>,
    pub queues: Option<QueueRules>,
    /// Set if it has TightPack or Consolidation.
    pub packing: Option<PackingRules>,
    pub moves: Option<Arc<MoveRules>>,
    pub(super) rankings: Memo<Shared<Demand>, Ranking>,
    /// The nodes where a pod of each size may not fit beside all that is reserved there.
    pub(super) tightly_reserved: SetMemo<Shared<Demand>>,
}

impl Profile {
    pub(super) fn build(config: &ProfileConfig, settings: &Settings, registry: &[Descriptor]) -> config::Result<Self> {
        let mut plugins = foldhash::HashMap::<&str, PluginParts>::default();
        for Descriptor { info, build } in registry {
            let is_enabled = |(point, _): &(Point, _)| config.at(*point).iter().any(|e| e.plugin.name == info.name);
            if config.args(info.name).is_set() || Point::ALL.iter().any(is_enabled) {
                let args = config.args(info.name);
                let plugin = build(args, settings).map_err(|problem| {
                    if args.is_set() {
                        problem
                    } else {
                        let field = problem.path.rsplit_once("pluginConfig").map_or("", |(_, field)| field);
                        args.problem(format_args!(
                            "lacks an entry for {}, whose args{field} {}",
                            info.name, problem.cause
                        ))
                    }
                });
                plugins.insert(info.name, plugin?);
            }
        }
        let mut profile = Self {
            name: config.name.into(),
            enabled: Point::ALL.iter().map(|(point, _)| config.at(*point).to_vec()).collect(),
            filters: vec![FilterEntry { filter: Box::new(NodeReadable), pre_filters: false, filters: true }],
            ..Self::default()
        };
        let runs_at = |point, name| config.at(point).iter().any(|entry| entry.plugin.name == name);
        let later = [Point::PostFilter, Point::Score, Point::Permit, Point::PreBind];
        for point in [Point::PreEnqueue, Point::Filter, Point::PreFilter].into_iter().chain(later) {
            for &entry in config.at(point) {
                let info = entry.plugin;
                let plugin = plugins.entry(info.name).or_default();
                let is_redundant =
                    info.name == GANG_SCHEDULING.info.name && runs_at(Point::Permit, COSCHEDULING.info.name);
                profile.gangs = plugin.gangs.take_if(|_| point == Point::Permit && !is_redundant).or(profile.gangs);
                profile.queues = plugin.queues.take_if(|_| point == Point::PreFilter).or(profile.queues);
                profile.daemon_hold = plugin.daemon_hold.or(profile.daemon_hold);
                match point {
                    Point::PreEnqueue => profile.gates.extend(plugin.gate),
                    Point::Permit => profile.permits.extend(plugin.permit.take()),
                    Point::PostFilter => {
                        profile.preemption = plugin.preemption.take().or(profile.preemption);
                        profile.moves = plugin.moves.take().or(profile.moves);
                    }
                    Point::PreBind => profile.allocators.extend(plugin.allocator.take()),
                    Point::Score => profile.add_scorers(entry, plugin),
                    _ => profile.filters.extend(plugin.filter.take().map(|filter| FilterEntry {
                        filter,
                        pre_filters: runs_at(Point::PreFilter, info.name),
                        filters: point == Point::Filter,
                    })),
                }
            }
        }
        if ![Point::Filter, Point::PreBind].into_iter().all(|point| runs_at(point, DYNAMIC_RESOURCES.info.name)) {
            profile.filters.push(FilterEntry { filter: Box::new(DevicePluginsOnly), pre_filters: true, filters: true });
        }
        if let Some(rules) = profile.gang_auction().filter(|rules| !rules.spans_racks) {
            profile.filters.push(FilterEntry { filter: Box::new(SameRack(rules)), pre_filters: false, filters: true });
        }
        profile.set_moves(profile.moves.clone());
        Ok(profile)
    }

    fn add_scorers(&mut self, entry: Enabled, plugin: &mut PluginParts) {
        self.packing = plugin.packing.take().or(self.packing.take());
        for scorer in plugin.scorers.drain(..) {
            match scorer {
                Scorer::Local(scorer) => self.local_scores.push((entry, scorer)),
                Scorer::Set(scorer) => self.set_scores.push((entry, scorer)),
                Scorer::FormulaScore(formula_score) => self.formula_scores.push((entry, *formula_score)),
                Scorer::Hook(hook) => self.hook = Some((entry, hook)),
            }
        }
    }

    /// Turns Consolidation on or off.
    pub fn set_moves(&mut self, rules: Option<Arc<MoveRules>>) {
        if let Some(rules) = &rules {
            let mut kept = self.packing.get_or_insert_default().kept_nodes.lock();
            (kept.headroom, kept.has_moves) = (rules.headroom.clone(), !rules.is_dry_run);
        }
        self.moves = rules;
    }

    /// The position of the profile that a report on moves goes by: the one that is `named`, or else the first that has
    /// Consolidation, or else the first that has TightPack.
    pub fn for_moves(profiles: &[Self], named: Option<&str>) -> usize {
        let rank = |profile: &Self| (Some(&*profile.name) != named, profile.moves.is_none(), profile.packing.is_none());
        (0..profiles.len()).min_by_key(|index| rank(&profiles[*index])).unwrap_or(0)
    }

    /// Has every profile that packs go by this table, in place of any of its own.
    pub fn set_prices(profiles: &[Self], table: &PriceTable) {
        for packing in profiles.iter().filter_map(|profile| profile.packing.as_ref()) {
            packing.kept_nodes.lock().prices.table = Some(table.clone());
        }
    }

    /// The prices of the first of these profiles that has a table, or else of the first that packs.
    pub fn prices<'a>(profiles: impl IntoIterator<Item = &'a Self>) -> NodePrices {
        let each = profiles
            .into_iter()
            .filter_map(|profile| Some((profile.packing.as_ref()?.kept_nodes.lock().prices.clone(), &profile.name)));
        each.min_by_key(|(prices, name)| (prices.table.is_none(), *name)).map(|(prices, _)| prices).unwrap_or_default()
    }

    /// What the formulas of these profiles need.
    pub fn extras<'a>(profiles: impl IntoIterator<Item = &'a Self>) -> Extras {
        profiles
            .into_iter()
            .flat_map(|profile| &profile.formula_scores)
            .map(|(_, formula_score)| formula_score.formula.extras())
            .collect()
    }

    /// The `poolLabel` that any of these profiles sets.
    pub fn pool_label<'a>(profiles: impl IntoIterator<Item = &'a Self>) -> Option<Sym> {
        profiles.into_iter().find_map(|profile| profile.queues.as_ref()?.pool_label.clone())
    }

    /// The labels that divide nodes into racks and the like, from the widest to the narrowest: a profile's
    /// topology levels, or else the rack label of an auction.
    pub fn rack_labels<'a>(profiles: impl IntoIterator<Item = &'a Self>) -> Vec<Sym> {
        let of = |profile: &Self| {
            let levels = profile.gangs.iter().flat_map(|rules| &rules.topology_levels).filter(|it| ***it != *HOSTNAME);
            let levels = Vec::from_iter(levels.cloned());
            let auction = profile.formula_scores.iter().find_map(|(_, formula)| formula.auction.as_ref());
            if levels.is_empty() { Vec::from_iter(auction.map(|rules| rules.rack_label.clone())) } else { levels }
        };
        let each = profiles.into_iter().map(|profile| (of(profile), &profile.name));
        each.min_by_key(|(labels, name)| (labels.is_empty(), *name)).map(|(labels, _)| labels).unwrap_or_default()
    }

    /// Tells a cluster what these profiles say of pools and gangs.
    pub fn configure(profiles: &[Self], cluster: &mut ClusterState) {
        cluster.queues.set_pool_label(Self::pool_label(profiles));
        let with_gangs = profiles.iter().filter_map(|it| Some((it.name.clone(), it.gangs.as_ref()?.infers_gangs)));
        cluster.edit(|cache| cache.set_gang_schedulers(with_gangs.collect()));
    }

    pub fn infers_gangs(&self) -> bool {
        self.gangs.as_ref().is_some_and(|rules| rules.infers_gangs)
    }

    /// Whether its pods are in queues, which takes both the plugin and a Queue object.
    pub fn has_queues(&self, cluster: &ClusterState) -> bool {
        self.queues.is_some() && cluster.ledger().is_some()
    }

    /// Whether the pod is to be left alone for now, and is given no reason.
    pub fn gates(&self, pod: &Pod) -> bool {
        self.gates.iter().any(|gate| gate(pod))
    }

    /// The node, and what each plugin would set aside for the pod there.
    pub fn assignment(&self, pod: &Pod, node: NodeId, cluster: &ClusterState) -> Assignment {
        let mut allocations = Vec::new();
        for plugin in &self.allocators {
            let reserved = plugin.reserve(pod, node, cluster).into_iter();
            allocations.extend(reserved.map(|allocation| PluginAllocation { plugin: plugin.clone(), allocation }));
        }
        Assignment { node, allocations }
    }

    /// For a pod that can get no node: the writes that take back what earlier attempts have left.
    pub fn release(&self, pod: &Pod, lacks_nodes: bool, cluster: &ClusterState) -> Vec<Write> {
        self.allocators.iter().flat_map(|plugin| plugin.release(pod, lacks_nodes, cluster)).collect()
    }

    /// The strictest of the permit plugins' verdicts.
    pub fn permit(&mut self, pod: &Pod, node: NodeId, cluster: &ClusterState) -> Verdict {
        let verdicts = self.permits.iter_mut().map(|plugin| plugin.permit(pod, node, cluster));
        verdicts.fold(Verdict::Allow, |strictest, verdict| match (strictest, verdict) {
            (Verdict::Wait(a), Verdict::Wait(b)) => Verdict::Wait(a.min(b)),
            (denied @ Verdict::Deny(_), _) | (_, denied @ Verdict::Deny(_)) => denied,
            (Verdict::Allow, other) | (other, Verdict::Allow) => other,
        })
    }
}

/// Gives each pod its profile.
pub(crate) trait Profiles {
    fn of(&mut self, pod: &Pod) -> &mut Profile;
}

/// One for every pod.
impl Profiles for Profile {
    fn of(&mut self, _: &Pod) -> &mut Self {
        self
    }
}

impl Profiles for foldhash::HashMap<Sym, Profile> {
    fn of(&mut self, pod: &Pod) -> &mut Profile {
        self.get_mut(&pod.shape.scheduler).expect("only a pod that has a profile is tried")
    }
}
