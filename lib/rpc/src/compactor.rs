//! How a compactor makes itself known.

/// The metastore keys of [`Registration`]s, numbered by session.
pub const REGISTRATION_PREFIX: &str = "live/compactors/";

#[derive(Clone, PartialEq, prost::Message)]
pub struct Registration {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub zone: String,
    #[prost(string, tag = "3")]
    pub rack: String,
    /// The `host:port` of its metrics, unless those are a broker's too.
    #[prost(string, optional, tag = "4")]
    pub http_address: Option<String>,
}
