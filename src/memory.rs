//! Comparing the resident memory of the process with a limit, for the command and the Python package.

use bytesize::ByteSize;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// The default limit, as a fraction of the machine's or the container's memory.
const DEFAULT_MEMORY_FRACTION: f64 = 0.8;

/// Parses a size such as `4G` or `512MiB`. A number with no unit is in megabytes.
pub fn parse_size(text: &str) -> Result<ByteSize, &'static str> {
    let size = text.parse::<u32>().map(|megabytes| ByteSize::mb(megabytes.into())).or_else(|_| text.parse());
    size.ok().filter(|size| size.as_u64() > 0).ok_or("expected a size above 0, such as 500M or 4G")
}

/// A limit on the resident memory of this process.
pub struct MemoryMonitor {
    system: System,
    /// The largest permitted resident size.
    pub limit: ByteSize,
}

impl MemoryMonitor {
    /// Creates a monitor with `limit`, or with the default limit. Returns `None` if the system reports no statistics.
    pub fn new(limit: Option<ByteSize>) -> Option<Self> {
        let mut system = System::new().ok()?;
        let limit = limit.unwrap_or_else(|| compute_default_limit(&mut system));
        Some(Self { system, limit })
    }

    /// Creates a monitor whose limit is the current resident size plus `growth_limit` bytes.
    pub fn with_growth_limit(growth_limit: u64) -> Option<Self> {
        let mut monitor = Self::new(Some(ByteSize::b(growth_limit)))?;
        monitor.limit = ByteSize::b(monitor.measure_resident_bytes()?.saturating_add(growth_limit));
        Some(monitor)
    }

    /// Whether the resident size is now above the limit.
    pub fn is_exceeded(&mut self) -> bool {
        self.measure_resident_bytes().is_some_and(|bytes| bytes > self.limit.as_u64())
    }

    fn measure_resident_bytes(&mut self) -> Option<u64> {
        let pid = Pid::from_u32(std::process::id());
        let only_memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
        self.system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, only_memory);
        self.system.process(pid).map(|process| process.memory())
    }
}

fn compute_default_limit(system: &mut System) -> ByteSize {
    system.refresh_memory();
    let total_bytes =
        system.cgroup_limits().map_or(system.total_memory(), |container| container.total_memory);
    ByteSize::b(if total_bytes == 0 {
        u64::MAX
    } else {
        (total_bytes as f64 * DEFAULT_MEMORY_FRACTION) as u64
    })
}
