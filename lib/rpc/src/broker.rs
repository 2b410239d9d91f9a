//! What brokers ask of each other.

tonic::include_proto!("geminga.broker");

/// The metastore keys of [`Registration`]s, numbered by session.
pub const REGISTRATION_PREFIX: &str = "live/brokers/";

impl Registration {
    /// Its URL for Pulsar's clients without TLS, and that for those with it.
    pub fn service_urls(&self) -> (Option<&str>, Option<&str>) {
        by_kind(&self.service_url, "pulsar+ssl://", self.plain_service_url.as_deref())
    }

    /// The same for HTTP.
    pub fn http_urls(&self) -> (Option<&str>, Option<&str>) {
        by_kind(&self.http_url, "https://", self.plain_http_url.as_deref())
    }
}

fn by_kind<'a>(url: &'a str, tls_scheme: &str, plain: Option<&'a str>) -> (Option<&'a str>, Option<&'a str>) {
    if url.starts_with(tls_scheme) { (plain, Some(url)) } else { (Some(url), None) }
}
