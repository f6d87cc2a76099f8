//! A request with slots for items, and the reply that it must get. Sending one costs a few stores
//! for each item, and checking its reply one pass over the bytes, so the client stays cheap.

use std::io::Write;

const ITEM_BYTES: usize = 16;
const KEY_DIGITS: usize = 7;

/// The name of the numbered key `number`.
pub fn numbered_key(prefix: &str, number: u64) -> String {
    format!("{prefix}{number:0KEY_DIGITS$}")
}

#[derive(Clone, Default)]
pub struct Template {
    pub request: Vec<u8>,
    item_offsets: Vec<usize>,
    /// Where each command's key ends, if the keys are numbered.
    key_ends: Vec<usize>,
    /// The reply if every answer is 1.
    reply: Vec<u8>,
    /// 1 at each answer, which is the bit that tells the digits 0 and 1 apart.
    answer_mask: Vec<u8>,
}

impl Template {
    /// `commands` of the kind `name`, each with an array of `items`.
    pub fn batches(name: &str, key: &str, commands: usize, items: usize) -> Self {
        let mut template = Self::default();
        for _ in 0..commands {
            template.command(name, key, items);
            template.expect(&format!("*{items}\r\n"));
            template.expect_answers(items);
        }
        template
    }

    /// `commands` of the kind `name`, each with one item.
    pub fn pipeline(name: &str, key: &str, commands: usize) -> Self {
        let mut template = Self::default();
        (0..commands).for_each(|_| _ = template.command(name, key, 1));
        template.expect_answers(commands);
        template
    }

    pub fn transaction(name: &str, key: &str, commands: usize) -> Self {
        let mut template = Self { request: b"*1\r\n$5\r\nMULTI\r\n".into(), ..Self::default() };
        (0..commands).for_each(|_| _ = template.command(name, key, 1));
        template.request.extend(b"*1\r\n$4\r\nEXEC\r\n");
        template.expect(&format!("+OK\r\n{}*{commands}\r\n", "+QUEUED\r\n".repeat(commands)));
        template.expect_answers(commands);
        template
    }

    /// A pipeline in which each command has a numbered key of its own.
    pub fn scattered(name: &str, prefix: &str, commands: usize) -> Self {
        let mut template = Self::default();
        template.key_ends =
            (0..commands).map(|_| template.command(name, &numbered_key(prefix, 0), 1)).collect();
        template.expect_answers(commands);
        template
    }

    pub fn items(&self) -> u64 {
        self.item_offsets.len() as u64
    }

    pub fn reply_len(&self) -> usize {
        self.reply.len()
    }

    /// Puts in the items numbered from `first` on, each under the key that `key_of` its number gives.
    pub fn fill(&mut self, first: u64, key_of: impl Fn(u64) -> u64) {
        for (number, &offset) in (first..).zip(&self.item_offsets) {
            self.request[offset..][..8].copy_from_slice(&number.to_le_bytes());
        }
        for (number, &end) in (first..).zip(&self.key_ends) {
            let mut key = key_of(number);
            for digit in self.request[end - KEY_DIGITS..end].iter_mut().rev() {
                *digit = b'0' + (key % 10) as u8;
                key /= 10;
            }
        }
    }

    /// Counts the 1s in the part of the reply that starts at `offset`, if it has the right shape.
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

    /// Returns where the key ends.
    fn command(&mut self, name: &str, key: &str, items: usize) -> usize {
        let _ = write!(
            self.request,
            "*{}\r\n${}\r\n{name}\r\n${}\r\n{key}\r\n",
            items + 2,
            name.len(),
            key.len()
        );
        let key_end = self.request.len() - 2;
        for _ in 0..items {
            let _ = write!(self.request, "${ITEM_BYTES}\r\n{:>ITEM_BYTES$}\r\n", ":mayhold");
            self.item_offsets.push(self.request.len() - ITEM_BYTES - 2);
        }
        key_end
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
