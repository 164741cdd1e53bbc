//! What reading and writing need of the descriptors, in plain lists.

use std::collections::HashMap;

use protox::prost_reflect as reflect;
use reflect::{FieldDescriptor, FileDescriptor, MapKey, MessageDescriptor};

use super::known::Known;
use super::wire::{DELIMITED, FIXED32, FIXED64, GROUP, VARINT};
use crate::json::write_string;

#[derive(Debug, Default)]
pub(super) struct Layout {
    pub messages: Vec<Message>,
    /// The messages at the top of the file itself.
    pub top: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct Message {
    pub name: String,
    /// In the order of their numbers.
    pub fields: Vec<Field>,
    pub known: Option<Known>,
    /// The messages that are defined inside it.
    pub children: Vec<usize>,
    /// Its place in the file. It is empty for one that is imported.
    pub indexes: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct Field {
    pub name: String,
    pub json_name: String,
    /// The name as JSON, with its colon.
    pub label: Vec<u8>,
    pub number: u32,
    pub kind: Kind,
    pub wire: u8,
    pub presence: Presence,
    pub oneof: Option<i32>,
    /// The precision and the scale, as Confluent's converter notes them.
    pub decimal: Option<(u32, u32)>,
}

#[derive(Debug)]
pub(super) enum Kind {
    Boolean,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Float,
    Double,
    String,
    Bytes,
    Null,
    Enum(Vec<(i32, String)>),
    Message(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    /// Unset is the same as zero.
    Implicit,
    Optional,
    Required,
    List,
    Packed,
    /// With the message of its entries.
    Map(usize),
}

type Ids = HashMap<String, usize>;

impl Layout {
    pub fn new(file: &FileDescriptor) -> Self {
        let all = Vec::from_iter(file.parent_pool().all_messages());
        let ids: Ids = (all.iter().map(|it| it.full_name().into()).zip(0..)).collect();
        let message = |message: &MessageDescriptor| Message {
            name: message.full_name().to_owned(),
            fields: message.fields().map(|it| Field::new(&it, &ids)).collect(),
            known: Known::of(message.full_name(), message.fields().len()),
            children: (message.child_messages().map(|it| ids[it.full_name()])).collect(),
            // A path has a field's number in the descriptor before each index.
            indexes: match message.parent_file() == *file {
                true => (message
                    .path()
                    .iter()
                    .skip(1)
                    .step_by(2)
                    .map(|&it| it as usize))
                .collect(),
                false => Vec::new(),
            },
        };
        Self {
            messages: all.iter().map(message).collect(),
            top: file.messages().map(|it| ids[it.full_name()]).collect(),
        }
    }
}

impl Field {
    fn new(field: &FieldDescriptor, ids: &Ids) -> Self {
        use reflect::Kind as Is;
        let (kind, wire) = match field.kind() {
            Is::Bool => (Kind::Boolean, VARINT),
            Is::Int32 => (Kind::Int32, VARINT),
            Is::Int64 => (Kind::Int64, VARINT),
            Is::Uint32 => (Kind::Uint32, VARINT),
            Is::Uint64 => (Kind::Uint64, VARINT),
            Is::Sint32 => (Kind::Sint32, VARINT),
            Is::Sint64 => (Kind::Sint64, VARINT),
            Is::Sfixed32 => (Kind::Int32, FIXED32),
            Is::Sfixed64 => (Kind::Int64, FIXED64),
            Is::Fixed32 => (Kind::Uint32, FIXED32),
            Is::Fixed64 => (Kind::Uint64, FIXED64),
            Is::Float => (Kind::Float, FIXED32),
            Is::Double => (Kind::Double, FIXED64),
            Is::String => (Kind::String, DELIMITED),
            Is::Bytes => (Kind::Bytes, DELIMITED),
            Is::Enum(it) if it.full_name() == "google.protobuf.NullValue" => (Kind::Null, VARINT),
            Is::Enum(it) => {
                let symbols = it.values().map(|it| (it.number(), it.name().to_owned()));
                (Kind::Enum(symbols.collect()), VARINT)
            }
            Is::Message(it) if field.is_group() => (Kind::Message(ids[it.full_name()]), GROUP),
            Is::Message(it) => (Kind::Message(ids[it.full_name()]), DELIMITED),
        };
        let has_pairs = field
            .kind()
            .as_message()
            .is_some_and(|it| it.fields().len() == 2);
        let presence = match kind {
            Kind::Message(entry) if field.is_map() && has_pairs => Presence::Map(entry),
            _ if field.is_list() && field.is_packed() => Presence::Packed,
            _ if field.is_list() || field.is_map() => Presence::List,
            _ if field.is_required() => Presence::Required,
            _ if field.supports_presence() => Presence::Optional,
            _ => Presence::Implicit,
        };
        let mut label = Vec::new();
        write_string(field.name(), &mut label);
        label.push(b':');
        let oneof = field.containing_oneof().filter(|it| it.fields().len() > 1);
        Self {
            name: field.name().to_owned(),
            json_name: field.json_name().to_owned(),
            label,
            number: field.number(),
            kind,
            wire,
            presence,
            oneof: oneof.and(field.field_descriptor_proto().oneof_index),
            decimal: parameter(field, "precision").zip(parameter(field, "scale")),
        }
    }
}

fn parameter(field: &FieldDescriptor, name: &str) -> Option<u32> {
    let extension = (field.parent_pool()).get_extension_by_name("confluent.field_meta")?;
    let options = field.options();
    let (_, meta) = options.extensions().find(|it| it.0 == extension)?;
    let parameters = meta.as_message()?.get_field_by_name("params")?;
    let value = parameters.as_map()?.get(&MapKey::String(name.to_owned()))?;
    value.as_str()?.parse().ok()
}
