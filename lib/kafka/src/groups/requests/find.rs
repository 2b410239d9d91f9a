//! FindCoordinator.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::{check_group, distinct, permit};
use crate::Act;
use crate::context::{Context, Served};
use crate::fault::Fault;
use crate::produce::no_transactions;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const BATCHED_SINCE: i16 = 4;

impl Served for FindCoordinatorRequest {
    async fn answer(self, cx: &Context) -> FindCoordinatorResponse {
        let mut found = Vec::new();
        for key in keys(&self, cx.version) {
            found.push(find(cx, self.key_type, &key).await.unwrap_or_else(|fault| none(&fault)).with_key(key));
        }
        response(cx.version, found)
    }

    fn refused(&self, version: i16, fault: &Fault) -> FindCoordinatorResponse {
        response(version, keys(self, version).into_iter().map(|key| none(fault).with_key(key)).collect())
    }
}

fn keys(request: &FindCoordinatorRequest, version: i16) -> Vec<StrBytes> {
    if version < BATCHED_SINCE {
        vec![request.key.clone()]
    } else {
        distinct(request.coordinator_keys.clone(), |it| it)
    }
}

async fn find(cx: &Context, kind: i8, group: &str) -> Result<Coordinator, Fault> {
    match kind {
        GROUP => check_group(group)?,
        // At any other error, librdkafka asks again until its call times out.
        TRANSACTION => return Err(no_transactions()),
        _ => return Err(Fault::new(InvalidRequest, "Geminga has only consumer groups, and no share groups")),
    }
    permit(cx, Act::DescribeGroup(group), GroupAuthorizationFailed).await?;
    let roster = cx.access.roster();
    let broker = roster.coordinator(cx.namespace(), group);
    let broker = broker.ok_or_else(|| Fault::new(CoordinatorNotAvailable, "no broker is ready for Kafka's clients"))?;
    let found = Coordinator::default().with_error_message(None).with_node_id(broker.id);
    Ok(found.with_host(broker.host.clone()).with_port(broker.port))
}

fn none(fault: &Fault) -> Coordinator {
    let none = Coordinator::default().with_node_id((-1).into()).with_port(-1);
    none.with_error_code(fault.code()).with_error_message(fault.message())
}

fn response(version: i16, found: Vec<Coordinator>) -> FindCoordinatorResponse {
    let response = FindCoordinatorResponse::default();
    match found.first() {
        Some(only) if version < BATCHED_SINCE => response
            .with_error_code(only.error_code)
            .with_error_message(only.error_message.clone())
            .with_node_id(only.node_id)
            .with_host(only.host.clone())
            .with_port(only.port),
        _ => response.with_coordinators(found),
    }
}
