//! No two modules depend on each other, however indirectly, unless one is inside the other.
//!
//! A name counts against the module that defines it, whatever re-exports and globs it came through.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree};

/// The words of a path, such as `crate::kernel::Tile`.
type Words = Vec<String>;

enum Meaning {
    Module(Words),
    /// With the module that defines it.
    Item(Words, String),
}

#[derive(Default)]
struct Module {
    defined: BTreeSet<String>,
    /// Each name that a `use` brings in, with its path. A glob's name is `*`.
    imports: Vec<(String, Words)>,
    /// Every path in the code.
    mentioned: BTreeSet<Words>,
}

impl Module {
    fn imported(&self, wanted: &str) -> impl Iterator<Item = &Words> {
        self.imports.iter().filter(move |(name, _)| name == wanted).map(|(_, path)| path)
    }

    fn import(&mut self, prefix: &[String], tree: &UseTree) {
        let (name, path) = match tree {
            UseTree::Path(step) => return self.import(&joined(prefix, &step.ident), &step.tree),
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.import(prefix, tree)),
            UseTree::Glob(_) => ("*".to_owned(), prefix.to_vec()),
            UseTree::Name(leaf) if leaf.ident == "self" => (prefix.last().unwrap().clone(), prefix.to_vec()),
            UseTree::Name(leaf) => (leaf.ident.to_string(), joined(prefix, &leaf.ident)),
            UseTree::Rename(leaf) => (leaf.rename.to_string(), joined(prefix, &leaf.ident)),
        };
        self.mentioned.insert(path.clone());
        self.imports.push((name, path));
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentioned.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// A macro's arguments have no grammar, so any words that `::` joins count as a path.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let (mut path, mut punctuation) = (Words::new(), String::new());
        for token in tokens.clone() {
            match token {
                TokenTree::Punct(mark) => {
                    punctuation.push(mark.as_char());
                    continue;
                }
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                TokenTree::Ident(word) if punctuation != "." => {
                    path = joined(if punctuation == "::" { &path } else { &[] }, word);
                    self.mentioned.insert(path.clone());
                }
                _ => {}
            }
            punctuation.clear();
        }
    }
}

fn joined(path: &[String], word: impl ToString) -> Words {
    [path, &[word.to_string()]].concat()
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

fn defined_name(item: &Item) -> Option<&syn::Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        _ => None,
    }
}

/// The text of the file that holds a module.
fn source(module: &[String]) -> String {
    let stem = Path::new("src").join(module.join("/"));
    let file = [stem.join("lib.rs"), stem.join("mod.rs"), stem.with_extension("rs")].into_iter().find(|f| f.exists());
    std::fs::read_to_string(file.unwrap()).unwrap()
}

/// The modules, by their paths from the crate's root.
#[derive(Default)]
struct Crate(BTreeMap<Words, Module>);

impl Crate {
    fn parse(root: &str) -> Self {
        let mut parsed = Self::default();
        parsed.add(&[], &syn::parse_file(root).unwrap().items);
        parsed
    }

    fn add(&mut self, path: &[String], items: &[Item]) {
        let mut module = Module::default();
        for item in items {
            match item {
                Item::Mod(child) if is_for_tests(&child.attrs) => {}
                Item::Mod(child) => {
                    let path = joined(path, &child.ident);
                    match &child.content {
                        Some((_, items)) => self.add(&path, items),
                        None => self.add(&path, &syn::parse_file(&source(&path)).unwrap().items),
                    }
                }
                _ => {
                    module.defined.extend(defined_name(item).map(ToString::to_string));
                    module.visit_item(item);
                }
            }
        }
        self.0.insert(path.to_vec(), module);
    }

    /// What `path` means in `module`. There can be several, as a function may have a module's name.
    fn resolve(&self, module: &[String], path: &[String], open: &mut Vec<Words>) -> Vec<Meaning> {
        let Some((name, prefix)) = path.split_last() else { return vec![Meaning::Module(module.to_vec())] };
        let mut found = Vec::new();
        for meaning in self.resolve(module, prefix, open) {
            let Meaning::Module(scope) = meaning else {
                // A variant or a method counts as its type.
                found.push(meaning);
                continue;
            };
            let meanings = self.look_up(&scope, name, open);
            if meanings.is_empty() && !prefix.is_empty() {
                // A macro defined it there.
                found.push(Meaning::Item(scope, name.clone()));
            }
            found.extend(meanings);
        }
        found
    }

