//! Errors while a program runs. Their messages follow jq's, since programs can catch them.

use std::cell::RefCell;

use super::val::{Kind, Val};

pub type Error = jaq_core::Error<Val>;
pub type Outcome<T = Val> = Result<T, Error>;

/// Of a value in a message.
const MOST_QUOTED_CHARS: usize = 30;

thread_local! {
    /// The values behind the last error. A program sees only its message.
    static CULPRITS: RefCell<Vec<Val>> = const { RefCell::new(Vec::new()) };
}

#[cold]
pub fn fail<const N: usize>(culprits: [&Val; N], message: impl Into<Val>) -> Error {
    CULPRITS.set(culprits.map(Val::clone).into());
    Error::new(message.into())
}

pub fn take_culprits() -> Vec<Val> {
    CULPRITS.take()
}

#[cold]
pub fn expected(wanted: &str, value: &Val) -> Error {
    fail([value], format!("{} is not {wanted}", describe(value)))
}

/// Such as `number (17)`.
pub fn describe(value: &Val) -> String {
    let mut json = value.to_string();
    if let Some((cut, _)) = json.char_indices().nth(MOST_QUOTED_CHARS) {
        json.replace_range(cut.., "...");
    }
    format!("{} ({json})", value.kind().name())
}

/// The conversions that fail with a message.
impl Val {
    pub fn string(&self) -> Outcome<&str> {
        self.as_str().ok_or_else(|| expected("a string", self))
    }

    pub fn float(&self) -> Outcome<f64> {
        self.as_f64().ok_or_else(|| expected("a number", self))
    }

    pub fn array(self) -> Outcome<Vec<Self>> {
        self.into_array().map_err(|it| expected("an array", &it))
    }

    /// An array's elements, or an object's values.
    pub fn elements(self) -> Outcome<Vec<Self>> {
        let values = |object: super::val::Object| object.into_iter().map(|it| it.1).collect();
        (self.into_array())
            .or_else(|other| other.into_object().map(values))
            .map_err(|other| cannot_iterate(&other))
    }
}

pub(super) fn cannot_iterate(value: &Val) -> Error {
    match value.kind() {
        Kind::Null => fail([value], "Cannot iterate over null"),
        _ => fail([value], format!("Cannot iterate over {}", describe(value))),
    }
}
