//! Files whose declarations count as written in the graph that includes them.

use std::path::Path;
use std::sync::Arc;

use super::callee::Loader;
use super::sections_of;
use crate::error::{Result, SourceText, Span};
use crate::frontend::ron::syntax::{Kind, Name, Tree};

/// All but `version` are added to the graph's sections of the same names.
const SECTIONS: [&str; 9] =
    ["version", "params", "asserts", "must_read", "inputs", "consts", "state", "blocks", "nodes"];

/// Adds to `graph`, which is the tree of `source`, what the files under its `include` declare.
pub fn add_included(graph: &mut Tree, source: &mut SourceText, folder: &Path, loader: &mut Loader) -> Result<()> {
    let Kind::Record(sections) = &mut graph.kind else { return Ok(()) };
    let paths = sections.iter().find(|(name, paths)| name.text == "include" && !matches!(paths.kind, Kind::None));
    let Some((_, paths)) = paths else { return Ok(()) };
    for path in paths.clone().into_list(Tree::into_text)? {
        let text = loader.included(&folder.join(&path.text)).map_err(|error| error.at(path.span))?;
        let text = Arc::new(text);
        let mut tree = sections_of(&text.text).map_err(|error| error.in_source(&text))?;
        let included_folder = Path::new(&path.text).parent().unwrap_or(Path::new(""));
        relocate(&mut tree, source.include(text), included_folder);
        let mut fields = tree.into_fields("an included file", &SECTIONS)?;
        for &name in &SECTIONS[1..] {
            let Some(added) = fields.optional(name) else { continue };
            match sections.iter_mut().find(|section| section.0.text == name) {
                Some((_, section)) => append(section, added)?,
                None => sections.push((Name { text: name.to_owned(), span: added.span }, added)),
            }
        }
    }
    Ok(())
}

fn append(section: &mut Tree, added: Tree) -> Result<()> {
    match (&mut section.kind, added) {
        (Kind::Map(entries), added) => entries.extend(added.into_pairs()?),
        (Kind::List(items), added) => items.extend(added.into_list(Ok)?),
        (Kind::None, added) => *section = added,
        // Reading the graph will refuse the section.
        _ => {}
    }
    Ok(())
}

/// Moves the spans in `value` on by `offset`, and lets the paths in it start from `folder`.
fn relocate(value: &mut Tree, offset: u32, folder: &Path) {
    let shift = |span: &mut Span| *span = Span { start: span.start + offset, end: span.end + offset };
    shift(&mut value.span);
    match &mut value.kind {
        Kind::None | Kind::Bool(_) | Kind::Number(_) | Kind::Text(_) => {}
        Kind::List(items) => items.iter_mut().for_each(|item| relocate(item, offset, folder)),
        Kind::Map(pairs) | Kind::Record(pairs) => {
            for (name, value) in pairs {
                shift(&mut name.span);
                relocate(value, offset, folder);
            }
        }
        Kind::Tagged(tagged) => {
            let (word, arguments) = &mut **tagged;
            shift(&mut word.span);
            let Some(arguments) = arguments else { return };
            relocate(arguments, offset, folder);
            if word.text == "File"
                && let Kind::List(items) = &mut arguments.kind
                && let [Tree { kind: Kind::Text(path), .. }] = &mut items[..]
            {
                *path = folder.join(&*path).display().to_string();
            }
        }
    }
}
