//! Sets of nodes, one bit each.

/// Tests that can stop early read this many words at a time, which lets the compiler use vector instructions.
const CHUNK_WORDS: usize = 32;

/// A node's slot in the cache. It is reused once the node and its pods are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct NodeId(pub u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// Its place in its word of a set.
    pub fn bit(self) -> u64 {
        1 << (self.0 % 64)
    }
}

/// Words past the end are zero, so sets made at different cluster sizes combine freely.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeSet(Vec<u64>);

impl NodeSet {
    pub fn from_words(words: Vec<u64>) -> Self {
        Self(words)
    }

    pub fn words(&self) -> &[u64] {
        &self.0
    }

    /// The members in one block of 64 slots.
    pub fn word(&self, index: usize) -> u64 {
        self.0.get(index).copied().unwrap_or(0)
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.0.get(node.index() / 64).is_some_and(|word| word >> (node.0 % 64) & 1 == 1)
    }

    pub fn set(&mut self, node: NodeId, member: bool) {
        let index = node.index() / 64;
        self.set_word(index, if member { self.word(index) | node.bit() } else { self.word(index) & !node.bit() });
    }

    pub fn set_word(&mut self, index: usize, word: u64) {
        if word != 0 && index >= self.0.len() {
            self.0.resize(index + 1, 0);
        }
        self.0.get_mut(index).into_iter().for_each(|own| *own = word);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn intersect(&mut self, other: &Self) {
        self.0.truncate(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= other);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= !other);
    }

    pub fn unite(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word |= other);
    }

    /// The members that `other` has too.
    pub fn and(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(word, other)| word & other).collect())
    }

    /// The members that `other` lacks.
    pub fn minus(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.subtract(other);
        rest
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let shared = |(own, other): (&[u64], &[u64])| own.iter().zip(other).fold(0, |all, (a, b)| all | a & b);
        self.0.chunks(CHUNK_WORDS).zip(other.0.chunks(CHUNK_WORDS)).any(|chunks| shared(chunks) != 0)
    }

    /// Whether some of the members are in `other`, and some are not.
    pub fn straddles(&self, other: &Self) -> bool {
        let others = other.0.iter().chain(std::iter::repeat(&0));
        self.overlaps(other) && self.0.iter().zip(others).any(|(word, other)| word & !other != 0)
    }

    pub fn len(&self) -> usize {
        self.0.iter().filter(|word| **word != 0).map(|word| word.count_ones() as usize).sum()
    }

    /// It stops counting once it knows.
    pub fn has_more_than(&self, count: usize) -> bool {
        let mut sizes = self.0.iter().filter(|word| **word != 0).map(|word| word.count_ones() as usize);
        sizes.try_fold(count, usize::checked_sub).is_none()
    }

    /// How many members `other` has too.
    pub fn count_shared(&self, other: &Self) -> usize {
        self.0.iter().zip(&other.0).map(|(word, other)| (word & other).count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        !self.overlaps(self)
    }

    /// The members in slot order.
    pub fn iter(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().enumerate().flat_map(|(index, word)| Self::members(index, *word))
    }

    /// The members that `other` lacks, in slot order. It is quick where those are few.
    pub fn outside(&self, other: &Self) -> impl Iterator<Item = NodeId> {
        self.combined_words(other, |own, other| own & !other).flat_map(|(index, word)| Self::members(index, word))
    }

    /// The indexes of the words in which the sets differ. It is quick where those are few.
    pub fn differing_words(&self, other: &Self) -> impl Iterator<Item = usize> {
        self.combined_words(other, |own, other| own ^ other).map(|(index, _)| index)
    }

    /// Each word of the combination that is not 0, with its index.
    fn combined_words(
        &self,
        other: &Self,
        combine: impl Fn(u64, u64) -> u64 + Copy,
    ) -> impl Iterator<Item = (usize, u64)> {
        let (own, others) = (self.0.as_chunks::<CHUNK_WORDS>().0, other.0.as_chunks::<CHUNK_WORDS>().0);
        let is_zero = move |(own, other): (&[u64; CHUNK_WORDS], &[u64; CHUNK_WORDS])| {
            own.iter().zip(other).fold(0, |all, (own, other)| all | combine(*own, *other)) == 0
        };
        let length = self.0.len().max(other.0.len());
        (0..length.div_ceil(CHUNK_WORDS))
            .filter(move |chunk| !own.get(*chunk).zip(others.get(*chunk)).is_some_and(is_zero))
            .flat_map(move |chunk| chunk * CHUNK_WORDS..length.min((chunk + 1) * CHUNK_WORDS))
            .map(move |index| (index, combine(self.word(index), other.word(index))))
            .filter(|(_, word)| *word != 0)
    }

    pub fn to_vec(&self) -> Vec<NodeId> {
        let mut list = Vec::new();
        for (index, word) in self.0.iter().enumerate().filter(|(_, word)| **word != 0) {
            list.extend(Self::members(index, *word));
        }
        list
    }

    /// The nodes that `word` stands for as the word at `index` of a set.
    pub fn members(index: usize, mut word: u64) -> impl Iterator<Item = NodeId> {
        std::iter::from_fn(move || {
            let bit = (word != 0).then(|| word.trailing_zeros())?;
            word &= word - 1;
            Some(NodeId(index as u32 * 64 + bit))
        })
    }
}

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        let mut set = Self::default();
        nodes.into_iter().for_each(|node| set.set(node, true));
        set
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn sets_of_many_chunks_and_unequal_lengths_agree_with_their_members() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..300 {
            let [own, mut other]: [NodeSet; 2] = std::array::from_fn(|_| {
                let (count, slots) = (random.random_range(0..40), random.random_range(1..9_000));
                (0..count).map(|_| NodeId(random.random_range(0..slots))).collect()
            });
            assert_eq!(own.overlaps(&other), own.iter().any(|node| other.contains(node)));
            assert_eq!([own.is_empty(), own.has_more_than(7)], [own.iter().count() == 0, own.iter().count() > 7]);
            own.iter().filter(|_| random.random_bool(0.8)).for_each(|node| other.set(node, true));
            let differs = |index: &usize| own.word(*index) != other.word(*index);
            assert!(own.differing_words(&other).eq((0..200).filter(differs)));
            assert!(own.outside(&other).eq(own.iter().filter(|node| !other.contains(*node))));
        }
    }
}
