//! Adoption, installed by the chart and called by the real API server.

use std::net::TcpListener;
use std::thread;
use std::time::{Duration, SystemTime};

use berth_e2e::config::{PACK, SPREAD, packing, spreading, with_profiles};
use berth_e2e::storage::with;
use berth_e2e::{Api, Berth, Cluster, Pod, Process, Signal};
use berth_e2e::{eventually, guide, namespace, node, object, pod, promptly, text, upstream};
use http::Method;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::helm::{HOME, helm, is_allowed, run_as};

const DEFAULT: &str = "default-scheduler";
const NAME: &str = "berth-adoption";

/// Below the kernel's ephemeral range and the control planes' ports, so that nothing takes it while berth restarts.
pub fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| rand::random_range(11_000..20_000));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub fn values(port: u16) -> Value {
    json!({"adoption": {"enabled": true, "port": port, "timeoutSeconds": 5}})
}

/// The chart with adoption on, one node, and the namespace `shop`, which names `berth-pack`.
pub fn installed(port: u16) -> Cluster {
    let cluster = Cluster::start();
    cluster.create(namespace(HOME, &json!({})));
    // There is no kube-proxy. So Helm is given a Service to take over, which leads the API server to loopback.
    let metadata = json!({
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {"meta.helm.sh/release-name": "berth", "meta.helm.sh/release-namespace": HOME},
    });
    let spec = json!({"type": "ExternalName", "externalName": "127.0.0.1"});
    let service =
        cluster.create(with(object("v1", "Service", HOME, NAME), json!({"metadata": metadata, "spec": spec})));
    helm(&cluster, "install", &values(port));
    assert_eq!(cluster.get(service)["spec"]["type"], "ExternalName");
    cluster.create(node("n"));
    cluster.create(namespace("shop", &json!({"berth.dev/scheduler": PACK})));
    cluster
}

/// A replica of the chart's Deployment, with its webhook on this port.
pub fn replica(cluster: &Cluster, port: u16) -> Berth {
    let mut pod = cluster.get(object("apps/v1", "Deployment", HOME, "berth"))["spec"]["template"].take();
    pod["metadata"] = json!({"namespace": HOME, "name": format!("berth-{port}")});
    let args = pod["spec"]["containers"][0]["args"].as_array_mut().unwrap();
    *args.iter_mut().find(|arg| text(arg).starts_with("--adoption=")).unwrap() = format!("--adoption=:{port}").into();
    run_as(cluster, &pod)
}

fn secret() -> Value {
    object("v1", "Secret", HOME, NAME)
}

fn configuration() -> Value {
    object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "", NAME)
}

fn edit_client_config(cluster: &Cluster, edit: impl FnOnce(&mut Value)) {
    let mut webhooks = cluster.get(configuration())["webhooks"].take();
    edit(&mut webhooks[0]["clientConfig"]);
    cluster.patch(configuration(), &json!({"webhooks": webhooks}));
}

fn plain(name: &str) -> Pod {
    pod(name).namespace("shop").scheduler(DEFAULT)
}

/// The scheduler of an admitted pod. It must have the annotation if and only if it was adopted.
fn scheduler_of(asked: &Value, admitted: &Value) -> String {
    let scheduler = text(&admitted["spec"]["schedulerName"]);
    let is_adopted = scheduler != DEFAULT && asked["spec"]["schedulerName"] == DEFAULT;
    assert_eq!(admitted["metadata"]["annotations"]["berth.dev/adopted"] == "true", is_adopted, "{admitted}");
    scheduler.into()
}

fn create(cluster: &Cluster, pod: Pod) -> String {
    let pod = Value::from(pod);
    scheduler_of(&pod, &cluster.create(pod.clone()))
}

/// The scheduler that a new pod in `shop` would get now.
fn probe(cluster: &Cluster) -> String {
    let pod = plain("probe").into();
    scheduler_of(&pod, &cluster.call(&Method::POST, "/api/v1/namespaces/shop/pods?dryRun=All", &pod).unwrap())
}

#[track_caller]
fn await_probe(cluster: &Cluster, scheduler: &str) {
    eventually(scheduler, || Some(probe(cluster)).filter(|got| got == scheduler).ok_or("the other scheduler"));
}

#[track_caller]
fn assert_bound_by(cluster: &Cluster, name: &str, scheduler: &str) {
    cluster.await_object(plain(name), |pod| pod["spec"]["nodeName"] == "n");
    assert_eq!(cluster.await_event(name, "Scheduled")["reportingController"], scheduler);
}

fn kube_scheduler(cluster: &Cluster) -> Process {
    upstream::scheduler(cluster, &cluster.kubeconfig(), &with_profiles(&[spreading(DEFAULT)]), &[])
}

