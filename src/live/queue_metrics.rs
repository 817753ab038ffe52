//! The metrics of queues. A scrape reads the last snapshot, and never waits for the engine.

use std::sync::{Arc, Mutex, PoisonError};

use prometheus::{
    GaugeVec, Opts, Result,
    core::{Collector, Desc},
    proto::MetricFamily,
};

use crate::fairness::{Holdings, QueueReport};

#[derive(Clone)]
pub(super) struct QueueMetrics {
    descriptions: Vec<Desc>,
    latest: Arc<Mutex<Arc<Vec<QueueReport>>>>,
}

fn gauges() -> Result<[GaugeVec; 10]> {
    let gauge = |name: &str, labels: &[&str], help: &str| GaugeVec::new(Opts::new(name, help), labels);
    let amounts = |name, own: &[&str], whose: &str| {
        let help = format!(
            "What {whose} has in a pool, in cores, bytes or units: used, drivers, reserved, pending or headroom."
        );
        gauge(name, &[own, &["pool", "resource", "state"]].concat(), &help)
    };
    Ok([
        amounts("berth_queue_resources", &["queue"], "a queue")?,
        amounts("berth_queue_user_resources", &["queue", "user"], "a namespace of a queue")?,
        amounts("berth_queue_application_resources", &["queue", "application"], "an application")?,
        gauge("berth_queue_share", &["queue", "pool"], "A queue's dominant share of a pool, from 0 to 1.")?,
        gauge("berth_queue_ready", &["queue"], "0 while something is wrong with a queue.")?,
        gauge("berth_market_price", &["queue"], "The sum of the active buyers' rates in a seller's market.")?,
        gauge("berth_market_rate", &["queue"], "What a buyer bids for a slot for an interval.")?,
        gauge("berth_market_share", &["queue"], "The share of its market that a buyer has bought, from 0 to 1.")?,
        gauge("berth_market_balance", &["queue"], "The credits that a buyer has left.")?,
        gauge("berth_market_spent", &["queue"], "The credits that a buyer has spent.")?,
    ])
}

fn set(gauges: &GaugeVec, owner: &[&str], pool: &str, holdings: &Holdings) {
    for (state, amounts) in holdings.columns() {
        for (name, amount) in amounts.iter() {
            let unit = name.unit() as f64;
            gauges.with_label_values(&[owner, &[pool, name.as_str(), state]].concat()).set(amount as f64 / unit);
        }
    }
}

impl QueueMetrics {
    pub fn new() -> Result<Self> {
        let descriptions = gauges()?.iter().flat_map(Collector::desc).cloned().collect();
        Ok(Self { descriptions, latest: Arc::default() })
    }

    pub fn publish(&self, reports: Vec<QueueReport>) {
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(reports);
    }
}

impl Collector for QueueMetrics {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let reports = self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let Ok(all) = gauges() else { return Vec::new() };
        let [queues, users, applications, shares, ready, price, of_buyers @ ..] = &all;
        for report in reports.iter() {
            let queue = &*report.name;
            ready.with_label_values(&[queue]).set(report.fault.is_none().into());
            report.market.iter().for_each(|offer| price.with_label_values(&[queue]).set(offer.price.as_f64()));
            if let Some(has) = &report.account {
                let values = [has.rate.as_f64(), has.share, has.balance.as_f64(), has.spent.as_f64()];
                of_buyers.iter().zip(values).for_each(|(gauge, value)| gauge.with_label_values(&[queue]).set(value));
            }
            for (pool, holdings) in &report.pools {
                set(queues, &[queue], pool, holdings);
                shares.with_label_values(&[queue, pool]).set(holdings.share);
            }
            for (gauges, members) in [(users, &report.users), (applications, &report.applications)] {
                for member in members {
                    member
                        .pools
                        .iter()
                        .for_each(|(pool, holdings)| set(gauges, &[queue, &member.name], pool, holdings));
                }
            }
        }
        all.iter().flat_map(Collector::collect).collect()
    }
}
