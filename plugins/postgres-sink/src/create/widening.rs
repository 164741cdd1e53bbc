//! Which types hold all the values of which others. Names are as `format_type` writes them.

/// The most decimal places that a time has, and has by default.
const SECOND_PLACES: i64 = 6;

/// A type's name without what is in its parentheses, and that.
struct Parts {
    base: String,
    size: Option<i64>,
    scale: i64,
}

/// Whether each value of `from` is one of `to`, and stays the same.
pub fn widens(from: &str, to: &str) -> bool {
    if let (Some(from), Some(to)) = (from.strip_suffix("[]"), to.strip_suffix("[]")) {
        return widens(from, to);
    }
    let (from, to) = (Parts::of(from), Parts::of(to));
    let is_as_long = to.size.is_none() || from.size.is_some() && from.size <= to.size;
    match (&*from.base, &*to.base) {
        (one, other) if one == other && (one.starts_with("time") || one == "interval") => {
            from.size.unwrap_or(SECOND_PLACES) <= to.size.unwrap_or(SECOND_PLACES)
        }
        ("numeric" | "smallint" | "integer" | "bigint", "numeric") if to.size.is_none() => true,
        ("numeric" | "smallint" | "integer" | "bigint", "numeric") => {
            from.scale <= to.scale && from.whole_digits() <= to.whole_digits()
        }
        ("smallint", "integer" | "bigint")
        | ("integer", "bigint")
        | ("smallint" | "integer" | "real", "double precision") => true,
        ("character" | "character varying" | "text", "character varying" | "text")
        | ("character", "character")
        | ("bit" | "bit varying", "bit varying") => is_as_long,
        (one, other) => one == other && from.size == to.size,
    }
}

impl Parts {
    fn of(name: &str) -> Self {
        let (before, rest) = name.split_once('(').unwrap_or((name, ""));
        let (numbers, after) = rest.split_once(')').unwrap_or_default();
        let mut numbers = numbers.split(',').map(|number| number.trim().parse().ok());
        Self {
            base: [before, after].concat(),
            size: numbers.next().flatten(),
            scale: numbers.next().flatten().unwrap_or(0),
        }
    }

    fn whole_digits(&self) -> i64 {
        match &*self.base {
            "smallint" => 5,
            "integer" => 10,
            "bigint" => 19,
            _ => self.size.map_or(i64::MAX, |size| size - self.scale),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::widens;

    #[test]
    fn a_type_widens_only_if_no_value_changes() {
        for chain in [
            "smallint < integer < bigint < numeric(19,0) < numeric(21,2) < numeric",
            "real < double precision",
            "character(3) < character(4) < character varying(4) < character varying(9) < text",
            "timestamp(0) with time zone < timestamp(3) with time zone < timestamp with time zone",
            "bit(3) < bit varying(3) < bit varying",
            "integer[] < numeric(12,2)[]",
        ] {
            let chain = Vec::from_iter(chain.split(" < ").enumerate());
            for (one, from) in &chain {
                for (other, to) in &chain {
                    assert_eq!(widens(from, to), one <= other, "{from} to {to}");
                }
            }
        }
        for (one, other) in [
            ("numeric(12,2)", "numeric(12,4)"),
            ("integer", "numeric(9,0)[]"),
            ("integer", "text"),
            ("bigint", "double precision"),
            ("bit(3)", "bit(4)"),
            ("timestamp without time zone", "timestamp with time zone"),
        ] {
            assert!(!widens(one, other) && !widens(other, one), "{one}, {other}");
        }
    }
}
