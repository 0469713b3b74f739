//! Changes of leader, frozen watches and outages.
