//! What to ask of a cluster, and one run of the answer.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Result, bail, ensure};
use foldhash::{HashMap, HashSet};
use indicatif::ProgressBar;

use super::{NodeShape, World, driver::Simulation, load::Resident, replay};
use crate::{
    cache::Cache,
    config::{self, Config},
    model::{Key, Kind, Node, Object, Pod, Shape, Shared, Sym, Time, Uid},
    placement::Profile,
    report::{Evicted, Pending, Picture, Placement, Run},
};

#[derive(Default)]
pub(crate) struct Scenario {
    /// Takes every pod that can move off its node first.
    pub repack: bool,
    /// Names of nodes, or `KEY=VALUE`.
    pub drain: Vec<String>,
    pub add_nodes: Option<NodeShape>,
    pub replay: bool,
    pub seed: u64,
}

/// Decides which profile places each pod.
pub(super) struct Router {
    profiles: Vec<Sym>,
    /// Takes every pod, if it is set.
    forced: Option<Sym>,
    shapes: HashMap<Shared<Shape>, Shared<Shape>>,
    /// How many pods got the first profile in place of another scheduler.
    adopted: usize,
}

impl Router {
    /// The pod with no node, under a profile.
    pub fn adopt(&mut self, pod: &Pod) -> Pod {
        let is_served = self.profiles.contains(&pod.shape.scheduler);
        self.adopted += usize::from(!is_served && self.forced.is_none());
        let scheduler =
            self.forced.as_ref().unwrap_or(if is_served { &pod.shape.scheduler } else { &self.profiles[0] });
        let renamed = || Shared::new(Shape { scheduler: scheduler.clone(), ..(*pod.shape).clone() });
        let shape = self.shapes.entry(pod.shape.clone()).or_insert_with(renamed).clone();
        Pod { shape, node: None, started: None, status: Some(pod.status.clone().unwrap_or_default()), ..pod.clone() }
    }

    /// A pod that waits in a real cluster for another scheduler is left to it, as `berth run` would leave it.
    fn takes(&self, Resident { pod, is_real, .. }: &Resident) -> bool {
        let scheduler = &pod.shape.scheduler;
        self.forced.is_some()
            || self.profiles.contains(scheduler)
            || (!is_real && matches!(&**scheduler, "" | "default-scheduler"))
    }
}

/// A simulation, and the pods that it has to account for.
pub(super) struct Trial<'a> {
    pub sim: Simulation<'a>,
    pub router: Router,
    /// In order of arrival.
    pub waiting: Vec<Pod>,
    /// The pods that no controller would replace.
    bare: HashSet<Uid>,
    replaced: usize,
}

impl Trial<'_> {
    pub fn submit(&mut self, pod: Pod) {
        self.waiting.push(pod.clone());
        self.sim.apply(Object::Pod(pod));
    }

    /// Settles, with a new pod for each victim of preemption that has a controller.
    pub fn settle(&mut self, until: Time) {
        self.sim.settle(until);
        while let Some(victim) = self.sim.evictions.get(self.replaced).map(|eviction| eviction.victim.clone()) {
            self.replaced += 1;
            if !self.bare.contains(&victim.uid) {
                let uid = Uid(Arc::from(format!("{} again", victim.uid.0)));
                let heir = self.router.adopt(&Pod { uid, status: None, ..(*victim).clone() });
                self.submit(heir);
            }
            if self.replaced == self.sim.evictions.len() {
                self.sim.settle(until);
            }
        }
    }

    /// The pods that are neither bound nor evicted, with the reasons.
    pub fn pending(&self) -> Vec<(&Pod, Sym)> {
        let bound: HashSet<_> = self.sim.binds.iter().map(|(pod, ..)| &pod.uid).collect();
        let reason = |pod: &Pod| match self.sim.reasons.get(&pod.uid) {
            Some(reason) => reason.clone(),
            None if !self.router.profiles.contains(&pod.shape.scheduler) => {
                format!("no profile is named {:?}; --profile places such pods too", pod.shape.scheduler).as_str().into()
            }
            None if pod.gated => "the pod has scheduling gates".into(),
            None => "the pod holds a node, and waits for a volume or a permit".into(),
        };
        self.waiting.iter().filter(|pod| !bound.contains(&pod.uid)).map(|pod| (pod, reason(pod))).collect()
    }
}

