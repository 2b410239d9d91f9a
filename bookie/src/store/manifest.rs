//! The two small files: whose disk this is, and what it should hold.

use bytes::Bytes;
use geminga_journal::{Disk, LogId, SmallFile};
use geminga_model::{BookieId, ClusterId};
use prost::Message;

use super::log_file::{FILE_NUMBER_LIMIT, parse_name};
use super::marks::{StoredMarks, sums};
use crate::Error;

/// What reading a bad sector gives.
const EIO: i32 = 5;
/// Far more than a file and the batch that ends it can take.
const MAX_SEALED_BYTES: u64 = 4 << 30;
const IDENTITY_NAME: &str = "identity";
const IDENTITY: SmallFile = SmallFile { magic: *b"GMBI", version: 1 };
const MANIFEST_NAME: &str = "manifest";
/// This version also stands for the records in the log files.
const MANIFEST: SmallFile = SmallFile { magic: *b"GMBM", version: 1 };

/// Given to a disk when it is formatted, for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub bookie: BookieId,
    pub cluster: ClusterId,
}

#[derive(Clone, PartialEq, Message)]
pub struct StoredIdentity {
    #[prost(bytes = "bytes", tag = "1")]
    bookie: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    cluster: Bytes,
}

impl Identity {
    /// The disk's identity, or `None` if it has not been formatted. This changes nothing.
    pub fn load(disk: &dyn Disk) -> Result<Option<Self>, Error> {
        Self::find(disk, Manifest::load(disk)?.as_ref())
    }

    /// The manifest has a second copy, so that damage to either file can be mended.
    pub(super) fn find(disk: &dyn Disk, manifest: Option<&Manifest>) -> Result<Option<Self>, Error> {
        let stored = load(disk, IDENTITY, IDENTITY_NAME)?.or_else(|| manifest?.identity.clone());
        if let Some(StoredIdentity { bookie, cluster }) = stored
            && let (Ok(bookie), Ok(cluster)) = (BookieId::from_slice(&bookie), ClusterId::from_slice(&cluster))
        {
            return Ok(Some(Self { bookie, cluster }));
        }
        for name in disk.list()? {
            if parse_name(&name).is_some() && disk.open(&name)?.size()? > 0 {
                return Err(Error::NoIdentity);
            }
        }
        Ok(None)
    }

    /// Writes the identity file, unless it is there and intact.
    pub(super) fn keep(&self, disk: &dyn Disk) -> Result<(), Error> {
        if load::<StoredIdentity>(disk, IDENTITY, IDENTITY_NAME)?.is_none() {
            IDENTITY.store(disk, IDENTITY_NAME, &self.stored().encode_to_vec())?;
        }
        Ok(())
    }

    pub(super) fn stored(&self) -> StoredIdentity {
        let (bookie, cluster) = (self.bookie.as_bytes(), self.cluster.as_bytes());
        StoredIdentity { bookie: Bytes::copy_from_slice(bookie), cluster: Bytes::copy_from_slice(cluster) }
    }

    pub(super) fn log_id(&self, number: u64) -> LogId {
        LogId { salt: self.bookie.0.as_u64_pair().1, number }
    }
}

/// Replaced whenever the set of files changes. With the fences in the active file, it is all that a start must read.
#[derive(Message)]
pub struct Manifest {
    #[prost(message, optional, tag = "1")]
    pub identity: Option<StoredIdentity>,
    #[prost(uint64, tag = "2")]
    pub active: u64,
    /// The numbers of the sealed files, as steps.
    #[prost(uint64, repeated, tag = "3")]
    pub sealed: Vec<u64>,
    #[prost(uint64, repeated, tag = "4")]
    pub sealed_sizes: Vec<u64>,
    #[prost(uint64, tag = "5")]
    pub next_number: u64,
    #[prost(message, optional, tag = "6")]
    pub marks: Option<StoredMarks>,
    /// The file at which the scrub goes on.
    #[prost(uint64, tag = "7")]
    pub scrub_from: u64,
}

impl Manifest {
    pub fn load(disk: &dyn Disk) -> Result<Option<Self>, Error> {
        Ok(load(disk, MANIFEST, MANIFEST_NAME)?.filter(Self::is_plausible))
    }

    /// One that no bookie can have written counts as damaged, whatever its checksum says.
    fn is_plausible(&self) -> bool {
        sums(self.sealed.clone()).chain([self.active, self.next_number]).all(|number| number < FILE_NUMBER_LIMIT)
            && self.sealed.len() == self.sealed_sizes.len()
            && self.sealed_sizes.iter().all(|&bytes| bytes <= MAX_SEALED_BYTES)
    }

    pub fn store(&self, disk: &dyn Disk) -> Result<(), Error> {
        Ok(MANIFEST.store(disk, MANIFEST_NAME, &self.encode_to_vec())?)
    }
}

/// `None` if the file is missing or damaged.
fn load<M: Message + Default>(disk: &dyn Disk, kind: SmallFile, name: &str) -> Result<Option<M>, Error> {
    match kind.load(disk, name) {
        Err(geminga_journal::Error::Corrupt(_)) => Ok(None),
        Err(geminga_journal::Error::Io(cause)) if cause.raw_os_error() == Some(EIO) => Ok(None),
        loaded => Ok(loaded?.and_then(|(_, contents)| M::decode(contents).ok())),
    }
}
