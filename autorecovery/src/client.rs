//! A client of the routes that a broker serves.

use std::io::ErrorKind;
use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;
use geminga_node::{Dialer, http_client};
use http::{Method, Request, Response, StatusCode, Uri, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use crate::answers::{API_PATH, Refusal};
use crate::reports::{Check, Decommission, Status};
use crate::{Error, Loss, Settings, SettingsChange};

/// An audit asks about every ledger, and may have to wait for the one before it.
const AUDIT_TIMEOUT: Duration = Duration::from_secs(600);
const SETTINGS_TIMEOUT: Duration = Duration::from_secs(30);

/// Parsed from a broker's admin URL.
#[derive(Clone, Debug)]
pub struct Client {
    address: String,
    is_tls: bool,
    dialer: Dialer,
}

impl FromStr for Client {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self, Error> {
        let is_tls = url.starts_with("https://");
        let is_bare =
            |uri: &Uri| (is_tls || uri.scheme_str() == Some("http")) && uri.path() == "/" && uri.query().is_none();
        let address = url.parse::<Uri>().ok().filter(is_bare).and_then(|uri| {
            let (authority, host) = (uri.authority()?.as_str(), uri.host().filter(|host| !host.is_empty())?);
            let port = if authority == host { if is_tls { 443 } else { 80 } } else { uri.port_u16()? };
            (!authority.contains('@')).then(|| format!("{host}:{port}"))
        });
        let address = address.ok_or_else(|| Error::Invalid("write http://HOST:PORT, or https://HOST:PORT".into()))?;
        Ok(Self { address, is_tls, dialer: Dialer::direct().for_scheme(is_tls) })
    }
}

impl Client {
    /// With that dialer's authorities and credentials.
    pub fn dialing(self, dialer: Dialer) -> Self {
        Self { dialer: dialer.for_scheme(self.is_tls), ..self }
    }

    pub async fn status(&self) -> Result<Status, Error> {
        self.call(Method::GET, "status", Bytes::new(), AUDIT_TIMEOUT).await
    }

    pub async fn check(&self, losses: &[Loss]) -> Result<Check, Error> {
        let losses: Vec<_> = losses.iter().map(Loss::to_string).collect();
        let path = format!("check?without={}", utf8_percent_encode(&losses.join(","), NON_ALPHANUMERIC));
        self.call(Method::GET, &path, Bytes::new(), AUDIT_TIMEOUT).await
    }

    /// Returns the settings as they are afterwards.
    pub async fn set(&self, change: SettingsChange) -> Result<Settings, Error> {
        let body = serde_json::to_vec(&change).map_err(|cause| Error::Invalid(cause.to_string()))?;
        self.call(Method::POST, "autorecovery", body.into(), SETTINGS_TIMEOUT).await
    }

    pub async fn decommission(&self, bookie: &str, force: bool) -> Result<Decommission, Error> {
        self.about_bookie(Method::PUT, bookie, &format!("?force={force}")).await
    }

    pub async fn decommission_progress(&self, bookie: &str) -> Result<Decommission, Error> {
        self.about_bookie(Method::GET, bookie, "").await
    }

    pub async fn cancel_decommission(&self, bookie: &str) -> Result<Decommission, Error> {
        self.about_bookie(Method::DELETE, bookie, "").await
    }

    async fn about_bookie(&self, method: Method, bookie: &str, query: &str) -> Result<Decommission, Error> {
        let path = format!("bookies/{}/decommission{query}", utf8_percent_encode(bookie, NON_ALPHANUMERIC));
        self.call(method, &path, Bytes::new(), AUDIT_TIMEOUT).await
    }

    /// A request to any route of the broker, and its answer, whatever the status.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        limit: Duration,
    ) -> Result<Response<Bytes>, Error> {
        let address = &self.address;
        let request = Request::builder().method(method).uri(path);
        let request = request.header(header::CONTENT_TYPE, "application/json").body(body);
        let request = request.map_err(|cause| Error::Invalid(cause.to_string()))?;
        let answer = tokio::time::timeout(limit, http_client::send(&self.dialer, address, request)).await;
        answer.unwrap_or_else(|late| Err(late.into())).map_err(|cause| match cause.kind() {
            ErrorKind::InvalidData if self.is_tls => Error::Invalid(format!(
                "TLS with {address} has failed: {cause}; give --tls-ca the authority of its certificate and use a name that is in it, or write http:// if it has none"
            )),
            _ => Error::Unavailable(format!("no answer from {address}: {cause}; give --admin-url a running broker's URL")),
        })
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        limit: Duration,
    ) -> Result<T, Error> {
        let address = &self.address;
        let response = self.send(method, &format!("{API_PATH}/{path}"), body, limit).await?;
        let (status, body) = (response.status(), response.body());
        let foreign = || Error::Invalid(format!("{address} answers {status}, and not as a Geminga broker does"));
        if status.is_success() {
            return serde_json::from_slice(body).map_err(|_| foreign());
        }
        let Refusal { reason } = serde_json::from_slice(body).map_err(|_| foreign())?;
        Err(match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Error::Refused(format!("{reason}; see --token-file")),
            StatusCode::NOT_FOUND => Error::NotFound(reason),
            StatusCode::CONFLICT => Error::Refused(reason),
            status if status.is_server_error() => Error::Unavailable(reason),
            _ => Error::Invalid(reason),
        })
    }
}
