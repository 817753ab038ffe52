//! Cheap conditions that a gang has to meet before any victim is looked for.

use std::task::Poll;

use foldhash::HashMap;

use crate::{
    cache::{NodeSet, PodId},
    framework::ClusterState,
    model::{Pod, ResourceName, counted},
    placement::{Placer, PodSet, Profile, Work},
};

/// Finds the members that would have no node even in an empty cluster.
pub(super) struct Precheck {
    /// One member of each shape that is still to be looked at, and how many have that shape. `None` until the first run.
    shapes: Option<Vec<(PodId, usize)>>,
    /// How many more members the gang can do without.
    spare: usize,
    pub failure: Option<String>,
}

/// How many pods like this one the nodes would hold, were they empty.
fn capacity(pod: &Pod, profile: &Profile, nodes: &NodeSet, cluster: &ClusterState) -> usize {
    let mut needs = profile.required_free(pod);
    needs.push((ResourceName::Pods, 1));
    let copies = |node| {
        let allocatable = |name| cluster.nodes()[node].room.level(name).allocatable;
        needs.iter().map(|(name, amount)| (allocatable(name) / amount).max(1) as usize).fold(usize::MAX, usize::min)
    };
    nodes.iter().map(copies).fold(0, usize::saturating_add)
}

impl Precheck {
    pub fn new(pods: &PodSet) -> Self {
        // A lone pod's diagnosis has this answer already.
        Self { shapes: pods.gang.is_none().then(Vec::new), spare: pods.spare(), failure: None }
    }

    /// Whether the gang may be able to start.
    pub fn run(&mut self, pods: &PodSet, placer: &mut Placer, until: Work, cluster: &ClusterState) -> Poll<bool> {
        let shapes = self.shapes.get_or_insert_with(|| {
            let mut counts = HashMap::default();
            // Where a member may go can depend on another member, by affinity, or on claims of its own.
            let is_plain = |pod: &Pod| {
                pod.shape.affinity.is_empty()
                    && pod.shape.spread.is_empty()
                    && pod.mounts.is_empty()
                    && !pod.has_unique_claims()
            };
            for (index, &id) in pods.candidates().iter().enumerate().filter(|(_, id)| is_plain(cluster.pod(**id))) {
                counts.entry(&cluster.pod(id).shape).or_insert((index, id, 0)).2 += 1;
            }
            let mut shapes = Vec::from_iter(counts.into_values());
            shapes.sort_unstable();
            shapes.into_iter().rev().map(|(_, id, count)| (id, count)).collect()
        });
        while let Some((id, count)) = shapes.pop() {
            let (pod, mut nodes) = (cluster.pod(id), placer.feasible(id, None, cluster));
            let diagnosis = placer.profiles.of(pod).diagnose(pod, cluster, Vec::new());
            placer.work += Work::scan(2 * cluster.nodes().existing().len());
            nodes.unite(&diagnosis.contested);
            // A limit hides the nodes that evictions could open.
            let is_limited = cluster.ledger().is_some_and(|ledger| ledger.is_limited(pod));
            let room = match () {
                () if !is_limited => capacity(pod, placer.profiles.of(pod), &nodes, cluster),
                () if cluster.nodes().matching(&pod.shape.node_rule).is_empty() => 0,
                () => count,
            };
            let Some(spare) = self.spare.checked_sub(count.saturating_sub(room)) else {
                self.failure = Some(if room == 0 {
                    format!("{pod} fits on no node, whatever is evicted: {}", diagnosis.message.trim_end_matches('.'))
                } else {
                    format!(
                        "even with no other pod, the nodes hold only {room} of the {} like {pod}",
                        counted(count, "member")
                    )
                });
                return Poll::Ready(false);
            };
            self.spare = spare;
            if placer.work > until {
                return Poll::Pending;
            }
        }
        Poll::Ready(true)
    }
}
