//! Lets the caller stop a model's loop. Every device runs loops on the calling thread, so the test is kept there.

use std::cell::RefCell;
use std::sync::Arc;

use crate::{Result, ensure};

/// Says whether to stop.
pub type Test = Arc<dyn Fn() -> bool + Send + Sync>;

thread_local! {
    static CURRENT: RefCell<Option<Test>> = const { RefCell::new(None) };
}

/// Keeps a test in force on this thread until it is dropped.
pub struct Watch(Option<Test>);

impl Watch {
    /// Puts `test` in force.
    pub fn new(test: &Test) -> Self {
        Self(CURRENT.replace(Some(test.clone())))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

/// Fails if the caller wants to stop. It is called at each turn of a loop.
pub fn check() -> Result<()> {
    // The test may itself call a model, so it runs outside the borrow.
    let stop = CURRENT.with_borrow(Clone::clone).is_some_and(|test| test());
    ensure!(!stop, Interrupted, "the call was interrupted");
    Ok(())
}
