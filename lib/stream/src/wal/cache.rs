//! The latest objects and entries, each fetched once however many readers want it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::{Error, Place};

/// Of objects, and as many of entries, so that a stalled store holds up no read from bookies.
const MAX_FETCHES: usize = 32;
/// What an item counts for, besides its bytes.
const ITEM_BYTES: usize = 256;

type Fetch = Shared<BoxFuture<'static, Result<Bytes, Error>>>;

pub(super) struct Cache {
    state: Arc<Mutex<State>>,
    fetches: [Arc<Semaphore>; 2],
}

#[derive(Default)]
struct State {
    held: HashMap<Place, Bytes>,
    oldest_first: VecDeque<Place>,
    fetching: HashMap<Place, Fetch>,
    bytes: usize,
    max_bytes: usize,
}

impl Cache {
    pub fn new(max_bytes: usize) -> Self {
        let state = Arc::new(Mutex::new(State { max_bytes, ..State::default() }));
        Self { state, fetches: [(); 2].map(|()| Arc::new(Semaphore::new(MAX_FETCHES))) }
    }

    pub fn has(&self, place: &Place) -> bool {
        self.state.lock().find(place).is_some()
    }

    pub fn insert(&self, place: Place, bytes: Bytes) {
        self.state.lock().insert(place, bytes);
    }

    /// A fetch goes on if its reader gives up, or a store slower than the reader's patience could never be read.
    pub async fn get(
        &self,
        place: Place,
        fetch: impl Future<Output = Result<Bytes, Error>> + Send + 'static,
    ) -> Result<Bytes, Error> {
        let found = self.state.lock().find(&place);
        if let Some(found) = found {
            return found.await;
        }
        let permit = self.fetches[usize::from(matches!(place, Place::Entry(..)))].clone().acquire_owned().await;
        let shared = {
            let (mut state, later, key) = (self.state.lock(), self.state.clone(), place.clone());
            let task = async move {
                let (result, _permit) = (fetch.await, permit);
                let mut state = later.lock();
                state.fetching.remove(&key);
                result.inspect(|bytes| state.insert(key, bytes.clone()))
            };
            state.find(&place).unwrap_or_else(|| {
                let ended = |cause: tokio::task::JoinError| Err(Error::Retry(cause.to_string()));
                let shared = tokio::spawn(task).map(move |joined| joined.unwrap_or_else(ended)).boxed().shared();
                state.fetching.insert(place, shared.clone());
                shared
            })
        };
        shared.await
    }
}

impl State {
    fn find(&self, place: &Place) -> Option<Fetch> {
        let held = self.held.get(place).map(|bytes| std::future::ready(Ok(bytes.clone())).boxed().shared());
        held.or_else(|| self.fetching.get(place).cloned())
    }

    fn insert(&mut self, place: Place, bytes: Bytes) {
        let size = ITEM_BYTES + bytes.len();
        if self.held.insert(place.clone(), bytes).is_none() {
            self.bytes += size;
            self.oldest_first.push_back(place);
        }
        while self.bytes > self.max_bytes
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.bytes -= self.held.remove(&oldest).map_or(0, |bytes| ITEM_BYTES + bytes.len());
        }
    }
}
