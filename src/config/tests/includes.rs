//! `include`, and `CONFIG REWRITE` of a file that has one.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::config_get;
use crate::config::{Config, Setting, UserChanges, load, rewrite};

/// A directory with `main.conf`. In texts and errors, `DIR` stands for its path.
struct Files(TempDir);

impl Files {
    fn new(files: &[(&str, &str)]) -> Self {
        let this = Self(TempDir::new().unwrap());
        for (name, text) in files {
            fs::create_dir_all(this.path(name).parent().unwrap()).unwrap();
            fs::write(this.path(name), text.replace("DIR", this.0.path().to_str().unwrap()))
                .unwrap();
        }
        this
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn load(&self) -> Result<Config, String> {
        let loaded = load(&[self.path("main.conf").display().to_string()], []);
        let shorten = |text: String| text.replace(self.0.path().to_str().unwrap(), "DIR");
        loaded.map(|(config, _)| config).map_err(|error| shorten(error.to_string()))
    }

    /// Does what `CONFIG SET` and `CONFIG REWRITE` do.
    fn set_and_rewrite(&self, changes: &[(&'static str, &str)]) -> std::io::Result<()> {
        let mut config = self.load().unwrap();
        for (name, value) in changes {
            (Setting::find(name).unwrap().set)(&mut config, value).unwrap();
            config.changed.insert(name);
        }
        rewrite(&self.path("main.conf"), &config, |_| Ok(UserChanges::new()))
    }
}

#[test]
fn included_lines_count_where_the_include_stands() {
    let files = Files::new(&[
        ("main.conf", "port 1\ntimeout 1\nsave 1 1\ninclude DIR/a.conf\ntimeout 3\n"),
        ("a.conf", "\u{feff}port 2\r\ntimeout 2\r\nsave 2 2\r\n"),
    ]);
    let config = files.load().unwrap();
    assert_eq!((config.port, config.timeout), (2, 3));
    assert_eq!(config_get(&config, "save"), "1 1 2 2");
    assert_eq!(config.file, Some(files.path("main.conf")));
}

#[test]
fn wildcards_match_in_order_and_start_at_the_dir_before_them() {
    let files = Files::new(&[
        ("main.conf", "dir DIR/[1]\ninclude *.conf\ninclude none/*.conf\n"),
        ("[1]/b.conf", "save 2 2"),
        ("[1]/a.conf", "save 1 1"),
        ("[1]/.a.conf", "hidden"),
        ("[1]/a.conf.old", "old"),
    ]);
    assert_eq!(config_get(&files.load().unwrap(), "save"), "1 1 2 2");
}

#[test]
fn errors_name_the_included_file_and_only_a_cycle_is_refused() {
    let files = Files::new(&[
        (
            "main.conf",
            "include DIR/a.conf\ninclude DIR/none\ninclude DIR/b.conf\ninclude DIR/b.conf",
        ),
        ("a.conf", "prot 1\ninclude DIR/./main.conf"),
        ("b.conf", "port 1"),
    ]);
    let expected = r#"the configuration has 3 errors:
  DIR/a.conf, line 1: unknown option 'prot'; mayhold --help lists them
  DIR/a.conf, line 2: "DIR/./main.conf" would include itself
  DIR/main.conf, line 2: cannot include "DIR/none": No such file or directory (os error 2)"#;
    assert_eq!(files.load().err().unwrap(), expected);
}

#[test]
fn a_rewrite_overrides_included_files_and_leaves_them_alone() {
    let included = "timeout 2\nsave 2 2\nmaxclients 9\nrequirepass sesame\n";
    let files =
        Files::new(&[("main.conf", "dir DIR\ntimeout 1\ninclude a.conf\n"), ("a.conf", included)]);
    let changes = [("timeout", "0"), ("save", "7 7"), ("dir", "/elsewhere")];
    files.set_and_rewrite(&changes).unwrap();
    let config = files.load().unwrap();
    assert_eq!(changes.map(|(name, _)| config_get(&config, name)), ["0", "7 7", "/elsewhere"]);
    assert_eq!(fs::read_to_string(files.path("a.conf")).unwrap(), included);

    let text = fs::read_to_string(files.path("main.conf")).unwrap();
    assert!(!text.contains("maxclients") && !text.contains("sesame"), "{text}");
    files.set_and_rewrite(&[]).unwrap();
    assert_eq!(fs::read_to_string(files.path("main.conf")).unwrap(), text);
}
