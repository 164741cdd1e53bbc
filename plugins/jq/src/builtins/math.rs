//! The C library's mathematics, rounding, and exact decimals.

use bigdecimal::{BigDecimal, RoundingMode};

use super::table::builtins;
use super::text::to_number;
use crate::value::{Number, Outcome, Val, expected};

/// Far more than any currency has.
const MAX_PLACES: f64 = 100.0;

builtins! {
    "todecimal" / 0 => |input, _| Ok(Number::from(decimal(to_number(input)?)?).into()),
    "round" / 1 => |input, places| round_to(input, &places[0]),
    "round" / 0 => |input, _| whole(&input, f64::round, RoundingMode::HalfUp),
    "floor" / 0 => |input, _| whole(&input, f64::floor, RoundingMode::Floor),
    "ceil" / 0 => |input, _| whole(&input, f64::ceil, RoundingMode::Ceiling),
    "trunc" / 0 => |input, _| whole(&input, f64::trunc, RoundingMode::Down),
    "nan" / 0 => |_, _| Ok(f64::NAN.into()),
    "infinite" / 0 => |_, _| Ok(f64::INFINITY.into()),
    "isnan" / 0 => |input, _| Ok(input.as_f64().is_some_and(f64::is_nan).into()),
    "isinfinite" / 0 => |input, _| Ok(input.as_f64().is_some_and(f64::is_infinite).into()),
    "isnormal" / 0 => |input, _| Ok(input.as_f64().is_some_and(f64::is_normal).into()),
    "frexp" / 0 => |input, _| Ok(with_integer(libm::frexp(input.float()?))),
    "lgamma_r" / 0 => |input, _| Ok(with_integer(libm::lgamma_r(input.float()?))),
    "modf" / 0 => |input, _| Ok(<[f64; 2]>::from(libm::modf(input.float()?)).map(Val::from).into_iter().collect()),
    "ldexp" / 2 => |_, it| Ok(libm::ldexp(it[0].float()?, it[1].float()? as i32).into()),
    "jn" / 2 => |_, it| Ok(libm::jn(it[0].float()? as i32, it[1].float()?).into()),
    "yn" / 2 => |_, it| Ok(libm::yn(it[0].float()? as i32, it[1].float()?).into()),
    "fma" / 3 => |_, it| Ok(libm::fma(it[0].float()?, it[1].float()?, it[2].float()?).into()),
    "acos" / 0 => |input, _| unary(&input, libm::acos),
    "acosh" / 0 => |input, _| unary(&input, libm::acosh),
    "asin" / 0 => |input, _| unary(&input, libm::asin),
    "asinh" / 0 => |input, _| unary(&input, libm::asinh),
    "atan" / 0 => |input, _| unary(&input, libm::atan),
    "atanh" / 0 => |input, _| unary(&input, libm::atanh),
    "cbrt" / 0 => |input, _| unary(&input, libm::cbrt),
    "cos" / 0 => |input, _| unary(&input, libm::cos),
    "cosh" / 0 => |input, _| unary(&input, libm::cosh),
    "erf" / 0 => |input, _| unary(&input, libm::erf),
    "erfc" / 0 => |input, _| unary(&input, libm::erfc),
    "exp" / 0 => |input, _| unary(&input, libm::exp),
    "exp10" / 0 => |input, _| unary(&input, libm::exp10),
    "exp2" / 0 => |input, _| unary(&input, libm::exp2),
    "expm1" / 0 => |input, _| unary(&input, libm::expm1),
    "fabs" / 0 => |input, _| unary(&input, libm::fabs),
    "j0" / 0 => |input, _| unary(&input, libm::j0),
    "j1" / 0 => |input, _| unary(&input, libm::j1),
    "lgamma" / 0 => |input, _| unary(&input, libm::lgamma),
    "log" / 0 => |input, _| unary(&input, libm::log),
    "log10" / 0 => |input, _| unary(&input, libm::log10),
    "log1p" / 0 => |input, _| unary(&input, libm::log1p),
    "log2" / 0 => |input, _| unary(&input, libm::log2),
    "rint" / 0 => |input, _| unary(&input, libm::rint),
    "sin" / 0 => |input, _| unary(&input, libm::sin),
    "sinh" / 0 => |input, _| unary(&input, libm::sinh),
    "sqrt" / 0 => |input, _| unary(&input, libm::sqrt),
    "tan" / 0 => |input, _| unary(&input, libm::tan),
    "tanh" / 0 => |input, _| unary(&input, libm::tanh),
    "tgamma" / 0 => |input, _| unary(&input, libm::tgamma),
    "y0" / 0 => |input, _| unary(&input, libm::y0),
    "y1" / 0 => |input, _| unary(&input, libm::y1),
    "atan2" / 2 => |_, arguments| binary(arguments, libm::atan2),
    "copysign" / 2 => |_, arguments| binary(arguments, libm::copysign),
    "fdim" / 2 => |_, arguments| binary(arguments, libm::fdim),
    "fmax" / 2 => |_, arguments| binary(arguments, libm::fmax),
    "fmin" / 2 => |_, arguments| binary(arguments, libm::fmin),
    "fmod" / 2 => |_, arguments| binary(arguments, libm::fmod),
    "hypot" / 2 => |_, arguments| binary(arguments, libm::hypot),
    "nextafter" / 2 => |_, arguments| binary(arguments, libm::nextafter),
    "pow" / 2 => |_, arguments| binary(arguments, libm::pow),
    "remainder" / 2 => |_, arguments| binary(arguments, libm::remainder),
}

fn unary(value: &Val, function: fn(f64) -> f64) -> Outcome {
    Ok(function(value.float()?).into())
}

fn binary(arguments: &[Val], function: fn(f64, f64) -> f64) -> Outcome {
    Ok(function(arguments[0].float()?, arguments[1].float()?).into())
}

fn with_integer((float, integer): (f64, i32)) -> Val {
    vec![float.into(), i64::from(integer).into()].into()
}

fn whole(value: &Val, float: fn(f64) -> f64, mode: RoundingMode) -> Outcome {
    let number = value
        .as_number()
        .ok_or_else(|| expected("a number", value))?;
    Ok(number.to_whole(float, mode).into())
}

fn decimal(value: Val) -> Outcome<BigDecimal> {
    let decimal = value.as_number().and_then(|number| number.to_decimal());
    decimal.ok_or_else(|| expected("a finite number of at most 1000 digits", &value))
}

/// Halves go away from zero, as on an invoice.
fn round_to(value: Val, places: &Val) -> Outcome {
    let count = places.float()?;
    if count.abs() > MAX_PLACES || count.fract() != 0.0 {
        return Err(expected("a number of decimal places", places));
    }
    let rounded = decimal(value)?.with_scale_round(count as i64, RoundingMode::HalfUp);
    Ok(Number::from(rounded).into())
}
