//! Asking Redis, on a second connection, what its stream does not tell.

use std::collections::HashMap;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use redis::{FromRedisValue, InfoDict, Value};
use tracing::warn;

use crate::config::{Config, Setting, apply_module_argument, default_config};
use crate::import::FilterDefaults;
use crate::replication::describe;
use crate::replication::epoch::Epoch;
use crate::replication::handshake::authenticate;
use crate::replication::socket::{Link, Purpose, connect};

/// Each refusal fills Redis's ACL log, so a question that has failed is repeated only this often.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 1 << 20;
/// From this version on, RedisBloom has options that `CONFIG` can change.
const FIRST_VERSION_WITH_OPTIONS: u64 = 7_99_00;

pub struct Probe<'a> {
    epoch: &'a Epoch,
    link: Option<Link>,
    defaults_failed: Option<Instant>,
    info_failed: Option<Instant>,
}

impl<'a> Probe<'a> {
    pub fn new(epoch: &'a Epoch) -> Self {
        Self { epoch, link: None, defaults_failed: None, info_failed: None }
    }

    /// Returns `None` while it is too soon after a failure.
    pub fn defaults(&mut self) -> Option<Result<FilterDefaults, String>> {
        let outcome = may_ask(self.defaults_failed).then(|| self.ask_for_defaults())?;
        self.defaults_failed = outcome.is_err().then(Instant::now);
        Some(outcome)
    }

    /// Returns a section of `INFO`, if Redis lets us have it.
    pub fn info(&mut self, section: &str) -> Option<InfoDict> {
        let info = may_ask(self.info_failed).then(|| self.ask(&["INFO", section]))?.ok();
        self.info_failed = info.is_none().then(Instant::now);
        info
    }

    pub fn warn_of_hazards(&mut self) {
        let primary = &self.epoch.primary;
        let Some(info) = self.info("default") else { return };
        if info.get("cluster_enabled") == Some(1) {
            warn!("{primary} is a node of a cluster, and has only its own shard's filters");
        }
        let evicts =
            info.get::<String>("maxmemory_policy").is_some_and(|policy| policy != "noeviction");
        if evicts && info.get::<u64>("maxmemory") > Some(0) {
            warn!(
                "{primary} may evict filters, which deletes them here too; set its maxmemory-policy to noeviction"
            );
        }
    }

    fn ask_for_defaults(&mut self) -> Result<FilterDefaults, String> {
        // Redis 6.2 takes only one pattern. Valkey puts "bf." before a module's options.
        let options: Result<HashMap<String, String>, _> = self.ask(&["CONFIG", "GET", "*[bc]f-*"]);
        let mut config = default_config();
        let mut known = 0;
        for (name, value) in options.iter().flatten() {
            let name = name.trim_start_matches("bf.");
            if FilterDefaults::OPTIONS.contains(&name) {
                set(&mut config, name, value)?;
                known += 1;
            }
        }
        if known == FilterDefaults::OPTIONS.len() {
            return Ok(FilterDefaults::of(&config));
        }
        self.ask_for_load_arguments(config).map_err(|problem| options.err().unwrap_or(problem))
    }

    /// RedisBloom 2 has only the arguments that it was loaded with.
    fn ask_for_load_arguments(&mut self, mut config: Config) -> Result<FilterDefaults, String> {
        let modules: Vec<HashMap<String, Value>> = self.ask(&["MODULE", "LIST"])?;
        let is_bloom = |module: &&HashMap<_, _>| field(module, "name") == Some("bf".to_owned());
        let Some(module) = modules.iter().find(is_bloom) else {
            return Ok(FilterDefaults::of(&config));
        };
        let arguments = field::<Vec<String>>(module, "args")
            .filter(|_| field(module, "ver") < Some(FIRST_VERSION_WITH_OPTIONS))
            .ok_or("it does not show RedisBloom's options")?;
        arguments.chunks(2).try_for_each(|pair| apply_module_argument(pair, &mut config))?;
        let mut defaults = FilterDefaults::of(&config);
        defaults.caps_error_rate = false;
        Ok(defaults)
    }

    fn ask<T: FromRedisValue>(&mut self, command: &[&str]) -> Result<T, String> {
        let reply = self.exchange(command).map_err(|error| describe(&error))?;
        let reply = reply.extract_error().and_then(|reply| Ok(T::from_redis_value(reply)?));
        reply.map_err(|error| format!("it answers {:?}", error.to_string()))
    }

    /// A connection that has failed is dropped.
    fn exchange(&mut self, command: &[&str]) -> io::Result<Value> {
        let mut link = self.link.take().map_or_else(|| self.connect(), Ok)?;
        link.get_mut().send_command(command)?;
        let reply = redis::Parser::new().parse_value(link.by_ref().take(MAX_REPLY_BYTES));
        let reply = reply.map_err(io::Error::other)?;
        self.link = Some(link);
        Ok(reply)
    }

    fn connect(&self) -> io::Result<Link> {
        let Epoch { state, primary, .. } = self.epoch;
        let mut link = connect(state, primary, Purpose::Questions)?;
        let config = state.config().clone();
        authenticate(&mut link, &config).map(|()| link)
    }
}

fn may_ask(failed: Option<Instant>) -> bool {
    failed.is_none_or(|time| time.elapsed() >= PAUSE_AFTER_FAILURE)
}

fn field<T: FromRedisValue>(module: &HashMap<String, Value>, name: &str) -> Option<T> {
    T::from_redis_value(module.get(name)?.clone()).ok()
}

fn set(config: &mut Config, name: &str, value: &str) -> Result<(), String> {
    let setting = Setting::find(name).expect("mayhold has RedisBloom's options");
    (setting.set)(config, value).map_err(|problem| format!("its {name} is {value:?}: {problem}"))
}
