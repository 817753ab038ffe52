//! Jobs, and the job objects of operators, as JSON. Each is read as the PodGroup that would describe it.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Defect, job_asks,
    membership::{LEADER, RAY_HEAD, WORKER},
    meta::{Metadata, unix_seconds},
    parse,
};
use crate::model::{Kind, Object, PodGroup, Role, Sym};

#[derive(Deserialize)]
struct JobObject<Spec> {
    metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: JobStatus,
}

/// The fields of the statuses of all the kinds.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JobStatus {
    start_time: Option<Time>,
    succeeded: u32,
    /// As in `1,3-5`.
    failed_indexes: String,
    replicated_jobs_status: Vec<ReplicatedJobStatus>,
    replica_statuses: BTreeMap<String, ReplicaStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReplicatedJobStatus {
    name: Sym,
    /// It counts Jobs, not pods.
    succeeded: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReplicaStatus {
    succeeded: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JobSpec {
    parallelism: Option<u32>,
    completions: Option<u32>,
    active_deadline_seconds: Option<u64>,
}

impl JobSpec {
    /// How many pods it starts with.
    fn size(&self) -> u32 {
        self.parallelism.unwrap_or(1).min(self.completions.unwrap_or(u32::MAX))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JobSetSpec {
    replicated_jobs: Vec<ReplicatedJob>,
    startup_policy: StartupPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StartupPolicy {
    startup_policy_order: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReplicatedJob {
    name: Sym,
    replicas: Option<u32>,
    depends_on: Vec<IgnoredAny>,
    template: JobTemplate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JobTemplate {
    metadata: Metadata,
    spec: JobSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaderWorkerSetSpec {
    leader_worker_template: GroupTemplate,
    startup_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupTemplate {
    size: Option<u32>,
}

/// That of a PyTorchJob or an MPIJob.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct KubeflowSpec {
    #[serde(alias = "pytorchReplicaSpecs", alias = "mpiReplicaSpecs")]
    replica_specs: BTreeMap<String, ReplicaSpec>,
    elastic_policy: ElasticPolicy,
    run_policy: RunPolicy,
    launcher_creation_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReplicaSpec {
    replicas: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ElasticPolicy {
    min_replicas: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RunPolicy {
    active_deadline_seconds: Option<u64>,
    scheduling_policy: SchedulingPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SchedulingPolicy {
    min_available: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RayClusterSpec {
    worker_group_specs: Vec<WorkerGroup>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkerGroup {
    group_name: Sym,
    min_replicas: u32,
    num_of_hosts: Option<u32>,
    suspend: bool,
}

fn role(name: &str, min_members: u32) -> Role {
    Role { name: name.into(), min_members, ..Role::default() }
}

fn with_roles(roles: Vec<Role>) -> PodGroup {
    let min_members = roles.iter().map(|role| role.min_members).fold(0, u32::saturating_add);
    PodGroup { min_members, roles, ..PodGroup::default() }
}

fn job(it: &JobObject<JobSpec>) -> (PodGroup, Option<u64>) {
    // An index that has failed for good gets no other pod, just like one that has succeeded.
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
    };
    let finished =
        it.status.failed_indexes.split(',').filter_map(length).fold(it.status.succeeded, u32::saturating_add);
    let group = PodGroup { min_members: it.spec.size(), succeeded: finished, ..PodGroup::default() };
    (group, it.spec.active_deadline_seconds)
}

fn job_set(JobObject { metadata, spec, status }: &JobObject<JobSetSpec>) -> (PodGroup, Option<u64>) {
    let is_in_order = spec.startup_policy.startup_policy_order == "InOrder";
    let roles = spec.replicated_jobs.iter().enumerate().map(|(index, jobs)| {
        let finished =
            status.replicated_jobs_status.iter().find(|it| it.name == jobs.name).map_or(0, |it| it.succeeded);
        let size = jobs.template.spec.size();
        let is_exclusive =
            [metadata, &jobs.template.metadata].iter().any(|it| it.annotations.job_set_exclusive_topology.is_some());
        Role {
            leaders: is_exclusive.then(|| jobs.replicas.unwrap_or(1)),
            is_deferred: (is_in_order && index > 0) || !jobs.depends_on.is_empty(),
            succeeded: finished.saturating_mul(size),
            ..role(&jobs.name, jobs.replicas.unwrap_or(1).saturating_mul(size))
        }
    });
    (with_roles(roles.collect()), None)
}

fn leader_worker_set(JobObject { metadata, spec, .. }: &JobObject<LeaderWorkerSetSpec>) -> (PodGroup, Option<u64>) {
    // With an exclusive topology, the workers are created once the leader has a node.
    let is_deferred = spec.startup_policy == "LeaderReady" || metadata.annotations.exclusive_topology.is_some();
    let workers = role(WORKER, spec.leader_worker_template.size.unwrap_or(1).saturating_sub(1));
    (with_roles(vec![role(LEADER, 1), Role { is_deferred, ..workers }]), None)
}

fn kubeflow_job(JobObject { spec, status, .. }: &JobObject<KubeflowSpec>) -> (PodGroup, Option<u64>) {
    let roles = spec.replica_specs.iter().map(|(name, ReplicaSpec { replicas })| Role {
        is_deferred: name == "Launcher" && spec.launcher_creation_policy == "WaitForWorkersReady",
        succeeded: status.replica_statuses.get(name).map_or(0, |it| it.succeeded),
        ..role(&name.to_lowercase(), replicas.unwrap_or(1))
    });
    let mut roles = Vec::from_iter(roles);
    // An elastic job can do with fewer workers, but not without its master or launcher.
    if let Some(min) = spec.run_policy.scheduling_policy.min_available.or(spec.elastic_policy.min_replicas) {
        let others =
            roles.iter().filter(|it| *it.name != *WORKER).map(|it| it.min_members).fold(0, u32::saturating_add);
        for workers in roles.iter_mut().filter(|it| *it.name == *WORKER) {
            workers.min_members = workers.min_members.min(min.saturating_sub(others));
        }
    }
    (with_roles(roles), spec.run_policy.active_deadline_seconds)
}

fn ray_cluster(it: &JobObject<RayClusterSpec>) -> (PodGroup, Option<u64>) {
    let groups = it.spec.worker_group_specs.iter().filter(|group| !group.suspend);
    let workers = groups.map(|it| role(&it.group_name, it.min_replicas.saturating_mul(it.num_of_hosts.unwrap_or(1))));
    (with_roles([role(RAY_HEAD, 1)].into_iter().chain(workers).collect()), None)
}

/// `describe` gives the gang and the job's `activeDeadlineSeconds`.
fn decode_as<'a, Spec: Deserialize<'a>>(
    kind: Kind,
    json: &'a str,
    describe: fn(&JobObject<Spec>) -> (PodGroup, Option<u64>),
) -> Result<(Object, Metadata), Defect> {
    let object = parse(json)?;
    let ((gang, deadline), JobObject { metadata, status, .. }) = (describe(&object), object);
    let (asks, defect) = job_asks::read(&metadata, deadline);
    let group = PodGroup {
        uid: metadata.uid(),
        created: metadata.created(),
        asks,
        started: status.start_time.as_ref().and_then(unix_seconds),
        unsupported: defect.map(|why| format!("on the job {}/{}, {why}", metadata.namespace, metadata.name).into()),
        ..gang
    };
    Ok((Object::PodGroup(metadata.key(kind), Box::new(group)), metadata))
}

pub(super) fn decode(kind: Kind, json: &str) -> Result<(Object, Metadata), Defect> {
    match kind {
        Kind::JobSet => decode_as(kind, json, job_set),
        Kind::LeaderWorkerSet => decode_as(kind, json, leader_worker_set),
        Kind::PyTorchJob | Kind::MpiJob => decode_as(kind, json, kubeflow_job),
        Kind::RayCluster => decode_as(kind, json, ray_cluster),
        _ => decode_as(kind, json, job),
    }
}
