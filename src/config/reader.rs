//! Turns the text of files, variables and flags into one list of directives.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::diagnostics::Diagnostics;
use super::directive::{Directive, Origin};
use super::include;
use super::settings::Setting;
use crate::resp::split_line;

/// Editors on Windows start a file with this.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Default)]
pub struct Reader {
    pub directives: Vec<Directive>,
    pub diagnostics: Diagnostics,
    position: usize,
    source: usize,
    /// The files that are being read, from the outermost on. None of them may be included.
    open_files: Vec<PathBuf>,
}

impl Reader {
    pub fn read_main_file(&mut self, path: &Path) {
        self.source += 1;
        match fs::read(path) {
            Ok(text) => self.read_main_text(path, &text),
            Err(error) => {
                let origin = self.origin(format!("cannot read the configuration file {path:?}"));
                self.diagnostics.error(&origin, error);
            }
        }
    }

    pub fn read_main_text(&mut self, path: &Path, text: &[u8]) {
        self.read_lines(path, text, true);
    }

    pub fn read_standard_input(&mut self) {
        const NAME: &str = "standard input";
        self.source += 1;
        let mut text = Vec::new();
        match io::stdin().read_to_end(&mut text) {
            Ok(_) => self.read_lines(Path::new(NAME), &text, false),
            Err(error) => {
                let origin = self.origin(NAME.into());
                self.diagnostics.error(&origin, error);
            }
        }
    }

    /// Reads the one directive that a variable stands for.
    pub fn read_variable(&mut self, variable: &str, name: &str, values: Vec<String>) {
        self.source += 1;
        let origin = self.origin(variable.into());
        self.push(Directive::new(origin, name, values));
    }

    pub fn read_flags(&mut self, place: &str, flags: &[String]) {
        self.source += 1;
        for group in flags.chunk_by(|previous, next| continues_flag(previous, next)) {
            let origin = self.origin(place.into());
            match split_flag(group) {
                Ok(words) => self.push_words(origin, words),
                Err(message) => self.diagnostics.error(&origin, message),
            }
        }
    }

    fn read_lines(&mut self, path: &Path, text: &[u8], is_main_file: bool) {
        // A file in UTF-16, or a data file, would otherwise give an error for each of its lines.
        if text.contains(&0) {
            let origin = self.origin(format!("cannot read the configuration file {path:?}"));
            return self.diagnostics.error(&origin, "it is not UTF-8 text");
        }
        self.open_files.push(identity(path));
        for (index, line) in lines(text).enumerate() {
            if line.trim_ascii_start().starts_with(b"#") {
                continue;
            }
            let origin = Origin {
                main_file_line: is_main_file.then_some(index),
                ..self.origin(format!("{}, line {}", path.display(), index + 1))
            };
            match split_words(line) {
                Ok(words) => self.push_words(origin, words),
                Err(message) => self.diagnostics.error(&origin, message),
            }
        }
        self.open_files.pop();
    }

    fn origin(&mut self, place: String) -> Origin {
        self.position += 1;
        Origin { place, position: self.position, source: self.source, main_file_line: None }
    }

    fn push_words(&mut self, origin: Origin, words: Vec<String>) {
        if let [name, values @ ..] = &words[..] {
            self.push(Directive::new(origin, name, values.to_vec()));
        }
    }

    fn push(&mut self, directive: Directive) {
        if directive.name == "include" {
            self.include(&directive);
        }
        self.directives.push(directive);
    }

    fn include(&mut self, directive: &Directive) {
        // Redis changes its working directory as soon as it reads `dir`.
        let dir = self.directives.iter().rfind(|earlier| earlier.name == "dir");
        let base = dir.and_then(|dir| dir.values.first()).map_or("", String::as_str);
        let paths = match directive.value(false).and_then(|pattern| include::expand(base, &pattern))
        {
            Ok(paths) => paths,
            Err(message) => return self.diagnostics.error(&directive.origin, message),
        };
        for path in paths {
            if self.open_files.contains(&identity(&path)) {
                self.diagnostics.error(&directive.origin, format!("{path:?} would include itself"));
                continue;
            }
            match fs::read(&path) {
                Ok(text) => self.read_lines(&path, &text, false),
                Err(error) => {
                    self.diagnostics
                        .error(&directive.origin, format!("cannot include {path:?}: {error}"));
                }
            }
        }
    }
}

/// Returns a file's lines without their endings. They are bytes, because a comment may be in any
/// encoding.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    text.split_inclusive(|&byte| byte == b'\n').map(|line| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        line.strip_suffix(b"\r").unwrap_or(line)
    })
}

/// Returns one path for all the names of a file. A pipe has no such path.
fn identity(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}

fn split_words(line: &[u8]) -> Result<Vec<String>, String> {
    let words = split_line(line).map_err(|_| "unbalanced quotes")?;
    let words: Result<_, _> = words.into_iter().map(String::from_utf8).collect();
    words.map_err(|_| "this line is not UTF-8 text".into())
}

/// Whether the argument `next` is a value. As in Redis, a password may start with two dashes.
fn continues_flag(previous: &str, next: &str) -> bool {
    let Some(flag) = next.strip_prefix("--") else { return true };
    let option = previous.strip_prefix("--").and_then(Setting::find);
    // If an option follows, the password was a shell variable that turned out to be empty.
    let names_option = flag.split(['=', ' ']).next().and_then(Setting::find).is_some();
    option.is_some_and(|option| option.is_secret) && !names_option
}

/// Returns the name and the values of one flag.
fn split_flag(group: &[String]) -> Result<Vec<String>, String> {
    let Some(flag) = group[0].strip_prefix("--") else {
        return Err(format!("expected an option such as --port, found {:?}", group[0]));
    };
    let mut words = Vec::from_iter(flag.splitn(2, '=').map(String::from));
    // Compose files often have a flag and its value in one argument, which Redis reads as a line.
    if flag.is_empty() || words[0].contains(char::is_whitespace) {
        words = split_words(flag.as_bytes())?;
    }
    words.extend_from_slice(&group[1..]);
    Ok(words)
}
