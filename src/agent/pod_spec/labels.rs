//! The labels and annotations that the agent puts on a game's pod.

/// Agones's labels, which its users' dashboards, policies and budgets select on.
pub const AGONES_SERVER_LABEL: &str = "agones.dev/gameserver";

pub const EVICTION_LABEL: &str = "agones.dev/safe-to-evict";

pub const GAME_CONTAINER_ANNOTATION: &str = "roadstead.dev/container";
