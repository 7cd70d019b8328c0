//! The HTTP API. Its OpenAPI document is generated from the handlers here.

mod access;
mod agents;
mod brokers;
mod extract;
mod for_agents;
mod guard;
mod monitoring;
mod pairings;
mod pipelines;
mod plugins;

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, RefOr, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use self::extract::Json;
use super::plane::Plane;
use crate::api::admin::Notice;
use crate::api::agent::{CERTIFICATE_EXPIRED, REVOKED};
use crate::status::Fault;
use crate::tls::AgentCertificate;

type Shared = axum::extract::State<Arc<Plane>>;
type Routes = OpenApiRouter<Arc<Plane>>;
type Reply<T> = Result<Json<T>, Fault>;

/// The other end of a connection.
#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    pub certificate: Option<AgentCertificate>,
}

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "SQLFlow", description = "The control plane's API. The read-only role may GET all but users, API tokens and the audit log."),
    components(schemas(Fault, Notice)),
    security(("token" = []))
)]
struct Outline;

fn guarded_routes() -> Routes {
    [
        agents::routes(),
        brokers::routes(),
        pairings::routes(),
        pipelines::routes(),
        plugins::routes(),
        access::routes(),
        monitoring::routes(),
    ]
    .into_iter()
    .fold(Routes::new(), Routes::merge)
}

fn open_routes() -> Routes {
    access::open_routes().merge(monitoring::open_routes())
}

pub fn router(plane: Arc<Plane>, pages: Router) -> Router {
    let unknown = async || {
        Fault::needs_operator("no-such-route", "this control plane has no such API")
            .with_advice("/v1/openapi.json lists what it has.")
    };
    Router::from(guarded_routes())
        .route_layer(from_fn_with_state(plane.clone(), guard::require_caller))
        .merge(open_routes())
        .merge(for_agents::routes(&plane))
        .route_layer(from_fn(guard::require_known_protocol))
        .with_state(plane)
        .merge(pages)
        .fallback(unknown)
        .method_not_allowed_fallback(unknown)
}

pub fn openapi() -> utoipa::openapi::OpenApi {
    let mut document =
        <Outline as utoipa::OpenApi>::openapi().merge_from(guarded_routes().merge(open_routes()).into_openapi());
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let fault = ContentBuilder::new().schema(Some(Ref::from_schema_name("Fault"))).build();
    let refusal =
        ResponseBuilder::new().description("Why it was refused, or failed").content("application/json", fault).build();
    for item in document.paths.paths.values_mut() {
        for operation in [&mut item.get, &mut item.put, &mut item.post, &mut item.delete].into_iter().flatten() {
            if let Some(RefOr::T(success)) = operation.responses.responses.get_mut("200") {
                success.description = "Done".into();
            }
            operation.responses.responses.insert("default".to_owned(), refusal.clone().into());
        }
    }
    document
}

/// Also keeps the fault with the response, for the audit log.
impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let status = match self.code.as_str() {
            "bad-request" => StatusCode::BAD_REQUEST,
            "bad-token" | "bad-login" | CERTIFICATE_EXPIRED => StatusCode::UNAUTHORIZED,
            "forbidden" | REVOKED => StatusCode::FORBIDDEN,
            "no-such-route" | "no-such-agent" | "no-such-broker" | "no-such-pipeline" | "no-such-target"
            | "no-such-plugin" | "no-such-user" | "no-such-token" | "no-such-webhook" => StatusCode::NOT_FOUND,
            "too-large" => StatusCode::PAYLOAD_TOO_LARGE,
            "too-many-logins" => StatusCode::TOO_MANY_REQUESTS,
            "store-failed" => StatusCode::INTERNAL_SERVER_ERROR,
            guard::UNAVAILABLE => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::CONFLICT,
        };
        (status, axum::Extension(self.clone()), Json(self)).into_response()
    }
}
