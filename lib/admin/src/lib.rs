//! The admin API's types and its table of policies.

pub mod catalog;
pub mod policies;
pub mod quota;
pub mod search;
pub mod shape;
pub mod stats;
mod sums;
pub mod table;
#[cfg(test)]
mod tests;
pub mod usage;
pub mod why;
