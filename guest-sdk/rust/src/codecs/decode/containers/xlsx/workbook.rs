//! Checks a workbook, chooses its sheet and goes through the cells.
//!
//! The libraries' readers borrow what they read, so they live in an `async` function that pauses
//! after each piece.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, BufReader, Read};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};
use zip::ZipArchive;
use zip::result::ZipError;

use super::grid::Grid;
use crate::Size;
use crate::codecs::decode::codec::{Codec, Expansion, Flaw, Packed};
use crate::codecs::decode::input::Origin;

/// The shared strings and the styles are read at once, and stay in memory.
const LARGEST_TABLE: Size = Size(128 << 20);

/// What is done between two pauses.
const PIECE_BYTES: u64 = 1 << 20;
const PIECE_CELLS: u64 = 4096;

/// The most that WASI reads in one call.
const READ_BYTES: usize = 64 << 10;

type Workbook = Xlsx<BufReader<Packed>>;

/// With a warning, if there is one.
type Converted = Result<Option<String>, Flaw>;

pub struct Rows {
    work: Pin<Box<dyn Future<Output = Converted>>>,
    text: Rc<RefCell<Vec<u8>>>,
    warning: Option<String>,
}

impl Rows {
    pub fn new(file: Packed, sheet: Option<String>, expansion: Expansion) -> Rows {
        let text = Rc::<RefCell<_>>::default();
        let work = Box::pin(convert(file, sheet, expansion, text.clone()));
        Rows {
            work,
            text,
            warning: None,
        }
    }
}

impl Codec for Rows {
    fn next(&mut self, text: &mut Vec<u8>, _: usize) -> Result<bool, Flaw> {
        let poll = (self.work.as_mut()).poll(&mut Context::from_waker(Waker::noop()));
        *text = self.text.take();
        let Poll::Ready(outcome) = poll else {
            return Ok(true);
        };
        self.warning = outcome?;
        Ok(false)
    }

    fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    fn origin(&self) -> Origin {
        Origin::Sheet
    }
}

async fn pause() {
    let mut is_due = true;
    poll_fn(|_| match std::mem::take(&mut is_due) {
        true => Poll::Pending,
        false => Poll::Ready(()),
    })
    .await;
}

async fn convert(
    file: Packed,
    sheet: Option<String>,
    expansion: Expansion,
    text: Rc<RefCell<Vec<u8>>>,
) -> Converted {
    check(file.clone(), expansion).await?;
    let mut workbook =
        Xlsx::new(BufReader::with_capacity(READ_BYTES, file)).map_err(Flaw::damaged)?;
    let (Some(sheet), others) = choose(&mut workbook, sheet).await? else {
        return Ok(None);
    };
    let mut cells = (workbook.worksheet_cells_reader(&sheet)).map_err(Flaw::damaged)?;
    let (mut grid, mut count) = (Grid::default(), 0);
    while let Some(cell) = (cells.next_cell_with_formula_metadata()).map_err(Flaw::damaged)? {
        let is_formula = cell.formula.is_some();
        grid.add(cell.pos, cell.value, is_formula, &mut text.borrow_mut())?;
        count += 1;
        if count % PIECE_CELLS == 0 {
            pause().await;
        }
    }
    grid.finish(&mut text.borrow_mut());
    Ok((!others.is_empty()).then(|| format!(
        "the sheet {sheet:?} is read, and not {others:?}, which are hidden or have one value a row; set `sheet` to confirm or correct that"
    )))
}

