//! All of a profile's filters on one node at a time, as pods are taken off it and put back.

use super::Profile;
use crate::{
    cache::{Cache, NodeId, NodeSet},
    model::Pod,
    plugins::{FilterContext, Rejection, WhatIf},
};

enum Stage<'a> {
    /// The verdicts of filters that no other pod can sway.
    Settled(Vec<Rejection>),
    Open(usize, Box<dyn WhatIf + 'a>),
}

pub(super) struct NodeSimulation<'a> {
    pod: &'a Pod,
    cache: &'a Cache,
    stages: Vec<Stage<'a>>,
    node: NodeId,
    nominees: Vec<&'a Pod>,
}

impl Profile {
    /// A trial that may visit any of `nodes`.
    pub(super) fn simulation<'a>(&mut self, pod: &'a Pod, nodes: &NodeSet, cache: &'a Cache) -> NodeSimulation<'a> {
        let mut stages = Vec::new();
        let settle = |stages: &mut Vec<_>, run: &mut dyn FnMut(&mut FilterContext)| {
            let mut context = FilterContext::new(nodes.clone(), true);
            run(&mut context);
            let mut findings = context.into_findings();
            findings.rejections.extend(findings.refusal);
            stages.extend((!findings.rejections.is_empty()).then_some(Stage::Settled(findings.rejections)));
        };
        settle(&mut stages, &mut |context| self.pre_filter(pod, cache, context));
        for (index, entry) in self.filters.iter_mut().enumerate().filter(|(_, entry)| entry.filters) {
            match entry.filter.what_if(pod, cache) {
                Some(what_if) => stages.push(Stage::Open(index, what_if)),
                None => settle(&mut stages, &mut |context| {
                    context.enter(index);
                    entry.filter.filter(pod, cache, context);
                }),
            }
        }
        NodeSimulation { pod, cache, stages, node: NodeId(0), nominees: Vec::new() }
    }
}

impl NodeSimulation<'_> {
    fn each_open(&mut self, mut act: impl FnMut(&mut dyn WhatIf)) {
        for stage in &mut self.stages {
            if let Stage::Open(_, what_if) = stage {
                act(&mut **what_if);
            }
        }
    }

    /// Starts over, from this node as it is.
    pub fn visit(&mut self, node: NodeId) {
        self.node = node;
        self.nominees.clear();
        self.nominees.extend(self.cache.nominees_ahead_of(self.pod, node));
        self.each_open(|what_if| what_if.visit(node));
    }

    /// Supposes that `other` came to the node, for a `sign` of 1, or left it, for -1.
    pub fn shift(&mut self, other: &Pod, sign: i32) {
        self.each_open(|what_if| what_if.shift(other, sign));
    }

    pub fn passes(&mut self) -> bool {
        !self.object(&mut |_, _| {})
    }

    /// Gives `say` the position and the reasons of the first filter that fails. Returns whether one did.
    ///
    /// A nominee may never come, so the pod has to pass both with the node's nominees and without them.
    pub fn object(&mut self, say: &mut dyn FnMut(usize, &str)) -> bool {
        let nominees = std::mem::take(&mut self.nominees);
        nominees.iter().for_each(|nominee| self.shift(nominee, 1));
        let fails_beside_them = !nominees.is_empty() && self.object_as_is(say);
        nominees.iter().for_each(|nominee| self.shift(nominee, -1));
        self.nominees = nominees;
        fails_beside_them || self.object_as_is(say)
    }

    /// The position and the reasons of every filter that fails, with no nominee present.
    pub fn objections(&self) -> Vec<(usize, String)> {
        let mut all = Vec::new();
        self.stages
            .iter()
            .for_each(|stage| _ = self.consult(stage, &mut |filter, reason| all.push((filter, reason.into()))));
        all
    }

    fn object_as_is(&self, say: &mut dyn FnMut(usize, &str)) -> bool {
        self.stages.iter().any(|stage| self.consult(stage, say))
    }

    fn consult(&self, stage: &Stage, say: &mut dyn FnMut(usize, &str)) -> bool {
        let mut failed = false;
        let mut say = |filter, reason: &str| {
            failed = true;
            say(filter, reason);
        };
        match stage {
            Stage::Open(filter, what_if) => what_if.object(&mut |reason| say(*filter, reason)),
            Stage::Settled(rejections) => (rejections.iter())
                .filter(|rejection| rejection.nodes.contains(self.node))
                .for_each(|rejection| say(rejection.filter, &rejection.reason)),
        }
        failed
    }
}