impl World {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.objects.iter().filter_map(|object| if let Object::Node(node) = object { Some(node) } else { None })
    }

    /// Puts the pods that wait where a plain simulation would, and takes its victims off their nodes.
    pub fn play_out(&mut self, config: Config<Profile>, forced: Option<&str>) -> Result<()> {
        let before = Picture::of(&Cache::default());
        let run =
            Scenario::default().run((self, &before), config, forced, &mut BTreeSet::new(), &ProgressBar::hidden())?;
        let evicted = run.evictions.iter().map(|evicted| (&evicted.pod, None));
        let nodes: HashMap<_, _> =
            evicted.chain(run.placements.iter().map(|placed| (&placed.pod, Some(&placed.node)))).collect();
        for Resident { pod, .. } in &mut self.pods {
            if let Some(node) = nodes.get(&pod.to_string()) {
                pod.node = node.cloned();
            }
        }
        Ok(())
    }

    /// The cluster as it stands.
    pub fn cache(&self) -> Cache {
        let mut cache = Cache::default();
        for object in
            self.objects.iter().cloned().chain(self.pods.iter().map(|resident| Object::Pod(resident.pod.clone())))
        {
            cache.restore(object);
            cache.take_changes();
        }
        cache
    }
}

impl Scenario {
    fn drained(&self, world: &World) -> Result<BTreeSet<Sym>> {
        let mut names = BTreeSet::new();
        for wanted in &self.drain {
            let label = wanted.split_once('=').map(|(key, value)| (Sym::from(key), Sym::from(value)));
            let is_meant = |node: &&Node| {
                label.as_ref().map_or(*node.name == **wanted, |(key, value)| node.labels.get(key) == Some(value))
            };
            let found: Vec<_> = world.nodes().filter(is_meant).map(|node| node.name.clone()).collect();
            ensure!(
                !found.is_empty(),
                "--drain {wanted}: no node has this {}",
                if label.is_some() { "label" } else { "name" }
            );
            names.extend(found);
        }
        Ok(names)
    }

