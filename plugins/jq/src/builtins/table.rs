//! How a function is listed, so that both jaq and the direct evaluator can call it.

use std::cell::RefCell;

use jaq_core::data::{DataT, HasLut};
use jaq_core::native::bome;
use jaq_core::{Cv, Lut, RunPtr, ValXs};

use crate::value::{Outcome, Val};

pub const MAX_ARITY: usize = 3;

pub type Call = fn(Val, &[Val]) -> Outcome;

pub struct Builtin {
    pub name: &'static str,
    pub arity: usize,
    pub call: Call,
    pub run: RunPtr<Data>,
}

/// Each row is a name, its number of arguments and its [`Call`].
macro_rules! builtins {
    ($($name:literal / $arity:literal => $call:expr,)*) => {
        pub const ALL: &[$crate::builtins::table::Builtin] = &[$({
            const CALL: $crate::builtins::table::Call = $call;
            $crate::builtins::table::Builtin {
                name: $name,
                arity: $arity,
                call: CALL,
                run: |cv| $crate::builtins::table::run(cv, $arity, CALL),
            }
        },)*];
    };
}
pub(super) use builtins;

#[inline(never)]
pub fn run((mut context, input): Cv<'_, Data>, arity: usize, call: Call) -> ValXs<'_, Val> {
    let mut arguments: [Val; MAX_ARITY] = Default::default();
    for argument in arguments[..arity].iter_mut().rev() {
        *argument = context.pop_var();
    }
    bome(call(input, &arguments[..arity]))
}

/// Names our types to jaq.
pub struct Data;

impl DataT for Data {
    type V<'a> = Val;
    type Data<'a> = &'a Scope<'a>;
}

/// What one run of a program can reach.
pub struct Scope<'a> {
    pub lut: &'a Lut<Data>,
    /// Evaluates the part of the program that has this number.
    pub direct: &'a dyn Fn(usize, Val) -> Outcome<Option<Val>>,
    pub trace: RefCell<Option<Trace>>,
}

/// The innermost part of the program that an error came out of.
pub struct Trace {
    pub offset: usize,
    pub values: Vec<Val>,
}

impl<'a> HasLut<'a, Data> for &'a Scope<'a> {
    fn lut(&self) -> &'a Lut<Data> {
        self.lut
    }
}
