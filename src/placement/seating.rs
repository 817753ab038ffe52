//! Finds nodes for several pods at once, in a draft of the cache: as things are, by evicting, or once pods have ended.

use foldhash::{HashMap, HashSet};

use super::{
    Diagnosis, Hints, Profiles,
    gang::lacking,
    judge::{Judge, Unit},
};
use crate::{
    cache::{Cache, Draft, GangMembers, NodeId, NodeSet, PodId},
    model::{Pod, Time},
    plugins::pledges_for,
};

/// Waiting pods, of which `need` have to start together. They are tried in this order.
pub(crate) struct Party {
    pub members: Vec<PodId>,
    pub need: usize,
}

impl Party {
    pub(super) fn is_uniform(&self, cache: &Cache) -> bool {
        let demand = |id: &PodId| &cache.pod(*id).shape.demand;
        self.members.iter().all(|id| demand(id) == demand(&self.members[0]))
    }
}

pub(crate) type Seat = (PodId, NodeId);

pub(crate) struct Seating {
    pub seats: Vec<Seat>,
    pub victims: Vec<Unit>,
    /// When the pods that are already leaving those nodes should be gone.
    pub clear_by: Option<Time>,
}

pub(super) struct Shortfall {
    pub seated: usize,
    /// The first member that found no node, and why.
    pub member: PodId,
    pub diagnosis: Diagnosis,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Means {
    /// Each takes its best node.
    Scores,
    /// Each takes the node that it leaves the least room on.
    TightFit,
    /// Each takes the best of the nodes with the lowest ask.
    Cheapest,
    Eviction,
    Patience,
}

pub(crate) struct Planner<'a> {
    pub(super) profiles: &'a mut dyn Profiles,
    hints: &'a Hints,
    /// The only nodes to use, if it is set.
    pub(super) rack: Option<NodeSet>,
    /// Roughly, the microseconds that it has spent.
    pub work: usize,
}

fn tightest(pod: &Pod, nodes: &NodeSet, cache: &Cache) -> Option<NodeId> {
    nodes.iter().min_by_key(|node| {
        let state = &cache.nodes()[*node];
        let copies =
            pod.shape.demand.requests.iter().map(|(name, amount)| state.room.level(name).free() as f64 / amount as f64);
        (copies.fold(f64::INFINITY, f64::min).to_bits(), &state.node.name)
    })
}

impl<'a> Planner<'a> {
    pub fn new(profiles: &'a mut dyn Profiles, hints: &'a Hints) -> Self {
        Self { profiles, hints, rack: None, work: 0 }
    }

    pub(super) fn sit(&mut self, (id, node): Seat, draft: &mut Draft) {
        let pod = draft.pod(id).clone();
        if !pod.mounts.is_empty() && self.profiles.of(&pod).volume_timeout.is_some() {
            pledges_for(&pod, node, draft).into_iter().for_each(|(claim, pledge)| draft.pledge(claim, &pledge));
        }
        draft.put(id, Some(node));
    }

    fn free_node(&mut self, id: PodId, promised: Option<NodeId>, means: Means, cache: &Cache) -> Option<NodeId> {
        let pod = cache.pod(id);
        let profile = self.profiles.of(pod);
        let mut feasible = profile.feasible(pod, cache);
        self.work += 10;
        self.rack.iter().for_each(|rack| feasible.intersect(rack));
        self.hints.avoid_failures(id, &mut feasible, cache);
        if let Some(formula_score) = profile.auctioneer().filter(|_| means == Means::Cheapest) {
            feasible = formula_score.read(pod, &feasible, cache).best_nodes(&feasible);
        }
        match promised.filter(|node| feasible.contains(*node)) {
            _ if means == Means::TightFit => {
                self.work += feasible.len() / 20;
                tightest(pod, &feasible, cache)
            }
            None if !feasible.is_empty() => {
                profile.choose(pod, &feasible, cache, &self.hints.bonus(id, cache), self.hints.seed)
            }
            promised => promised,
        }
    }

    /// Takes pods out of the draft until the first of `rest` fits somewhere.
    fn cleared_node(
        &mut self,
        rest: &[PodId],
        promised: Option<NodeId>,
        means: Means,
        victims: &mut Vec<Unit>,
        draft: &mut Draft,
    ) -> Option<NodeId> {
        let pod = draft.pod(rest[0]).clone();
        let profile = self.profiles.of(&pod);
        let mut judge = match means {
            Means::Eviction => Judge::new(rest, profile, victims, draft).filter(Judge::has_prospects)?,
            Means::Patience => Judge::patient(rest[0], draft),
            Means::Scores | Means::TightFit | Means::Cheapest => return None,
        };
        let mut nodes = Some(profile.diagnose(&pod, draft, &[])).filter(|why| why.retry_at.is_none())?.contested;
        self.rack.iter().for_each(|rack| nodes.intersect(rack));
        self.work += nodes.len();
        let clearing = profile.clear(&pod, &nodes, promised, &mut judge, draft)?;
        clearing.units.iter().flat_map(|unit| &unit.pods).chain(&clearing.leaving).for_each(|id| draft.put(*id, None));
        clearing.units.into_iter().for_each(|unit| unit.join(victims, draft));
        Some(clearing.node).filter(|node| profile.feasible(&pod, draft).contains(*node))
    }

