//! Makes each transaction that has records a file in `out`, with a number for its name.
//!
//! A line is a record's value, and after tabs the names of its headers and of its schema's fields.

use std::fs::{self, File};
use std::io::{BufWriter, Write as _};

use penstock_sdk::schema::Schemas;
use penstock_sdk::*;

const DRAFT: &str = "out/draft";

/// It appears when `prepare` has failed.
const FAILED: &str = "out/failed";

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Settings {
    /// Asks for long commits.
    long: Option<Period>,
    /// A long commit is due at so many records.
    due: Option<u64>,
    #[serde(default)]
    schemas: bool,
    /// Values, less their spaces, that are rejected.
    #[serde(default)]
    rejects: Vec<String>,
    /// A value that makes `flush` fail, with no word of which record it was.
    chokes_on: Option<String>,
    /// The first `prepare` with records fails.
    #[serde(default)]
    fails_once: bool,
    /// A `commit` with records takes effect, and then fails.
    #[serde(default)]
    loses_answer: bool,
}

struct Bundles {
    settings: Settings,
    schemas: Schemas,
    draft: Option<BufWriter<File>>,
    records: u64,
    is_choked: bool,
}

fn committed() -> u64 {
    let files = fs::read_dir("out").expect("`out` is granted").flatten();
    let numbers = files.filter_map(|file| file.file_name().to_str()?.parse().ok());
    numbers.max().unwrap_or(0)
}

fn number_in(token: &[u8]) -> Option<u64> {
    token.try_into().ok().map(u64::from_be_bytes)
}

impl Sink for Bundles {
    type Settings = Settings;

    fn open(settings: Settings, _: &Context) -> Result<Self> {
        Ok(Self {
            settings,
            schemas: Schemas::default(),
            draft: None,
            records: 0,
            is_choked: false,
        })
    }

    fn declare(&self) -> Declaration {
        let mut declaration = Declaration::appends().exclusive("bundles://out");
        if let Some(Period(interval)) = self.settings.long {
            declaration = declaration.long_commits(interval);
        }
        match self.settings.schemas {
            true => declaration.with_schemas(),
            false => declaration,
        }
    }

    fn write(&mut self, record: Record<'_>) -> Result<()> {
        let value = record.value().unwrap_or_default().trim_ascii();
        if (self.settings.rejects.iter()).any(|it| it.as_bytes() == value) {
            return Err(Error::bad_record(code::INVALID_RECORD, "it is rejected"));
        }
        self.is_choked |= self.settings.chokes_on.as_ref().map(String::as_bytes) == Some(value);
        let schema = self.schemas.of(record)?;
        let fields = schema.iter().flat_map(|it| &it.fields).map(|it| &*it.name);
        let mut line = value.to_vec();
        for name in record.headers().iter().map(|it| it.0).chain(fields) {
            write!(line, "\t{name}").unwrap();
        }
        line.push(b'\n');
        let create = || BufWriter::new(File::create(DRAFT).unwrap());
        let draft = self.draft.get_or_insert_with(create);
        draft.write_all(&line).unwrap();
        self.records += 1;
        Ok(())
    }

    fn end_batch(&mut self, _: &mut Batch<'_>) -> Result<()> {
        (self.draft.iter_mut()).for_each(|draft| draft.flush().unwrap());
        Ok(())
    }

    fn is_due(&self) -> bool {
        self.settings.due.is_some_and(|due| self.records >= due)
    }

    fn flush(&mut self) -> Result<()> {
        match self.is_choked {
            true => Err(Error::bad_record(code::INVALID_RECORD, "it choked")),
            false => Ok(()),
        }
    }
}

impl TransactionalSink for Bundles {
    fn prepare(&mut self) -> Result<Vec<u8>> {
        let has_records = self.draft.is_some();
        if has_records && self.settings.fails_once && File::create_new(FAILED).is_ok() {
            return Err(Error::transient(code::UNAVAILABLE, "only this once"));
        }
        Ok((committed() + u64::from(has_records)).to_be_bytes().into())
    }

    fn commit(&mut self) -> Result<()> {
        self.records = 0;
        if self.draft.take().is_some() {
            fs::rename(DRAFT, format!("out/{}", committed() + 1)).unwrap();
            assert!(!self.settings.loses_answer, "the answer is lost");
        }
        Ok(())
    }

    fn abort(&mut self) -> Result<()> {
        (self.draft, self.records, self.is_choked) = Default::default();
        let _ = fs::remove_file(DRAFT);
        Ok(())
    }

    fn recover(&mut self, token: &[u8]) -> Result<bool> {
        if self.settings.loses_answer && committed() > 0 {
            return Err(Error::invalid_config("it cannot tell"));
        }
        let number = number_in(token).ok_or_else(|| Error::fatal("foreign-token", "not ours"))?;
        self.abort()?;
        self.verify(token).map(|()| number == committed())
    }

    fn verify(&mut self, token: &[u8]) -> Result<()> {
        match number_in(token).is_some_and(|number| number < committed()) {
            true => Err(Error::fatal(code::HISTORY_LOST, "there are later files")),
            false => Ok(()),
        }
    }
}

export_transactional_sink!(Bundles);
