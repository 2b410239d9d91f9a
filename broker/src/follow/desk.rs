//! What a broker has in memory about one book: whose turn it is, and how far each other region has come.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Notify, SemaphorePermit, watch};

use super::book::{Entry, Item, Part, Stamp};
use super::look::{Digests, Look};
use super::{Error, Scope};
use crate::service::Shared;

pub(crate) struct Desk {
    pub scope: Scope,
    /// Something may have changed.
    pub(super) stirred: Notify,
    /// The latest look that has been stored.
    pub(super) latest: watch::Sender<Option<Arc<Look>>>,
    /// A broker that starts anew sends everything once more, which changes nothing.
    pub peers: Mutex<BTreeMap<String, Peer>>,
    turn: tokio::sync::Mutex<Digests>,
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Receipt,
    /// From the cluster with these numbers.
    Batch(Vec<u64>),
}

#[derive(Default)]
pub(crate) struct Peer {
    /// Of its books, by where each was heard: a tenant has one in each of its clusters.
    editions: HashMap<Source, u64>,
    /// The facts that it is known to have.
    pub known: HashMap<Item, Stamp>,
    pub problem: Option<String>,
    pub kept: Vec<String>,
}

impl Peer {
    pub fn note_edition(&mut self, source: Source, edition: u64) {
        let is_news = !self.editions.is_empty() && !self.editions.values().any(|&it| it == edition);
        if self.editions.insert(source, edition).map_or(is_news, |before| before != edition) {
            self.known.clear();
        }
    }

    /// What it has yet to be told. A schema that is not stored here is for its own region to send.
    pub fn pending<'a>(&self, look: &'a Look, remote: &str) -> Vec<&'a Entry> {
        let mut told = look.book.told_to(remote);
        told.retain(|Entry { fact, .. }| {
            let lacks_schema = matches!(fact.item.part, Part::Schema(_))
                && fact.value.is_some()
                && !look.schemas.contains_key(&fact.item);
            self.known.get(&fact.item) != Some(&fact.stamp) && !lacks_schema
        });
        told
    }
}

/// The right to change a book, and to act on it.
pub(crate) struct Turn<'a> {
    shared: &'a Shared,
    desk: &'a Desk,
    digests: MutexGuard<'a, Digests>,
    _permit: SemaphorePermit<'a>,
}

impl Desk {
    pub(super) fn new(scope: Scope) -> Self {
        let latest = watch::Sender::new(None);
        Self { scope, stirred: Notify::new(), latest, peers: Mutex::default(), turn: tokio::sync::Mutex::default() }
    }

    pub async fn turn<'a>(&'a self, shared: &'a Shared) -> Turn<'a> {
        let digests = self.turn.lock().await;
        let _permit = shared.following.looks.acquire().await.expect("the semaphore is never closed");
        Turn { shared, desk: self, digests, _permit }
    }
}

impl Turn<'_> {
    pub async fn look(&mut self) -> Result<Look, Error> {
        self.shared.look(&self.desk.scope, &mut self.digests, false).await
    }

    pub async fn look_to_receive(&mut self) -> Result<Look, Error> {
        self.shared.look(&self.desk.scope, &mut self.digests, true).await
    }

    /// Stores a look, and shows it to the senders.
    pub async fn publish(&self, mut look: Look) -> Result<Arc<Look>, Error> {
        self.shared.store(&self.desk.scope, &mut look).await?;
        let look = Arc::new(look);
        self.desk.latest.send_replace(Some(look.clone()));
        Ok(look)
    }
}
