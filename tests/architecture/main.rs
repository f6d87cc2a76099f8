//! Checks the structure of `src/`. Items under `#[cfg(test)]` and `src/testing/` are exempt.
//!
//! Each check takes the text of the source files and returns a description of each violation.

mod examples;
mod parse;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;

use parse::{Crate, Sources, Target};

/// For each file, the files that it imports and the names that it takes from each.
type Graph<'a> = BTreeMap<&'a str, BTreeMap<&'a str, BTreeSet<String>>>;

#[test]
fn modules_import_only_from_lower_rows_of_the_table_in_lib_rs() {
    assert_none(upward_imports);
}

#[test]
fn files_do_not_import_each_other_in_a_cycle() {
    assert_none(import_cycles);
}

#[test]
fn methods_are_in_the_file_that_defines_their_type() {
    assert_none(misplaced_impls);
}

#[test]
fn only_cli_server_and_replication_use_tokio() {
    assert_none(misplaced_tokio);
}

#[test]
fn storage_and_replication_name_no_kind_of_filter() {
    assert_none(misplaced_filter_kinds);
}

fn assert_none(check: fn(&Sources) -> BTreeSet<String>) {
    let mut sources = Sources::new();
    let mut pending = vec![String::from("src")];
    while let Some(path) = pending.pop() {
        if path.ends_with(".rs") {
            sources.insert(path.clone(), fs::read_to_string(path).unwrap());
        } else if let Ok(entries) = fs::read_dir(&path) {
            let names = entries.map(|entry| entry.unwrap().file_name());
            pending.extend(names.map(|name| format!("{path}/{}", name.display())));
        }
    }
    let violations = Vec::from_iter(check(&sources));
    assert!(violations.is_empty(), "\n{}\n", violations.join("\n"));
}

fn upward_imports(sources: &Sources) -> BTreeSet<String> {
    let rows = sources["src/lib.rs"].lines().filter_map(|line| line.strip_prefix("//! |"));
    let order: Vec<_> = rows.filter_map(|row| row.split('|').next()?.split('`').nth(1)).collect();
    let row = |module: &String| order.iter().position(|name| name == module);
    let code = Crate::parse(sources);
    let mut violations = BTreeSet::new();
    for (path, module) in &code.modules {
        let Some(own) = path.first() else { continue };
        let Some(own_row) = row(own) else {
            violations.insert(format!("{own} has no row in the table in src/lib.rs"));
            continue;
        };
        for name in module.references.iter().chain(&module.reexports) {
            // Each prefix counts, so a path may not pass through a higher module's re-export.
            for length in 1..=name.len() {
                if let Target::Module(target) | Target::Item(target, _) =
                    code.resolve(path, &name[..length], &[])
                    && target.first().and_then(row).is_some_and(|row| row < own_row)
                {
                    violations.insert(format!("{} imports the higher {}", module.file, target[0]));
                }
            }
        }
    }
    violations
}

fn import_cycles(sources: &Sources) -> BTreeSet<String> {
    let code = Crate::parse(sources);
    let mut graph = Graph::new();
    for (path, module) in &code.modules {
        let imports = graph.entry(&module.file).or_default();
        for (file, name) in module.references.iter().flat_map(|name| code.items(path, name, &[])) {
            if file != module.file {
                imports.entry(file).or_default().insert(name);
            }
        }
    }
    let routes: BTreeMap<_, _> =
        graph.keys().map(|&file| (file, shortest_routes(&graph, file))).collect();
    let reaches = |from: &str, to: &str| routes[from].contains_key(to);
    // The table lists the handlers, and some handlers read the table.
    let may_be_in_cycle =
        |file: &str| file == "src/command/table.rs" || file.starts_with("src/command/handlers/");
    let mut violations = BTreeSet::new();
    for &file in graph.keys() {
        let mut group = Vec::from_iter(graph.keys().copied());
        group.retain(|other| reaches(file, other) && reaches(other, file));
        let cycles = group.iter().filter(|file| !may_be_in_cycle(file));
        let cycles = cycles.map(|file| &routes[file][file]);
        let Some(shortest) = cycles.min_by_key(|cycle| cycle.len()) else { continue };
        let mut text = format!("these files import each other: {}", group.join(", "));
        for edge in shortest.windows(2) {
            text +=
                &format!("\n  {} takes {:?} from {}", edge[0], graph[edge[0]][edge[1]], edge[1]);
        }
        violations.insert(text);
    }
    violations
}

/// Returns a shortest route to each file that `start` reaches. A route to `start` is a cycle.
fn shortest_routes<'a>(graph: &Graph<'a>, start: &'a str) -> BTreeMap<&'a str, Vec<&'a str>> {
    let mut routes = BTreeMap::new();
    let mut pending = VecDeque::from([vec![start]]);
    while let Some(route) = pending.pop_front() {
        for &next in graph[route[route.len() - 1]].keys() {
            routes.entry(next).or_insert_with(|| {
                let longer = [&route[..], &[next]].concat();
                pending.push_back(longer.clone());
                longer
            });
        }
    }
    routes
}

fn misplaced_impls(sources: &Sources) -> BTreeSet<String> {
    let code = Crate::parse(sources);
    let mut violations = BTreeSet::new();
    for (path, module) in &code.modules {
        for (file, name) in module.impls.iter().flat_map(|name| code.items(path, name, &[])) {
            if file != module.file {
                violations.insert(format!("{name} of {file} has methods in {}", module.file));
            }
        }
    }
    violations
}

fn misplaced_tokio(sources: &Sources) -> BTreeSet<String> {
    let mut violations = BTreeSet::new();
    for (path, module) in Crate::parse(sources).modules {
        let may_use_tokio =
            matches!(path.first().map(String::as_str), Some("cli" | "server" | "replication"));
        let mut names = module.references.iter().chain(&module.reexports);
        if !may_use_tokio && names.any(|name| name[0] == "tokio" || name[0].starts_with("tokio_")) {
            violations.insert(format!("{} uses tokio", module.file));
        }
    }
    violations
}

/// Each kind of filter is a folder in `filter/`. These modules reach them only through `value`.
fn misplaced_filter_kinds(sources: &Sources) -> BTreeSet<String> {
    let code = Crate::parse(sources);
    let mut violations = BTreeSet::new();
    for (path, module) in &code.modules {
        let top_level = path.first().map(String::as_str);
        if !matches!(top_level, Some("keyspace" | "persist" | "state" | "replication")) {
            continue;
        }
        for (file, name) in module.references.iter().flat_map(|name| code.items(path, name, &[])) {
            if file.strip_prefix("src/filter/").is_some_and(|rest| rest.contains('/')) {
                violations.insert(format!("{} takes {name} from {file}", module.file));
            }
        }
    }
    violations
}
