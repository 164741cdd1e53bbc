//! Chooses the schema that each key, or each value, is written by.

use std::collections::HashMap;
use std::rc::Rc;

use penstock_sdk::codecs::{Outline, avro, connect};
use penstock_sdk::json::Part;
use penstock_sdk::schema::Schema;
use penstock_sdk::template::{Template, escape};
use penstock_sdk::{Error, Record, Result, code};
use schema_registry::{
    Definition, File, Format, Parts, Registry, Settings, Side, without_partition,
};

use crate::writer::Writer;

/// More than a database has busy tables. Others are looked up again.
const MAX_SUBJECTS: usize = 1024;

/// How many of the schemas that were made for a subject are kept.
const MAX_DERIVED: usize = 32;

/// A key or a value.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    record: Record<'a>,
    /// That of the record.
    schema: Option<&'a Rc<Schema>>,
    json: Part<'a>,
    /// Another way to read it.
    otherwise: Option<Part<'a>>,
}

impl<'a> Item<'a> {
    pub fn new(record: Record<'a>, schema: Option<&'a Rc<Schema>>, json: Part<'a>) -> Self {
        Self {
            record,
            schema,
            json,
            otherwise: None,
        }
    }

    pub fn or(self, otherwise: Option<Part<'a>>) -> Self {
        Self { otherwise, ..self }
    }

    fn write(self, writer: &Writer, id: Option<u32>, out: &mut Vec<u8>) -> Result<()> {
        writer
            .write(id, self.json, out)
            .or_else(|error| match self.otherwise {
                Some(json) if writer.write(id, json, out).is_ok() => Ok(()),
                _ => Err(error),
            })
    }
}

pub struct Subjects {
    template: Option<Template>,
    name: String,
    rules: Rules,
    known: HashMap<String, Subject>,
}

struct Rules {
    side: Side,
    format: Format,
    message: Option<String>,
    register: bool,
    file: Option<(Writer, Definition)>,
}

#[derive(Default)]
struct Subject {
    /// That of the file's schema.
    file_id: Option<u32>,
    /// Its latest schema, when the registry was last asked.
    latest: Option<(u32, Writer)>,
    /// Those that were made from records, the last used first.
    derived: Vec<Derived>,
}

struct Derived {
    from: Option<Rc<Schema>>,
    outline: Outline,
    id: Option<u32>,
    writer: Writer,
}

impl Subjects {
    pub fn new(
        side: Side,
        subject: Option<&str>,
        file: Option<Definition>,
        settings: &Settings,
        register: bool,
    ) -> Result<Self> {
        let message = settings
            .message
            .clone()
            .filter(|_| side == Side::Value || settings.part == Some(Parts::Key));
        let file = file.map(|definition| {
            let writer = Writer::new(&definition, message.as_deref())?;
            let definition = writer.for_registry(definition);
            Ok((writer, definition))
        });
        let setting = if side == Side::Key {
            "key_subject"
        } else {
            "subject"
        };
        Ok(Self {
            template: subject.map(|it| Template::parse(setting, it)).transpose()?,
            name: String::new(),
            rules: Rules {
                side,
                format: settings.format,
                message,
                register,
                file: file.transpose().map_err(|why| settings.refuse_file(why))?,
            },
            known: HashMap::new(),
        })
    }

    /// Replaces what is in `out`.
    pub fn encode(
        &mut self,
        registry: Option<&mut Registry>,
        item: Item<'_>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if let (None, Some((writer, _))) = (&registry, &self.rules.file) {
            return item.write(writer, None, out);
        }
        // A tombstone has no types, and its key must get the same bytes as its row's. In Connect's
        // JSON, those hold the schema.
        let is_wrapped_key =
            (self.rules.format, self.rules.side) == (Format::ConnectJson, Side::Key);
        let schema = item.schema.filter(|_| !is_wrapped_key);
        self.name.clear();
        match &self.template {
            Some(template) => template.render(&item.record, in_subject, &mut self.name)?,
            None => self.name.extend([
                without_partition(item.record.topic()),
                "-",
                self.rules.side.name(),
            ]),
        }
        let mut job = Job {
            rules: &self.rules,
            registry,
            name: &self.name,
            item: Item { schema, ..item },
            out,
        };
        if let Some(subject) = self.known.get_mut(job.name) {
            return job.encode(subject);
        }
        let subject = job.look_up()?;
        if self.known.len() >= MAX_SUBJECTS {
            self.known.clear();
        }
        job.encode(self.known.entry(self.name.clone()).or_insert(subject))
    }
}

/// A subject is a step in a path, where servers resolve these two even if they are escaped.
fn in_subject(value: &str, out: &mut String) -> Result<(), &'static str> {
    match value {
        "." | ".." => Err("is no name for a subject"),
        _ => escape::line(value, out),
    }
}

/// The encoding of one item.
struct Job<'a, 'b> {
    rules: &'a Rules,
    registry: Option<&'a mut Registry>,
    /// That of the subject.
    name: &'a str,
    item: Item<'b>,
    out: &'a mut Vec<u8>,
}

