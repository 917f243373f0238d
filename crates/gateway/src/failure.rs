//! Every way that a request can fail, as HTTP for the client.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use serde_json::{Value, json};
use weir_accounts::BudgetUse;
use weir_sched::Refusal;
use weir_types::{Outcome, Reason};

/// The hint for a refusal that the scheduler had no part in.
const SHORT_WAIT: Duration = Duration::from_secs(1);
const PAUSE_WAIT: Duration = Duration::from_secs(30);

/// An answer of our own in place of the engine's.
#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    pub reason: Reason,
    pub status: StatusCode,
    pub message: Cow<'static, str>,
    /// For a refusal: when to come back.
    pub hint: Option<Refusal>,
    /// The one that is spent.
    pub budget: Option<Box<BudgetUse>>,
}

impl Failure {
    pub fn of(reason: Reason) -> Self {
        Self::saying(reason, explain(reason))
    }

    pub fn saying(reason: Reason, message: impl Into<Cow<'static, str>>) -> Self {
        let hint = (reason.outcome(false) == Outcome::Refused).then(|| {
            let eta = if reason == Reason::Paused { PAUSE_WAIT } else { SHORT_WAIT };
            let retry_after = eta.mul_f64(1.0 + fastrand::f64());
            Refusal { reason, queued: 0, eta, retry_after, should_retry: reason.invites_retry() }
        });
        Self { reason, status: status(reason), message: message.into(), hint, budget: None }
    }

    pub fn refusal(refusal: Refusal) -> Self {
        let Refusal { reason, queued, eta, should_retry, .. } = refusal;
        if reason.outcome(false) != Outcome::Refused {
            return Self::of(reason);
        }
        if reason == Reason::Paused {
            return Self { hint: Some(refusal), ..Self::of(reason) };
        }
        let ahead = if queued == 1 { "1 request is".into() } else { format!("{queued} requests are") };
        let seconds = eta.as_secs_f64().max(0.1);
        let advice = if should_retry {
            format!("retry in about {seconds:.1} s")
        } else {
            "too many retries, so do not retry".into()
        };
        let message = format!("{}: {ahead} queued ahead; {advice}", explain(reason));
        Self { reason, status: status(reason), message: message.into(), hint: Some(refusal), budget: None }
    }

    /// With no hint, since some clients would wait for it and try again, whatever else they are told.
    pub fn budget_exhausted(used: BudgetUse) -> Self {
        let of_key = used.account.key.as_ref().map(|key| format!("the key {key} of ")).unwrap_or_default();
        let (tenant, budget, renews_at) = (&used.account.tenant, used.budget, used.renews_at);
        let message =
            format!("{of_key}the tenant {tenant} has spent its budget of {budget}; it renews at {renews_at}");
        Self { hint: None, budget: Some(used.into()), ..Self::saying(Reason::BudgetExhausted, message) }
    }

