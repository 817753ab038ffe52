//! NodeFormula: prefers the nodes for which a site's own formula is highest, as Maui's PRIORITYF does.

use crate::{
    config::Point,
    formula::Formula,
    framework::{Descriptor, FormulaScore, PluginParts},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("NodeFormula", &[Point::PreScore, Point::Score], |args, _| {
    let [expression] = args.args(["expression"])?;
    Ok(PluginParts::formula_score(FormulaScore::new(Formula::read(&expression)?, None)))
})
.off_by_default();
