use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use penstock_sdk::{Error, Result};
use postgres_client::{Client, Request};
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer};
use serde_json::Value;

use crate::value::{AmbiguousTime, Binary, DateOrder, EpochUnit, JsonStrings, Rules, Zone};

pub const COMMIT_TABLE: &str = "penstock_commits";

/// What `options` in `url` has chosen, whether the session is in UTC, and its zone.
const SESSION: &str = "
SELECT (SELECT setting FROM pg_settings WHERE name = 'DateStyle' AND source = 'client'),
    (SELECT source = 'client' FROM pg_settings WHERE name = 'TimeZone'),
    current_setting('TimeZone') ~* '^(Etc/)?(UTC|UCT|GMT|Universal|Zulu)$',
    current_setting('TimeZone')";

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The database, as in "postgres://user@host:5432/database".
    pub url: String,
    /// The user's password.
    pub password: Option<String>,
    /// What each record is: a row, or a change event to apply.
    pub input: Option<Input>,
    /// The table, written as in SQL: "orders" or 'sales."Order Lines"'. A template chooses one for
    /// each record: "events_{{ .kind }}". For change events, the default is their own table.
    pub table: Option<String>,
    /// Creates missing tables, adds missing columns and widens types. It never drops anything.
    #[serde(default)]
    pub create: bool,
    /// The most tables that a template may name within an hour or two.
    #[serde(default = "max_destinations")]
    pub max_destinations: NonZeroUsize,
    /// The columns of a unique index. With these, rows are upserted and a tombstone deletes.
    #[serde(default)]
    pub key: Vec<String>,
    /// The column for each field that goes to a column of another name.
    #[serde(default)]
    pub rename: BTreeMap<String, String>,
    /// Fields to leave out.
    #[serde(default)]
    pub ignore: BTreeSet<String>,
    /// Leaves out any field that has no column, instead of rejecting its record.
    #[serde(default)]
    pub ignore_unknown: bool,
    /// The order of a date such as 03/04/2024. This and the next seven settings take one value, or
    /// one for each column: { born = "dmy" }.
    date_order: Option<PerColumn<DateOrder>>,
    /// The earliest year that two digits can stand for, such as 1970.
    two_digit_years_from: Option<PerColumn<u16>>,
    /// The unit of a number that is given for a date, a time or an interval.
    epoch_unit: Option<PerColumn<EpochUnit>>,
    /// The zone of a time that has none, for a column that has one: "Europe/Rome" or "+02:00".
    time_zone: Option<PerColumn<String>>,
    /// Which moment a local time is, if a change of the clocks repeats or skips it.
    ambiguous_time: Option<PerColumn<AmbiguousTime>>,
    /// How the values for `bytea` columns are written.
    binary: Option<PerColumn<Binary>>,
    /// Whether a string for a JSON column is parsed, as a CSV cell must be, or kept as a string.
    json_strings: Option<PerColumn<JsonStrings>>,
    /// Lets a column round a value that is too precise for it, instead of rejecting its record.
    round: Option<PerColumn<bool>>,
    /// Counts a record as written even if a trigger, rule or policy leaves the table as it was.
    #[serde(default)]
    pub trust_triggers: bool,
    /// Where the sink notes its commits. A name with no schema is in that of `table`.
    #[serde(default = "commit_table")]
    pub commit_table: String,
    #[serde(flatten)]
    pub connection: penstock_sdk::connection::Settings,
}

#[derive(Clone, Copy, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Input {
    Rows,
    Changes,
}

fn commit_table() -> String {
    COMMIT_TABLE.to_owned()
}

fn max_destinations() -> NonZeroUsize {
    NonZeroUsize::new(1000).expect("it is not zero")
}

#[derive(Clone, schemars::JsonSchema)]
#[schemars(untagged, inline)]
enum PerColumn<T> {
    All(T),
    Each(BTreeMap<String, T>),
}

/// How records become rows.
pub struct Mapping {
    pub settings: Settings,
    /// What the session settles.
    pub session: Rules,
}

impl Mapping {
    /// Has the server look up each zone.
    pub fn new(client: &mut Client, settings: Settings) -> Result<Self> {
        for name in values(&settings.time_zone) {
            if let Some(Zone::Named(_)) = Zone::parse(name) {
                let mut request = Request::new("SELECT now() AT TIME ZONE $1::text", &[name]);
                match client.try_execute(&mut request)?.refusal {
                    Some(refusal) if refusal.class() == "22" => return Err(unknown_zone(name)),
                    Some(refusal) => return Err(refusal.error()),
                    None => {}
                }
            }
        }
        let row = client.query(SESSION, &[])?.row();
        let order = row.text(0).rsplit(' ').next().unwrap_or_default();
        let session = Rules {
            date_order: serde_json::from_value(order.to_lowercase().into()).ok(),
            server_zone: match (row.is_true(1), row.is_true(2)) {
                (_, true) => Some(Zone::Offset(0)),
                (is_chosen, _) => is_chosen.then(|| Zone::Session(row.text(3).to_owned())),
            },
            ..Rules::default()
        };
        Ok(Self { settings, session })
    }

