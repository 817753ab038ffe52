//! What only the live page does: it refreshes, and says when it cannot.

use berth_e2e::browser::Browser;
use berth_e2e::config::{PACK, consolidating, unthrottled};
use berth_e2e::kubelets::Kubelets;
use berth_e2e::proxy::{Call, Fault, Proxy};
use berth_e2e::{Cluster, Signal, eventually, node, pod, text, upstream};
use serde_json::json;

use crate::{UI, access, url_of};

#[test]
fn a_refresh_keeps_focus_selection_and_scroll_and_no_list_is_cut_silently() {
    let cluster = Cluster::start();
    cluster.create_all(200, |index| node(&format!("n{index}")));
    cluster.create_all(30, |index| pod(&format!("web-{index}")).on("n0"));
    let (berth, mut browser) = (cluster.berth().args(UI).start(), Browser::start());
    browser.open(&url_of(&berth));
    access::reach_a_node_by_keyboard(&mut browser);
    browser.search("web");
    browser.await_text(&["Showing 20 of 30 pods."]);
    browser.click("Show more");
    browser.await_text(&["default/web-29", "Showing all 30 pods."]);

    browser.click("Nodes");
    browser.await_text(&["Showing 100 of 200 nodes."]);
    browser.evaluate("(all('tbody a')[70].focus(), getSelection().selectAllChildren(all('tbody a')[70]))");
    let place = "[line(document.activeElement), String(getSelection()), Math.round(document.activeElement.getBoundingClientRect().y), scrollY > 0]";
    let before = browser.evaluate(place);
    assert_eq!([&before[0], &before[1], &before[3]], [&json!("n70"), &json!("n70"), &json!(true)]);
    cluster.create(node("a-new-first"));
    browser.await_text(&["a-new-first", "Showing 100 of 201 nodes."]);
    assert_eq!(browser.evaluate(place), before);

    let volumes = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": access::NASTY}}]});
    cluster.park(pod("odd").spec(volumes), "not found");
    browser.click("Pending");
    browser.await_text(&["default/odd", access::NASTY]);
    assert_eq!(browser.evaluate("all('img').length"), 0);
}

/// Has the page get this reply in place of berth's, for the paths that start so.
fn reply_to(browser: &mut Browser, path: &str, status: u16, body: &str) {
    let reply = format!("new Response({}, {{status: {status}}})", json!(body));
    browser.evaluate(&format!(
        "(window.real ??= fetch), (fetch = async (url, options) => url.startsWith('{path}') ? {reply} : real(url, options)), 0"
    ));
}

#[test]
fn a_standby_says_so_and_so_does_a_page_that_gets_only_some_answers() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let leader = cluster.berth().electing().start();
    leader.await_log("became the leader");
    let (standby, mut browser) = (cluster.berth().electing().args(UI).start(), Browser::start());
    browser.open(&format!("{}#view=node&name=a", url_of(&standby)));
    browser.await_text(&["live, on standby"]);
    reply_to(&mut browser, "page/node", 503, "too busy");
    browser.await_text(&["Not live: too busy.", "Taints none"]);
    reply_to(&mut browser, "page/freshness", 200, r#"{"engineIdleSeconds": 9, "cacheAgeSeconds": 9, "problems": []}"#);
    browser.await_text(&["Not live: berth's engine has stopped running."]);
}

#[test]
fn the_page_says_when_it_is_not_live_and_how_old_it_is() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let proxy = Proxy::start(&cluster);
    let (berth, mut browser) = (cluster.berth().kubeconfig(proxy.kubeconfig()).args(UI).start(), Browser::start());
    browser.open(&url_of(&berth));
    let await_live = |browser: &mut Browser| browser.await_value("lines('#status')", &json!(["live"]));
    await_live(&mut browser);

    let outage = proxy.always(|call: &Call| call.reads("pods"), Fault::Refuse(503));
    proxy.cut_watches();
    browser.await_text(&[
        "Not live: berth cannot read the cluster from the API server (cannot ",
        "This is the cluster as of",
        "s ago.",
    ]);
    access::check_contrast_and_width(&mut browser);
    outage.lift();
    await_live(&mut browser);

    berth.signal(Signal::STOP);
    browser.await_text(&["Not live: berth does not answer.", "s ago.", "0 of 1 nodes in use"]);
    berth.signal(Signal::CONT);
    await_live(&mut browser);
}

#[test]
fn moves_and_what_they_save_are_shown() {
    let cluster = Cluster::start();
    let _running = (Kubelets::start(&cluster), upstream::controllers(&cluster, "deployment,replicaset"));
    cluster.create_all(2, |index| node(["old", "kept"][index]).label("node.kubernetes.io/instance-type", "small"));
    cluster.create(pod("bare").cpu(1).on("kept"));
    cluster.create(pod("web").scheduler(PACK).cpu(1).replicated("Deployment", 1));
    let web = eventually("the pod of web", || {
        cluster.pods().into_iter().find(|pod| pod["spec"]["nodeName"].is_null()).ok_or("none")
    });
    let web = text(&web["metadata"]["name"]);
    cluster.bind(web, "old");
    let mut profile = consolidating(PACK, &json!({"dryRun": false, "settleSeconds": 1}));
    profile = berth_e2e::config::with_args(
        profile,
        "TightPack",
        &json!({"prices": {"nodes": [{"type": "small", "price": 1}]}}),
    );
    let (berth, mut browser) = (cluster.berth().config(&unthrottled(&[profile])).args(UI).start(), Browser::start());
    berth.await_log("emptied a node");
    browser.open(&url_of(&berth));
    browser.click("1 pod moved");
    browser.await_text(&[
        "730.00 saved if the nodes with no workload were removed",
        "1 node emptied by moves",
        &format!("default/{web}"),
        "Z old kept",
    ]);
}
