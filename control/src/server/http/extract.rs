//! axum's extractors with limits, and with rejections that are faults and quote no value. utoipa knows them by name.

use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use bytesize::ByteSize;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::spec::without_values;
use crate::status::Fault;
use crate::token::Token;

/// For a caller who has not been let in.
const STRANGERS_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// A caller who may send more gets longer for it.
const SLOWEST_BYTES_PER_SECOND: usize = 16 << 10;

/// The most that this caller may send.
#[derive(Clone, Copy)]
pub struct BodyLimit(pub usize);

pub struct Json<T>(pub T);
pub struct Path<T>(pub T);
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Json<T> {
    type Rejection = Fault;

    async fn from_request(request: Request, _state: &S) -> Result<Self, Fault> {
        let BodyLimit(limit) = request.extensions().get().copied().unwrap_or(BodyLimit(STRANGERS_BYTES));
        let time = BODY_TIMEOUT.max(Duration::from_secs((limit / SLOWEST_BYTES_PER_SECOND) as u64));
        let body = timeout(time, axum::body::to_bytes(request.into_body(), limit)).await;
        // Any other failure is of the connection, and then nobody reads the reply.
        let too_large =
            |_| Fault::needs_operator("too-large", format!("the request is larger than {}", ByteSize(limit as u64)));
        let body = body.map_err(|_| bad_request("its body came too slowly"))?.map_err(too_large)?;
        serde_json::from_slice(&body).map(Json).map_err(|error| bad_request(&without_values(&error.to_string())))
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        ([(header::CACHE_CONTROL, "no-store")], axum::Json(self.0)).into_response()
    }
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Fault> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Path(path.0)).map_err(|_| bad_request(&crate::spec::NameError.to_string()))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, _state: &S) -> Result<Self, Fault> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Query(query.0)).map_err(|rejection| bad_request(&rejection.body_text()))
    }
}

pub fn bearer(headers: &HeaderMap) -> Token {
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let credentials = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    Token(credentials.map_or("", |(_, token)| token.trim()).to_owned())
}

fn bad_request(problem: &str) -> Fault {
    Fault::bad_request(format!("bad request: {problem}"))
}
