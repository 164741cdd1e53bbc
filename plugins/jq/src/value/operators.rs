//! Arithmetic, on numbers and on the other types for which jq defines it.

use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use jaq_core::ops::Math;

use super::error::{Error, Outcome, describe, fail};
use super::val::{Kind, Val};

pub fn add(left: Val, right: Val) -> Outcome {
    match (left.kind(), right.kind()) {
        (Kind::Null, _) => Ok(right),
        (_, Kind::Null) => Ok(left),
        (Kind::String, Kind::String) => Ok([left.string()?, right.string()?].concat().into()),
        (Kind::Array, Kind::Array) => {
            let mut elements = left.array()?;
            elements.extend(right.array()?);
            Ok(elements.into())
        }
        (Kind::Object, Kind::Object) => Ok(merge(left, right, false)),
        _ => calculate(&left, Math::Add, &right),
    }
}

/// What is not an object on both sides is replaced.
fn merge(left: Val, right: Val, is_deep: bool) -> Val {
    if left.kind() != Kind::Object || right.kind() != Kind::Object {
        return right;
    }
    let (Ok(mut merged), Ok(right)) = (left.into_object(), right.into_object()) else {
        unreachable!("both are objects");
    };
    for (key, value) in right {
        match merged.get_mut(key.as_str()).filter(|_| is_deep) {
            Some(old) => *old = merge(std::mem::take(old), value, true),
            None => merged.insert(key, value),
        }
    }
    merged.into()
}

pub fn split(text: &str, separator: &str) -> Val {
    match (text, separator) {
        ("", _) => Vec::new().into(),
        (_, "") => text.chars().map(|it| it.to_string().into()).collect(),
        _ => text.split(separator).map(Val::from).collect(),
    }
}

fn calculate(left: &Val, operator: Math, right: &Val) -> Outcome {
    let why = match (left.as_number(), right.as_number()) {
        (Some(first), Some(second)) => match first.calculate(operator, &second) {
            Ok(number) => return Ok(number.into()),
            Err(why) => why,
        },
        _ => match operator {
            Math::Add => "added",
            Math::Sub => "subtracted",
            Math::Mul => "multiplied",
            Math::Div | Math::Rem => "divided",
        },
    };
    Err(cannot(left, right, why))
}

#[cold]
fn cannot(left: &Val, right: &Val, why: &str) -> Error {
    let message = format!("{} and {} cannot be {why}", describe(left), describe(right));
    // Of two fields, the one that is no number is the likelier fault, or else the divisor.
    let is_odd = |value: &Val| value.kind() != Kind::Number && value.path().is_some();
    fail(
        if is_odd(left) {
            [left, right]
        } else {
            [right, left]
        },
        message,
    )
}

impl Add for Val {
    type Output = Outcome;

    fn add(self, other: Self) -> Outcome {
        add(self, other)
    }
}

impl Sub for Val {
    type Output = Outcome;

    fn sub(self, other: Self) -> Outcome {
        match (self.as_array(), other.as_array()) {
            (Some(all), Some(unwanted)) => Ok(all
                .iter()
                .filter(|it| !unwanted.contains(it))
                .cloned()
                .collect()),
            _ => calculate(&self, Math::Sub, &other),
        }
    }
}

impl Mul for Val {
    type Output = Outcome;

    fn mul(self, other: Self) -> Outcome {
        let (text, times) = match (self.kind(), other.kind()) {
            (Kind::Object, Kind::Object) => return Ok(merge(self, other, true)),
            (Kind::String, Kind::Number) => (self.string()?, other.float()?),
            (Kind::Number, Kind::String) => (other.string()?, self.float()?),
            _ => return calculate(&self, Math::Mul, &other),
        };
        Ok(if times >= 0.0 {
            text.repeat(times as usize).into()
        } else {
            Self::Null
        })
    }
}

impl Div for Val {
    type Output = Outcome;

    fn div(self, other: Self) -> Outcome {
        match (self.as_str(), other.as_str()) {
            (Some(text), Some(separator)) => Ok(split(text, separator)),
            _ => calculate(&self, Math::Div, &other),
        }
    }
}

impl Rem for Val {
    type Output = Outcome;

    fn rem(self, other: Self) -> Outcome {
        calculate(&self, Math::Rem, &other)
    }
}

impl Neg for Val {
    type Output = Outcome;

    fn neg(self) -> Outcome {
        let negated = self.as_number().map(|number| number.negated().into());
        negated.ok_or_else(|| fail([&self], format!("{} cannot be negated", describe(&self))))
    }
}
