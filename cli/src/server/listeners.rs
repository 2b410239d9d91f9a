//! Named listeners: the addresses at which the clients of other networks reach a server.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{bail, ensure};
use axum::Router;
use axum::extract::Request;
use axum::middleware::map_request;
use geminga_broker::{AdvertisedListener, KafkaListener};
use geminga_node::{Listener, address_of};
use http::{HeaderMap, header};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use super::ProcessArgs;
use crate::values;

const MAX_LISTENERS: usize = 16;
const SCHEMES: [&str; 5] = ["pulsar", "pulsar+ssl", "http", "https", "kafka"];
const KAFKA: usize = 4;
const LOOKUP_PATH: &str = "/lookup/";
const NAME_HEADER: &str = "x-pulsar-listenername";
const NAME_PARAMETER: &str = "listenerName=";

// The flags of the servers that clients talk to.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Listeners")]
pub struct ListenerArgs {
    /// Addresses for the clients that ask for a listener by name, as in outside:pulsar://broker-1.example.com:6650.
    /// A name may have one each of pulsar://, pulsar+ssl://, http://, https:// and kafka://
    #[arg(long, value_name = "NAME:URL,...", value_delimiter = ',', value_parser = advertisement)]
    advertised_listeners: Vec<Advertisement>,
    /// More ports like --port, whose clients get that listener unless they name another
    #[arg(long, value_name = "NAME=PORT,...", value_delimiter = ',', value_parser = named_port)]
    listener_ports: Vec<(String, u16)>,
    /// More ports like --kafka-port, whose clients get that listener's kafka:// addresses
    #[arg(long, value_name = "NAME=PORT,...", value_delimiter = ',', value_parser = named_port)]
    kafka_listener_ports: Vec<(String, u16)>,
    /// Beside a --kafka-port with TLS, one for Kafka clients without it
    #[arg(long, value_name = "PORT")]
    plain_kafka_port: Option<u16>,
}

#[derive(Clone, Debug)]
struct Advertisement {
    name: String,
    /// Its place in [`SCHEMES`].
    scheme: usize,
    url: String,
}

fn name(text: &str) -> Result<String, String> {
    let is_valid = !text.contains([':', '=']) && geminga_model::check_label("listener", text).is_ok();
    is_valid.then(|| text.to_owned()).ok_or_else(|| "a listener's name has 1 to 255 letters, digits and - _ .".into())
}

fn advertisement(text: &str) -> Result<Advertisement, String> {
    let parts = text.trim().split_once(':').and_then(|(name, url)| Some((name, url.split_once("://")?)));
    let (given, (scheme, address)) = parts.ok_or("write NAME:URL, such as outside:pulsar://example.com:6650")?;
    let known = SCHEMES.iter().position(|it| scheme.eq_ignore_ascii_case(it));
    let scheme = known.ok_or_else(|| format!("{scheme:?} is not one of {}", SCHEMES.join(", ")))?;
    let url = format!("{}://{}", SCHEMES[scheme], values::address(address.trim_end_matches('/'))?);
    Ok(Advertisement { name: name(given)?, scheme, url })
}

fn named_port(text: &str) -> Result<(String, u16), String> {
    match text.trim().split_once('=').and_then(|(name, port)| Some((name, port.parse().ok()?))) {
        Some((given, port @ 1..)) => Ok((name(given)?, port)),
        _ => Err("write NAME=PORT, such as outside=6651".into()),
    }
}

impl ListenerArgs {
    /// The advertised listeners, in the order given.
    pub fn advertised(&self) -> anyhow::Result<Vec<AdvertisedListener>> {
        let mut all = Vec::<AdvertisedListener>::new();
        for Advertisement { name, scheme, url } in self.advertised_listeners.iter().filter(|it| it.scheme != KAFKA) {
            let index = all.iter().position(|it| it.name == *name).unwrap_or_else(|| {
                all.push(AdvertisedListener { name: name.clone(), ..Default::default() });
                all.len() - 1
            });
            let AdvertisedListener { service_url, service_url_tls, http_url, http_url_tls, .. } = &mut all[index];
            if let Some(first) = [service_url, service_url_tls, http_url, http_url_tls][*scheme].replace(url.clone()) {
                bail!("--advertised-listeners gives {name} both {first} and {url}; a name takes one URL of each kind");
            }
        }
        ensure!(all.len() <= MAX_LISTENERS, "--advertised-listeners has more than {MAX_LISTENERS} names");
        Ok(all)
    }

