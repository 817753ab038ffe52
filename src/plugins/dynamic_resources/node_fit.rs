//! Whether a pod's needs can be met on one node, as it is or as other pods are supposed to come and go.

use super::{
    needs::Needs,
    search::{MAX_STEPS, Search, Shortage},
};
use crate::{
    cache::{Cache, DeviceMatch, NodeId},
    framework::WhatIf,
    model::{ClaimAllocation, ClaimSpec, DeviceRequest, Pod, ResourceName, Sym, Uid},
};

/// Why a node will not do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Misfit<'a> {
    /// A claim is allocated for other nodes.
    Elsewhere,
    /// The node's device plugin has too little of this.
    Insufficient(&'a ResourceName),
    Short(Shortage),
}

/// What keeps a node from a pod, and how good its devices are if nothing does.
pub(super) type Fit<'a> = Result<Preference, Misfit<'a>>;

/// A pod would rather have a lower one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Preference {
    /// The sum of the positions of the subrequests that were met.
    later_choices: usize,
    has_binding_conditions: bool,
}

pub(super) struct NodeFit<'a> {
    pub pod: &'a Pod,
    pub needs: Needs<'a>,
    pub cache: &'a Cache,
    node: NodeId,
    gone: Vec<&'a Pod>,
    expected: Vec<Pod>,
    frees_abandoned: bool,
}

impl<'a> NodeFit<'a> {
    pub fn new(pod: &'a Pod, needs: Needs<'a>, cache: &'a Cache) -> Self {
        Self { pod, needs, cache, node: NodeId(0), gone: Vec::new(), expected: Vec::new(), frees_abandoned: false }
    }

