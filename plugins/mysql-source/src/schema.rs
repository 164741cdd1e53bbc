//! What is known of the values that a table holds, and whether an `ALTER TABLE` can change them.
//!
//! The statement has only a column's new definition. The old one is from the table's last table
//! map, which is kept in the source's state so that a restart does not lose it.

use std::collections::BTreeMap;

use penstock_sdk::{Queue, State};
use serde::{Deserialize, Serialize};

/// In the source's state. The table's name follows, and the value is a [`Schema`] as JSON.
const KEY_PREFIX: &str = "schema ";

/// The most that the host keeps under one key.
pub const MAX_SAVED_BYTES: usize = 64 << 10;

/// No character set takes more for one character.
const MAX_CHARACTER_BYTES: u64 = 4;

/// By default, nothing is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    /// The table has had no row since it was created or truncated.
    is_empty: bool,
    /// Whether `columns` has all of them.
    is_complete: bool,
    /// By name, in lower case. `None` is a column that has gone since the last row.
    columns: BTreeMap<String, Option<Column>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub data_type: DataType,
    pub is_unsigned: bool,
    pub is_not_null: bool,
    pub charset: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DataType {
    #[default]
    Unknown,
    /// A new column, which holds nothing but NULL.
    Null,
    /// With its size in bytes.
    Integer(u64),
    Enum(Vec<String>),
    Set(Vec<String>),
    /// Any other family of types, and its limits. It widens into one whose limits are no lower.
    Family(String, Vec<u64>),
}

/// A column as a statement defines it.
#[derive(Debug, Default, PartialEq)]
pub struct Definition {
    pub column: Column,
    /// Whether it has a default other than NULL.
    pub has_default: bool,
    pub is_generated: bool,
    pub is_auto_increment: bool,
}

/// A clause of `ALTER TABLE` that bears on values. Names are in lower case.
#[derive(Debug, PartialEq)]
pub enum Alteration {
    Add(String, Definition),
    Drop(String),
    /// From one name to another, which may be the same. A mere rename has no definition.
    Change(String, String, Option<Definition>),
    /// The column joins the primary key, and so can hold NULL no longer.
    AddToKey(String),
    ConvertTo(String),
}

impl Schema {
    pub fn empty() -> Self {
        Self {
            is_empty: true,
            ..Self::default()
        }
    }

    pub fn of<'a>(columns: impl Iterator<Item = (&'a str, Column)>) -> Self {
        let columns = columns.map(|(name, column)| (name.to_lowercase(), Some(column)));
        Self {
            is_empty: false,
            is_complete: true,
            columns: columns.collect(),
        }
    }

    pub fn load(table: &str, state: &State) -> Self {
        let saved = state.get(&format!("{KEY_PREFIX}{table}"));
        (saved.and_then(|json| serde_json::from_slice(&json).ok())).unwrap_or_default()
    }

    pub fn save(&self, table: &str, queue: &mut Queue) {
        let key = format!("{KEY_PREFIX}{table}");
        let json = serde_json::to_vec(self).ok();
        let json = json.filter(|json| *self != Self::default() && json.len() <= MAX_SAVED_BYTES);
        if queue.state().get(&key) != json {
            queue.set_state(&key, json.as_deref());
        }
    }

    /// For a seek, after which what is saved may be of another time or server.
    pub fn forget_all(queue: &mut Queue) {
        for (key, _) in queue.state().scan(KEY_PREFIX) {
            queue.set_state(&key, None);
        }
    }

    /// The schema after a statement, or what the statement does that may change values.
    ///
    /// A column that is widened keeps its entry, which still describes its values.
    pub fn altered(&self, alterations: &[Alteration], is_strict: bool) -> Result<Self, String> {
        let mut new = self.clone();
        if self.is_empty {
            return Ok(new);
        }
        // Every clause names a column as it was before the statement.
        for alteration in alterations {
            if let Alteration::Drop(name) | Alteration::Change(name, ..) = alteration {
                new.columns.insert(name.clone(), None);
            }
        }
        let old = |name: &str| self.columns.get(name).cloned().flatten();
        // The events would show no change of shape.
        let reuses = |name| Err(format!("gives the name `{name}` to another column"));
        for alteration in alterations {
            match alteration {
                Alteration::Add(name, definition) => match new.columns.get(name) {
                    Some(None) => return reuses(name),
                    // The statement has `IF NOT EXISTS`.
                    Some(Some(_)) => {}
                    None if definition.fills() => {
                        return Err(format!("fills the new column `{name}`"));
                    }
                    None if self.is_complete => {
                        let nulls = Column {
                            data_type: DataType::Null,
                            ..Column::default()
                        };
                        new.columns.insert(name.clone(), Some(nulls));
                    }
                    None => {}
                },
                Alteration::Change(from, to, _) if from != to && new.columns.contains_key(to) => {
                    return reuses(to);
                }
                Alteration::Change(from, to, definition) => {
                    let column = old(from).unwrap_or_default();
                    if (definition.as_ref()).is_some_and(|it| !it.keeps(&column, is_strict)) {
                        return Err(format!("redefines `{from}`, not known to be only wider"));
                    }
                    new.columns.insert(to.clone(), Some(column));
                }
                Alteration::AddToKey(name) if !old(name).is_some_and(|it| it.is_not_null) => {
                    return Err(format!("makes a key of `{name}`, which may have held NULL"));
                }
                Alteration::ConvertTo(charset) if !self.is_all_in(charset) => {
                    return Err(format!("converts its text to {charset}"));
                }
                Alteration::Drop(_) | Alteration::AddToKey(_) | Alteration::ConvertTo(_) => {}
            }
        }
        Ok(new)
    }

    fn is_all_in(&self, charset: &str) -> bool {
        let mut charsets = (self.columns.values().flatten()).flat_map(|column| &column.charset);
        self.is_complete && charsets.all(|other| other == charset)
    }
}

