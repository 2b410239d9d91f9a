//! Why a server cannot start.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}; stop what is using it, or choose another port")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("the data directory {} is in use by another process; stop that one, or choose another directory", .0.display())]
    DataDirInUse(PathBuf),
    #[error("cannot use the data directory {}: {cause}", path.display())]
    DataDir { path: PathBuf, cause: io::Error },
    /// A certificate, key or token cannot be used. The text never quotes it.
    #[error("{0}")]
    Secret(String),
}
