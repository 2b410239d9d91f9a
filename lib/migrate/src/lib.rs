//! Moves a namespace between clusters while it is in use. `docs/migration.md` has the protocol.
//!
//! Nothing here remembers anything: each step reads the two metastores, and commits under the versions that it read.
//! So any step can be dropped at any point, repeated, or run by two processes at once.

mod catalog;
mod copies;
mod error;
mod gate;
mod import;
mod passage;
mod records;
mod remains;
mod shelves;
mod store;
mod streams;
mod transfer;

pub use error::Error;
pub use gate::{Gate, Settled, seal, settle, unseal};
pub use import::Import;
pub use passage::{Crew, Progress, Site, Sites, bring, home};
pub use records::{
    Move, Stage, closed_key, forget_tenant, move_key, namespaces_at, pointing_at, read_move, tenant_left,
};
pub use remains::{arrive, claim, finalize, forget_namespace};
pub use shelves::Shelves;
pub use streams::{
    COPY_BYTES, Errand, MAX_STRETCHES, Piece, StreamSurvey, Stretch, copy_stretches, read_piece, survey_streams,
};
