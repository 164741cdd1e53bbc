//! Table maps. One comes ahead of each statement's rows and describes the table as it was then, so
//! no later `ALTER TABLE` can put a wrong name on a value.

use std::io;
use std::rc::Rc;

use penstock_sdk::cdc::TableName;

use super::column::Column;
use super::metadata::{columns_and_key, text};
use super::period::Period;
use crate::cursor::{Cursor, invalid};
use crate::event::Event;
use crate::filter::Filter;
use crate::schema::Schema;
use crate::server::ServerInfo;

/// MySQL's flag on the map of a table to which a foreign key refers.
const IS_REFERENCED: u64 = 2;

pub struct Table {
    pub name: TableName,
    pub is_selected: bool,
    pub is_referenced: bool,
    pub map: Rc<Event>,
    /// What is wrong with it matters only when rows come, so it is reported with those.
    layout: Result<Layout, String>,
}

pub struct Layout {
    pub columns: Vec<Column>,
    /// The columns of the primary key, in its order.
    pub key: Vec<usize>,
    pub period: Period,
}

impl Table {
    pub fn new(map: Rc<Event>, filter: &Filter, server: &ServerInfo) -> io::Result<Self> {
        let mut body = Cursor(map.body());
        let (_id, flags) = (body.take(6)?, body.little_endian(2)?);
        let mut word = || -> io::Result<String> {
            let word = text(body.counted(1)?)?;
            body.byte().map(|_| word)
        };
        let name = TableName::new(word()?, word()?);
        let is_selected = filter.tables.selects(&name);
        // That of a table that is not read tells whether its changes could cascade.
        let layout = match map.is_cut() {
            true => Err("its table map is over `max_event_bytes`".into()),
            false => Layout::parse(body, server, map.file.version, filter.period_end(&name))
                .map_err(|why| why.to_string()),
        };
        Ok(Self {
            name,
            is_selected,
            is_referenced: flags & IS_REFERENCED != 0,
            map,
            layout,
        })
    }

    pub fn schema(&self) -> Schema {
        let Ok(Layout { columns, .. }) = &self.layout else {
            return Schema::default();
        };
        Schema::of((columns.iter()).map(|column| (&*column.name, column.declared.clone())))
    }

    pub fn layout(&self) -> io::Result<&Layout> {
        self.layout.as_ref().map_err(invalid)
    }
}

impl Layout {
    pub fn index_of(&self, name: &str) -> Option<usize> {
        (self.columns.iter()).position(|column| column.name.to_lowercase() == name.to_lowercase())
    }

    fn parse(
        body: Cursor<'_>,
        server: &ServerInfo,
        version: (u8, u8, u8),
        period_end: Option<&str>,
    ) -> io::Result<Self> {
        let (columns, mut key) = columns_and_key(body, server, version)?;
        let period = match server.is_mariadb {
            true => Period::find(&columns, &key, period_end),
            false => Period::NONE,
        };
        key.retain(|&index| Some(index) != period.end());
        Ok(Self {
            columns,
            key,
            period,
        })
    }
}