    /// The same for a broker, which hands them to clients.
    pub fn of_broker(&self, process: &ProcessArgs) -> anyhow::Result<Vec<AdvertisedListener>> {
        let all = self.advertised()?;
        if let Some(it) = all.iter().find(|it| it.service_url.is_none() && it.service_url_tls.is_none()) {
            bail!("--advertised-listeners gives {} no pulsar:// or pulsar+ssl:// URL", it.name);
        }
        for (name, port) in &self.listener_ports {
            let Some(listener) = all.iter().find(|it| it.name == *name) else {
                bail!("--listener-ports names {name}, which --advertised-listeners does not");
            };
            ensure!(
                listener.service_url_tls.is_some() || !process.tls().serves_clients(),
                "--listener-ports {name}={port} takes only TLS, as --port does, and {name} has no pulsar+ssl:// URL"
            );
        }
        Ok(all)
    }

    /// A broker's addresses for Kafka's clients. These cannot name a listener, so each needs a port of its own.
    pub fn for_kafka(&self) -> anyhow::Result<Vec<KafkaListener>> {
        let mut all = Vec::<KafkaListener>::new();
        for Advertisement { name, url, .. } in self.advertised_listeners.iter().filter(|it| it.scheme == KAFKA) {
            ensure!(all.iter().all(|it| it.name != *name), "--advertised-listeners gives {name} two kafka:// URLs");
            ensure!(
                self.kafka_listener_ports.iter().any(|(it, _)| it == name),
                "no Kafka client would get {url}: add --kafka-listener-ports {name}=PORT, and route that address to it"
            );
            all.push(KafkaListener { name: name.clone(), address: address_of(url).to_owned() });
        }
        if let Some((name, _)) =
            self.kafka_listener_ports.iter().find(|(name, _)| all.iter().all(|it| it.name != *name))
        {
            bail!("--kafka-listener-ports names {name}, to which --advertised-listeners gives no kafka:// URL");
        }
        Ok(all)
    }

    /// Binds the port for Kafka's clients, if there is one, and those beside it.
    pub async fn listen_for_kafka(&self, process: &ProcessArgs, port: Option<u16>) -> anyhow::Result<Option<Listener>> {
        let Some(port) = port else {
            ensure!(!self.has_kafka_ports(), "--plain-kafka-port and --kafka-listener-ports need --kafka-port");
            return Ok(None);
        };
        let mut kafka = process.listen("--kafka-port", port).await?;
        if let Some(port) = self.plain_kafka_port {
            let has_tls = process.tls().serves_clients();
            ensure!(has_tls, "--plain-kafka-port is for a server with TLS; without it, use --kafka-port");
            kafka = kafka.with_plain(Some(process.listen("--plain-kafka-port", port).await?));
        }
        let ports = &self.kafka_listener_ports;
        ensure!(ports.len() <= MAX_LISTENERS, "--kafka-listener-ports has more than {MAX_LISTENERS} ports");
        for (name, port) in ports {
            kafka = kafka.with_named(name, process.listen("--kafka-listener-ports", *port).await?);
            tracing::info!("port {port} is for the Kafka clients of the listener {name}");
        }
        Ok(Some(kafka))
    }

    /// Whether it names ports beside `--kafka-port`.
    pub fn has_kafka_ports(&self) -> bool {
        self.plain_kafka_port.is_some() || !self.kafka_listener_ports.is_empty()
    }

