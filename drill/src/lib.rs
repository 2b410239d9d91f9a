//! Local multi-zone clusters, faults, load, the history checker and reports.
//!
//! A [`Scenario`] says what to do, a [`Drill`] does it under load, and a [`Report`] says what came of it.

mod access;
mod admin;
mod check;
mod load;
pub mod local;
mod report;
mod rig;
mod run;
mod scenario;
mod steps;

pub use access::Access;
pub use report::{Event, Report, RunReport};
pub use run::{Drill, Progress, Security, Venue};
pub use scenario::{LoadShape, Scenario, Wal};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The scenario or a setting is wrong, and the text says how to put it right. Nothing was done.
    #[error("{0}")]
    Invalid(String),
    /// The cluster or the machine did not do what the drill needed.
    #[error("{0}")]
    Failed(String),
}

impl From<local::Error> for Error {
    fn from(error: local::Error) -> Self {
        match error {
            local::Error::Invalid(problem) => Self::Invalid(problem),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl Error {
    fn cannot<E: std::fmt::Display>(action: impl std::fmt::Display) -> impl FnOnce(E) -> Self {
        move |cause| Self::Failed(format!("cannot {action}: {cause}"))
    }
}
