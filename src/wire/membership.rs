//! A pod's gang, job, role, queue and application, from the labels and annotations that job operators write.

use super::{job_asks, meta::Metadata};
use crate::model::{Key, Kind, Membership, QUEUE_LABEL, Sym};

/// The operators' own names for the roles that they do not put in a label.
pub(super) const LEADER: &str = "leader";
pub(super) const WORKER: &str = "worker";
pub(super) const RAY_HEAD: &str = "headgroup";

/// The kind and the name of the job that the pod is a part of.
///
/// Labels come before the controller, since JobSets, LeaderWorkerSets and MPIJobs make pods through other controllers.
fn job(metadata: &Metadata) -> Option<(Kind, Sym)> {
    let label = |key| metadata.label(key);
    let of_job_set = || Some((Kind::JobSet, label("jobset.sigs.k8s.io/jobset-name")?.clone()));
    let of_leader_worker_set = || {
        let (set, group) =
            (label("leaderworkerset.sigs.k8s.io/name")?, label("leaderworkerset.sigs.k8s.io/group-index")?);
        Some((Kind::LeaderWorkerSet, format!("{set}/{group}").into()))
    };
    let of_mpi_job = || {
        label("training.kubeflow.org/operator-name").filter(|operator| &***operator == "mpi-operator")?;
        Some((Kind::MpiJob, label("training.kubeflow.org/job-name")?.clone()))
    };
    let of_controller = || {
        let [api_version, kind, name] = metadata.controller_reference()?;
        let kind = match (api_version.split('/').next()?, kind) {
            ("batch", "Job") => Kind::Job,
            ("kubeflow.org", "PyTorchJob") => Kind::PyTorchJob,
            ("kubeflow.org", "MPIJob") => Kind::MpiJob,
            ("ray.io", "RayCluster") => Kind::RayCluster,
            _ => return None,
        };
        Some((kind, name.into()))
    };
    of_job_set().or_else(of_leader_worker_set).or_else(of_mpi_job).or_else(of_controller)
}

fn role(metadata: &Metadata) -> Option<Sym> {
    let label = |key| metadata.label(key).cloned();
    let of_ray = || label("ray.io/node-type").filter(|kind| &**kind == "head").map(|_| RAY_HEAD.into());
    let of_leader_worker_set = || {
        label("leaderworkerset.sigs.k8s.io/worker-index")
            .map(|index| if &*index == "0" { LEADER } else { WORKER }.into())
    };
    let labels = [
        "volcano.sh/task-spec",
        "jobset.sigs.k8s.io/replicatedjob-name",
        "training.kubeflow.org/replica-type",
        "training.kubeflow.org/job-role",
        "ray.io/group",
    ];
    let annotated = metadata.annotations.task_spec.clone();
    annotated.or_else(of_ray).or_else(|| labels.into_iter().find_map(label)).or_else(of_leader_worker_set)
}

/// Also gives what is wrong with them, if anything. The arguments are fields of the pod's spec.
pub(super) fn read(
    metadata: &Metadata,
    native_gang: Option<&(Kind, Sym)>,
    active_deadline_seconds: Option<u64>,
) -> (Membership, Option<String>) {
    let (asks, bad_ask) = job_asks::read(metadata, active_deadline_seconds);
    let (mut membership, mut labelled_gang, mut application) =
        (Membership { asks, ..Membership::default() }, None, None);
    for (key, value) in metadata.labels.iter().filter(|(_, value)| !value.is_empty()) {
        match (&**key, &**value) {
            (QUEUE_LABEL, _) => membership.queue = Some(value.clone()),
            ("scheduling.x-k8s.io/pod-group", _) => labelled_gang = Some(value),
            ("spark-app-selector", name) => application = Some(("Spark", name)),
            ("ray.io/cluster", name) => application = Some(("Ray", name)),
            ("training.kubeflow.org/job-name", name) => application = Some(("Kubeflow", name)),
            ("jobset.sigs.k8s.io/jobset-name", name) => application = Some(("JobSet", name)),
            ("spark-role", "driver")
            | ("ray.io/node-type", "head")
            | ("training.kubeflow.org/job-role", "launcher" | "master")
            | ("berth.dev/driver", "true") => membership.is_driver = true,
            _ => {}
        }
    }
    let key = |kind, name: Sym| Key::Named { kind, namespace: metadata.namespace.clone(), name };
    let forms =
        [(Kind::PluginsPodGroup, labelled_gang), (Kind::VolcanoPodGroup, metadata.annotations.group_name.as_ref())];
    let gang = native_gang
        .map(|(kind, name)| (*kind, Some(name)))
        .into_iter()
        .chain(forms)
        .find_map(|(kind, name)| Some((kind, name.filter(|name| !name.is_empty())?)));
    membership.gang = gang.map(|(kind, name)| key(kind, name.clone()));
    membership.job = job(metadata).map(|(kind, name)| key(kind, name));
    if let Some(["batch/v1", "Job", name]) = metadata.controller_reference() {
        membership.batch_job = Some(key(Kind::Job, name.into()));
    }
    if gang.is_some() || membership.job.is_some() {
        membership.role = role(metadata);
    }
    let application = gang.map(|(_, name)| ("Gang", &**name)).or(application).or_else(|| metadata.any_controller());
    membership.application = application.map(|(kind, name)| [kind, "/", name].concat().as_str().into());
    let bad_size = read_size(metadata, &mut membership);
    (membership, bad_size.or(bad_ask))
}

/// Returns what is wrong with the size, if anything.
fn read_size(metadata: &Metadata, membership: &mut Membership) -> Option<String> {
    let number = |text: &String| text.trim().parse().ok().filter(|min| *min > 0);
    let Some(text) = &metadata.annotations.min_members else {
        membership.min_members =
            metadata.annotations.group_size.as_ref().filter(|_| membership.gang.is_none()).and_then(number);
        return None;
    };
    membership.min_members = number(text);
    match (membership.min_members, &membership.gang) {
        (None, _) => Some(format!("the annotation berth.dev/min-members must be a whole number above 0, not {:?}", job_asks::excerpt(text))),
        (_, None) => Some("the pod has the annotation berth.dev/min-members, but no label scheduling.x-k8s.io/pod-group to name its gang".into()),
        _ => None,
    }
}
