//! The chart, installed for real. There is no kubelet, so the test starts berth as the Deployment's pod would.

use berth_e2e::config::{PACK, SPREAD, packing, spreading};
use berth_e2e::{Api, Berth, Cluster, Output, Signal, eventually, items, namespace, node, object, pod};
use berth_e2e::{repository, text, upstream, validate};
use http::Method;
use serde_json::{Value, json};

pub const HOME: &str = "berth-system";

pub fn helm(cluster: &Cluster, verb: &str, values: &Value) {
    let mut helm = cluster.tool("helm");
    helm.arg("--kubeconfig").arg(cluster.kubeconfig());
    helm.args(["--namespace", HOME, verb, "berth"]).arg(repository().join("charts/berth"));
    helm.arg("--values").arg(cluster.write("values.json", values.to_string()));
    Output::of(&mut helm).success();
}

pub fn installed() -> Cluster {
    let cluster = Cluster::start();
    cluster.create(namespace(HOME, &json!({"pod-security.kubernetes.io/enforce": "restricted"})));
    helm(&cluster, "install", &json!({}));
    cluster
}

/// One of the chart's own pods. That there is one proves that Pod Security admits the template.
pub fn admitted_pod(cluster: &Cluster) -> Value {
    let pods = format!("/api/v1/namespaces/{HOME}/pods");
    let careless = cluster.call(&Method::POST, &pods, &pod("careless").namespace(HOME).into());
    assert!(careless.unwrap_err().message.contains("violates PodSecurity"));

    let _controllers = upstream::controllers(cluster, "deployment,replicaset");
    eventually("two replicas", || match cluster.list(&pods).as_slice() {
        [first, _] => Ok(first.clone()),
        _ => Err(json!(cluster.list("/apis/events.k8s.io/v1/events")).to_string()),
    })
}

/// Runs berth with the pod's arguments, environment and service account. Only the addresses differ.
pub fn run_as(cluster: &Cluster, pod: &Value) -> Berth {
    let container = &pod["spec"]["containers"][0];
    let mut args = items(&container["args"]).iter().map(text);
    assert_eq!(args.next(), Some("run"));
    assert!(args.clone().any(|arg| arg == "--ui=127.0.0.1:10252"));
    let args = args.filter(|arg| !arg.starts_with("--listen=") && !arg.starts_with("--ui="));
    let args = args.map(|arg| {
        arg.replace("--adoption=:", "--adoption=127.0.0.1:")
            .replace("--secure-metrics=:10254", "--secure-metrics=127.0.0.1:0")
    });
    let mut launch = cluster.berth().electing().args(args);
    for variable in items(&container["env"]) {
        let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
            Some(path) => path.split('.').fold(pod, |object, field| &object[field]),
            None => &variable["value"],
        };
        launch = launch.env(text(&variable["name"]), text(value));
    }
    let account = text(&pod["spec"]["serviceAccountName"]);
    let berth = launch.kubeconfig(cluster.kubeconfig_of(HOME, account)).start();
    for probe in ["livenessProbe", "readinessProbe"] {
        assert_eq!(berth.http(text(&container[probe]["httpGet"]["path"])).0, 200);
    }
    berth
}

#[test]
fn berth_schedules_as_the_chart_runs_it_and_follows_an_upgrade() {
    let cluster = installed();
    cluster.create(node("idle"));
    cluster.create(node("busy"));
    cluster.create(pod("ballast").cpu(4).memory("16Gi").on("busy"));
    let mut berth = run_as(&cluster, &admitted_pod(&cluster));
    let small = |name, profile| pod(name).scheduler(profile).cpu(1).memory("4Gi");

    assert_eq!(cluster.place(small("packed", PACK)), "busy");
    assert_eq!(cluster.place(small("spread", SPREAD)), "idle");
    cluster.await_event("spread", "Scheduled");
    cluster.park(pod("huge").cpu(100), "Insufficient cpu");
    cluster.await_event("huge", "FailedScheduling");
    let lease = object("coordination.k8s.io/v1", "Lease", HOME, "berth");
    assert_ne!(text(&cluster.get(lease.clone())["spec"]["holderIdentity"]), "");

    cluster.delete(pod("spread"));
    helm(&cluster, "upgrade", &json!({"profiles": [packing(SPREAD), spreading("added")]}));
    assert_eq!(cluster.await_event("berth", "ConfigReloaded")["regarding"]["kind"], "ConfigMap");
    assert_eq!(cluster.place(small("now-packed", SPREAD)), "busy");
    assert_eq!(cluster.place(small("newly-served", "added")), "idle");

    berth.signal(Signal::TERM);
    assert_eq!(berth.await_exit().code(), Some(0));
    assert_eq!(text(&cluster.get(lease)["spec"]["holderIdentity"]), "");
    assert!(!berth.log().to_lowercase().contains("forbidden"));
}

