//! The route by which a running worker is asked to record streams.

use std::path::PathBuf;
use std::sync::Arc;

use hyper::StatusCode;
use serde_json::json;

use crate::engine::runtime::Control;
use crate::io::http::{BodyError, Request, Response, read_body};
use crate::ops::recording::on_request::OnRequest;

/// A body is a list of streams' names.
const MAX_BODY_BYTES: usize = 64 << 10;

pub(super) struct Route(Arc<OnRequest>);

impl Route {
    pub(super) fn new(control: Control, folder: PathBuf) -> Self {
        Self(Arc::new(OnRequest::new(control, folder)))
    }

    pub(super) async fn respond(&self, request: Request) -> Response {
        let refusal = |status: StatusCode, why: String| {
            (status.as_u16(), json!({ "error": why }).to_string())
        };
        let (head, body) = request.into_parts();
        let (status, body) = match read_body(body, MAX_BODY_BYTES).await {
            Ok(body) => {
                // It may wait for the disk, and the probes share this thread.
                let recorder = Arc::clone(&self.0);
                let answer = tokio::task::spawn_blocking(move || {
                    recorder.respond(head.method.as_str(), &body)
                });
                answer.await.unwrap_or_else(|error| {
                    refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
                })
            }
            Err(error @ BodyError::TooLarge(_)) => {
                refusal(StatusCode::PAYLOAD_TOO_LARGE, error.to_string())
            }
            Err(error @ BodyError::Late) => refusal(StatusCode::REQUEST_TIMEOUT, error.to_string()),
            Err(error) => refusal(StatusCode::BAD_REQUEST, error.to_string()),
        };
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Response { status, content_type: "application/json", body }
    }
}
