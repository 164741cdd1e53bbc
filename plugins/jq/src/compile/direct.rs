//! Evaluates the parts of a program that give at most one value, which in a pipeline is most of it.
//!
//! jaq gives every step a boxed iterator and makes its constants anew each time, which takes
//! several times as long as the step itself.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use jaq_core::ValT;
use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::BinaryOp;
use jaq_core::ops::{Cmp, Math};
use jaq_core::path::{Opt, Part};

use super::tree::{Term, constant_string};
use crate::builtins::{self, Call, from_entries, to_entries};
use crate::value::{Key, Kind, Object, Outcome, Val, get, update};

pub enum Expr {
    Input,
    Empty,
    Constant(Val),
    Global(usize),
    /// Such as `.user.name`.
    Fields(Vec<Val>),
    Index(Box<[Expr; 2]>, Opt),
    Pipe(Box<[Expr; 2]>),
    /// Condition, then, else.
    If(Box<[Expr; 3]>),
    Alternative(Box<[Expr; 2]>),
    Compare(Box<[Expr; 2]>, Cmp),
    /// `type == "…"`, which is true of these kinds.
    IsKind(RangeInclusive<Kind>),
    Calculate(Box<[Expr; 2]>, Math),
    Call(Call, Vec<Expr>),
    Array(Vec<Expr>),
    Object(Vec<[Expr; 2]>),
    Concatenate(Vec<Expr>),
    Map(Box<Expr>),
    MapValues(Box<Expr>),
    WithEntries(Box<Expr>),
    Walk(Box<Expr>),
    /// The expression gets the old value at the path.
    Update(Vec<Val>, Box<Expr>),
    /// The expression gets the whole input, and is combined with the old value if there is an operator.
    Assign(Vec<Val>, Option<Math>, Box<Expr>),
}

pub struct Compiler<'a> {
    pub globals: &'a [&'a str],
    pub own_names: &'a BTreeSet<&'a str>,
}

