//! Luau's stack, behind a safe type.
//!
//! Under a memory limit, mlua wraps each access to a value in a protected call, which costs more
//! than a check of a filter. Here one protected call surrounds a whole script. A Lua error is a C++
//! exception, which unwinds through the Rust frames within that call and drops their values.
#![allow(unsafe_code)]

pub mod builtin;

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use mlua::{Function, Lua, RegistryKey, ffi, lua_State};

/// The error that Luau raises at its memory limit.
pub const OUT_OF_MEMORY: &[u8] = b"not enough memory";

/// What a running script calls back.
pub trait Host {
    /// Runs the command whose arguments are on the stack, and pushes its reply.
    fn call_command(&mut self, stack: &mut Stack) -> ReplyKind;
    /// Asked at each call, loop and return.
    fn must_end(&mut self) -> bool;
    /// How large a buffer outside Lua's memory may get.
    fn max_bytes(&self) -> usize;
}

#[derive(PartialEq, Eq)]
pub enum ReplyKind {
    Value,
    Error,
}

/// A view of a value on the stack.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Nil,
    Boolean(bool),
    Number(f64),
    String(&'a [u8]),
    Table,
    /// `cjson.null`, the only light userdata that a script can reach.
    JsonNull,
    Other,
}

/// The stack of a function that Lua has called, within a protected call. Its first value has the
/// index 1, and its last -1. Luau makes room for whatever is pushed.
pub struct Stack(*mut lua_State);

/// Makes `lua` ask the host whether to end, and returns `redis.call` and `redis.pcall`.
pub fn install_callbacks(lua: &Lua) -> mlua::Result<(Function, Function)> {
    // SAFETY: the state is alive, and the callbacks follow Luau's calling convention.
    unsafe {
        (*ffi::lua_callbacks(lua.state())).interrupt = Some(interrupt);
        Ok((lua.create_c_function(call::<true>)?, lua.create_c_function(call::<false>)?))
    }
}

