//! What the metastore holds of a group. Nothing in it is tied to a cluster or a broker, so a migration copies it as it is.

use bytes::Bytes;

use super::limits::ACTIVITY_GRAIN_MS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum Phase {
    Empty = 0,
    /// Members must join again.
    Joining = 1,
    /// The generation is fixed, and waits for its leader's assignments.
    Syncing = 2,
    Stable = 3,
}

impl Phase {
    /// As Kafka calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Joining => "PreparingRebalance",
            Self::Syncing => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct GroupRecord {
    #[prost(enumeration = "Phase", tag = "1")]
    pub phase: i32,
    #[prost(int32, tag = "2")]
    pub generation: i32,
    #[prost(string, tag = "3")]
    pub protocol_type: String,
    #[prost(string, tag = "4")]
    pub protocol: String,
    #[prost(string, tag = "5")]
    pub leader: String,
    #[prost(message, repeated, tag = "6")]
    pub members: Vec<MemberRecord>,
    /// When the group last had a member or a commit, to within [`ACTIVITY_GRAIN_MS`].
    #[prost(uint64, tag = "7")]
    pub active_ms: u64,
}

impl GroupRecord {
    /// Members that ended together with their coordinator are removed by nobody, so a reader leaves them out.
    pub fn seen_at(self, now_ms: u64) -> Self {
        let session_ms = self.members.iter().map(|member| member.session_timeout_ms).max().unwrap_or(0);
        if now_ms <= self.active_ms + 2 * (ACTIVITY_GRAIN_MS + session_ms) {
            return self;
        }
        let Self { generation, protocol_type, active_ms, .. } = self;
        Self { generation, protocol_type, active_ms, ..Self::default() }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct MemberRecord {
    #[prost(string, tag = "1")]
    pub id: String,
    /// A static member's `group.instance.id`.
    #[prost(string, optional, tag = "2")]
    pub instance: Option<String>,
    #[prost(string, tag = "3")]
    pub client_id: String,
    #[prost(string, tag = "4")]
    pub host: String,
    #[prost(uint64, tag = "5")]
    pub session_timeout_ms: u64,
    #[prost(uint64, tag = "6")]
    pub rebalance_timeout_ms: u64,
    /// The most wanted first.
    #[prost(message, repeated, tag = "7")]
    pub protocols: Vec<Protocol>,
    #[prost(bytes = "bytes", tag = "8")]
    pub assignment: Bytes,
}

impl MemberRecord {
    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|it| it.name == protocol).map(|it| &it.metadata)
    }

    /// At least what it takes in a record, besides its assignment.
    pub fn bytes(&self) -> usize {
        let protocols: usize = self.protocols.iter().map(|it| 16 + it.name.len() + it.metadata.len()).sum();
        let names = self.id.len() + self.instance.as_ref().map_or(0, String::len) + self.client_id.len();
        64 + names + self.host.len() + protocols
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Protocol {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub metadata: Bytes,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct OffsetRecord {
    /// Another topic of the same name has another id, and the offset does not apply to it.
    #[prost(uint64, tag = "1")]
    pub topic_id: u64,
    #[prost(int64, tag = "2")]
    pub offset: i64,
    #[prost(string, tag = "3")]
    pub metadata: String,
}
