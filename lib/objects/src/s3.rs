//! A bucket of S3, or of a server that speaks its API.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ClientOptions, GetOptions, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};

use crate::store::check_name;
use crate::{Backend, Config, Error, Listed};

const DEFAULT_REGION: &str = "us-east-1";
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_TIME: Duration = Duration::from_secs(10);
const MAX_RETRIES: usize = 3;

pub struct Bucket {
    s3: AmazonS3,
    /// Empty, or with a final slash.
    prefix: String,
    url: String,
}

impl Bucket {
    /// `place` is `bucket` or `bucket/prefix`. Nothing is taken from the environment.
    pub fn open(place: &str, config: &Config) -> Result<Self, Error> {
        let place = place.trim_end_matches('/');
        let invalid =
            |cause: String| Error::Invalid(format!("cannot use s3://{place:.300} as an object store: {cause}"));
        check_name(place).map_err(|_| invalid("use letters, digits and - _ . between the slashes".into()))?;
        let (bucket, prefix) = place.split_once('/').map_or((place, String::new()), |(a, b)| (a, format!("{b}/")));
        let mut options = ClientOptions::new().with_timeout(ATTEMPT_TIMEOUT);
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(config.region.as_deref().unwrap_or(DEFAULT_REGION))
            .with_retry(RetryConfig { max_retries: MAX_RETRIES, retry_timeout: RETRY_TIME, ..RetryConfig::default() });
        for url in [&config.endpoint, &config.instance_metadata].into_iter().flatten() {
            let host = url.strip_prefix("http://").or_else(|| url.strip_prefix("https://"));
            if !host.is_some_and(|host| !host.is_empty() && url.parse::<http::Uri>().is_ok()) {
                return Err(invalid(format!("{url:.300?} is not an http:// or https:// URL")));
            }
        }
        if let Some(endpoint) = &config.endpoint {
            options = options.with_allow_http(endpoint.starts_with("http://"));
            builder = builder.with_endpoint(endpoint.trim_end_matches('/'));
        }
        builder = match (&config.keys, &config.instance_metadata) {
            (Some(keys), None) if keys.id.bytes().all(|byte| byte.is_ascii_graphic()) => {
                builder.with_access_key_id(&keys.id).with_secret_access_key(&keys.secret)
            }
            (Some(_), None) => return Err(invalid("the access key's id is not plain text".into())),
            (None, Some(url)) => builder.with_metadata_endpoint(url.trim_end_matches('/')),
            // Left to itself, the client would ask the instance metadata's well-known address.
            _ => return Err(invalid("give it either an access key, or the URL of the instance metadata".into())),
        };
        let s3 = builder.with_client_options(options).build().map_err(|cause| invalid(cause.to_string()))?;
        Ok(Self { s3, prefix, url: format!("s3://{place}") })
    }

    fn path(&self, name: &str) -> Result<Path, Error> {
        Path::parse(format!("{}{name}", self.prefix)).map_err(|cause| Error::Invalid(cause.to_string()))
    }
}

#[async_trait]
impl Backend for Bucket {
    async fn put(&self, name: &str, bytes: Bytes, may_replace: bool) -> Result<(), Error> {
        let mode = if may_replace { PutMode::Overwrite } else { PutMode::Create };
        match self.s3.put_opts(&self.path(name)?, bytes.into(), mode.into()).await {
            Ok(_) => Ok(()),
            Err(object_store::Error::AlreadyExists { .. }) => Err(Error::Exists(name.to_owned())),
            Err(cause) => Err(Error::Retry(cause.to_string())),
        }
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Bytes, Error> {
        let (path, options) = (self.path(name)?, GetOptions { range: range.map(Into::into), ..GetOptions::default() });
        let get = async { self.s3.get_opts(&path, options).await?.bytes().await };
        get.await.map_err(|cause| failure(name, &cause))
    }

    async fn list(&self, folder: &str) -> Result<Vec<Listed>, Error> {
        let listed = self.s3.list(Some(&self.path(folder)?)).map_ok(|object| Listed {
            name: object.location.as_ref().get(self.prefix.len()..).unwrap_or_default().to_owned(),
            bytes: object.size,
            modified_ms: object.last_modified.timestamp_millis().try_into().unwrap_or(0),
        });
        listed.try_collect().await.map_err(|cause| Error::Retry(cause.to_string()))
    }

    async fn delete(&self, name: &str) -> Result<(), Error> {
        self.s3.delete(&self.path(name)?).await.map_err(|cause| failure(name, &cause))
    }

    fn url(&self) -> &str {
        &self.url
    }
}

fn failure(name: &str, cause: &object_store::Error) -> Error {
    match cause {
        object_store::Error::NotFound { .. } => Error::Missing(name.to_owned()),
        _ => Error::Retry(cause.to_string()),
    }
}
