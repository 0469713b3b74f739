//! Status conditions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

/// Replaces the condition of the same type, or adds it. The transition time moves only when the
/// status does, so a status that says the same as before compares equal and needs no write.
pub fn set_condition(conditions: &mut Vec<Condition>, mut new: Condition) {
    match conditions.iter_mut().find(|old| old.type_ == new.type_) {
        Some(old) => {
            if old.status == new.status {
                new.last_transition_time = old.last_transition_time.clone();
            }
            *old = new;
        }
        None => conditions.push(new),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    fn condition(type_: &str, status: &str, reason: &str, second: i64) -> Condition {
        Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: String::new(),
            observed_generation: None,
            last_transition_time: Time(jiff::Timestamp::from_second(second).unwrap()),
        }
    }

    #[test]
    fn the_time_moves_only_with_the_status() {
        let mut conditions = vec![condition("Other", "True", "A", 0)];
        set_condition(&mut conditions, condition("Ready", "False", "A", 1));
        set_condition(&mut conditions, condition("Ready", "False", "B", 2));
        assert_eq!(conditions[1], condition("Ready", "False", "B", 1));
        set_condition(&mut conditions, condition("Ready", "True", "C", 3));
        let expected = [
            condition("Other", "True", "A", 0),
            condition("Ready", "True", "C", 3),
        ];
        assert_eq!(conditions, expected);
    }
}
