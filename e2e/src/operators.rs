//! Jobs of the training operators, and their pods with the labels and owners that each operator gives them.
//!
//! Every pod asks for one CPU.

use serde_json::{Value, json};

use crate::{Pod, config::SPREAD, object, pod, storage::with, text};

/// A job's object, and the pods that its operator creates at first.
pub struct OperatorJob {
    pub object: Value,
    pub pods: Vec<Pod>,
}

fn template() -> Value {
    let container = json!({"name": "main", "image": "example.com/train", "resources": {"requests": {"cpu": "1"}}});
    json!({"spec": {"schedulerName": SPREAD, "restartPolicy": "Never", "containers": [container]}})
}

fn job_object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let mut job = object(api_version, kind, "default", name);
    job["spec"] = spec;
    job
}

fn owned_pod(name: &str, [api_version, kind, owner]: [&str; 3], labels: &Value) -> Pod {
    let reference = json!({"apiVersion": api_version, "kind": kind, "name": owner, "uid": owner, "controller": true});
    pod(name).cpu(1).with(json!({"metadata": {"labels": labels, "ownerReferences": [reference]}}))
}

/// A pod of a batch Job.
pub fn job_pod(job: &str, index: usize) -> Pod {
    let labels = json!({
        "job-name": job, "batch.kubernetes.io/job-name": job, "batch.kubernetes.io/job-completion-index": index.to_string(),
    });
    owned_pod(&format!("{job}-{index}"), ["batch/v1", "Job", job], &labels)
}

pub fn indexed_job(name: &str, parallelism: usize, completions: usize) -> OperatorJob {
    let spec = json!({
        "completionMode": "Indexed", "parallelism": parallelism, "completions": completions, "template": template(),
    });
    let pods = (0..parallelism.min(completions)).map(|index| job_pod(name, index)).collect();
    OperatorJob { object: job_object("batch/v1", "Job", name, spec), pods }
}

/// Each role has a name, a number of Jobs, and a number of pods in each Job. A TrainJob runs as such a JobSet.
pub fn job_set(name: &str, roles: &[(&str, usize, usize)]) -> OperatorJob {
    let (mut replicated, mut pods) = (Vec::new(), Vec::new());
    for &(role, jobs, size) in roles {
        let spec = json!({"parallelism": size, "completions": size, "template": template()});
        replicated.push(json!({"name": role, "replicas": jobs, "template": {"spec": spec}}));
        for job in 0..jobs {
            let labels = json!({
                "jobset.sigs.k8s.io/jobset-name": name, "jobset.sigs.k8s.io/replicatedjob-name": role,
                "jobset.sigs.k8s.io/replicatedjob-replicas": jobs.to_string(), "jobset.sigs.k8s.io/job-index": job.to_string(),
            });
            let member = |index| job_pod(&format!("{name}-{role}-{job}"), index);
            pods.extend((0..size).map(|index| member(index).with(json!({"metadata": {"labels": labels}}))));
        }
    }
    let object = job_object("jobset.x-k8s.io/v1alpha2", "JobSet", name, json!({"replicatedJobs": replicated}));
    OperatorJob { object, pods }
}

/// The leaders belong to one StatefulSet, and each group's workers to another.
pub fn leader_worker_set(name: &str, groups: usize, size: usize) -> OperatorJob {
    let member = |group: usize, index: usize| {
        let labels = json!({
            "leaderworkerset.sigs.k8s.io/name": name, "leaderworkerset.sigs.k8s.io/group-index": group.to_string(),
            "leaderworkerset.sigs.k8s.io/worker-index": index.to_string(),
        });
        let leader = format!("{name}-{group}");
        let (own_name, owner) =
            if index == 0 { (leader.clone(), name) } else { (format!("{leader}-{index}"), &*leader) };
        owned_pod(&own_name, ["apps/v1", "StatefulSet", owner], &labels)
            .annotation("leaderworkerset.sigs.k8s.io/size", &size.to_string())
    };
    let spec = json!({
        "replicas": groups, "startupPolicy": "LeaderCreated", "leaderWorkerTemplate": {"size": size, "workerTemplate": template()},
    });
    OperatorJob {
        object: job_object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, spec),
        pods: (0..groups * size).map(|position| member(position / size, position % size)).collect(),
    }
}

