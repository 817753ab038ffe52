//! What a pod needs of devices, as its claims stand.

use std::sync::Arc;

use crate::{
    cache::{Cache, ClaimState},
    model::{
        Allocation, ClaimAllocation, ClaimSpec, DeviceFilter, DeviceRequest, ExtendedRequest, MAX_CONSUMERS,
        MAX_RESULTS, Name, Node, Pod, PodClaim, Reason, Shared, Sym,
    },
};

/// Why a pod can go to no node, whichever are added.
pub(super) struct Obstacle(pub Reason, pub String);

fn wait(message: String) -> Obstacle {
    Obstacle(Reason::WaitingForClaim, message)
}

pub(super) struct UnallocatedClaim<'a> {
    /// Its name among the pod's claims.
    pub alias: &'a Sym,
    /// `None` for a claim that has yet to be made from its template.
    pub name: Option<Name>,
    pub spec: &'a ClaimSpec,
}

#[derive(Default)]
pub(super) struct Needs<'a> {
    pub unallocated: Vec<UnallocatedClaim<'a>>,
    pub allocated: Vec<(Name, &'a Arc<ClaimAllocation>)>,
    /// The containers' requests for resources that a class backs, each as a claim would have it.
    pub extended: Vec<(&'a ExtendedRequest, DeviceRequest)>,
}

fn extended_requests<'a>(pod: &'a Pod, cache: &Cache) -> Vec<(&'a ExtendedRequest, DeviceRequest)> {
    let as_device_request = |asked: &'a ExtendedRequest| {
        let class = cache.devices().class_behind(&asked.resource)?.clone();
        let filter = Shared::new(DeviceFilter { class, ..DeviceFilter::default() });
        Some((
            asked,
            DeviceRequest {
                name: asked.name.clone(),
                count: Some(asked.count),
                is_admin: false,
                filter,
                tolerations: None,
            },
        ))
    };
    pod.shape.extended_requests.iter().filter_map(as_device_request).collect()
}

fn missing_claim(entry: &PodClaim, cache: &Cache) -> Obstacle {
    let devices = cache.devices();
    let what = match (&entry.claim, &entry.template) {
        (Some(name), _) => format!("resourceclaim {name:?} not found"),
        (None, template) => {
            format!("no claim has been made from resourceclaimtemplate {:?} yet", template.clone().unwrap_or_default())
        }
    };
    let hint = "; berth sees no objects of resource.k8s.io/v1, which Kubernetes serves from 1.34";
    wait(format!("{what}{}", if devices.is_empty() { hint } else { "" }))
}

fn check_spec(alias: &Sym, spec: &ClaimSpec, cache: &Cache) -> Result<(), Obstacle> {
    if let Some(why) = &spec.unsupported {
        return Err(Obstacle(Reason::Unsupported, format!("claim {alias:?}: {why}")));
    }
    let fewest = |choices: &Vec<DeviceRequest>| choices.iter().map(|it| it.count.unwrap_or(1)).min().unwrap_or(0);
    let count = spec.requests.iter().map(fewest).fold(0, usize::saturating_add);
    if count > MAX_RESULTS {
        let message = format!("claim {alias:?} asks for {count} devices, and one claim can have at most {MAX_RESULTS}");
        return Err(Obstacle(Reason::Unsupported, message));
    }
    let devices = cache.devices();
    for choices in &spec.requests {
        let describe = |request: &DeviceRequest| format!("request {:?} of claim {alias:?}", request.name);
        if let Some(request) = choices.iter().find(|request| devices.class(&request.filter.class).is_none()) {
            return Err(wait(format!("{}: deviceclass {:?} not found", describe(request), request.filter.class)));
        }
    }
    Ok(())
}

/// The error of a selector that keeps every device in the cluster from a request, with the name of that request.
pub(super) fn selector_error(claim: &UnallocatedClaim, cache: &Cache) -> Option<String> {
    claim.spec.requests.iter().find_map(|choices| {
        let summaries =
            Vec::from_iter(choices.iter().map(|request| (request, cache.devices().summary(&request.filter))));
        let (request, error) =
            summaries.iter().find_map(|(request, summary)| Some((request, summary.error.as_ref()?)))?;
        let matches_none = summaries.iter().all(|(_, summary)| !summary.matches_any);
        matches_none.then(|| format!("request {:?} of claim {:?}: {error}", request.name, claim.alias))
    })
}

fn claim_of<'a>(entry: &PodClaim, pod: &Pod, cache: &'a Cache) -> Option<(Name, &'a ClaimState)> {
    let name = (pod.namespace().clone(), entry.claim.clone()?);
    let state = cache.devices().claims.get(&name).filter(|state| state.object.is_some())?;
    Some((name, state))
}

