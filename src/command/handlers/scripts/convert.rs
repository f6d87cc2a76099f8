//! Converts values between Lua and RESP, by Redis's rules. A script always sees RESP2 replies.

use std::cell::RefCell;

use mlua::{Lua, Table, Value};
use redis_protocol::resp2::decode::decode_range;
use redis_protocol::resp2::types::RangeFrame;

use super::watchdog::Watchdog;
use crate::command::errors::{self, Result};
use crate::resp::{Replies, RequestQueue};

/// How deeply the tables in a script's result may nest.
const MAX_DEPTH: usize = 100;

/// Fills `request` with the `count` arguments of a `redis.call`. A script can pass one large string
/// many times, so the size is limited to `max_bytes`.
pub fn build_request(
    arguments: &Table,
    count: usize,
    max_bytes: usize,
    request: &mut RequestQueue,
) -> Result {
    request.clear();
    for index in 1..=count {
        match arguments.raw_get(index) {
            Ok(Value::String(text)) => request.push_argument(&text.as_bytes()),
            Ok(Value::Integer(number)) => {
                request.push_argument(format_number(number as f64).as_bytes())
            }
            Ok(Value::Number(number)) => request.push_argument(format_number(number).as_bytes()),
            Ok(_) => return Err(errors::CALL_BAD_ARGUMENT),
            Err(_) => return Err(errors::SCRIPT_OUT_OF_MEMORY),
        }
        if request.size() > max_bytes {
            return Err(errors::SCRIPT_OUT_OF_MEMORY);
        }
    }
    if count == 0 { Err(errors::CALL_WITHOUT_COMMAND) } else { Ok(()) }
}

/// Formats a number exactly as Redis does. Otherwise a script would add a different item here than
/// there for the same number.
fn format_number(number: f64) -> String {
    let scientific = format!("{number:e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return scientific.to_lowercase();
    };
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let exponent: i32 = exponent.parse().unwrap_or_default();
    let decimals = digits - 1 - exponent;
    if number.fract() == 0.0 && number.abs() <= (1_u64 << 62) as f64 {
        (number as i64).to_string()
    } else if (-7..7).contains(&decimals) || (decimals > 0 && exponent.abs() < 4) {
        number.to_string()
    } else {
        format!("{mantissa}e{exponent:+}")
    }
}

/// Converts a command's reply to a Lua value. `reply` must come from this server: the decoder is
/// not given untrusted bytes.
pub fn reply_to_lua(lua: &Lua, reply: &[u8]) -> mlua::Result<Value> {
    let frame = decode_range(reply).ok().flatten();
    frame_to_lua(
        lua,
        &frame.ok_or_else(|| mlua::Error::runtime("the command gave no reply"))?.0,
        reply,
    )
}

fn frame_to_lua(lua: &Lua, frame: &RangeFrame, reply: &[u8]) -> mlua::Result<Value> {
    let text = |&(start, end): &(usize, usize)| lua.create_string(&reply[start..end]);
    Ok(match frame {
        RangeFrame::Integer(number) => Value::Number(*number as f64),
        RangeFrame::BulkString(range) => Value::String(text(range)?),
        RangeFrame::SimpleString(range) => {
            Value::Table(lua.create_table_from([("ok", text(range)?)])?)
        }
        RangeFrame::Error(range) => Value::Table(lua.create_table_from([("err", text(range)?)])?),
        RangeFrame::Null => Value::Boolean(false),
        RangeFrame::Array(frames) => {
            let table = lua.create_table_with_capacity(frames.len(), 0)?;
            frames.iter().try_for_each(|frame| table.raw_push(frame_to_lua(lua, frame, reply)?))?;
            Value::Table(table)
        }
    })
}

/// Returns the table's field if it is a string. Reading a table can fail only for lack of memory.
pub fn text_field(table: &Table, name: &str) -> Result<Option<String>> {
    let field: Value = table.raw_get(name).map_err(|_| errors::SCRIPT_OUT_OF_MEMORY)?;
    Ok(field.as_string().map(|text| text.to_string_lossy()))
}

/// Writes a script's result as a reply. A table can contain itself, or another table many times
/// over, so depth, time and size are checked at each step.
pub fn write_reply(
    watchdog: &RefCell<Watchdog>,
    value: &Value,
    depth: usize,
    replies: &mut Replies,
) -> Result {
    match value {
        _ if replies.overflowed() => {}
        Value::Boolean(true) => replies.integer(1),
        Value::Integer(number) => replies.integer(*number),
        Value::Number(number) => replies.integer(*number as i64),
        Value::String(text) => replies.bulk(&*text.as_bytes()),
        Value::Table(_) if depth == MAX_DEPTH => return Err(errors::SCRIPT_REPLY_TOO_DEEP),
        Value::Table(table) => {
            watchdog.borrow_mut().check()?;
            if let Some(error) = text_field(table, "err")? {
                replies.error(&error);
            } else if let Some(status) = text_field(table, "ok")? {
                replies.status(&status);
            } else {
                replies.array(table.sequence_values::<Value>().count());
                for element in table.sequence_values() {
                    write_reply(
                        watchdog,
                        &element.map_err(|_| errors::SCRIPT_OUT_OF_MEMORY)?,
                        depth + 1,
                        replies,
                    )?;
                }
            }
        }
        _ => replies.null(),
    }
    if replies.overflowed() { Err(errors::SCRIPT_OUT_OF_MEMORY) } else { Ok(()) }
}
