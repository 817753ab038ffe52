//! Which constraints apply to a pod: its own, or else the profile's defaults.

use crate::{
    cache::Cache,
    config::{Field, Result},
    model::{HOSTNAME, Pod, Requirement, SpreadConstraint, Sym, ZONE},
};

#[derive(Clone)]
pub(super) struct Defaults {
    /// Their `pods` is filled in for each pod.
    constraints: Vec<SpreadConstraint>,
    system: bool,
}

fn soft(key: &str, max_skew: i32) -> SpreadConstraint {
    SpreadConstraint {
        hard: false,
        topology_key: key.into(),
        max_skew,
        min_domains: 1,
        honor_node_affinity: true,
        honor_taints: false,
        pods: SpreadConstraint::query(&Sym::default(), None),
    }
}

impl Defaults {
    pub fn read(args: &Field) -> Result<Self> {
        let [defaulting, listed] = args.args(["defaultingType", "defaultConstraints"])?;
        if defaulting.choice(&[("System", true), ("List", false)])?.unwrap_or(true) {
            defaulting.require(listed.items()?.is_empty(), "must be List when there are defaultConstraints")?;
            let constraints = [soft(HOSTNAME, 3), soft(ZONE, 5)];
            return Ok(Self { constraints: constraints.into(), system: true });
        }
        let mut constraints: Vec<SpreadConstraint> = Vec::new();
        for item in listed.items()? {
            let new = read_constraint(&item)?;
            let repeated = constraints.iter().any(|c| (&c.topology_key, c.hard) == (&new.topology_key, new.hard));
            item.require(!repeated, "repeats the topologyKey and whenUnsatisfiable of an earlier constraint")?;
            constraints.push(new);
        }
        Ok(Self { constraints, system: false })
    }

    /// The pod's hard or soft constraints.
    pub fn of(&self, pod: &Pod, hard: bool, cache: &Cache) -> Vec<SpreadConstraint> {
        if !pod.shape.spread.is_empty() {
            return pod.shape.spread.iter().filter(|c| c.hard == hard).cloned().collect();
        }
        let mut defaults = self.constraints.iter().filter(|c| c.hard == hard).peekable();
        let selector = defaults.peek().map(|_| cache.group_selector(pod));
        let Some(selector) = selector.filter(|selector| !selector.is_empty()) else {
            return Vec::new();
        };
        let pods = SpreadConstraint::query(pod.namespace(), Some(selector));
        defaults.map(|default| SpreadConstraint { pods: pods.clone(), ..default.clone() }).collect()
    }

    /// Whether the pod would get a hard constraint, if a Service or a controller selected it.
    pub fn are_hard_for(&self, pod: &Pod) -> bool {
        pod.shape.spread.is_empty() && self.constraints.iter().any(|it| it.hard)
    }

    /// Whether the pod gets the system defaults, which also score the nodes that lack a label.
    pub fn are_system_for(&self, pod: &Pod) -> bool {
        self.system && pod.shape.spread.is_empty()
    }
}

fn read_constraint(field: &Field) -> Result<SpreadConstraint> {
    let [max_skew, key, when, selector, min_domains, affinity_policy, taints_policy, label_keys] = field.fields([
        "maxSkew",
        "topologyKey",
        "whenUnsatisfiable",
        "labelSelector",
        "minDomains",
        "nodeAffinityPolicy",
        "nodeTaintsPolicy",
        "matchLabelKeys",
    ])?;
    selector.require(!selector.is_set(), "must not be set: it comes from each pod's Services and controller")?;
    let name = key.required_text()?;
    key.require(Requirement::is_key(name), format_args!("{name:?} is not a valid label key"))?;
    let skew = max_skew.int(1..=i32::MAX.into())?.ok_or_else(|| max_skew.problem("is required"))?;
    let honors = |policy: &Field, default| match policy.choice(&[("Honor", true), ("Ignore", false)]) {
        Ok(choice) => Ok(choice.unwrap_or(default)),
        Err(problem) => policy.text().map(|_| {
            policy.warn(format_args!("is taken as Ignore: {}", problem.cause));
            false
        }),
    };
    let constraint = SpreadConstraint {
        hard: when.required_choice(&[("DoNotSchedule", true), ("ScheduleAnyway", false)])?,
        min_domains: min_domains.int32()?.unwrap_or(1) as i32,
        honor_node_affinity: honors(&affinity_policy, true)?,
        honor_taints: honors(&taints_policy, false)?,
        ..soft(name, skew as i32)
    };
    label_keys.list(Field::text)?;
    label_keys.unused("as in kube-scheduler, a default constraint uses only the selector of the pod's owners");
    Ok(constraint)
}
