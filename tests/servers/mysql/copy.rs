//! A pipeline into a file, from tables that have the columns `id` and `n`.

use std::collections::BTreeMap;

use super::*;

pub struct Copy<'a> {
    sql: &'a Sql,
    pub project: Project,
}

impl<'a> Copy<'a> {
    pub fn new(sql: &'a Sql) -> Self {
        let project = Project::new();
        Self { sql, project }
    }

    pub fn start(&self, settings: &str) -> Running {
        // Commits this small fall inside chunks.
        let pipeline = self.sql.copying(settings)
            + &file_sink("")
            + "[commit]\nbytes = '16KiB'\ninterval = '50ms'\n";
        self.project.write("p.toml", pipeline).start("run p.toml")
    }

    pub fn text(&self) -> String {
        fs::read_to_string(self.project.path("out/lines")).unwrap_or_default()
    }

    /// Waits until all that has happened so far is in the file. It must be reading `table`.
    pub fn catch_up(&self, table: &str) {
        let id = -(self.text().len() as i64) - 1;
        let change = |statement: String, text: String| {
            self.sql.run(&statement);
            wait_until(&statement, || self.text().contains(&text));
        };
        let row = |n| format!(r#"{{"id":{id},"n":{n}"#);
        change(
            format!("INSERT INTO {table} (id, n) VALUES ({id}, 0)"),
            row(0),
        );
        // By its end, `status` has any snapshot that became due before the insert.
        change(format!("UPDATE {table} SET n = 1 WHERE id = {id}"), row(1));
        wait_until("the snapshots to end", || {
            self.project.status("p.toml")["tasks"] == json!([])
        });
        let deleted = format!(r#""op":"d","before":{}"#, row(1));
        change(format!("DELETE FROM {table} WHERE id = {id}"), deleted);
    }

    /// Those of a table, as `r1` or `t`, without the ones by which it caught up.
    pub fn outlines(&self, table: &str) -> String {
        let outline = |event: Value| {
            let id = event["after"]["id"]
                .as_i64()
                .or(event["before"]["id"].as_i64());
            let number = id.map_or(String::new(), |id| id.to_string());
            (id >= Some(0) || id.is_none())
                .then(|| format!("{}{number}", event["op"].as_str().unwrap()))
        };
        let outlines: Vec<_> = self.events(table).into_iter().filter_map(outline).collect();
        outlines.join(" ")
    }

    pub fn events(&self, table: &str) -> Vec<Value> {
        let (text, name) = (self.text(), format!(r#""table":"{table}""#));
        let lines = text.lines().filter(|line| line.contains(&name));
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Applies a table's events in order, and compares the outcome with the table.
    #[track_caller]
    pub fn assert_equal(&self, table: &str, has_key: bool) {
        let mut rows = BTreeMap::<i64, Vec<i64>>::new();
        for event in self.events(table) {
            let row = |image: &str| event[image]["id"].as_i64().zip(event[image]["n"].as_i64());
            if event["op"] == "t" {
                rows.clear();
            }
            if let Some((id, n)) = row("before") {
                let same = rows.entry(id).or_default();
                match same.iter().position(|other| *other == n) {
                    Some(index) => _ = same.remove(index),
                    None => assert!(
                        has_key && same.is_empty(),
                        "it does not fit {same:?}: {event}"
                    ),
                }
            }
            if let Some((id, n)) = row("after") {
                let same = rows.entry(id).or_default();
                assert!(
                    !has_key || same.iter().all(|it| *it == n),
                    "it does not fit {same:?}: {event}"
                );
                same.retain(|_| !has_key);
                same.push(n);
                same.sort_unstable();
            }
        }
        let lines =
            (rows.iter()).flat_map(|(id, same)| same.iter().map(move |n| format!("{id}\t{n}")));
        let expected = (self.sql).run(format!("SELECT id, n FROM {table} ORDER BY id, n"));
        let lines: Vec<_> = lines.collect();
        let difference = lines
            .iter()
            .zip(expected.lines())
            .find(|(copy, row)| copy != row);
        assert_eq!(
            (difference, lines.len()),
            (None, expected.lines().count()),
            "{table}"
        );
    }
}
