//! Tells what kind a logged statement is, and which tables it names. The server has accepted it, so
//! its first few words are enough.

use penstock_sdk::cdc::TableName;

use super::alter::alterations;
use super::tokens::{Token, Tokens};
use crate::schema::Alteration;

#[derive(Debug, PartialEq)]
pub enum Statement {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    XaStart,
    XaEnd(String),
    XaCommit(String),
    XaRollback(String),
    /// The table is new, and has no rows.
    Create(TableName),
    /// The same, unless it was there already.
    CreateIfMissing(TableName),
    /// The table is still there, and has no rows.
    Truncate(TableName),
    /// Rows came or went with no row events.
    Unlogged {
        /// These lost all their rows.
        emptied: Vec<TableName>,
        /// What these hold now is unknown.
        changed: Vec<TableName>,
    },
    DropDatabase(String),
    /// It may change rows, and has this table as its only target if that is plain to see.
    Change(Option<TableName>),
    /// The table keeps its rows, though its columns may change.
    Alter(TableName, Vec<Alteration>),
    Other,
}

/// What may stand between a verb and its table.
const MODIFIERS: &str = "LOW_PRIORITY HIGH_PRIORITY DELAYED QUICK IGNORE INTO FROM";

impl Statement {
    /// `database` is the one that was in use.
    pub fn parse(text: &str, database: &str, is_mariadb: bool) -> Self {
        let mut parser = Parser {
            tokens: Tokens(text),
            database,
            is_mariadb,
        };
        parser.statement()
    }

    /// A name that is given up and then taken again, as in a swap, is not left empty.
    fn renaming(pairs: Vec<(TableName, TableName)>) -> Self {
        let (mut emptied, mut changed) = (Vec::new(), Vec::new());
        for (from, to) in pairs.into_iter().filter(|(from, to)| from != to) {
            changed.retain(|name| *name != from);
            emptied.retain(|name| *name != to);
            emptied.push(from);
            changed.push(to);
        }
        Self::Unlogged { emptied, changed }
    }
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    database: &'a str,
    is_mariadb: bool,
}

