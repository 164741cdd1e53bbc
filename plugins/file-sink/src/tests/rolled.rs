use super::*;

impl Folder {
    fn open_csv(&self) -> FileSink {
        let grant = self.0.path().to_str().unwrap();
        let settings = json!({ "path": format!("{grant}/a.csv"), "format": "csv" });
        testing::open_sink(settings, &testing::context(&[("allow.write", grant)])).unwrap()
    }

    fn visible(&self) -> Vec<String> {
        let names = self.names().into_iter();
        let visible = names.filter(|name| !name.starts_with('.'));
        visible.map(|name| self.read(&name)).collect()
    }

    fn staged(&self) -> Vec<PathBuf> {
        let names = self.names().into_iter();
        let staged = names.filter(|name| name.ends_with(".staged"));
        staged.map(|name| self.0.path().join(name)).collect()
    }
}

#[test]
fn a_file_appears_at_its_commit_and_replaces_none() {
    let folder = Folder::new();
    let mut sink = folder.open_csv();
    write(&mut sink, &[r#"{"n":1}"#]);
    sink.prepare().unwrap();
    assert!(folder.visible().is_empty());
    sink.commit().unwrap();
    commit(&mut sink, &[r#"{"n":2}"#]);
    assert_eq!(folder.read("a.csv"), "n\n1\n");
    assert_eq!(folder.visible(), ["n\n1\n", "n\n2\n"]);
    assert!(folder.names().last().unwrap().starts_with("a_00000002-"));
}

#[test]
fn an_abort_or_a_recovery_removes_only_this_pipeline_s_staged_files() {
    let folder = Folder::new();
    let other = folder
        .0
        .path()
        .join(".penstock-00000001-0123456789ab-01234567.staged");
    fs::write(&other, "").unwrap();
    let mut sink = folder.open_csv();
    write(&mut sink, &[r#"{"n":1}"#]);
    assert_eq!(folder.staged().len(), 2);
    sink.abort().unwrap();
    assert_eq!(folder.staged().len(), 1);

    write(&mut sink, &[r#"{"n":1}"#]);
    let token = sink.prepare().unwrap();
    assert!(!folder.open_csv().recover(&token).unwrap());
    assert_eq!((folder.staged(), folder.visible()), (vec![other], vec![]));
}

#[test]
fn a_staged_file_that_was_deleted_or_cut_is_never_published() {
    let folder = Folder::new();
    let mut sink = folder.open_csv();
    commit(&mut sink, &[r#"{"n":1}"#]);
    write(&mut sink, &[r#"{"n":2}"#]);
    fs::remove_file(&folder.staged()[0]).unwrap();
    assert_eq!(sink.prepare().unwrap_err().cause, Cause::Transient);
    sink.abort().unwrap();

    write(&mut sink, &[r#"{"n":2}"#]);
    let token = sink.prepare().unwrap();
    fs::write(&folder.staged()[0], "n\n").unwrap();
    assert_eq!(sink.commit().unwrap_err().code, "history-lost");
    assert_eq!(
        folder.open_csv().recover(&token).unwrap_err().code,
        "history-lost"
    );
    assert_eq!(folder.visible(), ["n\n1\n"]);
}

#[test]
fn recovery_knows_the_files_that_an_interrupted_commit_has_renamed() {
    let folder = Folder::new();
    let open = || folder.open_at("{{ .k }}/a.jsonl.gz", "false").unwrap();
    let mut sink = open();
    write(&mut sink, &[r#"{"k":"a"}"#, r#"{"k":"b"}"#]);
    let token = sink.prepare().unwrap();
    let obstacle = folder.0.path().join("b");
    fs::write(&obstacle, "").unwrap();
    sink.commit().unwrap_err();
    fs::remove_file(obstacle).unwrap();
    assert!(open().recover(&token).unwrap());
    for name in ["a", "b"] {
        let files = fs::read_dir(folder.0.path().join(name)).unwrap();
        assert_eq!(
            Vec::from_iter(files.map(|it| it.unwrap().file_name())),
            ["a.jsonl.gz"]
        );
    }
}
