//! Rules and files. `command/tests` covers what users can do, and `tests/server` has Redis's replies.

use proptest::prelude::*;
use proptest::sample::select;
use tempfile::TempDir;

use super::*;
use crate::command::catalog;
use crate::config::{self, ChannelDefault};
use crate::glob::Glob;
use crate::testing::seeded;

fn user_of(rules: &[impl AsRef<[u8]>]) -> Result<User, UserError> {
    let channels = ChannelDefault::ResetChannels;
    User::new(b"u", catalog(), channels)?.with_rules(rules.iter(), channels)
}

fn user(rules: &str) -> User {
    user_of(&Vec::from_iter(rules.split(' '))).unwrap()
}

fn refusal(rules: &[impl AsRef<[u8]>]) -> String {
    user_of(rules).err().unwrap().to_string()
}

/// Loads the users of a directory with these two files. In errors, `DIR` stands for its path.
fn load_files(conf: &str, acl_file: &[u8]) -> Result<LoadedUsers, String> {
    let directory = TempDir::new().unwrap();
    let dir = directory.path().to_str().unwrap();
    std::fs::write(directory.path().join("a.conf"), conf).unwrap();
    std::fs::write(directory.path().join("a.acl"), acl_file).unwrap();
    let arguments = [format!("{dir}/a.conf"), "--dir".into(), dir.into()];
    let shorten = |error: &dyn ToString| error.to_string().replace(dir, "DIR");
    let (config, _) = config::load(&arguments, []).map_err(|error| shorten(&error))?;
    load(&config, catalog()).map_err(|error| shorten(&error))
}

fn lines(loaded: &LoadedUsers) -> Vec<String> {
    loaded.users.values().map(|user| String::from_utf8(user.line()).unwrap()).collect()
}

/// The SHA-256 of "sesame".
const HASH: &str = "d0c04f4b1951e4aeaaec8223ed2039e542f3aae805a6fa7f6d794e5afff5d272";

const RULES: &str = "on off nopass resetpass >a >b reset resetkeys ~a* %R~a* %W~a* %W~b? %RW~* %R~* \
    allkeys resetchannels &c* allchannels +@all -@all +@read -@read +@bloom -@dangerous \
    +@connection -@connection +bf.add -bf.add +config -config +config|get -config|get +select \
    -select +select|1 +psync -psync +mayhold.sync +cf.del -cf.mdel +get";

/// Everything that the rules above can change.
fn behaviour(user: &User) -> Vec<bool> {
    let commands = "bf.add bf.exists cf.del cf.mdel config|get config|set select mayhold.sync keys";
    let mut answers = vec![user.is_unrestricted(), user.is_open()];
    for argument in ["a", "b", "bb", "c", "1"].map(str::as_bytes) {
        answers.extend([user.accepts(argument), user.may_use_channel(argument)]);
        answers.extend(commands.split(' ').map(|name| user.may_run(name, Some(argument))));
        let accesses = [KeyAccess::METADATA, KeyAccess::READ, KeyAccess::WRITE];
        answers.extend(accesses.map(|access| user.may_access_key(argument, access)));
    }
    answers
}

proptest! {
    #![proptest_config(seeded(3_000))]

    #[test]
    fn a_users_description_gives_the_same_user(
        rules in prop::collection::vec(select(Vec::from_iter(RULES.split(' '))), 0..30),
    ) {
        let original = rules.iter().fold(user("off"), |user, rule| {
            user.clone().with_rules([rule].iter(), ChannelDefault::ResetChannels).unwrap_or(user)
        });
        let copy = user_of(&original.rules()).unwrap();
        prop_assert_eq!(behaviour(&copy), behaviour(&original));
        prop_assert_eq!(copy.line(), original.line());
    }

    #[test]
    fn a_key_pattern_matches_as_its_glob_does(
        start in "(abc|abcdef|abcdefg)?",
        pattern in r"[ab*?\\\[\]]{0,4}",
        key in r"[ab*\\\x00]{0,4}",
    ) {
        let [pattern, key] = [pattern, key].map(|rest| format!("{start}{rest}"));
        let is_allowed = user(&format!("~{pattern}")).may_access_key(key.as_bytes(), KeyAccess::READ);
        prop_assert_eq!(is_allowed, Glob::new(pattern.as_bytes()).unwrap().matches(key.as_bytes()));
    }
}

#[test]
fn a_rule_for_redis_covers_our_command_for_the_same_job() {
    for (theirs, ours) in
        [("psync", "mayhold.sync"), ("sync", "mayhold.backup"), ("cf.del", "cf.mdel")]
    {
        assert!(user(&format!("+{theirs}")).may_run(ours, None));
        assert!(!user(&format!("+@all -{theirs}")).may_run(ours, None));
    }
}

