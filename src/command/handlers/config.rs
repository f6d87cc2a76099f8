//! The subcommands of `CONFIG`.

use super::prelude::*;
use crate::command::deferred::Deferred;
use crate::command::errors::truncated_text;
use crate::config::{Config, Fsync, Mutability, SETTINGS, Setting};
use crate::glob::Glob;

/// No option needs a longer value. The limit also bounds an error that repeats the value.
const MAX_VALUE_BYTES: usize = 64 << 10;

/// The options that the store must be reconciled with after a change.
#[derive(PartialEq, Eq)]
struct Durability {
    appendonly: bool,
    has_save_points: bool,
    stop_writes_on_bgsave_error: bool,
}

impl Durability {
    fn of(config: &Config) -> Self {
        Self {
            appendonly: config.appendonly,
            has_save_points: !config.save.is_empty(),
            stop_writes_on_bgsave_error: config.stop_writes_on_bgsave_error,
        }
    }
}

pub fn get(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let mut matched = vec![false; SETTINGS.len()];
    for pattern in args.iter() {
        let pattern = Glob::new(&pattern.to_ascii_lowercase())?;
        matched
            .iter_mut()
            .zip(SETTINGS)
            .for_each(|(matched, setting)| *matched |= pattern.matches(setting.name.as_bytes()));
    }
    let config = context.state.config();
    replies.map(matched.iter().filter(|&&matched| matched).count());
    for (setting, _) in SETTINGS.iter().zip(matched).filter(|(_, matched)| *matched) {
        replies.bulk(setting.name);
        replies.bulk((setting.get)(&config));
    }
    Ok(())
}

pub fn set(context: &mut Context<'_, '_>, mut args: Args<'_>, replies: &mut Replies) -> Result {
    if !args.len().is_multiple_of(2) {
        return Err(errors::SYNTAX);
    }

    let durability_changed = context.state.reconfigure(|config| {
        let before = Durability::of(config);
        let mut seen = Vec::new();
        while let (Some(name), Some(value)) = (args.pop_front(), args.pop_front()) {
            let setting = Setting::find(&truncated_text(name)).ok_or_else(|| {
                Error::about("Unknown option or number of arguments for CONFIG SET -", name)
            })?;
            let outcome = match str::from_utf8(value) {
                _ if setting.mutability == Mutability::Immutable => {
                    Err("can't set immutable config".into())
                }
                _ if setting.mutability == Mutability::Constant
                    && (setting.get)(config).as_bytes() != value =>
                {
                    Err("can't set immutable config".into())
                }
                _ if seen.contains(&setting.name) => Err("duplicate parameter".into()),
                Ok(value) if value.len() <= MAX_VALUE_BYTES => assign(setting, config, value),
                _ => Err(format!("argument must be UTF-8 text of at most {MAX_VALUE_BYTES} bytes")),
            };
            outcome.map_err(|problem| {
                Error::new(format!(
                    "ERR CONFIG SET failed (possibly related to argument '{}') - {problem}",
                    setting.name
                ))
            })?;
            seen.push(setting.name);
            config.changed.insert(setting.name);
        }
        Ok::<_, Error>(Durability::of(config) != before)
    })?;
    if durability_changed {
        context.defer(Deferred::ReconcileStore, replies);
    } else {
        replies.ok();
    }
    Ok(())
}

/// The file of a cluster's node vouches for the log and its syncs until the node's next start.
fn assign(setting: &Setting, config: &mut Config, value: &str) -> std::result::Result<(), String> {
    let (had_log, synced_always) = (config.appendonly, config.appendfsync == Fsync::Always);
    (setting.set)(config, value)?;
    let is_less_durable =
        (had_log && !config.appendonly) || (synced_always && config.appendfsync != Fsync::Always);
    if is_less_durable && config.uses_etcd() {
        return Err("a node of a cluster can be made less durable only by a restart".into());
    }
    Ok(())
}

pub fn rewrite(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    context.state.config().file.as_ref().ok_or(errors::NO_CONFIG_FILE)?;
    context.defer(Deferred::RewriteConfig, replies);
    Ok(())
}

pub fn reset_stats(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    context.session.publish_activity(None);
    context.state.clients.reset_totals();
    context.state.acl_log.reset_totals();
    context.state.stats.reset(context.guard.stats().expired_keys);
    context.state.cluster.iter().for_each(|cluster| cluster.stats.reset());
    context.state.store.keyspace.budget().reset_peak();
    replies.ok();
    Ok(())
}
