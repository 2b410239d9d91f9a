//! Keeps what was used last, up to a number of bytes, and loads each thing once however many ask for it.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// What an entry counts for by itself, also one whose loading has failed.
const ENTRY_BYTES: usize = 1024;

pub(crate) struct Cache<K, V> {
    max_bytes: usize,
    state: Mutex<State<K, V>>,
}

struct State<K, V> {
    entries: HashMap<K, Entry<V>>,
    by_use: BTreeMap<u64, K>,
    uses: u64,
    bytes: usize,
}

struct Entry<V> {
    cell: Arc<OnceCell<Arc<V>>>,
    last_use: u64,
    bytes: usize,
}

impl<K: Clone + Eq + Hash, V> Cache<K, V> {
    pub fn new(max_bytes: usize) -> Self {
        let state = State { entries: HashMap::new(), by_use: BTreeMap::new(), uses: 0, bytes: 0 };
        Self { max_bytes, state: Mutex::new(state) }
    }

    pub fn contains(&self, key: &K) -> bool {
        self.state.lock().entries.contains_key(key)
    }

    /// `load` gives the value and its size.
    pub async fn get<E>(&self, key: K, load: impl Future<Output = Result<(V, usize), E>>) -> Result<Arc<V>, E> {
        let cell = self.touch(&key);
        let loading = async {
            let (value, bytes) = load.await?;
            let state = &mut *self.state.lock();
            if let Some(entry) = state.entries.get_mut(&key).filter(|entry| Arc::ptr_eq(&entry.cell, &cell)) {
                (entry.bytes, state.bytes) = (entry.bytes + bytes, state.bytes + bytes);
            }
            state.trim(self.max_bytes);
            Ok(Arc::new(value))
        };
        cell.get_or_try_init(|| loading).await.cloned()
    }

    fn touch(&self, key: &K) -> Arc<OnceCell<Arc<V>>> {
        let state = &mut *self.state.lock();
        let entry = state.entries.entry(key.clone()).or_insert_with(|| {
            state.bytes += ENTRY_BYTES;
            Entry { cell: Arc::default(), last_use: 0, bytes: ENTRY_BYTES }
        });
        state.by_use.remove(&entry.last_use);
        state.uses += 1;
        entry.last_use = state.uses;
        state.by_use.insert(state.uses, key.clone());
        let cell = entry.cell.clone();
        state.trim(self.max_bytes);
        cell
    }
}

impl<K: Eq + Hash, V> State<K, V> {
    /// The newest stays whatever its size, or it would be loaded again for each small read.
    fn trim(&mut self, max_bytes: usize) {
        while self.bytes > max_bytes && self.by_use.len() > 1 {
            let oldest = self.by_use.pop_first().and_then(|(_, key)| self.entries.remove(&key));
            self.bytes -= oldest.map_or(0, |entry| entry.bytes);
        }
    }
}
