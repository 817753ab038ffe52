//! Gangs whose members are unlike, compared with a search of every arrangement.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use berth_e2e::{
    config::{PACK, SPREAD},
    node, pod,
    random::Dice,
    training::{BLOCK, RACK, REQUIRED},
};
use serde_json::json;

use super::rig::Rig;
use crate::fixtures::for_each_seed;

#[test]
fn members_of_three_three_and_four_cpus_fit_nodes_of_four_and_six_in_any_order() {
    for profile in [SPREAD, PACK] {
        for (sizes, members) in
            [[4, 6], [6, 4]].into_iter().flat_map(|it| [[3, 3, 4], [3, 4, 3], [4, 3, 3]].map(|members| (it, members)))
        {
            let mut rig = Rig::unthrottled();
            rig.create_all([node("a").cpu(sizes[0]), node("b").cpu(sizes[1])]);
            for (index, cpus) in members.iter().enumerate() {
                rig.create(pod(&format!("g{index}")).cpu(cpus).gang("g", 3).scheduler(profile));
            }
            assert_eq!(rig.bound("g"), 3, "{profile} {sizes:?} {members:?}");
        }
    }
}

#[derive(Debug)]
struct Host {
    /// CPUs and GPUs.
    free: [usize; 2],
    rack: usize,
    is_fast: bool,
}

#[derive(Debug)]
struct Member {
    needs: [usize; 2],
    needs_fast: bool,
    /// It uses a host port, and so shares no node with another that does.
    has_port: bool,
}

#[derive(Debug)]
struct Problem {
    hosts: Vec<Host>,
    members: Vec<Member>,
    minimum: usize,
    /// Each run of this many ranks has to be in one rack.
    together: Option<usize>,
}

impl Problem {
    fn random(dice: &Dice) -> Self {
        let host =
            |_| Host { free: [dice.int(2..=9), dice.int(0..=4)], rack: dice.int(0..=1), is_fast: dice.percent(60) };
        let member = |_| Member {
            needs: [dice.int(1..=4), dice.pick(&[0, 0, 1, 2])],
            needs_fast: dice.percent(15),
            has_port: dice.percent(20),
        };
        let (hosts, size) = (Vec::from_iter((0..dice.int(2..=4)).map(host)), dice.int(2..=6));
        let together = dice.pick(&[None, None, Some(size), Some(2)]);
        let minimum = if together != Some(2) && dice.percent(25) { dice.int(2..=size) } else { size };
        Self { hosts, members: (0..size).map(member).collect(), minimum, together }
    }

    /// `chosen` has the host of each member so far, or `None` for one that is left out.
    fn allows(&self, chosen: &[Option<usize>]) -> bool {
        let holds = |(index, host): (usize, &Host)| {
            let here = || self.members.iter().zip(chosen).filter(|(_, it)| **it == Some(index)).map(|(it, _)| it);
            (0..2).all(|resource| here().map(|it| it.needs[resource]).sum::<usize>() <= host.free[resource])
                && here().filter(|it| it.has_port).count() <= 1
                && here().all(|it| host.is_fast || !it.needs_fast)
        };
        let is_in_one_rack = |run: &[Option<usize>]| {
            let racks = Vec::from_iter(run.iter().flatten().map(|host| self.hosts[*host].rack));
            racks.windows(2).all(|pair| pair[0] == pair[1])
        };
        self.hosts.iter().enumerate().all(holds)
            && self.together.is_none_or(|size| chosen.chunks(size).all(is_in_one_rack))
    }

    fn can_complete(&self, chosen: &[Option<usize>]) -> bool {
        if chosen.len() == self.members.len() {
            return chosen.iter().flatten().count() >= self.minimum;
        }
        let choices = (0..self.hosts.len()).map(Some).chain([None]);
        choices.map(|host| [chosen, &[host]].concat()).any(|longer| self.allows(&longer) && self.can_complete(&longer))
    }

    /// The host that berth gives each member.
    fn schedule(&self, profile: &str) -> Vec<Option<usize>> {
        let mut rig = Rig::with_racks(&[], json!({}));
        for (index, host) in self.hosts.iter().enumerate() {
            // Each node is partly in use.
            let (name, [cpus, gpus]) = (index.to_string(), host.free);
            let host = node(&name)
                .label(BLOCK, "a")
                .label(RACK, &format!("r{}", host.rack))
                .label("fast", &host.is_fast.to_string());
            rig.create(host.cpu(cpus + index).gpus(gpus as u64 + 1));
            rig.create(pod(&format!("resident{index}")).cpu(index).gpus(1).on(&name));
        }
        let size = self.members.len();
        rig.create_all(self.members.iter().enumerate().map(|(rank, member)| {
            let mut it = pod(&format!("g-{rank}")).scheduler(profile).gang("g", self.minimum).cpu(member.needs[0]);
            it = if member.needs[1] > 0 { it.gpus(member.needs[1] as u64) } else { it };
            it = if member.needs_fast { it.node_selector("fast", "true") } else { it };
            it = if member.has_port { it.host_port(80) } else { it };
            match self.together {
                Some(run) if run < size => {
                    it.annotation("berth.dev/topology-segment", RACK).annotation("berth.dev/topology-segment-size", "2")
                }
                Some(_) => it.annotation(REQUIRED, RACK),
                None => it,
            }
        }));
        let host_of = |rank| rig.store.get(pod(&format!("g-{rank}")))?["spec"]["nodeName"].as_str()?.parse().ok();
        (0..size).map(host_of).collect()
    }
}

#[test]
fn a_gang_is_placed_exactly_when_some_arrangement_exists() {
    let placed = AtomicUsize::new(0);
    let seeds = for_each_seed(600, |seed, _| {
        let dice = Dice::new(seed);
        let problem = Problem::random(&dice);
        let chosen = problem.schedule(dice.pick(&[SPREAD, PACK]));
        let count = chosen.iter().flatten().count();
        assert!(problem.allows(&chosen) && (count == 0 || count >= problem.minimum), "{chosen:?} for {problem:?}");
        assert_eq!(count > 0, problem.can_complete(&[]), "{chosen:?} for {problem:?}");
        placed.fetch_add(usize::from(count > 0), Relaxed);
    });
    let placed = placed.into_inner();
    println!("{placed} of {seeds} gangs were placed");
    assert!(seeds == 0 || (seeds / 4..=seeds * 3 / 4).contains(&placed));
}
