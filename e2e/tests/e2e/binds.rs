//! Whatever happens to a bind, a slot is neither leaked nor given twice.

use std::time::{Duration, Instant};

use berth_e2e::config::{SPREAD, spreading, with_profiles};
use berth_e2e::proxy::{Call, Fault, Proxy};
use berth_e2e::{Berth, Cluster, eventually, node, pod};
use serde_json::json;

use crate::allow_time_to_err;

const FULL: &str = "Insufficient cpu";

/// A cluster with room for one pod of one CPU.
fn one_slot() -> (Cluster, Proxy) {
    let cluster = Cluster::start();
    cluster.create(node("a").cpu(1));
    let proxy = Proxy::start(&cluster);
    (cluster, proxy)
}

fn berth_behind(cluster: &Cluster, proxy: &Proxy) -> Berth {
    cluster.berth().kubeconfig(proxy.kubeconfig()).start()
}

fn bind_of(pod: &'static str) -> impl Fn(&Call) -> bool {
    move |call| call.is_bind() && call.is_for(pod)
}

/// `holder` has the slot, `other` waits for it, and gets it when `holder` goes.
#[track_caller]
fn assert_slot_passes(cluster: &Cluster, holder: &str, other: &str) {
    cluster.await_bound(holder);
    cluster.await_waiting(other, FULL);
    cluster.assert_no_overcommit();
    cluster.delete(pod(holder));
    cluster.await_bound(other);
}

