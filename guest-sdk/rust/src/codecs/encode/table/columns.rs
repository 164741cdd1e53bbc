//! The tree of a table's columns.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::rows::Cell;
use super::shape::{Kind, Shape};
use crate::schema::{Field, Schema, Type};

/// The record itself. As it is no column's child, it also stands for none.
pub const ROOT: usize = 0;

#[derive(Clone)]
pub struct Column {
    pub name: Rc<str>,
    pub shape: Shape,
    pub parent: usize,
    /// A struct's fields, a list's element, or a map's key and value.
    pub children: Vec<usize>,
    pub(super) by_name: BTreeMap<Rc<str>, usize>,
    /// It is in a list or a map, where a null takes a place.
    pub(super) is_element: bool,
    /// False of a field that only `types` has named. It goes where a record first has it.
    pub(super) is_placed: bool,
    /// The field that came first in this object last time, and the one that came after this field.
    pub(super) first: usize,
    pub(super) follower: usize,
    /// The latest field of the object that is being read.
    pub(super) latest: usize,
    /// The serial number of the last object that had this field.
    pub(super) seen_in: u64,
}

impl Column {
    fn new(name: Rc<str>, kind: Kind, parent: usize) -> Self {
        Self {
            name,
            shape: Shape::inferred(kind),
            parent,
            children: Vec::new(),
            by_name: BTreeMap::new(),
            is_element: false,
            is_placed: false,
            first: ROOT,
            follower: ROOT,
            latest: ROOT,
            seen_in: 0,
        }
    }
}

pub struct Table {
    pub columns: Vec<Column>,
    /// Changes whenever a file of the table would have other columns or types.
    pub version: u64,
    /// What a new field starts as.
    new_kind: Kind,
    /// Counts the values that were read.
    pub(super) serial: u64,
}

impl Table {
    pub fn of_cells(escape_formulas: bool) -> Self {
        Self::new(Kind::Cell { escape_formulas })
    }

    /// `given` overrides the schema, and what neither has is inferred.
    pub fn typed(schema: Option<&Schema>, given: &[Field]) -> Self {
        let mut table = Self::new(Kind::Unknown);
        match schema {
            Some(schema) if schema.changes => {
                let row = |name| Field::new(name, Type::Struct(schema.fields.clone()));
                let event = [Field::new("op", Type::Text), row("before"), row("after")];
                table.declare_fields(ROOT, &event, true);
            }
            Some(schema) => table.declare_fields(ROOT, &schema.fields, true),
            None => {}
        }
        table.declare_fields(ROOT, given, false);
        table
    }

    fn new(new_kind: Kind) -> Self {
        Self {
            columns: vec![Column::new("".into(), Kind::Struct, ROOT)],
            version: 0,
            new_kind,
            serial: 0,
        }
    }

    fn declare_fields(&mut self, parent: usize, fields: &[Field], are_in_order: bool) {
        for field in fields {
            let known = self.columns[parent].by_name.get(&*field.name).copied();
            let id = known.unwrap_or_else(|| self.add_column(parent, &field.name));
            self.columns[id].is_placed |= are_in_order;
            self.declare(id, &field.kind, are_in_order);
        }
    }

    fn declare(&mut self, id: usize, given: &Type, is_in_order: bool) {
        self.set_kind(id, given.into());
        self.columns[id].shape.is_given = true;
        match (given, self.columns[id].children.last()) {
            (Type::Struct(fields), _) => self.declare_fields(id, fields, is_in_order),
            (Type::List(it) | Type::Map(it), Some(&inner)) => self.declare(inner, it, is_in_order),
            _ => {}
        }
    }

    pub(super) fn set_kind(&mut self, id: usize, kind: Kind) {
        let column = &mut self.columns[id];
        if std::mem::replace(&mut column.shape.kind, kind) == kind {
            return;
        }
        self.version += 1;
        column.children.clear();
        column.by_name.clear();
        let elements: &[_] = match kind {
            Kind::List => &[("element", Kind::Unknown)],
            Kind::Map => &[("key", Kind::Key), ("value", Kind::Unknown)],
            _ => &[],
        };
        for &(name, kind) in elements {
            let element = self.add_column(id, name);
            self.columns[element].shape.kind = kind;
            self.columns[element].is_element = true;
        }
    }

    pub(super) fn add_column(&mut self, parent: usize, name: &str) -> usize {
        let (id, name) = (self.columns.len(), Rc::<str>::from(name));
        self.columns[parent].children.push(id);
        self.columns[parent].by_name.insert(name.clone(), id);
        self.columns.push(Column::new(name, self.new_kind, parent));
        self.version += 1;
        id
    }

    /// Puts a field after those that records have had, and before those that none has.
    pub(super) fn place(&mut self, id: usize) {
        let parent = self.columns[id].parent;
        let mut fields = std::mem::take(&mut self.columns[parent].children);
        let place = fields.partition_point(|&it| self.columns[it].is_placed);
        if fields[place] != id {
            fields.retain(|&field| field != id);
            fields.insert(place, id);
            self.version += 1;
        }
        self.columns[parent].children = fields;
        self.columns[id].is_placed = true;
    }

    /// How many objects and arrays hold the column.
    pub(super) fn depth(&self, id: usize) -> usize {
        let ancestors = std::iter::successors(Some(id), |&id| Some(self.columns[id].parent));
        ancestors.take_while(|&id| id != ROOT).count()
    }

    /// Such as `items[].price`.
    pub(super) fn path(&self, id: usize) -> String {
        match &self.columns[id] {
            column if column.is_element => self.path(column.parent) + "[]",
            column if column.parent == ROOT => column.name.to_string(),
            column => format!("{}.{}", self.path(column.parent), column.name),
        }
    }

    /// A record from which all that was inferred would be inferred again.
    pub fn example(&self) -> String {
        self.example_of(ROOT)
    }

    fn example_of(&self, id: usize) -> String {
        let Column {
            shape, children, ..
        } = &self.columns[id];
        let member = |&id: &usize| {
            let name = serde_json::Value::from(&*self.columns[id].name);
            format!("{name}:{}", self.example_of(id))
        };
        match shape.kind {
            Kind::Struct => format!(
                "{{{}}}",
                Vec::from_iter(children.iter().map(member)).join(",")
            ),
            Kind::List => format!("[{}]", self.example_of(children[0])),
            _ if shape.is_given => "null".into(),
            Kind::Boolean => "true".into(),
            Kind::Int64 if shape.is_wide => i64::MAX.to_string(),
            Kind::Int64 => "0".into(),
            Kind::Decimal { .. } => u64::MAX.to_string(),
            Kind::Float64 => "0.5".into(),
            Kind::Text => "\"\"".into(),
            _ => "null".into(),
        }
    }

    /// Sorts rows into the cells of each column.
    pub fn by_column(&self, cells: Vec<Cell>) -> Vec<Vec<Cell>> {
        let mut counts = vec![0_u32; self.columns.len()];
        for &(id, _) in &cells {
            counts[id as usize] += 1;
        }
        let room = |count: &mut u32| Vec::with_capacity(std::mem::take(count) as usize);
        let mut sorted: Vec<_> = counts.iter_mut().map(room).collect();
        for (id, value) in cells {
            // A container follows what it holds, so this many of the parent's have ended before it.
            let owner = counts[self.columns[id as usize].parent];
            sorted[id as usize].push((owner, value));
            counts[id as usize] += u32::from(!value.is_null());
        }
        sorted
    }
}
