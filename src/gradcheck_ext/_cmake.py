"""Where the package keeps the C++ library."""

from pathlib import Path

from . import _core


def cmake_dir() -> Path:
    """The folder for CMake's gradcheck_DIR."""
    # Beside the compiled module, which an editable install keeps apart from the sources.
    folder = Path(_core.__file__).parent / "lib" / "cmake" / "gradcheck"
    if not folder.is_dir():
        raise FileNotFoundError(
            f"{folder} does not exist: this copy of gradcheck_ext was built without the C++ "
            "library; install it with pip"
        )
    return folder
