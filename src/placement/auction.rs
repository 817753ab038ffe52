//! The sale of a pod to a node, or of a gang to a rack. The lowest ask wins, at the price of the second lowest.

use serde::Serialize;

use super::{Party, Planner, Profile, Seat, seating::Means};
use crate::{
    cache::{Cache, NodeId, NodeSet},
    model::{Pod, Sym},
    plugins::{AuctionRules, FormulaScore},
};

/// Past this much `Planner::work`, racks are passed over that would only rarely do better than those that were tried.
const THOROUGH: usize = 20_000;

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

/// A rack's cheapest way to hold a party. The better offer is the lesser.
#[derive(PartialEq, PartialOrd)]
struct RackOffer {
    is_away_from_gang: bool,
    /// How many members are on nodes that have no ask.
    unpriced: usize,
    total: f64,
    rack: Sym,
    seats: Vec<Seat>,
}

impl RackOffer {
    fn price(&self) -> Option<f64> {
        (self.unpriced == 0).then_some(self.total)
    }
}

impl Profile {
    pub(super) fn auctioneer(&mut self) -> Option<&mut FormulaScore> {
        self.formula_scores
            .iter_mut()
            .map(|(_, formula_score)| formula_score)
            .find(|formula_score| formula_score.auction.is_some())
    }

    /// The rules, if the profile has both gangs and an auction.
    pub(super) fn gang_auction(&mut self) -> Option<AuctionRules> {
        self.gangs?;
        self.auctioneer()?.auction.clone()
    }

    /// `None` if there is no auction.
    pub fn sale(&mut self, node: NodeId, price: f64, cache: &Cache) -> Option<Sale> {
        let rack = self.auctioneer()?.auction.as_ref()?.rack_of(node, cache);
        Some(Sale { rack, price: (price * 1e6).round() / 1e6 + 0.0 })
    }

    /// The sale to one of the `feasible` nodes, if that has an ask. Where other scores chose it, the price is its own ask.
    pub fn sell(&mut self, pod: &Pod, node: NodeId, feasible: &NodeSet, cache: &Cache) -> Option<Sale> {
        let formula_score = self.auctioneer()?;
        let (own, mut others) = (formula_score.read(pod, feasible, cache).value(node)?, feasible.clone());
        others.set(node, false);
        let price = formula_score.read(pod, &others, cache).best().map_or(own, |next| next.max(own));
        self.sale(node, price, cache)
    }

    /// Narrows the nodes to the racks of the pod's gang, if those have any of them.
    pub fn prefer_home(&mut self, pod: &Pod, feasible: &mut NodeSet, cache: &Cache) {
        let home = self.gang_auction().and_then(|rules| rules.home(pod, cache));
        home.filter(|home| home.overlaps(feasible)).into_iter().for_each(|home| feasible.intersect(&home));
    }
}

