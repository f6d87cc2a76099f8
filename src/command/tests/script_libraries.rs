//! The libraries of scripts. The expected values are Redis's, with which
//! `tests/clients/test_lua.py` compares many more.

use super::scripts::{assert_fails, eval};
use super::*;

/// Compares the value of each expression, as `tostring` gives it.
#[track_caller]
fn assert_values(cases: &[(&str, &str)]) {
    let server = TestServer::new(&[]);
    for (expression, value) in cases {
        let script = format!("return tostring({expression})");
        assert_eq!(eval::<String>(&server, &script).as_deref(), Ok(*value), "{expression}");
    }
}

/// Compares the whole message of each expression's error.
#[track_caller]
fn assert_errors(cases: &[(&str, &str)]) {
    let server = TestServer::new(&[]);
    for (expression, message) in cases {
        let error = format!("ERR user_script:1: {message} script: ");
        assert_fails(&server, &format!("return {expression}"), &error);
    }
}

#[test]
fn bit_converts_its_arguments_as_in_redis() {
    assert_values(&[
        ("bit.tobit(0xffffffff)", "-1"),
        ("bit.tobit(2^32 + 5)", "5"),
        ("bit.tobit(-2^31 - 1)", "2147483647"),
        ("bit.tobit(0.5)", "0"),
        ("bit.tobit(1.5)", "2"),
        ("bit.tobit(2^32 + 2.5)", "2"),
        ("bit.tobit(-1.5)", "-2"),
        ("bit.tobit(2^51 + 3)", "2"),
        ("bit.tobit(2^60 + 2^10)", "4"),
        ("bit.tobit(-2^52 - 5)", "-20"),
        ("bit.tobit(1e300)", "-2013235812"),
        ("bit.tobit(1/0)", "0"),
        ("bit.tobit(0/0)", "0"),
        ("bit.tobit('0x10')", "16"),
        ("bit.tobit(' 1e3 ')", "1000"),
    ]);
    assert_errors(&[
        ("bit.band()", "bad argument #1 to 'band' (number expected, got no value)"),
        ("bit.bor(1, 2, {})", "bad argument #3 to 'bor' (number expected, got table)"),
        ("bit.tobit('a')", "bad argument #1 to 'tobit' (number expected, got string)"),
        ("bit.lshift(1)", "bad argument #2 to 'lshift' (number expected, got no value)"),
        ("bit.tohex(1, nil)", "bad argument #2 to 'tohex' (number expected, got nil)"),
    ]);
}

#[test]
fn bit_works_on_signed_words() {
    assert_values(&[
        ("bit.bnot(0)", "-1"),
        ("bit.band(0xffffffff, -2, 0xfffffff7)", "-10"),
        ("bit.bor(1, 3, 2^31)", "-2147483645"),
        ("bit.bxor(1, 3, 6)", "4"),
        ("bit.bxor(7)", "7"),
        ("bit.lshift(1, 33)", "2"),
        ("bit.lshift(1, -1)", "-2147483648"),
        ("bit.rshift(-256, 8)", "16777215"),
        ("bit.rshift(-1, 32)", "-1"),
        ("bit.arshift(-256, 40)", "-1"),
        ("bit.tohex(bit.rol(0x12345678, 44))", "45678123"),
        ("bit.tohex(bit.ror(0x12345678, 12))", "67812345"),
        ("bit.tohex(bit.bswap(0x12345678))", "78563412"),
        ("bit.tohex(255, -4)", "00FF"),
        ("bit.tohex(0xabc, 2)", "bc"),
        ("bit.tohex(-1, 20)", "ffffffff"),
        ("bit.tohex(255, -2^31)", "000000FF"),
        ("bit.tohex(255, 0)", ""),
    ]);
}