#[test]
fn a_replica_that_starts_while_the_config_is_invalid_uses_the_leaders_copy() {
    let cluster = installed();
    cluster.create(node("n"));
    let (pod_of_chart, map) = (admitted_pod(&cluster), |name| object("v1", "ConfigMap", HOME, name));
    let mut leader = run_as(&cluster, &pod_of_chart);
    helm(&cluster, "upgrade", &json!({"profiles": [spreading("good")]}));
    cluster.await_object(map("berth-last-good"), |copy| text(&copy["data"]["config.yaml"]).contains("good"));
    helm(
        &cluster,
        "upgrade",
        &json!({"profiles": [{"schedulerName": "bad", "pluginConfig": [{"name": "TightPack", "args": {"x": 1}}]}]}),
    );
    leader.await_metric("berth_config_valid", 0);
    leader.signal(Signal::TERM);
    leader.await_exit();

    let successor = run_as(&cluster, &pod_of_chart);
    cluster.place(pod("served").scheduler("good"));
    assert_eq!(successor.metric("berth_config_valid"), 0);
    helm(&cluster, "upgrade", &json!({"profiles": [spreading("mended")]}));
    cluster.place(pod("later").scheduler("mended"));
    cluster.await_object(map("berth-last-good"), |copy| text(&copy["data"]["config.yaml"]).contains("mended"));
    let explained = berth_e2e::guide::run("berth explain later", Some(&cluster));
    assert!(explained.contains("the config is from ConfigMap berth-system/berth\n"), "{explained}");
}

#[test]
fn a_hook_runs_as_a_sidecar_under_the_restricted_standard() {
    let cluster = installed();
    let file = std::fs::read_to_string(repository().join("examples/steering/sidecar-values.yaml")).unwrap();
    let mut values: Value = serde_saphyr::from_str(&file).unwrap();
    values["extraVolumes"] = json!([{"name": "hooks", "emptyDir": {}}]);
    values["extraVolumeMounts"] = json!([{"name": "hooks", "mountPath": "/hooks"}]);
    helm(&cluster, "upgrade", &values);
    let containers = admitted_pod(&cluster)["spec"]["containers"].take();
    assert_eq!([&containers[0]["volumeMounts"][0]["mountPath"], &containers[1]["name"]], ["/hooks", "hook"]);
    let map = cluster.get(object("v1", "ConfigMap", HOME, "berth"));
    assert!(
        validate(Some(&cluster.write("config.yaml", text(&map["data"]["config.yaml"]))))
            .success()
            .contains("ExternalScore=5")
    );
}

#[test]
fn each_of_two_releases_has_the_highest_priority_that_a_workload_can_have() {
    let cluster = installed();
    let spec = admitted_pod(&cluster)["spec"].take();
    assert_eq!((&spec["priority"], &spec["preemptionPolicy"]), (&json!(1_000_000_000), &json!("Never")));
    berth_e2e::guide::run("helm install second charts/berth -n default", Some(&cluster));
    let class = cluster.get(object("scheduling.k8s.io/v1", "PriorityClass", "", "second-berth"));
    assert_eq!(class["value"], spec["priority"]);
}

#[test]
fn the_charts_default_profiles_are_the_built_in_ones() {
    let cluster = installed();
    let map = cluster.get(object("v1", "ConfigMap", HOME, "berth"));
    let chart = validate(Some(&cluster.write("config.yaml", text(&map["data"]["config.yaml"]))));
    assert_eq!(chart.stderr, "");
    assert_eq!(chart.success(), validate(None).success());
}

