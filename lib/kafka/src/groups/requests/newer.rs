//! The group protocol of KIP-848, which is offered only to be refused: librdkafka would otherwise wait in silence.

use kafka_protocol::ResponseError::UnsupportedVersion;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use crate::context::{Context, Served};
use crate::fault::Fault;

impl Served for ConsumerGroupHeartbeatRequest {
    async fn answer(self, cx: &Context) -> ConsumerGroupHeartbeatResponse {
        let why = "Geminga has only the classic group protocol: set group.protocol=classic";
        self.refused(cx.version, &Fault::new(UnsupportedVersion, why))
    }

    fn refused(&self, _: i16, fault: &Fault) -> ConsumerGroupHeartbeatResponse {
        ConsumerGroupHeartbeatResponse::default().with_error_code(fault.code()).with_error_message(fault.message())
    }
}
