//! All that a program can call: jaq's core, our builtins, and what the rewritten tree needs.

use jaq_core::box_iter::box_once;
use jaq_core::load::parse::Def;
use jaq_core::native::{Fun, v};
use jaq_core::{Bind, Ctx, Cv, Exn, Native, ValX, ValXs};

use crate::builtins::{self, Data, PRELUDE, Trace};
use crate::value::{Val, take_culprits};

/// Those of jaq's definitions that mean what jq's do, and that are no builtins of ours.
const FROM_JAQ: [&str; 18] = [
    "all",
    "any",
    "combinations",
    "empty",
    "error",
    "first",
    "getpath",
    "isempty",
    "last",
    "map",
    "map_values",
    "nth",
    "range",
    "recurse",
    "repeat",
    "select",
    "until",
    "while",
];

pub fn definitions() -> impl Iterator<Item = Def<&'static str>> {
    let ours = jaq_core::load::parse(PRELUDE, |parser| parser.defs()).expect("the prelude parses");
    let theirs = jaq_core::defs().filter(|it| FROM_JAQ.contains(&it.name));
    theirs.chain(ours)
}

pub fn functions() -> impl Iterator<Item = Fun<Data>> {
    let ours = builtins::all().map(|it| (it.name, v(it.arity), Native::<Data>::new(it.run)));
    // The prelude builds jq's `limit` on jaq's, which jaq's own definitions go on using.
    let limit = jaq_core::funs::<Data>().filter(|it| it.0 == "limit");
    let limit = limit.map(|(_, arguments, native)| ("_limit", arguments, native));
    let wrapper = || Box::from([Bind::Var(()), Bind::Fun(())]);
    let own = [
        (
            "halt",
            v(0),
            Native::<Data>::new(|_| box_once(Err(Exn::halt(0)))),
        ),
        (
            "_last",
            [Bind::Fun(())].into(),
            Native::<Data>::new(|cv| last(cv)).with_paths(|(mut context, input)| {
                let (filter, context) = context.pop_fun();
                Box::new(filter.paths((context, input)).last().into_iter())
            }),
        ),
        (
            "_direct",
            wrapper(),
            transparent(Native::<Data>::new(|cv| direct(cv))),
        ),
        (
            "_traced",
            wrapper(),
            transparent(Native::<Data>::new(|cv| traced(cv))),
        ),
    ];
    ours.chain(own).chain(limit).chain(jaq_core::funs())
}

/// On the left of an assignment, a wrapper stands for the filter in it.
fn transparent(native: Native<Data>) -> Native<Data> {
    native
        .with_paths(|(mut context, input)| {
            let (filter, context) = context.pop_fun();
            filter.paths((context, input))
        })
        .with_update(|(mut context, input), change| {
            let (filter, context) = context.pop_fun();
            filter.update((context, input), change)
        })
}

/// The last output of a filter, or null.
fn last((mut context, input): Cv<'_, Data>) -> ValXs<'_, Val> {
    let (filter, context) = context.pop_fun();
    box_once(filter.run((context, input)).try_fold(Val::Null, |_, it| it))
}

fn direct((mut context, input): Cv<'_, Data>) -> ValXs<'_, Val> {
    context.pop_fun();
    let outcome = (context.data().direct)(number(&mut context), input);
    Box::new(outcome.map_err(Exn::from).transpose().into_iter())
}

/// Each part clears the trace as it starts, so an error that was caught leaves none behind.
fn traced<'a>((mut context, input): Cv<'a, Data>) -> ValXs<'a, Val> {
    let (filter, inner) = context.pop_fun();
    let (offset, scope) = (number(&mut context), *context.data());
    scope.trace.take();
    take_culprits();
    let outputs = filter.run((inner, input.clone()));
    Box::new(outputs.inspect(move |output: &ValX<'a, Val>| {
        if output.is_err() {
            scope.trace.borrow_mut().get_or_insert_with(|| {
                let values = [take_culprits(), vec![input.clone()]].concat();
                Trace { offset, values }
            });
        }
    }))
}

fn number(context: &mut Ctx<'_, Data>) -> usize {
    context.pop_var().as_f64().unwrap_or_default() as usize
}
