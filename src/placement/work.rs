//! A count of the work that a decision has done. The engine has no clock, so this is what searches yield by.

use std::{ops::AddAssign, time::Duration};

/// One unit is very roughly 100 nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Work(pub usize);

impl Work {
    /// A look at each of some pods or nodes.
    pub const fn scan(count: usize) -> Self {
        Self(count)
    }

    /// Sorting some pods, or showing each to the filters.
    pub const fn weigh(pods: usize) -> Self {
        Self(8 * pods)
    }

    /// Moving some pods in a draft, and moving them back.
    pub const fn moves(pods: usize) -> Self {
        Self(30 * pods)
    }

    /// One run of the filters.
    pub const FILTERS: Self = Self(100);

    /// Once a decision has done this much, it stops trying racks that would only rarely beat its best.
    pub const THOROUGH: Self = Self(200_000);

    /// How long to wait before doing this again, so that it takes at most a fiftieth of the thread. Small work needs no wait.
    pub fn pause(self) -> Duration {
        if self.0 < 50_000 { Duration::ZERO } else { Duration::from_micros(5 * self.0 as u64) }
    }
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}