#[test]
fn rules_may_name_what_only_redis_and_its_modules_have() {
    let foreign = "+get +xinfo +xinfo|groups +client|pause +latency -function|load +debug|sleep \
        +commandlog|get +json.get +ft.search +@json +@timeseries +@stream";
    let user = user(foreign);
    assert_eq!(user.command_rules().join(" "), format!("-@all {foreign}"));
    assert!(!user.may_run("client|kill", None) && !user.may_run("debug|panic", Some(b"panic")));
    for misspelt in ["-flushal", "-bf.clean", "-client|kil", "-@dangerus", "-config.set"] {
        assert_eq!(refusal(&[misspelt]), "rule 1: Unknown command or category name in ACL");
    }
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    for rules in [&["on", "(+get ~a)"][..], &["on", "(+get", "~a)"]] {
        assert!(refusal(rules).starts_with("rule 2: Selectors are not supported"));
    }
    for rule in ["db=1", "resetdbs"] {
        assert!(refusal(&[rule]).contains("databases are not supported"));
    }
}

#[test]
fn a_user_has_limits() {
    let patterns = |count, pattern: &str| {
        Vec::from_iter((0..count).map(|number| format!("~{number}{pattern}")))
    };
    assert!(user_of(&patterns(9_990, ":*")).is_ok());
    assert_eq!(refusal(&patterns(10_000, ":*")), "A user may have at most 10000 rules");
    assert!(refusal(&patterns(9, &"*a".repeat(500))).ends_with("at most 4194304 bytes"));
    assert!(refusal(&patterns(1, &"a".repeat(1 << 16))).contains("a pattern may have"));
    for name in [&b""[..], b"a b", b"a\x1b", b"\xff", &[b'a'; 257], "a\u{2028}\u{85}".as_bytes()] {
        assert!(User::new(name, catalog(), ChannelDefault::ResetChannels).is_err(), "{name:?}");
    }
}

#[test]
fn a_file_gives_the_same_users_however_it_was_saved() {
    let expected = [
        format!("user a on sanitize-payload #{HASH} ~\"k resetchannels -@all +@bloom"),
        "user default on nopass sanitize-payload ~* &* +@all".into(),
    ];
    for text in [
        &b"user a on >sesame ~\"k +@bloom"[..],
        b"\xef\xbb\xbfuser a on >sesame ~\"k +@bloom\r\n\r\n",
        b"# \xe4\n  user\ta  on >sesame ~\"k alldbs +@bloom \n",
    ] {
        assert_eq!(lines(&load_files("aclfile a.acl", text).unwrap()), expected);
    }
    assert_eq!(lines(&load_files("user a on >sesame \"~\\\"k\" +@bloom", b"").unwrap()), expected);
    let utf16 = load_files("aclfile a.acl", b"\xff\xfeu\0s\0").err().unwrap();
    assert_eq!(utf16, "the aclfile \"DIR/a.acl\" is not UTF-8 text");
}

#[test]
fn every_mistake_is_reported_with_its_place_and_without_passwords() {
    let text =
        b"user a on sesame\nuser b <sesame\nsesame\nuser c -flushal\nuser d\nuser d\nuser e (+get)";
    let expected = [
        "line 1: rule 2: Syntax error",
        "line 2: rule 1: The password you are trying to remove from the user does not exist",
        "line 3: it must start with 'user' and a name",
        "line 4: rule -flushal: Unknown command or category name in ACL",
        "line 6: an earlier line has the same user",
        "line 7: rule 1: Selectors are not supported. Make a user for each of them",
    ];
    let expected = expected.map(|mistake| format!("DIR/a.acl, {mistake}")).join("; ");
    assert_eq!(load_files("aclfile a.acl", text).err().unwrap(), expected);
    for (conf, error) in [
        ("user a on sesame", "DIR/a.conf, line 1: rule 2: Syntax error"),
        ("user a +S3same", "line 1: rule 1: Unknown command"),
        ("user", "'user' needs a name"),
        ("aclfile a.acl\nuser a", "line 2: 'user' cannot be used with 'aclfile'"),
        ("aclfile missing", "cannot read the aclfile \"DIR/missing\""),
    ] {
        assert!(load_files(conf, b"").err().unwrap().contains(error), "{conf}");
    }
}

#[test]
fn requirepass_is_the_default_users_password_unless_its_line_has_one() {
    let hashed = format!("user default on #{HASH} ~* &* alldbs +@all\nrequirepass sesame");
    for (conf, acl_file, warnings) in [
        ("requirepass sesame\nuser old off >x", "", 0),
        ("requirepass sesame\nuser default on nopass ~* +@all", "", 0),
        ("user default allcommands allkeys resetchannels allchannels ON >sesame", "", 0),
        (&hashed, "", 0),
        ("requirepass sesame\naclfile a.acl", "user other", 0),
        ("requirepass sesame\naclfile a.acl", "user default on nopass ~* &* +@all", 0),
        ("requirepass other\naclfile a.acl", "user default on >sesame ~* &* +@all", 1),
        ("user default on >other ~* +@all\nuser default on >sesame ~* +@all", "", 1),
    ] {
        let loaded = load_files(conf, acl_file.as_bytes()).unwrap();
        let expected = format!("user default on sanitize-payload #{HASH} ~* &* +@all");
        assert_eq!((&lines(&loaded)[0], loaded.warnings.len()), (&expected, warnings), "{conf}");
    }
    let open = load_files("aclfile a.acl", b"user a on >sesame").unwrap();
    assert!(open.warnings[0].contains("anybody can do anything"));
    let restricted = load_files("user default on nopass ~* +@read", b"").unwrap();
    assert!(!restricted.users[DEFAULT_USER].may_use_channel(b"c"));
}
