//! The metrics over HTTPS, as the chart sets that up, with kubectl as the client.

use berth_e2e::storage::with;
use berth_e2e::{Berth, Cluster, Output, eventually, object, text};
use serde_json::json;

use crate::helm::{admitted_pod, helm, installed, run_as};

fn token_of(cluster: &Cluster, account: &str) -> String {
    let account = cluster.create(object("v1", "ServiceAccount", "default", account));
    text(&cluster.post(account, "token", &json!({"spec": {}}))["status"]["token"]).into()
}

fn scrape(cluster: &Cluster, berth: &Berth, token: &str, trust: &str) -> Output {
    let server = format!("--server=https://{}", berth.address("metrics over HTTPS"));
    Output::of(cluster.tool("kubectl").args([
        "--kubeconfig=/dev/null",
        &server,
        trust,
        "--token",
        token,
        "get",
        "--raw",
        "/metrics",
    ]))
}

#[test]
fn only_a_client_with_the_charts_role_gets_the_metrics() {
    let cluster = installed();
    helm(&cluster, "upgrade", &json!({"metrics": {"tls": {"enabled": true}}}));
    let berth = run_as(&cluster, &admitted_pod(&cluster));
    let [reader, other] = ["reader", "other"].map(|name| token_of(&cluster, name));
    cluster.create(with(
        object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", "reader"),
        json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "berth-metrics-reader"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "reader"}],
        }),
    ));
    let scrape = |token: &str| scrape(&cluster, &berth, token, "--insecure-skip-tls-verify");
    eventually("the metrics", || {
        let Output { stdout, stderr, .. } = scrape(&reader);
        stdout.contains("\nberth_leader ").then_some(()).ok_or(stderr)
    });
    for (token, refusal) in [(&*other, "Forbidden"), ("made-up", "You must be logged in")] {
        let Output { stdout, stderr, .. } = scrape(token);
        assert!(stdout.is_empty() && stderr.contains(refusal), "{stderr}");
    }
    assert_eq!(berth.http("/metrics").0, 404);
}

#[test]
fn a_certificate_from_files_is_served_and_so_is_its_renewal() {
    let cluster = Cluster::start();
    let launch = || cluster.berth().args(["--secure-metrics=127.0.0.1:0", "--metrics-cert-dir"]).args([cluster.dir()]);
    let mut lacking = launch().spawn();
    assert_eq!(lacking.await_exit().code(), Some(1));
    assert!(lacking.log().contains("cannot use tls.crt and tls.key in"), "{}", lacking.log());

    let renew = || {
        let signed = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        cluster.write("tls.key", signed.signing_key.serialize_pem());
        format!("--certificate-authority={}", cluster.write("tls.crt", signed.cert.pem()).display())
    };
    renew();
    let (berth, token) = (launch().start(), token_of(&cluster, "other"));
    let refusal = scrape(&cluster, &berth, &token, &renew()).stderr;
    assert!(refusal.contains("may not get the non-resource URL /metrics"), "{refusal}");
}
