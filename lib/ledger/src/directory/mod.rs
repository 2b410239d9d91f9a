//! Knows the cluster's bookies, keeps a link to each, and tells writers when that picture changes.

mod view;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use geminga_meta::{KeyValue, Meta, Mirror};
use geminga_model::{BookieId, DEFAULT_GROUP, FaultDomain, LedgerId, Location};
use geminga_rpc::bookie::{REGISTRATION_PREFIX, Registration};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub use view::Bookie;
pub(crate) use view::View;

use crate::link::{Link, Supervisor, Target};
use crate::metrics::Metrics;
use crate::writer::Inbox;
use crate::{Error, Options, Transport};

/// A copy of each bookie's registration stays at this, then its id, when its lease ends.
pub const BOOKIE_PREFIX: &str = "bookies/";
/// While this, then a bookie's id, is a key, the bookie gets no new data.
pub const DRAINING_PREFIX: &str = "draining/";

pub(crate) struct Directory {
    pub options: Options,
    pub location: Location,
    pub transport: Arc<dyn Transport>,
    pub metrics: Metrics,
    /// Counts the frames that any bookie has sent.
    pub frames_heard: AtomicU64,
    /// What the metastore says, without the links' health.
    known: Mutex<Vec<(Bookie, Arc<Link>)>>,
    view: watch::Sender<Arc<View>>,
    writers: Mutex<BTreeMap<LedgerId, Arc<Inbox>>>,
}

impl Directory {
    pub fn new(
        options: Options,
        location: Location,
        kind: FaultDomain,
        transport: Arc<dyn Transport>,
        metrics: Metrics,
    ) -> Self {
        let view = watch::Sender::new(Arc::new(View { kind, ..View::default() }));
        let (frames_heard, known, writers) = Default::default();
        Self { options, location, transport, metrics, frames_heard, known, view, writers }
    }

    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    pub async fn until(&self, holds: impl Fn(&View) -> bool) {
        // The sender is ours, so it outlives the wait.
        drop(self.view.subscribe().wait_for(|view| holds(view)).await);
    }

    pub fn add_writer(&self, id: LedgerId, inbox: Arc<Inbox>) {
        self.writers.lock().insert(id, inbox);
    }

    pub fn remove_writer(&self, id: LedgerId) {
        self.writers.lock().remove(&id);
    }

    /// Makes a new view, after a link's health has changed.
    pub fn publish(&self) {
        self.replace_view(&self.known.lock(), true);
    }

    fn replace_view(&self, known: &[(Bookie, Arc<Link>)], matters: bool) {
        let old = self.view();
        let seen = known.iter().map(|(bookie, link)| {
            let health = link.health();
            let read_only = bookie.read_only || health.refusing;
            (Bookie { reachable: health.up, read_only, slow: health.slow, ..bookie.clone() }, link.clone())
        });
        let (bookies, links) = seen.unzip();
        let version = old.version + u64::from(matters);
        self.view.send_replace(Arc::new(View { version, kind: old.kind, bookies, links, merits: Mutex::default() }));
        if matters {
            self.writers.lock().values().for_each(|inbox| inbox.announce_view());
        }
    }
}

/// Follows the metastore's keys about bookies. Dropping it ends every link.
pub(crate) struct Follower {
    directory: Arc<Directory>,
    live: Mirror<(Bookie, String)>,
    ever: Mirror<(Bookie, String)>,
    draining: Mirror<()>,
    links: BTreeMap<BookieId, Supervised>,
}

struct Supervised {
    link: Arc<Link>,
    target: watch::Sender<Target>,
    _task: AbortOnDropHandle<()>,
}

impl Follower {
    pub async fn start(meta: &Meta, directory: Arc<Directory>) -> Result<AbortOnDropHandle<()>, Error> {
        let live = Mirror::start(meta, REGISTRATION_PREFIX, decode).await?;
        let ever = Mirror::start(meta, BOOKIE_PREFIX, decode).await?;
        let draining = Mirror::start(meta, DRAINING_PREFIX, |_| Ok(())).await?;
        let (mut on_live, mut on_ever, mut on_draining) = (live.changes(), ever.changes(), draining.changes());
        let mut follower = Self { directory, live, ever, draining, links: BTreeMap::new() };
        follower.follow();
        Ok(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                tokio::select! {
                    biased;
                    Ok(()) = on_live.changed() => follower.follow(),
                    Ok(()) = on_ever.changed() => follower.follow(),
                    Ok(()) = on_draining.changed() => follower.follow(),
                    else => return,
                }
            }
        })))
    }

    fn follow(&mut self) {
        let mut bookies = BTreeMap::new();
        for (mirror, registered) in [(&self.ever, false), (&self.live, true)] {
            mirror.read(|map| {
                for (bookie, address) in map.values().cloned() {
                    let draining =
                        self.draining.read(|keys| keys.contains_key(&format!("{DRAINING_PREFIX}{}", bookie.id)));
                    bookies.insert(bookie.id, (Bookie { registered, draining, ..bookie }, address));
                }
            });
        }
        self.links.retain(|id, _| bookies.contains_key(id));
        let now: Vec<_> =
            bookies.into_values().map(|(bookie, address)| (self.link(&bookie, address), bookie)).collect();
        let now: Vec<_> = now.into_iter().map(|(link, bookie)| (bookie, link)).collect();
        let mut known = self.directory.known.lock();
        let essence =
            |(it, _): &(Bookie, Arc<Link>)| (it.id, it.location.clone(), it.group.clone(), it.read_only, it.draining);
        let matters = !known.iter().map(essence).eq(now.iter().map(essence));
        *known = now;
        self.directory.replace_view(&known, matters);
    }

    /// The bookie's link, started if it is new.
    fn link(&mut self, bookie: &Bookie, address: String) -> Arc<Link> {
        let directory = &self.directory;
        let in_another_zone = bookie.location.zone != directory.location.zone;
        let target = Target { name: bookie.name.clone(), address, registered: bookie.registered, in_another_zone };
        let supervised = self.links.entry(bookie.id).or_insert_with(|| {
            let link = Arc::new(Link::new(bookie.id, directory.options.max_outstanding_bytes));
            let (sender, receiver) = watch::channel(target.clone());
            let supervisor = Supervisor { link: link.clone(), directory: directory.clone(), target: receiver };
            Supervised { link, target: sender, _task: AbortOnDropHandle::new(tokio::spawn(supervisor.run())) }
        });
        supervised.target.send_if_modified(|old| std::mem::replace(old, target.clone()) != target);
        supervised.link.clone()
    }
}

/// A registration's bookie and address. One with no valid location is refused (Z3).
fn decode(stored: &KeyValue) -> Result<(Bookie, String), geminga_meta::Error> {
    let registration: Registration = stored.decode()?;
    let bookie = Bookie {
        id: BookieId::from_slice(&registration.id).map_err(|cause| stored.corrupt(cause))?,
        name: registration.name,
        location: Location::new(&registration.zone, &registration.rack).map_err(|cause| stored.corrupt(cause))?,
        group: if registration.group.is_empty() { DEFAULT_GROUP.into() } else { registration.group },
        registered: false,
        reachable: false,
        read_only: registration.read_only,
        draining: false,
        slow: false,
        available_bytes: registration.available_bytes,
    };
    Ok((bookie, registration.address))
}
