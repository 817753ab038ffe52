//! `--consolidate`: which pods it may move, under which rules, and what pins the nodes that stay.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Scenario, driver::Simulation};
use crate::{
    consolidation::{Assessment, Blocker, Rule},
    framework::{MoveRules, NodePrices},
    model::{DEFAULT_SCHEDULER, Labels, Mobility, Object, Pod, Shape, Shared, Sym, adopting_profile},
    placement::Profile,
    report::{Moved, Pinned, rounded},
};

/// Gives running pods the profile that their replacements would go to, were berth to schedule them all.
pub(super) struct Takeover {
    pub profile: Sym,
    /// The schedulers whose pods it takes, beside the default one. `None` is all.
    schedulers: Option<Vec<Sym>>,
    namespaces: HashMap<Sym, Labels>,
    /// Those of a namespace that names `profile`.
    adopting_labels: Labels,
    shapes: HashMap<(Shared<Shape>, Sym), Shared<Shape>>,
    /// How many pods would have to change their scheduler for that.
    pub count: usize,
}

impl Takeover {
    pub fn apply(&mut self, pod: &Pod) -> Pod {
        let shape = &pod.shape;
        let is_default = shape.mobility.is_adopted || shape.scheduler_or_default() == DEFAULT_SCHEDULER;
        let adopted_by = adopting_profile(pod, self.namespaces.get(pod.namespace()))
            .filter(|_| is_default && self.schedulers.is_some());
        let is_taken = adopted_by.is_none()
            && match &self.schedulers {
                None => true,
                Some(_) if is_default => {
                    adopting_profile(pod, Some(&self.adopting_labels)).is_some() || pod.gang().is_some()
                }
                Some(names) => names.contains(&shape.scheduler),
            };
        let Some(profile) = adopted_by.or(is_taken.then_some(&self.profile)).filter(|_| !shape.is_daemon()) else {
            return pod.clone();
        };
        self.count += usize::from(is_taken && *profile != shape.scheduler);
        let shape = self.shapes.entry((shape.clone(), profile.clone())).or_insert_with(|| {
            let mobility = Mobility { is_adopted: false, ..shape.mobility.clone() };
            Shared::new(Shape { scheduler: profile.clone(), mobility, ..(**shape).clone() })
        });
        Pod { shape: shape.clone(), ..pod.clone() }
    }
}

impl Scenario {
    /// Turns moves on for `--consolidate`, and off otherwise.
    pub(super) fn set_up_moves(
        &self,
        profiles: &mut [Profile],
        forced: Option<&str>,
        objects: &[Object],
    ) -> Option<Takeover> {
        let (chosen, is_configured) =
            (Profile::for_moves(profiles, forced), profiles.iter().any(|it| it.moves.is_some()));
        for (index, profile) in profiles.iter_mut().enumerate() {
            let rules = profile.moves.clone().or((index == chosen).then(Arc::default)).filter(|_| self.consolidate);
            let only_namespace = self.only_namespace.as_deref().map(Sym::from);
            profile.set_moves(rules.map(|rules| Arc::new(MoveRules { only_namespace, ..rules.without_delays() })));
        }
        let profile = profiles.get(chosen).filter(|_| self.consolidate)?.name.clone();
        // A config that has Consolidation says which of its profiles are packed.
        let unpacked = profiles.iter().filter(|_| !is_configured).map(|it| it.name.clone());
        let labels = |object: &Object| match object {
            Object::Namespace { name, labels } => Some((name.clone(), labels.clone())),
            _ => None,
        };
        Some(Takeover {
            schedulers: forced.is_none().then(|| unpacked.collect()),
            namespaces: objects.iter().filter_map(labels).collect(),
            adopting_labels: [("berth.dev/scheduler".into(), profile.clone())].into_iter().collect(),
            shapes: HashMap::default(),
            count: 0,
            profile,
        })
    }
}

impl Simulation {
    pub fn moves(&self) -> Option<Vec<Moved>> {
        let moves = self.controllers.as_ref()?.moves.iter();
        Some(moves.map(|(pod, from, to)| Moved { pod: pod.to_string(), from: from.clone(), to: to.clone() }).collect())
    }

    /// Why each node in use stays. The nodes whose unpinning would save most come first.
    pub fn pinned(&mut self, prices: &NodePrices) -> Option<Vec<Pinned>> {
        self.controllers.as_ref()?;
        let mut all = Vec::new();
        for node in self.cache().nodes().occupied().to_vec() {
            let Assessment { blocker, moves } = self.engine.assess(node)?;
            let (cache, blocker) = (self.cache(), blocker.unwrap_or(Blocker::lasting(None, Rule::ReceivedPods)));
            all.push(Pinned {
                node: cache.nodes().name(node).clone(),
                pod: blocker.pod.map(|id| cache.pod(id).to_string()),
                reason: blocker.describe(cache),
                saving: moves.map_or(0.0, |_| rounded(prices.of(&cache.nodes()[node].node))),
                lacks_room: blocker.rule == Rule::NoRoom,
            });
        }
        all.sort_by(|a, b| {
            b.saving.total_cmp(&a.saving).then_with(|| (a.lacks_room, &a.node).cmp(&(b.lacks_room, &b.node)))
        });
        Some(all)
    }
}
