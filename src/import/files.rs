//! Finding and opening Redis's files.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::config::Config;
use crate::persist::Error;
use crate::rdb::{Input, RdbFile, malformed};
use crate::resp::split_line;

const MANIFEST_EXTENSION: &str = "manifest";

/// An RDB file, a single AOF, or the parts of an AOF directory.
pub struct RedisFiles {
    /// The one file, or the manifest.
    pub path: PathBuf,
    /// In the order of loading. They are all opened first, because a rewrite deletes files.
    pub(super) parts: Vec<(PathBuf, File)>,
    /// Other data of Redis's in the same directory, which are older or not in use.
    pub(super) passed_over: Option<PathBuf>,
}

impl RedisFiles {
    /// `path` is a file, a manifest, an AOF directory, or a data directory as for [`Self::find`].
    pub fn open(path: &Path, config: &Config) -> Result<Self, Error> {
        if !path.is_dir() {
            return Self::open_file(path);
        }
        match manifest_in(path)? {
            Some(manifest) => Self::open_file(&manifest),
            None => Self::find(path, config)?.ok_or_else(|| {
                error_at(path, io::Error::other("it holds neither an RDB file nor an AOF"))
            }),
        }
    }

    /// Chooses among the files in a data directory of Redis's, by the names in `config`.
    pub fn find(directory: &Path, config: &Config) -> Result<Option<Self>, Error> {
        let existing = |name: &str| {
            let path = directory.join(name);
            let exists = path.try_exists().map_err(|error| error_at(&path, error))?;
            Ok::<_, Error>((exists && !name.is_empty()).then_some(path))
        };
        let rdb = existing(&config.dbfilename)?;
        let aof_directory = existing(&config.appenddirname)?;
        let manifest = aof_directory.as_deref().map(manifest_in).transpose()?.flatten();
        let aof = manifest.or(existing(&config.appendfilename)?);
        let has_parts = |path: &PathBuf| path.read_dir().is_ok_and(|mut all| all.next().is_some());
        if let Some(path) = aof_directory.filter(has_parts)
            && aof.is_none()
            && (config.appendonly || rdb.is_none())
        {
            return Err(error_at(&path, io::Error::other("it has no manifest")));
        }
        let (chosen, passed_over) = match (rdb, aof) {
            (None, None) => return Ok(None),
            (Some(only), None) | (None, Some(only)) => (only, None),
            (Some(rdb), Some(aof)) if !config.appendonly => (rdb, Some(aof)),
            // Redis may have run with `appendonly no`, which is its default but not ours.
            (Some(rdb), Some(aof)) if start_of_save(&rdb) > Self::open_file(&aof)?.last_write() => {
                (rdb, Some(aof))
            }
            (Some(rdb), Some(aof)) => (aof, Some(rdb)),
        };
        Ok(Some(Self { passed_over, ..Self::open_file(&chosen)? }))
    }

    pub fn total_bytes(&self) -> u64 {
        self.parts.iter().filter_map(|(_, file)| file.metadata().ok()).map(|data| data.len()).sum()
    }

    /// Prepares for reading the files again. That fails for a pipe.
    pub(super) fn rewind(&self) -> io::Result<()> {
        self.parts.iter().try_for_each(|(_, file)| Seek::rewind(&mut &*file))
    }

    fn open_file(path: &Path) -> Result<Self, Error> {
        let paths = if is_manifest(path) {
            let text = fs::read_to_string(path).map_err(|error| error_at(path, error))?;
            let names = parse_manifest(&text).map_err(|error| error_at(path, error))?;
            names.into_iter().map(|name| path.with_file_name(name)).collect()
        } else {
            vec![path.to_owned()]
        };
        let open = |path: PathBuf| match File::open(&path) {
            Ok(file) => Ok((path, file)),
            Err(error) => Err(error_at(&path, error)),
        };
        let parts = paths.into_iter().map(open).collect::<Result<_, _>>()?;
        Ok(Self { path: path.into(), parts, passed_over: None })
    }

    /// In seconds since 1970.
    fn last_write(&self) -> Option<u64> {
        let times = self.parts.iter().filter_map(|(_, file)| file.metadata().ok()?.modified().ok());
        Some(times.max()?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs())
    }
}

pub fn error_at(path: &Path, source: io::Error) -> Error {
    Error::Io { path: path.into(), source }
}

/// An RDB file lacks the writes from this second on, however long it took to write.
fn start_of_save(rdb: &Path) -> Option<u64> {
    let input = &mut Input::new(BufReader::new(File::open(rdb).ok()?));
    let mut file = RdbFile::open(input).ok()?;
    // The properties come before the first key, and damage after them is reported later.
    let _ = file.next_key(0);
    file.properties.created
}

fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == MANIFEST_EXTENSION)
}

fn manifest_in(directory: &Path) -> Result<Option<PathBuf>, Error> {
    let paths = fs::read_dir(directory)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths = paths.map_err(|error| error_at(directory, error))?;
    // Redis writes a new manifest under such a name first.
    let is_temporary = |path: &Path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"temp-"))
    };
    paths.retain(|path| is_manifest(path) && !is_temporary(path));
    if paths.len() > 1 {
        let problem = "it has several manifests; give `mayhold import` the right one";
        return Err(error_at(directory, io::Error::other(problem)));
    }
    Ok(paths.pop())
}

/// Returns the name of the base, and then those of the increments.
fn parse_manifest(text: &str) -> io::Result<Vec<String>> {
    let (mut bases, mut increments) = (Vec::new(), Vec::new());
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        if line.starts_with('#') || line.trim().is_empty() {
            continue;
        }
        let invalid = || malformed(format!("line {number} does not describe a part of an AOF"));
        let words = split_line(line.as_bytes()).map_err(|_| invalid())?;
        let words = Vec::from_iter(words.iter().map(|word| String::from_utf8_lossy(word)));
        let value = |name| Some(&*words.chunks_exact(2).find(|pair| pair[0] == name)?[1]);
        let name = value("file").filter(|name| !name.contains('/')).ok_or_else(invalid)?;
        match value("type") {
            Some("b") if bases.is_empty() => bases.push(name.into()),
            Some("i") => increments.push(name.into()),
            // A part that a rewrite has replaced.
            Some("h") => {}
            _ => return Err(invalid()),
        }
    }
    bases.append(&mut increments);
    if bases.is_empty() { Err(malformed("it names no file")) } else { Ok(bases) }
}
