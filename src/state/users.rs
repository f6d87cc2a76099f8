//! The current users, and how a connection learns that its user has changed.
//!
//! A connection keeps its own reference to its user, so a request takes no lock. Each change raises
//! one number, which a connection compares before each batch, and when it is woken.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::{Mutex, RwLock, RwLockUpgradableReadGuard};
use tracing::warn;
use xxhash_rust::xxh3::xxh3_128;

use crate::acl::{self, Catalog, DEFAULT_USER, LoadedUsers, MAX_TOTAL_BYTES, User, UserError};
use crate::config::{ChannelDefault, Config, UserChanges, replace_file};

/// A connection's user, as it was at one version of all users.
pub struct Login {
    pub user: Arc<User>,
    version: u64,
}

struct Account {
    user: Arc<User>,
    /// Tells a user from an earlier one of the same name, whose connections must not inherit it.
    first_version: u64,
}

#[derive(Default)]
struct Accounts {
    by_name: BTreeMap<Arc<str>, Account>,
    memory: usize,
    version: u64,
}

impl Accounts {
    fn get(&self, name: &[u8]) -> Option<&Arc<User>> {
        Some(&self.by_name.get(str::from_utf8(name).ok()?)?.user)
    }

    fn default_user(&self) -> &Arc<User> {
        &self.by_name[DEFAULT_USER].user
    }

    fn login(&self, user: &Arc<User>) -> Login {
        Login { user: user.clone(), version: self.version }
    }

    fn insert(&mut self, user: User) {
        let earlier = self.remove(user.name());
        let first_version = earlier.map_or(self.version, |account| account.first_version);
        self.memory += user.memory();
        self.by_name.insert(user.name().clone(), Account { user: user.into(), first_version });
    }

    fn remove(&mut self, name: &str) -> Option<Account> {
        self.by_name.remove(name).inspect(|account| self.memory -= account.user.memory())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReloadUsersError {
    #[error(transparent)]
    Load(#[from] acl::LoadUsersError),
    #[error(
        "the aclfile has no line for the default user, which would lose its present rules. To give it all rights, add 'user default on nopass ~* &* +@all'"
    )]
    NoDefaultLine,
}

/// The ACL file, as it was last read or written.
#[derive(Default)]
struct AclFile {
    hash: Option<u128>,
    /// The version of the users then.
    version: u64,
}

/// What a reload does if the ACL file has not changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfUnchanged {
    Load,
    /// A reload for the sake of a certificate must not bring back a user that has been deleted.
    Skip,
}

/// Every request reads it, so it shares its cache line with nothing that is written.
#[repr(align(128))]
#[derive(Default)]
struct PublishedVersion(AtomicU64);

pub struct Users {
    catalog: &'static Catalog,
    accounts: RwLock<Accounts>,
    version: PublishedVersion,
    /// Held while the ACL file is read or written.
    file: Mutex<AclFile>,
}

impl Users {
    pub fn load(config: &Config, catalog: &'static Catalog) -> Result<Self, acl::LoadUsersError> {
        let users = Self {
            catalog,
            accounts: RwLock::default(),
            version: Default::default(),
            file: Mutex::default(),
        };
        *users.file.lock() = users.replace_all(acl::load(config, catalog)?);
        Ok(users)
    }

    pub(super) fn reload(
        &self,
        config: &Config,
        if_unchanged: IfUnchanged,
    ) -> Result<(), ReloadUsersError> {
        let mut file = self.file.lock();
        let loaded = acl::load(config, self.catalog)?;
        if if_unchanged == IfUnchanged::Skip && loaded.file_hash == file.hash {
            if file.version != self.accounts.read().version {
                warn!(
                    "the aclfile has not changed, so later changes of users stay; ACL SAVE stores them"
                );
            }
            return Ok(());
        }
        // A truncated or emptied file still parses, and would give the default user all rights.
        let (old, new) = (self.default_user(), &loaded.users[DEFAULT_USER]);
        if !loaded.has_default_line && new.line() != old.line() {
            return Err(ReloadUsersError::NoDefaultLine);
        }
        *file = self.replace_all(loaded);
        Ok(())
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        let mut file = self.file.lock();
        let version = self.accounts.read().version;
        let lines = self.list().into_iter().flat_map(|user| [user.line(), "\n".into()]);
        let text = Vec::from_iter(lines).concat();
        replace_file(path, &text)?;
        *file = AclFile { hash: Some(xxh3_128(&text)), version };
        Ok(())
    }

    pub fn get(&self, name: &[u8]) -> Option<Arc<User>> {
        self.accounts.read().get(name).cloned()
    }

