//! NodeFormula: prefers the nodes for which a site's own formula is highest, as Maui's PRIORITYF does.

use super::{Descriptor, Gauge, Plugin};
use crate::{config::Point, formula::Formula};

pub(super) const PLUGIN: Descriptor = Descriptor::new("NodeFormula", &[Point::PreScore, Point::Score], |args, _| {
    let [expression] = args.args(["expression"])?;
    Ok(Plugin::gauge(Gauge::new(Formula::read(&expression)?, None)))
})
.off_by_default();
