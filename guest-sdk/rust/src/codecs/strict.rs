//! Takes plain values out of JSON for an encoder, and refuses what it would have to change or drop.

use std::borrow::Cow;
use std::fmt::LowerExp;
use std::str::FromStr;

use super::Misfit;
use super::scalar::{Decimal, parse_base64};
use crate::json::{Kind, Part};

pub(super) type Fit<T = ()> = Result<T, Misfit>;

/// `wanted` names the type and its range.
#[inline]
pub(super) fn integer<T: TryFrom<i128> + FromStr>(part: Part<'_>, wanted: &str) -> Fit<T> {
    // Such as `5.0` or `1e3`.
    let in_other_form = || Decimal::parse(part.text())?.to_integer()?.try_into().ok();
    let number = part.text().parse().ok().or_else(in_other_form);
    number.ok_or_else(|| Misfit::expected(wanted, part))
}

pub(super) fn boolean(part: Part<'_>) -> Fit<bool> {
    (part.text().parse()).map_err(|_| Misfit::expected("true or false", part))
}

pub(super) fn single(part: Part<'_>) -> Fit<f32> {
    float(
        part,
        f32::DIGITS,
        f32::is_normal,
        "a number that a float of 32 bits holds without rounding",
    )
}

pub(super) fn double(part: Part<'_>) -> Fit<f64> {
    float(
        part,
        f64::DIGITS,
        f64::is_normal,
        "a number that a double holds without rounding",
    )
}

/// A float holds a number if it prints as the same digits.
fn float<T>(part: Part<'_>, safe_digits: u32, is_normal: fn(T) -> bool, wanted: &str) -> Fit<T>
where
    T: FromStr + LowerExp + Copy,
{
    let text = part.text();
    let holds = |&number: &T| {
        if text.len() <= safe_digits as usize && is_normal(number) {
            return true;
        }
        let digits = significant(text);
        let places = digits.len().clamp(1, 800) - 1;
        digits == significant(&format!("{number:e}"))
            || digits == significant(&format!("{number:.places$e}"))
    };
    let number = match part.kind() {
        Kind::Number => text.parse().ok().filter(holds),
        _ if matches!(text, "\"NaN\"" | "\"Infinity\"" | "\"-Infinity\"") => {
            text.trim_matches('"').parse().ok()
        }
        _ => None,
    };
    number.ok_or_else(|| Misfit::expected(wanted, part))
}

fn significant(number: &str) -> String {
    let digits = number.split(['e', 'E']).next().unwrap_or_default();
    digits.replace(['-', '.'], "").trim_matches('0').to_owned()
}

/// Its digits may be in a string, as change events have them.
pub(super) fn decimal(part: Part<'_>) -> Fit<Decimal> {
    Decimal::parse(part.text().trim_matches('"'))
        .ok_or_else(|| Misfit::expected("a decimal number", part))
}

#[inline]
pub(super) fn string(part: Part<'_>) -> Fit<Cow<'_, str>> {
    part.string()
        .ok_or_else(|| Misfit::expected("a string", part))
}

/// A string that `parse` accepts.
#[inline]
pub(super) fn parsed<T>(
    part: Part<'_>,
    wanted: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Fit<T> {
    let found = part.string().and_then(|text| parse(&text));
    found.ok_or_else(|| Misfit::expected(wanted, part))
}

pub(super) fn base64(part: Part<'_>, out: &mut Vec<u8>) -> Fit {
    parsed(part, "a string in base64", |text| parse_base64(text, out))
}

/// The elements of an array, or the members of an object.
pub(super) fn children(part: Part<'_>, kind: Kind) -> Fit<impl Iterator<Item = Part<'_>> + Clone> {
    match (part.kind() == kind, kind) {
        (true, _) => Ok(part.children()),
        (false, Kind::Array) => Err(Misfit::expected("an array", part)),
        (false, _) => Err(Misfit::expected("an object", part)),
    }
}

pub(super) fn name(member: Part<'_>) -> Fit<Cow<'_, str>> {
    member
        .name()
        .ok_or_else(|| Misfit::new("has a name that is not Unicode"))
}

/// Hands out an object's members by name, fastest in their own order.
pub(super) struct Members<'a, I: Iterator> {
    object: Part<'a>,
    rest: std::iter::Peekable<I>,
    taken: usize,
}

pub(super) fn members(object: Part<'_>) -> Fit<Members<'_, impl Iterator<Item = Part<'_>>>> {
    let rest = children(object, Kind::Object)?.peekable();
    Ok(Members {
        object,
        rest,
        taken: 0,
    })
}

impl<'a, I: Iterator<Item = Part<'a>>> Members<'a, I> {
    #[inline]
    pub fn take(&mut self, name: &str) -> Option<Part<'a>> {
        let next = self
            .rest
            .next_if(|next| next.name().is_some_and(|it| it == name));
        let found = next.or_else(|| self.object.get(name));
        self.taken += usize::from(found.is_some());
        found
    }

    /// Fails if a member was not taken. `is_field` knows the names that were asked for.
    pub fn finish(self, is_field: impl Fn(&str) -> bool) -> Fit {
        if self.taken == self.object.children().count() {
            return Ok(());
        }
        for member in self.object.children() {
            let name = name(member)?;
            if !is_field(&name) {
                return Err(Misfit::new("is not in the schema").within(&name));
            }
        }
        Err(Misfit::new("has a field twice"))
    }
}
