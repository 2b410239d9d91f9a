//! The questions that need no producer or consumer: lookups, partitions, topic lists and schemas.

use super::command::Command;
use crate::proto::*;

impl Command {
    /// The request id of such a question, or of an answer to one.
    pub(crate) fn query_id(&mut self) -> Option<&mut u64> {
        Some(match self {
            Self::Lookup(it) => &mut it.request_id,
            Self::LookupResponse(it) => &mut it.request_id,
            Self::PartitionedMetadata(it) => &mut it.request_id,
            Self::PartitionedMetadataResponse(it) => &mut it.request_id,
            Self::GetTopicsOfNamespace(it) => &mut it.request_id,
            Self::GetTopicsOfNamespaceResponse(it) => &mut it.request_id,
            Self::GetSchema(it) => &mut it.request_id,
            Self::GetSchemaResponse(it) => &mut it.request_id,
            Self::GetOrCreateSchema(it) => &mut it.request_id,
            Self::GetOrCreateSchemaResponse(it) => &mut it.request_id,
            Self::Error(it) => &mut it.request_id,
            _ => return None,
        })
    }

    /// Where such a question says whose it is, when a node passes it on.
    pub fn query_principal(&mut self) -> Option<&mut Option<String>> {
        Some(match self {
            Self::Lookup(it) => &mut it.original_principal,
            Self::PartitionedMetadata(it) => &mut it.original_principal,
            Self::GetTopicsOfNamespace(it) => &mut it.original_principal,
            Self::GetSchema(it) => &mut it.original_principal,
            Self::GetOrCreateSchema(it) => &mut it.original_principal,
            _ => return None,
        })
    }

    /// The reason, if this is the answer to such a question, and says that its asker lacks the right.
    pub fn query_denial(&self) -> Option<&str> {
        let (code, reason) = match self {
            Self::LookupResponse(it) => (it.error(), it.message()),
            Self::PartitionedMetadataResponse(it) => (it.error(), it.message()),
            Self::GetSchemaResponse(it) => (it.error_code(), it.error_message()),
            Self::GetOrCreateSchemaResponse(it) => (it.error_code(), it.error_message()),
            Self::Error(it) => (it.error(), &*it.message),
            _ => return None,
        };
        (code == ServerError::AuthorizationError).then_some(reason)
    }

    /// The namespace that such a question is about, if it names a valid one.
    pub fn query_namespace(&self) -> Option<geminga_model::NamespaceName> {
        let topic = match self {
            Self::GetTopicsOfNamespace(it) => return it.namespace.parse().ok(),
            Self::Lookup(it) => &it.topic,
            Self::PartitionedMetadata(it) => &it.topic,
            Self::GetSchema(it) => &it.topic,
            Self::GetOrCreateSchema(it) => &it.topic,
            _ => return None,
        };
        Some(topic.parse::<geminga_model::TopicName>().ok()?.namespace().clone())
    }

    /// The failure of such a question. It goes inside the typed reply, since some clients match no ERROR to these.
    pub fn query_failure(mut self, code: ServerError, why: String) -> Self {
        let (request_id, error) = (self.query_id().map_or(0, |id| *id), Some(code.into()));
        let message = Some(why.clone());
        match self {
            Self::Lookup(_) => {
                let response = Some(command_lookup_topic_response::LookupType::Failed.into());
                CommandLookupTopicResponse { request_id, response, error, message, ..Default::default() }.into()
            }
            Self::PartitionedMetadata(_) => {
                let response = Some(command_partitioned_topic_metadata_response::LookupType::Failed.into());
                CommandPartitionedTopicMetadataResponse { request_id, response, error, message, partitions: None }
                    .into()
            }
            Self::GetSchema(_) => {
                CommandGetSchemaResponse { request_id, error_code: error, error_message: message, ..Default::default() }
                    .into()
            }
            Self::GetOrCreateSchema(_) => {
                let (error_code, error_message) = (error, message);
                CommandGetOrCreateSchemaResponse { request_id, error_code, error_message, schema_version: None }.into()
            }
            _ => CommandError { request_id, error: code.into(), message: why }.into(),
        }
    }
}

impl CommandLookupTopic {
    /// Makes it ask for this listener, unless it names one.
    pub fn default_to(&mut self, listener: Option<&str>) {
        if self.advertised_listener_name().is_empty() {
            self.advertised_listener_name = listener.map(String::from);
        }
    }

    /// The answer that names a topic's owner, or else a broker to ask next.
    pub fn naming(&self, service_url: &str, is_owner: bool) -> Command {
        self.naming_both((Some(service_url), None), is_owner)
    }

    /// The same, with a broker's URL for clients without TLS, and that for those with it.
    pub fn naming_both(&self, (plain, tls): (Option<&str>, Option<&str>), is_owner: bool) -> Command {
        use command_lookup_topic_response::LookupType::{Connect, Redirect};
        CommandLookupTopicResponse {
            request_id: self.request_id,
            response: Some(if is_owner { Connect } else { Redirect }.into()),
            broker_service_url: plain.map(String::from),
            broker_service_url_tls: tls.map(String::from),
            authoritative: Some(is_owner),
            proxy_through_service_url: Some(false),
            ..Default::default()
        }
        .into()
    }
}

impl CommandConnect {
    pub const MAX_BYTES: usize = 64 << 10;

    /// What every Geminga server says to it.
    pub fn answer(&self, max_message_bytes: usize) -> CommandConnected {
        const PROTOCOL_VERSION: i32 = 21;
        CommandConnected {
            server_version: concat!("Geminga ", env!("CARGO_PKG_VERSION")).into(),
            protocol_version: Some(self.protocol_version().min(PROTOCOL_VERSION)),
            max_message_size: Some(max_message_bytes as i32),
            feature_flags: Some(FeatureFlags {
                supports_get_partitioned_metadata_without_auto_creation: Some(true),
                ..Default::default()
            }),
        }
    }
}
