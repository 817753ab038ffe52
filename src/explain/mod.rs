//! Why a pod waits, or why it is where it is. The names of the serialized fields are a public format.

mod scores;
mod text;

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use self::scores::{Scores, ask_hook};
use crate::{
    cache::{Cache, NodeId, PodId},
    engine::HookCaller,
    fairness::BuyerAccount,
    model::{Pod, Sym},
    placement::{Diagnosis, Hints, Miss, Party, Planner, Profile, Sale, muster, try_gang},
};

const NEAREST: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
enum State {
    Placed,
    /// It waits, though a node would take it.
    Fits,
    Unschedulable,
    /// Something other than a lack of nodes keeps it waiting.
    Held,
}

/// The nodes that refuse the pod for the same reasons.
#[derive(Serialize)]
struct Group {
    reasons: Vec<String>,
    nodes: Vec<Sym>,
}

/// All that would have to change on one node.
#[derive(Serialize)]
struct Gaps {
    node: Sym,
    gaps: Vec<String>,
}

#[derive(Serialize)]
struct Preemption {
    node: Sym,
    victims: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Explanation {
    pod: String,
    profile: Sym,
    queue: Option<Sym>,
    gang: Option<String>,
    /// That of its queue, in a market.
    account: Option<BuyerAccount>,
    state: State,
    /// Where it is, or would go.
    node: Option<Sym>,
    /// What berth would say of it now.
    message: Option<Sym>,
    /// What its status says.
    condition: Option<String>,
    nodes: usize,
    feasible_nodes: usize,
    refusals: Vec<Group>,
    /// For a placed pod: its own node, if that would no longer take it.
    nearest: Vec<Gaps>,
    preemption: Option<Preemption>,
    /// As it was recorded on a placed pod, or else as it would be.
    auction: Option<Sale>,
    /// Its node first, then the best of the others.
    scores: Vec<Scores>,
    pub notes: Vec<String>,
    #[serde(skip)]
    may_yield_to_eviction: bool,
}

fn name(node: NodeId, cache: &Cache) -> Sym {
    cache.nodes().name(node).clone()
}

/// Looks at the cluster as it would be without the pod.
pub(crate) fn explain(
    id: PodId,
    profile: &mut Profile,
    call_hook: Option<&HookCaller>,
    cache: &mut Cache,
) -> Explanation {
    let (pod, nominated) = (cache.pod(id).clone(), cache.nomination(id).cloned());
    let shown = pod.status.as_ref().and_then(|status| status.condition.as_ref());
    let mut it = Explanation {
        pod: pod.to_string(),
        profile: profile.name.clone(),
        queue: cache.ledger().map(|ledger| ledger.name(ledger.queue_of(&pod)).clone()),
        gang: pod.gang().map(|key| key.name().1.into()),
        account: cache.ledger().and_then(|ledger| Some(ledger.buyer_of(&pod)?.1.clone())),
        state: State::Placed,
        node: pod.node.clone(),
        message: None,
        condition: shown.map(|shown| format!("{}: {}", shown.reason, shown.message)),
        nodes: cache.nodes().existing().len(),
        feasible_nodes: 0,
        refusals: Vec::new(),
        nearest: Vec::new(),
        preemption: None,
        auction: None,
        scores: Vec::new(),
        notes: Vec::new(),
        may_yield_to_eviction: false,
    };
    if pod.node.is_none() {
        it.message = if pod.terminating {
            Some("the pod is being deleted".into())
        } else if profile.gates(&pod) {
            Some("the pod has scheduling gates, and is left alone until they are all removed".into())
        } else {
            pod.shape.unsupported.clone()
        };
        if it.message.is_some() {
            it.state = State::Held;
            return it;
        }
    }
    cache.without(id, |cache| it.look(&pod, nominated.as_ref(), profile, call_hook, cache));
    if pod.node.is_none() {
        it.look_at_party(id, profile, cache);
    }
    if let Some(message) = it.message.clone().filter(|_| it.state == State::Unschedulable && it.preemption.is_none()) {
        let why = Diagnosis::bare(message).heeding_funds(&pod, cache).into_owned();
        it.state = why.held_as.map_or(it.state, |_| State::Held);
        it.message = Some(why.message);
    }
    it
}

impl Explanation {
    fn refuse(&mut self, why: Diagnosis) {
        self.may_yield_to_eviction = why.may_yield_to_eviction();
        let state = if why.held_as.is_some() { State::Held } else { State::Unschedulable };
        (self.state, self.message, self.node) = (state, Some(why.message), None);
        (self.scores, self.auction) = (Vec::new(), None);
        if state == State::Held {
            (self.nearest, self.refusals, self.preemption) = (Vec::new(), Vec::new(), None);
        }
    }

