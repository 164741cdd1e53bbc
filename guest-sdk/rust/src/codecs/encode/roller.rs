//! Sends each record to the open file of its destination.

use std::collections::HashMap;
use std::rc::Rc;

use super::manifest::Memory;
use super::names::{Name, Names, WRITER_DIGITS};
use super::open_files::{Finished, OpenFiles};
use super::settings::{Encoding, Format, Settings};
use super::store::Store;
use crate::schema::{self, Schemas};
use crate::template::{Router, Template, escape};
use crate::{Declaration, Record, Result};

/// Writes records into files that roll. Every file is finished by the end of its transaction.
pub struct Roller<S: Store> {
    encoding: Rc<Encoding>,
    names: Rc<Names>,
    router: Router,
    data_sets: Template,
    schemas: Schemas,
    open: Option<Transaction<S>>,
}

struct Transaction<S: Store> {
    files: OpenFiles<S>,
    /// The slot for each stem and schema id, as `STEM\0ID`.
    places: HashMap<Vec<u8>, usize>,
    /// The key of the last record, and its slot unless it was rejected.
    key: Vec<u8>,
    last: Option<usize>,
}

impl<S: Store> Roller<S> {
    /// `path` is a template from the setting so named: a file name to number, or else a folder.
    pub fn new(setting: &str, path: &str, settings: &Settings) -> Result<Self> {
        let encoding = settings.encoding(path)?;
        let names = Names::new(path, &encoding, settings.roll.is_some());
        let limit = settings.max_destinations.get() as usize;
        Ok(Self {
            router: Router::new(names.stems(setting)?, escape::file_name, limit),
            data_sets: names.data_sets(setting)?,
            encoding: encoding.into(),
            names: names.into(),
            schemas: Schemas::default(),
            open: None,
        })
    }

    /// The folder of all the files, with the `/` that ends it.
    pub fn folder(&self) -> &str {
        self.router.template().folder()
    }

    /// The name of a file, with `value` for each field. It serves to check the setting.
    pub fn example(&self, value: &str) -> Name {
        let stem = self.router.template().example(value);
        self.names.name(&stem, 1, &"0".repeat(WRITER_DIGITS), 0)
    }

    pub(super) fn declare(&self) -> Declaration {
        let declaration = Declaration::appends().long_commits(self.encoding.roll.interval.0);
        match self.encoding.format {
            Format::Parquet => declaration.with_schemas(),
            _ => declaration,
        }
    }

    pub(super) fn begin(&mut self, writer: &str, memory: Memory) {
        self.open = Some(Transaction {
            files: OpenFiles::new(self.encoding.clone(), self.names.clone(), writer, memory),
            places: HashMap::new(),
            key: Vec::new(),
            last: None,
        });
    }

    pub(super) fn write(&mut self, record: Record<'_>, store: &mut S) -> Result<()> {
        self.encoding.lines.check_size(record)?;
        let stem = self.router.route(&record)?;
        let open = self.open.as_mut().expect("a transaction has begun");
        let header = record.headers().iter().find(|it| it.0 == schema::HEADER);
        let id = header.and_then(|it| it.1).unwrap_or_default();
        let is_the_same = open
            .key
            .split_at_checked(stem.len())
            .is_some_and(|(own, rest)| {
                own == stem.as_bytes() && rest.split_first() == Some((&0, id))
            });
        if !is_the_same {
            open.key.clear();
            open.key
                .extend(stem.bytes().chain([0]).chain(id.iter().copied()));
            open.last = open.places.get(&open.key).copied();
        }
        if let Some(place) = open.last {
            return open.files.write(place, record, store);
        }

        store.admit(&open.files.next_name(stem))?;
        let mut table = None;
        if matches!(self.encoding.format, Format::Csv | Format::Parquet) {
            let mut name = String::from_utf8_lossy(id).into_owned() + " ";
            (self.data_sets).render(&record, escape::file_name, &mut name)?;
            let schema = self.schemas.of(record)?;
            table = Some((open.files.catalog).place(name, schema.as_deref(), &self.encoding));
        }
        let place = *open.last.insert(open.files.add_slot(stem, table));
        open.places.insert(open.key.clone(), place);
        open.files.write(place, record, store)
    }

    pub(super) fn is_due(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.files.is_due())
    }

    pub(super) fn finish(&mut self, store: &mut S) -> Result<Option<Finished<S>>> {
        (self.open.take()).map_or(Ok(None), |open| open.files.finish(store))
    }

    pub(super) fn abort(&mut self) {
        self.open = None;
    }
}
