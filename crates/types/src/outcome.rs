//! How a request ended, and what kept it waiting.

use crate::word::words;

words! {
    /// How a request really ended, whatever its HTTP status said.
    Outcome {
        Complete = "complete",
        Truncated = "truncated",
        ClientGone = "client_gone",
        StreamBroken = "stream_broken",
        UpstreamError = "upstream_error",
        Timeout = "timeout",
        Refused = "refused",
        Invalid = "invalid",
    }
}

impl Outcome {
    /// Whether the client got everything that the engine meant to say.
    pub fn is_whole(self) -> bool {
        matches!(self, Self::Complete | Self::Truncated)
    }
}

words! {
    /// The detail behind an outcome. An enum, because an engine's error text can quote the prompt.
    Reason {
        // truncated
        LengthLimit = "length_limit",
        // client_gone
        LeftWhileSending = "left_while_sending",
        LeftQueue = "left_queue",
        LeftBeforeFirstToken = "left_before_first_token",
        LeftMidAnswer = "left_mid_answer",
        StoppedReading = "stopped_reading",
        // stream_broken, or upstream_error when no answer had begun
        ErrorEvent = "error_event",
        EndedEarly = "ended_early",
        EngineAborted = "engine_aborted",
        ConnectionLost = "connection_lost",
        BackendStalled = "backend_stalled",
        // upstream_error
        ConnectFailed = "connect_failed",
        EngineError = "engine_error",
        EngineOverloaded = "engine_overloaded",
        // timeout
        ReceiveTimeout = "receive_timeout",
        InferenceTimeout = "inference_timeout",
        TotalTimeout = "total_timeout",
        IdleTimeout = "idle_timeout",
        // refused
        QueueFull = "queue_full",
        QueueTimeout = "queue_timeout",
        PatienceExpired = "patience_expired",
        WouldBeLate = "would_be_late",
        PoolFull = "pool_full",
        TenantRate = "tenant_rate_limit",
        TenantConcurrency = "tenant_concurrency_limit",
        Paused = "paused",
        BudgetExhausted = "budget_exhausted",
        RetryBudget = "retry_budget",
        NoBackend = "no_backend",
        GatewayFull = "gateway_full",
        // refused, or stream_broken when the drain ran out of time
        ShuttingDown = "shutting_down",
        // refused, or stream_broken once the answer had begun: an operator ended it
        Cancelled = "cancelled",
        // invalid
        MalformedBody = "malformed_body",
        BodyTooLarge = "body_too_large",
        BadHeader = "bad_header",
        BadKey = "invalid_api_key",
        UnknownClass = "unknown_class",
        UnknownModel = "unknown_model",
        ModelNotAllowed = "model_not_allowed",
        TooLargeForPools = "too_large_for_pools",
        IdempotencyKeyReused = "idempotency_key_reused",
        UnknownResponse = "unknown_response",
        EngineRejected = "engine_rejected",
    }
}

/// Whose doing a failure is. Failover, ejection, learning and the record all go by this.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Any replica would give the same result.
    Caller,
    Engine,
    /// One of our limits or timeouts, or an operator.
    Gateway,
}

impl Reason {
    pub fn fault(self) -> Fault {
        match self.outcome(false) {
            Outcome::UpstreamError | Outcome::StreamBroken => Fault::Engine,
            Outcome::Timeout | Outcome::Refused => Fault::Gateway,
            Outcome::Complete | Outcome::Truncated | Outcome::ClientGone | Outcome::Invalid => Fault::Caller,
        }
    }

    /// `begun` says that the client has had part of an answer.
    pub fn outcome(self, begun: bool) -> Outcome {
        use Reason::*;
        match self {
            LengthLimit => Outcome::Truncated,
            LeftWhileSending | LeftQueue | LeftBeforeFirstToken | LeftMidAnswer | StoppedReading => {
                Outcome::ClientGone
            }
            ErrorEvent | EndedEarly | EngineAborted | ConnectionLost | BackendStalled | ShuttingDown
            | Cancelled
                if begun =>
            {
                Outcome::StreamBroken
            }
            ErrorEvent | EndedEarly | EngineAborted | ConnectionLost | BackendStalled | ConnectFailed
            | EngineError | EngineOverloaded => Outcome::UpstreamError,
            ReceiveTimeout | InferenceTimeout | TotalTimeout | IdleTimeout => Outcome::Timeout,
            QueueFull | QueueTimeout | PatienceExpired | WouldBeLate | PoolFull | TenantRate
            | TenantConcurrency | RetryBudget | NoBackend | GatewayFull | ShuttingDown | Cancelled
            | Paused | BudgetExhausted => Outcome::Refused,
            MalformedBody | BodyTooLarge | BadHeader | BadKey | UnknownClass | UnknownModel
            | ModelNotAllowed | TooLargeForPools | IdempotencyKeyReused | UnknownResponse
            | EngineRejected => Outcome::Invalid,
        }
    }

    /// Whether the same request may well be served a little later.
    pub fn invites_retry(self) -> bool {
        self.fault() != Fault::Caller && !matches!(self, Self::Cancelled | Self::BudgetExhausted)
    }
}

words! {
    /// The limit that kept a request in the queue.
    HeldBy {
        PrefillWindow = "prefill_window",
        Pace = "pace",
        Slots = "slots",
        KvCache = "kv_cache",
        CacheRoom = "cache_room",
        EngineQueue = "engine_queue",
        MaxConcurrency = "max_concurrency",
        Pool = "pool",
        TenantConcurrency = "tenant_concurrency",
        Priority = "priority",
        NoBackend = "no_backend",
    }
}

impl HeldBy {
    /// Completes "it waited because ...".
    pub fn explanation(self) -> &'static str {
        match self {
            Self::PrefillWindow => "the engine was still reading earlier prompts",
            Self::Pace => "running streams were near their minimum speed",
            Self::Slots => "the engine's sequence slots were full",
            Self::KvCache => "the engine's KV cache was full",
            Self::CacheRoom => "its session had to wait for room in the engine's cache",
            Self::EngineQueue => "the engine's own queue was not empty",
            Self::MaxConcurrency => "the backend was at its max_concurrency",
            Self::Pool => "its pool was full",
            Self::TenantConcurrency => "its tenant was at its concurrency limit",
            Self::Priority => "more urgent requests went first",
            Self::NoBackend => "no backend was healthy",
        }
    }
}
