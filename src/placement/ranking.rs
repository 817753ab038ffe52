//! The sum of the local scores of one demand on each node, and the best nodes by that sum.
//!
//! A node is scored when it is first feasible and again after it changes. Nodes are grouped in blocks of 64,
//! each of which remembers its best, so a search reads one entry per block.

use crate::{
    cache::{Cursor, NodeId, NodeSet, Nodes},
    framework::{Reading, Score},
};

/// Readings that add to the local scores, each with its weight.
pub(super) type FormulaTerms<'a> = &'a [(i64, Reading<'a>)];

#[derive(Clone, Copy, Default)]
struct Block {
    /// The nodes that `best` and `top` were taken from; 0 once one of the block's nodes has changed.
    among: u64,
    best: Score,
    top: u64,
}

#[derive(Default)]
pub(super) struct Ranking {
    cursor: Cursor,
    scores: Vec<Score>,
    scored: NodeSet,
    blocks: Vec<Block>,
    /// The blocks that were last searched with formulas, and the scales of those.
    with_formulas: Vec<Block>,
    scales: Vec<[u64; 3]>,
}

impl Ranking {
    /// Makes the score of every feasible node current.
    pub fn refresh(&mut self, feasible: &NodeSet, nodes: &Nodes, score: impl FnOnce(&[NodeId]) -> Vec<Score>) {
        self.scores.resize(nodes.capacity(), 0);
        self.blocks.resize(nodes.capacity() / 64, Block::default());
        nodes.all_changes().catch_up(&mut self.cursor, |node| {
            self.scored.set(node, false);
            self.blocks[node.index() / 64].among = 0;
            self.with_formulas.get_mut(node.index() / 64).into_iter().for_each(|block| block.among = 0);
        });
        let list = feasible.minus(&self.scored).to_vec();
        for (node, score) in list.iter().zip(score(&list)) {
            self.scores[node.index()] = score;
            self.scored.set(*node, true);
        }
    }

    pub fn score(&self, node: NodeId, formulas: FormulaTerms) -> Score {
        formulas.iter().fold(self.scores[node.index()], |sum, (weight, reading)| sum + weight * reading.points(node))
    }

    fn best_of(&self, index: usize, among: u64, formulas: FormulaTerms) -> Block {
        let mut block = Block { among, best: Score::MIN, top: 0 };
        for node in NodeSet::members(index, among) {
            let score = self.score(node, formulas);
            if score > block.best {
                (block.best, block.top) = (score, 0);
            }
            block.top |= u64::from(score == block.best) << (node.0 % 64);
        }
        block
    }

    fn best_with_formulas(&mut self, index: usize, among: u64, formulas: FormulaTerms) -> Block {
        let scales = || formulas.iter().map(|(_, reading)| reading.scale());
        if !scales().eq(self.scales.iter().copied()) {
            self.scales = scales().collect();
            self.with_formulas.clear();
        }
        self.with_formulas.resize(self.blocks.len(), Block::default());
        if self.with_formulas[index].among != among {
            self.with_formulas[index] = self.best_of(index, among, formulas);
        }
        self.with_formulas[index]
    }

    /// The members of `group`, which is some of `feasible`, with the highest score.
    pub fn top(&mut self, feasible: &NodeSet, group: &NodeSet, formulas: FormulaTerms) -> NodeSet {
        let (mut best, mut first, mut top) = (Score::MIN, 0, vec![0; group.words().len()]);
        for (index, (&word, &wanted)) in feasible.words().iter().zip(group.words()).enumerate() {
            if wanted == 0 {
                continue;
            }
            if self.blocks[index].among != word {
                self.blocks[index] = self.best_of(index, word, &[]);
            }
            let mut block = self.blocks[index];
            // This makes it a bound, which only the nodes that are best by every measure reach.
            for (weight, reading) in formulas {
                let (points, top) = reading.top_of(index);
                (block.best, block.top) = (block.best + weight * points, block.top & top);
            }
            if block.best > best && block.top & wanted == 0 {
                block = if formulas.is_empty() {
                    self.best_of(index, wanted, formulas)
                } else {
                    self.best_with_formulas(index, wanted, formulas)
                };
            }
            if block.best > best {
                (best, first) = (block.best, index);
            }
            if block.best == best {
                top[index] = block.top & wanted;
            }
        }
        top[..first].fill(0);
        NodeSet::from_words(top)
    }
}
