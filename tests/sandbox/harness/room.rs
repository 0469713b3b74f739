//! A cluster that is full for one test alone, by way of an extended resource of its own.

use serde_json::{Value, json};

use super::Sandbox;

impl Sandbox {
    /// Makes each of a fleet's servers need one of the places that `make_room` gives.
    pub fn scarce(&self, mut fleet: Value) -> Value {
        let game = &mut fleet["template"]["spec"]["template"]["spec"]["containers"][0];
        game["resources"] = json!({"limits": {(self.place()): "1"}});
        fleet
    }

    /// Sets the number of places on the member's first simulated nodes.
    pub async fn make_room(&self, member: &str, places: &[u32]) {
        for (index, count) in places.iter().enumerate() {
            let amount = json!({(self.place()): count.to_string()});
            let status = json!({"capacity": amount, "allocatable": amount});
            let node = format!("{member}-simulated-{index}");
            self.cluster(member)
                .patch_status("Node", &node, status)
                .await;
        }
    }

    fn place(&self) -> String {
        format!("example.com/{}", self.namespace)
    }
}
