//! The setting `records`.

/// Far deeper than any array of records lies, and within what an id can say.
const MOST_NAMES: usize = 32;

/// A JSON Pointer (RFC 6901) to the array whose elements are the records.
#[derive(Clone, Default)]
pub struct Pointer {
    pub text: String,
    pub names: Vec<String>,
}

impl Pointer {
    pub fn parse(text: &str) -> Option<Pointer> {
        let mut names = text.split('/');
        names.next().filter(|first| first.is_empty())?;
        let unescape = |name: &str| name.replace("~1", "/").replace("~0", "~");
        let (text, names): (_, Vec<_>) = (text.to_owned(), names.map(unescape).collect());
        (names.len() <= MOST_NAMES).then_some(Pointer { text, names })
    }
}
