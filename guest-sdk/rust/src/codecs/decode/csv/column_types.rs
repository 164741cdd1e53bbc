//! Tells a row of names from a row of data, by how it compares with the rows below it.

/// Far from where counts and ids tend to be, and wide enough for any series of figures.
const YEARS: std::ops::RangeInclusive<u32> = 1800..=2100;

/// Names such as `q1` and `address2` have fewer digits than a code or a date.
const CODE_DIGITS: usize = 3;

/// Longer than any word that is spelt with the letters A to F.
const HASH_LENGTH: usize = 16;

/// Common ways to write that a value is missing, in any letter case.
const MISSING: [&str; 9] = ["", "-", "?", "\\N", "n/a", "na", "nan", "none", "null"];

#[derive(PartialEq)]
enum Shape {
    Missing,
    Text,
    Year,
    Integer,
    Decimal,
    Flag,
    /// Of a mailbox or a web page.
    Address,
    Hash,
    /// A date, an amount or an id, with `9` for each run of digits and `a` for each of letters.
    Code(String),
}

/// The rows below the one in question, by column.
pub struct Columns<'a> {
    rows: Vec<&'a [String]>,
    /// For each column that holds something other than text, the shapes of its cells.
    typed: Vec<Option<Vec<Shape>>>,
}

impl<'a> Columns<'a> {
    /// Leaves out the rows that are narrower than `width`.
    pub fn new(rows: impl Iterator<Item = &'a [String]>, width: usize) -> Columns<'a> {
        let rows: Vec<_> = rows.filter(|row| row.len() >= width).collect();
        let column = |index: usize| {
            let shapes = rows.iter().map(|row| Shape::of(&row[index]));
            let shapes: Vec<_> = shapes.filter(|shape| *shape != Shape::Missing).collect();
            let texts = shapes.iter().filter(|shape| **shape == Shape::Text).count();
            // One cell in ten may be dirty.
            (!shapes.is_empty() && 10 * texts <= shapes.len()).then_some(shapes)
        };
        let typed = (0..width).map(column).collect();
        Columns { rows, typed }
    }

    /// How many typed columns have text in `row`, which is how a header shows.
    pub fn named_by(&self, row: &[String]) -> usize {
        let shapes = self.typed_cells(row);
        shapes.filter(|shape| *shape == Shape::Text).count()
    }

    /// Whether `row` is plainly one more row of data.
    pub fn include(&self, row: &[String]) -> bool {
        let series = self.series(row);
        if self.rows.is_empty() {
            return row[..series].iter().any(|cell| {
                cell.starts_with(|first: char| first.is_ascii_digit())
                    && !matches!(Shape::of(cell), Shape::Text | Shape::Year)
            });
        }
        // A table's corner is often left empty, above the labels of its rows.
        let has_corner = row[0].is_empty() && self.rows.iter().all(|row| !row[0].is_empty());
        let is_alike = |index: usize| {
            let shape = Shape::of(&row[index]);
            let repeats = self.rows.iter().filter(|below| below[index] == row[index]);
            match &self.typed[index] {
                Some(shapes) => shapes.iter().any(|other| shape.is_like(other)),
                None => shape != Shape::Missing && repeats.count() > 1,
            }
        };
        !has_corner && self.named_by(row) == 0 && (0..series).any(is_alike)
    }

    /// Whether `row`, which is just below `header`, is plainly a second row of names, or of units.
    pub fn exclude(&self, row: &[String], header: &[String]) -> bool {
        let has_gap = header[1..self.typed.len()].iter().any(String::is_empty);
        let mut others = (row.iter().zip(&self.typed))
            .filter(|(_, typed)| typed.is_none())
            .peekable();
        let has_only_units = others.peek().is_some() && others.all(|(cell, _)| cell.is_empty());
        // One odd cell may be a mere bad value.
        let enough = if has_gap || has_only_units { 1 } else { 2 };
        self.rows.len() > 1
            && self.named_by(row) >= enough
            && (self.typed_cells(row)).all(|shape| matches!(shape, Shape::Text | Shape::Missing))
    }

    fn typed_cells(&self, row: &[String]) -> impl Iterator<Item = Shape> {
        (row.iter().zip(&self.typed))
            .filter(|(_, typed)| typed.is_some())
            .map(|(cell, _)| Shape::of(cell))
    }

    /// Where a series such as `1,2,3` begins that runs to the end of `row`, if the rows below have
    /// none there. Such numbers are names. Otherwise the width.
    fn series(&self, row: &[String]) -> usize {
        let width = self.typed.len();
        let numbers = row[..width].iter().rev().map_while(|cell| number(cell));
        let start = width - numbers.count();
        let is_series = |row: &[String]| {
            let numbers: Option<Vec<f64>> = row[start..width].iter().map(|it| number(it)).collect();
            match numbers.as_deref() {
                Some(&[a, b]) => (b - a).abs() == 1.0 && (start > 0 || a == 0.0),
                Some(all @ [_, _, _, ..]) => all.is_sorted_by(|a, b| a < b),
                _ => false,
            }
        };
        let alike = self.rows.iter().filter(|row| is_series(row)).count();
        match is_series(row) && 2 * alike <= self.rows.len() {
            true => start,
            false => width,
        }
    }
}

pub fn is_text(cell: &str) -> bool {
    Shape::of(cell) == Shape::Text
}

fn number(cell: &str) -> Option<f64> {
    let parsed = cell.trim().replace(',', ".").parse().ok();
    parsed.filter(|number: &f64| number.is_finite())
}

impl Shape {
    fn of(cell: &str) -> Shape {
        let cell = cell.trim();
        let is_one_of = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(cell));
        let digits = cell.bytes().filter(u8::is_ascii_digit).count();
        let is_hex = |byte: u8| byte.is_ascii_hexdigit() || byte == b'-';
        let is_address = cell.contains("://") || (cell.contains('@') && cell.contains('.'));
        if is_one_of(&MISSING) {
            Shape::Missing
        } else if is_one_of(&["true", "false"]) {
            Shape::Flag
        } else if cell.parse().is_ok_and(|year| YEARS.contains(&year)) {
            Shape::Year
        } else if digits > 0 && digits == cell.trim_start_matches(['+', '-']).len() {
            Shape::Integer
        } else if number(cell).is_some() {
            Shape::Decimal
        } else if is_address && !cell.contains(' ') {
            Shape::Address
        } else if cell.len() >= HASH_LENGTH && cell.bytes().all(is_hex) {
            Shape::Hash
        } else if digits >= CODE_DIGITS || (digits > 0 && !cell.contains(char::is_alphabetic)) {
            let class = |letter: char| match letter {
                '0'..='9' => '9',
                _ if letter.is_alphabetic() => 'a',
                _ => letter,
            };
            let mut mask: Vec<char> = cell.chars().map(class).collect();
            mask.dedup();
            Shape::Code(mask.into_iter().collect())
        } else {
            Shape::Text
        }
    }

    /// A year above other numbers is a name, while a number above years is one of them.
    fn is_like(&self, below: &Shape) -> bool {
        self == below || (*self == Shape::Integer && *below == Shape::Year)
    }
}
