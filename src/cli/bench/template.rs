//! A pre-encoded request with placeholders for items, and its expected reply. Preparing a request
//! costs a few stores per item, and checking a reply takes one pass over its bytes, so the client
//! uses little CPU.

use std::io::Write;

const ITEM_BYTES: usize = 16;
const KEY_DIGITS: usize = 7;
const OFFSET_DIGITS: usize = 10;

/// Returns `prefix` followed by `number`, padded with zeros to a fixed width.
pub fn numbered_key(prefix: &str, number: u64) -> String {
    format!("{prefix}{number:0KEY_DIGITS$}")
}

/// Gives consecutive items distinct bits that lie far apart. A placeholder has a fixed width, so
/// these are the odd offsets of ten digits, which span 393 MiB of a bitmap of 512.
fn bit_offset(item: u64) -> u64 {
    const FIRST: u64 = 10_u64.pow(OFFSET_DIGITS as u32 - 1);
    const COUNT: u64 = ((1 << 32) - FIRST) / 2;
    /// A prime near `COUNT` divided by the golden ratio.
    const STRIDE: u64 = 1_018_200_893;
    FIRST + item % COUNT * STRIDE % COUNT * 2 + 1
}

fn write_digits(digits: &mut [u8], mut number: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

#[derive(Clone, Default)]
pub struct Template {
    pub request: Vec<u8>,
    /// Whether the items are the offsets of bits. `SETBIT` answers 0 for a new one.
    pub has_bit_offsets: bool,
    item_offsets: Vec<usize>,
    /// The offset in `request` at which each command's key ends. Empty unless the keys are
    /// numbered.
    key_ends: Vec<usize>,
    /// The expected reply if every answer is 1.
    reply: Vec<u8>,
    /// The bits of `reply` that may differ: the low bit of each answer, which distinguishes the
    /// digit 0 from the digit 1.
    answer_mask: Vec<u8>,
}

impl Template {
    /// A pipeline of `commands` calls of `name`, each with `items` items and an array reply.
    pub fn batches(name: &str, key: &str, commands: usize, items: usize) -> Self {
        let mut template = Self::default();
        for _ in 0..commands {
            template.command(&[name, key], items);
            template.expect(&format!("*{items}\r\n"));
            template.expect_answers(items);
        }
        template
    }

    /// One `CF.INSERT` of `items` items.
    pub fn cuckoo_insert(key: &str, items: usize) -> Self {
        let mut template = Self::default();
        template.command(&["CF.INSERT", key, "ITEMS"], items);
        template.expect(&format!("*{items}\r\n"));
        template.expect_answers(items);
        template
    }

    /// A pipeline of `commands` calls of `name`, each with one item.
    pub fn pipeline(name: &str, key: &str, commands: usize) -> Self {
        Self::repeated(&[name, key], commands)
    }

    /// A pipeline of `commands` calls of a loaded script, each with one key and one item.
    pub fn script_calls(digest: &str, key: &str, commands: usize) -> Self {
        Self::repeated(&["EVALSHA", digest, "1", key], commands)
    }

    /// A pipeline of `commands` calls of `SETBIT` if `sets`, and otherwise of `GETBIT`.
    pub fn bits(key: &str, sets: bool, commands: usize) -> Self {
        let mut template = Self { has_bit_offsets: true, ..Self::default() };
        let offset = "0".repeat(OFFSET_DIGITS);
        let (words, after_offset) = if sets {
            (&["SETBIT", key, &offset, "1"][..], "\r\n$1\r\n1".len())
        } else {
            (&["GETBIT", key, &offset][..], 0)
        };
        for _ in 0..commands {
            let end = template.command(words, 0) - after_offset;
            template.item_offsets.push(end - OFFSET_DIGITS);
        }
        template.expect_answers(commands);
        template
    }

    /// Puts a pipeline of commands with one item each between `MULTI` and `EXEC`.
    pub fn in_transaction(mut self) -> Self {
        const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
        let commands = self.item_offsets.len();
        self.request = [MULTI, &self.request, b"*1\r\n$4\r\nEXEC\r\n"].concat();
        self.item_offsets.iter_mut().for_each(|offset| *offset += MULTI.len());
        (self.reply, self.answer_mask) = Default::default();
        self.expect(&format!("+OK\r\n{}*{commands}\r\n", "+QUEUED\r\n".repeat(commands)));
        self.expect_answers(commands);
        self
    }

    /// A pipeline in which each command has a numbered key of its own.
    pub fn scattered(name: &str, prefix: &str, commands: usize) -> Self {
        let mut template = Self::default();
        template.key_ends =
            (0..commands).map(|_| template.command(&[name, &numbered_key(prefix, 0)], 1)).collect();
        template.expect_answers(commands);
        template
    }

    /// The same request for other keys. The two prefixes must have the same length.
    pub fn with_prefix(&self, old: &str, new: &str) -> Self {
        let mut template = self.clone();
        for start in memchr::memmem::find_iter(&self.request, old) {
            template.request[start..][..old.len()].copy_from_slice(new.as_bytes());
        }
        template
    }

    pub fn items(&self) -> u64 {
        self.item_offsets.len() as u64
    }

    pub fn reply_len(&self) -> usize {
        self.reply.len()
    }

    /// Writes consecutively numbered items into the request, starting at `first`. If the keys are
    /// numbered, `key_of` maps an item's number to its key's number.
    pub fn fill(&mut self, first: u64, key_of: impl Fn(u64) -> u64) {
        for (number, &offset) in (first..).zip(&self.item_offsets) {
            let item = &mut self.request[offset..];
            if self.has_bit_offsets {
                write_digits(&mut item[..OFFSET_DIGITS], bit_offset(number));
            } else {
                item[..8].copy_from_slice(&number.to_le_bytes());
            }
        }
        for (number, &end) in (first..).zip(&self.key_ends) {
            write_digits(&mut self.request[end - KEY_DIGITS..end], key_of(number));
        }
    }

    /// Counts the answers of 1 in `chunk`, which starts at `offset` in the reply. Returns `None` if
    /// anything but the answers differs from the expected reply.
    pub fn count_ones(&self, chunk: &[u8], offset: usize) -> Option<u64> {
        let mut ones = 0_u32;
        let mut difference = 0;
        for ((byte, expected), mask) in
            chunk.iter().zip(&self.reply[offset..]).zip(&self.answer_mask[offset..])
        {
            difference |= (byte | mask) ^ expected;
            ones += u32::from(byte & mask);
        }
        (difference == 0).then_some(ones.into())
    }

    fn repeated(words: &[&str], commands: usize) -> Self {
        let mut template = Self::default();
        (0..commands).for_each(|_| _ = template.command(words, 1));
        template.expect_answers(commands);
        template
    }

    /// Appends a command of `words` and then items. Returns the offset at which the words end.
    fn command(&mut self, words: &[&str], items: usize) -> usize {
        let _ = write!(self.request, "*{}\r\n", words.len() + items);
        for word in words {
            let _ = write!(self.request, "${}\r\n{word}\r\n", word.len());
        }
        let words_end = self.request.len() - 2;
        for _ in 0..items {
            let _ = write!(self.request, "${ITEM_BYTES}\r\n{:>ITEM_BYTES$}\r\n", ":mayhold");
            self.item_offsets.push(self.request.len() - ITEM_BYTES - 2);
        }
        words_end
    }

    fn expect(&mut self, text: &str) {
        self.reply.extend(text.as_bytes());
        self.answer_mask.resize(self.reply.len(), 0);
    }

    fn expect_answers(&mut self, count: usize) {
        self.reply.extend(b":1\r\n".repeat(count));
        self.answer_mask.extend([0, 1, 0, 0].repeat(count));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_answers_of_a_reply_may_differ() {
        let template = Template::batches("BF.MADD", "k", 1, 3);
        assert_eq!(template.count_ones(b"*3\r\n:1\r\n:0\r\n:1\r\n", 0), Some(2));
        assert_eq!(template.count_ones(b"1\r\n:0", 9), Some(1));
        for wrong in ["*2\r\n:1", "*3\r\n:2", "*3\r\n-E", "-OOM"] {
            assert_eq!(template.count_ones(wrong.as_bytes(), 0), None, "{wrong}");
        }
    }

    #[test]
    fn items_and_keys_are_filled_in() {
        let mut template = Template::scattered("BF.ADD", "k:", 2);
        template.fill(65, |number| number * 100);
        let command = |key, item| {
            format!(
                "*3\r\n$6\r\nBF.ADD\r\n$9\r\nk:{key}\r\n$16\r\n{item}\0\0\0\0\0\0\0:mayhold\r\n"
            )
        };
        assert_eq!(
            String::from_utf8(template.request).unwrap(),
            command("0006500", "A") + &command("0006600", "B")
        );
    }
}
