//! Operators' jobs in a simulation, and replays of a team's own history.

use berth_e2e::operators::{indexed_job, job_set, leader_worker_set, mpi_job, pytorch_job, ray_cluster};
use berth_e2e::storage::with;
use berth_e2e::tenancy::queue;
use berth_e2e::{Output, berth, items, node, object, pod, text, training};
use serde_json::{Value, json};

use super::{documents, on_file, parsed, pending, placements, simulate};

const GPU: &str = "nvidia.com/gpu";

fn with_config(args: &[&str], objects: &[Value]) -> Output {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, training::config(json!({"inferGangs": true})).to_string()).unwrap();
    on_file(&[args, &["--config", config.path().to_str().unwrap()]].concat(), "in.yaml", documents(objects))
}

#[test]
fn each_operators_job_makes_its_pods_and_they_are_one_gang() {
    let ray_job = json!({"spec": {"rayClusterSpec": ray_cluster("j", 3, 3).object["spec"]}});
    let runtime = json!({"spec": {"mlPolicy": {"numNodes": 1}, "template": {"spec": job_set("j", &[("node", 1, 1)]).object["spec"]}}});
    let train_job = json!({"spec": {"runtimeRef": {"name": "torch"}, "trainer": {"numNodes": 4}}});
    let trainer = "trainer.kubeflow.org/v1alpha1";
    for objects in [
        vec![indexed_job("j", 4, 10).object],
        vec![job_set("j", &[("driver", 1, 1), ("workers", 3, 1)]).object],
        vec![leader_worker_set("j", 1, 4).object],
        vec![pytorch_job("j", 3).object],
        vec![mpi_job("j", 3).object],
        vec![ray_cluster("j", 3, 3).object],
        vec![with(object("ray.io/v1", "RayJob", "default", "j"), ray_job)],
        vec![
            with(object(trainer, "ClusterTrainingRuntime", "", "torch"), runtime),
            with(object(trainer, "TrainJob", "default", "j"), train_job),
        ],
    ] {
        for (cpus, placed) in [(3, 0), (4, 4)] {
            let result = parsed(with_config(
                &["simulate", "-o", "json"],
                &[vec![node("n").cpu(cpus).into()], objects.clone()].concat(),
            ));
            assert_eq!(
                [placements(&result).len(), pending(&result).len()],
                [placed, 4 - placed],
                "{objects:?} {result}"
            );
        }
    }
}

#[test]
fn sparks_driver_starts_with_the_executors_that_fit() {
    let spec = json!({"image": "spark", "driver": {"cores": 1, "memory": "512m"}, "executor": {"cores": 2, "memory": "4g", "instances": 3}});
    let application =
        with(object("sparkoperator.k8s.io/v1beta2", "SparkApplication", "default", "pi"), json!({"spec": spec}));
    let result = simulate(&[node("n").cpu(5).into(), application], &[]);
    assert_eq!(Vec::from_iter(placements(&result).into_keys()), ["pi-driver-0", "pi-executor-0", "pi-executor-1"]);
}

#[test]
fn a_bad_count_in_a_job_is_named_and_a_huge_one_is_refused() {
    for (replicas, said) in [(json!(-1), "spec.pytorchReplicaSpecs.Worker.replicas"), (json!(1_000_000), "200000")] {
        let patch = json!({"spec": {"pytorchReplicaSpecs": {"Worker": {"replicas": replicas}}}});
        let output =
            on_file(&["simulate"], "in.yaml", documents(&[node("n").into(), with(pytorch_job("j", 1).object, patch)]));
        assert!(output.stderr.contains(said), "{}", output.stderr);
    }
}

fn at(hour: u32) -> String {
    format!("2026-03-02T{hour:02}:00:00Z")
}

#[test]
fn finished_pods_run_again_for_as_long_as_they_ran() {
    let finished = |name: &str, [created, start, end]: [u32; 3]| -> Value {
        let state = json!({"terminated": {"startedAt": at(start), "finishedAt": at(end), "exitCode": 0}});
        let status = json!({"phase": "Succeeded", "startTime": at(start), "containerStatuses": [{"name": "main", "state": state}]});
        pod(name)
            .gpus(8)
            .on("gone")
            .with(json!({"metadata": {"uid": name, "creationTimestamp": at(created)}, "status": status}))
            .into()
    };
    let objects = [node("n").gpus(8).into(), finished("first", [0, 0, 2]), finished("second", [1, 5, 8])];
    let replay = &simulate(&objects, &["--replay"])["replay"];
    assert_eq!([&replay["seconds"], &replay["longestWaitSeconds"]], [5 * 3600, 3600]);
    assert_eq!(replay["resourceHours"]["users"]["default"][GPU], 40.0);
    let notes = simulate(&objects, &[])["notes"].to_string();
    assert!(notes.contains("2 finished pods") && notes.contains("--replay"), "{notes}");
}

