//! The names of alerts, as the config, the API and labels spell them.

use crate::word::words;

words! {
    /// Each is described in `docs/alerts.md`.
    AlertRule {
        TtftP95 = "ttft_p95",
        TtftP99 = "ttft_p99",
        StreamSpeedP95 = "stream_speed_p95",
        StreamSpeedP99 = "stream_speed_p99",
        Truncation = "truncation",
        BrokenStreams = "broken_streams",
        Timeouts = "timeouts",
        Cancellations = "cancellations",
        HttpErrors = "http_errors",
        ClientErrors = "client_errors",
        QueueGrowth = "queue_growth",
        KvUsage = "kv_usage",
        Degraded = "degraded",
        BackendLost = "backend_lost",
        ScrapeLost = "scrape_lost",
        LedgerFailing = "ledger_failing",
        Budget = "budget",
    }
}

words! {
    AlertSeverity {
        Critical = "critical",
        Warning = "warning",
    }
}

words! {
    /// What an alert's numbers count.
    AlertUnit {
        Milliseconds = "ms",
        TokensPerSecond = "tokens_per_second",
        /// From 0 to 1.
        Share = "share",
        Requests = "requests",
    }
}

impl AlertRule {
    /// `None` for a rule about a state, which has no numbers.
    pub fn unit(self) -> Option<AlertUnit> {
        match self {
            Self::TtftP95 | Self::TtftP99 => Some(AlertUnit::Milliseconds),
            Self::StreamSpeedP95 | Self::StreamSpeedP99 => Some(AlertUnit::TokensPerSecond),
            Self::QueueGrowth => Some(AlertUnit::Requests),
            Self::Degraded | Self::BackendLost | Self::ScrapeLost | Self::LedgerFailing => None,
            _ => Some(AlertUnit::Share),
        }
    }

    /// Whether it judges requests that have ended, and so also keeps a baseline.
    pub fn judges_requests(self) -> bool {
        self.unit().is_some() && !matches!(self, Self::QueueGrowth | Self::KvUsage | Self::Budget)
    }
}
