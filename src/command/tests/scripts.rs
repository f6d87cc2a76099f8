//! Lua scripts: errors, the sandbox, the limits and the cache.

use super::*;

pub fn eval<T: redis::FromRedisValue>(server: &TestServer, script: &str) -> Result<T, String> {
    server.call(cmd("EVAL").arg(script).arg(0))
}

#[track_caller]
pub fn assert_fails(server: &TestServer, script: &str, cause: &str) {
    let error = eval::<()>(server, script).unwrap_err();
    assert!(error.contains(cause), "{script} gave {error}");
}

#[test]
fn errors_read_as_in_redis() {
    let server = TestServer::new(&[]);
    let script = "local x = 1\nreturn redis.call('bf.info', 'none')";
    let digest = sha1_smol::Sha1::from(script).digest();
    assert_eq!(
        eval::<()>(&server, script).unwrap_err(),
        format!("ERR not found script: {digest}, on @user_script:2.")
    );
    for (script, cause) in [
        ("return redis.call('hget', 'a')", "ERR Unknown Redis command called from script"),
        ("return redis.call('bf.add', 'a')", "ERR Wrong number of args calling Redis command"),
        ("return redis.call()", "ERR Please specify at least one argument"),
        ("return redis.call('echo', {})", "arguments must be strings or integers"),
        ("return redis.call('echo', nil)", "arguments must be strings or integers"),
        (
            "return y",
            "ERR user_script:1: Script attempted to access nonexistent global variable 'y'",
        ),
        ("redis.sha1hex()", "to string (expected string or number) script: "),
        ("error('mine')", "ERR user_script:1: mine script: "),
        ("error({err = 'MY own'})", "MY own script: "),
        ("return (", "ERR Error compiling script (new function): user_script:1: "),
    ] {
        assert_fails(&server, script, cause);
    }
    assert_eq!(eval::<()>(&server, "return redis.error_reply('mine')"), Err("ERR mine".into()));
    assert_eq!(eval::<()>(&server, "return redis.error_reply('-My err')"), Err("My err".into()));
    assert_eq!(
        eval(&server, "return select(2, pcall(redis.call, 'bf.info', 'none'))"),
        Ok("ERR not found".to_string())
    );
    assert_eq!(server.run(r#"EVAL "return {ok = 'a\\r\\n:1'}" 0"#), "+a  :1");
}

#[test]
fn connection_and_admin_commands_are_not_allowed() {
    let server = TestServer::new(&[]);
    for command in [
        "'multi'",
        "'exec'",
        "'watch', 'a'",
        "'eval', 'return 1', 0",
        "'script', 'flush'",
        "'shutdown'",
        "'save'",
        "'auth', 'a'",
        "'hello', 3",
        "'config', 'get', 'requirepass'",
        "'subscribe', 'a'",
        "'monitor'",
        "'wait', 0, 0",
        "'replicaof', 'no', 'one'",
        "'client', 'setname', 'a'",
        "'reset'",
        "'quit'",
    ] {
        assert_fails(&server, &format!("return redis.call({command})"), "not allowed from script");
    }
    assert!(
        server
            .run("EVAL_RO \"redis.call('bf.add', 'f', 'a')\" 0")
            .starts_with("-ERR Write commands are not allowed")
    );
    assert_eq!(server.run("EVAL_RO \"return redis.call('bf.exists', 'f', 'a')\" 0"), ":0");
}

#[test]
fn a_script_reaches_nothing_outside() {
    let server = TestServer::new(&[]);
    for name in "os io require load loadstring loadfile dofile getfenv setfenv debug package coroutine newproxy print".split(' ') {
        assert_fails(&server, &format!("return {name}"), "nonexistent global variable");
    }
    assert_eq!(eval(&server, "return string.dump == nil and ('').split == nil"), Ok(true));
    let bytecode = mlua::chunk::Compiler::new().compile("return 1").unwrap();
    let refusal = server.call::<()>(cmd("EVAL").arg(bytecode).arg(0)).unwrap_err();
    assert!(refusal.starts_with("ERR Error compiling script"), "{refusal}");
}

#[test]
fn a_script_leaves_nothing_behind() {
    let server = TestServer::new(&[]);
    for script in [
        "x = 1",
        "_G.x = 1",
        "rawset(_G, 'x', 1)",
        "setmetatable(_G, {})",
        "getmetatable(_G).__index = {}",
        "KEYS = {}",
        "redis.call = nil",
        "string.len = nil",
        "table.insert(math, 1)",
        "table.x = 1",
        "bit.band = nil",
        "cjson.null = 1",
        "getmetatable('').__index = {}",
        "setmetatable(redis, {})",
    ] {
        assert_fails(&server, script, "readonly table");
    }
    let seeded: u64 = eval(
        &server,
        "math.randomseed(1) local first = math.random(2^30) math.randomseed(1) return first",
    )
    .unwrap();
    assert_ne!(eval(&server, "return math.random(2^30)"), Ok(seeded));
    assert_eq!(server.run("EVAL \"redis.call('select', 3) redis.call('bf.add', 'f', 'a')\" 0; EXISTS f; SELECT 3; EXISTS f"), "$-1 :0 +OK :1");
}

#[test]
fn a_script_that_runs_again_starts_afresh() {
    let server = TestServer::new(&[]);
    let script = "local t = {n = 0} t.n = t.n + 1 KEYS.n = (KEYS.n or 0) + 1 \
                  table.insert(ARGV, 'x') return {t.n, KEYS.n, #ARGV}";
    // Enough other scripts, and one large enough, for the thread to unload them all in between.
    for round in 0..600 {
        assert_eq!(eval(&server, script), Ok((1, 1, 1)));
        let padding = "a".repeat(if round == 400 { 200_000 } else { round });
        assert_eq!(eval(&server, &format!("return #'{padding}'")), Ok(padding.len()));
    }
}

#[test]
fn every_kind_of_reply_reaches_a_script_and_comes_back() {
    let server = TestServer::new(&[]);
    server.run("BF.RESERVE f 0.01 2 NONSCALING; BF.MADD f a b");
    for command in [
        "BF.INFO f",
        "BF.MADD f a c",
        "SCAN 0",
        "KEYS none",
        "DUMP none",
        "TTL none",
        "TYPE f",
        "ECHO -1",
        r#"ECHO "a\r\nb""#,
        "BF.RESERVE f 0.01 1",
    ] {
        let through_script = format!("EVAL 'return redis.pcall(unpack(ARGV))' 0 {command}");
        assert_eq!(server.run(&through_script), server.run(command));
    }
    for (raised, text) in [("", "nil"), ("true", "true"), ("{}", "unknown error")] {
        assert_fails(&server, &format!("error({raised})"), &format!("ERR {text} script: "));
    }
}

#[test]
fn the_time_limit_ends_every_runaway() {
    let server = TestServer::new(&["--lua-time-limit", "20"]);
    for script in [
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "while true do xpcall(function() while true do end end, function() while true do end end) end",
        "local function f() pcall(f) pcall(f) end f()",
        "return pcall(function() while true do end end)",
        "return string.find(('a'):rep(100), ('a*'):rep(30) .. 'b')",
        "return (('a'):rep(100)):gsub(('a-'):rep(30) .. 'b', '')",
        "while true do redis.pcall('ping') end",
        "local s, t = ('a'):rep(2^22), {} local u = s .. 'b' for i = 1, 1e5 do t[i] = i % 2 == 0 and s or u end table.sort(t)",
        "local t = {} for i = 1, 60 do t = {t, t} end return t",
        "local s, t = ('0'):rep(2^22), {} for i = 1, 2e4 do t[i] = s end return bit.bor(unpack(t))",
        "local t = {} for i = 1, 60 do t = {t, t} end return pcall(cjson.encode, t)",
    ] {
        assert_fails(&server, script, "ended at lua-time-limit");
    }
    server.run("CONFIG SET lua-time-limit 60000");
    assert_fails(
        &server,
        "local s = ('a'):rep(2^22) return s:find(s:sub(2^21) .. 'b', 1, true)",
        "pattern is too long",
    );
    assert_eq!(
        eval(&server, "local t = {3, 1, 2} table.sort(t) return table.concat(t):gsub('2', '-')"),
        Ok("1-3".to_string())
    );
}

#[test]
fn the_memory_limit_covers_values_requests_and_replies() {
    let server = TestServer::new(&["--lua-memory-limit", "2mb", "--lua-time-limit", "60000"]);
    let many = "local s, t = ('a'):rep(2^18), {} for i = 1, 100 do t[i] = s end";
    for script in [
        "return #('a'):rep(2^29)",
        "local t = {} while true do t[#t + 1] = {} end",
        "local t = {} for i = 1, 6e4 do t[i] = i end for i = 1, #t do t[i] = redis.sha1hex(i) end",
        &format!("{many} return t"),
        &format!("{many} cjson.encode(t)"),
        "local t = {} for i = 1, 60 do t = {t, t} end cjson.encode(t)",
        "cjson.encode(('\\0'):rep(2^19))",
        "cjson.decode('[' .. ('[],'):rep(2^17) .. '1]')",
        &format!("local s, x = ('a'):rep(2^20 * 1.5) {}", "x = s < s ".repeat(2_000)),
        &format!("{many} return redis.call('exists', unpack(t))"),
    ] {
        assert_fails(&server, script, "ended at lua-memory-limit");
    }
    assert_fails(&server, "local t = {} t[1] = t return t", "nested too deeply");
    assert_fails(&server, "local function f() return 1 + f() end return f()", "ERR");
    assert_eq!(eval(&server, "return #('a'):rep(2^20)"), Ok(1 << 20));
}

#[test]
fn a_large_batch_passes_through_unpack() {
    let script = "return redis.call('bf.madd', KEYS[1], unpack(ARGV))";
    let server = TestServer::new(&["--lua-time-limit", "60000"]);
    let answers: Vec<u64> = server
        .call(cmd("EVAL").arg(script).arg(1).arg("f").arg(Vec::from_iter(0..20_000)))
        .unwrap();
    assert_eq!((answers.len(), found(&server, "f", 0..20_000)), (20_000, 20_000));
}

#[test]
fn a_failed_script_keeps_and_logs_its_writes() {
    let server = TestServer::new(&[]);
    assert_fails(
        &server,
        "redis.call('bf.add', 'f', 'a') redis.call('rename', 'f', 'g') error('late')",
        "late",
    );
    assert_eq!(server.restarted(&[]).run("BF.EXISTS g a; EXISTS f"), ":1 :0");
}

#[test]
fn the_cache_is_bounded_and_keeps_what_was_loaded() {
    let server = TestServer::new(&[]);
    let load = |text: String| server.call::<String>(cmd("SCRIPT").arg("LOAD").arg(text));
    let loaded = load("return 'kept'".into()).unwrap();
    (0..600).for_each(|number| assert_eq!(eval(&server, &format!("return {number}")), Ok(number)));
    assert_eq!(info_field(&server, "number_of_cached_scripts"), 501);
    assert_eq!(server.run(&format!("EVALSHA {} 0", loaded.to_uppercase())), "$4 kept");

    let large = |number| format!("return '{number}{}'", "a".repeat(250_000));
    assert!((0..100).find_map(|number| load(large(number)).err()).unwrap().starts_with("OOM"));
    assert!(info_field(&server, "used_memory_scripts") <= 16 << 20);
    assert!(eval::<String>(&server, &large(100)).is_ok());
    assert!(load(large(0).repeat(2)).unwrap_err().contains("at most 256 KiB"));
    assert_eq!(server.run(&format!("SCRIPT FLUSH; SCRIPT EXISTS {loaded}")), "+OK *1 :0");
}

#[test]
fn scripting_can_be_turned_off() {
    let off = "-ERR scripts are turned off by enable-scripts";
    let server = TestServer::new(&["--enable-scripts", "no"]);
    assert_eq!(server.run("EVAL 'return 1' 0; SCRIPT LOAD 'return 1'"), format!("{off} {off}"));
}

#[test]
fn numbers_become_the_same_items_as_in_redis() {
    let server = TestServer::new(&[]);
    for (number, text) in [
        ("-12", "-12"),
        ("1e15", "1000000000000000"),
        ("2^62", "4611686018427387904"),
        ("2^63", "9223372036854776000"),
        ("1e19", "1e+19"),
        ("0.000001", "0.000001"),
        ("1e-7", "1e-7"),
        ("1/3", "0.3333333333333333"),
        ("100000/3", "3.3333333333333336e+4"),
    ] {
        assert_eq!(
            eval(&server, &format!("return redis.call('echo', {number})")),
            Ok(text.to_string())
        );
    }
}
