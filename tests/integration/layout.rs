//! Checks the source layout: within each crate, the imports between top-level modules have no cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

/// From each top-level module to the top-level modules that it imports.
type ImportGraph = BTreeMap<String, BTreeSet<String>>;

#[test]
fn no_crate_has_an_import_cycle_between_its_features() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let crates = ["shared", "infra"].into_iter().flat_map(|group| fs::read_dir(workspace.join(group)).unwrap());
    let mut import_count = 0;
    for entry in crates {
        let source_directory = entry.unwrap().path().join("src");
        let graph = read_import_graph(&source_directory);
        import_count += graph.values().map(BTreeSet::len).sum::<usize>();
        assert_eq!(find_modules_in_cycles(&graph), Vec::<&str>::new(), "in {}", source_directory.display());
    }
    assert!(import_count > 0, "no imports were found under {}", workspace.display());
}

#[test]
fn an_indirect_cycle_is_found() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("jobs")).unwrap();
    for (file, source) in [
        ("jobs/leases.rs", "use crate::storage::Db;"),
        ("storage.rs", "use crate::{Error, outbox};"),
        ("outbox.rs", "fn execute() { crate::jobs::expire() }"),
        ("worker.rs", "use crate::jobs;"),
    ] {
        fs::write(directory.path().join(file), source).unwrap();
    }
    assert_eq!(find_modules_in_cycles(&read_import_graph(directory.path())), ["jobs", "outbox", "storage"]);
}

/// Comments and unit tests do not count as imports.
fn read_import_graph(source_directory: &Path) -> ImportGraph {
    let ignored = Regex::new(r"//.*|(?s:#\[cfg\(test\)\]\nmod \w+ \{.*)").unwrap();
    let crate_path = Regex::new(r"crate::(\{[^;]*|\w+)").unwrap();
    let first_segment = Regex::new(r"(?:^\{?|,)\s*(\w+)").unwrap();
    let mut graph = ImportGraph::new();
    for entry in WalkDir::new(source_directory) {
        let path = entry.unwrap().into_path();
        let relative_path = path.strip_prefix(source_directory).unwrap().to_str().unwrap();
        if !relative_path.ends_with(".rs") || relative_path.ends_with("tests.rs") {
            continue;
        }
        let module = relative_path.split(['/', '.']).next().unwrap();
        let imports = graph.entry(module.to_owned()).or_default();
        let source = fs::read_to_string(&path).unwrap();
        for path_match in crate_path.captures_iter(&ignored.replace_all(&source, "")) {
            let names = first_segment.captures_iter(&path_match[1]).map(|segment| segment[1].to_owned());
            imports.extend(names.filter(|name| name != module));
        }
    }
    graph
}

fn find_modules_in_cycles(graph: &ImportGraph) -> Vec<&str> {
    graph.keys().map(String::as_str).filter(|module| list_reachable(graph, module).contains(module)).collect()
}

fn list_reachable<'a>(graph: &'a ImportGraph, start: &'a str) -> BTreeSet<&'a str> {
    let mut reachable = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(module) = pending.pop() {
        for import in graph.get(module).into_iter().flatten() {
            if reachable.insert(import.as_str()) {
                pending.push(import);
            }
        }
    }
    reachable
}