    /// `open` holds the look-ups in progress, since imports can lead back to themselves.
    fn look_up(&self, scope: &[String], name: &str, open: &mut Vec<Words>) -> Vec<Meaning> {
        match name {
            "crate" => return vec![Meaning::Module(Words::new())],
            "self" => return vec![Meaning::Module(scope.to_vec())],
            "super" => return vec![Meaning::Module(scope[..scope.len() - 1].to_vec())],
            _ => {}
        }
        let (module, path, mut found) = (&self.0[scope], joined(scope, name), Vec::new());
        if module.defined.contains(name) {
            found.push(Meaning::Item(scope.to_vec(), name.to_owned()));
        }
        if self.0.contains_key(&path) {
            found.push(Meaning::Module(path.clone()));
        }
        if open.contains(&path) {
            return found;
        }
        open.push(path);
        found.extend(module.imported(name).flat_map(|path| self.resolve(scope, path, open)));
        let is_shadowed = !found.is_empty() || module.imported(name).next().is_some();
        for glob in module.imported("*").filter(|_| !is_shadowed) {
            for meaning in self.resolve(scope, glob, open) {
                if let Meaning::Module(other) = meaning {
                    found.extend(self.look_up(&other, name, open));
                }
            }
        }
        open.pop();
        found
    }

    /// Each circle, as the uses that make it.
    fn circles(&self) -> Vec<Vec<String>> {
        let mut uses = BTreeMap::<(Words, Words), BTreeSet<String>>::new();
        for (user, module) in &self.0 {
            for meaning in module.mentioned.iter().flat_map(|path| self.resolve(user, path, &mut Vec::new())) {
                let Meaning::Item(owner, item) = meaning else { continue };
                // A use is one between the two siblings that hold the user and the owner.
                if let Some(fork) = user.iter().zip(&owner).position(|(a, b)| a != b) {
                    let siblings = (user[..=fork].to_vec(), owner[..=fork].to_vec());
                    uses.entry(siblings).or_default().insert(joined(&owner[fork..], item).join("::"));
                }
            }
        }
        assert!(!uses.is_empty());
        let mut graph = DiGraph::<(), ()>::new();
        let ids: BTreeMap<_, _> = self.0.keys().map(|path| (path, graph.add_node(()))).collect();
        graph.extend_with_edges(uses.keys().map(|(user, owner)| (ids[user], ids[owner])));
        let describe = |circle: Vec<_>| {
            let mut lines = Vec::new();
            for ((user, owner), items) in &uses {
                if circle.contains(&ids[user]) && circle.contains(&ids[owner]) {
                    lines.push(format!("{} uses {}", user.join("::"), Vec::from_iter(items.clone()).join(", ")));
                }
            }
            lines
        };
        tarjan_scc(&graph).into_iter().filter(|circle| circle.len() > 1).map(describe).collect()
    }
}

#[test]
fn there_are_no_import_circles() {
    let circles = Crate::parse(&source(&[])).circles();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    let circles = |code: &str| {
        let root = format!(
            "mod a {{ pub struct A; mod inner {{ use super::A; pub fn deep() {{ crate::b::run() }} }} pub use inner::deep; }}
            mod b {{ pub fn run() {{}} {code} }}
            mod prelude {{ pub use crate::a::A; }}
            pub use a::A as Renamed;"
        );
        Crate::parse(&root).circles()
    };
    for code in [
        "use crate::{a::{self, A}};",
        "fn f() { use super::a::A; }",
        "fn f() -> Vec<crate::Renamed> {}",
        "use crate::prelude::*; fn f() { A::new(); }",
        "use crate::a; fn f() { dbg!([a::A]); }",
    ] {
        assert_eq!(circles(code), [["a uses b::run", "b uses a::A"]], "{code}");
    }
    assert_eq!(circles("use crate::a::deep;"), [["a uses b::run", "b uses a::inner::deep"]]);
    for code in
        ["use crate::prelude::*;", "use crate::prelude::*; struct A(A);", "#[cfg(test)] mod t { use crate::a::A; }"]
    {
        assert!(circles(code).is_empty(), "{code}");
    }
}
