//! kube-scheduler's default profile as loops over nodes and pods. It shares only the records with the real cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::NodeChoice;
use crate::{
    engine::Input,
    fixtures::{self, Store},
    model::{
        AffinityKind, AffinityTerm, Demand, Kind, Labels, Node, Object, Operator, OwnerKind, Pod, ResourceName,
        Resources, Selector, SpreadConstraint, Sym, Taint, TaintEffect,
    },
};

const HOST: &str = "kubernetes.io/hostname";

struct Host {
    node: Node,
    pods: Vec<Pod>,
}

impl Host {
    fn label(&self, key: &Sym) -> Option<&Sym> {
        self.node.labels.get(key)
    }

    fn shares(&self, key: &Sym, other: &Self) -> bool {
        self.label(key).is_some() && self.label(key) == other.label(key)
    }

    fn used(&self, name: &ResourceName, view: fn(&Demand) -> &Resources) -> i64 {
        self.pods.iter().map(|pod| view(&pod.shape.demand).get(name)).sum()
    }

    fn count(&self, constraint: &SpreadConstraint) -> i64 {
        self.pods.iter().filter(|pod| constraint.pods.matches(pod, None)).count() as i64
    }

    fn has_keys(&self, constraints: &[SpreadConstraint]) -> bool {
        constraints.iter().all(|constraint| self.label(&constraint.topology_key).is_some())
    }

    fn passes_policies(&self, constraint: &SpreadConstraint, pod: &Pod) -> bool {
        (!constraint.honor_node_affinity || pod.shape.node_rule.matches(&self.node))
            && (!constraint.honor_taints || pod.shape.tolerations.admit(&self.node))
    }
}

#[derive(Default)]
pub struct Reference {
    hosts: Vec<Host>,
    namespaces: BTreeMap<Sym, Labels>,
    groups: Vec<(Kind, Sym, Sym, Selector)>,
}

fn terms(pod: &Pod, kind: AffinityKind) -> Vec<&AffinityTerm> {
    pod.shape.affinity.iter().map(|term| &**term).filter(|term| term.kind == kind).collect()
}

impl Reference {
    pub fn of(store: &Store) -> Self {
        let mut cluster = Self::default();
        // The store lists nodes before pods.
        for object in store.all() {
            let Input::Apply(object) = fixtures::input(object, false) else { continue };
            match object {
                Object::Node(node) => cluster.hosts.push(Host { node, pods: Vec::new() }),
                Object::Pod(pod) => {
                    if let Some(host) = cluster.hosts.iter_mut().find(|host| Some(&host.node.name) == pod.node.as_ref())
                    {
                        host.pods.push(pod);
                    }
                }
                Object::Namespace { name, labels } => _ = cluster.namespaces.insert(name, labels),
                Object::Group { kind, namespace, name, selector, .. } => {
                    cluster.groups.push((kind, namespace, name, selector));
                }
                Object::SucceededPod(_) => {}
                _ => unreachable!("the reference has no volumes, budgets or DaemonSets"),
            }
        }
        cluster
    }

    pub fn decide(&self, pod: &Pod) -> NodeChoice {
        let refuse = |body: &str| NodeChoice::Refuse(format!("0/{} nodes are available: {body}.", self.hosts.len()));
        let named = named_nodes(pod);
        if named.as_ref().is_some_and(BTreeSet::is_empty) {
            return refuse("pod affinity terms conflict");
        }
        let (mut feasible, mut reasons) = (Vec::new(), BTreeMap::<String, usize>::new());
        for host in &self.hosts {
            let objections = match &named {
                Some(names) if !names.contains(&host.node.name) => {
                    vec!["node(s) didn't satisfy plugin(s) [NodeAffinity]".into()]
                }
                _ => self.objections(pod, host),
            };
            if objections.is_empty() {
                feasible.push(host);
            }
            objections.into_iter().for_each(|reason| *reasons.entry(reason).or_default() += 1);
        }
        if feasible.is_empty() {
            let items: BTreeSet<_> = reasons.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
            return refuse(&Vec::from_iter(items).join(", "));
        }
        let totals = self.totals(pod, &feasible);
        let top = feasible.iter().zip(&totals).filter(|(_, total)| Some(*total) == totals.iter().max());
        NodeChoice::Place {
            top: top.map(|(host, _)| host.node.name.to_string()).collect(),
            feasible: feasible.iter().map(|host| host.node.name.to_string()).collect(),
        }
    }

