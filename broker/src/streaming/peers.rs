//! What other nodes ask of a broker's stream topics, on the port that only nodes may use.

use std::sync::Arc;

use bytes::Bytes;
use geminga_gateway::MAX_RELAYED_BYTES;
use geminga_node::Origin;
use geminga_node::tls::Proof;
use geminga_rpc::broker::streaming_server::{self, StreamingServer};
use geminga_rpc::broker::{ReadObjectReply, ReadObjectRequest, RelayReply, RelayRequest};
use geminga_stream::Object;
use tonic::{Request, Response, Status};

use super::Streaming;
use super::visitor::Visitor;
use crate::service::Shared;

pub(crate) struct Responder(Arc<Shared>);

pub(crate) fn service(shared: Arc<Shared>) -> StreamingServer<Responder> {
    StreamingServer::new(Responder(shared)).max_decoding_message_size(MAX_RELAYED_BYTES)
}

impl Responder {
    fn streaming(&self) -> Result<&Streaming, Status> {
        self.0.streaming.as_ref().ok_or_else(|| Status::unavailable("this broker has no object store"))
    }

    /// An empty request only asks whether the client may use the namespace.
    async fn answer(&self, relayed: RelayRequest) -> Result<Bytes, Status> {
        let origin = Origin {
            address: relayed
                .client_address
                .parse()
                .map_err(|_| Status::invalid_argument("the address is not valid"))?,
            proof: if relayed.is_tls { Proof::NoCertificate } else { Proof::Plain },
            listener: relayed.listener.as_deref().map(Arc::from),
        };
        let namespace =
            relayed.namespace.parse().map_err(|_| Status::invalid_argument("the namespace is not valid"))?;
        let (address, guard) = (origin.address, &self.0.config.guard);
        let visitor = Visitor::new(self.0.clone(), namespace, guard.admit_vouched(relayed.vouched.as_deref(), origin));
        match visitor.abroad().await? {
            Some(gateway) => gateway.relay_kafka(relayed).await,
            None if relayed.request.is_empty() => Ok(Bytes::new()),
            None => Ok(self.streaming()?.kafka.answer(Arc::new(visitor), address, relayed.request).await?),
        }
    }
}

#[tonic::async_trait]
impl streaming_server::Streaming for Responder {
    async fn relay(&self, request: Request<RelayRequest>) -> Result<Response<RelayReply>, Status> {
        Ok(Response::new(RelayReply { response: self.answer(request.into_inner()).await? }))
    }

    async fn read_object(&self, request: Request<ReadObjectRequest>) -> Result<Response<ReadObjectReply>, Status> {
        let ReadObjectRequest { session, number, bytes } = request.into_inner();
        let object = self.streaming()?.streams.wal().serve(Object { session, number, bytes }).await;
        Ok(Response::new(ReadObjectReply { object: object.map_err(|cause| Status::unavailable(cause.to_string()))? }))
    }
}
