//! No module depends on itself by way of others.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;

fn children(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The code of a module and all below it, without comments and tests.
fn code(path: &Path) -> String {
    if path.file_stem().unwrap() == "tests" || path.extension().is_some_and(|kind| kind != "rs") {
        return String::new();
    }
    if path.is_dir() {
        return children(path).iter().map(|child| code(child)).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text.split("#[cfg(test)]\nmod tests").next().unwrap().lines();
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The first word of each path that follows `prefix`, with those in a list such as `crate::{a, b}`.
fn named_after<'a>(prefix: &str, code: &'a str) -> BTreeSet<&'a str> {
    let paths = code.split(prefix).skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.map(|path| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()).collect()
}

fn circles(folder: &str, prefix: &str) -> Vec<Vec<String>> {
    let (mut graph, paths) = (DiGraph::<String, ()>::new(), children(Path::new(folder)));
    let ids: Vec<_> =
        paths.iter().map(|path| graph.add_node(path.file_stem().unwrap().display().to_string())).collect();
    for (path, &user) in paths.iter().zip(&ids) {
        let code = code(path);
        let used = named_after(prefix, &code);
        let used: Vec<_> = ids.iter().filter(|&&id| used.contains(&*graph[id])).map(|&id| (user, id)).collect();
        graph.extend_with_edges(used);
    }
    assert!(graph.edge_count() > ids.len());
    let circles = tarjan_scc(&graph).into_iter().filter(|circle| circle.len() > 1);
    circles.map(|circle| circle.into_iter().map(|id| graph[id].clone()).collect()).collect()
}

#[test]
fn there_are_no_import_circles() {
    let folders = [("src", "crate::"), ("src/runtime", "super::"), ("src/vulkan", "super::"), ("src/plan", "super::")];
    let found: Vec<_> = folders.into_iter().flat_map(|(folder, prefix)| circles(folder, prefix)).collect();
    assert!(found.is_empty(), "{found:?}");
}
