//! Copies the database as it is at one moment, while others go on using it.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use penstock_core::{Error, code};
use rusqlite::{Connection, ErrorCode};

use crate::sqlite::checksum::{LARGE, LATER, SMALL};
use crate::sqlite::connection::{connection, database_path, has_traces, version};
use crate::sqlite::error::{explain, is_full};
use crate::sqlite::open;
use crate::store::blocking;
use crate::{StateFolder, Store, disk};

impl StateFolder {
    /// Makes `to` a state folder with all that this one holds now, and gives its size. The format
    /// stays as it is, so that a backup can come before an upgrade.
    pub async fn back_up(&self, to: &Path) -> Result<u64, Error> {
        let (folder, to) = (self.path.clone(), to.to_owned());
        blocking(move || back_up(&folder, &to)).await
    }
}

impl Store {
    /// Makes an empty folder a state folder with all that this one holds now.
    pub async fn copy_to(&self, folder: &Path) -> Result<(), Error> {
        let (connections, folder) = (self.0.clone(), folder.to_owned());
        blocking(move || {
            let copied = copy(&connections.reader.lock(), &database_path(&folder));
            copied.map_err(|error| explain(&folder, &error))
        })
        .await
    }
}

fn back_up(folder: &Path, to: &Path) -> Result<u64, Error> {
    let failed = |error: &dyn std::fmt::Display| {
        let what = format!("write a backup in {}", to.display());
        let usual = "Check that folder's permissions and free space";
        disk::cannot(&what, error, to, usual)
    };
    if has_traces(to) {
        let message = format!(
            "{} holds a state database already, and a backup never replaces one; name a new folder",
            to.display()
        );
        return Err(Error::fatal(code::INVALID_CONFIG, message));
    }
    let db = open::inspect(folder)?;
    let draft = open::draft(to).map_err(|error| failed(&error))?;
    copy(&db, &draft).map_err(|error| match error.sqlite_error_code() {
        code if is_full(&error) || code == Some(ErrorCode::CannotOpen) => failed(&error),
        _ => explain(folder, &error),
    })?;
    drop(db);
    // Damage must not wait to be found until the backup is needed.
    check(&draft).map_err(|error| explain(folder, &error))?;
    let publish = || -> io::Result<u64> {
        let size = draft.metadata()?.len();
        open::publish(draft, to)?;
        let parent = std::path::absolute(to)?.join("..");
        // A folder that we may not list is not one in which we have just made `to`.
        File::open(parent).map_or(Ok(()), |parent| parent.sync_all())?;
        Ok(size)
    };
    publish().map_err(|error| failed(&error))
}

fn copy(db: &Connection, to: &Path) -> rusqlite::Result<()> {
    // SQLite takes a name that begins with `file:` for a URI.
    let to = Path::new(".").join(to);
    let copied = db.execute("VACUUM INTO CAST(? AS TEXT)", [to.as_os_str().as_bytes()]);
    copied.map(drop)
}

fn check(path: &Path) -> rusqlite::Result<()> {
    let db = connection(path)?;
    let version @ 2.. = version(&db)? else {
        return Ok(());
    };
    let later = LATER.iter().filter(|it| it.0 <= version).map(|it| &it.1);
    (SMALL.iter().chain(&LARGE).chain(later)).try_for_each(|table| table.check_all(&db))
}