    pub fn rules(&self, column: &str) -> Rules {
        let Self { settings, session } = self;
        let is_change = settings.takes_changes();
        Rules {
            date_order: pick(&settings.date_order, column).or(session.date_order),
            two_digit_years_from: pick(&settings.two_digit_years_from, column),
            epoch_unit: pick(&settings.epoch_unit, column),
            time_zone: pick(&settings.time_zone, column).and_then(|name| Zone::parse(&name)),
            server_zone: session.server_zone.clone(),
            ambiguous_time: pick(&settings.ambiguous_time, column),
            binary: pick(&settings.binary, column).or(is_change.then_some(Binary::Base64)),
            json_strings: pick(&settings.json_strings, column),
            round: pick(&settings.round, column).unwrap_or(false),
            is_change,
        }
    }
}

impl Settings {
    pub fn takes_changes(&self) -> bool {
        self.input == Some(Input::Changes)
    }

    /// The column that a field goes to, unless it is left out.
    pub fn column_of<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        let column = self.rename.get(field).map_or(field, String::as_str);
        (!self.ignore.contains(field)).then_some(column)
    }

    /// What needs no server.
    pub fn check(&self) -> Result<()> {
        if self.table.is_none() && !self.takes_changes() {
            let why = "it is missing; name one, or set `input = \"changes\"` if the records are \
                       change events";
            return Err(Error::invalid_setting("table", why));
        }
        let mut fields = BTreeMap::new();
        for (field, column) in &self.rename {
            if self.ignore.contains(field) {
                let why = format!("the field {field:?} is in `ignore` too");
                return Err(Error::invalid_setting("rename", why));
            }
            if let Some(other) = fields.insert(column, field) {
                let why = format!("both {other:?} and {field:?} go to the column {column:?}");
                return Err(Error::invalid_setting("rename", why));
            }
        }
        if self.key.iter().collect::<BTreeSet<_>>().len() < self.key.len() {
            return Err(Error::invalid_setting("key", "it names a column twice"));
        }
        if values(&self.two_digit_years_from).any(|year| *year < 100) {
            let why = "it must be a year with its century, such as 1970";
            return Err(Error::invalid_setting("two_digit_years_from", why));
        }
        let unknown = values(&self.time_zone).find(|name| Zone::parse(name).is_none());
        unknown.map_or(Ok(()), |name| Err(unknown_zone(name)))
    }

    /// Each setting for values, with the columns that it names.
    pub fn named_columns(&self) -> Vec<(&'static str, Vec<&String>)> {
        vec![
            ("date_order", columns(&self.date_order)),
            ("two_digit_years_from", columns(&self.two_digit_years_from)),
            ("epoch_unit", columns(&self.epoch_unit)),
            ("time_zone", columns(&self.time_zone)),
            ("ambiguous_time", columns(&self.ambiguous_time)),
            ("binary", columns(&self.binary)),
            ("json_strings", columns(&self.json_strings)),
            ("round", columns(&self.round)),
        ]
    }
}

/// Unlike a derived one, it says what is wrong with the value.
impl<'de, T: DeserializeOwned> Deserialize<'de> for PerColumn<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parsed = match Value::deserialize(deserializer)? {
            each @ Value::Object(_) => serde_json::from_value(each).map(Self::Each),
            all => serde_json::from_value(all).map(Self::All),
        };
        parsed.map_err(de::Error::custom)
    }
}

fn columns<T>(setting: &Option<PerColumn<T>>) -> Vec<&String> {
    match setting {
        Some(PerColumn::Each(values)) => values.keys().collect(),
        _ => Vec::new(),
    }
}

fn values<T>(setting: &Option<PerColumn<T>>) -> impl Iterator<Item = &T> {
    setting.iter().flat_map(|setting| match setting {
        PerColumn::All(value) => vec![value],
        PerColumn::Each(values) => values.values().collect(),
    })
}

fn pick<T: Clone>(setting: &Option<PerColumn<T>>, column: &str) -> Option<T> {
    match setting.as_ref()? {
        PerColumn::All(value) => Some(value.clone()),
        PerColumn::Each(values) => values.get(column).cloned(),
    }
}

fn unknown_zone(name: &str) -> Error {
    let why = format!("{name:?} is no zone; write one as \"UTC\", \"Europe/Rome\" or \"+02:00\"");
    Error::invalid_setting("time_zone", why)
}
