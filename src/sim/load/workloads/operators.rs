//! The pods that the operators of training jobs would make, with the labels that those would give them.

use std::ops::Range;

use anyhow::Result;
use foldhash::HashSet;
use serde_json::{Value, json};

use super::{DeferredObject, InputPod, LoadedCluster, MAX_PODS, MAX_REPLICAS, Policies};
use crate::{
    model::{Kind, Quantity},
    sim::load::history,
    wire::Defect,
};

pub(super) const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
const KUBEFLOW_INDEX: &str = "training.kubeflow.org/replica-index";

/// By API group. The runtimes make no pods, but TrainJobs name them.
const KINDS: [(&str, &[&str]); 6] = [
    ("jobset.x-k8s.io", &["JobSet"]),
    ("leaderworkerset.x-k8s.io", &["LeaderWorkerSet"]),
    ("kubeflow.org", &["PyTorchJob", "MPIJob"]),
    ("trainer.kubeflow.org", &["TrainJob", "TrainingRuntime", "ClusterTrainingRuntime"]),
    ("ray.io", &["RayCluster", "RayJob"]),
    ("sparkoperator.k8s.io", &["SparkApplication"]),
];

pub(in crate::sim::load) fn is_operators((api_version, kind): (&str, &str)) -> bool {
    KINDS.iter().any(|(group, kinds)| api_version.split('/').next() == Some(group) && kinds.contains(&kind))
}

/// Pods of one template, which are named `PREFIX-INDEX`.
struct Replicas {
    /// Where the template is, for errors.
    path: String,
    template: Value,
    /// Its API version, kind and name.
    owner: [String; 3],
    prefix: String,
    indexes: Range<u64>,
    labels: Value,
    index_label: Option<&'static str>,
}

impl Replicas {
    fn pod(&self, index: u64, namespace: &str) -> Value {
        let (own, [api_version, kind, name]) = (&self.template["metadata"], &self.owner);
        let mut labels = own["labels"].as_object().cloned().unwrap_or_default();
        labels.extend(self.labels.as_object().cloned().unwrap_or_default());
        labels.extend(self.index_label.map(|key| (key.into(), index.to_string().into())));
        let metadata = json!({
            "name": format!("{}-{index}", self.prefix), "namespace": namespace, "labels": labels,
            "annotations": own["annotations"].as_object().cloned().unwrap_or_default(),
            "ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": name, "controller": true}],
        });
        json!({"metadata": metadata, "spec": self.template["spec"]})
    }
}

type Expansion = Result<Vec<Replicas>, Defect>;

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = (usize, &Value)> {
    list.as_array().into_iter().flatten().enumerate()
}

/// The number in the field `name` of the part of the object at `path`.
fn count(part: &Value, path: &str, name: &str, default: u64) -> Result<u64, Defect> {
    let count = if part[name].is_null() { Some(default) } else { part[name].as_u64() };
    count.filter(|count| *count <= MAX_REPLICAS as u64).ok_or_else(|| Defect {
        path: format!("{path}.{name}"),
        cause: format!("must be a whole number from 0 to {MAX_REPLICAS}, not {:.40}", part[name].to_string()),
    })
}

/// Refuses a product of counts before anything is made for each.
fn within_limit(pods: u64, path: &str) -> Result<(), Defect> {
    let cause = format!("{pods} pods are more than the limit of {MAX_REPLICAS}");
    if pods <= MAX_REPLICAS as u64 { Ok(()) } else { Err(Defect { path: path.into(), cause }) }
}

fn job_set(name: &str, spec: &Value) -> Expansion {
    let (mut all, mut total) = (Vec::new(), 0);
    for (position, jobs) in items(&spec["replicatedJobs"]) {
        let (path, role, job) =
            (format!("spec.replicatedJobs[{position}]"), text(&jobs["name"]), &jobs["template"]["spec"]);
        let (replicas, job_path) = (count(jobs, &path, "replicas", 1)?, format!("{path}.template.spec"));
        let parallelism = count(job, &job_path, "parallelism", 1)?;
        let size = parallelism.min(count(job, &job_path, "completions", parallelism)?);
        total += replicas * size.max(1);
        within_limit(total, &path)?;
        let mut template = job["template"].clone();
        // The Jobs themselves are not made, so their pods carry their deadline.
        if let Some(spec) =
            template.get_mut("spec").and_then(Value::as_object_mut).filter(|_| !job["activeDeadlineSeconds"].is_null())
        {
            spec.entry("activeDeadlineSeconds").or_insert(job["activeDeadlineSeconds"].clone());
        }
        all.extend((0..replicas).map(|index| Replicas {
            path: format!("{job_path}.template."),
            template: template.clone(),
            owner: ["batch/v1".into(), "Job".into(), format!("{name}-{role}-{index}")],
            prefix: format!("{name}-{role}-{index}"),
            indexes: 0..size,
            labels: json!({
                "jobset.sigs.k8s.io/jobset-name": name, "jobset.sigs.k8s.io/replicatedjob-name": role,
                "jobset.sigs.k8s.io/job-index": index.to_string(),
            }),
            index_label: Some(COMPLETION_INDEX),
        }));
    }
    Ok(all)
}

