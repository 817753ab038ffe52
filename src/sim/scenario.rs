//! The what-if options of `berth simulate`, and the run of one simulation with them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use indicatif::ProgressBar;

use super::{InputPod, LoadedCluster, NodeShape, replay, scenario_run::ScenarioRun};
use crate::{
    config::Config,
    explain::explain_for_report,
    framework::PriceTable,
    model::{Node, Object, Pod, Shape, Shared, Sym, Taint, TaintEffect, Time, Uid, counted},
    placement::Profile,
    report::{Cost, Evicted, Pending, Picture, PlacedPod, Run, fallback_note},
};

const LOST: &str = "a real drain would lose PODS with no controller";
const GUARDED: &str = "a real drain would wait for PODS under a disruption budget that allows no eviction now";

const BEST_CASE: &str = "--repack is a best case, since it also moves pods that are protected, have no controller or are under \
    a disruption budget; --consolidate shows what berth would really do";

#[derive(Default)]
pub(crate) struct Scenario {
    /// Whether to take every movable pod off its node first.
    pub repack: bool,
    pub consolidate: bool,
    /// The one namespace whose pods `repack` or `consolidate` moves.
    pub only_namespace: Option<String>,
    /// They take the place of the config's.
    pub prices: Option<PriceTable>,

    /// Each is a comma-separated list of node names, or of `KEY=VALUE` labels that must all match.
    pub drain: Vec<String>,
    pub add_nodes: Option<NodeShape>,
    pub replay: bool,
    pub seed: u64,
}

impl LoadedCluster {
    /// Gives the waiting pods that no scheduler has reported on the condition that berth would give them now. Returns
    /// those that it would place.
    pub fn fill_in_conditions(&mut self, mut config: Config<Profile>) -> Result<HashSet<Uid>> {
        let is_unreported =
            |pod: &Pod| pod.node.is_none() && pod.scheduler_condition().is_none() && !pod.gated && !pod.terminating;
        if !self.pods.iter().any(|it| is_unreported(&it.pod)) {
            return Ok(HashSet::default());
        }
        Scenario::default().set_up_moves(&mut config.profiles, None, &[]);
        let mut scenario_run = ScenarioRun::new(config, None, 0, None, &ProgressBar::hidden())?;
        scenario_run.sim.engine.set_wall_clock(self.wall_clock.unwrap_or_default());
        for wave in Scenario::default().set_up_cluster(self, &mut scenario_run, &mut BTreeSet::new())? {
            wave.into_iter().for_each(|(pod, _)| scenario_run.submit(pod));
            scenario_run.settle(Time::MAX);
        }
        let (cache, mut placed) = (scenario_run.sim.cache(), HashSet::default());
        for InputPod { pod, .. } in self.pods.iter_mut().filter(|it| is_unreported(&it.pod)) {
            let Some(id) = cache.pod_id(&pod.uid) else { continue };
            pod.shape = Shared::new(Shape { scheduler: cache.pod(id).shape.scheduler.clone(), ..(*pod.shape).clone() });
            if cache.node_of(id).is_some() {
                placed.insert(pod.uid.clone());
            } else {
                pod.status.clone_from(&cache.pod(id).status);
            }
        }
        Ok(placed)
    }
    /// Prepares to explain a pod that does not come from a cluster. This places the pods ahead of it (all pods, if it
    /// comes from a template), binds their claims and removes their victims.
    pub fn place_earlier_pods(
        &mut self,
        position: usize,
        mut config: Config<Profile>,
        forced: Option<&str>,
    ) -> Result<()> {
        let InputPod { pod, is_made, is_real, .. } = self.pods[position].clone();
        if is_real || (pod.node.is_some() && !is_made) {
            return Ok(());
        }
        let earlier: HashSet<_> = self.pods[..position].iter().map(|input_pod| &input_pod.pod.uid).collect();
        let is_ahead = |other: &Pod| {
            let is_mate = pod.gang().is_some() && other.gang() == pod.gang();
            other.shape.is_daemon()
                || (!is_mate && (other.priority(), earlier.contains(&other.uid)) > (pod.priority(), false))
        };
        let chosen = |other: &Pod| is_made || (other.uid != pod.uid && is_ahead(other));

        Scenario::default().set_up_moves(&mut config.profiles, forced, &[]);
        let mut scenario_run = ScenarioRun::new(config, forced, 0, self.call_hook.clone(), &ProgressBar::hidden())?;
        scenario_run.sim.written = Some(Vec::new());
        scenario_run.sim.engine.set_wall_clock(self.wall_clock.unwrap_or_default());
        let [daemons, others] = Scenario::default().set_up_cluster(self, &mut scenario_run, &mut BTreeSet::new())?;
        daemons.into_iter().chain(others).filter(|(pod, _)| chosen(pod)).for_each(|(pod, _)| scenario_run.submit(pod));
        scenario_run.settle(Time::MAX);

        let mut nodes: HashMap<_, _> =
            scenario_run.sim.evictions.iter().map(|gone| (gone.victim.to_string(), None)).collect();
        let kept =
            scenario_run.sim.binds.iter().filter(|(pod, ..)| scenario_run.sim.cache().pod_id(&pod.uid).is_some());
        nodes.extend(kept.map(|(pod, node, _)| (pod.to_string(), Some(node))));
        for InputPod { pod, .. } in &mut self.pods {
            if let Some(node) = nodes.get(&pod.to_string()) {
                pod.node = node.cloned();
            }
            if let Some((sale, node)) = scenario_run.sim.sales.get(&pod.uid).zip(pod.node.as_ref()) {
                pod.annotations = pod.annotations.iter().cloned().chain(sale.record(node)).collect();
            }
        }
        self.objects.extend(scenario_run.sim.written.take().into_iter().flatten());
        if is_made {
            self.notes.push("the pod does not exist yet, so berth first simulated the whole input".into());
        } else if !scenario_run.waiting.is_empty() {
            self.notes.push("the pod comes from a manifest, so berth first placed the pods ahead of it".into());
        }
        Ok(())
    }
}

