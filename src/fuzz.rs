//! Seeded mutations of good input, put to each parser that berth has of its own. None may panic or hang.
//!
//! `BERTH_TEST_SEEDS` runs more.

use berth_e2e::{
    operators::{self, OperatorJob},
    random::{Churn, Dice, Edit, profiles},
    repository,
    tenancy::{PLUGINS, bid, buyer, market, pod_group},
    text, training,
};
use indicatif::ProgressBar;
use serde_json::{Value, json};

use crate::{
    engine::{Engine, FeedEvent, Input},
    fixtures,
    framework::Registry,
    model::{Credits, Kind, Quantity, Time, go_duration},
    placement,
    sim::Loader,
    wire,
};

const TOKENS: [&[u8]; 24] = [
    b"\0",
    b"\xff",
    b"\xff\xff\xff\xff\x0f",
    b"\xc3\xa9",
    b"\xef\xbb\xbf",
    b"\n",
    b"\r",
    b"\t",
    b"\n---\n",
    b"- ",
    b": ",
    b"{",
    b"}",
    b"[",
    b"\"",
    b",",
    b"&a ",
    b"*a",
    b"-",
    b".",
    b"e",
    b"0",
    b"99999999999999999999",
    b"Ei",
];

/// Gives `parse` each of `rounds` mutants, and checks that it accepted some and refused others.
pub(crate) fn fuzz(samples: &[&[u8]], rounds: u64, parse: impl Fn(&[u8]) -> bool) {
    let mutant = |dice: &Dice| {
        let mut bytes = dice.pick(samples).to_vec();
        for _ in 0..dice.pick(&[1, 1, 2, 5]) {
            let start = dice.int(0..=bytes.len());
            let end = (start + dice.pick(&[0, 1, 1, 3, 40, 10_000])).min(bytes.len());
            let others =
                [vec![], vec![dice.int(0..=255) as u8], bytes[start..end].repeat(2), dice.pick(&TOKENS).to_vec()];
            bytes.splice(start..end, dice.pick(&others));
        }
        bytes
    };
    each_seed(rounds, |dice| parse(&mutant(dice)));
}

fn each_seed(rounds: u64, accepts: impl Fn(&Dice) -> bool) {
    let rounds = std::env::var("BERTH_TEST_SEEDS").map_or(rounds, |count| count.parse().unwrap());
    let attempt = |seed: &u64| {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| accepts(&Dice::new(*seed))));
        outcome.unwrap_or_else(|_| panic!("seed {seed}"))
    };
    let accepted = (0..rounds).filter(attempt).count() as u64;
    assert!((1..rounds).contains(&accepted), "a blunt test: {accepted} of {rounds} were accepted");
}

/// Replaces some part of a document by an extreme value, often of the same type.
fn distort(value: &mut Value, dice: &Dice) {
    let mut children: Vec<_> = match value {
        Value::Object(map) => map.values_mut().collect(),
        Value::Array(list) => list.iter_mut().collect(),
        _ => Vec::new(),
    };
    if !children.is_empty() && dice.percent(95) {
        return distort(children.swap_remove(dice.int(0..=children.len() - 1)), dice);
    }
    let numbers = [0, -1, i32::MAX.into(), i32::MIN.into(), u32::MAX.into(), i64::MAX, i64::MIN].map(Value::from);
    let texts = ["", "0", "-1", "1n", "9223372036854775807", "1e300", "2562047h", "é/", "0001-01-01T00:00:00Z"]
        .map(Value::from);
    *value = match value {
        Value::Number(_) if dice.percent(80) => dice.pick(&numbers),
        Value::String(_) if dice.percent(80) => dice.pick(&texts),
        _ => dice.pick(&[Value::Null, json!([]), json!({}), json!([null]), json!(true), json!(1e300)]),
    };
}

#[test]
fn quantities_credits_and_durations() {
    fuzz(&[b"1.5Gi", b"100m", b"12e-3", b"999.000001", b"1h30m0.5s"], 20_000, |bytes| {
        let text = String::from_utf8_lossy(bytes);
        let (quantity, credits) = (text.parse::<Quantity>(), text.parse::<Credits>());
        assert!(
            quantity.iter().all(|it| it.milli() >= it.units())
                && credits.iter().all(|it| it.to_string().parse() == Ok(*it))
        );
        go_duration(&text).is_some_and(f64::is_finite) || quantity.is_ok()
    });
}

