//! `create = true`, for records that have no schema.

use super::*;

#[test]
fn a_table_grows_with_the_json_that_it_gets() {
    let database = Database::new("");
    let lines = [
        r#"{"id":1,"n":1,"later":null,"ok":true}"#,
        r#"{"id":2,"n":1.50,"later":7,"tags":["a"],"A \"b\"; --":"007"}"#,
        r#"{"id":3,"later":"seven"}"#,
        r#"{"id":4,"xmin":1}"#,
        &format!(r#"{{"id":5,"{}":1}}"#, "x".repeat(64)),
        r#"{"id":1,"n":99999999999999999999}"#,
    ];
    let project = database.loading(&(lines.join("\n") + "\n"), "create = true, key = ['id']");
    edit(&project, "table = 't'", "table = 'new.t'");
    project.run("check p.toml").exits(0);
    assert_eq!(database.sql("SELECT to_regnamespace('new')"), "NULL");
    project.run("run p.toml").exits(0);
    assert_eq!(
        refusals(&project),
        ["line 3 22P02", "line 4 42602", "line 5 42602"]
    );
    assert_eq!(
        database.sql(COLUMNS),
        "new.t|id bigint key, n numeric, ok boolean, later bigint, tags jsonb, A \"b\"; -- text"
    );
    assert_eq!(
        database.sql("TABLE new.t ORDER BY id"),
        "1|99999999999999999999|t|NULL|NULL|NULL\n2|1.50|NULL|7|[\"a\"]|007"
    );
    let messages = column(&project.dead_letters("p.toml"), "message");
    database.sql(messages[0].split_once("run: ").unwrap().1);
    project.run("dead replay p.toml --letter 1").exits(0);
    assert_eq!(
        database.sql("SELECT later FROM new.t WHERE id = 3"),
        "seven"
    );
}

#[test]
fn the_cells_of_a_csv_file_stay_text() {
    let database = Database::new("");
    let project = database.loading(
        "Zip Code,kind\n007,a\n,b\n",
        "create = true, rename = { 'Zip Code' = 'zip' }",
    );
    edit(&project, "'in/*',", "'in/*', format = 'csv',");
    edit(&project, "table = 't'", "table = 't_{{ .kind }}'");
    project.run("run p.toml").exits(0);
    assert_eq!(
        database.sql(COLUMNS),
        "t_a|zip text, kind text\nt_b|zip text, kind text"
    );
    assert_eq!(database.sql("SELECT * FROM t_a, t_b"), "007|a||b");
}
