//! Headers that are missing, repeated, or below titles.

use super::*;

#[test]
fn a_first_row_that_is_like_the_rest_is_not_taken_for_a_header() {
    for text in [
        "77,2023-11-05,3.20,spade\n78,2023-11-06,14.00,rake\n",
        "spade;A;3,20\nrake;B;14,00\nhoe;C;9,10\n",
        "1,2,3\n4,5,6\n7,8,9\n",
        "5,5,x\n6,7,y\n",
        "Ann,1984\nBo,1991\n",
        "ann@example.com,Ann\nbo@example.org,Bo\n",
        "SKU-001,spade\nSKU-002,rake\n",
        "7,NULL\n8,12\n9,13\n",
        "Ann,Oslo\nBo,Oslo\nCy,Rome\nDi,Oslo\n",
        "17\n18\n",
        "77,2023-11-05,spade\n",
    ] {
        fails("a.csv", text, 0, "invalid-config", "header_line = 0");
    }
    let (text, columns) = ("7,x\n8,y\n", ["a", "b"]);
    let items = read("a.csv", json!({ "columns": columns }), text);
    assert!(items[0].text().contains("header_line = 0"));
    let items = read("a.csv", json!({"columns": columns, "header_line": 0}), text);
    assert_eq!(items.len(), 2);
    let confirmed = json!({"header_line": 1});
    gives("a.csv", confirmed, text, &[r#"{"7":"8","x":"y"}"#]);
}

#[test]
fn numbers_and_dates_can_be_names() {
    for text in [
        "land,2019,2020\nPeru,1.5,2.5\nMali,3.5,4.5\n",
        "land,2019,2020\nPeru,150,250\nMali,35,45\n",
        "2019,2020\n150,250\n35,45\n",
        "land,2024-01-01,2024-01-02\nPeru,1,2\nMali,3,4\n",
        "shop,1,2,3\nNord,14,9,17\nSud,9,12,2\n",
        "size,10,5\nS,1.5,2.5\nM,3.5,4.5\n",
        "id,7,3\n1,5,6\n2,8,9\n",
        ",0,1\n0,5,6\n1,8,9\n",
        "name,city\nAnn,Oslo\nBo,Oslo\n",
        "name,count\nspade,a few\nrake,5\n",
    ] {
        let items = read("a.csv", json!({}), text);
        let good = items.iter().filter(|item| item.error.is_none());
        assert_eq!((good.count(), items.len()), (2, 2), "{:?}", texts(&items));
    }
}

#[test]
fn titles_of_several_cells_are_passed_over() {
    let table = "part,count,price,bin\nbolt,4,0.5,A\nnut,5,0.2,B\n";
    let expected = texts(&read("a.csv", json!({}), table));
    for title in [
        "Parts,June 2023,,\n",
        "Parts,June 2023\n",
        "Parts,2023-06-30,,\nBy,me,,\n,,,\n",
        ",Parts,,\n",
        "What,How many,,\n",
    ] {
        let text = format!("{title}{table}");
        assert_eq!(texts(&read("a.csv", json!({}), &text)), expected, "{title}");
    }
    let followed = trickle("a.csv", json!({}), format!("Parts,June,,\n{table}"));
    assert_eq!(texts(&followed), expected);
}

#[test]
fn a_second_row_of_names_or_units_is_not_taken_for_data() {
    for head in ["What,,Figures\npart,bin,count", "part,bin,weight\n,,kg"] {
        let text = format!("{head}\nbolt,A,4\nnut,B,5\n");
        fails("a.csv", text, 0, "invalid-config", "`header_line` to 2");
    }
    let text = "Parts,June,2023 report\npart,count,price\nbolt,4,0.5\nnut,5,0.2\n";
    fails("a.csv", text, 0, "invalid-config", "`header_line` to 2");
}

#[test]
fn joined_exports_give_their_records_alone() {
    let expected = [r#"{"no":"1","town":"Bonn"}"#, r#"{"no":"2","town":"Graz"}"#];
    for (first, second) in [
        ("no,town\n", "no,town\n"),
        ("no,town\nno,town\n", "no,town\r\n"),
        ("\u{feff}no,town\n", "\u{feff}\"no\",\"town\"\n"),
        ("no,town\n", "No,Town,\n"),
        ("sep=,\nno,town\n", "sep=,\nno,town\n"),
        ("Towns,\n,\nno,town\n", "Towns,\n,\nno,town\n"),
    ] {
        let text = format!("{first}1,Bonn\n{second}2,Graz\n");
        gives("a.csv", json!({}), &text, &expected);
        assert_eq!(texts(&trickle("a.csv", json!({}), &text)), expected);
    }
    let renamed = json!({"columns": ["no", "town"]});
    gives("a.csv", renamed, "x,y\n1,Bonn\nx,y\n2,Graz\n", &expected);
}

#[test]
fn a_row_like_the_header_is_never_dropped_or_obeyed_on_a_guess() {
    let text = "word\nverb\nword\n";
    fails("a.csv", text, 1, "malformed-record", "repeated_header");
    let [verb, word] = [r#"{"word":"verb"}"#, r#"{"word":"word"}"#];
    gives("a.csv", json!({"repeated_header": "skip"}), text, &[verb]);
    gives(
        "a.csv",
        json!({"repeated_header": "keep"}),
        text,
        &[verb, word],
    );

    let text = "no,town\n1,Bonn\ntown,no\nGraz,2\n";
    fails("a.csv", text, 1, "unsupported", "line 3 is a second header");
    assert_eq!(read("a.csv", json!({}), text).len(), 2);
}

#[test]
fn a_row_of_totals_is_not_taken_for_a_record() {
    for text in [
        "part,bin,n\nbolt,A,4\nTotal,,4\n",
        "no,n\n1,4\n\"GRAND TOTAL:\",4\n",
    ] {
        fails("a.csv", text, 1, "malformed-record", "totals = \"skip\"");
        for (choice, count) in [("skip", 1), ("keep", 2)] {
            let items = read("a.csv", json!({ "totals": choice }), text);
            assert!(items.len() == count && items.iter().all(|item| item.error.is_none()));
        }
    }
    let firms = "firm,land,n\nTotal,1924,4\nTotal,France,\nSummit,,2\n";
    let items = read("a.csv", json!({}), firms);
    assert!(items.len() == 3 && items.iter().all(|item| item.error.is_none()));
}
