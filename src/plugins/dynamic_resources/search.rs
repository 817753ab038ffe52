//! Finds devices on one node for some claims, by backtracking.

use smallvec::SmallVec;

use crate::{
    cache::{DeviceId, DeviceMatch, DevicePoolId, DeviceUse, Devices},
    model::{ClaimAllocation, ClaimSpec, Device, DeviceRequest, MAX_RESULTS, Node, Share},
};

/// How many times a search may look at a device. That takes a millisecond or two.
pub(super) const MAX_STEPS: usize = 100_000;

/// A device, or a share of one, for a request.
pub(super) struct Pick<'a> {
    pub claim: usize,
    /// The position of the subrequest in `firstAvailable`.
    pub choice: usize,
    pub request: &'a DeviceRequest,
    pub device: &'a Device,
    pub share: Option<Share>,
    slot: usize,
}

/// The positions of the claim and of the request that the search could not get past.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shortage {
    pub claim: usize,
    pub request: usize,
    pub gave_up: bool,
}

/// A device that some request could use, as the picks so far have left it.
struct Slot<'a> {
    id: DeviceId,
    device: &'a Device,
    used: DeviceUse,
    /// One bit for each list of candidates that it is in. Past 64 lists, no two devices count as alike.
    lists: u64,
}

/// The devices for one subrequest, the best first, each with what it would be charged.
struct Candidates<'a> {
    request: &'a DeviceRequest,
    devices: SmallVec<[(usize, Option<Share>); 8]>,
    count: usize,
}

pub(super) struct Search<'a> {
    devices: &'a Devices,
    claims: &'a [&'a ClaimSpec],
    slots: Vec<Slot<'a>>,
    counters_left: Vec<(DevicePoolId, Vec<i128>)>,
    picks: Vec<Pick<'a>>,
    lists: usize,
    furthest: Shortage,
    pub steps_left: usize,
}

/// By claim, by request and by subrequest.
type Wanted<'a> = Vec<Vec<Vec<Candidates<'a>>>>;

impl<'a> Search<'a> {
    pub fn new(devices: &'a Devices, claims: &'a [&'a ClaimSpec], steps: usize) -> Self {
        let (slots, counters_left, picks, lists, furthest) = Default::default();
        Self { devices, claims, slots, counters_left, picks, lists, furthest, steps_left: steps }
    }

    /// The devices of `freed` count as free.
    pub fn run(&mut self, node: &Node, freed: &[&ClaimAllocation]) -> Result<Vec<Pick<'a>>, Shortage> {
        let reaching: SmallVec<[DeviceId; 16]> = self.devices.inventory.reaching(node).collect();
        self.slots.extend(reaching.iter().map(|&id| {
            let inventory = &self.devices.inventory;
            Slot { id, device: &inventory[id].device, used: inventory.used(id).clone(), lists: 0 }
        }));
        self.free(freed);
        let mut wanted = Wanted::new();
        for claim in self.claims {
            let requests = claim.requests.iter();
            wanted.push(
                requests.map(|choices| choices.iter().map(|it| self.candidates(it, &reaching)).collect()).collect(),
            );
        }
        if self.meet(&wanted, 0, 0) {
            Ok(std::mem::take(&mut self.picks))
        } else {
            Err(Shortage { gave_up: self.steps_left == 0, ..self.furthest })
        }
    }

    fn free(&mut self, freed: &[&ClaimAllocation]) {
        let inventory = &self.devices.inventory;
        // A device on another node can draw on the same counters.
        let mut elsewhere = Vec::<(DeviceId, DeviceUse)>::new();
        for result in freed.iter().flat_map(|allocation| allocation.taken()) {
            let Some(id) = inventory.find(&result.device) else { continue };
            let used = if let Some(slot) = self.slots.iter_mut().find(|slot| slot.id == id) {
                &mut slot.used
            } else {
                let position = elsewhere.iter().position(|(own, _)| *own == id).unwrap_or(elsewhere.len());
                elsewhere.extend((position == elsewhere.len()).then(|| (id, inventory.used(id).clone())));
                &mut elsewhere[position].1
            };
            used.charge(result.share.as_ref(), -1);
            if !used.is_used() {
                self.draw(id, -1);
            }
        }
    }

