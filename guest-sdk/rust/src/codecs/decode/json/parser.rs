//! Finds the records in JSON as it streams by, and holds no more of it than one record.
//!
//! Offsets count code units, each of which the parser sees as one byte.

use std::ops::Range;

use super::pointer::Pointer;
use super::recovery::{Broken, LOOKAHEAD};
use super::skim::{Skim, Skimmed};
use crate::json::scan_start;

/// No name of a member comes near this.
const LONGEST_NAME: usize = 64 << 10;

pub struct Parser {
    /// Everything before this has been looked at.
    at: u64,
    line: u64,
    /// How many arrays and objects are open around the records.
    depth: usize,
    state: State,
    /// A longer record is not held.
    longest: u64,
}

enum State {
    /// Before a record, or outside any array before a document.
    Between,
    Comment,
    Element(Element),
    /// Before the value that this many of the pointer's names lead to.
    Enter(usize),
    /// Inside that value, before a member.
    Member(Place),
    /// Inside a member that the pointer does not name, which comes before this place.
    Pass(Skim, Place),
    /// Behind the array, in the rest of its document.
    Leave(Skim),
}

#[derive(Clone, Copy)]
struct Place {
    level: usize,
    /// Absent in an object.
    index: Option<usize>,
}

struct Element {
    start: u64,
    line: u64,
    skim: Skim,
    /// Once it has turned out to be broken, how much of it was sound.
    sound: Option<u64>,
}

/// What should be a record.
pub struct Value {
    pub span: Range<u64>,
    pub line: u64,
    pub breaks: u64,
    pub depth: usize,
    /// Once it is known to be valid, whether it has white space between its tokens.
    pub has_space: Option<bool>,
}

/// Why there is no next record. Each has a line.
pub enum Stop {
    NeedMore,
    Cut(u64),
    /// There is no telling where the next record starts.
    Broken(u64),
    /// The pointer leads to no array.
    NoArray(u64),
}

/// The text from [`Parser::held`] on.
pub struct Text<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
    /// Nothing will ever follow.
    pub is_last: bool,
    pub pointer: Option<&'a Pointer>,
    /// Gives a part as it is written.
    pub decode: &'a dyn Fn(Range<u64>) -> String,
}

impl Text<'_> {
    #[inline]
    fn from(&self, offset: u64) -> &[u8] {
        &self.bytes[(offset - self.start) as usize..]
    }
}

impl Parser {
    pub fn new(at: u64, line: u64, depth: usize, longest: u64) -> Parser {
        Parser {
            at,
            line,
            depth,
            state: State::Between,
            longest,
        }
    }

    /// The offset from which the text is still needed.
    #[inline]
    pub fn held(&self) -> u64 {
        self.pending()
            .map_or(self.at, |start| match self.at - start {
                length if length > self.longest => self.at,
                _ => start,
            })
    }

    /// Where the record starts that has not ended yet.
    #[inline]
    pub fn pending(&self) -> Option<u64> {
        match &self.state {
            State::Element(element) => Some(element.start),
            _ => None,
        }
    }

    /// Whether the input may end here.
    pub fn is_outside(&self) -> bool {
        self.depth == 0 && matches!(self.state, State::Between | State::Comment)
    }

    pub fn next(&mut self, text: &Text) -> Result<Value, Stop> {
        loop {
            let rest = text.from(self.at);
            let step = match &mut self.state {
                State::Between => self.between(rest, text),
                State::Element(_) => self.element(text).map(Some),
                _ => self.look_for_array(rest, text).map(|()| None),
            };
            match step {
                Ok(Some(value)) => return Ok(value),
                Ok(None) => {}
                Err(Stop::NeedMore) if text.is_last && !self.is_outside() => {
                    return Err(Stop::Cut(self.line));
                }
                Err(stop) => return Err(stop),
            }
        }
    }

    fn advance(&mut self, passed: &[u8]) {
        self.at += passed.len() as u64;
        self.line += line_ends(passed);
    }

