//! The replica's side: connecting to whichever primary the server is given, and again after a
//! break.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::{error, warn};

use super::epoch::Epoch;
use super::handshake::{ServerKind, identify};
use super::own_writes::{check_can_resume, check_replacing_redis};
use super::redis::RedisFollower;
use super::socket::{Purpose, connect};
use super::{TICK, describe, records};
use crate::config::Primary;
use crate::state::{LinkStatus, ServerState};

/// The pause before a retry doubles from a tick up to this.
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// An attempt that is costly for Redis, such as one that makes it fork, is repeated less often.
const MAX_COSTLY_RETRY_PAUSE: Duration = Duration::from_secs(60);

/// Follows whichever primary the server is given, until the process ends.
pub fn supervise(state: Arc<ServerState>) -> io::Result<()> {
    let thread_builder = || thread::Builder::new().name("mayhold-replica".into());
    let mut number = 0;
    // Keeps the threads of two epochs from using the incoming snapshot file, or the position, at
    // the same time.
    let sync_lock = Arc::new(Mutex::new(()));
    // Each epoch gets a new thread, because the last one may be stuck in a DNS lookup.
    let supervisor = move || {
        loop {
            let primary;
            (number, primary) = state.role.next_epoch(number);
            let epoch = Epoch { state: state.clone(), primary, number };
            let sync_lock = sync_lock.clone();
            if let Err(error) = thread_builder().spawn(move || run(&epoch, &sync_lock)) {
                error!("cannot start to follow the primary: {error}");
                thread::sleep(MAX_RETRY_PAUSE);
                number -= 1;
            }
        }
    };
    thread_builder().spawn(supervisor).map(drop)
}

/// Connects once, and returns why `primary` can never be followed, if so. A primary that is merely
/// unreachable is no such reason, since it may come up later.
pub fn check_primary(state: &Arc<ServerState>, primary: &Primary) -> Option<io::Error> {
    let check = || match identify(&mut connect(state, primary, Purpose::Questions)?, &state.run_id)?
    {
        ServerKind::Mayhold => check_replacing_redis(state),
        ServerKind::Redis => check_can_resume(state),
    };
    check().err().filter(|error| error.kind() == ErrorKind::Unsupported)
}

fn run(epoch: &Epoch, sync_lock: &Mutex<()>) {
    let mut redis = RedisFollower::new(epoch);
    let mut pause = Duration::ZERO;
    while epoch.state.role.epoch_continues_after(epoch.number, pause) {
        let Err(error) = follow(epoch, sync_lock, &mut redis);
        let problem = describe(&error);
        let before = epoch.update_link(|primary_link, _| {
            (
                std::mem::replace(&mut primary_link.status, LinkStatus::Down),
                primary_link.problem.replace(problem.clone()),
            )
        });
        let Ok((status, last_problem)) = before else { return };
        if redis.has_stopped() {
            return error!("no longer following {}: {problem}", epoch.primary);
        } else if last_problem.as_ref() != Some(&problem) {
            warn!("cannot follow {}: {problem}", epoch.primary);
        }
        let is_costly = match status {
            LinkStatus::Syncing => redis.needs_snapshot(),
            // The same command would come again, with all of Redis's backlog behind it.
            LinkStatus::Up => redis.is_stuck(),
            LinkStatus::Down => false,
        };
        pause = match status {
            _ if is_costly => (pause * 2).clamp(MAX_RETRY_PAUSE, MAX_COSTLY_RETRY_PAUSE),
            LinkStatus::Up => TICK,
            LinkStatus::Syncing | LinkStatus::Down => (pause * 2).clamp(TICK, MAX_RETRY_PAUSE),
        };
    }
}

fn follow(
    epoch: &Epoch,
    sync_lock: &Mutex<()>,
    redis: &mut RedisFollower<'_>,
) -> io::Result<Infallible> {
    let mut link = connect(&epoch.state, &epoch.primary, Purpose::Following(epoch.number))?;
    let kind = identify(&mut link, &epoch.state.run_id)?;
    let _sync_guard = sync_lock.lock();
    match kind {
        ServerKind::Mayhold => records::follow(epoch, link),
        ServerKind::Redis if epoch.state.cluster.is_some() => {
            Err(io::Error::other("it is a Redis, and no node of this cluster"))
        }
        ServerKind::Redis => redis.follow(link),
    }
}
