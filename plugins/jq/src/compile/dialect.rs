//! Rewrites what jaq would run differently from jq 1.7.

use std::collections::BTreeSet;
use std::mem::take;

use jaq_core::load::Arena;
use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern};
use jaq_core::path::{Opt, Part};

use super::parse::ALTERNATIVE;
use super::tree::{
    Term, build, children, constant_string, line_and_column, number, offset, rewrite, variables,
};
use crate::builtins;

/// The commonest functions that give one value whatever their arguments give.
const COLLECTORS: [&str; 6] = [
    "del",
    "group_by",
    "map",
    "map_values",
    "sort_by",
    "with_entries",
];

pub struct Dialect<'s> {
    pub code: &'s str,
    pub arena: &'s Arena,
    pub own_names: &'s BTreeSet<&'s str>,
}

impl<'s> Dialect<'s> {
    pub fn apply(&self, term: &mut Term<'s>) {
        rewrite(term, &mut |term| {
            if let Some(new) = self.replacement(term) {
                *term = new;
            }
        });
    }

    fn replacement(&self, term: &mut Term<'s>) -> Option<Term<'s>> {
        match term {
            Term::Var("$ENV") if !self.own_names.contains("$ENV") => Some(build("env", [])),
            Term::Var(name @ "$__loc__") => {
                let (line, _) = line_and_column(self.code, offset(self.code, name)?);
                Some(build(
                    r#"{file: "<top-level>", line: A}"#,
                    [number(self.arena, line)],
                ))
            }
            // `{$name}`, where the variable is one of those two.
            Term::Obj(members) => {
                for (key, value) in members {
                    if let (&mut Term::Var(name), None) = (&mut *key, &value)
                        && let Some(found) = self.replacement(key)
                    {
                        (*key, *value) =
                            (Term::Str(None, vec![StrPart::Str(&name[1..])]), Some(found));
                    }
                }
                None
            }
            // In jq, an update with no output gives null, and one with several gives the last.
            Term::Fold("reduce", _, _, arguments) => {
                let update = arguments.get_mut(1)?;
                if !self.is_single(update) {
                    *update = build("_last(A)", [take(update)]);
                }
                None
            }
            Term::Fold("foreach", source, pattern, arguments) if arguments.len() >= 2 => {
                if self.is_single(&mut arguments[1]) {
                    return None;
                }
                // The state holds all outputs of the update, and the last goes on.
                let extract = arguments.get(2).cloned().unwrap_or_default();
                let (first, update) = (take(&mut arguments[0]), take(&mut arguments[1]));
                let arguments = [
                    build("A | [.]", [first]),
                    build("[.[-1] | A]", [update]),
                    build(".[] | A", [extract]),
                ];
                Some(Term::Fold(
                    "foreach",
                    take(source),
                    pattern.clone(),
                    arguments.into(),
                ))
            }
            Term::BinOp(left, operator, right) => self.operation(left, operator, right),
            Term::Str(format, parts) => self.interpolation(*format, parts),
            _ => None,
        }
    }

    fn operation(
        &self,
        left: &mut Term<'s>,
        operator: &BinaryOp<&'s str>,
        right: &mut Term<'s>,
    ) -> Option<Term<'s>> {
        let with = |left, operator, right| Term::BinOp(Box::new(left), operator, Box::new(right));
        // The change that an assignment makes at each path, given the value of its right side.
        let change = match operator {
            BinaryOp::Pipe(Some(Pattern::Obj(members))) => {
                return alternatives(left, members, right);
            }
            // In jq, the right side is the outer loop.
            BinaryOp::Math(_) | BinaryOp::Cmp(_)
                if !self.is_single(left) && !self.is_single(right) =>
            {
                let inner = with(take(left), operator.clone(), Term::Var("$__right"));
                return Some(build("A as $__right | B", [take(right), inner]));
            }
            // Deleting below a field that is missing must not create it.
            BinaryOp::Update if !is_one_step(left) && !self.is_single(right) => {
                return Some(build("_modify(A; B)", [take(left), take(right)]));
            }
            _ if self.is_plain_path(left) => return None,
            BinaryOp::Update => return Some(build("_modify(A; B)", [take(left), take(right)])),
            BinaryOp::Assign => Term::Var("$__right"),
            BinaryOp::UpdateAlt => build(". // $__right", []),
            BinaryOp::UpdateMath(math) => {
                with(Term::Id, BinaryOp::Math(*math), Term::Var("$__right"))
            }
            _ => return None,
        };
        Some(build(
            "A as $__right | _modify(B; C)",
            [take(right), take(left), change],
        ))
    }

