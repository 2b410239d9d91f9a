//! What every server shares: listeners, dialling, TLS, health, metrics and shutdown.

mod data_dir;
mod dial;
mod error;
pub mod http_client;
mod http_server;
mod incoming;
mod listen;
mod lobby;
pub mod metrics;
mod node;
pub mod secrets;
mod stream;
pub mod tls;

pub use data_dir::DataDirLock;
pub use dial::Dialer;
pub use error::Error;
pub use incoming::{Incoming, Origin};
pub use listen::{Listener, address_of, grpc_server};
pub use lobby::{Lobby, Seat};
pub use node::{Node, waiting_for};
pub use stream::Stream;
pub use tokio_util::sync::CancellationToken;