/// Calls `work` with an empty stack. A Lua error ends it early.
pub fn protect<T>(lua: &Lua, work: impl FnOnce(&mut Stack) -> T) -> mlua::Result<T> {
    type Work<'a> = &'a mut dyn FnMut(&mut Stack);
    unsafe extern "C-unwind" fn enter(state: *mut lua_State) -> c_int {
        // SAFETY: the only argument is the pointer that `protect` gave to `lua_cpcall`.
        let work = unsafe { &mut *ffi::lua_tolightuserdata(state, 1).cast::<Work<'_>>() };
        let mut stack = Stack(state);
        stack.pop();
        work(&mut stack);
        0
    }
    let mut work = Some(work);
    let mut result = None;
    let mut once: Work<'_> = &mut |stack| result = work.take().map(|work| work(stack));
    let mut stack = Stack(lua.state());
    // SAFETY: `once` outlives the call, which catches every Lua error.
    let status = unsafe { ffi::lua_cpcall(stack.0, enter, (&raw mut once).cast()) };
    if let (ffi::LUA_OK, Some(result)) = (status, result) {
        return Ok(result);
    }
    let Value::String(text) = stack.get(-1) else { unreachable!("only Luau's errors get here") };
    let text = String::from_utf8_lossy(text).into();
    stack.pop();
    Err(match status {
        ffi::LUA_ERRMEM => mlua::Error::MemoryError(text),
        _ => mlua::Error::RuntimeError(text),
    })
}

impl Stack {
    #[inline]
    pub fn len(&self) -> c_int {
        // SAFETY: the state is alive.
        unsafe { ffi::lua_gettop(self.0) }
    }

    #[inline]
    pub fn get(&self, index: c_int) -> Value<'_> {
        // SAFETY: `type_of` has checked the index. A string stays on the stack, and so in place,
        // for as long as the stack is borrowed.
        unsafe {
            match self.type_of(index) {
                ffi::LUA_TNIL => Value::Nil,
                ffi::LUA_TBOOLEAN => Value::Boolean(ffi::lua_toboolean(self.0, index) != 0),
                ffi::LUA_TNUMBER => Value::Number(ffi::lua_tonumberx(self.0, index, null_mut())),
                ffi::LUA_TSTRING => {
                    let mut length = 0;
                    let start = ffi::lua_tolstring(self.0, index, &raw mut length);
                    Value::String(std::slice::from_raw_parts(start.cast(), length))
                }
                ffi::LUA_TTABLE => Value::Table,
                ffi::LUA_TLIGHTUSERDATA => Value::JsonNull,
                _ => Value::Other,
            }
        }
    }

    /// What Lua's `type` gives for a value.
    pub fn type_name(&self, index: c_int) -> &'static str {
        // SAFETY: the names of the types are static C strings.
        let name = unsafe { CStr::from_ptr(ffi::lua_typename(self.0, self.type_of(index))) };
        name.to_str().expect("the names are ASCII")
    }

    #[inline]
    pub fn pop(&mut self) {
        assert!(self.len() > 0);
        // SAFETY: there is a value to remove.
        unsafe { ffi::lua_settop(self.0, -2) }
    }

    #[inline]
    pub fn push_boolean(&mut self, value: bool) {
        // SAFETY: a push needs only a live state and a protected call.
        unsafe { ffi::lua_pushboolean(self.0, value.into()) }
    }

    #[inline]
    pub fn push_number(&mut self, value: f64) {
        // SAFETY: as in `push_boolean`.
        unsafe { ffi::lua_pushnumber(self.0, value) }
    }

    #[inline]
    pub fn push_string(&mut self, bytes: &[u8]) {
        // SAFETY: as in `push_boolean`. Luau copies the bytes.
        unsafe { ffi::lua_pushlstring_(self.0, bytes.as_ptr().cast(), bytes.len()) }
    }

    #[inline]
    pub fn push_json_null(&mut self) {
        // SAFETY: as in `push_boolean`.
        unsafe { ffi::lua_pushlightuserdata(self.0, null_mut()) }
    }

    /// Pushes an empty table with room for `elements`.
    #[inline]
    pub fn push_table(&mut self, elements: usize) {
        // SAFETY: as in `push_boolean`. Luau refuses a size that is too large.
        unsafe { ffi::lua_createtable(self.0, elements.try_into().unwrap_or(c_int::MAX), 0) }
    }

    #[inline]
    pub fn push_registered(&mut self, key: &RegistryKey) {
        // SAFETY: the registry is a table.
        unsafe { ffi::lua_rawgeti_(self.0, ffi::LUA_REGISTRYINDEX, key.id()) };
    }

    /// Pushes a copy of another value.
    pub fn push_copy(&mut self, index: c_int) {
        self.type_of(index);
        // SAFETY: `type_of` has checked the index.
        unsafe { ffi::lua_pushvalue(self.0, index) }
    }

    /// Pushes an element of the table on top, without consulting its metatable.
    #[inline]
    pub fn push_element(&mut self, position: c_int) {
        self.require_table(-1);
        // SAFETY: the top value is a table.
        unsafe { ffi::lua_rawgeti_(self.0, -1, position) };
    }

    /// Like [`Self::push_element`], for a named field.
    #[inline]
    pub fn push_field(&mut self, name: &CStr) {
        self.require_table(-1);
        // SAFETY: the top value is a table.
        unsafe { ffi::lua_rawgetfield(self.0, -1, name.as_ptr()) };
    }

    /// Pushes the next key and value of the table on top, if there is one. `cursor` starts at 0.
    #[inline]
    pub fn push_next_entry(&mut self, cursor: &mut u32) -> bool {
        self.require_table(-1);
        let start = c_int::try_from(*cursor).expect("a cursor comes from Luau");
        // SAFETY: the top value is a table, and Luau takes any cursor that is not negative.
        let next = unsafe { ffi::lua_rawiter(self.0, -1, start) };
        u32::try_from(next).map(|next| *cursor = next).is_ok()
    }

    /// Moves the top value into the table below it.
    #[inline]
    pub fn set_element(&mut self, position: usize) {
        self.require_table(-2);
        // SAFETY: there is a table with a value above it.
        unsafe { ffi::lua_rawseti_(self.0, -2, position as c_int) }
    }

    /// Like [`Self::set_element`], for a named field.
    #[inline]
    pub fn set_field(&mut self, name: &CStr) {
        self.require_table(-2);
        // SAFETY: there is a table with a value above it.
        unsafe { ffi::lua_rawsetfield(self.0, -2, name.as_ptr()) }
    }

    /// Moves a key, and the value above it, into the table below them.
    #[inline]
    pub fn set_entry(&mut self) {
        self.require_table(-3);
        // SAFETY: there is a table with two values above it.
        unsafe { ffi::lua_rawset(self.0, -3) }
    }

    /// Freezes or thaws the table on top.
    #[inline]
    pub fn set_frozen(&mut self, is_frozen: bool) {
        self.require_table(-1);
        // SAFETY: the top value is a table.
        unsafe { ffi::lua_setreadonly(self.0, -1, is_frozen.into()) }
    }

    /// Replaces a function, and the `arguments` above it, with exactly `results` values.
    pub fn call(&mut self, arguments: u8, results: u8) {
        assert!(self.len() > arguments.into());
        // SAFETY: the values are there, and Luau makes room for the results.
        unsafe { ffi::lua_call(self.0, arguments.into(), results.into()) }
    }

    /// Replaces the script on top with its result or its error, and returns whether it succeeded.
    /// An error first passes through the function below the script.
    pub fn run_script(&mut self, mut host: &mut dyn Host) -> bool {
        struct ForgetHost(*mut lua_State);
        impl Drop for ForgetHost {
            fn drop(&mut self) {
                // SAFETY: the state outlives the call.
                unsafe { ffi::lua_setthreaddata(self.0, null_mut()) }
            }
        }
        assert!(self.len() >= 2);
        let _forget = ForgetHost(self.0);
        // SAFETY: the values are there, and the pointer to the host is removed however this ends.
        unsafe {
            ffi::lua_setthreaddata(self.0, (&raw mut host).cast());
            ffi::lua_pcall(self.0, 0, 1, -2) == ffi::LUA_OK
        }
    }

    #[inline]
    fn type_of(&self, index: c_int) -> c_int {
        assert!((1..=self.len()).contains(&index.abs()));
        // SAFETY: the index is within the stack.
        unsafe { ffi::lua_type(self.0, index) }
    }

    #[inline]
    fn require_table(&self, index: c_int) {
        assert_eq!(self.type_of(index), ffi::LUA_TTABLE);
    }
}

