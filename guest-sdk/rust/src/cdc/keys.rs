//! How a record says which table it is of.

use super::records::{DATABASE, TABLE};
use super::tables::TableName;
use super::value::{Object, Value};
use crate::{Error, Queue, Result, State};

/// The key of the source's state that says which form its keys have had.
const FORM: &str = "keys";
const BARE: &[u8] = b"bare";
const WITH_TABLE: &[u8] = b"with table";

/// Makes the records' keys, so that those of different tables do not collide.
pub struct Keys {
    has_table: bool,
    is_saved: bool,
    buffer: Vec<u8>,
}

impl Keys {
    /// `setting` is `table_in_key`. Without it, keys keep the form that they have had, since under
    /// another a row's later records would not replace its earlier ones.
    pub fn choose(setting: Option<bool>, reads_one_table: bool, state: &State) -> Result<Self> {
        let had_table = state.get(FORM).map(|form| form == WITH_TABLE);
        if setting.is_none() && had_table == Some(false) && !reads_one_table {
            let why = "the keys so far do not name their table, so those of several tables would \
                       collide. Set it to true, which changes every row's key, or to false if no \
                       destination holds two tables by key";
            return Err(Error::invalid_setting("table_in_key", why));
        }
        let has_table = setting.or(had_table).unwrap_or(!reads_one_table);
        Ok(Self {
            has_table,
            is_saved: had_table == Some(has_table),
            buffer: Vec::new(),
        })
    }

    /// To be called ahead of the records.
    pub fn save(&mut self, queue: &mut Queue) {
        if !std::mem::replace(&mut self.is_saved, true) {
            queue.set_state(FORM, Some(if self.has_table { WITH_TABLE } else { BARE }));
        }
    }

    /// The key for a row whose primary key is this JSON object.
    pub fn of<'a>(&'a mut self, primary: &'a [u8], name: &TableName) -> &'a [u8] {
        let (true, [members @ .., b'}']) = (self.has_table, primary) else {
            return primary;
        };
        self.buffer.clear();
        self.buffer.extend_from_slice(members);
        Object::new(&mut self.buffer)
            .with(DATABASE, Value::Text(&name.database))
            .with(TABLE, Value::Text(&name.table))
            .end();
        // The second object's opening brace joins the two.
        self.buffer[members.len()] = b',';
        &self.buffer
    }
}
