//! The statement that reads a table from a key on.
//!
//! A cursor is a stored format: a checksum of how the key sorts, in 4 bytes, and then what the
//! server gave for each part of the key, behind its packed length.

use penstock_sdk::cdc::TableName;

use crate::client::{identifier, qualified};
use crate::cursor::Cursor;

/// How one column is asked for.
#[derive(Clone)]
pub struct Selected {
    name: String,
    value: String,
    /// What a cursor has of it.
    sort_key: String,
    literal: Literal,
    /// Its order stays the same for as long as this does.
    order: String,
}

/// How a part of a cursor is written in SQL.
#[derive(Clone)]
enum Literal {
    Quoted,
    Number,
    /// The index of one of this many labels.
    Label(usize),
    /// In this character set.
    Text(String),
}

pub struct KeyPart {
    pub column: usize,
    pub is_descending: bool,
}

pub struct Query {
    /// Up to where `WHERE` would be. A row has the parts of its cursor first, and then its columns.
    select: String,
    key: Vec<(Selected, bool)>,
    signature: [u8; 4],
}

impl Selected {
    /// A column that is compared with its value in quotes, as dates are.
    pub fn quoted(name: String, value: String) -> Self {
        Self {
            sort_key: value.clone(),
            name,
            value,
            literal: Literal::Quoted,
            order: "time".into(),
        }
    }

    pub fn sorts_as_shown(&mut self) {
        (self.sort_key, self.order) = (self.name.clone(), "shown".into());
    }

    pub fn sorts_as_number(&mut self) {
        (self.literal, self.order) = (Literal::Number, "number".into());
    }

    /// Both are empty for bytes.
    pub fn sorts_as_text(&mut self, charset: &str, collation: &str) {
        let charset = if charset.is_empty() {
            "binary"
        } else {
            charset
        };
        (self.literal, self.order) = (Literal::Text(charset.into()), collation.into());
    }

    /// An `ENUM` with this many labels, or a `SET`.
    pub fn sorts_by_label(&mut self, column_type: &str, labels: Option<usize>) {
        self.sort_key = format!("CAST({} AS UNSIGNED)", self.name);
        self.literal = labels.map_or(Literal::Number, Literal::Label);
        self.order = column_type.into();
    }

    /// The conditions that it equals a part of a cursor, and that it comes after that.
    fn compared_with(&self, part: &[u8], is_descending: bool) -> Option<(String, String)> {
        let is_plain = |byte: &u8| byte.is_ascii_hexdigit() || b"+-.: ".contains(byte);
        let plain = || {
            str::from_utf8(part)
                .ok()
                .filter(|_| part.iter().all(is_plain))
        };
        let literal = match &self.literal {
            Literal::Quoted => format!("'{}'", plain()?),
            Literal::Number | Literal::Label(_) => {
                plain().filter(|it| it.parse::<f64>().is_ok())?.to_owned()
            }
            Literal::Text(charset) => format!("_{charset} x'{}'", hex::encode(part)),
        };
        let (name, sign) = (&self.name, if is_descending { '<' } else { '>' });
        let after = match self.literal {
            // For an `ENUM`, the server looks up only equal values in an index.
            Literal::Label(count) => {
                let own: usize = literal.parse().ok()?;
                let later = (0..=count).filter(|it| *it != own && (*it < own) == is_descending);
                let later = later.map(|index| format!(", {index}")).collect::<String>();
                format!("{name} IN (NULL{later})")
            }
            _ => format!("{name} {sign} {literal}"),
        };
        Some((format!("{name} = {literal}"), after))
    }
}

impl Query {
    /// `index` is that of the key, if there is one.
    pub fn new(table: &TableName, columns: &[Selected], index: &str, key: &[KeyPart]) -> Self {
        let part = |part: &KeyPart| (columns[part.column].clone(), part.is_descending);
        let key: Vec<_> = key.iter().map(part).collect();
        let sort_keys = key.iter().map(|(column, _)| &*column.sort_key);
        let list: Vec<_> = (sort_keys.chain(columns.iter().map(|it| &*it.value))).collect();
        let mut select = format!("SELECT {} FROM {}", list.join(", "), qualified(table));
        if !key.is_empty() {
            select += &format!(" FORCE INDEX ({})", identifier(index));
        }
        let mut signature = crc32fast::Hasher::new();
        for (Selected { name, order, .. }, is_descending) in &key {
            signature.update(format!("{name} {order} {is_descending},").as_bytes());
        }
        Self {
            select,
            key,
            signature: signature.finalize().to_be_bytes(),
        }
    }

