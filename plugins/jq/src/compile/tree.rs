//! Walking and building jaq's syntax tree.

use std::collections::BTreeSet;

use jaq_core::load::Arena;
use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern};
use jaq_core::path::Part;

/// Its names and literals are slices of the program's text, which is how their places are known.
pub type Term<'s> = jaq_core::load::parse::Term<&'s str>;

pub fn children<'t, 's>(term: &'t mut Term<'s>) -> Vec<&'t mut Term<'s>> {
    match term {
        Term::Id | Term::Recurse | Term::Num(_) | Term::Var(_) | Term::Break(_) => Vec::new(),
        Term::Str(_, parts) => (parts.iter_mut())
            .filter_map(|part| match part {
                StrPart::Term(term) => Some(term),
                _ => None,
            })
            .collect(),
        Term::Arr(items) => items.as_deref_mut().into_iter().collect(),
        // In `{name}` the key stands for the value too, so it must stay as it is.
        Term::Obj(members) => (members.iter_mut())
            .filter_map(|(key, value)| Some([key, value.as_mut()?]))
            .flatten()
            .collect(),
        Term::Neg(inner) | Term::Label(_, inner) => vec![inner],
        Term::BinOp(left, _, right) => vec![left, right],
        Term::Fold(_, source, _, arguments) => {
            [&mut **source].into_iter().chain(arguments).collect()
        }
        Term::TryCatch(body, catch) => [body]
            .into_iter()
            .chain(catch)
            .map(|it| &mut **it)
            .collect(),
        Term::IfThenElse(branches, otherwise) => (branches.iter_mut())
            .flat_map(|(condition, then)| [condition, then])
            .chain(otherwise.as_deref_mut())
            .collect(),
        Term::Def(definitions, body) => (definitions.iter_mut().map(|it| &mut it.body))
            .chain([&mut **body])
            .collect(),
        Term::Call(_, arguments) => arguments.iter_mut().collect(),
        Term::Path(parent, path) => {
            let keys = path.0.iter_mut().flat_map(|(part, _)| match part {
                Part::Index(key) => [Some(key), None],
                Part::Range(from, to) => [from.as_mut(), to.as_mut()],
            });
            [&mut **parent].into_iter().chain(keys.flatten()).collect()
        }
    }
}

/// Changes the children before their parent.
pub fn rewrite<'s>(term: &mut Term<'s>, change: &mut impl FnMut(&mut Term<'s>)) {
    for child in children(term) {
        rewrite(child, change);
    }
    change(term);
}

/// The functions, parameters and variables that the program itself defines, in any scope.
pub fn own_names<'s>(term: &mut Term<'s>) -> BTreeSet<&'s str> {
    let mut names = BTreeSet::new();
    rewrite(term, &mut |term| match term {
        Term::BinOp(_, BinaryOp::Pipe(Some(pattern)), _) | Term::Fold(_, _, pattern, _) => {
            names.extend(variables(pattern));
        }
        Term::Def(definitions, _) => {
            for definition in definitions {
                names.insert(definition.name);
                names.extend(&definition.args);
            }
        }
        _ => {}
    });
    names
}

pub fn variables<'s>(pattern: &Pattern<&'s str>) -> Vec<&'s str> {
    match pattern {
        Pattern::Var(name) => vec![name],
        Pattern::Arr(patterns) => patterns.iter().flat_map(variables).collect(),
        Pattern::Obj(members) => members.iter().flat_map(|it| variables(&it.1)).collect(),
    }
}

/// The text of a string that has no interpolation.
pub fn constant_string(term: &Term<'_>) -> Option<String> {
    let Term::Str(None, parts) = term else {
        return None;
    };
    let part = |part: &StrPart<&str, _>| match part {
        StrPart::Str(text) => Some(String::from(*text)),
        StrPart::Char(character) => Some(character.to_string()),
        StrPart::Term(_) => None,
    };
    parts.iter().map(part).collect()
}

/// Parses `code`, and puts the terms in the places of `A`, `B` and so on.
pub fn build<'s, const N: usize>(code: &'static str, terms: [Term<'s>; N]) -> Term<'s> {
    let mut built: Term<'s> = jaq_core::load::parse(code, |parser| parser.term()).expect(code);
    rewrite(&mut built, &mut |term| {
        if let Term::Call(name, _) = term
            && let &[letter @ b'A'..=b'Z'] = name.as_bytes()
        {
            *term = terms[usize::from(letter - b'A')].clone();
        }
    });
    built
}

/// The tree holds only slices, so one that is made here needs an arena to live in.
pub fn number(arena: &Arena, number: usize) -> Term<'_> {
    Term::Num(arena.alloc(number.to_string()))
}

/// Where a slice is in the program, if it is from there.
pub fn offset(code: &str, part: &str) -> Option<usize> {
    let offset = part.as_ptr().addr().checked_sub(code.as_ptr().addr())?;
    (offset <= code.len()).then_some(offset)
}

/// Both count from 1.
pub fn line_and_column(code: &str, offset: usize) -> (usize, usize) {
    let lines = code[..offset].split('\n');
    let column = lines
        .clone()
        .next_back()
        .unwrap_or_default()
        .chars()
        .count();
    (lines.count(), column + 1)
}
