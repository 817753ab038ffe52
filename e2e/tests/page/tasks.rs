//! What an operator does with the page. Each task runs against a live berth, and on a report of the same cluster.

use berth_e2e::browser::Browser;
use serde_json::json;

use crate::{access, troubled, url_of};

#[test]
fn the_live_page_and_a_report_answer_an_operators_questions() {
    let (cluster, berth) = troubled::start();
    let (report, mut browser) = (troubled::report(&cluster), Browser::start());
    for (origin, start) in [(url_of(&berth), "#"), (report.url(), "#in=0")] {
        browser.requests.clear();
        for task in [see_what_is_wrong, open_nodes_and_go_back, find_by_name, ask_why, compare_queues, look_at_racks] {
            browser.open(&format!("{origin}{start}"));
            task(&mut browser);
        }
        access::check_every_view(&mut browser, &format!("{origin}{start}"));
        let is_own =
            |(method, url): &(String, String)| method == "GET" && (url.starts_with(&origin) || url == "data:,");
        assert!(browser.requests.iter().all(is_own), "{:?}", browser.requests);
    }

    browser.open(&format!("{}#view=changes", url_of(&berth)));
    browser.await_text(&["default/low", "gpu-2 priority Preempted by default/urgent, which has a higher priority."]);
}

fn see_what_is_wrong(browser: &mut Browser) {
    browser.await_text(&[
        "down is not ready.",
        "shrunk is over-allocated.",
        "default/typo is pending: no scheduler has looked at the pod, and berth has no profile \"berth-pak\"; did you mean \"berth-pack\"?",
        "default/giant is pending: 0/9 nodes are available",
        "3 pods are pending",
        "crowded is out of pod slots.",
    ]);
    let tiles = "all('.map')[0].querySelectorAll('.node').values().map((it) => it.ariaLabel).toArray()";
    let wanted = json!([
        "crowded: 0% requested, out of pod slots, partly stranded",
        "down: no workload, not ready",
        "dra: 50% requested",
        "fenced: 12% requested, tainted",
        "gpu-1: 100% requested, partly stranded",
        "gpu-2: 100% requested, reserved",
        "node-2: 38% requested",
        "node-10: no workload",
        "shrunk: 200% requested, over-allocated",
    ]);
    browser.await_value(tiles, &wanted);
    let looks =
        "new Set(all('.map')[0].querySelectorAll('.node').values().map((it) => getComputedStyle(it).background)).size";
    assert_eq!(browser.evaluate(looks), 9);

    browser.evaluate("document.getElementById('resource').focus()");
    browser.press("n");
    browser.await_value(
        &format!("{tiles}.slice(4, 7)"),
        &json!([
            "gpu-1: 12% requested, partly stranded",
            "gpu-2: 100% requested, reserved",
            "node-2: no nvidia.com/gpu",
        ]),
    );
}

fn open_nodes_and_go_back(browser: &mut Browser) {
    for (node, shown) in [
        ("node-2", &["cpu 3 8 5", "default/web-2 placed 2 cpu", "Could it be emptied?"][..]),
        ("fenced", &["Taints dedicated:NoSchedule", "default/guest"]),
        ("dra", &["gpu-0 gpu.example.com allocated default/notebook", "gpu-1 gpu.example.com free"]),
        ("gpu-1", &["nvidia.com/gpu 1 8 stranded 7", "Rack east / r1"]),
        (
            "gpu-2",
            &["default/urgent It is nominated here", "default/low terminating", "it is reserved for a waiting pod"],
        ),
    ] {
        browser.click(&format!("{node}:"));
        browser.await_text(&[&[&*format!("Node {node}")], shown].concat());
        if node == "node-2" {
            assert_eq!(
                browser.evaluate("lines('[aria-label=Pods] tbody th')"),
                json!(["default/web-2", "default/web-10"])
            );
        }
        let address = browser.evaluate("location.href");
        assert!(address.as_str().unwrap().contains(&format!("#view=node&name={node}")), "{address}");
        browser.evaluate("history.back()");
        browser.await_value("document.activeElement.ariaLabel?.split(':')[0]", &json!(node));
    }
}

fn find_by_name(browser: &mut Browser) {
    for (words, found) in
        [("WEB-1", "Found 1 pod."), ("gpu-", "Found 2 nodes."), ("speech", "Found 1 queue."), ("zzz", "No pod, node")]
    {
        browser.search(words);
        browser.await_text(&[found]);
    }
    browser.search("default/tra");
    browser.await_text(&["Found 1 job, 3 pods."]);
    browser.press("Enter");
    browser.await_value("line(document.activeElement)", &json!("default/train"));
    browser.press("Enter");
    browser.await_text(&["Job default/train", "0 of 3 members placed; it needs 4", "default/train-2 WaitingForGang"]);
    browser.evaluate("history.back()");
    browser.await_value("document.getElementById('find').value", &json!("default/tra"));
    browser.evaluate("history.back()");
    browser.await_text(&["Needs attention"]);
}

fn ask_why(browser: &mut Browser) {
    for (pod, shown) in [
        (
            "giant",
            &["it is larger than any node: it asks for 96 cpu, and no node has more than 8", "Nearest miss:"][..],
        ),
        ("typo", &["its schedulerName \"berth-pak\" is no profile of berth's", "did you mean \"berth-pack\"?"]),
        (
            "urgent",
            &["Node reserved gpu-2", "It will fit on gpu-2 once the pods that are terminating there have gone."],
        ),
        // Only its toleration, which a running berth does not keep, lets it onto its own node.
        (
            "guest",
            &["default/guest is on fenced. As things stand, berth-spread finds room for it on 6 of 9 nodes.", "SCORES"],
        ),
    ] {
        browser.search(pod);
        browser.await_text(&[&format!("Search for “{pod}”")]);
        browser.click(&format!("default/{pod}"));
        browser.await_text(shown);
    }
    browser.click("Pending");
    browser.await_text(&["By job", "default/train 3 vision", "default/typo 1", "UnknownScheduler"]);
}

fn compare_queues(browser: &mut Browser) {
    browser.click("Queues");
    browser.await_text(&[
        "Used Guaranteed Entitled Limit",
        "speech 1 8 4 12 12 3 pods: default/giant, default/typo, default/urgent",
        "vision 1 1 – 1 – 3 pods: default/train",
    ]);
    let depths = "all('tbody th span').slice(-3).map((it) => [line(it), it.style.getPropertyValue('--depth')].join())";
    assert_eq!(browser.evaluate(depths), json!(["research,0", "speech,1", "vision,1"]));
    browser.click("research");
    browser.await_text(&[
        "Queue research",
        "Children speech, vision",
        "default/train 3 vision",
        "default/urgent 1 speech",
    ]);
}

fn look_at_racks(browser: &mut Browser) {
    browser.click("Racks");
    browser.await_text(&["east 2 0 1 0", "r1 1 0 0 0", "7 of 16"]);
    browser.click("r2");
    browser.await_value("lines('tbody th')", &json!(["gpu-2"]));
}
