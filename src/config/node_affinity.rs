//! A node affinity, as a plugin argument.

use super::{Field, Result};
use crate::model::{NodePreference, NodeRule, NodeTerm, Operator, Requirement, Selector};

pub(crate) fn node_affinity(field: &Field) -> Result<(NodeRule, Vec<NodePreference>)> {
    let [required, preferred] = field.fields([
        "requiredDuringSchedulingIgnoredDuringExecution",
        "preferredDuringSchedulingIgnoredDuringExecution",
    ])?;
    let [terms] = required.fields(["nodeSelectorTerms"])?;
    let terms = required.is_set().then(|| terms.list(term)).transpose()?;
    let preferences = preferred.list(|item| {
        let [weight, preference] = item.fields(["weight", "preference"])?;
        Ok(NodePreference { weight: weight.int32()?.unwrap_or(0) as i32, term: term(&preference)? })
    })?;
    Ok((NodeRule { selector: Selector::default(), terms }, preferences))
}

fn term(field: &Field) -> Result<NodeTerm> {
    let [expressions, fields] = field.fields(["matchExpressions", "matchFields"])?;
    let labels = expressions.list(|item| {
        let requirement = requirement(item)?;
        requirement.defect().map_or(Ok(requirement), |defect| item.fail(defect))
    })?;
    let mut name = fields.list(|item| {
        let requirement = requirement(item)?;
        let usable = matches!(requirement.operator, Operator::In | Operator::NotIn) && requirement.values.len() == 1;
        item.require(usable, "needs the operator In or NotIn, and exactly one value")?;
        if &*requirement.key != "metadata.name" {
            item.get("key").warn("nodes have no such field; only metadata.name can be matched");
        }
        Ok(requirement)
    })?;
    // Any other field has an empty value, so the requirement matches either every node or none.
    for requirement in name.iter_mut().filter(|requirement| &*requirement.key != "metadata.name") {
        let passes = requirement.accepts(Some(&"".into()));
        requirement.operator = if passes { Operator::Exists } else { Operator::DoesNotExist };
    }
    Ok(NodeTerm { labels: Selector(labels), name })
}

fn requirement(field: &Field) -> Result<Requirement> {
    use Operator::{DoesNotExist, Exists, Gt, In, Lt, NotIn};
    let [key, operator, values] = field.fields(["key", "operator", "values"])?;
    let operators =
        [("In", In), ("NotIn", NotIn), ("Exists", Exists), ("DoesNotExist", DoesNotExist), ("Gt", Gt), ("Lt", Lt)];
    Ok(Requirement {
        key: key.required_text()?.into(),
        operator: operator.required_choice(&operators)?,
        values: values.list(|value| Ok(value.text()?.into()))?,
    })
}
