//! Reads the clauses of `ALTER TABLE` that add, drop or redefine columns.

use super::tokens::{Token, Tokens};
use crate::schema::{Alteration, Column, DataType, Definition, charset_name};

/// After `ADD` or `DROP`, each begins something other than a column.
const NOT_COLUMNS: &str =
    "INDEX KEY UNIQUE PRIMARY FOREIGN FULLTEXT SPATIAL CONSTRAINT CHECK PARTITION";

/// So does each of these pairs, whose first word could be a column's name.
const NOT_COLUMNS_IF_FOLLOWED: [(&str, &str); 3] = [
    ("VECTOR", "INDEX KEY"),
    ("PERIOD", "FOR IF"),
    ("SYSTEM", "VERSIONING"),
];

/// `tokens` are those behind the table's name.
pub fn alterations(mut tokens: Tokens<'_>, is_mariadb: bool) -> Vec<Alteration> {
    if tokens.take("WAIT") {
        tokens.next();
    }
    tokens.take("NOWAIT");
    let clauses = tokens.list().filter_map(|it| clause(it, is_mariadb));
    clauses.flatten().collect()
}

fn clause(mut tokens: Tokens<'_>, is_mariadb: bool) -> Option<Vec<Alteration>> {
    let verb = tokens.identifier()?.to_ascii_uppercase();
    let is_of_column = tokens.take("COLUMN") || !is_of_other(&tokens);
    while tokens.take("IF NOT EXISTS") {}
    let add = |mut tokens: Tokens<'_>| {
        let name = column_name(&mut tokens)?;
        Some(Alteration::Add(name, definition(tokens, is_mariadb)))
    };
    let alteration = match &*verb {
        "ADD" if !is_of_column => {
            (tokens.skip_past("PRIMARY")).then_some(())?;
            tokens.until('(');
            let parts = tokens.until(')').list();
            let names = parts.filter_map(|mut part| column_name(&mut part));
            return Some(names.map(Alteration::AddToKey).collect());
        }
        "ADD" => match tokens.parenthesized() {
            Some(items) => {
                let columns = items.list().filter(|item| !is_of_other(item));
                return Some(columns.filter_map(add).collect());
            }
            None => add(tokens)?,
        },
        "DROP" if is_of_column => Alteration::Drop(column_name(&mut tokens)?),
        "RENAME" if is_of_column => {
            let from = column_name(&mut tokens)?;
            tokens.take("TO").then_some(())?;
            Alteration::Change(from, column_name(&mut tokens)?, None)
        }
        "MODIFY" | "CHANGE" => {
            let from = column_name(&mut tokens)?;
            let to = match &*verb {
                "CHANGE" => column_name(&mut tokens)?,
                _ => from.clone(),
            };
            Alteration::Change(from, to, Some(definition(tokens, is_mariadb)))
        }
        "CONVERT" if tokens.take("TO") => {
            while tokens.take("CHARACTER CHAR SET CHARSET") {}
            Alteration::ConvertTo(charset_name(&text(tokens.next())))
        }
        _ => return None,
    };
    Some(vec![alteration])
}

fn is_of_other(tokens: &Tokens<'_>) -> bool {
    let begins = |(first, second): &(&str, &str)| {
        let mut tokens = tokens.clone();
        tokens.take(first) && tokens.take(second)
    };
    tokens.clone().take(NOT_COLUMNS) || NOT_COLUMNS_IF_FOLLOWED.iter().any(begins)
}

/// It may stand behind its table's.
fn column_name(tokens: &mut Tokens<'_>) -> Option<String> {
    let name = tokens.identifier()?;
    match tokens.take_sign('.') {
        true => column_name(tokens),
        false => Some(name.to_lowercase()),
    }
}

