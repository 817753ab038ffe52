//! ExternalScore.

use berth_e2e::{config::PACK, node, pod, random::Dice, tenancy::queue};
use serde_json::{Value, json};

use super::rig::{Rig, copies, failure};
use crate::engine::{Call, Input, Question, Reply};

fn is_question(call: &Call) -> bool {
    matches!(call, Call::Score(_))
}

/// The hook answers only when the test has it do so.
fn hooked(mut args: Value) -> Rig {
    args["url"] = "http://hook.test".into();
    let mut rig = Rig::steered("ExternalScore", &args);
    rig.holds = is_question;
    rig
}

impl Rig {
    /// Answers every question, the latest first, by the names of the pod and the node.
    fn opine(&mut self, score: impl Fn(&str, &str) -> f64) {
        while let Some((id, Call::Score(Question { pod, nodes, .. }))) = self.held.pop() {
            self.send(Input::Reply(id, Reply::Scored(nodes.iter().map(|node| score(&pod.name, node)).collect())));
        }
    }

    fn questions(&self) -> usize {
        self.times(is_question).len()
    }
}

fn likes(wanted: &str) -> impl Fn(&str, &str) -> f64 {
    move |pod, node| if pod == wanted || node == wanted { 100.0 } else { 0.0 }
}

#[test]
fn the_hook_is_asked_about_the_best_candidates_while_other_profiles_go_ahead() {
    let mut rig = hooked(json!({"candidates": 2}));
    rig.create_all([node("small").cpu(2), node("medium").cpu(4), node("large").cpu(8)]);
    rig.create_all([pod("p").cpu(1).priority(10), pod("other").scheduler(PACK)]);
    let Call::Score(question) = &rig.held[0].1 else { panic!() };
    assert_eq!((json!(question.nodes), rig.bound("other"), rig.bound("p")), (json!(["large", "medium"]), 1, 0));
    rig.opine(likes("medium"));
    assert_eq!(rig.node_of("p"), "medium");
}

#[test]
fn a_pod_with_no_choice_asks_nothing_and_one_whose_candidates_are_taken_asks_again() {
    let mut rig = hooked(json!({"candidates": 1}));
    rig.create_all([Value::from(node("a").cpu(4)), pod("alone").into()]);
    assert_eq!((rig.bound("alone"), rig.questions()), (1, 0));
    rig.create_all([Value::from(node("b").cpu(1)), node("c").cpu(1).into(), pod("p").cpu(1).into()]);
    rig.create(pod("thief").cpu(4).on("a"));
    rig.opine(likes("a"));
    assert_eq!((rig.bound("p"), rig.questions()), (1, 2));
}

#[test]
fn answers_that_come_out_of_turn_upset_neither_priority_nor_fair_share() {
    for orders in [false, true] {
        let mut rig = hooked(json!({"orderPods": orders}));
        rig.create_all([node("a").cpu(10), node("b").cpu(10)]);
        rig.create_all([queue("x"), queue("y")]);
        let pods = |prefix, name, priority| copies(150, prefix, move |pod| pod.cpu(1).queue(name).priority(priority));
        rig.create_all([pods("x-low", "x", 0), pods("x-high", "x", 9), pods("y", "y", 0)].concat());
        rig.opine(|pod, _| if pod.starts_with("x-low") { 100.0 } else { 0.0 });
        rig.wait(10.0);
        assert_eq!((["x-low", "x-high", "y"].map(|prefix| rig.bound(prefix)), rig.victims().len()), ([0, 10, 10], 0));
    }
}

#[test]
fn the_more_desirable_pod_gets_the_room_by_an_answer_that_holds_for_its_ttl() {
    let mut rig = hooked(json!({"orderPods": true, "ttl": "30s"}));
    rig.create(node("n").cpu(1));
    rig.create_all(copies(5, "p", |pod| pod.cpu(1)));
    rig.opine(|pod, _| pod[1..].parse().unwrap());
    rig.wait(5.0);
    rig.delete(pod("p4"));
    rig.opine(likes("p0"));
    assert_eq!((rig.binds(), rig.questions()), (vec!["p4 n".into(), "p3 n".into()], 5));
    rig.wait(30.0);
    rig.delete(pod("p3"));
    rig.opine(likes("p1"));
    assert_eq!((rig.node_of("p1"), rig.questions()), ("n".into(), 8));
}

#[test]
fn each_member_of_a_gang_is_steered() {
    let mut rig = hooked(json!({}));
    rig.create_all((0..4).map(|index| node(&format!("n{index}"))));
    (0..3).for_each(|index| rig.create(pod(&format!("g{index}")).gang("g", 3)));
    rig.opine(|pod, node| if pod[1..] == node[1..] { 100.0 } else { 0.0 });
    assert_eq!((rig.binds(), rig.questions()), (["g0 n0", "g1 n1", "g2 n2"].map(String::from).into(), 3));
}

