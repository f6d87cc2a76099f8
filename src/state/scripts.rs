//! Compiled scripts, by the SHA-1 of their text.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ahash::AHashMap;
use parking_lot::RwLock;
use sha1_smol::Sha1;

const MAX_BYTES: usize = 16 << 20;
/// As in Redis, only this many scripts that came with `EVAL` are kept. Some applications paste
/// their values into the script, and so never send the same one twice.
const MAX_EVICTABLE: usize = 500;
const SHORT_BYTECODE_BYTES: usize = 4 << 10;
const MIN_MEMORY: usize = 1 << 20;
const SCRIPT_OVERHEAD: usize = 192;

/// A script's SHA-1 in lower-case hexadecimal digits, so that `EVALSHA` need not parse it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest([u8; 40]);

impl Digest {
    pub fn of(source: &[u8]) -> Self {
        let text = Sha1::from(source).digest().to_string();
        Self(text.as_bytes().try_into().expect("a SHA-1 has 40 digits"))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(formatter)
    }
}

pub struct Script {
    pub digest: Digest,
    /// Only ever the compiler's own output: Luau does not check bytecode.
    pub bytecode: Vec<u8>,
    has_run: AtomicBool,
    has_had_effects: AtomicBool,
}

impl Script {
    pub fn new(digest: Digest, bytecode: Vec<u8>) -> Self {
        Self { digest, bytecode, has_run: false.into(), has_had_effects: false.into() }
    }

    /// Call after each run, with whether it came to a command that writes or publishes.
    pub fn note_run(&self, had_effects: bool) {
        // Storing only what is new keeps this cache line shared between threads.
        for (flag, is_due) in [(&self.has_had_effects, had_effects), (&self.has_run, true)] {
            if is_due && !flag.load(Relaxed) {
                flag.store(true, Relaxed);
            }
        }
    }

    /// Whether it has run, and so far only read.
    pub fn has_only_read(&self) -> bool {
        self.has_run.load(Relaxed) && !self.has_had_effects.load(Relaxed)
    }

    /// How much of `lua-memory-limit` this script may use. The time limit is checked only at calls
    /// and loops, and between two checks every instruction could compare strings that fill the
    /// memory. So a longer script gets less memory.
    pub fn memory_allowance(&self, memory: usize) -> usize {
        (memory / self.bytecode.len().max(SHORT_BYTECODE_BYTES) * SHORT_BYTECODE_BYTES)
            .max(MIN_MEMORY)
    }

    fn bytes(&self) -> usize {
        self.bytecode.len() + SCRIPT_OVERHEAD
    }
}

/// How long a script stays cached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    /// For `EVAL`: until its room is needed.
    Evictable,
    /// For `SCRIPT LOAD`: until `SCRIPT FLUSH`.
    UntilFlushed,
}

#[derive(Default)]
struct Cache {
    scripts: AHashMap<Digest, Arc<Script>>,
    /// The scripts that came with `EVAL`, oldest first.
    evictable: VecDeque<Digest>,
    bytes: usize,
}

impl Cache {
    /// Returns whether there was room for the script.
    fn insert(&mut self, script: &Arc<Script>, retention: Retention) -> bool {
        if self.scripts.contains_key(&script.digest) {
            self.evictable
                .retain(|&digest| digest != script.digest || retention != Retention::UntilFlushed);
            return true;
        }
        while (self.bytes + script.bytes() > MAX_BYTES || self.evictable.len() >= MAX_EVICTABLE)
            && let Some(oldest) = self.evictable.pop_front()
        {
            self.bytes -= self.scripts.remove(&oldest).map_or(0, |script| script.bytes());
        }
        let fits = self.bytes + script.bytes() <= MAX_BYTES;
        if fits {
            self.bytes += script.bytes();
            self.scripts.insert(script.digest, script.clone());
            self.evictable.extend((retention == Retention::Evictable).then_some(script.digest));
        }
        fits
    }
}

#[derive(Default)]
pub struct ScriptCache(RwLock<Cache>);

impl ScriptCache {
    pub fn get(&self, digest: Digest) -> Option<Arc<Script>> {
        self.0.read().scripts.get(&digest).cloned()
    }

    /// Returns whether there was room for the script.
    pub fn insert(&self, script: &Arc<Script>, retention: Retention) -> bool {
        self.0.write().insert(script, retention)
    }

    pub fn find(&self, digest: &[u8]) -> Option<Arc<Script>> {
        let mut digest = Digest(digest.try_into().ok()?);
        digest.0.make_ascii_lowercase();
        self.get(digest)
    }

    pub fn clear(&self) {
        *self.0.write() = Cache::default();
    }

    pub fn count(&self) -> usize {
        self.0.read().scripts.len()
    }

    pub fn memory(&self) -> usize {
        self.0.read().bytes
    }
}
