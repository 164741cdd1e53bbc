//! Parsing a template, and filling it in.

use jiff::civil::DateTime;
use jiff::fmt::strtime;

use super::escape::Escape;
use super::field::{Field, Fields, Step};
use super::refusal::Refusal;

/// Names are short everywhere: a file's has at most 255 bytes.
const MAX_VALUE_BYTES: usize = 1024;

const FORMS: &str = "write `{{ .field.sub }}`, `{{ $topic }}`, `{{ $key }}`, `{{ $headers.name }}`, or a time as \
                     `{{ .created:%Y-%m-%d }}` or `{{ $timestamp:%Y }}`, and compute anything more with `jq` into a header";

/// A setting that may hold such as `{{ .field }}`, `{{ $key }}` and `{{ $timestamp:%Y-%m-%d }}`.
#[derive(Clone, Debug)]
pub struct Template {
    setting: String,
    /// The text before the first placeholder.
    prefix: String,
    placeholders: Vec<Placeholder>,
}

#[derive(Clone, Debug)]
struct Placeholder {
    name: String,
    field: Field,
    time_format: Option<String>,
    /// The text up to the next one.
    suffix: String,
}

impl Template {
    /// For a path or a name, in which such as `{date}` is taken for a mistake.
    pub fn parse(setting: &str, text: &str) -> Result<Self, Refusal> {
        let is_a_word = |inner: &&str| {
            let inner = inner.trim();
            !inner.is_empty()
                && inner
                    .chars()
                    .all(|it| it.is_alphanumeric() || "._$%:-".contains(it))
        };
        let outside = text.split("{{").enumerate();
        let outside = outside.filter_map(|(index, it)| {
            if index == 0 {
                Some(it)
            } else {
                Some(it.split_once("}}")?.1)
            }
        });
        let mut braced = outside
            .flat_map(|it| it.split('{').skip(1))
            .filter_map(|it| Some(it.split_once('}')?.0));
        match braced.find(is_a_word) {
            Some(word) => Err(Refusal::Setting(format!(
                "`{setting}` has `{{{word}}}`, and a template takes two braces: {FORMS}. To keep the braces in the name, write `{{{{ \"{{\" }}}}{word}}}`"
            ))),
            None => Self::parse_text(setting, text),
        }
    }

    /// For text in which single braces are common, such as the value of a header.
    pub fn parse_text(setting: &str, text: &str) -> Result<Self, Refusal> {
        let refuse = |why: String| Refusal::Setting(format!("`{setting}` {why}"));
        let (prefix, mut rest) = text.split_at(until_placeholder(text).len());
        let (mut prefix, mut placeholders) = (prefix.to_owned(), Vec::<Placeholder>::new());
        while let Some(open) = rest.strip_prefix("{{") {
            let (inner, after) = open
                .split_once("}}")
                .ok_or_else(|| refuse("has `{{` with no `}}`".into()))?;
            let (inner, suffix) = (inner.trim(), until_placeholder(after));
            rest = &after[suffix.len()..];
            let literal = serde_json::from_str::<String>(inner).ok();
            if literal.is_none() {
                placeholders.push(
                    placeholder(inner)
                        .map_err(|why| refuse(format!("has `{{{{ {inner} }}}}`; {why}")))?,
                );
            }
            let text = placeholders
                .last_mut()
                .map_or(&mut prefix, |it| &mut it.suffix);
            text.extend([literal.as_deref().unwrap_or_default(), suffix]);
        }
        let setting = setting.to_owned();
        Ok(Self {
            setting,
            prefix,
            placeholders,
        })
    }

    /// The name of its setting.
    pub fn setting(&self) -> &str {
        &self.setting
    }

    /// Its text, if it has no placeholder.
    pub fn constant(&self) -> Option<&str> {
        self.placeholders.is_empty().then_some(&self.prefix)
    }

    /// The text with which all its destinations begin.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// One of its destinations, with `value` for each field and a day in 2000 for each time. It
    /// serves to check a setting, and to declare a location.
    pub fn example(&self, value: &str) -> String {
        let part = |it: &Placeholder| match &it.time_format {
            Some(format) => format_time(format, example_time()).unwrap_or_default() + &it.suffix,
            None => format!("{value}{}", it.suffix),
        };
        self.prefix.clone() + &self.placeholders.iter().map(part).collect::<String>()
    }

