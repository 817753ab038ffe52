//! Calls scoring hooks for `simulate` and `explain`, and remembers what went wrong.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use anyhow::Result;

use crate::{
    engine::{Question, Reply},
    live::blocking_hooks,
    model::{Sym, counted},
    placement::Profile,
    sim::LoadedCluster,
};

/// For each profile whose hook has failed: how often, and the first cause.
#[derive(Clone, Default)]
pub(super) struct Failures(Rc<RefCell<BTreeMap<Sym, (usize, String)>>>);

impl Failures {
    /// Lets the simulation call the profiles' hooks, if `is_allowed` is true.
    pub fn connect(loaded: &mut LoadedCluster, profiles: &[Profile], is_allowed: bool) -> Result<Self> {
        let failures = Self::default();
        if profiles.iter().all(|profile| profile.hook.is_none()) {
            return Ok(failures);
        }
        if !is_allowed {
            loaded
                .notes
                .push("ExternalScore is left out; --call-hooks would run its command or call its URL from here".into());
            return Ok(failures);
        }
        let (ask, seen) = (blocking_hooks()?, failures.clone());
        loaded.call_hook = Some(Rc::new(move |question: &Question| {
            let reply = ask(question);
            if let Reply::Failed { message, .. } = &reply {
                seen.0.borrow_mut().entry(question.profile.clone()).or_insert((0, message.clone())).0 += 1;
            }
            reply
        }));
        Ok(failures)
    }

    pub fn notes(&self) -> Vec<String> {
        let note = |(profile, (count, cause)): (_, &(_, _))| {
            format!("{} to the hook of {profile} failed, and pods did without it: {cause}", counted(*count, "call"))
        };
        self.0.borrow().iter().map(note).collect()
    }
}
