//! A pod's gang, queue and application, from the labels and annotations that job operators write.

use super::meta::Metadata;
use crate::model::{Key, Kind, Membership, Sym};

/// Also gives what is wrong with them, if anything. `scheduling_group` is the name in the pod's spec.
pub(super) fn read(metadata: &Metadata, scheduling_group: Option<&Sym>) -> (Membership, Option<String>) {
    let (mut membership, mut labelled_gang, mut job) = (Membership::default(), None, None);
    for (key, value) in metadata.labels.iter().filter(|(_, value)| !value.is_empty()) {
        match (&**key, &**value) {
            ("berth.dev/queue", _) => membership.queue = Some(value.clone()),
            ("scheduling.x-k8s.io/pod-group", _) => labelled_gang = Some(value),
            ("spark-app-selector", name) => job = Some(("Spark", name)),
            ("ray.io/cluster", name) => job = Some(("Ray", name)),
            ("training.kubeflow.org/job-name", name) => job = Some(("Kubeflow", name)),
            ("spark-role", "driver")
            | ("ray.io/node-type", "head")
            | ("training.kubeflow.org/job-role", "launcher" | "master")
            | ("berth.dev/driver", "true") => membership.is_driver = true,
            _ => {}
        }
    }
    let forms = [
        (Kind::NativePodGroup, scheduling_group),
        (Kind::PluginsPodGroup, labelled_gang),
        (Kind::VolcanoPodGroup, metadata.annotations.group_name.as_ref()),
    ];
    let gang = forms.into_iter().find_map(|(kind, name)| Some((kind, name.filter(|name| !name.is_empty())?)));
    membership.gang =
        gang.map(|(kind, name)| Key::Named { kind, namespace: metadata.namespace.clone(), name: name.clone() });
    let application = gang.map(|(_, name)| ("Gang", &**name)).or(job).or_else(|| metadata.any_controller());
    membership.application = application.map(|(kind, name)| [kind, "/", name].concat().as_str().into());

    let size = metadata.annotations.min_members.as_ref();
    membership.min_members = size.and_then(|text| text.trim().parse().ok()).filter(|min| *min > 0);
    let defect = size.and_then(|text| match (membership.min_members, &membership.gang) {
        (None, _) => Some(format!("the annotation berth.dev/min-members must be a whole number above 0, not {:?}", &text[..text.floor_char_boundary(40)])),
        (_, None) => Some("the pod has the annotation berth.dev/min-members, but no label scheduling.x-k8s.io/pod-group to name its gang".into()),
        _ => None,
    });
    (membership, defect)
}
