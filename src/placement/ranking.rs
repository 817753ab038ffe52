//! The sum of the local scores of one demand on each node, and the best nodes by that sum.
//!
//! A node is scored when it is first feasible and again after it changes. Where many have to be scored at once, one
//! node stands for all that have the same room. Nodes are grouped in blocks of 64, each of which remembers its best,
//! so a search reads at most one entry per block.

use std::hint::select_unpredictable;

use smallvec::SmallVec;

use crate::{
    cache::{Cursor, NodeId, NodeSet, Nodes},
    framework::{Classes, Reading, Score},
};

/// Up to this many nodes are scored one by one. Tests use few, so that they take both ways.
const FEW_NODES: usize = if cfg!(test) { 2 } else { 96 };
const MAX_GROUPS: usize = 24;

/// The local scores of a profile, for one demand.
pub(super) trait LocalTotals {
    fn divide(&self, classes: &mut Classes);

    fn totals(&self, nodes: &[NodeId]) -> Vec<Score>;
}

/// Readings that add to the local scores, each with its weight.
pub(super) type FormulaTerms<'a> = &'a [(i64, Reading<'a>)];

fn add_formulas(local: Score, node: NodeId, formulas: FormulaTerms) -> Score {
    formulas.iter().fold(local, |sum, (weight, reading)| sum + weight * reading.points(node))
}

#[derive(Clone, Copy, Default)]
struct Block {
    /// The nodes that `best` and `top` were taken from.
    among: u64,
    best: Score,
    top: u64,
}

impl Block {
    /// What is known of the other nodes holds for as long as one of the best is left.
    fn keep(&mut self, nodes: u64) {
        self.top &= nodes;
        self.among &= nodes & mask(self.top != 0);
    }

    fn with(self, other: Self) -> Self {
        let best = [self, other].iter().filter(|it| it.among != 0).map(|it| it.best).max().unwrap_or(Score::MIN);
        let top = self.top & mask(self.best == best) | other.top & mask(other.best == best);
        Self { among: self.among | other.among, best, top }
    }
}

#[derive(Default)]
pub(super) struct Ranking {
    cursor: Cursor,
    /// Nodes that were scored as one. Those that have changed since are no longer `grouped`. `scores` has the others.
    groups: Vec<(NodeSet, Score)>,
    grouped: NodeSet,
    scores: Vec<Score>,
    scored: NodeSet,
    blocks: Vec<Block>,
    /// The nodes that the blocks were taken from. None scores more than `leading_score`, and `leaders` score that much.
    ranked: NodeSet,
    leaders: NodeSet,
    leading_score: Score,
    /// The blocks that were last searched with formulas, and the scales of those.
    with_formulas: Vec<Block>,
    scales: Vec<[u64; 3]>,
}

impl Ranking {
    /// Makes the score of every feasible node current.
    pub fn refresh(&mut self, feasible: &NodeSet, nodes: &Nodes, local: &impl LocalTotals) {
        if self.blocks.is_empty() {
            self.cursor = nodes.all_changes().head();
        }
        self.blocks.resize(nodes.capacity() / 64, Block::default());
        nodes.all_changes().catch_up(&mut self.cursor, |node| {
            self.scored.set(node, false);
            self.grouped.set(node, false);
            self.leaders.set(node, false);
            self.blocks[node.index() / 64].keep(!node.bit());
            self.ranked.set_word(node.index() / 64, self.blocks[node.index() / 64].among);
            self.with_formulas.get_mut(node.index() / 64).into_iter().for_each(|block| block.among = 0);
        });
        let mut list: SmallVec<[_; 128]> = feasible.outside(&self.scored).take(FEW_NODES + 1).collect();
        if list.len() > FEW_NODES {
            let mut unscored = feasible.minus(&self.scored);
            self.scored.unite(&unscored);
            self.score_groups(&mut unscored, nodes, local);
            list = unscored.to_vec().into();
        } else {
            list.iter().for_each(|node| self.scored.set(*node, true));
        }
        if !list.is_empty() {
            self.scores.resize(nodes.capacity(), 0);
            list.iter().zip(local.totals(&list)).for_each(|(node, score)| self.scores[node.index()] = score);
        }
    }

    /// Scores the large groups of alike nodes, and takes them out of `unscored`.
    fn score_groups(&mut self, unscored: &mut NodeSet, nodes: &Nodes, local: &impl LocalTotals) {
        self.groups.iter_mut().for_each(|(members, _)| members.intersect(&self.grouped));
        self.groups.retain(|(members, _)| !members.is_empty());
        let mut groups = Vec::new();
        nodes.for_each_equal_room(|equal| {
            let members = unscored.and(equal);
            let mut classes = Classes::new(&members);
            local.divide(&mut classes);
            groups.extend(classes.finish().map_or_else(|| vec![members.clone()], |(parts, _)| parts));
        });
        groups.retain(|members| !members.is_empty());
        groups.truncate(MAX_GROUPS - self.groups.len());
        for members in &groups {
            unscored.subtract(members);
            self.grouped.unite(members);
        }
        let examples = Vec::from_iter(groups.iter().filter_map(|members| members.iter().next()));
        self.groups.extend(groups.into_iter().zip(local.totals(&examples)));
    }

    pub fn score(&self, node: NodeId, formulas: FormulaTerms) -> Score {
        let group = self.groups.iter().find(|(members, _)| self.grouped.contains(node) && members.contains(node));
        add_formulas(group.map_or_else(|| self.scores[node.index()], |(_, score)| *score), node, formulas)
    }

    fn best_of(&self, index: usize, among: u64, formulas: FormulaTerms) -> Block {
        let (mut block, grouped) = (Block { among, best: Score::MIN, top: 0 }, among & self.grouped.word(index));
        let mut offer = |nodes: u64, score: Score| {
            if score > block.best {
                (block.best, block.top) = (score, 0);
            }
            block.top |= if score == block.best { nodes } else { 0 };
        };
        let with_formulas = |node, local| add_formulas(local, node, formulas);
        for (members, score) in self.groups.iter().take_while(|_| grouped != 0) {
            let members = members.word(index) & grouped;
            if !formulas.is_empty() {
                NodeSet::members(index, members).for_each(|node| offer(node.bit(), with_formulas(node, *score)));
            } else if members != 0 {
                offer(members, *score);
            }
        }
        NodeSet::members(index, among & !grouped)
            .for_each(|node| offer(node.bit(), with_formulas(node, self.scores[node.index()])));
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

    /// A bound for each block, which only the nodes that are best by every measure reach.
    fn bounds_with_formulas(&self, group: &NodeSet, formulas: FormulaTerms) -> Vec<Block> {
        let mut bounds = self.blocks.clone();
        for (index, bound) in bounds.iter_mut().enumerate().filter(|(index, _)| group.word(*index) != 0) {
            for (weight, reading) in formulas {
                let (points, top) = reading.top_of(index);
                (bound.best, bound.top) = (bound.best + weight * points, bound.top & top);
            }
        }
        bounds
    }

    /// Brings the blocks and the leaders up to date.
    fn rank(&mut self, feasible: &NodeSet) {
        let changed: SmallVec<[_; 32]> = feasible.differing_words(&self.ranked).collect();
        // From the last, so that the sets grow at most once.
        for &index in changed.iter().rev() {
            let (word, mut known) = (feasible.word(index), self.blocks[index]);
            known.keep(word);
            let block = known.with(self.best_of(index, word & !known.among, &[]));
            if block.best > self.leading_score {
                self.leading_score = block.best;
                self.leaders.clear();
            }
            self.leaders.set_word(index, block.top & mask(block.best == self.leading_score));
            self.ranked.set_word(index, word);
            self.blocks[index] = block;
        }
        if self.leaders.is_empty() {
            (self.leading_score, self.leaders) = best_reached(&self.blocks, feasible);
        }
    }

    /// The members of `group`, which is some of `feasible`, with the highest score.
    pub fn top(&mut self, feasible: &NodeSet, group: &NodeSet, formulas: FormulaTerms) -> NodeSet {
        self.rank(feasible);
        if formulas.is_empty() && group.overlaps(&self.leaders) {
            return group.and(&self.leaders);
        }
        let with_formulas = (!formulas.is_empty()).then(|| self.bounds_with_formulas(group, formulas));
        let bounds = with_formulas.as_ref().unwrap_or(&self.blocks);
        let (mut best, mut top) = best_reached(bounds, group);
        let is_higher = |(index, bound): &(usize, Score)| *bound > best && group.word(*index) != 0;
        let higher = Vec::from_iter(bounds.iter().map(|bound| bound.best).enumerate().filter(is_higher));
        for (index, bound) in higher {
            let block = match formulas {
                _ if bound <= best => continue,
                [] => self.best_of(index, group.word(index), formulas),
                _ => self.best_with_formulas(index, group.word(index), formulas),
            };
            if block.best > best {
                best = block.best;
                top.clear();
            }
            top.set_word(index, block.top & mask(block.best == best));
        }
        top
    }
}

/// The highest of the blocks' scores that a member of `group` has, and the members that have it.
fn best_reached(blocks: &[Block], group: &NodeSet) -> (Score, NodeSet) {
    let blocks = blocks.iter().zip(group.words());
    let reached = |(it, wanted): (&Block, &u64)| select_unpredictable(it.top & wanted != 0, it.best, Score::MIN);
    let best = blocks.clone().map(reached).fold(Score::MIN, Score::max);
    (best, NodeSet::from_words(blocks.map(|(it, wanted)| it.top & wanted & mask(it.best == best)).collect()))
}

fn mask(is_kept: bool) -> u64 {
    u64::from(is_kept).wrapping_neg()
}