impl Parser<'_> {
    fn statement(&mut self) -> Statement {
        // MariaDB logs these two with the statement that they wrap.
        if self.tokens.take("SET")
            && !(self.tokens.take("STATEMENT") && self.tokens.skip_past("FOR"))
        {
            return Statement::Other;
        }
        self.tokens.take("ANALYZE");
        let verb = match self.tokens.next() {
            Some(Token::Word(verb)) => verb.to_ascii_uppercase(),
            Some(Token::Sign('(')) => return Statement::Change(None),
            _ => return Statement::Other,
        };
        match &*verb {
            "BEGIN" => Statement::Begin,
            "COMMIT" => Statement::Commit,
            "SAVEPOINT" => Statement::Savepoint(self.tokens.identifier().unwrap_or_default()),
            "ROLLBACK" if self.tokens.skip_past("TO") => {
                Statement::RollbackTo(self.tokens.identifier().unwrap_or_default())
            }
            "ROLLBACK" => Statement::Rollback,
            "XA" => self.xa(),
            "TRUNCATE" => {
                self.tokens.take("TABLE");
                (self.name()).map_or(Statement::Change(None), Statement::Truncate)
            }
            "INSERT" | "REPLACE" => Statement::Change(self.target()),
            "UPDATE" => Statement::Change(self.target().filter(|_| self.tokens.take("SET"))),
            "DELETE" => {
                let target = self.target();
                let is_alone =
                    self.tokens.clone().next().is_none() || self.tokens.take("WHERE ORDER LIMIT");
                Statement::Change(target.filter(|_| is_alone))
            }
            // A query is logged only if it calls a function that changes something.
            "SELECT" | "DO" | "CALL" | "WITH" | "LOAD" => Statement::Change(None),
            "CREATE" => self.create(),
            "ALTER" => self.alter().unwrap_or(Statement::Other),
            "DROP" => self.drop(),
            "RENAME" if self.tokens.take("TABLE TABLES") => self.rename(),
            _ => Statement::Other,
        }
    }

    fn xa(&mut self) -> Statement {
        let kind: fn(String) -> Statement = if self.tokens.take("END") {
            Statement::XaEnd
        } else if self.tokens.take("COMMIT") {
            Statement::XaCommit
        } else if self.tokens.take("ROLLBACK") {
            Statement::XaRollback
        } else {
            return Statement::XaStart;
        };
        // The server writes an XID in one form, in hexadecimal.
        let pieces = std::iter::from_fn(|| self.tokens.next()).map(|token| match token {
            Token::Word(text) | Token::Text(text) => text.to_owned(),
            Token::Name(name) => name,
            Token::Sign(sign) => sign.into(),
        });
        kind(pieces.collect())
    }

    /// Logged by rows, `CREATE TABLE … SELECT` loses its query.
    fn create(&mut self) -> Statement {
        let replaces = self.tokens.take("OR") && self.tokens.take("REPLACE");
        if replaces && self.tokens.take("DATABASE SCHEMA") {
            return self.drop_database();
        }
        if !self.tokens.take("TABLE") {
            self.tokens.take("UNIQUE");
            return self.index();
        }
        // MySQL logs this even if the table was there.
        let may_exist = self.tokens.take("IF");
        while self.tokens.take("NOT EXISTS") {}
        match (self.name(), self.tokens.skip_past("SELECT")) {
            (name, true) => Statement::Change(name),
            (Some(name), false) if replaces => Statement::Truncate(name),
            (Some(name), false) if !may_exist => Statement::Create(name),
            (Some(name), false) => Statement::CreateIfMissing(name),
            (None, false) => Statement::Other,
        }
    }

    /// An index may serve as its table's key.
    fn index(&mut self) -> Statement {
        let is_index = self.tokens.take("INDEX") && self.tokens.skip_past("ON");
        let name = self.name().filter(|_| is_index);
        name.map_or(Statement::Other, |name| Statement::Alter(name, Vec::new()))
    }

    fn drop(&mut self) -> Statement {
        if self.tokens.take("DATABASE SCHEMA") {
            return self.drop_database();
        }
        if !self.tokens.take("TABLE TABLES") {
            return self.index();
        }
        while self.tokens.take("IF EXISTS") {}
        let (mut emptied, changed) = (Vec::from_iter(self.name()), Vec::new());
        while self.tokens.take_sign(',') {
            emptied.extend(self.name());
        }
        Statement::Unlogged { emptied, changed }
    }

    fn drop_database(&mut self) -> Statement {
        while self.tokens.take("IF EXISTS") {}
        (self.tokens.identifier()).map_or(Statement::Change(None), Statement::DropDatabase)
    }

    fn rename(&mut self) -> Statement {
        while self.tokens.take("IF EXISTS") {}
        let mut pairs = Vec::new();
        while let (Some(from), true, Some(to)) =
            (self.name(), self.tokens.skip_past("TO"), self.name())
        {
            pairs.push((from, to));
            self.tokens.take_sign(',');
        }
        Statement::renaming(pairs)
    }

    fn alter(&mut self) -> Option<Statement> {
        self.tokens.take("ONLINE");
        // It drops the rows that break a new unique key.
        let mut moves_rows = self.tokens.take("IGNORE");
        self.tokens.take("ONLINE");
        self.tokens.take("TABLE").then_some(())?;
        while self.tokens.take("IF EXISTS") {}
        let name = self.name()?;
        let (clauses, mut changed) = (self.tokens.clone(), vec![name.clone()]);
        while let Some(token) = self.tokens.next() {
            let Token::Word(word) = token else { continue };
            match &*word.to_ascii_uppercase() {
                "TRUNCATE" if self.tokens.take("PARTITION") => match self.tokens.take("ALL") {
                    true => return Some(Statement::Truncate(name)),
                    false => moves_rows = true,
                },
                "DROP" => moves_rows |= self.tokens.take("PARTITION"),
                "DISCARD" | "IMPORT" => moves_rows |= self.tokens.take("TABLESPACE PARTITION"),
                "ENGINE" => {
                    self.tokens.take_sign('=');
                    moves_rows |= self.tokens.take("BLACKHOLE");
                }
                // The other table of an `EXCHANGE PARTITION` or a `CONVERT`.
                "TABLE" => {
                    moves_rows = true;
                    changed.extend(self.name());
                }
                "RENAME" if !self.tokens.take("COLUMN INDEX KEY") => {
                    let _ = self.tokens.take("TO AS") || self.tokens.take_sign('=');
                    if let Some(to) = self.name().filter(|to| *to != name) {
                        return Some(Statement::renaming(vec![(name, to)]));
                    }
                }
                _ => {}
            }
        }
        let emptied = Vec::new();
        Some(match moves_rows {
            true => Statement::Unlogged { emptied, changed },
            false => Statement::Alter(name, alterations(clauses, self.is_mariadb)),
        })
    }

    fn target(&mut self) -> Option<TableName> {
        while self.tokens.take(MODIFIERS) {}
        self.name()
    }

    fn name(&mut self) -> Option<TableName> {
        let first = self.tokens.identifier()?;
        let (database, table) = match self.tokens.take_sign('.') {
            true => (first, self.tokens.identifier()?),
            false => (self.database.to_owned(), first),
        };
        Some(TableName { database, table })
    }
}

#[cfg(test)]
mod tests {
    use super::Statement::*;
    use super::*;

