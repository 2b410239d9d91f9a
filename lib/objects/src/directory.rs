//! A directory as an object store. An object is synced under a draft's name, and then given its own.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::Semaphore;

use crate::{Backend, Error, Listed, bulk};

const DRAFTS: &str = ".drafts";
/// A draft this old was left by a crash.
const DRAFT_LIFE: Duration = Duration::from_secs(3600);
/// So that a disk that hangs does not take every blocking thread of the process.
const MAX_THREADS: usize = 64;
/// Deleting a folder's last object removes the folder, which a put may have just made.
const MAX_ATTEMPTS: usize = 8;

pub struct Directory {
    root: Arc<Path>,
    url: String,
    threads: Arc<Semaphore>,
}

impl Directory {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            if path.as_os_str().is_empty() {
                return Err(io::Error::other("it has no name"));
            }
            fs::create_dir_all(path.join(DRAFTS))?;
            let root = path.canonicalize()?;
            root.parent().map_or(Ok(()), sync)?;
            for draft in fs::read_dir(root.join(DRAFTS))?.flatten() {
                let age = draft.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
                if age.is_some_and(|age| age > DRAFT_LIFE) {
                    _ = fs::remove_file(draft.path());
                }
            }
            Ok(root)
        };
        let root =
            open().map_err(|cause| Error::Invalid(format!("cannot use {path:?} as an object store: {cause}")))?;
        Ok(Self {
            url: format!("file://{}", root.display()),
            root: root.into(),
            threads: Semaphore::new(MAX_THREADS).into(),
        })
    }

    async fn run<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&Path, PathBuf) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (root, path, thread) =
            (self.root.clone(), self.root.join(name), self.threads.clone().acquire_owned().await);
        let done = tokio::task::spawn_blocking(move || (work(&root, path), drop(thread)).0).await;
        done.unwrap_or_else(|cause| Err(io::Error::other(cause))).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::Missing(name.to_owned()),
            ErrorKind::AlreadyExists => Error::Exists(name.to_owned()),
            _ => Error::Retry(format!("{}/{name}: {cause}", self.root.display())),
        })
    }
}

#[async_trait]
impl Backend for Directory {
    async fn put(&self, name: &str, bytes: Bytes, may_replace: bool) -> Result<(), Error> {
        let put = move |root: &Path, path: PathBuf| {
            let draft = root.join(DRAFTS).join(uuid::Uuid::new_v4().simple().to_string());
            let result = write(&draft, &bytes).and_then(|()| publish(root, &draft, &path, may_replace));
            if result.is_err() || !may_replace {
                _ = fs::remove_file(&draft);
            }
            // It is the store that is missing then, not the object.
            result.map_err(|cause| if cause.kind() == ErrorKind::NotFound { io::Error::other(cause) } else { cause })
        };
        self.run(name, put).await
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Bytes, Error> {
        let get = move |_: &Path, path: PathBuf| {
            let file = File::open(path)?;
            let size = file.metadata()?.len();
            let Range { start, end } = range.unwrap_or(0..size);
            bulk::read(&file, start.min(end).min(size)..end.min(size))
        };
        self.run(name, get).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<Listed>, Error> {
        let name = folder.to_owned();
        let list = move |_: &Path, path: PathBuf| {
            let mut listed = Vec::new();
            unless_gone(walk(&path, &name, &mut listed)).map(|()| listed)
        };
        self.run(folder, list).await
    }

    async fn delete(&self, name: &str) -> Result<(), Error> {
        let delete = |root: &Path, path: PathBuf| {
            fs::remove_file(&path)?;
            _ = path.ancestors().skip(1).take_while(|folder| *folder != root).try_for_each(fs::remove_dir);
            Ok(())
        };
        self.run(name, delete).await
    }

    fn url(&self) -> &str {
        &self.url
    }
}

fn write(draft: &Path, bytes: &[u8]) -> io::Result<()> {
    let file = File::create_new(draft)?;
    bulk::write(&file, bytes)?;
    file.sync_all()
}

/// Every folder up to the root is synced, since whoever made one may not have synced it yet.
fn publish(root: &Path, draft: &Path, path: &Path, may_replace: bool) -> io::Result<()> {
    let name = || if may_replace { fs::rename(draft, path) } else { fs::hard_link(draft, path) };
    let mut result = name();
    for _ in 0..MAX_ATTEMPTS {
        if result.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::NotFound) {
            _ = fs::create_dir_all(path.parent().unwrap_or(root));
            result = name();
        }
    }
    result?;
    path.ancestors().skip(1).take_while(|folder| folder.starts_with(root)).try_for_each(sync)
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn walk(path: &Path, folder: &str, listed: &mut Vec<Listed>) -> io::Result<()> {
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let name = format!("{folder}/{}", entry.file_name().to_string_lossy());
        unless_gone(entry.metadata().and_then(|metadata| {
            if metadata.is_dir() {
                return walk(&entry.path(), &name, listed);
            }
            let modified_ms = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
            listed.push(Listed { name, bytes: metadata.len(), modified_ms });
            Ok(())
        }))?;
    }
    Ok(())
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
}
