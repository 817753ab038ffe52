//! The market on a real control plane, and in `simulate`.

use std::thread::sleep;
use std::time::Duration;

use berth_e2e::proxy::{Call, Fault, Proxy};
use berth_e2e::random::Dice;
use berth_e2e::storage::with;
use berth_e2e::tenancy::{bid, buyer, crd, market, queue};
use berth_e2e::{Api, Cluster, eventually, guide, namespace, node, object, pod, text, upstream};
use http::Method;
use serde_json::{Value, json};

use crate::{offline, simulated};

const QUEUES: &str = "/apis/berth.dev/v1alpha1/queues";
const INSTALL: &str = "helm install berth charts/berth --namespace berth-system --create-namespace";

fn bids(namespace: &str) -> String {
    format!("/apis/berth.dev/v1alpha1/namespaces/{namespace}/bids")
}

#[test]
fn the_recipe_does_what_it_shows() {
    let cluster = Cluster::start();
    cluster.create(node("gpu-1").gpus(8));
    guide::run(INSTALL, Some(&cluster));
    let _controllers = upstream::controllers(&cluster, "deployment,replicaset");
    let berth = cluster.berth().kubeconfig(cluster.kubeconfig_of("berth-system", "berth")).start();
    assert_eq!(guide::follow("guides/market.md", &["market"], Some(&cluster)), 8);
    assert!(!berth.log().to_lowercase().contains("forbidden"));
}