    /// Corrects what was found for the pod alone, by its gang and by what its queue may take back.
    fn look_at_party(&mut self, id: PodId, profile: &mut Profile, cache: &mut Cache) {
        let gang = cache.pod(id).gang().cloned().filter(|_| profile.gangs.is_some());
        let has_queues = profile.has_queues(cache);
        let mustered = gang.as_ref().map_or(Ok(None), |key| {
            let roll = cache.roll(key);
            let can_start = |pod: &Pod| !profile.gates(pod) && pod.shape.unsupported.is_none();
            let ready = roll.unplaced.iter().copied().filter(|id| can_start(cache.pod(*id))).collect();
            muster(key, &roll, ready, false, cache)
        });
        let hints = Hints::default();
        let mut planner = Planner::new(profile, &hints);
        let party = match (mustered, gang) {
            (Err(why), _) => return self.refuse(why),
            (Ok(Some(party)), Some(key)) => match try_gang(&key, &party, &mut planner, false, cache) {
                Ok((seats, price)) => {
                    let seat = seats.iter().find(|(member, _)| *member == id).unwrap_or(&seats[0]).1;
                    self.auction = price.and_then(|price| profile.sale(seat, price, cache));
                    self.node = self.auction.as_ref().map(|_| name(seat, cache)).or(self.node.take());
                    return self.notes.push("its whole gang fits, and the members' nodes depend on one another".into());
                }
                Err(why) => {
                    self.refuse(why);
                    party
                }
            },
            _ if has_queues => Party { members: vec![id], need: 1 },
            _ => return,
        };
        // What the pod could evict alone says nothing of its party.
        self.preemption = None;
        if self.state == State::Unschedulable && self.may_yield_to_eviction {
            self.preemption = planner.make_way(&party, cache).map(|seating| {
                let (_, node) = seating.seats.iter().find(|(member, _)| *member == id).unwrap_or(&seating.seats[0]);
                let victims =
                    seating.victims.iter().flat_map(|unit| &unit.pods).map(|victim| cache.pod(*victim).to_string());
                Preemption { node: name(*node, cache), victims: victims.collect() }
            });
            if let Some(message) = self.message.clone().filter(|_| self.preemption.is_none() && profile.preempts()) {
                let mut why = Diagnosis::bare(message);
                why.add_no_way(has_queues);
                self.message = Some(why.message);
            }
        }
    }

    fn look(
        &mut self,
        pod: &Arc<Pod>,
        nominated: Option<&Sym>,
        profile: &mut Profile,
        call_hook: Option<&HookCaller>,
        cache: &Cache,
    ) {
        let mut feasible = profile.feasible(pod, cache);
        self.feasible_nodes = feasible.len();
        let misses = profile.misses(pod, &feasible, cache);
        let existing = |name: &Sym| cache.nodes().find(name);
        let gaps = |profile: &Profile, miss: &Miss| Gaps {
            node: name(miss.node, cache),
            gaps: profile.gaps(pod, miss, cache),
        };
        let bonus =
            call_hook.and_then(|call_hook| ask_hook(pod, &feasible, profile, call_hook, cache)).unwrap_or_default();
        let subject = if let Some(home) = &pod.node {
            let Some(home) = existing(home) else { return self.notes.push("its node no longer exists".into()) };
            self.nearest.extend(misses.iter().find(|miss| miss.node == home).map(|miss| gaps(profile, miss)));
            home
        } else if let Some(best) = profile.choose(pod, &feasible, cache, &bonus, 0) {
            let node = nominated.and_then(existing).filter(|node| feasible.contains(*node)).unwrap_or(best);
            (self.state, self.node) = (State::Fits, Some(name(node, cache)));
            node
        } else {
            let mut diagnosis = profile.diagnose(pod, cache, &[]);
            self.may_yield_to_eviction = diagnosis.may_yield_to_eviction();
            if diagnosis.held_as.is_some() {
                return self.refuse(diagnosis);
            }
            let has_queues = profile.has_queues(cache);
            let plan = (!has_queues).then(|| profile.preempt(pod, nominated, 1, &mut diagnosis, cache).pop()).flatten();
            self.preemption = plan.map(|plan| Preemption {
                node: name(plan.node, cache),
                victims: plan.victims.iter().map(|victim| cache.pod(*victim).to_string()).collect(),
            });
            (self.state, self.message) = (State::Unschedulable, Some(diagnosis.message));
            self.nearest = misses.iter().take(NEAREST).map(|miss| gaps(profile, miss)).collect();
            return self.group(&misses, cache);
        };
        self.group(&misses, cache);
        feasible.set(subject, true);
        self.score(pod, subject, &feasible, &bonus, profile, cache);
    }

    fn group(&mut self, misses: &[Miss], cache: &Cache) {
        let mut groups = BTreeMap::<Vec<String>, Vec<Sym>>::new();
        for miss in misses {
            groups.entry(miss.reasons().map(Into::into).collect()).or_default().push(name(miss.node, cache));
        }
        self.refusals = groups.into_iter().map(|(reasons, nodes)| Group { reasons, nodes }).collect();
        self.refusals.sort_by_key(|group| std::cmp::Reverse(group.nodes.len()));
    }
}
