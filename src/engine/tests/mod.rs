//! Scenarios for the engine, on a virtual clock.

mod binds;
mod churn;
mod permits;
mod placing;
mod queueing;
mod reports;
mod rig;
