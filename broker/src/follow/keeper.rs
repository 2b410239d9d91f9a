//! Finds the books that are this broker's to keep, and has each looked at when its tenant or namespace changes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::select_all;
use geminga_meta::Mirror;
use geminga_topic::keys::LISTING_PREFIX;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::book::{Entry, Item, Part};
use super::desk::Peer;
use super::look::new_edition;
use super::{Desk, Error, Look, Scope};
use crate::catalog::records::{self, FOLLOW_HEADS};
use crate::service::Shared;

const SCHEMAS: &str = "schemas/";
/// The least time between two looks at one book, and between two surveys of the catalog.
const MIN_PAUSE: Duration = Duration::from_millis(20);
/// After either, so many times as long as it took: a large namespace that keeps changing does not take over a core.
const PAUSE_FACTOR: u32 = 4;
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// How often a broker checks which tenants are its own, while anything is linked.
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Old removals are forgotten at a look.
const MAX_LOOK_INTERVAL: Duration = Duration::from_secs(3600);

type Task = AbortOnDropHandle<()>;

async fn pause(began: Instant) {
    sleep((began.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE)).await;
}

impl Shared {
    pub(crate) async fn keep_books(self: Arc<Self>) {
        let heads = loop {
            match Mirror::start(&self.meta, FOLLOW_HEADS, |_| Ok(())).await {
                Ok(heads) => break heads,
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        };
        let (mut catalog, mut books) = (self.catalog.changes(), heads.changes());
        let (mut tasks, mut watcher) = (HashMap::<Scope, Task>::new(), None);
        loop {
            let began = Instant::now();
            let mut names: BTreeSet<String> =
                heads.read(|all| all.keys().map(|key| key[FOLLOW_HEADS.len()..].to_owned()).collect());
            for namespace in self.catalog.linked("").into_keys() {
                names.extend([namespace.tenant().to_owned(), namespace.to_string()]);
            }
            let mut scopes: HashSet<_> = names.iter().filter_map(|it| Scope::parse(it).ok()).collect();
            scopes.retain(|scope| {
                let is_away = matches!(scope, Scope::Namespace(name) if self.catalog.is_closed(name));
                !is_away && self.other_keeper(scope.tenant()).is_none()
            });
            tasks.retain(|scope, _| scopes.contains(scope));
            for scope in scopes {
                let keep = |scope: &Scope| tokio::spawn(self.clone().keep(self.following.desk(scope)));
                tasks.entry(scope).or_insert_with_key(|scope| Task::new(keep(scope)));
            }
            let watch = || Task::new(tokio::spawn(self.clone().watch_changes()));
            watcher = (!tasks.is_empty()).then(|| watcher.take().unwrap_or_else(watch));
            pause(began).await;
            tokio::select! {
                _ = catalog.changed() => {}
                _ = books.changed() => {}
                () = sleep(SURVEY_INTERVAL), if !names.is_empty() => {}
            }
        }
    }

    /// Stirs the desks of whatever changes.
    async fn watch_changes(self: Arc<Self>) {
        let stir = |name: Option<&str>| {
            let desks = self.following.desks.lock();
            let stirred: Vec<_> = match name {
                Some(name) => Scope::parse(name).ok().and_then(|scope| desks.get(&scope)).into_iter().collect(),
                None => desks.values().collect(),
            };
            stirred.into_iter().filter_map(|desk| desk.upgrade()).for_each(|desk| desk.stirred.notify_one());
        };
        loop {
            if let Ok(now) = self.meta.read(Vec::new()).await {
                let prefixes = [records::PREFIX, LISTING_PREFIX, SCHEMAS];
                let mut pages = select_all(prefixes.map(|prefix| self.meta.watch(prefix, now.revision)));
                stir(None);
                while let Some(Ok(page)) = pages.next().await {
                    for change in &page.changes {
                        // Every key goes on with TENANT/NAMESPACE after its kind.
                        let key = change.key().strip_prefix(records::PREFIX).unwrap_or(change.key());
                        let mut parts = key.split('/').skip(1);
                        let (tenant, namespace) = (parts.next().unwrap_or_default(), parts.next());
                        if change.key().starts_with(records::PREFIX) {
                            stir(Some(tenant));
                        }
                        namespace.into_iter().for_each(|it| stir(Some(&format!("{tenant}/{it}"))));
                    }
                }
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn keep(self: Arc<Self>, desk: Arc<Desk>) {
        let (mut senders, mut complaint) = (HashMap::<String, Task>::new(), None);
        // The book may have been restored from a backup, and nothing in it can say so.
        let mut edition = Some(new_edition());
        loop {
            let began = Instant::now();
            match self.revise(&desk, edition).await {
                Ok(look) => {
                    edition = None;
                    let remotes = look.book.remotes();
                    senders.retain(|remote, _| remotes.contains(remote.as_str()));
                    for remote in remotes {
                        let send = || tokio::spawn(self.clone().send(desk.clone(), remote.to_owned()));
                        senders.entry(remote.to_owned()).or_insert_with(|| Task::new(send()));
                    }
                    pause(began).await;
                    _ = timeout(MAX_LOOK_INTERVAL, desk.stirred.notified()).await;
                }
                Err(Error::Moving | Error::Raced) => sleep(RETRY_INTERVAL).await,
                Err(cause) => {
                    if complaint.replace(cause.to_string()) != complaint {
                        tracing::warn!("the metadata of {} does not follow: {cause}", desk.scope.as_str());
                    }
                    sleep(MAX_PAUSE).await;
                }
            }
        }
    }

    /// Brings a book up to date with this region.
    pub(crate) async fn update(&self, desk: &Desk) -> Result<Arc<Look>, Error> {
        self.revise(desk, None).await
    }

    async fn revise(&self, desk: &Desk, edition: Option<u64>) -> Result<Arc<Look>, Error> {
        let mut turn = desk.turn(self).await;
        self.catalog.catch_up().await;
        let (mut look, clusters) = (turn.look().await?, self.catalog.clusters());
        if let Some(edition) = edition {
            look.book.renew(edition);
        }
        // A region is told of a deletion until it has carried that out, or is itself forgotten.
        let is_owed = |entry: &&Entry| entry.seen.is_none() && !entry.to.is_empty();
        let owed: Vec<_> = look.book.entries.values().filter(is_owed).map(|entry| entry.fact.clone()).collect();
        for fact in owed {
            let peers = desk.peers.lock();
            let is_done = |remote: &String| {
                let knows = |peer: &Peer| peer.known.get(&fact.item) == Some(&fact.stamp);
                clusters.get(remote).is_none() || peers.get(remote).is_some_and(|it| knows(it) && it.kept.is_empty())
            };
            look.book.edit(&fact.item, |entry| entry.to.retain(|remote| !is_done(remote)));
        }
        if let Scope::Tenant(_) = desk.scope {
            let own = Item::new("", Part::Exists);
            look.book.edit(&own, |entry| entry.to.retain(|remote| clusters.get(remote).is_some()));
        }
        for peer in desk.peers.lock().values_mut() {
            peer.known.retain(|item, _| look.book.entries.contains_key(item));
        }
        turn.publish(look).await
    }
}
