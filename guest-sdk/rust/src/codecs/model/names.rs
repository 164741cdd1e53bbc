//! The names by which Kafka Connect and Debezium mark their logical types.

use super::graph::{Column, Node, Shape};
use super::logical::Logical;
use crate::codecs::scalar::Unit::{Micros, Millis, Nanos};
use crate::json::Part;

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

/// A column that is longer is taken to have no fixed length, as `bit varying` has none.
const MAX_PADDED_BITS: usize = 1 << 16;

/// Of two names for one type, the first is written.
const NAMES: [(&str, Logical); 17] = [
    ("org.apache.kafka.connect.data.Date", Logical::Date),
    ("org.apache.kafka.connect.data.Time", Logical::Time(Millis)),
    (
        "org.apache.kafka.connect.data.Timestamp",
        Logical::Timestamp(Millis),
    ),
    ("io.debezium.time.Date", Logical::Date),
    ("io.debezium.time.Time", Logical::Time(Millis)),
    ("io.debezium.time.MicroTime", Logical::Time(Micros)),
    ("io.debezium.time.NanoTime", Logical::Time(Nanos)),
    ("io.debezium.time.Timestamp", Logical::DateTime(Millis)),
    ("io.debezium.time.MicroTimestamp", Logical::DateTime(Micros)),
    ("io.debezium.time.NanoTimestamp", Logical::DateTime(Nanos)),
    ("io.debezium.time.ZonedTimestamp", Logical::ZonedTimestamp),
    ("io.debezium.time.ZonedTime", Logical::ZonedTime),
    ("io.debezium.time.Interval", Logical::Interval),
    ("io.debezium.time.MicroDuration", Logical::MicroDuration),
    ("io.debezium.data.Json", Logical::Json),
    ("io.debezium.data.Uuid", Logical::Uuid),
    (
        "io.debezium.data.VariableScaleDecimal",
        Logical::VariableDecimal,
    ),
];

impl Logical {
    pub fn connect_name(self) -> &'static str {
        match self {
            Self::Decimal { .. } => DECIMAL,
            _ => NAMES.iter().find(|it| it.1 == self).map_or("", |it| it.0),
        }
    }
}

/// Applies a Connect type's name and parameters. A name that is not known changes nothing.
pub(in crate::codecs) fn annotate(
    node: &mut Node,
    name: &str,
    parameters: Option<Part<'_>>,
) -> Result<(), String> {
    let parameter = |name: &str| parameters?.get(name);
    let number = |name: &str| {
        parameter(name)?
            .text()
            .trim_matches('"')
            .parse::<i32>()
            .ok()
    };
    let count = |name: &str| u32::try_from(number(name)?).ok();
    let column = parameter("__debezium.source.column.type").and_then(Part::string);
    node.column = column.map(|name| Column {
        name: name.to_lowercase(),
        length: count("__debezium.source.column.length"),
        scale: count("__debezium.source.column.scale"),
    });
    let logical = match (name, node.logical) {
        (DECIMAL, known @ Logical::Decimal { .. }) if number("scale").is_none() => known,
        (DECIMAL, _) => Logical::Decimal {
            precision: count("connect.decimal.precision")
                .or(count("__debezium.source.column.length")),
            scale: number("scale").ok_or("a Decimal has no parameter `scale`")?,
        },
        ("io.debezium.data.Bits", _) => {
            let length = count("length").map(|length| length as usize);
            Logical::Bits(length.filter(|&length| length <= MAX_PADDED_BITS))
        }
        (_, known) => NAMES
            .iter()
            .find(|it| it.0 == name)
            .map_or(known, |it| it.1),
    };
    let fits = match logical {
        Logical::Decimal { .. } | Logical::Bits(_) => matches!(node.shape, Shape::Bytes),
        Logical::VariableDecimal => matches!(&node.shape, Shape::Record(members)
            if members.iter().map(|member| &member.name).eq(["scale", "value"])),
        Logical::Date => matches!(node.shape, Shape::Int),
        Logical::Time(_)
        | Logical::DateTime(_)
        | Logical::Timestamp(_)
        | Logical::MicroDuration => {
            matches!(node.shape, Shape::Int | Shape::Long)
        }
        _ => matches!(node.shape, Shape::String),
    };
    if fits {
        node.logical = logical;
    }
    Ok(())
}
