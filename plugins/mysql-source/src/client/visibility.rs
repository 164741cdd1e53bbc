//! Which of the log's transactions a query sees. A server logs a commit before it shows it, and
//! with semisynchronous replication it waits for a replica in between.

use std::thread::sleep;
use std::time::{Duration, Instant};

use penstock_sdk::Result;
use penstock_sdk::cdc::TableName;

use super::connection::{Client, pairs, text_literal};
use crate::gtid::GtidSet;

/// How long one turn waits for commits that are under way, and how often it looks.
const PATIENCE: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_millis(1);

/// How many events are listed to see what follows a place in the log.
const LOOKAHEAD: usize = 2000;

const START: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";

/// A line of `SHOW BINLOG EVENTS`.
struct Listed {
    position: u64,
    kind: String,
    info: String,
}

impl Client {
    /// Whether queries see all that was logged before a place. `gtids` are those, if it is known.
    pub fn shows(
        &mut self,
        is_mariadb: bool,
        (file, position): (&str, u32),
        gtids: Option<&GtidSet>,
    ) -> Result<bool> {
        let (started, mark) = (Instant::now(), self.mark_of(file, position)?);
        while started.elapsed() < PATIENCE {
            let is_shown = match gtids {
                _ if is_mariadb => self.view_mark()? >= mark,
                Some(gtids) => self.lacking_in_mysql(gtids)?.is_empty(),
                None => self.has_committed(file, position)?,
            };
            if is_shown {
                return Ok(true);
            }
            sleep(PAUSE);
        }
        Ok(false)
    }

    /// The [mark](crate::id::Place::mark) of the log's end.
    pub fn end_mark(&mut self) -> Result<u64> {
        let (file, position) = self.log_end()?;
        self.mark_of(&file, position)
    }

    /// Starts a transaction that sees the database as it is now.
    pub fn open_view(&mut self) -> Result<()> {
        self.query(START).map(drop)
    }

    /// The same, and gives a mark such that it sees just those changes to a table that come before.
    /// MySQL does not tell it, so there it is `None` if the table changed at about that time.
    pub fn open_view_of(&mut self, is_mariadb: bool, table: &TableName) -> Result<Option<u64>> {
        if is_mariadb {
            self.open_view()?;
            return self.view_mark().map(Some);
        }
        let (file, start) = self.log_end()?;
        if !self.shows(false, (&file, start), None)? {
            return Ok(None);
        }
        self.open_view()?;
        let (last_file, end) = self.log_end()?;
        let events = self.events_from(&file, start)?;
        let count = events.partition_point(|event| event.position < end.into());
        // The server shows a table map as `table_id: 7 (shop.orders)`, and any statement counts.
        let name = format!("({}.{})", table.database, table.table);
        let may_change = |event: &Listed| match &*event.kind {
            "Query" => !matches!(&*event.info, "BEGIN" | "COMMIT"),
            _ => event.info.contains(&name),
        };
        let is_clear = file == last_file && count < LOOKAHEAD;
        let is_clear = is_clear && !events[..count].iter().any(may_change);
        is_clear.then(|| self.mark_of(&file, end)).transpose()
    }

    /// MariaDB's place in the log for the transaction's view, or else for the last commit.
    fn view_mark(&mut self) -> Result<u64> {
        let status = self.query("SHOW STATUS LIKE 'Binlog\\_snapshot\\_%'")?;
        let mut values = pairs(&status).map(|(_, value)| value);
        let place = values
            .next()
            .zip(values.next().and_then(|it| it.parse().ok()));
        let (file, position) =
            place.ok_or_else(|| self.nonsense("it does not say what a transaction sees"))?;
        self.mark_of(file, position)
    }

    /// MySQL commits in the log's order, so the commits under way are the log's last. They are all
    /// behind a place if there are as many transactions behind it.
    fn has_committed(&mut self, file: &str, position: u32) -> Result<bool> {
        let later = self.events_from(file, position)?;
        // A file is closed once its transactions are committed.
        if later.iter().any(|event| event.kind == "Rotate") {
            return Ok(true);
        }
        let anonymous =
            self.query("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'")?;
        let anonymous = pairs(&anonymous).filter_map(|(_, count)| count.parse::<usize>().ok());
        let sql = "SELECT @@GLOBAL.gtid_owned, @@GLOBAL.binlog_order_commits";
        let commits = self.query(sql)?;
        let (owned, is_ordered) = pairs(&commits).next().unwrap_or_default();
        // Each GTID comes with its owner, as in `…:17#5`.
        let under_way = anonymous.sum::<usize>() + owned.matches('#').count();
        let begins = |event: &&Listed| is_ordered == "1" && event.kind.contains("Gtid");
        Ok(under_way <= later.iter().filter(begins).count())
    }

    fn events_from(&mut self, file: &str, position: u32) -> Result<Vec<Listed>> {
        let file = text_literal(file);
        let rows = self.query(&format!(
            "SHOW BINLOG EVENTS IN {file} FROM {position} LIMIT {LOOKAHEAD}"
        ))?;
        let listed = |row: Vec<String>| {
            let [_, position, kind, _, _, info] = row.try_into().ok()?;
            let position = position.parse().ok()?;
            Some(Listed {
                position,
                kind,
                info,
            })
        };
        let events: Option<_> = rows.into_iter().map(listed).collect();
        events.ok_or_else(|| self.nonsense("it lists events in another form"))
    }
}