impl Definition {
    /// Whether the rows that are there get a value for it, if it is new.
    fn fills(&self) -> bool {
        self.column.is_not_null || self.has_default || self.is_generated || self.is_auto_increment
    }

    /// Whether every value of `old` stays as it is.
    fn keeps(&self, old: &Column, is_strict: bool) -> bool {
        use DataType::*;
        let new = &self.column;
        let keeps_sign = old.is_unsigned || !new.is_unsigned;
        let keeps_charset = match (&old.charset, &new.charset) {
            (None, _) => true,
            (Some(old), Some(new)) => old == new,
            // It takes the table's, which is not logged. A strict server refuses to lose text.
            (Some(_), None) => is_strict,
        };
        let is_as_wide = match (&old.data_type, &new.data_type) {
            (Null, _) => return !new.is_not_null && !self.is_generated,
            // It renumbers a zero if it is new, which is likely unless it comes with a wider type.
            (Integer(from), Integer(to)) if self.is_auto_increment => from < to,
            (Integer(from), Integer(to)) => {
                from < to || (from == to && old.is_unsigned == new.is_unsigned)
            }
            (Enum(from), Enum(to)) | (Set(from), Set(to)) => {
                let mut rest = to.iter();
                from.iter().all(|label| rest.any(|other| other == label))
            }
            (Family(name, from), Family(new_name, to)) => {
                name == new_name && from.iter().zip(to).all(|(from, to)| from <= to)
            }
            _ => false,
        };
        let keeps_nulls = old.is_not_null || !new.is_not_null;
        is_as_wide && keeps_sign && keeps_charset && keeps_nulls && !self.is_generated
    }
}

impl DataType {
    /// A type whose one limit, if any, is its length or the digits of its fraction.
    pub fn named(name: &str, limit: u64) -> Self {
        Self::Family(name.to_owned(), vec![limit])
    }

    pub fn decimal(precision: u64, scale: u64) -> Self {
        let whole_digits = precision.saturating_sub(scale);
        Self::Family("DECIMAL".into(), vec![whole_digits, scale])
    }

    /// `CHAR` or `VARCHAR`. The limits are characters, bytes, and whether trailing spaces are kept.
    pub fn characters(count: u64, is_padded: bool) -> Self {
        let limits = vec![count, count * MAX_CHARACTER_BYTES, u64::from(!is_padded)];
        Self::Family("TEXT".into(), limits)
    }

    /// One of the `TEXT` types, whose limit is in bytes.
    pub fn text(bytes: u64) -> Self {
        Self::Family("TEXT".into(), vec![bytes, bytes, 1])
    }

    /// `BINARY` is padded, so any other length changes its values.
    pub fn binary(bytes: u64, is_padded: bool) -> Self {
        match is_padded {
            true => Self::named(&format!("BINARY({bytes})"), bytes),
            false => Self::named("VARBINARY", bytes),
        }
    }
}

/// The name by which a character set is compared, given its own or that of one of its collations.
pub fn charset_name(name: &str) -> String {
    match name.split('_').next().unwrap_or_default().to_lowercase() {
        alias if alias == "utf8" => "utf8mb3".to_owned(),
        name => name,
    }
}