    pub fn to_response(&self) -> Response<Bytes> {
        let mut body = error_body(self.status, self.reason.as_str(), &self.message);
        let whole_ms = |span: Duration| u64::try_from(span.as_millis()).unwrap_or(u64::MAX).max(1);
        if let Some(hint) = self.hint {
            body["queued"] = json!(hint.queued);
            body["eta_ms"] = json!(whole_ms(hint.eta));
        }
        if let Some(used) = &self.budget {
            // OpenAI's own word, which its clients take as final. SDKs show only what is inside `error`.
            body["error"]["type"] = json!("insufficient_quota");
            body["error"]["renews_at"] = json!(used.renews_at);
            (body["renews_at"], body["budget"]) = (json!(used.renews_at), json!(used));
        }
        let mut response = json_response(self.status, body.to_string().into());
        let headers = response.headers_mut();
        // Claude Code would otherwise retry a bad key for three minutes, in silence.
        let is_final = self.budget.is_some() || self.reason == Reason::BadKey;
        if self.hint.map_or(is_final, |hint| !hint.should_retry) {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        if let Some(hint) = self.hint {
            let after_ms = whole_ms(hint.retry_after).min(60_000);
            headers.insert(header::RETRY_AFTER, after_ms.div_ceil(1000).into());
            headers.insert("retry-after-ms", after_ms.into());
        }
        if self.reason == Reason::BadKey {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

pub fn json_response(status: StatusCode, body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// For an error that has no record, and so no `Reason`.
pub fn error_response(status: StatusCode, code: &str, message: &str) -> Response<Bytes> {
    json_response(status, error_body(status, code, message).to_string().into())
}

pub fn error_body(status: StatusCode, code: &str, message: &str) -> Value {
    let kind = match status.as_u16() {
        401 => "authentication_error",
        403 => "permission_error",
        429 | 503 => "overloaded",
        408 | 504 => "timeout",
        400..500 => "invalid_request_error",
        _ => "server_error",
    };
    json!({"error": {"message": message, "type": kind, "code": code}})
}

/// What an engine's status says went wrong, if anything.
pub fn reason_for(status: StatusCode) -> Option<Reason> {
    match status.as_u16() {
        200..300 => None,
        429 | 503 => Some(Reason::EngineOverloaded),
        400..500 => Some(Reason::EngineRejected),
        _ => Some(Reason::EngineError),
    }
}

fn status(reason: Reason) -> StatusCode {
    match (reason, reason.outcome(false)) {
        (
            Reason::TenantRate
            | Reason::TenantConcurrency
            | Reason::RetryBudget
            | Reason::Paused
            | Reason::BudgetExhausted,
            _,
        ) => StatusCode::TOO_MANY_REQUESTS,
        (Reason::BodyTooLarge, _) => StatusCode::PAYLOAD_TOO_LARGE,
        (Reason::ModelNotAllowed, _) => StatusCode::FORBIDDEN,
        (Reason::BadKey, _) => StatusCode::UNAUTHORIZED,
        // Not 409, which the SDKs retry.
        (Reason::IdempotencyKeyReused, _) => StatusCode::UNPROCESSABLE_ENTITY,
        (Reason::UnknownModel | Reason::UnknownResponse, _) => StatusCode::NOT_FOUND,
        (Reason::ReceiveTimeout, _) => StatusCode::REQUEST_TIMEOUT,
        (Reason::BackendStalled, _) | (_, Outcome::Timeout) => StatusCode::GATEWAY_TIMEOUT,
        (_, Outcome::Refused) => StatusCode::SERVICE_UNAVAILABLE,
        (_, Outcome::Invalid | Outcome::ClientGone) => StatusCode::BAD_REQUEST,
        _ => StatusCode::BAD_GATEWAY,
    }
}

pub fn explain(reason: Reason) -> &'static str {
    match reason {
        Reason::LeftWhileSending => "the request's body ended early",
        Reason::EndedEarly => "the engine's answer stopped before its end",
        Reason::ConnectionLost => "the connection to the engine was lost",
        Reason::BackendStalled => "the engine stopped making progress",
        Reason::ConnectFailed => "the engine cannot be reached",
        Reason::EngineError => "the engine failed",
        Reason::ReceiveTimeout => "the request's body paused for longer than timeouts.receive",
        Reason::InferenceTimeout => "the engine took longer than timeouts.inference",
        Reason::TotalTimeout => "the request took longer than timeouts.total",
        Reason::IdleTimeout => "the engine was silent for longer than timeouts.idle",
        Reason::QueueFull => "the queue is full",
        Reason::QueueTimeout => "the wait in the queue timed out",
        Reason::PatienceExpired => "the wait would outlast the caller's timeout",
        Reason::WouldBeLate => "the first token would be too late for this class",
        Reason::PoolFull => "the queue for requests of this length is full",
        Reason::TenantRate => "this tenant is at its limit of tokens a minute",
        Reason::TenantConcurrency => "this tenant is at its limit of requests at once",
        Reason::RetryBudget => "this tenant has used up its budget of retries",
        Reason::NoBackend => "every backend for this model is down or drained",
        Reason::GatewayFull => "the gateway is at limits.max_held or its limit on open files",
        Reason::ShuttingDown => "the gateway is shutting down",
        Reason::Cancelled => "an operator cancelled this request",
        Reason::Paused => "an operator has paused this tenant, and it stays so until an operator resumes it",
        Reason::BadKey => "the API key is missing or wrong",
        Reason::UnknownModel => "no backend serves this model; /v1/models lists the ones that are served",
        Reason::UnknownResponse => "this tenant has no stored response with this id",
        Reason::TooLargeForPools => "the request is longer than the largest pool's max_tokens",
        Reason::IdempotencyKeyReused => "this idempotency-key was used with another body; send a new key",
        // The client gets the engine's own words for the rest, or has gone.
        other => other.as_str(),
    }
}