    fn counters_left(&self, pool: DevicePoolId) -> &[i128] {
        let changed = self.counters_left.iter().find(|(own, _)| *own == pool);
        changed.map_or(&self.devices.inventory.pool(pool).counters_left, |(_, left)| left)
    }

    fn draw(&mut self, id: DeviceId, sign: i128) {
        let published = &self.devices.inventory[id];
        if published.draws.is_empty() {
            return;
        }
        let position = self.counters_left.iter().position(|(own, _)| *own == published.pool).unwrap_or_else(|| {
            self.counters_left.push((published.pool, self.counters_left(published.pool).to_vec()));
            self.counters_left.len() - 1
        });
        published.draws.iter().for_each(|(index, amount)| self.counters_left[position].1[*index] -= sign * amount);
    }

    /// Devices with no binding condition come first. Then comes the one that leaves larger gaps alone: the fullest
    /// shareable device, or the smallest partition of the fullest hardware.
    fn rank(&self, slot: usize) -> (bool, i64, i128) {
        let Slot { id, device, used, .. } = &self.slots[slot];
        let published = &self.devices.inventory[*id];
        let (left, totals) =
            (self.counters_left(published.pool), &self.devices.inventory.pool(published.pool).counter_totals);
        let part = |index: usize, amount: i128| 1000 * amount / totals[index].max(1);
        let undrawn = published.draws.iter().map(|(index, _)| part(*index, left[*index]) as i64).min();
        let size = published.draws.iter().map(|(index, amount)| part(*index, *amount)).max();
        (
            !device.binding_conditions.is_empty(),
            used.free_thousandths(device).min(undrawn.unwrap_or(1000)),
            size.unwrap_or(0),
        )
    }

    fn candidates(&mut self, request: &'a DeviceRequest, reaching: &[DeviceId]) -> Candidates<'a> {
        let (mut devices, mut is_blocked, mut slot) = (SmallVec::<[_; 8]>::new(), false, 0);
        let (inventory, bit) = (&self.devices.inventory, 1_u64.checked_shl(self.lists as u32).unwrap_or(0));
        self.lists += 1;
        self.devices.each_match(&request.filter, reaching.iter().copied(), |id, found| {
            let (device, has_fault) = (&inventory[id].device, inventory.pool(inventory[id].pool).fault.is_some());
            if found == DeviceMatch::Matches && !has_fault {
                let is_shared = device.is_shareable && !request.is_admin;
                devices.push((slot, is_shared.then(|| device.share_for(&request.filter.capacities)).flatten()));
                self.slots[slot].lists |= bit;
            }
            // Nobody can say which devices are all, while one may be missing or cannot be judged.
            is_blocked |= has_fault
                || matches!(found, DeviceMatch::SelectorError | DeviceMatch::Unsupported | DeviceMatch::Tainted);
            slot += 1;
        });
        if request.count.is_none() && is_blocked {
            devices.clear();
        }
        let count = request.count.unwrap_or(devices.len().max(1));
        // Picks only take room, so a device that has none now is of no use later.
        devices.retain(|(slot, share)| self.has_room(request, *slot, share.as_ref()));
        devices.sort_by_key(|(slot, _)| self.rank(*slot));
        Candidates { request, devices, count }
    }

    /// Admin access takes no room, but no driver can set up a partition that overlaps one in use.
    fn has_room(&self, request: &DeviceRequest, slot: usize, share: Option<&Share>) -> bool {
        let Slot { id, device, used, .. } = &self.slots[slot];
        let published = &self.devices.inventory[*id];
        let has_counters = |(index, amount): &(usize, i128)| *amount <= self.counters_left(published.pool)[*index];
        (request.is_admin || used.has_room(device, share))
            && (used.is_used() || published.draws.iter().all(has_counters))
    }

    fn picks_of(&self, claim: usize) -> impl Iterator<Item = &Pick<'a>> {
        self.picks.iter().rev().take_while(move |pick| pick.claim == claim)
    }