    /// In the order of their names.
    pub fn list(&self) -> Vec<Arc<User>> {
        self.accounts.read().by_name.values().map(|account| account.user.clone()).collect()
    }

    pub fn default_user(&self) -> Arc<User> {
        self.accounts.read().default_user().clone()
    }

    pub fn default_login(&self) -> Login {
        let accounts = self.accounts.read();
        accounts.login(accounts.default_user())
    }

    pub fn log_in(&self, name: &[u8], password: &[u8]) -> Option<Login> {
        let accounts = self.accounts.read();
        // A wrong name takes as long as a wrong password, so that time does not tell which exist.
        let user = accounts.get(name);
        let is_known = user.is_some();
        let login = accounts.login(user.unwrap_or(accounts.default_user()));
        drop(accounts);
        (login.user.accepts(password) && is_known).then_some(login)
    }

    #[inline]
    pub fn is_current(&self, login: &Login) -> bool {
        self.version.0.load(Acquire) == login.version
    }

    /// Brings `login` up to date. Returns false if its user has been deleted, and leaves it no
    /// rights then.
    pub fn renew(&self, login: &mut Login) -> bool {
        let accounts = self.accounts.read();
        let account = accounts.by_name.get(login.user.name());
        match account.filter(|account| account.first_version <= login.version) {
            Some(account) => {
                *login = accounts.login(&account.user);
                true
            }
            None => {
                // Every account is newer than version 0, so none can take over this login.
                *login = Login { user: login.user.revoked().into(), version: 0 };
                false
            }
        }
    }

    /// Creates the user if need be, and applies all of `rules` or none.
    pub fn set<'a>(
        &self,
        name: &[u8],
        rules: impl ExactSizeIterator<Item = &'a [u8]>,
        channels: ChannelDefault,
    ) -> Result<(), UserError> {
        // Clients can log in while the rules are applied.
        let accounts = self.accounts.upgradable_read();
        let (user, old_memory) = match accounts.get(name) {
            Some(user) => (User::clone(user), user.memory()),
            None => (User::new(name, self.catalog, channels)?, 0),
        };
        let user = user.with_rules(rules, channels)?;
        if user.memory() > old_memory
            && accounts.memory - old_memory + user.memory() > MAX_TOTAL_BYTES
        {
            return Err(UserError::TooManyUsers);
        }
        self.change(&mut RwLockUpgradableReadGuard::upgrade(accounts), |all| all.insert(user));
        Ok(())
    }

    /// Returns whether there was such a user. The default user cannot be deleted.
    pub fn delete(&self, name: &[u8]) -> bool {
        let Some(name) = str::from_utf8(name).ok().filter(|&name| name != DEFAULT_USER) else {
            return false;
        };
        self.change(&mut self.accounts.write(), |all| all.remove(name).is_some())
    }

    pub(super) fn set_requirepass(&self, requirepass: &str) {
        self.change(&mut self.accounts.write(), |all| {
            all.insert(User::clone(all.default_user()).with_requirepass(requirepass))
        });
    }

    /// Returns the users that differ from what the `user` lines of `on_disk` give. A default user
    /// that `requirepass` describes needs no line.
    pub(super) fn differences(&self, on_disk: &Config) -> Result<UserChanges, acl::LoadUsersError> {
        let mut stored = acl::load(on_disk, self.catalog)?.users;
        let built_in = User::built_in_default(self.catalog, &on_disk.requirepass).line();
        let mut differences = BTreeMap::new();
        for user in self.list() {
            if stored.remove(user.name()).is_none_or(|stored| stored.line() != user.line()) {
                let rules = (user.line() != built_in).then(|| user.rules());
                differences.insert(user.name().to_string(), rules);
            }
        }
        differences.extend(stored.into_keys().map(|name| (name.to_string(), None)));
        Ok(differences)
    }

    fn replace_all(&self, LoadedUsers { users, file_hash, warnings, .. }: LoadedUsers) -> AclFile {
        warnings.iter().for_each(|warning| warn!("{warning}"));
        self.change(&mut self.accounts.write(), |all| {
            let gone = all.by_name.keys().filter(|&name| !users.contains_key(name));
            Vec::from_iter(gone.cloned()).iter().for_each(|name| _ = all.remove(name));
            users.into_values().for_each(|user| all.insert(user));
            AclFile { hash: file_hash, version: all.version }
        })
    }

    fn change<T>(&self, accounts: &mut Accounts, change: impl FnOnce(&mut Accounts) -> T) -> T {
        accounts.version += 1;
        self.version.0.store(accounts.version, Release);
        change(accounts)
    }
}
