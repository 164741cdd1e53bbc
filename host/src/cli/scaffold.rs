//! `new`, `update` and `init`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use penstock_core::Kind;

use super::explain::shell_word;
use super::options::one_of;
use super::terminal::{Exit, say_lines};
use crate::config::ConfigError;
use crate::scaffold::{Change, Language, Project, Tree, Update};

#[derive(clap::Args)]
pub(super) struct New {
    #[arg(value_parser = one_of(&Kind::ALL, Kind::name))]
    kind: Kind,
    /// The folder to create, whose last part names the plugin
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// The language to write it in
    #[arg(long, default_value = "rust")]
    lang: Language,
}

pub(super) fn new(New { kind, folder, lang }: New) -> anyhow::Result<Exit> {
    let name = folder.file_name().unwrap_or(folder.as_os_str());
    let name = name.to_string_lossy();
    let project = Project::new(&name, kind, lang)
        .map_err(|why| ConfigError::new(format!("`{name}` cannot name a plugin: {why}")))?;
    write(&project.tree(), &folder, "choose another name")?;
    let [code, build, pipeline] =
        [project.code(), "build", "pipeline.toml"].map(|file| shell_word(&folder.join(file)));
    say_lines(format!(
        "Created the {kind} {name}, whose code is in {code}. To build and run it:\n\n  \
         {build}\n  penstock run {pipeline}\n"
    ));
    Ok(Exit::Done)
}

pub(super) fn update(folder: &Path) -> anyhow::Result<Exit> {
    let shown = shell_word(folder);
    let failure = || format!("cannot update {shown}");
    let update = Update::plan(folder).with_context(failure)?.ok_or_else(|| {
        ConfigError::new(format!(
            "`{shown}` is no plugin project; name a folder that `penstock new` made, which has \
             `build` and a copy of the SDK"
        ))
    })?;
    if update.changes.is_empty() {
        say_lines(format!("`{shown}` is up to date."));
        return Ok(Exit::Done);
    }
    let backup = update.apply().with_context(failure)?;
    let mut report = String::new();
    for (change, path) in &update.changes {
        let change = match change {
            Change::Added => "added",
            Change::Changed => "changed",
            Change::Removed => "removed",
        };
        report += &format!("{change:7} {}\n", path.display());
    }
    if let Some(backup) = backup {
        report += &format!("The old files are in {}.\n", shell_word(&backup));
    }
    report += "To build the plugin again:\n\n";
    if update
        .changes
        .iter()
        .any(|it| it.1.ends_with("package.json"))
    {
        report += &format!("  npm install --prefix {shown}\n");
    }
    say_lines(format!("{report}  {}\n", shell_word(&folder.join("build"))));
    Ok(Exit::Done)
}

pub(super) fn init(folder: &Path) -> anyhow::Result<Exit> {
    let advice = "name a new folder, as in `penstock init orders`";
    write(&Tree::example(), folder, advice)?;
    let file = folder.join("orders.toml");
    let file = shell_word(file.strip_prefix(".").unwrap_or(&file));
    say_lines(format!(
        "Wrote an example pipeline. To run it, and see the records that it set aside:\n\n  \
         penstock run {file}\n  penstock dead list {file}\n"
    ));
    Ok(Exit::Done)
}

/// Writes only into a folder that is missing, or holds no more than a fresh `git init`.
fn write(tree: &Tree, folder: &Path, advice: &str) -> anyhow::Result<()> {
    let shown = shell_word(folder);
    let refusal = |why| ConfigError::new(format!("`{shown}` {why}; {advice}"));
    let entries = folder.read_dir();
    match entries.map(|entries| entries.flatten().all(|entry| entry.file_name() == ".git")) {
        Ok(true) => {}
        Ok(false) => bail!(refusal("is not empty")),
        Err(why) if why.kind() == ErrorKind::NotFound => {}
        Err(why) if why.kind() == ErrorKind::NotADirectory => bail!(refusal("is not a folder")),
        Err(why) => return Err(why).context(format!("cannot read {shown}")),
    }
    tree.write(folder)
        .with_context(|| format!("cannot write into {shown}"))
}
