//! Who may call what, and the audit log of what they did.

use axum::Extension;
use axum::extract::{MatchedPath, Request};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;

use super::extract::{BodyLimit, bearer};
use super::{Peer, Shared};
use crate::api::admin::{AuditEntry, Role};
use crate::api::agent::{PROTOCOL, PROTOCOL_HEADER};
use crate::plugin::Digest;
use crate::server::plane::Plane;
use crate::spec::shown_name;
use crate::status::Fault;
use crate::time::Timestamp;

/// The code of a request that was not begun, and so can be put to another control plane.
pub const UNAVAILABLE: &str = "control-unavailable";
const MAX_BODY_BYTES: usize = 2 << 20;
const MAX_ACTION_PARTS: usize = 16;
/// What only an admin may read.
const PRIVATE: [&str; 3] = ["/v1/users", "/v1/api-tokens", "/v1/audit"];
/// What anyone may change.
const OWN_SESSION: &str = "/v1/session";

/// Agents and commands say which they speak. Other clients go by the `/v1` of their paths.
pub async fn require_known_protocol(request: Request, next: Next) -> Result<Response, Fault> {
    let spoken = request.headers().get(PROTOCOL_HEADER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
    match spoken.filter(|spoken| *spoken > PROTOCOL) {
        None => Ok(next.run(request).await),
        // Transient, so that an agent carries on and is back as soon as the control plane is upgraded.
        Some(spoken) => Err(Fault::transient(
            "protocol-too-new",
            format!("this SQLFlow speaks protocol {spoken}, and the control plane only up to {PROTOCOL}"),
        )
        .with_advice("Upgrade the control plane first.")),
    }
}

pub async fn require_caller(
    plane: Shared,
    Extension(peer): Extension<Peer>,
    route: MatchedPath,
    mut request: Request,
    next: Next,
) -> Result<Response, Fault> {
    require_current(&plane).await?;
    let caller = plane.store.state().caller(&bearer(request.headers())).ok_or_else(|| {
        Fault::needs_operator("bad-token", "the token is unknown, expired or revoked").with_advice(
            "Run `sqlflow login`, or set SQLFLOW_CONTEXT to the admin.toml in the control plane's state folder.",
        )
    })?;
    let (route, is_reading) = (route.as_str(), [Method::GET, Method::HEAD].contains(request.method()));
    let is_allowed = caller.role == Role::Admin
        || route.starts_with(OWN_SESSION)
        || (is_reading && !PRIVATE.iter().any(|private| route.starts_with(private)));
    let actor = format!("{} {}", if caller.is_user { "user" } else { "token" }, caller.name);
    let action = action(&request);
    request.extensions_mut().insert(caller);
    request.extensions_mut().insert(BodyLimit(MAX_BODY_BYTES));
    if is_allowed && is_reading {
        return Ok(next.run(request).await);
    }

    // Recorded first, so that nothing is done that the log lacks.
    let audit = Audit::begin(&peer, actor, action);
    audit.record(&plane, None).await?;
    let response = match is_allowed {
        true => next.run(request).await,
        false => Fault::needs_operator("forbidden", "this needs the admin role").into_response(),
    };
    audit.finish(&plane, response.extensions().get()).await;
    Ok(response)
}

/// Hides each part of the path and the query that is no name and no digest.
fn action(request: &Request) -> String {
    let target = request.uri().path_and_query().map_or("", |it| it.as_str());
    let parts = target.split_inclusive(['/', '?', '&', '=']).take(MAX_ACTION_PARTS).map(|part| {
        let (name, separator) = part.split_at(part.trim_end_matches(['/', '?', '&', '=']).len());
        let name = percent_decode_str(name).decode_utf8_lossy();
        let is_plain = name.is_empty() || name.parse::<Digest>().is_ok();
        format!("{}{separator}", if is_plain { &name } else { shown_name(&name) })
    });
    format!("{} {}", request.method(), parts.collect::<String>())
}

/// Makes sure that what another control plane has just stored is known here.
pub async fn require_current(plane: &Plane) -> Result<(), Fault> {
    require_store(plane)?;
    plane.store.sync().await.map_err(unavailable)
}

pub fn require_store(plane: &Plane) -> Result<(), Fault> {
    plane.watching_since().map(drop).map_err(unavailable)
}

/// A stranger is not told why: the cause may name the store's host and user.
pub fn unavailable(_cause: Fault) -> Fault {
    Fault::transient(UNAVAILABLE, "the control plane cannot reach its store").with_advice("Its log says why.")
}

pub struct Audit {
    id: u64,
    entry: AuditEntry,
}

impl Audit {
    pub fn begin(peer: &Peer, actor: String, action: String) -> Audit {
        let entry =
            AuditEntry { at: Timestamp::now(), actor, address: peer.address.to_string(), action, outcome: None };
        Audit { id: rand::random(), entry }
    }

    pub async fn finish(self, plane: &Plane, fault: Option<&Fault>) {
        let outcome = fault.map_or("ok", |fault| &fault.code);
        let AuditEntry { actor, address, action, .. } = &self.entry;
        tracing::info!(actor, address, outcome, "{action}");
        if let Err(fault) = self.record(plane, Some(outcome.to_owned())).await {
            tracing::error!("the audit log lacks that outcome: {fault}");
        }
    }

    async fn record(&self, plane: &Plane, outcome: Option<String>) -> Result<(), Fault> {
        plane.store.audit(self.id, AuditEntry { outcome, ..self.entry.clone() }).await
    }
}
