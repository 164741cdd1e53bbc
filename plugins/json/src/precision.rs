//! Finds the numbers that parsing would round: those that are no 64-bit integer, and no float's
//! shortest spelling.

/// Every decimal with fewer characters than this is some float's shortest spelling.
const SHORTEST_LONG: usize = 16;

/// From here on, every float is a whole number.
const WHOLE: f64 = (1u64 << 52) as f64;

pub struct Long<'a> {
    start: usize,
    pub text: &'a str,
    nearest: f64,
}

impl Long<'_> {
    /// Whether its neighbours say nothing of it: they are whole, and multiples of what it is not.
    pub fn is_beyond_floats(&self, schema_divides: bool) -> bool {
        self.nearest.abs() >= WHOLE && (schema_divides || self.text.contains('.'))
    }
}

/// `json` has sound syntax.
pub fn long_numbers(json: &str) -> impl Iterator<Item = Long<'_>> {
    let (mut in_string, mut escaped) = (false, false);
    let separates = move |character: char| {
        in_string ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        in_string || !matches!(character, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')
    };
    let starts = json.split(separates).scan(0, |next, text| {
        let start = *next;
        let rest = &json[start + text.len()..];
        *next += text.len() + rest.chars().next().map_or(0, char::len_utf8);
        Some((start, text))
    });
    starts.filter_map(|(start, text)| {
        let may_be_long = text.len() >= SHORTEST_LONG || text.contains(['e', 'E']);
        if !may_be_long || text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok() {
            return None;
        }
        let nearest: f64 = text.parse().ok()?;
        let is_long = nearest.is_finite() && digits(text) != digits(&format!("{nearest:e}"));
        is_long.then_some(Long {
            start,
            text,
            nearest,
        })
    })
}

/// `json`, with each long number moved to a float beside the nearest.
pub fn rounded(json: &str, step: fn(f64) -> f64) -> String {
    let (mut out, mut copied) = (String::new(), 0);
    for long in long_numbers(json) {
        out += &format!("{}{:e}", &json[copied..long.start], step(long.nearest));
        copied = long.start + long.text.len();
    }
    out + &json[copied..]
}

/// The significant ones.
fn digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa
        .replace(['-', '.'], "")
        .trim_matches('0')
        .to_owned()
}
