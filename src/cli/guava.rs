//! `mayhold guava`: imports and exports the files of Guava's `BloomFilter`.
//!
//! Guava's file is a strategy byte, a probe-count byte, a big-endian count of words, and big-endian
//! 64-bit words. With each word's bytes reversed, that is the bit array that the server keeps, so
//! the file is streamed as the chunks of a native dump.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use redis::cmd;

use super::Result;
use super::remote::{Remote, ServerUrl};
use super::routing::Purpose;
use super::staging::StagedKey;
use super::terminal::{progress_bar, quoted};
use crate::filter::bloom::{ClassicLayout, ClassicSize, FilterSpec, Funnel, count_ones};
use crate::value::dump::CHUNK_BYTES;
use crate::value::dump::native::{self, NativeChunk};
use crate::value::{DumpOrigin, FilterType, ValueMetadata, ValueSpec};

const HEADER_BYTES: usize = 6;
/// `MURMUR128_MITZ_64`, Guava's default.
const STRATEGY: u8 = 1;
/// How a stream of Java's own serialization starts.
const JAVA_MAGIC: [u8; 2] = [0xac, 0xed];

/// Exchange filters with Guava's BloomFilter
#[derive(clap::Subcommand)]
pub enum Guava {
    Import(Import),
    Export(Export),
}

/// Load a file that BloomFilter.writeTo wrote
#[derive(clap::Args)]
pub struct Import {
    key: OsString,
    file: PathBuf,
    /// How items became bytes: UTF-8 text, or a decimal item as a Java long or int
    #[arg(long, default_value = "string", value_parser = funnels())]
    funnel: Funnel,
    /// Take the place of any filter of that name
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    server: ServerUrl,
}

/// Write an imported filter as a file that BloomFilter.readFrom reads
#[derive(clap::Args)]
pub struct Export {
    key: OsString,
    file: PathBuf,
    #[command(flatten)]
    server: ServerUrl,
}

fn funnels() -> impl TypedValueParser<Value = Funnel> {
    PossibleValuesParser::new(Funnel::ALL.map(Funnel::name)).try_map(|name| {
        Funnel::ALL.into_iter().find(|funnel| funnel.name() == name).ok_or("no such funnel")
    })
}

impl Guava {
    pub fn run(self) -> Result {
        match self {
            Self::Import(import) => import.run(),
            Self::Export(export) => export.run(),
        }
    }
}

impl Import {
    fn run(self) -> Result {
        let path = &self.file;
        let unreadable = |error| unreadable(path, &error);
        let mut file = File::open(path).map_err(unreadable)?;
        let mut header = [0; HEADER_BYTES];
        file.read_exact(&mut header).map_err(unreadable)?;
        let size = read_header(header).map_err(|cause| format!("{path:?} {cause}"))?;
        let file_metadata = file.metadata().map_err(unreadable)?;
        if file_metadata.is_file() && file_metadata.len() < HEADER_BYTES as u64 + size.bytes {
            return Err(unreadable(io::ErrorKind::UnexpectedEof.into()).into());
        }

        let mut remote = self.server.connect_for(Purpose::Writing)?;
        if !file_metadata.is_file() {
            return self.load(&mut remote, &file, size);
        }
        remote.restarting(|remote| {
            file.seek(SeekFrom::Start(HEADER_BYTES as u64)).map_err(unreadable)?;
            self.load(remote, &file, size)
        })
    }

    /// Loads what follows the file's header.
    fn load(&self, remote: &mut Remote, mut file: &File, size: ClassicSize) -> Result {
        let key = self.key.as_encoded_bytes();
        let path = &self.file;
        let unreadable = |error| unreadable(path, &error);
        let key_exists = || format!("{} exists; --replace takes its place", quoted(key));
        if !self.replace && remote.query(cmd("EXISTS").arg(key))? {
            return Err(key_exists().into());
        }
        let spec =
            FilterSpec::Classic { layout: ClassicLayout::Guava(self.funnel), first_size: size };
        let origin = DumpOrigin { fingerprint: fastrand::u64(..), dumps_begun: 0 };
        let header =
            native::write_header(&ValueMetadata::new(ValueSpec::Bloom(spec), Vec::new()), origin);
        let mut staging = StagedKey::begin_loading(
            remote,
            key,
            FilterType::Bloom,
            native::iterator_of(origin, 0),
            &header,
        )
        .map_err(|failure| {
            if failure.reply_contains("not found") {
                "only mayhold can hold Guava's filters".into()
            } else {
                failure.to_string()
            }
        })?;
        let bar = progress_bar(Some(size.bytes));
        let mut bytes = Vec::new();
        let mut ones = 0;
        let mut count = 0;
        for (number, offset) in (1..).zip((0..size.bytes).step_by(CHUNK_BYTES)) {
            bytes.resize(CHUNK_BYTES.min((size.bytes - offset) as usize), 0);
            file.read_exact(&mut bytes).map_err(unreadable)?;
            reverse_words(&mut bytes);
            // Each chunk carries the estimate so far. The server keeps the largest, which is the
            // last.
            ones += count_ones(&bytes);
            count = spec.first_size().estimate(ones).items.round() as u64;
            let iterator = native::iterator_of(origin, number);
            staging.load_chunk(
                FilterType::Bloom,
                iterator,
                &NativeChunk { origin, count, bytes: &bytes }.write(iterator),
            )?;
            bar.inc(bytes.len() as u64);
        }
        drop(bar);
        if file.read(&mut [0]).map_err(unreadable)? > 0 {
            return Err(format!(
                "{path:?} goes on after its filter, so it is not what writeTo wrote"
            )
            .into());
        }
        if !staging.rename(None, self.replace)? {
            return Err(key_exists().into());
        }
        eprintln!(
            "{} holds about {count} items, with the funnel {}; it suits about {} at an error rate of {:.1e}",
            quoted(key),
            self.funnel.name(),
            size.capacity,
            size.error_rate
        );
        Ok(())
    }
}

