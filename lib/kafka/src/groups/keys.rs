//! Where groups lie in the metastore.

use geminga_meta::{Error, KeyValue, Txn, Version};
use geminga_model::NamespaceName;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

pub const ROOT: &str = "groups/";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// All that a namespace's groups store is under this, and is valid in any cluster that has its topics' ids.
pub fn prefix(namespace: &NamespaceName) -> String {
    format!("{ROOT}{namespace}/")
}

/// The namespace of any key under [`ROOT`].
pub fn namespace_of(stored: &KeyValue) -> Result<NamespaceName, Error> {
    let mut parts = stored.key.split('/').skip(1);
    let (tenant, namespace) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    NamespaceName::new(tenant, namespace).map_err(|cause| stored.corrupt(cause))
}

pub fn records(namespace: &NamespaceName) -> String {
    format!("{}records/", prefix(namespace))
}

/// The group whose record this is.
pub fn name_of(record: &KeyValue) -> String {
    percent_decode_str(record.key.rsplit('/').next().unwrap_or_default()).decode_utf8_lossy().into_owned()
}

/// One group's keys.
#[derive(Clone)]
pub struct Keys {
    pub sealed: String,
    pub record: String,
    /// Then `<topic>/<partition>`.
    pub offsets: String,
}

impl Keys {
    pub fn new(namespace: &NamespaceName, group: &str) -> Self {
        let group = utf8_percent_encode(group, ESCAPED);
        Self {
            sealed: geminga_stream::keys::sealed(namespace),
            record: format!("{}{group}", records(namespace)),
            offsets: format!("{}offsets/{group}/", prefix(namespace)),
        }
    }

    /// How every write starts. Whoever takes a group over rewrites its record first, and so bars the one before.
    pub fn fence(&self, version: Version) -> Txn {
        Txn::new().if_absent(&self.sealed).if_version(&self.record, version)
    }

    pub fn removal(&self) -> Txn {
        Txn::new().delete(&self.record).delete_prefix(&self.offsets)
    }

    pub fn topic(&self, topic: &str) -> String {
        format!("{}{topic}/", self.offsets)
    }

    pub fn offset(&self, topic: &str, partition: i32) -> String {
        format!("{}{topic}/{partition}", self.offsets)
    }

    pub fn partition_of(&self, offset: &KeyValue) -> Result<(String, i32), Error> {
        let parts = offset.key.strip_prefix(&self.offsets).and_then(|rest| rest.rsplit_once('/'));
        let parsed = parts.and_then(|(topic, partition)| Some((topic.to_owned(), partition.parse().ok()?)));
        parsed.ok_or_else(|| offset.corrupt("its key names no partition"))
    }
}
