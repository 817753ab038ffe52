//! The sum of the local scores of one demand on each node, and the best nodes by that sum.
//!
//! A node is scored when it is first feasible and again after it changes. Nodes are grouped in blocks of 64,
//! each of which remembers its best, so a search reads one entry per block.

use crate::{
    cache::{Cursor, NodeId, NodeSet, Nodes},
    plugins::Score,
};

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
}

impl Ranking {
    /// Makes the score of every feasible node current.
    pub fn refresh(&mut self, feasible: &NodeSet, nodes: &Nodes, score: impl FnOnce(&[NodeId]) -> Vec<Score>) {
        self.scores.resize(nodes.capacity(), 0);
        self.blocks.resize(nodes.capacity() / 64, Block::default());
        nodes.all_changes().catch_up(&mut self.cursor, |node| {
            self.scored.set(node, false);
            self.blocks[node.index() / 64].among = 0;
        });
        let mut stale = feasible.clone();
        stale.subtract(&self.scored);
        let mut list = Vec::new();
        stale.iter().for_each(|node| list.push(node));
        for (node, score) in list.iter().zip(score(&list)) {
            self.scores[node.index()] = score;
            self.scored.set(*node, true);
        }
    }

    pub fn score(&self, node: NodeId) -> Score {
        self.scores[node.index()]
    }

    /// The feasible nodes with the highest score.
    pub fn top(&mut self, feasible: &NodeSet) -> NodeSet {
        let mut best = Score::MIN;
        for (index, (block, &word)) in self.blocks.iter_mut().zip(feasible.words()).enumerate() {
            if word == 0 {
                continue;
            }
            if block.among != word {
                *block = Block { among: word, best: Score::MIN, top: 0 };
                for node in NodeSet::members(index, word) {
                    let score = self.scores[node.index()];
                    if score > block.best {
                        (block.best, block.top) = (score, 0);
                    }
                    block.top |= u64::from(score == block.best) << (node.0 % 64);
                }
            }
            best = best.max(block.best);
        }
        let top = |(block, &word): (&Block, &u64)| if word != 0 && block.best == best { block.top } else { 0 };
        NodeSet::from_words(self.blocks.iter().zip(feasible.words()).map(top).collect())
    }
}
