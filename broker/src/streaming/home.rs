//! Which cluster serves a namespace's stream topics. They move in the same commit as its catalog.

use std::sync::Arc;

use geminga_gateway::Gateway;
use geminga_migrate::Stage;
use geminga_model::NamespaceName;
use geminga_topic::Error;

use crate::service::Shared;

impl Shared {
    /// The other cluster, if it is not this one. It is asked for every request.
    pub(crate) async fn streams_abroad(&self, namespace: &NamespaceName) -> Result<Option<Arc<Gateway>>, Error> {
        // Memory may trail the handover by a moment, in which the seal bars every write.
        match self.catalog.passage(namespace).map(|passage| passage.stage) {
            Some(Stage::Switching | Stage::Closing) => Ok(None),
            _ => self.namespace_abroad(namespace).await,
        }
    }
}
