use std::cmp::Ordering::{self, Equal, Greater};

use berth_e2e::random::Dice;

use super::{
    Amounts,
    amounts::Rank,
    entitlement::{Bounds, water_fill},
};
use crate::model::ResourceName;

type Vector = [i128; 3];

fn compare(totals: Vector, a: Vector, b: Vector) -> Ordering {
    let amounts = |vector: Vector| {
        let mut amounts = Amounts::NONE;
        let names = [ResourceName::Cpu, ResourceName::Memory, ResourceName::Scalar("a.example/gpu".into())];
        names.iter().zip(vector).for_each(|(name, amount)| amounts.add(name, amount));
        amounts
    };
    let [a, b] = [a, b].map(|usage| {
        let mut rank = Rank::default();
        rank.set(amounts(usage).shares_of(&amounts(totals)));
        rank
    });
    a.compare(&b)
}

#[test]
fn the_first_difference_among_the_sorted_shares_decides() {
    for (more, less) in [([2, 2, 1], [2, 1, 1]), ([4, 3, 0], [4, 1, 1]), ([3, 2, 1], [2, 2, 2]), ([3, 1, 1], [3, 1, 0])]
    {
        assert_eq!(compare([4; 3], more, less), Greater, "{more:?} {less:?}");
    }
    for permuted in [[3, 1, 2], [2, 3, 1], [2, 1, 3], [1, 3, 2], [1, 2, 3]] {
        assert_eq!(compare([4; 3], [3, 2, 1], permuted), Equal);
    }
}

#[test]
fn a_resource_whose_total_is_zero_is_left_out() {
    assert_eq!(compare([4, 4, 0], [3, 1, 0], [1, 2, 0]), Greater);
    assert_eq!(compare([4, 4, 0], [1, 2, 9], [2, 1, 0]), Equal);
}

#[test]
fn the_comparison_is_a_total_order() {
    let dice = Dice::new(1);
    let vector = || [(); 3].map(|()| dice.pick(&[0, 0, 1, 2, 3, 6, 7, i128::from(i64::MAX)]));
    for _ in 0..5000 {
        let [totals, a, b, c] = [(); 4].map(|()| vector());
        let order = |a, b| compare(totals, a, b);
        assert_eq!((order(a, a), order(a, b)), (Equal, order(b, a).reverse()));
        if order(a, b).is_le() && order(b, c).is_le() {
            assert_eq!(order(a, c), order(a, b).then(order(b, c)), "{totals:?}: {a:?} {b:?} {c:?}");
        }
    }
}

#[test]
fn water_filling_follows_the_weights_between_each_queues_least_and_most() {
    let fill = |amount, queues: &[(f64, f64, f64)]| {
        let bounds = Vec::from_iter(queues.iter().map(|&(least, most, weight)| Bounds { least, most, weight }));
        Vec::from_iter(water_fill(amount, &bounds).map(|part| part.round() as i64))
    };
    assert_eq!(fill(16.0, &[(0.0, 12.0, 1.0), (0.0, 8.0, 1.0)]), [8, 8]);
    assert_eq!(fill(12.0, &[(0.0, 99.0, 1.0), (0.0, 99.0, 3.0)]), [3, 9]);
    assert_eq!(fill(12.0, &[(0.0, 99.0, 1.0), (0.0, 4.0, 3.0)]), [8, 4], "what one does not want goes to the other");
    assert_eq!(fill(10.0, &[(0.0, 99.0, 1.0), (7.0, 99.0, 1.0)]), [3, 7], "a guarantee is a floor, not a bonus");
    assert_eq!(fill(32.0, &[(24.0, 99.0, 1.0), (16.0, 99.0, 1.0), (0.0, 9.0, 1.0)]), [24, 16, 0]);
    assert_eq!(fill(99.0, &[(1.0, 2.0, 1e-18), (0.0, 3.0, 1e6)]), [2, 3]);
}
