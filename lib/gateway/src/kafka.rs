//! Passing a Kafka client's request to a cluster.

use bytes::Bytes;
use geminga_auth::Pass;
use geminga_model::NamespaceName;
use geminga_rpc::broker::RelayRequest;
use geminga_rpc::broker::streaming_client::StreamingClient;
use tonic::Status;

use crate::{Gateway, Link};

/// Of a request, and of its response.
pub const MAX_RELAYED_BYTES: usize = 128 << 20;
/// A lookup node's route may be one migration behind, and the cluster that it names another.
const MAX_HOPS: u32 = 4;

/// A request of the client that has this pass.
pub fn relay_request(pass: &Pass, namespace: &NamespaceName, request: Bytes) -> RelayRequest {
    RelayRequest {
        request,
        namespace: namespace.to_string(),
        vouched: pass.caller.vouched(),
        client_address: pass.origin.address.to_string(),
        is_tls: pass.origin.is_tls(),
        listener: pass.origin.listener.as_deref().map(String::from),
        hops: 0,
    }
}

impl Gateway {
    /// A broker's response. It is asked once: a Kafka client knows which of its requests may be repeated.
    pub async fn relay_kafka(&self, request: RelayRequest) -> Result<Bytes, Status> {
        let cluster = &self.address.name;
        if request.hops >= MAX_HOPS {
            return Err(Status::unavailable(format!("the request has been passed between clusters {MAX_HOPS} times")));
        }
        let serves = |link: &Link| link.broker.kafka_address_at(request.listener.as_deref(), request.is_tls).is_some();
        let link = self.link_where(serves).await.map_err(|cause| Status::unavailable(cause.to_string()))?;
        let channel = link.peer.get_or_init(|| self.dialer.channel(&link.broker.peer_address).ok()).clone();
        let Some(channel) = channel.filter(|_| serves(&link)) else {
            return Err(Status::unavailable(format!(
                "no broker of cluster {cluster} has a Kafka port for this client"
            )));
        };
        let mut client = StreamingClient::new(channel).max_decoding_message_size(MAX_RELAYED_BYTES);
        tokio::select! {
            biased;
            reply = client.relay(RelayRequest { hops: request.hops + 1, ..request }) => Ok(reply?.into_inner().response),
            () = self.given_up(&link) => Err(Status::unavailable(format!("a broker of cluster {cluster} has gone silent"))),
        }
    }
}
