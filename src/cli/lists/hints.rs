//! Notices items that are probably not what clients will ask for, and names the option that helps.
//!
//! Such a list loads without an error, and its real members then test absent. White space and
//! encodings are judged item by item. What may also be part of an item, such as a comma, counts
//! only if most of the first items have it.

use super::column::Column;
use super::lines::InputLine;
use super::normalize::trim;
use super::rows::{COMMON_DELIMITERS, count_unquoted, delimiter_option};

const SAMPLE_ITEMS: usize = 100;
/// Longer items are not kept in the sample.
const MAX_SAMPLED_BYTES: usize = 64 << 10;
/// Neither a group of an IPv6 address nor a usual host name has this many.
const MIN_HASH_DIGITS: usize = 16;

enum HintStage {
    /// Holds the first items, each with the number of its line.
    Sampling(Vec<(u64, Vec<u8>)>),
    Watching,
    Silent,
}

/// Gives at most one hint for a list.
pub struct Hinter<'a> {
    stage: HintStage,
    column: Option<&'a Column>,
}

impl<'a> Hinter<'a> {
    pub fn new(column: Option<&'a Column>, is_enabled: bool) -> Self {
        Self {
            stage: if is_enabled { HintStage::Sampling(Vec::new()) } else { HintStage::Silent },
            column,
        }
    }

    #[inline]
    pub fn inspect(&mut self, item: InputLine<'_>) -> Option<String> {
        match self.stage {
            HintStage::Silent => None,
            HintStage::Watching if is_plain(item.text) => None,
            _ => self.inspect_closely(item),
        }
    }

    /// Judges a list that is shorter than the sample.
    pub fn finish(&mut self) -> Option<String> {
        let HintStage::Sampling(sample) = &self.stage else { return None };
        let sample =
            Vec::from_iter(sample.iter().map(|(number, text)| InputLine { number: *number, text }));
        let hint = hint_for_table(&sample, self.column)
            .or_else(|| hint_for_counts(&sample))
            .or_else(|| hint_for_numbers(&sample))
            .or_else(|| sample.iter().find_map(|&item| hint_for_item(item, self.column)))
            .or_else(|| match self.column {
                None => hint_for_quotes(&sample),
                Some(Column::Index(_)) => hint_for_header(&sample),
                Some(Column::Name(_)) => None,
            });
        self.conclude(hint)
    }

    fn inspect_closely(&mut self, item: InputLine<'_>) -> Option<String> {
        match &mut self.stage {
            HintStage::Sampling(sample) => {
                if item.text.len() <= MAX_SAMPLED_BYTES {
                    sample.push((item.number, item.text.into()));
                }
                if sample.len() < SAMPLE_ITEMS { None } else { self.finish() }
            }
            _ => self.conclude(hint_for_item(item, self.column)),
        }
    }

    fn conclude(&mut self, hint: Option<String>) -> Option<String> {
        self.stage = if hint.is_some() { HintStage::Silent } else { HintStage::Watching };
        hint
    }
}

/// A quick test that nearly every item passes, and none for which [`hint_for_item`] has a hint.
#[inline]
fn is_plain(item: &[u8]) -> bool {
    item.first() > Some(&b' ') && item.last() > Some(&b',') && item.is_ascii()
}

fn hint_for_item(item: InputLine<'_>, column: Option<&Column>) -> Option<String> {
    // The combining accents of Latin letters begin with this byte in UTF-8.
    let is_decomposed = |pair: &[u8]| pair[0].is_ascii_alphabetic() && pair[1] == 0xcc;
    let (finding, advice) = if trim(item.text).len() < item.text.len() {
        ("White space around an item counts as part of it", "Pass --trim to drop it")
    } else if column.is_none() && has_trailing_comma(item.text) {
        ("A comma after an item counts as part of it", "Pass --column 1")
    } else if str::from_utf8(item.text).is_err() {
        ("An item is not UTF-8", "Save the list as UTF-8, or convert it with iconv")
    } else if item.text.windows(2).any(is_decomposed) {
        (
            "An accent is a character of its own, unlike in typed text",
            "Pipe the list through uconv -x nfc to join it to its letter",
        )
    } else {
        return None;
    };
    Some(format!("{finding}, as in {item}. {advice}."))
}

/// A URL may really end in one.
fn has_trailing_comma(item: &[u8]) -> bool {
    item.strip_suffix(b",").is_some_and(|rest| !rest.iter().any(|byte| b",/".contains(byte)))
}

