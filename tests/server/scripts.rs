//! Scripts among other clients, and across a kill.

use tempfile::TempDir;

use crate::support::{Server, wait_until};

fn eval<T: redis::FromRedisValue>(
    connection: &mut redis::Connection,
    script: &str,
) -> redis::RedisResult<T> {
    redis::cmd("EVAL").arg(script).arg(0).query(connection)
}

#[test]
fn a_script_is_atomic_on_undeclared_keys_even_across_a_kill() {
    const WRITE: &str = "for key = 1, 20 do redis.call('bf.add', key, 'a') end for key = 1, 20 do redis.call('del', key) end \
                         local next = redis.call('dbsize') redis.call('bf.add', 'left' .. next, 'a') redis.call('bf.add', 'right' .. next, 'a')";
    let directory = TempDir::new().unwrap();
    let flags = ["--io-threads", "2", "--lua-time-limit", "60000"];
    let server = Server::start_in(directory.path(), &flags);
    let mut writer = server.redis();
    let mut reader = server.redis();
    let writing =
        std::thread::spawn(move || (0..).find(|_| eval::<()>(&mut writer, WRITE).is_err()));
    wait_until(|| {
        let (temporary, keys): (u64, u64) =
            redis::pipe().exists(Vec::from_iter(1..=20)).cmd("DBSIZE").query(&mut reader).unwrap();
        assert_eq!((temporary, keys % 2), (0, 0));
        keys > 2_000
    });
    drop(server);
    let acknowledged: u64 = writing.join().unwrap().unwrap();
    let keys: u64 = redis::cmd("DBSIZE")
        .query(&mut Server::start_in(directory.path(), &flags).redis())
        .unwrap();
    assert!(
        [2 * acknowledged, 2 * acknowledged + 2].contains(&keys),
        "{keys} keys after {acknowledged} scripts"
    );
}

#[test]
fn deep_nesting_is_an_error_and_not_a_crash() {
    let server = Server::start(&[]);
    let mut connection = server.redis();
    for script in [
        format!("return {}", "(".repeat(100_000)),
        format!("return {}", "{".repeat(100_000)),
        format!("return a{}", ".a".repeat(100_000)),
        format!("return a{}", "()".repeat(100_000)),
        format!("return a{}", "+a".repeat(100_000)),
        format!("return a{}", "..a".repeat(80_000)),
        "do ".repeat(80_000),
        "local function f() return ('a'):gsub('a', f) end f()".into(),
        "local t = setmetatable({}, {__tostring = tostring}) return tostring(t)".into(),
        "return ('a'):rep(30000):find(('a?'):rep(15000))".into(),
    ] {
        let error = eval::<()>(&mut connection, &script).unwrap_err();
        assert_eq!(error.code(), Some("ERR"), "{}: {error}", &script[..20]);
    }
}

#[test]
fn on_a_single_thread_others_are_served_beside_and_between_endless_scripts() {
    let flags = ["--io-threads", "1", "--lua-time-limit", "600000", "--busy-reply-threshold", "0"];
    let mut server = Server::start(&flags);
    let [mut scripts, mut checker, mut admin] = [(); 3].map(|()| server.connect());
    scripts.send("EVAL 'while true do end' 0\r\n".repeat(100));
    wait_until(|| admin.ask("SCRIPT KILL") == "+OK");
    assert!(scripts.reply().contains("killed"));
    checker.send("BF.EXISTS f a\r\n");
    let checking = std::thread::spawn(move || checker.reply());
    let mut killed = 1;
    while !checking.is_finished() {
        if admin.ask("SCRIPT KILL") == "+OK" {
            scripts.reply();
            killed += 1;
        }
    }
    assert_eq!((checking.join().unwrap().as_str(), killed < 100), (":0", true));
    server.signal(nix::sys::signal::Signal::SIGTERM);
    assert!(server.wait().success());
}
