//! Bounds the memory that requests' bodies take, so that no one caller can use it up.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use roadstead_model::allocation::{Error, Reason};

const MAX_BYTES: usize = 256 << 20;
const MAX_BYTES_PER_USER: usize = 32 << 20;

#[derive(Clone, Default)]
pub struct BodyBudget(Arc<Mutex<Usage>>);

#[derive(Default)]
struct Usage {
    total: usize,
    by_user: HashMap<String, usize>,
}

/// Counts one body's bytes against the budget until it is dropped.
pub struct BodyPermit {
    budget: BodyBudget,
    user: String,
    bytes: usize,
}

impl BodyBudget {
    pub fn permit(&self, user: &str) -> BodyPermit {
        BodyPermit {
            budget: self.clone(),
            user: user.to_owned(),
            bytes: 0,
        }
    }
}

impl BodyPermit {
    pub fn grow(&mut self, bytes: usize) -> Result<(), Error> {
        let mut used = self.budget.0.lock();
        let own = used.by_user.get(&self.user).copied().unwrap_or(0) + bytes;
        if own > MAX_BYTES_PER_USER || used.total + bytes > MAX_BYTES {
            let message = "the requests in progress here are too large together";
            return Err(Error::new(Reason::Overloaded, message));
        }
        used.by_user.insert(self.user.clone(), own);
        used.total += bytes;
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for BodyPermit {
    fn drop(&mut self) {
        let mut used = self.budget.0.lock();
        used.total -= self.bytes;
        if let Some(own) = used.by_user.get_mut(&self.user) {
            *own -= self.bytes;
            if *own == 0 {
                used.by_user.remove(&self.user);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_user_leaves_bytes_for_others_and_all_have_a_bound() {
        let budget = BodyBudget::default();
        let fill = |user: &str| {
            let mut permit = budget.permit(user);
            permit.grow(MAX_BYTES_PER_USER).map(|()| permit)
        };
        let first = fill("a").unwrap();
        assert!(budget.permit("a").grow(1).is_err());
        let others: Vec<_> = (0..100).flat_map(|user| fill(&user.to_string())).collect();
        assert_eq!(others.len() + 1, MAX_BYTES / MAX_BYTES_PER_USER);
        drop((first, others));
        let used = budget.0.lock();
        assert_eq!((used.total, used.by_user.len()), (0, 0));
    }
}