fn leader_worker_set(name: &str, spec: &Value) -> Expansion {
    let (templates, path) = (&spec["leaderWorkerTemplate"], "spec.leaderWorkerTemplate");
    let (groups, size) = (count(spec, "spec", "replicas", 1)?, count(templates, path, "size", 1)?.max(1));
    within_limit(groups * size, "spec.replicas")?;
    let leader = if templates["leaderTemplate"].is_null() { "workerTemplate" } else { "leaderTemplate" };
    let replicas = |group: u64, field: &str, owner: String, indexes| Replicas {
        path: format!("{path}.{field}."),
        template: templates[field].clone(),
        owner: ["apps/v1".into(), "StatefulSet".into(), owner],
        prefix: format!("{name}-{group}"),
        indexes,
        labels: json!({"leaderworkerset.sigs.k8s.io/name": name, "leaderworkerset.sigs.k8s.io/group-index": group.to_string()}),
        index_label: Some("leaderworkerset.sigs.k8s.io/worker-index"),
    };
    let of_group = |group| {
        [
            replicas(group, leader, name.into(), 0..1),
            replicas(group, "workerTemplate", format!("{name}-{group}"), 1..size),
        ]
    };
    Ok((0..groups).flat_map(of_group).collect())
}

fn kubeflow_job(kind: &str, name: &str, spec: &Value) -> Expansion {
    let field = if kind == "MPIJob" { "mpiReplicaSpecs" } else { "pytorchReplicaSpecs" };
    let of_role = |(role, replicas): (&String, &Value)| {
        let (path, role) = (format!("spec.{field}.{role}"), role.to_lowercase());
        Ok(Replicas {
            indexes: 0..count(replicas, &path, "replicas", 1)?,
            path: format!("{path}.template."),
            template: replicas["template"].clone(),
            owner: ["kubeflow.org/v1".into(), kind.into(), name.into()],
            prefix: format!("{name}-{role}"),
            labels: json!({
                "training.kubeflow.org/job-name": name, "training.kubeflow.org/replica-type": role,
                "training.kubeflow.org/job-role": role,
            }),
            index_label: Some(KUBEFLOW_INDEX),
        })
    };
    spec[field].as_object().into_iter().flatten().map(of_role).collect()
}

/// `path` is where the cluster's spec is.
fn ray_cluster(name: &str, spec: &Value, path: &str) -> Expansion {
    let replicas = |path: &str, part: &Value, group: &str, node_type: &str, size| Replicas {
        path: format!("{path}.template."),
        template: part["template"].clone(),
        owner: ["ray.io/v1".into(), "RayCluster".into(), name.into()],
        prefix: format!("{name}-{group}"),
        indexes: 0..size,
        labels: json!({"ray.io/cluster": name, "ray.io/group": group, "ray.io/node-type": node_type}),
        index_label: None,
    };
    let mut all = vec![replicas(&format!("{path}.headGroupSpec"), &spec["headGroupSpec"], "headgroup", "head", 1)];
    for (position, group) in items(&spec["workerGroupSpecs"]).filter(|(_, group)| group["suspend"] != true) {
        let path = format!("{path}.workerGroupSpecs[{position}]");
        let wanted = count(group, &path, "replicas", 0)?.min(group["maxReplicas"].as_u64().unwrap_or(u64::MAX));
        let size = wanted.max(count(group, &path, "minReplicas", 0)?) * count(group, &path, "numOfHosts", 1)?;
        all.push(replicas(&path, group, text(&group["groupName"]), "worker", size));
    }
    Ok(all)
}

