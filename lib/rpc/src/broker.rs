//! What brokers ask of each other.

tonic::include_proto!("geminga.broker");

/// The metastore keys of [`Registration`]s, numbered by session.
pub const REGISTRATION_PREFIX: &str = "live/brokers/";
const MAX_QUOTED_CHARS: usize = 256;

/// A URL for clients without TLS, and one for those with it.
pub type Urls<'a> = (Option<&'a str>, Option<&'a str>);

impl Registration {
    /// Its URLs for Pulsar's clients.
    pub fn service_urls(&self) -> Urls<'_> {
        by_kind(&self.service_url, "pulsar+ssl://", self.plain_service_url.as_deref())
    }

    /// The same for HTTP.
    pub fn http_urls(&self) -> Urls<'_> {
        by_kind(&self.http_url, "https://", self.plain_http_url.as_deref())
    }

    /// Its URLs for Pulsar's clients and for HTTP at a listener; at its own address if the name is empty.
    pub fn urls_at(&self, listener: &str) -> Result<(Urls<'_>, Urls<'_>), String> {
        if listener.is_empty() {
            return Ok((self.service_urls(), self.http_urls()));
        }
        let Some(it) = self.listeners.iter().find(|it| it.name == listener) else {
            let names: Vec<_> = self.listeners.iter().map(|it| it.name.as_str()).collect();
            let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            let asked: String = listener.chars().take(MAX_QUOTED_CHARS).collect();
            return Err(format!("broker {} has no listener named {asked:?}; it has {known}", self.name));
        };
        let pulsar = (it.service_url.as_deref(), it.service_url_tls.as_deref());
        Ok((pulsar, (it.http_url.as_deref(), it.http_url_tls.as_deref())))
    }

    /// Its address for a Kafka client that came to a listener's port, or else to one with or without TLS.
    pub fn kafka_address_at(&self, listener: Option<&str>, is_tls: bool) -> Option<&str> {
        match listener {
            Some(name) => self.kafka_listeners.iter().find(|it| it.name == name).map(|it| it.address.as_str()),
            None if is_tls == self.service_urls().1.is_some() => self.kafka_address.as_deref(),
            None => self.plain_kafka_address.as_deref().filter(|_| !is_tls),
        }
    }

    pub fn has_listener(&self, listener: &str) -> bool {
        listener.is_empty() || self.listeners.iter().any(|it| it.name == listener)
    }
}

fn by_kind<'a>(url: &'a str, tls_scheme: &str, plain: Option<&'a str>) -> Urls<'a> {
    if url.starts_with(tls_scheme) { (plain, Some(url)) } else { (Some(url), None) }
}