    fn placed(&self) -> impl Iterator<Item = (&Host, &Pod)> {
        self.hosts.iter().flat_map(|host| host.pods.iter().map(move |pod| (host, pod)))
    }

    /// Whether a term of a placed pod matches `pod`.
    fn selects(&self, term: &AffinityTerm, pod: &Pod) -> bool {
        term.pods.matches(pod, self.namespaces.get(pod.namespace()))
    }

    /// The same for a term of the incoming pod, whose namespace selector is also tried on no labels.
    fn seeks(&self, term: &AffinityTerm, pod: &Pod) -> bool {
        self.selects(term, pod) || term.pods.matches(pod, None)
    }

    /// The reasons of the first filter that fails.
    fn objections(&self, pod: &Pod, host: &Host) -> Vec<String> {
        let (shape, node) = (&pod.shape, &host.node);
        let key = "node.kubernetes.io/unschedulable".into();
        let cordon = Taint { key, value: Sym::default(), effect: TaintEffect::NoSchedule };
        let used_ports = || host.pods.iter().flat_map(|pod| pod.shape.ports.iter());
        let early = [
            (node.cordoned && !shape.tolerations.tolerate(&cordon), "were unschedulable"),
            (!shape.tolerations.admit(node), "had untolerated taint(s)"),
            (!shape.node_rule.matches(node), "didn't match Pod's node affinity/selector"),
            (
                shape.ports.iter().any(|port| used_ports().any(|used| used.clashes(port))),
                "didn't have free ports for the requested pod ports",
            ),
        ];
        if let Some((_, reason)) = early.iter().find(|(fails, _)| *fails) {
            return vec![format!("node(s) {reason}")];
        }
        let mut short = Vec::new();
        if host.pods.len() as i64 >= node.allocatable.get(&ResourceName::Pods) {
            short.push("Too many pods".into());
        }
        for (name, amount) in shape.demand.requests.iter() {
            if host.used(name, |demand| &demand.requests) + amount > node.allocatable.get(name) {
                short.push(format!("Insufficient {name}"));
            }
        }
        if short.is_empty() {
            let late = self.spread_objection(pod, host).or_else(|| self.affinity_objection(pod, host));
            short.extend(late.map(|reason| format!("node(s) {reason}")));
        }
        short
    }