    pub fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    pub fn scan(&self) -> &str {
        &self.select
    }

    /// The rows from a cursor on. `None` if the cursor is of another key.
    pub fn chunk(&self, from: Option<&[u8]>, limit: usize) -> Option<String> {
        let condition = match from {
            Some(cursor) => format!(" WHERE {}", self.condition(cursor)?),
            None => String::new(),
        };
        let order = self.key.iter().map(|(column, is_descending)| {
            let direction = if *is_descending { " DESC" } else { "" };
            format!("{}{direction}", column.name)
        });
        let (select, order) = (&self.select, order.collect::<Vec<_>>().join(", "));
        Some(format!(
            "{select}{condition} ORDER BY {order} LIMIT {limit}"
        ))
    }

    /// Takes the parts of its cursor off a row, and puts that cursor in `out`.
    pub fn take_cursor(&self, row: &mut Cursor<'_>, out: &mut Vec<u8>) -> std::io::Result<()> {
        let whole = row.0;
        self.key.iter().try_for_each(|_| row.string().map(drop))?;
        out.clear();
        if self.has_key() {
            out.extend_from_slice(&self.signature);
            out.extend_from_slice(&whole[..whole.len() - row.0.len()]);
        }
        Ok(())
    }

    /// It is spelt out, since servers use no index for `(a, b) >= (1, 2)`.
    fn condition(&self, cursor: &[u8]) -> Option<String> {
        let mut parts = Cursor(cursor.strip_prefix(&self.signature)?);
        let (mut same, mut alternatives) = (Vec::new(), Vec::new());
        for (column, is_descending) in &self.key {
            let (equal, after) = column.compared_with(parts.string().ok()?, *is_descending)?;
            alternatives.push([&same[..], &[after]].concat().join(" AND "));
            same.push(equal);
        }
        alternatives.push(same.join(" AND "));
        Some(alternatives.join(" OR "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(collation: &str) -> Query {
        let column = |name: &str| Selected::quoted(identifier(name), identifier(name));
        let (mut name, mut id) = (column("na`me"), column("id"));
        name.sorts_as_text("latin1", collation);
        id.sorts_as_number();
        let key = [(0, false), (1, true)].map(|(column, is_descending)| KeyPart {
            column,
            is_descending,
        });
        Query::new(&TableName::new("d", "t"), &[name, id], "PRIMARY", &key)
    }

    #[test]
    fn a_cursor_stays_as_it_is_and_fits_only_its_own_key() {
        let (own, mut cursor) = (query("latin1_bin"), Vec::new());
        let mut row = Cursor(b"\x02a'\x02-7rest");
        own.take_cursor(&mut row, &mut cursor).unwrap();
        assert_eq!(
            (&cursor[..], row.0),
            (&b"\x43\x4c\x02\x6c\x02a'\x02-7"[..], &b"rest"[..])
        );
        let (name, same) = ("`na``me`", "`na``me` = _latin1 x'6127'");
        assert_eq!(
            own.chunk(Some(&cursor), 5).unwrap(),
            format!(
                "SELECT {name}, `id`, {name}, `id` FROM `d`.`t` FORCE INDEX (`PRIMARY`) WHERE {name} > \
                 _latin1 x'6127' OR {same} AND `id` < -7 OR {same} AND `id` = -7 \
                 ORDER BY {name}, `id` DESC LIMIT 5"
            )
        );
        assert_eq!(query("latin1_swedish_ci").chunk(Some(&cursor), 5), None);
        let not_a_number = [&cursor[..7], b"\x041 --"].concat();
        assert_eq!(own.chunk(Some(&not_a_number), 5), None);
    }
}
