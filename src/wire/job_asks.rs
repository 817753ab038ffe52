//! A job's topology and run time, from the annotations of a pod or of the object that describes its gang.

use super::meta::Metadata;
use crate::model::{JobAsks, LevelName, Sym, TopologyAsk, go_duration};

/// The annotation that a bind puts on a backfilled pod.
pub(super) const BACKFILLED: &str = "berth.dev/backfilled";

/// The start of a user's text, for a message.
pub(super) fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(40)]
}

/// The first of several spellings that is set.
fn first<'a>(spellings: &[Option<&'a Sym>]) -> Option<&'a str> {
    spellings.iter().flatten().map(|text| text.trim()).find(|text| !text.is_empty())
}

fn topology(metadata: &Metadata) -> Result<TopologyAsk, String> {
    let it = &metadata.annotations;
    // Kueue marks the pods whose domains it has chosen itself. Their node selectors then say which.
    let [kueue_required, kueue_preferred, kueue_slice, kueue_size] =
        [&it.kueue_required, &it.kueue_preferred, &it.kueue_slice, &it.kueue_slice_size]
            .map(|text| text.as_ref().filter(|_| it.kueue_workload.is_none()));
    let level = |spellings: &[Option<&Sym>]| first(spellings).map(|label| LevelName::Label(label.into()));
    let segment_level = level(&[it.topology_segment.as_ref(), kueue_slice, it.kai_segment.as_ref()]);
    let kai_size = it.kai_segment.as_ref().and(it.kai_segment_size.as_ref());
    let segment = match (segment_level, first(&[it.topology_segment_size.as_ref(), kueue_size, kai_size])) {
        (None, None) => None,
        (Some(level), Some(text)) => {
            let size = text.parse().ok().filter(|size| *size > 0);
            let bad =
                || format!("the size of a topology segment must be a whole number above 0, not {:?}", excerpt(text));
            Some((level, size.ok_or_else(bad)?))
        }
        _ => {
            return Err("a topology segment needs both a level and a size, as in the annotations \
                berth.dev/topology-segment and berth.dev/topology-segment-size"
                .into());
        }
    };
    Ok(TopologyAsk {
        required: level(&[it.topology_required.as_ref(), kueue_required, it.kai_required.as_ref()]),
        preferred: level(&[it.topology_preferred.as_ref(), kueue_preferred, it.kai_preferred.as_ref()]),
        segment,
    })
}

fn estimate(text: &str) -> Result<u32, String> {
    let seconds = go_duration(text).filter(|seconds| *seconds > 0.0).map(|seconds| seconds.ceil() as u32);
    seconds.ok_or_else(|| format!("berth.dev/runtime must be a duration such as 90m or 2h, not {:?}", excerpt(text)))
}

fn flag(text: &str) -> Result<bool, String> {
    let bad = |_| format!("berth.dev/preemptible must be \"true\" or \"false\", not {:?}", excerpt(text));
    text.to_ascii_lowercase().parse().map_err(bad)
}

/// Also gives the first thing that is wrong. `deadline` is the object's `activeDeadlineSeconds`.
pub(super) fn read(metadata: &Metadata, deadline: Option<u64>) -> (JobAsks, Option<String>) {
    let topology = topology(metadata);
    let estimate =
        metadata.setting("berth.dev/runtime", metadata.annotations.runtime.as_ref()).map(estimate).transpose();
    let preemptible = metadata.setting("berth.dev/preemptible", metadata.annotations.preemptible.as_ref());
    let preemptible = preemptible.map_or(Ok(false), flag);
    let (own_defect, it) = (estimate.as_ref().err().or(preemptible.as_ref().err()), &metadata.annotations);
    let defect = topology.as_ref().err().or(own_defect).cloned();
    let asks = JobAsks {
        needs_gang: it.topology_required.is_some() || it.topology_preferred.is_some() || it.topology_segment.is_some(),
        defect: own_defect.map(|why| why.as_str().into()),
        topology: topology.unwrap_or_default(),
        deadline: deadline.map(|seconds| seconds.try_into().unwrap_or(u32::MAX)),
        estimate: estimate.unwrap_or_default(),
        is_preemptible: preemptible.unwrap_or_default(),
    };
    (asks, defect)
}