impl Job<'_, '_> {
    fn look_up(&mut self) -> Result<Subject> {
        let mut subject = Subject::default();
        match (&mut self.registry, &self.rules.file) {
            (Some(registry), Some((_, file))) => {
                subject.file_id = Some(registry.id_of(self.name, file, self.rules.register)?)
            }
            _ => subject.latest = self.latest()?,
        }
        Ok(subject)
    }

    fn encode(&mut self, subject: &mut Subject) -> Result<()> {
        let Rules {
            side,
            format,
            register,
            ..
        } = *self.rules;
        if let Some((writer, _)) = &self.rules.file {
            return self.item.write(writer, subject.file_id, self.out);
        }
        let is_typed = self.item.schema.is_some();
        // A tombstone's key goes by the types of the rows before it.
        if let (Side::Key, false, Some(last)) = (side, is_typed, subject.derived.first())
            && last.from.is_some()
            && self.item.write(&last.writer, last.id, self.out).is_ok()
        {
            return Ok(());
        }
        let may_derive = match &subject.latest {
            _ if format == Format::ConnectJson => true,
            None => format == Format::Avro && register && (is_typed || side == Side::Key),
            // Whoever else made a subject's schema decides what it is.
            Some((_, Writer::Avro(latest))) => {
                register && is_typed && avro::is_described(latest.name())
            }
            Some(_) => false,
        };
        match may_derive {
            true => self.by_own_types(&mut subject.derived),
            false => self.by_latest(&mut subject.latest),
        }
    }

    /// What does not fit may fit a version that was registered since.
    fn by_latest(&mut self, latest: &mut Option<(u32, Writer)>) -> Result<()> {
        if let Some((id, writer)) = latest
            && self.item.write(writer, Some(*id), self.out).is_ok()
        {
            return Ok(());
        }
        *latest = self.latest()?;
        let (id, writer) = latest.as_ref().ok_or_else(|| {
            Error::invalid_config(format!(
                "the registry has no subject {:?}, and no schema can be made from this record; set `subject` to one that it has, or set `schema_file`",
                self.name
            ))
        })?;
        self.item
            .write(writer, Some(*id), self.out)
            .map_err(|it| it.with_detail("schema_id", id))
    }

    fn by_own_types(&mut self, derived: &mut Vec<Derived>) -> Result<()> {
        let Item { schema, json, .. } = self.item;
        let is_from_it = |it: &Derived| it.from.as_ref().map(Rc::as_ptr) == schema.map(Rc::as_ptr);
        if let (Some(_), Some(index)) = (schema, derived.iter().position(is_from_it)) {
            derived[..=index].rotate_right(1);
            if self
                .item
                .write(&derived[0].writer, derived[0].id, self.out)
                .is_ok()
            {
                return Ok(());
            }
        }
        let outline = match self.rules.side {
            Side::Key => Outline::of_key(schema.map(|it| &**it), json),
            Side::Value => Outline::of_value(schema.map(|it| &**it), json),
        };
        match derived
            .iter()
            .position(|it| is_from_it(it) && it.outline == outline)
        {
            Some(index) => derived[..=index].rotate_right(1),
            None => {
                let new = self.derive(outline)?;
                derived.truncate(MAX_DERIVED - 1);
                derived.insert(0, new);
            }
        }
        self.item.write(&derived[0].writer, derived[0].id, self.out)
    }

    /// Nothing is registered for an item that does not fit even its own schema.
    fn derive(&mut self, outline: Outline) -> Result<Derived> {
        let format = self.rules.format;
        let text = match format {
            Format::Avro => avro::describe(&outline),
            _ => connect::describe(&outline),
        };
        let (name, needs, references) = Default::default();
        let root = File { name, text, needs };
        let definition = Definition {
            format,
            references,
            root,
        };
        let writer = Writer::new(&definition, None).map_err(|why| {
            Error::bad_record(
                code::INVALID_RECORD,
                format!("no schema can be made from it: {why}"),
            )
        })?;
        self.item.write(&writer, None, self.out)?;
        let id = self
            .registry
            .as_mut()
            .map(|it| it.id_of(self.name, &definition, true));
        Ok(Derived {
            from: self.item.schema.cloned(),
            outline,
            id: id.transpose()?,
            writer,
        })
    }

    fn latest(&mut self) -> Result<Option<(u32, Writer)>> {
        let latest = self.registry.as_mut().map(|it| it.latest(self.name));
        let Some((id, definition)) = latest.transpose()?.flatten() else {
            return Ok(None);
        };
        let writer = match definition.format {
            format if format == self.rules.format => {
                Writer::new(&definition, self.rules.message.as_deref())
            }
            other => Err(format!("it takes format = \"{other}\"")),
        };
        let unusable = |why| {
            Error::invalid_config(format!(
                "the latest schema of the subject {:?} is not usable: {why}",
                self.name
            ))
        };
        Ok(Some((id, writer.map_err(unusable)?)))
    }
}
