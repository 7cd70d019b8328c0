//! What a piece of work costs. A subscription runs inside the servers, so contenders are compared by the whole machine.

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use sqlflow_tests::{Proxy, memory_bytes};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

pub struct Cost {
    pub seconds: f64,
    pub link_bytes: Option<u64>,
    pub machine_cpu_seconds: f64,
    /// How far the machine's private memory rose.
    pub machine_peak_bytes: u64,
    pub agents_cpu_seconds: f64,
    /// The resident size of the largest, with its mapped files.
    pub agent_peak_bytes: Option<u64>,
}

pub fn measure(link: Option<&Proxy>, agents: &[u32], work: impl FnOnce()) -> Cost {
    for agent in agents {
        fs::write(format!("/proc/{agent}/clear_refs"), "5").expect("the right to reset a child's peak memory");
    }
    let agents_cpu = || agents.iter().map(|agent| cpu_seconds(*agent)).sum::<f64>();
    let link_bytes = || link.map(Proxy::forwarded_bytes);
    let (stop, stopped) = mpsc::channel::<()>();
    let sampler = thread::spawn(move || {
        let private_bytes = || memory_bytes("/proc/meminfo", "AnonPages");
        let (first, mut peak) = (private_bytes(), 0);
        while stopped.recv_timeout(SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            peak = private_bytes().saturating_sub(first).max(peak);
        }
        peak
    });
    let (bytes_before, machine_before, agents_before) = (link_bytes(), machine_cpu_seconds(), agents_cpu());
    let start = Instant::now();
    work();
    let seconds = start.elapsed().as_secs_f64();
    drop(stop);
    Cost {
        seconds,
        link_bytes: link_bytes().zip(bytes_before).map(|(after, before)| after - before),
        machine_cpu_seconds: machine_cpu_seconds() - machine_before,
        machine_peak_bytes: sampler.join().expect("a readable /proc"),
        agents_cpu_seconds: agents_cpu() - agents_before,
        agent_peak_bytes: agents.iter().map(|agent| memory_bytes(&format!("/proc/{agent}/status"), "VmHWM")).max(),
    }
}

/// From the scheduler's own count, since ticks are too coarse for an idle process.
fn cpu_seconds(process: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{process}/task")).expect("a running process").flatten();
    let nanoseconds = threads.filter_map(|thread| {
        fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    });
    nanoseconds.sum::<f64>() / 1e9
}

fn machine_cpu_seconds() -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = fs::read_to_string("/proc/stat").expect("a readable /proc");
    let ticks: Vec<f64> = stat.split_whitespace().skip(1).map_while(|ticks| ticks.parse().ok()).collect();
    let [user, nice, system, _idle, _waiting, irq, soft_irq, ..] = ticks[..] else { panic!("/proc/stat: {stat}") };
    (user + nice + system + irq + soft_irq) / TICKS_PER_SECOND
}
