//! Who a caller is, what it may do, how much of a server it may take, and the audit log.
//!
//! A server has one [`Guard`]. It turns credentials into a [`Caller`]: at the head of each HTTP request, and in a
//! [`Pass`] for the life of a Pulsar or Kafka connection. Every route and command states a [`Need`], and [`Guard::check`] alone
//! decides it.

mod allowance;
mod audit;
mod caller;
mod guard;
pub mod http;
mod identity;
mod pass;
pub mod passwords;
pub mod registry;
mod rights;
#[cfg(test)]
mod tests;
pub mod tokens;

pub use allowance::{Caps, Held};
pub use caller::{Caller, check_role};
pub use geminga_node::Error;
pub use guard::{Config, Guard};
pub use identity::Providers;
pub use pass::{Barred, Pass};
pub use rights::{Action, Denied, Grants, Need, NoGrants};

/// In seconds since 1970.
fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}
