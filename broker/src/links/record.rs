//! What Pulsar's fields of a cluster record ask of a link. No error repeats a secret.

use std::path::PathBuf;

use geminga_node::Dialer;
use geminga_node::tls::{Pair, Trust};
use geminga_pulsar::client::ServiceUrl;
use serde_json::Value;

const CA: &str = "brokerClientTrustCertsFilePath";
const CERT: &str = "brokerClientCertificateFilePath";
const KEY: &str = "brokerClientKeyFilePath";
const PEM_INSTEAD: &str = "name PEM files in brokerClientTrustCertsFilePath and the fields beside it";

/// Fields that nothing acts on, each with what to do instead.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("proxyServiceUrl", "give addresses that this region can reach"),
    ("listenerName", "give the URLs of that listener's own ports"),
    ("tlsAllowInsecureConnection", "name the other region's authority in brokerClientTrustCertsFilePath"),
    ("brokerClientTlsEnabledWithKeyStore", PEM_INSTEAD),
    ("brokerClientTlsTrustStore", PEM_INSTEAD),
    ("brokerClientTlsKeyStore", PEM_INSTEAD),
    ("brokerClientSslFactoryPluginParams", PEM_INSTEAD),
];

pub(super) struct Ends {
    pub service_url: ServiceUrl,
    /// Messages can do without them, and metadata cannot.
    pub http_hosts: Result<Vec<String>, String>,
    is_tls: bool,
    ca: Option<PathBuf>,
    certificate: Option<Pair>,
    token: Option<Token>,
}

enum Token {
    Text(String),
    File(PathBuf),
}

impl Ends {
    pub fn certificate_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.ca.iter().chain(self.certificate.iter().flat_map(|pair| [&pair.cert, &pair.key]))
    }

    /// Gives a dialer the link's TLS and credentials.
    pub fn secure(&self, mut dialer: Dialer) -> Result<Dialer, geminga_node::Error> {
        if self.is_tls {
            dialer = dialer.as_client(Trust::load(self.ca.as_deref(), self.certificate.as_ref())?);
        }
        match &self.token {
            Some(Token::Text(token)) => Ok(dialer.with_token(token.clone())),
            Some(Token::File(path)) => dialer.with_token_file(path.clone()),
            None => Ok(dialer),
        }
    }
}

pub(super) fn read(record: &Value) -> Result<Ends, String> {
    let text = |field: &str| record[field].as_str().map(str::trim).filter(|text| !text.is_empty());
    if let Some((field, remedy)) = UNSUPPORTED.iter().find(|it| text(it.0).is_some() || record[it.0] == true) {
        return Err(format!("Geminga does not support {field}: {remedy}"));
    }
    if text("brokerClientSslFactoryPlugin").is_some_and(|plugin| !plugin.ends_with(".DefaultPulsarSslFactory")) {
        return Err(format!("Geminga does not support brokerClientSslFactoryPlugin: {PEM_INSTEAD}"));
    }
    let mut certificate = match (text(CERT), text(KEY)) {
        (Some(cert), Some(key)) => Some(Pair { cert: cert.into(), key: key.into() }),
        (None, None) => None,
        _ => return Err(format!("{CERT} and {KEY} go together")),
    };
    let plugin = text("authenticationPlugin").and_then(|class| class.rsplit('.').next());
    let token = match (plugin, text("authenticationParameters")) {
        (None | Some("AuthenticationDisabled"), None) => None,
        (Some("AuthenticationToken" | "token"), Some(parameters)) => Some(token(parameters)?),
        (Some("AuthenticationTls" | "tls"), Some(parameters)) => {
            certificate = Some(pair(parameters)?);
            None
        }
        (Some("AuthenticationTls" | "tls"), None) if certificate.is_some() => None,
        (Some("AuthenticationToken" | "token" | "AuthenticationTls" | "tls"), None) | (None, Some(_)) => {
            return Err("authenticationPlugin and authenticationParameters go together".into());
        }
        _ => return Err("authenticationPlugin must be Pulsar's AuthenticationToken or AuthenticationTls".into()),
    };
    let (is_tls, ca) = (record["brokerClientTlsEnabled"] == true, text(CA).map(PathBuf::from));
    if !is_tls && (ca.is_some() || certificate.is_some()) {
        return Err("it names certificates, so brokerClientTlsEnabled must be true".into());
    }
    let url = |plain: &str| {
        let field = if is_tls { format!("{plain}Tls") } else { plain.to_owned() };
        text(&field).ok_or_else(|| format!("it has no {field}, and brokerClientTlsEnabled is {is_tls}"))
    };
    let service_url = url("brokerServiceUrl")?.parse::<ServiceUrl>();
    // The parser's error quotes the URL, which may have a password in it.
    let service_url = service_url.map_err(|_| "its broker URL must be pulsar[+ssl]://host:port,host:port")?;
    let http_hosts = url("serviceUrl").and_then(|url| hosts(url, if is_tls { 443 } else { 80 }));
    let http_hosts = http_hosts.map_err(|why| format!("the cluster record gives no way to send metadata: {why}"));
    Ok(Ends { service_url, http_hosts, is_tls, ca, certificate, token })
}

