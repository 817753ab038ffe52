//! Scenarios for the engine, on a virtual clock.

mod auctions;
mod binds;
mod churn;
mod entitlements;
mod extenders;
mod faults;
mod formulas;
mod gangs;
mod guarantees;
mod hooks;
mod large_gangs;
mod market;
mod neighbours;
mod permits;
mod placing;
mod preemption;
mod queueing;
mod queues;
mod reclaim;
mod reports;
mod reservations;
mod rig;
mod server;
mod tenants;
mod volumes;
