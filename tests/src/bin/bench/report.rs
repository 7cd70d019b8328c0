//! The results, as Markdown tables.

use crate::meter::Cost;

pub fn heading(title: &str, columns: &[&str]) {
    println!("\n### {title}\n");
    row(&columns.iter().map(|column| column.to_string()).collect::<Vec<_>>());
    row(&vec!["---".to_owned(); columns.len()]);
}

pub fn row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", bytes >> 20)
}

/// Gives each peer's time and bytes as multiples of SQLFlow's median run.
pub fn comparison(title: &str, mut ours: Vec<Cost>, peers: Vec<(&str, Cost)>) {
    heading(
        title,
        &[
            "",
            "Time",
            "× SQLFlow's",
            "Link",
            "× SQLFlow's",
            "Machine CPU",
            "Machine memory",
            "Agents' CPU",
            "Agent memory",
        ],
    );
    ours.sort_by(|left, right| left.seconds.total_cmp(&right.seconds));
    let median = &ours[ours.len() / 2];
    for (name, cost) in ours.iter().map(|cost| ("SQLFlow", cost)).chain(peers.iter().map(|(name, cost)| (*name, cost)))
    {
        let bytes_ratio = cost.link_bytes.zip(median.link_bytes).map(|(theirs, ours)| theirs as f64 / ours as f64);
        row(&[
            name.to_owned(),
            format!("{:.2} s", cost.seconds),
            format!("{:.2}", cost.seconds / median.seconds),
            cost.link_bytes.map_or(String::new(), |bytes| format!("{:.1} MB", bytes as f64 / 1e6)),
            bytes_ratio.map_or(String::new(), |ratio| format!("{ratio:.1}")),
            format!("{:.1} s", cost.machine_cpu_seconds),
            mebibytes(cost.machine_peak_bytes),
            cost.agent_peak_bytes.map_or(String::new(), |_| format!("{:.1} s", cost.agents_cpu_seconds)),
            cost.agent_peak_bytes.map_or(String::new(), mebibytes),
        ]);
    }
}
