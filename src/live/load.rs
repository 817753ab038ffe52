//! Polls `metrics.k8s.io`, which has no watch, for the nodes' measured load.

use std::time::Duration;

use foldhash::HashMap;
use kube::api::ListParams;
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::{
    api::{Api, Failure},
    pager::Pager,
};
use crate::{
    engine::Input,
    model::{Load, Sym},
    wire,
};

/// metrics-server measures about this often.
const POLL_EVERY: Duration = Duration::from_secs(15);

/// A measurement that cannot be read counts as absent.
async fn list(api: &Api) -> Result<HashMap<Sym, Load>, Failure> {
    let (mut pager, mut loads) = (Pager::new(wire::NODE_METRICS_PATH, ListParams::default(), None), HashMap::default());
    loop {
        let page = pager.next(api, |item| {
            loads.extend(wire::decode_load(item));
            Ok(())
        });
        if page.await?.is_some() {
            return Ok(loads);
        }
    }
}

pub(super) async fn follow(api: Api, engine: mpsc::Sender<Vec<Input>>) {
    let (mut loads, mut last_problem) = (HashMap::default(), None);
    loop {
        let failure = list(&api).await.map(|fresh| loads = fresh).err();
        let (listed, oldest) = (loads.len(), jiff::Timestamp::now().as_second() - Load::MAX_AGE_SECONDS);
        loads.retain(|_, load| load.at >= oldest);
        let stale =
            || (loads.len() < listed || listed == 0).then(|| "some measurements are stale, or there are none".into());
        let problem = failure.map(|failure| failure.message).or_else(stale);
        match &problem {
            _ if problem == last_problem => {}
            Some(error) => warn!(error, "cannot read the nodes' load; formulas fall back to requests"),
            None => info!("the nodes' load is measured again"),
        }
        last_problem = problem;
        _ = engine.send(vec![Input::Measure(loads.clone())]).await;
        tokio::time::sleep(POLL_EVERY).await;
    }
}
