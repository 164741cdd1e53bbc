//! Tells what kind a logged statement is, and which tables it names. The server has accepted it, so
//! its first few words are enough.

use std::iter::Peekable;

use crate::filter::TableName;

#[derive(Debug, PartialEq, Eq)]
pub enum Statement {
    Begin,
    Commit,
    /// Of the whole transaction, or back to a savepoint.
    Rollback {
        is_whole: bool,
    },
    XaStart,
    XaEnd(String),
    XaCommit(String),
    XaRollback(String),
    Truncate(TableName),
    /// It may change rows, and has this table as its only target if that is plain to see.
    Change(Option<TableName>),
    /// `ALTER`, `DROP` or `RENAME`, which can change what these tables hold with no row events.
    Reshape(&'static str, Vec<TableName>),
    Other,
}

/// What may stand between a verb and its table.
const MODIFIERS: &str = "LOW_PRIORITY HIGH_PRIORITY DELAYED QUICK IGNORE INTO FROM";

impl Statement {
    /// `database` is the one that was in use.
    pub fn parse(text: &str, database: &str) -> Self {
        let tokens = Tokens(text).peekable();
        Parser { tokens, database }.statement()
    }
}

struct Parser<'a> {
    tokens: Peekable<Tokens<'a>>,
    database: &'a str,
}

impl Parser<'_> {
    fn statement(&mut self) -> Statement {
        // MariaDB logs these two with the statement that they wrap.
        if self.take("SET") && !(self.take("STATEMENT") && self.skip_past("FOR")) {
            return Statement::Other;
        }
        self.take("ANALYZE");
        let verb = match self.tokens.next() {
            Some(Token::Word(verb)) => verb.to_ascii_uppercase(),
            Some(Token::Sign('(')) => return Statement::Change(None),
            _ => return Statement::Other,
        };
        match &*verb {
            "BEGIN" => Statement::Begin,
            "COMMIT" => Statement::Commit,
            "ROLLBACK" => Statement::Rollback {
                is_whole: !self.skip_past("TO"),
            },
            "XA" => self.xa(),
            "TRUNCATE" => {
                self.take("TABLE");
                self.name()
                    .map_or(Statement::Change(None), Statement::Truncate)
            }
            "INSERT" | "REPLACE" => Statement::Change(self.target()),
            "UPDATE" => Statement::Change(self.target().filter(|_| self.take("SET"))),
            "DELETE" => {
                let target = self.target();
                let is_alone = self.tokens.peek().is_none() || self.take("WHERE ORDER LIMIT");
                Statement::Change(target.filter(|_| is_alone))
            }
            // A query is logged only if it calls a function that changes something.
            "SELECT" | "DO" | "CALL" | "WITH" | "LOAD" => Statement::Change(None),
            "CREATE" => self.create(),
            "ALTER" => self.reshape("ALTER"),
            "DROP" => self.reshape("DROP"),
            "RENAME" => self.reshape("RENAME"),
            _ => Statement::Other,
        }
    }

    fn xa(&mut self) -> Statement {
        let kind: fn(String) -> Statement = if self.take("END") {
            Statement::XaEnd
        } else if self.take("COMMIT") {
            Statement::XaCommit
        } else if self.take("ROLLBACK") {
            Statement::XaRollback
        } else {
            return Statement::XaStart;
        };
        // The server writes an XID in one form, in hexadecimal.
        let pieces = self.tokens.by_ref().map(|token| match token {
            Token::Word(text) | Token::Text(text) => text.to_owned(),
            Token::Name(name) => name,
            Token::Sign(sign) => sign.into(),
        });
        kind(pieces.collect())
    }

    /// Logged by rows, `CREATE TABLE … SELECT` loses its query.
    fn create(&mut self) -> Statement {
        while self.take("OR REPLACE") {}
        if !self.take("TABLE") {
            return Statement::Other;
        }
        while self.take("IF NOT EXISTS") {}
        let name = self.name();
        match self.skip_past("SELECT") {
            true => Statement::Change(name),
            false => Statement::Other,
        }
    }

    fn reshape(&mut self, verb: &'static str) -> Statement {
        while self.take("ONLINE IGNORE") {}
        if !self.take("TABLE TABLES") {
            return Statement::Other;
        }
        while self.take("IF EXISTS") {}
        let mut names = Vec::from_iter(self.name());
        while self.take("TO") || self.tokens.next_if_eq(&Token::Sign(',')).is_some() {
            names.extend(self.name());
        }
        Statement::Reshape(verb, names)
    }

    fn target(&mut self) -> Option<TableName> {
        while self.take(MODIFIERS) {}
        self.name()
    }

    fn name(&mut self) -> Option<TableName> {
        let first = self.identifier()?;
        let (database, table) = match self.tokens.next_if_eq(&Token::Sign('.')) {
            Some(_) => (first, self.identifier()?),
            None => (self.database.to_owned(), first),
        };
        Some(TableName { database, table })
    }

    fn identifier(&mut self) -> Option<String> {
        match self.tokens.next()? {
            Token::Word(word) => Some(word.to_owned()),
            Token::Name(name) => Some(name),
            _ => None,
        }
    }

    /// Takes the next token if it is one of these keywords.
    fn take(&mut self, keywords: &str) -> bool {
        let is_one = |token: &Token<'_>| keywords.split(' ').any(|keyword| token.is(keyword));
        self.tokens.next_if(is_one).is_some()
    }

    fn skip_past(&mut self, keyword: &str) -> bool {
        self.tokens.any(|token| token.is(keyword))
    }
}

