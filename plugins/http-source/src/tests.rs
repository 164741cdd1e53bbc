//! Walks a simulated API of each kind while it grows, with restarts between any two requests.

use fastrand::Rng;
use penstock_sdk::Result;
use serde_json::json;

use crate::answer::{Answer, Item};
use crate::settings::Settings;
use crate::since::{Since, Value};
use crate::walk::{Cursor, Place, Stage, Walk};

const PAGE: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Paging {
    Unpaged,
    Link,
    /// Only an empty page has no link.
    EndlessLink,
    Token,
    Page,
    /// A number beyond the end gets the last page.
    ClampedPage,
    Offset,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Filter {
    Off,
    From,
    After,
}

struct Run {
    paging: Paging,
    filter: Filter,
    is_newest_first: bool,
    /// The since-value of each record, whose index is its id.
    values: Vec<u64>,
    settings: Settings,
    cursor: Cursor,
    walk: Walk,
    delivered: Vec<u64>,
}

impl Run {
    fn new(paging: Paging, filter: Filter, is_newest_first: bool) -> Self {
        let settings = json!({
            "url": "",
            "since": (filter != Filter::Off).then_some("/at"),
            "page_param": matches!(paging, Paging::Page | Paging::ClampedPage).then_some("page"),
            "offset_param": (paging == Paging::Offset).then_some("offset"),
        });
        Self {
            paging,
            filter,
            is_newest_first,
            values: Vec::new(),
            settings: serde_json::from_value(settings).unwrap(),
            cursor: Cursor::default(),
            walk: Walk::default(),
            delivered: Vec::new(),
        }
    }

    fn answer(&self) -> Answer {
        let is_looking = self.walk.stage == Stage::LookBeyond;
        let asked = match is_looking && self.settings.page_param.is_none() {
            true => self.cursor.since.beyond(),
            false => self.cursor.since.asked.clone().map(|it| it.0),
        };
        let least = asked.map_or(0, |it| {
            it.parse::<u64>().unwrap() + u64::from(self.filter == Filter::After)
        });
        let mut ids = Vec::from_iter((0..self.values.len()).filter(|&id| self.values[id] >= least));
        if self.is_newest_first {
            ids.reverse();
        }
        let number = match &self.cursor.place {
            Place::First => 0,
            Place::Link(text) | Place::Token(text) => text.parse().unwrap(),
            Place::Beyond(passed) => *passed as usize,
        };
        let page = number + usize::from(is_looking);
        let start = match self.paging {
            Paging::Page => page * PAGE,
            Paging::ClampedPage => page.min(ids.len().saturating_sub(1) / PAGE) * PAGE,
            _ => number,
        };
        let item = |&id: &usize| Item {
            hash: id as u64,
            since: (self.filter != Filter::Off).then(|| Value(self.values[id].to_string())),
            has_id: true,
            ..Item::default()
        };
        let (end, text) = (start + PAGE, (start + PAGE).to_string());
        Answer {
            items: ids.iter().skip(start).take(PAGE).map(item).collect(),
            next: match self.paging {
                Paging::Link if end < ids.len() => Some(Place::Link(text)),
                Paging::EndlessLink if start < ids.len() => Some(Place::Link(text)),
                Paging::Token if end < ids.len() => Some(Place::Token(text)),
                _ => None,
            },
            has_more: None,
        }
    }

    fn request(&mut self) -> Result<bool> {
        let mut answer = self.answer();
        let has_caught_up = self
            .walk
            .step(&self.settings, &mut self.cursor, &mut answer)?;
        self.delivered.extend(answer.items.iter().map(|it| it.hash));
        self.cursor = serde_json::from_str(&serde_json::to_string(&self.cursor).unwrap()).unwrap();
        Ok(has_caught_up)
    }

    fn catch_up(&mut self) -> Result<()> {
        for _ in 0..1000 {
            if self.request()? {
                return Ok(());
            }
        }
        panic!("it never catches up");
    }

    fn grow(&mut self, count: usize, most_ties: usize, rng: &mut Rng) {
        for _ in 0..count {
            let last = self.values.last().copied().unwrap_or(7);
            let ties = self.values.iter().filter(|&&it| it == last).count();
            self.values
                .push(last + u64::from(ties >= most_ties || rng.u8(..4) == 0));
        }
    }
}

#[test]
fn each_record_comes_once_however_the_api_pages_and_grows() {
    use Paging::*;
    for paging in [Unpaged, Link, EndlessLink, Token, Page, ClampedPage, Offset] {
        for (filter, is_newest_first) in [
            (Filter::Off, false),
            (Filter::From, false),
            (Filter::After, false),
            (Filter::From, true),
            (Filter::After, true),
        ] {
            if paging == Unpaged && (filter == Filter::Off || is_newest_first) {
                continue;
            }
            for seed in 0..40 {
                let (mut run, mut rng) = (
                    Run::new(paging, filter, is_newest_first),
                    Rng::with_seed(seed),
                );
                let case = format!("{paging:?} {filter:?} {is_newest_first} {seed}");
                let most_ties = if paging == Unpaged {
                    PAGE - 1
                } else {
                    3 * PAGE
                };
                let mut has_caught_up = true;
                for _ in 0..60 {
                    // These hide that a page has filled up between two requests.
                    let is_blind =
                        paging == EndlessLink || (paging == ClampedPage && filter != Filter::Off);
                    if rng.u8(..3) == 0 && (has_caught_up || !is_blind) {
                        run.grow(rng.usize(..2 * PAGE), most_ties, &mut rng);
                    }
                    if rng.u8(..5) == 0 {
                        run.walk = Walk::default();
                    }
                    has_caught_up = run.request().expect(&case);
                }
                (0..2).for_each(|_| run.catch_up().expect(&case));
                if is_newest_first {
                    run.delivered.sort_unstable();
                }
                assert_eq!(
                    run.delivered,
                    Vec::from_iter(0..run.values.len() as u64),
                    "{case}"
                );
            }
        }
    }
}

#[test]
fn a_record_that_is_pushed_on_to_the_next_page_comes_once() {
    let mut run = Run::new(Paging::Link, Filter::From, true);
    run.values.extend(1..=8);
    run.request().unwrap();
    run.values.extend([9, 10]);
    run.catch_up().unwrap();
    assert_eq!(run.delivered, [7, 6, 5, 4, 3, 2, 1, 0, 9, 8]);
}

#[test]
fn more_ties_than_an_answer_holds_stop_the_source() {
    for filter in [Filter::From, Filter::After] {
        let mut run = Run::new(Paging::Unpaged, filter, false);
        run.values = [vec![1], vec![2; PAGE + 1], vec![3]].concat();
        let error = run.catch_up().unwrap_err();
        assert!(error.message.contains("5 records has one value"), "{error}");
        assert_eq!(run.delivered, [0, 1, 2, 3, 4, 5]);
    }
}

#[test]
fn a_list_that_grows_at_its_start_stops_the_source() {
    let mut run = Run::new(Paging::Link, Filter::Off, true);
    run.values.extend(1..=7);
    run.catch_up().unwrap();
    run.values.push(8);
    assert!(run.catch_up().unwrap_err().message.contains("set `since`"));
}

#[test]
fn values_compare_as_what_they_are_and_have_a_successor() {
    for (less, greater) in [
        ("9", "10"),
        ("9007199254740992", "9007199254740993"),
        ("9.5", "10.5"),
        ("2024-01-01T00:00:00Z", "2024-01-01T00:00:00.5Z"),
        ("2024-01-01T01:00:00+02:00", "2024-01-01T00:00:00Z"),
    ] {
        assert!(Value(less.into()) < Value(greater.into()), "{less}");
    }
    for (mark, beyond) in [
        ("9", "10"),
        ("2024-01-31", "2024-02-01"),
        ("2024-01-01 00:00:59", "2024-01-01 00:01:00"),
        (
            "2024-01-01T23:59:59.120+02:00",
            "2024-01-02T00:00:00.120+02:00",
        ),
    ] {
        let mut since = Since::default();
        (since.asked, since.mark) = (Some(Value(mark.into())), Some(Value(mark.into())));
        assert_eq!(since.beyond().unwrap(), beyond);
    }
}
