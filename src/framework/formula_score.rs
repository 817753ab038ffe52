//! A formula as a score. Its values are kept for each view of a pod, and worked out again only for a node that changes.
//!
//! The scale depends on the feasible nodes, so points are not kept. Each block of 64 nodes remembers its extremes, which
//! give the scale, and a bound that spares most blocks a look.

use super::{AuctionRules, POINT, Score};
use crate::{
    cache::{Cache, Cursor, Memo, NodeId, NodeSet},
    formula::{Formula, View},
    model::Pod,
};

/// So that any two values have a finite difference.
const MAX_VALUE: f64 = 1e300;

pub(crate) struct FormulaScore {
    pub formula: Formula,
    /// Set if the values are asks, of which the lowest is best.
    pub auction: Option<AuctionRules>,
    /// How many evaluations have given no value.
    pub failures: u64,
    by_view: Memo<View, ViewValues>,
    views_made: u64,
}

#[derive(Clone, Copy, Default)]
struct BlockExtremes {
    /// The nodes that the rest was taken from; 0 once one of the block's nodes has changed.
    among: u64,
    worst: f64,
    best: f64,
    top: u64,
}

/// Its merits are the values, turned so that more is better. A node with no value has NaN.
#[derive(Default)]
struct ViewValues {
    serial: u64,
    cursor: Cursor,
    merits: Vec<f64>,
    known: NodeSet,
    blocks: Vec<BlockExtremes>,
}

/// A formula's values for one pod and its feasible nodes.
pub(crate) struct Reading<'a> {
    values: &'a ViewValues,
    sign: f64,
    worst: f64,
    best: f64,
    /// The points of the worst node, and those for each unit of merit above it.
    floor: f64,
    slope: f64,
}

impl BlockExtremes {
    fn of(index: usize, among: u64, merits: &[f64]) -> Self {
        let mut block = Self { among, worst: f64::NAN, best: f64::NAN, top: 0 };
        let members = || NodeSet::members(index, among).map(|node| (node, merits[node.index()]));
        members().for_each(|(_, merit)| (block.worst, block.best) = (block.worst.min(merit), block.best.max(merit)));
        let top = members().filter(|(_, merit)| *merit >= block.best || block.best.is_nan());
        Self { top: top.fold(0, |top, (node, _)| top | 1 << (node.0 % 64)), ..block }
    }
}

impl FormulaScore {
    pub fn new(formula: Formula, auction: Option<AuctionRules>) -> Self {
        Self { formula, auction, failures: 0, by_view: Memo::default(), views_made: 0 }
    }

    pub fn read(&mut self, pod: &Pod, feasible: &NodeSet, cache: &Cache) -> Reading<'_> {
        let blank = || {
            self.views_made += 1;
            ViewValues { serial: self.views_made, ..ViewValues::default() }
        };
        let (nodes, values) = (cache.nodes(), self.by_view.get_or(&self.formula.view(pod), blank));
        // The lowest ask stands well clear of the rest, so that small differences in other scores don't overturn it.
        let (sign, floor, span) = if self.auction.is_some() { (-1.0, 1.0, 49.0) } else { (1.0, 0.0, 100.0) };
        values.merits.resize(nodes.capacity(), f64::NAN);
        values.blocks.resize(nodes.capacity() / 64, BlockExtremes::default());
        let journal = if self.formula.follows_pods() { nodes.all_changes() } else { nodes.spec_changes() };
        journal.catch_up(&mut values.cursor, |node| {
            values.known.set(node, false);
            values.blocks[node.index() / 64].among = 0;
        });
        for node in feasible.minus(&values.known).iter() {
            let value = self.formula.evaluate(pod, &nodes[node]);
            self.failures += u64::from(value.is_err());
            values.merits[node.index()] = value.map_or(f64::NAN, |value| sign * value.clamp(-MAX_VALUE, MAX_VALUE));
            values.known.set(node, true);
        }
        let (mut worst, mut best) = (f64::NAN, f64::NAN);
        for (index, &word) in feasible.words().iter().enumerate().filter(|(_, word)| **word != 0) {
            if values.blocks[index].among != word {
                values.blocks[index] = BlockExtremes::of(index, word, &values.merits);
            }
            (worst, best) = (worst.min(values.blocks[index].worst), best.max(values.blocks[index].best));
        }
        Reading { values, sign, worst, best, floor, slope: span / (best - worst).max(1.0 / MAX_VALUE) }
    }
}

impl Reading<'_> {
    fn points_for(&self, merit: f64) -> Score {
        // NaN, for no value, becomes 0.
        if merit >= self.best {
            100 * POINT
        } else {
            ((self.floor + (merit - self.worst) * self.slope) * POINT as f64) as Score
        }
    }

    /// Two readings of one formula that agree in this give the same points to a node that has not changed.
    pub fn scale(&self) -> [u64; 3] {
        [self.values.serial, self.worst.to_bits(), self.best.to_bits()]
    }

    pub fn points(&self, node: NodeId) -> Score {
        self.points_for(self.values.merits[node.index()])
    }

    /// The most points among the feasible nodes of a block, and the nodes that have them.
    pub fn top_of(&self, block: usize) -> (Score, u64) {
        let BlockExtremes { best, top, .. } = self.values.blocks[block];
        (self.points_for(best), top)
    }

    /// The best of the feasible nodes' values.
    pub fn best(&self) -> Option<f64> {
        Some(self.sign * self.best).filter(|value| !value.is_nan())
    }

    /// Those of the `feasible` nodes that have it, or all if none has a value.
    pub fn best_nodes(&self, feasible: &NodeSet) -> NodeSet {
        let blocks = feasible.words().iter().zip(&self.values.blocks);
        let top = |(word, block): (&u64, &BlockExtremes)| {
            if block.best >= self.best || self.best.is_nan() { word & block.top } else { 0 }
        };
        NodeSet::from_words(blocks.map(top).collect())
    }

    pub fn value(&self, node: NodeId) -> Option<f64> {
        Some(self.sign * self.values.merits[node.index()]).filter(|value| !value.is_nan())
    }
}