#[derive(PartialEq)]
enum Token<'a> {
    Word(&'a str),
    /// In backticks, or in double quotes as with `ANSI_QUOTES`.
    Name(String),
    Text(&'a str),
    Sign(char),
}

impl Token<'_> {
    fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword))
    }
}

struct Tokens<'a>(&'a str);

impl<'a> Tokens<'a> {
    fn skip_comments(&mut self) {
        loop {
            let text = self.0.trim_ascii_start();
            let after =
                |from: usize, end| text[from..].split_once(end).map_or("", |(_, rest)| rest);
            // What a versioned comment holds is code.
            let code = ["/*!", "/*M!"]
                .iter()
                .find_map(|mark| text.strip_prefix(mark));
            self.0 = match (code, text.as_bytes()) {
                (Some(code), _) => code.trim_start_matches(|sign: char| sign.is_ascii_digit()),
                (_, [b'*', b'/', ..]) => &text[2..],
                (_, [b'/', b'*', ..]) => after(2, "*/"),
                (_, [b'#', ..] | [b'-', b'-', 0..=b' ', ..]) => after(1, "\n"),
                _ => {
                    self.0 = text;
                    return;
                }
            };
        }
    }

    /// What lies between the quote that the text starts with and its partner.
    fn quoted(&mut self, quote: u8) -> &'a str {
        let bytes = self.0.as_bytes();
        let mut end = 1;
        while end < bytes.len() {
            end += match bytes[end] {
                b'\\' if quote != b'`' => 2,
                byte if byte != quote => 1,
                _ if bytes.get(end + 1) == Some(&quote) => 2,
                _ => break,
            };
        }
        let inside = &self.0[1..end.min(bytes.len())];
        self.0 = self.0.get(end + 1..).unwrap_or_default();
        inside
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        self.skip_comments();
        let is_in_word =
            |sign: char| sign.is_ascii_alphanumeric() || "_$".contains(sign) || !sign.is_ascii();
        Some(match self.0.chars().next()? {
            '\'' => Token::Text(self.quoted(b'\'')),
            '`' => Token::Name(self.quoted(b'`').replace("``", "`")),
            '"' => Token::Name(self.quoted(b'"').replace("\"\"", "\"")),
            first if is_in_word(first) => {
                let end = self.0.find(|sign| !is_in_word(sign));
                let word;
                (word, self.0) = self.0.split_at(end.unwrap_or(self.0.len()));
                Token::Word(word)
            }
            sign => {
                self.0 = &self.0[1..];
                Token::Sign(sign)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Statement::*;
    use super::*;

    #[test]
    fn statements_are_told_apart() {
        let name = |database: &str, table: &str| TableName {
            database: database.into(),
            table: table.into(),
        };
        let t = || name("db", "t");
        for (text, expected) in [
            ("BEGIN", Begin),
            ("ROLLBACK", Rollback { is_whole: true }),
            ("ROLLBACK TO `a`", Rollback { is_whole: false }),
            ("XA START X'61',X'',1", XaStart),
            ("XA END X'61',X'',1", XaEnd("X61,X,1".into())),
            ("XA COMMIT X'',X'61',1", XaCommit("X,X61,1".into())),
            ("truncate t", Truncate(t())),
            ("/* é */ -- x\n# y\nTRUNCATE/**/TABLE t", Truncate(t())),
            ("/*/ x */ TRUNCATE t", Truncate(t())),
            ("/*!40000 TRUNCATE */ TABLE t", Truncate(t())),
            ("TRUNCATE `a``b` . \"é\"", Truncate(name("a`b", "é"))),
            ("TRUNCATE `table`", Truncate(name("db", "table"))),
            ("SET STATEMENT a='for' FOR TRUNCATE t", Truncate(t())),
            ("INSERT IGNORE INTO t VALUES (1)", Change(Some(t()))),
            ("UPDATE t SET a = 1", Change(Some(t()))),
            ("UPDATE t, u SET u.a = 1", Change(None)),
            ("ANALYZE DELETE FROM t WHERE a", Change(Some(t()))),
            ("DELETE FROM t", Change(Some(t()))),
            ("DELETE t, u FROM t JOIN u", Change(None)),
            ("DELETE FROM t, u USING t JOIN u", Change(None)),
            ("SELECT `db`.`f`()", Change(None)),
            ("CREATE TABLE t (a INT) select 1", Change(Some(t()))),
            (r"CREATE TABLE t (`select` INT COMMENT '\' select')", Other),
            ("CREATE VIEW v AS SELECT 1", Other),
            ("CREATE TEMPORARY TABLE t SELECT 1", Other),
            ("DROP /*!40005 TEMPORARY */ TABLE t", Other),
            (
                "DROP TABLE IF EXISTS `t`,`a`.`b` /* generated by server */",
                Reshape("DROP", vec![t(), name("a", "b")]),
            ),
            (
                "ALTER TABLE t ADD a INT, ADD b INT",
                Reshape("ALTER", vec![t()]),
            ),
            ("ANALYZE TABLE t", Other),
            ("SET PASSWORD FOR 'delete'", Other),
            ("", Other),
        ] {
            assert_eq!(Statement::parse(text, "db"), expected, "{text}");
        }
    }

    #[test]
    fn any_text_has_an_end() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = [
            "'", "\"", "`", "\\", "é", "/*", "*/", "/*!", "--", " ", "#", "\n", ".",
        ];
        for _ in 0..20_000 {
            let text: String = (0..8).map(|_| random.choice(pieces).unwrap()).collect();
            assert!(Tokens(&text).count() <= text.len(), "{text}");
        }
    }
}
