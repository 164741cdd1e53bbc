//! The setting `table`, which is a name or a template of names.
//!
//! A template is rewritten with each part of its name in double quotes, and no value may hold one.
//! So a value keeps its capitals and dots, and cannot leave the part that it stands in.

use penstock_sdk::template::Template;
use penstock_sdk::{Error, Result};
use postgres_client::Name;

use crate::table::NAME_BYTES;

/// Stands for a placeholder while the rest is read as a name.
const HOLE: char = '\u{1}';

pub enum TableSetting {
    One(Name),
    Routed {
        template: Template,
        /// If all its tables are in this one.
        schema: Option<String>,
    },
}

impl TableSetting {
    pub fn parse(text: &str) -> Result<Self> {
        if let Some(name) = Template::parse("table", text)?.constant() {
            return Name::parse("table", name).map(Self::One);
        }
        Self::routed(text).ok_or_else(|| {
            let why = format!(
                "{text:?} does not give a table's name; write it as in SQL, such as \
                 `events_{{{{ .kind }}}}` or `audit.\"Log {{{{ $key }}}}\"`, with at most \
                 {NAME_BYTES} bytes in each part"
            );
            Error::invalid_setting("table", why)
        })
    }

    /// The template that always gives this name.
    pub fn constant(name: &Name) -> Result<Template> {
        let text = name.sql().replace('{', r#"{{ "{" }}"#);
        Ok(Template::parse_text("table", &text)?)
    }

    fn routed(text: &str) -> Option<Self> {
        let (mut outline, mut placeholders, mut rest) = (String::new(), Vec::new(), text);
        while let Some((before, open)) = rest.split_once("{{") {
            let (inner, after) = open.split_once("}}")?;
            outline.push_str(before);
            outline.push(HOLE);
            placeholders.push(format!("{{{{{inner}}}}}"));
            rest = after;
        }
        let outline = Name::parse("table", &(outline + rest)).ok()?;
        let sql = outline.sql();
        let pieces = sql
            .split(HOLE)
            .zip(placeholders.iter().map(String::as_str).chain([""]));
        let quoted: String = pieces.flat_map(<[&str; 2]>::from).collect();
        let template = Template::parse_text("table", &quoted).ok()?;
        // A time's format is not escaped, and may be long.
        let example = Name::parse("table", &template.example("x")).ok()?;
        let is_sound = !text.contains(HOLE) && example.schema.is_some() == outline.schema.is_some();
        let schema = outline.schema.filter(|schema| !schema.contains(HOLE));
        is_sound.then_some(Self::Routed { template, schema })
    }
}

/// For a part of a name in double quotes. A value that no sensible table has in its name is a bad
/// record, which nobody has to wait for.
pub fn escape(value: &str, out: &mut String) -> Result<(), &'static str> {
    let is_odd = |it: char| it.is_control() || it.is_ascii_punctuation() && !"_-.$".contains(it);
    if value.contains(is_odd) {
        return Err("has a control character, or other punctuation than `_`, `-`, `.` and `$`");
    }
    if value.len() > NAME_BYTES {
        return Err("is too long for a name");
    }
    out.push_str(value);
    Ok(())
}

#[cfg(test)]
mod tests {
    use penstock_sdk::Record;

    use super::*;

    fn name(setting: &str, key: &str) -> Result<String> {
        let TableSetting::Routed { template, .. } = TableSetting::parse(setting)? else {
            return Ok("no template".to_owned());
        };
        let record = Record::new("t", b"1", br#"{"A b":"2024-07-01"}"#);
        let mut sql = String::new();
        template.render(&record.with_key(Some(key.as_bytes())), escape, &mut sql)?;
        Ok(Name::parse("table", &sql)?.to_string())
    }

    #[test]
    fn a_value_stays_as_it_is_within_one_part() {
        for (setting, key, expected) in [
            ("Events_{{ $key }}", "click", "events_click"),
            ("events_{{ $key }}", "Click", r#""events_Click""#),
            (" {{$key}} ", "public.orders", r#""public.orders""#),
            ("{{ $key }}.T", "a.b", r#""a.b".t"#),
            (r#"S."A ""{{ $key }}{{ $key }}""""#, "é", r#"s."A ""éé""""#),
            (r#"t{{ ."A b":%Y.%m }}"#, "", r#""t2024.07""#),
            (r#""{{ "{" }}a}""#, "", "no template"),
        ] {
            assert_eq!(name(setting, key).unwrap(), expected);
        }
        for key in [
            "",
            "a\"",
            "a\".\"b",
            "';--",
            "../a",
            "a\\",
            "a\0",
            "a\n",
            &"é".repeat(32),
        ] {
            let error = name("{{ $key }}", key).unwrap_err();
            assert_eq!(error.code, "invalid-record", "{key}");
        }
    }

    #[test]
    fn a_template_that_gives_no_name_is_refused() {
        for setting in [
            "events_{kind}",
            "a.b.{{ $key }}",
            "a {{ $key }}",
            "\"a\"{{ $key }}",
            "\"{{ $key }}",
            "\u{1}{{ $key }}",
            "{{ .at:%Y\".\"%m }}",
            &("x".repeat(60) + "{{ .at:%Y }}"),
        ] {
            let error = name(setting, "k").unwrap_err();
            assert_eq!(error.code, "invalid-config", "{setting}");
        }
    }
}
