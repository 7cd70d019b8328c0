//! The routes, who may call them, and the limits on their bodies.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequest, Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::plane::{Plane, revoked};
use crate::api::admin::{Approval, DeleteRequest, TokenRequest, Until, WaitRequest};
use crate::api::agent::{Goal, Poll, REVOKED};
use crate::spec::{PipelineName, without_values};
use crate::status::Fault;
use crate::token::Token;

const MAX_JOIN_BYTES: usize = 4 << 10;
const MAX_ADMIN_BYTES: usize = 2 << 20;
const MAX_REPORT_BYTES: usize = 16 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

type Shared = State<Arc<Plane>>;
type Named = Path<PipelineName>;

pub fn router(plane: Arc<Plane>) -> Router {
    let join = async |plane: Shared, headers: HeaderMap, Body(join)| reply(plane.join(&bearer(&headers), join));
    let routes = Router::new()
        .route("/agent/join", post(join).layer(DefaultBodyLimit::max(MAX_JOIN_BYTES)))
        .merge(agent_routes().route_layer(middleware::from_fn_with_state(plane.clone(), require_agent)))
        .merge(admin_routes().route_layer(middleware::from_fn_with_state(plane.clone(), require_admin)));
    let unknown = async || {
        Fault::needs_operator("no-such-route", "this control plane has no such API")
            .with_advice("Run the same version of SQLFlow here and on the control plane.")
    };
    Router::new().nest("/v1", routes).fallback(unknown).with_state(plane)
}

fn agent_routes() -> Router<Arc<Plane>> {
    let poll =
        async |plane: Shared, Extension(Caller(agent)), Body(Poll { known })| reply(plane.poll(&agent, known).await);
    let report = async |plane: Shared, Extension(Caller(agent)), Body(report)| reply(plane.take_report(&agent, report));
    Router::new()
        .route("/agent/orders", post(poll))
        .route("/agent/report", post(report))
        .layer(DefaultBodyLimit::max(MAX_REPORT_BYTES))
}

fn admin_routes() -> Router<Arc<Plane>> {
    let issue_token =
        async |plane: Shared, Body(TokenRequest { valid_seconds })| reply(plane.issue_token(valid_seconds));
    let agents = async |plane: Shared| reply(plane.agents());
    let approve = async |plane: Shared, name: Path<String>| reply(plane.approve(&name));
    let revoke = async |plane: Shared, name: Path<String>| reply(plane.revoke(&name).await);
    let pairings = async |plane: Shared| reply(plane.pairings());
    let pair = async |plane: Shared, Body(request)| reply(plane.pair(request).await);
    let pipelines = async |plane: Shared| reply(plane.statuses());
    let apply = async |plane: Shared, Body(spec)| reply(plane.apply(spec).await);
    let status = async |plane: Shared, name: Named| reply(plane.status(&name));
    let start = async |plane: Shared, name: Named| reply(plane.start(&name).await);
    let pause = async |plane: Shared, name: Named| reply(plane.pause(&name).await);
    let cutover = async |plane: Shared, name: Named| reply(plane.pursue(&name, Goal::Cutover).await);
    let delete =
        async |plane: Shared, name: Named, Body(DeleteRequest { force })| reply(plane.delete(&name, force).await);
    let wait = async |plane: Shared, name: Named, Body(WaitRequest { until })| {
        let goal = match until {
            Until::Loaded => Goal::Loaded,
            Until::CaughtUp => Goal::CaughtUp,
        };
        reply(plane.pursue(&name, goal).await)
    };
    Router::new()
        .route("/tokens", post(issue_token))
        .route("/agents", get(agents))
        .route("/agents/{name}/approve", post(approve))
        .route("/agents/{name}/revoke", post(revoke))
        .route("/pairings", get(pairings).post(pair))
        .route("/pipelines", get(pipelines).post(apply))
        .route("/pipelines/{name}", get(status))
        .route("/pipelines/{name}/start", post(start))
        .route("/pipelines/{name}/pause", post(pause))
        .route("/pipelines/{name}/wait", post(wait))
        .route("/pipelines/{name}/cutover", post(cutover))
        .route("/pipelines/{name}/delete", post(delete))
        .layer(DefaultBodyLimit::max(MAX_ADMIN_BYTES))
}

/// The name of the agent that made the request.
#[derive(Clone)]
struct Caller(String);

async fn require_agent(plane: Shared, mut request: Request, next: Next) -> Result<Response, Fault> {
    let agent = plane.fleet().store.agent_with_token(&bearer(request.headers()))?;
    let agent =
        agent.ok_or_else(|| Fault::needs_operator("bad-token", "the control plane does not know this agent"))?;
    if agent.approval == Approval::Revoked {
        return Err(revoked(&agent.name));
    }
    request.extensions_mut().insert(Caller(agent.name));
    Ok(next.run(request).await)
}

async fn require_admin(plane: Shared, request: Request, next: Next) -> Result<Response, Fault> {
    if !plane.fleet().store.is_admin_token(&bearer(request.headers()))? {
        return Err(Fault::needs_operator("bad-token", "the control plane does not know this admin token")
            .with_advice("Set SQLFLOW_CONTEXT to the admin.toml in the control plane's state folder."));
    }
    Ok(next.run(request).await)
}

fn bearer(headers: &HeaderMap) -> Token {
    let token = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    Token(token.unwrap_or_default().to_owned())
}

/// A JSON body that has to arrive in time, and whose rejection quotes none of it.
struct Body<T>(T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Fault;

    async fn from_request(request: Request, state: &S) -> Result<Self, Fault> {
        let bad_request = |problem: String| Fault::needs_operator("bad-request", format!("bad request: {problem}"));
        let bytes = timeout(BODY_TIMEOUT, axum::body::Bytes::from_request(request, state)).await;
        match bytes.map_err(|_| bad_request("its body came too slowly".to_owned()))? {
            Ok(bytes) => serde_json::from_slice(&bytes)
                .map(Body)
                .map_err(|error| bad_request(without_values(&error.to_string()))),
            Err(error) if error.status() == StatusCode::PAYLOAD_TOO_LARGE => {
                Err(Fault::needs_operator("too-large", "the request is larger than the control plane accepts"))
            }
            Err(error) => Err(bad_request(error.body_text())),
        }
    }
}

fn reply(outcome: Result<impl Serialize, Fault>) -> Response {
    outcome.map(Json).into_response()
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let status = match self.code.as_str() {
            "bad-request" => StatusCode::BAD_REQUEST,
            "bad-token" => StatusCode::UNAUTHORIZED,
            REVOKED => StatusCode::FORBIDDEN,
            "no-such-route" | "no-such-agent" | "no-such-pipeline" => StatusCode::NOT_FOUND,
            "too-large" => StatusCode::PAYLOAD_TOO_LARGE,
            "store-failed" => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::CONFLICT,
        };
        (status, Json(self)).into_response()
    }
}
