//! Files of certificates, keys and passwords: read again when they change, and written for their owner alone.

use std::fmt;
use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::Error;

const MAX_FILE_BYTES: u64 = 4 << 20;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq)]
pub struct Secret {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

impl Secret {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut secret = Self { path: path.to_owned(), bytes: Vec::new() };
        match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut secret.bytes)) {
            Ok(size) if size as u64 > MAX_FILE_BYTES => Err(secret.problem("it is larger than 4 MiB")),
            Ok(_) => Ok(secret),
            Err(cause) => Err(secret.problem(cause)),
        }
    }

    pub fn problem(&self, cause: impl fmt::Display) -> Error {
        Error::Secret(format!("cannot use {}: {cause}", self.path.display()))
    }
}

/// Its text, without a byte order mark.
pub fn text(secret: &Secret) -> Result<&str, Error> {
    let text = std::str::from_utf8(&secret.bytes).map_err(|_| secret.problem("it is not UTF-8 text"))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

/// Makes a file that only its owner can read. An existing one is never replaced.
pub fn write_new(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), Error> {
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(bytes.as_ref()).and_then(|()| file.sync_all()))
        .map_err(|cause| Error::Secret(format!("cannot create {}: {cause}", path.display())))
}

/// What some files say, within a second or two of their last change. While they are wrong, what they said before.
pub struct Reloading<T>(watch::Receiver<Arc<T>>);

impl<T: Send + Sync + 'static> Reloading<T> {
    pub fn fixed(value: T) -> Self {
        Self(watch::channel(Arc::new(value)).1)
    }

    /// `build` gets the files in the order of `paths`; one that has been deleted, as empty. A thread watches them until the last clone is dropped.
    pub fn start(
        what: &'static str,
        paths: Vec<PathBuf>,
        build: impl Fn(&[Secret]) -> Result<T, Error> + Send + 'static,
    ) -> Result<Self, Error> {
        let is_empty = paths.is_empty();
        let files = paths.iter().map(|path| Secret::read(path)).collect::<Result<Vec<_>, _>>()?;
        let read_again = |path: &PathBuf| match path.try_exists() {
            Ok(false) => Ok(Secret { path: path.clone(), bytes: Vec::new() }),
            _ => Secret::read(path),
        };
        let read = move || paths.iter().map(read_again).collect::<Result<Vec<_>, _>>();
        let (sender, receiver) = watch::channel(Arc::new(build(&files)?));
        let mut seen = Ok(files);
        let follow = move || {
            loop {
                std::thread::sleep(CHECK_INTERVAL);
                if sender.is_closed() {
                    return;
                }
                let now = read().map_err(|cause| cause.to_string());
                if now == seen {
                    continue;
                }
                seen = now;
                match seen.clone().and_then(|files| build(&files).map_err(|cause| cause.to_string())) {
                    Ok(value) => {
                        sender.send_replace(Arc::new(value));
                        tracing::info!("read {what} again");
                    }
                    Err(cause) => tracing::warn!("keeping {what} as before: {cause}"),
                }
            }
        };
        if !is_empty {
            let watcher = std::thread::Builder::new().name("secrets".into()).spawn(follow);
            watcher.map_err(|cause| Error::Secret(format!("cannot watch {what}: {cause}")))?;
        }
        Ok(Self(receiver))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.borrow().clone()
    }

    /// Returns once there is a newer value than when this clone last returned from here.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

impl<T> Clone for Reloading<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Reloading<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}
