//! The graphs in the manual.

use std::path::{Path, PathBuf};

use graphrun::Graph;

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
                #[cfg(feature = "vulkan")]
                crate::support::matches_reference(&graph);
                count += 1;
            }
        }
    }
    assert!(count > 0);
}
