//! Answers scrapes, so that no number of them, patient or not, takes much from the node (F24).

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::request::Parts;
use http::{StatusCode, header};
use prometheus::{Registry, TextEncoder};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::Page;

const MAX_WAITING_SCRAPES: usize = 256;
/// Of tenants' pages that are kept, or that a scraper has yet to read.
const MAX_UNREAD_BYTES: usize = 512 << 20;
/// A page is served again for this many times as long as it took to make, which bounds the share of time spent on it.
const REUSE_FACTOR: u32 = 4;
const MAX_REUSE: Duration = Duration::from_secs(5);
/// A query that asks for the node's own series only.
const WITHOUT_TENANTS: &str = "tenants=false";
const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

type Source = Box<dyn Fn() -> BoxFuture<'static, Page> + Send + Sync>;
type Gate = Box<dyn Fn(Parts) -> BoxFuture<'static, Result<bool, Response>> + Send + Sync>;

pub(crate) struct Scrapes {
    pub registry: Registry,
    pub source: OnceLock<Source>,
    /// Without one, nobody sees the tenants' page.
    pub gate: OnceLock<Gate>,
    queue: Semaphore,
    turn: Arc<Semaphore>,
    /// Locked while a page is being made.
    latest: Arc<Mutex<Option<Made>>>,
    unread: Arc<Semaphore>,
}

struct Made {
    text: Bytes,
    /// It answers the scrapes that arrive until then.
    good_until: Instant,
}

struct Counted {
    page: Page,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        self.page.0.as_bytes()
    }
}

impl Default for Scrapes {
    fn default() -> Self {
        Self {
            registry: Registry::new(),
            source: OnceLock::new(),
            gate: OnceLock::new(),
            queue: Semaphore::new(MAX_WAITING_SCRAPES),
            turn: Arc::new(Semaphore::new(1)),
            latest: Arc::default(),
            unread: Arc::new(Semaphore::new(MAX_UNREAD_BYTES)),
        }
    }
}

impl Scrapes {
    /// A scrape whose client hangs up leaves the queue.
    pub async fn answer(self: Arc<Self>, request: Parts) -> Response {
        let busy = |why: &'static str| (StatusCode::SERVICE_UNAVAILABLE, why).into_response();
        let Ok(_place) = self.queue.try_acquire() else { return busy("too many scrapes are waiting") };
        let wants_tenants = !request.uri.query().unwrap_or_default().split('&').any(|pair| pair == WITHOUT_TENANTS);
        let may_see = match self.gate.get().filter(|_| wants_tenants) {
            Some(gate) => gate(request).await,
            None => Ok(false),
        };
        let tenants = match may_see {
            Ok(true) => self.clone().tenants().await,
            Ok(false) => Some(Bytes::new()),
            Err(refusal) => return refusal,
        };
        let Some(tenants) = tenants else { return busy("too much of earlier scrapes has not been read") };
        let Some(own) = self.own().await else { return StatusCode::INTERNAL_SERVER_ERROR.into_response() };
        let length = (own.len() + tenants.len()).to_string();
        let body = Body::from_stream(futures::stream::iter([own, tenants].map(Ok::<_, Infallible>)));
        ([(header::CONTENT_TYPE, TEXT_FORMAT), (header::CONTENT_LENGTH, &length)], body).into_response()
    }

    /// Scrapes take turns at the registry, off the threads that carry messages.
    async fn own(&self) -> Option<Bytes> {
        let (turn, registry) = (self.turn.clone().acquire_owned().await, self.registry.clone());
        let render = move || (TextEncoder::new().encode_to_string(&registry.gather()), drop(turn)).0;
        tokio::task::spawn_blocking(render).await.ok()?.ok().map(Bytes::from)
    }

    /// All the scrapes that wait share one page. It is finished even if the scrape that began it is gone.
    async fn tenants(self: Arc<Self>) -> Option<Bytes> {
        let (arrived, mut latest) = (Instant::now(), self.latest.clone().lock_owned().await);
        if let Some(made) = latest.as_ref().filter(|made| arrived < made.good_until) {
            return Some(made.text.clone());
        }
        let Some(making) = self.source.get().map(|source| source()) else { return Some(Bytes::new()) };
        let make = async move {
            *latest = None;
            let (began, page) = (Instant::now(), making.await);
            let bytes = page.0.len().min(MAX_UNREAD_BYTES) as u32;
            let _room = self.unread.clone().try_acquire_many_owned(bytes).ok()?;
            let good_until = Instant::now() + (began.elapsed() * REUSE_FACTOR).min(MAX_REUSE);
            Some(latest.insert(Made { text: Bytes::from_owner(Counted { page, _room }), good_until }).text.clone())
        };
        tokio::spawn(make).await.ok()?
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures::FutureExt;
    use tokio::time::{sleep, timeout};

    use super::*;

    /// Each page takes a second, and says which one it is.
    fn counting() -> Arc<Scrapes> {
        let (scrapes, made) = (Scrapes::default(), AtomicUsize::new(0));
        let source = move || {
            let page = Page((made.fetch_add(1, Ordering::Relaxed) + 1).to_string());
            sleep(Duration::from_secs(1)).map(|()| page).boxed()
        };
        scrapes.source.get_or_init(|| Box::new(source));
        Arc::new(scrapes)
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_shares_the_page_that_one_who_hung_up_began_until_it_is_too_old() {
        let scrapes = counting();
        assert!(timeout(Duration::from_millis(500), scrapes.clone().tenants()).await.is_err());
        let crowd = futures::future::join_all((0..20).map(|_| scrapes.clone().tenants())).await;
        assert_eq!(crowd, vec![Some(Bytes::from("1")); 20]);
        sleep(Duration::from_secs(5)).await;
        assert_eq!(scrapes.tenants().await.unwrap(), "2");
    }

    #[tokio::test(start_paused = true)]
    async fn pages_that_nobody_reads_are_bounded_and_give_their_room_back() {
        let scrapes = counting();
        scrapes.unread.forget_permits(MAX_UNREAD_BYTES - 1);
        let unread = scrapes.clone().tenants().await.unwrap();
        sleep(MAX_REUSE).await;
        assert_eq!(scrapes.clone().tenants().await, None);
        drop(unread);
        assert!(scrapes.tenants().await.is_some());
    }
}
