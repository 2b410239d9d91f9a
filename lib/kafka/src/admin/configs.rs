//! Describing and changing a topic's settings.

use std::collections::HashSet;

use geminga_meta::Txn;
use geminga_stream::{Error, SETTINGS, Setting, Settings};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
    incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use super::fault;
use crate::Act;
use crate::context::{Context, Served};
use crate::fault::{Fault, told};
use crate::topics::{Finder, before, deadline_in};

// Kinds of resource.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
// Where a value comes from.
const SET_FOR_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;
// Types of value.
const STRING: i8 = 2;
const LONG: i8 = 5;
// What an incremental change does.
const SET: i8 = 0;
const DELETE: i8 = 1;

/// These requests name no timeout. Clients give up after 30 s.
const TIMEOUT_MS: i32 = 20_000;

pub(super) fn source(settings: &Settings, setting: &Setting) -> i8 {
    if settings.is_set(setting) { SET_FOR_TOPIC } else { DEFAULT }
}

pub(super) fn set(settings: &mut Settings, name: &str, value: Option<&str>) -> Result<(), Fault> {
    settings.set(name, value).map_err(|why| Fault::new(InvalidConfig, why))
}

fn only_topics() -> Fault {
    Fault::new(InvalidRequest, "only topics have settings here; a broker's are its flags")
}

impl Served for DescribeConfigsRequest {
    async fn answer(self, cx: &Context) -> DescribeConfigsResponse {
        let (mut finder, mut seen, mut results) = (Finder::new(cx, RequestTimedOut), HashSet::new(), Vec::new());
        // A change that was made through another broker should show. What is in memory is better than nothing.
        _ = finder.catch_up().await;
        for asked in &self.resources {
            if !seen.insert((asked.resource_type, &asked.resource_name)) {
                continue;
            }
            let configs = match asked.resource_type {
                TOPIC => {
                    let topic = finder.topic(Act::Describe, &asked.resource_name, None).await;
                    topic.map(|topic| listed(&self, asked, &topic.settings))
                }
                BROKER => Ok(Vec::new()),
                _ => Err(only_topics()),
            };
            results.push(described(asked, configs));
        }
        DescribeConfigsResponse::default().with_results(results)
    }

    fn refused(&self, _: i16, fault: &Fault) -> DescribeConfigsResponse {
        let results = self.resources.iter().map(|asked| described(asked, Err(fault.clone())));
        DescribeConfigsResponse::default().with_results(results.collect())
    }
}

fn listed(
    request: &DescribeConfigsRequest,
    asked: &DescribeConfigsResource,
    settings: &Settings,
) -> Vec<DescribeConfigsResourceResult> {
    let names = asked.configuration_keys.as_deref().unwrap_or_default();
    let wanted = SETTINGS.iter().filter(|setting| names.is_empty() || names.iter().any(|name| name == setting.name));
    let list = |setting: &Setting| {
        let (value, source) = (StrBytes::from(settings.get(setting).to_owned()), source(settings, setting));
        let synonym = |value, source| {
            DescribeConfigsSynonym::default().with_name(setting.name.into()).with_value(Some(value)).with_source(source)
        };
        let own = (source == SET_FOR_TOPIC).then(|| synonym(value.clone(), source));
        let synonyms = own.into_iter().chain([synonym(setting.default.into(), DEFAULT)]);
        DescribeConfigsResourceResult::default()
            .with_name(setting.name.into())
            .with_value(Some(value))
            .with_config_source(source)
            .with_config_type(if setting.is_number() { LONG } else { STRING })
            .with_synonyms(synonyms.filter(|_| request.include_synonyms).collect())
            .with_documentation(request.include_documentation.then(|| setting.about.into()))
    };
    wanted.map(list).collect()
}

fn described(
    asked: &DescribeConfigsResource,
    configs: Result<Vec<DescribeConfigsResourceResult>, Fault>,
) -> DescribeConfigsResult {
    let mut result = DescribeConfigsResult::default().with_resource_type(asked.resource_type);
    (result.error_code, result.error_message) = told(&configs);
    result.with_resource_name(asked.resource_name.clone()).with_configs(configs.unwrap_or_default())
}

