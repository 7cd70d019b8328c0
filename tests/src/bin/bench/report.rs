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

/// The runs of each contender, in the order in which they first ran.
#[derive(Default)]
pub struct Comparison(Vec<(&'static str, Vec<Cost>)>);

impl Comparison {
    pub fn add(&mut self, name: &'static str, cost: Cost) {
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, runs)) => runs.push(cost),
            None => self.0.push((name, vec![cost])),
        }
    }

    /// Shows each contender's median run, with its time and bytes as multiples of the first contender's.
    pub fn print(mut self, title: &str) {
        let columns = [
            "",
            "Time",
            "Ratio",
            "Range",
            "Link",
            "Ratio",
            "Machine CPU",
            "Machine memory",
            "Agents' CPU",
            "Agent memory",
        ];
        heading(title, &columns);
        self.0.iter_mut().for_each(|(_, runs)| runs.sort_by(|left, right| left.seconds.total_cmp(&right.seconds)));
        let first = &self.0[0].1[self.0[0].1.len() / 2];
        for (name, runs) in &self.0 {
            let cost = &runs[runs.len() / 2];
            let range = match &runs[..] {
                [fastest, .., slowest] => format!("{:.1} to {:.1} s", fastest.seconds, slowest.seconds),
                _ => String::new(),
            };
            let bytes_ratio = cost.link_bytes.zip(first.link_bytes).map(|(theirs, ours)| theirs as f64 / ours as f64);
            row(&[
                name.to_string(),
                format!("{:.1} s", cost.seconds),
                format!("{:.2}", cost.seconds / first.seconds),
                range,
                cost.link_bytes.map_or(String::new(), |bytes| format!("{:.1} MB", bytes as f64 / 1e6)),
                bytes_ratio.map_or(String::new(), |ratio| format!("{ratio:.1}")),
                format!("{:.1} s", cost.machine_cpu_seconds),
                mebibytes(cost.machine_peak_bytes),
                cost.agent_peak_bytes.map_or(String::new(), |_| format!("{:.1} s", cost.agents_cpu_seconds)),
                cost.agent_peak_bytes.map_or(String::new(), mebibytes),
            ]);
        }
    }
}
