//! berth against the real kube-scheduler, on random pods in a changing cluster.
//!
//! `BERTH_E2E_SEED` picks another run, and `BERTH_E2E_PODS` a longer one. A seed fixes the pods and the changes, but
//! two runs can still drift apart at a tie, where any top node may be chosen.

mod coverage;
mod devices;
mod preemption;
mod referee;
mod still;
mod verdict;
mod volumes;
mod world;

use std::env;

use berth_e2e::Cluster;
use berth_e2e::random::Dice;

use coverage::Coverage;
use referee::Referee;
use world::World;

/// One fault tends to repeat itself, so a few examples are enough.
const MAX_MISMATCHES: usize = 5;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| {
        let number = value.parse();
        number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {value:?}"))
    })
}

#[test]
fn berth_picks_a_top_scoring_node_or_refuses_for_the_same_reasons() {
    let seed = setting("BERTH_E2E_SEED", 1);
    let cluster = Cluster::start();
    let mut world = World::create(&cluster, Dice::new(seed));
    let mut referee = Referee::start(&cluster);
    let mut coverage = Coverage::default();
    let mut mismatches = 0;

    for _ in 0..setting("BERTH_E2E_PODS", 1000) {
        referee.catch_up(world.change());
        let trial = referee.ask(world.next_pod());
        coverage.record(&trial.upstream);
        if !trial.agrees() {
            eprintln!("{trial}\nRecent changes:\n{}\n", world.recent_changes());
            mismatches += 1;
            referee.discard(&trial);
            if mismatches == MAX_MISMATCHES {
                break;
            }
        } else if trial.upstream.node().is_some() {
            referee.commit(&trial);
            world.adopt(trial.pod);
        } else {
            referee.discard(&trial);
        }
    }

    assert_eq!(mismatches, 0, "mismatches with BERTH_E2E_SEED={seed}");
    eprintln!("{coverage:#?}");
    coverage.assert_thorough();
}