fn read_header(
    [strategy, probes, words @ ..]: [u8; HEADER_BYTES],
) -> std::result::Result<ClassicSize, &'static str> {
    let not_guava = "is not a file that Guava's BloomFilter.writeTo wrote";
    match strategy {
        STRATEGY => ClassicSize::guava(i32::from_be_bytes(words), probes).ok_or(not_guava),
        0 => Err("has Guava's old strategy 0, MURMUR128_MITZ_32, which is not supported"),
        _ if [strategy, probes] == JAVA_MAGIC => {
            Err("is a serialized Java object; write the filter with BloomFilter.writeTo")
        }
        _ => Err(not_guava),
    }
}

impl Export {
    fn run(self) -> Result {
        let mut remote = self.server.connect_for(Purpose::Reading)?;
        // What has gone into a pipe cannot be taken back.
        match self.is_stream() {
            true => self.export(&mut remote),
            false => remote.restarting(|remote| self.export(remote)),
        }
    }

    fn is_stream(&self) -> bool {
        self.file.exists() && !self.file.is_file()
    }

    fn export(&self, remote: &mut Remote) -> Result {
        let key = self.key.as_encoded_bytes();
        remote.existing_filter_type(key)?;
        let (iterator, header): (i64, Vec<u8>) =
            remote.query(cmd("BF.SCANDUMP").arg(key).arg(0))?;
        let Ok(ValueSpec::Bloom(FilterSpec::Classic {
            layout: ClassicLayout::Guava(_),
            first_size: size,
        })) = native::read_header(&header).map(|(metadata, _)| metadata.spec)
        else {
            return Err(format!(
                "{} does not have the guava layout, so Guava would not find its items",
                quoted(key)
            )
            .into());
        };
        // A file is written under a temporary name, so that a failure does not destroy an earlier
        // export. A pipe or a device is written directly.
        if self.is_stream() {
            return download(remote, key, iterator, size, &self.file).map(drop);
        }
        let partial = self.file.with_added_extension("partial");
        let outcome = download(remote, key, iterator, size, &partial).and_then(|file| {
            file.sync_all()
                .and_then(|()| fs::rename(&partial, &self.file))
                .map_err(|error| unwritable(&self.file, &error).into())
        });
        outcome.inspect_err(|_| drop(fs::remove_file(&partial)))
    }
}

/// Writes the filter to `path` in Guava's format. `iterator` is the one that came with the dump's
/// header.
fn download(
    remote: &mut Remote,
    key: &[u8],
    mut iterator: i64,
    size: ClassicSize,
    path: &Path,
) -> Result<File> {
    let failed = |error| unwritable(path, &error);
    let mut file = File::create(path).map_err(failed)?;
    let words = (size.bytes / 8) as u32;
    file.write_all(&[&[STRATEGY, size.probes as u8][..], &words.to_be_bytes()].concat())
        .map_err(failed)?;
    let bar = progress_bar(Some(size.bytes));
    loop {
        let data: Vec<u8>;
        (iterator, data) = remote.query(cmd("BF.SCANDUMP").arg(key).arg(iterator))?;
        if iterator == 0 {
            return Ok(file);
        }
        let mut bytes = NativeChunk::read(iterator, &data)?.bytes.to_vec();
        reverse_words(&mut bytes);
        file.write_all(&bytes).map_err(failed)?;
        bar.inc(bytes.len() as u64);
    }
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => {
            format!("{path:?} is cut short, or is not a file of Guava's")
        }
        _ => format!("cannot read {path:?}: {error}"),
    }
}

fn unwritable(path: &Path, error: &io::Error) -> String {
    format!("cannot write {path:?}: {error}")
}

fn reverse_words(bytes: &mut [u8]) {
    bytes.as_chunks_mut::<8>().0.iter_mut().for_each(|word| word.reverse());
}
