//! How long a member has been taking to give a server.

use std::time::Duration;

use parking_lot::Mutex;

#[derive(Default)]
pub struct AnswerTimes(Mutex<Option<Times>>);

#[derive(Clone, Copy)]
struct Times {
    latest: Duration,
    quickest: Duration,
}

impl AnswerTimes {
    pub fn note(&self, latest: Duration) {
        let mut times = self.0.lock();
        let quickest = times.map_or(latest, |it| it.quickest.min(latest));
        *times = Some(Times { latest, quickest });
    }

    pub fn latest(&self) -> Duration {
        self.0.lock().map_or(Duration::ZERO, |it| it.latest)
    }

    /// How long requests queue at the member. Its distance does not count.
    pub fn queueing(&self) -> Duration {
        (self.0.lock()).map_or(Duration::ZERO, |it| it.latest - it.quickest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_exceeds_the_quickest_answer_is_queueing() {
        for (name, answers, expected) in [
            ("new", &[][..], 0),
            ("far", &[100, 100], 0),
            ("busy", &[5, 40, 100], 95),
            ("busy earlier", &[5, 100, 6], 1),
        ] {
            let times = AnswerTimes::default();
            (answers.iter()).for_each(|it| times.note(Duration::from_millis(*it)));
            assert_eq!(times.queueing().as_millis(), expected, "{name}");
        }
    }
}
