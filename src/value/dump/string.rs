//! A string in Redis's format, as its snapshots and the payloads of `DUMP` have it.

use std::io::{self, BufRead};

use super::value_reader::ValueReader;
use crate::rdb::{
    STRING_VALUE, StringHeader, lzf_literals, lzf_zeros, malformed, put_length,
    start_compressed_string,
};
use crate::value::metadata::ValueMetadata;
use crate::value::record::{Record, ValueRecord, ValueSpec};
use crate::value::string::{MAX_STRING_BYTES, StringRecord, StringValue};

/// Reads the string that `header` begins. Without a sink it is still decompressed, to count its
/// pages that are not zero.
pub fn read_string(
    header: StringHeader,
    reader: &mut ValueReader<'_, impl BufRead>,
) -> io::Result<ValueMetadata> {
    if header.len() > MAX_STRING_BYTES as u64 {
        return Err(malformed("a string is longer than 512 MiB"));
    }
    let length = header.len() as usize;
    let extend = ValueRecord::String(StringRecord::Extend { length: length as u32 });
    let mut metadata = ValueMetadata::new(ValueSpec::String, vec![extend]);
    reader.reserve(metadata.memory())?;
    metadata.all_records().try_for_each(|record| reader.emit(record))?;
    let ValueReader { input, sink, room } = reader;
    let mut offset = 0;
    input.visit_contents(header, |bytes| {
        let write = StringRecord::Write { offset, bytes };
        let memory = StringValue::max_write_cost(length, offset as usize, bytes);
        offset += bytes.len() as u32;
        metadata.variable_memory += memory;
        *room = room.checked_sub(memory).ok_or(io::ErrorKind::OutOfMemory)?;
        let record = Record::Change(ValueRecord::String(write));
        sink.as_mut().map_or(Ok(()), |sink| sink(record))
    })?;
    Ok(metadata)
}

/// How many bytes [`write_value`] appends for the contents.
pub fn stored_bytes(string: &StringValue) -> usize {
    let mut packed = 0;
    pack(string, |bytes| packed += bytes.len());
    packed.min(string.len())
}

/// A bitmap is compressed if enough of its pages are unwritten.
pub fn write_value(string: &StringValue, out: &mut Vec<u8>) {
    out.push(STRING_VALUE);
    let stored = stored_bytes(string);
    if stored < string.len() {
        start_compressed_string(out, stored as u64, string.len() as u64);
        pack(string, |bytes| out.extend_from_slice(bytes));
    } else {
        put_length(out, stored as u64);
        string.visit_bytes(0..stored, |bytes| out.extend_from_slice(bytes));
    }
}

fn pack(string: &StringValue, mut emit: impl FnMut(&[u8])) {
    for (part, bytes) in string.slices(0..string.len()) {
        match bytes {
            Some(bytes) => lzf_literals(bytes, &mut emit),
            None => lzf_zeros(part.len(), &mut emit),
        }
    }
}