    /// Appends a record's destination to `out`. A time's format is the setting's own text, and so
    /// is not escaped.
    pub fn render(
        &self,
        record: &impl Fields,
        escape: Escape,
        out: &mut String,
    ) -> Result<(), Refusal> {
        out.push_str(&self.prefix);
        for placeholder in &self.placeholders {
            let Placeholder { name, field, .. } = placeholder;
            let rendered = match &placeholder.time_format {
                Some(format) => (field.time(record))
                    .and_then(|time| {
                        format_time(format, time).or(Err("cannot be written in that format"))
                    })
                    .map(|text| out.push_str(&text)),
                None => field.text(record).and_then(|text| match text.len() {
                    ..=MAX_VALUE_BYTES => escape(&text, out),
                    _ => Err("is too long for a name"),
                }),
            };
            rendered.map_err(|why| Refusal::Record {
                message: format!("`{}` needs `{name}`, and it {why}", self.setting),
                field: name.clone(),
            })?;
            out.push_str(&placeholder.suffix);
        }
        Ok(())
    }
}

fn until_placeholder(text: &str) -> &str {
    text.split_once("{{").map_or(text, |(before, _)| before)
}

fn placeholder(inner: &str) -> Result<Placeholder, String> {
    let root = inner.find(['.', ':', '[']).unwrap_or(inner.len());
    let (steps, rest) = steps(&inner[root..]).ok_or(FORMS)?;
    let field = match (inner[..root].trim_end(), &steps[..]) {
        ("", [_, ..]) => Field::Value(steps),
        ("$topic", []) => Field::Topic,
        ("$key", []) => Field::Key,
        ("$timestamp", []) => Field::Timestamp,
        // Header names often have dots.
        ("$headers", [_, ..]) => {
            let names = steps.iter().map(|step| match step {
                Step::Member(name) => Ok(name.as_str()),
                Step::Element(_) => Err(FORMS),
            });
            Field::Header(names.collect::<Result<Vec<_>, _>>()?.join("."))
        }
        _ => return Err(FORMS.into()),
    };
    let time_format = match rest.trim_start().strip_prefix(':').map(str::trim) {
        Some(format) if !format.contains('%') => {
            return Err("a time's format is written as `%Y-%m-%d`".into());
        }
        Some(format) => format_time(format, example_time())
            .map(|_| Some(format.to_owned()))
            .map_err(|why| why.to_string())?,
        None if rest.is_empty() => None,
        None => return Err(FORMS.into()),
    };
    let name = inner[..inner.len() - rest.len()].trim_end().to_owned();
    Ok(Placeholder {
        name,
        field,
        time_format,
        suffix: String::new(),
    })
}

/// Takes such as `.a."b c"[0]` from the start, and gives the rest too.
fn steps(mut text: &str) -> Option<(Vec<Step>, &str)> {
    let mut steps = Vec::new();
    loop {
        let step;
        (step, text) = if let Some(index) = text.strip_prefix(".[").or(text.strip_prefix('[')) {
            let (inner, rest) = index.split_once(']')?;
            let member = || serde_json::from_str(inner).ok().map(Step::Member);
            (inner.parse().ok().map(Step::Element).or_else(member)?, rest)
        } else if let Some(quoted) = text.strip_prefix(".\"") {
            let (name, rest) = quoted.split_once('"')?;
            (Step::Member(name.into()), rest)
        } else if let Some(bare) = text.strip_prefix('.') {
            let end = bare.find(|it: char| !it.is_alphanumeric() && !"_-@".contains(it));
            let (name, rest) = bare.split_at(end.unwrap_or(bare.len()));
            (
                Step::Member(Some(name).filter(|it| !it.is_empty())?.into()),
                rest,
            )
        } else {
            return Some((steps, text));
        };
        steps.push(step);
    }
}

fn format_time(format: &str, time: DateTime) -> Result<String, jiff::Error> {
    strtime::format(format, &time.to_zoned_datetime(jiff::tz::TimeZone::UTC)?)
}

fn example_time() -> DateTime {
    jiff::civil::date(2000, 1, 1).into()
}
