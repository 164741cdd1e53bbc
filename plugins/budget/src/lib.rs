//! The `budget` handler: Fail once skips would pass a limit, and no verdict otherwise.

use penstock_sdk::{Cause, Context, Error, Failure, Handler, Response, Result, Verdict};

/// A ratio says little about fewer records than this: one bad first record is 100%.
const DEFAULT_MIN_RECORDS: u64 = 100;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Budget {
    /// The most records that may be skipped.
    max_skipped: Option<u64>,
    /// The greatest share of the records read that may be skipped, from 0 to 1.
    #[schemars(range(min = 0, max = 1))]
    max_ratio: Option<f64>,
    /// `max_ratio` applies once this many records have been read.
    #[serde(default = "default_min_records")]
    min_records: u64,
}

fn default_min_records() -> u64 {
    DEFAULT_MIN_RECORDS
}

impl Handler for Budget {
    type Settings = Self;

    fn open(settings: Self, _: &Context) -> Result<Self> {
        match (settings.max_skipped, settings.max_ratio) {
            (None, None) => Err(Error::invalid_config(
                "set `max_skipped`, `max_ratio` or both",
            )),
            (_, Some(ratio)) if !(0.0..=1.0).contains(&ratio) => Err(Error::invalid_config(
                format!("`max_ratio` is {ratio}, but must be from 0 to 1; 0.01 is one percent"),
            )),
            _ => Ok(settings),
        }
    }

    fn is_stateless(&self) -> bool {
        true
    }

    fn handle(&mut self, failure: &Failure) -> Option<Verdict> {
        failure.message.as_ref()?;
        // A record that failed for another cause is likely to be retried, not skipped, so it is
        // charged only afterwards: a full budget must not turn a network fault into a stop.
        let this_record = u64::from(failure.error.cause == Cause::BadRecord);
        let skips = failure.records_skipped.saturating_add(this_record);
        let read = failure.records_read.max(1);
        let reason = match (self.max_skipped, self.max_ratio) {
            (Some(most), _) if skips > most => {
                format!("skipping {skips} in all is over max_skipped = {most}")
            }
            (_, Some(most)) if read >= self.min_records && skips as f64 / read as f64 > most => {
                format!("skipping {skips} of the {read} read is over max_ratio = {most}")
            }
            _ => return None,
        };
        Some(Response::Fail.because(reason))
    }
}

penstock_sdk::export_handler!(Budget);

#[cfg(test)]
mod tests {
    use penstock_sdk::Stage;
    use penstock_sdk::testing::{self, json};

    use super::*;

    fn fails(budget: &mut Budget, cause: Cause, skipped: u64, read: u64) -> bool {
        let mut failure = testing::failure(Stage::Write, Error::new(cause, "any", ""));
        failure.message = testing::messages(["a"]).pop();
        (failure.records_skipped, failure.records_read) = (skipped, read);
        let verdict = budget.handle(&failure);
        verdict
            .inspect(|verdict| assert_eq!(verdict.response, Response::Fail))
            .is_some()
    }

    #[test]
    fn exactly_max_skipped_records_may_be_skipped() {
        let budget = &mut testing::open_handler(json!({ "max_skipped": 3 })).unwrap();
        assert!(!fails(budget, Cause::BadRecord, 2, 3));
        assert!(fails(budget, Cause::BadRecord, 3, 4));
        let none = &mut testing::open_handler(json!({ "max_skipped": 0 })).unwrap();
        assert!(fails(none, Cause::BadRecord, 0, 1));
    }

    #[test]
    fn the_ratio_applies_from_min_records_and_may_be_met_exactly() {
        let budget = &mut testing::open_handler(json!({ "max_ratio": 0.07 })).unwrap();
        assert!(!fails(budget, Cause::BadRecord, 98, 99));
        assert!(!fails(budget, Cause::BadRecord, 6, 100));
        assert!(fails(budget, Cause::BadRecord, 7, 100));
    }

    #[test]
    fn a_full_budget_leaves_passing_faults_to_others() {
        let budget = &mut testing::open_handler(json!({ "max_skipped": 3 })).unwrap();
        assert!(!fails(budget, Cause::Transient, 3, 9));
        assert!(fails(budget, Cause::Transient, 4, 9));
        let mut no_record = testing::failure(Stage::Read, Error::transient("unavailable", ""));
        no_record.records_skipped = 9;
        assert_eq!(budget.handle(&no_record), None);
    }

    #[test]
    fn a_budget_needs_a_sensible_limit() {
        for config in [
            json!({}),
            json!({ "min_records": 5 }),
            json!({ "max_ratio": 5 }),
        ] {
            let error = testing::open_handler::<Budget>(config).err().unwrap();
            assert!(error.message.contains("max_ratio"), "{error}");
        }
    }
}
