//! What an audit asks about the rows behind a position.

use penstock_sdk::Result;
use postgres_client::{Client, Request};

use crate::audit::Version;
use crate::query::{Filter, hash, request};
use crate::scan::{Scan, Tally};

impl Scan {
    /// The id of the last row up to `bound`, or of the one that lies `offset` rows before that.
    pub fn back_from(
        &self,
        client: &mut Client,
        bound: &[u8],
        offset: u64,
    ) -> Result<Option<Vec<u8>>> {
        self.last(client, &self.up_to(bound), offset)
    }

    pub fn tally(&self, client: &mut Client, after: &[u8], through: &[u8]) -> Result<Tally> {
        let mut filter = self.up_to(through);
        filter.compare_id(&self.keys.cursor, ">", after);
        let output = format!(
            "count(*) || ' ' || coalesce(sum({}), 0)",
            hash(&self.keys.cursor)
        );
        let text = self.select(client, &output, &filter)?.unwrap_or_default();
        let (rows, checksum) = text.split_once(' ').unwrap_or_default();
        Ok(Tally {
            rows: rows.parse().unwrap_or_default(),
            checksum: checksum.parse().unwrap_or_default(),
        })
    }

    pub fn version(&self, client: &mut Client, id: &[u8]) -> Result<Option<Version>> {
        let mut filter = self.filter();
        filter.compare_id(&self.keys.cursor, "=", id);
        let found = self.select(
            client,
            "t.xmin::text || ' ' || hashtext(ROW(t.*)::text)",
            &filter,
        )?;
        Ok(found.and_then(|text| {
            let (xmin, hash) = text.split_once(' ')?;
            Some(Version {
                id: id.into(),
                xmin: xmin.parse().ok()?,
                hash: hash.parse().ok()?,
            })
        }))
    }

    /// Whether a row up to `bound` was written before the transaction `xid`. So was one that an
    /// ALTER TABLE has copied, which leaves its own transaction's id on the row and on the column.
    pub fn has_older(&self, client: &mut Client, bound: &[u8], xid: u32) -> Result<bool> {
        let mut filter = self.up_to(bound);
        filter.0 += &format!(
            " AND (age(t.xmin) NOT BETWEEN 0 AND age('{xid}'::xid) OR t.xmin IN \
             (SELECT a.xmin FROM pg_attribute a WHERE a.attrelid = {} AND a.attnum > 0))",
            self.storage.oid
        );
        Ok(self.select(client, "''", &filter)?.is_some())
    }

    /// For a cursor that is an integer.
    pub fn begins_at_one(&self, client: &mut Client) -> Result<bool> {
        let mut filter = self.filter();
        filter.0 += &format!(" AND {} = 1", self.first().sql());
        Ok(self.select(client, "''", &filter)?.is_some())
    }

    /// Later than that of any row that is visible now.
    pub fn next_xid(&self, client: &mut Client) -> Result<u32> {
        let sql = "SELECT txid_snapshot_xmax(txid_current_snapshot()) % 4294967296";
        let row = client.ask(Request::default().run(sql, &[]))?.rows.pop();
        Ok(row
            .and_then(|row| row.text(0).parse().ok())
            .unwrap_or_default())
    }

    /// `output` is text, of the first row that passes.
    pub fn select(
        &self,
        client: &mut Client,
        output: &str,
        filter: &Filter,
    ) -> Result<Option<String>> {
        let sql = format!(
            "SELECT {output} FROM {} WHERE {} LIMIT 1",
            self.from, filter.0
        );
        let mut request = request(client);
        let row = client.ask(request.run_binary(&sql, &filter.1))?.rows.pop();
        Ok(row.map(|row| row.text(0).to_owned()))
    }

    fn up_to(&self, bound: &[u8]) -> Filter {
        let mut filter = self.filter();
        match bound == crate::id::START {
            true => filter.0 += " AND false",
            false => filter.compare_id(&self.keys.cursor, "<=", bound),
        }
        filter
    }
}
