//! Where a topic's records are in the metastore.

use geminga_model::{Domain, NamespaceName, TopicName};

/// Every topic has a key under this, which stands for its existence.
pub const LISTING_PREFIX: &str = "topics/";

/// The topics of a namespace, of both domains.
pub fn listing(namespace: &NamespaceName) -> String {
    format!("{LISTING_PREFIX}{namespace}/")
}

/// Exists while the topic does, and is empty while this cluster may serve it. Every write to the topic is
/// conditional on its version.
pub fn record(topic: &TopicName) -> String {
    format!("{}{}/{}", listing(topic.namespace()), topic.domain().as_str(), topic.local())
}

/// The topic of a [`record`] key.
pub fn topic_of(key: &str) -> Option<TopicName> {
    let [tenant, namespace, domain, local] = key.strip_prefix(LISTING_PREFIX)?.splitn(4, '/').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    TopicName::new(domain.parse::<Domain>().ok()?, NamespaceName::new(tenant, namespace).ok()?, local).ok()
}

/// The keys of what a topic holds.
#[derive(Clone, Debug)]
pub(crate) struct Keys {
    pub root: String,
}

impl Keys {
    pub fn of(topic: &TopicName) -> Self {
        Self { root: format!("topic/{}/{}/{}/", topic.namespace(), topic.domain().as_str(), topic.local()) }
    }

    pub fn state(&self) -> String {
        format!("{}state", self.root)
    }

    pub fn dedup(&self) -> String {
        format!("{}dedup", self.root)
    }

    /// Numbered by segment id.
    pub fn segments(&self) -> String {
        format!("{}segments/", self.root)
    }

    /// The same for its trace.
    pub fn trace_segments(&self) -> String {
        format!("{}trace/segments/", self.root)
    }

    /// The totals before the first of those.
    pub fn trace_trimmed(&self) -> String {
        format!("{}trace/trimmed", self.root)
    }

    /// What a topic that is linked with other regions has besides.
    pub fn geo(&self) -> String {
        format!("{}geo", self.root)
    }

    /// Numbered by page.
    pub fn lineage(&self) -> String {
        format!("{}lineage/", self.root)
    }

    /// Numbered by block.
    pub fn due(&self) -> String {
        format!("{}due/", self.root)
    }

    /// Everything about compacted ledgers is under this.
    pub fn compaction(&self) -> String {
        format!("{}compaction/", self.root)
    }

    pub fn compacted(&self) -> String {
        format!("{}published", self.compaction())
    }

    /// Numbered by ledger id.
    pub fn drafts(&self) -> String {
        format!("{}drafts/", self.compaction())
    }

    pub fn cursors(&self) -> String {
        format!("{}cursors/", self.root)
    }

    /// A cursor's record, and the prefix of its numbered pages. No name contains a NUL.
    pub fn cursor(&self, subscription: &str) -> String {
        format!("{}{subscription}\0", self.cursors())
    }
}
