use std::collections::{BTreeMap, BTreeSet};

use penstock_sdk::{Error, Result};
use postgres_client::{Client, Request};
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer};
use serde_json::Value;

use crate::value::Zone;

/// What `options` in `url` has chosen, and whether the session is in UTC.
const SESSION: &str = "
SELECT (SELECT setting FROM pg_settings WHERE name = 'DateStyle' AND source = 'client'),
    (SELECT source = 'client' FROM pg_settings WHERE name = 'TimeZone'),
    current_setting('TimeZone') ~* '^(Etc/)?(UTC|UCT|GMT|Universal|Zulu)$'";

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The database, as in "postgres://user@host:5432/database".
    pub url: String,
    /// The user's password.
    pub password: Option<String>,
    /// The table, written as in SQL: "orders" or 'sales."Order Lines"'. It must exist.
    pub table: String,
    /// The columns of a unique index. With these, rows are upserted and a tombstone deletes.
    #[serde(default)]
    key: Vec<String>,
    /// The column for each field that goes to a column of another name.
    #[serde(default)]
    rename: BTreeMap<String, String>,
    /// Fields to leave out.
    #[serde(default)]
    ignore: BTreeSet<String>,
    /// Leaves out any field that has no column, instead of rejecting its record.
    #[serde(default)]
    ignore_unknown: bool,
    /// The order of a date such as 03/04/2024. This and the next six settings take one value, or
    /// one for each column: { born = "dmy" }.
    date_order: Option<PerColumn<DateOrder>>,
    /// The earliest year that two digits can stand for, such as 1970.
    two_digit_years_from: Option<PerColumn<u16>>,
    /// The unit of a number that is given for a date, a time or an interval.
    epoch_unit: Option<PerColumn<EpochUnit>>,
    /// The zone of a time that has none, for a column that has one: "Europe/Rome" or "+02:00".
    time_zone: Option<PerColumn<String>>,
    /// How the values for `bytea` columns are written.
    binary: Option<PerColumn<Binary>>,
    /// Whether a string for a JSON column is parsed, as a CSV cell must be, or kept as a string.
    json_strings: Option<PerColumn<JsonStrings>>,
    /// Lets a column round a value that is too precise for it, instead of rejecting its record.
    round: Option<PerColumn<bool>>,
    /// Counts a record as written even if a trigger, rule or policy leaves the table as it was.
    #[serde(default)]
    trust_triggers: bool,
    /// Where the sink notes its commits. A name with no schema is in that of `table`.
    #[serde(default = "commit_table")]
    pub commit_table: String,
    #[serde(flatten)]
    pub connection: penstock_sdk::connection::Settings,
}

fn commit_table() -> String {
    "penstock_commits".to_owned()
}

#[derive(Clone, schemars::JsonSchema)]
#[schemars(untagged, inline)]
enum PerColumn<T> {
    All(T),
    Each(BTreeMap<String, T>),
}

#[derive(Clone, Copy, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

#[derive(Clone, Copy, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EpochUnit {
    S,
    Ms,
    Us,
    Ns,
    Days,
}

#[derive(Clone, Copy, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Binary {
    Base64,
    Hex,
    Text,
}

#[derive(Clone, Copy, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum JsonStrings {
    Parse,
    Keep,
}

/// What settles the values of one column.
#[derive(Clone, Default)]
pub struct Rules {
    pub date_order: Option<DateOrder>,
    pub two_digit_years_from: Option<u16>,
    pub epoch_unit: Option<EpochUnit>,
    pub time_zone: Option<Zone>,
    /// The session's zone, if that leaves no doubt: it is UTC, or was asked for.
    pub server_zone: Option<Zone>,
    pub binary: Option<Binary>,
    pub json_strings: Option<JsonStrings>,
    pub round: bool,
}

