//! The `rules` handler: the first rule that matches a failure gives the response.

mod any_of;
#[cfg(test)]
mod tests;

use std::time::Duration;

use penstock_sdk::{
    Cause, Context, Error, Failure, Handler, Period, Response, Result, Stage, Verdict,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::any_of::AnyOf;

/// Long enough not to hammer a struggling server, and short enough to notice that it is back.
const DEFAULT_DELAY: Duration = Duration::from_secs(1);

/// The contract carries a delay as 32 bits of milliseconds, a little over 49 days.
const LONGEST_DELAY: Duration = Duration::from_secs(49 * 24 * 60 * 60);

/// The host's code for a plugin that fails every record. Going on lets all its skips stand.
const ALL_RECORDS_FAILED: &str = "all-records-failed";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Rules {
    /// The first rule whose conditions all hold gives the response.
    rules: Vec<Rule>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Rule {
    /// The error's code, or a list of them.
    code: Option<AnyOf<String>>,
    /// The error's cause, or a list of them.
    cause: Option<AnyOf<Cause>>,
    /// The stage that failed, or a list of them.
    stage: Option<AnyOf<Stage>>,
    /// The name of the plugin that failed, or a list of them.
    plugin: Option<AnyOf<String>>,
    /// Matches once this many attempts have failed.
    min_attempts: Option<u32>,
    /// Matches while at most this many attempts have failed.
    max_attempts: Option<u32>,
    /// Matches once this long has passed since the first failure.
    min_elapsed: Option<Period>,
    /// Matches while at most this long has passed since the first failure.
    max_elapsed: Option<Period>,
    /// What to do.
    response: Action,
    /// How long `retry` waits: "1s" unless set.
    delay: Option<Period>,
    /// Makes the wait double with each attempt, up to this.
    max_delay: Option<Period>,
    /// Why, for the log and the dead letter.
    reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Action {
    Continue,
    Fail,
    Retry,
    Discard,
}

impl Handler for Rules {
    type Settings = Self;

    fn open(settings: Self, _: &Context) -> Result<Self> {
        if settings.rules.is_empty() {
            return Err(Error::invalid_config(
                "`rules` is empty; add a rule or remove the handler",
            ));
        }
        for (number, rule) in (1..).zip(&settings.rules) {
            let hides_others = rule.matches_everything() && number < settings.rules.len();
            let fault = rule.fault().or(hides_others.then_some(
                "it has no conditions, so the rules after it would never be tried; move it last",
            ));
            if let Some(fault) = fault {
                return Err(Error::invalid_config(format!("rule {number}: {fault}")));
            }
        }
        Ok(settings)
    }

    fn is_stateless(&self) -> bool {
        true
    }

    fn handle(&mut self, failure: &Failure) -> Option<Verdict> {
        let (number, rule) = (1..)
            .zip(&self.rules)
            .find(|(_, rule)| rule.matches(failure))?;
        let response = match rule.response {
            Action::Continue => Response::Continue,
            Action::Fail => Response::Fail,
            Action::Retry => Response::Retry(rule.wait(failure)),
            Action::Discard => Response::Discard,
        };
        let reason = rule.reason.clone();
        Some(response.because(reason.unwrap_or_else(|| format!("rule {number}"))))
    }
}

impl Rule {
    fn matches(&self, failure: &Failure) -> bool {
        // A rule for single records must not also let a broken plugin skip the whole input.
        let skips = matches!(self.response, Action::Continue | Action::Discard);
        if skips && self.code.is_none() && failure.error.code == ALL_RECORDS_FAILED {
            return false;
        }
        AnyOf::admits(&self.code, &failure.error.code)
            && AnyOf::admits(&self.cause, &failure.error.cause)
            && AnyOf::admits(&self.stage, &failure.stage)
            && AnyOf::admits(&self.plugin, &failure.plugin)
            && is_within(failure.attempt, self.min_attempts, self.max_attempts)
            && is_within(Period(failure.elapsed), self.min_elapsed, self.max_elapsed)
    }

    fn matches_everything(&self) -> bool {
        self.code.is_none()
            && self.cause.is_none()
            && self.stage.is_none()
            && self.plugin.is_none()
            && self.min_attempts.or(self.max_attempts).is_none()
            && self.min_elapsed.or(self.max_elapsed).is_none()
    }

    fn first_delay(&self) -> Duration {
        self.delay.map_or(DEFAULT_DELAY, |delay| delay.0)
    }

    fn wait(&self, failure: &Failure) -> Duration {
        let (first, first_attempt) = (self.first_delay(), self.min_attempts.unwrap_or(1));
        let doublings = failure.attempt.saturating_sub(first_attempt);
        let grown = first.saturating_mul(2_u32.saturating_pow(doublings));
        let wait = self.max_delay.map_or(first, |most| grown.min(most.0));
        wait.max(failure.error.retry_after.unwrap_or_default())
    }

    fn fault(&self) -> Option<&'static str> {
        let (first, longest) = (self.first_delay(), self.delay.max(self.max_delay));
        let fault = if self.min_attempts == Some(0) || self.max_attempts == Some(0) {
            "attempts count from 1"
        } else if self.max_attempts.is_some() && self.min_attempts > self.max_attempts {
            "`min_attempts` is over `max_attempts`, so it can never match"
        } else if self.max_elapsed.is_some() && self.min_elapsed > self.max_elapsed {
            "`min_elapsed` is over `max_elapsed`, so it can never match"
        } else if self.response != Action::Retry && longest.is_some() {
            "`delay` and `max_delay` go only with response = \"retry\""
        } else if longest.is_some_and(|delay| delay.0 > LONGEST_DELAY) {
            "a delay can be at most 49 days"
        } else if self.max_delay.is_some_and(|most| most.0 < first) {
            "`max_delay` is under `delay`, which is \"1s\" unless set"
        } else if self.max_delay.is_some() && first.is_zero() {
            "a `delay` of zero cannot grow to `max_delay`"
        } else {
            return None;
        };
        Some(fault)
    }
}

fn is_within<T: PartialOrd>(value: T, least: Option<T>, most: Option<T>) -> bool {
    least.is_none_or(|least| value >= least) && most.is_none_or(|most| value <= most)
}

penstock_sdk::export_handler!(Rules);
