//! Names of tables, as they are written in SQL.

use std::fmt;

use penstock_sdk::{Error, Result};
use postgres_protocol::escape::escape_identifier as quote;

/// The server would cut a longer name, which could then be another table's.
const MAX_BYTES: usize = 63;

/// It shows in one fixed form, with quotes only where a part would otherwise read differently.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub schema: Option<String>,
    pub table: String,
}

impl Name {
    pub fn qualified(schema: &str, table: &str) -> Self {
        Self {
            schema: Some(schema.to_owned()),
            table: table.to_owned(),
        }
    }

    /// Reads `table` or `schema.table`. A part is in lower case unless it is in double quotes.
    pub fn parse(setting: &str, text: &str) -> Result<Self> {
        let name = part(text.trim()).and_then(|(first, rest)| {
            let (schema, (table, rest)) = match rest.strip_prefix('.') {
                Some(rest) => (Some(first), part(rest)?),
                None => (None, (first, rest)),
            };
            rest.is_empty().then_some(Self { schema, table })
        });
        name.ok_or_else(|| {
            let why = format!(
                "{text:?} is not a table's name; write it as in SQL, such as `orders` or \
                 `sales.\"Order Lines\"`, with at most {MAX_BYTES} bytes in each part"
            );
            Error::invalid_setting(setting, why)
        })
    }

    /// For use in a statement.
    pub fn sql(&self) -> String {
        self.join(quote)
    }

    fn join(&self, write: impl Fn(&str) -> String) -> String {
        let parts = self.schema.iter().chain([&self.table]);
        let parts: Vec<_> = parts.map(|part| write(part)).collect();
        parts.join(".")
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        formatter.write_str(&self.join(|part| {
            if part.bytes().all(is_plain) {
                part.to_owned()
            } else {
                quote(part)
            }
        }))
    }
}

/// The first part of a name, and what follows it.
fn part(text: &str) -> Option<(String, &str)> {
    let (name, rest) = match text.strip_prefix('"') {
        None => {
            let ends = |sign: char| sign == '.' || sign == '"' || sign.is_whitespace();
            let (name, rest) = text.split_at(text.find(ends).unwrap_or(text.len()));
            (name.to_ascii_lowercase(), rest)
        }
        Some(mut rest) => {
            let mut pieces = Vec::new();
            loop {
                let (piece, after) = rest.split_once('"')?;
                pieces.push(piece);
                match after.strip_prefix('"') {
                    Some(more) => rest = more,
                    None => break (pieces.join("\""), after),
                }
            }
        }
    };
    ((1..=MAX_BYTES).contains(&name.len()) && !name.contains('\0')).then_some((name, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_sql() {
        for (text, shown, sql) in [
            ("Orders", "orders", r#""orders""#),
            (" a.user ", "a.user", r#""a"."user""#),
            (r#"S."A.b ""c""""#, r#"s."A.b ""c""""#, r#""s"."A.b ""c""""#),
            (r#""plain".Ü"#, r#"plain."Ü""#, r#""plain"."Ü""#),
        ] {
            let name = Name::parse("table", text).unwrap();
            assert_eq!((&*name.to_string(), &*name.sql()), (shown, sql));
            assert_eq!(Name::parse("table", shown), Ok(name));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        let long = "x".repeat(64);
        for text in [
            "", "a.", ".a", "a.b.c", "a b", "\"a", "a\"b\"", "\"\"", "a\0", &long,
        ] {
            let error = Name::parse("table", text).unwrap_err();
            assert_eq!(error.code, "invalid-config", "{text}");
        }
    }
}
