//! A large gang's search for victims does not hold up other pods.

use berth_e2e::{Pod, node, pod, tenancy::queue};

use super::rig::{Rig, copies};
use crate::engine::Call;

const NODES: usize = 100;

/// Each node has 32 CPUs, and runs six 5-CPU pods.
fn full(queue: &str) -> Rig {
    let mut rig = Rig::unthrottled();
    rig.create_all((0..NODES).map(|index| node(&format!("n{index}")).cpu(32)));
    rig.create_all(
        (0..6 * NODES).map(|index| pod(&format!("low{index}")).queue(queue).cpu(5).on(&format!("n{}", index / 6))),
    );
    rig
}

fn gang(size: usize) -> Vec<Pod> {
    copies(size, "g", |pod| pod.cpu(20).gang("g", size))
}

#[test]
fn a_gang_with_a_member_that_fits_no_node_is_refused_and_names_that_member() {
    let mut rig = full("a");
    rig.create_all([queue("a"), queue("b")]);
    let mut members: Vec<_> = gang(25).into_iter().map(|pod| pod.queue("b")).collect();
    members[24] = members[24].clone().node_selector("zoen", "a");
    rig.create_all(members);
    rig.assert_waits("g0", "Unschedulable", "g24 fits on no node");
    assert!(rig.victims().is_empty());
}

#[test]
fn a_gang_that_is_one_node_short_starts_when_it_comes_and_other_pods_bind_during_its_search() {
    let mut rig = full("default");
    rig.create_all(gang(NODES + 1).into_iter().map(|pod| pod.priority(100)));
    rig.wait(20.0);
    assert!(rig.victims().is_empty());
    let before = rig.calls.len();
    rig.create_all([node("new").cpu(32).into(), serde_json::Value::from(pod("small").cpu(1))]);
    rig.wait(5.0);
    let first = |wanted: fn(&Call) -> bool| rig.calls[before..].iter().position(|(_, call)| wanted(call));
    assert!(first(|call| matches!(call, Call::Bind { .. })) < first(|call| matches!(call, Call::Evict { .. })));
    assert_eq!((rig.bound("g"), rig.bound("small"), rig.victims().len()), (NODES + 1, 1, 4 * NODES));
}
