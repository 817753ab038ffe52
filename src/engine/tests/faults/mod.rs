//! Seeded schedules of faults, while pods, gangs, racks, volumes, devices, queues and a market churn, and pods are moved.
//!
//! `BERTH_TEST_SEED=N cargo test --lib faults -- --nocapture` replays one schedule and prints each step.

mod invariants;
mod restarts;
mod users;
mod world;

use std::{sync::Mutex, time::Duration};

use self::world::{Tally, World};
use crate::fixtures::for_each_seed;

const SCHEDULES: usize = 500;

/// A world at the end of its faults, with whatever work they have cut off.
fn troubled_world(seed: u64, is_traced: bool) -> World {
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
    world
}

fn run(seed: u64, is_traced: bool) -> Tally {
    let mut world = troubled_world(seed, is_traced);
    // Less than the five minutes after which every waiting pod is tried again, which would hide a missed wake-up.
    world.pass(Duration::from_secs(150));
    // A plan that was put off may have begun only now.
    let is_moving = |world: &World| {
        world.leader.as_ref().is_some_and(|it| it.mover.plan_count() > 0 || !it.cache().detached().is_empty())
    };
    for _ in 0..10 {
        if is_moving(&world) {
            world.pass(Duration::from_secs(37));
        }
    }
    world.check_rest();
    world.check_nothing_fits();
    world.tally
}

#[test]
fn every_promise_holds_through_any_schedule_of_faults() {
    let total = Mutex::new(Tally::new());
    let count = for_each_seed(SCHEDULES, |seed, is_traced| {
        let tally = run(seed, is_traced);
        tally.into_iter().for_each(|(what, count)| *total.lock().unwrap().entry(what).or_default() += count);
    });
    let total = total.into_inner().unwrap();
    println!("{total:?}");
    for what in [
        "bind",
        "eviction",
        "move",
        "surge",
        "volume",
        "claim",
        "claim taken back",
        "bill",
        "late landing",
        "kill",
        "freeze",
        "outage",
        "cut",
        "resumed watch",
        "stall",
        "garble",
        "deletion in mid-write",
    ] {
        assert!(total.get(what).copied().unwrap_or(0) >= count / 10, "a blunt test, as to {what}: {total:?}");
    }
}
