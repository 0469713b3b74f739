import tempfile
import unittest
from pathlib import Path

from .__main__ import faults

TWO = {"lib.rs": "mod a;\nmod b;\n", "b.rs": "use crate::a::A;\npub struct B(A);\n"}
FOLDER = TWO | {"a/mod.rs": "mod x;\nmod y;\npub use x::X;\npub use y::Y;\n"}
CASES = {
    "one way": (TWO | {"a.rs": "pub struct A;"}, 0),
    "both ways": (TWO | {"a.rs": "use super::{b::{self, B}};\npub struct A(B);"}, 1),
    "a path in the code": (TWO | {"a.rs": "fn f() { super::b::g() }"}, 1),
    "through a module's name": (TWO | {"a.rs": "use super::b as c;\nfn f() { c::g() }"}, 1),
    "comments and text": (TWO | {"a.rs": '// crate::b::B\nconst A: &str = "crate::b::B";'}, 0),
    "tests": (TWO | {"a.rs": "#[cfg(test)]\nmod tests {\n    use crate::b::B;\n}\n"}, 0),
    "a parent and its child": (
        {"lib.rs": "mod a;\nstruct R(a::A);", "a.rs": "use super::R;\npub struct A(R);"},
        1,
    ),
    "a re-export": (FOLDER | {"a/x.rs": "use super::Y;", "a/y.rs": "", "b.rs": ""}, 0),
    "a circle behind re-exports": (
        FOLDER | {"a/x.rs": "use super::Y;", "a/y.rs": "use crate::a::X;", "b.rs": ""},
        1,
    ),
    "a folder as a whole": (
        FOLDER | {"a/x.rs": "use crate::b::B;", "a/y.rs": "", "b.rs": "use crate::a::Y;"},
        1,
    ),
    "a range's end": (TWO | {"a.rs": "fn f() { 0..crate::b::N }"}, 1),
    "a re-export that is called": (TWO | {"a.rs": "pub use crate::b::g;\nfn f() { g() }"}, 1),
    "a glob": (TWO | {"a.rs": "use super::*;"}, 1),
    "a type's methods in two files": (
        TWO
        | {
            "a.rs": "pub struct A;\nimpl A {\n    fn f(&self) { self.g() }\n}\n",
            "b.rs": "use crate::a::A;\nimpl A {\n    fn g(&self) {}\n}\n",
        },
        1,
    ),
    "another role": ({"lib.rs": "", "Cargo.toml": '[dependencies]\nroadstead-hub = "1"'}, 1),
}


class Faults(unittest.TestCase):
    def test_each_kind_is_found_and_nothing_else(self):
        for name, (files, expected) in CASES.items():
            with self.subTest(name), tempfile.TemporaryDirectory() as folder:
                for path, text in ({"Cargo.toml": "[dependencies]"} | files).items():
                    Path(folder, path).parent.mkdir(exist_ok=True)
                    Path(folder, path).write_text(text)
                self.assertEqual(len(list(faults(Path(folder)))), expected)
