//! `berth run --ui`. `tests/page/` looks at it in a browser.

use berth_e2e::{Berth, Cluster, eventually, node, pod};
use http::Request;
use serde_json::{Value, json};

#[test]
fn the_picture_follows_the_cluster_and_can_only_be_read_and_only_as_loopback() {
    let cluster = Cluster::start();
    cluster.create(node("a").cpu(2).label("berth.dev/pool", "general"));
    let berth = cluster.berth().args(["--ui", "127.0.0.1:0"]).start();
    let url = format!("http://{}/picture.json", berth.address("serving the picture"));
    cluster.place(pod("web").cpu(1));
    let why = cluster.park(pod("big").cpu(2), "Insufficient cpu");

    let panel = eventually("the picture to show both pods", || {
        let panel = serde_json::from_str::<Value>(&Berth::fetch(Request::get(&url)).1).unwrap()["panels"][0].take();
        if panel["waits"][0]["reason"] == why.message { Ok(panel) } else { Err(panel) }
    });
    assert_eq!(
        (&panel["nodes"][0]["pool"], &panel["nodes"][0]["levels"][0]),
        (&json!("general"), &json!([1000.0, 2000]))
    );
    assert_eq!(Berth::fetch(Request::post(&url)).0, 405);
    assert_eq!(Berth::fetch(Request::get(&url).header("host", "elsewhere.example")).0, 403);
    assert_eq!(Berth::fetch(Request::get(&url).header("host", "localhost:8080")).0, 200);
    assert_eq!(berth.http("/picture.json").0, 404);
}