#[test]
fn a_refused_bind_frees_the_slot_and_is_retried() {
    let (cluster, proxy) = one_slot();
    let berth = berth_behind(&cluster, &proxy);
    let refusal = proxy.always(bind_of("first"), Fault::Refuse(403));

    let waiting = cluster.park(pod("first").cpu(1), "injected by the test");
    assert_eq!(waiting.reason, "SchedulerError");
    refusal.await_hits(2);
    cluster.place(pod("second").cpu(1));
    refusal.lift();

    assert_slot_passes(&cluster, "second", "first");
    assert!(berth.metric(r#"berth_binds_total{result="refused"}"#) >= 2);
    berth.await_metric(r#"berth_binds_total{result="done"}"#, 2);
}

/// The first bind meets `fault`. The watch is silent meanwhile, so berth has only the replies to go by.
fn an_unknown_bind_keeps_the_slot(fault: Fault) {
    let (cluster, proxy) = one_slot();
    cluster.create(pod("p").cpu(1));
    cluster.create(pod("q").cpu(1));
    let rule = proxy.once(Call::is_bind, fault);
    proxy.stall_watches();
    let berth = berth_behind(&cluster, &proxy);

    let binds = eventually("berth to learn what became of the bind", || {
        let (binds, reads) = (proxy.calls(Call::is_bind), proxy.calls(|c| c.is_for("p") || c.is_for("q")));
        let read = reads.iter().any(|call| !call.is_write() && call.status.is_some());
        let landed = binds.iter().any(|bind| bind.status == Some(201));
        if read && landed { Ok(binds) } else { Err(reads) }
    });
    rule.lift();
    allow_time_to_err();
    let (holder, other) = if binds[0].is_for("p") { ("p", "q") } else { ("q", "p") };
    assert_eq!(proxy.calls(bind_of(other)).len(), 0, "the slot was given twice");
    assert!(berth.metric(r#"berth_binds_total{result="unknown"}"#) >= 1);

    proxy.resume_watches();
    assert_slot_passes(&cluster, holder, other);
}

#[test]
fn a_bind_that_fails_with_a_server_error_keeps_the_slot() {
    an_unknown_bind_keeps_the_slot(Fault::Refuse(500));
}

#[test]
fn a_bind_that_lands_but_reports_a_timeout_keeps_the_slot() {
    an_unknown_bind_keeps_the_slot(Fault::ReplaceReply(504));
}

#[test]
fn a_bind_whose_request_is_lost_keeps_the_slot() {
    an_unknown_bind_keeps_the_slot(Fault::DropRequest);
}

#[test]
fn a_bind_whose_reply_is_lost_keeps_the_slot() {
    an_unknown_bind_keeps_the_slot(Fault::DropReply);
}

#[test]
fn a_bind_that_arrives_after_berth_gave_up_on_it_keeps_the_slot() {
    an_unknown_bind_keeps_the_slot(Fault::HoldRequest);
}

#[test]
fn an_unknown_bind_stays_with_its_node_until_the_pod_goes() {
    let (cluster, proxy) = one_slot();
    let _berth = berth_behind(&cluster, &proxy);
    let failure = proxy.always(bind_of("first"), Fault::Refuse(500));
    cluster.create(pod("first").cpu(1));
    failure.await_hits(1);

    cluster.create(node("roomier").cpu(64));
    let only_a = pod("second").cpu(1).node_selector("kubernetes.io/hostname", "a");
    cluster.park(only_a, FULL);
    failure.await_hits(3);
    assert!(proxy.calls(Call::is_bind)[..3].iter().all(|bind| bind.is_for("first") && bind.target() == "a"));

    cluster.delete(pod("first"));
    cluster.await_bound("second");
}

#[test]
fn a_reply_that_comes_after_the_pod_has_come_and_gone_changes_nothing() {
    let (cluster, proxy) = one_slot();
    let _berth = berth_behind(&cluster, &proxy);
    let delay = proxy.once(Call::is_bind, Fault::HoldReply);

    cluster.place(pod("first").cpu(1));
    cluster.create(pod("second").cpu(1));
    assert_slot_passes(&cluster, "first", "second");
    cluster.park(pod("third").cpu(1), FULL);

    delay.lift();
    allow_time_to_err();
    assert_slot_passes(&cluster, "second", "third");
}

#[test]
fn a_late_bind_does_not_land_on_a_new_pod_of_the_same_name() {
    let (cluster, proxy) = one_slot();
    let _berth = berth_behind(&cluster, &proxy);
    let delay = proxy.once(Call::is_bind, Fault::HoldRequest);
    cluster.create(pod("web").cpu(1));
    delay.await_hits(1);

    cluster.delete(pod("web"));
    cluster.park(pod("web").cpu(2), FULL);
    delay.lift();
    let status = eventually("the reply", || proxy.calls(Call::is_bind)[0].status.ok_or("none"));

    assert_eq!(status, 409);
    cluster.place(pod("other").cpu(1));
    assert_eq!(cluster.await_waiting("web", FULL).reason, "Unschedulable");
}

#[test]
fn a_pod_that_someone_else_binds_first_is_counted_where_it_went() {
    let (cluster, proxy) = one_slot();
    cluster.create(node("b").cpu(1));
    let _berth = berth_behind(&cluster, &proxy);
    let delay = proxy.once(Call::is_bind, Fault::HoldRequest);
    cluster.create(pod("taken").cpu(1));
    delay.await_hits(1);

    let chosen = proxy.calls(Call::is_bind)[0].target();
    cluster.bind("taken", if chosen == "a" { "b" } else { "a" });
    delay.lift();

    assert_eq!(cluster.place(pod("next").cpu(1)), chosen);
    cluster.park(pod("last").cpu(1), "2 Insufficient cpu");
}

#[test]
fn a_throttled_bind_waits_as_long_as_it_is_told() {
    let (cluster, proxy) = one_slot();
    let _berth = berth_behind(&cluster, &proxy);
    proxy.once(Call::is_bind, Fault::Throttle(4));

    cluster.place(pod("web").cpu(1));

    let binds = proxy.calls(Call::is_bind);
    assert_eq!(binds.len(), 2);
    let pause = binds[1].at - binds[0].at;
    assert!(pause >= Duration::from_secs(4), "sent again after {pause:?}");
}

#[test]
fn binds_keep_to_the_configured_rate() {
    let (qps, burst, pods) = (10, 5, 45);
    let (cluster, proxy) = one_slot();
    for index in 0..pods {
        cluster.create(pod(&format!("p{index}")));
    }
    let mut config = with_profiles(&[spreading(SPREAD)]);
    config["clientConnection"] = json!({"qps": qps, "burst": burst});

    let start = Instant::now();
    let _berth = cluster.berth().kubeconfig(proxy.kubeconfig()).config(&config).start();
    cluster.await_bound_count(pods);

    for (count, bind) in (1..).zip(proxy.calls(Call::is_bind)) {
        let elapsed = (bind.at - start).as_secs_f64();
        let allowed = f64::from(burst) + f64::from(qps) * elapsed;
        assert!(f64::from(count) <= allowed, "{count} binds in {elapsed:.2} s");
    }
}
