//! Extenders: one that serves both schedulers, and ones that misbehave.

use std::thread::sleep;
use std::time::Duration;

use berth_e2e::config::{SPREAD, spreading, with_profiles};
use berth_e2e::extender::Extender;
use berth_e2e::storage::with;
use berth_e2e::{Api, Cluster, Pod, items, node, pod, promptly, text, upstream};
use k8s_openapi::ByteString;
use serde_json::{Map, Value, json};

const WIDGET: &str = "example.com/widget";

fn config(extenders: &[Value]) -> Value {
    with(with_profiles(&[spreading(SPREAD)]), json!({"extenders": extenders}))
}

fn offered(request: &Value) -> Vec<&str> {
    let whole = items(&request["Nodes"]["items"]).iter().map(|node| text(&node["metadata"]["name"]));
    whole.chain(items(&request["NodeNames"]).iter().map(text)).collect()
}

/// Keeps a pod off the nodes in its annotation `avoid`, favours the node in `like`, and evicts nothing from `n0`.
fn site_rules(api: Api) -> impl Fn(&str, &Value) -> (u16, String) + Send + Sync {
    move |verb, request| {
        let wish = |key: &str| text(&request["Pod"]["metadata"]["annotations"][key]);
        let reply = match verb {
            "filter" => {
                let (failed, passed): (Vec<_>, Vec<_>) =
                    offered(request).into_iter().partition(|name| wish("avoid").contains(name));
                let failed: Map<_, _> =
                    failed.into_iter().map(|name| (name.into(), "node(s) were too warm".into())).collect();
                let kept = items(&request["Nodes"]["items"])
                    .iter()
                    .filter(|node| passed.contains(&text(&node["metadata"]["name"])));
                json!({"nodes": {"items": Vec::from_iter(kept)}, "nodenames": passed, "failedNodes": failed, "error": ""})
            }
            "prioritize" => offered(request)
                .iter()
                .map(|name| json!({"host": name, "score": u8::from(wish("like") == *name)}))
                .collect(),
            "preempt" => {
                let by_node = request["NodeNameToVictims"].as_object().or(request["NodeNameToMetaVictims"].as_object());
                let uid = |pod: &Value| json!({"UID": pod["UID"].as_str().or(pod["metadata"]["uid"].as_str())});
                let kept = by_node.unwrap().iter().filter(|(node, _)| *node != "n0");
                let kept = kept.map(|(node, victims)| {
                    (node.clone(), json!({"Pods": Value::from_iter(items(&victims["Pods"]).iter().map(uid))}))
                });
                json!({"NodeNameToMetaVictims": Map::from_iter(kept)})
            }
            _ => {
                api.bind(text(&request["PodName"]), text(&request["Node"]));
                json!({})
            }
        };
        (200, reply.to_string())
    }
}

fn widget(name: &str, avoid: &str, like: &str) -> Pod {
    let resources = json!({"requests": {"cpu": "2", "memory": "1Gi"}, "limits": {WIDGET: "1"}});
    let pod = pod(name).spec(json!({"containers": [{"name": "main", "image": "app", "resources": resources}]}));
    pod.with(json!({"metadata": {"annotations": {"avoid": avoid, "like": like}}}))
}

/// Each pod's `avoid` and `like`. The profile's own scores decide half of these.
const MIXED: [(&str, &str); 6] = [("", ""), ("n3", ""), ("", "n0"), ("n2 n3", "n3"), ("n0", "n1"), ("", "n2")];

/// kube-scheduler scores the nodes that an extender sends back whole as if they were empty, and berth does not. So
/// with such an extender, only its own word is compared.
const STEERED: [(&str, &str); 6] = [("", "n1"), ("n3", "n0"), ("", "n0"), ("n1 n2 n3", "n3"), ("n0", "n1"), ("", "n2")];

/// What becomes of a series of pods. Nodes differ in size, so that there are no ties.
fn story(cluster: &Cluster, wishes: [(&str, &str); 6]) -> Vec<String> {
    let mut story = vec![cluster.place(pod("unmanaged").cpu(1).memory("1Gi"))];
    for (index, (avoid, like)) in wishes.into_iter().enumerate() {
        story.push(cluster.place(widget(&format!("w{index}"), avoid, like)));
    }
    let refusal = cluster.park(widget("picky", "n0 n1 n2 n3", ""), "too warm").message;
    story.push(refusal.split(". ").next().unwrap().into());
    cluster.pods().into_iter().for_each(|pod| drop(cluster.delete(pod)));

    // The cheapest victim is on the node that the extender protects.
    for (index, priority) in [1, 3, 2, 4].into_iter().enumerate() {
        cluster.create(pod(&format!("t{index}")).cpu(7 + 2 * index).priority(priority).on(&format!("n{index}")));
    }
    story.push(cluster.place(widget("boss", "", "").priority(9)));
    story.extend(cluster.pod_names());
    cluster.pods().into_iter().for_each(|pod| drop(cluster.delete(pod)));
    story
}