#[test]
fn a_missing_permission_fails_readiness_by_name_until_it_is_granted() {
    let cluster = installed();
    let role = cluster.get(object("rbac.authorization.k8s.io/v1", "ClusterRole", "", "berth"));
    let fewer: Value = serde_json::from_str(&role["rules"].to_string().replace(r#""csinodes","#, "")).unwrap();
    cluster.patch(role.clone(), &json!({"rules": fewer}));
    let account = cluster.kubeconfig_of(HOME, "berth");
    let listing = json!({"verb": "list", "group": "storage.k8s.io", "resource": "csinodes"});
    eventually("the permission to go", || (!Api::connect(&account).may(&listing)).then_some(()).ok_or("allowed"));
    let berth = cluster.berth().kubeconfig(account).spawn();
    eventually("a probe that says why", || {
        let (status, body) = berth.http("/readyz");
        if status == 503 && body.contains(r#"cannot list resource "csinodes""#) { Ok(()) } else { Err(body) }
    });
    cluster.patch(role.clone(), &json!({"rules": role["rules"]}));
    berth.await_ready();
}

/// A request is written as `VERB RESOURCE[/SUBRESOURCE][.GROUP] [NAMESPACE[/NAME]]`.
pub fn is_allowed(account: &Api, request: &str) -> bool {
    let split = |text: &'_ str, at| text.split_once(at).map_or([text, ""], <[_; 2]>::from).map(str::to_owned);
    let [verb, rest] = split(request, ' ');
    let [kind, place] = split(&rest, ' ');
    let [kind, group] = split(&kind, '.');
    let [resource, subresource] = split(&kind, '/');
    let [namespace, name] = split(&place, '/');
    account.may(&json!({
        "verb": verb, "group": group, "resource": resource, "subresource": subresource,
        "namespace": namespace, "name": name,
    }))
}

#[test]
fn the_service_account_can_do_no_more_than_schedule() {
    let cluster = installed();
    let account = Api::connect(&cluster.kubeconfig_of(HOME, "berth"));
    let may = |request: &str| is_allowed(&account, request);

    for request in [
        "create pods/binding default/web",
        "update leases.coordination.k8s.io berth-system/berth",
        "watch configmaps berth-system/berth",
    ] {
        eventually(request, || may(request).then_some(()).ok_or("denied"));
    }
    for request in [
        "get secrets berth-system",
        "list secrets",
        "patch mutatingwebhookconfigurations.admissionregistration.k8s.io /berth-adoption",
        "patch configmaps berth-system/berth-moves",
        "list configmaps berth-system",
        "get configmaps default/berth",
        "update configmaps berth-system/berth",
        "patch configmaps berth-system/berth",
        "create configmaps berth-system",
        "create bids.berth.dev default",
        "create pods default",
        "patch pods default/web",
        "deletecollection pods default",
        "delete persistentvolumes",
        "create persistentvolumes",
        "delete persistentvolumeclaims default/data",
        "create pods/exec default/web",
        "get pods/log default/web",
        "patch queues.berth.dev",
        "create queues.berth.dev",
        "patch nodes",
        "patch nodes/status",
        "delete nodes",
        "get nodes/proxy",
        "update leases.coordination.k8s.io kube-system/kube-scheduler",
        "update leases.coordination.k8s.io berth-system/other",
        "create leases.coordination.k8s.io kube-system",
        "create serviceaccounts/token berth-system/berth",
        "patch deployments.apps berth-system/berth",
        "patch replicasets.apps default/web",
        "create clusterrolebindings.rbac.authorization.k8s.io",
    ] {
        assert!(!may(request), "the account may {request}");
    }
}

#[test]
fn the_api_server_gives_berths_requests_the_priority_levels_of_kube_schedulers() {
    let cluster = installed();
    let account = cluster.kubeconfig_of(HOME, "berth");
    for (path, level) in [
        ("/apis/coordination.k8s.io/v1/namespaces/berth-system/leases/berth", "leader-election"),
        ("/api/v1/pods", "workload-high"),
        ("/api/v1/nodes", "workload-high"),
    ] {
        let level = cluster.get(object("flowcontrol.apiserver.k8s.io/v1", "PriorityLevelConfiguration", "", level));
        eventually(path, || {
            let log = Output::of(
                cluster.tool("kubectl").arg("--kubeconfig").arg(&account).args(["get", "-v=8", "--raw", path]),
            )
            .stderr;
            let header = format!("X-Kubernetes-Pf-Prioritylevel-Uid: {}", text(&level["metadata"]["uid"]));
            if log.contains(&header) { Ok(()) } else { Err(log) }
        });
    }
}
