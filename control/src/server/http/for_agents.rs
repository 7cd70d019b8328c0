//! The routes that only agents call. They are no part of the public API.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Router};

use super::extract::{BodyLimit, Json, bearer};
use super::guard::{Audit, require_current, require_store};
use super::{Peer, Reply, Shared};
use crate::api::admin::Approval;
use crate::api::agent::{CERTIFICATE_EXPIRED, Join, Orders, PieceRequest, Poll, REVOKED, Receipt, Report};
use crate::server::plane::Plane;
use crate::status::Fault;
use crate::tls::AgentCertificate;

/// An answer may hold the catalog of thousands of tables.
const MAX_REPORT_BYTES: usize = 64 << 20;
const RENEWAL: &str = "/v1/agent/certificate";

type Agent = Extension<AgentCertificate>;

pub fn routes(plane: &Arc<Plane>) -> Router<Arc<Plane>> {
    Router::new()
        .route("/v1/agent/orders", post(orders))
        .route("/v1/agent/report", post(report))
        .route("/v1/agent/plugin", post(piece))
        .route(RENEWAL, post(renew))
        .route_layer(from_fn_with_state(plane.clone(), require_agent))
        .route("/v1/agent/join", post(join))
}

async fn require_agent(plane: Shared, Extension(peer): Extension<Peer>, mut request: Request, next: Next) -> Response {
    let serve = async {
        require_store(&plane)?;
        let certificate =
            peer.certificate.ok_or_else(|| Fault::needs_operator("bad-token", "this needs an agent's certificate"))?;
        if plane.admit(&certificate).await? == Approval::Approved {
            request.extensions_mut().insert(BodyLimit(MAX_REPORT_BYTES));
        }
        if certificate.expires_at.has_passed() && request.uri().path() != RENEWAL {
            return Err(Fault::transient(
                CERTIFICATE_EXPIRED,
                "this agent's certificate has expired, and is being renewed",
            ));
        }
        request.extensions_mut().insert(certificate);
        Ok(next.run(request).await)
    };
    let mut response = serve.await.into_response();
    if response.extensions().get::<Fault>().is_some_and(|fault| fault.code == REVOKED) {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn join(
    plane: Shared,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    Json(join): Json<Join>,
) -> Reply<String> {
    require_current(&plane).await?;
    let audit = Audit::begin(&peer, format!("agent {}", join.name), "POST /v1/agent/join".to_owned());
    let certificate = plane.join(&bearer(&headers), join).await?;
    audit.finish(&plane, None).await;
    Ok(Json(certificate))
}

async fn renew(plane: Shared, agent: Agent, Json(request): Json<String>) -> Reply<String> {
    plane.renew(&agent, &request).map(Json)
}

async fn orders(plane: Shared, agent: Agent, Json(poll): Json<Poll>) -> Reply<Orders> {
    plane.poll(&agent.name, poll.known).await.map(Json)
}

async fn piece(plane: Shared, agent: Agent, Json(request): Json<PieceRequest>) -> Reply<String> {
    plane.piece(&agent.name, request).await.map(Json)
}

async fn report(plane: Shared, agent: Agent, Json(report): Json<Report>) -> Reply<Receipt> {
    plane.take_report(&agent.name, report).await?;
    Ok(Json(Receipt { must_renew_certificate: agent.is_due_for_renewal() }))
}