impl Planner<'_> {
    fn within<T>(&mut self, rack: NodeSet, plan: impl FnOnce(&mut Self) -> T) -> T {
        self.rack = Some(rack);
        let planned = plan(self);
        self.rack = None;
        planned
    }

    /// Each member pays the ask of its node as the members before it have left that.
    fn offer(&mut self, party: &Party, rack: &NodeSet, rules: &AuctionRules, cache: &mut Cache) -> Option<RackOffer> {
        let is_away_from_gang = rules.home(cache.pod(party.members[0]), cache).is_some_and(|home| !home.overlaps(rack));
        let ways = [Means::Cheapest].into_iter().chain((!party.is_uniform(cache)).then_some(Means::TightFit));
        let offers = ways.filter_map(|means| {
            let (seats, _) =
                self.within(rack.clone(), |planner| planner.seat(party, means, &mut cache.draft())).ok()?;
            let (mut draft, mut unpriced, mut total) = (cache.draft(), 0, 0.0);
            for &(id, node) in &seats {
                let (pod, state) = (draft.pod(id), &draft.nodes()[node]);
                match self
                    .profiles
                    .of(pod)
                    .auctioneer()
                    .and_then(|formula_score| formula_score.formula.evaluate(pod, state).ok())
                {
                    Some(ask) => total += ask,
                    None => unpriced += 1,
                }
                draft.put(id, Some(node));
            }
            Some(RackOffer { is_away_from_gang, unpriced, total, rack: rules.rack_of(seats[0].1, &draft), seats })
        });
        offers.reduce(|best, other| if other < best { other } else { best })
    }

    /// The racks that could take some member, each with the lowest ask there, cheapest first.
    fn bidders(&mut self, party: &Party, rules: &AuctionRules, cache: &mut Cache) -> Vec<(f64, NodeSet)> {
        let (mut draft, mut open) = (cache.draft(), NodeSet::default());
        party.members.iter().for_each(|id| _ = draft.unnominate(*id));
        for pod in party.members.iter().map(|id| draft.pod(*id)) {
            open.unite(&self.profiles.of(pod).feasible(pod, &draft));
        }
        let first = draft.pod(party.members[0]);
        let Some(formula_score) = self.profiles.of(first).auctioneer() else { return Vec::new() };
        let asks = formula_score.read(first, &open, &draft);
        let lowest =
            |rack: &NodeSet| rack.and(&open).iter().filter_map(|node| asks.value(node)).fold(f64::INFINITY, f64::min);
        let mut racks: Vec<_> = rules.racks(&open, &draft).into_iter().map(|rack| (lowest(&rack), rack)).collect();
        racks.sort_by(|a, b| a.0.total_cmp(&b.0));
        racks
    }

    /// Seats for the members that the party needs, and the price, in the cheapest rack that could hold all its members;
    /// else in the cheapest that holds those; else, if that is allowed, across racks.
    pub(super) fn auction(&mut self, party: &Party, cache: &mut Cache) -> Option<(Vec<Seat>, Option<f64>)> {
        let rules = self.profiles.of(cache.pod(party.members[0])).gang_auction()?;
        let (bidders, mut offers) = (self.bidders(party, &rules, cache), Vec::<RackOffer>::new());
        let whole = Party { members: party.members.clone(), need: party.members.len() };
        for party in [&whole].into_iter().chain((party.need < whole.need).then_some(party)) {
            for (lowest, rack) in &bidders {
                // The bound holds unless asks differ by member, or fall as a node fills.
                let is_beaten =
                    offers.get(1).and_then(RackOffer::price).is_some_and(|second| second <= lowest * party.need as f64);
                if is_beaten && self.work > THOROUGH {
                    break;
                }
                if let Some(offer) = self.offer(party, rack, &rules, cache) {
                    offers.insert(offers.partition_point(|other| *other < offer), offer);
                    offers.truncate(2);
                }
            }
            if !offers.is_empty() {
                break;
            }
        }
        if offers.is_empty() && rules.spans_racks {
            offers.extend(self.offer(party, &cache.nodes().existing().clone(), &rules, cache));
        }
        let (second, mut best) = (offers.get(1).and_then(RackOffer::price), offers.into_iter().next()?);
        best.seats.truncate(party.need);
        let price = best.price().map(|own| own.max(second.unwrap_or(own)));
        Some((best.seats, price))
    }

    /// The plan that takes the fewest pods. For a gang that has to stay in one rack, it is made for each.
    pub(super) fn least_harmful<T>(
        &mut self,
        party: &Party,
        cache: &mut Cache,
        mut plan: impl FnMut(&mut Self, &mut Cache) -> Option<(usize, T)>,
    ) -> Option<T> {
        let rules = self.profiles.of(cache.pod(party.members[0])).gang_auction();
        let Some(rules) = rules.filter(|rules| !rules.spans_racks && party.need > 1) else {
            return plan(self, cache).map(|(_, plan)| plan);
        };
        let promised: NodeSet =
            party.members.iter().filter_map(|id| cache.nodes().id(cache.nomination(*id)?)).collect();
        let home = rules.home(cache.pod(party.members[0]), cache);
        let mut racks = rules.racks(home.as_ref().unwrap_or(cache.nodes().existing()), cache);
        racks.sort_by_cached_key(|rack| {
            (!rack.overlaps(&promised), rack.iter().next().map(|node| rules.rack_of(node, cache)))
        });
        let mut best: Option<(usize, T)> = None;
        for rack in racks {
            if best.is_some() && self.work > THOROUGH {
                break;
            }
            let found = self.within(rack, |planner| plan(planner, cache));
            best = best.into_iter().chain(found).min_by_key(|(harm, _)| *harm);
        }
        best.map(|(_, plan)| plan)
    }
}
