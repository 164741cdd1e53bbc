//! Takes apart a date or time as people and programs write it, and guesses nothing.

const MONTHS: &str =
    "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";

/// Abbreviations that each stand for several zones in wide use.
const SHARED_ZONES: [&str; 8] = ["AMT", "AST", "BST", "CST", "ECT", "GST", "IST", "SST"];

#[derive(Clone, Debug, PartialEq)]
pub enum Zone {
    /// In seconds east of Greenwich.
    Offset(i32),
    /// For the server to look up.
    Named(String),
    /// The session's, which the server applies to a time that has none.
    Session(String),
    /// One of `SHARED_ZONES`.
    Shared,
}

#[derive(Clone, Copy)]
pub enum Part {
    /// One or two digits.
    Short(u32),
    /// More digits, which only a year has.
    Year(u32),
    Month(u32),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct TimeOfDay {
    pub seconds: u32,
    pub nanoseconds: u32,
    /// It has digits even beyond the nanoseconds.
    pub is_finer: bool,
}

#[derive(Default)]
pub struct TimeParts {
    /// Of the date, in their order.
    pub parts: Vec<Part>,
    pub is_bc: bool,
    pub time: Option<TimeOfDay>,
    pub zone: Option<Zone>,
}

impl TimeParts {
    pub fn parse(text: &str) -> Option<Self> {
        // ISO 8601 puts a plus before a long year.
        let (mut parsed, mut rest) = (Self::default(), text.strip_prefix('+').unwrap_or(text));
        while let Some(sign) = rest.chars().next() {
            let is_past_date = parsed.parts.len() == 3 || parsed.time.is_some();
            match sign {
                '0'..='9' => parsed.number(&mut rest)?,
                'a'..='z' | 'A'..='Z' => parsed.word(&mut rest)?,
                '+' | '-' if is_past_date => {
                    // `GMT+2` means what it says, though the server would turn its sign over.
                    let earlier = parsed.zone.replace(Zone::Offset(offset(&mut rest)?));
                    matches!(earlier, None | Some(Zone::Offset(0))).then_some(())?;
                }
                // The name of the zone whose offset came before.
                '(' | '[' if parsed.has_offset() && rest.ends_with([')', ']']) => break,
                '-' | '/' | '.' if !parsed.parts.is_empty() => rest = &rest[1..],
                _ if sign == ',' || sign.is_whitespace() => rest = &rest[sign.len_utf8()..],
                _ => return None,
            }
        }
        Some(parsed)
    }

    fn has_offset(&self) -> bool {
        matches!(self.zone, Some(Zone::Offset(_)))
    }

    fn number(&mut self, rest: &mut &str) -> Option<()> {
        let (before, run) = (*rest, digits(rest));
        if self.parts.is_empty() && [8, 14].contains(&run.len()) {
            let [year, month, day] = [0..4, 4..6, 6..8].map(|at| run[at].parse().ok());
            self.parts = vec![Part::Year(year?), Part::Short(month?), Part::Short(day?)];
            *rest = &before[8..];
        } else if self.parts.len() == 3 || run.len() <= 2 && rest.starts_with(':') {
            *rest = before;
            self.time.replace(time(rest)?).is_none().then_some(())?;
        } else {
            self.parts.push(match run.len() {
                ..=2 => Part::Short(run.parse().ok()?),
                _ => Part::Year(run.parse().ok()?),
            });
            // An ordinal, or the colon that a web server's log has after the year.
            let mut endings = ["st", "nd", "rd", "th", ":"].into_iter();
            *rest = (endings.find_map(|end| rest.strip_prefix(end))).unwrap_or(rest);
        }
        Some(())
    }