fn definition(mut tokens: Tokens<'_>, is_mariadb: bool) -> Definition {
    let name = text(tokens.next()).to_ascii_uppercase();
    tokens.take("PRECISION");
    let mut found = Definition {
        column: Column {
            data_type: data_type(&name, arguments(&mut tokens), is_mariadb),
            // A server without `explicit_defaults_for_timestamp` adds that.
            is_not_null: name == "TIMESTAMP",
            ..Column::default()
        },
        is_auto_increment: name == "SERIAL",
        ..Definition::default()
    };
    let column = &mut found.column;
    while let Some(token) = tokens.next() {
        let word = match token {
            Token::Word(word) => word.to_ascii_uppercase(),
            Token::Sign('(') => {
                tokens.until(')');
                continue;
            }
            _ => continue,
        };
        match &*word {
            "UNSIGNED" | "ZEROFILL" => column.is_unsigned = true,
            "NULL" => column.is_not_null = false,
            "NOT" => column.is_not_null |= tokens.take("NULL"),
            "UNIQUE" => _ = tokens.take("KEY"),
            "KEY" => column.is_not_null = true,
            "DEFAULT" if tokens.take("NULL") => column.is_not_null = false,
            "DEFAULT" => found.has_default = true,
            "AS" => found.is_generated = true,
            "AUTO_INCREMENT" | "SERIAL" => found.is_auto_increment = true,
            "SET" | "CHARSET" | "COLLATE" => {
                let charset = || charset_name(&text(tokens.next()));
                column.charset.get_or_insert_with(charset);
            }
            "VARYING" | "ASCII" | "UNICODE" | "BYTE" => column.data_type = DataType::Unknown,
            // What follows has names, and `SET NULL`.
            "REFERENCES" | "AFTER" | "PARTITION" => break,
            _ => {}
        }
    }
    found
}

/// The sizes or labels of a type such as `decimal(12,2) unsigned`.
pub fn type_arguments(column_type: &str) -> Vec<String> {
    let mut tokens = Tokens(column_type);
    tokens.next();
    arguments(&mut tokens)
}

fn arguments(tokens: &mut Tokens<'_>) -> Vec<String> {
    let list = tokens.parenthesized().into_iter().flat_map(Tokens::list);
    list.map(|mut argument| text(argument.next())).collect()
}

fn data_type(name: &str, arguments: Vec<String>, is_mariadb: bool) -> DataType {
    let number = |index: usize, default| {
        let number = arguments.get(index).and_then(|it| it.parse::<u32>().ok());
        number.map_or(default, u64::from)
    };
    match name {
        "TINYINT" | "BOOL" | "BOOLEAN" => DataType::Integer(1),
        "SMALLINT" => DataType::Integer(2),
        "MEDIUMINT" => DataType::Integer(3),
        "INT" | "INTEGER" => DataType::Integer(4),
        "BIGINT" => DataType::Integer(8),
        "DECIMAL" | "NUMERIC" | "DEC" => DataType::decimal(number(0, 10), number(1, 0)),
        "CHAR" | "VARCHAR" => DataType::characters(number(0, 1), name == "CHAR"),
        "BINARY" | "VARBINARY" => DataType::binary(number(0, 1), name == "BINARY"),
        "BIT" => DataType::named(name, number(0, 1)),
        "TIME" | "DATETIME" | "TIMESTAMP" => DataType::named(name, number(0, 0)),
        "ENUM" => DataType::Enum(arguments),
        "SET" => DataType::Set(arguments),
        // `FLOAT(7,2)` rounds, and `TEXT(300)` leaves the choice of a type to the server.
        _ if !arguments.is_empty() => DataType::Unknown,
        "JSON" if is_mariadb => DataType::text(u32::MAX.into()),
        "FLOAT" | "DOUBLE" | "DATE" | "YEAR" | "JSON" => DataType::named(name, 0),
        _ => large_object(name).unwrap_or_default(),
    }
}

/// The `TEXT` and `BLOB` types.
fn large_object(name: &str) -> Option<DataType> {
    let (size, kind) = name.split_at_checked(name.len().checked_sub(4)?)?;
    let index = (["TINY", "", "MEDIUM", "LONG"].iter()).position(|it| *it == size)?;
    let bytes = (256 << (8 * index)) - 1;
    match kind {
        "TEXT" => Some(DataType::text(bytes)),
        "BLOB" => Some(DataType::binary(bytes, false)),
        _ => None,
    }
}

