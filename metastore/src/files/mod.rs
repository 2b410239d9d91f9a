//! What a node keeps in its data directory.
//!
//! `identity` says whose the directory is. `log-N` has the vote and the entries that follow `snapshot-N`. A log or a
//! snapshot gets its name only once it is synced, so after a crash the highest `log-N` and its snapshot are whole.

mod log;
pub mod snapshot;

use geminga_journal::{Disk, SmallFile};
use geminga_rpc::metastore::{Cluster, Identity};
pub use log::{Log, Write};
use prost::Message;

use crate::Error;
use crate::config::flags;

/// A backup that was restored here, until the members meet and start from it.
pub const RESTORED: &str = "restored";
/// Ends the name of a file that is not whole yet.
const DRAFT_SUFFIX: &str = ".new";
const IDENTITY: &str = "identity";
/// Its version is that of the whole directory.
const IDENTITY_FILE: SmallFile = SmallFile { magic: *b"GMMS", version: 1 };

/// The directory's identity. One that has joined no group takes this id and cluster; any other must have them.
pub fn identify(disk: &dyn Disk, id: u64, cluster: Cluster, new_disk: u64) -> Result<Identity, Error> {
    let Some(stored) = stored_identity(disk)? else {
        let stray = disk.list()?.into_iter().find(|name| ![RESTORED, "identity.new"].contains(&name.as_str()));
        return match stray {
            Some(name) => Err(Error::Invalid(format!(
                "the data directory has the file {name:?}, and no metastore's identity; give an empty directory"
            ))),
            None => store_identity(disk, Identity { id, disk: new_disk, group: 0, cluster: Some(cluster) }),
        };
    };
    let (has, given) = (flags(stored.cluster.as_ref()), flags(Some(&cluster)));
    if stored.id == id && has == given {
        Ok(stored)
    } else if stored.group == 0 {
        store_identity(disk, Identity { id, disk: new_disk, group: 0, cluster: Some(cluster) })
    } else if has != given {
        Err(Error::Invalid(format!(
            "the data directory belongs to another cluster: it was made with `{has}`, not `{given}`; \
             give those flags, or another directory"
        )))
    } else {
        Err(Error::Invalid(format!(
            "the data directory belongs to metastore node {}, not {id}; give that --id, or another directory",
            stored.id
        )))
    }
}

/// Makes the directory a member's, with an empty log that follows the snapshot `base`, or nothing if that is 0.
pub fn join(disk: &dyn Disk, identity: Identity, base: u64) -> Result<Identity, Error> {
    // A crash in an earlier attempt may have left a log.
    for name in disk.list()?.iter().filter(|name| number(name, log::PREFIX).is_some()) {
        disk.remove(name)?;
    }
    Log::create(disk, identity.disk, base)?;
    store_identity(disk, identity)
}

pub fn stored_identity(disk: &dyn Disk) -> Result<Option<Identity>, Error> {
    let stored = IDENTITY_FILE.load(disk, IDENTITY)?.map(|(_, stored)| Identity::decode(stored));
    stored.transpose().map_err(|_| Error::Lost("the file \"identity\" is damaged".into()))
}

/// Empties a directory. The identity goes last, so that one whose erasure is cut short is known again.
pub fn erase(disk: &dyn Disk) -> Result<(), Error> {
    for name in disk.list()?.iter().filter(|name| *name != IDENTITY) {
        disk.remove(name)?;
    }
    disk.sync_directory()?;
    Ok(disk.remove(IDENTITY)?)
}

fn store_identity(disk: &dyn Disk, identity: Identity) -> Result<Identity, Error> {
    IDENTITY_FILE.store(disk, IDENTITY, &identity.encode_to_vec())?;
    Ok(identity)
}

fn numbered(prefix: &str, number: u64) -> String {
    format!("{prefix}{number:020}")
}

fn number(name: &str, prefix: &str) -> Option<u64> {
    name.strip_prefix(prefix)?.parse().ok()
}