#[test]
fn one_extender_gives_both_schedulers_the_same_placements() {
    let cluster = Cluster::start();
    cluster.create_priorities(&[1, 2, 3, 4, 9]);
    (0..4).for_each(|index| drop(cluster.create(node(&format!("n{index}")).cpu(7 + 2 * index))));
    for (caches_nodes, wishes) in [(false, STEERED), (true, MIXED)] {
        let extender = Extender::start(false, site_rules((*cluster).clone()));
        let config = config(&[json!({
            "urlPrefix": extender.url, "nodeCacheCapable": caches_nodes, "weight": if caches_nodes { 3 } else { 30 },
            "filterVerb": "filter", "prioritizeVerb": "prioritize", "preemptVerb": "preempt", "bindVerb": "bind",
            "managedResources": [{"name": WIDGET, "ignoredByScheduler": true}],
        })]);
        let theirs = upstream::scheduler(&cluster, &cluster.kubeconfig(), &config, &[]);
        let expected = story(&cluster, wishes);
        drop(theirs);
        let verbs = ["filter", "prioritize", "preempt", "bind"];
        let their_calls = verbs.map(|verb| extender.calls(verb));

        let _berth = cluster.berth().config(&config).start();
        assert_eq!(story(&cluster, wishes), expected);
        assert_eq!(expected[8..], ["n2", "boss", "t0", "t1", "t3"]);
        for (verb, theirs) in verbs.into_iter().zip(their_calls) {
            let shape = |call: &Value| {
                Vec::from_iter(call.as_object().unwrap().iter().map(|(key, value)| (key.clone(), value.is_null())))
            };
            assert_eq!(shape(&extender.calls(verb)[theirs.len()]), shape(&theirs[0]), "{verb}");
        }
        assert_eq!(extender.calls("bind").len(), 14);
    }
}

fn pass_all(request: &Value) -> (u16, String) {
    (200, json!({"Nodes": request["Nodes"]}).to_string())
}

#[test]
fn a_bad_reply_is_an_error_on_that_pod_alone() {
    let cluster = Cluster::start();
    cluster.create(node("a").cpu(64));
    let extender = Extender::start(false, |_, request| match text(&request["Pod"]["metadata"]["name"]) {
        "garbled" => (200, "<html>".into()),
        "mistyped" => (200, r#"{"Nodes": 7}"#.into()),
        "huge" => (200, " ".repeat(9 << 20)),
        "broken" => (500, String::new()),
        "sorry" => (200, r#"{"Error": "out of widgets"}"#.into()),
        "inventive" => (200, json!({"Nodes": {"items": [{"metadata": {"name": "z"}}]}}).to_string()),
        "mute" => (200, "{}".into()),
        "slow" => {
            sleep(Duration::from_secs(4));
            pass_all(request)
        }
        _ => pass_all(request),
    });
    let managed = json!([{"name": WIDGET, "ignoredByScheduler": true}]);
    let settings =
        json!({"urlPrefix": extender.url, "filterVerb": "filter", "httpTimeout": "2s", "managedResources": managed});
    let berth = cluster.berth().config(&config(&[settings])).start();

    for (name, why) in [
        ("garbled", "garbled"),
        ("mistyped", "garbled Nodes"),
        ("huge", "length limit"),
        ("broken", "500"),
        ("sorry", "out of widgets"),
        ("inventive", "not offered"),
        ("slow", "no answer within 2s"),
    ] {
        assert_eq!(cluster.park(widget(name, "", ""), why).reason, "SchedulerError");
    }
    assert_eq!(cluster.park(widget("mute", "", ""), "1 node(s) were left out by an extender").reason, "Unschedulable");
    promptly("pods that are not at fault", || [cluster.place(widget("fine", "", "")), cluster.place(pod("plain"))]);
    assert!(berth.metric("berth_extender_errors_total") >= 7);
}

#[test]
fn tls_is_verified_unless_insecure_is_set_and_an_ignorable_failure_is_ignored() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let extender = Extender::start(true, |_, request| pass_all(request));
    let stranger = Extender::start(true, |_, request| pass_all(request));
    let (cert, key) = &extender.identity;
    let (cert_file, key_file) = (cluster.write("cert.pem", cert), cluster.write("key.pem", key));
    let data = |pem: &str| json!(ByteString(pem.into()));
    let file = cluster.write("config.json", config(&[]).to_string());
    let berth = cluster.berth().config_file(&file).start();

    for (index, (tls, ignorable, calls)) in [
        (json!({"caFile": cert_file, "serverName": "extender.test"}), false, Some(1)),
        (
            json!({"caData": data(cert), "serverName": "extender.test", "keyData": data(key), "keyFile": null}),
            false,
            Some(1),
        ),
        (json!({"insecure": true}), false, Some(1)),
        (json!({"caFile": cert_file}), false, None),
        (json!({"caData": data(&stranger.identity.0), "serverName": "extender.test"}), false, None),
        (json!({"serverName": "extender.test"}), false, None),
        (json!({"serverName": "extender.test"}), true, Some(0)),
    ]
    .into_iter()
    .enumerate()
    {
        let tls = with(json!({"certFile": cert_file, "keyFile": key_file}), tls);
        let settings = json!({"urlPrefix": extender.url, "filterVerb": "filter", "enableHTTPS": true, "tlsConfig": tls, "ignorable": ignorable});
        cluster.write("config.json", config(&[settings]).to_string());
        berth.await_metric(r#"berth_config_reloads_total{result="success"}"#, index as u64 + 1);
        let before = extender.calls("filter").len();
        if calls.is_some() {
            cluster.place(pod("web"));
        } else {
            assert_eq!(cluster.park(pod("web"), "filter call to extender https://").reason, "SchedulerError");
        }
        assert_eq!(extender.calls("filter").len() - before, calls.unwrap_or(0), "case {index}");
        cluster.delete(pod("web"));
    }
}
