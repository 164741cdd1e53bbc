//! A compiled program, and running it.

use std::cell::RefCell;
use std::mem::take;

use jaq_core::compile::Undefined;
use jaq_core::load::parse::Def;
use jaq_core::load::{Arena, File, Loader};
use jaq_core::{Ctx, Filter, Vars};

use super::dialect::Dialect;
use super::direct::{self, Expr};
use super::natives;
use super::parse::{Mistake, parse};
use super::trace::Tracer;
use super::tree::{self, Term};
use crate::builtins::{self, Data, Scope, Trace};
use crate::value::{Error, Val};

/// Of the program's text, from the place of a mistake or an error.
const MOST_QUOTED_CHARS: usize = 40;

pub struct Program {
    /// The setting or file that it came from.
    name: String,
    code: String,
    /// The parts that jaq leaves to the direct evaluator.
    parts: Vec<Expr>,
    /// `None` if the whole program is one such part.
    rest: Option<Filter<Data>>,
    traced: Filter<Data>,
}

/// An error that a program did not catch.
pub struct Failure {
    /// What `catch` would have got.
    pub error: Val,
    /// Such as ``line 1, column 5 of `program`, at `.a | .b` ``.
    pub place: String,
    /// Of the offending value, within the record.
    pub path: Option<String>,
}

impl Program {
    /// `globals` name the variables that each run gives, with their `$`.
    pub fn compile(name: &str, code: &str, globals: &[&str]) -> Result<Self, String> {
        let explain =
            |Mistake { offset, message }| format!("{message}, at {}", place(name, code, offset));
        compile(name, code, globals).map_err(explain)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it may use a variable, which is worth knowing for those that are costly to make.
    pub fn mentions(&self, variable: &str) -> bool {
        self.code.contains(variable)
    }

    /// Adds the outputs to `outputs`.
    pub fn run(&self, input: &Val, globals: &[Val], outputs: &mut Vec<Val>) -> Result<(), Failure> {
        let outcome = match &self.rest {
            Some(filter) => self
                .run_filter(filter, input, globals, outputs)
                .map_err(|it| it.0),
            None => (self.parts[0].apply(input.clone(), globals)).map(|it| outputs.extend(it)),
        };
        outcome.map_err(|error| self.explain(error, input, globals))
    }

    /// With jaq alone, for tests that compare the two ways.
    #[cfg(test)]
    pub fn run_traced(&self, input: &Val, globals: &[Val]) -> Result<Vec<Val>, Val> {
        let mut outputs = Vec::new();
        let outcome = self.run_filter(&self.traced, input, globals, &mut outputs);
        outcome.map(|()| outputs).map_err(|it| it.0.into_val())
    }

    fn run_filter(
        &self,
        filter: &Filter<Data>,
        input: &Val,
        globals: &[Val],
        outputs: &mut Vec<Val>,
    ) -> Result<(), (Error, Option<Trace>)> {
        let scope = Scope {
            lut: &filter.lut,
            direct: &|part, input| self.parts[part].apply(input, globals),
            trace: RefCell::default(),
        };
        let context = Ctx::<Data>::new(&scope, Vars::new(globals.iter().cloned()));
        for output in filter.id.run((context, input.clone())) {
            match output.map_err(|exception| exception.get_err()) {
                Ok(value) => outputs.push(value),
                Err(Ok(error)) => return Err((error, scope.trace.take())),
                // `halt`, which ends this record's outputs.
                Err(Err(_)) => break,
            }
        }
        Ok(())
    }

    #[cold]
    fn explain(&self, error: Error, input: &Val, globals: &[Val]) -> Failure {
        let again = self.run_filter(&self.traced, input, globals, &mut Vec::new());
        let (error, trace) = again.err().unwrap_or((error, None));
        let values = trace.iter().flat_map(|trace| &trace.values);
        Failure {
            error: error.into_val(),
            path: values.filter_map(Val::path).find(|path| !path.is_empty()),
            place: place(&self.name, &self.code, trace.map_or(0, |it| it.offset)),
        }
    }
}

fn compile(name: &str, code: &str, globals: &[&str]) -> Result<Program, Mistake> {
    let arena = &Arena::default();
    let mut term = parse(code)?;
    let own_names = &tree::own_names(&mut term);
    check_arguments(code, &mut term, |name| own_names.contains(name))?;
    Dialect {
        code,
        arena,
        own_names,
    }
    .apply(&mut term);

    let mut traced = term.clone();
    Tracer {
        code,
        arena,
        own_names,
    }
    .apply(&mut traced);
    let traced = link(code, traced, globals)?;

    let direct = direct::Compiler { globals, own_names };
    let (mut parts, mut rest) = (Vec::from_iter(direct.compile(&term)), None);
    if parts.is_empty() {
        take_parts(&mut term, &direct, arena, &mut parts);
        rest = Some(link(code, term, globals)?);
    }
    let (name, code) = (name.to_owned(), code.to_owned());
    Ok(Program {
        name,
        code,
        parts,
        rest,
        traced,
    })
}

fn check_arguments(
    code: &str,
    term: &mut Term<'_>,
    is_own: impl Fn(&str) -> bool,
) -> Result<(), Mistake> {
    let mut outcome = Ok(());
    tree::rewrite(term, &mut |term| {
        if let Term::Call(name, arguments) = term
            && outcome.is_ok()
            && !is_own(name)
        {
            let arguments: Vec<_> = arguments.iter().map(tree::constant_string).collect();
            let text = |error: Error| error.into_val().as_str().unwrap_or_default().to_owned();
            outcome = builtins::check_arguments(name, &arguments)
                .map_err(|it| Mistake::at(code, name, text(it)));
        }
    });
    outcome
}

/// Hands the largest parts that it can take to the direct evaluator.
fn take_parts<'s>(
    term: &mut Term<'s>,
    direct: &direct::Compiler<'_>,
    arena: &'s Arena,
    parts: &mut Vec<Expr>,
) {
    match direct.compile(term) {
        // These are no faster that way.
        Some(Expr::Input | Expr::Empty | Expr::Constant(_) | Expr::Global(_)) => {}
        Some(part) => {
            *term = Term::Call(
                "_direct",
                vec![tree::number(arena, parts.len()), take(term)],
            );
            parts.push(part);
        }
        None => {
            for child in tree::children(term) {
                take_parts(child, direct, arena, parts);
            }
        }
    }
}