    fn spread_objection(&self, pod: &Pod, host: &Host) -> Option<&'static str> {
        let hard: Vec<_> = pod.shape.spread.iter().filter(|constraint| constraint.hard).cloned().collect();
        for constraint in &hard {
            let key = &constraint.topology_key;
            if host.label(key).is_none() {
                return Some("didn't match pod topology spread constraints (missing required label)");
            }
            let mut domains = BTreeMap::<_, i64>::new();
            for other in
                self.hosts.iter().filter(|other| other.has_keys(&hard) && other.passes_policies(constraint, pod))
            {
                *domains.entry(other.label(key)).or_default() += other.count(constraint);
            }
            let enough = domains.len() as i32 >= constraint.min_domains;
            let min = domains.values().min().filter(|_| enough).unwrap_or(&0);
            let here = domains.get(&host.label(key)).unwrap_or(&0) + i64::from(constraint.pods.matches(pod, None));
            if here - min > constraint.max_skew.into() {
                return Some("didn't match pod topology spread constraints");
            }
        }
        None
    }

    fn affinity_objection(&self, pod: &Pod, host: &Host) -> Option<&'static str> {
        let required = terms(pod, AffinityKind::Required);
        let wanted = |other: &Pod| required.iter().all(|term| self.seeks(term, other));
        let friends = || self.placed().filter(|(_, other)| wanted(other)).map(|(home, _)| home);
        let keys = || required.iter().map(|term| &term.topology_key);
        let is_first = wanted(pod) && keys().all(|key| friends().all(|home| home.label(key).is_none()));
        if !keys().all(|key| host.label(key).is_some() && (is_first || friends().any(|home| home.shares(key, host)))) {
            return Some("didn't match pod affinity rules");
        }
        let near = |term: &AffinityTerm, home: &Host| home.shares(&term.topology_key, host);
        for term in terms(pod, AffinityKind::RequiredAnti) {
            if self.placed().any(|(home, other)| near(term, home) && self.seeks(term, other)) {
                return Some("didn't match pod anti-affinity rules");
            }
        }
        let repelled = self.placed().any(|(home, other)| {
            terms(other, AffinityKind::RequiredAnti).iter().any(|term| near(term, home) && self.selects(term, pod))
        });
        repelled.then_some("didn't satisfy existing pods anti-affinity rules")
    }

    fn totals(&self, pod: &Pod, feasible: &[&Host]) -> Vec<i64> {
        let each = |score: &dyn Fn(&Host) -> i64| feasible.iter().map(|host| score(host)).collect::<Vec<_>>();
        let of_max = |values: Vec<i64>| {
            let max = values.iter().copied().max().unwrap().max(1);
            values.into_iter().map(|value| 100 * value / max).collect::<Vec<_>>()
        };
        let taints = of_max(each(&|host| {
            let soft = host.node.taints.iter().filter(|taint| taint.effect == TaintEffect::PreferNoSchedule);
            soft.filter(|taint| !pod.shape.tolerations.tolerate(taint)).count() as i64
        }));
        let preferences = of_max(each(&|host| {
            let met = pod.shape.node_preferences.iter().filter(|preference| preference.term.matches(&host.node));
            met.map(|preference| i64::from(preference.weight)).sum()
        }));
        let pulls = each(&|host| self.pull(pod, host));
        let (min, max) = (*pulls.iter().min().unwrap(), *pulls.iter().max().unwrap());
        let spread = self.spread_scores(pod, feasible);
        let total = |(index, host): (usize, &&Host)| {
            let pull = if max > min { (100.0 * ((pulls[index] - min) as f64 / (max - min) as f64)) as i64 } else { 0 };
            3 * (100 - taints[index])
                + 2 * (preferences[index] + spread[index] + pull)
                + least_allocated(pod, host)
                + balance(pod, host)
                + self.image_score(pod, host)
        };
        feasible.iter().enumerate().map(total).collect()
    }

    fn pull(&self, pod: &Pod, host: &Host) -> i64 {
        let mut sum = 0;
        for (home, other) in self.placed() {
            for term in pod.shape.affinity.iter().filter(|term| home.shares(&term.topology_key, host)) {
                if let AffinityKind::Preferred(weight) = term.kind {
                    sum += weight * i32::from(self.seeks(term, other));
                }
            }
            for term in other.shape.affinity.iter().filter(|term| home.shares(&term.topology_key, host)) {
                let weight = match term.kind {
                    AffinityKind::Preferred(weight) => weight,
                    AffinityKind::Required => 1,
                    AffinityKind::RequiredAnti => 0,
                };
                sum += weight * i32::from(self.selects(term, pod));
            }
        }
        sum.into()
    }

    fn system_defaults(&self, pod: &Pod) -> Vec<SpreadConstraint> {
        let mut selector = Selector::default();
        for (kind, _, name, own) in self.groups.iter().filter(|(_, namespace, ..)| namespace == pod.namespace()) {
            let owns = pod.shape.owner.as_ref().is_some_and(|o| o.kind == OwnerKind::Group(*kind) && o.name == *name);
            if owns || (*kind == Kind::Service && own.matches(&pod.labels)) {
                selector.0.extend(own.0.clone());
            }
        }
        let constraint = |(key, max_skew): (&str, i32)| SpreadConstraint {
            hard: false,
            topology_key: key.into(),
            max_skew,
            min_domains: 1,
            honor_node_affinity: true,
            honor_taints: false,
            pods: SpreadConstraint::query(pod.namespace(), Some(selector.clone())),
        };
        let defaults = [(HOST, 3), ("topology.kubernetes.io/zone", 5)].map(constraint);
        if selector.is_empty() { Vec::new() } else { defaults.into() }
    }

    fn spread_scores(&self, pod: &Pod, feasible: &[&Host]) -> Vec<i64> {
        let by_default = pod.shape.spread.is_empty();
        let mut soft = if by_default { self.system_defaults(pod) } else { pod.shape.spread.clone() };
        soft.retain(|constraint| !constraint.hard);
        let eligible = |host: &Host| by_default || host.has_keys(&soft);
        let scored: Vec<_> = feasible.iter().filter(|host| eligible(host)).collect();
        let cost = |host: &Host| {
            let mut cost = 0.0;
            for constraint in soft.iter().filter(|constraint| host.label(&constraint.topology_key).is_some()) {
                let key = &constraint.topology_key;
                let (domains, count) = if &**key == HOST {
                    (scored.len(), host.count(constraint))
                } else {
                    let counted = |other: &&Host| {
                        other.shares(key, host) && eligible(other) && other.passes_policies(constraint, pod)
                    };
                    let count = self.hosts.iter().filter(counted).map(|other| other.count(constraint)).sum();
                    (scored.iter().map(|other| other.label(key)).collect::<BTreeSet<_>>().len(), count)
                };
                cost += count as f64 * (domains as f64 + 2.0).ln() + f64::from(constraint.max_skew - 1);
            }
            cost.round() as i64
        };
        let costs: Vec<_> = feasible.iter().map(|host| eligible(host).then(|| cost(host))).collect();
        let (min, max) = (costs.iter().flatten().min().unwrap_or(&0), costs.iter().flatten().max().unwrap_or(&0));
        let score = |cost| if *max == 0 { 100 } else { 100 * (max + min - cost) / max };
        costs.iter().map(|cost| cost.map_or(0, score)).collect()
    }

    fn image_score(&self, pod: &Pod, host: &Host) -> i64 {
        let size = |host: &Host, name: &Sym| host.node.images.iter().find(|(held, _)| held == name).map(|held| held.1);
        let worth = |name: &Sym| {
            let holders = self.hosts.iter().filter(|other| size(other, name).is_some()).count();
            Some((size(host, name)? as f64 * (holders as f64 / self.hosts.len() as f64)) as i64)
        };
        let (min, max) = (23 << 20, (1000 << 20) * pod.shape.images.len() as i64);
        100 * (pod.shape.images.iter().filter_map(worth).sum::<i64>().clamp(min, max) - min) / (max - min)
    }
}

