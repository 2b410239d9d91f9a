//! From policies to where a topic's ledgers go.

use geminga_admin::policies::{Policies, keys};
use geminga_ledger::Policy;
use geminga_model::{Groups, NamespaceName};
use geminga_topic::TopicConfig;

use super::Catalog;
use super::records::{Record, namespace_key};

pub(super) fn of(policies: &Policies, defaults: &TopicConfig) -> Policy {
    let quorum = policies.get(&keys::PERSISTENCE).and_then(|persistence| persistence.quorum().ok());
    Policy {
        quorum: quorum.unwrap_or(defaults.placement.quorum).within(policies.bookie_groups()),
        ..defaults.placement
    }
}

/// The namespace at the start of what a topic's key names.
fn namespace_of(name: &str) -> Option<NamespaceName> {
    let mut parts = name.split('/');
    NamespaceName::new(parts.next()?, parts.next()?).ok()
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
                let Some(name) = key.splitn(3, '/').nth(2) else { continue };
                let placement = match record {
                    Record::Namespace(namespace) => self.placement(&namespace.policies),
                    Record::TopicPolicies(own) if own.get(&keys::PERSISTENCE).is_some() => {
                        let groups = match namespace_of(name).and_then(|it| records.get(&namespace_key(&it))) {
                            Some((Record::Namespace(namespace), _)) => namespace.policies.bookie_groups(),
                            _ => Groups::DEFAULT,
                        };
                        let placement = self.placement(own);
                        Policy { quorum: placement.quorum.within(groups), ..placement }
                    }
                    _ => continue,
                };
                if placement != self.defaults.placement {
                    placements.push((name.to_owned(), placement));
                }
            }
        });
        placements
    }
}
