//! The settings that settle a value with more than one reading.

use schemars::JsonSchema;
use serde::Deserialize;

use super::time_parser::Zone;

/// What settles the values of one column.
#[derive(Clone, Default)]
pub struct Rules {
    pub date_order: Option<DateOrder>,
    pub two_digit_years_from: Option<u16>,
    pub epoch_unit: Option<EpochUnit>,
    pub time_zone: Option<Zone>,
    /// The session's zone, if that leaves no doubt: it is UTC, or was asked for.
    pub server_zone: Option<Zone>,
    pub ambiguous_time: Option<AmbiguousTime>,
    pub binary: Option<Binary>,
    pub json_strings: Option<JsonStrings>,
    pub round: bool,
    /// The value is from a change event, so a database has written it.
    pub is_change: bool,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EpochUnit {
    S,
    Ms,
    Us,
    Ns,
    Days,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AmbiguousTime {
    Earlier,
    Later,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Binary {
    Base64,
    Hex,
    Text,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum JsonStrings {
    Parse,
    Keep,
}