fn named_nodes(pod: &Pod) -> Option<BTreeSet<Sym>> {
    let mut names = BTreeSet::new();
    for term in pod.shape.node_rule.terms.as_ref().filter(|terms| !terms.is_empty())? {
        let lists = term.name.iter().filter(|requirement| requirement.operator == Operator::In);
        names.extend(lists.map(|list| BTreeSet::from_iter(list.values.clone())).reduce(|a, b| &a & &b)?);
    }
    Some(names)
}

fn least_allocated(pod: &Pod, host: &Host) -> i64 {
    let free = |name| {
        let used = host.used(&name, |demand| &demand.padded) + pod.shape.demand.padded_containers.get(&name);
        (host.node.allocatable.get(&name) - used).max(0) * 100 / host.node.allocatable.get(&name)
    };
    i64::midpoint(free(ResourceName::Cpu), free(ResourceName::Memory))
}

fn balance(pod: &Pod, host: &Host) -> i64 {
    let (names, requests) = ([ResourceName::Cpu, ResourceName::Memory], &pod.shape.demand.requests);
    if names.iter().all(|name| requests.get(name) == 0) {
        return 0;
    }
    let [cpu, memory] = names.map(|name| {
        let used = host.used(&name, |demand| &demand.requests) + requests.get(&name);
        (used as f64 / host.node.allocatable.get(&name) as f64).min(1.0)
    });
    ((1.0 - ((cpu - memory) / 2.0).abs()) * 100.0) as i64
}
