//! The names that join Rust to GLSL. To `#if`, a misspelt one would be 0.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex_lite::Regex;

type Names = BTreeSet<String>;

/// The macros that every operand has, and whose absence no compiler would miss.
const ACCESSORS: [&str; 5] = ["LOAD", "STORE", "FETCH", "DECODE", "CODES"];

fn read_all(folder: &Path, files: &mut BTreeMap<String, String>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            read_all(&path, files);
        } else if !path.ends_with("README.md") {
            files.insert(path.display().to_string(), std::fs::read_to_string(&path).unwrap());
        }
    }
}

fn files(folders: &[&str]) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    folders.iter().for_each(|folder| read_all(Path::new(folder), &mut files));
    files
}

fn captured<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

/// The names in capitals. Those of an operand, such as `a_ROWS` and `SIDE_ROWS`, are all given as `SIDE_ROWS`.
fn names(text: &str) -> Names {
    let name = Regex::new(r"^(?:(SIDE_|[a-z]+_|\{\w+\}_|\w+##_)?([A-Z][A-Z0-9_]*))$").unwrap();
    let found = captured(r"([\w{}#]*\w)", text).into_iter().filter_map(|word| name.captures(word));
    let found = found.filter(|found| !ACCESSORS.contains(&&found[2]) && !found[0].starts_with("GL_"));
    found.map(|found| if found.get(1).is_some() { format!("SIDE_{}", &found[2]) } else { found[2].into() }).collect()
}

fn code(shader: &str) -> String {
    String::from_iter(shader.lines().flat_map(|line| [line.split("//").next().unwrap(), "\n"]))
}

/// Its macros and its constants.
fn defined_in(code: &str) -> Names {
    let constants = captured(r"(?s)\bconst \w+ ([^;(]*=[^;]*);", code).join(",");
    let constants = captured(r"(\w+)(?:\[\d+\])? =[^=]", &constants);
    names(&[captured(r"#define (\w+)", code), constants].concat().join(" "))
}

/// The names in the strings of the code that describes kernels.
fn in_rust(pattern: &str) -> Names {
    let sources = files(&["src/kernel", "src/ops"]).into_values().map(|source| code(&source)).collect::<String>();
    let sources = Regex::new(r#"\bname\(""#).unwrap().replace_all(&sources, r#"name("SIDE_"#);
    names(&captured(pattern, &sources).join(" "))
}

#[test]
fn each_shader_lists_what_it_expects_and_uses_no_undefined_name() {
    let (shaders, mut from_rust) = (files(&["shaders"]), in_rust(r#"(?:"|#define )([\w{}]+)(?:"|\(x\)| 1| ?\{)"#));
    let codebooks = std::fs::read_to_string("src/tensor/blocks/codebooks.rs").unwrap();
    for name in captured(r"codebook!\((\w+)_POINTS", &codebooks) {
        from_rust.extend([format!("HAS_{name}"), format!("{name}_POINTS")]);
    }
    let in_glsl = Names::from_iter(shaders.values().flat_map(|shader| defined_in(&code(shader))));
    let listed_in = |shader: &str| names(&captured(r"(?m)^// Expects: (.*)", shader).join(" "));
    let mut faults = Vec::new();
    for (path, shader) in &shaders {
        let code = code(shader);
        // Parameters of macros and types, such as `T`, are no names of ours.
        let local = names(&captured(r"#define \w+\(([^)]*)\)", &code).join(" "));
        let used = &(&names(&code) - &defined_in(&code)) - &local;
        let known = |name: &&String| {
            from_rust.contains(*name) || in_glsl.contains(*name) || ["A", "B", "SIDE"].contains(&name.as_str())
        };
        faults.extend(used.iter().filter(|name| !known(name)).map(|name| format!("{path}: {name} is undefined")));

        // Rust only names these constants of lib/.
        let mut expected = &(&used & &from_rust) - &names("INFINITY MAX_INT64 MIN_INT64");
        if !path.ends_with("common.glsl") {
            expected = &expected
                - &listed_in(&shaders[&Path::new("shaders").join("lib").join("common.glsl").display().to_string()]);
        }
        if listed_in(shader) != expected {
            faults.push(format!("{path} should have // Expects: {}", Vec::from_iter(expected).join(", ")));
        }
        let tests = captured(r"(?m)^#\s*(?:ifn?def |(?:el)?if .*defined\W*)(\w+)", &code);
        let is_guard = |name: &&str| name.ends_with("_GLSL");
        faults.extend(
            tests.into_iter().filter(|name| !is_guard(name)).map(|name| format!("{path}: test {name} with #if")),
        );
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn each_flag_that_is_set_is_one_that_a_shader_uses() {
    let used = Names::from_iter(files(&["shaders"]).values().flat_map(|shader| names(&code(shader))));
    let flags = in_rust(r#"\.flag\((?:&\w+!?\()?"([^"]*)""#);
    assert!(flags.len() > 50 && flags.is_subset(&used), "{:?}", &flags - &used);
}
