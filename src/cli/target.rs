//! What the argument of `berth explain` names, and the pod that stands for it.

use anyhow::{Context, Result, bail};

use crate::{model::counted, sim::InputPod};

/// Each kind with its API group and kubectl's short name for it.
const KINDS: [(&str, &str, &str); 9] = [
    ("Node", "", "no"),
    ("Pod", "", "po"),
    ("Deployment", "apps", "deploy"),
    ("ReplicaSet", "apps", "rs"),
    ("StatefulSet", "apps", "sts"),
    ("DaemonSet", "apps", "ds"),
    ("ReplicationController", "", "rc"),
    ("Job", "batch", "job"),
    ("CronJob", "batch", "cj"),
];

#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Pod { namespace: &'a str, name: &'a str },
    Workload(Workload<'a>),
    Node(&'a str),
}

#[derive(Clone, Copy)]
pub(super) struct Workload<'a> {
    kind: &'static str,
    namespace: &'a str,
    name: &'a str,
}

impl<'a> Target<'a> {
    /// Reads `NAME`, `NAMESPACE/NAME` or `KIND/NAME`. A kind is written as for kubectl: in any case, singular, plural or
    /// short, and with or without its group.
    pub fn parse(argument: &'a str, namespace: &'a str, pods: &[InputPod]) -> Self {
        let Some((prefix, name)) = argument.split_once('/') else { return Self::Pod { namespace, name: argument } };
        let lower = prefix.to_lowercase();
        let (word, given_group) = lower.split_once('.').unwrap_or((&lower, ""));
        let kind = KINDS.into_iter().find(|(kind, group, short)| {
            (word == *short || word.strip_suffix('s').unwrap_or(word).eq_ignore_ascii_case(kind))
                && ["", group].contains(&given_group.trim_start_matches("v1."))
        });
        // A namespace may have a kind's name, such as `jobs`.
        let is_namespace = pods.iter().any(|it| (&**it.pod.namespace(), &*it.pod.name) == (prefix, name));
        match kind {
            Some(("Pod", ..)) => Self::Pod { namespace, name },
            Some(("Node", ..)) if !is_namespace => Self::Node(name),
            Some((kind, ..)) if !is_namespace => Self::Workload(Workload { kind, namespace, name }),
            _ => Self::Pod { namespace: prefix, name },
        }
    }

    /// The position of the pod to explain.
    pub fn find(self, pods: &[InputPod]) -> Result<usize> {
        match self {
            Self::Pod { namespace, name } => find_pod(namespace, name, pods),
            Self::Workload(workload) => workload.choose(pods, |_| true),
            Self::Node(name) => bail!("{name} is a node, and no one pod stands for it"),
        }
    }
}

fn find_pod(namespace: &str, name: &str, pods: &[InputPod]) -> Result<usize> {
    let pods = || pods.iter().map(|input_pod| &input_pod.pod);
    if let Some(position) = pods().position(|pod| (&**pod.namespace(), &*pod.name) == (namespace, name)) {
        return Ok(position);
    }
    let likely = pods().find(|pod| *pod.name == *name).or_else(|| pods().find(|pod| pod.name.starts_with(name)));
    let hint = likely.map_or(", or it has finished".into(), |pod| format!("; did you mean {pod}?"));
    bail!("there is no pod {name:?} in the namespace {namespace:?}{hint}");
}

impl Workload<'_> {
    /// Whether the pod's controller has this kind and name, in whichever namespace. Deployments and Jobs are not read
    /// from a cluster, so their part in the chain of owners is known by the names that they give.
    fn controls(&self, input_pod: &InputPod) -> bool {
        let Some((kind, name)) = &input_pod.controller else { return false };
        let suffix = name.rsplit_once('-').filter(|(stem, _)| *stem == self.name).map(|(_, suffix)| suffix);
        match (self.kind, &**kind) {
            ("Deployment", "ReplicaSet") => suffix.is_some(),
            ("CronJob", "Job") => suffix.is_some_and(|minute| minute.parse::<u64>().is_ok()),
            (wanted, kind) => wanted == kind && **name == *self.name,
        }
    }

    fn owns(&self, input_pod: &InputPod) -> bool {
        **input_pod.pod.namespace() == *self.namespace && self.controls(input_pod)
    }

    /// The position of the `eligible` pod that has waited longest, or else of one that is placed.
    pub fn choose(&self, pods: &[InputPod], eligible: impl Fn(&InputPod) -> bool) -> Result<usize> {
        let own = pods.iter().enumerate().filter(|(_, it)| self.owns(it) && eligible(it));
        let chosen = own.min_by_key(|(_, it)| (it.pod.terminating, it.pod.node.is_some(), it.lifetime.created));
        chosen.map(|(position, _)| position).with_context(|| {
            let Self { kind, namespace, name } = self;
            let hint = pods.iter().find(|it| self.controls(it)).map_or_else(
                || "; it may not exist, be scaled to zero, or have been refused its pods".into(),
                |it| format!("; did you mean -n {}?", it.pod.namespace()),
            );
            format!("there is no pod of a {kind} {name:?} in the namespace {namespace:?}{hint}")
        })
    }

    /// Says which pod stands for the workload.
    pub fn note(&self, pods: &[InputPod], chosen: usize) -> String {
        let Self { kind, namespace, name } = self;
        let own = || pods.iter().filter(|it| self.owns(it));
        let (all, pending) = (counted(own().count(), "pod"), own().filter(|it| it.pod.node.is_none()).count());
        format!("the {kind} {namespace}/{name} has {all}, {pending} of them pending; this is {}", pods[chosen].pod)
    }
}
