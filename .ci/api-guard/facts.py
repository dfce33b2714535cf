"""Lists a crate's public API from rustdoc's JSON. Each fact starts with the public path that it is about."""

from collections import deque
from collections.abc import Iterator

from signatures import Json, Signatures, tagged

# The compiler implements these too, but no program on a stable toolchain can name them.
UNSTABLE_TRAITS = {"Freeze", "StructuralPartialEq", "TrivialClone", "UnsafeUnpin"}


def facts_of(crate: Json) -> Iterator[str]:
    return Crate(crate).facts()


class Crate:
    def __init__(self, crate: Json) -> None:
        self.index: dict[int, Json] = {int(key): item for key, item in crate["index"].items()}
        # Each item is known by its shortest public path, so private modules may move.
        self.paths: dict[int, str] = {}
        self.aliases: list[tuple[str, int]] = []
        self.find_paths(self.index[crate["root"]])
        names = {int(key): foreign_name(item["path"]) for key, item in crate["paths"].items()}
        self.show = Signatures(names | self.paths)

    def find_paths(self, root: Json) -> None:
        queue = deque([(root["name"], root["id"])])
        while queue:
            path, key = queue.popleft()
            if key in self.paths or key not in self.index:
                self.aliases.append((path, key))
                continue
            self.paths[key] = path
            if "module" in self.index[key]["inner"]:
                queue.extend(sorted((f"{path}::{name}", it) for name, it in self.members(key)))

    def members(self, module: int) -> Iterator[tuple[str, int]]:
        for item in (self.index[key] for key in self.index[module]["inner"]["module"]["items"]):
            match tagged(item["inner"]):
                case "use", {"is_glob": True, "id": source}:
                    yield from self.members(source)
                case "use", {"name": name, "id": source}:
                    yield name, source
                case _:
                    yield item["name"], item["id"]

    def facts(self) -> Iterator[str]:
        for path, key in self.aliases:
            yield f"{path} = {self.show.names[key]}"
        for key, path in self.paths.items():
            yield from (f"{path} {fact}" for fact in self.describe(self.index[key]))

    def describe(self, item: Json) -> Iterator[str]:
        kind, inner = tagged(item["inner"])
        match kind:
            case "module" | "macro" | "proc_macro":
                yield kind
            case "struct":
                yield f"struct{self.show.generics(inner['generics'])}"
                yield from self.fields(item, inner["kind"])
                yield from self.impls(inner["impls"])
            case "enum":
                yield f"enum{self.show.generics(inner['generics'])}"
                yield from self.variants(item, [self.index[key] for key in inner["variants"]])
                yield from self.impls(inner["impls"])
            case "trait":
                yield from self.trait(inner)
            case _:
                yield from self.signature(item)

    def signature(self, item: Json) -> Iterator[str]:
        kind, inner = tagged(item["inner"])
        name, show = item["name"], self.show
        match kind:
            case "function":
                yield show.function(name, inner)
                if inner["header"]["is_const"]:
                    yield f"const fn {name}"
            case "constant" | "assoc_const" | "static":
                yield f"{kind.removeprefix('assoc_')} {name}: {show.type(inner['type'])}"
            case "type_alias" | "assoc_type":
                bounds = f": {show.bounds(inner['bounds'])}" if inner.get("bounds") else ""
                value = f" = {show.type(inner['type'])}" if inner["type"] else ""
                yield f"type {name}{show.generics(inner['generics'])}{bounds}{value}"
            case _:
                raise ValueError(f"`{name}` is of an unknown kind, {kind}")

    def fields(self, owner: Json, shape: Json) -> Iterator[str]:
        """Of a struct or a variant. A program may build or match one whose fields are all known."""
        kind, inner = tagged(shape)
        if isinstance(inner, dict):
            keys = [*inner["fields"], *([None] if inner["has_stripped_fields"] else [])]
        else:
            keys = inner or []
        fields = [self.index[key] for key in keys if key is not None]
        for field in fields:
            yield f"field {field['name']}: {self.show.type(field['inner']['struct_field'])}"
        if None not in keys and "non_exhaustive" not in owner["attrs"]:
            yield f"is {kind} with only the fields {names_of(fields)}"

    def variants(self, enum: Json, variants: list[Json]) -> Iterator[str]:
        for variant in variants:
            prefix = f"variant {variant['name']}"
            yield prefix
            shape = variant["inner"]["variant"]["kind"]
            yield from (f"{prefix} {fact}" for fact in self.fields(variant, shape))
        if "non_exhaustive" not in enum["attrs"]:
            yield f"has only the variants {names_of(variants)}"

    def trait(self, trait: Json) -> Iterator[str]:
        yield "trait"
        safety = "unsafe" if trait["is_unsafe"] else "safe"
        generics = self.show.generics(trait["generics"])
        yield f"{safety} trait{generics} extends [{self.show.bounds(trait['bounds'])}]"
        if trait["is_dyn_compatible"]:
            yield "is dyn compatible"
        for item in (self.index[key] for key in trait["items"]):
            yield from self.signature(item)
            kind, inner = tagged(item["inner"])
            default = {"function": "has_body", "assoc_type": "type", "assoc_const": "value"}[kind]
            if not inner[default]:
                yield f"required {item['name']}"
        # An implementation for one of the crate's own types is listed with that type.
        for key in trait["implementations"]:
            implementer = self.index[key]["inner"]["impl"]["for"]
            if implementer.get("resolved_path", {}).get("id") not in self.index:
                yield from self.impls([key])

    def impls(self, keys: list[int]) -> Iterator[str]:
        for impl in (self.index[key]["inner"]["impl"] for key in keys):
            if impl["blanket_impl"] or impl["is_negative"]:
                continue
            items = [self.index[key] for key in impl["items"]]
            trait = impl["trait"]
            if trait and trait["path"].split("::")[-1] in UNSTABLE_TRAITS:
                continue
            head = self.show.impl(impl)
            if trait:
                yield head
                items = [item for item in items if "assoc_type" in item["inner"]]
            for item in items:
                yield from (f"{head} {{ {fact} }}" for fact in self.signature(item))


def names_of(items: list[Json]) -> str:
    return f"[{', '.join(sorted(item['name'] for item in items))}]"


def foreign_name(path: list[str]) -> str:
    """Crate and name. What lies between is private, and differs from release to release."""
    crate = "std" if path[0] in ("core", "alloc") else path[0]
    return "::".join([crate, *path[1:][-1:]])