/// In MiB. Spark's suffixes are binary, and a plain number is MiB.
fn spark_memory(size: &Value, path: &str) -> Result<Option<i64>, Defect> {
    let Some(given) = size.as_str().map(str::to_lowercase).or_else(|| Some(size.as_u64()?.to_string())) else {
        return Ok(None);
    };
    let (number, unit) = given.split_at(given.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(given.len()));
    let quantity = format!("{number}{}i", unit.chars().next().unwrap_or('m').to_ascii_uppercase()).parse::<Quantity>();
    let bad = |_| Defect { path: path.into(), cause: format!("{given:.40} is not a size such as 512m or 4g") };
    quantity.map(|it| Some(it.units() >> 20)).map_err(bad)
}

/// Spark's driver and executors are no gang. Their requests follow Spark's defaults for a JVM job.
fn spark_application(name: &str, spec: &Value) -> Expansion {
    let of_role = |role: &str| {
        let (part, path) = (&spec[role], format!("spec.{role}"));
        let heap = spark_memory(&part["memory"], &format!("{path}.memory"))?.unwrap_or(1024);
        let overhead =
            spark_memory(&part["memoryOverhead"], &format!("{path}.memoryOverhead"))?.unwrap_or((heap / 10).max(384));
        let cores = count(part, &path, "cores", 1)?.to_string();
        let mut requests =
            json!({"cpu": part["coreRequest"].as_str().unwrap_or(&cores), "memory": format!("{}Mi", heap + overhead)});
        if let Some(gpu) = part["gpu"]["name"].as_str() {
            requests[gpu] = part["gpu"]["quantity"].to_string().into();
        }
        let mut pod = json!({"containers": [{"name": "spark", "image": text(&spec["image"]), "resources": {"requests": requests}}]});
        for field in ["schedulerName", "nodeSelector", "tolerations", "affinity", "priorityClassName"] {
            [&part[field], &spec[field]]
                .into_iter()
                .find(|it| !it.is_null())
                .into_iter()
                .for_each(|value| pod[field] = value.clone());
        }
        Ok(Replicas {
            indexes: 0..if role == "driver" { 1 } else { count(part, &path, "instances", 1)? },
            path: format!("{path}."),
            template: json!({"metadata": {"labels": part["labels"], "annotations": part["annotations"]}, "spec": pod}),
            owner: ["sparkoperator.k8s.io/v1beta2".into(), "SparkApplication".into(), name.into()],
            prefix: format!("{name}-{role}"),
            labels: json!({"spark-app-selector": name, "spark-role": role}),
            index_label: None,
        })
    };
    ["driver", "executor"].into_iter().map(of_role).collect()
}

/// The spec of the JobSet that a TrainJob makes from its runtime.
fn train_job_set(job: &DeferredObject, spec: &Value, all: &[(usize, DeferredObject)]) -> Result<Value> {
    let (name, kind) =
        (text(&spec["runtimeRef"]["name"]), spec["runtimeRef"]["kind"].as_str().unwrap_or("ClusterTrainingRuntime"));
    let is_meant = |it: &&DeferredObject| {
        (&*it.kind, &*it.name) == (kind, name) && (kind != "TrainingRuntime" || it.namespace == job.namespace)
    };
    let missing = || {
        job.error_at(&Defect {
            path: "spec.runtimeRef".into(),
            cause: format!("the {kind:.40} {name:.80} is not in the input"),
        })
    };
    let runtime = all.iter().map(|(_, it)| it).find(is_meant).ok_or_else(missing)?.value()?;
    let (mut set, trainer) = (runtime["spec"]["template"]["spec"].clone(), &spec["trainer"]);
    let nodes = [&trainer["numNodes"], &runtime["spec"]["mlPolicy"]["numNodes"]]
        .into_iter()
        .find(|it| !it.is_null())
        .unwrap_or(&json!(1))
        .clone();
    for jobs in set.get_mut("replicatedJobs").and_then(Value::as_array_mut).into_iter().flatten() {
        let is_trainer =
            jobs["template"]["metadata"]["labels"]["trainer.kubeflow.org/trainjob-ancestor-step"] == "trainer";
        // In an MPI runtime the launcher has that label, and the nodes are another Job.
        let is_nodes = jobs["name"] == "node" || (is_trainer && jobs["name"] != "launcher");
        let Some(job) = jobs.pointer_mut("/template/spec").filter(|job| is_nodes && job.is_object()) else { continue };
        (job["parallelism"], job["completions"]) = (nodes.clone(), nodes.clone());
        let containers =
            job.pointer_mut("/template/spec/containers").and_then(Value::as_array_mut).into_iter().flatten();
        for container in containers.filter(|it| it["name"] == "node" && trainer["resourcesPerNode"].is_object()) {
            container["resources"] = trainer["resourcesPerNode"].clone();
        }
    }
    Ok(set)
}

