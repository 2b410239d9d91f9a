//! Pulsar's wire codec and a small client.

pub mod client;
mod wire;

/// Pulsar's messages, under Pulsar's names.
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/pulsar.rs"));
}

pub use wire::batch::{BatchBuilder, decompress, unpack_batch};
pub use wire::command::Command;
pub use wire::frame::{FRAME_OVERHEAD_BYTES, Frame, decode, encode, encode_head};
pub use wire::payload::{Payload, join, split};
pub use wire::replica::{Passport, replicated};
pub use wire::summary::{MAX_BATCH_MESSAGES, Summary};
pub use wire::{ChecksumError, FrameError};
