//! What pods ask of devices, and what has been allocated to them.

use std::sync::Arc;

use super::{
    DeviceKey, Name, NodeRule, Pod, QualifiedName, Quantity, ResourceName, Share, Shared, Sym, Tolerations, Uid,
};

/// It keeps an allocated claim from being deleted.
pub(crate) const CLAIM_FINALIZER: &str = "resource.kubernetes.io/delete-protection";

/// The API's limits on one claim.
pub(crate) const MAX_RESULTS: usize = 32;
pub(crate) const MAX_CONSUMERS: usize = 256;

/// Which devices will do for a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct DeviceFilter {
    pub class: Sym,
    pub selectors: Vec<Sym>,
    pub capacities: Vec<(Sym, Quantity)>,
    pub tolerations: Tolerations,
}

/// A request with `exactly`, or one subrequest of a request with `firstAvailable`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DeviceRequest {
    /// That of a subrequest is `request/subrequest`.
    pub name: Sym,
    /// `None` is all the devices that match.
    pub count: Option<usize>,
    pub is_admin: bool,
    pub filter: Shared<DeviceFilter>,
    /// As JSON, to be copied into the allocation.
    pub tolerations: Option<Sym>,
}

impl DeviceRequest {
    /// The name of the request, without that of a subrequest.
    pub fn parent(&self) -> &str {
        self.name.split_once('/').map_or(&self.name, |(parent, _)| parent)
    }

    /// Whether the `requests` of a constraint or a config cover it. An empty list covers all.
    pub fn is_among(&self, names: &[Sym]) -> bool {
        names.is_empty() || names.iter().any(|name| *name == self.name || **name == *self.parent())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DeviceConstraint {
    pub requests: Vec<Sym>,
    pub attribute: QualifiedName,
    /// The devices must all differ in the attribute. Otherwise they must all agree.
    pub is_distinct: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DeviceConfig {
    pub is_from_class: bool,
    pub requests: Vec<Sym>,
    /// As JSON.
    pub opaque: Sym,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ClaimSpec {
    /// For each request, the ways to meet it, the preferred one first.
    pub requests: Vec<Vec<DeviceRequest>>,
    pub constraints: Vec<DeviceConstraint>,
    pub configs: Vec<DeviceConfig>,
    /// Why berth cannot allocate it.
    pub unsupported: Option<Sym>,
}

/// One device, or one share of a device, in an allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeviceResult {
    pub request: Sym,
    pub device: DeviceKey,
    /// Admin access takes nothing from other claims.
    pub is_admin: bool,
    /// `None` for the whole device.
    pub share: Option<Share>,
    /// It is made up when the allocation is written.
    pub share_id: Option<Sym>,
    pub binding_conditions: Vec<Sym>,
    pub binding_failure_conditions: Vec<Sym>,
    /// These two are only written.
    pub tolerations: Option<Sym>,
    pub skipped_operations: Vec<Sym>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ClaimAllocation {
    pub results: Vec<DeviceResult>,
    /// The nodes where a pod can use it.
    pub nodes: NodeRule,
    /// These are only written.
    pub configs: Vec<DeviceConfig>,
    /// In seconds of Unix time.
    pub allocated_at: Option<u32>,
    /// berth has chosen it. Otherwise it was read from the claim.
    pub is_new: bool,
}

impl ClaimAllocation {
    pub fn has_same_devices(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&DeviceResult, &DeviceResult)| (&a.device, &a.share) == (&b.device, &b.share);
        self.results.len() == other.results.len() && self.results.iter().zip(&other.results).all(is_same)
    }

    /// The results that other claims cannot have too.
    pub fn taken(&self) -> impl Iterator<Item = &DeviceResult> {
        self.results.iter().filter(|result| !result.is_admin)
    }
}

/// An entry of a claim's `reservedFor`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Consumer {
    pub api_group: Sym,
    pub resource: Sym,
    pub name: Sym,
    pub uid: Uid,
}

impl Consumer {
    pub fn pod(pod: &Pod) -> Self {
        Self { api_group: Sym::default(), resource: "pods".into(), name: (*pod.name).into(), uid: pod.uid.clone() }
    }

    pub fn is_pod(&self) -> bool {
        self.api_group.is_empty() && &*self.resource == "pods"
    }
}

/// A condition that a driver reports as true of a device in a claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeviceCondition {
    pub device: DeviceKey,
    pub share_id: Option<Sym>,
    pub name: Sym,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ResourceClaim {
    pub name: Name,
    pub uid: Uid,
    pub resource_version: Box<str>,
    pub controller: Option<Uid>,
    pub finalizers: Vec<Sym>,
    pub deleting: bool,
    /// A scheduler has made it for its controller's extended resources.
    pub is_extended: bool,
    pub spec: Shared<ClaimSpec>,
    pub allocation: Option<Arc<ClaimAllocation>>,
    pub reserved_for: Vec<Consumer>,
    pub conditions: Vec<DeviceCondition>,
}

impl ResourceClaim {
    pub fn is_reserved_for(&self, uid: &Uid) -> bool {
        self.reserved_for.iter().any(|consumer| consumer.uid == *uid)
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|name| &**name == CLAIM_FINALIZER)
    }
}

/// An entry of a pod's `spec.resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PodClaim {
    /// The name by which the pod's containers know it.
    pub alias: Sym,
    /// `None` until the claim controller has made the claim from the template.
    pub claim: Option<Sym>,
    pub template: Option<Sym>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodClaims {
    pub entries: Vec<PodClaim>,
    /// The claim in its `status.extendedResourceClaimStatus`.
    pub extended: Option<Sym>,
    /// The cache sets this for a waiting pod if a claim is missing or allocated, so that its shape does not say all.
    pub is_unique: bool,
}

/// One container's request for an extended resource, which devices may have to meet.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ExtendedRequest {
    pub container: Sym,
    pub resource: ResourceName,
    pub count: usize,
    /// The name that its request has in a claim.
    pub name: Sym,
}

/// What the cache has found a pod to ask of devices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct DeviceDemand {
    /// By alias, the claims whose spec is known.
    pub claims: Vec<(Sym, Shared<ClaimSpec>)>,
    /// The pod's own requests for resources that a class backs, each with its amount and that class.
    pub extended: Vec<(ResourceName, i64, Sym)>,
    /// The requests that stand for all these. They count in shares and scores, and DynamicResources says where they fit.
    pub counted: Vec<ResourceName>,
}

/// What one of a pod's claims gets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClaimAssignment {
    pub claim: Name,
    pub allocation: Arc<ClaimAllocation>,
    /// Set for the claim that berth creates for extended resources: its spec, and the requests that it is for.
    pub extended: Option<(Shared<ClaimSpec>, Vec<ExtendedRequest>)>,
}

/// A write to a ResourceClaim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ClaimChange {
    /// Creates the claim for the pod's extended resources.
    Create(Shared<ClaimSpec>),
    AddFinalizer(Vec<Sym>),
    /// Sets `reservedFor`, and the allocation if it has none.
    Reserve {
        allocation: Option<Arc<ClaimAllocation>>,
        consumers: Vec<Consumer>,
    },
    /// Sets `reservedFor` to the consumers that remain. If none does, it clears the allocation.
    Release(Vec<Consumer>),
    /// Each of the two finalizer changes has the finalizers that the claim is to have.
    RemoveFinalizer(Vec<Sym>),
    Delete(Uid),
}