/// Compares the sizes with the limits, and the checksums, which calamine stops short of.
async fn check(file: Packed, expansion: Expansion) -> Result<(), Flaw> {
    let size = file.size;
    let mut zip = ZipArchive::new(BufReader::new(file)).map_err(|error| match error {
        // The directory comes last.
        ZipError::InvalidArchive(_) => Flaw::Cut,
        ZipError::Io(error) => error.into(),
        other => Flaw::damaged(other),
    })?;
    let (mut parts, mut total, mut is_workbook) = (Vec::new(), 0_u64, false);
    for index in 0..zip.len() {
        let part = zip.by_index_raw(index).map_err(Flaw::damaged)?;
        let name = String::from_utf8_lossy(part.name_raw()).to_ascii_lowercase();
        is_workbook |= name.contains("workbook") && name.ends_with(".xml");
        if !(name.ends_with(".xml") || name.ends_with(".rels")) {
            continue;
        }
        total = total.saturating_add(part.size());
        expansion.check(size, total).map_err(Flaw::Refused)?;
        let is_table = name.ends_with("sharedstrings.xml") || name.ends_with("styles.xml");
        if is_table && part.size() > LARGEST_TABLE.0 {
            let why =
                format!("has over {LARGEST_TABLE} of shared strings or styles; save it as CSV");
            return Err(Flaw::Refused(why));
        }
        parts.push((index, part.size()));
    }
    if !is_workbook {
        let why = "is a zip archive, but no .xlsx workbook; unpack it, or save it as .xlsx or CSV";
        return Err(Flaw::Refused(why.into()));
    }
    for (index, size) in parts {
        let mut part = zip.by_index(index).map_err(Flaw::damaged)?.take(size + 1);
        let mut skip = || io::copy(&mut part.by_ref().take(PIECE_BYTES), &mut io::sink());
        while skip().map_err(Flaw::damaged)? == PIECE_BYTES {
            pause().await;
        }
        if part.limit() != 1 {
            return Err(Flaw::damaged("a part has another size than it states"));
        }
    }
    Ok(())
}

/// The sheet that the setting names, or else the only one with data, and those that are passed over.
async fn choose(
    workbook: &mut Workbook,
    wanted: Option<String>,
) -> Result<(Option<String>, Vec<String>), Flaw> {
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    if let Some(wanted) = wanted {
        let names: Vec<_> = sheets.into_iter().map(|sheet| sheet.name).collect();
        let why = format!("has no sheet {wanted:?}; set `sheet` to one of {names:?}");
        // A workbook cannot have names that differ in letter case alone.
        let found = (names.into_iter()).find(|name| name.to_lowercase() == wanted.to_lowercase());
        return Ok((Some(found.ok_or(Flaw::Ambiguous(why))?), Vec::new()));
    }
    let mut filled = Vec::new();
    for sheet in sheets {
        if let Some(is_table) = survey(workbook, &sheet.name).await? {
            filled.push((
                (sheet.visible == SheetVisible::Visible, is_table),
                sheet.name,
            ));
        }
    }
    let best = filled.iter().map(|(rank, _)| *rank).max();
    let (mut names, mut others) = (Vec::new(), Vec::new());
    for (rank, name) in filled {
        if Some(rank) == best {
            &mut names
        } else {
            &mut others
        }
        .push(name);
    }
    match &names[..] {
        [first, _, ..] => Err(Flaw::Ambiguous(format!(
            "has data on the sheets {names:?}; name the one to read, as in sheet = {first:?}"
        ))),
        _ => Ok((names.pop(), others)),
    }
}

/// Whether a sheet has a row of several values, which notes do not. Gives `None` if it is empty.
async fn survey(workbook: &mut Workbook, sheet: &str) -> Result<Option<bool>, Flaw> {
    let mut cells = (workbook.worksheet_cells_reader(sheet)).map_err(Flaw::damaged)?;
    let (mut last_row, mut count) = (None, 0);
    while let Some(cell) = cells.next_cell().map_err(Flaw::damaged)? {
        let (row, _) = cell.get_position();
        if *cell.get_value() != DataRef::Empty && last_row.replace(row) == Some(row) {
            return Ok(Some(true));
        }
        count += 1;
        if count % PIECE_CELLS == 0 {
            pause().await;
        }
    }
    Ok(last_row.map(|_| false))
}