    fn may_pick(&self, claim: usize, request: &DeviceRequest, (slot, share): &(usize, Option<Share>)) -> bool {
        let device = self.slots[*slot].device;
        // Admin access takes no room, but a claim lists a whole device only once.
        let is_listed =
            self.picks_of(claim).any(|pick| pick.slot == *slot && (request.is_admin || pick.request.is_admin));
        let mut constraints = self.claims[claim].constraints.iter().filter(|it| request.is_among(&it.requests));
        (device.is_shareable || !is_listed)
            && self.has_room(request, *slot, share.as_ref())
            && constraints.all(|constraint| {
                let (value, picks) = (device.attribute(&constraint.attribute), self.picks_of(claim));
                let mut others = picks.filter(|pick| pick.request.is_among(&constraint.requests));
                value.is_some()
                    && others.all(|it| (it.device.attribute(&constraint.attribute) == value) != constraint.is_distinct)
            })
    }

    /// Whether the rest of the search would go the same way with either device.
    fn are_alike(&self, a: usize, b: usize) -> bool {
        let is_plain = |slot: usize| {
            self.devices.inventory[self.slots[slot].id].draws.is_empty()
                && !self.picks.iter().any(|pick| pick.slot == slot && (pick.request.is_admin || pick.share.is_some()))
        };
        let (first, second) = (&self.slots[a], &self.slots[b]);
        let mut attributes = self.claims.iter().flat_map(|claim| &claim.constraints).map(|it| &it.attribute);
        self.lists <= 64
            && (first.lists, &first.used, first.device.is_shareable)
                == (second.lists, &second.used, second.device.is_shareable)
            && (!first.device.is_shareable || first.device.capacities == second.device.capacities)
            && attributes.all(|name| first.device.attribute(name) == second.device.attribute(name))
            && is_plain(a)
            && is_plain(b)
    }

    fn charge_last_pick(&mut self, sign: i32) {
        let Some(pick) = self.picks.last().filter(|pick| !pick.request.is_admin) else { return };
        let Slot { id, used, .. } = &mut self.slots[pick.slot];
        let (id, was_used) = (*id, used.is_used());
        used.charge(pick.share.as_ref(), sign);
        if used.is_used() != was_used {
            self.draw(id, sign.into());
        }
    }

    /// Meets this request and all that follow it.
    fn meet(&mut self, wanted: &Wanted<'a>, claim: usize, request: usize) -> bool {
        let Some(requests) = wanted.get(claim) else { return true };
        let Some(choices) = requests.get(request) else { return self.meet(wanted, claim + 1, 0) };
        self.furthest = self.furthest.max(Shortage { claim, request, gave_up: false });
        let room = MAX_RESULTS - self.picks_of(claim).count();
        let mut fitting = choices.iter().enumerate().filter(|(_, candidates)| candidates.count <= room);
        fitting.any(|(choice, candidates)| self.pick(wanted, [claim, request, choice], 0, candidates.count))
    }

    /// Picks `count` more devices for a subrequest, from its candidates at `from` and after, and goes on to the next request.
    fn pick(&mut self, wanted: &Wanted<'a>, position: [usize; 3], from: usize, count: usize) -> bool {
        let [claim, request, choice] = position;
        if count == 0 {
            return self.meet(wanted, claim, request + 1);
        }
        let Candidates { request, devices, .. } = &wanted[claim][request][choice];
        let open: SmallVec<[usize; 8]> =
            (from..devices.len()).filter(|index| self.may_pick(claim, request, &devices[*index])).collect();
        self.steps_left = self.steps_left.saturating_sub(1 + devices.len() - from);
        let mut failed = SmallVec::<[usize; 8]>::new();
        for &index in open.iter().take((open.len() + 1).saturating_sub(count)) {
            let (slot, share) = devices[index].clone();
            if self.steps_left == 0 {
                return false;
            }
            if failed.iter().any(|other| self.are_alike(*other, slot)) {
                continue;
            }
            self.picks.push(Pick { claim, choice, request, device: self.slots[slot].device, share, slot });
            self.charge_last_pick(1);
            if self.pick(wanted, position, index + 1, count - 1) {
                return true;
            }
            self.charge_last_pick(-1);
            self.picks.pop();
            failed.push(slot);
            self.steps_left = self.steps_left.saturating_sub(failed.len());
        }
        false
    }
}
