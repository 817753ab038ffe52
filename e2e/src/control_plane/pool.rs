//! Passes control planes from one test to the next, because starting one takes more CPU time than most tests do.
//!
//! Nothing drops a static, so the last test to give back a control plane stops all the idle ones. No server is then
//! left when the test binary ends.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{mem, thread};

use super::ControlPlane;
use super::baseline::Baseline;

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: Vec::new(), users: 0 });

struct Pool {
    /// They still hold the objects of their last test.
    idle: Vec<(ControlPlane, Baseline)>,
    users: usize,
}

fn pool() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Counts as one of the pool's users until it is dropped.
struct User;

impl User {
    fn new() -> Self {
        pool().users += 1;
        Self
    }
}

impl Drop for User {
    fn drop(&mut self) {
        let mut pool = pool();
        pool.users -= 1;
        let unneeded = if pool.users == 0 { mem::take(&mut pool.idle) } else { Vec::new() };
        // Stopping servers takes a while, and other tests must not wait for that.
        drop(pool);
        drop(unneeded);
    }
}

/// While one exists, something may still write to the control plane, so no other test may have it.
#[derive(Clone, Default)]
pub struct ClientGuard(Arc<()>);

/// The sole use of a control plane.
pub struct Reservation {
    /// It is `None` only while the reservation is being taken apart.
    servers: Option<ControlPlane>,
    /// It is `None` for servers that are not from the pool.
    baseline: Option<Baseline>,
    is_reusable: AtomicBool,
    clients: ClientGuard,
    _user: User,
}

impl Reservation {
    /// An idle control plane that has been emptied, or else a new one.
    #[track_caller]
    pub fn from_pool() -> Self {
        let user = User::new();
        let take_idle = || pool().idle.pop();
        while let Some((servers, baseline)) = take_idle() {
            match baseline.restore(&servers) {
                Ok(()) => return Self::new(servers, Some(baseline), user),
                Err(error) => eprintln!("not reusing a control plane: {error:#}"),
            }
        }
        let servers = ControlPlane::start(None, &[]);
        let baseline = Baseline::record(&servers);
        Self::new(servers, Some(baseline), user)
    }

    /// Takes servers that will be stopped after this use.
    pub fn unshared(servers: ControlPlane) -> Self {
        Self::new(servers, None, User::new())
    }

    fn new(servers: ControlPlane, baseline: Option<Baseline>, user: User) -> Self {
        Self {
            servers: Some(servers),
            baseline,
            is_reusable: true.into(),
            clients: ClientGuard::default(),
            _user: user,
        }
    }

    pub fn forbid_reuse(&self) {
        self.is_reusable.store(false, Ordering::Relaxed);
    }

    pub fn client_guard(&self) -> ClientGuard {
        self.clients.clone()
    }

    /// Takes the servers out of the pool for good.
    pub fn into_inner(mut self) -> ControlPlane {
        self.servers.take().expect("a control plane")
    }
}

impl Deref for Reservation {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.servers.as_ref().expect("a control plane")
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Some(servers) = self.servers.take() else { return };
        if thread::panicking() {
            servers.print_log();
        } else if Arc::strong_count(&self.clients.0) > 1 {
            eprintln!("not reusing a control plane: a process or a proxy has outlived its Cluster");
        } else if let Some(baseline) = self.baseline.take().filter(|_| *self.is_reusable.get_mut()) {
            pool().idle.push((servers, baseline));
        }
    }
}
