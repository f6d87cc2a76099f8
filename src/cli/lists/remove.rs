//! `mayhold remove`

use std::ffi::OsString;

use super::batch::{BatchCommand, Print, Repetition, ReplyCounts};
use super::list::ListOptions;
use crate::cli::Result;
use crate::cli::remote::ServerUrl;
use crate::cli::routing::Purpose;
use crate::cli::terminal::{pluralize, quoted};
use crate::value::FilterType;

/// Delete the items of a list from a cuckoo filter, one copy for each line
///
/// Every line must have been added, and not removed since. Any other may delete a member in its
/// place, about as often as the filter has a false positive.
#[derive(clap::Args)]
pub struct Remove {
    key: OsString,
    #[command(flatten)]
    list: ListOptions,
    #[command(flatten)]
    server: ServerUrl,
}

impl Remove {
    pub fn run(self) -> Result {
        let key = self.key.as_encoded_bytes();
        let name = quoted(key);
        let list = self.list.open()?;
        let mut remote = self.server.connect_for(Purpose::Writing)?;
        if remote.existing_filter_type(key)? == FilterType::Bloom {
            return Err(format!(
                "{name} is a Bloom filter, which cannot delete; `mayhold add --cuckoo --replace` builds one that can"
            )
            .into());
        }
        // Without arguments this deletes nothing, and its error tells whether the command exists.
        if remote.query::<()>(&redis::cmd("CF.MDEL")).is_err_and(|error| error.is_unknown_command())
        {
            return Err(format!(
                "{} does not have CF.MDEL, which is mayhold's own",
                remote.address
            )
            .into());
        }
        // A removal can be neither repeated nor undone, so a bad file must fail before the first.
        list.count_items().map_err(|error| format!("{error}; nothing removed from {name}"))?;
        let command = BatchCommand {
            command: vec![b"CF.MDEL".into(), key.into()],
            validator: None,
            print: Print::Nothing,
            repetition: Repetition::Unsafe,
        };
        let mut counts = ReplyCounts::default();
        let outcome = command.run(&mut remote, list, &mut counts);
        let removed = pluralize(counts.positive, "line");
        outcome.map_err(|error| format!("{error}; at least {removed} removed from {name}"))?;
        eprintln!("{removed} removed from {name}");
        if let absent @ 1.. = counts.of(false) {
            eprintln!(
                "{} not in the filter; a list with such lines may also have deleted other members",
                pluralize(absent, "line")
            );
        }
        Ok(())
    }
}
