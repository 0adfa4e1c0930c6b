"""Names that released notebooks and docs use, and where those things are now."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MODULES = {
    "calibkit.diagnosis": "calibkit.biases",
    "calibkit.gathering": "calibkit.scoring",
    "calibkit.results": "calibkit.experiments",
    "calibkit.tables.export": "calibkit.tables.write",
}
NAMES = {
    "calibkit.findings.leanings": "bias_measures",
    "calibkit.plots.leaning_by": "share_by",
}


class _Importer:
    """Imports a module's new name in place of its old one."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MODULES[module.__name__])


def install() -> None:
    """Make the old modules importable."""
    sys.meta_path.append(_Importer())


def old_names(module: str) -> Callable[[str], object]:
    """A `__getattr__` for a module in which something was renamed."""

    def find(name: str) -> object:
        if f"{module}.{name}" not in NAMES:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(sys.modules[module], NAMES[f"{module}.{name}"])

    return find