#[test]
fn a_hook_that_hangs_costs_one_timeout_and_is_then_probed_with_no_pod_waiting() {
    let mut rig = hooked(json!({"concurrency": 1}));
    rig.create_all([node("a"), node("b")]);
    rig.create_all(copies(40, "p", |pod| pod));
    rig.wait(2.0);
    rig.answer(failure(None));
    assert_eq!((rig.bound("p"), rig.questions()), (40, 1));
    for pause in [1.0, 2.0, 4.0] {
        rig.wait(pause);
        rig.create(pod(&format!("q{pause}")));
        rig.answer(failure(None));
    }
    assert_eq!((rig.bound("q"), rig.times(is_question)), (3, vec![0.0, 3.0, 5.0, 9.0]));
    rig.wait(8.0);
    rig.opine(likes("a"));
    rig.create(pod("steered"));
    rig.opine(likes("b"));
    assert_eq!(rig.node_of("steered"), "b");
}

#[test]
fn three_quick_failures_in_a_row_open_the_breaker_and_fewer_do_not() {
    let mut rig = hooked(json!({}));
    rig.create_all([node("a"), node("b")]);
    for (index, works) in [false, false, true, false, false, false].into_iter().enumerate() {
        rig.create(pod(&format!("p{index}")));
        rig.answer(if works { Reply::Scored(vec![0.0; 2]) } else { failure(None) });
    }
    rig.create(pod("p-last"));
    assert_eq!((rig.bound("p"), rig.questions()), (7, 6));
}

#[test]
fn a_pod_that_is_long_in_line_says_so_and_a_reload_frees_it() {
    let mut rig = hooked(json!({"concurrency": 1, "timeout": "1m"}));
    rig.create_all([node("a"), node("b")]);
    rig.create_all(copies(3, "p", |pod| pod));
    rig.wait(31.0);
    rig.answer(Reply::Scored(vec![0.0; 2]));
    rig.assert_waits("p2", "WaitingForScore", "in line");
    rig.send(Input::Configure(Box::new(crate::fixtures::config(&super::rig::built_in()))));
    rig.opine(likes("a"));
    assert_eq!(rig.bound("p"), 3);
}

#[test]
fn no_pod_is_lost_whatever_comes_and_goes_while_the_hook_is_asked() {
    for seed in 0..60 {
        let dice = Dice::new(seed);
        let mut rig = hooked(
            json!({"orderPods": dice.percent(50), "concurrency": dice.int(1..=3), "ttl": dice.pick(&["0s", "5s"]), "candidates": 2}),
        );
        rig.create_all((0..3).map(|index| node(&format!("n{index}")).cpu(2)));
        for step in 0..80 {
            let name = format!("p{}", dice.int(0..=15));
            match dice.int(0..=9) {
                0..=3 if rig.store.get(pod(&name)).is_none() => {
                    let it = pod(&name).cpu(1).priority(dice.pick(&[0, 0, 5]));
                    rig.create(if dice.percent(30) { it.gang(&format!("g{}", step / 20), 1) } else { it });
                }
                4 => rig.delete(pod(&name)),
                5 => rig.wait(dice.pick(&[0.1, 3.0])),
                6 if !rig.held.is_empty() => drop(rig.answer(failure(None))),
                7 => rig.opine(|_, _| dice.int(0..=100) as f64),
                _ => rig.patch(pod(&name), json!({"metadata": {"labels": {"step": step.to_string()}}})),
            }
        }
        rig.create(node("roomy").cpu(100));
        rig.release();
        rig.wait(20.0);
        assert_eq!(rig.bound("p"), rig.store.all().filter(|object| object["kind"] == "Pod").count(), "seed {seed}");
    }
}

#[test]
fn a_probe_is_about_the_nodes_that_there_are_by_then() {
    let mut rig = hooked(json!({}));
    rig.create_all([Value::from(node("a")), node("leaving").into(), pod("p").into()]);
    rig.answer(failure(408));
    rig.delete(node("leaving"));
    rig.wait(1.0);
    assert!(matches!(&rig.held[..], [(_, Call::Score(probe))] if json!(probe.nodes) == json!(["a"])));
}

#[test]
fn with_backlogs_in_two_queues_the_hook_is_asked_about_once_for_each_pod_placed() {
    for ttl in ["0s", "30s"] {
        let mut rig = hooked(json!({"orderPods": true, "concurrency": 1, "ttl": ttl}));
        rig.create_all([node("a").cpu(100), node("b").cpu(100)]);
        rig.create_all([queue("x"), queue("y")]);
        rig.create_all(["x", "y"].map(|name| copies(100, name, |pod| pod.cpu(1).queue(name))).concat());
        for _ in 0..60 {
            rig.wait(0.2);
            rig.answer(Reply::Scored(vec![0.0; 2]));
        }
        assert!(rig.binds().len() >= 40, "{ttl}: {}", rig.binds().len());
    }
}
