//! Turns the picks of a search into the allocations of claims.

use std::{hash::BuildHasher, sync::Arc};

use super::{
    needs::Needs,
    search::{MAX_STEPS, Pick, Search},
};
use crate::{
    cache::{Cache, NodeId},
    model::{
        Allocation, ClaimAllocation, ClaimAssignment, ClaimSpec, DeviceConfig, DeviceResult, Name, NodeRule, NodeTerm,
        Pod, Reach, Requirement, Shared, Sym,
    },
};

/// The nodes that can use all the devices.
fn node_rule(picks: &[Pick], node: &Sym) -> NodeRule {
    let mut term = NodeTerm::default();
    for Pick { device, .. } in picks {
        match &device.reach {
            Reach::Selected(own) if !device.binds_to_node => {
                for (all, own) in [(&mut term.labels.0, &own.labels.0), (&mut term.name, &own.name)] {
                    let new = Vec::from_iter(own.iter().filter(|it| !all.contains(it)).cloned());
                    all.extend(new);
                }
            }
            Reach::AllNodes if !device.binds_to_node => {}
            _ => {
                term =
                    NodeTerm { name: vec![Requirement::equals(&"metadata.name".into(), node)], ..NodeTerm::default() };
                break;
            }
        }
    }
    NodeRule { terms: (term != NodeTerm::default()).then(|| vec![term]), ..NodeRule::default() }
}

/// Those of the classes come first, and then those of the claim that are for the subrequests which were chosen.
fn configs(spec: &ClaimSpec, picks: &[Pick], cache: &Cache) -> Vec<DeviceConfig> {
    let mut chosen = Vec::from_iter(picks.iter().map(|pick| pick.request));
    chosen.dedup_by_key(|request| &request.name);
    let (mut configs, mut classes) = (Vec::new(), Vec::new());
    for class in chosen.iter().map(|request| &request.filter.class) {
        if !classes.contains(&class) {
            classes.push(class);
            let requests =
                Vec::from_iter(chosen.iter().filter(|it| it.filter.class == *class).map(|it| it.name.clone()));
            let config =
                |opaque: &Sym| DeviceConfig { is_from_class: true, requests: requests.clone(), opaque: opaque.clone() };
            configs.extend(cache.devices().class(class).into_iter().flat_map(|class| &class.configs).map(config));
        }
    }
    let applies =
        |config: &&DeviceConfig| config.requests.is_empty() || chosen.iter().any(|it| it.is_among(&config.requests));
    configs.extend(spec.configs.iter().filter(applies).cloned());
    configs
}

fn allocation(spec: &ClaimSpec, picks: &[Pick], node: &Sym, cache: &Cache) -> Arc<ClaimAllocation> {
    let result = |Pick { request, device, share, .. }: &Pick| DeviceResult {
        request: request.name.clone(),
        device: device.key.clone(),
        is_admin: request.is_admin,
        share: share.clone(),
        share_id: None,
        binding_conditions: device.binding_conditions.clone(),
        binding_failure_conditions: device.binding_failure_conditions.clone(),
        tolerations: request.tolerations.clone(),
        skipped_operations: device.skipped_operations.clone(),
    };
    Arc::new(ClaimAllocation {
        results: picks.iter().map(result).collect(),
        nodes: node_rule(picks, node),
        configs: configs(spec, picks, cache),
        allocated_at: None,
        is_new: true,
    })
}

/// The name follows from the pod, so that creating the claim twice makes only one.
fn extended_claim_name(pod: &Pod) -> Name {
    let hash = foldhash::quality::FixedState::default().hash_one(&*pod.uid.0) & 0xf_ffff;
    let start = pod.name[..pod.name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
    (pod.namespace().clone(), format!("{start}-extended-resources-{hash:05x}").into())
}

/// What each of the pod's claims gets on a node.
pub(super) fn allocate(pod: &Pod, needs: &Needs, node: NodeId, cache: &Cache) -> Vec<Allocation> {
    let node = &cache.nodes()[node].node;
    let extended = needs.extended_claim(node);
    let specs = Vec::from_iter(needs.specs(extended.as_ref()));
    // The search fails only in a draft that is about to be checked and found wanting.
    let picks = Search::new(cache.devices(), &specs, MAX_STEPS).run(node, &[]).unwrap_or_default();
    let allocation_of = |claim: usize| {
        let own = &picks[picks.partition_point(|it| it.claim < claim)..picks.partition_point(|it| it.claim <= claim)];
        allocation(specs[claim], own, &node.name, cache)
    };
    let mut assignments = Vec::new();
    for (claim, allocation) in &needs.allocated {
        assignments.push(ClaimAssignment { claim: claim.clone(), allocation: Arc::clone(allocation), extended: None });
    }
    for (index, claim) in needs.unallocated.iter().enumerate() {
        let name = claim
            .name
            .clone()
            .unwrap_or_else(|| (pod.namespace().clone(), format!("{} {}", pod.name, claim.alias).into()));
        assignments.push(ClaimAssignment { claim: name, allocation: allocation_of(index), extended: None });
    }
    if let Some(spec) = &extended {
        let requests = needs.extended_on(node).map(|(asked, _)| (*asked).clone()).collect();
        let (allocation, extended) = (allocation_of(specs.len() - 1), Some((Shared::new(spec.clone()), requests)));
        assignments.push(ClaimAssignment { claim: extended_claim_name(pod), allocation, extended });
    }
    let mut allocations = Vec::from_iter(assignments.into_iter().map(|it| Allocation::Devices(Arc::new(it))));
    let names_claim = pod.claims.as_ref().is_some_and(|claims| claims.extended.is_some());
    allocations.extend((names_claim && extended.is_none()).then_some(Allocation::NoExtendedClaim));
    allocations
}
