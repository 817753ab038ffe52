//! Scenarios for the engine, on a virtual clock.

mod auctions;
mod binds;
mod churn;
mod extenders;
mod faults;
mod formulas;
mod gangs;
mod hooks;
mod market;
mod neighbours;
mod permits;
mod placing;
mod preemption;
mod queueing;
mod queues;
mod reclaim;
mod reports;
mod rig;
mod server;
mod tenants;
mod volumes;
