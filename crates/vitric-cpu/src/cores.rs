//! How many processors are worth a thread. An efficiency core ends each kernel late, and keeps the others waiting.

/// The processors that this process may run on, without efficiency cores unless it has no others.
pub fn fast_processors() -> usize {
    let all = std::thread::available_parallelism().map_or(1, |count| count.get());
    performance_processors().filter(|&count| count > 0).map_or(all, |count| count.min(all))
}

/// The numbers in a list such as `0-3,8`.
#[cfg(any(target_os = "linux", target_os = "android", test))]
fn listed(list: &str) -> Option<Vec<usize>> {
    let mut numbers = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        numbers.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(numbers)
}

/// How many of the cores with these capacities are at least half as fast as the best.
#[cfg(any(target_os = "linux", target_os = "android", test))]
fn count_fast(capacities: &[usize]) -> Option<usize> {
    let best = capacities.iter().max()?;
    Some(capacities.iter().filter(|&capacity| 2 * capacity >= *best).count())
}

/// Intel's hybrid processors list their performance cores, and Arm's give the capacity of each core.
#[cfg(any(target_os = "linux", target_os = "android"))]
fn performance_processors() -> Option<usize> {
    let read = |path: &str| std::fs::read_to_string(path).ok();
    let status = read("/proc/self/status")?;
    let allowed = listed(status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?)?;
    if let Some(performance) = read("/sys/devices/cpu_core/cpus") {
        return Some(listed(&performance)?.iter().filter(|number| allowed.contains(number)).count());
    }
    let capacity = |number| read(&format!("/sys/devices/system/cpu/cpu{number}/cpu_capacity"))?.trim().parse().ok();
    count_fast(&allowed.iter().map(capacity).collect::<Option<Vec<usize>>>()?)
}

#[cfg(target_vendor = "apple")]
fn performance_processors() -> Option<usize> {
    let mut count: libc::c_int = 0;
    let mut size = size_of_val(&count);
    let name = c"hw.perflevel0.logicalcpu";
    // SAFETY: the name ends in a zero, and `count` has the `size` bytes that may be written.
    let status =
        unsafe { libc::sysctlbyname(name.as_ptr(), (&raw mut count).cast(), &mut size, std::ptr::null_mut(), 0) };
    usize::try_from(count).ok().filter(|_| status == 0)
}

#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
fn performance_processors() -> Option<usize> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_have_ranges_and_single_numbers() {
        assert_eq!(listed("\t0-2,8,10-11\n"), Some(vec![0, 1, 2, 8, 10, 11]));
        assert_eq!(listed(""), None);
    }

    #[test]
    fn little_cores_are_left_out_and_middle_ones_kept() {
        assert_eq!(count_fast(&[160, 160, 160, 160, 700, 700, 700, 1024]), Some(4));
        assert_eq!(count_fast(&[1024; 6]), Some(6));
    }
}