    /// In jq, the last of several generators in a string is the outer loop.
    fn interpolation(
        &self,
        format: Option<&'s str>,
        parts: &mut [StrPart<&'s str, Term<'s>>],
    ) -> Option<Term<'s>> {
        let mut generators = parts
            .iter_mut()
            .enumerate()
            .filter_map(|(at, part)| match part {
                StrPart::Term(term) => (!self.is_single(term)).then_some(at),
                _ => None,
            });
        let (_, last) = (generators.next()?, generators.last()?);
        let (head, tail) = parts.split_at_mut(last);
        let head = self
            .interpolation(format, head)
            .unwrap_or_else(|| Term::Str(format, head.to_vec()));
        Some(build(
            "B as $__tail | A + $__tail",
            [head, Term::Str(format, tail.to_vec())],
        ))
    }

    /// Whether it surely gives exactly one value, or an error.
    fn is_single(&self, term: &mut Term<'s>) -> bool {
        let gives_one = match term {
            Term::Arr(_) => return true,
            Term::Id | Term::Num(_) | Term::Var(_) | Term::Str(..) | Term::Neg(_) => true,
            Term::Obj(_) | Term::IfThenElse(..) => true,
            Term::BinOp(_, operator, _) => !matches!(operator, BinaryOp::Comma),
            Term::Path(_, path) => (path.0.iter()).all(|(part, opt)| {
                matches!(opt, Opt::Essential) && !matches!(part, Part::Range(None, None))
            }),
            Term::Call(name, _) if self.own_names.contains(name) => false,
            Term::Call(name, _) if COLLECTORS.contains(name) => return true,
            Term::Call(name, arguments) => {
                builtins::all().any(|it| it.name == *name && it.arity == arguments.len())
            }
            _ => false,
        };
        gives_one && children(term).into_iter().all(|it| self.is_single(it))
    }

    /// Whether jaq, which updates as it goes, does what jq does after listing all paths first.
    fn is_plain_path(&self, term: &Term<'s>) -> bool {
        let is_constant = |key: &Term<'_>| {
            matches!(key, Term::Num(_) | Term::Var(_)) || constant_string(key).is_some()
        };
        match term {
            Term::Id => true,
            Term::Path(parent, path) => {
                let is_plain = |(part, _): &(Part<_>, _)| match part {
                    Part::Index(key) => is_constant(key) || self.is_single(&mut key.clone()),
                    Part::Range(from, to) => from.iter().chain(to).all(is_constant),
                };
                self.is_plain_path(parent) && path.0.iter().all(is_plain)
            }
            Term::BinOp(left, BinaryOp::Pipe(None), right) => {
                self.is_plain_path(left) && self.is_plain_path(right)
            }
            _ => false,
        }
    }
}

fn is_one_step(path: &Term<'_>) -> bool {
    matches!(path, Term::Path(parent, steps) if matches!(**parent, Term::Id) && steps.0.len() == 1)
}

/// `source as P ?// Q | body`: each pattern is tried until the body runs with no error. The
/// variables of the others are null.
fn alternatives<'s>(
    source: &mut Term<'s>,
    members: &[(Term<'s>, Pattern<&'s str>)],
    body: &Term<'s>,
) -> Option<Term<'s>> {
    constant_string(&members.first()?.0).filter(|key| key == ALTERNATIVE)?;
    let bind = |value, pattern, body| {
        Term::BinOp(
            Box::new(value),
            BinaryOp::Pipe(Some(pattern)),
            Box::new(body),
        )
    };
    let tries = members
        .iter()
        .map(|it| bind(Term::Var("$__source"), it.1.clone(), body.clone()));
    let tries = tries
        .rev()
        .reduce(|later, first| build("try A catch ($__input | B)", [first, later]))?;
    let names = members.iter().flat_map(|member| variables(&member.1));
    let body = names.fold(tries, |body, name| {
        bind(build("null", []), Pattern::Var(name), body)
    });
    Some(build(
        ". as $__input | A as $__source | B",
        [take(source), body],
    ))
}
