//! The arguments of ExternalScore.

use std::time::Duration;

use http::Uri;

use super::{Field, Result, Tls};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    /// A program and its first arguments.
    Command(Vec<String>),
    Url(Uri, Box<Tls>),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Hook {
    pub target: Target,
    pub candidates: usize,
    /// How many processes or requests there may be at once.
    pub concurrency: usize,
    pub ttl: Duration,
    /// The time limit for scoring all of one pod's candidate nodes.
    pub timeout: Duration,
    pub orders_pods: bool,
}

fn target(args: &Field, command: &Field, url: &Field, tls: &Field) -> Result<Target> {
    args.require(command.is_set() != url.is_set(), "needs either a command or a url")?;
    if command.is_set() {
        tls.unused("the hook is a command");
        let words = command.list(|word| word.text().map(String::from))?;
        command.require(words.first().is_some_and(|program| !program.is_empty()), "needs the path of a program")?;
        return Ok(Target::Command(words));
    }
    let is_usable = |address: &Uri| {
        matches!(address.scheme_str(), Some("http" | "https"))
            && address.authority().is_some_and(|host| !host.as_str().contains('@'))
    };
    let address = url.text()?.parse().ok().filter(is_usable);
    let address = address.ok_or_else(|| url.problem("must be an http:// or https:// URL, with no password"))?;
    Ok(Target::Url(address, Box::new(Tls::read(tls)?)))
}

impl Hook {
    pub fn read(args: &Field) -> Result<Self> {
        let [command, url, tls, candidates, concurrency, ttl, timeout, orders] =
            args.args(["command", "url", "tlsConfig", "candidates", "concurrency", "ttl", "timeout", "orderPods"])?;
        let hook = Self {
            target: target(args, &command, &url, &tls)?,
            candidates: candidates.int(1..=10_000)?.unwrap_or(if command.is_set() { 16 } else { 500 }) as usize,
            concurrency: concurrency.int(1..=256)?.unwrap_or(16) as usize,
            ttl: ttl.duration()?.unwrap_or(Duration::from_secs(30)),
            timeout: timeout.duration()?.unwrap_or(Duration::from_secs(2)),
            orders_pods: orders.flag()?.unwrap_or(false),
        };
        timeout.require((1..=60_000).contains(&hook.timeout.as_millis()), "must be from 1ms to 1m")?;
        Ok(hook)
    }

    /// How many pods the hook may be scoring at once.
    pub fn lanes(&self) -> usize {
        match self.target {
            Target::Command(_) => (self.concurrency / self.candidates).max(1),
            Target::Url(..) => self.concurrency,
        }
    }
}
