//! Seeded random objects, for the differential test and for berth's property tests.

mod churn;
pub mod devices;
mod dice;
pub mod groups;
pub mod nodes;
pub mod pods;
pub mod profiles;
pub mod storage;

pub use churn::{Churn, Edit};
pub use dice::{Dice, pruned};