    /// Puts the pods that stay on their nodes, and returns those that have to be placed, in order of arrival.
    fn cast<'w>(
        &self,
        world: &'w World,
        drained: &BTreeSet<Sym>,
        trial: &mut Trial,
        notes: &mut BTreeSet<String>,
    ) -> Vec<(Pod, &'w Resident)> {
        let (mut moving, mut arriving) = (Vec::new(), Vec::new());
        let mut remarks = BTreeMap::<&str, usize>::new();
        for resident @ Resident { pod, controller, .. } in &world.pods {
            let is_drained = |node: &Sym| drained.contains(node);
            let target = pod.shape.daemon_set().and_then(|_| pod.shape.node_rule.named_nodes());
            trial.bare.extend(controller.is_none().then(|| pod.uid.clone()));
            match &pod.node {
                None if pod.terminating || target.is_some_and(|nodes| nodes.into_iter().any(is_drained)) => {}
                None if trial.router.takes(resident) => arriving.push((trial.router.adopt(pod), resident)),
                None => arriving.push((pod.clone(), resident)),
                Some(node)
                    if (pod.shape.is_daemon() && is_drained(node))
                        || (pod.terminating && (self.repack || is_drained(node))) => {}
                Some(node)
                    if is_drained(node)
                        || (self.repack && !pod.shape.is_daemon() && pod.shape.unsupported.is_none()) =>
                {
                    if is_drained(node) && controller.is_none() {
                        *remarks.entry("drained pods have no controller; they are placed here, but a real drain would lose them").or_default() += 1;
                    }
                    moving.push((trial.router.adopt(pod), resident));
                }
                Some(_) => {
                    if self.repack && !pod.shape.is_daemon() {
                        *remarks.entry("pods need what berth lacks, and stay where they are").or_default() += 1;
                    }
                    trial.sim.apply(Object::Pod(pod.clone()));
                }
            }
        }
        notes.extend(remarks.into_iter().map(|(remark, count)| format!("{count} {remark}")));
        // Running pods come back in the order in which they were made. Daemon pods come with their nodes.
        moving.sort_by_key(|(_, resident)| resident.lifetime[0]);
        moving.extend(arriving);
        moving.sort_by_key(|(pod, _)| !pod.shape.is_daemon());
        moving
    }

    /// `forced` is the profile for every pod. `before` is the cluster as it stands.
    pub fn run(
        &self,
        (world, before): (&World, &Picture),
        config: Config<Profile>,
        forced: Option<&str>,
        notes: &mut BTreeSet<String>,
        progress: &ProgressBar,
    ) -> Result<Run> {
        let profiles: Vec<_> = config.profiles.iter().map(|profile| profile.name.clone()).collect();
        if let Some(name) = forced.filter(|name| !profiles.iter().any(|known| **known == **name)) {
            bail!("--profile: {}", config::unknown("profile", name, profiles.iter().map(|name| &**name)));
        }
        if !config.settings.extenders.is_empty() {
            notes.insert("the config's extenders are not called".into());
        }
        let drained = self.drained(world)?;
        let router = Router { profiles, forced: forced.map(Sym::from), shapes: HashMap::default(), adopted: 0 };
        let sim = Simulation::new(config, self.seed, progress);
        let mut trial = Trial { sim, router, waiting: Vec::new(), bare: HashSet::default(), replaced: 0 };
        world.objects.iter().for_each(|object| trial.sim.apply(object.clone()));
        drained.iter().for_each(|name| trial.sim.delete(Key::cluster_scoped(Kind::Node, name)));
        let arrivals = self.cast(world, &drained, &mut trial, notes);
        progress.reset();
        progress.set_length(arrivals.len() as u64);

        let (mut added, mut replayed) = (None, None);
        if self.replay {
            replayed = Some(replay::run(arrivals, &mut trial)?);
        } else {
            arrivals.into_iter().for_each(|(pod, _)| trial.submit(pod));
            trial.settle(Time::MAX);
            added = self.add_nodes.as_ref().map(|shape| shape.grow(world, &mut trial)).transpose()?;
            trial.sim.retry_waiting();
            trial.settle(Time::MAX);
        }
        if let count @ 1.. = trial.router.adopted {
            notes.insert(format!(
                "{count} pods name no profile of berth's, and are placed by {}",
                trial.router.profiles[0]
            ));
        }

        let pending = trial.pending();
        let (replay, peak) = replayed.unzip();
        let mut picture = peak.unwrap_or_else(|| Picture::of(trial.sim.cache()));
        picture.set_pending(pending.iter().map(|(pod, reason)| (*pod, reason)));
        let evicted: HashSet<_> = trial.sim.evictions.iter().map(|eviction| &eviction.victim.uid).collect();
        let kept = trial.sim.binds.iter().filter(|(pod, ..)| !evicted.contains(&pod.uid));
        Ok(Run {
            profile: forced.map(Into::into),
            placements: kept.map(|(pod, node, _)| Placement { pod: pod.to_string(), node: node.clone() }).collect(),
            pending: pending.into_iter().map(|(pod, reason)| Pending { pod: pod.to_string(), reason }).collect(),
            evictions: (trial.sim.evictions.iter())
                .map(|eviction| Evicted {
                    pod: eviction.victim.to_string(),
                    node: eviction.node.clone(),
                    by: eviction.by.to_string(),
                })
                .collect(),
            nodes_freed: before.freed_in(&picture),
            nodes_added: added,
            replay,
            picture,
        })
    }
}
