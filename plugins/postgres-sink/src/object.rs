//! A JSON object whose values are still as they were written.

use std::fmt;
use std::ops::Range;

use penstock_sdk::{Result, json};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::row::malformed;
use crate::value::Text;

/// Up to this many members, comparing each name with the others is quicker than sorting them.
const FEW_MEMBERS: usize = 24;

/// In the order of the text. As in the `json` transform, the last of a repeated name counts.
#[derive(Default)]
pub struct Object<'a>(Vec<(Text<'a>, &'a str)>);

impl<'a> Object<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        Self::scan(bytes).map_or_else(|| parse(bytes, "a JSON object"), Ok)
    }

    /// Faster than serde. It gives up on deep nesting, and on escapes in a name.
    fn scan(bytes: &'a [u8]) -> Option<Self> {
        let mut scanner = Scanner {
            text: simdutf8::basic::from_utf8(bytes)
                .ok()
                .filter(|it| it.starts_with('{'))?,
            object: Self(Vec::with_capacity(FEW_MEMBERS / 2)),
            has_escapes: false,
        };
        json::scan(bytes, &mut scanner, Depth::Root).ok()?;
        scanner.object.drop_repeats();
        (!scanner.has_escapes).then_some(scanner.object)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.0.iter().map(|(name, value)| (&*name.0, *value))
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.iter().find(|it| it.0 == name).map(|it| it.1)
    }

    /// Removes members by their name and value, and gives the names.
    pub fn take(&mut self, is_it: impl Fn(&Text<'a>, &str) -> bool) -> Vec<Text<'a>> {
        let taken = self.0.extract_if(.., |(name, value)| is_it(name, value));
        taken.map(|(name, _)| name).collect()
    }

    fn drop_repeats(&mut self) {
        let members = &mut self.0;
        let repeats = |at: usize| members[..at].iter().any(|it| it.0 == members[at].0);
        if members.len() <= FEW_MEMBERS && !(0..members.len()).any(repeats) {
            return;
        }
        let mut order = Vec::from_iter(0..members.len());
        order.sort_by_key(|at| &members[*at].0);
        let mut is_last = vec![true; members.len()];
        for pair in order.windows(2) {
            is_last[pair[0]] = members[pair[0]].0 != members[pair[1]].0;
        }
        let mut is_last = is_last.into_iter();
        members.retain(|_| is_last.next() == Some(true));
    }
}

struct Scanner<'a> {
    text: &'a str,
    object: Object<'a>,
    has_escapes: bool,
}

#[derive(Clone, Copy)]
enum Depth {
    Root,
    Member,
    Deeper,
}

impl json::Visitor for Scanner<'_> {
    type Scope = Depth;

    #[inline(always)]
    fn member(&mut self, object: Depth, name: Range<usize>, escaped: bool) -> Depth {
        let Depth::Root = object else {
            return Depth::Deeper;
        };
        self.has_escapes |= escaped;
        let name = &self.text[name.start + 1..name.end - 1];
        self.object.0.push((Text(name.into()), ""));
        Depth::Member
    }

    #[inline(always)]
    fn element(&mut self, _: Depth, _: usize) -> Depth {
        Depth::Deeper
    }

    #[inline(always)]
    fn value(&mut self, depth: Depth, span: Range<usize>, _: bool) {
        if let (Depth::Member, Some((_, value))) = (depth, self.object.0.last_mut()) {
            *value = &self.text[span];
        }
    }
}

/// The error says `what` the value should have been, and quotes nothing of it.
pub fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8], what: &str) -> Result<T> {
    let text = str::from_utf8(bytes).map_err(|_| malformed("the value is not UTF-8".into()))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    serde_json::from_str(text).map_err(|error| {
        if text.trim().is_empty() {
            malformed("the value is blank; the `json` transform filters out blank lines".into())
        } else if error.is_data() {
            malformed(format!("the value is not {what}"))
        } else {
            malformed(format!("the value is not JSON: {error}"))
        }
    })
}

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Object<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut members: M) -> Result<Self, M::Error> {
        self.0.reserve(FEW_MEMBERS / 2);
        while let Some((name, value)) = members.next_entry::<_, &RawValue>()? {
            self.0.push((name, value.get()));
        }
        self.drop_repeats();
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scanner_finds_what_serde_does_or_gives_up() {
        let deep = format!(r#"{{"a":{}1{}}}"#, "[".repeat(200), "]".repeat(200));
        for (text, is_scanned) in [
            ("{}", true),
            (
                r#"{ "a" : 1 , "é":{"a":[{"b":2}]},"":"\"\u00e9", "a":null } "#,
                true,
            ),
            (r#"{"\u0061":1,"a":2}"#, false),
            ("\u{feff}{\"a\":1}", false),
            (&deep, false),
        ] {
            let due: Object = parse(text.as_bytes(), "").unwrap();
            assert_eq!(
                Object::scan(text.as_bytes()).is_some(),
                is_scanned,
                "{text}"
            );
            assert!(Object::parse(text.as_bytes()).unwrap().0 == due.0, "{text}");
        }
        for bad in [&b"[1]"[..], b"{\"a\":1}x", b"{\"a\":\"\xff\"}", b"{\"a\""] {
            assert!(Object::parse(bad).is_err());
        }
    }
}
