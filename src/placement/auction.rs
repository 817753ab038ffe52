//! The sale of a pod to a node, or of a gang to a rack. The lowest ask wins, at the price of the second lowest.

use serde::Serialize;

use super::{Placer, PodSet, Profile, Work, gang_placement::Strategy};
use crate::{
    cache::{Cache, NodeId, NodeSet, PodId, TopologyDomain},
    fairness::Amounts,
    framework::{Assignment, AuctionRules, ClusterState, FormulaScore},
    model::{Pod, Sym},
};

/// The names of the serialized fields are a public format.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Sale {
    pub rack: Sym,
    pub price: f64,
}

const RACK: &str = "berth.dev/auction-rack";
const PRICE: &str = "berth.dev/auction-price";

impl Sale {
    /// The annotations that record it.
    pub fn record(&self, node: &Sym) -> [(Sym, Sym); 3] {
        [("berth.dev/auction-winner", &**node), (RACK, &self.rack), (PRICE, &self.price.to_string())]
            .map(|(key, value)| (key.into(), value.into()))
    }

    pub fn recorded(pod: &Pod) -> Option<Self> {
        let [rack, price] = [RACK, PRICE].map(|key| pod.annotations.get(&key.into()));
        Some(Self { rack: rack?.clone(), price: price?.parse().ok()? })
    }
}

pub(super) struct GangSale {
    pub assignments: Vec<(PodId, Assignment)>,
    /// `None` if some member's node has no ask.
    pub price: Option<f64>,
}

/// A rack's cheapest way to hold a gang.
struct RackOffer {
    is_away_from_gang: bool,
    /// How many members are on nodes that have no ask.
    unpriced: usize,
    total: f64,
    rack: Sym,
    assignments: Vec<(PodId, Assignment)>,
}

impl RackOffer {
    fn price(&self) -> Option<f64> {
        (self.unpriced == 0).then_some(self.total)
    }

    fn beats(&self, other: &Self) -> bool {
        let terms = |it: &Self| (it.is_away_from_gang, it.unpriced, it.total, it.rack.clone());
        terms(self) < terms(other)
    }
}

/// False if the rack's free room is too little even for the smallest members that the gang needs.
fn may_hold(rack: &TopologyDomain, pods: &PodSet, cache: &Cache) -> bool {
    let demands = || pods.members.iter().map(|id| &*cache.pod(*id).shape.demand);
    Amounts::from_iter(demands()).iter().all(|(name, _)| {
        let least = demands().map(|demand| demand.takes_plainly(name)).min().unwrap_or(0);
        rack.free(name, cache.nodes()).is_none_or(|free| free >= i128::from(least) * pods.need as i128)
    })
}

impl Profile {
    pub(super) fn auction_formula(&mut self) -> Option<&mut FormulaScore> {
        self.formula_scores.iter_mut().map(|(_, formula)| formula).find(|formula| formula.auction.is_some())
    }

    /// The rules, if the profile has both gangs and an auction.
    pub fn gang_auction(&mut self) -> Option<AuctionRules> {
        self.gangs.as_ref()?;
        self.auction_formula()?.auction.clone()
    }

    /// `None` if there is no auction.
    pub fn sale(&mut self, node: NodeId, price: f64, cache: &Cache) -> Option<Sale> {
        let rack = self.auction_formula()?.auction.as_ref()?.rack_of(node, cache);
        Some(Sale { rack, price: (price * 1e6).round() / 1e6 + 0.0 })
    }

    /// The sale to one of the `feasible` nodes, if that has an ask. Where other scores chose it, the price is its own ask.
    pub fn sell(&mut self, pod: &Pod, node: NodeId, feasible: &NodeSet, cache: &Cache) -> Option<Sale> {
        let formula = self.auction_formula()?;
        let (own, mut others) = (formula.read(pod, feasible, cache).value(node)?, feasible.clone());
        others.set(node, false);
        let price = formula.read(pod, &others, cache).best().map_or(own, |next| next.max(own));
        self.sale(node, price, cache)
    }

    /// Narrows the nodes to the racks of the pod's gang, if those have any of them.
    pub(super) fn prefer_racks_of_gang(&mut self, pod: &Pod, feasible: &mut NodeSet, cache: &Cache) {
        let racks = self.gang_auction().and_then(|rules| rules.racks_of_gang(pod, cache));
        racks.filter(|racks| racks.overlaps(feasible)).into_iter().for_each(|racks| feasible.intersect(&racks));
    }
}