    /// The allocations that would be free: a claim's, if all that holds it goes and the pod does not need it.
    fn freed(&self) -> Vec<&'a ClaimAllocation> {
        let (cache, claims) = (self.cache, &self.cache.devices().claims);
        let mut freed = Vec::new();
        freed.extend(cache.claims_being_freed(self.node).filter(|_| self.frees_abandoned).map(|(claim, _)| claim));
        for (_, claim) in self.gone.iter().flat_map(|pod| claims.related_to(&pod.uid)) {
            let goes = |uid: &Uid| self.gone.iter().any(|pod| pod.uid == *uid) || cache.is_gone_from(claim, uid);
            if claim.holders().all(goes) && !freed.iter().any(|other| std::ptr::eq(*other, claim)) {
                freed.push(claim);
            }
        }
        let is_needed =
            |allocation: &ClaimAllocation| self.needs.allocated.iter().any(|(_, own)| own.has_same_devices(allocation));
        freed
            .into_iter()
            .flat_map(|claim| &claim.counted)
            .map(|allocation| &**allocation)
            .filter(|it| !is_needed(it))
            .collect()
    }

    fn plugin_shortage(&self) -> Option<&'a ResourceName> {
        let state = &self.cache.nodes()[self.node];
        let asked = self.pod.shape.demand.devices.iter().flat_map(|devices| &devices.extended);
        let is_short = |(name, amount, _): &&(ResourceName, i64, Sym)| {
            let takes = |pod: &Pod| i128::from(pod.shape.demand.takes(name));
            let shifted =
                self.expected.iter().map(takes).sum::<i128>() - self.gone.iter().map(|pod| takes(pod)).sum::<i128>();
            let level = state.room.level(name);
            level.requested + shifted + i128::from(*amount) > level.allocatable.into()
        };
        asked.filter(|(name, ..)| state.node.reported().get(name) > 0).find(is_short).map(|(name, ..)| name)
    }

    /// The pools that a claim could have devices from on the node.
    fn pools_of(&self, spec: &ClaimSpec) -> Vec<usize> {
        let (devices, mut pools) = (self.cache.devices(), Vec::new());
        for DeviceRequest { filter, .. } in spec.requests.iter().flatten().filter(|request| !request.is_admin) {
            devices.each_match(filter, devices.inventory.reaching(&self.cache.nodes()[self.node].node), |id, found| {
                pools.extend((found == DeviceMatch::Matches).then(|| devices.inventory[id].pool));
            });
        }
        pools.dedup();
        pools
    }

    /// The verdict on the node that was last visited. The search takes its steps from `steps`.
    pub fn fit(&self, steps: &mut usize) -> Fit<'a> {
        let node = &self.cache.nodes()[self.node].node;
        let is_usable = |it: &ClaimAllocation| {
            it.nodes.matches(node) && it.results.iter().all(|result| node.can_skip(&result.skipped_operations))
        };
        if !self.needs.allocated.iter().all(|(_, allocation)| is_usable(allocation)) {
            return Err(Misfit::Elsewhere);
        }
        if let Some(name) = self.plugin_shortage() {
            return Err(Misfit::Insufficient(name));
        }
        let extended = self.needs.extended_claim(node);
        let own = Vec::from_iter(self.needs.specs(extended.as_ref()));
        if own.is_empty() {
            return Ok(Preference::default());
        }

        // The claims of the pods that room is kept for are met first, if they could take what this pod's could.
        let others = Vec::from_iter(self.expected.iter().map(|pod| Needs::expected_of(pod, self.cache)));
        let others_extended = Vec::from_iter(others.iter().filter_map(|needs| needs.extended_claim(node)));
        let mut named = Vec::from_iter(self.needs.unallocated.iter().flat_map(|claim| &claim.name));
        let mut claims = Vec::from_iter(&others_extended);
        for claim in others.iter().flat_map(|needs| &needs.unallocated) {
            if claim.name.as_ref().is_none_or(|name| !named.contains(&name)) {
                named.extend(&claim.name);
                claims.push(claim.spec);
            }
        }
        if !claims.is_empty() {
            let own_pools = Vec::from_iter(own.iter().flat_map(|spec| self.pools_of(spec)));
            claims.retain(|spec| self.pools_of(spec).iter().any(|pool| own_pools.contains(pool)));
        }
        let first_own = claims.len();
        claims.extend(own);

        let mut search = Search::new(self.cache.devices(), &claims, *steps);
        let found = search.run(node, &self.freed());
        *steps = search.steps_left;
        let picks = found.map_err(|shortage| match shortage.claim.checked_sub(first_own) {
            Some(claim) => Misfit::Short(Shortage { claim, ..shortage }),
            None => Misfit::Short(Shortage { claim: 0, request: 0, ..shortage }),
        })?;
        let by_request = picks.chunk_by(|a, b| std::ptr::eq(a.request, b.request));
        Ok(Preference {
            later_choices: by_request.map(|picks| picks[0].choice).sum(),
            has_binding_conditions: picks.iter().any(|pick| !pick.device.binding_conditions.is_empty()),
        })
    }

    /// The verdict on a node as it is.
    pub fn fit_on(&mut self, node: NodeId, steps: &mut usize) -> Fit<'a> {
        self.visit(node);
        self.fit(steps)
    }

    /// The alias of the claim that is short, or `None` for that of the extended resources, and the ways to meet its request.
    pub fn short_request(
        &self,
        Shortage { claim, request, .. }: Shortage,
        node: NodeId,
    ) -> (Option<&'a Sym>, Vec<DeviceRequest>) {
        if let Some(claim) = self.needs.unallocated.get(claim) {
            return (Some(claim.alias), claim.spec.requests.get(request).cloned().unwrap_or_default());
        }
        let mut extended = self.needs.extended_on(&self.cache.nodes()[node].node);
        (None, Vec::from_iter(extended.nth(request).map(|(_, request)| request.clone())))
    }

    /// The reason that is counted for a node.
    pub fn reason(&self, misfit: Misfit, node: NodeId) -> String {
        let shortage = match misfit {
            Misfit::Elsewhere => return "resourceclaim not available on the node".into(),
            Misfit::Insufficient(name) => return format!("Insufficient {name}"),
            Misfit::Short(shortage) => shortage,
        };
        let (alias, choices) = self.short_request(shortage, node);
        if let Some((alias, request)) = alias.zip(choices.first()) {
            let what = if shortage.gave_up { "the search gave up at" } else { "no devices for" };
            return format!("cannot allocate all claims ({what} request {:?} of claim {alias:?})", request.parent());
        }
        let asked = self.needs.extended_on(&self.cache.nodes()[node].node).nth(shortage.request);
        asked.map_or("cannot allocate all claims".into(), |(asked, _)| format!("Insufficient {}", asked.resource))
    }
}

impl WhatIf for NodeFit<'_> {
    fn visit(&mut self, node: NodeId) {
        (self.node, self.frees_abandoned) = (node, false);
        self.gone.clear();
        self.expected.clear();
    }

    fn shift(&mut self, other: &Pod, sign: i32) {
        if other.shape.demand.devices.is_none() && other.claims.is_none() {
            return;
        }
        let resident = self.cache.pod_id(&other.uid).filter(|id| self.cache.node_of(*id) == Some(self.node));
        match resident {
            Some(id) if sign < 0 => self.gone.push(self.cache.pod(id)),
            Some(_) => self.gone.retain(|pod| pod.uid != other.uid),
            None if sign > 0 => self.expected.push(other.clone()),
            None => self.expected.retain(|pod| pod.uid != other.uid),
        }
    }

    fn free_abandoned(&mut self) {
        self.frees_abandoned = true;
    }

    fn object(&self, say: &mut dyn FnMut(&str)) {
        if let Err(misfit) = self.fit(&mut MAX_STEPS.clone()) {
            say(&self.reason(misfit, self.node));
        }
    }
}
