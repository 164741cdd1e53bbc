//! Regular expressions. `prelude.jq` builds the functions that programs call from these.

use std::cell::RefCell;
use std::rc::Rc;

use fancy_regex::{Captures, Match, Regex, RegexBuilder};

use super::table::builtins;
use crate::value::{Object, Outcome, Val, describe, fail};

/// A program has a few patterns, unless it takes them from records.
const MAX_CACHED: usize = 64;

thread_local! {
    static CACHE: RefCell<Vec<Rc<Pattern>>> = const { RefCell::new(Vec::new()) };
}

struct Pattern {
    text: String,
    flags: String,
    regex: Regex,
}

builtins! {
    "test" / 1 => |input, it| search(&input, it, |pattern, text| pattern.test(text)),
    "test" / 2 => |input, it| search(&input, it, |pattern, text| pattern.test(text)),
    "_matches" / 2 => |input, it| each(&input, it, Pattern::describe),
    "_captures" / 2 => |input, it| each(&input, it, |pattern, _, found| pattern.named(found)),
    "_scan" / 2 => |input, it| each(&input, it, |_, _, found| groups_or_whole(found)),
    "_between" / 2 => |input, it| search(&input, it, Pattern::between),
}

pub fn check(pattern: &str, flags: &str) -> Outcome<()> {
    compile(pattern, flags).map(drop)
}

/// The arguments are a pattern and perhaps flags, or one array of those.
fn search(
    input: &Val,
    arguments: &[Val],
    search: impl FnOnce(&Pattern, &str) -> Outcome,
) -> Outcome {
    let listed = arguments[0].as_array().filter(|list| !list.is_empty());
    let arguments = listed.as_deref().unwrap_or(arguments);
    let flags = arguments.get(1).filter(|flags| !flags.is_null());
    let pattern = compile(arguments[0].string()?, flags.map_or(Ok(""), Val::string)?)?;
    let refuse = || {
        format!(
            "{} cannot be matched, as it is not a string",
            describe(input)
        )
    };
    search(
        &pattern,
        input.as_str().ok_or_else(|| fail([input], refuse()))?,
    )
}

fn each(
    input: &Val,
    arguments: &[Val],
    show: fn(&Pattern, &str, &Captures<'_, str>) -> Val,
) -> Outcome {
    search(input, arguments, |pattern, text| {
        Ok(pattern
            .matches(text)?
            .iter()
            .map(|it| show(pattern, text, it))
            .collect())
    })
}

fn compile(text: &str, flags: &str) -> Outcome<Rc<Pattern>> {
    CACHE.with_borrow_mut(|cache| {
        if let Some(known) = cache.iter().find(|it| it.text == text && it.flags == flags) {
            return Ok(known.clone());
        }
        if !flags.chars().all(|flag| "gixnspl".contains(flag)) {
            return Err(fail([], format!("{flags} is not a valid modifier string")));
        }
        let regex = RegexBuilder::new(text)
            .oniguruma_mode(true)
            .case_insensitive(flags.contains('i'))
            .ignore_whitespace(flags.contains('x'))
            .dot_matches_new_line(flags.contains('p'))
            .build();
        let regex =
            regex.map_err(|why| fail([], format!("{text:?} is not a valid regex: {why}")))?;
        let (text, flags) = (text.to_owned(), flags.to_owned());
        cache.truncate(MAX_CACHED - 1);
        cache.push(Rc::new(Pattern { text, flags, regex }));
        Ok(cache[cache.len() - 1].clone())
    })
}

impl Pattern {
    fn test(&self, text: &str) -> Outcome {
        match self.flags.contains('n') {
            true => Ok((!self.matches(text)?.is_empty()).into()),
            false => Ok(self.regex.is_match(text).map_err(gave_up)?.into()),
        }
    }

    /// Unlike the library's iterator, this finds an empty match right behind another, as jq does.
    fn matches<'t>(&self, text: &'t str) -> Outcome<Vec<Captures<'t, str>>> {
        let (mut all, mut start) = (Vec::new(), 0);
        while start <= text.len()
            && let Some(found) = self.regex.captures_from_pos(text, start).map_err(gave_up)?
        {
            let range = whole(&found).range();
            let next_character = text[range.end..].chars().next().map_or(1, char::len_utf8);
            start = range.end + if range.is_empty() { next_character } else { 0 };
            if !(range.is_empty() && self.flags.contains('n')) {
                all.push(found);
                if !self.flags.contains('g') {
                    break;
                }
            }
        }
        Ok(all)
    }

    /// The text before, between and behind the matches.
    fn between(&self, text: &str) -> Outcome {
        let (mut parts, mut start) = (Vec::new(), 0);
        for found in self.matches(text)? {
            parts.push(text[start..whole(&found).start().max(start)].into());
            start = whole(&found).end();
        }
        parts.push(text[start..].into());
        Ok(parts.into())
    }

    fn named(&self, found: &Captures<'_, str>) -> Val {
        let groups = self.regex.capture_names().zip(found.iter());
        let named = groups.filter_map(|(name, group)| Some((name?.into(), text_of(group))));
        named.collect::<Object>().into()
    }

    fn describe(&self, text: &str, found: &Captures<'_, str>) -> Val {
        let describe = |group: Option<Match<'_>>, last| {
            let offset = group.map_or(-1, |it| text[..it.start()].chars().count() as i64);
            let length = group.map_or(0, |it| it.as_str().chars().count());
            let (offset, length) = (("offset", offset.into()), ("length", length.into()));
            Val::object([offset, length, ("string", text_of(group)), last])
        };
        let groups = self.regex.capture_names().zip(found.iter()).skip(1);
        let groups =
            groups.map(|(name, it)| describe(it, ("name", name.map_or(Val::Null, Val::from))));
        describe(found.get(0), ("captures", groups.collect()))
    }
}

fn groups_or_whole(found: &Captures<'_, str>) -> Val {
    match found.len() {
        1 => text_of(found.get(0)),
        _ => found.iter().skip(1).map(text_of).collect(),
    }
}

fn whole<'t>(found: &Captures<'t, str>) -> Match<'t> {
    found.get(0).expect("a match has a group 0")
}

fn text_of(group: Option<Match<'_>>) -> Val {
    group.map_or(Val::Null, |group| group.as_str().into())
}

fn gave_up(why: fancy_regex::Error) -> crate::value::Error {
    fail([], format!("the regex cannot be matched: {why}"))
}
