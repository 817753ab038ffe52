//! Calls scoring hooks for `simulate` and `explain`, and remembers what went wrong.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use anyhow::Result;

use crate::{
    engine::{Question, Reply},
    live::blocking_hooks,
    model::{Sym, counted},
    placement::Profile,
    sim::World,
};

/// For each profile whose hook has failed: how often, and the first cause.
#[derive(Clone, Default)]
pub(super) struct Failures(Rc<RefCell<BTreeMap<Sym, (usize, String)>>>);

impl Failures {
    /// Lets the world call the profiles' hooks, if that `is_allowed`.
    pub fn connect(world: &mut World, profiles: &[Profile], is_allowed: bool) -> Result<Self> {
        let failures = Self::default();
        if profiles.iter().all(|profile| profile.hook.is_none()) {
            return Ok(failures);
        }
        if !is_allowed {
            world
                .notes
                .push("ExternalScore is left out; --call-hooks would run its command or call its URL from here".into());
            return Ok(failures);
        }
        let (ask, seen) = (blocking_hooks()?, failures.clone());
        world.call_hook = Some(Rc::new(move |question: &Question| {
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
