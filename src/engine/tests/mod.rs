//! Scenarios for the engine, on a virtual clock.

mod binds;
mod churn;
mod extenders;
mod neighbours;
mod permits;
mod placing;
mod preemption;
mod queueing;
mod reports;
mod rig;
mod server;
mod volumes;
