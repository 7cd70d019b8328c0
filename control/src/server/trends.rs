//! Each pipeline's recent figures, for charts. They are kept in memory; a longer history is Prometheus's job.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::sleep;

use super::plane::Plane;
use crate::api::admin::Sample;
use crate::spec::PipelineName;
use crate::status::Fault;
use crate::time::Timestamp;

const INTERVAL: Duration = Duration::from_secs(2);
/// A quarter of an hour.
const SAMPLES_KEPT: usize = 450;

pub type Trends = Mutex<BTreeMap<PipelineName, VecDeque<Sample>>>;

impl Plane {
    pub async fn take_samples(&self) -> Infallible {
        loop {
            sleep(INTERVAL).await;
            let (at, statuses) = (Timestamp::now(), self.statuses());
            let mut trends = self.trends.lock().expect("no panic under the lock");
            let mut earlier = std::mem::take(&mut *trends);
            for status in statuses {
                let (mut samples, metrics) =
                    (earlier.remove(&status.name).unwrap_or_default(), status.progress.metrics);
                if samples.len() == SAMPLES_KEPT {
                    samples.pop_front();
                }
                let lag_seconds = metrics.lag_seconds.map(|lag| lag as f32);
                samples.push_back(Sample { at, rows_per_second: metrics.rows_per_second as f32, lag_seconds });
                trends.insert(status.name, samples);
            }
        }
    }

    pub fn samples(&self, name: &PipelineName, after: Option<Timestamp>) -> Result<Vec<Sample>, Fault> {
        self.store.state().pipeline(name)?;
        let trends = self.trends.lock().expect("no panic under the lock");
        Ok(trends.get(name).into_iter().flatten().filter(|sample| Some(sample.at) > after).copied().collect())
    }
}
