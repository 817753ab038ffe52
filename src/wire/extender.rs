//! The extender protocol's messages. Keys go out capitalised, and are read in any case, as Go does.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use crate::{
    config::Extender,
    engine::Proposal,
    model::{Pod, RawObject, Sym},
};

type Result<T> = std::result::Result<T, String>;

/// A Go struct.
#[derive(Deserialize)]
struct Fields<'a>(#[serde(borrow)] Option<BTreeMap<String, &'a RawValue>>);

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| format!("its reply is garbled: {error}"))
}

impl<'a> Fields<'a> {
    /// `None` if it is absent or null.
    fn get<T: Deserialize<'a>>(&self, key: &str) -> Result<Option<T>> {
        let found = self.0.iter().flatten().find(|(name, _)| name.eq_ignore_ascii_case(key));
        let value = found.map_or(Ok(None), |(_, value)| serde_json::from_str(value.get()));
        value.map_err(|error| format!("its reply has a garbled {key}: {error}"))
    }

    fn unless_error(json: &'a [u8]) -> Result<Self> {
        let fields: Self = parse(json)?;
        fields.get::<String>("Error")?.filter(|error| !error.is_empty()).map_or(Ok(fields), Err)
    }
}

fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(message).map_err(|error| error.to_string())
}

/// The request of the filter and prioritize calls.
pub(crate) fn nodes_request(extender: &Extender, pod: &Pod, nodes: &[(Sym, RawObject)]) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct NodeList<'a> {
        metadata: Value,
        items: Vec<&'a RawObject>,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct ExtenderArgs<'a> {
        pod: &'a RawObject,
        nodes: Option<NodeList<'a>>,
        node_names: Option<Vec<&'a Sym>>,
    }
    let list = || NodeList { metadata: json!({}), items: nodes.iter().map(|(_, whole)| whole).collect() };
    let names = || nodes.iter().map(|(name, _)| name).collect();
    encode(&ExtenderArgs {
        pod: &pod.raw,
        nodes: (!extender.caches_nodes).then(list),
        node_names: extender.caches_nodes.then(names),
    })
}

/// The `offered` nodes that a filter call rejected, with the reasons.
pub(crate) fn filter_reply(
    extender: &Extender,
    json: &[u8],
    offered: &[(Sym, RawObject)],
) -> Result<HashMap<Sym, Sym>> {
    #[derive(Deserialize)]
    struct ReplyNodeList {
        items: Option<Vec<Item>>,
    }
    #[derive(Deserialize)]
    struct Item {
        metadata: ItemMetadata,
    }
    #[derive(Deserialize)]
    struct ItemMetadata {
        name: Sym,
    }
    let fields = Fields::unless_error(json)?;
    let names: Option<HashSet<Sym>> = if extender.caches_nodes { fields.get("NodeNames")? } else { None };
    let mut passed = if let Some(names) = names {
        names
    } else {
        let items = fields.get::<ReplyNodeList>("Nodes")?.and_then(|list| list.items);
        items.into_iter().flatten().map(|item| item.metadata.name).collect()
    };
    let mut reasons: HashMap<Sym, String> = fields.get("FailedNodes")?.unwrap_or_default();
    reasons.extend(fields.get::<HashMap<_, _>>("FailedAndUnresolvableNodes")?.unwrap_or_default());
    let reason = |name| {
        let given = reasons.get(name).filter(|reason| !reason.is_empty());
        given.map_or("node(s) were left out by an extender", |reason| &reason[..reason.floor_char_boundary(256)]).into()
    };
    let failed = offered.iter().filter(|(name, _)| !passed.remove(name));
    let failed = failed.map(|(name, _)| (name.clone(), reason(name))).collect();
    passed.iter().min().map_or(Ok(failed), |name| Err(format!("it passed the node {name:?}, which it was not offered")))
}

/// The points that a prioritize call gives to each node that it names.
pub(crate) fn prioritize_reply(extender: &Extender, json: &[u8]) -> Result<Vec<(Sym, i64)>> {
    let entry = |fields: Fields| {
        let score: i64 = fields.get("Score")?.unwrap_or(0);
        Ok((fields.get("Host")?.unwrap_or_default(), score.saturating_mul(extender.weight).saturating_mul(10)))
    };
    parse::<Option<Vec<Fields>>>(json)?.into_iter().flatten().map(entry).collect()
}

pub(crate) fn preempt_request(extender: &Extender, pod: &Pod, plans: &[Proposal]) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Victims<P> {
        #[serde(rename = "Pods")]
        pods: Vec<P>,
        #[serde(rename = "NumPDBViolations")]
        violations: usize,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct ExtenderPreemptionArgs<'a> {
        pod: &'a RawObject,
        node_name_to_victims: Option<BTreeMap<&'a Sym, Victims<&'a RawObject>>>,
        node_name_to_meta_victims: Option<BTreeMap<&'a Sym, Victims<Value>>>,
    }
    fn by_node<'a, P>(plans: &'a [Proposal], show: impl Fn(&'a Pod) -> P) -> BTreeMap<&'a Sym, Victims<P>> {
        let victims = |plan: &'a Proposal| Victims {
            pods: plan.victims.iter().map(|pod| show(pod)).collect(),
            violations: plan.violations,
        };
        plans.iter().map(|plan| (&plan.node.0, victims(plan))).collect()
    }
    encode(&ExtenderPreemptionArgs {
        pod: &pod.raw,
        node_name_to_victims: (!extender.caches_nodes).then(|| by_node(plans, |pod| &pod.raw)),
        node_name_to_meta_victims: extender.caches_nodes.then(|| by_node(plans, |pod| json!({"UID": &*pod.uid.0}))),
    })
}

/// The plans that a preempt call kept, with the victims that it chose.
pub(crate) fn preempt_reply(json: &[u8], offered: &[Proposal]) -> Result<Vec<Proposal>> {
    let by_node: BTreeMap<Sym, Fields> = parse::<Fields>(json)?.get("NodeNameToMetaVictims")?.unwrap_or_default();
    let revise = |(node, fields): (Sym, Fields)| {
        let plan = offered.iter().find(|plan| plan.node.0 == node);
        let plan = plan.ok_or_else(|| format!("it chose victims on the node {node:?}, which it was not offered"))?;
        let mut victims = Vec::new();
        for named in fields.get::<Vec<Fields>>("Pods")?.into_iter().flatten() {
            let uid: String = named.get("UID")?.unwrap_or_default();
            let victim = plan.residents.iter().find(|pod| *pod.uid.0 == *uid);
            let victim =
                victim.ok_or_else(|| format!("it chose the victim {uid:?}, which is not on the node {node:?}"))?;
            if !victims.iter().any(|listed| Arc::ptr_eq(listed, victim)) {
                victims.push(victim.clone());
            }
        }
        Ok(Proposal { victims, violations: fields.get("NumPDBViolations")?.unwrap_or(0), ..plan.clone() })
    };
    by_node.into_iter().map(revise).collect()
}

pub(crate) fn bind_request(pod: &Pod, node: &Sym) -> Result<Vec<u8>> {
    encode(&json!({"PodName": pod.name, "PodNamespace": pod.namespace(), "PodUID": &*pod.uid.0, "Node": node}))
}

/// The error that the extender reported for a bind, if any.
pub(crate) fn bind_reply(json: &[u8]) -> Result<Option<String>> {
    Ok(parse::<Fields>(json)?.get::<String>("Error")?.filter(|error| !error.is_empty()))
}
