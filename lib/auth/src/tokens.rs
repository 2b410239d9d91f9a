//! Pulsar's JSON Web Tokens: making them, and checking them. The role is the claim `sub`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use geminga_node::secrets::Secret;
use jsonwebtoken::Algorithm::{ES256, ES384, EdDSA, HS256, HS384, HS512, PS256, PS384, PS512, RS256, RS384, RS512};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

use crate::Error;

/// What RFC 7518 asks of a key for HS256.
const MIN_SECRET_BYTES: usize = 32;
const MAX_TOKEN_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    #[serde(rename = "sub")]
    pub role: String,
    /// In seconds since 1970.
    #[serde(rename = "exp", default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<u64>,
    /// One name, or a list of them.
    #[serde(rename = "aud", default, skip_serializing_if = "Option::is_none")]
    pub audience: Option<serde_json::Value>,
}

/// A key that tokens are checked with. It takes only the algorithms of its own kind, whatever a token asks for.
pub struct Key(DecodingKey, &'static [Algorithm]);

impl Key {
    /// The file's bytes are the key.
    pub fn secret(file: &Secret) -> Result<Self, Error> {
        Ok(Self(DecodingKey::from_secret(secret_bytes(file)?), &[HS256, HS384, HS512]))
    }

    /// RSA, ECDSA or Ed25519: in PEM, or in DER as `pulsar tokens create-key-pair` writes it.
    pub fn public(file: &Secret) -> Result<Self, Error> {
        let pem = as_pem(file, "PUBLIC KEY");
        let key = DecodingKey::from_rsa_pem(&pem).map(|key| Self(key, &[RS256, RS384, RS512, PS256, PS384, PS512]));
        let key = key.or_else(|_| DecodingKey::from_ec_pem(&pem).map(|key| Self(key, &[ES256, ES384])));
        let key = key.or_else(|_| DecodingKey::from_ed_pem(&pem).map(|key| Self(key, &[EdDSA])));
        let is_private = pem.windows(11).any(|window| window == b"PRIVATE KEY");
        key.ok().filter(|_| !is_private).ok_or_else(|| file.problem("it is no RSA, ECDSA or Ed25519 public key"))
    }
}

/// What a token says, if one of the keys has signed it and it is valid now. The error never quotes it.
pub fn verify<'a>(
    token: &str,
    keys: impl IntoIterator<Item = &'a Key>,
    audience: Option<&str>,
) -> Result<Claims, &'static str> {
    const MALFORMED: &str = "the token is not a signed JSON Web Token with a role in `sub`";
    if token.len() > MAX_TOKEN_BYTES {
        return Err("the token is longer than 16 KiB");
    }
    let algorithm = jsonwebtoken::decode_header(token).map_err(|_| MALFORMED)?.alg;
    let mut validation = Validation::new(algorithm);
    validation.set_required_spec_claims(if audience.is_some() { &["aud"][..] } else { &[] });
    validation.set_audience(audience.as_slice());
    (validation.validate_aud, validation.validate_exp) = (audience.is_some(), false);
    (validation.validate_nbf, validation.leeway) = (true, 0);
    for Key(key, _) in keys.into_iter().filter(|key| key.1.contains(&algorithm)) {
        return match jsonwebtoken::decode::<Claims>(token, key, &validation).map_err(|error| error.into_kind()) {
            Ok(it) if it.claims.expires.is_some_and(|at| at <= crate::now()) => Err("the token has expired"),
            Ok(it) => Ok(it.claims),
            Err(ErrorKind::InvalidSignature) => continue,
            Err(ErrorKind::ImmatureSignature) => Err("the token is not valid yet"),
            Err(ErrorKind::InvalidAudience | ErrorKind::MissingRequiredClaim(_)) => {
                Err("the token is for another audience")
            }
            Err(_) => Err(MALFORMED),
        };
    }
    Err("the token is not signed by a key that this server has")
}

/// Signs with HS256.
pub fn sign_with_secret(claims: &Claims, file: &Secret) -> Result<String, Error> {
    let key = EncodingKey::from_secret(secret_bytes(file)?);
    jsonwebtoken::encode(&Header::new(HS256), claims, &key).map_err(|cause| file.problem(cause))
}

/// Signs with RS256, ES256, ES384 or EdDSA, as suits the key: PKCS #8, in PEM or DER.
pub fn sign_with_private_key(claims: &Claims, file: &Secret) -> Result<String, Error> {
    type Read = fn(&[u8]) -> jsonwebtoken::errors::Result<EncodingKey>;
    let kinds: [(Algorithm, Read); 4] = [
        (RS256, EncodingKey::from_rsa_pem),
        (ES256, EncodingKey::from_ec_pem),
        (ES384, EncodingKey::from_ec_pem),
        (EdDSA, EncodingKey::from_ed_pem),
    ];
    let pem = as_pem(file, "PRIVATE KEY");
    let sign =
        |(algorithm, read): (_, Read)| jsonwebtoken::encode(&Header::new(algorithm), claims, &read(&pem).ok()?).ok();
    kinds
        .into_iter()
        .find_map(sign)
        .ok_or_else(|| file.problem("it is no RSA, ECDSA or Ed25519 private key in PKCS #8"))
}

pub fn new_secret() -> Result<[u8; MIN_SECRET_BYTES], Error> {
    let mut secret = [0; MIN_SECRET_BYTES];
    SystemRandom::new().fill(&mut secret).map_err(|_| Error::Secret("the system gives no random bytes".into()))?;
    Ok(secret)
}

/// A private key and its public key, for ES256, in PEM.
pub fn new_key_pair() -> Result<(String, String), Error> {
    let key = rcgen::KeyPair::generate().map_err(|cause| Error::Secret(format!("cannot make a key: {cause}")))?;
    Ok((key.serialize_pem(), key.public_key_pem()))
}

fn secret_bytes(file: &Secret) -> Result<&[u8], Error> {
    if file.bytes.len() < MIN_SECRET_BYTES {
        Err(file.problem(format!(
            "a secret key has at least {MIN_SECRET_BYTES} bytes; see `geminga tokens create-secret-key`"
        )))
    } else if Key::public(file).is_ok() {
        Err(file.problem("it is a public key, with which anybody could sign if it served as a secret one"))
    } else {
        Ok(&file.bytes)
    }
}

fn as_pem(file: &Secret, label: &str) -> Vec<u8> {
    match geminga_node::secrets::text(file) {
        Ok(text) if text.contains("-----BEGIN") => text.into(),
        _ => format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", STANDARD.encode(&file.bytes)).into(),
    }
}
