//! One user: the rules that change it, what it allows, and the rules that describe it.

use std::sync::Arc;

use super::catalog::Catalog;
use super::commands::CommandRules;
use super::error::{MAX_NAME_BYTES, MAX_RULES, MAX_USER_BYTES, RuleError, UserError};
use super::password::{PasswordHash, Passwords};
use super::patterns::{KeyAccess, Patterns, is_one_word};
use crate::config::ChannelDefault;

/// A new connection is this user's, and `requirepass` is its password.
pub const DEFAULT_USER: &str = "default";
/// Longer than any rule that is a fixed word.
const MAX_KEYWORD_BYTES: usize = 32;

#[derive(Clone)]
pub struct User {
    name: Arc<str>,
    is_on: bool,
    /// Kept only for `ACL LIST` and `ACL GETUSER`: `RESTORE` always checks its payload.
    sanitizes_payload: bool,
    passwords: Passwords,
    keys: Patterns,
    channels: Patterns,
    commands: CommandRules,
    /// Allows every command, key and channel, so that no request needs a check.
    is_unrestricted: bool,
}

impl User {
    /// A user that is off, and may do nothing.
    pub fn new(
        name: &[u8],
        catalog: &'static Catalog,
        channels: ChannelDefault,
    ) -> Result<Self, UserError> {
        let is_printable = |name: &&str| !name.contains(char::is_control);
        let text = str::from_utf8(name).ok().filter(is_printable);
        match text.filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len())) {
            _ if !is_one_word(name) => Err(UserError::SpaceInName),
            Some(name) => Ok(Self::without_rights(name.into(), catalog, channels)),
            None => Err(UserError::BadName),
        }
    }

    /// The default user as it is when no rule names it: it may do everything.
    pub fn built_in_default(catalog: &'static Catalog, requirepass: &str) -> Self {
        let user = Self {
            is_on: true,
            keys: Patterns::all(),
            commands: CommandRules::new(catalog, true),
            is_unrestricted: true,
            ..Self::without_rights(DEFAULT_USER.into(), catalog, ChannelDefault::AllChannels)
        };
        user.with_requirepass(requirepass)
    }

    /// Makes `requirepass` the only password. If it is empty, none is needed.
    pub fn with_requirepass(self, requirepass: &str) -> Self {
        let mut passwords = Passwords::any();
        if !requirepass.is_empty() {
            passwords.add(PasswordHash::of(requirepass.as_bytes()));
        }
        Self { passwords, ..self }
    }

    /// Applies `rules` from first to last. The rule `reset` gives the user `channels`.
    pub fn with_rules(
        mut self,
        rules: impl ExactSizeIterator<Item: AsRef<[u8]>>,
        channels: ChannelDefault,
    ) -> Result<Self, UserError> {
        if rules.len() > MAX_RULES {
            return Err(UserError::TooManyRules);
        }
        for (index, rule) in rules.enumerate() {
            self.apply(rule.as_ref(), channels)
                .map_err(|cause| UserError::Rule { index, cause })?;
        }
        // A user that is saved must load again.
        if self.rules().len() > MAX_RULES {
            return Err(UserError::TooManyRules);
        }
        self.is_unrestricted = self.commands.allow_all()
            && self.may_access_all_keys(KeyAccess::READ_WRITE)
            && self.channels.is_all();
        Ok(self)
    }

    /// What is left to the connections of a user that has been deleted.
    pub fn revoked(&self) -> Self {
        Self::without_rights(
            self.name.clone(),
            self.commands.catalog,
            ChannelDefault::ResetChannels,
        )
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn accepts(&self, password: &[u8]) -> bool {
        self.passwords.accept(PasswordHash::of(password)) && self.is_on
    }

    pub fn accepts_any_password(&self) -> bool {
        self.passwords.accepts_any
    }

    /// Whether anybody can be this user.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_on && self.passwords.accepts_any
    }

    #[inline]
    pub fn is_unrestricted(&self) -> bool {
        self.is_unrestricted
    }

    /// `command` is a name in the catalog.
    #[inline]
    pub fn may_run(&self, command: &str, first_argument: Option<&[u8]>) -> bool {
        self.commands.allow(command, first_argument)
    }

    /// Whether the command with this number in the catalog is allowed with any arguments.
    #[inline]
    pub fn may_run_number(&self, number: usize) -> bool {
        self.commands.allow_number(number)
    }

    /// Whether a rule names the command itself, and not only a category of it.
    pub fn may_run_by_name(&self, command: &str) -> bool {
        self.commands.allow_by_name(command)
    }

    #[inline(always)]
    pub fn may_access_key(&self, key: &[u8], needed: KeyAccess) -> bool {
        self.is_unrestricted || self.keys.allow(key, needed)
    }

    pub fn may_access_all_keys(&self, needed: KeyAccess) -> bool {
        self.keys.allow_all(needed)
    }

    pub fn has_key_patterns(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn may_use_channel(&self, channel: &[u8]) -> bool {
        self.channels.allow(channel, KeyAccess::READ_WRITE)
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let state = if self.is_on { "on" } else { "off" };
        let payload =
            if self.sanitizes_payload { "sanitize-payload" } else { "skip-sanitize-payload" };
        let nopass = self.passwords.accepts_any.then_some("nopass");
        [state].into_iter().chain(nopass).chain([payload]).collect()
    }

    pub fn password_hashes(&self) -> Vec<String> {
        self.passwords.hashes().collect()
    }

    pub fn key_rules(&self) -> Vec<Vec<u8>> {
        self.keys.rules(KeyAccess::rule_prefix)
    }

    pub fn channel_rules(&self) -> Vec<Vec<u8>> {
        self.channels.rules(|_| "&")
    }

    pub fn command_rules(&self) -> Vec<String> {
        self.commands.rules().collect()
    }

    /// The rules that make a new user equal to this one, in Redis's order.
    pub fn rules(&self) -> Vec<Vec<u8>> {
        let mut rules = Vec::from_iter(self.flags().into_iter().map(Vec::from));
        rules.extend(self.passwords.hashes().map(|hash| format!("#{hash}").into()));
        rules.extend(self.key_rules());
        rules.extend((!self.channels.is_all()).then(|| "resetchannels".into()));
        rules.extend(self.channel_rules());
        rules.extend(self.commands.rules().map(Vec::from));
        rules
    }

    /// The user's line in `ACL LIST` and in an ACL file.
    pub fn line(&self) -> Vec<u8> {
        [format!("user {} ", self.name).into(), self.rules().join(&b' ')].concat()
    }

    pub fn memory(&self) -> usize {
        size_of::<Self>()
            + self.name.len()
            + self.passwords.memory()
            + self.keys.memory()
            + self.channels.memory()
            + self.commands.memory()
    }

    fn without_rights(name: Arc<str>, catalog: &'static Catalog, channels: ChannelDefault) -> Self {
        Self {
            name,
            is_on: false,
            sanitizes_payload: true,
            passwords: Passwords::default(),
            keys: Patterns::default(),
            channels: match channels {
                ChannelDefault::AllChannels => Patterns::all(),
                ChannelDefault::ResetChannels => Patterns::default(),
            },
            commands: CommandRules::new(catalog, false),
            is_unrestricted: false,
        }
    }

    fn apply(&mut self, rule: &[u8], channels: ChannelDefault) -> Result<(), RuleError> {
        let keyword = rule[..rule.len().min(MAX_KEYWORD_BYTES)].to_ascii_lowercase();
        match (&keyword[..], rule) {
            (b"on", _) => self.is_on = true,
            (b"off", _) => self.is_on = false,
            (b"sanitize-payload", _) => self.sanitizes_payload = true,
            (b"skip-sanitize-payload", _) => self.sanitizes_payload = false,
            (b"nopass", _) => self.passwords = Passwords::any(),
            (b"resetpass", _) => self.passwords = Passwords::default(),
            (b"allkeys" | b"~*", _) => self.keys = Patterns::all(),
            (b"resetkeys", _) => self.keys = Patterns::default(),
            (b"allchannels" | b"&*", _) => self.channels = Patterns::all(),
            (b"resetchannels", _) => self.channels = Patterns::default(),
            (b"allcommands", _) => self.commands.apply(b"@all", true)?,
            (b"nocommands", _) => self.commands.apply(b"@all", false)?,
            (b"reset", _) => {
                *self = Self::without_rights(self.name.clone(), self.commands.catalog, channels)
            }
            // No user has selectors or a limit on databases, so these change nothing.
            (b"" | b"clearselectors" | b"alldbs", _) => {}
            (b"resetdbs" | [b'd', b'b', b'=', ..], _) => return Err(RuleError::Databases),
            (_, [b'(', ..]) => return Err(RuleError::Selector),
            (_, [b'>', password @ ..]) => self.passwords.add(PasswordHash::of(password)),
            (_, [b'<', password @ ..]) => self.passwords.remove(PasswordHash::of(password))?,
            (_, [b'#', hash @ ..]) => self.passwords.add(PasswordHash::parse(hash)?),
            (_, [b'!', hash @ ..]) => self.passwords.remove(PasswordHash::parse(hash)?)?,
            (_, [b'~' | b'%', ..]) if self.keys.is_all() => return Err(RuleError::AfterAllKeys),
            (_, [b'~', pattern @ ..]) => self.keys.add(pattern, KeyAccess::READ_WRITE)?,
            (_, [b'%', rest @ ..]) => {
                let tilde = memchr::memchr(b'~', rest).ok_or(RuleError::Syntax)?;
                self.keys.add(&rest[tilde + 1..], KeyAccess::parse(&rest[..tilde])?)?
            }
            (_, [b'&', ..]) if self.channels.is_all() => return Err(RuleError::AfterAllChannels),
            (_, [b'&', pattern @ ..]) => self.channels.add(pattern, KeyAccess::READ_WRITE)?,
            (_, [sign @ (b'+' | b'-'), target @ ..]) => {
                self.commands.apply(target, *sign == b'+')?
            }
            _ => return Err(RuleError::Syntax),
        }
        if self.memory() > MAX_USER_BYTES { Err(RuleError::UserTooLarge) } else { Ok(()) }
    }
}