/// The job's pods. The JobSet of a TrainJob and the RayCluster of a RayJob are added to the input.
fn replicas_of(
    job: &DeferredObject,
    object: &Value,
    all: &[(usize, DeferredObject)],
    loaded: &mut LoadedCluster,
) -> Result<Vec<Replicas>> {
    let (name, spec) = (&*job.name, &object["spec"]);
    let mut add = |kind, spec: &Value| -> Result<()> {
        loaded.objects.extend(job.decode(kind, &json!({"metadata": object["metadata"], "spec": spec}))?);
        Ok(())
    };
    let expansion = match &*job.kind {
        "JobSet" => job_set(name, spec),
        "LeaderWorkerSet" => leader_worker_set(name, spec),
        "PyTorchJob" | "MPIJob" => kubeflow_job(&job.kind, name, spec),
        "RayCluster" => ray_cluster(name, spec, "spec"),
        "SparkApplication" => spark_application(name, spec),
        "RayJob" if spec["rayClusterSpec"].is_object() => {
            add(Kind::RayCluster, &spec["rayClusterSpec"])?;
            ray_cluster(name, &spec["rayClusterSpec"], "spec.rayClusterSpec")
        }
        "TrainJob" => {
            let set = train_job_set(job, spec, all)?;
            add(Kind::JobSet, &set)?;
            if ["runtimePatches", "podTemplateOverrides"].iter().any(|field| !spec[field].is_null()) {
                loaded.notes.push(format!(
                    "the TrainJob {}/{name} patches its runtime, and that is not applied",
                    job.namespace
                ));
            }
            job_set(name, &set)
        }
        _ => Ok(Vec::new()),
    };
    expansion.map_err(|defect| job.error_at(&defect))
}

/// Adds the pods of each job that has none in the input, each with the position of its job.
pub(super) fn expand(
    all: &[(usize, DeferredObject)],
    pods: &mut Vec<(usize, InputPod)>,
    policies: &mut Policies,
    loaded: &mut LoadedCluster,
) -> Result<()> {
    let jobs = Vec::from_iter(all.iter().filter(|(_, it)| KINDS.iter().any(|(_, kinds)| kinds.contains(&&*it.kind))));
    if jobs.is_empty() {
        return Ok(());
    }
    // By namespace and name, the jobs that have made something already.
    let mut begun = HashSet::from_iter(
        all.iter().filter_map(|(_, it)| Some((it.namespace.to_string(), it.controller.as_ref()?.1.to_string()))),
    );
    for InputPod { pod, .. } in pods.iter().map(|(_, it)| it) {
        let of_operator = pod
            .shape
            .membership
            .job
            .as_ref()
            .filter(|key| key.kind() != Kind::Job)
            .and_then(|key| key.name().1.split('/').next());
        let of_spark = pod.labels.get(&"sparkoperator.k8s.io/app-name".into()).map(|name| &**name);
        begun.extend(of_operator.or(of_spark).map(|name| (pod.namespace().to_string(), name.to_owned())));
    }
    for (position, job) in jobs {
        let object = job.value()?;
        let is_suspended = object["spec"]["suspend"] == true || object["spec"]["runPolicy"]["suspend"] == true;
        if is_suspended
            || history::has_ended(&object)
            || begun.contains(&(job.namespace.to_string(), job.name.to_string()))
        {
            continue;
        }
        let sets = replicas_of(job, &object, all, loaded)?;
        let size: u64 = sets.iter().map(|it| it.indexes.end - it.indexes.start).sum();
        within_limit(size, "spec").map_err(|defect| job.error_at(&defect))?;
        anyhow::ensure!(pods.len() + size as usize <= MAX_PODS, "there are more pods than the limit of {MAX_PODS}");
        for (set, index) in sets.iter().flat_map(|set| set.indexes.clone().map(move |index| (set, index))) {
            pods.extend(
                policies.admit_pod(job, set.pod(index, &job.namespace), &set.path, loaded)?.map(|pod| (*position, pod)),
            );
        }
    }
    Ok(())
}
