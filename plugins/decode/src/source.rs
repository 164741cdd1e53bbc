//! Where a record's schema comes from.

use penstock_sdk::codecs::connect;
use penstock_sdk::{Error, Record, Result, json};
use schema_registry::{Definition, Format, Id, Parts, Registry, Settings, Side};

use crate::file::{File, Framing};
use crate::framed::Framed;
use crate::reader::{Reader, Typed, blame, malformed};

pub enum Source {
    /// The record itself.
    Connect(connect::Decoder),
    Registry(Box<Framed>),
    File(Box<File>),
}

impl Source {
    pub fn new(
        settings: &Settings,
        framing: Option<Framing>,
        registry: Option<Registry>,
        file: Option<Definition>,
    ) -> Result<Self> {
        let refuse = |setting, why| Err(Error::invalid_setting(setting, why));
        let (format, message) = (settings.format, settings.message.as_deref());
        match (registry, file) {
            (None, Some(_)) if format == Format::ConnectJson => refuse(
                "schema_file",
                "Kafka Connect's JSON has its schema in each record; remove it",
            ),
            (None, Some(file)) => {
                let reader =
                    Reader::new(&file, message, None).map_err(|why| settings.refuse_file(why))?;
                Ok(Self::File(File::new(reader, framing).into()))
            }
            _ if framing.is_some() => {
                refuse("framing", "it is only for `schema_file` with no `registry`")
            }
            _ if message.is_some() => refuse(
                "message",
                "each record's framing names its message; remove it",
            ),
            (Some(_), Some(_)) if format != Format::Avro => refuse(
                "schema_file",
                "only Avro has a reader's schema; remove it or `registry`",
            ),
            (Some(registry), file) => {
                let wanted = file.map(|it| it.avro().map_err(|why| settings.refuse_file(why)));
                let side = match settings.part {
                    Some(Parts::Key) => Side::Key,
                    _ => Side::Value,
                };
                Ok(Self::Registry(
                    Framed::new(registry, format, side, wanted.transpose()?).into(),
                ))
            }
            (None, None) => Ok(Self::Connect(connect::Decoder::default())),
        }
    }

    /// Whether it is an empty line among lines of JSON.
    pub fn is_blank(&self, value: &[u8]) -> bool {
        let is_text = match self {
            Self::Connect(_) => true,
            Self::Registry(_) => false,
            Self::File(file) => file.is_text(),
        };
        is_text && json::content(value).is_none()
    }

    /// Puts the JSON in `out`, which is empty.
    pub fn decode(
        &mut self,
        side: Side,
        record: Record<'_>,
        bytes: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Typed> {
        match self {
            Self::Registry(framed) => framed.decode(side, record, bytes, out),
            Self::File(file) => file
                .decode(bytes, out)
                .map_err(|it| blame(side, it, "`schema_file` says")),
            Self::Connect(decoder) => {
                let decoded = decoder
                    .decode(bytes, out)
                    .and_then(|it| it.ok_or_else(|| not_wrapped(bytes)));
                Ok(decoded.map_err(|it| blame(side, it, CONNECT))?.schema)
            }
        }
    }

    /// `None` for a key that is to stay as it is.
    pub fn decode_key_if_encoded(
        &mut self,
        record: Record<'_>,
        key: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<Typed>> {
        match self {
            Self::Registry(framed) => match framed.is_framed_key(record, key)? {
                true => framed.decode(Side::Key, record, key, out).map(Some),
                false => Ok(None),
            },
            Self::File(_) => Ok(None),
            Self::Connect(decoder) => {
                let decoded = decoder
                    .decode(key, out)
                    .map_err(|it| blame(Side::Key, it, CONNECT))?;
                Ok(decoded.map(|it| it.schema))
            }
        }
    }
}

const CONNECT: &str = "Kafka Connect's JSON";

#[cold]
fn not_wrapped(bytes: &[u8]) -> Error {
    malformed(match Id::read(bytes) {
        Some(_) => {
            "it has a schema registry's framing; set `registry`, and the producer's `format`"
        }
        None => {
            "it is not an object of just `schema` and `payload`; what was written with schemas.enable=false needs no `decode`"
        }
    })
}
