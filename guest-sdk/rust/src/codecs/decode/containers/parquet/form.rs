//! What a column's values mean, and how each is written as JSON.

use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::data_type::{ByteArray, FixedLenByteArray, Int96};
use parquet::schema::types::Type as Column;

use crate::codecs::Misfit;
use crate::codecs::scalar::{self, Decimal, Unit};
use crate::json::{check, compact, write_string};
use crate::schema::Type;

/// The Julian day of 1970-01-01.
const EPOCH_DAY: i128 = 2_440_588;
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

#[derive(Clone, Copy)]
pub enum Form {
    Plain,
    Unsigned,
    Decimal(i32),
    Date,
    Time(Unit),
    /// With whether it is in UTC.
    DateTime(Unit, bool),
    Interval,
    Text,
    Json,
    Uuid,
    Float16,
}

impl Form {
    /// With the type of what it writes.
    pub fn of(column: &Column) -> (Form, Type) {
        use ConvertedType as Old;

        let info = column.get_basic_info();
        let unit = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => Unit::Millis,
            TimeUnit::MICROS => Unit::Micros,
            TimeUnit::NANOS => Unit::Nanos,
        };
        let moment = |unit, is_utc| match is_utc {
            true => (Form::DateTime(unit, true), Type::Timestamp),
            false => (Form::DateTime(unit, false), Type::DateTime),
        };
        match (info.logical_type_ref(), info.converted_type()) {
            (Some(LogicalType::Timestamp(it)), _) => {
                moment(unit(&it.unit), it.is_adjusted_to_u_t_c)
            }
            (Some(LogicalType::Time(it)), _) => (Form::Time(unit(&it.unit)), Type::Time),
            (Some(LogicalType::Uuid), _) => (Form::Uuid, Type::Uuid),
            (Some(LogicalType::Float16), _) => (Form::Float16, Type::Float32),
            // It has nothing but nulls.
            (Some(LogicalType::Unknown), _) => (Form::Plain, Type::Text),
            (_, Old::TIMESTAMP_MILLIS) => moment(Unit::Millis, true),
            (_, Old::TIMESTAMP_MICROS) => moment(Unit::Micros, true),
            (_, Old::TIME_MILLIS) => (Form::Time(Unit::Millis), Type::Time),
            (_, Old::TIME_MICROS) => (Form::Time(Unit::Micros), Type::Time),
            (_, Old::DATE) => (Form::Date, Type::Date),
            (_, Old::INTERVAL) => (Form::Interval, Type::Text),
            (_, Old::UTF8 | Old::ENUM) => (Form::Text, Type::Text),
            (_, Old::JSON) => (Form::Json, Type::Json),
            (_, Old::INT_8 | Old::INT_16 | Old::UINT_8) => (Form::Plain, Type::Int16),
            (_, Old::UINT_32) => (Form::Unsigned, Type::Int64),
            (_, Old::UINT_64) => (Form::Unsigned, Type::Uint64),
            (_, Old::DECIMAL) => {
                let (precision, scale) = (column.get_precision(), column.get_scale());
                let (precision, places) = (precision.unsigned_abs(), scale.unsigned_abs());
                let kind = Type::Decimal {
                    precision,
                    scale: places,
                };
                (Form::Decimal(scale), kind)
            }
            _ => (Form::Plain, plain(column.get_physical_type())),
        }
    }
}

fn plain(physical: Physical) -> Type {
    match physical {
        Physical::BOOLEAN => Type::Boolean,
        Physical::INT32 => Type::Int32,
        Physical::INT64 => Type::Int64,
        Physical::INT96 => Type::DateTime,
        Physical::FLOAT => Type::Float32,
        Physical::DOUBLE => Type::Float64,
        Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY => Type::Bytes,
    }
}

/// A value as it is stored.
pub trait Value {
    /// One that does not have its form is written in base64, and fails.
    fn write(&self, form: Form, out: &mut Vec<u8>) -> Result<(), Misfit>;
}

