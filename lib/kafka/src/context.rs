//! What a request's handler is given, and what it must provide.

use std::net::SocketAddr;
use std::sync::Arc;

use geminga_model::NamespaceName;
use kafka_protocol::protocol::{Request, StrBytes};

use crate::Access;
use crate::connection::Session;
use crate::fault::Fault;
use crate::roster::{Broker, zone_in};
use crate::server::Local;

/// One request of an admitted client, on a broker where its namespace is at home.
#[derive(Clone)]
pub(crate) struct Context {
    pub local: Arc<Local>,
    pub access: Arc<dyn Access>,
    pub session: Arc<Session>,
    pub version: i16,
    /// A slice of the request's frame, as all of a request's strings and bytes are: copy what is kept.
    pub client_id: StrBytes,
    pub peer: SocketAddr,
}

impl Context {
    pub fn namespace(&self) -> &NamespaceName {
        self.access.namespace()
    }

    /// The zone that the client says it is in.
    pub fn zone(&self) -> Option<&str> {
        zone_in(&self.client_id)
    }

    pub fn is_me(&self, broker: &Broker) -> bool {
        broker.name == self.local.name
    }
}

/// A request with a row in [`crate::apis`].
///
/// A connection answers one of these at a time, in order. A join or a sync is dropped if the client hangs up.
/// The encoder rejects some fields that are set for a version which lacks them, and the connection then ends.
pub(crate) trait Served: Request<Response: Send> + Send + Sync + 'static {
    fn answer(self, cx: &Context) -> impl Future<Output = Self::Response> + Send;

    /// The response that gives this error for all that was asked.
    fn refused(&self, version: i16, fault: &Fault) -> Self::Response;
}
