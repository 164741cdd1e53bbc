//! The tables of a transaction: one for each data set and source schema, whose files then agree.

use std::collections::{BTreeMap, HashMap};

use super::settings::{Encoding, Format};
use super::table::{Rows, Table};
use crate::schema::Schema;

/// Room for some hundreds of tables. Every commit saves it all.
const MAX_EXAMPLE_BYTES: usize = 256 << 10;

pub struct Catalog {
    pub tables: Vec<Table>,
    places: HashMap<String, usize>,
    examples: BTreeMap<String, String>,
}

impl Catalog {
    pub fn new(examples: BTreeMap<String, String>) -> Self {
        Self {
            tables: Vec::new(),
            places: HashMap::new(),
            examples,
        }
    }

    /// A table's place in `tables`.
    pub fn place(&mut self, name: String, schema: Option<&Schema>, encoding: &Encoding) -> usize {
        // The examples of one format say nothing of the other.
        let name = name + encoding.format.extension();
        *self.places.entry(name).or_insert_with_key(|name| {
            let mut table = match encoding.format {
                Format::Csv => Table::of_cells(encoding.escape_formulas),
                _ => Table::typed(schema, &encoding.types),
            };
            if let Some(example) = self.examples.remove(name) {
                // It does not fit if `types` has since given a field another structure.
                let _ = table.add(Some(example.as_bytes()), &mut Rows::default());
            }
            self.tables.push(table);
            self.tables.len() - 1
        })
    }

    /// Those of this transaction's tables, and as many older ones as there is room for.
    pub fn into_examples(self) -> BTreeMap<String, String> {
        let example = |(name, place): (_, usize)| (name, self.tables[place].example());
        let mut room = MAX_EXAMPLE_BYTES;
        let fits = |(name, example): &(String, String)| {
            let left = room.checked_sub(name.len() + example.len());
            left.inspect(|&left| room = left).is_some()
        };
        let all = self.places.into_iter().map(example).chain(self.examples);
        all.filter(fits).collect()
    }
}
