//! Shows that each check accepts a small valid crate, and reports one line added to it.

use super::*;

const VALID: [(&str, &str); 9] = [
    (
        "src/lib.rs",
        "//! | Module | Job |\n//! | `server` | |\n//! | `command` | |\n//! | [`filter`] | |
         mod server; mod command; mod filter; mod testing;",
    ),
    ("src/server.rs", "use tokio::net; pub struct Server(crate::filter::Filter);"),
    (
        "src/command/mod.rs",
        "mod table; mod handlers { mod add; } pub struct Context;
         mod prelude { pub(super) use super::{Context, table::TABLE}; }",
    ),
    ("src/command/table.rs", "pub static TABLE: fn() = super::handlers::add::add;"),
    ("src/command/handlers/add.rs", "use crate::command::prelude::*; pub fn add() {}"),
    ("src/filter/mod.rs", "mod bits; mod chain; pub use chain::Chain as Filter; pub use bits::*;"),
    ("src/filter/chain.rs", "use super::Bits; pub struct Chain; impl Chain {} impl Eq for Bits {}"),
    (
        "src/filter/bits.rs",
        "pub struct Bits; #[cfg(test)] impl super::Filter { fn f(_: tokio::X) {} }",
    ),
    ("src/testing/mod.rs", "use tokio::net; impl crate::server::Server {}"),
];

/// Returns what `check` reports once `line` is appended to `file`.
fn report(check: fn(&Sources) -> BTreeSet<String>, file: &str, line: &str) -> String {
    let mut sources = Sources::from(VALID.map(|(path, text)| (path.into(), text.into())));
    assert_eq!(check(&sources), BTreeSet::new());
    sources.get_mut(file).unwrap().push_str(line);
    Vec::from_iter(check(&sources)).join("\n")
}

#[test]
fn an_upward_import_is_reported_however_it_is_written() {
    for line in [
        "use crate::{filter::Filter, server::{self as renamed}};",
        "use super::super::server::*;",
        "pub use crate::server::Server;",
        "type Servers = Vec<crate::server::Server>;",
        "fn f() { assert!(g(crate::server::Server::new())); }",
    ] {
        let report = report(upward_imports, "src/filter/bits.rs", line);
        assert_eq!(report, "src/filter/bits.rs imports the higher server", "{line}");
    }
}

#[test]
fn a_module_without_a_row_is_reported() {
    let report = report(upward_imports, "src/lib.rs", "mod extra {}");
    assert_eq!(report, "extra has no row in the table in src/lib.rs");
}

#[test]
fn a_cycle_through_reexports_is_reported_with_its_names() {
    assert_eq!(
        report(import_cycles, "src/filter/bits.rs", "use super::Filter;"),
        r#"these files import each other: src/filter/bits.rs, src/filter/chain.rs
  src/filter/bits.rs takes {"Chain"} from src/filter/chain.rs
  src/filter/chain.rs takes {"Bits"} from src/filter/bits.rs"#
    );
}

#[test]
fn no_other_file_may_join_the_cycle_of_the_table_and_the_handlers() {
    let report = report(import_cycles, "src/command/mod.rs", "fn f() { self::table::TABLE(); }");
    assert!(report.ends_with(r#"add.rs takes {"Context"} from src/command/mod.rs"#), "{report}");
}

#[test]
fn methods_in_another_file_are_reported() {
    let report = report(misplaced_impls, "src/filter/chain.rs", "impl Bits {}");
    assert_eq!(report, "Bits of src/filter/bits.rs has methods in src/filter/chain.rs");
}

#[test]
fn tokio_in_a_lower_module_is_reported() {
    for line in ["use tokio::sync;", "fn f() { tokio::select! {} }", "#[tokio::main] fn f() {}"] {
        let report = report(misplaced_tokio, "src/command/table.rs", line);
        assert_eq!(report, "src/command/table.rs uses tokio", "{line}");
    }
}

#[test]
fn a_kind_of_filter_in_the_keyspace_is_reported() {
    let sources = [
        ("src/lib.rs", "mod keyspace; mod filter;"),
        ("src/keyspace.rs", "use crate::filter::{Error, Filter};"),
        ("src/filter/mod.rs", "mod bloom; pub use bloom::Filter; pub struct Error;"),
        ("src/filter/bloom/mod.rs", "pub struct Filter;"),
    ];
    let sources = Sources::from(sources.map(|(path, text)| (path.into(), text.into())));
    assert_eq!(
        Vec::from_iter(misplaced_filter_kinds(&sources)),
        ["src/keyspace.rs takes Filter from src/filter/bloom/mod.rs"]
    );
}
