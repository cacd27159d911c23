"""Write a Rust program that uses all of a release's public API, from rustdoc's JSON.

    python scripts/released_rust.py COMMIT > crates/released/src/vX_Y_Z.rs

While that program compiles, so does one that was written against the release. It names things by
their public paths alone, so they may move between our crates as long as they are re-exported.
A crate that promises nothing says `unstable = true` under `[package.metadata]`, and is left out.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = Any
ROOT = Path(__file__).resolve().parent.parent
# JSON output is unstable. Only rustdoc is told to allow it, or cargo would rebuild dependencies.
RUSTDOC = '#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc -Z unstable-options -w json "$@"\n'
UNSTABLE_TRAITS = ("::Freeze", "::StructuralPartialEq", "::UnsafeUnpin")
PRELUDE = {"Box", "String", "Vec", "Option", "Clone", "Copy", "Default", "Eq", "PartialEq", "Ord"}
PRELUDE |= {"PartialOrd", "From", "Into", "Send", "Sync", "Unpin", "Sized", "Fn", "FnMut", "FnOnce"}
HEADER = """\
//! All of the public API of {commit}. `scripts/released_rust.py` wrote this; never edit it.
"""


def document(commit: str, target: Path) -> list[Json]:
    """rustdoc's JSON for each library that `commit` publishes."""
    with tempfile.TemporaryDirectory() as folder:
        files = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        # With new times on the files, cargo cannot take another commit's build for this one's.
        subprocess.run(["tar", "-xm"], input=files, cwd=folder, check=True)
        rustdoc = Path(folder, "rustdoc")
        rustdoc.write_text(RUSTDOC)
        rustdoc.chmod(0o755)
        env = os.environ | {"RUSTDOC": str(rustdoc), "CARGO_TARGET_DIR": str(target)}
        words = ["cargo", "metadata", "--no-deps", "--format-version=1"]
        packages = json.loads(subprocess.check_output(words, cwd=folder))["packages"]
        names = [
            package["name"]
            for package in packages
            if package["publish"] != [] and not (package["metadata"] or {}).get("unstable")
        ]
        words = ["cargo", "doc", "--locked", "--no-deps", "--lib", "--workspace"]
        words += [f"--exclude={it['name']}" for it in packages if it["publish"] == []]
        subprocess.run(words, cwd=folder, env=env, check=True)
    files_of = (target / f"doc/{name.replace('-', '_')}.json" for name in sorted(names))
    return [json.loads(file.read_text()) for file in files_of]


def kind_of(tagged: Json) -> tuple[str, Json]:
    """The tag and the content of one of rustdoc's enums."""
    return (tagged, None) if isinstance(tagged, str) else next(iter(tagged.items()))


def angled(parts: list[str]) -> str:
    return f"<{', '.join(parts)}>" if parts else ""


class Crate:
    def __init__(self, doc: Json) -> None:
        self.doc = doc
        root = self.item(doc["root"])
        self.name: str = root["name"]
        self.exports = sorted(self.walk(root, self.name), key=lambda export: export[0])

    def item(self, number: int) -> Json:
        return self.doc["index"].get(str(number))

    def origin(self, number: int) -> tuple[str, ...]:
        """The path at which an item is defined, which may be private."""
        return tuple(self.doc["paths"][str(number)]["path"])

    def walk(self, module: Json, path: str) -> Iterator[tuple[str, Json]]:
        """Each public path, with its item, or with None if another crate defines that."""
        for item in map(self.item, module["inner"]["module"]["items"]):
            kind, inner = kind_of(item["inner"])
            name = item["name"]
            if kind == "use":
                name, item = inner["name"], self.item(inner["id"])
                if inner["is_glob"]:
                    yield from self.walk(item, path)
                    continue
            if item and "module" in item["inner"]:
                yield from self.walk(item, f"{path}::{name}")
            else:
                yield f"{path}::{name}", item


