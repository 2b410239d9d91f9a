//! Telling a client of brokers and topics.
//!
//! Leaders depend on who asks, so no leader epoch could rise for every client. It is always -1, "none": then clients
//! believe each answer, and never ask where an epoch ended.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use geminga_stream::{Settings, Topic};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, MetadataRequest, MetadataResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use crate::admin::Creation;
use crate::context::{Context, Served};
use crate::fault::Fault;
use crate::topics::{Finder, deadline_in, uuid_of};
use crate::{Act, Roster};

const BROKER_ENDPOINTS: i8 = 1;

impl Served for MetadataRequest {
    async fn answer(self, cx: &Context) -> MetadataResponse {
        let (roster, mut finder) = (cx.access.roster(), Finder::new(cx, LeaderNotAvailable));
        let describe = |topic: &Arc<Topic>| described(topic, &roster, cx.zone());
        let mut topics = Vec::new();
        match self.topics.filter(|named| cx.version > 0 || !named.is_empty()) {
            None => topics.extend(finder.visible().iter().map(describe)),
            Some(named) => {
                let (mut seen, mut by_id, deadline) = (HashSet::new(), None::<HashMap<_, Arc<Topic>>>, deadline_in(0));
                for asked in &named {
                    let name = asked.name.as_deref().filter(|name| !name.is_empty() || asked.topic_id.is_nil());
                    if !seen.insert(name.ok_or(asked.topic_id)) {
                        continue;
                    }
                    let found = match name {
                        Some(name) => find(cx, &mut finder, name, self.allow_auto_topic_creation, deadline).await,
                        None => finder.catch_up().await.and_then(|()| {
                            let all = || finder.visible().into_iter().map(|topic| (uuid_of(&topic), topic)).collect();
                            let by_id = by_id.get_or_insert_with(all);
                            by_id.get(&asked.topic_id).cloned().ok_or_else(|| Fault::new(UnknownTopicId, ""))
                        }),
                    };
                    topics.push(found.as_ref().map_or_else(|fault| failed(asked, cx.version, fault), describe));
                }
            }
        }
        let brokers = roster.brokers().iter().map(|broker| {
            let described =
                MetadataResponseBroker::default().with_node_id(broker.id).with_rack(Some(broker.zone.clone()));
            described.with_host(broker.host.clone()).with_port(broker.port)
        });
        let response = MetadataResponse::default().with_brokers(brokers.collect()).with_topics(topics);
        response.with_cluster_id(Some(cluster_id(cx))).with_controller_id(controller(cx, &roster))
    }

    fn refused(&self, version: i16, fault: &Fault) -> MetadataResponse {
        let topics = self.topics.iter().flatten().map(|asked| failed(asked, version, fault));
        MetadataResponse::default().with_topics(topics.collect())
    }
}

async fn find(
    cx: &Context,
    finder: &mut Finder<'_>,
    name: &str,
    may_create: bool,
    deadline: Instant,
) -> Result<Arc<Topic>, Fault> {
    let unknown = match finder.topic(Act::Describe, name, None).await {
        Err(fault) if fault.error == UnknownTopicOrPartition && may_create => fault,
        found => return found,
    };
    let Some(partitions) = cx.access.auto_creation() else { return Err(unknown) };
    let creation = Creation { name, partitions, settings: Settings::default(), is_automatic: true };
    match creation.permit(finder).await {
        // It may wait for somebody else to make the topic.
        Err(fault) if fault.error == TopicAuthorizationFailed => return Err(unknown),
        permitted => permitted?,
    }
    match creation.commit(cx, deadline).await {
        Err(fault) if fault.error == TopicAlreadyExists => finder.topic(Act::Describe, name, None).await,
        Err(fault) if fault.error.is_retriable() => Err(Fault { error: LeaderNotAvailable, ..fault }),
        created => created,
    }
}

fn described(topic: &Topic, roster: &Roster, zone: Option<&str>) -> MetadataResponseTopic {
    let partitions = (0..topic.partitions as i32).map(|index| {
        let replicas = roster.replicas(zone, &topic.name, index);
        let partition = MetadataResponsePartition::default().with_partition_index(index);
        match replicas.first() {
            Some(leader) => {
                partition.with_leader_id(*leader).with_isr_nodes(replicas.clone()).with_replica_nodes(replicas)
            }
            None => partition.with_leader_id(BrokerId(-1)).with_error_code(LeaderNotAvailable.code()),
        }
    });
    let described = MetadataResponseTopic::default().with_name(Some(TopicName(topic.name.clone().into())));
    described.with_topic_id(uuid_of(topic)).with_partitions(partitions.collect())
}

fn failed(asked: &MetadataRequestTopic, version: i16, fault: &Fault) -> MetadataResponseTopic {
    let name = asked.name.clone().or_else(|| (version < 12).then(TopicName::default));
    MetadataResponseTopic::default().with_error_code(fault.code()).with_name(name).with_topic_id(asked.topic_id)
}

/// To a client, its namespace is the cluster. So the id stays when the namespace moves.
fn cluster_id(cx: &Context) -> StrBytes {
    cx.namespace().as_str().replace('/', ".").into()
}

/// Any broker takes administration.
fn controller(cx: &Context, roster: &Roster) -> BrokerId {
    roster.pick(cx.zone(), cx.namespace().as_str()).map_or(BrokerId(-1), |broker| broker.id)
}

impl Served for DescribeClusterRequest {
    async fn answer(self, cx: &Context) -> DescribeClusterResponse {
        if self.endpoint_type != BROKER_ENDPOINTS {
            return self
                .refused(cx.version, &Fault::new(MismatchedEndpointType, "Geminga has only brokers' endpoints"));
        }
        let roster = cx.access.roster();
        let brokers = roster.brokers().iter().map(|broker| {
            let described = DescribeClusterBroker::default().with_broker_id(broker.id).with_port(broker.port);
            described.with_host(broker.host.clone()).with_rack(Some(broker.zone.clone()))
        });
        let response = DescribeClusterResponse::default().with_brokers(brokers.collect());
        response.with_cluster_id(cluster_id(cx)).with_controller_id(controller(cx, &roster))
    }

    fn refused(&self, _: i16, fault: &Fault) -> DescribeClusterResponse {
        DescribeClusterResponse::default().with_error_code(fault.code()).with_error_message(fault.message())
    }
}