fn token(parameters: &str) -> Result<Token, String> {
    if let Some(path) = parameters.strip_prefix("file:") {
        return Ok(Token::File(path.strip_prefix("//").unwrap_or(path).into()));
    }
    let object = serde_json::from_str::<Value>(parameters).unwrap_or_default();
    let token = object["token"].as_str().or_else(|| parameters.strip_prefix("token:")).unwrap_or(parameters);
    match !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.=".contains(&byte)) {
        true => Ok(Token::Text(token.to_owned())),
        false => Err("authenticationParameters must be token:TOKEN or file:///PATH".into()),
    }
}

fn pair(parameters: &str) -> Result<Pair, String> {
    let object = serde_json::from_str::<Value>(parameters).unwrap_or_default();
    let file = |name: &str| {
        let listed = || parameters.split(',').find_map(|part| part.trim().strip_prefix(name)?.strip_prefix(':'));
        object[name].as_str().or_else(listed).map(PathBuf::from)
    };
    let pair = file("tlsCertFile").zip(file("tlsKeyFile")).map(|(cert, key)| Pair { cert, key });
    pair.ok_or_else(|| "authenticationParameters must be tlsCertFile:PATH,tlsKeyFile:PATH".into())
}

/// Of `http://host:port,host:port`.
fn hosts(url: &str, default_port: u16) -> Result<Vec<String>, String> {
    let list = url.split_once("://").map_or(url, |(_, rest)| rest).trim_end_matches('/');
    let hosts = list.split(',').map(|address| {
        let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (address, default_port),
        };
        let is_plain = host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c));
        (is_plain && !host.is_empty()).then(|| format!("{host}:{port}"))
    });
    hosts.collect::<Option<_>>().ok_or_else(|| "its admin URL must be a scheme and host:port,host:port".into())
}

#[test]
fn a_field_that_cannot_take_effect_is_named_and_its_secret_is_not() {
    let with = |fields: Value| {
        let mut record = serde_json::json!({"serviceUrl": "http://a,b:1/", "brokerServiceUrl": "pulsar://a"});
        record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        read(&record)
    };
    let plain = with(serde_json::json!({"authenticationPlugin": "token", "authenticationParameters": "token:a.b"}));
    assert!(matches!(&plain, Ok(Ends { token: Some(Token::Text(token)), .. }) if token == "a.b"));
    assert_eq!(plain.ok().unwrap().http_hosts.unwrap(), ["a:80", "b:1"]);
    for (fields, cause) in [
        (serde_json::json!({"listenerName": "outside"}), "listenerName"),
        (serde_json::json!({"tlsAllowInsecureConnection": true}), "tlsAllowInsecureConnection"),
        (serde_json::json!({"brokerClientTlsEnabled": true}), "no brokerServiceUrlTls"),
        (serde_json::json!({CA: "ca.pem"}), "brokerClientTlsEnabled must be true"),
        (serde_json::json!({"authenticationParameters": "token:hush"}), "go together"),
        (serde_json::json!({"brokerServiceUrl": "pulsar://me:hush@a"}), "broker URL"),
        (serde_json::json!({"authenticationPlugin": "token", "authenticationParameters": "hush hush"}), "token:TOKEN"),
        (serde_json::json!({"authenticationPlugin": "a.OAuth2", "authenticationParameters": "hush"}), "Pulsar's"),
    ] {
        let why = with(fields).err().unwrap();
        assert!(why.contains(cause) && !why.contains("hush"), "{why}");
    }
}