/// jaq takes a tree only as a definition, so the program becomes one, and a call of it is loaded.
fn link(code: &str, body: Term<'_>, globals: &[&str]) -> Result<Filter<Data>, Mistake> {
    let (name, arena) = ("_program", Arena::default());
    let program = Def {
        name,
        args: Vec::new(),
        body,
    };
    let mut definitions: Vec<Def<&str>> = natives::definitions().collect();
    definitions.push(program);
    let loader = Loader::new(definitions);
    let modules = loader.load(
        &arena,
        File {
            code: name,
            path: (),
        },
    );
    let compiler = jaq_core::Compiler::default().with_funs(natives::functions());
    let compiler = compiler.with_global_vars(globals.iter().copied());
    compiler
        .compile(modules.expect("a name parses"))
        .map_err(|errors| {
            let (name, undefined) = &errors[0].1[0];
            Mistake::at(code, name, not_defined(name, undefined, globals))
        })
}

fn not_defined(name: &str, undefined: &Undefined, globals: &[&str]) -> String {
    match (name, undefined) {
        ("input" | "inputs" | "input_filename" | "input_line_number", _) => {
            format!(
                "there is no `{name}`, as the program runs once for each record; `$topic` names a record's file"
            )
        }
        (_, Undefined::Filter(arity)) => format!("there is no function `{name}/{arity}`"),
        (_, Undefined::Var) => format!(
            "there is no variable `{name}`; those given are {}",
            globals.join(", ")
        ),
        _ => format!("there is no {} `{name}`", undefined.as_str()),
    }
}

fn place(name: &str, code: &str, offset: usize) -> String {
    let (line, column) = tree::line_and_column(code, offset);
    let rest = code[offset..].lines().next().unwrap_or_default().trim_end();
    let quote = match rest.char_indices().nth(MOST_QUOTED_CHARS) {
        Some((cut, _)) => format!("`{}…`", &rest[..cut]),
        None if rest.is_empty() => "its end".to_owned(),
        None => format!("`{rest}`"),
    };
    format!("line {line}, column {column} of {name} ({quote})")
}