    /// Binds the listeners' own ports, beside the one for Pulsar's clients.
    pub async fn listen(&self, process: &ProcessArgs, mut pulsar: Listener) -> anyhow::Result<Listener> {
        ensure!(self.listener_ports.len() <= MAX_LISTENERS, "--listener-ports has more than {MAX_LISTENERS} ports");
        for (name, port) in &self.listener_ports {
            pulsar = pulsar.with_named(name, process.listen("--listener-ports", *port).await?);
            tracing::info!("port {port} is for the clients of the listener {name}");
        }
        for Advertisement { name, url, .. } in &self.advertised_listeners {
            tracing::info!("the listener {name} is at {url}");
        }
        Ok(pulsar)
    }

    /// Puts the listener that an HTTP lookup implies into its query, which goes wherever the request is passed on.
    pub fn imply(&self, routes: Router, http: &Listener) -> Router {
        let (own, plain) = http.http_urls();
        let is_own = |url: &str| address_of(url) == address_of(&own) || Some(url) == plain.as_deref();
        let hosts = self.advertised_listeners.iter().filter(|it| it.url.starts_with("http") && !is_own(&it.url));
        let hosts: Arc<[Advertisement]> = hosts.cloned().collect();
        routes.layer(map_request(move |mut request: Request| {
            let uri = request.uri();
            let is_named = |pair: &str| pair.strip_prefix(NAME_PARAMETER).is_some_and(|name| !name.is_empty());
            let query = uri.query().unwrap_or_default();
            if uri.path().starts_with(LOOKUP_PATH)
                && !query.split('&').any(is_named)
                && let Some(name) = implied(request.headers(), &hosts)
                && let name = percent_encode(name, NON_ALPHANUMERIC)
                && let Ok(uri) = format!("{}?{NAME_PARAMETER}{name}&{query}", uri.path()).parse()
            {
                *request.uri_mut() = uri;
            }
            std::future::ready(request)
        }))
    }
}

/// The listener that Pulsar's header names, or else the only one that is advertised at the address that was dialled.
fn implied<'a>(headers: &'a HeaderMap, hosts: &'a [Advertisement]) -> Option<&'a [u8]> {
    if let Some(name) = headers.get(NAME_HEADER).filter(|name| !name.is_empty()) {
        return Some(name.as_bytes());
    }
    let host = headers.get(header::HOST)?.to_str().ok()?;
    let is_dialled = |it: &&Advertisement| {
        let (address, usual_port) = (address_of(&it.url), if it.url.starts_with("https") { ":443" } else { ":80" });
        [address, address.strip_suffix(usual_port).unwrap_or(address)].iter().any(|it| it.eq_ignore_ascii_case(host))
    };
    let names: BTreeSet<_> = hosts.iter().filter(is_dialled).map(|it| it.name.as_bytes()).collect();
    names.first().copied().filter(|_| names.len() == 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_advertisement_is_a_name_and_a_url_with_a_port() {
        let it = advertisement(" out.1:PULSAR+SSL://[::1]:6651/").unwrap();
        assert_eq!((&*it.name, &*it.url), ("out.1", "pulsar+ssl://[::1]:6651"));
        let bad =
            ["pulsar://a:1", ":pulsar://a:1", "a b:pulsar://a:1", "x:ftp://a:1", "x:pulsar://a", "x:http://a:1/b"];
        assert_eq!(bad.into_iter().find(|text| advertisement(text).is_ok()), None);
    }

    #[test]
    fn a_host_implies_a_listener_only_if_no_other_has_that_address() {
        let hosts =
            ["a:https://one:443", "b:http://two:8080", "c:http://two:8080"].map(|it| advertisement(it).unwrap());
        let at = |host: &str| {
            let headers = HeaderMap::from_iter([(header::HOST, host.parse().unwrap())]);
            implied(&headers, &hosts).map(<[u8]>::to_vec)
        };
        assert_eq!([at("ONE"), at("one:443")], [Some(b"a".to_vec()), Some(b"a".to_vec())]);
        assert_eq!([at("one:80"), at("two:8080")], [None, None]);
    }
}
