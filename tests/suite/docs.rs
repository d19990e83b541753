//! The graphs and the list of ops in the manual.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use graphrun::{Graph, SelfTest};

#[test]
fn every_whole_graph_in_the_manual_plans_and_on_a_device_matches_the_reference() {
    let docs = Path::new("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let mut count = 0;
    for page in pages.chain([PathBuf::from("README.md")]) {
        for block in std::fs::read_to_string(&page).unwrap().split("```ron").skip(1) {
            let text = block.split("```").next().unwrap();
            let mut code = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//"));
            if code.next().is_some_and(|line| line.starts_with("Graph(")) {
                println!("{}:{text}", page.display());
                let graph = Graph::parse(text).unwrap();
                graph.plan(&graphrun::Target::portable()).unwrap();
                #[cfg(feature = "runtime")]
                crate::support::matches_reference(&graph);
                count += 1;
            }
        }
    }
    assert!(count > 0);
}

#[test]
fn the_manual_lists_the_ops_that_there_are() {
    let page = std::fs::read_to_string("docs/ops.md").unwrap();
    // An op's entry is a table's first cell, or the start of a paragraph.
    let entries = page.lines().filter(|line| line.starts_with("| `") || line.starts_with('`'));
    let entries =
        entries.filter_map(|line| Some(line.trim_start_matches("| ").split(" | ").next()?.split_once('(')?.0));
    let words = entries.filter(|entry| entry.chars().all(|c| c.is_alphanumeric() || "`, ".contains(c)));
    let listed: BTreeSet<&str> =
        words.flat_map(|entry| entry.split(['`', ',', ' '])).filter(|word| !word.is_empty()).collect();
    let cases = SelfTest::all();
    assert_eq!(listed, cases.iter().map(SelfTest::op).collect());
}
