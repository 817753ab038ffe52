//! JSON objects as the engine's inputs, for tests.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Mutex,
};

use berth_e2e::{
    in_parallel, merge,
    random::{Edit, pruned},
    text,
};
use serde_json::{Value, json};

use crate::{
    config::Config,
    engine::{Input, MoveCounts},
    framework::Registry,
    model::{Kind, Object, Pod},
    placement::{self, Profile},
    wire,
};

pub(crate) fn config(config: &Value) -> Config<Profile> {
    placement::load(config.to_string().as_bytes(), &Registry::new()).unwrap()
}

/// Runs `usual` seeds, or as many as `BERTH_TEST_SEEDS` says, on two threads. Returns how many there were.
///
/// With `BERTH_TEST_SEED` it runs only that one, tells it to print its steps, and returns 0.
pub(crate) fn for_each_seed(usual: usize, run: impl Fn(u64, bool) + Sync) -> usize {
    let number = |name| std::env::var(name).ok().map(|number| number.parse::<usize>().unwrap());
    if let Some(seed) = number("BERTH_TEST_SEED") {
        run(seed as u64, true);
        return 0;
    }
    let (count, failed) = (number("BERTH_TEST_SEEDS").unwrap_or(usual), Mutex::new(Vec::new()));
    in_parallel(2, count, |seed| {
        if catch_unwind(AssertUnwindSafe(|| run(seed as u64, false))).is_err() {
            eprintln!("That was the seed {seed}.");
            failed.lock().unwrap().push(seed);
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "the seeds {failed:?} fail; set BERTH_TEST_SEED to one of them to see its steps");
    count
}

fn kind_of(object: &Value) -> Kind {
    wire::kind_of(text(&object["apiVersion"]), text(&object["kind"])).expect("a kind that berth follows")
}

pub(crate) fn input(object: &Value, deleted: bool) -> Input {
    let decode = if deleted { wire::decode_deleted } else { wire::decode };
    let json = object.to_string();
    wire::with_annotations(decode(kind_of(object), &json).unwrap().input, &json)
}

/// The record of an object that needs no defaults.
pub(crate) fn object(object: impl Into<Value>) -> Object {
    match input(&object.into(), false) {
        Input::Apply(object) => object,
        _ => panic!("an object that berth keeps no record of"),
    }
}

/// The record of a pod, as it would be once the API server had taken it.
pub(crate) fn record(pod: impl Into<Value>) -> Pod {
    let mut pod = pod.into();
    default_requests(&mut pod);
    match input(&pod, false) {
        Input::Apply(Object::Pod(pod)) => pod,
        _ => panic!("not a live pod: {pod}"),
    }
}

fn default_requests(object: &mut Value) {
    object.get_mut("spec").into_iter().for_each(wire::default_pod_spec);
    *object = pruned(object.take());
}

/// The objects of an API server, with their UIDs and versions.
#[derive(Clone, Default)]
pub(crate) struct Store {
    objects: BTreeMap<(Kind, String, String), Value>,
    version: u64,
    pub move_log: RefCell<MoveCounts>,
}

impl Store {
    fn key(object: &Value) -> (Kind, String, String) {
        let metadata = &object["metadata"];
        (kind_of(object), text(&metadata["namespace"]).into(), text(&metadata["name"]).into())
    }

    pub fn get(&self, object: impl Into<Value>) -> Option<&Value> {
        self.objects.get(&Self::key(&object.into()))
    }

    /// It rises with each write.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn all(&self) -> impl Iterator<Item = &Value> {
        self.objects.values()
    }

    pub fn of(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.objects
            .range((kind, String::new(), String::new())..)
            .take_while(move |(key, _)| key.0 == kind)
            .map(|(_, object)| object)
    }

    /// Returns what a watch would bring, if anything.
    pub fn edit(&mut self, edit: Edit) -> Option<Input> {
        let mut object = match edit {
            Edit::Delete(object) => return Some(input(&self.objects.remove(&Self::key(&object))?, true)),
            Edit::Put(object) => object,
            Edit::Patch(object, patch) => {
                let mut object = self.get(object)?.clone();
                merge(&mut object, patch);
                object
            }
        };
        self.version += 1;
        let key = Self::key(&object);
        let uid = self.objects.get(&key).map_or(json!(self.version.to_string()), |old| old["metadata"]["uid"].clone());
        merge(&mut object["metadata"], json!({"uid": uid, "resourceVersion": self.version.to_string()}));
        default_requests(&mut object);
        let event = input(&object, false);
        self.objects.insert(key, object);
        Some(event)
    }
}
