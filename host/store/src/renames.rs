//! Finds the state that a renamed pipeline file has left behind, and hands it over.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use penstock_core::Error;
use rusqlite::{Connection, Result, params};

use crate::Journal;
use crate::sqlite::checksum::PIPELINES;
use crate::sqlite::connection::{execute, rows};

/// Where a pipeline is written down, and what it joins.
#[derive(Clone)]
pub struct Home {
    /// Absolute.
    pub file: PathBuf,
    /// Equal for pipelines with the same source and sink.
    pub ends: String,
}

impl Journal {
    /// The pipelines that had this source and sink, and whose files are gone. There are none once
    /// this one has been settled with them.
    pub async fn predecessors(&self, home: &Home) -> Result<Vec<String>, Error> {
        let (id, Home { file, ends }) = (self.id, home.clone());
        let select = "SELECT name, file FROM pipelines WHERE ends = ?1 AND file IS NOT NULL AND
                      NOT EXISTS (SELECT * FROM pipelines WHERE id = ?2 AND ends = ?1) ORDER BY name";
        let is_gone = move |(_, old): &(String, Vec<u8>)| {
            let old = Path::new(OsStr::from_bytes(old));
            // The whole folder may have moved.
            let beside = file.with_file_name(old.file_name().unwrap_or_default());
            !old.exists() && !beside.exists()
        };
        let found = self.store().read(move |db| {
            let alike = rows(db, select, params![ends, id], |row| row.try_into())?;
            Ok(alike.into_iter().filter(is_gone).map(|it| it.0).collect())
        });
        found.await
    }

    pub async fn settle(&self, home: &Home) -> Result<(), Error> {
        let home = home.clone();
        self.write(move |db, id| set_home(db, id, &home)).await
    }

    /// Takes over all that `old` has saved. The two trade places, so nothing is deleted, and no
    /// two pipelines are ever known to servers by one name. `parts` are the suffixes of the other
    /// names under which a pipeline saves.
    pub async fn adopt(self, old: &str, parts: &[&str], home: &Home) -> Result<(), Error> {
        let store = self.store().clone();
        let mut pairs = vec![(Self::open(&store, old).await?, self.clone())];
        for part in parts {
            let open = async |name: &str| Self::open(&store, &format!("{name}/{part}")).await;
            pairs.push((open(old).await?, open(self.name()).await?));
        }
        let home = home.clone();
        let traded = store.write(move |db| {
            for (old, new) in &pairs {
                // Names are unique at every moment, and none that is in use has a NUL.
                rename(db, new.id, "\0")?;
                rename(db, old.id, new.name())?;
                rename(db, new.id, old.name())?;
            }
            let (old, new) = &pairs[0];
            db.execute("DELETE FROM reports WHERE pipeline = ?", [new.id])?;
            PIPELINES.amend(db, params![old.id], || set_home(db, old.id, &home))
        });
        traded.await
    }
}

fn set_home(db: &Connection, id: i64, Home { file, ends }: &Home) -> Result<()> {
    let update = "UPDATE pipelines SET file = ?, ends = ? WHERE id = ?";
    execute(db, update, params![file.as_os_str().as_bytes(), ends, id])
}

fn rename(db: &Connection, id: i64, name: &str) -> Result<()> {
    let update = "UPDATE pipelines SET known_as = ifnull(known_as, name), name = ? WHERE id = ?";
    PIPELINES.amend(db, params![id], || execute(db, update, params![name, id]))
}
