//! What is watched, and how the server is asked for it.

use bson::{RawArrayBuf, RawDocumentBuf, cstr, rawdoc};
use penstock_sdk::cdc::TableName;
use penstock_sdk::{Error, Result, code};

use crate::errors;
use crate::id::Id;
use crate::settings::{Images, Settings};
use crate::wire::Connection;

/// These have no change streams of their own.
const INTERNAL: [&str; 3] = ["admin", "config", "local"];

/// Begins the names of the server's own collections, which no stream shows.
const SYSTEM: &str = "system.";

#[derive(Clone, PartialEq)]
pub struct Watched {
    /// `None` is all of them, as is an empty list of collections.
    database: Option<String>,
    collections: Vec<String>,
}

#[derive(Clone)]
pub struct Scope {
    pub watched: Watched,
    pub images: Images,
    ignores_time_series: bool,
}

/// Where a stream begins.
pub enum Start<'a> {
    Now,
    AfterToken(String),
    AtTimeOf(&'a Id),
}

impl Watched {
    pub fn covers(&self, database: &str, collection: &str) -> bool {
        let is_listed = self.collections.iter().any(|name| name == collection);
        (self.database.as_ref()).is_none_or(|name| name == database)
            && (is_listed || self.collections.is_empty())
    }

    /// The database and then the collections, each ended by a NUL, which no name has.
    pub fn to_bytes(&self) -> Vec<u8> {
        let names = self.database.iter().chain(&self.collections);
        names.flat_map(|name| name.bytes().chain([0])).collect()
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let names = str::from_utf8(bytes).ok()?.split_terminator('\0');
        let mut names = names.map(str::to_owned);
        Some(Self {
            database: names.next(),
            collections: names.collect(),
        })
    }
}

impl Scope {
    /// `in_url` is the database in `url`, which may be there only to log in to.
    pub fn new(settings: &Settings, in_url: Option<&str>) -> Result<Self> {
        let in_url = in_url.filter(|name| *name != "admin");
        let database = settings.database.as_deref().or(in_url);
        if let Some(name) = database
            && (name.is_empty()
                || name.contains(['/', '\\', '.', ' ', '"', '$', '\0'])
                || INTERNAL.contains(&name))
        {
            let why = format!("{name:?} is not the name of a database that can be watched");
            return Err(Error::invalid_setting("database", why));
        }
        let refuse = |why: &str| Err(Error::invalid_setting("collections", why));
        let collections = match &settings.collections {
            Some(_) if database.is_none() => return refuse("it needs `database` too"),
            Some(names) if names.is_empty() => {
                return refuse("it is empty; leave it out to watch them all");
            }
            names => names.clone().unwrap_or_default(),
        };
        let is_bad = |name: &&String| {
            name.is_empty() || name.contains(['$', '\0']) || name.starts_with(SYSTEM)
        };
        if let Some(name) = collections.iter().find(is_bad) {
            return refuse(&format!("{name:?} cannot be watched"));
        }
        Ok(Self {
            watched: Watched {
                database: database.map(str::to_owned),
                collections,
            },
            images: settings.images,
            ignores_time_series: settings.ignore_time_series,
        })
    }

    /// The database that commands go to.
    pub fn database(&self) -> &str {
        self.watched.database.as_deref().unwrap_or("admin")
    }

    pub fn is_one_collection(&self) -> bool {
        self.watched.collections.len() == 1
    }

    /// The command that opens the stream. It gives a cursor and its position, and no event.
    pub fn aggregate(&self, start: Start<'_>) -> RawDocumentBuf {
        // With `required` the server would end the stream, and leave a handler no choice.
        let mut options = rawdoc! {
            "fullDocumentBeforeChange": "whenAvailable",
            "fullDocument": match self.images {
                Images::Auto | Images::Available | Images::Required => "whenAvailable",
                Images::Lookup => "updateLookup",
            },
        };
        match start {
            Start::Now => {}
            Start::AfterToken(token) => {
                options.append(cstr!("startAfter"), rawdoc! { "_data": token });
            }
            Start::AtTimeOf(id) => options.append(cstr!("startAtOperationTime"), id.time()),
        }
        if self.watched.database.is_none() {
            options.append(cstr!("allChangesForCluster"), true);
        }
        let mut stages = RawArrayBuf::new();
        stages.push(rawdoc! { "$changeStream": options });
        if self.watched.collections.len() > 1 {
            stages.push(rawdoc! { "$match": { "$or": [
                { "ns.coll": { "$in": self.names() } },
                { "to.coll": { "$in": self.names() } },
                { "operationType": "invalidate" },
            ] } });
        }
        stages.push(rawdoc! { "$changeStreamSplitLargeEvent": {} });
        let mut command = match &self.watched.collections[..] {
            [only] => rawdoc! { "aggregate": only.as_str() },
            _ => rawdoc! { "aggregate": 1 },
        };
        command.append(cstr!("pipeline"), stages);
        command.append(cstr!("cursor"), rawdoc! { "batchSize": 0 });
        command
    }

