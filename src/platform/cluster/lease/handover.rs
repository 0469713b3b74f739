//! The resourceVersion that a leader leaves on the Lease when it gives that up. A successor whose
//! watch has reached it knows all that the leader knew, and need not list.

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;

/// The value is the term's `acquireTime` and the version. An older release would leave it in place
/// through a term of its own, which the time gives away.
const ANNOTATION: &str = "roadstead.dev/handover";

pub fn leave(lease: &mut Lease, version: u64) {
    if let Some(term) = term_of(lease) {
        (lease.annotations_mut()).insert(ANNOTATION.into(), format!("{term} {version}"));
    }
}

/// Removes the annotation, and returns its version if the Lease's last term left it.
pub fn take(lease: &mut Lease) -> Option<u64> {
    let text = lease.metadata.annotations.as_mut()?.remove(ANNOTATION)?;
    let (term, version) = text.split_once(' ')?;
    (version.parse().ok()).filter(|_| term_of(lease).as_deref() == Some(term))
}

fn term_of(lease: &Lease) -> Option<String> {
    Some(lease.spec.as_ref()?.acquire_time.as_ref()?.0.to_string())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

    use super::*;

    #[test]
    fn a_version_counts_once_and_only_after_the_term_that_left_it() {
        for (last_term, expected) in [(1, Some(7)), (2, None)] {
            let acquire = |lease: &mut Lease, second| {
                let time = MicroTime(Timestamp::from_second(second).unwrap());
                lease.spec.get_or_insert_default().acquire_time = Some(time);
            };
            let mut lease = Lease::default();
            acquire(&mut lease, 1);
            leave(&mut lease, 7);
            acquire(&mut lease, last_term);
            assert_eq!([take(&mut lease), take(&mut lease)], [expected, None]);
        }
    }
}
