//! Compiled scripts, by the SHA-1 of their text.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use mlua::chunk::Compiler;
use parking_lot::RwLock;
use sha1_smol::{Digest, Sha1};

use crate::command::errors::{self, Error, Result};

/// Compiling cannot be interrupted, so this bounds it.
const MOST_SOURCE_BYTES: usize = 256 << 10;
const MOST_BYTES: usize = 16 << 20;
/// As in Redis, for applications that paste values into their scripts.
const MOST_EVICTABLE: usize = 500;
const SHORT_BYTECODE_BYTES: usize = 4 << 10;
const LEAST_MEMORY: usize = 1 << 20;
const SCRIPT_OVERHEAD: usize = 192;

pub struct Script {
    pub digest: Digest,
    /// Only ever the compiler's own output: Luau does not check bytecode.
    pub(super) bytecode: Vec<u8>,
}

impl Script {
    /// The time limit is checked only at calls and loops. Between two, each instruction can compare
    /// strings that fill the memory, so a long script gets less of that.
    pub(super) fn share_of(&self, memory: usize) -> usize {
        (memory / self.bytecode.len().max(SHORT_BYTECODE_BYTES) * SHORT_BYTECODE_BYTES)
            .max(LEAST_MEMORY)
    }

    fn bytes(&self) -> usize {
        self.bytecode.len() + SCRIPT_OVERHEAD
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    WhileThereIsRoom,
    UntilFlushed,
}

#[derive(Default)]
struct Cache {
    scripts: BTreeMap<Digest, Arc<Script>>,
    /// Oldest first.
    evictable: VecDeque<Digest>,
    bytes: usize,
}

impl Cache {
    /// Tells whether the script found room.
    fn insert(&mut self, script: &Arc<Script>, keep: Keep) -> bool {
        if self.scripts.contains_key(&script.digest) {
            self.evictable.retain(|&digest| digest != script.digest || keep != Keep::UntilFlushed);
            return true;
        }
        while (self.bytes + script.bytes() > MOST_BYTES || self.evictable.len() >= MOST_EVICTABLE)
            && let Some(oldest) = self.evictable.pop_front()
        {
            self.bytes -= self.scripts.remove(&oldest).map_or(0, |script| script.bytes());
        }
        let fits = self.bytes + script.bytes() <= MOST_BYTES;
        if fits {
            self.bytes += script.bytes();
            self.scripts.insert(script.digest, script.clone());
            self.evictable.extend((keep == Keep::WhileThereIsRoom).then_some(script.digest));
        }
        fits
    }
}

#[derive(Default)]
pub struct Scripts(RwLock<Cache>);

impl Scripts {
    pub fn compile(&self, source: &[u8], keep: Keep) -> Result<Arc<Script>> {
        if source.len() > MOST_SOURCE_BYTES {
            return Err(errors::SCRIPT_TOO_LONG);
        }
        let digest = Sha1::from(source).digest();
        let cached = self.0.read().scripts.get(&digest).cloned();
        let script = match cached {
            Some(script) if keep == Keep::WhileThereIsRoom => return Ok(script),
            Some(script) => script,
            None => Arc::new(Script { digest, bytecode: bytecode_of(source)? }),
        };
        if self.0.write().insert(&script, keep) || keep == Keep::WhileThereIsRoom {
            Ok(script)
        } else {
            Err(errors::SCRIPT_CACHE_FULL)
        }
    }

    pub fn find(&self, digest: &[u8]) -> Option<Arc<Script>> {
        // The parser slices by bytes, and takes a sign for a digit.
        let text = str::from_utf8(digest).ok().filter(|_| digest.iter().all(u8::is_ascii_hexdigit));
        self.0.read().scripts.get(&text?.parse().ok()?).cloned()
    }

    pub fn clear(&self) {
        *self.0.write() = Cache::default();
    }

    /// How many scripts there are, and their bytes.
    pub fn census(&self) -> (usize, usize) {
        let cache = self.0.read();
        (cache.scripts.len(), cache.bytes)
    }
}

fn bytecode_of(source: &[u8]) -> Result<Vec<u8>> {
    // Folding constants can build strings of any size, beyond the reach of the limits.
    Compiler::new().set_optimization_level(0).compile(source).map_err(|error| {
        let message = match error {
            mlua::Error::SyntaxError { message, .. } => message,
            other => other.to_string(),
        };
        Error::new(format!("ERR Error compiling script (new function): user_script:{message}"))
    })
}
