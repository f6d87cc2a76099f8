//! Why a rule or a user is refused. The texts are Redis's, where it has one.

use crate::glob::PatternTooLong;

pub(super) const MAX_NAME_BYTES: usize = 256;
pub(super) const MAX_RULES: usize = 10_000;
pub(super) const MAX_USER_BYTES: usize = 4 << 20;
pub const MAX_TOTAL_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("Syntax error")]
    Syntax,
    #[error("Unknown command or category name in ACL")]
    UnknownCommand,
    #[error("Allowing first-arg of a subcommand is not supported")]
    ArgumentOfSubcommand,
    #[error(
        "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not have any effect. Try 'resetkeys' to start with an empty list of patterns"
    )]
    AfterAllKeys,
    #[error(
        "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does not have any effect. Try 'resetchannels' to start with an empty list of channels"
    )]
    AfterAllChannels,
    #[error("The password you are trying to remove from the user does not exist")]
    NoSuchPassword,
    #[error(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters"
    )]
    BadHash,
    #[error("Selectors are not supported. Make a user for each of them")]
    Selector,
    #[error("Rules for databases are not supported. Try -select +select|0")]
    Databases,
    #[error(transparent)]
    PatternTooLong(#[from] PatternTooLong),
    #[error("A user may take at most {MAX_USER_BYTES} bytes")]
    UserTooLarge,
}

#[derive(Debug, thiserror::Error)]
pub enum UserError {
    #[error("Usernames can't contain spaces or null characters")]
    SpaceInName,
    #[error("A username must be UTF-8 text of 1 to {MAX_NAME_BYTES} bytes")]
    BadName,
    #[error("A user may have at most {MAX_RULES} rules")]
    TooManyRules,
    #[error("All users together may take at most {MAX_TOTAL_BYTES} bytes")]
    TooManyUsers,
    /// The rule itself is left out, because it may be a password.
    #[error("rule {}: {cause}", index + 1)]
    Rule { index: usize, cause: RuleError },
}
