//! A Pulsar topic's entries as a table's rows, and back. `docs/offload.md` describes the rows.

mod reader;
mod rows;
mod table;
mod template;
#[cfg(test)]
mod tests;
mod writer;

pub use reader::Reader;
pub use table::{Table, copy_name, origin, segment_of};
pub use writer::{Draft, EntryWriter, Stored};

/// As in [`geminga_topic::offload::File`].
pub fn checksum(file: &[u8]) -> u64 {
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Nvme, file)
}
