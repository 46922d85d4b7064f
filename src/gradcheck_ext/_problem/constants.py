"""The leaves of x that hold no floats. They are not differentiated, but f may write to them."""

from typing import Any

from .._arrays import framework_of
from .._core import Undo, label
from .._storage import Memory
from .saved import Saved, borrow, is_writable
from .trees import Tree


class Constants:
    def __init__(self, tree: Tree, numbers: list[int]) -> None:
        self.notes: list[str] = []
        self._arrays: dict[int, tuple[str, Any]] = {}  # by id, so that tied ones stay tied
        self._saved: list[Saved] = []
        self._immutable: dict[int, Any] = {}  # by number; f cannot write them, but can donate them
        for number in numbers:
            leaf, name = tree.leaves[number], label("x", tree.paths[number])
            if is_writable(framework_of(leaf).bits(leaf)):
                self._arrays.setdefault(id(leaf), (name, leaf))
            elif framework_of(leaf).name == "JAX":
                self._immutable[number] = leaf
            elif _hides_floats(leaf):
                self.notes.append(
                    f"{name} is a {type(leaf).__name__}, whose arrays were not checked; hold them "
                    "in a dict or a dataclass."
                )

    def borrow(self, undo: Undo, room: int) -> None:
        borrow([leaf for _, leaf in self._arrays.values()], undo)
        self._saved = Saved.each(self._arrays.values(), room)
        for saved in self._saved:
            undo.push(saved.give_back)

    def copy(self, leaves: list[Any], memory: Memory) -> list[Any]:
        """The same leaves, with a copy in place of each of these."""
        copies = {}
        for key, (name, leaf) in self._arrays.items():
            framework, mapped = framework_of(leaf), memory.map_instead(leaf, name)
            copies[key] = mapped[1] if mapped else framework.copy(leaf)
            self._saved.append(Saved(name, framework.bits(copies[key]), 0, framework.bits(leaf)))
        return [copies.get(id(leaf), leaf) for leaf in leaves] if copies else leaves

    def lend(self, leaves: list[Any]) -> None:
        """Puts what f can have into the leaves that it is about to get."""
        self.refresh()
        for number, leaf in self._immutable.items():
            framework = framework_of(leaf)
            if leaves[number] is leaf or framework.is_gone(leaves[number]):
                leaves[number] = framework.copy(leaf)

    def refresh(self) -> None:
        for saved in self._saved:
            saved.refresh()


def _hides_floats(leaf: object) -> bool:
    attributes = getattr(leaf, "__dict__", {}).values()
    dtypes = (str(getattr(one, "dtype", "")) for one in attributes if hasattr(one, "__dlpack__"))
    return not hasattr(leaf, "shape") and any("float" in dtype for dtype in dtypes)