fn cordoned(node: &Node) -> Node {
    let taint = Taint {
        key: "node.kubernetes.io/unschedulable".into(),
        value: Sym::default(),
        effect: TaintEffect::NoSchedule,
    };
    Node { cordoned: true, taints: node.taints.iter().cloned().chain([taint]).collect(), ..node.clone() }
}

type Arrivals<'w> = Vec<(Pod, &'w InputPod)>;

impl Scenario {
    fn drained(&self, loaded: &LoadedCluster) -> Result<BTreeSet<Sym>> {
        let mut names = BTreeSet::new();
        for wanted in &self.drain {
            let pair = |part: &str| part.split_once('=').map(|(key, value)| (Sym::from(key), Sym::from(value)));
            if let Some(labels) = wanted.split(',').map(pair).collect::<Option<Vec<_>>>() {
                let is_meant = |node: &&Node| labels.iter().all(|(key, value)| node.labels.get(key) == Some(value));
                let found: Vec<_> = loaded.nodes().filter(is_meant).map(|node| node.name.clone()).collect();
                ensure!(!found.is_empty(), "--drain {wanted}: no node has such labels");
                names.extend(found);
            } else {
                for name in wanted.split(',') {
                    ensure!(loaded.nodes().any(|node| *node.name == *name), "--drain {name}: no node has this name");
                    names.insert(name.into());
                }
            }
        }
        Ok(names)
    }