    /// Refuses a collection of which the stream would say nothing. A view has no data of its own,
    /// so it is at fault only if it is named.
    pub fn require_streams(&self, connection: &mut Connection) -> Result<()> {
        let (filter, advice) = match self.watched.collections.is_empty() {
            true if self.ignores_time_series => return Ok(()),
            true => (
                rawdoc! { "type": "timeseries" },
                "name the others in `collections`, or set `ignore_time_series = true`",
            ),
            false => (
                rawdoc! { "type": { "$in": ["timeseries", "view"] }, "name": { "$in": self.names() } },
                "take it out of `collections`",
            ),
        };
        for database in self.databases(connection)? {
            let mut found = match connection.query(&database, listing(filter.clone())) {
                Err(error) if errors::is(&error, errors::UNAUTHORIZED) => continue,
                found => found?,
            };
            if let Some(entry) = found.next_document() {
                let name = format!("{database}.{}", entry.get_str("name").unwrap_or_default());
                let kind = match entry.get_str("type") {
                    Ok("view") => "view",
                    _ => "time series",
                };
                let message = format!(
                    "{name:?} is a {kind}, for which the server gives no changes; {advice}"
                );
                return Err(Error::fatal(code::UNSUPPORTED, message));
            }
        }
        Ok(())
    }

    /// Those that are named count even before they exist. A view has no documents of its own.
    pub fn collections(&self, connection: &mut Connection) -> Result<Vec<TableName>> {
        let named = self.watched.collections.iter();
        let mut names = Vec::from_iter(named.map(|name| TableName::new(self.database(), name)));
        if names.is_empty() {
            for database in self.databases(connection)? {
                let list = listing(rawdoc! { "type": "collection" });
                let mut batch = connection.query(&database, list)?;
                loop {
                    for entry in batch.unread() {
                        let name = entry.get_str("name").map_err(errors::garbled)?;
                        names.push(TableName::new(&database, name));
                    }
                    if batch.cursor_id == 0 {
                        break;
                    }
                    let more = rawdoc! { "getMore": batch.cursor_id, "collection": "$cmd.listCollections" };
                    batch = connection.query(&database, more)?;
                }
            }
        }
        names.retain(|name| !name.table.starts_with(SYSTEM));
        names.sort();
        names.dedup();
        Ok(names)
    }

    fn databases(&self, connection: &mut Connection) -> Result<Vec<String>> {
        if let Some(only) = &self.watched.database {
            return Ok(vec![only.clone()]);
        }
        let list = rawdoc! { "listDatabases": 1, "nameOnly": true, "authorizedDatabases": true };
        let reply = connection.run("admin", list)?;
        let found = reply.get_array("databases").map_err(errors::garbled)?;
        let names =
            (found.into_iter()).filter_map(|it| it.ok()?.as_document()?.get_str("name").ok());
        let names = names.filter(|name| !INTERNAL.contains(name));
        Ok(names.map(str::to_owned).collect())
    }

    /// Warns of a named collection that will give nothing, or less than one might think.
    pub fn warn_of_gaps(&self, connection: &mut Connection) -> Result<()> {
        if self.watched.collections.is_empty() {
            return Ok(());
        }
        let command = rawdoc! {
            "listCollections": 1,
            "filter": { "name": { "$in": self.names() } },
        };
        let found = match connection.query(self.database(), command) {
            // A user may be allowed to watch, and nothing else.
            Err(error) if errors::is(&error, errors::UNAUTHORIZED) => return Ok(()),
            found => found?,
        };
        for name in &self.watched.collections {
            let entry =
                (found.unread()).find(|entry| entry.get_str("name").is_ok_and(|n| n == name));
            let keeps_images = entry.map(|entry| {
                let options = entry.get_document("options")?;
                (options.get_document("changeStreamPreAndPostImages")?).get_bool("enabled")
            });
            let full_name = format!("{}.{name}", self.database());
            match keeps_images {
                None => eprintln!("warning: the collection {full_name:?} does not exist yet"),
                Some(Ok(true)) => {}
                Some(_) if matches!(self.images, Images::Auto | Images::Lookup) => {}
                Some(_) => eprintln!(
                    "warning: the collection {full_name:?} keeps no images, so its updates have no \
                     `before` or `after`; turn on its `changeStreamPreAndPostImages`, or remove \
                     the setting `images`"
                ),
            }
        }
        Ok(())
    }

    fn names(&self) -> RawArrayBuf {
        self.watched
            .collections
            .iter()
            .map(String::as_str)
            .collect()
    }
}

/// In this form it needs no right.
fn listing(filter: RawDocumentBuf) -> RawDocumentBuf {
    rawdoc! { "listCollections": 1, "nameOnly": true, "authorizedCollections": true, "filter": filter }
}
