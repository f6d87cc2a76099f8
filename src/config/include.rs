//! Finds the files that an `include` names.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// Returns the files in alphabetical order. As in Redis, a pattern with wildcards may match none.
/// A relative `pattern` starts at `base`.
pub fn expand(base: &str, pattern: &str) -> Result<Vec<PathBuf>, String> {
    if !pattern.contains(['*', '?', '[']) {
        return Ok(vec![Path::new(base).join(pattern)]);
    }
    let pattern = Path::new(&glob::Pattern::escape(base)).join(pattern);
    let failed = |error: &dyn std::fmt::Display| format!("cannot include {pattern:?}: {error}");
    let matches = glob::glob(&pattern.to_string_lossy()).map_err(|error| failed(&error))?;
    let mut paths = matches.collect::<Result<Vec<_>, _>>().map_err(|error| failed(&error))?;
    // A wildcard must not match an editor's hidden files. The crate's own option for that panics
    // on a name that is not UTF-8.
    paths.retain(|path| is_hidden(&pattern) || !is_hidden(path));
    Ok(paths)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().map(OsStr::as_encoded_bytes).is_some_and(|name| name.starts_with(b"."))
}