    fn word(&mut self, rest: &mut &str) -> Option<()> {
        let (before, word) = (*rest, take(rest, |sign| sign.is_ascii_alphabetic()));
        let lower = word.to_ascii_lowercase();
        let find = |names: &str| {
            let is_meant = |name: &str| word.len() >= 3 && name.starts_with(&lower);
            names.split(' ').position(is_meant)
        };
        match (&*lower, &mut self.time) {
            ("t" | "at" | "ad", _) => {}
            ("bc", _) => self.is_bc = true,
            ("am" | "pm", Some(time)) if time.seconds < 13 * 3600 => {
                time.seconds = time.seconds % (12 * 3600) + u32::from(lower == "pm") * 12 * 3600;
            }
            ("am" | "pm", _) => return None,
            ("z" | "ut" | "utc" | "gmt", _) => {
                self.zone.get_or_insert(Zone::Offset(0));
            }
            _ if find(MONTHS).is_some() => self.parts.push(Part::Month(find(MONTHS)? as u32 + 1)),
            _ if find(WEEKDAYS).is_some() => {}
            (_, None) if self.parts.len() < 3 => return None,
            _ => {
                *rest = before;
                let name = take(rest, |sign| !sign.is_whitespace());
                // Anything else would be read as a POSIX zone, whose sign is the other way round.
                (name == word || name.contains('/')).then_some(())?;
                let is_shared = |shared: &&str| shared.eq_ignore_ascii_case(name);
                match &self.zone {
                    Some(Zone::Offset(_)) => {}
                    Some(_) => return None,
                    None if SHARED_ZONES.iter().any(is_shared) => self.zone = Some(Zone::Shared),
                    None => self.zone = Some(Zone::Named(name.to_owned())),
                }
            }
        }
        Some(())
    }
}

impl Zone {
    /// As a setting gives it. An abbreviation would not follow daylight saving time.
    pub fn parse(mut text: &str) -> Option<Self> {
        if text.eq_ignore_ascii_case("utc") {
            Some(Self::Offset(0))
        } else if text.starts_with(['+', '-']) {
            let east = offset(&mut text)?;
            text.is_empty().then_some(Self::Offset(east))
        } else {
            text.contains('/').then(|| Self::Named(text.to_owned()))
        }
    }
}

fn time(rest: &mut &str) -> Option<TimeOfDay> {
    let (seconds, fields) = sexagesimal(rest)?;
    let mut fraction = "";
    if let [b'.' | b',', b'0'..=b'9', ..] = rest.as_bytes() {
        // Without seconds, this could be minutes and seconds.
        *rest = rest.get(1..).filter(|_| fields == 3)?;
        fraction = digits(rest).trim_end_matches('0');
    }
    let nine = fraction.bytes().chain([b'0'; 9]).take(9);
    (seconds <= 24 * 3600).then(|| TimeOfDay {
        seconds,
        nanoseconds: nine.fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')),
        is_finer: fraction.len() > 9,
    })
}

fn offset(rest: &mut &str) -> Option<i32> {
    let sign = if rest.starts_with('-') { -1 } else { 1 };
    *rest = &rest[1..];
    let (seconds, _) = sexagesimal(rest)?;
    (seconds < 16 * 3600).then_some(sign * seconds as i32)
}

/// Reads `h`, `h:mm`, `h:mm:ss`, `hhmm` or `hhmmss` as seconds, and counts its fields.
fn sexagesimal(rest: &mut &str) -> Option<(u32, usize)> {
    let run = digits(rest);
    let (mut fields, mut count) = (["0"; 3], 1);
    if [4, 6].contains(&run.len()) {
        count = run.len() / 2;
        (0..count).for_each(|at| fields[at] = &run[2 * at..][..2]);
    } else {
        fields[0] = run;
        while let Some(more) = rest.strip_prefix(':').filter(|_| count < 3) {
            *rest = more;
            fields[count] = digits(rest);
            count += 1;
        }
    }
    let [hours, minutes, seconds] = fields.map(|field| field.parse::<u8>().ok().map(u32::from));
    // A leap second runs into the next minute, as it does on the server.
    (minutes? < 60 && seconds? <= 60).then_some((hours? * 3600 + minutes? * 60 + seconds?, count))
}

fn digits<'a>(rest: &mut &'a str) -> &'a str {
    take(rest, |sign| sign.is_ascii_digit())
}

fn take<'a>(rest: &mut &'a str, is_wanted: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(|sign| !is_wanted(sign)).unwrap_or(rest.len()));
    taken
}
