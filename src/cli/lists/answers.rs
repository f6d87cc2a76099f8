//! Reads the reply to a batch, which is nearly always an array of the integers 0 and 1.
//!
//! Those are compared in place, since the redis crate's parser takes longer for each than the
//! server does to add an item. Every other reply or element is left to that parser.

use std::io::{self, BufRead, Read};

use redis::{Parser, RedisResult, Value};

use crate::resp::parse_integer;

/// The server's reply to a command with many items.
#[derive(Debug, Default, PartialEq)]
pub struct Answers {
    /// One for each element of the array. It is `None` if the server has refused that item.
    pub items: Vec<Option<bool>>,
    /// The first element that is no answer, or the whole reply if that is no array.
    pub refusal: Option<Value>,
}

/// Takes no more than the reply's own bytes from `input`.
pub fn read_answers(input: &mut impl BufRead) -> RedisResult<Answers> {
    let mut header = Vec::new();
    input.read_until(b'\n', &mut header)?;
    let count = header.strip_prefix(b"*").and_then(|rest| parse_integer(rest.trim_ascii_end()));
    let mut answers = Answers::default();
    let Some(count) = count.and_then(|count| usize::try_from(count).ok()) else {
        answers.refusal = Some(read_value(&mut header.chain(input))?);
        return Ok(answers);
    };
    while answers.items.len() < count {
        let before = answers.items.len();
        let elements = input.fill_buf()?.as_chunks().0.iter().take(count - before);
        // Adds and checks answer unpredictably, so there is no branch on the answer itself.
        let is_answer =
            |&&[kind, digit, cr, lf]: &&[u8; 4]| [kind, digit | 1, cr, lf] == *b":1\r\n";
        answers
            .items
            .extend(elements.take_while(is_answer).map(|element| Some(element[1] == b'1')));
        input.consume(4 * (answers.items.len() - before));
        if answers.items.len() == before {
            answers.items.push(match read_value(input)? {
                Value::Int(answer @ 0..) => Some(answer != 0),
                Value::Boolean(answer) => Some(answer),
                other => {
                    answers.refusal.get_or_insert(other);
                    None
                }
            });
        }
    }
    Ok(answers)
}

/// Reads any reply, and takes no more than its own bytes from `input`.
pub fn read_value(input: &mut impl BufRead) -> RedisResult<Value> {
    Parser::new().parse_value(LineByLine(input))
}

/// Ends each read at the end of a line, where every reply ends. The parser would otherwise read
/// ahead, and keep the start of the next reply.
struct LineByLine<R>(R);

impl<R: BufRead> Read for LineByLine<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let available = self.0.fill_buf()?;
        let mut line = available.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
        let length = line.read(buffer)?;
        self.0.consume(length);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    fn value(reply: &str) -> Option<Value> {
        Some(redis::parse_redis_value(reply.as_bytes()).unwrap())
    }

    #[test]
    fn replies_are_told_apart_wherever_the_reads_end() {
        let (yes, no) = (Some(true), Some(false));
        let replies = [
            ("*4\r\n:1\r\n:0\r\n:0\r\n:1\r\n", vec![yes, no, no, yes], None),
            (":1\r\n", vec![], value(":1\r\n")),
            ("*4\r\n:1\r\n-OOM a\r\n:0\r\n:-1\r\n", vec![yes, None, no, None], value("-OOM a\r\n")),
            ("-ERR not found\r\n", vec![], value("-ERR not found\r\n")),
            ("*2\r\n:-1\r\n:10\r\n", vec![None, yes], value(":-1\r\n")),
            ("$4\r\n:1\r\n\r\n", vec![], value("$4\r\n:1\r\n\r\n")),
            ("*-1\r\n", vec![], Some(Value::Nil)),
            ("*1\r\n:0\r\n", vec![no], None),
        ];
        let stream = String::from_iter(replies.iter().map(|(reply, ..)| *reply));
        for capacity in 1..=stream.len() {
            let mut input = BufReader::with_capacity(capacity, stream.as_bytes());
            for (_, items, refusal) in replies.clone() {
                assert_eq!(read_answers(&mut input).unwrap(), Answers { items, refusal });
            }
        }
    }

    #[test]
    fn a_reply_that_is_cut_short_is_a_closed_connection() {
        let reply = b"*2\r\n:1\r\n:0\r\n";
        for length in 0..reply.len() {
            let error = read_answers(&mut &reply[..length]).unwrap_err();
            assert!(error.is_connection_dropped(), "{length}: {error}");
        }
    }
}
