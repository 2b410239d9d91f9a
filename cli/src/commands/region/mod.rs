//! The commands that ask a region's lookup service.

pub mod clusters;
pub mod migrate;
pub mod route;

use std::time::{Duration, Instant};

use anyhow::Context;
use geminga_lookup::API_PATH;
use http::{Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::admin::api::{advise, has_status, is_passing};
use super::status::AdminArgs;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long the lookup node or the region's metastore may be away while something is followed.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(60);

impl AdminArgs {
    /// `()` for a body is none.
    pub(super) async fn region<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: impl Serialize,
    ) -> anyhow::Result<T> {
        let answer = self.call(method, &format!("{API_PATH}/{path}"), serde_json::to_value(body)?).await;
        let remedy = |error| match has_status(&error, StatusCode::NOT_IMPLEMENTED) {
            true => advise(StatusCode::NOT_IMPLEMENTED, "give --admin-url a lookup node's URL, not a broker's")(error),
            false => advise(StatusCode::NOT_FOUND, "see `geminga clusters list` and `geminga route list`")(error),
        };
        serde_json::from_slice(answer.map_err(remedy)?.body())
            .context("cannot read the answer; is --admin-url a lookup node's?")
    }

    /// Asks again and again, through outages, until `is_final` holds for the answer.
    async fn follow<T: DeserializeOwned>(&self, path: &str, mut is_final: impl FnMut(&T) -> bool) -> anyhow::Result<T> {
        let mut heard_at = Instant::now();
        loop {
            match self.region(Method::GET, path, ()).await {
                Ok(answer) if is_final(&answer) => return Ok(answer),
                Ok(_) => heard_at = Instant::now(),
                Err(error) if is_passing(&error) && heard_at.elapsed() < OUTAGE_PATIENCE => {}
                Err(error) => return Err(error.context("lost sight of it, though it goes on")),
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// A state or a stage, as its JSON has it.
fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(String::from)).unwrap_or_default()
}