impl<'a> Needs<'a> {
    /// Those of a pod that may be given a node now.
    pub fn of(pod: &'a Pod, cache: &'a Cache) -> Result<Self, Obstacle> {
        let own = cache.pod_id(&pod.uid).map_or(&[][..], |id| cache.allocations(id));
        let own = Vec::from_iter(
            own.iter().filter_map(|it| if let Allocation::Devices(own) = it { Some(own) } else { None }),
        );
        if !own.is_empty() {
            let allocated = own.into_iter().map(|own| (own.claim.clone(), &own.allocation)).collect();
            return Ok(Self { allocated, ..Self::default() });
        }
        if cache.are_devices_down() {
            return Err(wait("berth cannot read the objects of resource.k8s.io just now; its /readyz says why".into()));
        }
        if pod.node.is_none() {
            pod.resource_claims().iter().try_for_each(|entry| Self::check_claim(entry, pod, cache))?;
            if let Some((left, _)) = cache.devices().claims.extended_of(&pod.uid).next() {
                return Err(wait(format!("resourceclaim {:?} of an earlier attempt is being removed", left.name.1)));
            }
        }
        let needs = Self::expected_of(pod, cache);
        needs.unallocated.iter().try_for_each(|claim| check_spec(claim.alias, claim.spec, cache))?;
        Ok(needs)
    }

    fn check_claim(entry: &PodClaim, pod: &Pod, cache: &Cache) -> Result<(), Obstacle> {
        let found = claim_of(entry, pod, cache).and_then(|(name, state)| Some((name.1, state, state.object.as_ref()?)));
        let (name, state, claim) = found.ok_or_else(|| missing_claim(entry, cache))?;
        let is_full = || {
            let others = std::collections::BTreeSet::from_iter(state.holders().filter(|uid| **uid != pod.uid));
            others.len() >= MAX_CONSUMERS
        };
        let fault = match () {
            () if claim.deleting => "is being deleted",
            () if entry.template.is_some() && claim.controller.as_ref() != Some(&pod.uid) => {
                "was not created for the pod"
            }
            () if state.is_changing() => "is being released",
            () if is_full() => "is reserved for as many pods as a claim can be",
            () => return Ok(()),
        };
        Err(wait(format!("resourceclaim {name:?} {fault}")))
    }

    /// Those of a pod that room is kept for, as far as they are known.
    ///
    /// A running pod stands for its replacement, which gets new claims from the same templates.
    pub fn expected_of(pod: &'a Pod, cache: &'a Cache) -> Self {
        let mut needs = Self { extended: extended_requests(pod, cache), ..Self::default() };
        let known = pod.shape.demand.devices.iter().flat_map(|devices| &devices.claims);
        for entry in pod.resource_claims() {
            let found = claim_of(entry, pod, cache);
            let is_new = pod.node.is_some() && entry.template.is_some();
            let allocation = found.as_ref().and_then(|(_, state)| state.allocation()).filter(|_| !is_new);
            let name = found.map(|(name, _)| name);
            let mut listed =
                needs.allocated.iter().map(|(name, _)| name).chain(needs.unallocated.iter().flat_map(|it| &it.name));
            if listed.any(|other| Some(other) == name.as_ref()) {
                continue;
            }
            if let Some(allocated) = name.clone().zip(allocation) {
                needs.allocated.push(allocated);
            } else if let Some((alias, spec)) = known.clone().find(|(alias, _)| *alias == entry.alias) {
                needs.unallocated.push(UnallocatedClaim { alias, name, spec });
            }
        }
        needs
    }

    /// Those of the containers' requests that devices have to meet on a node. Its device plugin meets the rest.
    pub fn extended_on(&self, node: &Node) -> impl Iterator<Item = &(&'a ExtendedRequest, DeviceRequest)> {
        self.extended.iter().filter(|(asked, _)| node.reported().get(&asked.resource) == 0)
    }

    /// The claim for those, unless there are none.
    pub fn extended_claim(&self, node: &Node) -> Option<ClaimSpec> {
        let requests = Vec::from_iter(self.extended_on(node).map(|(_, request)| vec![request.clone()]));
        (!requests.is_empty()).then(|| ClaimSpec { requests, ..ClaimSpec::default() })
    }

    /// The claims to allocate on a node. That for extended resources is the last.
    pub fn specs<'b>(&'b self, extended: Option<&'b ClaimSpec>) -> impl Iterator<Item = &'b ClaimSpec> {
        self.unallocated.iter().map(|claim| claim.spec).chain(extended)
    }
}