class Printer:
    """Turns rustdoc's types back into Rust, as a user of the crates would write them."""

    def __init__(self, crate: Crate, public: dict[tuple[str, ...], str]) -> None:
        self.crate, self.public = crate, public
        self.self_type = "Self"
        # What an elided lifetime stands for, where it has to be written out.
        self.elided: str | None = None

    def name(self, number: int) -> str:
        origin = self.crate.origin(number)
        if origin in self.public:
            return self.public[origin]
        if origin[0] not in ("core", "alloc", "std"):
            return f"{origin[0].removesuffix('_core')}::{origin[-1]}"
        if origin[-1] in PRELUDE:
            return origin[-1]
        # The standard library defines most things in a private module below the public one.
        modules = origin[1:3] if origin[2] in ("atomic", "mpsc") else origin[1:2]
        return "::".join(["std", *modules, origin[-1]])

    def is_private(self, trait: Json) -> bool:
        if str(trait["id"]) not in self.crate.doc["paths"]:
            return True
        origin = self.crate.origin(trait["id"])
        return origin[0].startswith("splashdown") and origin not in self.public

    def path(self, path: Json, more: list[str] | None = None) -> str:
        kind, args = kind_of(path["args"] or "none")
        if kind == "parenthesized":
            elided, self.elided = self.elided, None
            text = f"({', '.join(map(self.type, args['inputs']))}){self.result(args['output'])}"
            self.elided = elided
            return self.name(path["id"]) + text
        parts = [self.argument(it) for it in args["args"]] if args else []
        for bound in args["constraints"] if args else []:
            how, what = kind_of(bound["binding"])
            text = (
                f" = {self.type(what['type'])}" if how == "equality" else f": {self.bounds(what)}"
            )
            parts.append(bound["name"] + text)
        return self.name(path["id"]) + angled(parts + (more or []))

    def argument(self, argument: Json) -> str:
        kind, inner = kind_of(argument)
        if kind == "lifetime":
            return self.lifetime(inner)
        return self.type(inner) if kind == "type" else str(inner["expr"])

    def lifetime(self, name: str | None) -> str:
        return (self.elided if name in (None, "'_") else None) or name or ""

    def result(self, output: Json) -> str:
        return f" -> {self.type(output)}" if output else ""

    def bounds(self, bounds: list[Json]) -> str:
        def bound(kind: str, inner: Json) -> str:
            if kind == "outlives":
                return self.lifetime(inner)
            if kind == "use":
                return f"use<{', '.join(kind_of(it)[1] for it in inner)}>"
            return ("?" if inner["modifier"] == "maybe" else "") + self.quantified(inner)

        return " + ".join(bound(*kind_of(it)) for it in bounds)

    def quantified(self, bound: Json) -> str:
        names = angled([parameter["name"] for parameter in bound["generic_params"]])
        return (names and f"for{names} ") + self.path(bound["trait"])

    def type(self, of: Json) -> str:
        kind, it = kind_of(of)
        match kind:
            case "resolved_path":
                return self.path(it)
            case "generic" | "primitive":
                return str({"Self": self.self_type, "never": "!"}.get(it, it))
            case "tuple":
                return f"({', '.join(map(self.type, it))}{',' * (len(it) == 1)})"
            case "slice":
                return f"[{self.type(it)}]"
            case "array":
                return f"[{self.type(it['type'])}; {it['len']}]"
            case "impl_trait":
                return f"impl {self.bounds(it)}"
            case "dyn_trait":
                outlives = [self.lifetime(it["lifetime"])] if it["lifetime"] else []
                return "dyn " + " + ".join([*map(self.quantified, it["traits"]), *outlives])
            case "borrowed_ref":
                inner, lifetime = self.type(it["type"]), self.lifetime(it["lifetime"])
                if inner.startswith(("dyn ", "impl ")) and " + " in inner:
                    inner = f"({inner})"
                return f"&{lifetime and lifetime + ' '}{'mut ' * it['is_mutable']}{inner}"
            case "qualified_path":
                return f"{self.type(it['self_type'])}::{it['name']}"
        raise NotImplementedError(f"a type of the kind {kind}")

    def generics(self, *scopes: Json) -> tuple[list[str], str]:
        """The parameters of all `scopes` with their bounds, and their `where` clause."""
        lifetimes, others, clauses = [], [], []
        for scope in scopes:
            for parameter in scope["params"]:
                name, (kind, it) = parameter["name"], kind_of(parameter["kind"])
                if kind == "lifetime":
                    lifetimes.append(f"{name}: {' + '.join(it['outlives'])}".removesuffix(": "))
                elif kind == "const":
                    others.append(f"const {name}: {self.type(it['type'])}")
                elif not it["is_synthetic"]:
                    others.append(f"{name}: {self.bounds(it['bounds'])}".removesuffix(": "))
            for predicate in scope["where_predicates"]:
                it = predicate["bound_predicate"]
                clauses.append(f"{self.type(it['type'])}: {self.bounds(it['bounds'])}")
        return lifetimes + others, f" where {', '.join(clauses)}" if clauses else ""


