//! The names under which the Kubernetes API serves allocations, and RBAC grants them.

pub const RESOURCE: &str = "gameserverallocations";
pub const KIND: &str = "GameServerAllocation";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Group {
    #[value(name = "allocation.roadstead.dev")]
    Roadstead,
    #[value(name = "allocation.agones.dev")]
    Agones,
}

impl Group {
    pub const ALL: [Self; 2] = [Self::Roadstead, Self::Agones];

    pub fn name(self) -> &'static str {
        match self {
            Self::Roadstead => "allocation.roadstead.dev",
            Self::Agones => "allocation.agones.dev",
        }
    }

    pub(crate) fn path(self) -> String {
        format!(
            "/apis/{}/v1/namespaces/{{namespace}}/{RESOURCE}",
            self.name()
        )
    }
}
