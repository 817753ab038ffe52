//! Queues: their tree, what each uses of each pool, its limits and prices, whose turn it is, and who may take room from whom.
//!
//! The cache keeps the [`Ledger`] in step with its pods and nodes.

mod amounts;
mod ledger;
mod limits;
mod market;
mod order;
mod pools;
mod reclaim;
mod report;
#[cfg(test)]
mod tests;
mod tree;

pub(crate) use self::{
    amounts::Amounts,
    ledger::{Ledger, Stage},
    limits::Ask,
    market::{BidReport, BuyerAccount, Movement},
    order::Order,
    pools::{DEFAULT_POOL_LABEL, PoolId},
    reclaim::{Claimant, Loss},
    report::{Holdings, QueueReport},
    tree::QueueId,
};
