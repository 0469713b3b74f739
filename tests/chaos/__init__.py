"""The chaos run. `hack/chaos` starts it, and docs/chaos.md describes it."""