class Program(Printer):
    """Each method gives items that compile only if the API still allows one kind of use."""

    def uses(self, path: str, item: Json) -> Iterator[str]:
        yield f"use {path} as _;"
        if item is None:
            return
        kind, it = kind_of(item["inner"])
        if kind == "function":
            yield self.call(path, it)
        elif kind == "constant":
            yield f"const C: {self.type(it['type'])} = {path};"
        elif kind == "static":
            yield f"static S: &{self.type(it['type'])} = &{path};"
        elif kind == "type_alias":
            parameters, _ = self.generics(it["generics"])
            alias, target = self.applied(path, it), self.type(it["type"])
            yield f"fn f{angled(parameters)}(x: {alias}) -> {target} {{ x }}"
        elif kind == "trait":
            yield from self.trait(path, it)
        else:
            self.self_type = self.applied(path, it)
            yield from (self.struct if kind == "struct" else self.enum)(path, item, it)
            for implementation in map(self.crate.item, it["impls"]):
                yield from self.implementation(implementation["inner"]["impl"])

    def applied(self, path: str, definition: Json) -> str:
        return path + angled([parameter["name"] for parameter in definition["generics"]["params"]])

    def signature(self, function: Json) -> tuple[list[str], list[str], str]:
        """A new lifetime for `&self` if that needs one, the parameters' types, and the result."""
        inputs = function["sig"]["inputs"]
        this = inputs[0][1].get("borrowed_ref") if inputs and inputs[0][0] == "self" else None
        types = [self.type(it) for _, it in inputs]
        is_elided = this is not None and not this["lifetime"]
        if is_elided:
            self.elided = "'this"
            types[0] = self.type(inputs[0][1])
        result, self.elided = self.result(function["sig"]["output"]), None
        return ["'this"] * is_elided, types, result

    def call(self, path: str, function: Json, *scopes: Json) -> str:
        """A function with the same signature, which calls the real one."""
        parameters, clause = self.generics(*scopes, function["generics"])
        lifetimes, types, result = self.signature(function)
        header = function["header"]
        start = "const " * header["is_const"] + "unsafe " * header["is_unsafe"]
        inputs = ", ".join(f"a{index}: {it}" for index, it in enumerate(types))
        call = f"{path}({', '.join(f'a{index}' for index in range(len(types)))})"
        return f"{start}fn f{angled(lifetimes + parameters)}({inputs}){result}{clause} {{ {call} }}"

    def implementation(self, it: Json) -> Iterator[str]:
        trait = it["trait"]
        if it["blanket_impl"] or it["is_negative"]:
            return
        if trait and (self.is_private(trait) or self.name(trait["id"]).endswith(UNSTABLE_TRAITS)):
            return
        members = [(item["name"], *kind_of(item["inner"])) for item in self.items(it["items"])]
        types = [f"{n} = {self.type(m['type'])}" for n, k, m in members if k == "assoc_type"]
        # A lifetime that the `impl` line leaves out needs a name in a function's signature.
        self.elided = "'any"
        self.self_type, bound = self.type(it["for"]), self.path(trait, types) if trait else ""
        self.elided, generics = None, it["generics"]
        if "'any" in self.self_type + bound:
            named = {"name": "'any", "kind": {"lifetime": {"outlives": []}}}
            generics = generics | {"params": [named, *generics["params"]]}
        if trait:
            parameters, clause = self.generics(generics)
            yield f"fn f{angled(parameters)}(x: {self.self_type}) -> impl {bound}{clause} {{ x }}"
            return
        for name, kind, member in members:
            path = f"<{self.self_type}>::{name}"
            if kind == "function":
                yield self.call(path, member, generics)
            else:
                yield f"const C: {self.type(member['type'])} = {path};"

    def items(self, numbers: list[int | None]) -> list[Json]:
        return [self.crate.item(number) for number in numbers if number is not None]

    def fields(self, shape: Json) -> tuple[dict[str, str], bool]:
        """The types of a struct's or a variant's public fields, and whether it has no others."""
        kind, it = kind_of(shape)
        numbers = it if kind == "tuple" else it["fields"] if it else []
        is_whole = None not in numbers and not (isinstance(it, dict) and it["has_stripped_fields"])
        types = {f["name"]: self.type(f["inner"]["struct_field"]) for f in self.items(numbers)}
        return types, is_whole

    def record(self, path: str, item: Json, shape: Json, generics: Json) -> Iterator[str]:
        """Reads the fields of a struct or a variant, and builds one if users could."""
        types, is_whole = self.fields(shape)
        parameters, clause = self.generics(generics)
        start = f"fn f{angled(parameters)}"
        for name, of in types.items():
            body = f"if let {path} {{ {name}: v, .. }} = x {{ v }} else {{ panic!() }}"
            yield f"{start}(x: {self.self_type}) -> {of}{clause} {{ {body} }}"
        if is_whole and "non_exhaustive" not in item["attrs"]:
            inputs = ", ".join(f"_{name}: {of}" for name, of in types.items())
            values = ", ".join(f"_{name}" for name in types)
            named = " { " + ", ".join(f"{name}: _{name}" for name in types) + " }"
            built = {"tuple": f"({values})"}.get(kind_of(shape)[0], named if types else "")
            yield f"{start}({inputs}) -> {self.self_type}{clause} {{ {path}{built} }}"

    def struct(self, path: str, item: Json, it: Json) -> Iterator[str]:
        yield from self.record(path, item, it["kind"], it["generics"])

    def enum(self, path: str, item: Json, it: Json) -> Iterator[str]:
        arms = []
        for variant in self.items(it["variants"]):
            name = f"{path}::{variant['name']}"
            arms.append(f"{name} {{ .. }}")
            yield from self.record(
                name, variant, variant["inner"]["variant"]["kind"], it["generics"]
            )
        if it["has_stripped_variants"] or "non_exhaustive" in item["attrs"]:
            arms.append("_")
        parameters, _ = self.generics(it["generics"])
        match = f"match x {{ {' | '.join(arms)} => {{}} }}"
        yield f"fn f{angled(parameters)}(x: {self.self_type}) {{ {match} }}"

    def trait(self, path: str, it: Json) -> Iterator[str]:
        """Calls each method, and unless it is sealed, implements it with the required ones."""
        methods = {item["name"]: item["inner"]["function"] for item in self.items(it["items"])}
        self.self_type, required = "T", []
        for name, method in methods.items():
            call = self.call(f"<T as {path}>::{name}", method)
            start, _, rest = call.partition("(")
            bounded = f"{start[:-1]}, T: {path}>" if start[-1] == ">" else f"{start}<T: {path}>"
            yield f"{bounded}({rest}"
        self.self_type = "Self"
        for name, method in methods.items():
            if not method["has_body"]:
                parameters, clause = self.generics(method["generics"])
                inputs = ", ".join(f"{n}: {self.type(of)}" for n, of in method["sig"]["inputs"])
                head = f"fn {name}{angled(parameters)}({inputs})"
                required.append(
                    f"{head}{self.result(method['sig']['output'])}{clause} {{ panic!() }}"
                )
        supertraits = (bound["trait_bound"]["trait"] for bound in it["bounds"])
        if not any(map(self.is_private, supertraits)):
            yield f"struct Theirs; impl {path} for Theirs {{ {' '.join(required)} }}"
        if it["is_dyn_compatible"]:
            yield f"fn f(_: &dyn {path}) {{}}"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--target-dir", type=Path, default=ROOT / "target/released")
    args = parser.parse_args()
    crates = [Crate(doc) for doc in document(args.commit, args.target_dir.resolve())]
    public = {
        crate.origin(item["id"]): path for crate in crates for path, item in crate.exports if item
    }
    print(HEADER.format(commit=args.commit), end="")
    for crate in crates:
        for path, item in crate.exports:
            print(f"\n// {path}")
            for use in Program(crate, public).uses(path, item):
                print(f"const _: () = {{ {use} }};")


if __name__ == "__main__":
    main()
