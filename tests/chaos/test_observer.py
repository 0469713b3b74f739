import random
import unittest

from .observer import changes_between


class CatchingUp(unittest.IsolatedAsyncioTestCase):
    async def test_bisection_finds_every_write_among_other_revisions(self):
        for seed in range(50):
            chance = random.Random(seed)
            stored = {
                str(it): {"metadata": {"resourceVersion": "1"}, "name": str(it)} for it in range(5)
            }
            snapshots, written = {1: dict(stored)}, []
            for revision in range(2, 200):
                if chance.random() < 0.05:
                    name = chance.choice([*stored, f"new-{revision}"])
                    deleted = name in stored and name.isdigit() and chance.random() < 0.3
                    stored[name] = {"metadata": {"resourceVersion": str(revision)}, "name": name}
                    if deleted:
                        del stored[name]
                    written.append((revision, name, deleted))
                snapshots[revision] = dict(stored)
            asked = []

            async def snapshot_at(revision):
                asked.append(revision)
                return snapshots[revision]

            changes = changes_between((1, snapshots[1]), (199, snapshots[199]), snapshot_at)
            found = [(revision, it["name"], deleted) async for revision, it, deleted in changes]
            self.assertEqual(found, written, seed)
            self.assertLessEqual(len(asked), 8 * len(written))
