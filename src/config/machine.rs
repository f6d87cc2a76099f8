//! Memory figures for the machine or container, and for this process.

use std::sync::LazyLock;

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
