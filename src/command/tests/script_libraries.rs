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
fn offsets_and_key_names_are_computed_as_in_redis() {
    assert_values(&[
        ("-7 % 3", "2"),
        ("7.5 % -2", "-0.5"),
        // Lua 5.1 divides and rounds, so this is not the true remainder.
        ("2^64 % 1000003", "350208"),
        ("tonumber('fedcba9876543210', 16) % 1000003", "712704"),
        ("208274066 ^ 3", "9.034530464853243e+24"),
        ("math.ceil(math.log(2^29) / math.log(2))", "30"),
        ("math.pow(2, '3') * '1000'", "8000"),
        ("'key:' .. 1e14 - 1", "key:99999999999999"),
        ("redis.sha1hex(12)", "7b52009b64fd0a2a49e6d8a939753077792b0554"),
    ]);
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

#[test]
fn cjson_encodes_as_in_redis() {
    assert_values(&[
        ("cjson.encode({1, 'a', true, false, cjson.null})", r#"[1,"a",true,false,null]"#),
        ("cjson.encode(nil)", "null"),
        ("cjson.encode({{}, {a = {}}})", r#"[{},{"a":{}}]"#),
        ("cjson.encode({1/3, -0.0, 1e-5, 0.0001})", "[0.33333333333333,-0,1e-05,0.0001]"),
        ("cjson.encode({1e14 - 1, 1e14, -2^53})", "[99999999999999,1e+14,-9.007199254741e+15]"),
        (r#"cjson.encode('/"\\\0\b\t\n\v\f\r\127é')"#, r#""\/\"\\\u0000\b\t\n\u000b\f\r\u007fé""#),
        (r#"cjson.encode('\255\128') == '"\255\128"'"#, "true"),
        ("cjson.encode({[10] = 1})", "[null,null,null,null,null,null,null,null,null,1]"),
        ("cjson.encode({1, 2, 3, 4, 5, [12] = 1})", "[1,2,3,4,5,null,null,null,null,null,null,1]"),
        ("cjson.encode({7, a = 8})", r#"{"1":7,"a":8}"#),
        ("cjson.encode({{[0] = 1}, {[1.5] = 1}})", r#"[{"0":1},{"1.5":1}]"#),
        ("cjson.encode({[2^31] = 1})", r#"{"2147483648":1}"#),
        ("cjson.encode(setmetatable({[2] = 1}, {__index = error}))", "[null,1]"),
    ]);
    let sparse = "Cannot serialise table: excessively sparse array";
    assert_errors(&[
        ("cjson.encode({[11] = 1})", sparse),
        ("cjson.encode({1, 2, 3, 4, 5, [13] = 1})", sparse),
        ("cjson.encode({0/0})", "Cannot serialise number: must not be NaN or Inf"),
        ("cjson.encode({[1/0] = 1})", "Cannot serialise number: must not be NaN or Inf"),
        ("cjson.encode({type})", "Cannot serialise function: type not supported"),
        (
            "cjson.encode({[true] = 1})",
            "Cannot serialise boolean: table key must be a number or string",
        ),
        ("cjson.encode(1, 2)", "bad argument #1 to 'encode' (expected 1 argument)"),
    ]);
}

#[test]
fn cjson_decodes_as_in_redis() {
    assert_values(&[
        (r#"cjson.decode(' {"a" : [1, {"b": false}]}\n').a[2].b"#, "false"),
        (r#"cjson.decode('{"a":1,"a":null}').a == cjson.null"#, "true"),
        (r#"cjson.decode('{"1":true}')[1]"#, "nil"),
        ("#cjson.decode('[null,null]')", "2"),
        ("cjson.encode(cjson.decode('[[],{}]'))", "[{},{}]"),
        (
            r#"cjson.decode([["\ud83d\ude00\u00e9\u0000\/\"\\\b\f\n\r\t"]])"#,
            "😀é\0/\"\\\x08\x0c\n\r\t",
        ),
        (r#"cjson.decode('"\255\n"') == '\255\n'"#, "true"),
        ("table.concat(cjson.decode('[+1,01,1.,-.5,1E2,0x1F]'), ' ')", "1 1 1 -0.5 100 31"),
        ("table.concat(cjson.decode('[Infinity,-inf,NaN,1e999]'), ' ')", "inf -inf nan inf"),
        ("cjson.decode(12)", "12"),
        (r"cjson.decode('12\0 and more')", "12"),
    ]);
    assert_errors(&[
        ("cjson.decode({})", "bad argument #1 to 'decode' (string expected, got table)"),
        (r"cjson.decode('1\0')", "JSON parser does not support UTF-16 or UTF-32"),
    ]);
    let server = TestServer::new(&[]);
    for (text, message) in [
        ("", "value but found T_END at character 1"),
        ("[1,]", "value but found T_ARR_END at character 4"),
        ("[1 2]", "comma or array end but found T_NUMBER at character 4"),
        ("{1:2}", "object key string but found T_NUMBER at character 2"),
        (r#"{"a" 1}"#, "colon but found T_NUMBER at character 6"),
        (r#"{"a":1 "b"}"#, "comma or object end but found T_STRING at character 8"),
        ("truex", "the end but found invalid token at character 5"),
        ("-", "value but found invalid number at character 1"),
        (".5", "value but found invalid token at character 1"),
        (r#""abc"#, "value but found unexpected end of string at character 5"),
        (r#""ab\x""#, "value but found invalid escape code at character 4"),
        (r#""ab\ud800\u0041""#, "value but found invalid unicode escape code at character 4"),
    ] {
        assert_fails(&server, &format!("cjson.decode([=[{text}]=])"), message);
    }
}

#[test]
fn a_json_null_is_a_null_reply_and_no_argument() {
    let server = TestServer::new(&[]);
    assert_eq!(server.run("EVAL 'return cjson.decode(ARGV[1])' 0 [1,null,2]"), "*3 :1 $-1 :2");
    assert_eq!(eval(&server, "return cjson.null and type(cjson.null)"), Ok("userdata".to_string()));
    assert_fails(&server, "redis.call('echo', cjson.null)", "must be strings or integers");
}

#[test]
fn json_nests_to_1000_levels_even_in_the_deepest_call() {
    let server = TestServer::new(&["--lua-time-limit", "60000"]);
    // `gsub` calls its function on the machine's stack, until Luau refuses.
    let script = "
        local text, copy = ('{\"a\":['):rep(500) .. '1' .. (']}'):rep(500)
        local function descend()
            pcall(string.gsub, 'a', 'a', descend)
            copy = copy or cjson.encode(cjson.decode(text))
        end
        descend()
        return copy == text";
    assert_eq!(eval(&server, script), Ok(true));
    assert_fails(&server, "local t = {} t[1] = t cjson.encode(t)", "excessive nesting (1001)");
    assert_fails(
        &server,
        "cjson.decode(('['):rep(1e6))",
        "Found too many nested data structures (1001) at character 1001",
    );
}
