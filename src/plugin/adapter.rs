//! Fits a public plugin, which sees one node at a time, to the traits of the built-in ones.

use std::sync::Arc;

use super::{Cluster, Node, Plugin, Pod, Point, Verdict};
use crate::{
    cache::{Cache, Change, NodeId},
    config, model,
    plugins::{self, Descriptor, Feasible, Filter, FilterContext, Permit, SetScore, Wake, WhatIf},
};

pub(super) fn describe<P: Plugin>() -> Descriptor {
    let points = P::POINTS.iter().map(|point| match point {
        Point::Filter => config::Point::Filter,
        Point::Score => config::Point::Score,
        Point::Permit => config::Point::Permit,
    });
    let descriptor = Descriptor::new(P::NAME, Vec::from_iter(points).leak(), |args, _| {
        let plugin = Arc::new(P::new(args.parse()?).map_err(|cause| args.problem(cause))?);
        let part = || Adapter(plugin.clone());
        Ok(plugins::Plugin { permit: Some(Box::new(part())), ..plugins::Plugin::filter(part()).with_set_score(part()) })
    });
    descriptor.off_by_default()
}

struct Adapter<P>(Arc<P>);

struct Supposed<'a, P> {
    plugin: Arc<P>,
    pod: &'a model::Pod,
    cache: &'a Cache,
    node: NodeId,
    shifts: Vec<(model::Pod, i32)>,
}

impl<P: Plugin> WhatIf for Supposed<'_, P> {
    fn visit(&mut self, node: NodeId) {
        self.node = node;
        self.shifts.clear();
    }

    fn shift(&mut self, other: &model::Pod, sign: i32) {
        match self.shifts.iter().position(|(shifted, _)| shifted.uid == other.uid) {
            Some(undone) => _ = self.shifts.swap_remove(undone),
            None => self.shifts.push((other.clone(), sign)),
        }
    }

    fn object(&self, say: &mut dyn FnMut(&str)) {
        let node = Node { cache: self.cache, id: self.node, shifts: &self.shifts };
        if let Err(reason) = self.plugin.filter(&Pod(self.pod), &node) {
            say(&reason);
        }
    }
}

impl<P: Plugin> Filter for Adapter<P> {
    fn filter(&mut self, pod: &model::Pod, cache: &Cache, context: &mut FilterContext) {
        if let Some(mut supposed) = self.what_if(pod, cache) {
            context.remove_objected(context.remaining().clone().iter(), &mut *supposed);
        }
    }

    fn what_if<'a>(&self, pod: &'a model::Pod, cache: &'a Cache) -> Option<Box<dyn WhatIf + 'a>> {
        Some(Box::new(Supposed { plugin: self.0.clone(), pod, cache, node: NodeId(0), shifts: Vec::new() }))
    }

    fn wakes(&self, _: &model::Pod, change: &Change, _: &Cache) -> Wake {
        change.node().is_some().into()
    }

    fn reads_names(&self) -> bool {
        true
    }

    fn watches_arrivals(&self) -> bool {
        true
    }
}

impl<P: Plugin> SetScore for Adapter<P> {
    fn score(&mut self, pod: &model::Pod, feasible: &Feasible, cache: &Cache) -> Option<Vec<i64>> {
        Some(feasible.sample.iter().map(|id| self.0.score(&Pod(pod), &Node::new(cache, *id)).min(100).into()).collect())
    }
}

impl<P: Plugin> Permit for Adapter<P> {
    fn permit(&mut self, pod: &model::Pod, node: NodeId, cache: &Cache) -> Verdict {
        self.0.permit(&Pod(pod), &Node::new(cache, node), &Cluster(cache))
    }
}
