//! Seeded schedules of faults, while pods, gangs, volumes and a market churn.
//!
//! `BERTH_TEST_SEED=N cargo test --lib faults -- --nocapture` replays one schedule and prints each step.

mod invariants;
mod users;
mod world;

use std::{sync::Mutex, time::Duration};

use berth_e2e::in_parallel;

use self::world::{Tally, World};

const SCHEDULES: usize = 2000;

fn run(seed: u64, is_traced: bool) -> Tally {
    let mut world = World::new(seed, is_traced);
    world.furnish();
    for _ in 0..24 {
        if world.dice.percent(30) {
            world.inject();
        } else {
            world.act();
        }
        world.pass(Duration::from_millis(world.dice.pick(&[0, 0, 5, 30, 400, 3000, 12_000])));
    }
    world.heal();
    world.mend_objects();
    // Less than the five minutes after which every waiting pod is tried again, which would hide a missed wake-up.
    world.pass(Duration::from_secs(150));
    world.check_rest();
    world.tally
}

#[test]
fn every_promise_holds_through_any_schedule_of_faults() {
    let number = |name| std::env::var(name).ok().map(|number| number.parse::<usize>().unwrap());
    if let Some(seed) = number("BERTH_TEST_SEED") {
        return drop(run(seed as u64, true));
    }
    let (count, outcomes) = (number("BERTH_TEST_SEEDS").unwrap_or(SCHEDULES), Mutex::new((Tally::new(), Vec::new())));
    in_parallel(2, count, |seed| {
        let tally = std::panic::catch_unwind(|| run(seed as u64, false));
        let (total, failed) = &mut *outcomes.lock().unwrap();
        failed.extend(tally.is_err().then_some(seed));
        tally.into_iter().flatten().for_each(|(what, count)| *total.entry(what).or_default() += count);
    });
    let (total, failed) = outcomes.into_inner().unwrap();
    assert!(failed.is_empty(), "{failed:?} fail: BERTH_TEST_SEED={} cargo test --lib faults -- --nocapture", failed[0]);
    println!("{total:?}");
    for what in
        ["bind", "eviction", "volume", "bill", "late landing", "kill", "freeze", "outage", "cut", "stall", "garble"]
    {
        assert!(total.get(what).is_some_and(|seen| *seen >= count / 10), "a blunt test, as to {what}: {total:?}");
    }
}
