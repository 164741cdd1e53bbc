//! The settings, and what is made of them.

use std::ops::RangeInclusive;
use std::time::Duration;

use penstock_sdk::cdc::{self, Start, TableFilter, TableName};
use penstock_sdk::{Context, Error, Purpose, Result, Size, connection};
use postgres_client::{Client, Name};
use xxhash_rust::xxh3::xxh3_64;

/// The most is half of what PostgreSQL or the host takes in one piece.
const RECORD_LIMITS: RangeInclusive<Size> = Size(1 << 10)..=Size(512 << 20);

/// `postgres-sink` keeps its notes there by default.
const COMMIT_TABLES: &str = "*.penstock_commits";

/// Ends the name of the publication for tables with no replica identity.
const INSERTS: &str = "_inserts";

/// PostgreSQL's limit on a name.
const MAX_NAME_BYTES: usize = 63;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The database, as in "postgres://user@host:5432/database".
    pub url: String,
    /// The user's password.
    password: Option<String>,
    /// The tables to read, written as in SQL, in which `*` stands for any text: ["public.*"]. By
    /// default all, or those of `publication`.
    tables: Option<Vec<String>>,
    /// Tables to leave out, written in the same way.
    #[serde(default)]
    exclude: Vec<String>,
    /// Where the first run begins.
    #[serde(default)]
    start: Start,
    /// The replication slot, which is made if it is not there. By default `penstock_PIPELINE_DATABASE`.
    slot: Option<String>,
    /// The publication. One that is there is used as it is. By default it has the slot's name.
    publication: Option<String>,
    /// Take no new snapshot of a table when one of its partitions is dropped, detached or truncated.
    #[serde(default)]
    keep_removed_partitions: bool,
    /// A change whose JSON is longer than this fails.
    #[serde(default = "max_record_bytes")]
    max_record_bytes: Size,
    #[serde(flatten)]
    cdc: cdc::Settings,
    #[serde(flatten)]
    connection: connection::Settings,
}

/// A record this large, with its copies, fits the default `limits.memory`.
fn max_record_bytes() -> Size {
    Size(32 << 20)
}

pub struct Config {
    pub filter: TableFilter,
    /// The entries of `tables` that have no wildcard.
    pub named: Vec<TableName>,
    /// `publication` is set, and `tables` is not.
    pub follows_publication: bool,
    pub start: Start,
    pub database: String,
    pub slot: String,
    pub is_slot_given: bool,
    /// The one for all changes, and the one for inserts and truncations alone.
    pub publications: [String; 2],
    pub keeps_removed_partitions: bool,
    pub max_record_bytes: usize,
    pub cdc: cdc::Settings,
    pub timeout: Duration,
    pub instance: String,
    /// `penstock try` has a temporary slot, and leaves nothing behind.
    pub is_trial: bool,
}

impl Settings {
    pub fn connect(self, context: &Context) -> Result<(Config, Client)> {
        let (filter, named) = self.selection()?;
        self.check_limits()?;
        let password = self.password.as_deref();
        let mut client = Client::connect(&self.url, password, &self.connection, context)?;
        let database = client.query("SELECT current_database()", &[])?.row();
        let is_trial = context.purpose() == Purpose::Trial;
        let given = self.slot.filter(|_| !is_trial);
        let is_slot_given = given.is_some();
        let slot = given.unwrap_or_else(|| slot_name(&context.pipeline, database.text(0)));
        let follows_publication = self.publication.is_some() && self.tables.is_none();
        let publication = self.publication.unwrap_or_else(|| slot.clone());
        let for_inserts = shorten(&publication, MAX_NAME_BYTES - INSERTS.len()) + INSERTS;
        let config = Config {
            filter,
            named,
            follows_publication,
            start: self.start,
            database: database.text(0).to_owned(),
            slot,
            is_slot_given,
            publications: [publication, for_inserts],
            keeps_removed_partitions: self.keep_removed_partitions,
            max_record_bytes: self.max_record_bytes.as_usize(),
            cdc: self.cdc,
            timeout: self.connection.timeout.0,
            instance: context.instance.clone(),
            is_trial,
        };
        Ok((config, client))
    }

    fn check_limits(&self) -> Result<()> {
        let fits = |name: &str| (1..=MAX_NAME_BYTES).contains(&name.len());
        if (self.slot.as_ref()).is_some_and(|it| !fits(it) || !it.chars().all(suits_slot)) {
            let why = "it takes 1 to 63 lower-case letters, digits and underscores";
            return Err(Error::invalid_setting("slot", why));
        }
        if (self.publication.as_ref()).is_some_and(|it| !fits(it) || it.contains('\0')) {
            let why = "it takes a name of 1 to 63 bytes, with no quotes around it";
            return Err(Error::invalid_setting("publication", why));
        }
        if !RECORD_LIMITS.contains(&self.max_record_bytes) {
            let (least, most) = RECORD_LIMITS.into_inner();
            let why = format!("it must be from {least} to {most}");
            return Err(Error::invalid_setting("max_record_bytes", why));
        }
        Ok(())
    }

    fn selection(&self) -> Result<(TableFilter, Vec<TableName>)> {
        let parse = |setting, texts: &[String]| -> Result<Vec<TableName>> {
            let name = |Name { schema, table }| {
                TableName::new(schema.unwrap_or_else(|| "public".into()), table)
            };
            (texts
                .iter()
                .map(|text| Name::parse(setting, text).map(name)))
            .collect()
        };
        let pattern = |name: &TableName| format!("{}.{}", name.database, name.table);
        let mut tables = parse("tables", self.tables.as_deref().unwrap_or(&["*.*".into()]))?;
        let mut exclude = Vec::from_iter(parse("exclude", &self.exclude)?.iter().map(pattern));
        // A table whose name has capitals must not be read for want of quotes.
        exclude.extend(self.exclude.iter().filter(|it| !it.contains('"')).cloned());
        exclude.push(COMMIT_TABLES.into());
        let include = Vec::from_iter(tables.iter().map(pattern));
        let filter = TableFilter::new(Some(&include), &exclude, Some("public"), &[])?;
        tables.retain(|name| !pattern(name).contains('*'));
        Ok((filter, tables))
    }
}

impl Config {
    /// The server sends bytes as hex, and an update may have the row twice.
    pub fn max_message_bytes(&self) -> usize {
        2 * self.max_record_bytes
    }
}

/// Slots belong to the whole server, so the name has the database in it.
pub fn slot_name(pipeline: &str, database: &str) -> String {
    let name = format!("penstock_{pipeline}_{database}").to_ascii_lowercase();
    shorten(&name.replace(|it| !suits_slot(it), "_"), MAX_NAME_BYTES)
}

fn suits_slot(character: char) -> bool {
    matches!(character, 'a'..='z' | '0'..='9' | '_')
}

/// A hash keeps long names apart.
fn shorten(name: &str, most: usize) -> String {
    if name.len() <= most {
        return name.to_owned();
    }
    let hash = format!("_{:08x}", xxh3_64(name.as_bytes()) as u32);
    name[..name.floor_char_boundary(most - hash.len())].to_owned() + &hash
}
