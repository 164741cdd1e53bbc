//! Encodes values by one schema.

use penstock_sdk::codecs::avro::Avro;
use penstock_sdk::codecs::protobuf::{Message, Protobuf};
use penstock_sdk::codecs::{Misfit, connect, scalar};
use penstock_sdk::json::Part;
use penstock_sdk::{Result, code};
use schema_registry::{Definition, Format, Id};

use crate::json_schema::Validator;

pub enum Writer {
    Avro(Avro),
    Protobuf(Protobuf, Message),
    Json(Validator),
    Connect(connect::Encoder),
}

impl Writer {
    pub fn new(definition: &Definition, message: Option<&str>) -> Result<Self, String> {
        Ok(match definition.format {
            Format::Avro => Self::Avro(definition.avro()?),
            Format::Protobuf => {
                let file = definition.protobuf()?;
                let message = file.message(message)?;
                Self::Protobuf(file, message)
            }
            Format::JsonSchema => Self::Json(Validator::new(definition)?),
            Format::ConnectJson => Self::Connect(connect::Encoder::new(&definition.root.text)?),
        })
    }

    /// Its own definition, in the form that a registry's clients send.
    pub fn for_registry(&self, mut definition: Definition) -> Definition {
        if let Self::Protobuf(protobuf, _) = self {
            for file in definition
                .references
                .iter_mut()
                .chain([&mut definition.root])
            {
                file.text = protobuf.descriptor(&file.name).unwrap_or_default();
            }
        }
        definition
    }

    /// Replaces what is in `out`. With an id, the bytes are framed.
    pub fn write(&self, id: Option<u32>, value: Part<'_>, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        if let Some(id) = id {
            Id::write(id, out);
        }
        match self {
            Self::Avro(avro) if avro.is_bytes() && id.is_some() => {
                let bytes = value
                    .string()
                    .and_then(|text| scalar::parse_base64(&text, out));
                bytes.ok_or_else(|| {
                    Misfit::expected("a string in base64", value).into_error(code::INVALID_RECORD)
                })
            }
            Self::Avro(avro) => avro.encode(value, out),
            Self::Protobuf(file, message) => {
                if id.is_some() {
                    file.write_indexes(*message, out);
                }
                file.encode(*message, value, out)
            }
            Self::Json(validator) => validator.check(value).map(|()| value.write(out)),
            Self::Connect(encoder) => encoder.encode(value, out),
        }
    }
}