    #[test]
    fn statements_are_told_apart() {
        let name = TableName::new;
        let (t, u) = (|| name("db", "t"), || name("db", "u"));
        let truncate = Truncate;
        let unlogged = |emptied, changed| Unlogged { emptied, changed };
        for (text, expected) in [
            ("BEGIN", Begin),
            ("ROLLBACK", Rollback),
            ("ROLLBACK TO `a`", RollbackTo("a".into())),
            ("SAVEPOINT `a b`", Savepoint("a b".into())),
            ("XA START X'61',X'',1", XaStart),
            ("XA END X'61',X'',1", XaEnd("X61,X,1".into())),
            ("XA COMMIT X'',X'61',1", XaCommit("X,X61,1".into())),
            ("truncate t", truncate(t())),
            ("/* é */ -- x\n# y\nTRUNCATE/**/TABLE t", truncate(t())),
            ("/*/ x */ TRUNCATE t", truncate(t())),
            ("/*!40000 TRUNCATE */ TABLE t", truncate(t())),
            ("TRUNCATE `a``b` . \"é\"", truncate(name("a`b", "é"))),
            ("TRUNCATE `table`", truncate(name("db", "table"))),
            ("SET STATEMENT a='for' FOR TRUNCATE t", truncate(t())),
            ("INSERT IGNORE INTO t VALUES (1)", Change(Some(t()))),
            ("UPDATE t SET a = 1", Change(Some(t()))),
            ("UPDATE t, u SET u.a = 1", Change(None)),
            ("ANALYZE DELETE FROM t WHERE a", Change(Some(t()))),
            ("DELETE FROM t", Change(Some(t()))),
            ("DELETE t, u FROM t JOIN u", Change(None)),
            ("DELETE FROM t, u USING t JOIN u", Change(None)),
            ("SELECT `db`.`f`()", Change(None)),
            ("CREATE TABLE t (a INT) select 1", Change(Some(t()))),
            (
                r"CREATE TABLE t (`select` INT COMMENT '\' select')",
                Create(t()),
            ),
            ("CREATE TABLE IF NOT EXISTS t (a INT)", CreateIfMissing(t())),
            ("CREATE UNIQUE INDEX `on` ON t (a)", Alter(t(), vec![])),
            ("DROP INDEX `PRIMARY` ON t", Alter(t(), vec![])),
            ("CREATE VIEW v AS SELECT 1", Other),
            ("CREATE TEMPORARY TABLE t SELECT 1", Other),
            ("DROP /*!40005 TEMPORARY */ TABLE t", Other),
            (
                "DROP TABLE IF EXISTS `t`,`a`.`b` /* generated by server */",
                unlogged(vec![t(), name("a", "b")], vec![]),
            ),
            ("CREATE OR REPLACE TABLE t (a INT)", truncate(t())),
            ("DROP SCHEMA IF EXISTS a", DropDatabase("a".into())),
            ("CREATE OR REPLACE DATABASE a", DropDatabase("a".into())),
            ("RENAME TABLE t WAIT 1 TO u", unlogged(vec![t()], vec![u()])),
            (
                "RENAME TABLE t TO a.b, u TO t",
                unlogged(vec![u()], vec![name("a", "b"), t()]),
            ),
            ("RENAME USER t TO u", Other),
            (
                "ALTER TABLE t ADD a INT, RENAME AS u",
                unlogged(vec![t()], vec![u()]),
            ),
            (
                "ALTER TABLE t RENAME COLUMN a TO b, DROP `partition`",
                Alter(
                    t(),
                    vec![
                        Alteration::Change("a".into(), "b".into(), None),
                        Alteration::Drop("partition".into()),
                    ],
                ),
            ),
            (
                "ALTER TABLE t ADD PARTITION (PARTITION p VALUES IN (1))",
                Alter(t(), vec![]),
            ),
            ("ALTER TABLE t TRUNCATE PARTITION ALL", truncate(t())),
            (
                "ALTER TABLE t TRUNCATE PARTITION p",
                unlogged(vec![], vec![t()]),
            ),
            (
                "ALTER TABLE t IMPORT TABLESPACE",
                unlogged(vec![], vec![t()]),
            ),
            (
                "ALTER TABLE t ENGINE = BLACKHOLE",
                unlogged(vec![], vec![t()]),
            ),
            (
                "ALTER IGNORE TABLE t ADD UNIQUE (a)",
                unlogged(vec![], vec![t()]),
            ),
            (
                "ALTER TABLE t CONVERT PARTITION p TO TABLE u",
                unlogged(vec![], vec![t(), u()]),
            ),
            ("ANALYZE TABLE t", Other),
            ("SET PASSWORD FOR 'delete'", Other),
            ("", Other),
        ] {
            assert_eq!(Statement::parse(text, "db", false), expected, "{text}");
        }
    }
}