/// One request's changes to settings.
struct Alteration<'a> {
    cx: &'a Context,
    finder: Finder<'a>,
    request: &'static str,
    is_trial: bool,
    deadline: Instant,
}

impl<'a> Alteration<'a> {
    fn new(cx: &'a Context, request: &'static str, is_trial: bool) -> Self {
        Self { cx, finder: Finder::new(cx, RequestTimedOut), request, is_trial, deadline: deadline_in(TIMEOUT_MS) }
    }

    /// All of a topic's changes are made, or none.
    async fn apply(
        &mut self,
        kind: i8,
        name: &str,
        edit: impl Fn(&mut Settings) -> Result<(), Fault> + Sync,
    ) -> Result<(), Fault> {
        if kind != TOPIC {
            return Err(only_topics());
        }
        edit(&mut self.finder.topic(Act::Alter, name, None).await?.settings.clone())?;
        if !self.is_trial {
            let altering =
                self.cx.local.streams.catalog().update(self.cx.namespace(), name, Txn::new(), |settings, _| {
                    edit(settings).map_err(|fault| Error::Invalid(fault.text.to_string()))
                });
            before(self.deadline, altering).await.map_err(fault)?;
            self.cx.access.changed(self.request, name).await;
        }
        Ok(())
    }
}

/// The two requests' results are types of their own with the same fields.
macro_rules! altered {
    ($module:ident, $asked:expr, $outcome:expr) => {{
        let mut result = $module::AlterConfigsResourceResponse::default().with_resource_type($asked.resource_type);
        (result.error_code, result.error_message) = told::<()>(&$outcome);
        result.with_resource_name($asked.resource_name.clone())
    }};
}

impl Served for AlterConfigsRequest {
    /// A setting that it does not name gets its default back.
    async fn answer(self, cx: &Context) -> AlterConfigsResponse {
        let (mut alteration, mut responses) = (Alteration::new(cx, "AlterConfigs", self.validate_only), Vec::new());
        for asked in &self.resources {
            let replace = |settings: &mut Settings| {
                *settings = Settings::default();
                asked.configs.iter().try_for_each(|config| set(settings, &config.name, config.value.as_deref()))
            };
            let outcome = alteration.apply(asked.resource_type, &asked.resource_name, replace).await;
            responses.push(altered!(alter_configs_response, asked, outcome));
        }
        AlterConfigsResponse::default().with_responses(responses)
    }

    fn refused(&self, _: i16, fault: &Fault) -> AlterConfigsResponse {
        let responses = self.resources.iter().map(|asked| altered!(alter_configs_response, asked, Err(fault.clone())));
        AlterConfigsResponse::default().with_responses(responses.collect())
    }
}

impl Served for IncrementalAlterConfigsRequest {
    async fn answer(self, cx: &Context) -> IncrementalAlterConfigsResponse {
        let mut alteration = Alteration::new(cx, "IncrementalAlterConfigs", self.validate_only);
        let mut response = IncrementalAlterConfigsResponse::default();
        for asked in &self.resources {
            let change = |settings: &mut Settings| {
                asked.configs.iter().try_for_each(|config| match (config.config_operation, config.value.as_deref()) {
                    (SET, value @ Some(_)) => set(settings, &config.name, value),
                    (DELETE, _) => set(settings, &config.name, None),
                    _ => Err(Fault::new(InvalidConfig, "a setting can be given a value or deleted: none is a list")),
                })
            };
            let outcome = alteration.apply(asked.resource_type, &asked.resource_name, change).await;
            response.responses.push(altered!(incremental_alter_configs_response, asked, outcome));
        }
        response
    }

    fn refused(&self, _: i16, fault: &Fault) -> IncrementalAlterConfigsResponse {
        let failed =
            self.resources.iter().map(|it| altered!(incremental_alter_configs_response, it, Err(fault.clone())));
        IncrementalAlterConfigsResponse::default().with_responses(failed.collect())
    }
}