impl Value for bool {
    fn write(&self, _: Form, out: &mut Vec<u8>) -> Result<(), Misfit> {
        out.extend_from_slice(if *self { b"true" } else { b"false" });
        Ok(())
    }
}

impl Value for i32 {
    fn write(&self, form: Form, out: &mut Vec<u8>) -> Result<(), Misfit> {
        match form {
            Form::Unsigned => scalar::write_integer(self.cast_unsigned(), out),
            Form::Date => scalar::write_date(*self, out),
            _ => return i64::from(*self).write(form, out),
        }
        Ok(())
    }
}

impl Value for i64 {
    fn write(&self, form: Form, out: &mut Vec<u8>) -> Result<(), Misfit> {
        match form {
            Form::Unsigned => scalar::write_integer(self.cast_unsigned(), out),
            Form::Decimal(_) => return write_bytes(&self.to_be_bytes(), form, out),
            Form::Time(unit) => scalar::write_time(*self, unit, out),
            Form::DateTime(unit, is_utc) => {
                scalar::write_date_time((*self).into(), unit, is_utc, out);
            }
            _ => scalar::write_integer(*self, out),
        }
        Ok(())
    }
}

impl Value for Int96 {
    fn write(&self, _: Form, out: &mut Vec<u8>) -> Result<(), Misfit> {
        let words = self.data();
        let nanos = (u64::from(words[1]) << 32 | u64::from(words[0])).cast_signed();
        let days = i128::from(words[2].cast_signed()) - EPOCH_DAY;
        let count = days * NANOS_PER_DAY + i128::from(nanos);
        scalar::write_date_time(count, Unit::Nanos, false, out);
        Ok(())
    }
}

impl Value for f32 {
    fn write(&self, _: Form, out: &mut Vec<u8>) -> Result<(), Misfit> {
        scalar::write_float(*self, out);
        Ok(())
    }
}

impl Value for f64 {
    fn write(&self, _: Form, out: &mut Vec<u8>) -> Result<(), Misfit> {
        scalar::write_float(*self, out);
        Ok(())
    }
}

impl Value for ByteArray {
    fn write(&self, form: Form, out: &mut Vec<u8>) -> Result<(), Misfit> {
        write_bytes(self.data(), form, out)
    }
}

impl Value for FixedLenByteArray {
    fn write(&self, form: Form, out: &mut Vec<u8>) -> Result<(), Misfit> {
        write_bytes(self.data(), form, out)
    }
}

fn write_bytes(bytes: &[u8], form: Form, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let (written, wanted) = match form {
        Form::Text => {
            let text = simdutf8::basic::from_utf8(bytes).ok();
            (text.map(|text| write_string(text, out)), "UTF-8")
        }
        Form::Json => (check(bytes).ok().map(|_| compact(bytes, out)), "JSON"),
        Form::Decimal(scale) => {
            let decimal = Decimal::from_bytes(bytes, scale);
            (decimal.map(|decimal| decimal.write(out)), "a decimal")
        }
        Form::Uuid => {
            let uuid = bytes.try_into().ok();
            (uuid.map(|uuid| scalar::write_uuid(uuid, out)), "a UUID")
        }
        Form::Float16 => {
            let number = bytes.try_into().ok().map(half::f16::from_le_bytes);
            (
                number.map(|it| scalar::write_float(it.to_f32(), out)),
                "a float",
            )
        }
        Form::Interval => (write_interval(bytes, out), "an interval"),
        _ => {
            scalar::write_base64(bytes, out);
            return Ok(());
        }
    };
    written.ok_or_else(|| {
        scalar::write_base64(bytes, out);
        Misfit::new(format!("is not {wanted}"))
    })
}

fn write_interval(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let parts: [[u8; 4]; 3] = bytes.as_chunks().0.try_into().ok()?;
    let [months, days, millis] = parts.map(u32::from_le_bytes);
    scalar::write_duration(months.into(), days.into(), millis.into(), Unit::Millis, out);
    Some(())
}
