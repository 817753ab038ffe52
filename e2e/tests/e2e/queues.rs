//! Queues on a real control plane.

use berth_e2e::proxy::{Call, Fault, Proxy};
use berth_e2e::tenancy::{crd, queue};
use berth_e2e::{Cluster, Output, berth, budget, eventually, node, pod, text};
use http::Method;
use serde_json::{Value, json};

use crate::allow_time_to_err;

/// With the queues `a` and `b`, and one node that `b` has filled with pods of one CPU.
fn filled(cpus: usize) -> Cluster {
    let cluster = Cluster::start();
    cluster.install(crd("queues"));
    cluster.create_all(2, |index| queue(["a", "b"][index]));
    cluster.create(node("n").cpu(cpus));
    cluster.create_all(cpus, |index| pod(&format!("b{index}")).queue("b").label("app", "b").cpu(1).on("n"));
    cluster
}

fn is_eviction(call: &Call) -> bool {
    call.path.ends_with("/eviction") && call.parameter("dryRun").is_none()
}

#[test]
fn a_queue_takes_back_just_what_it_needs() {
    let cluster = filled(11);
    let proxy = Proxy::start(&cluster);
    let berth = cluster.berth().kubeconfig(proxy.kubeconfig()).start();
    for (name, cpus, in_all) in [("one", 1, 1), ("three", 3, 4)] {
        cluster.place(pod(name).queue("a").cpu(cpus));
        assert_eq!(proxy.calls(is_eviction).len(), in_all);
    }
    berth.await_metric(r#"berth_evictions_total{cause="reclaim"}"#, 4);
    assert_eq!((cluster.pod_names().len(), proxy.calls(|call| call.method == Method::DELETE).len()), (9, 0));
    cluster.await_event(proxy.calls(is_eviction)[0].path.rsplit('/').nth(1).unwrap(), "Reclaimed");
}

#[test]
fn evictions_stop_although_every_victim_comes_back() {
    let cluster = filled(11);
    let berth = cluster.berth().start();
    let wanted: Vec<_> =
        ["a", "b"].iter().flat_map(|queue| (0..11).map(move |index| (format!("{queue}{index}"), queue))).collect();
    for _ in 0..5 {
        let present = cluster.pod_names();
        wanted
            .iter()
            .filter(|(name, _)| !present.contains(name))
            .for_each(|(name, queue)| drop(cluster.create(pod(name).queue(queue).cpu(1))));
        cluster.await_object(queue("a"), |queue| queue["status"]["pools"]["default"]["used"]["cpu"] == "5");
        allow_time_to_err();
    }
    assert_eq!((berth.metric("berth_evictions_total"), cluster.pod_names().len()), (5, 22));
}

#[test]
fn a_budget_that_berth_has_not_seen_still_stops_an_eviction_and_holds_up_no_bind() {
    let cluster = filled(2);
    let proxy = Proxy::start(&cluster);
    let slow = proxy.always(|call| call.path.ends_with("/eviction"), Fault::HoldRequest);
    let _berth = cluster.berth().kubeconfig(proxy.kubeconfig()).start();
    cluster.create(pod("a0").queue("a").cpu(1));
    slow.await_hits(1);
    cluster.create_all(2, |index| {
        cluster.patch_status(
            pod(&format!("b{index}")),
            &json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}),
        );
        node(&format!("tiny{index}")).cpu("1m")
    });
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 2, "desiredHealthy": 2, "expectedPods": 2});
    cluster.patch_status(cluster.create(budget("b", 2)), &status);
    slow.lift();
    eventually("a refusal", || proxy.calls(|call| is_eviction(call) && call.status == Some(429)).pop().ok_or("none"));
    berth_e2e::promptly("a bind", || cluster.place(pod("small")));
    assert_eq!(cluster.pod_names(), ["a0", "b0", "b1", "small"]);
}

