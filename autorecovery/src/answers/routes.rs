//! The HTTP routes, which a broker serves beside its admin API.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::Answers;
use super::reports::{Check, Decommission, Roster, Status};
use crate::{Error, Settings};

pub(crate) const API_PATH: &str = "/admin/geminga/v1";
const MAX_BODY_BYTES: usize = 4 << 10;

type Shared = State<Arc<Answers>>;
type Answer<T> = Result<Json<T>, Error>;
type Name = Result<Path<String>, PathRejection>;

/// The body of every error, as in Pulsar's admin API.
#[derive(Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub reason: String,
}

pub fn routes(answers: Answers) -> Router {
    let answers = Arc::new(answers);
    // Only a metastore node itself says where it stands, so each is asked before it can be down.
    let early = answers.clone();
    tokio::spawn(async move { early.metastore.members().await });
    Router::new()
        .route(&format!("{API_PATH}/nodes"), get(nodes))
        .route(&format!("{API_PATH}/status"), get(status))
        .route(&format!("{API_PATH}/check"), get(check))
        .route(&format!("{API_PATH}/autorecovery"), get(settings).post(set))
        .route(&format!("{API_PATH}/bookies/{{bookie}}/decommission"), get(progress).put(start).delete(cancel))
        .route_layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(answers)
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Refused(_) => StatusCode::CONFLICT,
        };
        (status, Json(Refusal { reason: self.to_string() })).into_response()
    }
}

fn invalid(cause: impl ToString) -> Error {
    Error::Invalid(cause.to_string())
}

async fn nodes(State(answers): Shared) -> Answer<Roster> {
    answers.roster().await.map(Json)
}

async fn status(State(answers): Shared) -> Answer<Status> {
    answers.status().await.map(Json)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CheckQuery {
    /// Losses, with commas between them.
    without: String,
    /// A lookup node has chosen the cluster by it.
    #[serde(rename = "cluster")]
    _cluster: Option<String>,
}

async fn check(State(answers): Shared, query: Result<Query<CheckQuery>, QueryRejection>) -> Answer<Check> {
    let losses = query.map_err(invalid)?.without.split(',').map(str::parse).collect::<Result<_, _>>()?;
    answers.check(losses).await.map(Json)
}

async fn settings(State(answers): Shared) -> Answer<Settings> {
    answers.settings().await.map(Json)
}

async fn set(State(answers): Shared, body: Result<Bytes, BytesRejection>) -> Answer<Settings> {
    answers.set(serde_json::from_slice(&body.map_err(invalid)?).map_err(invalid)?).await.map(Json)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StartQuery {
    #[serde(default)]
    force: bool,
    #[serde(rename = "cluster")]
    _cluster: Option<String>,
}

async fn start(
    State(answers): Shared,
    bookie: Name,
    query: Result<Query<StartQuery>, QueryRejection>,
) -> Answer<Decommission> {
    answers.decommission(&bookie.map_err(invalid)?, query.map_err(invalid)?.force).await.map(Json)
}

async fn progress(State(answers): Shared, bookie: Name) -> Answer<Decommission> {
    answers.decommission_progress(&bookie.map_err(invalid)?).await.map(Json)
}

async fn cancel(State(answers): Shared, bookie: Name) -> Answer<Decommission> {
    answers.cancel_decommission(&bookie.map_err(invalid)?).await.map(Json)
}
