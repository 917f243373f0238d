//! When a class is in degraded mode.
//!
//! The mode begins after about two seconds of overload, so that one large prompt does not set it off. It ends
//! only after a hold without overload, because degrading is itself what makes the overload go away. If the
//! overload returns soon after, the next hold is twice as long.

use std::time::Duration;

use weir_config::Degrade;
use weir_types::Moment;

const ENTER_SECONDS: f64 = 2.0;
/// Once in the mode, this much keeps it going.
const STAY_SECONDS: f64 = 1.0;
/// A refusal stands for this much overload, as a short queue limit leaves no wait to see.
const REFUSAL_SECONDS: f64 = 0.5;
const LONGEST_HOLDS: f64 = 8.0;
const SHARE_OF_TTFT: f64 = 0.25;
const WAIT_WITHOUT_TTFT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Overload {
    wait: Duration,
    least_hold_seconds: f64,
    hold_seconds: f64,
    /// Rises with time in overload, and falls with time out of it.
    seconds: f64,
    at: Moment,
    refusing_until: Moment,
    degraded_until: Option<Moment>,
}

impl Overload {
    pub fn new(settings: &Degrade, ttft: Option<Duration>) -> Self {
        let hold_seconds = settings.hold.as_secs_f64();
        Self {
            wait: settings.wait.or(ttft.map(|ttft| ttft.mul_f64(SHARE_OF_TTFT))).unwrap_or(WAIT_WITHOUT_TTFT),
            least_hold_seconds: hold_seconds,
            hold_seconds,
            seconds: 0.0,
            at: Moment::START,
            refusing_until: Moment::START,
            degraded_until: None,
        }
    }

    pub fn is_degraded(&self, now: Moment) -> bool {
        self.degraded_until.is_some_and(|until| now < until)
    }

    pub fn handle_refusal(&mut self, now: Moment) {
        self.handle_wait(now, Duration::ZERO);
        self.refusing_until = now.plus_seconds(REFUSAL_SECONDS);
    }

    /// `waited` is how long the class's next request has been in the queue.
    pub fn handle_wait(&mut self, now: Moment, waited: Duration) {
        let elapsed = now.seconds_since(self.at);
        let waiting_too_long = waited.saturating_sub(self.wait).as_secs_f64();
        let overloaded = waiting_too_long.max(self.refusing_until.seconds_since(self.at)).min(elapsed);
        self.seconds = (self.seconds + overloaded - (elapsed - overloaded)).clamp(0.0, ENTER_SECONDS);
        self.at = now;

        let is_degraded = self.is_degraded(now);
        if overloaded == 0.0 || self.seconds < if is_degraded { STAY_SECONDS } else { ENTER_SECONDS } {
            return;
        }
        if !is_degraded {
            let is_relapse =
                self.degraded_until.is_some_and(|left| now.seconds_since(left) < self.hold_seconds);
            let hold_seconds = if is_relapse { 2.0 * self.hold_seconds } else { self.least_hold_seconds };
            self.hold_seconds = hold_seconds.min(LONGEST_HOLDS * self.least_hold_seconds);
        }
        self.degraded_until = Some(now.plus_seconds(self.hold_seconds));
    }
}
