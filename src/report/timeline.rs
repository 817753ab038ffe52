//! The course of a replay, for the page's charts.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use crate::model::{Pod, Time};

const STEPS: usize = 240;

/// The mean of a figure in each of `STEPS` equal parts of the replay.
pub(crate) struct Series {
    step_seconds: f64,
    /// How much more each step has than the one before.
    rises: Vec<f64>,
}

impl Series {
    fn new(step_seconds: f64) -> Self {
        Self { step_seconds, rises: vec![0.0; STEPS + 2] }
    }

    /// The figure is higher by `amount` for a time.
    pub fn add(&mut self, (from, to): (Time, Time), amount: f64) {
        for (time, rise) in [(from, amount), (to.max(from), -amount)] {
            let position = (time.as_secs_f64() / self.step_seconds).min(STEPS as f64);
            self.rises[position as usize] += rise * (1.0 - position.fract());
            self.rises[position as usize + 1] += rise * position.fract();
        }
    }
}

impl Serialize for Series {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.rises[..STEPS].iter().scan(0.0, |sum, rise| {
            *sum += rise;
            Some(((*sum * 100.0).round() / 100.0).max(0.0))
        }))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Timeline {
    step_seconds: f64,
    pub nodes_used: Series,
    pub pods_waiting: Series,
    pods_running: Series,
    /// By resource.
    requested: BTreeMap<String, Series>,
}

impl Timeline {
    pub fn new(length: Time) -> Self {
        let step_seconds = length.as_secs_f64().max(1.0) / STEPS as f64;
        let [nodes_used, pods_waiting, pods_running] = [(); 3].map(|()| Series::new(step_seconds));
        Self { step_seconds, nodes_used, pods_waiting, pods_running, requested: BTreeMap::new() }
    }

    pub fn add_run(&mut self, pod: &Pod, span: (Time, Time)) {
        self.pods_running.add(span, 1.0);
        for (name, amount) in pod.shape.demand.requests.iter() {
            let series = self.requested.entry(name.to_string()).or_insert_with(|| Series::new(self.step_seconds));
            series.add(span, amount as f64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_has_the_mean_of_its_time() {
        let mut series = Timeline::new(Time::from_mins(40)).nodes_used;
        series.add((Time::from_secs(5), Time::from_secs(32)), 10.0);
        series.add((Time::from_secs(2390), Time::MAX), 1.0);
        let means: Vec<f64> = serde_json::from_value(serde_json::json!(series)).unwrap();
        assert_eq!((&means[..5], &means[238..]), (&[5.0, 10.0, 10.0, 2.0, 0.0][..], &[0.0, 1.0][..]));
    }
}
