//! Pairings.

use utoipa_axum::routes;

use super::extract::{Json, Path};
use super::{Reply, Routes, Shared};
use crate::api::admin::{PairRequest, PairingInfo};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_pairings))
        .routes(routes!(show_pairing, pair, unpair))
        .routes(routes!(verify_pairing))
}

/// List the pairings
#[utoipa::path(get, path = "/v1/pairings", responses((status = OK, body = Vec<PairingInfo>)))]
async fn list_pairings(plane: Shared) -> Reply<Vec<PairingInfo>> {
    Ok(Json(plane.describe_pairings()))
}

/// Show a pairing with its candidates and firewall rule, also before it is made
#[utoipa::path(get, path = "/v1/pairings/{capture}/{apply}", responses((status = OK, body = PairingInfo)))]
async fn show_pairing(plane: Shared, Path((capture, apply)): Path<(String, String)>) -> Reply<PairingInfo> {
    plane.describe_pairing(&capture, &apply).map(Json)
}

/// Pair or re-pair, and verify
///
/// A dial that fails gives the state `failed`, with its step.
#[utoipa::path(put, path = "/v1/pairings/{capture}/{apply}", responses((status = OK, body = PairingInfo)))]
async fn pair(
    plane: Shared,
    Path((capture, apply)): Path<(String, String)>,
    Json(request): Json<PairRequest>,
) -> Reply<PairingInfo> {
    plane.pair(&capture, &apply, &request).await.map(Json)
}

/// Remove a pairing that no pipeline uses
#[utoipa::path(delete, path = "/v1/pairings/{capture}/{apply}", responses((status = OK, body = PairingInfo)))]
async fn unpair(plane: Shared, Path((capture, apply)): Path<(String, String)>) -> Reply<PairingInfo> {
    plane.unpair(&capture, &apply).await.map(Json)
}

/// Verify the dial with the keys that are pinned
#[utoipa::path(post, path = "/v1/pairings/{capture}/{apply}/verify", responses((status = OK, body = PairingInfo)))]
async fn verify_pairing(plane: Shared, Path((capture, apply)): Path<(String, String)>) -> Reply<PairingInfo> {
    plane.verify_with_standby(&capture, &apply).await.map(Json)
}
