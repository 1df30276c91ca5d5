//! Imports run one way: between crates, between the gate's folders, and between the files
//! of any folder. A folder's own `mod.rs`, `lib.rs` or `main.rs` may be used by all in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};

use crate::support::repository;

const CRATES: [&str; 14] = [
    "confine", "core", "sandbox", "ledger", "gate", "diff", "api", "executor", "mcp", "hook",
    "egress", "server", "cli", "python",
];
/// What the built-in module is made of.
const MODULE_CRATES: [&str; 3] = ["json", "guest", "policies/rules"];
const GATE_LAYERS: [&str; 13] = [
    "base",
    "settings",
    "model",
    "keys",
    "vouching",
    "policy",
    "gate",
    "decision",
    "admin",
    "audit",
    "fixture",
    "setup",
    "asynchronous",
];

/// Such as `["keys", "token"]`.
type ModulePath = Vec<String>;

/// For each module, every path that it names, as it is written.
struct Crate(BTreeMap<ModulePath, Vec<ModulePath>>);

#[test]
fn each_crate_uses_only_those_before_it_and_only_the_server_serves() {
    let host = std::fs::read_dir(repository().join("host")).unwrap().map(|dir| dir.unwrap().path());
    assert_eq!(host.filter(|dir| dir.join("Cargo.toml").exists()).count(), CRATES.len());
    for (place, name) in CRATES.iter().enumerate() {
        let manifest =
            std::fs::read_to_string(repository().join(format!("host/{name}/Cargo.toml")));
        let manifest = manifest.unwrap();
        let uses = |package: &str| {
            manifest.contains(&format!("\n{package}."))
                || manifest.contains(&format!("\n{package} "))
        };
        for later in &CRATES[place..] {
            let package = format!("oncegate-{later}").replace("-gate", "");
            assert!(!uses(&package), "{name} uses {later}");
        }
        assert_eq!(uses("axum"), *name == "server", "{name}");
        // The proxy of a confined program answers in an API's place.
        assert_eq!(uses("hyper"), ["egress", "server"].contains(name), "{name}");
    }
}

#[test]
fn the_built_in_module_uses_no_crate_of_the_host() {
    for folder in MODULE_CRATES {
        let manifest =
            std::fs::read_to_string(repository().join(folder).join("Cargo.toml")).unwrap();
        let ours = manifest.lines().filter(|line| line.starts_with("oncegate"));
        let used = Vec::from_iter(ours.filter_map(|line| line.split(['.', ' ']).next()));
        assert!(
            used.iter().all(|name| ["oncegate-json", "oncegate-guest"].contains(name)),
            "{folder}: {used:?}"
        );
    }
}

#[test]
fn each_folder_of_the_gate_imports_only_from_those_before_it() {
    let place = |module: &ModulePath| {
        let place =
            GATE_LAYERS.iter().position(|layer| Some(*layer) == module.first().map(|n| &**n));
        place.unwrap_or_else(|| panic!("{module:?} is in no layer"))
    };
    let imports = Crate::read("host/gate").imports();
    assert!(imports.len() > 100);
    for (from, to) in imports.iter().filter(|(from, _)| !from.is_empty()) {
        assert!(place(to) <= place(from), "{} imports {}", from.join("/"), to.join("/"));
    }
}

#[test]
fn no_files_or_folders_import_each_other() {
    let host = CRATES.map(|name| format!("host/{name}"));
    for folder in host.iter().map(String::as_str).chain(MODULE_CRATES) {
        assert_eq!(Crate::read(folder).circles(), Vec::<String>::new(), "in {folder}");
    }
}

#[test]
fn a_circle_is_found_through_a_folder_and_a_second_name() {
    let mut modules = Crate(BTreeMap::new());
    modules.add("lib.rs", "mod a; mod b; mod c; pub use a::{inner::Thing as Other};");
    modules.add("a/mod.rs", "mod inner;");
    modules.add("a/inner.rs", "fn f() { super::super::b::g() }");
    modules.add("b.rs", "use crate::{c::h, Other};");
    modules.add("c.rs", "");
    assert_eq!(modules.circles(), ["a -> b", "b -> a"]);
}