impl Placer<'_> {
    /// Each member pays the ask of its node as the members before it have left that.
    fn offer(
        &mut self,
        pods: &PodSet,
        rack: &NodeSet,
        rules: &AuctionRules,
        cluster: &mut ClusterState,
    ) -> Option<RackOffer> {
        let racks_of_gang = rules.racks_of_gang(cluster.pod(pods.leader()), cluster);
        let is_away_from_gang = racks_of_gang.is_some_and(|racks| !racks.overlaps(rack));
        let mut best = None::<RackOffer>;
        for strategy in
            [Strategy::LowestAsk].into_iter().chain((!pods.is_uniform(cluster)).then_some(Strategy::TightestFit))
        {
            let Ok(assignments) = self.place_members(pods, strategy, &|_| Some(rack.clone()), cluster) else {
                continue;
            };
            let (mut draft, mut unpriced, mut total) = (cluster.draft(), 0, 0.0);
            for (id, assignment) in &assignments {
                let (pod, state) = (draft.pod(*id), &draft.nodes()[assignment.node]);
                match self.profiles.of(pod).auction_formula().and_then(|asks| asks.formula.evaluate(pod, state).ok()) {
                    Some(ask) => total += ask,
                    None => unpriced += 1,
                }
                draft.assign(*id, assignment);
            }
            let rack = rules.rack_of(assignments[0].1.node, &draft);
            let offer = RackOffer { is_away_from_gang, unpriced, total, rack, assignments };
            if best.as_ref().is_none_or(|best| offer.beats(best)) {
                best = Some(offer);
            }
        }
        best
    }

    /// The racks that might hold the gang, each with the lowest ask there, cheapest first.
    fn bidders(&mut self, pods: &PodSet, rules: &AuctionRules, cluster: &mut ClusterState) -> Vec<(f64, NodeSet)> {
        let (mut draft, mut open) = (cluster.draft(), NodeSet::default());
        pods.members.iter().for_each(|id| _ = draft.unreserve(*id));
        pods.members.iter().for_each(|id| open.unite(&self.feasible(*id, None, &draft)));
        let leader = draft.pod(pods.leader());
        let Some(formula) = self.profiles.of(leader).auction_formula() else { return Vec::new() };
        let (asks, topology) = (formula.read(leader, &open, &draft), rules.racks(&draft));
        let lowest =
            |rack: &NodeSet| rack.and(&open).iter().filter_map(|node| asks.value(node)).fold(f64::INFINITY, f64::min);
        let roomy = topology.domains(0, &open).into_iter().filter(|rack| may_hold(rack, pods, &draft));
        let mut racks = Vec::from_iter(roomy.map(|rack| (lowest(&rack.nodes), rack.nodes.clone())));
        racks.sort_by(|a, b| a.0.total_cmp(&b.0));
        racks
    }

    /// Nodes for the members that the gang needs, and the price, in the cheapest rack that could hold all its members;
    /// else in the cheapest that holds those; else, if that is allowed, across racks.
    pub(super) fn auction(&mut self, pods: &PodSet, cluster: &mut ClusterState) -> Option<GangSale> {
        let rules = self.profiles.of(cluster.pod(pods.leader())).gang_auction()?;
        let (bidders, mut offers) = (self.bidders(pods, &rules, cluster), Vec::<RackOffer>::new());
        let all = PodSet { need: pods.members.len(), tried: pods.members.len(), ..pods.clone() };
        for pods in [&all].into_iter().chain((pods.need < all.need).then_some(pods)) {
            for (lowest, rack) in &bidders {
                // The bound holds unless asks differ by member, or fall as a node fills.
                let is_beaten =
                    offers.get(1).and_then(RackOffer::price).is_some_and(|second| second <= lowest * pods.need as f64);
                if is_beaten && self.work > Work::THOROUGH {
                    break;
                }
                if let Some(offer) = self.offer(pods, rack, &rules, cluster) {
                    offers.insert(offers.partition_point(|other| other.beats(&offer)), offer);
                    offers.truncate(2);
                }
            }
            if !offers.is_empty() {
                break;
            }
        }
        if offers.is_empty() && rules.spans_racks {
            offers.extend(self.offer(pods, &cluster.nodes().existing().clone(), &rules, cluster));
        }
        let (second, mut best) = (offers.get(1).and_then(RackOffer::price), offers.into_iter().next()?);
        best.assignments.truncate(pods.need);
        let price = best.price().map(|own| own.max(second.unwrap_or(own)));
        Some(GangSale { assignments: best.assignments, price })
    }
}