fn text(token: Option<Token<'_>>) -> String {
    match token {
        Some(Token::Word(word)) => word.to_owned(),
        Some(Token::Name(name)) => name,
        Some(Token::Text(text)) => text.replace("''", "'"),
        Some(Token::Sign(_)) | None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::Schema;

    const COLUMNS: &str = "id INT NOT NULL, n SMALLINT UNSIGNED, price DECIMAL(6,2), at DATETIME(3), \
        name VARCHAR(9) CHARSET utf8mb4, code CHAR(2) CHARSET utf8mb4, hash BINARY(4), size ENUM('s','l')";

    fn table() -> Schema {
        let column = |mut tokens: Tokens<'_>| {
            let name = tokens.identifier().unwrap();
            (name, definition(tokens, false).column)
        };
        let columns: Vec<_> = Tokens(COLUMNS).list().map(column).collect();
        Schema::of(columns.iter().map(|(name, it)| (&**name, it.clone())))
    }

    /// Takes the clauses of statements that are set apart by semicolons.
    fn passes(schema: Schema, statements: &str, is_strict: bool) -> bool {
        let alter =
            |schema: Schema, text| schema.altered(&alterations(Tokens(text), false), is_strict);
        statements.split(';').try_fold(schema, alter).is_ok()
    }

    #[test]
    fn what_cannot_change_a_value_passes() {
        for statements in [
            "ADD a INT, ADD COLUMN b TEXT NULL DEFAULT NULL COMMENT 'NOT NULL' AFTER `default`",
            "ADD (a INT, b DECIMAL(4,2), INDEX (a)), ADD vector INT, ADD t TIMESTAMP NULL",
            "ADD a INT UNIQUE KEY CHECK (a IS NOT NULL) REFERENCES p (id) ON DELETE SET NULL",
            "ADD a INT; MODIFY a TEXT",
            "ADD COLUMN IF NOT EXISTS id INT NOT NULL",
            "ADD UNIQUE KEY k (name), ADD CONSTRAINT c FOREIGN KEY (n) REFERENCES p (id)",
            "DROP PRIMARY KEY, ADD PRIMARY KEY (id DESC)",
            "ALTER n SET DEFAULT 1, COMMENT = 'ADD a INT NOT NULL', DEFAULT CHARSET latin1",
            "DROP n, RENAME COLUMN name TO title; MODIFY title TEXT",
            "MODIFY ID BIGINT NOT NULL AUTO_INCREMENT, CHANGE n m INT DEFAULT 3",
            "MODIFY id INT(11) NULL COMMENT 'x' FIRST",
            "MODIFY price NUMERIC(8,3), MODIFY at DATETIME(6), MODIFY code VARCHAR(2)",
            "MODIFY name VARCHAR(20) COLLATE utf8mb4_bin, MODIFY size ENUM('s','m','l')",
            "MODIFY name VARCHAR(20); MODIFY name VARCHAR(9)",
            "CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
        ] {
            assert!(passes(table(), statements, true), "{statements}");
        }
    }

    #[test]
    fn what_can_change_a_value_does_not_unless_the_table_is_empty() {
        for statements in [
            "ADD a INT NOT NULL",
            "NOWAIT ADD (a INT, b INT DEFAULT 0)",
            "ADD a INT AS (n + 1)",
            "ADD a SERIAL",
            "ADD a TIMESTAMP",
            "ADD a INT; MODIFY a INT NOT NULL",
            "ADD n INT, DROP n",
            "DROP n; ADD n INT",
            "DROP n; RENAME COLUMN id TO n",
            "CHANGE id n INT, CHANGE n id INT",
            "ADD CONSTRAINT PRIMARY KEY USING BTREE (id, name(3))",
            "MODIFY id SMALLINT NOT NULL",
            "MODIFY id BIGINT UNSIGNED",
            "MODIFY id INT NOT NULL AUTO_INCREMENT",
            "MODIFY id VARCHAR(20)",
            "MODIFY n SMALLINT",
            "MODIFY n INT NOT NULL",
            "MODIFY n INT AS (id) STORED",
            "MODIFY price DECIMAL(9,1)",
            "MODIFY price DECIMAL(6,3)",
            "MODIFY at DATETIME",
            "MODIFY at TIMESTAMP(3) NULL",
            "MODIFY name VARCHAR(8)",
            "MODIFY name CHAR(9)",
            "MODIFY name VARCHAR(9) CHARACTER SET latin1",
            "MODIFY name TEXT COLLATE ascii_bin",
            "MODIFY hash BINARY(5)",
            "MODIFY size ENUM('s','m')",
            "CONVERT TO CHARSET utf8",
        ] {
            assert!(!passes(table(), statements, true), "{statements}");
            assert!(passes(Schema::empty(), statements, true), "{statements}");
        }
    }

    #[test]
    fn what_is_not_known_is_not_assumed() {
        assert!(!passes(table(), "MODIFY name TEXT", false));
        assert!(passes(table(), "MODIFY name TEXT CHARSET utf8mb4", false));
        assert!(!passes(Schema::default(), "MODIFY id BIGINT", true));
        assert!(!passes(
            Schema::default(),
            "CONVERT TO CHARSET utf8mb4",
            true
        ));
        assert!(passes(
            Schema::default(),
            "ADD a INT, DROP b, ADD KEY (c)",
            true
        ));
    }
}
