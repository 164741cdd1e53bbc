//! Table maps. One comes ahead of each statement's rows and describes the table as it was then, so
//! no later `ALTER TABLE` can put a wrong name on a value.

use std::cell::OnceCell;
use std::io;
use std::rc::Rc;

use penstock_sdk::cdc::TableName;
use penstock_sdk::schema::SchemaId;

use super::layout::Layout;
use super::metadata::{columns_and_key, text};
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
    schema_id: OnceCell<SchemaId>,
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
            false => columns_and_key(body, server, map.file.version)
                .map(|(columns, key)| Layout::new(columns, key, server, filter.period_end(&name)))
                .map_err(|why| why.to_string()),
        };
        Ok(Self {
            name,
            is_selected,
            is_referenced: flags & IS_REFERENCED != 0,
            map,
            layout,
            schema_id: OnceCell::new(),
        })
    }

    pub fn schema(&self) -> Schema {
        self.layout().map(Layout::schema).unwrap_or_default()
    }

    /// For the header of its events.
    pub fn schema_id(&self) -> Option<&SchemaId> {
        let layout = self.layout.as_ref().ok()?;
        Some((self.schema_id).get_or_init(|| layout.record_schema().register()))
    }

    pub fn layout(&self) -> io::Result<&Layout> {
        self.layout.as_ref().map_err(invalid)
    }
}