fn hint_for_table(sample: &[InputLine<'_>], column: Option<&Column>) -> Option<String> {
    let delimiters = match column {
        None => &COMMON_DELIMITERS[..],
        // A cell with a comma was quoted, or the delimiter was chosen to keep it whole.
        Some(Column::Index(_)) => &COMMON_DELIMITERS[1..],
        Some(Column::Name(_)) => &[],
    };
    let (delimiter, example) = delimiters.iter().find_map(|&delimiter| {
        // Rows that begin with a URL look like one long URL, and only their header shows more.
        let has_header = sample.first().is_some_and(|first| is_header(first.text, delimiter));
        let count = if has_header { count_unquoted } else { count_separators };
        Some((delimiter, most_common(sample, |item| count(item, delimiter))?))
    })?;
    let option = delimiter_option(delimiter);
    if column.is_some() {
        return Some(format!("Most cells look like whole rows, as in {example}. Try {option}."));
    }
    let has_one_cell = count_unquoted(example.text, delimiter) == 1
        && example.text.trim_ascii_end().ends_with(&[delimiter]);
    let (finding, columns) = match has_one_cell {
        true => ("The separator after an item counts as part of it", "--column 1"),
        false => (
            "The list looks like a table, but each whole line is an item",
            "--column NAME or NUMBER",
        ),
    };
    let with_delimiter = if delimiter == b',' { String::new() } else { format!(", with {option}") };
    Some(format!("{finding}, as in {example}. Pass {columns}{with_delimiter}."))
}

fn hint_for_counts(sample: &[InputLine<'_>]) -> Option<String> {
    let example = most_common(sample, |item| is_hash_with_count(item).into())?;
    Some(format!(
        "The count after a hash is taken as part of the item, as in {example}. Pass --delimiter : --column 1."
    ))
}

/// Spreadsheets and data frames write a whole number as 12.0, and a long one as 4.91512E+12.
fn hint_for_numbers(sample: &[InputLine<'_>]) -> Option<String> {
    let has_zero_fraction = |item: &[u8]| item.strip_suffix(b".0").is_some_and(is_digits);
    let has_exponent = |item: &&InputLine<'_>| match item.text {
        [number @ .., b'E' | b'e', b'+', b'0'..=b'9', b'0'..=b'9'] => {
            number.splitn(2, |byte| b".,".contains(byte)).all(is_digits)
        }
        _ => false,
    };
    let example = most_common(sample, |item| has_zero_fraction(item).into())
        .or_else(|| sample.iter().find(has_exponent).copied())?;
    Some(format!(
        "A number seems to have been reformatted, as in {example}. Items are compared as text, so export them as text."
    ))
}

fn is_digits(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}

fn hint_for_quotes(sample: &[InputLine<'_>]) -> Option<String> {
    let example = most_common(sample, |item| matches!(item, [b'"', .., b'"']).into())?;
    Some(format!("Quotes around an item count as part of it, as in {example}. Pass --column 1."))
}

/// A column that is chosen by number has no header, but its first cell may look like one.
fn hint_for_header(sample: &[InputLine<'_>]) -> Option<String> {
    let (first, rest) = sample.split_first().filter(|(_, rest)| rest.len() > 1)?;
    (is_name(first.text) && !rest.iter().any(|item| is_name(item.text))).then(|| {
        format!("What looks like a header is taken as an item, in {first}. Pass --column NAME.")
    })
}

fn is_name(cell: &[u8]) -> bool {
    cell.iter().all(|byte| byte.is_ascii_alphabetic() || b" _-".contains(byte))
}

fn is_header(line: &[u8], delimiter: u8) -> bool {
    memchr::memchr(delimiter, line.trim_ascii()).is_some_and(|end| is_name(&line[..end]))
}

/// Returns an item whose `measure` is above 0, and the same as that of most of the sample.
fn most_common<'a>(
    sample: &[InputLine<'a>],
    measure: impl Fn(&[u8]) -> usize,
) -> Option<InputLine<'a>> {
    let measures = Vec::from_iter(sample.iter().map(|item| measure(item.text)));
    let is_common = |&own: &usize| {
        own > 0 && 2 * measures.iter().filter(|&&other| other == own).count() > sample.len()
    };
    measures.iter().position(is_common).map(|index| sample[index])
}

/// Counts an item's delimiters, unless the first of them seems to lie within brackets or a URL.
fn count_separators(item: &[u8], delimiter: u8) -> usize {
    let Some(first) = memchr::memchr(delimiter, item) else { return 0 };
    let (before, after) = (&item[..first], &item[first + 1..]);
    let count_of = |bytes: &[u8]| before.iter().filter(|byte| bytes.contains(byte)).count();
    let is_in_brackets = count_of(b"([{") > count_of(b")]}");
    let after_scheme = memchr::memmem::find(before, b"://").map(|start| &before[start + 3..]);
    let is_in_path = before.starts_with(b"/")
        || after_scheme.is_some_and(|rest| rest.contains(&b'/') || rest.contains(&b'?'));
    let continues_url = !after.is_empty()
        && !after.starts_with(b"http")
        && !item.iter().any(|byte| b" \t\"".contains(byte));
    if is_in_brackets || (is_in_path && continues_url) {
        return 0;
    }
    // A tab at either end is white space.
    count_unquoted(item.trim_ascii(), delimiter)
}

fn is_hash_with_count(item: &[u8]) -> bool {
    let (hash, rest) =
        item.split_at(item.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
    hash.len() >= MIN_HASH_DIGITS && rest.trim_ascii_end().strip_prefix(b":").is_some_and(is_digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hints(list: &[u8], column: Option<&Column>) -> Vec<String> {
        let mut hinter = Hinter::new(column, true);
        let lines = (1..).zip(list.split(|&byte| byte == b'\n').filter(|text| !text.is_empty()));
        let mut hints = Vec::from_iter(
            lines.filter_map(|(number, text)| hinter.inspect(InputLine { number, text })),
        );
        hints.extend(hinter.finish());
        hints
    }

    #[test]
    fn a_list_that_is_not_plain_items_gets_one_hint() {
        for (list, expected) in [
            (&b"apple\npear \n"[..], "line 2: \"pear \". Pass --trim"),
            (b"apple\t\npear\t\n", "--trim"),
            ("apple\u{a0}\n".as_bytes(), "--trim"),
            (b"apple,\npear,\nplum\n", "line 1: \"apple,\". Pass --column 1."),
            (b"apple\npear,\nplum\n", "line 2: \"pear,\". Pass --column 1."),
            (b"https://a.example/x,\n", "Pass --column 1."),
            (
                b"Report\nid, name\n1, \"a,b\"\n2, c \n",
                "line 2: \"id, name\". Pass --column NAME or",
            ),
            (b"a;1,5\nb;2\nc;3\n", "NUMBER, with --delimiter ';'"),
            (b"https://a.example/x\t200\n", "--delimiter tab"),
            (b"https://a.example,200\n", "--column NAME"),
            (b"url,status\nhttps://a.example/x,200\nhttps://a.example/y,404\n", "line 1"),
            (b"0018A45C4D1DEF81644B54AB7F969B88D65:10\n", "--delimiter : --column 1"),
            (b"\"apple\"\n", "Quotes around"),
            (b"12.0\n13.0\n", "reformatted"),
            (b"4915\n4916\n4.91512E+12\n", "line 3"),
            (b"caf\xe9\n", "not UTF-8"),
            ("cafe\u{301}\n".as_bytes(), "uconv"),
        ] {
            for repeats in [1, 500] {
                let hints = hints(&list.repeat(repeats), None);
                assert!(
                    matches!(&hints[..], [hint] if hint.contains(expected)),
                    "{expected} {hints:?}"
                );
            }
        }
        for item in ["pear \n", " pear\n", "pear,\n", "pe\u{301}ar\n"] {
            let late = ["apple\n".repeat(500), item.repeat(2)].concat();
            assert!(
                matches!(&hints(late.as_bytes(), None)[..], [hint] if hint.contains("line 501"))
            );
        }
    }

    #[test]
    fn ordinary_lists_get_none() {
        for list in [
            "apple\ntwo words\ncafé\n日本語\nO'Brien\nза\u{301}мок\n",
            "apple\npear\nsalt, pepper\n",
            "ann@example.com\n",
            "10.0.0.0\n",
            "1.0\n1.1\n1.2\n",
            "https://maps.example/@52.5,13.4,12z\n",
            "https://example.com/a,b\nhttps://example.com?ids=1,2\n",
            "https://example.com/a\nhttps://example.com/b\nhttps://example.com/c,\n",
            "/news/7,114883,story.html\n",
            "https://example.com/cart;jsessionid=12\n",
            "https://example.com:8443\nexample.com:443\n10.0.0.1:80\n",
            "2001:db8::1\nfe80::1234\n[2001:db8::1]:443\n00:1b:44:11:3a:17\n",
            "5BAA61E4C9B93F3F0682250B6CF8331B7EE68FD8\n",
            "{\"id\":1,\"tags\":[2,3]}\n",
            "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko)\n",
        ] {
            for repeats in [1, 500] {
                assert_eq!(hints(list.repeat(repeats).as_bytes(), None), [""; 0], "{list}");
            }
        }
    }

    #[test]
    fn only_a_numbered_column_is_doubted() {
        let (name, number) = (Column::Name("name".into()), Column::Index(0));
        for (cells, expected) in [("a;1\nb;2\n", "Try --delimiter ';'"), ("id\n1\n2\n", "a header")]
        {
            assert!(hints(cells.as_bytes(), Some(&number))[0].contains(expected));
            assert!(hints(cells.as_bytes(), Some(&name)).is_empty());
        }
        assert!(hints(b"Doe, Jane\nRoe, Richard\n", Some(&number)).is_empty());
        assert!(hints(b"ann\nbob\ncy2\n", Some(&number)).is_empty());
    }
}
