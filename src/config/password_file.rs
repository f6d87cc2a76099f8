//! Passwords that are read from files, at startup and again at a reload.

use super::options::Config;

/// A password option that has a `*-file` option.
#[derive(Clone, Copy)]
pub enum PasswordOption {
    Requirepass,
    Masterauth,
}

/// What a password file's new contents have led to.
#[derive(PartialEq, Eq)]
pub enum PasswordUpdate {
    /// The password is now the file's.
    Applied,
    /// The file is as it was, and `CONFIG SET` has set another password since.
    KeptOverride,
}

impl PasswordOption {
    /// The file that supplies the password, unless there is none or a later option overrides it.
    pub fn file(self, config: &Config) -> Option<&str> {
        let (path, last_read) = match self {
            Self::Requirepass => (&config.requirepass_file, &config.requirepass_in_file),
            Self::Masterauth => (&config.masterauth_file, &config.masterauth_in_file),
        };
        last_read.as_ref().map(|_| path.as_str())
    }

    /// Takes the password only if the file has changed. Otherwise a reload for the sake of another
    /// file could bring back a leaked password that `CONFIG SET` has replaced.
    pub fn update(self, config: &mut Config, in_file: String) -> PasswordUpdate {
        let (password, last_read) = self.fields(config);
        if last_read.replace(in_file.clone()).as_ref() != Some(&in_file) {
            password.clone_from(&in_file);
        }
        if *password == in_file { PasswordUpdate::Applied } else { PasswordUpdate::KeptOverride }
    }

    fn fields(self, config: &mut Config) -> (&mut String, &mut Option<String>) {
        match self {
            Self::Requirepass => (&mut config.requirepass, &mut config.requirepass_in_file),
            Self::Masterauth => (&mut config.masterauth, &mut config.masterauth_in_file),
        }
    }
}

/// Call once all options are set. A file that has lost to a later option must not win at a reload.
pub(super) fn forget_overridden_files(config: &mut Config) {
    for option in [PasswordOption::Requirepass, PasswordOption::Masterauth] {
        let (password, last_read) = option.fields(config);
        last_read.take_if(|in_file| in_file != password);
    }
}

/// Rejects an empty file, which would otherwise turn authentication off.
pub fn read_password(path: &str) -> Result<String, String> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
    match text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']) {
        "" => Err("the file is empty".into()),
        lines if lines.contains('\n') => Err("the file has more than one line".into()),
        password => Ok(password.into()),
    }
}
