//! A node's zone: given, or on request read from its Kubernetes node or from EC2. No address has a default.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use geminga_model::check_label;
use geminga_node::{Dialer, http_client};
use http::{Request, StatusCode, Uri, request};

use crate::commands::kube::{Api, Setback, persist};
use crate::values;

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
const EC2_TOKEN_PATH: &str = "/latest/api/token";
const EC2_ZONE_PATH: &str = "/latest/meta-data/placement/availability-zone";
const EC2_TOKEN_SECONDS: u32 = 60;
const EC2_CALL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Source {
    Kubernetes,
    Ec2,
}

#[derive(Clone, Debug)]
struct Endpoint {
    is_tls: bool,
    address: String,
}

#[derive(Clone, Debug, clap::Args)]
pub struct ZoneArgs {
    /// Availability zone that this node stands in
    #[arg(long, value_parser = values::label("zone"), required_unless_present = "zone_from")]
    zone: Option<String>,
    /// In place of --zone, ask --metadata-url for it at the start
    #[arg(long, value_name = "SOURCE", conflicts_with = "zone")]
    zone_from: Option<Source>,
    /// For --zone-from: Kubernetes' API server, or EC2's instance metadata service. It has no default
    #[arg(long, value_name = "URL", value_parser = endpoint)]
    metadata_url: Option<Endpoint>,
    /// For --zone-from: fail if there is no answer for this long
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    metadata_patience: Duration,
    /// For --zone-from kubernetes: the machine that this pod runs on, its spec.nodeName
    #[arg(long, value_name = "NAME", value_parser = values::host)]
    kubernetes_node: Option<String>,
    /// For --zone-from kubernetes: the directory with a `token` and `ca.crt`
    #[arg(long, value_name = "DIR", default_value = "/var/run/secrets/kubernetes.io/serviceaccount")]
    service_account: PathBuf,
    #[arg(skip)]
    found: OnceLock<String>,
}

impl ZoneArgs {
    /// # Panics
    /// If the zone is to be asked for, before [`Self::find`]. That is a mistake in the program.
    pub fn get(&self) -> &str {
        self.zone.as_ref().or(self.found.get()).expect("the zone has been found")
    }

    /// Asks for the zone, unless it is given. It comes before the role starts.
    pub async fn find(&self) -> anyhow::Result<()> {
        let Some(source) = self.zone_from else { return Ok(()) };
        let Endpoint { is_tls, address } = self
            .metadata_url
            .as_ref()
            .context("--zone-from needs --metadata-url, since no address is contacted unless it is named")?;
        let zone = match source {
            Source::Ec2 => {
                ensure!(!is_tls, "EC2's instance metadata has no TLS: begin --metadata-url with http://");
                persist("the zone", self.metadata_patience, async || of_instance(address).await).await?
            }
            Source::Kubernetes => {
                ensure!(*is_tls, "Kubernetes is sent a token: begin --metadata-url with https://");
                self.of_machine(address).await?
            }
        };
        check_label("zone", &zone).with_context(|| format!("the answer of {address} is no zone"))?;
        tracing::info!("this node is in the zone {zone}, says {address}");
        self.found.get_or_init(|| zone);
        Ok(())
    }

    async fn of_machine(&self, address: &str) -> anyhow::Result<String> {
        let name = self.kubernetes_node.as_ref().context("--zone-from kubernetes needs --kubernetes-node")?;
        let api = Api::new(address, &self.service_account, "", "").context("--service-account")?;
        let machine = persist("the zone", self.metadata_patience, async || api.node(name).await).await?;
        match machine.label(ZONE_LABEL) {
            "" => bail!("the Kubernetes node {name} has no label {ZONE_LABEL}: label it, or give --zone"),
            zone => Ok(zone.to_owned()),
        }
    }
}

/// By version 2 of the service, which takes a token of its own making.
async fn of_instance(address: &str) -> Result<String, Setback> {
    let for_token = Request::put(EC2_TOKEN_PATH).header("x-aws-ec2-metadata-token-ttl-seconds", EC2_TOKEN_SECONDS);
    let token = ask(address, for_token.header(http::header::CONTENT_LENGTH, 0)).await?;
    ask(address, Request::get(EC2_ZONE_PATH).header("x-aws-ec2-metadata-token", token)).await
}

async fn ask(address: &str, request: request::Builder) -> Result<String, Setback> {
    let request = request.body(Bytes::new()).with_context(|| format!("{address} is not EC2's instance metadata"))?;
    let (path, dialer) = (request.uri().to_string(), Dialer::direct());
    let answer = tokio::time::timeout(EC2_CALL_TIMEOUT, http_client::send(&dialer, address, request)).await;
    let response = answer.unwrap_or_else(|late| Err(late.into())).map_err(|cause| {
        Setback::Passing(format!("no answer from {address}: {cause}; in a container, the hop limit must be 2 or more"))
    })?;
    let cause = format!("{address} answers {} for {path}", response.status());
    match response.status() {
        StatusCode::OK => Ok(String::from_utf8_lossy(response.body()).trim().to_owned()),
        status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => Err(Setback::Passing(cause)),
        _ => Err(Setback::Lasting(anyhow!("{cause}; turn the instance's metadata on, or give --zone"))),
    }
}

fn endpoint(text: &str) -> Result<Endpoint, &'static str> {
    let read = |url: Uri| {
        let is_tls = [("http", false), ("https", true)].iter().find(|it| Some(it.0) == url.scheme_str())?.1;
        let authority = url.authority().filter(|_| url.path() == "/" && url.query().is_none())?;
        let usual_port = if is_tls { 443 } else { 80 };
        let address = values::address(authority.as_str());
        Some(Endpoint {
            is_tls,
            address: address.or_else(|_| values::address(&format!("{authority}:{usual_port}"))).ok()?,
        })
    };
    text.trim().parse().ok().and_then(read).ok_or("write http://HOST[:PORT] or https://HOST[:PORT], with no path")
}

#[test]
fn a_url_is_a_scheme_and_a_host_and_perhaps_a_port() {
    for (url, address) in [("http://a", "a:80"), ("https://a/", "a:443"), ("http://[::1]:81", "[::1]:81")] {
        assert_eq!(endpoint(url).unwrap().address, address);
    }
    for url in ["", "a:80", "ftp://a", "http://a/latest", "http://a?b", "http://me@a", "http://a:99999"] {
        assert!(endpoint(url).is_err(), "{url}");
    }
}
