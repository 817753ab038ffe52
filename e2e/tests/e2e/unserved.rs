//! Pods that name a dropped or a misspelt profile.

use berth_e2e::config::{PACK, SPREAD, packing, spreading, with_profiles};
use berth_e2e::{Cluster, node, pod, text};

#[test]
fn dropping_a_profile_warns_with_the_count_and_its_new_pods_get_an_event_as_misspelt_ones_do() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    for name in ["one", "two"] {
        cluster.create(pod(name).scheduler(PACK).on("a"));
    }
    let berth = cluster.berth().config(&with_profiles(&[spreading(SPREAD), packing(PACK)])).env("POD_NAME", "berth-0");
    let berth = berth.start();
    cluster.create(pod("foreign").scheduler("volcano"));
    cluster.create(pod("misspelt").scheduler("berth-spred"));

    cluster.write("berth.json", with_profiles(&[spreading(SPREAD)]).to_string());
    let warning = cluster.await_event("berth-0", "ProfileDropped");
    assert_eq!(warning["type"], "Warning");
    assert!(text(&warning["note"]).contains(r#""berth-pack", which is named by 2 running pods"#), "{warning}");
    assert!(berth.await_log("drops a profile").contains("running=2"));

    cluster.create(pod("new").scheduler(PACK));
    for (name, said) in [("misspelt", r#"did you mean "berth-spread"?"#), ("new", "no longer has the profile")] {
        let event = cluster.await_event(name, "FailedScheduling");
        assert!(text(&event["note"]).contains(said), "{event}");
    }
    berth.await_metric(r#"berth_unserved_pods{scheduler="berth-spred"}"#, 1);
    berth.await_metric("berth_unserved_pods", 2);
    assert!(cluster.events("foreign").is_empty());
    cluster.delete(pod("misspelt"));
    berth.await_metric("berth_unserved_pods", 1);
}