impl Crate {
    fn read(folder: &str) -> Self {
        let (root, mut modules) = (repository().join(format!("{folder}/src")), BTreeMap::new());
        for file in walkdir::WalkDir::new(&root).into_iter().map(|file| file.unwrap().into_path()) {
            if file.extension().is_some_and(|extension| extension == "rs") {
                let text = std::fs::read_to_string(&file).unwrap();
                modules.insert(module_of(file.strip_prefix(&root).unwrap()), paths_in(&text));
            }
        }
        Self(modules)
    }

    fn add(&mut self, file: &str, text: &str) {
        self.0.insert(module_of(Path::new(file)), paths_in(text));
    }

    /// Each module with each that defines something which it names.
    fn imports(&self) -> BTreeSet<(ModulePath, ModulePath)> {
        let mut imports = BTreeSet::new();
        for (module, paths) in &self.0 {
            for path in paths.iter().filter(|path| ["crate", "super"].contains(&&*path[0])) {
                imports.insert((module.clone(), self.definer(module, path)));
            }
        }
        imports
    }

    /// Follows `path` from `module`, and on through a `use` that passes its name on.
    fn definer(&self, module: &ModulePath, path: &[String]) -> ModulePath {
        let mut here = module.clone();
        for step in path {
            let child = [&here[..], std::slice::from_ref(step)].concat();
            if step == "crate" {
                here.clear();
            } else if step == "super" {
                here.pop();
            } else if self.0.contains_key(&child) {
                here = child;
            } else {
                let is_child = |name: &String| {
                    self.0.contains_key(&[&here[..], std::slice::from_ref(name)].concat())
                };
                let mut uses = self.0[&here].iter();
                return match uses.find(|path| path.last() == Some(step) && is_child(&path[0])) {
                    Some(passed_on) => self.definer(&here, passed_on),
                    None => here,
                };
            }
        }
        here
    }

    /// The imports between neighbours that are left once all that lead nowhere are taken away.
    fn circles(&self) -> Vec<String> {
        let mut edges = BTreeSet::new();
        for (from, to) in self.imports() {
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            if let (Some(from), Some(to)) = (from.get(..=shared), to.get(..=shared)) {
                edges.insert((from.join("/"), to.join("/")));
            }
        }
        loop {
            let before = edges.clone();
            edges.retain(|(from, to)| {
                before.iter().any(|(next, _)| next == to)
                    && before.iter().any(|(_, last)| last == from)
            });
            if edges == before {
                return edges.iter().map(|(from, to)| format!("{from} -> {to}")).collect();
            }
        }
    }
}

fn module_of(file: &Path) -> ModulePath {
    let steps = file.with_extension("");
    let steps = steps.iter().map(|step| step.to_str().unwrap().to_owned());
    steps.filter(|step| !["mod", "lib", "main"].contains(&&**step)).collect()
}

/// Every path of two steps or more, in imports, code and macros. `a::b as c` is `a::b::c`.
fn paths_in(text: &str) -> Vec<ModulePath> {
    // The tests at a file's end stand one module further down.
    let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
    let mut paths = Vec::new();
    collect_paths(code.parse().unwrap(), &[], &mut paths);
    paths.retain(|path| path.len() > 1);
    paths
}

fn collect_paths(tokens: TokenStream, prefix: &[String], paths: &mut Vec<ModulePath>) {
    let (mut path, mut colons) = (prefix.to_vec(), 2);
    for token in tokens {
        let goes_on = std::mem::take(&mut colons);
        match token {
            TokenTree::Punct(mark) if mark.as_char() == ':' => colons = goes_on % 2 + 1,
            TokenTree::Ident(word) if word == "as" => colons = 2,
            TokenTree::Ident(word) if goes_on == 2 => path.push(word.to_string()),
            TokenTree::Group(group) if goes_on == 2 => {
                collect_paths(group.stream(), &std::mem::take(&mut path), paths);
            }
            TokenTree::Punct(mark) if mark.as_char() == ',' => {
                paths.push(std::mem::replace(&mut path, prefix.to_vec()));
                colons = 2;
            }
            other => {
                paths.push(std::mem::take(&mut path));
                match other {
                    TokenTree::Ident(word) => path.push(word.to_string()),
                    TokenTree::Group(group) => collect_paths(group.stream(), &[], paths),
                    _ => {}
                }
            }
        }
    }
    paths.push(path);
}
