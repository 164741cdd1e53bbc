//! Says where in a value it departs from its schema.

use std::fmt;

use crate::Error;
use crate::json::{Kind, MAX_DEPTH, Part};

/// Enough of a value or a name to recognise it.
const QUOTED_BYTES: usize = 60;

/// Why a value does not fit. Each level that it passes on its way up adds to its path.
#[derive(Clone, Debug)]
pub struct Misfit(Box<(String, String)>);

impl Misfit {
    /// `why` follows the field's name, as in "is missing".
    #[cold]
    pub fn new(why: impl fmt::Display) -> Self {
        Self(Box::new((String::new(), why.to_string())))
    }

    /// The schema wants something else, such as "a string".
    #[cold]
    pub fn expected(wanted: impl fmt::Display, found: Part<'_>) -> Self {
        let found = match found.kind() {
            Kind::Array => "an array".to_owned(),
            Kind::Object => "an object".to_owned(),
            _ => shortened(found.text()),
        };
        Self::new(format!("is {found}, but must be {wanted}"))
    }

    /// It passes the limit on what one value may become.
    #[cold]
    pub fn too_large() -> Self {
        Self::new("makes over 64 MiB of JSON")
    }

    /// It passes the limit on nesting.
    #[cold]
    pub fn too_deep() -> Self {
        Self::new(format!("is nested over {MAX_DEPTH} levels deep"))
    }

    /// It is in this member.
    #[cold]
    #[must_use]
    pub fn within(mut self, name: &str) -> Self {
        self.0.0.insert_str(0, &format!(".{}", shortened(name)));
        self
    }

    /// It is in this element.
    #[cold]
    #[must_use]
    pub fn at(mut self, index: usize) -> Self {
        self.0.0.insert_str(0, &format!("[{index}]"));
        self
    }

    /// A bad record, with the path in the detail `field`.
    #[cold]
    pub fn into_error(self, code: &str) -> Error {
        let error = Error::bad_record(code, self.to_string());
        match self.path() {
            "" => error,
            path => error.with_detail("field", path),
        }
    }

    /// Of two attempts, the one that came further. The earlier one wins a tie.
    #[must_use]
    pub fn or_deeper(self, earlier: Option<Self>) -> Self {
        let depth = |misfit: &Self| misfit.0.0.matches(['.', '[']).count();
        earlier
            .filter(|earlier| depth(earlier) >= depth(&self))
            .unwrap_or(self)
    }

    /// Such as `lines[2].price`. It is empty for the value as a whole.
    pub fn path(&self) -> &str {
        self.0.0.strip_prefix('.').unwrap_or(&self.0.0)
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path() {
            "" => write!(formatter, "the value {}", self.0.1),
            path => write!(formatter, "the field `{path}` {}", self.0.1),
        }
    }
}

/// Foreign text, made fit for a message.
pub(super) fn shortened(text: &str) -> String {
    let (start, rest) = text.split_at(text.floor_char_boundary(QUOTED_BYTES));
    start.replace(char::is_control, "\u{fffd}") + if rest.is_empty() { "" } else { "…" }
}