#[test]
fn finished_jobs_run_again_as_gangs() {
    let finished = |name: &str, [created, start, end]: [u32; 3]| {
        let status = json!({"startTime": at(start), "completionTime": at(end), "succeeded": 3});
        with(
            indexed_job(name, 3, 3).object,
            json!({"metadata": {"uid": name, "creationTimestamp": at(created)}, "status": status}),
        )
    };
    let objects = [node("n").cpu(4).into(), finished("first", [0, 0, 2]), finished("second", [1, 1, 2])];
    let replay = &parsed(with_config(&["simulate", "--replay", "-o", "json"], &objects))["replay"];
    assert_eq!([&replay["seconds"], &replay["podsThatWaited"], &replay["longestWaitSeconds"]], [3 * 3600, 3, 3600]);
}

const WEEK: &str = "name,namespace,queue,gang,cpu_milli,memory_mib,num_gpu,creation_time,duration,runtime,cost_centre
big-0,lab,vision,big,1000,1024,8,0,7200,7200,x
big-1,lab,vision,big,1000,1024,8,0,7200,7200,x
next-0,lab,speech,next,1000,1024,8,3600,3600,3600,y
next-1,lab,speech,next,1000,1024,8,3600,3600,3600,y
";

fn replay_week(flags: &[&str]) -> Output {
    let dir = tempfile::tempdir().unwrap();
    let mut cluster = Vec::from_iter(
        ["vision", "speech"].map(|name| queue(name).namespaces(&["lab"]).spec(json!({"minRuntime": "4h"})).into()),
    );
    cluster.extend(["n0", "n1"].map(|name| Value::from(node(name).gpus(8))));
    std::fs::write(dir.path().join("cluster.yaml"), documents(&cluster)).unwrap();
    std::fs::write(dir.path().join("week.csv"), WEEK).unwrap();
    Output::of(berth(["simulate", "--replay"]).args(flags).arg("-f").arg(dir.path()))
}

#[test]
fn a_csv_has_queues_and_gangs_and_can_be_replayed_on_more_nodes() {
    let result = parsed(replay_week(&["-o", "json"]));
    assert_eq!(result["replay"]["queues"]["speech"], json!({"podsThatWaited": 2, "longestWaitSeconds": 3600}));
    let hours = &result["replay"]["resourceHours"];
    assert_eq!(
        [&hours["queues"]["vision"][GPU], &hours["users"]["lab"][GPU], &hours["applications"]["lab/Gang/next"][GPU]],
        [32.0, 48.0, 16.0]
    );
    assert!(items(&result["notes"]).iter().any(|note| text(note).contains("cost_centre")), "{}", result["notes"]);
    assert!(replay_week(&[]).success().contains("nvidia.com/gpu hours"));

    let grown = parsed(replay_week(&["-o", "json", "--add-nodes", "n0"]));
    assert!(grown["nodesAdded"] == 2 && grown["replay"]["longestWaitSeconds"].as_u64().unwrap() <= 10, "{grown}");
}

#[test]
fn jobs_and_queues_are_listed_from_files_too() {
    let mut objects: Vec<Value> = vec![node("n").gpus(8).into(), queue("a").guaranteed(GPU, 8).into()];
    objects.push(pod("running").gpus(8).on("n").into());
    objects.extend(training::trainers("waiting", 1, &[]).into_iter().map(Value::from));
    let jobs = parsed(with_config(&["jobs", "-o", "json"], &objects));
    let rows = Vec::from_iter(
        items(&jobs["jobs"])
            .iter()
            .map(|job| json!([job["name"], job["queue"], job["state"], job["startUnknownBecause"]])),
    );
    let unknown = "the running pod default/running has no bound on its run time";
    assert_eq!(rows, [json!(["waiting", "a", "Waiting", unknown]), json!(["running", "a", "Running", null])]);
    let queues = parsed(with_config(&["queues", "-o", "json"], &objects));
    assert_eq!(["guaranteed", "entitled", "used"].map(|field| &queues["queues"][0][field][GPU]), ["8"; 3]);
}
