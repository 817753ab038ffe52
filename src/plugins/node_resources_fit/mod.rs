//! NodeResourcesFit: a pod's requests must fit in what the node has left.

mod score;

use std::borrow::Cow;

use self::score::AllocationScore;
use crate::{
    cache::{Change, NodeId, NodeState, SetMemo},
    config::{Field, Point, Result, Settings},
    framework::{ClusterState, Descriptor, Filter, FilterContext, PluginParts, Wake, WhatIf, wakes_when_freed},
    model::{Demand, Pod, Requirement, ResourceName, Shared},
};

pub(super) const PLUGIN: Descriptor =
    Descriptor::new("NodeResourcesFit", &[Point::PreFilter, Point::Filter, Point::PreScore, Point::Score], build);

fn build(args: &Field, settings: &Settings) -> Result<PluginParts> {
    let [names, groups, strategy] = args.args(["ignoredResources", "ignoredResourceGroups", "scoringStrategy"])?;
    let name = |field: &Field| {
        let name = field.text()?;
        field.require(Requirement::is_key(name), format_args!("{name:?} is not a valid resource name"))?;
        Ok(name.to_owned())
    };
    let mut ignored = Ignored {
        names: names.list(name)?,
        groups: groups.list(|field| {
            field.require(!field.text()?.contains('/'), "a group is the part of a name before the slash")?;
            name(field)
        })?,
    };
    let left_to_extenders: Vec<_> = settings.extenders.iter().flat_map(|extender| &extender.ignored).collect();
    if !left_to_extenders.is_empty() {
        names.unused("the extenders' ignoredByScheduler resources replace it");
        ignored.names = left_to_extenders.iter().map(ToString::to_string).collect();
    }
    let fit = ResourcesFit { ignored, fitting: SetMemo::default() };
    Ok(PluginParts::filter(fit).with_local_score(AllocationScore::read(&strategy)?))
}

/// Extended resources that the filter leaves to someone else.
struct Ignored {
    names: Vec<String>,
    groups: Vec<String>,
}

impl Ignored {
    fn covers(&self, resource: &ResourceName) -> bool {
        let name = resource.as_str();
        let in_group = |group: &String| name.split_once('/').is_some_and(|(prefix, _)| prefix == group);
        (self.names.iter().any(|ignored| ignored == name) || self.groups.iter().any(in_group)) && resource.is_extended()
    }

    /// What a node must have free, the pod's own slot included.
    fn needs<'a>(&self, demand: &'a Demand) -> impl Iterator<Item = (&'a ResourceName, i64)> {
        let requests = demand.plain_requests().filter(|(name, _)| !self.covers(name));
        [(&ResourceName::Pods, 1)].into_iter().chain(requests)
    }

    fn fits(&self, demand: &Demand, node: &NodeState) -> bool {
        self.needs(demand).all(|(name, amount)| node.room.level(name).has(amount))
    }
}

struct ResourcesFit {
    ignored: Ignored,
    fitting: SetMemo<Shared<Demand>>,
}

pub(super) fn shortage(name: &ResourceName) -> String {
    if *name == ResourceName::Pods { "Too many pods".into() } else { format!("Insufficient {name}") }
}

struct Need<'a> {
    name: &'a ResourceName,
    amount: i64,
    shortage: String,
    /// What the node would have left after the pod.
    spare: i128,
}

struct Needs<'a>(Vec<Need<'a>>, &'a ClusterState);

/// Whether these amounts are free on a node.
pub(super) fn fit_of<'a>(
    amounts: impl Iterator<Item = (&'a ResourceName, i64)>,
    cluster: &'a ClusterState,
) -> Box<dyn WhatIf + 'a> {
    let need = |(name, amount)| Need { name, amount, shortage: shortage(name), spare: 0 };
    Box::new(Needs(amounts.map(need).collect(), cluster))
}

impl WhatIf for Needs<'_> {
    fn visit(&mut self, node: NodeId) {
        for need in &mut self.0 {
            let level = self.1.nodes()[node].room.level(need.name);
            need.spare = i128::from(level.allocatable) - level.requested - i128::from(need.amount);
        }
    }

    fn shift(&mut self, other: &Pod, sign: i32) {
        for need in &mut self.0 {
            need.spare -= i128::from(sign) * i128::from(other.shape.demand.takes(need.name));
        }
    }

    fn counts_only_resources(&self) -> bool {
        true
    }

    fn object(&self, say: &mut dyn FnMut(&str)) {
        self.0.iter().filter(|need| need.spare < 0).for_each(|need| say(&need.shortage));
    }
}

impl Filter for ResourcesFit {
    fn filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        let (demand, nodes) = (&pod.shape.demand, cluster.nodes());
        let test = |id| nodes.get(id).is_some_and(|node| self.ignored.fits(demand, node));
        let narrow = |among, (name, amount)| nodes.with_free(name, amount, &among);
        let first = || Some(self.ignored.needs(demand).fold(nodes.existing().clone(), narrow));
        let fitting = self.fitting.get_or(demand, nodes.all_changes(), first, test);
        let nominated = context.remaining().and(&context.nominated);
        let short_beside_nominees =
            |(name, amount)| nominated.minus(&cluster.with_free_beside_nominees(name, amount, &nominated));
        let mut fitting = Cow::Borrowed(&**fitting);
        if !nominated.is_empty() {
            self.ignored.needs(demand).for_each(|need| fitting.to_mut().subtract(&short_beside_nominees(need)));
        }
        if context.explains() {
            let failing = context.remaining().minus(&fitting);
            let mut large_enough = failing.clone();
            for (name, amount) in self.ignored.needs(demand) {
                let mut short = failing.minus(&nodes.with_free(name, amount, &failing));
                if !nominated.is_empty() {
                    short.unite(&short_beside_nominees((name, amount)));
                }
                context.note(&short, shortage(name));
                if *name != ResourceName::Pods {
                    large_enough = nodes.with_allocatable(name, amount, &large_enough);
                }
            }
            context.contest(&large_enough);
        }
        context.keep_noted(&fitting);
    }

    fn requires_free(&self, resource: &ResourceName) -> bool {
        !self.ignored.covers(resource)
    }

    fn what_if<'a>(&self, pod: &'a Pod, cluster: &'a ClusterState) -> Option<Box<dyn WhatIf + 'a>> {
        Some(fit_of(self.ignored.needs(&pod.shape.demand), cluster))
    }

    fn gaps(&self, pod: &Pod, node: NodeId, cluster: &ClusterState) -> Vec<String> {
        let gap = |(name, amount): (&ResourceName, i64)| {
            let level = cluster.nodes()[node].room.level(name);
            let short = (level.requested + i128::from(amount - level.allocatable)).min(i64::MAX.into()) as i64;
            (short > 0).then(|| match name {
                ResourceName::Pods => format!("is at its limit of {} pods", level.allocatable),
                _ => format!("lacks {} {name}", name.show(short)),
            })
        };
        self.ignored.needs(&pod.shape.demand).filter_map(gap).collect()
    }

    fn admits(&self, pod: &Pod, node: &NodeState) -> bool {
        self.ignored.fits(&pod.shape.demand, node)
    }

    fn wakes(&self, pod: &Pod, change: &Change, cluster: &ClusterState) -> Wake {
        wakes_when_freed(self, pod, change, cluster)
    }
}
