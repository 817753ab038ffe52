//! A simulation together with the pods submitted to it.

use std::sync::Arc;

use anyhow::{Result, bail};
use foldhash::{HashMap, HashSet};
use indicatif::ProgressBar;

use super::{InputPod, driver::Simulation, moves::Takeover};
use crate::{
    config::{self, Config},
    engine::HookCaller,
    model::{Object, Pod, Shape, Shared, Sym, Time, Uid},
    placement::Profile,
    report::{Details, Picture},
};

/// Decides which profile places each pod.
pub(super) struct Router {
    pub profiles: Vec<Sym>,
    /// If set, this profile places every pod.
    forced: Option<Sym>,
    shapes: HashMap<Shared<Shape>, Shared<Shape>>,
    /// How many pods got the first profile in place of another scheduler.
    pub adopted: usize,
}

impl Router {
    /// A copy of the pod with no node, assigned to one of the profiles.
    pub fn assign_profile(&mut self, pod: &Pod) -> Pod {
        let is_served = self.profiles.contains(&pod.shape.scheduler);
        self.adopted += usize::from(!is_served && self.forced.is_none());
        let scheduler =
            self.forced.as_ref().unwrap_or(if is_served { &pod.shape.scheduler } else { &self.profiles[0] });
        let renamed = || Shared::new(Shape { scheduler: scheduler.clone(), ..(*pod.shape).clone() });
        let shape = self.shapes.entry(pod.shape.clone()).or_insert_with(renamed).clone();
        Pod {
            shape,
            node: None,
            started: None,
            is_backfilled: false,
            status: Some(pod.status.clone().unwrap_or_default()),
            ..pod.clone()
        }
    }

    /// A pod that waits in a real cluster for another scheduler is left to it, as `berth run` would leave it.
    pub fn takes(&self, input_pod: &InputPod) -> bool {
        self.forced.is_some()
            || self.profiles.contains(&input_pod.pod.shape.scheduler)
            || input_pod.names_no_scheduler()
    }
}

pub(super) struct ScenarioRun {
    pub sim: Simulation,
    pub router: Router,
    /// Set for `--consolidate`.
    pub takeover: Option<Takeover>,
    /// In order of arrival.
    pub waiting: Vec<Arc<Pod>>,
    /// The pods that no controller would replace.
    pub bare: HashSet<Uid>,
    /// Whether its pictures are for a report.
    pub keeps_details: bool,
    replaced: usize,
}

impl ScenarioRun {
    /// On an empty cluster. `forced` is the profile for every pod.
    pub fn new(
        config: Config<Profile>,
        forced: Option<&str>,
        seed: u64,
        call_hook: Option<HookCaller>,
        progress: &ProgressBar,
    ) -> Result<Self> {
        let profiles: Vec<_> = config.profiles.iter().map(|profile| profile.name.clone()).collect();
        if let Some(name) = forced.filter(|name| !profiles.iter().any(|known| **known == **name)) {
            bail!("--profile: {}", config::unknown("profile", name, profiles.iter().map(|name| &**name)));
        }
        let router = Router { profiles, forced: forced.map(Sym::from), shapes: HashMap::default(), adopted: 0 };
        let sim = Simulation::new(config, seed, call_hook, progress);
        Ok(Self {
            sim,
            router,
            takeover: None,
            waiting: Vec::new(),
            bare: HashSet::default(),
            keeps_details: false,
            replaced: 0,
        })
    }

    pub fn submit(&mut self, pod: Pod) {
        let uid = pod.uid.clone();
        self.sim.apply(Object::Pod(pod));
        self.waiting.extend(self.sim.cache().pod_id(&uid).map(|id| self.sim.cache().pod(id).clone()));
    }

    /// Runs the simulation until it is idle. Each preempted pod that has a controller is replaced by a new pod.
    pub fn settle(&mut self, until: Time) {
        self.sim.settle(until);
        while let Some(victim) = self.sim.evictions.get(self.replaced).map(|eviction| eviction.victim.clone()) {
            self.replaced += 1;
            if !self.bare.contains(&victim.uid) {
                let uid = Uid(Arc::from(format!("{} again", victim.uid.0)));
                let replacement = self.router.assign_profile(&Pod { uid, status: None, ..(*victim).clone() });
                self.submit(replacement);
            }
            if self.replaced == self.sim.evictions.len() {
                self.sim.settle(until);
            }
        }
    }

    /// The cluster as it now is, with no pod waiting.
    pub fn picture(&self) -> Picture {
        let mut picture = Picture::of(self.sim.cache());
        picture.details = self.keeps_details.then(|| Details::of(self.sim.cache(), &self.router.profiles));
        picture
    }

    /// The pods that are neither bound nor evicted, with the reasons.
    pub fn pending(&self) -> Vec<(&Pod, Sym)> {
        // Most pods are bound with the very record that was submitted, and in that order. Those need no set.
        let mut binds = self.sim.binds.iter().map(|(pod, ..)| pod).peekable();
        let rest =
            Vec::from_iter(self.waiting.iter().filter(|pod| binds.next_if(|bound| Arc::ptr_eq(bound, pod)).is_none()));
        let bound: HashSet<_> = binds.map(|pod| &pod.uid).collect();
        let reason = |pod: &Pod| match self.sim.reasons.get(&pod.uid) {
            Some(reason) => reason.clone(),
            None if !self.router.profiles.contains(&pod.shape.scheduler) => {
                format!("no profile is named {:?}; --profile places such pods too", pod.shape.scheduler).into()
            }
            None if pod.gated => "the pod has scheduling gates".into(),
            None => "the pod holds a node, and waits for a volume or a permit".into(),
        };
        rest.into_iter().filter(|pod| !bound.contains(&pod.uid)).map(|pod| (&**pod, reason(pod))).collect()
    }
}