    /// Sets up the cluster with the pods that stay on their nodes. Returns the others in order of arrival: first the
    /// daemon pods and those that were running, then those that were not.
    fn set_up_cluster<'w>(
        &self,
        loaded: &'w LoadedCluster,
        scenario_run: &mut ScenarioRun,
        notes: &mut BTreeSet<String>,
    ) -> Result<[Arrivals<'w>; 2]> {
        let (drained, is_guarded) = (self.drained(loaded)?, loaded.eviction_is_blocked());
        for object in &loaded.objects {
            scenario_run.sim.apply(match object {
                Object::Node(node) if drained.contains(&node.name) => Object::Node(cordoned(node)),
                _ => object.clone(),
            });
        }
        // A repack moves the pods, so the measured load no longer describes the nodes.
        if !self.repack {
            scenario_run.sim.measure(loaded.loads.clone());
        }
        scenario_run.bare =
            loaded.pods.iter().filter(|it| it.controller.is_none()).map(|it| it.pod.uid.clone()).collect();
        let (mut moving, mut arriving): (Arrivals, Arrivals) = Default::default();
        let mut remarks = BTreeMap::<&str, usize>::new();
        let mut remark = |holds: bool, text| *remarks.entry(text).or_default() += usize::from(holds);
        for input_pod @ InputPod { pod, controller, .. } in &loaded.pods {
            let is_drained = pod.node.as_ref().is_some_and(|node| drained.contains(node));
            let can_move = !pod.shape.is_daemon();
            let is_repacked =
                self.repack && self.only_namespace.as_ref().is_none_or(|only| **only == **pod.namespace());
            match &pod.node {
                None if pod.terminating => {}
                None if scenario_run.router.takes(input_pod) => {
                    arriving.push((scenario_run.router.assign_profile(pod), input_pod));
                }
                None => arriving.push((pod.clone(), input_pod)),
                Some(_) if pod.terminating && (is_repacked || is_drained) => {}
                Some(_) if can_move && (is_drained || (is_repacked && pod.shape.unsupported.is_none())) => {
                    remark(is_drained && controller.is_none(), LOST);
                    remark(is_drained && is_guarded(pod), GUARDED);
                    moving.push((scenario_run.router.assign_profile(pod), input_pod));
                }
                Some(_) => {
                    remark(is_repacked && can_move, "berth cannot move PODS, for lack of a feature");
                    let pod =
                        scenario_run.takeover.as_mut().map_or_else(|| pod.clone(), |takeover| takeover.apply(pod));
                    scenario_run.sim.apply(Object::Pod(pod));
                }
            }
        }
        notes.extend(
            remarks
                .iter()
                .filter(|(_, count)| **count > 0)
                .map(|(text, count)| text.replace("PODS", &counted(*count, "pod"))),
        );
        moving.sort_by_key(|(_, input_pod)| input_pod.lifetime.created);
        let daemons = Vec::from_iter(arriving.extract_if(.., |(pod, _)| pod.shape.is_daemon()));
        moving.splice(..0, daemons);
        Ok([moving, arriving])
    }

    /// `forced` is the profile for every pod. `before` is the cluster as it stands. `for_report` is another copy of the
    /// config, if the picture needs details and explanations.
    pub fn run(
        &self,
        (loaded, before): (&LoadedCluster, &Picture),
        (mut config, for_report): (Config<Profile>, Option<Config<Profile>>),
        forced: Option<&str>,
        notes: &mut BTreeSet<String>,
        progress: &ProgressBar,
    ) -> Result<Run> {
        if !config.settings.extenders.is_empty() {
            notes.insert("the config's extenders are not called".into());
        }
        let reads_load = Profile::extras(&config.profiles).load;
        let takeover = self.set_up_moves(&mut config.profiles, forced, &loaded.objects);
        self.prices.iter().for_each(|table| Profile::set_prices(&config.profiles, table));
        let mut prices = Profile::prices(&config.profiles);
        prices.table = self.prices.clone().or(prices.table);
        let mut scenario_run = ScenarioRun::new(config, forced, self.seed, loaded.call_hook.clone(), progress)?;
        let clock = if self.replay { replay::start(loaded) } else { loaded.wall_clock };
        scenario_run.sim.engine.set_wall_clock(clock.unwrap_or_default());
        (scenario_run.takeover, scenario_run.keeps_details) = (takeover, for_report.is_some());
        notes.extend((self.repack && before.summary.nodes_used > 0).then(|| BEST_CASE.into()));
        let waves = self.set_up_cluster(loaded, &mut scenario_run, notes)?;
        notes.extend(reads_load.then(|| fallback_note(scenario_run.sim.cache())).flatten());
        progress.reset();
        progress.set_length(waves.iter().map(|wave| wave.len() as u64).sum());

        let (mut added, mut replayed) = (None, None);
        if self.replay {
            let mut growth = self.add_nodes.as_ref().map(|shape| shape.growth(loaded, notes)).transpose()?;
            replayed = Some(replay::run(waves.concat(), &mut scenario_run, growth.as_mut(), notes)?);
            added = growth.map(|growth| growth.finish(&scenario_run, notes));
        } else {
            for wave in waves {
                wave.into_iter().for_each(|(pod, _)| scenario_run.submit(pod));
                scenario_run.settle(Time::MAX);
            }
            if let Some(shape) = &self.add_nodes {
                let mut growth = shape.growth(loaded, notes)?;
                growth.grow(&mut scenario_run, Time::MAX, notes);
                added = Some(growth.finish(&scenario_run, notes));
            }
            scenario_run.sim.finish_moves();
            scenario_run.sim.retry_waiting();
            scenario_run.settle(Time::MAX);
        }
        if let count @ 1.. = scenario_run.router.adopted {
            notes.insert(format!(
                "{} is used for {} whose schedulerName is not one of berth's profiles",
                scenario_run.router.profiles[0],
                counted(count, "pod")
            ));
        }

        if let Some(takeover) = scenario_run.takeover.as_ref().filter(|it| it.count > 0 && forced.is_none()) {
            let (pods, profile) = (counted(takeover.count, "running pod"), &takeover.profile);
            notes.insert(format!(
                "this supposes that {profile} schedules the replacements of {pods} that it does not schedule yet"
            ));
        }
        prices.follow(scenario_run.sim.cache().nodes());
        let (moves, pinned) = (scenario_run.sim.moves(), scenario_run.sim.pinned(&prices));
        let (replay, peak) = replayed.unzip();
        let mut picture = peak.unwrap_or_else(|| scenario_run.picture());
        if let Some((mut config, details)) = for_report.zip(picture.details.as_mut()) {
            // The picture of a replay is from its peak, and the cluster has changed since.
            if !self.replay {
                self.prices.iter().for_each(|table| Profile::set_prices(&config.profiles, table));
                scenario_run.sim.engine.inspect(|cluster| explain_for_report(details, &mut config, cluster));
            }
            details.set_pending(&scenario_run.pending(), &scenario_run.router.profiles, scenario_run.sim.cache());
            picture.set_topology(Profile::rack_labels(&config.profiles));
        }
        let pending = scenario_run.pending();
        let under = forced.map(|profile| format!("under {profile}, ")).unwrap_or_default();
        notes.extend(loaded.drain_stalls(&self.drained(loaded)?, &pending).iter().map(|note| format!("{under}{note}")));

        picture.set_pending(pending.iter().map(|(pod, reason)| (*pod, reason)));
        let evicted: HashSet<_> = scenario_run.sim.evictions.iter().map(|eviction| &eviction.victim.uid).collect();
        let kept = scenario_run.sim.binds.iter().filter(|(pod, ..)| !evicted.contains(&pod.uid));
        let cost = Cost::between(before, &picture, scenario_run.sim.cache().nodes(), &prices);
        notes.extend(cost.notes.iter().cloned());
        Ok(Run {
            profile: forced.map(Into::into),
            placements: kept
                .map(|(pod, node, _)| PlacedPod {
                    pod: pod.to_string(),
                    node: node.clone(),
                    auction: scenario_run.sim.sales.get(&pod.uid).cloned(),
                })
                .collect(),
            pending: pending.into_iter().map(|(pod, reason)| Pending { pod: pod.to_string(), reason }).collect(),
            evictions: (scenario_run.sim.evictions.iter())
                .map(|eviction| Evicted {
                    pod: eviction.victim.to_string(),
                    node: eviction.node.clone(),
                    by: eviction.by.to_string(),
                    cause: eviction.cause.as_str(),
                    seconds: self.replay.then_some(eviction.at.as_secs()),
                })
                .collect(),
            nodes_freed: before.freed_in(&picture),
            cost,
            moves,
            pinned,
            nodes_added: added,
            replay,
            picture,
        })
    }
}