impl Compiler<'_> {
    /// `None` if some part of it is not of this kind.
    pub fn compile(&self, term: &Term<'_>) -> Option<Expr> {
        let one = |term| self.compile(term);
        Some(match term {
            Term::Id => Expr::Input,
            Term::Num(text) => Expr::Constant(Val::from_num(text).ok()?),
            Term::Var(name) if !self.own_names.contains(name) => {
                Expr::Global(self.globals.iter().position(|it| it == name)?)
            }
            Term::Neg(inner) => pipe(one(inner)?, Expr::Call(|input, _| -input, Vec::new())),
            Term::Str(format, parts) => match constant_string(term) {
                Some(text) => Expr::Constant(text.into()),
                None => self.interpolation(format.unwrap_or("@text"), parts)?,
            },
            Term::Arr(items) => {
                let items = items.as_deref().map(commas).unwrap_or_default();
                Expr::Array(items.into_iter().map(one).collect::<Option<_>>()?)
            }
            Term::Obj(members) => {
                let members = members
                    .iter()
                    .map(|(key, value)| self.member(key, value.as_ref()));
                Expr::Object(members.collect::<Option<_>>()?)
            }
            Term::Path(..) if let Some(names) = field_path(term) => Expr::Fields(names),
            Term::Path(parent, path) => {
                path.0
                    .iter()
                    .try_fold(one(parent)?, |parent, (part, opt)| {
                        let key = match part {
                            Part::Index(key) => one(key)?,
                            Part::Range(None, None) => return None,
                            Part::Range(from, to) => {
                                let bound = |name: &str, it: &Option<_>| {
                                    let null = Expr::Constant(Val::Null);
                                    Some([
                                        Expr::Constant(name.into()),
                                        it.as_ref().map_or(Some(null), |it| self.compile(it))?,
                                    ])
                                };
                                Expr::Object(vec![bound("start", from)?, bound("end", to)?])
                            }
                        };
                        Some(Expr::Index(Box::new([parent, key]), *opt))
                    })?
            }
            Term::IfThenElse(branches, otherwise) => {
                let otherwise = otherwise.as_deref().map_or(Some(Expr::Input), one)?;
                (branches.iter().rev()).try_fold(otherwise, |otherwise, (condition, then)| {
                    Some(choose(one(condition)?, one(then)?, otherwise))
                })?
            }
            Term::BinOp(left, operator, right) => self.operation(left, operator, one(right)?)?,
            Term::Call(name, arguments) => self.call(name, arguments)?,
            _ => return None,
        })
    }

    fn interpolation(&self, format: &str, parts: &[StrPart<&str, Term<'_>>]) -> Option<Expr> {
        let part = |part: &StrPart<&str, _>| match part {
            StrPart::Str(text) => Some(Expr::Constant(Val::from(*text))),
            StrPart::Char(character) => Some(Expr::Constant(character.to_string().into())),
            StrPart::Term(term) => Some(pipe(self.compile(term)?, self.call(format, &[])?)),
        };
        parts
            .iter()
            .map(part)
            .collect::<Option<_>>()
            .map(Expr::Concatenate)
    }

    fn member(&self, key: &Term<'_>, value: Option<&Term<'_>>) -> Option<[Expr; 2]> {
        Some(match (key, value) {
            (Term::Var(name), None) => [Expr::Constant(name[1..].into()), self.compile(key)?],
            (_, None) if let Some(name) = constant_string(key) => {
                [self.compile(key)?, Expr::Fields(vec![name.into()])]
            }
            (_, None) => {
                let value = Box::new([Expr::Input, self.compile(key)?]);
                [self.compile(key)?, Expr::Index(value, Opt::Essential)]
            }
            (_, Some(value)) => [self.compile(key)?, self.compile(value)?],
        })
    }

    fn operation(&self, left: &Term<'_>, operator: &BinaryOp<&str>, right: Expr) -> Option<Expr> {
        let constant = |truth: bool| Expr::Constant(truth.into());
        let truth = |expr| choose(expr, constant(true), constant(false));
        Some(match operator {
            BinaryOp::Pipe(None) => pipe(self.compile(left)?, right),
            BinaryOp::Alt => Expr::Alternative(Box::new([self.compile(left)?, right])),
            BinaryOp::And => choose(self.compile(left)?, truth(right), constant(false)),
            BinaryOp::Or => choose(self.compile(left)?, constant(true), truth(right)),
            BinaryOp::Cmp(Cmp::Eq) if let Some(kinds) = self.type_test(left, &right) => {
                Expr::IsKind(kinds)
            }
            BinaryOp::Cmp(cmp) => Expr::Compare(Box::new([self.compile(left)?, right]), *cmp),
            BinaryOp::Math(math) => Expr::Calculate(Box::new([self.compile(left)?, right]), *math),
            BinaryOp::Update => Expr::Update(field_path(left)?, Box::new(right)),
            BinaryOp::Assign => Expr::Assign(field_path(left)?, None, Box::new(right)),
            BinaryOp::UpdateMath(math) => {
                Expr::Assign(field_path(left)?, Some(*math), Box::new(right))
            }
            _ => return None,
        })
    }

    fn type_test(&self, left: &Term<'_>, right: &Expr) -> Option<RangeInclusive<Kind>> {
        match (left, right) {
            (Term::Call(name @ "type", _), Expr::Constant(wanted))
                if !self.own_names.contains(name) =>
            {
                let mut kinds = Kind::ALL
                    .into_iter()
                    .filter(|it| Some(it.name()) == wanted.as_str());
                Some(kinds.clone().next()?..=kinds.next_back()?)
            }
            _ => None,
        }
    }

    fn call(&self, name: &str, arguments: &[Term<'_>]) -> Option<Expr> {
        let boxed = |term| self.compile(term).map(Box::new);
        Some(match (name, arguments) {
            _ if self.own_names.contains(name) => return None,
            ("empty", []) => Expr::Empty,
            ("select", [condition]) => choose(self.compile(condition)?, Expr::Input, Expr::Empty),
            ("map", [each]) => Expr::Map(boxed(each)?),
            ("map_values", [each]) => Expr::MapValues(boxed(each)?),
            ("with_entries", [each]) => Expr::WithEntries(boxed(each)?),
            ("walk", [each]) => Expr::Walk(boxed(each)?),
            ("del", [paths]) => {
                // Only top-level fields, since deleting below one must not create it.
                let delete = |path| field_path(path).filter(|keys| keys.len() == 1);
                let deletions = commas(paths)
                    .into_iter()
                    .map(|path| Some(Expr::Update(delete(path)?, Box::new(Expr::Empty))));
                deletions
                    .collect::<Option<Vec<_>>>()?
                    .into_iter()
                    .reduce(pipe)?
            }
            _ => {
                let builtin =
                    builtins::all().find(|it| it.name == name && it.arity == arguments.len())?;
                Expr::Call(
                    builtin.call,
                    arguments
                        .iter()
                        .map(|it| self.compile(it))
                        .collect::<Option<_>>()?,
                )
            }
        })
    }
}

fn pipe(first: Expr, second: Expr) -> Expr {
    Expr::Pipe(Box::new([first, second]))
}

fn choose(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
    Expr::If(Box::new([condition, then, otherwise]))
}

fn commas<'t, 's>(term: &'t Term<'s>) -> Vec<&'t Term<'s>> {
    match term {
        Term::BinOp(left, BinaryOp::Comma, right) => [commas(left), commas(right)].concat(),
        _ => vec![term],
    }
}

/// The names in such as `.user.name`.
fn field_path(term: &Term<'_>) -> Option<Vec<Val>> {
    let Term::Path(parent, path) = term else {
        return None;
    };
    let name = |step: &(Part<_>, Opt)| match step {
        (Part::Index(key), Opt::Essential) => constant_string(key).map(Val::from),
        _ => None,
    };
    matches!(**parent, Term::Id).then(|| path.0.iter().map(name).collect())?
}

/// Gives the value, or else returns that there is none.
macro_rules! some {
    ($outcome:expr) => {
        match $outcome? {
            Some(value) => value,
            None => return Ok(None),
        }
    };
}

impl Expr {
    /// Takes the input, so that it can be changed in place.
    pub fn apply(&self, input: Val, globals: &[Val]) -> Outcome<Option<Val>> {
        match self {
            Self::Input => Ok(Some(input)),
            Self::Pipe(steps) => steps[1].apply(some!(steps[0].apply(input, globals)), globals),
            Self::If(parts) => match some!(parts[0].read(&input, globals)).is_truthy() {
                true => parts[1].apply(input, globals),
                false => parts[2].apply(input, globals),
            },
            Self::Call(call, arguments) if arguments.is_empty() => call(input, &[]).map(Some),
            Self::Map(each) => Ok(Some(each.apply_to_all(input.elements()?, globals)?.into())),
            Self::MapValues(each) => input.update_each(|it| each.apply(it, globals)).map(Some),
            Self::WithEntries(each) => {
                from_entries(each.apply_to_all(to_entries(input)?, globals)?).map(Some)
            }
            Self::Walk(each) if input.kind() < Kind::Array => each.apply(input, globals),
            Self::Walk(each) => {
                each.apply(input.update_each(|it| self.apply(it, globals))?, globals)
            }
            Self::Update(path, change) => {
                update_at(input, path, &mut |old| change.apply(old, globals))
            }
            Self::Assign(path, operator, value) => {
                let value = some!(value.read(&input, globals));
                update_at(input, path, &mut |old| match operator {
                    Some(operator) => operator.run(old, value.clone()).map(Some),
                    None => Ok(Some(value.clone())),
                })
            }
            _ => self.read(&input, globals),
        }
    }

    /// The leaves are inlined into their parents, since a call costs more than they do.
    #[inline(always)]
    fn read(&self, input: &Val, globals: &[Val]) -> Outcome<Option<Val>> {
        match (self, input) {
            (Self::Constant(value), _) => Ok(Some(value.clone())),
            (Self::Fields(names), Val::Node(node))
                if let Some(found) = node.descend(names.iter().filter_map(Val::as_str)) =>
            {
                Ok(Some(Val::Node(found)))
            }
            _ => self.read_branch(input, globals),
        }
    }

    fn read_branch(&self, input: &Val, globals: &[Val]) -> Outcome<Option<Val>> {
        let read = |expr: &Self| expr.read(input, globals);
        Ok(Some(match self {
            Self::Empty => return Ok(None),
            Self::Input => input.clone(),
            Self::IsKind(kinds) => kinds.contains(&input.kind()).into(),
            Self::Global(index) => globals[*index].clone(),
            Self::Fields(names) => names
                .iter()
                .try_fold(input.clone(), |parent, name| get(&parent, name))?,
            Self::Index(parts, opt) => {
                let found = match &**parts {
                    [Self::Input, Self::Constant(key)] => get(input, key),
                    [parent, Self::Constant(key)] => get(&some!(read(parent)), key),
                    [parent, key] => get(&some!(read(parent)), &some!(read(key))),
                };
                return found.map(Some).or_else(|error| opt.fail(None, |_| error));
            }
            Self::Alternative(sides) => match read(&sides[0])?.filter(Val::is_truthy) {
                Some(value) => value,
                None => return read(&sides[1]),
            },
            Self::Compare(sides, cmp) => cmp
                .run(&some!(read(&sides[0])), &some!(read(&sides[1])))
                .into(),
            Self::Calculate(sides, math) => {
                math.run(some!(read(&sides[0])), some!(read(&sides[1])))?
            }
            Self::Call(call, arguments) => {
                let mut values = Vec::with_capacity(arguments.len());
                for argument in arguments {
                    values.push(some!(read(argument)));
                }
                call(input.clone(), &values)?
            }
            Self::Array(items) => items
                .iter()
                .map(read)
                .filter_map(Result::transpose)
                .collect::<Outcome>()?,
            Self::Object(members) => {
                let mut object = Object::with_capacity(members.len());
                for [key, value] in members {
                    let key = match key {
                        Self::Constant(Val::Str(name)) => Key::Str(name.clone()),
                        _ => some!(read(key)).key()?,
                    };
                    object.insert(key, some!(value.read(input, globals)));
                }
                object.into()
            }
            Self::Concatenate(parts) => {
                let mut text = String::new();
                for part in parts {
                    text += some!(read(part)).string()?;
                }
                text.into()
            }
            _ => return self.apply(input.clone(), globals),
        }))
    }

    fn apply_to_all(&self, values: Vec<Val>, globals: &[Val]) -> Outcome<Vec<Val>> {
        let outputs = values.into_iter().map(|value| self.apply(value, globals));
        outputs.filter_map(Result::transpose).collect()
    }
}

fn update_at(
    value: Val,
    path: &[Val],
    change: &mut dyn FnMut(Val) -> Outcome<Option<Val>>,
) -> Outcome<Option<Val>> {
    match path {
        [] => change(value),
        [key, rest @ ..] => update(value, key, |child| update_at(child, rest, change)).map(Some),
    }
}
