//! The CustomResourceDefinitions, as `roadstead crds` prints them and `crds/` holds them.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

use super::allocation_policy::AllocationPolicy;
use super::capacity_reservation::CapacityReservation;
use super::fleet::Fleet;
use super::game_server::GameServer;
use super::member_cluster::MemberCluster;

pub fn hub() -> Vec<CustomResourceDefinition> {
    vec![MemberCluster::crd(), AllocationPolicy::crd()]
}

pub fn member() -> Vec<CustomResourceDefinition> {
    vec![Fleet::crd(), game_server(), CapacityReservation::crd()]
}

fn game_server() -> CustomResourceDefinition {
    let mut definition = GameServer::crd();
    for version in &mut definition.spec.versions {
        // An allocation writes metadata and status at once.
        version.subresources = None;
    }
    definition
}