    /// Leaves the members on their nodes in the draft, and the victims off theirs.
    pub(super) fn seat(
        &mut self,
        party: &Party,
        means: Means,
        draft: &mut Draft,
    ) -> Result<(Vec<Seat>, Vec<Unit>), Shortfall> {
        let promised: HashMap<_, _> =
            party.members.iter().filter_map(|id| Some((*id, draft.unnominate(*id)?))).collect();
        let (mut seats, mut victims, mut left) = (Vec::new(), Vec::new(), party.members.clone());
        // A member that needs another beside it gets a second try once that one is placed.
        loop {
            let (before, mut failed, mut hopeless) = (seats.len(), Vec::new(), HashSet::default());
            for (index, &id) in left.iter().enumerate() {
                let (sort, promised) =
                    ((draft.pod(id).shape.clone(), draft.pod(id).mounts.clone()), promised.get(&id).copied());
                let rest = &left[index..left.len().min(index + party.need - seats.len())];
                let node = (!hopeless.contains(&sort)).then(|| {
                    self.free_node(id, promised, means, draft)
                        .or_else(|| self.cleared_node(rest, promised, means, &mut victims, draft))
                });
                if let Some(node) = node.flatten() {
                    self.sit((id, node), draft);
                    seats.push((id, node));
                } else {
                    hopeless.insert(sort);
                    failed.push(id);
                }
                if seats.len() == party.need {
                    return Ok((seats, victims));
                }
            }
            if seats.len() == before {
                let pod = draft.pod(failed[0]);
                let diagnosis = self.profiles.of(pod).diagnose(pod, draft, &[]);
                return Err(Shortfall { seated: seats.len(), member: failed[0], diagnosis });
            }
            left = failed;
        }
    }

    /// Where the party could start once the pods in its way have ended, if anywhere.
    pub fn reserve(&mut self, party: &Party, cache: &mut Cache) -> Option<Vec<Seat>> {
        self.least_harmful(party, cache, |planner, cache| {
            let (seats, awaited) = planner.seat(party, Means::Patience, &mut cache.draft()).ok()?;
            Some((awaited.len(), seats))
        })
    }

    /// Whom to evict so that the party can start. Every victim is needed, and there are none if the pods that are leaving will do.
    pub fn make_way(&mut self, party: &Party, cache: &mut Cache) -> Option<Seating> {
        self.least_harmful(party, cache, |planner, cache| {
            let (seats, victims) = planner.seat(party, Means::Eviction, &mut cache.draft()).ok()?;
            let seating = planner.prove(party, seats, victims, cache)?;
            Some((seating.victims.iter().map(|unit| unit.pods.len()).sum(), seating))
        })
        .filter(|seating| seating.clear_by.is_some() || !seating.victims.is_empty())
    }

    /// The seating with those of `victims` that it needs, if they may all go and that lets each pod onto its node.
    pub fn prove(
        &mut self,
        party: &Party,
        seats: Vec<Seat>,
        mut victims: Vec<Unit>,
        cache: &mut Cache,
    ) -> Option<Seating> {
        let seated: Vec<_> = seats.iter().map(|(id, _)| *id).collect();
        let leader = cache.pod(*seated.first()?).clone();
        let nodes: NodeSet = seats.iter().map(|(_, node)| *node).collect();
        let doomed: HashMap<_, _> =
            victims.iter().flat_map(|unit| &unit.pods).map(|id| (*id, cache.node_of(*id))).collect();
        let judge = Judge::new(&seated, self.profiles.of(&leader), &[], cache)?;
        let residents = nodes.iter().flat_map(|node| &cache.nodes()[node].pods).filter(|id| !doomed.contains_key(id));
        let leaving: Vec<_> = residents.filter_map(|id| Some((*id, judge.leaves_by(*id)?))).collect();
        let is_short = |roll: GangMembers| roll.min.is_some_and(|min| roll.placed.len() < min.max(1));
        let starting =
            leader.gang().filter(|key| self.profiles.of(&leader).gangs.is_some() && is_short(cache.roll(key)));

        let mut draft = cache.draft();
        party.members.iter().for_each(|id| _ = draft.unnominate(*id));
        // A pod on a node that has gone is in nobody's way, and its slot must not be freed under the draft.
        let homes = |unit: &Unit, cache: &Cache| {
            Vec::from_iter(
                unit.pods
                    .iter()
                    .filter_map(|id| Some((*id, doomed[id].filter(|node| cache.nodes().get(*node).is_some())?))),
            )
        };
        let gone: Vec<_> = victims.iter().flat_map(|unit| homes(unit, &draft)).map(|(id, _)| id).collect();
        gone.into_iter().chain(leaving.iter().map(|(id, _)| *id)).for_each(|id| draft.put(id, None));
        for &(id, node) in &seats {
            self.profiles.of(draft.pod(id)).feasible(draft.pod(id), &draft).contains(node).then_some(())?;
            self.sit((id, node), &mut draft);
        }
        for index in (0..victims.len()).rev() {
            let homes = homes(&victims[index], &draft);
            homes.iter().for_each(|(id, node)| draft.put(*id, Some(*node)));
            let (near, far): (Vec<Seat>, Vec<Seat>) =
                seats.iter().partition(|(_, node)| homes.iter().any(|(_, home)| home == node));
            let is_spare = near.into_iter().chain(far).all(|(id, node)| {
                draft.without(id, |cache| self.profiles.of(cache.pod(id)).feasible(cache.pod(id), cache).contains(node))
            });
            if is_spare {
                victims.remove(index);
            } else {
                homes.iter().for_each(|(id, _)| draft.put(*id, None));
            }
        }
        if starting.is_some_and(|key| lacking(key, &draft).is_some()) {
            return None;
        }
        drop(draft);
        let is_allowed = Judge::new(&seated, self.profiles.of(&leader), &[], cache)?.allows(&victims, nodes.iter());
        is_allowed.then(|| Seating { seats, victims, clear_by: leaving.iter().map(|(_, by)| *by).max() })
    }
}