/// How records become rows.
pub struct Mapping {
    pub key: Vec<String>,
    /// For each column that was renamed to, its field.
    pub fields: BTreeMap<String, String>,
    pub ignore: BTreeSet<String>,
    pub ignore_unknown: bool,
    pub trust_triggers: bool,
    /// For each column that a setting names, that setting and the column's rules.
    pub own_rules: BTreeMap<String, (&'static str, Rules)>,
    pub common_rules: Rules,
}

impl Mapping {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut fields = BTreeMap::new();
        for (field, column) in &settings.rename {
            if settings.ignore.contains(field) {
                let why = format!("the field {field:?} is in `ignore` too");
                return Err(invalid("rename", &why));
            }
            if let Some(other) = fields.insert(column.clone(), field.clone()) {
                let why = format!("both {other:?} and {field:?} go to the column {column:?}");
                return Err(invalid("rename", &why));
            }
        }
        if settings.key.iter().collect::<BTreeSet<_>>().len() < settings.key.len() {
            return Err(invalid("key", "it names a column twice"));
        }
        Ok(Self {
            key: settings.key.clone(),
            fields,
            ignore: settings.ignore.clone(),
            ignore_unknown: settings.ignore_unknown,
            trust_triggers: settings.trust_triggers,
            own_rules: (settings.named_columns())
                .map(|(setting, name)| Ok((name.clone(), (setting, settings.rules(Some(name))?))))
                .collect::<Result<_>>()?,
            common_rules: settings.rules(None)?,
        })
    }

    /// Adds what the session settles, and has the server look up each zone.
    pub fn consult(&mut self, client: &mut Client) -> Result<()> {
        let session = client.ask(Request::default().run(SESSION, &[]))?.rows;
        let own = self.own_rules.values_mut().map(|(_, rules)| rules);
        for rules in own.chain([&mut self.common_rules]) {
            if let Some(session) = session.first() {
                rules.date_order = rules
                    .date_order
                    .or(match session.text(0).rsplit(' ').next() {
                        Some("DMY") => Some(DateOrder::Dmy),
                        Some("MDY") => Some(DateOrder::Mdy),
                        Some("YMD") => Some(DateOrder::Ymd),
                        _ => None,
                    });
                rules.server_zone = match (session.is_true(1), session.is_true(2)) {
                    (_, true) => Some(Zone::Offset(0)),
                    (is_chosen, _) => is_chosen.then(|| Zone::Named(String::new())),
                };
            }
            if let Some(Zone::Named(name)) = &rules.time_zone {
                let mut request = Request::default();
                request.run("SELECT now() AT TIME ZONE $1::text", &[name]);
                match client.attempt(&mut request)?.refusal {
                    Some(refusal) if refusal.class() == "22" => return Err(unknown_zone(name)),
                    Some(refusal) => return Err(refusal.error()),
                    None => {}
                }
            }
        }
        Ok(())
    }
}

impl Settings {
    fn named_columns(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let names = [
            ("date_order", columns(&self.date_order)),
            ("two_digit_years_from", columns(&self.two_digit_years_from)),
            ("epoch_unit", columns(&self.epoch_unit)),
            ("time_zone", columns(&self.time_zone)),
            ("binary", columns(&self.binary)),
            ("json_strings", columns(&self.json_strings)),
            ("round", columns(&self.round)),
        ];
        (names.into_iter())
            .flat_map(|(setting, names)| names.into_iter().map(move |name| (setting, name)))
    }

    fn rules(&self, column: Option<&str>) -> Result<Rules> {
        let two_digit_years_from = pick(&self.two_digit_years_from, column);
        if two_digit_years_from.is_some_and(|year| year < 100) {
            let why = "it must be a year with its century, such as 1970";
            return Err(invalid("two_digit_years_from", why));
        }
        let zone = |name: String| Zone::parse(&name).ok_or_else(|| unknown_zone(&name));
        Ok(Rules {
            date_order: pick(&self.date_order, column),
            two_digit_years_from,
            epoch_unit: pick(&self.epoch_unit, column),
            time_zone: pick(&self.time_zone, column).map(zone).transpose()?,
            server_zone: None,
            binary: pick(&self.binary, column),
            json_strings: pick(&self.json_strings, column),
            round: pick(&self.round, column).unwrap_or(false),
        })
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

fn pick<T: Clone>(setting: &Option<PerColumn<T>>, column: Option<&str>) -> Option<T> {
    match setting.as_ref()? {
        PerColumn::All(value) => Some(value.clone()),
        PerColumn::Each(values) => values.get(column?).cloned(),
    }
}

fn unknown_zone(name: &str) -> Error {
    let why = format!("{name:?} is no zone; write one as \"UTC\", \"Europe/Rome\" or \"+02:00\"");
    invalid("time_zone", &why)
}

pub fn invalid(setting: &str, why: &str) -> Error {
    Error::invalid_config(format!("setting `{setting}`: {why}"))
}
