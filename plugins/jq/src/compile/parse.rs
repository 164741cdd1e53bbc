//! Parsing, with jq's `?//`, which jaq lacks.

use jaq_core::load::lex::{StrPart, Tok, Token};
use jaq_core::load::{Lexer, Parser};

use super::tree::{Term, offset};

/// The key under which each of a destructuring's alternatives travels through jaq's parser.
pub const ALTERNATIVE: &str = "?//";

/// Something wrong with a program's text.
pub struct Mistake {
    pub offset: usize,
    pub message: String,
}

impl Mistake {
    /// `part` is a slice of `code`.
    pub fn at(code: &str, part: &str, message: String) -> Self {
        let offset = offset(code, part).unwrap_or(code.trim_end().len());
        Self { offset, message }
    }
}

pub fn parse(code: &str) -> Result<Term<'_>, Mistake> {
    let expected = |what: &str, found| Mistake::at(code, found, format!("expected {what}"));
    let mut tokens = (Lexer::new(code).lex()).map_err(|it| expected(it[0].0.as_str(), it[0].1))?;
    if let Some(Token(word @ ("import" | "include" | "module"), _)) = tokens.first() {
        let message = "there are no modules; put the definitions into the program".into();
        return Err(Mistake::at(code, word, message));
    }
    join_alternatives(&mut tokens);
    let parsed = Parser::new(&tokens).parse(|parser| parser.term());
    parsed.map_err(|errors| {
        let (what, found) = &errors[0];
        let what = match what.as_str() {
            "nothing" => "an operator such as `|`, or the end".into(),
            "term" => "a filter".into(),
            word if matches!(what, jaq_core::load::parse::Expect::Just(_)) => format!("`{word}`"),
            other => other.to_owned(),
        };
        expected(&what, found.map_or("", |token| token.0))
    })
}

/// Turns `as P ?// Q |` into `as {"?//": P, "?//": Q} |`.
fn join_alternatives(tokens: &mut Vec<Token<&str>>) {
    let mut at = 0;
    while at < tokens.len() {
        match &mut tokens[at].1 {
            Tok::Block(inner) => join_alternatives(inner),
            Tok::Str(parts) => {
                for part in parts {
                    if let StrPart::Term(Token(_, Tok::Block(inner))) = part {
                        join_alternatives(inner);
                    }
                }
            }
            _ => {}
        }
        let text = |at: usize| tokens.get(at).map(|token| token.0);
        let mut end = at + 2;
        while text(at) == Some("as") && [text(end), text(end + 1)] == [Some("?"), Some("//")] {
            end += 3;
        }
        if end > at + 2 && text(end) == Some("|") {
            let symbol = |text| Token(text, Tok::Sym);
            let member = |it| [Token(ALTERNATIVE, Tok::Word), symbol(":"), it, symbol(",")];
            let patterns = tokens.drain(at + 1..end).step_by(3);
            let members = patterns.flat_map(member).chain([symbol("}")]).collect();
            tokens.insert(at + 1, Token("{", Tok::Block(members)));
        }
        at += 1;
    }
}