#[test]
fn configs() {
    let read = |name: &str| std::fs::read(repository().join(format!("examples/steering/{name}.yaml"))).unwrap();
    let files = ["spot", "auction", "locality"].map(read);
    let load = |bytes: &[u8]| placement::load(bytes, &Registry::new()).is_ok();
    fuzz(&[&files[0], &files[1], &files[2], crate::config::BUILT_IN.as_bytes()], 1000, load);
    each_seed(1000, |dice| {
        let mut config = profiles::config();
        distort(&mut config, dice);
        load(config.to_string().as_bytes())
    });
}

#[test]
fn manifests_dumps_and_traces() {
    let read = |name: &str| std::fs::read(repository().join("examples").join(name)).unwrap();
    let files = ["market/market.yaml", "steering/gang.yaml", "steering/cluster.yaml"].map(read);
    let dump =
        json!({"kind": "List", "items": [Value::from(berth_e2e::node("n")), Value::from(berth_e2e::pod("p").cpu(1))]})
            .to_string();
    let trace = b"name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time\np,1000,512,1,500,T4|V100,0,9\n";
    let week = b"name,cpu_milli,memory_mib,num_gpu,creation_time,duration,runtime,namespace,queue,gang,min_members,priority\np,1,1,8,0,9,9,a,q,g,1,5\n";
    let jobs = Value::from_iter(operators_jobs().map(|job| job.object));
    let jobs = json!({"kind": "List", "items": jobs}).to_string();
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz(&[&files[0], &files[1], &files[2], dump.as_bytes(), trace, week, jobs.as_bytes()], 1000, |bytes| {
        std::fs::write(&file, bytes).unwrap();
        let mut loader = Loader::default();
        loader.read(&[file.path().into()], "default", &ProgressBar::hidden()).and_then(|()| loader.finish()).is_ok()
    });
}

fn operators_jobs() -> impl Iterator<Item = OperatorJob> {
    let jobs = [
        operators::indexed_job("job", 2, 3),
        operators::job_set("set", &[("worker", 2, 1)]),
        operators::leader_worker_set("serve", 1, 2),
        operators::pytorch_job("torch", 1),
        operators::mpi_job("mpi", 1),
        operators::ray_cluster("ray", 1, 2),
    ];
    jobs.into_iter()
}

#[test]
fn objects_as_far_as_the_engine() {
    each_seed(150, |dice| {
        let mut churn = Churn::new(dice.int(0..=1 << 30) as u64, 4, 20);
        churn.rich = true;
        let start =
            churn.start().into_iter().filter_map(|edit| if let Edit::Put(object) = edit { Some(object) } else { None });
        let tenancy = [
            market("market", "1s", "0s").into(),
            buyer("a", "9").max("cpu", 9).into(),
            bid("default", "a", "1"),
            pod_group(PLUGINS, "g", 2),
        ];
        let mut objects: Vec<_> =
            start.chain(tenancy.into_iter().filter(|_| dice.percent(70))).chain((0..12).map(|_| churn.pod())).collect();
        let job = operators_jobs().nth(dice.int(0..=11));
        let config = if job.is_some() { training::config(json!({"inferGangs": true})) } else { profiles::config() };
        objects.extend(job.into_iter().flat_map(|job| job.pods.into_iter().map(Value::from).chain([job.object])));
        let (mut engine, mut defects) = (Engine::new(fixtures::config(&config), 0), 0);
        engine.handle(Input::Lead { until: Time::MAX }, Time::ZERO);
        Kind::ALL.into_iter().for_each(|kind| engine.handle(Input::Feed(kind, FeedEvent::Watching), Time::ZERO));
        for (index, mut object) in objects.into_iter().enumerate() {
            let kind = wire::kind_of(text(&object["apiVersion"]), text(&object["kind"])).unwrap();
            object["metadata"]["uid"] = index.to_string().into();
            (0..dice.pick(&[0, 0, 1, 3])).for_each(|_| distort(&mut object, dice));
            if let Ok(decoded) = wire::decode(kind, &berth_e2e::random::pruned(object).to_string()) {
                defects += usize::from(decoded.defect.is_some());
                engine.handle(decoded.input, Time::ZERO);
            }
            assert!((0..1000).any(|_| !engine.step(Time::ZERO, &mut |_, _| {})), "the engine is spinning");
        }
        defects < 8
    });
}
