//! Figures of memory and cores for the machine or container, and for this process.

use std::sync::LazyLock;
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use sysinfo::{
    MemoryRefreshKind, Process, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System,
};

/// Returns the machine's memory in bytes, or the cgroup's limit if that is lower.
pub fn total_memory() -> Option<u64> {
    static TOTAL: LazyLock<Option<u64>> = LazyLock::new(|| {
        query_system(|system, process| {
            process.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
        })
    });
    *TOTAL
}

pub fn resident_memory() -> Option<u64> {
    query_system(|_, process| process.memory())
}

fn query_system(read: impl FnOnce(&System, &Process) -> u64) -> Option<u64> {
    let pid = sysinfo::get_current_pid().ok()?;
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let mut system = System::new_with_specifics(memory).ok()?;
    let details = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, details);
    Some(read(&system, system.process(pid)?))
}

/// Measures how many of the machine's cores other programs leave to this process.
#[derive(Default)]
pub struct SpareCores {
    system: Option<System>,
    /// When it last measured, and the process's CPU seconds by then.
    last: Option<(Instant, f64)>,
}

impl SpareCores {
    /// Returns the mean since the last call, which must be at least 200 ms ago.
    pub fn measure(&mut self) -> Option<f64> {
        self.system = self.system.take().or_else(|| System::new().ok());
        let system = self.system.as_mut()?;
        system.refresh_cpu_usage();
        let idle: f64 = system.cpus().iter().map(|cpu| 1.0 - f64::from(cpu.usage()) / 100.0).sum();
        let usage = getrusage(UsageWho::RUSAGE_SELF).ok()?;
        let seconds = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
        let (then, seconds_then) = self.last.replace((Instant::now(), seconds))?;
        Some(idle + (seconds - seconds_then) / then.elapsed().as_secs_f64())
    }
}
