//! How much of one server one client may take. A client is a role, or else an address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A client that has been quiet may use this much of its rate at once.
const BURST: Duration = Duration::from_secs(1);
/// A request that would have to wait longer for its turn is refused.
pub(crate) const MAX_DELAY: Duration = Duration::from_secs(5);

/// What one client's waiting requests and unread HTTP answers may take together.
const MAX_HELD_BYTES: u32 = 256 << 20;

/// For each client; `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caps {
    pub connections: Option<NonZeroU32>,
    /// Lookups and other questions, openings of producers and consumers, and HTTP requests.
    pub requests_per_second: Option<NonZeroU32>,
    pub http_requests_under_way: Option<NonZeroU32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Client {
    Role(Arc<str>),
    Address(IpAddr),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Holding {
    Connection,
    HttpRequest,
    Memory { bytes: usize },
}

impl Holding {
    /// Its place in an account, and how much it adds there.
    fn entry(self) -> (usize, u32) {
        match self {
            Self::Connection => (0, 1),
            Self::HttpRequest => (1, 1),
            Self::Memory { bytes } => (2, bytes.min(MAX_HELD_BYTES as usize) as u32),
        }
    }
}

struct Account {
    held: [u32; 3],
    /// When its requests so far would have been paid for, at the rate.
    paid_until: Instant,
}

pub(crate) struct Allowances {
    caps: Caps,
    accounts: Mutex<HashMap<Client, Account>>,
}

/// Part of a client's allowance, until it is dropped.
pub struct Held(Arc<Allowances>, Client, Holding);

impl Allowances {
    pub fn new(caps: Caps) -> Arc<Self> {
        Arc::new(Self { caps, accounts: Mutex::default() })
    }

    fn with<T>(&self, client: &Client, change: impl FnOnce(&mut Account, Instant) -> T) -> T {
        let (mut accounts, now) = (self.accounts.lock(), Instant::now());
        // Accounts that owe nothing go when the table would grow.
        if accounts.len() == accounts.capacity() {
            accounts.retain(|_, account| account.held != [0; 3] || account.paid_until > now);
            let kept = accounts.len();
            accounts.reserve(kept + 1);
        }
        change(accounts.entry(client.clone()).or_insert(Account { held: [0; 3], paid_until: now }), now)
    }

    pub fn hold(self: &Arc<Self>, client: &Client, holding: Holding) -> Result<Held, String> {
        let (cap, what) = match holding {
            Holding::Connection => (self.caps.connections, "connections"),
            Holding::HttpRequest => (self.caps.http_requests_under_way, "HTTP requests under way"),
            Holding::Memory { .. } => (NonZeroU32::new(MAX_HELD_BYTES), "bytes of waiting requests and unread answers"),
        };
        let (place, amount) = holding.entry();
        self.with(client, |account, _| match (&mut account.held[place], cap) {
            (held, Some(cap)) if *held + amount > cap.get() => {
                Err(format!("a client may have {cap} {what} on this server"))
            }
            (held, _) => {
                *held += amount;
                Ok(Held(self.clone(), client.clone(), holding))
            }
        })
    }

    /// How long it is until the client has a request to spare.
    pub fn debt(&self, client: &Client) -> Duration {
        self.with(client, |account, now| account.paid_until.saturating_duration_since(now + BURST))
    }

    /// Counts a request, and says how long it must wait.
    pub fn pace(&self, client: &Client) -> Result<Duration, String> {
        let Some(rate) = self.caps.requests_per_second else { return Ok(Duration::ZERO) };
        self.with(client, |account, now| {
            let paid_until = account.paid_until.max(now) + Duration::from_secs(1) / rate.get();
            let delay = paid_until.saturating_duration_since(now + BURST);
            if delay > MAX_DELAY {
                return Err(format!("a client may make {rate} lookups and other requests a second of this server"));
            }
            account.paid_until = paid_until;
            Ok(delay)
        })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let (place, amount) = self.2.entry();
        self.0.with(&self.1, |account, _| account.held[place] -= amount);
    }
}
