"""Checks the crates under src, or those that the arguments name."""

import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

from .circles import circles
from .imports import Name, dependencies, glob_importers, read_crate

# The only crates that another crate under src may depend on.
SHARED = {f"roadstead-{name}" for name in ("proto", "model", "platform", "api")}


def faults(crate: Path) -> Iterator[str]:
    def spelled(module: Name) -> str:
        return "::".join((crate.name, *module))

    manifest = tomllib.loads((crate / "Cargo.toml").read_text())
    for name in manifest["dependencies"] | manifest.get("dev-dependencies", {}):
        if name.startswith("roadstead-") and name not in SHARED:
            yield f"{crate} depends on {name}, which is not a shared crate"
    modules = read_crate(crate)
    for module in glob_importers(modules):
        yield f"{spelled(module)} imports * from its own crate; name the items"
    for circle in circles(dependencies(modules)):
        steps = (f"\n  {spelled(user)} uses {spelled(used)}" for user, used in circle)
        yield f"{crate} has a circle:{''.join(steps)}"


def main() -> int:
    named = [Path("src", name) for name in sys.argv[1:]]
    crates = named or sorted(manifest.parent for manifest in Path("src").glob("*/Cargo.toml"))
    found = [fault for crate in crates for fault in faults(crate)]
    print("\n".join(found) or f"No circle in {len(crates)} crates.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
