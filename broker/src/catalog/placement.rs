//! From policies to where a topic's ledgers go.

use geminga_admin::policies::{Policies, keys};
use geminga_ledger::Policy;
use geminga_topic::TopicConfig;

use super::Catalog;
use super::records::Record;

pub(super) fn of(policies: &Policies, defaults: &TopicConfig) -> Policy {
    let quorum = policies.get(&keys::PERSISTENCE).and_then(|persistence| persistence.quorum().ok());
    Policy { quorum: quorum.unwrap_or(defaults.placement.quorum), ..defaults.placement }
}

impl Catalog {
    pub fn placement(&self, policies: &Policies) -> Policy {
        of(policies, &self.defaults)
    }

    /// The default placement, and each other that is set, with the name of its namespace or topic.
    pub fn placements(&self) -> Vec<(String, Policy)> {
        let mut placements = vec![("the brokers' default".to_owned(), self.defaults.placement)];
        self.mirror.read(|records| {
            for (key, (record, _)) in records {
                let policies = match record {
                    Record::Namespace(namespace) => &namespace.policies,
                    Record::TopicPolicies(own) => own,
                    _ => continue,
                };
                let placement = self.placement(policies);
                if placement != self.defaults.placement {
                    placements.extend(key.splitn(3, '/').nth(2).map(|name| (name.to_owned(), placement)));
                }
            }
        });
        placements
    }
}
