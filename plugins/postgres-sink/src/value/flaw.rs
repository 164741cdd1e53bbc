//! The reasons for which a value is rejected.

/// Why a value is rejected. It never quotes the value.
#[derive(Debug)]
pub struct Flaw {
    pub sqlstate: &'static str,
    /// Follows the field's name.
    pub why: &'static str,
}

pub type Outcome<T> = Result<T, Flaw>;

pub const BROKEN_STRING: Flaw = flaw("22032", "holds half of a surrogate pair");
pub const ROUNDED: Flaw = flaw(
    "22003",
    "would be rounded or cut by its column; widen the column, or set `round = true`",
);
pub const DECIMAL_COMMA: Flaw = flaw(
    "22P02",
    "has a comma that does not part thousands, which `money` would drop; write a decimal point",
);
pub const UNREADABLE: Flaw =
    bad_time("is not a date or time in a form that is known; write it as in ISO 8601");
pub const NO_SUCH_DAY: Flaw = flaw("22008", "names a day that does not exist");
pub const NO_ORDER: Flaw = bad_time(
    "is a date that can be read in more than one way; set `date_order` to \"dmy\", \"mdy\" or \"ymd\"",
);
pub const OTHER_ORDER: Flaw = flaw("22008", "is no date in the order that `date_order` gives");
pub const NO_CENTURY: Flaw = bad_time(
    "has a year with no century; set `two_digit_years_from` to the earliest, such as 1970",
);
pub const NO_UNIT: Flaw = bad_time(
    "is a number with no unit; set `epoch_unit` to \"s\", \"ms\", \"us\", \"ns\" or \"days\"",
);
pub const OTHER_UNIT: Flaw = flaw(
    "22008",
    "is out of range in the unit that `epoch_unit` gives",
);
pub const NO_ZONE: Flaw = bad_time(
    "has no time zone, and the server's is not UTC; set `time_zone`, as in \"UTC\" or \"Europe/Rome\"",
);
pub const SHARED_ZONE: Flaw = bad_time(
    "has an abbreviation that several time zones share; set `time_zone`, as in \"Asia/Kolkata\"",
);
pub const CLOCK_CHANGE: Flaw = bad_time(
    "is a local time that a change of the clocks repeats or skips; write its offset, or set \
     `ambiguous_time` to \"earlier\" or \"later\"",
);
pub const LOST_ZONE: Flaw = bad_time(
    "names a time zone, which its column would drop; write an offset instead, or use a column with \
     a time zone",
);
pub const LOST_PART: Flaw = bad_time(
    "has a date and a time, and its column keeps only one; use a timestamp column, or set \
     `round = true`",
);
pub const JSON_IN_STRING: Flaw = flaw(
    "22032",
    "is a string that holds JSON or nothing, as a CSV cell may; set `json_strings` to \"parse\" to \
     store what it holds, or to \"keep\" to store a JSON string",
);
pub const MERE_TEXT: Flaw = flaw(
    "22P02",
    "is text that its column would not keep as it is; alter the column to the type `text`",
);
pub const NOT_BASE64: Flaw = flaw("22P03", "is not base64, which `binary` says it is");
pub const NO_ENCODING: Flaw = flaw(
    "22P03",
    "does not say how its bytes are written; set `binary` to \"base64\", as change events have it, \
     or to \"hex\" or \"text\"",
);

const fn flaw(sqlstate: &'static str, why: &'static str) -> Flaw {
    Flaw { sqlstate, why }
}

const fn bad_time(why: &'static str) -> Flaw {
    flaw("22007", why)
}