#[test]
fn a_tenant_under_its_own_role_outbids_another_and_can_neither_mint_credit_nor_spend_anothers() {
    let cluster = Cluster::start();
    guide::run(INSTALL, Some(&cluster));
    cluster.create(node("n").cpu(4));
    cluster.create(market("market", "1s", "1s"));
    for name in ["ours", "theirs"] {
        cluster.create(namespace(name, &json!({})));
        cluster.create(buyer(name, "100000").namespaces(&[name]));
        cluster.create_all(4, |index| pod(&format!("{name}-{index}")).namespace(name).cpu(1));
    }
    cluster.create(bid("theirs", "theirs", "1"));
    cluster.create(object("v1", "ServiceAccount", "ours", "tenant"));
    guide::run(
        "kubectl -n ours create rolebinding bidders --clusterrole=berth-tenant --serviceaccount=ours:tenant",
        Some(&cluster),
    );
    let tenant = Api::connect(&cluster.kubeconfig_of("ours", "tenant"));
    let berth = cluster.berth().kubeconfig(cluster.kubeconfig_of("berth-system", "berth")).start();
    let await_running = |counts: [usize; 2]| {
        eventually("the shares", || {
            let pods = |name| cluster.list(&format!("/api/v1/namespaces/{name}/pods"));
            let running = ["ours", "theirs"]
                .map(|name| pods(name).iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count());
            if running == counts { Ok(()) } else { Err(running) }
        });
    };
    await_running([0, 4]);
    cluster.await_object(pod("ours-0").namespace("ours"), |pod| pod["status"]["conditions"][0]["reason"] == "NoBudget");

    let own = tenant.create(bid("ours", "ours", "1"));
    await_running([2, 2]);
    tenant.patch(own.clone(), &json!({"spec": {"rate": 3}}));
    await_running([3, 1]);
    let account = tenant
        .await_object(own, |bid| bid["status"]["account"]["charge"] == "9" && bid["status"]["account"]["spent"] != "0");
    assert_eq!([&account["status"]["account"]["price"], &account["status"]["summary"]["bought"]], ["4", "75%"]);
    berth.await_metric(r#"berth_market_price{queue="market"}"#, 4);
    assert!(
        berth.metric(r#"berth_market_spent{queue="theirs"}"#) > 0 && berth.metric("berth_market_balance") < 200_000
    );

    let ours = cluster.get(queue("ours"));
    for (method, path, body) in [
        (Method::PUT, format!("{QUEUES}/ours"), &ours),
        (Method::PUT, format!("{QUEUES}/ours/status"), &ours),
        (Method::DELETE, format!("{QUEUES}/ours"), &Value::Null),
        (Method::POST, QUEUES.into(), &buyer("more", "9").into()),
        (Method::POST, bids("theirs"), &bid("theirs", "other", "9")),
        (Method::DELETE, bids("theirs") + "/theirs", &Value::Null),
    ] {
        assert_eq!(tenant.call(&method, &path, body).unwrap_err().code, 403, "{method} {path}");
    }
    let theft =
        tenant.await_object(tenant.create(bid("ours", "theirs", "999")), |bid| bid["status"]["problem"].is_string());
    assert!(text(&theft["status"]["problem"]).contains("does not list") && theft["status"]["account"].is_null());
    assert_eq!(cluster.get(queue("theirs"))["status"]["account"]["rate"], "1");
    assert_eq!(berth.metric("berth_evictions_total"), 3);
}

#[test]
fn the_api_server_and_the_simulator_refuse_the_same_amounts() {
    let cluster = Cluster::start();
    ["queues", "bids"].into_iter().for_each(|plural| cluster.install(crd(plural)));
    let amounts = [
        json!("-1"),
        json!(-1),
        json!("1e3"),
        json!("1,5"),
        json!(""),
        json!("0.0000001"),
        json!(1_000_000_000_000_i64),
        json!("1000000000000"),
    ];
    let mut bad: Vec<Value> = amounts.iter().map(|amount| queue("q").spec(json!({"budget": amount})).into()).collect();
    let rates = amounts.into_iter().chain([json!(1_000_000), json!("1000000"), Value::Null]);
    bad.extend(rates.map(|rate| with(bid("default", "q", "1"), json!({"spec": {"rate": rate}}))));
    let terms = [
        json!({"interval": "0s"}),
        json!({"interval": "soon"}),
        json!({"interval": "25h"}),
        json!({"grace": "-1s"}),
        json!({"slot": {}}),
        json!({"slot": {"cpu": "0.0"}}),
    ];
    bad.extend(terms.map(|terms| queue("q").spec(json!({"market": terms})).into()));
    for object in bad {
        let path = if object["kind"] == "Bid" { bids("default") } else { QUEUES.into() };
        assert_eq!(cluster.call(&Method::POST, &path, &object).map_err(|refusal| refusal.code), Err(422), "{object}");
        let output = offline(&["simulate"], &[node("n").into(), object]);
        assert!(output.code == Some(1) && output.stderr.contains("spec"), "{}", output.stderr);
    }
}

#[test]
fn no_interval_is_billed_twice_however_leaders_die_and_overlap() {
    let (cluster, dice) = (Cluster::start(), Dice::new(7));
    ["queues", "bids"].into_iter().for_each(|plural| cluster.install(crd(plural)));
    cluster.create_all(5, |index| -> Value {
        [
            node("n").into(),
            market("market", "200ms", "0s").into(),
            buyer("a", "100000").into(),
            bid("default", "a", "1"),
            pod("p").cpu(1).on("n").into(),
        ][index]
            .clone()
    });
    let history = cluster.watch(QUEUES);
    let is_bill = |call: &Call| String::from_utf8_lossy(&call.body).contains("billedUntil");
    let (mut held, mut kept) = (None, Vec::new());
    for life in 0..24 {
        // Every third time there are two, as when a deposed leader has yet to find out.
        let proxy = Proxy::start(&cluster);
        let leaders = Vec::from_iter(
            (0..=usize::from(life % 3 == 2)).map(|_| cluster.berth().kubeconfig(proxy.kubeconfig()).spawn()),
        );
        let fault = dice.pick(&[Fault::DropReply, Fault::ReplaceReply(500), Fault::DropRequest, Fault::HoldRequest]);
        let rule = proxy.once(is_bill, fault);
        // A request that is held lands after its sender has died, and while the next leader runs.
        let bills = if matches!(fault, Fault::HoldRequest) { 1 } else { dice.int(1..=4) };
        eventually("bills", || Some(()).filter(|()| proxy.calls(is_bill).len() >= bills).ok_or("too few"));
        held.replace((rule, proxy)).into_iter().for_each(|(rule, proxy)| {
            rule.lift();
            kept.push(proxy);
        });
        sleep(Duration::from_millis(dice.pick(&[0, 0, 1, 3, 10, 195])));
        drop(leaders);
    }
    cluster.delete(queue("a"));

    // At one credit for an interval, no step may charge more than the intervals that it moves on by.
    let events = history
        .map(|line| serde_json::from_str::<Value>(&line).unwrap())
        .take_while(|event| event["type"] != "DELETED");
    let billing = |event: Value| {
        let billing = &event["object"]["status"]["billing"];
        let until: k8s_openapi::jiff::Timestamp = billing["billedUntil"].as_str()?.parse().unwrap();
        Some((until.as_millisecond(), text(&billing["spent"]).parse::<f64>().unwrap()))
    };
    let mut steps: Vec<_> = events.filter_map(billing).collect();
    steps.dedup();
    assert!(steps.len() >= 12, "{steps:?}");
    for [(before, paid), (after, total)] in steps.array_windows() {
        let intervals = (after - before) as f64 / 200.0;
        assert!(intervals >= 1.0 && after % 200 == 0 && total > paid && total - paid <= intervals + 1e-9, "{steps:?}");
    }
}

#[test]
fn a_replay_bills_on_its_own_clock_and_explain_names_an_empty_budget() {
    let at = |pod: berth_e2e::Pod, minute: u32| {
        pod.cpu(1).with(json!({"metadata": {"creationTimestamp": format!("2030-01-01T00:{minute:02}:00Z")}})).into()
    };
    let billed = json!({"status": {"billing": {"spent": "10", "billedUntil": "2030-01-01T00:00:00Z"}}});
    let mut objects: Vec<Value> =
        vec![node("n").cpu(1).into(), market("market", "20s", "10m").into(), buyer("broke", "0").into()];
    objects.extend([with(buyer("a", "100").into(), billed), bid("default", "a", "1.5"), bid("default", "broke", "1")]);
    objects.extend([at(pod("paid").queue("a"), 0), at(pod("unpaid").queue("broke"), 10)]);
    assert_eq!(simulated(&["--replay"], &objects)["replay"]["accounts"]["a"]["balance"], "45");
    assert_eq!(simulated(&[], &objects)["queues"][1]["account"]["balance"], "90");
    let explained = offline(&["explain", "unpaid"], &objects).success();
    assert!(
        explained.contains(r#"waits: the queue "broke" has 0 credits"#) && explained.contains("(NoBudget)"),
        "{explained}"
    );
}