pub fn pytorch_job(name: &str, workers: usize) -> OperatorJob {
    let member = |role: &str, index: usize| {
        let labels = json!({
            "training.kubeflow.org/job-name": name, "training.kubeflow.org/operator-name": "pytorchjob-controller",
            "training.kubeflow.org/replica-type": role, "training.kubeflow.org/replica-index": index.to_string(),
        });
        owned_pod(&format!("{name}-{role}-{index}"), ["kubeflow.org/v1", "PyTorchJob", name], &labels)
    };
    let master = member("master", 0).label("training.kubeflow.org/job-role", "master");
    let replicas = json!({"Master": {"replicas": 1, "template": template()}, "Worker": {"replicas": workers, "template": template()}});
    OperatorJob {
        object: job_object("kubeflow.org/v1", "PyTorchJob", name, json!({"pytorchReplicaSpecs": replicas})),
        pods: [master].into_iter().chain((0..workers).map(|index| member("worker", index))).collect(),
    }
}

/// The launcher belongs to a batch Job, and the workers to the MPIJob itself.
pub fn mpi_job(name: &str, workers: usize) -> OperatorJob {
    const API: &str = "kubeflow.org/v2beta1";
    let labels = |role: &str| {
        json!({
            "training.kubeflow.org/job-name": name, "training.kubeflow.org/operator-name": "mpi-operator",
            "training.kubeflow.org/job-role": role,
        })
    };
    let launcher = format!("{name}-launcher");
    let launcher = owned_pod(&format!("{launcher}-x7k2p"), ["batch/v1", "Job", &launcher], &labels("launcher"));
    let worker = |index: usize| {
        owned_pod(&format!("{name}-worker-{index}"), [API, "MPIJob", name], &labels("worker"))
            .label("training.kubeflow.org/replica-index", &index.to_string())
    };
    let replicas = json!({"Launcher": {"replicas": 1, "template": template()}, "Worker": {"replicas": workers, "template": template()}});
    OperatorJob {
        object: job_object(
            API,
            "MPIJob",
            name,
            json!({"launcherCreationPolicy": "AtStartup", "mpiReplicaSpecs": replicas}),
        ),
        pods: [launcher].into_iter().chain((0..workers).map(worker)).collect(),
    }
}

/// A RayJob runs as such a cluster.
pub fn ray_cluster(name: &str, min_workers: usize, workers: usize) -> OperatorJob {
    let member = |own_name: String, group: &str, node_type: &str| {
        let labels = json!({
            "ray.io/cluster": name, "ray.io/group": group, "ray.io/node-type": node_type, "ray.io/is-ray-node": "yes",
        });
        owned_pod(&own_name, ["ray.io/v1", "RayCluster", name], &labels)
    };
    let group = json!({
        "groupName": "gpu", "replicas": workers, "minReplicas": min_workers, "maxReplicas": 100, "numOfHosts": 1, "template": template(),
    });
    let spec = json!({"headGroupSpec": {"template": template()}, "workerGroupSpecs": [group]});
    let workers = (0..workers).map(|index| member(format!("{name}-gpu-worker-{index}"), "gpu", "worker"));
    OperatorJob {
        object: job_object("ray.io/v1", "RayCluster", name, spec),
        pods: [member(format!("{name}-head"), "headgroup", "head")].into_iter().chain(workers).collect(),
    }
}

/// The driver creates the executors, and owns them.
pub fn spark_pods(name: &str, executors: usize) -> Vec<Pod> {
    let (driver, labels) = (format!("{name}-driver"), |role| json!({"spark-app-selector": name, "spark-role": role}));
    let executor = |index| owned_pod(&format!("{name}-exec-{index}"), ["v1", "Pod", &driver], &labels("executor"));
    let owner = ["sparkoperator.k8s.io/v1beta2", "SparkApplication", name];
    [owned_pod(&driver, owner, &labels("driver"))].into_iter().chain((0..executors).map(executor)).collect()
}

/// A Job of Volcano's own, with one task.
pub fn volcano_job(name: &str, scheduler: &str) -> Value {
    let task = json!({"name": "worker", "replicas": 2, "template": {"spec": {"containers": template()["spec"]["containers"]}}});
    job_object("batch.volcano.sh/v1alpha1", "Job", name, json!({"schedulerName": scheduler, "tasks": [task]}))
}

/// `object`, with `owner` as its controller.
pub fn controlled_by(object: Value, owner: &Value) -> Value {
    let name = text(&owner["metadata"]["name"]);
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": name, "controller": true});
    with(object, json!({"metadata": {"ownerReferences": [reference]}}))
}

/// A stand-in for the CRD of an object's kind. It takes any fields.
pub fn crd_of(example: &Value) -> Value {
    let (group, version) = text(&example["apiVersion"]).split_once('/').expect("a group");
    let plural = format!("{}s", text(&example["kind"]).to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
    with(
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("{plural}.{group}")),
        json!({
            "metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
            "spec": {"group": group, "scope": "Namespaced", "names": {"kind": example["kind"], "plural": plural}, "versions": versions},
        }),
    )
}
