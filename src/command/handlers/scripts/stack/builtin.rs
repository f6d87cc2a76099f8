//! Library functions that are written in Rust. They work on the stack directly, since a call
//! through mlua costs many times what such a function does.

use std::ffi::{CStr, c_int};
use std::ops::{Deref, DerefMut};
use std::ptr::{from_ref, null_mut};

use mlua::{Lua, Table, ffi, lua_State};

use super::{OUT_OF_MEMORY, Stack, Value, end_if_due, with_host};

pub struct Builtin {
    pub name: &'static CStr,
    /// Pushes the function's one result.
    pub run: fn(&mut Frame) -> BuiltinResult,
}

pub type BuiltinResult<T = ()> = Result<T, BuiltinError>;

pub enum BuiltinError {
    /// The argument's index, and what is wrong with it.
    Argument(c_int, String),
    Message(String),
    OutOfMemory,
}

/// The stack of a running builtin, which starts with its arguments.
pub struct Frame(Stack);

/// Returns a table of the functions, by name.
pub fn create_library(lua: &Lua, builtins: &'static [Builtin]) -> mlua::Result<Table> {
    // SAFETY: `exec_raw` protects the calls. Each closure gets the upvalue that `enter` reads.
    unsafe {
        lua.exec_raw((), |state| {
            let mut stack = Stack(state);
            stack.push_table(0);
            for builtin in builtins {
                ffi::lua_pushlightuserdata(state, from_ref(builtin).cast_mut().cast());
                ffi::lua_pushcclosurek(state, enter, builtin.name.as_ptr(), 1, None);
                stack.set_field(builtin.name);
            }
        })
    }
}

impl Frame {
    /// Raises an error if the script must end. Call it at each step of work that can be long.
    #[inline]
    pub fn check_time(&mut self) {
        // SAFETY: only `enter` makes a frame.
        unsafe { end_if_due(self.0.0) }
    }

    /// How large a buffer outside Lua's memory may get.
    pub fn max_bytes(&self) -> usize {
        // SAFETY: only `enter` makes a frame.
        unsafe { with_host(self.0.0, |host| host.max_bytes()) }.expect("only scripts call builtins")
    }

    /// Returns an argument that is a string, or the text of one that is a number.
    pub fn string_argument(&mut self, index: c_int) -> BuiltinResult<&[u8]> {
        if let Some(Value::Number(_)) = self.argument(index) {
            // SAFETY: the argument is there. Lua replaces it with its text.
            unsafe { ffi::lua_tolstring(self.0.0, index, null_mut()) };
        }
        match self.argument(index) {
            Some(Value::String(text)) => Ok(text),
            _ => Err(self.wrong_type(index, "string")),
        }
    }

    /// Returns an argument that is a number, or a string that Lua reads as one.
    #[inline]
    pub fn number_argument(&mut self, index: c_int) -> BuiltinResult<f64> {
        match self.argument(index) {
            Some(Value::Number(number)) => return Ok(number),
            // One call can have the same huge string as each of its many arguments.
            Some(Value::String(_)) => self.check_time(),
            _ => return Err(self.wrong_type(index, "number")),
        }
        let mut is_number = 0;
        // SAFETY: the argument is there.
        let number = unsafe { ffi::lua_tonumberx(self.0.0, index, &raw mut is_number) };
        if is_number == 0 { Err(self.wrong_type(index, "number")) } else { Ok(number) }
    }

    #[inline]
    fn argument(&self, index: c_int) -> Option<Value<'_>> {
        (index <= self.len()).then(|| self.get(index))
    }

    fn wrong_type(&self, index: c_int, expected: &str) -> BuiltinError {
        let found = self.argument(index).map_or("no value", |_| self.type_name(index));
        BuiltinError::Argument(index, format!("{expected} expected, got {found}"))
    }
}

impl Deref for Frame {
    type Target = Stack;

    fn deref(&self) -> &Stack {
        &self.0
    }
}

impl DerefMut for Frame {
    fn deref_mut(&mut self) -> &mut Stack {
        &mut self.0
    }
}

unsafe extern "C-unwind" fn enter(state: *mut lua_State) -> c_int {
    // SAFETY: `create_library` has made the upvalue from a `&'static Builtin`.
    let builtin: &Builtin =
        unsafe { &*ffi::lua_tolightuserdata(state, ffi::lua_upvalueindex(1)).cast() };
    let mut frame = Frame(Stack(state));
    let message = match (builtin.run)(&mut frame) {
        Ok(()) => return 1,
        Err(BuiltinError::Argument(index, problem)) => {
            format!("bad argument #{index} to '{}' ({problem})", builtin.name.to_string_lossy())
        }
        Err(BuiltinError::Message(message)) => message,
        Err(BuiltinError::OutOfMemory) => {
            frame.push_string(OUT_OF_MEMORY);
            // SAFETY: Lua has called this function, and the value to raise has been pushed.
            unsafe { ffi::lua_error(state) }
        }
    };
    // SAFETY: Lua has called this function. The error is the caller's line and the message.
    unsafe {
        ffi::luaL_where(state, 1);
        frame.push_string(message.as_bytes());
        ffi::lua_concat(state, 2);
        ffi::lua_error(state)
    }
}
