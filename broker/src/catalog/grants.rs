//! What the catalog grants to roles.

use geminga_admin::policies::{Key, Policies, keys};
use geminga_auth::{Action, Caller, Denied, Grants, Need};
use geminga_model::{NamespaceName, TopicName};
use serde_json::Value;

use super::Catalog;
use super::records::{self, Record};
use crate::service::Shared;

/// What a policy that maps names to lists has for one name.
fn listed<'a, T>(policies: &'a Policies, key: &Key<T>, name: &str) -> &'a [Value] {
    policies.0.get(key.name).and_then(|lists| lists.get(name)?.as_array()).map_or(&[], Vec::as_slice)
}

fn allows(policies: &Policies, role: &str, action: Action) -> bool {
    let action = match action {
        Action::Produce => "produce",
        Action::Consume => "consume",
    };
    listed(policies, &keys::PERMISSIONS, role).iter().any(|granted| granted == action)
}

impl Grants for Catalog {
    fn is_tenant_admin(&self, tenant: &str, role: &str) -> bool {
        let record = self.record(&records::tenant_key(tenant));
        matches!(record, Some((Record::TenantAdmins(admins), _)) if admins.iter().any(|admin| admin == role))
    }

    fn in_namespace(&self, namespace: &NamespaceName, role: &str, action: Action) -> bool {
        self.namespace(namespace).is_ok_and(|(namespace, _)| allows(&namespace.policies, role, action))
    }

    fn on_topic(&self, topic: &TopicName, role: &str, action: Action) -> bool {
        let record = self.record(&records::topic_policies_key(topic));
        matches!(record, Some((Record::TopicPolicies(own), _)) if allows(&own, role, action))
    }

    fn bars(&self, namespace: &NamespaceName, subscription: &str, role: &str) -> bool {
        let Ok((namespace, _)) = self.namespace(namespace) else { return true };
        let users = listed(&namespace.policies, &keys::SUBSCRIPTION_PERMISSIONS, subscription);
        let needs_prefix = namespace.policies.0.get(keys::SUBSCRIPTION_AUTH_MODE.name).is_some_and(|it| it == "Prefix");
        !users.is_empty() && !users.iter().any(|user| user == role) || needs_prefix && !subscription.starts_with(role)
    }
}

impl Shared {
    /// By what this broker has heard so far.
    pub(crate) fn check(&self, caller: &Caller, need: &Need) -> Result<(), Denied> {
        self.config.guard.check(caller, need, &self.catalog)
    }

    /// The same; but a grant that another broker has just confirmed counts.
    pub(crate) async fn permit(&self, caller: &Caller, need: &Need) -> Result<(), Denied> {
        if self.check(caller, need).is_err() {
            self.refresh().await;
            return self.check(caller, need);
        }
        Ok(())
    }
}
