//! Marks each part of a program that can fail with its place in the text.
//!
//! jaq's errors carry no place. So a record that fails is run once more, through this version.

use std::collections::BTreeSet;
use std::mem::take;

use jaq_core::load::Arena;
use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::BinaryOp;

use super::tree::{Term, children, number, offset};

pub struct Tracer<'s> {
    pub code: &'s str,
    pub arena: &'s Arena,
    pub own_names: &'s BTreeSet<&'s str>,
}

impl<'s> Tracer<'s> {
    /// Gives where the term begins, as far as its names and literals tell.
    pub fn apply(&self, term: &mut Term<'s>) -> Option<usize> {
        let own = self.start(term);
        let starts = children(term).into_iter().filter_map(|it| self.apply(it));
        let start = starts.chain(own).min()?;
        let can_fail = match term {
            // Wrapping a call of the program's own would undo its tail recursion.
            Term::Call(name, _) => !self.own_names.contains(name),
            Term::BinOp(_, operator, _) => !matches!(
                operator,
                BinaryOp::Pipe(_) | BinaryOp::Comma | BinaryOp::Alt | BinaryOp::And | BinaryOp::Or
            ),
            Term::Path(..) | Term::Obj(_) | Term::Neg(_) | Term::Str(Some(_), _) => true,
            _ => false,
        };
        if can_fail {
            *term = Term::Call("_traced", vec![number(self.arena, start), take(term)]);
        }
        Some(start)
    }

    fn start(&self, term: &Term<'s>) -> Option<usize> {
        let text = match term {
            Term::Num(text) | Term::Var(text) | Term::Call(text, _) | Term::Str(Some(text), _) => {
                text
            }
            Term::Str(None, parts) => match parts.first()? {
                StrPart::Str(text) => text,
                _ => return None,
            },
            Term::Obj(members) => return self.start(&members.first()?.0),
            _ => return None,
        };
        let before = &self.code[..offset(self.code, text)?];
        Some(before.strip_suffix(['.', '"']).unwrap_or(before).len())
    }
}