#[test]
fn pods_over_a_limit_are_not_unschedulable_and_everything_shows_the_numbers() {
    let cluster = Cluster::start();
    cluster.create(node("n").cpu(8));
    let running = cluster.berth().start();
    cluster.install(crd("queues"));
    cluster
        .await_object(cluster.create(queue("team").max("cpu", 1)), |queue| queue["status"]["observedGeneration"] == 1);
    cluster.place(pod("p0").cpu(1).label("ray.io/cluster", "r").label("ray.io/node-type", "head"));
    let why = r#"the queue "team" is limited to 1 cpu in the pool "default"; it has 1, and this would add 1"#;
    (1..5).for_each(|index| assert_eq!(cluster.park(pod(&format!("p{index}")).cpu(1), why).reason, "QueueLimit"));

    let status =
        cluster.await_object(queue("team"), |queue| queue["status"]["summary"]["pendingPods"] == 4)["status"].take();
    let cpus = |holdings: &Value| {
        ["used", "drivers", "pending", "headroom"]
            .map(|column| text(&holdings["pools"]["default"][column]["cpu"]).to_owned())
    };
    assert_eq!(
        [cpus(&status), cpus(&status["users"][0]), cpus(&status["applications"][0])],
        [["1", "1", "4", "0"], ["1", "1", "4", "0"], ["1", "1", "", "0"]]
    );
    running.await_metric(r#"berth_queue_resources{queue="team",pool="default",resource="cpu",state="pending"}"#, 4);
    running.await_metric(
        r#"berth_queue_application_resources{application="default/Ray/r",resource="cpu",state="used"}"#,
        1,
    );
    let table =
        Output::of(cluster.tool("kubectl").arg("--kubeconfig").arg(cluster.kubeconfig()).args(["get", "queues"]))
            .success();
    let words: Vec<_> = table.split_whitespace().take(18).collect();
    assert_eq!(
        words.join(" "),
        "NAME PARENT WEIGHT READY SHARE USED PENDING PRICE BOUGHT BALANCE SPENT AGE team 1 True 12% cpu=1 4"
    );

    let explained = Output::of(berth(["explain", "p4", "--kubeconfig"]).arg(cluster.kubeconfig())).success();
    assert_eq!(explained, format!("default/p4 waits: {why}.\nIt is in the queue \"team\".\n"));

    cluster.delete(crd("queues"));
    cluster.await_bound_count(5);
}

#[test]
fn a_bad_queue_is_refused_or_marked() {
    let cluster = filled(1);
    let running = cluster.berth().start();
    for (spec, field) in [
        (json!({"pools": {"p": {"max": {"cpu": "-1"}}}}), "max.cpu"),
        (json!({"pools": {"p": {"guaranteed": {"cpu": -1}}}}), "guaranteed.cpu"),
        (json!({"pools": {"p": {"max": {"cpu": "lots"}}}}), "max.cpu"),
        (json!({"weight": 0}), "spec.weight"),
        (json!({"maxUserPercent": 101}), "spec.maxUserPercent"),
        (json!({"parent": "bad"}), "its own parent"),
    ] {
        let refusal = cluster
            .call(&Method::POST, "/apis/berth.dev/v1alpha1/queues", &queue("bad").spec(spec).into())
            .unwrap_err();
        assert!(refusal.code == 422 && refusal.message.contains(field), "{refusal:?}");
    }
    cluster.create(queue("top").namespaces(&[]).spec(json!({"pools": {"default": {"guaranteed": {"cpu": 1}}}})));
    let marked = [
        (queue("x").parent("y"), "Cycle"),
        (queue("y").parent("x"), "Cycle"),
        (queue("orphan").parent("gone"), "MissingParent"),
        (queue("greedy").parent("top").guaranteed("cpu", 2).max("cpu", 1), "GuaranteeAboveLimit"),
        (queue("typo").max("gpu", 2), "InvalidSpec"),
    ];
    marked.iter().for_each(|(queue, _)| drop(cluster.create(queue.clone())));
    for (queue, reason) in marked.into_iter().chain([(queue("a"), "Valid")]) {
        cluster.await_object(queue, |queue| queue["status"]["conditions"][0]["reason"] == reason);
    }
    running.await_metric("berth_queue_ready", 4);
    cluster.place(pod("unharmed").queue("a"));
}

#[test]
fn only_the_pods_that_name_a_queue_wait_while_the_queues_cannot_be_read() {
    let cluster = filled(1);
    let proxy = Proxy::start(&cluster);
    let forbidden = proxy.always(|call| call.is_list("queues"), Fault::Refuse(403));
    let berth = cluster.berth().kubeconfig(proxy.kubeconfig()).spawn();
    cluster.park(pod("web").queue("a"), "berth cannot read Queue objects");
    cluster.place(pod("plain"));
    eventually("a probe that says why", || {
        Some(berth.http("/readyz")).filter(|(_, body)| body.contains("cannot list queues.berth.dev")).ok_or("no")
    });
    forbidden.lift();
    cluster.await_bound("web");
}

#[test]
fn only_the_pods_within_a_limit_ask_an_autoscaler_for_nodes() {
    let cluster = Cluster::start();
    cluster.install(crd("queues"));
    cluster.create(queue("fixed").max("cpu", 4));
    cluster.create(queue("half").spec(json!({"maxUserPercent": 50})));
    cluster.create(node("n").cpu(2));
    let _berth = cluster.berth().start();
    assert_eq!(cluster.park(pod("large").queue("half").cpu(2), "maxUserPercent").reason, "Unschedulable");
    cluster.delete(pod("large"));

    cluster.create_all(100, |index| pod(&format!("p{index}")).queue("fixed").cpu(1));
    eventually("two pods to ask for nodes", || {
        let reasons =
            Vec::from_iter(cluster.pods().iter().map(|pod| text(&pod["status"]["conditions"][0]["reason"]).to_owned()));
        let counts = ["Unschedulable", "QueueLimit"].map(|wanted| reasons.iter().filter(|it| *it == wanted).count());
        if counts == [2, 96] { Ok(()) } else { Err(counts) }
    });
}
