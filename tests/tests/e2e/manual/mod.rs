//! The manual's commands and examples, run as they are written but for their hosts and paths.

mod one_machine;
mod reader;
mod services;

use std::collections::BTreeSet;
use std::fs;

use self::one_machine::*;
pub use self::reader::{Reader, blocks, repository};
use self::services::*;
use crate::plugins::authoring::{plugin_tutorial, plugins};
use crate::plugins::store::plugin_store;

macro_rules! pages {
    ($($page:ident),+ $(,)?) => {
        const PAGES: &[&str] = &[$(stringify!($page)),+];

        mod page {
            $(
                #[test]
                fn $page() {
                    super::$page();
                }
            )+
        }
    };
}

pages! {
    agents, brokers, control_plane, high_availability, install, jsonl, masking, monitoring, mysql, pairing, parquet,
    pipelines, plugin_store, plugin_tutorial, plugins, quick_start, readme, schema_changes, security, sqlite, types, ui,
    upkeep,
}

#[test]
fn every_page_with_an_example_has_a_test() {
    let files = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let has_example =
        |text: String| ["sh", "toml", "sql", "json"].iter().any(|it| text.contains(&format!("```{it}\n")));
    let pages = files.filter(|file| fs::read_to_string(file).is_ok_and(has_example));
    let mut untested =
        BTreeSet::from_iter(pages.map(|file| file.file_stem().unwrap().to_str().unwrap().replace('-', "_")));
    untested.retain(|page| !PAGES.contains(&page.as_str()));
    // Its commands are those that run these tests.
    assert_eq!(Vec::from_iter(untested), ["development"]);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.chain(["README.md", "CHANGELOG.md"].map(|name| repository().join(name)));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages.filter(|page| page.extension().is_some_and(|it| it == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, wanted) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_it = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
            let is_sound = if wanted.is_empty() { file.exists() } else { fs::read_to_string(file).is_ok_and(has_it) };
            broken.extend((!is_sound).then(|| format!("{}: {target}", page.display())));
            links += 1;
        }
    }
    assert!(links > 100 && broken.is_empty(), "of {links} links: {broken:#?}");
}
