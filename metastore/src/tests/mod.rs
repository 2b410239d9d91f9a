//! Tests of whole nodes. None holds a deadline: what must be quick is timed in the simulation.

mod conformance;
mod failover;
mod formats;
mod machine;
mod network;
mod operations;
mod refusals;
mod rig;
mod seats;
mod simulation;