#[test]
fn new_pods_of_a_labelled_namespace_are_adopted_unless_they_are_exempt() {
    let port = free_port();
    let cluster = installed(port);
    let berth = replica(&cluster, port);
    await_probe(&cluster, PACK);
    let annotated = |pod: Pod, annotations: Value| pod.with(json!({"metadata": {"annotations": annotations}}));

    assert_eq!(create(&cluster, plain("web")), PACK);
    assert_bound_by(&cluster, "web", PACK);
    assert_eq!(create(&cluster, annotated(plain("noted"), json!({"note": "kept"})).label("app", "a")), PACK);
    assert_eq!(cluster.get(plain("noted"))["metadata"]["annotations"]["note"], "kept");
    assert_eq!(create(&cluster, plain("").with(json!({"metadata": {"generateName": "web-"}}))), PACK);
    assert_eq!(create(&cluster, plain("decided").scheduler(SPREAD)), SPREAD);

    let unsupported = json!({"berth.dev/min-members": "many"});
    let adopted_then_changed = with(unsupported.clone(), json!({"berth.dev/adopted": "true"}));
    cluster
        .patch(namespace("kube-system", &json!({})), &json!({"metadata": {"labels": {"berth.dev/scheduler": PACK}}}));
    for exempt in [
        plain("unlabelled").namespace("default"),
        plain("system").namespace("kube-system"),
        plain("opted-out").label("berth.dev/adopt", "false"),
        plain("own").label("app.kubernetes.io/name", "berth"),
        annotated(plain("mirror").on("n"), json!({"kubernetes.io/config.mirror": "1"})),
        plain("daemon").daemon("logs", "n"),
        plain("member").label("scheduling.x-k8s.io/pod-group", "training"),
        annotated(plain("unsupported"), unsupported),
        annotated(plain("given-back").scheduler(PACK), adopted_then_changed),
    ] {
        assert_eq!(create(&cluster, exempt), DEFAULT);
    }

    // The pod follows its namespace at once, as it does in one `kubectl apply`.
    cluster.create(namespace("new", &json!({"berth.dev/scheduler": SPREAD})));
    assert_eq!(create(&cluster, plain("early").namespace("new")), SPREAD);
    cluster.create(namespace("batch", &json!({"berth.dev/scheduler": "added"})));
    assert_eq!(create(&cluster, plain("no-profile").namespace("batch")), DEFAULT);
    let count = |result| berth.metric(&format!(r#"berth_adoptions_total{{result="{result}"}}"#));
    assert_eq!(["adopted", "exempt", "reverted", "unknown_profile"].map(count), [4, 3, 1, 1]);

    // An upgrade keeps the certificate, and the webhook follows the new profiles.
    let certificate = || (cluster.get(secret())["data"].take(), cluster.get(configuration())["webhooks"].take());
    let before = certificate();
    helm(&cluster, "upgrade", &with(values(port), json!({"profiles": [packing("added")], "commonLabels": {"a": "b"}})));
    assert_eq!(certificate(), before);
    await_probe(&cluster, DEFAULT);
    assert_eq!(create(&cluster, plain("has-profile").namespace("batch")), "added");
    assert!(!berth.log().to_lowercase().contains("forbidden"));
}

#[test]
fn pods_go_to_kube_scheduler_while_berth_is_not_started_hung_stopped_or_uninstalled() {
    let port = free_port();
    let cluster = installed(port);
    let _kube_scheduler = kube_scheduler(&cluster);
    let falls_back = |name| {
        assert_eq!(promptly(name, || create(&cluster, plain(name))), DEFAULT);
        assert_bound_by(&cluster, name, DEFAULT);
    };
    falls_back("not-started");

    let mut berth = replica(&cluster, port);
    await_probe(&cluster, PACK);
    berth.signal(Signal::STOP);
    falls_back("hung");
    berth.signal(Signal::KILL);
    berth.await_exit();
    falls_back("stopped");

    let _berth = replica(&cluster, port);
    await_probe(&cluster, PACK);
    guide::run("helm uninstall berth -n berth-system", Some(&cluster));
    assert!(cluster.list("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations").is_empty());
    assert!(cluster.list(&format!("/api/v1/namespaces/{HOME}/secrets")).is_empty());
    await_probe(&cluster, DEFAULT);
    falls_back("uninstalled");
}

#[test]
fn a_replica_that_is_not_ready_adopts_nothing() {
    let port = free_port();
    let cluster = installed(port);
    let berth = replica(&cluster, port);
    await_probe(&cluster, PACK);
    let role = cluster.get(object("rbac.authorization.k8s.io/v1", "Role", HOME, "berth"));
    let fewer: Value = serde_json::from_str(&role["rules"].to_string().replace("leases", "others")).unwrap();
    // The replica must be a standby, since a leader that loses its lease exits.
    let standby_port = free_port();
    let standby = replica(&cluster, standby_port);
    drop(berth);
    cluster.patch(role.clone(), &json!({"rules": fewer}));
    edit_client_config(&cluster, |client| client["service"]["port"] = standby_port.into());
    let mut names = (0..).map(|index| format!("p{index}"));
    eventually("the standby to turn a pod down", || {
        let scheduler = create(&cluster, plain(&names.next().unwrap()));
        let is_counted = standby.metric(r#"berth_adoptions_total{result="not_ready"}"#) > 0;
        if is_counted && scheduler == DEFAULT { Ok(()) } else { Err(scheduler) }
    });
    cluster.patch(role.clone(), &json!({"rules": role["rules"]}));
    await_probe(&cluster, PACK);
}

fn stored(cluster: &Cluster, key: &str) -> String {
    let ByteString(pem) = serde_json::from_value(cluster.get(secret())["data"][key].take()).unwrap();
    String::from_utf8(pem).unwrap()
}

/// Stores a certificate that is right in every way, but has only 30 days left.
fn store_expiring_certificate(cluster: &Cluster) -> String {
    let mut params = rcgen::CertificateParams::new([format!("{NAME}.{HOME}.svc")]).unwrap();
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap();
    params.not_after = now + Duration::from_hours(30 * 24);
    let key = rcgen::KeyPair::generate().unwrap();
    let pem = params.self_signed(&key).unwrap().pem();
    cluster.patch(secret(), &json!({"stringData": {"tls.crt": pem, "tls.key": key.serialize_pem()}}));
    pem
}

#[test]
fn replicas_agree_on_one_certificate_and_replace_it_without_losing_an_adoption() {
    let ports = [free_port(), free_port()];
    let cluster = &installed(ports[0]);
    let expiring = store_expiring_certificate(cluster);
    let replicas = thread::scope(|scope| {
        ports.map(|port| scope.spawn(move || replica(cluster, port))).map(|it| it.join().unwrap())
    });
    let logged = |line| replicas.iter().map(|replica| replica.log().matches(line).count()).sum::<usize>();
    assert_eq!((logged("made a certificate"), stored(cluster, "previous.crt")), (1, expiring));

    let each_replica_adopts = |round: &str| {
        for (replica, port) in replicas.iter().zip(ports).rev() {
            // The API server opens a new connection after any change to the client's config.
            edit_client_config(cluster, |client| {
                client["service"]["port"] = port.into();
                client["service"]["path"] = format!("/{round}").into();
            });
            let adopted = || replica.metric(r#"berth_adoptions_total{result="adopted"}"#);
            let (before, mut names) = (adopted(), (0..).map(|index| format!("{round}-{port}-{index}")));
            eventually("this replica to adopt", || {
                let scheduler = create(cluster, plain(&names.next().unwrap()));
                if scheduler == PACK && adopted() > before { Ok(()) } else { Err(scheduler) }
            });
        }
    };
    each_replica_adopts("first");

    // A lost key forces a replacement of the certificate that both are serving.
    let first = stored(cluster, "tls.crt");
    cluster.patch(secret(), &json!({"data": {"tls.key": null}}));
    eventually("both to load the new certificate", || {
        assert_eq!(probe(cluster), PACK);
        (logged("has loaded its certificate") == 4).then_some(()).ok_or("not yet")
    });
    assert_eq!((logged("made a certificate"), stored(cluster, "previous.crt")), (2, first));
    each_replica_adopts("second");

    // A restart keeps the certificate, and puts back a bundle that was removed.
    drop(replicas);
    let second = stored(cluster, "tls.crt");
    edit_client_config(cluster, |client| client["caBundle"] = Value::Null);
    let _restarted = replica(cluster, ports[0]);
    await_probe(cluster, PACK);
    assert_eq!(stored(cluster, "tls.crt"), second);
}

#[test]
fn adoption_needs_two_objects_and_is_granted_no_others() {
    let cluster = installed(free_port());
    let account = Api::connect(&cluster.kubeconfig_of(HOME, "berth"));
    let webhooks = "mutatingwebhookconfigurations.admissionregistration.k8s.io";
    for request in ["patch secrets berth-system/berth-adoption", &format!("patch {webhooks} /berth-adoption")] {
        eventually(request, || is_allowed(&account, request).then_some(()).ok_or("denied"));
    }
    for request in [
        "get secrets berth-system/other",
        "list secrets berth-system",
        "create secrets berth-system",
        "patch pods shop/web",
        &format!("patch {webhooks} /other"),
        &format!("create {webhooks}"),
    ] {
        assert!(!is_allowed(&account, request), "the account may {request}");
    }

    cluster.delete(secret());
    let berth = cluster.berth().args(["--adoption", "127.0.0.1:0"]).env("POD_NAMESPACE", HOME).spawn();
    eventually("a probe that says why", || {
        let (status, body) = berth.http("/readyz");
        if status == 503 && body.contains(r#"secrets "berth-adoption" not found"#) { Ok(()) } else { Err(body) }
    });
    cluster.create(secret());
    berth.await_ready();
}
