//! Two leaders get the same cluster. One sees an object go, and the other is down meanwhile.

use std::collections::BTreeMap;

use berth_e2e::{
    Outcome, items, pod,
    random::Edit,
    storage::{SELECTED_NODE, claim, class},
    text,
};
use serde_json::Value;

use super::{
    super::rig::Rig,
    troubled_world,
    world::{World, config},
};
use crate::{fixtures::for_each_seed, model::Kind};

/// How many objects are in each state that berth can leave them in. Ties between nodes, devices or pods may go either way.
fn state(rig: &Rig) -> BTreeMap<String, usize> {
    let of_object = |object: &Value| match text(&object["kind"]) {
        "Pod" => Some(match Outcome::of(object) {
            Outcome::Waiting(why) => {
                format!("{}, nominated: {}", why.reason, object["status"]["nominatedNodeName"].is_string())
            }
            Outcome::Bound(_) => "bound".into(),
            Outcome::Undecided => "undecided".into(),
        }),
        "PersistentVolumeClaim" => {
            let node = object["metadata"]["annotations"][SELECTED_NODE].as_str();
            Some(format!("its node exists: {:?}", node.map(|name| rig.store.get(berth_e2e::node(name)).is_some())))
        }
        "ResourceClaim" => Some(format!(
            "{} consumers, allocated: {}",
            items(&object["status"]["reservedFor"]).len(),
            object["status"]["allocation"].is_object()
        )),
        _ => None,
    };
    let mut counts = BTreeMap::new();
    for (object, state) in rig.store.all().filter_map(|object| Some((object, of_object(object)?))) {
        *counts.entry(format!("{}: {state}", text(&object["kind"]))).or_default() += 1;
    }
    counts
}

/// A leader that has gone on from the world's objects until it came to rest.
fn settled(world: &World, is_traced: bool) -> Rig {
    let mut rig = Rig::new();
    (rig.store, rig.now, rig.has_controllers, rig.is_traced) = (world.store.clone(), world.now, true, is_traced);
    rig.fail_over(config(None));
    // No provisioner answers, so this pod stays halfway to its node.
    rig.create_all([
        class("dynamic", "csi.example"),
        claim("slow", "dynamic", 1),
        pod("slow").queue("default").cpu(0).claim("slow").into(),
    ]);
    rig.wait(100.0);
    rig
}

#[test]
fn an_event_has_the_same_result_whether_or_not_berth_was_down_for_it() {
    for_each_seed(100, |seed, is_traced| {
        let world = troubled_world(seed, false);
        let kinds = [
            Kind::Pod,
            Kind::Pod,
            Kind::Node,
            Kind::PersistentVolumeClaim,
            Kind::ResourceClaim,
            Kind::ReplicaSet,
            Kind::Queue,
        ];
        let (kind, index) = (world.dice.pick(&kinds), world.dice.int(0..=100));
        let [saw, missed] = [false, true].map(|is_down| {
            let mut rig = settled(&world, is_traced);
            let object = rig.store.of(kind).nth(index % rig.store.of(kind).count().max(1)).cloned();
            let on_it = |pod: &&Value| {
                kind == Kind::Node
                    && object.as_ref().is_some_and(|node| pod["spec"]["nodeName"] == node["metadata"]["name"])
            };
            let doomed = Vec::from_iter(object.iter().chain(rig.store.of(Kind::Pod).filter(on_it)).cloned());
            rig.stall_watches();
            for object in doomed {
                rig.edit(Edit::Delete(object));
            }
            if is_down {
                rig.fail_over(config(None));
            } else {
                rig.resume_watches();
            }
            rig.wait(150.0);
            state(&rig)
        });
        assert_eq!(saw, missed, "after a {kind:?} went");
    });
}