/// Lends out the host of the running script, if there is one.
///
/// # Safety
///
/// `state` must be the one that Lua has passed to a callback.
#[inline]
unsafe fn with_host<T>(state: *mut lua_State, work: impl FnOnce(&mut dyn Host) -> T) -> Option<T> {
    // SAFETY: `Stack::run_script` has set the pointer, and has not returned. A host runs no Lua
    // code, so no other callback has borrowed it.
    let host = unsafe { ffi::lua_getthreaddata(state).cast::<&mut dyn Host>().as_mut() };
    host.map(|host| work(*host))
}

unsafe extern "C-unwind" fn call<const RAISES: bool>(state: *mut lua_State) -> c_int {
    // SAFETY: Lua has called this function. The host has pushed the value to raise or return.
    unsafe {
        match with_host(state, |host| host.call_command(&mut Stack(state))) {
            Some(ReplyKind::Error) if RAISES => ffi::lua_error(state),
            kind => kind.is_some().into(),
        }
    }
}

unsafe extern "C-unwind" fn interrupt(state: *mut lua_State, collector_phase: c_int) {
    if collector_phase < 0 {
        // SAFETY: Lua has called this function. The collector calls it too, also while the host is
        // borrowed, and could not survive an error.
        unsafe { end_if_due(state) }
    }
}

/// Raises an error if the script must end. A script that catches it gets it again at its next call,
/// loop or return.
///
/// # Safety
///
/// As for [`with_host`].
#[inline]
unsafe fn end_if_due(state: *mut lua_State) {
    // SAFETY: the caller vouches for the state, and the value to raise is pushed.
    unsafe {
        if with_host(state, |host| host.must_end()) == Some(true) {
            Stack(state).push_string(b"the script must end");
            ffi::lua_error(state)
        }
    }
}
