//! Making topics, and adding partitions to them.

use std::sync::Arc;

use geminga_stream::{Error, MAX_PARTITIONS, SETTINGS, Settings, Topic};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse, TopicName,
};
use tokio::time::Instant;

use super::configs::{set, source};
use super::{fault, reserve};
use crate::Act;
use crate::context::{Context, Served};
use crate::fault::{Fault, told};
use crate::topics::{Finder, before, deadline_in, uuid_of};

/// A topic that is to be made.
pub(crate) struct Creation<'a> {
    pub name: &'a str,
    pub partitions: u32,
    pub settings: Settings,
    /// A producer or a consumer has asked for it by name.
    pub is_automatic: bool,
}

impl<'a> Creation<'a> {
    fn of(cx: &Context, asked: &'a CreatableTopic) -> Result<Self, Fault> {
        geminga_stream::check_name(&asked.name).map_err(|why| Fault::new(InvalidTopicException, why))?;
        if !asked.assignments.is_empty() {
            return Err(no_assignments());
        }
        if !matches!(asked.replication_factor, -1 | 1..) {
            return Err(Fault::new(InvalidReplicationFactor, "the replication factor must be positive, or -1"));
        }
        let partitions = match asked.num_partitions {
            -1 => cx.access.auto_creation().unwrap_or(1),
            count => partition_count(count)?,
        };
        let mut settings = Settings::default();
        asked.configs.iter().try_for_each(|config| set(&mut settings, &config.name, config.value.as_deref()))?;
        Ok(Self { name: &asked.name, partitions, settings, is_automatic: false })
    }

    pub async fn permit(&self, finder: &Finder<'_>) -> Result<(), Fault> {
        finder.permit(Act::Create { topic: self.name, partitions: self.partitions, automatic: self.is_automatic }).await
    }

    pub async fn commit(&self, cx: &Context, deadline: Instant) -> Result<Arc<Topic>, Fault> {
        let catalog = cx.local.streams.catalog();
        let topic = loop {
            let guard = reserve(cx, self.name, self.partitions, deadline).await?;
            let creating = catalog.create(cx.namespace(), self.name, self.partitions, self.settings.clone(), guard);
            match before(deadline, creating).await {
                Err(Error::Superseded) => {}
                outcome => break outcome.map_err(fault)?,
            }
        };
        cx.access.changed(if self.is_automatic { "Metadata" } else { "CreateTopics" }, self.name).await;
        Ok(topic)
    }
}

fn partition_count(count: i32) -> Result<u32, Fault> {
    let allowed = u32::try_from(count).ok().filter(|count| (1..=MAX_PARTITIONS).contains(count));
    allowed.ok_or_else(|| {
        Fault::new(InvalidPartitions, format!("a topic has 1 to {MAX_PARTITIONS} partitions, not {count}"))
    })
}

fn no_assignments() -> Fault {
    Fault::new(InvalidReplicaAssignment, "partitions cannot be assigned: every broker serves every partition")
}

impl Served for CreateTopicsRequest {
    async fn answer(self, cx: &Context) -> CreateTopicsResponse {
        let (mut finder, deadline) = (Finder::new(cx, RequestTimedOut), deadline_in(self.timeout_ms));
        let mut topics = Vec::new();
        for asked in &self.topics {
            let result = create(cx, &mut finder, asked, self.validate_only, deadline).await;
            topics.push(result.unwrap_or_else(|fault| not_created(&asked.name, &fault)));
        }
        CreateTopicsResponse::default().with_topics(topics)
    }

    fn refused(&self, _: i16, fault: &Fault) -> CreateTopicsResponse {
        CreateTopicsResponse::default().with_topics(self.topics.iter().map(|it| not_created(&it.name, fault)).collect())
    }
}

async fn create(
    cx: &Context,
    finder: &mut Finder<'_>,
    asked: &CreatableTopic,
    is_trial: bool,
    deadline: Instant,
) -> Result<CreatableTopicResult, Fault> {
    let creation = Creation::of(cx, asked)?;
    // Applications make sure of their topics at every start, and a full quota must not stop that.
    finder.catch_up().await?;
    let exists = cx.local.streams.catalog().get(cx.namespace(), creation.name).is_some();
    if exists && cx.access.sees(Act::Describe(creation.name)) {
        return Err(fault(Error::Exists));
    }
    creation.permit(finder).await?;
    let mut result = CreatableTopicResult::default().with_name(asked.name.clone()).with_error_message(None);
    if is_trial {
        drop(reserve(cx, creation.name, creation.partitions, deadline).await?);
    } else {
        result.topic_id = uuid_of(&*creation.commit(cx, deadline).await?);
    }
    let configs = SETTINGS.iter().map(|setting| {
        let config = CreatableTopicConfigs::default().with_name(setting.name.into());
        let value = creation.settings.get(setting).to_owned();
        config.with_value(Some(value.into())).with_config_source(source(&creation.settings, setting))
    });
    let replicas = cx.access.roster().replicas(cx.zone(), creation.name, 0).len();
    let result = result.with_num_partitions(creation.partitions as i32).with_replication_factor(replicas as i16);
    Ok(result.with_configs(Some(configs.collect())))
}

fn not_created(name: &TopicName, fault: &Fault) -> CreatableTopicResult {
    let result = CreatableTopicResult::default().with_name(name.clone());
    result.with_error_code(fault.code()).with_error_message(fault.message())
}

impl Served for CreatePartitionsRequest {
    async fn answer(self, cx: &Context) -> CreatePartitionsResponse {
        let (mut results, deadline) = (Vec::new(), deadline_in(self.timeout_ms));
        for asked in &self.topics {
            results.push(grown(asked, &grow(cx, asked, self.validate_only, deadline).await));
        }
        CreatePartitionsResponse::default().with_results(results)
    }

    fn refused(&self, _: i16, fault: &Fault) -> CreatePartitionsResponse {
        let results = self.topics.iter().map(|asked| grown(asked, &Err(fault.clone())));
        CreatePartitionsResponse::default().with_results(results.collect())
    }
}

async fn grow(cx: &Context, asked: &CreatePartitionsTopic, is_trial: bool, deadline: Instant) -> Result<(), Fault> {
    if asked.assignments.as_ref().is_some_and(|assignments| !assignments.is_empty()) {
        return Err(no_assignments());
    }
    let (name, count) = (asked.name.as_str(), partition_count(asked.count)?);
    loop {
        let mut finder = Finder::new(cx, RequestTimedOut);
        let had = finder.topic(Act::Describe, name, Some(asked.count - 1)).await?.partitions;
        if count <= had {
            return Err(Fault::new(
                InvalidPartitions,
                format!("the topic has {had} partitions, and can only gain more"),
            ));
        }
        finder.permit(Act::Grow { topic: name, added_partitions: count - had }).await?;
        let guard = reserve(cx, name, count - had, deadline).await?;
        if is_trial {
            return Ok(());
        }
        let growing = cx.local.streams.catalog().update(cx.namespace(), name, guard, |_, partitions| {
            if std::mem::replace(partitions, count) == had { Ok(()) } else { Err(Error::Superseded) }
        });
        match before(deadline, growing).await {
            Err(Error::Superseded) => {}
            Err(error) => return Err(fault(error)),
            Ok(_) => break,
        }
    }
    cx.access.changed("CreatePartitions", name).await;
    Ok(())
}

fn grown(asked: &CreatePartitionsTopic, outcome: &Result<(), Fault>) -> CreatePartitionsTopicResult {
    let mut result = CreatePartitionsTopicResult::default().with_name(asked.name.clone());
    (result.error_code, result.error_message) = told(outcome);
    result
}
