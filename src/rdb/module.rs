//! How strings and the values of modules are marked.

/// The type byte of a module's value.
pub const MODULE_VALUE: u8 = 7;
/// The type byte of a string.
pub const STRING_VALUE: u8 = 0;
/// The byte before data that modules have attached to the next key.
pub const KEY_METADATA: u8 = 243;

// The tags of a module's fields.
pub const END: u64 = 0;
pub const SIGNED: u64 = 1;
pub const UNSIGNED: u64 = 2;
pub const FLOAT: u64 = 3;
pub const DOUBLE: u64 = 4;
pub const STRING: u64 = 5;

const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const ENCODING_BITS: u32 = 10;

/// A type's name in nine characters of six bits, and then the version of its encoding.
#[derive(Clone, Copy)]
pub struct ModuleId(pub u64);

impl ModuleId {
    /// What `TYPE` answers for such a value.
    pub fn name(self) -> String {
        let character =
            |index: u32| ALPHABET[(self.0 >> (ENCODING_BITS + 6 * index)) as usize % 64];
        (0..9).rev().map(character).map(char::from).collect()
    }

    pub fn encoding(self) -> u64 {
        self.0 % (1 << ENCODING_BITS)
    }
}
