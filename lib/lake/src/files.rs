//! A process's way to the files, through caches of footers and of decoded row groups. A file never changes.

use std::sync::Arc;

use geminga_objects::Objects;
use tokio::sync::Semaphore;

use crate::cache::Cache;
use crate::{Error, FileReader, Rows};

/// Footers and row groups that are being fetched and decoded. More wait.
const MAX_LOADS: usize = 16;

/// Cheap to clone.
#[derive(Clone)]
pub struct Files(Arc<Parts>);

struct Parts {
    objects: Objects,
    footers: Cache<String, FileReader>,
    groups: Cache<(String, usize), Rows>,
    loads: Semaphore,
}

impl Files {
    /// An eighth of `cache_bytes` is for footers.
    pub fn new(objects: Objects, cache_bytes: usize) -> Self {
        let (footers, groups) = (Cache::new(cache_bytes / 8), Cache::new(cache_bytes - cache_bytes / 8));
        Self(Arc::new(Parts { objects, footers, groups, loads: Semaphore::new(MAX_LOADS) }))
    }

    pub async fn open(&self, name: &str, size_bytes: u64) -> Result<Arc<FileReader>, Error> {
        let load = async {
            let _turn = self.0.loads.acquire().await;
            let file = FileReader::open(&self.0.objects, name, size_bytes).await?;
            let bytes = file.bytes();
            Ok((file, bytes))
        };
        self.0.footers.get(name.to_owned(), load).await
    }

    pub async fn read(&self, file: &FileReader, group: usize) -> Result<Arc<Rows>, Error> {
        let load = async {
            let _turn = self.0.loads.acquire().await;
            let rows = file.read(group).await?;
            // A group keeps its footer alive.
            let bytes = rows.bytes() + file.bytes();
            Ok((rows, bytes))
        };
        self.0.groups.get((file.name().to_owned(), group), load).await
    }

    /// Starts to load a group that will soon be read, unless much else is being loaded.
    pub fn read_ahead(&self, file: &Arc<FileReader>, group: usize) {
        if self.0.loads.available_permits() > MAX_LOADS / 2 && !self.0.groups.contains(&(file.name().to_owned(), group))
        {
            let (files, file) = (self.clone(), file.clone());
            tokio::spawn(async move { drop(files.read(&file, group).await) });
        }
    }
}