    /// Passes over white space and commas. A missing or doubled comma hides no record. The bytes
    /// of a byte-order mark, which each of several joined files may bring, start no value either.
    #[inline]
    fn skip_gap<'a>(&mut self, mut rest: &'a [u8]) -> Result<&'a [u8], Stop> {
        while let [byte @ (..=b' ' | b',' | 0xef | 0xbb | 0xbf), behind @ ..] = rest {
            (self.at, rest) = (self.at + 1, behind);
            self.line += u64::from(*byte == b'\n');
        }
        Some(rest).filter(|it| !it.is_empty()).ok_or(Stop::NeedMore)
    }

    #[inline]
    fn between(&mut self, rest: &[u8], text: &Text) -> Result<Option<Value>, Stop> {
        let rest = self.skip_gap(rest)?;
        self.state = match (rest, self.depth) {
            ([b'/'], _) if !text.is_last => return Err(Stop::NeedMore),
            ([b'/', b'/', ..] | [b'#' | b'`', ..], 0) => State::Comment,
            (_, 0) if text.pointer.is_some() => State::Enter(0),
            ([b'[', ..], 0) | ([b']', ..], 1) => {
                (self.at, self.depth) = (self.at + 1, 1 - self.depth);
                State::Between
            }
            ([b']', ..], 2..) => State::Leave(Skim::inside(std::mem::take(&mut self.depth))),
            _ => match scan_start(rest).filter(|&(length, _)| is_whole(rest, length)) {
                Some((length, has_space)) => {
                    let (start, line) = (self.at, self.line);
                    self.at += length as u64;
                    if has_space {
                        self.line += line_ends(&rest[..length]);
                    }
                    return Ok(Some(self.value(start, line, Some(has_space))));
                }
                None => State::Element(Element {
                    start: self.at,
                    line: self.line,
                    skim: Skim::default(),
                    sound: None,
                }),
            },
        };
        Ok(None)
    }

    #[inline]
    fn value(&self, start: u64, line: u64, has_space: Option<bool>) -> Value {
        Value {
            span: start..self.at,
            line,
            breaks: self.line - line,
            depth: self.depth,
            has_space,
        }
    }

    /// Goes on with a record that is invalid, or that was not all there at once.
    fn element(&mut self, text: &Text) -> Result<Value, Stop> {
        let State::Element(element) = &mut self.state else {
            unreachable!("it is called in that state");
        };
        let (start, line, rest) = (element.start, element.line, text.from(self.at));
        let skimmed = (element.sound).map_or_else(|| element.skim.run(rest), Skimmed::Broken);
        match skimmed {
            Skimmed::Ended(length) => self.advance(&rest[..length]),
            Skimmed::NeedMore if text.is_last && element.skim.may_end() && self.depth == 0 => {
                self.advance(rest);
            }
            Skimmed::NeedMore => {
                self.advance(rest);
                return Err(Stop::NeedMore);
            }
            Skimmed::Broken(sound) if sound > self.longest || start < text.start => {
                return Err(Stop::Broken(line));
            }
            Skimmed::Broken(sound) => {
                element.sound = Some(sound);
                let broken = Broken {
                    text: text.from(start),
                    depth: self.depth,
                    is_last: text.is_last,
                };
                let is_all = text.is_last || broken.text.len() > self.longest as usize + LOOKAHEAD;
                let stop = if is_all {
                    Stop::Broken(line)
                } else {
                    Stop::NeedMore
                };
                let length = broken.length(sound as usize).ok_or(stop)?;
                (self.at, self.line) = (start, line);
                self.advance(&broken.text[..length]);
            }
        }
        self.state = State::Between;
        Ok(self.value(start, line, None))
    }

    /// Takes a step through what is no record.
    fn look_for_array(&mut self, rest: &[u8], text: &Text) -> Result<(), Stop> {
        let names = text.pointer.map_or(&[][..], |pointer| &pointer.names);
        let (skimmed, next) = match &mut self.state {
            State::Pass(skim, place) => (skim.run(rest), State::Member(*place)),
            State::Leave(skim) => (skim.run(rest), State::Between),
            &mut State::Enter(level) => return self.enter(rest, level, level == names.len()),
            &mut State::Member(place) => {
                return self.member(rest, place, &names[place.level], text);
            }
            _ => {
                let end = memchr::memchr2(b'\r', b'\n', rest);
                let skimmed = end.map_or(Skimmed::NeedMore, Skimmed::Ended);
                (skimmed, State::Between)
            }
        };
        match skimmed {
            Skimmed::Ended(length) => self.advance(&rest[..length]),
            Skimmed::Broken(_) => return Err(Stop::Broken(self.line)),
            Skimmed::NeedMore => {
                self.advance(rest);
                return Err(Stop::NeedMore);
            }
        }
        self.state = next;
        Ok(())
    }

    fn enter(&mut self, rest: &[u8], level: usize, is_target: bool) -> Result<(), Stop> {
        let member = |index| State::Member(Place { level, index });
        self.state = match self.skip_gap(rest)?[0] {
            b'[' if is_target => {
                self.depth = level + 1;
                State::Between
            }
            // Some languages write an empty array as null.
            b'n' if is_target && level > 0 => State::Leave(Skim::inside(level)),
            b'[' => member(Some(0)),
            b'{' if !is_target => member(None),
            _ => return Err(Stop::NoArray(self.line)),
        };
        self.at += 1;
        Ok(())
    }

    fn member(&mut self, rest: &[u8], place: Place, wanted: &str, text: &Text) -> Result<(), Stop> {
        let rest = self.skip_gap(rest)?;
        let is_wanted = match (rest[0], place.index) {
            (b'}' | b']', _) => return Err(Stop::NoArray(self.line)),
            (_, Some(index)) => wanted == index.to_string(),
            (first, None) => {
                let name = scan_start(rest).map_or(rest.len(), |(length, _)| length);
                let behind = match rest[name..].trim_ascii_start() {
                    [b':', behind @ ..] if first == b'"' => behind,
                    [] if first == b'"' && rest.len() < LONGEST_NAME => return Err(Stop::NeedMore),
                    _ => return Err(Stop::Broken(self.line)),
                };
                let name = (text.decode)(self.at..self.at + name as u64);
                self.advance(&rest[..rest.len() - behind.len()]);
                serde_json::from_str::<String>(&name).is_ok_and(|name| name == wanted)
            }
        };
        let index = place.index.map(|index| index + 1);
        self.state = match is_wanted {
            true => State::Enter(place.level + 1),
            false => State::Pass(Skim::default(), Place { index, ..place }),
        };
        Ok(())
    }
}

/// A scalar may go on, as `12` does in `12x`, so what follows has to end it.
#[inline]
fn is_whole(text: &[u8], length: usize) -> bool {
    matches!(text[0], b'{' | b'[') || matches!(text.get(length), Some(b',' | b']' | b'\r' | b'\n'))
}

fn line_ends(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}
