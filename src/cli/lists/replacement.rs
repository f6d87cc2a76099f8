//! What `mayhold add --replace` decides before it swaps the new filter in.

use redis::cmd;

use super::filter_options::TimeLimit;
use super::settings::ExistingFilter;
use crate::cli::Result;
use crate::cli::expiry::KeyExpiry;
use crate::cli::plan::parse_capacity;
use crate::cli::staging::StagedKey;
use crate::cli::terminal::pluralize;

// `add` cannot see that the program which feeds its pipe has failed, only that the list is short.
#[derive(clap::Args)]
#[command(next_help_heading = "Replacing a filter")]
pub struct ReplaceOptions {
    /// Build a new filter aside, and swap it in when the whole list is in it. It keeps the old
    /// one's kind, error rate, growth, window and expiry, unless options say otherwise
    #[arg(long)]
    pub replace: bool,
    /// Refuse a list with fewer items than this, such as 900k
    #[arg(long, value_name = "N", value_parser = parse_capacity, requires = "replace")]
    min_items: Option<u64>,
    /// Accept an empty list
    #[arg(long, requires = "replace", conflicts_with = "min_items")]
    allow_empty: bool,
}

impl ReplaceOptions {
    pub fn require_enough(&self, items: u64) -> Result {
        match self.min_items {
            Some(least) if items < least => {
                let items = pluralize(items, "item");
                Err(format!("the list has {items}, and --min-items asks for {least}").into())
            }
            None if items == 0 && !self.allow_empty => {
                Err("the list is empty, which --replace accepts only with --allow-empty".into())
            }
            _ => Ok(()),
        }
    }
}

/// Where the new filter's expiry comes from.
pub enum NewExpiry {
    Given(TimeLimit),
    /// Holds the old key's expiry from before the list was loaded.
    Kept(KeyExpiry),
}

impl NewExpiry {
    /// Is called just before the swap, since the old key's expiry may have been extended meanwhile.
    pub fn deadline(self, staging: &mut StagedKey<'_>, old_key: &[u8]) -> Result<Option<i64>> {
        match self {
            Self::Given(TimeLimit::Unlimited) => Ok(None),
            // This way the time counts on the server's clock.
            Self::Given(TimeLimit::Seconds(seconds)) => {
                staging.remote.query::<()>(cmd("EXPIRE").arg(&staging.key).arg(seconds))?;
                Ok(KeyExpiry::read(staging.remote, &staging.key)?.deadline())
            }
            Self::Kept(before) => match (before, KeyExpiry::read(staging.remote, old_key)?) {
                (KeyExpiry::At(_), KeyExpiry::Missing) => {
                    Err("the old filter has expired or been deleted meanwhile; pass --expire"
                        .into())
                }
                (_, now) => Ok(now.deadline()),
            },
        }
    }
}

/// Describes how `new` falls short of the filter that it replaces.
pub fn losses(old: &ExistingFilter, new: &ExistingFilter, is_window_given: bool) -> Vec<String> {
    let mut losses = Vec::new();
    if new.items.saturating_mul(2) < old.items {
        losses.push(format!(
            "has {}, under half of the {} that it had. --min-items can refuse such a list.",
            pluralize(new.items, "item"),
            old.items
        ));
    }
    if let (Some(before), Some(now)) = (&old.layout, &new.layout)
        && before != now
    {
        losses.push(format!("had the {before} layout, and now has the {now} layout."));
    }
    if old.settings.error_rate.is_some() && new.settings.error_rate.is_none() {
        losses
            .push("has lost its error rate, since this server's cuckoo filters have none.".into());
    }
    if old.settings.window.is_some() && new.settings.window.is_none() && !is_window_given {
        losses.push("has lost its window, which only a scaling Bloom filter can have.".into());
    }
    losses
}
